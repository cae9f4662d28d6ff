//! Answers other nodes.

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use weft_kv::NodeId;
use weft_replica::protocol::Lane;
use weft_txn::Gateway;

use super::frame::{self, Outgoing, Queue};
use super::greeting::{GREETING_TIMEOUT, Greeting, LANES, answer};
use super::tls::PeerTls;
use crate::env::Runtimes;

struct Server {
    runtimes: Runtimes,
    tls: PeerTls,
    greeting: Greeting,
    gateway: Gateway,
}

/// Accepts on the urgent runtime, and moves each connection to its lane's.
pub(crate) fn serve(
    listener: std::net::TcpListener,
    runtimes: Runtimes,
    tls: PeerTls,
    greeting: Greeting,
    gateway: Gateway,
) -> io::Result<()> {
    let listener = {
        let _urgent = runtimes.urgent.enter();
        TcpListener::from_std(listener)?
    };
    let server = Arc::new(Server { runtimes: runtimes.clone(), tls, greeting, gateway });
    runtimes.spawn(Lane::Urgent, async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => server.spawn(Lane::Urgent, server.clone().sort(socket)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a peer connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    Ok(())
}

impl Server {
    fn spawn(&self, lane: Lane, connection: impl Future<Output = io::Result<()>> + Send + 'static) {
        self.runtimes.spawn(lane, async {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a peer connection ended");
            }
        });
    }

    async fn sort(self: Arc<Server>, mut socket: TcpStream) -> io::Result<()> {
        let lane = timeout(GREETING_TIMEOUT, socket.read_u8()).await??;
        let lane = *LANES.get(usize::from(lane)).ok_or(io::Error::other("the caller is not a Weft node"))?;
        self.spawn(lane, self.clone().converse(socket.into_std()?, lane));
        Ok(())
    }

    async fn converse(self: Arc<Server>, socket: std::net::TcpStream, lane: Lane) -> io::Result<()> {
        let (stream, from) =
            timeout(GREETING_TIMEOUT, answer(&self.tls, TcpStream::from_std(socket)?, &self.greeting)).await??;
        let ((reader, writer), replies) = (tokio::io::split(stream), Arc::new(Queue::default()));
        tokio::try_join!(self.receive(reader, from, lane, &replies), replies.drain(writer)).map(drop)
    }

    async fn receive(
        &self,
        reader: impl AsyncRead + Unpin,
        from: NodeId,
        lane: Lane,
        replies: &Arc<Queue>,
    ) -> io::Result<()> {
        let (mut reader, mut buffer) = (BufReader::new(reader), Vec::new());
        loop {
            match frame::read(&mut reader, &mut buffer).await? {
                Outgoing::Messages(messages) => self.gateway.host().receive(from, messages),
                Outgoing::Call(id, request) => {
                    let (gateway, replies) = (self.gateway.clone(), replies.clone());
                    let mut work = Box::pin(async move { replies.push(&(id, gateway.handle(from, request).await)) });
                    // Most requests finish without waiting, and need no task.
                    if futures::poll!(&mut work) == Poll::Pending {
                        self.runtimes.spawn(lane, work);
                    }
                }
            }
        }
    }
}
