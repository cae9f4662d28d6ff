//! Clusters of real nodes in one process, driven through the transaction layer.

mod hot_rows;
mod replication;
mod schema;
mod staging;
mod transactions;

use std::time::Duration;

use tempfile::TempDir;
use weft_kv::{Columns, Key, Row, Span, StorageId};
use weft_txn::{
    Balancing, Gateway, Isolation, LockMode, LockWait, PolicyChange, Statement, Transaction, TxnError, TxnResult,
};

use crate::{Node, NodeConfig};

const TABLE: StorageId = StorageId(100);

struct Cluster {
    nodes: Vec<Option<Node>>,
    configs: Vec<NodeConfig>,
    folder: TempDir,
}

impl Cluster {
    async fn start(size: usize) -> Cluster {
        let mut cluster = Cluster { nodes: Vec::new(), configs: Vec::new(), folder: tempfile::tempdir().unwrap() };
        for _ in 0..size {
            cluster.add().await;
        }
        // Tests place their splits themselves.
        cluster.gateway(0).change_policy(PolicyChange::Balancing(Balancing::Off)).await.unwrap();
        cluster.wait_for_voters(if size < 3 { 1 } else { 3 }).await;
        cluster
    }

    /// A small write buffer, so that checkpoints, merges and snapshots all happen.
    async fn add(&mut self) {
        let mut config = NodeConfig::local(&self.folder.path().join(self.nodes.len().to_string()));
        config.cluster_key = Some("k".repeat(32));
        config.host.buffer_bytes = 64 << 10;
        config.host.stage_bytes = 128 << 10;
        config.join.extend(self.nodes.iter().flatten().map(|node| node.host().info.peer_address.clone()));
        self.nodes.push(Some(Node::start(config.clone()).await.unwrap()));
        self.configs.push(config);
    }

    fn gateway(&self, node: usize) -> Gateway {
        self.nodes[node].as_ref().unwrap().gateway()
    }

    fn stop(&mut self, node: usize) {
        self.nodes[node] = None;
    }

    /// It listens on a new port. Its files stay locked until its last task has ended.
    async fn restart(&mut self, node: usize) {
        self.stop(node);
        self.nodes[node] = Some(eventually(async || Node::start(self.configs[node].clone()).await.ok()).await);
    }

    async fn wait_for_voters(&self, count: usize) {
        let is_settled = |split: &weft_txn::SplitStatus| split.voters.len() == count && split.leader.is_some();
        eventually(async || self.gateway(0).splits().await.iter().all(is_settled).then_some(())).await;
    }
}

async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..3_000 {
        if let Some(value) = attempt().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

/// Polls for long enough to be sure that the future has reached whatever it waits for.
async fn is_waiting(future: &mut (impl Future + Unpin)) -> bool {
    tokio::time::timeout(Duration::from_millis(300), future).await.is_err()
}

fn key(id: u32) -> Key {
    [2, id].iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn row(value: i64) -> Row {
    Row::from_cells([Some(&value.to_le_bytes()[..])])
}

fn value(row: Row) -> i64 {
    i64::from_le_bytes(row.cells().next().unwrap().unwrap().try_into().unwrap())
}

async fn read(txn: &Transaction, id: u32) -> Option<i64> {
    txn.statement().await.unwrap().get(TABLE, &key(id), Columns::ALL).await.unwrap().map(value)
}

async fn add(txn: &Transaction, id: u32, amount: i64) -> TxnResult<()> {
    let mut statement = txn.statement().await?;
    loop {
        match statement.lock(TABLE, &[key(id)], LockMode::Update, LockWait::Block).await {
            Err(TxnError::Restart) => statement = statement.restart().await?,
            locked => return statement.put(TABLE, key(id), row(locked?.remove(0).map_or(0, value) + amount)),
        }
    }
}

async fn add_all(gateway: &Gateway, amounts: impl IntoIterator<Item = (u32, i64)>) -> TxnResult<()> {
    let txn = gateway.begin(Isolation::Serializable);
    for (id, amount) in amounts {
        add(&txn, id, amount).await?;
    }
    txn.commit().await.map(drop)
}

async fn scan(statement: &Statement, reverse: bool) -> TxnResult<Vec<i64>> {
    let (mut scan, mut values) = (statement.scan(TABLE, Span::all(), Columns::ALL, reverse), Vec::new());
    while let Some(slices) = scan.next(7).await? {
        for slice in slices {
            let rows = slice.rows.map(|row| value(slice.page.row(row, Columns::ALL).unwrap()));
            if reverse { values.extend(rows.rev()) } else { values.extend(rows) }
        }
    }
    Ok(values)
}

async fn all_values(gateway: &Gateway) -> Vec<i64> {
    scan(&gateway.begin(Isolation::Serializable).statement().await.unwrap(), false).await.unwrap()
}
