//! The certificate that clients see, which can be replaced while the node runs.

use std::error::Error;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// A connection keeps the one that it began with.
pub type CurrentCertificate = Arc<ArcSwap<Certificate>>;

pub struct Certificate {
    /// The chain, which SCRAM binds a login to.
    pub(crate) pem: String,
    pub(crate) for_sql: TlsAcceptor,
    pub for_http: TlsAcceptor,
}

impl Certificate {
    /// Fails unless the key is the certificate's.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    pub fn new(pem: String, key_pem: &str) -> Result<Certificate, Box<dyn Error + Send + Sync>> {
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        let mut tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key_pem.as_bytes())?)?;
        let for_http = Arc::new(tls.clone()).into();
        tls.alpn_protocols = vec![b"postgresql".into()];
        Ok(Certificate { pem, for_sql: Arc::new(tls).into(), for_http })
    }
}
