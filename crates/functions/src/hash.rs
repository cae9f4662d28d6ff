//! PostgreSQL's hashes of values, which applications use to name advisory locks and to spread rows.

use weft_types::{KeyOrder, Type, Value};

use crate::Function;
use crate::registry::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    use Type::*;
    for ty in [Int2, Int4, Int8, Oid, Text, Name, Bpchar, Bytea, Uuid, Date, Timestamp, TimestampTz, Interval] {
        let (name, joint) = match ty {
            Uuid | Timestamp | TimestampTz | Interval => (format!("{}_hash", ty.name()), "_"),
            _ => (format!("hash{}", ty.name()), ""),
        };
        let plain = function!(scalar (value: &Value) -> i32 = hash_value(value, 0) as i32);
        let seeded = function!(scalar (value: &Value, seed: i64) -> i64 = hash_value(value, seed as u64) as i64);
        all.add(&[(&*format!("{name}{joint}extended").leak()).into()], Function { args: vec![ty, Int8], ..seeded });
        all.add(&[(&*name.leak()).into()], Function { args: vec![ty], ..plain });
    }
}

/// For the types that have a hash function here it is PostgreSQL's, and for the others one that equal values share.
pub fn hash_value(value: &Value, seed: u64) -> u64 {
    let integer = match value {
        Value::Date(date) => Some(date.0.into()),
        Value::Timestamp(timestamp) => Some(timestamp.0),
        Value::TimestampTz(timestamp) => Some(timestamp.0),
        Value::Interval(span) => Some(
            (i64::from(span.months) * 30 + i64::from(span.days)).wrapping_mul(86_400_000_000).wrapping_add(span.micros),
        ),
        _ => value.as_i64().or(value.as_oid().map(i64::from)),
    };
    match (value, integer) {
        (_, Some(integer)) => {
            // The halves fold so that equal integers of any width hash alike.
            let (low, high) = (integer as u32, (integer >> 32) as u32);
            jenkins(&(low ^ if integer < 0 { !high } else { high }).to_le_bytes(), seed)
        }
        (Value::Bpchar(text), _) => jenkins(text.unpadded().as_bytes(), seed),
        (Value::Text(text), _) => jenkins(text.as_bytes(), seed),
        (Value::Bytea(bytes), _) => jenkins(bytes, seed),
        (Value::Uuid(bytes), _) => jenkins(bytes, seed),
        _ => {
            let mut key = Default::default();
            value.write_key(KeyOrder { descending: false, nulls_first: false }, &mut key);
            jenkins(&key, seed)
        }
    }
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
