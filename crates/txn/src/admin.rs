//! Looking at the cluster, and changing its members and its policy.

use weft_kv::{NodeId, Span, SplitId, StorageId};
use weft_replica::protocol::{Answer, Operation};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_replica::{ClusterChange, Directory, Load, Nanos, NodeInfo, Policy, PolicyChange, Reports};

use crate::router::unexpected;
use crate::{Gateway, TxnError, TxnResult};

const PAUSE: Nanos = 10 * MILLISECOND;

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub id: NodeId,
    pub zone: String,
    pub sql_address: String,
    pub peer_address: String,
    pub is_live: bool,
    pub is_leaving: bool,
}

#[derive(Clone, Debug)]
pub struct SplitStatus {
    pub id: SplitId,
    pub span: Span,
    pub leader: Option<NodeId>,
    pub voters: Vec<NodeId>,
    pub learners: Vec<NodeId>,
    pub storage_bytes: Vec<(StorageId, u64)>,
    pub load: Load,
    pub is_pinned: bool,
}

impl Gateway {
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let status = |NodeInfo { id, zone, sql_address, peer_address, .. }| NodeStatus {
            id,
            zone,
            sql_address,
            peer_address,
            is_live: self.host().is_live(id),
            is_leaving: self.host().directory().policy.leaving.contains(&id),
        };
        self.host().directory().nodes.values().cloned().map(status).collect()
    }

    /// In key order.
    pub async fn splits(&self) -> Vec<SplitStatus> {
        self.survey(true).await
    }

    /// Like [`Gateway::splits`], but cheaper: the sizes leave out what was written since the last checkpoint.
    pub async fn splits_as_saved(&self) -> Vec<SplitStatus> {
        self.survey(false).await
    }

    /// As this node knows it, which may be a moment behind.
    pub fn policy(&self) -> Policy {
        self.host().directory().policy.clone()
    }

    /// Returns once this node knows the new policy.
    pub async fn change_policy(&self, change: PolicyChange) -> TxnResult<()> {
        let version = self.allocate(ClusterChange::Policy(change)).await?;
        while self.policy().version < version && !self.host().is_retired() {
            self.time().await?;
            self.host().env.sleep(PAUSE).await;
        }
        Ok(())
    }

    pub(crate) async fn admit(&self, token: u128, node: NodeInfo) -> TxnResult<(NodeId, Directory)> {
        let replaced = Some(node.id).filter(|id| *id != 0);
        if let Some(old) = replaced
            && (self.host().is_live(old) || !self.can_spare(old).await)
        {
            return Err(TxnError::Unavailable);
        }
        let id = self.allocate(ClusterChange::Admit { token, node }).await?;
        if let Some(old) = replaced {
            self.change_policy(PolicyChange::Leaving(self.policy().leaving.into_iter().chain([old]).collect())).await?;
        }
        Ok((id, Directory::clone(&self.host().directory())))
    }

    pub(crate) async fn allocate(&self, change: ClusterChange) -> TxnResult<u64> {
        match self.call_at(&[], &Operation::Cluster(change)).await? {
            Answer::Allocated(id) => Ok(id),
            other => Err(unexpected(other)),
        }
    }

    /// Waits a little for the splits that are between leaders.
    pub(crate) async fn complete_reports(&self, with_sizes: bool) -> Reports {
        let host = self.host();
        let deadline = host.env.now() + SECOND / 2;
        loop {
            let reports = host.gather_reports(with_sizes).await;
            if reports.splits.len() == host.directory().overlapping(&Span::all()).len() || host.env.now() >= deadline {
                return reports;
            }
            host.env.sleep(PAUSE).await;
        }
    }

    async fn survey(&self, is_exact: bool) -> Vec<SplitStatus> {
        let mut reports = self.complete_reports(is_exact).await.splits.into_iter().peekable();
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
                load: report.as_ref().and_then(|report| report.load.clone()).unwrap_or_default(),
                is_pinned: descriptor.is_pinned,
                storage_bytes: report.map(|report| report.size.storages).unwrap_or_default(),
            }
        });
        statuses.collect()
    }
}
