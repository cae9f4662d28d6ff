//! The HTTP port: health, metrics and the console. It takes TLS and plain text alike.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Redirect;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use weft_replica::Host;
use weft_wire::{CurrentCertificate, Lobby};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CONNECTIONS_MAX: usize = 256;
/// For a handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(10);
const BUFFER_BYTES_MAX: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 22;

pub struct Site {
    pub certificate: CurrentCertificate,
    /// For everybody.
    pub monitoring: Router,
    /// Passwords go to it, so other machines reach it only over TLS.
    pub console: Router,
    pub allow_remote_plaintext: bool,
}

pub fn monitoring(host: Arc<Host>, registry: Registry, is_serving: Arc<AtomicBool>) -> Router {
    let registry = Arc::new(registry);
    let metrics = async move || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
    };
    // A node that is cut off from the time master can serve nothing.
    let health = async move || match is_serving.load(Ordering::Relaxed) && host.try_time().is_some() {
        true => (StatusCode::OK, "serving\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not serving\n"),
    };
    Router::new().route("/health", get(health)).route("/metrics", get(metrics))
}

impl Site {
    pub async fn serve(self, listener: TcpListener) {
        let (whole, limited) = (self.monitoring.clone().merge(self.console), self.monitoring.route("/", get(to_https)));
        let mut lobby = Lobby::new(CONNECTIONS_MAX);
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let plain = if self.allow_remote_plaintext || is_local(peer) { &whole } else { &limited };
            tokio::spawn(lobby.enter().during(attend(stream, self.certificate.clone(), whole.clone(), plain.clone())));
        }
    }
}

fn is_local(peer: SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback()
}

async fn to_https(headers: HeaderMap) -> Result<Redirect, StatusCode> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).ok_or(StatusCode::BAD_REQUEST)?;
    Ok(Redirect::temporary(&format!("https://{host}/")))
}

async fn attend(
    stream: TcpStream,
    certificate: CurrentCertificate,
    encrypted: Router,
    plain: Router,
) -> anyhow::Result<()> {
    let mut first = [0];
    timeout(PATIENCE, stream.peek(&mut first)).await??;
    match first {
        [TLS_HANDSHAKE] => {
            converse(timeout(PATIENCE, certificate.load_full().for_http.accept(stream)).await??, encrypted).await
        }
        _ => converse(stream, plain).await,
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) -> anyhow::Result<()> {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER_BYTES_MAX);
    Ok(server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await?)
}
