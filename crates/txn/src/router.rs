//! Gets an operation to the leader of its split, through elections, moves and splits.

use std::sync::Arc;

use futures::future::BoxFuture;
use weft_kv::{NodeId, Span};
use weft_replica::protocol::{Answer, Operation, Rejection, Request, Response};
use weft_replica::timing::{CLOSE_INTERVAL, MILLISECOND};
use weft_replica::{CallError, Nanos, Route, within};
use weft_store::ScanSpec;

use crate::{Gateway, TxnError, TxnResult};

const PAUSE_MAX: Nanos = 32 * MILLISECOND;

/// What happened on the way, over the calls of one request.
#[derive(Default)]
pub(crate) struct Trail {
    /// An attempt may have taken effect without our knowing.
    pub is_uncertain: bool,
    failures: u32,
    deadline: Option<Nanos>,
}

impl Gateway {
    #[inline]
    pub(crate) fn route(&self, key: &[u8]) -> Arc<Route> {
        self.host().directory().route(key).clone()
    }

    /// The first split of a scan.
    pub(crate) fn front_route(&self, span: &Span, reverse: bool) -> Arc<Route> {
        match reverse {
            true => self.host().directory().overlapping(span).last().expect("routes have no gaps").clone(),
            false => self.route(&span.start),
        }
    }

