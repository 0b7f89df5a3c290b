//! Clients choose the names of the tools that they call, so only so many are told apart.

use std::collections::{HashMap, HashSet};

use toolquay_config::ServerName;
use toolquay_config::usage::{OTHER_TOOLS, Outcome, Series, Tally};

/// For each server: tools that have worked, and names that have yet to. So made-up names cannot
/// crowd out a tool that works.
const MAX_PROVEN: usize = 1024;
const MAX_UNPROVEN: usize = 32;
const MAX_IN_ALL: usize = 20_000;

#[derive(Default)]
pub(super) struct Labels {
    servers: HashMap<ServerName, Names>,
    count: usize,
}

#[derive(Default)]
struct Names {
    proven: HashSet<String>,
    unproven: HashSet<String>,
}

impl Labels {
    /// Puts the series among the other tools, unless its own has a label or can be given one.
    pub fn bound(&mut self, series: &mut Series, tally: &Tally) {
        let tool = &mut series.tool;
        if tool.is_empty() {
            return;
        }
        let Names { proven, unproven } = self.servers.entry(series.server.clone()).or_default();
        let before = proven.len() + unproven.len();
        if proven.contains(tool) || (self.count >= MAX_IN_ALL && !unproven.contains(tool)) {
            // It stays as it is.
        } else if tally.count(Outcome::Result) > 0 && proven.len() < MAX_PROVEN {
            unproven.remove(tool);
            proven.insert(tool.clone());
        } else if unproven.len() < MAX_UNPROVEN {
            unproven.insert(tool.clone());
        }
        self.count += proven.len() + unproven.len() - before;
        if !proven.contains(tool) && !unproven.contains(tool) {
            *tool = OTHER_TOOLS.into();
        }
    }

    pub fn forget(&mut self, server: &ServerName) {
        let Names { proven, unproven } = self.servers.remove(server).unwrap_or_default();
        self.count -= proven.len() + unproven.len();
    }
}
