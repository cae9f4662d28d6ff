//! A page holds rows of one storage in key order, laid out by column. Blocks, delta runs, history and scan results
//! are all pages, so a scan of settled rows hands out the stored bytes. `docs/formats.md` gives the layout.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Cell, Columns, Key, Row, RowBuilder, Timestamp};

pub(crate) const HEADER_BYTES: usize = 16;
pub(crate) const DIRECTORY_ENTRY_BYTES: usize = 16;
/// Key suffixes, timestamps and cell counts come before the cells.
pub(crate) const LEADING_SECTIONS: usize = 3;
pub(crate) const VARIABLE_WIDTH: u32 = u32::MAX;
/// In the header: the rows differ in their cell count, or some are deleted.
pub(crate) const MIXED_COUNTS: u32 = u32::MAX;
/// The cell count of a deleted row.
pub(crate) const TOMBSTONE: u16 = u16::MAX;

#[inline]
fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..offset + 4].try_into().expect("four bytes"))
}

/// One cell slot of every row in a page, in Arrow's layout.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    /// A set bit, least significant first, for each row that has a value. `None` if all have.
    pub validity: Option<&'a [u8]>,
    pub values: Values<'a>,
}

#[derive(Clone, Copy)]
pub enum Values<'a> {
    /// All values are `width` bytes long; a row without one holds zeros. With no value at all, `width` is 0.
    Fixed { width: usize, data: &'a [u8] },
    /// `offsets` holds a little-endian `u32` for each row and one more, counted from the start of `data`.
    Variable { offsets: &'a [u8], data: &'a [u8] },
}

impl<'a> Column<'a> {
    /// `None` for a NULL or absent cell.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&'a [u8]> {
        self.validity.is_none_or(|bits| bits[row / 8] & (1 << (row % 8)) != 0).then(|| self.value(row))
    }

    #[inline]
    fn value(&self, row: usize) -> &'a [u8] {
        match self.values {
            Values::Fixed { width, data } => &data[row * width..][..width],
            Values::Variable { offsets, data } => {
                &data[u32_at(offsets, row * 4) as usize..u32_at(offsets, row * 4 + 4) as usize]
            }
        }
    }
}

/// An immutable page; cloning shares its bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page(Bytes);

impl Page {
    /// Takes bytes that [`Page::as_bytes`] gave. The caller has checked that they are undamaged.
    pub fn from_encoded(bytes: Bytes) -> Page {
        Page(bytes)
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    #[inline]
    pub fn len(&self) -> usize {
        u32_at(&self.0, 0) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The cell count of the widest row.
    #[inline]
    pub fn slots(&self) -> usize {
        u32_at(&self.0, 4) as usize
    }

    /// Whether every row has [`Page::slots`] cells, so that a cell without a value is NULL and never absent.
    #[inline]
    pub fn is_uniform(&self) -> bool {
        u32_at(&self.0, 8) != MIXED_COUNTS
    }

    /// `None` if no row reaches `slot`.
    #[inline]
    pub fn column(&self, slot: usize) -> Option<Column<'_>> {
        (slot < self.slots()).then(|| self.section(LEADING_SECTIONS + slot))
    }

    #[inline]
    pub fn cell(&self, row: usize, slot: usize) -> Cell<'_> {
        if slot >= self.cell_count(row).unwrap_or(0) {
            return Cell::Absent;
        }
        self.section(LEADING_SECTIONS + slot).get(row).map_or(Cell::Null, Cell::Value)
    }

    /// How many cells the row has, or `None` if it marks a deletion. Scan results hold no deletions.
    #[inline]
    pub fn cell_count(&self, row: usize) -> Option<usize> {
        if self.is_uniform() {
            return Some(self.slots());
        }
        let count = u16::from_le_bytes(self.section(2).value(row).try_into().expect("two bytes"));
        (count != TOMBSTONE).then_some(count.into())
    }

    /// Copies one row out, with NULL in the slots outside `columns`. `None` if it marks a deletion.
    pub fn row(&self, row: usize, columns: Columns) -> Option<Row> {
        let count = self.cell_count(row)?;
        // Found before any is copied, so that their cache misses overlap.
        let cell = |slot| columns.contains(slot).then(|| self.section(LEADING_SECTIONS + slot).get(row)).flatten();
        let cells: smallvec::SmallVec<[_; 16]> = (0..count).map(cell).collect();
        let mut builder = RowBuilder::with_capacity(cells.iter().map(|&cell| RowBuilder::cell_bytes(cell)).sum());
        cells.iter().for_each(|&cell| builder.push(cell));
        Some(builder.into_row())
    }

