//! Cancel requests. One that a load balancer sent to the wrong node is passed on to the right one.

use std::io;
use std::net::SocketAddr;

use bytes::BytesMut;
use pgwire::messages::Message;
use pgwire::messages::cancel::CancelRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weft_session::CancelKey;

use crate::server::Server;

pub(crate) const FORWARDS_MAX: usize = 64;

/// The client gets no answer either way.
pub(crate) async fn cancel(server: &Server, request: CancelRequest) {
    let Ok(secret) = request.secret_key.to_bytes()[..].try_into().map(i32::from_be_bytes) else { return };
    if let Ok(Some(node)) = server.engine.cancel(CancelKey { process_id: request.pid, secret }).await
        && let Ok(_permit) = server.forwards.try_acquire()
        && let Err(error) = forward(&request, &reachable(&node.sql_address, &node.peer_address)).await
    {
        tracing::warn!(node = node.id, %error, "could not pass on a cancel request");
    }
}

/// A node that listens on every interface is reached at the host that it gives its peers.
fn reachable(sql_address: &str, peer_address: &str) -> String {
    match (sql_address.parse::<SocketAddr>(), peer_address.rsplit_once(':')) {
        (Ok(address), Some((host, _))) if address.ip().is_unspecified() => format!("{host}:{}", address.port()),
        _ => sql_address.into(),
    }
}

/// Waits for the other node to hang up, which tells a client that its request has been acted on.
async fn forward(request: &CancelRequest, address: &str) -> io::Result<()> {
    let mut message = BytesMut::new();
    request.encode(&mut message)?;
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(&message).await?;
    stream.read(&mut [0]).await.map(drop)
}
