use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use weft_session::{Engine, Shutdown};

use crate::{cancel, startup};

/// How long a client may take from connecting to being authenticated.
const STARTUP_TIME: Duration = Duration::from_secs(60);
/// How long a stopping node waits for open transactions, and then again for commits under way.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Accepting fails when file descriptors run out, which only time can mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct WireConfig {
    pub certificate_pem: String,
    pub key_pem: String,
    /// Otherwise only clients on this machine may connect without TLS.
    pub allow_remote_plaintext: bool,
}

pub(crate) struct Server {
    pub engine: Arc<Engine>,
    pub config: WireConfig,
    pub tls: TlsAcceptor,
    /// Limits the cancel requests that are on their way to other nodes.
    pub forwards: Semaphore,
}

/// Serves clients until `shutdown`, and returns once their sessions have ended.
pub async fn serve(
    listener: TcpListener,
    engine: Arc<Engine>,
    config: WireConfig,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let tls = acceptor(&config)
        .map_err(|error| io::Error::other(format!("the TLS certificate or key is unusable: {error}")))?;
    let server = Arc::new(Server { engine, config, tls, forwards: Semaphore::new(cancel::FORWARDS_MAX) });
    let connections = TaskTracker::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => _ = connections.spawn(attend(server.clone(), stream, peer, shutdown.clone())),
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
    Ok(())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
fn acceptor(config: &WireConfig) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_slice_iter(config.certificate_pem.as_bytes()).collect::<Result<_, _>>()?;
    let mut tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(config.key_pem.as_bytes())?)?;
    tls.alpn_protocols = vec![b"postgresql".into()];
    Ok(Arc::new(tls).into())
}

async fn attend(server: Arc<Server>, stream: TcpStream, peer: SocketAddr, shutdown: CancellationToken) {
    let starting = timeout(STARTUP_TIME, Box::pin(startup::start(&server, stream, peer)));
    if let Some(Ok(Some(connection))) = shutdown.run_until_cancelled(starting).await {
        connection.run().await;
    }
}
