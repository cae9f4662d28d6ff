//! Opening a connection, and a new node's first one.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::{client, server};
use weft_kv::NodeId;
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Lane, Request, Response};
use weft_replica::{Directory, NodeInfo};

use super::frame::{self, Outgoing, Reply};
use super::tls::{PeerTls, SERVER_NAME};
use super::version::Versions;

pub(super) const LANES: [Lane; 4] = [Lane::Urgent, Lane::Raft, Lane::Requests, Lane::Bulk];
pub(super) const GREETING_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a new node keeps trying to reach the cluster.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Who is calling whom. A node that has yet to join has no cluster, and 0 for both ids.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub cluster: Option<String>,
    pub from: NodeId,
    pub to: NodeId,
}

/// The cluster's id, or why the caller is not welcome.
type Welcome = Result<String, String>;

/// Also gives the cluster's id. An error of kind `PermissionDenied` will not go away by itself.
pub(super) async fn dial(
    tls: &PeerTls,
    address: &str,
    lane: Lane,
    greeting: &Greeting,
) -> io::Result<(client::TlsStream<TcpStream>, String)> {
    let refused = |reason: String| io::Error::new(io::ErrorKind::PermissionDenied, reason);
    let open = async {
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        socket.write_u8(lane as u8).await?;
        let name = SERVER_NAME.try_into().expect("a valid name");
        let mut stream = tls.connector.connect(name, socket).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => refused("it has a different cluster key".into()),
                Some(_) => refused("it is not the peer address of a Weft node".into()),
                None => error,
            }
        })?;
        stream.write_all([Versions::OWN.oldest, Versions::OWN.newest].map(u32::to_le_bytes).as_flattened()).await?;
        frame::write(&mut stream, greeting).await?;
        let cluster = frame::read::<Welcome>(&mut stream, &mut Vec::new()).await?.map_err(refused)?;
        Ok((stream, cluster))
    };
    timeout(GREETING_TIMEOUT, open).await?
}

/// The other side of [`dial`], after the lane. `own` is this node's greeting. Gives the caller's id.
pub(super) async fn answer(
    tls: &PeerTls,
    socket: TcpStream,
    own: &Greeting,
) -> io::Result<(server::TlsStream<TcpStream>, NodeId)> {
    socket.set_nodelay(true)?;
    let mut stream = tls.acceptor.accept(socket).await?;
    let versions = Versions { oldest: stream.read_u32_le().await?, newest: stream.read_u32_le().await? };
    let caller = match Versions::OWN.agree(versions) {
        Ok(_) => {
            let Greeting { cluster, from, to } = frame::read(&mut stream, &mut Vec::new()).await?;
            match cluster {
                None => Ok(0),
                _ if cluster != own.cluster => Err("it belongs to another cluster".to_owned()),
                _ if to != own.from => Err(format!("it is node {}, not node {to}", own.from)),
                _ => Ok(from),
            }
        }
        Err(refusal) => Err(refusal),
    };
    let welcome: Welcome = caller.clone().map(|_| own.cluster.clone().unwrap_or_default());
    frame::write(&mut stream, &welcome).await?;
    Ok((stream, caller.map_err(io::Error::other)?))
}

/// Asks the nodes at `seeds` in turn to admit this one. Gives the cluster's id, this node's, and the directory.
pub(crate) async fn join(tls: &PeerTls, seeds: &[String], node: NodeInfo) -> Result<(String, NodeId, Directory)> {
    let (token, deadline) = (rand::random(), Instant::now() + JOIN_TIMEOUT);
    let ask = async |seed: &str| -> io::Result<_> {
        let (mut stream, cluster) = dial(tls, seed, Lane::Requests, &Greeting::default()).await?;
        let request = Request::Gateway(None, GatewayRequest::Join { token, node: node.clone() });
        frame::write(&mut stream, &Outgoing::Call(0, request)).await?;
        match timeout(JOIN_TIMEOUT, frame::read::<Reply>(&mut stream, &mut Vec::new())).await?? {
            (_, Response::Gateway(GatewayResponse::Joined(id, directory))) => Ok((cluster, id, directory)),
            _ => Err(io::Error::other("the cluster has no quorum")),
        }
    };
    for (attempt, seed) in seeds.iter().cycle().enumerate() {
        match ask(seed).await {
            Ok(joined) => return Ok(joined),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied || Instant::now() >= deadline => {
                bail!("cannot join the cluster at {seed}: {error}");
            }
            Err(error) if attempt < seeds.len() => tracing::warn!(seed, %error, "cannot join yet; trying again"),
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
    Err(anyhow!("there is no other node to join"))
}
