//! Clients that read and append to lists, and now and then change the schema of the table that holds them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use weft_kv::{NodeId, Timestamp};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_txn::{Gateway, Isolation, Staleness, Transaction, TxnError, TxnResult};

use crate::cluster::Cluster;
use crate::history::{Action, Fate, History, Record};
use crate::lists::{self, LISTS, Step};
use crate::world::{OUTSIDE, World};

const CLIENTS: usize = 4;

/// What a seed's transactions do beyond reading and appending.
#[derive(Clone, Copy, Default)]
struct Habits {
    lists: u64,
    changes_schema: bool,
    keeps_index: bool,
    reads_the_past: bool,
    rolls_back: bool,
}

#[derive(Default)]
pub struct Workload {
    habits: Habits,
    history: Mutex<History>,
    /// The catalog version that each committed writer used, and its commit timestamp.
    writes: Mutex<Vec<(Timestamp, Timestamp)>>,
    schema_changes: Mutex<Vec<Timestamp>>,
    /// By list, the acknowledged items with their commit timestamps.
    commits: Mutex<BTreeMap<u64, Vec<(u64, Timestamp)>>>,
    past_reads: Mutex<Vec<(Timestamp, Action)>>,
    is_finishing: AtomicBool,
    clients: AtomicUsize,
}

impl Workload {
    pub fn new(world: &World) -> Arc<Workload> {
        let [changes_schema, keeps_index, reads_the_past, rolls_back] = [(); 4].map(|()| world.chance(40));
        let habits = Habits { lists: world.pick(&[4, LISTS]), changes_schema, keeps_index, reads_the_past, rolls_back };
        Arc::new(Workload { habits, ..Workload::default() })
    }

    pub fn start(self: &Arc<Workload>, cluster: &Arc<Cluster>) {
        for _ in 0..CLIENTS {
            self.clients.fetch_add(1, Ordering::Relaxed);
            cluster.world.spawn(OUTSIDE, self.clone().client(cluster.clone()));
        }
    }

    /// Has every node write every list, then checks the history. Gives how many transactions committed.
    pub async fn finish(self: &Arc<Workload>, cluster: &Arc<Cluster>) -> Result<usize> {
        let world = &cluster.world;
        self.is_finishing.store(true, Ordering::Relaxed);
        while self.clients.load(Ordering::Relaxed) > 0 {
            world.sleep(100 * MILLISECOND).await;
        }
        for node in cluster.nodes() {
            let everything = || {
                let appends = (0..LISTS).map(|list| Step::Append(list, world.new_id()));
                appends.chain([Step::Scan(0, LISTS), Step::CheckIndex]).collect()
            };
            while cluster.is_member(node) && !self.run(cluster, node, everything()).await {
                world.sleep(SECOND).await;
            }
        }
        // Each replica is then read in its own right.
        world.sleep(SECOND).await;
        for node in cluster.nodes() {
            self.read_the_past(cluster, node, Staleness::AtMost(Duration::from_secs(1)), Step::Scan(0, LISTS)).await;
        }
        self.check_timestamps()?;
        self.history.lock().check()
    }

    fn check_timestamps(&self) -> Result<()> {
        let changes = self.schema_changes.lock();
        for (version, commit) in self.writes.lock().iter() {
            let replaced = changes.iter().find(|change| version < change && *change <= commit);
            ensure!(replaced.is_none(), "a write at {commit} used definitions that were replaced at {replaced:?}");
        }
        let commits = self.commits.lock();
        for (at, read) in self.past_reads.lock().iter() {
            let Action::Read(list, items) = read else { continue };
            let wrong =
                commits.get(list).into_iter().flatten().find(|(item, commit)| items.contains(item) != (commit <= at));
            ensure!(wrong.is_none(), "a read of list {list} at {at} gave {items:?}, despite the append {wrong:?}");
        }
        Ok(())
    }

    fn steps(&self, world: &World) -> Vec<Step> {
        let Habits { lists, changes_schema, rolls_back, .. } = self.habits;
        let (list, is_reader) = (|| world.between(0..lists) * (LISTS / lists), world.chance(40));
        let step = |_| match world.between(0..if is_reader { 4 } else { 10 }) {
            0..3 => Step::Get(list()),
            3 if world.chance(25) => Step::CheckIndex,
            3 => Step::Scan(list(), world.between(1..6)),
            _ if changes_schema && world.chance(3) => Step::ChangeSchema,
            _ if world.chance(4) => Step::Lock(list()),
            _ if rolls_back && world.chance(25) => Step::AppendAndUndo(list(), world.new_id()),
            _ => Step::Append(list(), world.new_id()),
        };
        (0..world.between(1..if world.chance(10) { 10 } else { 5 })).map(step).collect()
    }

