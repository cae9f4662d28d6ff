//! The certificate that clients see: the operator's own, or one that the node generates.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::Signal;
use weft_node::DataFolder;
use weft_wire::{Certificate, CurrentCertificate};

const CERTIFICATE_FILE: &str = "server.crt";
const KEY_FILE: &str = "server.key";

#[derive(Clone)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl CertificateFiles {
    /// Those in the data folder, which are made for `hosts` if they are missing.
    pub fn generated(folder: &DataFolder, hosts: Vec<String>) -> Result<CertificateFiles> {
        let files = CertificateFiles { chain: folder.path_of(CERTIFICATE_FILE), key: folder.path_of(KEY_FILE) };
        if !files.chain.exists() || !files.key.exists() {
            let generated = rcgen::generate_simple_self_signed(hosts)?;
            folder.write(KEY_FILE, &generated.signing_key.serialize_pem())?;
            folder.write(CERTIFICATE_FILE, &generated.cert.pem())?;
        }
        Ok(files)
    }

    pub fn load(&self) -> Result<Certificate> {
        let read = |path: &Path| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        Certificate::new(read(&self.chain)?, &read(&self.key)?).map_err(|error| {
            anyhow!("{} and {} are not a certificate and its key: {error}", self.chain.display(), self.key.display())
        })
    }

    pub async fn reload_on(self, mut hangups: Signal, current: CurrentCertificate) {
        while hangups.recv().await.is_some() {
            match self.load() {
                Ok(certificate) => {
                    current.store(Arc::new(certificate));
                    tracing::info!("reloaded the certificate");
                }
                Err(error) => tracing::error!("the old certificate stays in use: {error:#}"),
            }
        }
    }
}
