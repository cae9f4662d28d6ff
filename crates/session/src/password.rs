//! Stored passwords, in PostgreSQL's form: `SCRAM-SHA-256$iterations:salt$stored key:server key`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pgwire::api::auth::sasl::scram::{ScramSecret, gen_salted_password};
use ring::hmac;
use weft_types::{SqlError, SqlResult};

const ITERATIONS: usize = 4096;
const SALT_BYTES: usize = 16;
const SCHEME: &str = "SCRAM-SHA-256$";

pub(crate) fn verifier(password: &str) -> SqlResult<String> {
    let salt = rand::random::<[u8; SALT_BYTES]>().to_vec();
    let secret = gen_salted_password(password, &salt, ITERATIONS)
        .map(|salted| ScramSecret::verifier_from_salted_password(salt, salted, ITERATIONS));
    let Ok(ScramSecret::Verifier { salt, iterations, stored_key, server_key }) = secret else {
        return Err(SqlError::internal("the password could not be hashed"));
    };
    let [salt, stored_key, server_key] = [salt, stored_key, server_key].map(|bytes| STANDARD.encode(bytes));
    Ok(format!("{SCHEME}{iterations}:{salt}${stored_key}:{server_key}"))
}

/// A client may send the verifier in place of the password.
pub(crate) fn stored_form(password: &str) -> SqlResult<String> {
    if secret(password).is_some() { Ok(password.into()) } else { verifier(password) }
}

pub(crate) fn secret(verifier: &str) -> Option<ScramSecret> {
    let mut fields = verifier.strip_prefix(SCHEME)?.split([':', '$']);
    let iterations = fields.next()?.parse().ok()?;
    let mut bytes = || STANDARD.decode(fields.next()?).ok();
    Some(ScramSecret::Verifier { iterations, salt: bytes()?, stored_key: bytes()?, server_key: bytes()? })
}

/// A secret that no password matches. Its salt comes from something that all nodes know and no client does, so that
/// comparing exchanges does not show which users exist.
pub(crate) fn mock_secret(cluster_secret: &str, user: &str) -> ScramSecret {
    let digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, cluster_secret.as_bytes()), user.as_bytes());
    let salt = digest.as_ref()[..SALT_BYTES].into();
    ScramSecret::Verifier { salt, iterations: ITERATIONS, stored_key: vec![0; 32], server_key: vec![0; 32] }
}
