//! What a program's processes have used, from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

/// A process and its descendants, less any that `is_excluded` by its command line.
pub(crate) fn family(root: Pid, is_excluded: impl Fn(&[u8]) -> bool) -> Vec<Pid> {
    let mut family = vec![root];
    family.extend(toolquay_stdio_adapter::shim::descendants(root));
    family.retain(|pid| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !is_excluded(&line))
    });
    family
}

/// Time on a CPU, in the kernel too, of every thread.
pub(crate) fn cpu_time(processes: &[Pid]) -> Result<Duration> {
    let mut nanos = 0;
    for pid in processes {
        for thread in
            fs::read_dir(format!("/proc/{pid}/task")).context("a measured process has exited")?
        {
            // A thread may end meanwhile.
            let stat = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanos += first_number(&stat).unwrap_or_default();
        }
    }
    anyhow::ensure!(nanos > 0, "this kernel has no /proc/PID/schedstat");
    Ok(Duration::from_nanos(nanos))
}

/// The sum of each process's resident set, which counts pages that they share more than once.
pub(crate) fn resident_bytes(processes: &[Pid]) -> Result<u64> {
    let of = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let kibibytes = status.split_once("VmRSS:").and_then(|(_, rest)| first_number(rest));
        Ok(kibibytes.context("a measured process has exited")? * 1024)
    };
    processes.iter().map(of).sum()
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}
