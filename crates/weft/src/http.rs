use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use weft_replica::Host;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, host: Arc<Host>, is_serving: Arc<AtomicBool>) -> std::io::Result<()> {
    let registry = Arc::new(crate::metrics::registry(host.clone()));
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
    axum::serve(listener, Router::new().route("/health", get(health)).route("/metrics", get(metrics))).await
}
