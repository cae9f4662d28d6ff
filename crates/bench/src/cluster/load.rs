//! Clients that run statements in the background at a steady rate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use weft_local::Cluster;

const CLIENTS: usize = 24;

/// Dropping it stops the clients.
pub struct Load {
    tally: Arc<Mutex<Tally>>,
    started: Instant,
    _clients: JoinSet<()>,
}

#[derive(Default)]
struct Tally {
    done: u64,
    /// By SQLSTATE.
    errors: BTreeMap<String, u64>,
    longest: Duration,
}

impl Load {
    /// `statements` gives the messages of one transaction.
    pub async fn start(
        cluster: &Cluster,
        nodes: &[usize],
        per_second: f64,
        statements: fn() -> Vec<String>,
    ) -> Result<Load> {
        let (tally, mut clients) = (Arc::<Mutex<Tally>>::default(), JoinSet::new());
        let period = Duration::from_secs_f64(CLIENTS as f64 / per_second);
        for &node in nodes.iter().cycle().take(CLIENTS) {
            let (client, tally) = (cluster.connect(node).await?, tally.clone());
            let mut pace = tokio::time::interval_at(Instant::now() + period.mul_f64(rand::random()), period);
            pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
            clients.spawn(async move {
                while !client.is_closed() {
                    pace.tick().await;
                    let (began, mut outcome) = (Instant::now(), Ok(()));
                    for statement in statements() {
                        outcome = outcome.and(client.batch_execute(&statement).await);
                    }
                    let tally = &mut *tally.lock();
                    tally.longest = tally.longest.max(began.elapsed());
                    *match outcome {
                        Ok(()) => &mut tally.done,
                        Err(error) => {
                            tally.errors.entry(error.code().map_or("lost", |code| code.code()).into()).or_default()
                        }
                    } += 1;
                }
            });
        }
        Ok(Load { tally, started: Instant::now(), _clients: clients })
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn done(&self) -> u64 {
        self.tally.lock().done
    }

    pub fn summary(&self) -> String {
        let Tally { done, errors, longest } = &*self.tally.lock();
        let errors = if errors.is_empty() { "no error".to_owned() } else { format!("errors {errors:?}") };
        format!("{done} done at {:.0}/s, {errors}, the slowest in {longest:.2?}", *done as f64 / self.seconds())
    }
}
