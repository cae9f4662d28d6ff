//! The hash that places rows in hash partitions. For integers, strings, UUIDs, dates and timestamps it is PostgreSQL's,
//! which is Bob Jenkins's lookup3, so that a dump loads each row into the partition that it came from.

use std::num::Wrapping;

use weft_kv::Key;
use weft_types::{KeyOrder, Value};

const SEED: u64 = 0x7a5b_2236_7996_dcfd;

pub(crate) fn partition_hash(key: &[Value]) -> u64 {
    let hashes = key.iter().filter(|value| !value.is_null()).map(hash_value);
    hashes.fold(0, |all: u64, next| {
        all ^ next.wrapping_add(0x49a0_f4dd_15e5_a8e3).wrapping_add(all << 54).wrapping_add(all >> 7)
    })
}

fn hash_value(value: &Value) -> u64 {
    let integer = match value {
        Value::Date(date) => Some(date.0.into()),
        Value::Timestamp(timestamp) => Some(timestamp.0),
        Value::TimestampTz(timestamp) => Some(timestamp.0),
        _ => value.as_i64(),
    };
    match (value, integer, value.as_str()) {
        (_, Some(integer), _) => {
            // The halves fold so that equal integers of any width hash alike.
            let (low, high) = (integer as u32, (integer >> 32) as u32);
            hash_bytes(&(low ^ if integer < 0 { !high } else { high }).to_le_bytes())
        }
        (Value::Bpchar(_), _, Some(text)) => hash_bytes(text.trim_end_matches(' ').as_bytes()),
        (_, _, Some(text)) => hash_bytes(text.as_bytes()),
        (Value::Uuid(bytes), ..) => hash_bytes(bytes),
        _ => {
            let mut key = Key::new();
            value.write_key(KeyOrder { descending: false, nulls_first: false }, &mut key);
            hash_bytes(&key)
        }
    }
}

type State = [Wrapping<u32>; 3];

fn hash_bytes(bytes: &[u8]) -> u64 {
    let mut state = [Wrapping(0x9e37_79b9) + Wrapping(bytes.len() as u32) + Wrapping(3_923_095); 3];
    state[0] += (SEED >> 32) as u32;
    state[1] += SEED as u32;
    mix(&mut state);
    let (blocks, rest) = bytes.as_chunks::<12>();
    for block in blocks {
        absorb(&mut state, block);
        mix(&mut state);
    }
    // The lowest byte of the last word stays clear.
    let (mut last, (head, tail)) = ([0; 12], rest.split_at(rest.len().min(8)));
    last[..head.len()].copy_from_slice(head);
    last[9..9 + tail.len()].copy_from_slice(tail);
    absorb(&mut state, &last);
    for (step, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (own, previous) = ((step + 2) % 3, state[(step + 1) % 3].0);
        state[own] = (state[own] ^ Wrapping(previous)) - Wrapping(previous.rotate_left(turn));
    }
    u64::from(state[1].0) << 32 | u64::from(state[2].0)
}

fn absorb(state: &mut State, block: &[u8; 12]) {
    state.iter_mut().zip(block.as_chunks().0).for_each(|(word, bytes)| *word += u32::from_le_bytes(*bytes));
}

fn mix(state: &mut State) {
    for (step, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let [own, next, previous] = [0, 1, 2].map(|offset| (step + offset) % 3);
        state[own] = (state[own] - state[previous]) ^ Wrapping(state[previous].0.rotate_left(turn));
        state[previous] += state[next].0;
    }
}
