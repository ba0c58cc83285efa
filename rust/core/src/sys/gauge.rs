//! How much memory a process may still take: the machine's, within the limits of its cgroups.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Where Linux tells that.
#[derive(Clone, Debug, Default)]
pub struct MemoryGauge {
    /// `/proc/meminfo`.
    pub machine: PathBuf,
    /// The folders of the process's cgroup and of those above it, in version 1 or 2.
    pub cgroups: Vec<PathBuf>,
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn entry(table: &str, name: &str) -> Option<u64> {
    let mut rows = table.lines().map(str::split_whitespace);
    rows.find_map(|mut row| (row.next()?.trim_end_matches(':') == name).then(|| row.next()?.parse().ok())?)
}

impl MemoryGauge {
    /// The bytes that could hold data, the page cache included. `None` where the system does not tell.
    pub fn available(&self) -> Option<u64> {
        let machine = entry(&text(&self.machine), "MemAvailable")? * 1024;
        self.cgroups.iter().filter_map(|folder| left_in_cgroup(folder)).chain([machine]).min()
    }
}

fn left_in_cgroup(folder: &Path) -> Option<u64> {
    let number = |name: &str| text(&folder.join(name)).trim().parse::<u64>().ok().filter(|&number| number > 0);
    let limit = ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(number).min()?;
    let stat = text(&folder.join("memory.stat"));
    let cached = ["active_file", "inactive_file"]
        .map(|kind| entry(&stat, &format!("total_{kind}")).or_else(|| entry(&stat, kind)).unwrap_or(0));
    let used = number("memory.current").or_else(|| number("memory.usage_in_bytes")).unwrap_or(0);
    Some(limit.saturating_sub(used.saturating_sub(cached.iter().sum())))
}