    /// `None` if the split turns out to have other bounds: the caller divides its work again.
    ///
    /// Behind a box it is compiled once, and the futures of all its callers stay small enough to be moved cheaply.
    pub(crate) fn call<'a>(
        &'a self,
        route: &'a Route,
        operation: &'a Operation,
        trail: &'a mut Trail,
    ) -> BoxFuture<'a, TxnResult<Option<Answer>>> {
        Box::pin(async move {
            let (host, mut refused) = (self.host(), None);
            // A commit takes the long way, which bounds its wait for the log.
            if route.leader() == Some(host.id()) && !is_replicated(operation) {
                match host.serve(route.descriptor.id, route.span(), operation).await {
                    Ok(answer) => return Ok(Some(answer)),
                    Err(rejection) => refused = Some(rejection),
                }
            }
            Box::pin(self.call_until_served(route, operation, trail, refused)).await
        })
    }

    /// Asks each split that overlaps `span` in turn, with the operation for that split's own span.
    pub(crate) async fn call_each(
        &self,
        span: &Span,
        trail: &mut Trail,
        operation: impl Fn(&Span) -> Operation,
    ) -> TxnResult<Vec<Answer>> {
        let (mut rest, mut answers) = (span.clone(), Vec::new());
        while !rest.is_empty() {
            let route = self.route(&rest.start);
            if let Some(answer) = self.call(&route, &operation(route.span()), trail).await? {
                answers.push(answer);
                rest.start = route.span().end.clone();
            }
        }
        Ok(answers)
    }

    /// [`Gateway::call_each`] for each of the spans, to be awaited together.
    pub(crate) fn calls<'a>(
        &'a self,
        spans: &'a [Span],
        operation: &'a (impl Fn(&Span) -> Operation + Sync),
    ) -> Vec<impl Future<Output = TxnResult<Vec<Answer>>> + Send + 'a> {
        spans.iter().map(|span| async move { self.call_each(span, &mut Trail::default(), operation).await }).collect()
    }

    /// Asks whichever split holds `key`.
    pub(crate) async fn call_at(&self, key: &[u8], operation: &Operation) -> TxnResult<Answer> {
        let mut trail = Trail::default();
        loop {
            if let Some(answer) = self.call(&self.route(key), operation, &mut trail).await? {
                return Ok(answer);
            }
        }
    }

    async fn call_until_served(
        &self,
        route: &Route,
        operation: &Operation,
        trail: &mut Trail,
        mut refused: Option<Rejection>,
    ) -> TxnResult<Option<Answer>> {
        let host = self.host();
        if let Some(replica) = self.nearer_than_leader(route, operation)
            && let Ok(answer) = self.attempt(replica, route, operation).await
        {
            return Ok(Some(answer));
        }
        loop {
            let current = self.route(&route.span().start);
            if (current.descriptor.id, current.span()) != (route.descriptor.id, route.span()) {
                return Ok(None);
            }
            let target = if refused.is_some() { host.id() } else { self.target(&current, trail.failures) };
            let served = match refused.take() {
                Some(rejection) => Err(rejection),
                None => self.attempt(target, &current, operation).await,
            };
            match served {
                Ok(answer) => {
                    current.set_leader(Some(target));
                    (trail.failures, trail.deadline) = (0, None);
                    return Ok(Some(answer));
                }
                Err(Rejection::Redirect(splits)) => {
                    if target != host.id() || splits.iter().all(|(_, leader)| *leader != Some(target)) {
                        current.set_leader(None);
                    }
                    splits.iter().for_each(|(descriptor, leader)| host.learn(descriptor, *leader));
                }
                Err(Rejection::Uncertain) => trail.is_uncertain = true,
                Err(Rejection::Stalled { id, participants }) => {
                    self.settle_boxed(id, participants).await?;
                    continue;
                }
                Err(Rejection::DiskFull(node)) => return Err(TxnError::DiskFull(node)),
                Err(Rejection::TooOld) => return Err(TxnError::SnapshotTooOld),
                Err(Rejection::Storage(message)) => return Err(TxnError::Storage(message)),
            }
            let now = host.env.now();
            if now >= *trail.deadline.get_or_insert(now + host.options.patience) {
                return Err(TxnError::Unavailable);
            }
            trail.failures += 1;
            // The first redirect nearly always names the leader.
            if trail.failures > 1 {
                host.env.sleep(PAUSE_MAX.min(MILLISECOND << (trail.failures / 3).min(10))).await;
            }
        }
    }

    /// For a read of the past: this node if it has a replica, or else one in its zone.
    fn nearer_than_leader(&self, route: &Route, operation: &Operation) -> Option<NodeId> {
        let (Operation::Get { at, .. } | Operation::Scan(ScanSpec { at, .. })) = operation else { return None };
        let host = self.host();
        let age = host.estimate_time()?.saturating_sub(*at);
        if route.descriptor.has_member(host.id()) {
            return (*at <= host.closed_timestamp() || age > CLOSE_INTERVAL / 4).then(|| host.id());
        }
        let directory = host.directory();
        let is_near = |node: &NodeId| {
            directory.nodes.get(node).is_some_and(|info| info.zone == host.info.zone) && host.is_live(*node)
        };
        let is_worth_a_trip = age > CLOSE_INTERVAL && !route.leader().is_some_and(|leader| is_near(&leader));
        route.descriptor.members().find(|node| is_worth_a_trip && is_near(node))
    }

    /// The leader if one is known and alive. Otherwise the replicas in turn and, in case they all moved, any node.
    fn target(&self, route: &Route, failures: u32) -> NodeId {
        let host = self.host();
        // Nodes with stale hints can name each other for ever, so after a few failures every other hint is ignored.
        let is_lost = failures > 3;
        route.leader().filter(|leader| host.is_live(*leader) && !(is_lost && failures % 2 == 1)).unwrap_or_else(|| {
            let directory = host.directory();
            let others = directory.nodes.keys().copied().filter(|_| is_lost);
            let nodes: Vec<_> = route.descriptor.members().chain(others).filter(|node| host.is_live(*node)).collect();
            let turn = if is_lost { failures / 2 } else { failures } as usize;
            nodes.get(turn % nodes.len().max(1)).copied().unwrap_or(route.descriptor.voters[0])
        })
    }

    async fn attempt(&self, target: NodeId, route: &Route, operation: &Operation) -> Result<Answer, Rejection> {
        let (host, split) = (self.host(), route.descriptor.id);
        let reply = async {
            if target == host.id() {
                return host.serve(split, route.span(), operation).await;
            }
            let request = Request::Split { split, span: route.span().clone(), operation: operation.clone() };
            match host.call(target, request).await {
                Ok(Response::Split(served)) => served,
                Err(CallError::NotSent) => Err(Rejection::Redirect(Vec::new())),
                _ => Err(Rejection::Uncertain),
            }
        };
        within(&*host.env, host.options.patience, reply).await.unwrap_or(Err(Rejection::Uncertain))
    }
}

fn is_replicated(operation: &Operation) -> bool {
    use Operation::*;
    !matches!(
        operation,
        Get { .. }
            | Scan(_)
            | Changes { .. }
            | Refresh { .. }
            | Confirm { .. }
            | Sample(_)
            | Lock(_)
            | Unlock(_)
            | Weaken { .. }
    )
}

/// A leader answers each operation in its own ways only.
pub(crate) fn unexpected(answer: Answer) -> TxnError {
    TxnError::Storage(format!("a leader gave an answer of the wrong kind ({:?})", std::mem::discriminant(&answer)))
}
