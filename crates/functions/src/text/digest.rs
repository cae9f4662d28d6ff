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
        scalar ["hashtext"] (text: &str) -> i32 = jenkins(text.as_bytes(), 0) as i32;
        scalar ["hashtextextended"] (text: &str, seed: i64) -> i64 = jenkins(text.as_bytes(), seed as u64) as i64;
        scalar ["hashint4"] (number: i32) -> i32 = jenkins(&number.to_le_bytes(), 0) as i32;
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

/// Bob Jenkins's lookup3 as PostgreSQL varies it. Applications keep its values, as the keys of advisory locks.
fn jenkins(bytes: &[u8], seed: u64) -> u64 {
    fn absorb(state: &mut [u32; 3], block: &[u8; 12]) {
        let words = block.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        state.iter_mut().zip(words).for_each(|(own, word)| *own = own.wrapping_add(word));
    }
    fn mix(state: &mut [u32; 3]) {
        for (step, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let (own, next, previous) = (step % 3, (step + 1) % 3, (step + 2) % 3);
            state[own] = state[own].wrapping_sub(state[previous]) ^ state[previous].rotate_left(bits);
            state[previous] = state[previous].wrapping_add(state[next]);
        }
    }
    let mut state = [0x9e37_79b9u32.wrapping_add(bytes.len() as u32).wrapping_add(3_923_095); 3];
    if seed != 0 {
        (state[0], state[1]) = (state[0].wrapping_add((seed >> 32) as u32), state[1].wrapping_add(seed as u32));
        mix(&mut state);
    }
    let ((blocks, tail), mut last) = (bytes.as_chunks(), [0; 12]);
    for block in blocks {
        absorb(&mut state, block);
        mix(&mut state);
    }
    // The lowest byte of the last word is left empty.
    tail.iter().enumerate().for_each(|(at, &byte)| last[at + usize::from(at >= 8)] = byte);
    absorb(&mut state, &last);
    for (step, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (own, previous) = ((step + 2) % 3, (step + 1) % 3);
        state[own] = (state[own] ^ state[previous]).wrapping_sub(state[previous].rotate_left(bits));
    }
    u64::from(state[1]) << 32 | u64::from(state[2])
}
