//! A deterministic simulation of a cluster, on the same replication, transaction and storage code that a node runs.
//!
//! One seed picks the cluster, the workload and the faults. Transactions read and append to lists while nodes crash,
//! pause and lose each other, and splits divide, merge and move. Then the faults stop, the cluster has to make progress, and
//! the whole history is checked for strict serializability and durability.

mod cluster;
mod disk;
mod faults;
pub mod history;
mod invariants;
mod lists;
mod network;
pub mod placement;
mod workload;
mod world;

use anyhow::{Context, Result};
use weft_replica::timing::SECOND;

use cluster::Cluster;
use workload::Workload;
use world::World;

const TIME_LIMIT: u64 = 150 * SECOND;

/// What a run that passed did. Equal seeds give equal summaries.
#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub committed: usize,
    pub steps: u64,
}

/// With `is_verbose`, it prints each fault as it happens.
pub fn simulate(seed: u64, is_verbose: bool) -> Result<Summary> {
    let world = World::new(seed, is_verbose);
    let (cluster, workload) = (Cluster::new(&world), Workload::new(&world));
    let run = {
        let (cluster, workload) = (cluster.clone(), workload.clone());
        async move {
            cluster.world.spawn(world::OUTSIDE, invariants::watch(cluster.clone()));
            cluster.found(cluster.world.pick(&[1, 3, 3, 3, 4, 5, 5])).await?;
            workload.start(&cluster);
            faults::inflict(&cluster, 10 * SECOND).await?;
            cluster.heal()?;
            workload.finish(&cluster).await
        }
    };
    let committed = world.run(run, TIME_LIMIT).context("the healed cluster made no progress");
    cluster.dismantle();
    Ok(Summary { committed: committed??, steps: world.steps() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(seeds: std::ops::Range<u64>) {
        for seed in seeds {
            println!("replay with: cargo run --bin weft-sim -- --first {seed} --seeds 1 --verbose");
            assert!(simulate(seed, false).unwrap().committed > 0);
        }
    }

    #[test]
    fn the_first_hundred_seeds_pass() {
        pass(0..100);
    }

    #[test]
    fn the_second_hundred_seeds_pass() {
        pass(100..200);
    }

    #[test]
    fn a_seed_replays_exactly() {
        assert_eq!(simulate(1_000, false).unwrap(), simulate(1_000, false).unwrap());
    }
}
