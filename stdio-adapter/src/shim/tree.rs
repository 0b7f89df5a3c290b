//! Finds and signals everything that this process has started.
//!
//! A process group would miss a child that calls `setsid`. The shim is a subreaper, so even a
//! daemon stays its descendant.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, Signal, getpid, kill_process};

pub(super) fn signal_descendants(signal: Signal) {
    for pid in descendants(getpid()) {
        // It may have exited since the scan.
        let _ = kill_process(pid, signal);
    }
}

/// The processes below `root` at this moment.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(parse_pid)
            && let Ok(stat) = fs::read(entry.path().join("stat"))
            && let Some(parent) = parent_in(&String::from_utf8_lossy(&stat))
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut visited = 0;
    while let Some(pid) = found.get(visited) {
        found.extend(children.remove(pid).unwrap_or_default());
        visited += 1;
    }
    found
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

/// The line is `PID (NAME) STATE PARENT ...`, and the name may contain anything.
fn parent_in(stat: &str) -> Option<Pid> {
    parse_pid(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?)
}
