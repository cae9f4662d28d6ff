use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use weft_kv::NodeId;
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Incarnation, Request, Response, Service, TxnId};
use weft_replica::timing::POLL;
use weft_replica::{Host, Interval};

use crate::commit::OpenCommits;
use crate::monitor::Monitor;
use crate::schema::Registry;
use crate::{Isolation, Transaction, TxnError, TxnResult};

/// Answers what the layers above broadcast.
pub type Messenger = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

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
    pub monitor: Monitor,
    pub heat: crate::inspect::HeatHistory,
    messengers: [OnceLock<Messenger>; 2],
}

impl Gateway {
    pub fn start(host: Arc<Host>) -> Gateway {
        let (registry, commits, renewal, last_number, monitor, heat, messengers) = Default::default();
        let gateway =
            Gateway(Arc::new(Shared { host, registry, commits, renewal, last_number, monitor, heat, messengers }));
        gateway.spawn(gateway.clone().monitor());
        gateway.spawn(gateway.clone().sweep_stages());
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

    /// Only the first call counts.
    pub fn set_messenger(&self, service: Service, messenger: Messenger) {
        self.0.messengers[service as usize].get_or_init(|| messenger);
    }

    /// `None` if the node does not answer.
    pub async fn send(&self, node: NodeId, service: Service, message: Bytes) -> Option<Bytes> {
        let boot = self.host().directory().nodes.get(&node)?.boot;
        match self.ask(Incarnation { node, boot }, GatewayRequest::Message(service, message)).await? {
            GatewayResponse::Message(answer) => Some(answer),
            _ => None,
        }
    }

    /// Gives the answer of each live node's messenger, this one's included.
    pub async fn broadcast(&self, message: Bytes) -> Vec<(NodeId, Bytes)> {
        let answers = self.ask_all(GatewayRequest::Message(Service::Sessions, message)).await.into_iter();
        answers
            .filter_map(
                |(node, answer)| if let GatewayResponse::Message(bytes) = answer { Some((node, bytes)) } else { None },
            )
            .collect()
    }

    pub(crate) async fn ask_all(&self, request: GatewayRequest) -> Vec<(NodeId, GatewayResponse)> {
        let nodes = self
            .host()
            .directory()
            .nodes
            .values()
            .map(|node| Incarnation { node: node.id, boot: node.boot })
            .collect::<Vec<_>>();
        let mut asked = Vec::new();
        for whom in nodes.into_iter().filter(|whom| self.host().is_live(whom.node)) {
            let answer = self.ask(whom, request.clone());
            asked.push(async move { Some((whom.node, answer.await?)) });
        }
        join_all(asked).await.into_iter().flatten().collect()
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
            GatewayRequest::Hold(span) => {
                self.0.monitor.balancer.lock().hold(span, self.host().env.now());
                GatewayResponse::Ended
            }
            GatewayRequest::Message(service, message) => match self.0.messengers[service as usize].get() {
                Some(messenger) => GatewayResponse::Message(messenger(message).await),
                None => GatewayResponse::Refused,
            },
            GatewayRequest::Inspect(inspection) => GatewayResponse::Inspected(Box::pin(self.inspect(inspection)).await),
            GatewayRequest::Decisions => GatewayResponse::Decisions(self.0.monitor.decisions.lock().clone().into()),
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
