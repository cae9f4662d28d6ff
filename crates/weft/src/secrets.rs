//! The superuser's first password, and the other secrets in the environment.

use std::env::{self, VarError};

use anyhow::{Context, Result, ensure};
use weft_node::{DataFolder, generate_secret};

pub const PASSWORD_FILE: &str = "password";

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
