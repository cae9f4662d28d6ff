//! Looking at the cluster and shaping it: nodes, splits, and the storage that is no longer used.

use weft_kv::{Key, NodeId, Span, SplitId, StorageId};
use weft_replica::placement::{self, Candidate};
use weft_replica::protocol::{Answer, Operation, SplitReport};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_replica::{ClusterChange, Directory, FIRST_SPLIT, Nanos, NodeInfo};

use crate::buffer::check_key;
use crate::router::{Trail, unexpected};
use crate::{Gateway, TxnError, TxnResult, system};

const PAUSE: Nanos = 10 * MILLISECOND;

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub id: NodeId,
    pub zone: String,
    pub sql_address: String,
    pub peer_address: String,
    pub is_live: bool,
    pub replicas: u64,
    pub leaders: u64,
}

#[derive(Clone, Debug)]
pub struct SplitStatus {
    pub id: SplitId,
    pub span: Span,
    pub leader: Option<NodeId>,
    pub voters: Vec<NodeId>,
    pub learners: Vec<NodeId>,
    pub storage_bytes: Vec<(StorageId, u64)>,
    pub reads_per_second: f64,
    pub writes_per_second: f64,
}

impl Gateway {
    pub async fn nodes(&self) -> TxnResult<Vec<NodeStatus>> {
        let splits = self.survey(false).await;
        let count =
            |is_counted: &dyn Fn(&SplitStatus) -> bool| splits.iter().filter(|split| is_counted(split)).count() as u64;
        let status = |NodeInfo { id, zone, sql_address, peer_address, .. }| NodeStatus {
            id,
            zone,
            sql_address,
            peer_address,
            is_live: self.host().is_live(id),
            replicas: count(&|split| split.voters.contains(&id) || split.learners.contains(&id)),
            leaders: count(&|split| split.leader == Some(id)),
        };
        Ok(self.host().directory().nodes.values().cloned().map(status).collect())
    }

    /// In key order.
    pub async fn splits(&self) -> TxnResult<Vec<SplitStatus>> {
        Ok(self.survey(true).await)
    }

    /// Makes `key` the start of a split. It is not part of any transaction.
    pub async fn split_at(&self, key: &[u8]) -> TxnResult<()> {
        check_key(key)?;
        if self.route(key).span().start[..] != *key {
            let right = self.allocate(ClusterChange::AllocateSplit).await?;
            self.call_at(key, &Operation::Divide { key: Key::from_slice(key), right }).await?;
            // A read in each half has this node learn of both, and returns once they serve.
            let at = self.time().await?.latest;
            let probe = |_: &Span| Operation::Refresh { reads: [].into(), to: at };
            self.call_each(&Span::point(key), &mut Trail::default(), probe).await?;
        }
        Ok(())
    }

    /// Deals the splits that overlap `span` out to the live nodes in turn, and returns once they are there. The first
    /// split stays, since moving the time master stops the cluster for a moment.
    pub async fn scatter(&self, span: &Span) -> TxnResult<()> {
        let host = self.host();
        let mut candidates = host.candidates();
        let mut reports = self.complete_reports(false).await;
        reports.retain(|report| report.descriptor.span.overlaps(span));
        let first = reports.first().and_then(|report| candidates.iter().position(|node| node.id == report.leader));
        let mut goals = Vec::new();
        for (turn, report) in
            (first.unwrap_or(0)..).zip(&reports).filter(|(_, report)| report.descriptor.id != FIRST_SPLIT)
        {
            let leader = candidates[turn % candidates.len()].id;
            goals.push((report.descriptor.id, leader, members_for(leader, report, &mut candidates)));
        }
        while !goals.is_empty() && candidates.len() >= placement::REPLICAS {
            if goals.iter().any(|(.., members)| members.iter().any(|node| !host.is_live(*node))) {
                return Err(TxnError::Unavailable);
            }
            for report in host.gather_reports(false).await {
                let Some(goal) = goals.iter().position(|(split, ..)| *split == report.descriptor.id) else { continue };
                match placement::next_step(&report, &goals[goal].2, goals[goal].1) {
                    Some(step) => drop(self.call_at(&report.descriptor.span.start, &Operation::Place(step)).await?),
                    None => drop(goals.swap_remove(goal)),
                }
            }
            host.env.sleep(PAUSE).await;
        }
        Ok(())
    }

