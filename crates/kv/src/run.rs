//! Stretches of rows that stay packed in the batch that they arrived in.

use std::ops::Range;

use crate::{Row, Span, WriteBatch, compare_keys};

/// A timestamp or a sequence number. Those of one key must not fall.
pub(crate) type Number = u64;

/// An encoded row, or `None` for a deletion.
pub(crate) type Version<'a> = (Number, Option<&'a [u8]>);

/// A key, and its version in one run.
pub(crate) type Packed<'a> = (&'a [u8], Version<'a>);

/// Writes to one storage.
pub(crate) struct Run {
    pub number: Number,
    pub batch: WriteBatch,
    pub writes: Range<usize>,
}

impl Run {
    pub fn first_key(&self) -> &[u8] {
        self.batch.get(self.writes.start).key
    }

    pub fn last_key(&self) -> &[u8] {
        self.batch.get(self.writes.end - 1).key
    }

    pub fn get(&self, key: &[u8]) -> Option<Option<Row>> {
        let write = Some(self.position(key)).filter(|index| *index < self.writes.end).map(|at| self.batch.get(at))?;
        (write.key == key).then(|| self.batch.row(&write))
    }

    fn position(&self, key: &[u8]) -> usize {
        let storage = self.batch.get(self.writes.start).storage;
        self.batch.position(storage, key).clamp(self.writes.start, self.writes.end)
    }
}

/// Runs in key order, and apart.
#[derive(Default)]
pub(crate) struct Level(pub Vec<Run>);

impl Level {
    /// Where the run would go, if it overlaps none.
    pub fn place_for(&self, run: &Run) -> Option<usize> {
        let place = self.first_reaching(run.first_key());
        self.0.get(place).is_none_or(|next| run.last_key() < next.first_key()).then_some(place)
    }

    /// The run that has the key, if any has.
    #[inline]
    pub fn run_for(&self, key: &[u8]) -> Option<&Run> {
        self.0.get(self.first_reaching(key)).filter(|run| compare_keys(run.first_key(), key).is_le())
    }

    pub fn within(&self, span: &Span) -> impl DoubleEndedIterator<Item = Packed<'_>> + use<'_> {
        let [first, last] = [&span.start, &span.end].map(|key| self.first_reaching(key));
        let bound = |index: usize, key| self.0.get(index).map_or(0, |run| run.position(key));
        let (start, end) = (bound(first, &span.start), bound(last, &span.end));
        (first..self.0.len().min(last + 1)).flat_map(move |index| {
            let Run { number, batch, writes } = &self.0[index];
            let inside =
                if index == first { start } else { writes.start }..if index == last { end } else { writes.end };
            inside.map(|index| batch.get(index)).map(|write| (write.key, (*number, write.row)))
        })
    }

    #[inline]
    fn first_reaching(&self, key: &[u8]) -> usize {
        self.0.partition_point(|run| compare_keys(run.last_key(), key).is_lt())
    }
}
