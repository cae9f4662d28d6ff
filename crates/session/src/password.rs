//! Stored passwords, in PostgreSQL's form: `SCRAM-SHA-256$iterations:salt$stored key:server key`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pgwire::api::auth::sasl::scram::{ScramSecret, gen_salted_password};
use weft_types::{SqlError, SqlResult};

pub const SCRAM_ITERATIONS: usize = 4096;
const SCHEME: &str = "SCRAM-SHA-256$";

pub(crate) fn verifier(password: &str) -> SqlResult<String> {
    let salt = rand::random::<[u8; 16]>().to_vec();
    let secret = gen_salted_password(password, &salt, SCRAM_ITERATIONS)
        .map(|salted| ScramSecret::verifier_from_salted_password(salt, salted, SCRAM_ITERATIONS));
    let Ok(ScramSecret::Verifier { salt, iterations, stored_key, server_key }) = secret else {
        return Err(SqlError::internal("the password could not be hashed"));
    };
    let [salt, stored_key, server_key] = [salt, stored_key, server_key].map(|bytes| STANDARD.encode(bytes));
    Ok(format!("{SCHEME}{iterations}:{salt}${stored_key}:{server_key}"))
}

pub(crate) fn secret(verifier: &str) -> Option<ScramSecret> {
    let mut fields = verifier.strip_prefix(SCHEME)?.split([':', '$']);
    let iterations = fields.next()?.parse().ok()?;
    let mut bytes = || STANDARD.decode(fields.next()?).ok();
    Some(ScramSecret::Verifier { iterations, salt: bytes()?, stored_key: bytes()?, server_key: bytes()? })
}
