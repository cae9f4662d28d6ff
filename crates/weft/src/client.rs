//! How the commands that manage a cluster reach it: as a SQL client, with the same TLS as psql's default.

use std::future::poll_fn;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Args)]
pub struct Target {
    /// Any node, as postgres://USER@HOST:PORT/DATABASE; the password is in the URL or in PGPASSWORD
    #[arg(long, env = "WEFT_URL", hide_env_values = true)]
    url: String,
    /// Insist on TLS, and on a certificate for that host that one in this PEM file vouches for
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

pub struct Connection(pub Client);

impl Target {
    pub async fn connect(&self) -> Result<Connection> {
        let mut config: Config = self.url.parse().context("--url is not a PostgreSQL URL")?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        // A role's defaults must not cut a backup short.
        config.options(format!(
            "-c statement_timeout=0 -c transaction_timeout=0 {}",
            config.get_options().unwrap_or_default()
        ));
        Ok(Connection(connect(config, self.ca_cert.as_deref()).await.context("cannot connect to the cluster")?))
    }
}

/// How the console reaches the node that serves it, which listens on `address`.
pub fn for_console(mut address: SocketAddr) -> weft_console::Connect {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Box::new(move |login| {
        let mut config = Config::new();
        config.host(address.ip().to_string()).port(address.port()).application_name("weft console");
        config.user(login.user).password(login.password).dbname(login.database);
        // Nobody's own functions may stand in for those that the panels call.
        config.options("-c search_path=pg_catalog -c statement_timeout=10s -c client_min_messages=error");
        Box::pin(connect(config, None))
    })
}

async fn connect(mut config: Config, authority: Option<&Path>) -> Result<Client> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let provider = Arc::new(ring::default_provider());
    let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = match authority {
        None => tls.dangerous().with_custom_certificate_verifier(verifier),
        Some(path) => {
            let (mut roots, unreadable) = (RootCertStore::empty(), || format!("cannot read {}", path.display()));
            for certificate in CertificateDer::pem_file_iter(path).with_context(unreadable)? {
                roots.add(certificate.with_context(unreadable)?)?;
            }
            config.ssl_mode(SslMode::Require);
            tls.with_root_certificates(roots)
        }
    };
    let (client, mut connection) = config.connect(MakeRustlsConnect::new(tls.with_no_client_auth())).await?;
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notice(notice) = message {
                eprintln!("{notice}");
            }
        }
    });
    Ok(client)
}

impl Connection {
    pub async fn rows(&self, sql: &str) -> Result<Vec<Row>> {
        self.0.query(sql, &[]).await.map_err(|error| match error.as_db_error() {
            Some(refusal) => {
                anyhow!("{}{}", refusal.message(), refusal.hint().map_or(String::new(), |hint| format!("\n{hint}")))
            }
            None => error.into(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// Nodes generate their own certificates, so nobody vouches for them. The node proves itself through SCRAM instead.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
