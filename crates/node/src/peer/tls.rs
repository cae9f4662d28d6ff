//! Mutual TLS from the cluster key alone. Every node derives the same certificate authority from the key, and signs
//! itself a certificate with it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::hkdf;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(super) const SERVER_NAME: &str = "node.weft.invalid";
const KEY_CHARACTERS_MIN: usize = 32;
/// What goes before an Ed25519 seed in PKCS #8 (RFC 8410).
const ED25519_PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// 128 random bits as 32 characters.
pub fn generate_secret() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

#[derive(Clone)]
pub(crate) struct PeerTls {
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
    pub key_fingerprint: String,
}

impl PeerTls {
    pub fn new(cluster_key: &str) -> Result<PeerTls> {
        let length = cluster_key.chars().count();
        ensure!(
            length >= KEY_CHARACTERS_MIN,
            "the cluster key has {length} characters, and needs {KEY_CHARACTERS_MIN} or more"
        );
        let seed = [ED25519_PKCS8_PREFIX, &derive(cluster_key, b"certificate authority")].concat();
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Weft cluster");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::try_from(seed)?)?;
        let key = KeyPair::generate()?;
        let chain = vec![CertificateParams::new([SERVER_NAME.into()])?.signed_by(&key, &authority)?.der().clone()];
        let key = PrivateKeyDer::from(PrivatePkcs8KeyDer::from(key.serialize_der()));

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let versions = [&rustls::version::TLS13];
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?,
            )
            .with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        let key_fingerprint = hex::encode(&derive(cluster_key, b"fingerprint")[..8]);
        Ok(PeerTls { acceptor: Arc::new(server).into(), connector: Arc::new(client).into(), key_fingerprint })
    }
}

fn derive(cluster_key: &str, purpose: &[u8]) -> [u8; 32] {
    let mut derived = [0; 32];
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"weft cluster key").extract(cluster_key.as_bytes());
    secret.expand(&[purpose], hkdf::HKDF_SHA256).and_then(|output| output.fill(&mut derived)).expect("one hash long");
    derived
}
