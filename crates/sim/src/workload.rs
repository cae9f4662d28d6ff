//! Clients that read and append to lists, and now and then change the schema of the table that holds them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use weft_kv::{Columns, Key, Row, Span, StorageId, Timestamp};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_txn::{Access, Gateway, Isolation, LockMode, LockWait, Recall, Statement, TxnError, TxnResult};

use crate::cluster::Cluster;
use crate::history::{Action, Fate, History, Record};
use crate::world::{OUTSIDE, World};

pub const LISTS: u64 = 16;
const CLIENTS: usize = 5;
const TABLE: StorageId = StorageId(100);
const TABLE_OID: u32 = 1;

pub fn key(list: u64) -> Key {
    Key::from_slice(&[0, 0, 0, 2, list as u8])
}

fn items(row: Option<Row>) -> Vec<u64> {
    let bytes = row.as_ref().and_then(|row| row.cells().next()?).unwrap_or_default();
    bytes.as_chunks().0.iter().map(|item| u32::from_le_bytes(*item).into()).collect()
}

#[derive(Clone, Copy)]
enum Step {
    Get(u64),
    Scan(u64, u64),
    Append(u64, u64),
    ChangeSchema,
}

#[derive(Default)]
pub struct Workload {
    history: Mutex<History>,
    /// The catalog version that each committed writer used, and its commit timestamp.
    writes: Mutex<Vec<(Timestamp, Timestamp)>>,
    schema_changes: Mutex<Vec<Timestamp>>,
    is_finishing: AtomicBool,
    clients: AtomicUsize,
}

impl Workload {
    pub fn start(self: &Arc<Workload>, cluster: &Arc<Cluster>) {
        let (lists, changes_schema) = (cluster.world.pick(&[4, LISTS]), cluster.world.chance(40));
        for _ in 0..CLIENTS {
            self.clients.fetch_add(1, Ordering::Relaxed);
            cluster.world.spawn(OUTSIDE, self.clone().client(cluster.clone(), lists, changes_schema));
        }
    }

    /// Has every node write every list, then checks the history. Gives how many transactions committed.
    pub async fn finish(self: &Arc<Workload>, cluster: &Arc<Cluster>) -> Result<usize> {
        self.is_finishing.store(true, Ordering::Relaxed);
        while self.clients.load(Ordering::Relaxed) > 0 {
            cluster.world.sleep(100 * MILLISECOND).await;
        }
        for node in cluster.nodes() {
            let everything = || {
                (0..LISTS)
                    .map(|list| Step::Append(list, cluster.world.new_id()))
                    .chain([Step::Scan(0, LISTS)])
                    .collect()
            };
            while !self.run(cluster, node, everything()).await {
                cluster.world.sleep(SECOND).await;
            }
        }
        let changes = self.schema_changes.lock();
        for (version, commit) in self.writes.lock().iter() {
            let replaced = changes.iter().find(|change| version < change && *change <= commit);
            ensure!(replaced.is_none(), "a write at {commit} used definitions that were replaced at {replaced:?}");
        }
        self.history.lock().check()
    }

    async fn client(self: Arc<Workload>, cluster: Arc<Cluster>, lists: u64, changes_schema: bool) {
        let world = &cluster.world;
        while !self.is_finishing.load(Ordering::Relaxed) {
            let (list, is_reader) = (|| world.between(0..lists) * (LISTS / lists), world.chance(40));
            let step = |_| match world.between(0..if is_reader { 4 } else { 10 }) {
                0..3 => Step::Get(list()),
                3 => Step::Scan(list(), world.between(1..6)),
                _ if changes_schema && world.chance(3) => Step::ChangeSchema,
                _ => Step::Append(list(), world.new_id()),
            };
            let steps = (0..world.between(1..5)).map(step).collect();
            // A client that is stuck on a cut-off node does not keep the others from being used.
            let (done, finished) = tokio::sync::oneshot::channel::<()>();
            let (workload, there, node) = (self.clone(), cluster.clone(), world.pick(&cluster.nodes()));
            self.clients.fetch_add(1, Ordering::Relaxed);
            world.spawn(OUTSIDE, async move {
                workload.run(&there, node, steps).await;
                workload.clients.fetch_sub(1, Ordering::Relaxed);
                drop(done);
            });
            futures::future::select(finished, world.sleep(300 * MILLISECOND)).await;
            world.sleep(world.between(0..world.pick(&[MILLISECOND, 100 * MILLISECOND]))).await;
        }
        self.clients.fetch_sub(1, Ordering::Relaxed);
    }

    /// Records one transaction, and says whether it is known to have committed.
    async fn run(self: &Arc<Workload>, cluster: &Cluster, node: u64, steps: Vec<Step>) -> bool {
        let (world, workload) = (cluster.world.clone(), self.clone());
        let record = Arc::new(Mutex::new(Record { began: world.steps(), fate: Fate::Aborted, actions: Vec::new() }));
        let shared = record.clone();
        let result =
            cluster.on(node, async move |gateway| workload.transact(&world, gateway, steps, &shared).await).await;
        if let Some(Err(error)) = &result {
            cluster.world.note(format_args!("a transaction at node {node} fails: {error}"));
        }
        self.history.lock().push(record.lock().clone());
        result == Some(Ok(()))
    }

    async fn transact(
        &self,
        world: &World,
        gateway: Gateway,
        steps: Vec<Step>,
        record: &Mutex<Record>,
    ) -> TxnResult<()> {
        let (txn, mut version) = (gateway.begin(Isolation::Serializable), None);
        for &step in &steps {
            let mut statement = txn.statement().await?;
            let actions = loop {
                match perform(&statement, step).await {
                    Err(TxnError::Restart) => statement = statement.restart().await?,
                    done => break done?,
                }
            };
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
        }
        Ok(())
    }
}

async fn perform(statement: &Statement, step: Step) -> TxnResult<Vec<Action>> {
    match step {
        Step::Get(list) => Ok(vec![Action::Read(list, items(statement.get(TABLE, &key(list), Columns::ALL).await?))]),
        Step::Scan(first, count) => {
            let mut lists = vec![Vec::new(); LISTS.min(first + count) as usize];
            let mut scan =
                statement.scan(TABLE, Span::new(&key(first), &key(first + count)), Columns::ALL, count % 2 == 1);
            while let Some(slices) = scan.next(3).await? {
                for (page, row) in slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row))) {
                    lists[usize::from(page.key(row)[4])] = items(page.row(row, Columns::ALL));
                }
            }
            Ok((0..).zip(lists).skip(first as usize).map(|(list, items)| Action::Read(list, items)).collect())
        }
        Step::Append(list, item) => {
            statement.use_objects(&[(TABLE_OID, Access::Write)]).await?;
            let before = items(statement.lock(TABLE, &[key(list)], LockMode::Update, LockWait::Block).await?.remove(0));
            let bytes: Vec<_> = before.iter().chain([&item]).flat_map(|item| (*item as u32).to_le_bytes()).collect();
            statement.put(TABLE, key(list), Row::from_cells([Some(&bytes[..])]))?;
            Ok(vec![Action::Append(list, item)])
        }
        Step::ChangeSchema => {
            statement.recall_object(TABLE_OID, Recall::Writers).await?;
            statement.change_catalog();
            Ok(Vec::new())
        }
    }
}
