use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A routing key. It starts with a big-endian `u32` family id below `0xff00_0000`; family 0 is the cluster's own.
#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(KeyBytes);

type KeyBytes = SmallVec<[u8; INLINE_BYTES]>;
const INLINE_BYTES: usize = 24;

impl Key {
    #[inline]
    pub fn new() -> Key {
        Key::default()
    }

    #[inline]
    pub fn from_slice(bytes: &[u8]) -> Key {
        Key(SmallVec::from_slice(bytes))
    }
}

/// A `SmallVec` would clone byte by byte.
impl Clone for Key {
    #[inline]
    fn clone(&self) -> Key {
        Key::from_slice(self)
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Key) -> Ordering {
        compare_keys(self, other)
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl std::ops::Deref for Key {
    type Target = KeyBytes;

    #[inline]
    fn deref(&self) -> &KeyBytes {
        &self.0
    }
}

impl std::ops::DerefMut for Key {
    #[inline]
    fn deref_mut(&mut self) -> &mut KeyBytes {
        &mut self.0
    }
}

impl std::borrow::Borrow<[u8]> for Key {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for Key {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Key {
    #[inline]
    fn from(bytes: &[u8]) -> Key {
        Key::from_slice(bytes)
    }
}

impl IntoIterator for Key {
    type Item = u8;
    type IntoIter = smallvec::IntoIter<[u8; INLINE_BYTES]>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromIterator<u8> for Key {
    fn from_iter<I: IntoIterator<Item = u8>>(bytes: I) -> Key {
        Key(bytes.into_iter().collect())
    }
}

/// The first sixteen bytes, padded with zeros, as a number. Keys whose heads differ are in the order of their heads.
#[inline]
pub fn key_head(key: &[u8]) -> u128 {
    match (key.first_chunk(), key.first_chunk().zip(key.last_chunk())) {
        (Some(head), _) => u128::from_be_bytes(*head),
        (_, Some((first, last))) => {
            u128::from(u64::from_be_bytes(*first)) << 64
                | u128::from(u64::from_be_bytes(*last)) << (8 * (16 - key.len()))
        }
        _ => {
            u128::from(
                key.iter().zip((0..8).rev()).fold(0, |head, (&byte, place)| head | u64::from(byte) << (8 * place)),
            ) << 64
        }
    }
}

/// Names the rows of one table or index. Ids below [`StorageId::FIRST_FREE`] are the cluster's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StorageId(pub u64);

impl StorageId {
    pub const FIRST_FREE: StorageId = StorageId(16);
    /// The free ids below this hold the definitions of the others.
    pub const FIRST_TABLE: StorageId = StorageId(32);
    /// From here up, they hold the staged writes of transactions.
    pub const FIRST_SHADOW: StorageId = StorageId(1 << 62);

    pub fn is_shadow(self) -> bool {
        self >= StorageId::FIRST_SHADOW
    }
}

/// The order of bytes. Keys are short, and for them this beats a call to `memcmp`.
#[inline]
pub fn compare_keys(mut left: &[u8], mut right: &[u8]) -> Ordering {
    while let Some(((own, left_rest), (other, right_rest))) = left.split_first_chunk().zip(right.split_first_chunk()) {
        let (own, other) = (u64::from_be_bytes(*own), u64::from_be_bytes(*other));
        if own != other {
            return own.cmp(&other);
        }
        (left, right) = (left_rest, right_rest);
    }
    left.iter().cmp(right)
}

/// The least key above `key`.
pub fn key_after(key: &[u8]) -> Key {
    let mut after = Key::from_slice(key);
    after.push(0);
    after
}

/// The least key above all that start with `prefix`.
pub fn prefix_end(prefix: &[u8]) -> Key {
    let Some(last) = prefix.iter().rposition(|&byte| byte != 0xff) else { return Span::all().end };
    let mut end = Key::from_slice(&prefix[..=last]);
    end[last] += 1;
    end
}

/// The keys from `start` up to but not including `end`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: Key,
    pub end: Key,
}

impl Span {
    pub fn new(start: &[u8], end: &[u8]) -> Span {
        Span { start: Key::from_slice(start), end: Key::from_slice(end) }
    }

    pub fn all() -> Span {
        Span { start: Key::new(), end: Key::from_slice(&[0xff]) }
    }

    pub fn point(key: &[u8]) -> Span {
        Span { start: Key::from_slice(key), end: key_after(key) }
    }

    pub fn prefix(prefix: &[u8]) -> Span {
        Span { start: Key::from_slice(prefix), end: prefix_end(prefix) }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// Whether `start` is the only key inside.
    pub fn is_point(&self) -> bool {
        self.end.split_last() == Some((&0, &self.start[..]))
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        compare_keys(key, &self.end).is_lt() && compare_keys(&self.start, key).is_le()
    }

    pub fn covers(&self, other: &Span) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(&self, other: &Span) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The keys in both, which may be none.
    pub fn intersect(&self, other: &Span) -> Span {
        Span::new((&self.start).max(&other.start), (&self.end).min(&other.end))
    }

    /// The least span that covers both.
    pub fn hull(&self, other: &Span) -> Span {
        Span::new((&self.start).min(&other.start), (&self.end).max(&other.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_span_holds_exactly_its_extensions() {
        let span = Span::prefix(&[1, 0xff]);
        assert!(span.contains(&[1, 0xff]) && span.contains(&[1, 0xff, 0xff, 7]));
        assert!(!span.contains(&[1, 0xfe, 0xff]) && !span.contains(&[2]));
        assert_eq!(Span::prefix(&[]), Span::all());
    }

    #[test]
    fn only_a_single_key_is_a_point() {
        assert!(Span::point(&[4, 2]).is_point());
        assert!(!Span::prefix(&[4, 2]).is_point());
    }
}