    async fn client(self: Arc<Workload>, cluster: Arc<Cluster>) {
        let world = &cluster.world;
        while !self.is_finishing.load(Ordering::Relaxed) {
            // A client that is stuck on a cut-off node does not keep the others from being used.
            let (done, finished) = tokio::sync::oneshot::channel::<()>();
            let (workload, there, node) = (self.clone(), cluster.clone(), world.pick(&cluster.nodes()));
            self.clients.fetch_add(1, Ordering::Relaxed);
            world.spawn(OUTSIDE, async move {
                let world = &there.world;
                if workload.habits.reads_the_past && world.chance(25) {
                    let age = Duration::from_nanos(world.between(0..2 * SECOND));
                    let staleness = world.pick(&[Staleness::Exact(age), Staleness::AtMost(age)]);
                    let step =
                        world.pick(&[Step::Scan(0, LISTS), Step::Get(world.between(0..LISTS)), Step::CheckIndex]);
                    workload.read_the_past(&there, node, staleness, step).await;
                } else {
                    workload.run(&there, node, workload.steps(world)).await;
                }
                workload.clients.fetch_sub(1, Ordering::Relaxed);
                drop(done);
            });
            futures::future::select(finished, world.sleep(300 * MILLISECOND)).await;
            world.sleep(world.between(0..world.pick(&[MILLISECOND, 200 * MILLISECOND]))).await;
        }
        self.clients.fetch_sub(1, Ordering::Relaxed);
    }

    async fn read_the_past(&self, cluster: &Cluster, node: NodeId, staleness: Staleness, step: Step) {
        let keeps_index = self.habits.keeps_index;
        let read = async move |gateway: Gateway| {
            let txn = gateway.begin(Isolation::Serializable);
            txn.set_staleness(staleness);
            let statement = txn.statement().await.ok()?;
            Some((statement.snapshot(), lists::perform(&statement, step, keeps_index).await.ok()?))
        };
        if let Some((at, reads)) = cluster.on(node, read).await.flatten() {
            self.past_reads.lock().extend(reads.into_iter().map(|read| (at, read)));
        }
    }

    /// Records one transaction, and says whether it is known to have committed.
    async fn run(self: &Arc<Workload>, cluster: &Cluster, node: NodeId, steps: Vec<Step>) -> bool {
        let (world, workload) = (cluster.world.clone(), self.clone());
        let record = Arc::new(Mutex::new(Record { began: world.steps(), fate: Fate::Aborted, actions: Vec::new() }));
        let shared = record.clone();
        let transact = async move |gateway: Gateway| {
            workload.transact(&world, gateway.begin(Isolation::Serializable), steps, &shared).await
        };
        let result = cluster.on(node, transact).await;
        if let Some(Err(error)) = &result {
            cluster.world.note(format_args!("a transaction at node {node} fails: {error}"));
        }
        self.history.lock().push(record.lock().clone());
        result == Some(Ok(()))
    }

    async fn transact(
        &self,
        world: &World,
        txn: Transaction,
        steps: Vec<Step>,
        record: &Mutex<Record>,
    ) -> TxnResult<()> {
        let mut version = None;
        for &step in &steps {
            let savepoint = matches!(step, Step::AppendAndUndo(..)).then(|| txn.savepoint());
            txn.set_lock_timeout(savepoint.and(world.chance(50).then_some(Duration::from_millis(20))));
            let mut statement = txn.statement().await?;
            let actions = loop {
                match lists::perform(&statement, step, self.habits.keeps_index).await {
                    Err(TxnError::Restart) => statement = statement.restart().await?,
                    Err(TxnError::LockTimeout) => break Vec::new(),
                    done => break done?,
                }
            };
            if let Some(savepoint) = savepoint {
                txn.rollback_to(savepoint).await;
            }
            if matches!(step, Step::Append(..)) {
                version.get_or_insert(statement.catalog_version());
            }
            record.lock().actions.extend(actions);
            world.sleep(world.between(0..2 * MILLISECOND)).await;
        }
        record.lock().fate = Fate::Unknown;
        let result = txn.commit().await;
        record.lock().fate = match result {
            Ok(_) => Fate::Committed(world.steps()),
            Err(TxnError::OutcomeUnknown) => Fate::Unknown,
            Err(_) => Fate::Aborted,
        };
        if let Some(commit) = result? {
            let is_change = steps.iter().any(|step| matches!(step, Step::ChangeSchema));
            self.schema_changes.lock().extend(is_change.then_some(commit));
            self.writes.lock().extend(version.map(|version| (version, commit - u64::from(is_change))));
            for step in steps {
                if let Step::Append(list, item) = step {
                    self.commits.lock().entry(list).or_default().push((item, commit));
                }
            }
        }
        Ok(())
    }
}
