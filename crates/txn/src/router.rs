//! Gets an operation to the leader of its split, through elections, moves and splits.

use std::sync::Arc;

use weft_kv::{NodeId, Span};
use weft_replica::protocol::{Answer, Operation, Rejection, Request, Response};
use weft_replica::timing::MILLISECOND;
use weft_replica::{CallError, Nanos, Route, within};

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

    /// `None` if the split turns out to have other bounds: the caller divides its work again.
    #[inline]
    pub(crate) async fn call(
        &self,
        route: &Route,
        operation: &Operation,
        trail: &mut Trail,
    ) -> TxnResult<Option<Answer>> {
        let host = self.host();
        let mut refused = None;
        // A commit takes the long way, which bounds its wait for the log.
        if route.leader() == Some(host.id()) && !is_replicated(operation) {
            match host.serve(route.descriptor.id, route.span(), operation).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(rejection) => refused = Some(rejection),
            }
        }
        Box::pin(self.call_until_served(route, operation, trail, refused)).await
    }

    /// Asks each split that overlaps `span` in turn, with the operation for its part.
    pub(crate) async fn call_each(
        &self,
        span: &Span,
        trail: &mut Trail,
        operation: impl Fn(&Span) -> Operation,
    ) -> TxnResult<Vec<Answer>> {
        let (mut rest, mut answers) = (span.clone(), Vec::new());
        while !rest.is_empty() {
            let route = self.route(&rest.start);
            if let Some(answer) = self.call(&route, &operation(&route.span().intersect(span)), trail).await? {
                answers.push(answer);
                rest.start = route.span().end.clone();
            }
        }
        Ok(answers)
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
    !matches!(operation, Get { .. } | Scan(_) | Changes { .. } | Refresh { .. } | Lock(_) | Unlock(_) | Weaken { .. })
}

/// A leader answers each operation in its own ways only.
pub(crate) fn unexpected(answer: Answer) -> TxnError {
    TxnError::Storage(format!("a leader gave an answer of the wrong kind ({:?})", std::mem::discriminant(&answer)))
}
