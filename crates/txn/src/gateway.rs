use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use weft_kv::NodeId;
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Incarnation, Request, Response, TxnId};
use weft_replica::timing::POLL;
use weft_replica::{Host, Interval};

use crate::commit::OpenCommits;
use crate::schema::Registry;
use crate::{Isolation, Transaction, TxnError, TxnResult};

/// A node's door to the cluster. Cloning it is cheap.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    host: Arc<Host>,
    pub registry: Mutex<Registry>,
    pub commits: Mutex<OpenCommits>,
    /// Held while the lease on definitions is renewed.
    pub renewal: tokio::sync::Mutex<()>,
    /// Transaction numbers keep up with cluster time, so that they tell age across nodes. Row ids share the counter.
    last_number: AtomicU64,
}

impl Gateway {
    pub fn start(host: Arc<Host>) -> Gateway {
        let (registry, commits, renewal) = Default::default();
        let gateway = Gateway(Arc::new(Shared { host, registry, commits, renewal, last_number: AtomicU64::new(0) }));
        gateway.spawn(gateway.clone().watch_schema());
        gateway.spawn(gateway.clone().destroy_retired());
        gateway
    }

    /// Costs nothing until the first statement.
    pub fn begin(&self, isolation: Isolation) -> Transaction {
        Transaction::new(self.clone(), isolation, true)
    }

    pub fn node_id(&self) -> NodeId {
        self.host().id()
    }

    /// The first of `count` consecutive ids, unique in the cluster and rising on this node.
    pub fn row_ids(&self, count: u64) -> u128 {
        let Incarnation { node, boot } = self.host().incarnation();
        u128::from(node) << 96 | u128::from(boot) << 64 | u128::from(self.take_numbers(count, 0))
    }

    #[inline]
    pub fn host(&self) -> &Arc<Host> {
        &self.0.host
    }

    /// Answers another node.
    pub async fn handle(&self, from: NodeId, request: Request) -> Response {
        match request {
            Request::Gateway(boot, _) if boot.is_some_and(|boot| boot != self.host().info.boot) => Response::Refused,
            Request::Gateway(_, request) => Response::Gateway(self.answer(request).await),
            other => self.host().handle(from, other).await,
        }
    }

    /// `None` if that process cannot be reached, or has ended.
    pub(crate) async fn ask(&self, whom: Incarnation, request: GatewayRequest) -> Option<GatewayResponse> {
        if whom.node == self.node_id() {
            return if whom == self.host().incarnation() { Some(self.answer(request).await) } else { None };
        }
        let reply = self.host().call(whom.node, Request::Gateway(Some(whom.boot), request));
        match weft_replica::within(&*self.host().env, 20 * POLL, reply).await {
            Some(Ok(Response::Gateway(response))) => Some(response),
            _ => None,
        }
    }

    async fn answer(&self, request: GatewayRequest) -> GatewayResponse {
        match request {
            GatewayRequest::Probe(txn) => {
                self.0.registry.lock().waits_for(txn).map_or(GatewayResponse::Ended, GatewayResponse::WaitsFor)
            }
            GatewayRequest::Recall { txn, object, recall } => {
                GatewayResponse::WaitsFor(self.answer_recall(txn, object, recall).await)
            }
            GatewayRequest::Announce { txn, objects, deadline } => {
                let floor = self.0.registry.lock().announce(txn, &objects, deadline);
                floor.map_or(GatewayResponse::Refused, GatewayResponse::Announced)
            }
            GatewayRequest::Finished(txn) => {
                self.0.registry.lock().end_change(txn);
                GatewayResponse::Ended
            }
            GatewayRequest::Join { token, node } => match Box::pin(self.admit(token, node)).await {
                Ok((id, directory)) => GatewayResponse::Joined(id, directory),
                Err(_) => GatewayResponse::Refused,
            },
        }
    }

    #[inline]
    pub(crate) async fn time(&self) -> TxnResult<Interval> {
        match self.host().try_time() {
            Some(time) => Ok(time),
            None => Box::pin(self.host().time()).await.ok_or(TxnError::Unavailable),
        }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.host().env.spawn(Box::pin(task));
    }

    pub(crate) fn new_txn_id(&self, snapshot: u64) -> TxnId {
        TxnId { number: self.take_numbers(1, snapshot), gateway: self.host().incarnation() }
    }

    fn take_numbers(&self, count: u64, floor: u64) -> u64 {
        self.0.last_number.fetch_max(floor, Ordering::Relaxed);
        self.0.last_number.fetch_add(count, Ordering::Relaxed)
    }
}
