//! Checksums and cryptographic hashes, with those of the `pgcrypto` extension.

use hmac::{KeyInit, Mac, SimpleHmac};
use md5::{Digest, Md5};
use sha1::Sha1;
use sha2::{Sha224, Sha256, Sha384, Sha512};
use weft_types::{SqlResult, sql_error};

use super::bytea::hex;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["md5"] (text: &str) -> String = hex(&Md5::digest(text));
        scalar ["md5"] (bytes: &[u8]) -> String = hex(&Md5::digest(bytes));
        scalar ["sha224"] (bytes: &[u8]) -> Vec<u8> = hash("sha224", bytes, None)?;
        scalar ["sha256"] (bytes: &[u8]) -> Vec<u8> = hash("sha256", bytes, None)?;
        scalar ["sha384"] (bytes: &[u8]) -> Vec<u8> = hash("sha384", bytes, None)?;
        scalar ["sha512"] (bytes: &[u8]) -> Vec<u8> = hash("sha512", bytes, None)?;
        scalar ["crc32"] (bytes: &[u8]) -> i64 = crc32fast::hash(bytes).into();
        scalar ["crc32c"] (bytes: &[u8]) -> i64 = castagnoli(bytes).into();

        scalar ["digest"] (text: &str, algorithm: &str) -> Vec<u8> = hash(algorithm, text.as_bytes(), None)?;
        scalar ["digest"] (bytes: &[u8], algorithm: &str) -> Vec<u8> = hash(algorithm, bytes, None)?;
        scalar ["hmac"] (text: &str, key: &str, algorithm: &str) -> Vec<u8> = hash(algorithm, text.as_bytes(), Some(key.as_bytes()))?;
        scalar ["hmac"] (bytes: &[u8], key: &[u8], algorithm: &str) -> Vec<u8> = hash(algorithm, bytes, Some(key))?;
        scalar ["gen_random_bytes"] (count: i32) -> Vec<u8>, Volatile _ = match count {
            1..=1024 => (0..count).map(|_| rand::random::<u8>()).collect(),
            _ => return Err(sql_error!(EXTERNAL_ROUTINE_INVOCATION_EXCEPTION, "Length not in range")),
        };
    }
}

/// With a key, the HMAC.
pub(crate) fn hash(algorithm: &str, bytes: &[u8], key: Option<&[u8]>) -> SqlResult<Vec<u8>> {
    macro_rules! by {
        ($hash:ty) => {
            match key.and_then(|key| SimpleHmac::<$hash>::new_from_slice(key).ok()) {
                Some(mac) => mac.chain_update(bytes).finalize().into_bytes().to_vec(),
                None => <$hash>::digest(bytes).to_vec(),
            }
        };
    }
    Ok(match &*algorithm.to_ascii_lowercase() {
        "md5" => by!(Md5),
        "sha1" => by!(Sha1),
        "sha224" => by!(Sha224),
        "sha256" => by!(Sha256),
        "sha384" => by!(Sha384),
        "sha512" => by!(Sha512),
        _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "Cannot use \"{algorithm}\": No such hash algorithm")),
    })
}

fn castagnoli(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| crc >> 1 ^ (0x82f6_3b78 * (crc & 1));
    !bytes.iter().fold(u32::MAX, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