    #[inline]
    pub fn timestamp(&self, row: usize) -> Timestamp {
        Timestamp::from_le_bytes(self.section(1).value(row).try_into().expect("eight bytes"))
    }

    pub fn key(&self, row: usize) -> Key {
        let mut key = Key::new();
        self.read_key(row, &mut key);
        key
    }

    /// Like [`Page::key`], into a buffer that is used again.
    #[inline]
    pub fn read_key(&self, row: usize, key: &mut Key) {
        key.clear();
        key.extend_from_slice(self.key_prefix());
        key.extend_from_slice(self.section(0).value(row));
    }

    /// Whether the row's key is `key`.
    #[inline]
    pub fn has_key(&self, row: usize, key: &[u8]) -> bool {
        key.strip_prefix(self.key_prefix()).is_some_and(|suffix| suffix == self.section(0).value(row))
    }

    /// The first row whose key is not below `key`, or the number of rows.
    pub fn lower_bound(&self, key: &[u8]) -> usize {
        let prefix = self.key_prefix();
        let Some(suffix) = key.strip_prefix(prefix) else { return if key < prefix { 0 } else { self.len() } };
        let suffixes = self.section(0);
        if let Values::Fixed { width: width @ 1..=8, .. } = suffixes.values
            && suffix.len() == width
        {
            return self.lower_bound_of_short(width, (crate::key_head(suffix) >> (128 - 8 * width)) as u64);
        }
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = (low + high) / 2;
            if crate::compare_keys(suffixes.value(middle), suffix).is_lt() { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Reads each suffix as a number, with the bytes after it shifted out: the timestamps follow, so there are some.
    #[inline]
    fn lower_bound_of_short(&self, width: usize, wanted: u64) -> usize {
        let suffixes = &self.0[u32_at(&self.0, HEADER_BYTES + 4) as usize..];
        let number = |row: usize| {
            u64::from_be_bytes(suffixes[row * width..][..8].try_into().expect("eight bytes")) >> (64 - 8 * width)
        };
        let is_below = |row: usize| number(row) < wanted;
        let (mut low, mut count) = (0, self.len());
        // Consecutive numbers are the commonest keys, and finding one at once saves the search's cache misses.
        if count > 0
            && let guess = wanted.wrapping_sub(number(0)) as usize
            && (1..count).contains(&guess)
            && number(guess) == wanted
            && is_below(guess - 1)
        {
            return guess;
        }
        while count > 1 {
            let half = count / 2;
            (low, count) = (std::hint::select_unpredictable(is_below(low + half), low + half, low), count - half);
        }
        low + usize::from(count == 1 && is_below(low))
    }

    #[inline]
    fn key_prefix(&self) -> &[u8] {
        let start = HEADER_BYTES + (LEADING_SECTIONS + self.slots()) * DIRECTORY_ENTRY_BYTES;
        &self.0[start..][..u32_at(&self.0, 12) as usize]
    }

    #[inline]
    fn section(&self, index: usize) -> Column<'_> {
        let bytes = &self.0[..];
        let entry = &bytes[HEADER_BYTES + index * DIRECTORY_ENTRY_BYTES..][..DIRECTORY_ENTRY_BYTES];
        let [validity, start, end] = [0, 4, 8].map(|offset| u32_at(entry, offset) as usize);
        let body = &bytes[start..end];
        let values = match u32_at(entry, 12) {
            VARIABLE_WIDTH => {
                let (offsets, data) = body.split_at((self.len() + 1) * 4);
                Values::Variable { offsets, data }
            }
            width => Values::Fixed { width: width as usize, data: body },
        };
        Column { validity: (validity != 0).then(|| &bytes[validity..][..self.len().div_ceil(8)]), values }
    }
}

/// Consecutive live rows of a page, in ascending key order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PageSlice {
    pub page: Page,
    pub rows: Range<usize>,
}

impl From<Page> for PageSlice {
    fn from(page: Page) -> PageSlice {
        PageSlice { rows: 0..page.len(), page }
    }
}
