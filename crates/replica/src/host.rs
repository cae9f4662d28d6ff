use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::{ArcSwap, Guard};
use futures::future::{Either, join_all, select};
use parking_lot::{Mutex, RwLock};
use weft_kv::{NodeId, Span, SplitId, Timestamp};
use weft_store::Store;

use crate::clock::Clock;
use crate::driver::Event;
use crate::env::blocking;
use crate::leader::{Replica, Visit};
use crate::liveness::Liveness;
use crate::protocol::{Answer, GroupMessage, Incarnation, Operation, Rejection, Request, Response, SplitReport};
use crate::snapshot::Snapshots;
use crate::timing::{HEARTBEAT, LEASE, MILLISECOND, SECOND};
use crate::{CallError, Counters, Descriptor, Directory, Env, FIRST_SPLIT, Interval, Nanos, NodeInfo};

#[derive(Clone, Copy, Debug)]
pub struct HostOptions {
    /// A checkpoint starts when the write buffer reaches this size.
    pub buffer_bytes: usize,
    /// How long superseded versions are kept.
    pub retention: Nanos,
    /// How long a request waits for a leader or for the time before it fails.
    pub patience: Nanos,
    /// How long a node may be down before its replicas are rebuilt elsewhere.
    pub replace_after: Nanos,
}

impl Default for HostOptions {
    fn default() -> HostOptions {
        HostOptions {
            buffer_bytes: 32 << 20,
            retention: 3_600 * SECOND,
            patience: 20 * SECOND,
            replace_after: 300 * SECOND,
        }
    }
}

/// One node's replicas, its clock and its knowledge of the cluster.
pub struct Host {
    pub env: Arc<dyn Env>,
    pub info: NodeInfo,
    pub options: HostOptions,
    pub counters: Counters,
    pub(crate) store: Store,
    pub(crate) clock: Mutex<Clock>,
    pub(crate) liveness: Mutex<Liveness>,
    pub(crate) replicas: RwLock<BTreeMap<SplitId, Arc<Replica>>>,
    pub(crate) inbox: Mutex<Vec<Event>>,
    pub(crate) snapshots: Snapshots,
    pub(crate) started: Nanos,
    /// When the driver last ticked.
    pub(crate) last_tick: AtomicU64,
    directory: ArcSwap<Directory>,
}

impl Host {
    pub(crate) fn new(env: Arc<dyn Env>, info: NodeInfo, options: HostOptions, store: Store, known: Directory) -> Host {
        Host {
            liveness: Mutex::new(Liveness::new(info.boot)),
            started: env.now(),
            last_tick: env.now().into(),
            env,
            info,
            options,
            store,
            counters: Counters::default(),
            clock: Mutex::default(),
            replicas: RwLock::default(),
            inbox: Mutex::default(),
            snapshots: Snapshots::default(),
            directory: ArcSwap::from_pointee(known),
        }
    }

    #[inline]
    pub fn id(&self) -> NodeId {
        self.info.id
    }

    pub fn incarnation(&self) -> Incarnation {
        Incarnation { node: self.info.id, boot: self.info.boot }
    }

    /// This node's cached copy.
    #[inline]
    pub fn directory(&self) -> Guard<Arc<Directory>> {
        self.directory.load()
    }

    /// Takes in what is known of a split, unless something newer is.
    pub fn learn(&self, descriptor: &Descriptor, leader: Option<NodeId>) {
        if self.directory().is_news(descriptor) {
            self.update_directory(|directory| directory.learn(descriptor));
        }
        let directory = self.directory();
        let route = directory.route(&descriptor.span.start);
        if leader.is_some() && route.descriptor.id == descriptor.id {
            route.set_leader(leader);
        }
    }

    pub(crate) fn update_directory(&self, change: impl Fn(&mut Directory)) {
        self.directory.rcu(|known| {
            let mut directory = Directory::clone(known);
            change(&mut directory);
            directory
        });
    }

    /// Whether the node has answered a heartbeat within the last lease.
    pub fn is_live(&self, node: NodeId) -> bool {
        node == self.id() || self.liveness.lock().received_epoch(node, self.env.now()).is_some()
    }

    pub fn is_time_master(&self) -> bool {
        self.clock.lock().is_master()
    }