    pub(crate) async fn admit(&self, token: u128, node: NodeInfo) -> TxnResult<(NodeId, Directory)> {
        let id = self.allocate(ClusterChange::Admit { token, node }).await?;
        Ok((id, Directory::clone(&self.host().directory())))
    }

    async fn allocate(&self, change: ClusterChange) -> TxnResult<u64> {
        match self.call_at(&[], &Operation::Cluster(change)).await? {
            Answer::Allocated(id) => Ok(id),
            other => Err(unexpected(other)),
        }
    }

    /// Waits a little for the splits that are between leaders.
    async fn complete_reports(&self, with_sizes: bool) -> Vec<SplitReport> {
        let host = self.host();
        let deadline = host.env.now() + SECOND / 2;
        loop {
            let reports = host.gather_reports(with_sizes).await;
            if reports.len() == host.directory().overlapping(&Span::all()).len() || host.env.now() >= deadline {
                return reports;
            }
            host.env.sleep(PAUSE).await;
        }
    }

    async fn survey(&self, with_sizes: bool) -> Vec<SplitStatus> {
        let mut reports = self.complete_reports(with_sizes).await.into_iter().peekable();
        let directory = self.host().directory();
        let statuses = directory.overlapping(&Span::all()).iter().map(|route| {
            let descriptor = &route.descriptor;
            while reports.next_if(|report| report.descriptor.span.start < descriptor.span.start).is_some() {}
            let report = reports.next_if(|report| report.descriptor.id == descriptor.id);
            SplitStatus {
                id: descriptor.id,
                span: descriptor.span.clone(),
                voters: descriptor.voters.clone(),
                learners: descriptor.learners.clone(),
                leader: report.as_ref().map(|report| report.leader),
                reads_per_second: report.as_ref().map_or(0.0, |report| report.reads_per_second),
                writes_per_second: report.as_ref().map_or(0.0, |report| report.writes_per_second),
                storage_bytes: report.map(|report| report.storage_bytes).unwrap_or_default(),
            }
        });
        statuses.collect()
    }

    /// On the time master, destroys the storages that were retired longer ago than the retention window.
    pub(crate) async fn destroy_retired(self) {
        let host = self.host();
        loop {
            host.env.sleep(host.options.retention.min(30 * SECOND)).await;
            if host.is_time_master()
                && let Err(error) = self.destroy_due().await
            {
                tracing::warn!(%error, "could not destroy retired storage; will try again");
            }
        }
    }

    async fn destroy_due(&self) -> TxnResult<()> {
        let (txn, time) = (self.begin_own(), self.time().await?);
        let statement = txn.statement().await?;
        for (key, retired, row) in self.read_all(system::RETIRED, system::span(), time.latest).await? {
            if retired + self.host().options.retention < time.earliest {
                let storage = StorageId(system::number(&key, 0));
                self.call_each(&system::retired_span(&row), &mut Trail::default(), |_| Operation::Destroy(storage))
                    .await?;
                statement.delete(system::RETIRED, key)?;
            }
        }
        txn.commit().await.map(drop)
    }
}

/// With more nodes than replicas, spreading matters more than keeping the present ones.
fn members_for(leader: NodeId, report: &SplitReport, candidates: &mut [Candidate]) -> Vec<NodeId> {
    for node in candidates.iter_mut() {
        node.replicas =
            node.replicas.saturating_sub(report.descriptor.has_member(node.id).into()) + usize::from(node.id == leader);
    }
    placement::complete(vec![leader], &[], candidates)
}
