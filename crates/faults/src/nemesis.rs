//! Starts the cluster, and inflicts one fault at a time on it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;
use weft_local::{Cluster, Link, Network};

use crate::client::Run;

pub struct Nemesis {
    pub cluster: Cluster,
    network: Arc<Network>,
}

/// A fault that struck a healthy cluster.
pub struct Outage {
    pub fault: Fault,
    pub node: usize,
    pub down: Range<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    Kill,
    /// Kills all nodes at once
    KillAll,
    Pause,
    Isolate,
    /// The node hears the others, but they do not hear it
    Mute,
    /// Only the link to one other node is cut
    Sever,
}

impl Nemesis {
    pub async fn start(binary: &Path, nodes: usize) -> Result<Nemesis> {
        let network = Arc::default();
        Ok(Nemesis { cluster: Cluster::start_behind(binary, nodes, &network).await?, network })
    }

    /// Leaves the cluster healthy.
    pub async fn inflict(
        &mut self,
        run: &Run,
        faults: &[Fault],
        until: Instant,
        random: &mut impl Rng,
    ) -> Result<Vec<Outage>> {
        let (nodes, mut outages) = (self.cluster.size(), Vec::new());
        loop {
            sleep(Duration::from_millis(random.random_range(1_500..3_000))).await;
            self.note_exits(run)?;
            if Instant::now() >= until {
                return Ok(outages);
            }
            let (fault, node) = (faults[random.random_range(0..faults.len())], random.random_range(0..nodes));
            let (began, length) = (run.elapsed(), Duration::from_millis(random.random_range(300..5_000)));
            let others = (0..nodes).filter(|&other| other != node);
            let both_ways = |other| [(node, other), (other, node)];
            println!("{began:7.1?} {fault:?} node {} for {length:.1?}", node + 1);
            match fault {
                Fault::Kill => self.kill(node..node + 1, length).await?,
                Fault::KillAll => self.kill(0..nodes, Duration::ZERO).await?,
                Fault::Pause => {
                    self.cluster.signal(node, Signal::STOP)?;
                    sleep(length).await;
                    self.cluster.signal(node, Signal::CONT)?;
                }
                Fault::Isolate => self.cut(others.flat_map(both_ways).collect(), length).await,
                Fault::Mute => self.cut(others.map(|other| (node, other)).collect(), length).await,
                Fault::Sever => self.cut(both_ways((node + 1) % nodes).into(), length).await,
            }
            outages.push(Outage { fault, node, down: began..began + length });
            for node in 0..nodes {
                self.cluster.wait_until_healthy(node).await?;
            }
        }
    }

    /// Reports the nodes that have exited by themselves, and starts them again.
    pub fn note_exits(&mut self, run: &Run) -> Result<()> {
        for node in 0..self.cluster.size() {
            if let Some(status) = self.cluster.exit_status(node)? {
                run.report(format!("node {} exited by itself with {status}:\n{}", node + 1, self.cluster.log(node)?));
                self.cluster.spawn(node)?;
            }
        }
        Ok(())
    }

    async fn kill(&mut self, nodes: Range<usize>, length: Duration) -> Result<()> {
        nodes.clone().try_for_each(|node| self.cluster.signal(node, Signal::STOP))?;
        for node in nodes.clone() {
            let status = self.cluster.stop(node, Signal::KILL).await?;
            ensure!(status.signal() == Some(Signal::KILL.as_raw()), "node {} exited by itself with {status}", node + 1);
        }
        sleep(length).await;
        nodes.into_iter().try_for_each(|node| self.cluster.spawn(node))
    }

    async fn cut(&self, links: BTreeSet<Link>, length: Duration) {
        self.network.cut(links);
        sleep(length).await;
        self.network.cut(BTreeSet::new());
    }
}
