use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use weft_kv::{Columns, Key, Row, StorageId};
use weft_store::{ScanChunk, ScanSpec};

use arc_swap::{ArcSwap, Guard};
use futures::future::{Either, select};
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use weft_kv::{NodeId, Span, SplitId, Timestamp};
use weft_store::Store;

use crate::clock::Clock;
use crate::driver::Event;
use crate::leader::{Replica, Visit};
use crate::liveness::Liveness;
use crate::protocol::{
    Answer, GroupMessage, Incarnation, Intent, Operation, Rejection, Request, Response, Step, TxnId,
};
use crate::retention::Pins;
use crate::snapshot::Snapshots;
use crate::timing::{HEARTBEAT, LEASE, MILLISECOND, SECOND};
use crate::{CallError, Counters, Descriptor, Directory, Env, FIRST_SPLIT, Health, Interval, Nanos, NodeInfo};

#[derive(Clone, Copy, Debug)]
pub struct HostOptions {
    /// A checkpoint starts when the write buffer reaches this size.
    pub buffer_bytes: usize,
    /// A transaction's writes are staged in the splits when they reach this size.
    pub stage_bytes: usize,
    /// How long a request waits for a leader or for the time before it fails.
    pub patience: Nanos,
}

impl Default for HostOptions {
    fn default() -> HostOptions {
        HostOptions { buffer_bytes: 32 << 20, stage_bytes: 4 << 20, patience: 20 * SECOND }
    }
}

/// One node's replicas, its clock and its knowledge of the cluster.
pub struct Host {
    pub env: Arc<dyn Env>,
    pub info: NodeInfo,
    pub options: HostOptions,
    pub counters: Counters,
    pub health: Health,
    pub(crate) store: Store,
    pub(crate) clock: Mutex<Clock>,
    pub(crate) liveness: Mutex<Liveness>,
    pub(crate) replicas: RwLock<BTreeMap<SplitId, Arc<Replica>>>,
    pub(crate) inbox: Mutex<Vec<Event>>,
    pub(crate) snapshots: Snapshots,
    pub(crate) started: Nanos,
    /// When the driver last ticked.
    pub(crate) last_tick: AtomicU64,
    pub(crate) pins: Pins,
    /// The least closed timestamp among the replicas that this node does not lead.
    pub(crate) closed: AtomicU64,
    /// Another node has said that this one was decommissioned.
    pub(crate) is_retired: AtomicBool,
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
            health: Health::default(),
            clock: Mutex::default(),
            replicas: RwLock::default(),
            inbox: Mutex::default(),
            snapshots: Snapshots::default(),
            pins: Pins::default(),
            closed: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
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

