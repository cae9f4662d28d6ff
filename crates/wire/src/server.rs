use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use weft_session::{Engine, Shutdown};

use crate::lobby::Seat;
use crate::{CurrentCertificate, Lobby, cancel, startup};

/// How long a client may take from connecting to being authenticated.
const STARTUP_TIME: Duration = Duration::from_secs(60);
const STARTING_MAX: usize = 5_000;
/// How long a stopping node waits for open transactions, and then again for commits under way.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Accepting fails when file descriptors run out, which only time can mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct WireConfig {
    pub certificate: CurrentCertificate,
    /// Otherwise only clients on this machine may connect without TLS.
    pub allow_remote_plaintext: bool,
}

pub(crate) struct Server {
    pub engine: Arc<Engine>,
    pub config: WireConfig,
    /// Limits the cancel requests that are on their way to other nodes.
    pub forwards: Semaphore,
}

/// Serves clients until `shutdown`, and returns once their sessions have ended.
pub async fn serve(listener: TcpListener, engine: Arc<Engine>, config: WireConfig, shutdown: CancellationToken) {
    let server = Arc::new(Server { engine, config, forwards: Semaphore::new(cancel::FORWARDS_MAX) });
    let (connections, mut lobby) = (TaskTracker::new(), Lobby::new(STARTING_MAX));
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                _ = connections.spawn(attend(server.clone(), stream, peer, lobby.enter(), shutdown.clone()))
            }
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    connections.close();
    for firmness in [Shutdown::WhenIdle, Shutdown::Now] {
        server.engine.shut_down(firmness);
        _ = timeout(DRAIN_TIME, connections.wait()).await;
    }
}

async fn attend(server: Arc<Server>, stream: TcpStream, peer: SocketAddr, seat: Seat, shutdown: CancellationToken) {
    let starting = timeout(STARTUP_TIME, Box::pin(seat.during(startup::start(&server, stream, peer))));
    if let Some(Ok(Some(Some(connection)))) = shutdown.run_until_cancelled(starting).await {
        connection.run().await;
    }
}
