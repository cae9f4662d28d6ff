//! How the commands that manage a cluster reach it: as a SQL client, with the same TLS as psql's default.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Args)]
pub struct Target {
    /// Any node, as postgres://USER@HOST:PORT/DATABASE; the password is in the URL or in PGPASSWORD
    #[arg(long, env = "WEFT_URL", hide_env_values = true)]
    url: String,
}

pub struct Connection(Client);

impl Target {
    pub async fn connect(&self) -> Result<Connection> {
        let mut config: Config = self.url.parse().context("--url is not a PostgreSQL URL")?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
        let provider = Arc::new(ring::default_provider());
        let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls =
            MakeRustlsConnect::new(tls.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth());
        let (client, connection) = config.connect(tls).await.context("cannot connect to the cluster")?;
        tokio::spawn(connection);
        Ok(Connection(client))
    }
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