    /// False once the process is known to have ended, or while its node is silent.
    pub fn is_running(&self, process: Incarnation) -> bool {
        let boot = self.directory().nodes.get(&process.node).map(|node| node.boot);
        boot.is_none_or(|boot| boot <= process.boot) && self.is_live(process.node)
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed) || self.directory().policy.retired.contains(&self.id())
    }

    /// Up to here, this node's replicas can serve reads by themselves.
    pub fn closed_timestamp(&self) -> Timestamp {
        self.closed.load(Ordering::Relaxed)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.store.buffered_bytes()
    }

    /// The time as far as this node can guess it, for choosing a snapshot in the past.
    pub fn estimate_time(&self) -> Option<Timestamp> {
        self.clock.lock().estimate(self.env.now())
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
            Some(replica) if self.lacks_room_for(&replica, operation) => Err(Rejection::DiskFull(self.id())),
            Some(replica) => {
                let visit = Visit { host: self, replica: &replica, span };
                match visit.serve(operation).await {
                    Err(Rejection::Redirect(_)) => visit.serve_closed(operation),
                    served => served,
                }
            }
            None => Err(Rejection::Redirect(Vec::new())),
        };
        served.map_err(|rejection| match rejection {
            Rejection::Redirect(_) => Rejection::Redirect(self.whereabouts(span)),
            Rejection::Storage(damage) => self.on_damage(&damage, span),
            other => other,
        })
    }

    /// Reads a row here and now, with no future to make. `None` leaves it to [`Host::serve`].
    pub fn get_now(&self, storage: StorageId, key: &Key, at: Timestamp, columns: Columns) -> Option<Option<Row>> {
        self.visit_now(key, |visit| visit.get_now(storage, key, at, columns))
    }

    /// The same for several keys, if they lie in one split.
    pub fn get_all_now(&self, storage: StorageId, keys: &[Key], at: Timestamp, columns: Columns) -> Option<Answer> {
        self.visit_now(keys.first()?, |visit| {
            keys.iter().all(|key| visit.span.contains(key)).then(|| visit.get_all_now(storage, keys, at, columns))?
        })
    }

    /// The same for a scan, if its span lies in one split.
    pub fn scan_now(&self, spec: &ScanSpec) -> Option<ScanChunk> {
        self.visit_now(&spec.span.start, |visit| visit.span.covers(&spec.span).then(|| visit.scan_now(spec))?)
    }

    #[inline]
    fn visit_now<T>(&self, key: &[u8], read: impl FnOnce(Visit) -> Option<T>) -> Option<T> {
        let directory = self.directory();
        let route = Some(directory.route(key)).filter(|route| route.leader() == Some(self.id()))?;
        read(Visit { host: self, replica: &*self.replica(route.descriptor.id)?, span: route.span() })
    }

    /// Answers another node. Gateway requests are not the host's, and are refused.
    pub async fn handle(self: &Arc<Host>, from: NodeId, request: Request) -> Response {
        match request {
            Request::Split { split, span, operation } => {
                let mut served = self.serve(split, &span, &operation).await;
                if let (Ok(Answer::Chunk(chunk)), Operation::Scan(spec)) = (&mut served, &operation) {
                    chunk.trim(spec);
                }
                Response::Split(served)
            }
            Request::Heartbeat { node, .. } if self.directory().policy.retired.contains(&node.id) => Response::Retired,
            Request::Heartbeat { node, oldest_snapshot } => {
                self.pins.hear(node.id, oldest_snapshot);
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
            Request::Report { is_exact } => Response::Report(self.report(is_exact).await),
            Request::Confirm(splits) => {
                let (reply, saved) = oneshot::channel();
                self.notify(Event::Confirm { splits, reply });
                saved.await.map_or(Response::Refused, |()| Response::Accepted)
            }
            Request::Snapshot { split, transfer, part } => self.receive_snapshot(from, split, transfer, part).await,
            Request::Gateway(..) => Response::Refused,
        }
    }

    pub fn receive(&self, from: NodeId, messages: Vec<GroupMessage>) {
        self.notify(Event::Messages(from, messages));
    }

    /// The spans that this node could serve at this moment.
    pub fn leases(&self) -> Vec<Span> {
        let leased = |replica: Arc<Replica>| {
            let mut shared = replica.shared.lock();
            shared.leased(self, self.env.now()).is_some().then(|| shared.state.descriptor.span.clone())
        };
        self.all_replicas().into_iter().filter_map(leased).collect()
    }

    /// The transactions that have staged writes in the splits that this node leads, each with such a split's span
    /// and whether it has been evicted there.
    pub fn staging_transactions(&self) -> Vec<(TxnId, Span, bool)> {
        let mut found = Vec::new();
        for replica in self.all_replicas() {
            let shared = replica.shared.lock();
            let stages = shared.state.stages.iter().filter(|_| shared.tenure.is_some());
            found.extend(stages.map(|(txn, stage)| (*txn, shared.state.descriptor.span.clone(), stage.is_evicted)));
        }
        found
    }

    /// The commits that are prepared in the splits that this node leads, and whose gateway is gone.
    pub fn orphans(&self) -> Vec<Arc<Intent>> {
        let mut found = Vec::new();
        for replica in self.all_replicas() {
            let shared = replica.shared.lock();
            found.extend(shared.state.prepared.values().filter(|_| shared.tenure.is_some()).cloned());
        }
        found.retain(|intent| !self.is_running(intent.id.gateway));
        found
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
                self.notify(Event::Place(replica.id, Step::Transfer(heir)));
                remaining += 1;
            }
        }
        remaining
    }

    pub fn peers(&self) -> Vec<NodeId> {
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
        if self.post(event) {
            self.env.wake_driver();
        }
    }

    /// Says whether it is the first event in the inbox, and so the caller has to see that the driver runs.
    #[must_use]
    pub(crate) fn post(&self, event: Event) -> bool {
        let mut inbox = self.inbox.lock();
        inbox.push(event);
        inbox.len() == 1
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
}