    /// `None` while this node has no good clock sample.
    #[inline]
    pub fn try_time(&self) -> Option<Interval> {
        let clock = self.clock.lock();
        clock.read(self.env.now())
    }

    /// Waits for a good clock sample, but not for ever.
    pub async fn time(&self) -> Option<Interval> {
        const PAUSE: Nanos = 2 * MILLISECOND;
        let mut deadline = None;
        loop {
            let time = self.try_time();
            if time.is_some()
                || self.env.now() > *deadline.get_or_insert_with(|| self.env.now() + self.options.patience)
            {
                return time;
            }
            self.env.sleep(PAUSE).await;
        }
    }

    /// Waits until `timestamp` has certainly come.
    pub async fn wait_until_past(&self, timestamp: Timestamp) -> Option<()> {
        loop {
            match timestamp.saturating_sub(self.time().await?.earliest) {
                0 => return Some(()),
                remaining => self.env.sleep(remaining).await,
            }
        }
    }

    /// Calls another node, and gives up on the reply once that node has stopped answering heartbeats.
    pub async fn call(&self, to: NodeId, request: Request) -> Result<Response, CallError> {
        let reply = self.env.call(self.directory().nodes.get(&to).ok_or(CallError::NotSent)?, request);
        let silence = async {
            // A node that has only just started has not answered a heartbeat yet.
            self.env.sleep(if self.is_live(to) { HEARTBEAT } else { LEASE }).await;
            while self.is_live(to) {
                self.env.sleep(HEARTBEAT).await;
            }
        };
        match select(reply, pin!(silence)).await {
            Either::Left((reply, _)) => reply,
            Either::Right(_) => Err(CallError::NoReply),
        }
    }

    /// Runs an operation on this node's replica of `split`, which the caller takes to be `span`.
    pub async fn serve(&self, split: SplitId, span: &Span, operation: &Operation) -> Result<Answer, Rejection> {
        let served = match self.replica(split) {
            Some(replica) => Visit { host: self, replica: &replica, span }.serve(operation).await,
            None => Err(Rejection::Redirect(Vec::new())),
        };
        served.map_err(|rejection| match rejection {
            Rejection::Redirect(_) => Rejection::Redirect(self.whereabouts(span)),
            other => other,
        })
    }

    /// Answers another node. Gateway requests are not the host's, and are refused.
    pub async fn handle(self: &Arc<Host>, from: NodeId, request: Request) -> Response {
        match request {
            Request::Split { split, span, operation } => {
                let mut served = self.serve(split, &span, &operation).await;
                if let (Ok(Answer::Chunk(chunk)), Operation::Scan(spec)) = (&mut served, &operation) {
                    chunk.trim(spec.columns);
                }
                Response::Split(served)
            }
            Request::Heartbeat(node) => {
                if self.directory().is_new_node(&node) {
                    self.update_directory(|directory| directory.learn_node(&node));
                }
                // The clock is read under the lock, so that support seen to have lapsed cannot be extended.
                let mut liveness = self.liveness.lock();
                liveness.give(node.id, node.boot, self.env.now()).map_or(Response::Refused, Response::Support)
            }
            Request::Time => {
                let directory_version = self.with_cluster(|cluster| cluster.directory_version).unwrap_or(0);
                let sample = self.clock.lock().give_sample(self.env.now());
                match sample {
                    Some((term, time)) => Response::Time { term, time, directory_version },
                    None => Response::NotMaster(self.directory().route(&[]).leader()),
                }
            }
            Request::Directory => Response::Directory(Directory::clone(&self.directory())),
            Request::Report { with_sizes } => Response::Report(self.report(with_sizes).await),
            Request::Snapshot { split, transfer, part } => self.receive_snapshot(from, split, transfer, part).await,
            Request::Gateway(..) => Response::Refused,
        }
    }

    pub fn receive(&self, from: NodeId, messages: Vec<GroupMessage>) {
        self.notify(Event::Messages(from, messages));
    }

