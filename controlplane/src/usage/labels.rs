//! Clients choose the names of the tools that they call, so only so many are told apart.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use toolquay_config::ServerName;
use toolquay_config::usage::{OTHER_TOOLS, Outcome, Series, Tally};
use toolquay_protocol::list::Listing;

use crate::Fleet;

/// For each server: tools that it lists or that have worked, and other names. So made-up names
/// cannot crowd out a real tool.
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
    pub fn bound(&mut self, series: &mut Series, tally: &Tally, catalogues: &mut Catalogues) {
        let tool = &mut series.tool;
        if tool.is_empty() {
            return;
        }
        let Names { proven, unproven } = self.servers.entry(series.server.clone()).or_default();
        let before = proven.len() + unproven.len();
        if proven.contains(tool) || (self.count >= MAX_IN_ALL && !unproven.contains(tool)) {
            // It stays as it is.
        } else if proven.len() < MAX_PROVEN
            && (tally.count(Outcome::Result) > 0 || catalogues.has(&series.server, tool))
        {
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

/// The tools in the lists that are kept of each server, read when they are first asked for.
pub(super) struct Catalogues<'a> {
    fleet: &'a Fleet,
    read: HashMap<ServerName, HashSet<String>>,
}

impl<'a> Catalogues<'a> {
    pub fn of(fleet: &'a Fleet) -> Self {
        Self { fleet, read: HashMap::new() }
    }

    fn has(&mut self, server: &ServerName, tool: &str) -> bool {
        self.read
            .entry(server.clone())
            .or_insert_with(|| tools_of(self.fleet, server))
            .contains(tool)
    }
}

fn tools_of(fleet: &Fleet, server: &ServerName) -> HashSet<String> {
    #[derive(Deserialize)]
    struct Reply {
        result: List,
    }
    #[derive(Deserialize)]
    struct List {
        tools: Vec<Tool>,
    }
    #[derive(Deserialize)]
    struct Tool {
        name: String,
    }

    let route = fleet.published(|own| own.routes.get(server).cloned());
    let kept = route.iter().flat_map(|route| route.recollections.iter());
    let pages = kept.flat_map(|(_, own)| &own.pages).filter(|page| page.listing == Listing::Tools);
    let replies = pages.filter_map(|page| serde_json::from_str::<Reply>(&page.reply).ok());
    replies.flat_map(|reply| reply.result.tools).map(|tool| tool.name).collect()
}
