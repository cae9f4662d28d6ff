//! A row is a list of cells, each NULL or some bytes. On disk a cell is a varint, 0 for NULL and otherwise its
//! length plus one, followed by the bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The row ends before this slot: it was written before the column was added.
    Absent,
    Null,
    Value(&'a [u8]),
}

/// A set of cell slots. Slots from 62 up share a bit, and the top bit stands for the row's existence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Columns(pub u64);

impl Columns {
    pub const ALL: Columns = Columns(u64::MAX);
    /// No cell, only whether the row is there. Every read includes it.
    pub const EXISTENCE: Columns = Columns(1 << 63);

    /// What a read of `slots` depends on.
    pub fn of(slots: impl IntoIterator<Item = usize>) -> Columns {
        Columns(slots.into_iter().fold(Self::EXISTENCE.0, |mask, slot| mask | Self::bit(slot)))
    }

    /// What replacing one encoded row by another changes.
    pub fn changed(old: Option<&[u8]>, new: Option<&[u8]>) -> Columns {
        let (mut old, mut new) = match (old, new) {
            (Some(old), Some(new)) => (Cells(old), Cells(new)),
            (None, None) => return Columns(0),
            _ => return Columns::ALL,
        };
        let (mut mask, mut slot) = (0, 0);
        loop {
            match (old.next(), new.next()) {
                (None, None) => return Columns(mask),
                (before, after) if before != after => mask |= Self::bit(slot),
                _ => {}
            }
            slot += 1;
        }
    }

    #[inline]
    pub fn contains(self, slot: usize) -> bool {
        self.0 & Self::bit(slot) != 0
    }

    #[inline]
    pub fn intersects(self, other: Columns) -> bool {
        self.0 & other.0 != 0
    }

    pub fn union(self, other: Columns) -> Columns {
        Columns(self.0 | other.0)
    }

    #[inline]
    fn bit(slot: usize) -> u64 {
        1 << slot.min(62)
    }
}

/// An encoded row; cloning shares its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row(Bytes);

impl Row {
    /// Takes bytes that [`Row::as_bytes`] gave.
    pub fn from_encoded(bytes: Bytes) -> Row {
        Row(bytes)
    }

    pub fn from_cells<'a>(cells: impl IntoIterator<Item = Option<&'a [u8]>>) -> Row {
        let mut builder = RowBuilder::default();
        cells.into_iter().for_each(|cell| builder.push(cell));
        builder.finish()
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn cells(&self) -> Cells<'_> {
        Cells(&self.0)
    }

    /// Walks the cells before `slot`; use [`Row::cells`] to read several.
    #[inline]
    pub fn cell(&self, slot: usize) -> Cell<'_> {
        self.cells().nth(slot).map_or(Cell::Absent, |cell| cell.map_or(Cell::Null, Cell::Value))
    }
}

/// The cells of a row in slot order; `None` is NULL.
#[derive(Clone)]
pub struct Cells<'a>(&'a [u8]);

impl<'a> Cells<'a> {
    #[inline]
    pub fn of(encoded_row: &'a [u8]) -> Cells<'a> {
        Cells(encoded_row)
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (mut header, mut shift) = (0usize, 0);
        loop {
            let byte = *self.0.split_off_first()?;
            header |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
            shift += 7;
        }
        match header {
            0 => Some(None),
            _ => self.0.split_off(..header - 1).map(Some),
        }
    }
}

#[derive(Default)]
pub struct RowBuilder(Vec<u8>);

impl RowBuilder {
    pub fn with_capacity(bytes: usize) -> RowBuilder {
        RowBuilder(Vec::with_capacity(bytes))
    }

    #[inline]
    pub fn push(&mut self, cell: Option<&[u8]>) {
        let mut header = cell.map_or(0, |bytes| bytes.len() + 1);
        while header >= 0x80 {
            self.0.push(header as u8 | 0x80);
            header >>= 7;
        }
        self.0.push(header as u8);
        self.0.extend_from_slice(cell.unwrap_or_default());
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// What [`RowBuilder::push`] adds.
    #[inline]
    pub fn cell_bytes(cell: Option<&[u8]>) -> usize {
        cell.map_or(1, |bytes| (bytes.len() + 1).ilog2() as usize / 7 + 1 + bytes.len())
    }

    /// It copies nothing, and suits a builder that was made with just the room that it needed.
    #[inline]
    pub fn into_row(self) -> Row {
        Row(self.0.into())
    }

    /// Gives the row and leaves the builder empty, with its capacity, for the next.
    pub fn finish(&mut self) -> Row {
        let row = Row(Bytes::copy_from_slice(&self.0));
        self.0.clear();
        row
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_come_back_as_written() {
        let long = vec![7; 20_000];
        let cells = [Some(&b"a"[..]), None, Some(&[][..]), Some(&long[..])];
        let row = Row::from_cells(cells);
        assert_eq!(row.cells().collect::<Vec<_>>(), cells);
        assert_eq!([row.cell(1), row.cell(2), row.cell(4)], [Cell::Null, Cell::Value(&[]), Cell::Absent]);
    }

    #[test]
    fn an_update_conflicts_only_with_reads_of_what_it_changed() {
        let old = Row::from_cells([Some(&b"tax"[..]), Some(b"1")]);
        let new = Row::from_cells([Some(&b"tax"[..]), Some(b"2")]);
        let changed = Columns::changed(Some(old.as_bytes()), Some(new.as_bytes()));
        assert!(changed.intersects(Columns::of([1])));
        assert!(!changed.intersects(Columns::of([0])));
        assert!(Columns::changed(Some(old.as_bytes()), None).intersects(Columns::EXISTENCE));
    }
}
