//! The web console: a page that is part of the binary, and the few calls that it makes.
//!
//! Logging in opens a SQL session to this node as that role, and every panel is a query in it. So the console has no
//! accounts or privileges of its own, and shows nobody more than psql would.
//!
//! # Invariants
//! - A session is named by a random token, which the page sends in a header. There are no cookies to forge a request with.
//! - The page puts data into the document only as text, and its content security policy allows no other script.

mod sessions;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};
use tokio_postgres::error::SqlState;

use sessions::Sessions;
pub use sessions::{Connect, Login};

const LOGIN_BYTES_MAX: usize = 4 << 10;
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

macro_rules! files {
    ($folder:literal, $suffix:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!($folder, $name, $suffix)))),*]
    };
}

const ASSETS: &[(&str, &str)] =
    files!("../assets/", "": "index.html" "icon.svg" "console.css" "console.js" "dom.js" "heat.js" "panels.js");
const PANELS: &[(&str, &str)] =
    files!("panels/", ".sql": "health" "nodes" "splits" "moves" "heat" "hotspots" "statements" "transactions");

type Refusal = (StatusCode, String);

pub fn router(connect: Connect) -> Router {
    let mut router = Router::new();
    for &(name, text) in ASSETS {
        let (path, kind) = match name.rsplit_once('.') {
            Some((_, "html")) => (String::from("/"), "text/html; charset=utf-8"),
            Some((_, "css")) => (format!("/{name}"), "text/css"),
            Some((_, "svg")) => (format!("/{name}"), "image/svg+xml"),
            _ => (format!("/{name}"), "text/javascript; charset=utf-8"),
        };
        router = router.route(&path, get(async move || ([(header::CONTENT_TYPE, kind)], text)));
    }
    router
        .route("/api/session", post(log_in).delete(log_out))
        .route("/api/panels/{name}", get(panel))
        .layer(DefaultBodyLimit::max(LOGIN_BYTES_MAX))
        .layer(map_response(secure))
        .with_state(Sessions::start(connect))
}

async fn secure(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, header::HeaderValue::from_static(value));
    }
    response
}

fn token(headers: &HeaderMap) -> &str {
    headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
        .unwrap_or_default()
}

fn reason(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |refusal| refusal.message().into())
}

async fn log_in(State(sessions): State<Arc<Sessions>>, headers: HeaderMap, body: Bytes) -> Result<String, Refusal> {
    // Another site's page cannot send this type without asking first.
    let is_json = headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    let login = serde_json::from_slice(&body).ok().filter(|_| is_json);
    let login =
        login.ok_or((StatusCode::BAD_REQUEST, "a login is JSON with a user, a password and a database".into()))?;
    let refusal = |error: anyhow::Error| {
        (StatusCode::UNAUTHORIZED, error.downcast_ref().map_or_else(|| error.to_string(), reason))
    };
    sessions.open(login).await.map_err(refusal)
}

async fn log_out(State(sessions): State<Arc<Sessions>>, headers: HeaderMap) -> StatusCode {
    sessions.close(token(&headers));
    StatusCode::NO_CONTENT
}

async fn panel(
    State(sessions): State<Arc<Sessions>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<impl axum::response::IntoResponse, Refusal> {
    let client = sessions.find(token(&headers)).ok_or((StatusCode::UNAUTHORIZED, "the session has ended".into()))?;
    let (_, query) =
        PANELS.iter().find(|panel| panel.0 == name).ok_or((StatusCode::NOT_FOUND, "there is no such panel".into()))?;
    match client
        .query_one(&format!("SELECT coalesce(json_agg(console), '[]')::text FROM ({query}) AS console"), &[])
        .await
    {
        Ok(row) => Ok((JSON, row.get::<_, String>(0))),
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Err((StatusCode::FORBIDDEN, "This needs a superuser or a member of pg_read_all_stats.".into()))
        }
        Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, reason(&error))),
    }
}
