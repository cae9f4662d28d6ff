//! What a server has used, from `/proc` and its folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

/// The CPU time of a process and of its children, living or ended.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    cpu_seconds_of(&[process])
}

pub fn cpu_seconds_of(processes: &[u32]) -> Result<f64> {
    // A backend that is just ending would be missed, or counted twice.
    std::thread::sleep(Duration::from_millis(100));
    let ticks = families(processes)?
        .values()
        .flat_map(|fields| &fields[11..15])
        .map(|field| field.parse::<u64>())
        .sum::<Result<u64, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// The processes and their children, each with the fields of its `stat` that follow its name.
/// They are keyed by id because `/proc` lists this process under three names.
fn families(processes: &[u32]) -> Result<BTreeMap<u32, Vec<String>>> {
    let member = |stat: String| {
        let (head, rest) = stat.rsplit_once(") ")?;
        let (id, fields) = (head.split(' ').next()?.parse().ok()?, Vec::from_iter(rest.split(' ').map(String::from)));
        (processes.contains(&id) || processes.contains(&fields[1].parse().ok()?)).then_some((id, fields))
    };
    let stats = fs::read_dir("/proc")?.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    Ok(stats.filter_map(member).collect())
}

pub fn reset_peak_memory(process: u32) -> Result<()> {
    Ok(fs::write(format!("/proc/{process}/clear_refs"), "5")?)
}

/// `field` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn resident_mb(process: u32, field: &str) -> Result<u64> {
    Ok(kilobytes(process, "status", field)? * 1024 / 1_000_000)
}

/// Of a process and its children, with the memory that they share counted once.
pub fn family_resident_mb(process: u32) -> Result<u64> {
    let shares = families(&[process])?.into_keys().filter_map(|id| kilobytes(id, "smaps_rollup", "Pss:").ok());
    Ok(shares.sum::<u64>() * 1024 / 1_000_000)
}

fn kilobytes(process: u32, file: &str, field: &str) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().rfind(|word| *word != "kB"));
    Ok(value.with_context(|| format!("the process has no {field}"))?.parse()?)
}

/// The space that a file takes, or those in a folder.
pub fn disk_mb(path: &Path) -> Result<u64> {
    let blocks = match path.is_dir() {
        true => fs::read_dir(path)?.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.blocks())).sum(),
        false => path.metadata()?.blocks(),
    };
    Ok(blocks * 512 / 1_000_000)
}
