//! The load monitor, which runs beside the time master: it gathers the reports, and carries out what is decided.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use weft_balance::{Action, Balancer, Node, ROUND, Survey};
use weft_kv::{NodeId, Span};
use weft_replica::protocol::{Decision, GatewayRequest, GatewayResponse, Operation};
use weft_replica::timing::{HEARTBEAT, MILLISECOND};
use weft_replica::{Nanos, PolicyChange, Reports, SplitReport, within};

use crate::router::Trail;
use crate::{Gateway, TxnResult};

/// Between the steps of a move.
const STEP_INTERVAL: Nanos = 40 * MILLISECOND;
const DECISIONS_KEPT: usize = 1_000;

/// Gives the length of the prefix that a key shares with its root row and all that row's descendants.
pub type DirectoryOf = Arc<dyn Fn(&[u8]) -> usize + Send + Sync>;

#[derive(Default)]
pub(crate) struct Monitor {
    pub balancer: Mutex<Balancer>,
    pub decisions: Mutex<VecDeque<Decision>>,
    directory_of: Mutex<Option<DirectoryOf>>,
}

/// Gathering the reports costs time for each split, which is kept to a small share of a core.
fn round_for(splits: usize) -> Nanos {
    (splits as Nanos * MILLISECOND).clamp(ROUND, 5 * ROUND)
}

impl Gateway {
    /// Until this is called, every row counts as a directory of its own.
    pub fn set_directory_of(&self, directory_of: DirectoryOf) {
        *self.0.monitor.directory_of.lock() = Some(directory_of);
    }

    /// What the monitor has decided on any live node, oldest first.
    pub async fn decisions(&self) -> Vec<Decision> {
        let answers = self.ask_all(GatewayRequest::Decisions).await.into_iter();
        let lists = answers
            .filter_map(|(_, answer)| if let GatewayResponse::Decisions(list) = answer { Some(list) } else { None });
        let mut decisions: Vec<_> = lists.flatten().collect();
        decisions.sort_by_key(|decision| decision.time);
        decisions
    }

    pub(crate) fn node_list(&self, disks: &[(NodeId, f64)]) -> Vec<Node> {
        let disk_use = |id| disks.iter().find(|(node, _)| *node == id).map_or(0.0, |(_, share)| *share);
        let node = |(&id, info): (&NodeId, &weft_replica::NodeInfo)| Node {
            id,
            zone: info.zone.clone(),
            is_live: self.host().is_live(id),
            disk_use: disk_use(id),
        };
        self.host().directory().nodes.iter().map(node).collect()
    }

    pub(crate) async fn monitor(self) {
        let host = self.host();
        let (mut next_round, mut circumstances, mut is_moving) = (0, None, false);
        loop {
            host.env.sleep(if is_moving { STEP_INTERVAL } else { HEARTBEAT }).await;
            if !host.is_time_master() {
                (*self.0.monitor.balancer.lock(), is_moving) = Default::default();
                continue;
            }
            let present = Some((self.node_list(&[]), host.directory().policy.version));
            if is_moving || host.env.now() >= next_round || circumstances != present {
                let Some(reports) = within(&*host.env, 5 * ROUND, host.gather_reports(false)).await else { continue };
                // Moves go on through the moments in which their splits have no leader.
                let is_complete = reports.splits.len() == host.directory().overlapping(&Span::all()).len();
                let is_unfinished = is_moving && !is_complete;
                is_moving = self.run_round(&reports).await || is_unfinished;
                (next_round, circumstances) = (host.env.now() + round_for(reports.splits.len()), present);
                host.publish().await;
                self.retire_emptied(is_complete && !is_moving).await;
            }
        }
    }

    /// Says whether anything is being done.
    async fn run_round(&self, Reports { disks, splits }: &Reports) -> bool {
        let (host, monitor) = (self.host(), &self.0.monitor);
        let directory_of = monitor.directory_of.lock().clone().unwrap_or(Arc::new(<[u8]>::len));
        let (policy, nodes) = (&host.directory().policy.clone(), &self.node_list(disks));
        let plan = monitor.balancer.lock().plan(&Survey {
            now: host.env.now(),
            policy,
            nodes,
            splits,
            directory_of: &*directory_of,
        });
        for (split, action, reason) in plan.decisions {
            let (time, split) = (host.estimate_time().unwrap_or_default(), splits[split].descriptor.id);
            tracing::debug!(split, action, reason, "the load monitor acts");
            weft_replica::count(&host.counters.decisions, 1);
            let mut decisions = monitor.decisions.lock();
            decisions.push_back(Decision { time, split, action, reason });
            if decisions.len() > DECISIONS_KEPT {
                decisions.pop_front();
            }
        }
        // What fails is decided again from the next reports.
        let mut steps = Vec::new();
        for (split, action) in &plan.actions {
            let (gateway, right) = (self.clone(), splits[*split].descriptor.clone());
            match action.clone() {
                Action::Place(step) => steps.push(self.place(&splits[*split], Operation::Place(step))),
                Action::Cut(key) => self.spawn(async move { drop(gateway.divide(&key, false).await) }),
                Action::Merge => {
                    let left = splits[*split - 1].descriptor.clone();
                    self.spawn(async move { drop(gateway.merge(&left, &right).await) });
                }
                Action::Thaw => {
                    let Some(frozen) = splits[*split].frozen else { continue };
                    self.spawn(async move { drop(gateway.thaw(&right, frozen).await) });
                }
            }
        }
        within(&*host.env, ROUND, join_all(steps)).await;
        !plan.actions.is_empty()
    }

    pub(crate) async fn place(&self, split: &SplitReport, step: Operation) -> TxnResult<()> {
        self.call(&self.route(&split.descriptor.span.start), &step, &mut Trail::default()).await.map(drop)
    }

    async fn retire_emptied(&self, is_at_rest: bool) {
        let directory = Arc::clone(&self.host().directory());
        for &node in directory.policy.leaving.iter().filter(|_| is_at_rest) {
            if directory.overlapping(&Span::all()).iter().all(|route| !route.descriptor.has_member(node)) {
                let _ = self.change_policy(PolicyChange::Retire(node)).await;
            }
        }
    }
}
