//! Cutting splits, merging them, and placing them by hand. None of it is part of a transaction.

use futures::future::join_all;
use weft_kv::{Key, Span};
use weft_replica::protocol::{Answer, Frozen, GatewayRequest, Operation, Request, Reshape, Response};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_replica::{ClusterChange, Descriptor, Nanos, within};

use crate::buffer::check_key;
use crate::router::Trail;
use crate::{Gateway, TxnError, TxnResult};

const PAUSE: Nanos = 10 * MILLISECOND;
/// The right split of a merge serves nothing meanwhile.
const CONFIRMATION_PATIENCE: Nanos = SECOND;

impl Gateway {
    /// Makes `key` the start of a split, and keeps it so.
    pub async fn split_at(&self, key: &[u8]) -> TxnResult<()> {
        check_key(key)?;
        self.divide(key, true).await
    }

    /// Lets the load monitor merge away the boundaries inside `span`.
    pub async fn unsplit(&self, span: &Span) -> TxnResult<()> {
        let unpin = |_: &Span| Operation::Reshape(Reshape::Unpin(span.clone()));
        self.call_each(span, &mut Trail::default(), unpin).await.map(drop)
    }

    pub(crate) async fn divide(&self, key: &[u8], is_pinned: bool) -> TxnResult<()> {
        loop {
            let right = self.allocate(ClusterChange::AllocateSplit).await?;
            let divide = Operation::Reshape(Reshape::Divide { key: Key::from_slice(key), right, is_pinned });
            if let Answer::Done = self.call_at(key, &divide).await? {
                break;
            }
        }
        // A read has this node learn of the new split, and returns once that serves.
        let probe = Operation::Refresh { reads: [].into(), to: self.time().await?.latest };
        self.call_at(key, &probe).await.map(drop)
    }

    /// See `weft_replica`'s `driver::reshape` for the steps. It does nothing if either split has changed.
    pub async fn merge(&self, left: &Descriptor, right: &Descriptor) -> TxnResult<()> {
        let frozen = Frozen { into: left.id, generation: left.generation };
        let has_same_members = (&left.voters, &left.learners) == (&right.voters, &right.learners);
        let is_ready = has_same_members && left.outgoing.is_empty() && right.outgoing.is_empty() && !right.is_pinned;
        if !is_ready || !self.reshape(right, Reshape::Freeze { generation: right.generation, frozen }).await? {
            return Ok(());
        }
        let (host, right) = (self.host(), Descriptor { generation: right.generation + 1, ..right.clone() });
        let confirm = async |node| loop {
            let request = Request::Confirm([left, &right].map(|split| (split.id, split.generation)));
            let response =
                if node == host.id() { Ok(host.handle(node, request).await) } else { host.call(node, request).await };
            if let Ok(Response::Accepted) = response {
                return;
            }
            host.env.sleep(PAUSE).await;
        };
        let confirmations: Vec<_> = left.members().map(&confirm).collect();
        let is_confirmed = within(&*host.env, CONFIRMATION_PATIENCE, join_all(confirmations)).await.is_some();
        if is_confirmed && self.reshape(left, Reshape::Absorb { generation: left.generation, right: right.id }).await? {
            return Ok(());
        }
        self.thaw(&right, frozen).await
    }

    pub(crate) async fn thaw(&self, right: &Descriptor, frozen: Frozen) -> TxnResult<()> {
        let left = self.front_route(&Span::new(&[], &right.span.start), true);
        if self.reshape(&left.descriptor, Reshape::Release { generation: frozen.generation, right: right.id }).await? {
            self.reshape(right, Reshape::Thaw { generation: right.generation }).await?;
        }
        Ok(())
    }

    /// Says whether the split is known to have made the change.
    async fn reshape(&self, split: &Descriptor, change: Reshape) -> TxnResult<bool> {
        let route = self.route(&split.span.start);
        Ok(route.descriptor.id == split.id
            && matches!(
                self.call(&route, &Operation::Reshape(change), &mut Trail::default()).await?,
                Some(Answer::Done)
            ))
    }

    /// Deals the splits that overlap `span` out to the live nodes in turn, and returns once they are there.
    pub async fn scatter(&self, span: &Span) -> TxnResult<()> {
        let (host, policy) = (self.host(), self.host().directory().policy.clone());
        let mut nodes = self.node_list(&[]);
        nodes.retain(|node| node.is_live && !policy.leaving.contains(&node.id));
        let mut splits = self.complete_reports(false).await.splits;
        splits.retain(|split| split.descriptor.span.overlaps(span));
        let mut goals = weft_balance::scatter(&splits, &nodes, policy.replicas);
        while !goals.is_empty() {
            if goals.iter().any(|(_, goal)| goal.members.iter().any(|node| !host.is_live(*node))) {
                return Err(TxnError::Unavailable);
            }
            self.ask_all(GatewayRequest::Hold(span.clone())).await;
            let (reports, mut steps) = (host.gather_reports(false).await.splits, Vec::new());
            goals.retain(|(split, goal)| {
                let Descriptor { id, span, .. } = &split.descriptor;
                let Ok(found) = reports.binary_search_by(|report| report.descriptor.span.start.cmp(&span.start)) else {
                    return self.route(&span.start).descriptor.id == *id;
                };
                goal.next_step(&reports[found])
                    .map(|step| steps.push(self.place(&reports[found], Operation::Place(step))))
                    .is_some()
            });
            join_all(steps).await.into_iter().collect::<TxnResult<()>>()?;
            host.env.sleep(PAUSE).await;
        }
        Ok(())
    }
}
