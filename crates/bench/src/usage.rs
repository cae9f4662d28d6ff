//! What a server has used, from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The CPU time of a process and of its children, living or ended.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    // A backend that is just ending would be missed, or counted twice.
    std::thread::sleep(Duration::from_millis(200));
    let mut ticks = 0;
    for stat in fs::read_dir("/proc")?.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok()) {
        let Some((head, rest)) = stat.rsplit_once(") ") else { continue };
        let fields: Vec<_> = rest.split(' ').collect();
        if head.starts_with(&format!("{process} ")) || fields[1] == process.to_string() {
            ticks += fields[11..15].iter().map(|field| field.parse::<u64>()).sum::<Result<u64, _>>()?;
        }
    }
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

pub fn reset_peak_memory(process: u32) -> Result<()> {
    Ok(fs::write(format!("/proc/{process}/clear_refs"), "5")?)
}

/// `field` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn resident_mb(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(value.with_context(|| format!("the process has no {field}"))?.parse::<u64>()? * 1024 / 1_000_000)
}
