//! This node's outgoing connections: one for each peer and lane, dialled when first needed.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use weft_kv::NodeId;
use weft_replica::protocol::{GroupMessage, Lane, Request, Response};
use weft_replica::{CallError, NodeInfo};

use super::frame::{self, Outgoing, Queue, Reply};
use super::greeting::{Greeting, dial};
use super::tls::PeerTls;
use crate::env::Runtimes;

/// Heartbeats never stop, so a peer that is silent for this long has lost its connections, whatever TCP believes.
const SILENCE: Duration = Duration::from_secs(3);

pub(crate) struct Links {
    runtimes: Runtimes,
    tls: PeerTls,
    greeting: Greeting,
    open: Mutex<HashMap<(NodeId, Lane), Arc<Link>>>,
    /// The last lasting reason for which each peer turned this node away, so that it is logged once.
    refusals: Mutex<HashMap<NodeId, String>>,
}

#[derive(Default)]
struct Link {
    /// The peer's run that it was dialled for. A later one may listen elsewhere.
    boot: u32,
    queue: Queue,
    calls: Mutex<Calls>,
    close: CancellationToken,
}

#[derive(Default)]
struct Calls {
    next: u64,
    waiting: HashMap<u64, oneshot::Sender<Result<Response, CallError>>>,
    is_closed: bool,
}

impl Links {
    pub fn new(runtimes: Runtimes, tls: PeerTls, greeting: Greeting) -> Arc<Links> {
        Arc::new(Links { runtimes, tls, greeting, open: Mutex::default(), refusals: Mutex::default() })
    }

    pub fn call(
        self: &Arc<Links>,
        to: &NodeInfo,
        request: Request,
    ) -> impl Future<Output = Result<Response, CallError>> + use<> {
        let (link, (sender, reply)) = (self.link(to, request.lane()), oneshot::channel());
        let mut calls = link.calls.lock();
        if calls.is_closed {
            let _ = sender.send(Err(CallError::NotSent));
        } else {
            let id = calls.next;
            calls.next += 1;
            calls.waiting.insert(id, sender);
            drop(calls);
            link.queue.push(&Outgoing::Call(id, request));
        }
        async { reply.await.unwrap_or(Err(CallError::NoReply)) }
    }

    pub fn send(self: &Arc<Links>, to: &NodeInfo, messages: Vec<GroupMessage>) {
        self.link(to, Lane::Raft).queue.push(&Outgoing::Messages(messages));
    }

    fn link(self: &Arc<Links>, to: &NodeInfo, lane: Lane) -> Arc<Link> {
        let mut open = self.open.lock();
        if let Some(link) = open.get(&(to.id, lane)).filter(|link| link.boot >= to.boot && !link.close.is_cancelled()) {
            return link.clone();
        }
        let link = Arc::new(Link { boot: to.boot, ..Link::default() });
        open.insert((to.id, lane), link.clone()).inspect(|replaced| replaced.close.cancel());
        self.runtimes.spawn(lane, self.clone().run(to.clone(), lane, link.clone()));
        link
    }

    async fn run(self: Arc<Links>, to: NodeInfo, lane: Lane, link: Arc<Link>) {
        let greeting = Greeting { to: to.id, ..self.greeting.clone() };
        let failure = match dial(&self.tls, &to.peer_address, lane, &greeting).await {
            Ok((stream, _)) => {
                let (reader, writer) = tokio::io::split(stream);
                let traffic = async { tokio::try_join!(link.queue.drain(writer), link.receive(reader, lane)) };
                if let Some(Err(error)) = link.close.run_until_cancelled(traffic).await {
                    tracing::debug!(node = to.id, ?lane, %error, "lost a connection");
                    if lane == Lane::Urgent {
                        self.open
                            .lock()
                            .iter()
                            .filter(|((node, _), other)| *node == to.id && other.boot <= link.boot)
                            .for_each(|(_, other)| other.close.cancel());
                    }
                }
                CallError::NoReply
            }
            Err(error) => {
                let reason = error.to_string();
                let is_lasting = error.kind() == io::ErrorKind::PermissionDenied;
                if is_lasting && self.refusals.lock().insert(to.id, reason.clone()).as_ref() != Some(&reason) {
                    tracing::error!(node = to.id, address = to.peer_address, reason, "cannot connect to a node");
                }
                CallError::NotSent
            }
        };
        link.close.cancel();
        let mut calls = link.calls.lock();
        calls.is_closed = true;
        calls.waiting.drain().for_each(|(_, sender)| drop(sender.send(Err(failure))));
    }
}

impl Link {
    async fn receive(&self, reader: impl AsyncRead + Unpin, lane: Lane) -> io::Result<()> {
        let (mut reader, mut buffer) = (BufReader::new(reader), Vec::new());
        loop {
            let next = frame::read::<Reply>(&mut reader, &mut buffer);
            let (id, response) = if lane == Lane::Urgent { timeout(SILENCE, next).await?? } else { next.await? };
            if let Some(caller) = self.calls.lock().waiting.remove(&id) {
                let _ = caller.send(Ok(response));
            }
        }
    }
}