    /// What the leaders on all live nodes say of their splits, in key order.
    pub async fn gather_reports(self: &Arc<Host>, with_sizes: bool) -> Vec<SplitReport> {
        let others: Vec<_> = self.peers().into_iter().filter(|node| self.is_live(*node)).collect();
        let replies = join_all(others.into_iter().map(|node| self.call(node, Request::Report { with_sizes }))).await;
        let mut reports = self.report(with_sizes).await;
        for reply in replies {
            if let Ok(Response::Report(more)) = reply {
                reports.extend(more);
            }
        }
        reports.iter().for_each(|report| self.learn(&report.descriptor, Some(report.leader)));
        let directory = self.directory();
        reports.retain(|report| directory.route(&report.descriptor.span.start).descriptor == report.descriptor);
        reports.sort_by(|left, right| left.descriptor.span.start.cmp(&right.descriptor.span.start));
        reports.dedup_by_key(|report| report.descriptor.id);
        reports
    }

    /// Passes the leadership of every split to another voter, where one is alive. Gives how many are still to go.
    pub fn hand_over_all(&self) -> usize {
        let is_heir = |node: &NodeId| *node != self.id() && self.is_live(*node);
        let mut remaining = 0;
        for replica in self.all_replicas() {
            let shared = replica.shared.lock();
            let heirs: Vec<_> = shared.state.descriptor.voters.iter().copied().filter(is_heir).collect();
            if shared.leader == Some(self.id()) && !heirs.is_empty() {
                let heir = heirs[self.env.random() as usize % heirs.len()];
                self.notify(Event::Place(replica.id, crate::placement::Step::Transfer(heir)));
                remaining += 1;
            }
        }
        remaining
    }

    pub(crate) fn peers(&self) -> Vec<NodeId> {
        self.directory().nodes.keys().copied().filter(|node| *node != self.id()).collect()
    }

    #[inline]
    pub(crate) fn replica(&self, split: SplitId) -> Option<Arc<Replica>> {
        self.replicas.read().get(&split).cloned()
    }

    pub(crate) fn all_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }

    pub(crate) fn with_cluster<T>(&self, read: impl FnOnce(&crate::state::ClusterState) -> T) -> Option<T> {
        self.replica(FIRST_SPLIT)?.shared.lock().state.cluster.as_deref().map(read)
    }

    pub(crate) fn notify(&self, event: Event) {
        let was_empty = {
            let mut inbox = self.inbox.lock();
            inbox.push(event);
            inbox.len() == 1
        };
        if was_empty {
            self.env.wake_driver();
        }
    }

    /// A node whose disk has hung must let its leases lapse.
    pub(crate) fn is_driver_stuck(&self) -> bool {
        self.env.now().saturating_sub(self.last_tick.load(Ordering::Relaxed)) > 15 * SECOND
    }

    fn whereabouts(&self, span: &Span) -> Vec<(Descriptor, Option<NodeId>)> {
        let directory = Arc::clone(&self.directory());
        let leader = |route: &crate::Route| match self.replica(route.descriptor.id) {
            Some(replica) if route.descriptor.has_member(self.id()) => replica.shared.lock().leader,
            _ => route.leader().filter(|leader| *leader != self.id()),
        };
        directory.overlapping(span).iter().map(|route| (route.descriptor.clone(), leader(route))).collect()
    }

    async fn report(self: &Arc<Host>, with_sizes: bool) -> Vec<SplitReport> {
        let led = self.all_replicas().into_iter().filter_map(|replica| {
            let (mut shared, now) = (replica.shared.lock(), self.env.now());
            shared.leased(self, now)?;
            let (reads_per_second, writes_per_second) = shared.load.rates(now);
            let descriptor = shared.state.descriptor.clone();
            Some(SplitReport {
                descriptor,
                leader: self.id(),
                storage_bytes: vec![],
                reads_per_second,
                writes_per_second,
            })
        });
        let mut reports: Vec<_> = led.collect();
        if !with_sizes {
            return reports;
        }
        let host = self.clone();
        let measure = move || {
            for report in &mut reports {
                report.storage_bytes =
                    host.store.view().storage_bytes(&report.descriptor.span).unwrap_or_else(|error| {
                        tracing::error!(split = report.descriptor.id, %error, "cannot measure a split");
                        Vec::new()
                    });
            }
            reports
        };
        blocking(&*self.env, measure).await.unwrap_or_default()
    }
}
