//! Where to cut a split.

use itertools::Itertools;
use weft_kv::{Key, Span};
use weft_replica::Sample;

use crate::DirectoryOf;

const SAMPLES_MIN: usize = 16;
/// The share of the load that a cut has to put on each side, less what it makes dearer.
const GAIN_MIN: f64 = 0.2;

/// What a cut may do that it would rather not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Freedom {
    /// Fall inside a directory.
    pub fragments: bool,
    /// Have most requests straddle it.
    pub divides: bool,
}

/// The key that halves the load. It has to do so both early and late in the window: there is none for a key that
/// keeps rising, whose load would all be on one side again a moment later.
pub(crate) fn by_load(span: &Span, samples: &[Sample], directory_of: DirectoryOf<'_>, freedom: Freedom) -> Option<Key> {
    if samples.len() < SAMPLES_MIN {
        return None;
    }
    let whole: Vec<_> = samples.iter().map(|sample| (sample.first(), &sample.last)).collect();
    let apart: Vec<_> = samples.iter().flat_map(|sample| &sample.keys).map(|(_, key)| (key, key)).collect();
    let best = |requests: &[(&Key, &Key)], boundary: DirectoryOf<'_>| {
        let (early, late) = requests.split_at(requests.len() / 2);
        let keys = requests.iter().map(|(first, _)| &first[..boundary(first)]).sorted().dedup();
        let inside = keys.filter(|key| &span.start[..] < *key && span.contains(key));
        let scored =
            inside.map(|key| (gain(early, key).min(gain(late, key)), key)).filter(|(gain, _)| *gain >= GAIN_MIN);
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, key)| Key::from_slice(key))
    };
    best(&whole, directory_of)
        .or_else(|| freedom.fragments.then(|| best(&whole, &<[u8]>::len))?)
        .or_else(|| freedom.divides.then(|| best(&apart, directory_of))?)
}

/// A request that straddles the cut counts against it.
fn gain(requests: &[(&Key, &Key)], cut: &[u8]) -> f64 {
    let below = requests.iter().filter(|(_, last)| &last[..] < cut).count();
    let above = requests.iter().filter(|(first, _)| &first[..] >= cut).count();
    (below.min(above) as f64 - (requests.len() - below - above) as f64) / requests.len() as f64
}

/// Before the directory of the middle key, unless half of the split lies in that one directory.
pub(crate) fn by_size(span: &Span, middle: &Key, directory_of: DirectoryOf<'_>) -> Key {
    Some(Key::from_slice(&middle[..directory_of(middle)])).filter(|start| *start > span.start).unwrap_or(middle.clone())
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;
    use weft_kv::StorageId;
    use weft_replica::SampleKind;

    use super::*;

    /// A directory is the first byte of a key.
    fn cut(requests: impl Iterator<Item = ([u8; 2], [u8; 2])>, freedom: Freedom) -> Option<Vec<u8>> {
        let sample = |(first, last): ([u8; 2], [u8; 2])| Sample {
            kind: SampleKind::Read,
            keys: smallvec![(StorageId(20), first[..].into()), (StorageId(21), last[..].into())],
            last: last[..].into(),
        };
        by_load(&Span::all(), &requests.map(sample).collect::<Vec<_>>(), &|_| 1, freedom).map(|key| key.to_vec())
    }

    #[test]
    fn a_cut_falls_among_the_keys_that_are_used() {
        assert_eq!(
            cut((0..100).map(|turn| [1 + turn % 10, 7]).map(|key| (key, key)), Freedom::default()),
            Some(vec![6])
        );
    }

    #[test]
    fn a_rising_key_and_a_single_row_are_not_cut() {
        let anything = Freedom { fragments: true, divides: true };
        assert_eq!(cut((0..100).map(|turn| ([turn, 0], [turn, 0])), anything), None);
        assert_eq!(cut((0..100).map(|_| ([4, 0], [4, 0])), anything), None);
    }

    #[test]
    fn directories_and_transactions_stay_whole_unless_they_are_too_hot() {
        let children = || (0..100).map(|turn| [4, turn % 10]).map(|key| (key, key));
        assert_eq!(cut(children(), Freedom::default()), None);
        assert_eq!(cut(children(), Freedom { fragments: true, divides: false }), Some(vec![4, 5]));
        let transfers = || (0..100).map(|turn| ([turn % 10, 0], [50 + turn % 10, 0]));
        assert_eq!(cut(transfers(), Freedom::default()), None);
        assert_eq!(cut(transfers(), Freedom { fragments: false, divides: true }), Some(vec![50]));
    }
}
