//! From a new connection to a session: TLS, the start-up message and the password.

use std::net::SocketAddr;

use futures::StreamExt;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::error::PgWireError;
use pgwire::messages::PgWireFrontendMessage;
use pgwire::messages::startup::Startup;
use pgwire::tokio::server::{MaybeTls, negotiate_tls};
use tokio::net::TcpStream;
use weft_session::{Origin, Session};
use weft_types::{SqlError, SqlResult, sql_error};

use crate::Certificate;
use crate::cancel::cancel;
use crate::connection::Connection;
use crate::frontend::Fields;
use crate::output::Authentication;
use crate::server::Server;
use crate::socket::Socket;

const MINOR_VERSION_MAX: u16 = 2;
const SCRAM: &str = "SCRAM-SHA-256";
const SCRAM_PLUS: &str = "SCRAM-SHA-256-PLUS";
/// The limit on a message from a client that has not proved who it is.
const ANONYMOUS_BYTES_MAX: usize = 10_000;
const MESSAGE_BYTES_MAX: usize = (1 << 30) - 1;

/// `None` if no session came of it. The client has then been told why, if it could be.
pub(crate) async fn start(server: &Server, stream: TcpStream, peer: SocketAddr) -> Option<Connection> {
    let (local, certificate) = (stream.local_addr().ok(), server.config.certificate.load_full());
    let mut framed = negotiate_tls::<()>(stream, Some(certificate.for_sql.clone())).await.ok()??;
    let first = framed.next().await?;
    let parts = framed.into_parts();
    let is_encrypted = matches!(parts.io, MaybeTls::Tls(_));
    let mut socket = Socket::new(parts.io, parts.read_buf, ANONYMOUS_BYTES_MAX);
    let session = match first {
        Ok(PgWireFrontendMessage::CancelRequest(request)) => {
            cancel(server, request).await;
            return None;
        }
        Ok(_) if !is_encrypted && !may_use_plain_text(peer, server.config.allow_remote_plaintext) => {
            Err(sql_error!(INVALID_AUTHORIZATION_SPECIFICATION, "connections from other machines must use TLS")
                .hint("Connect with sslmode=require."))
        }
        Ok(PgWireFrontendMessage::Startup(startup)) => {
            open_session(
                server,
                &certificate,
                &mut socket,
                &startup,
                Origin { client: Some(peer), server: local, is_encrypted },
            )
            .await
        }
        _ => Err(sql_error!(PROTOCOL_VIOLATION, "invalid startup packet")),
    };
    match session {
        Ok(session) => {
            socket.message_bytes_max = server.engine.memory_bytes().min(MESSAGE_BYTES_MAX);
            Some(Connection::new(socket, session))
        }
        Err(error) => {
            socket.close(&error).await;
            None
        }
    }
}

fn may_use_plain_text(peer: SocketAddr, allows_remote: bool) -> bool {
    allows_remote || peer.ip().to_canonical().is_loopback()
}

async fn open_session(
    server: &Server,
    certificate: &Certificate,
    socket: &mut Socket,
    startup: &Startup,
    origin: Origin,
) -> SqlResult<Session> {
    let extensions: Vec<_> =
        startup.parameters.keys().map(String::as_str).filter(|name| name.starts_with("_pq_.")).collect();
    if startup.protocol_number_minor > MINOR_VERSION_MAX || !extensions.is_empty() {
        socket.output.negotiate_version(startup.protocol_number_minor.min(MINOR_VERSION_MAX), &extensions);
    }
    let parameter = |name: &str| startup.parameters.get(name).filter(|value| !value.is_empty());
    let nameless =
        || sql_error!(INVALID_AUTHORIZATION_SPECIFICATION, "no PostgreSQL user name specified in startup packet");
    let user = parameter("user").ok_or_else(nameless)?;
    authenticate(server, socket, user, origin.is_encrypted.then_some(certificate)).await?;
    server.engine.connect(user, parameter("database").unwrap_or(user), &requested_settings(startup)?, origin).await
}

async fn authenticate(
    server: &Server,
    socket: &mut Socket,
    user: &str,
    certificate: Option<&Certificate>,
) -> SqlResult<()> {
    let refusal = |error| match error {
        PgWireError::InvalidPassword(_) => {
            sql_error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"")
        }
        other => sql_error!(PROTOCOL_VIOLATION, "malformed SCRAM message").detail(other.to_string()),
    };
    let mut scram = ScramServerAuth::new();
    if let Some(certificate) = certificate {
        scram.configure_certificate(certificate.pem.as_bytes()).map_err(refusal)?;
    }
    let mechanisms = &[SCRAM_PLUS, SCRAM][usize::from(certificate.is_none())..];
    socket.output.authentication(Authentication::Mechanisms, format!("{}\0\0", mechanisms.join("\0")).as_bytes());
    let initial = socket.receive_password().await?;
    let mut fields = Fields(&initial);
    let (mechanism, first) = (fields.string()?, fields.value()?.unwrap_or_default());
    if !mechanisms.contains(&mechanism) || first.starts_with(b"p=") != (mechanism == SCRAM_PLUS) {
        return Err(sql_error!(PROTOCOL_VIOLATION, "client selected an invalid SASL authentication mechanism"));
    }
    let secret = server.engine.secret(user).await?;
    let (challenge, exchange) = scram.on_client_first_message_with_secret(first, secret).map_err(refusal)?;
    socket.output.authentication(Authentication::Continue, challenge.as_bytes());
    let signature = exchange.on_client_final_message(&socket.receive_password().await?).map_err(refusal)?;
    socket.output.authentication(Authentication::Final, signature.as_bytes());
    socket.output.authentication(Authentication::Ok, &[]);
    Ok(())
}

fn requested_settings(startup: &Startup) -> SqlResult<Vec<(String, String)>> {
    let mut settings = command_line_settings(startup.parameters.get("options").map_or("", String::as_str))?;
    for (name, value) in &startup.parameters {
        match name.as_str() {
            "replication" if weft_types::parse_bool(value) != Some(false) => {
                return Err(SqlError::unsupported("a replication connection"));
            }
            "user" | "database" | "options" | "replication" => {}
            _ if name.starts_with("_pq_.") => {}
            _ => settings.push((name.clone(), value.clone())),
        }
    }
    Ok(settings)
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps a space within a word.
fn command_line_settings(options: &str) -> SqlResult<Vec<(String, String)>> {
    let (mut words, mut chars) = (vec![String::new()], options.chars());
    while let Some(next) = chars.next() {
        match words.last_mut() {
            Some(word) if !next.is_ascii_whitespace() => {
                word.extend(if next == '\\' { chars.next() } else { Some(next) })
            }
            _ => words.push(String::new()),
        }
    }
    let (mut words, mut settings) = (words.iter().map(String::as_str).filter(|word| !word.is_empty()), Vec::new());
    while let Some(word) = words.next() {
        let assignment = if word == "-c" { words.next() } else { word.strip_prefix("-c").or(word.strip_prefix("--")) };
        let invalid = || sql_error!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}");
        let (name, value) = assignment.and_then(|assignment| assignment.split_once('=')).ok_or_else(invalid)?;
        settings.push((name.replace('-', "_"), value.into()));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_is_for_this_machine_unless_allowed() {
        for (peer, is_local) in [("127.0.0.1:1", true), ("[::ffff:127.0.0.1]:1", true), ("192.0.2.1:1", false)] {
            assert_eq!(may_use_plain_text(peer.parse().unwrap(), false), is_local, "{peer}");
            assert!(may_use_plain_text(peer.parse().unwrap(), true), "{peer}");
        }
    }
}
