//! The superuser's first password, and the certificate that clients see.

use std::env::{self, VarError};

use anyhow::{Context, Result, ensure};
use weft_node::{DataFolder, generate_secret};

pub const PASSWORD_FILE: &str = "password";
const CERTIFICATE_FILE: &str = "server.crt";
const KEY_FILE: &str = "server.key";

/// `None` if the variable is unset.
pub fn from_environment(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotPresent) => Ok(None),
        value => {
            let value = value.with_context(|| format!("cannot read {name}"))?;
            ensure!(!value.is_empty(), "{name} is set but empty");
            Ok(Some(value))
        }
    }
}

/// For the founding node. One is generated only at its first start, since later it would not be the password.
pub fn stored_password(folder: &DataFolder, is_first_start: bool) -> Result<Option<String>> {
    if is_first_start {
        folder.write(PASSWORD_FILE, &generate_secret())?;
    }
    folder.read(PASSWORD_FILE)
}

/// The certificate and its key as PEM, generated for `hosts` at the first start.
pub fn certificate(folder: &DataFolder, hosts: Vec<String>) -> Result<(String, String)> {
    if let (Some(certificate), Some(key)) = (folder.read(CERTIFICATE_FILE)?, folder.read(KEY_FILE)?) {
        return Ok((certificate, key));
    }
    let generated = rcgen::generate_simple_self_signed(hosts)?;
    let (certificate, key) = (generated.cert.pem(), generated.signing_key.serialize_pem());
    folder.write(KEY_FILE, &key)?;
    folder.write(CERTIFICATE_FILE, &certificate)?;
    Ok((certificate, key))
}
