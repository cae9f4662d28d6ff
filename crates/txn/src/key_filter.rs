//! Remembers which keys a transaction has staged, well enough that it seldom has to ask the splits about others.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

const KEYS_PER_WORD: usize = 4;
const FIRST_WORDS: usize = 1 << 12;
/// The last filter takes all further keys, and so says "maybe" more and more often.
const WORDS_MAX: usize = 1 << 20;
const GROWTH: usize = 16;

/// Bloom filters of growing size, each with all the bits of a key in one word.
#[derive(Default)]
pub(crate) struct KeyFilter {
    filters: Vec<Vec<u64>>,
    room: usize,
}

impl KeyFilter {
    #[inline]
    pub fn insert(&mut self, key: &[u8]) {
        if self.room == 0 {
            let words = self.filters.last().map_or(FIRST_WORDS, |last| last.len() * GROWTH);
            self.room = if words < WORDS_MAX { words * KEYS_PER_WORD } else { usize::MAX };
            self.filters.push(vec![0; words]);
        }
        self.room -= 1;
        let (place, bits) = signature(key);
        if let Some(words) = self.filters.last_mut() {
            let mask = words.len() - 1;
            words[place & mask] |= bits;
        }
    }

    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        let (place, bits) = signature(key);
        self.filters.iter().any(|words| words[place & (words.len() - 1)] & bits == bits)
    }
}

#[inline]
fn signature(key: &[u8]) -> (usize, u64) {
    let hash = FixedState::default().hash_one(key);
    ((hash >> 32) as usize, (0..5).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_knows_every_key_and_few_others() {
        let mut filter = KeyFilter::default();
        (0..40_000u32).for_each(|id| filter.insert(&id.to_be_bytes()));
        let count = |ids: std::ops::Range<u32>| ids.filter(|id| filter.may_contain(&id.to_be_bytes())).count();
        assert_eq!(count(0..40_000), 40_000);
        assert!(count(40_000..80_000) < 400);
    }
}
