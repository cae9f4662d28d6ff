use crate::page::{DIRECTORY_ENTRY_BYTES, HEADER_BYTES, LEADING_SECTIONS, MIXED_COUNTS, TOMBSTONE, VARIABLE_WIDTH};
use crate::{Cells, Columns, Key, Page, PageSlice, Timestamp};

/// Gathers rows, in ascending key order, into a [`Page`].
pub struct PageBuilder {
    kept: Columns,
    keys: Section,
    timestamps: Section,
    counts: Section,
    cells: Vec<Section>,
}

impl PageBuilder {
    /// Cells outside `kept` are stored as NULL.
    pub fn new(kept: Columns) -> PageBuilder {
        let section = Section::default;
        PageBuilder { kept, keys: section(), timestamps: section(), counts: section(), cells: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.keys.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About the size of the finished page.
    pub fn bytes(&self) -> usize {
        let rows = self.len();
        let cells: usize = self.cells.iter().map(|section| section.bytes(rows)).sum();
        self.keys.bytes(rows) - self.keys.common_prefix() * rows + rows * size_of::<Timestamp>() + cells
    }

    /// Adds an encoded row, or with `None` the mark of its deletion.
    pub fn push(&mut self, key: &[u8], timestamp: Timestamp, row: Option<&[u8]>) {
        self.push_cells(key, timestamp, row.map(Cells::of));
    }

    /// Adds a row of another page, whose key the caller has read.
    pub fn push_from(&mut self, key: &[u8], page: &Page, row: usize) {
        let kept = self.kept;
        let cell = move |slot| kept.contains(slot).then(|| page.column(slot)?.get(row)).flatten();
        self.push_cells(key, page.timestamp(row), page.cell_count(row).map(|count| (0..count).map(cell)));
    }

    fn push_cells<'a>(&mut self, key: &[u8], at: Timestamp, cells: Option<impl Iterator<Item = Option<&'a [u8]>>>) {
        let (row, is_live, mut count) = (self.len(), cells.is_some(), 0);
        for cell in cells.into_iter().flatten() {
            if count == self.cells.len() {
                self.cells.push(Section::default());
            }
            if let Some(value) = cell.filter(|_| self.kept.contains(count)) {
                self.cells[count].set(row, value);
            }
            count += 1;
        }
        self.keys.set(row, key);
        self.timestamps.set(row, &at.to_le_bytes());
        self.counts.set(row, &if is_live { count as u16 } else { TOMBSTONE }.to_le_bytes());
    }

    /// Gives the page and leaves the builder empty.
    pub fn finish(&mut self) -> Page {
        let (rows, slots) = (self.len(), self.cells.len());
        let is_uniform = self.counts.data.chunks(2).all(|count| count == (slots as u16).to_le_bytes());
        if is_uniform {
            self.counts.clear();
        }
        let directory_end = HEADER_BYTES + (LEADING_SECTIONS + slots) * DIRECTORY_ENTRY_BYTES;
        let mut out = Vec::with_capacity(2 * directory_end + self.bytes() + self.counts.data.len() + 32);
        out.resize(directory_end, 0);
        self.keys.move_common_prefix(&mut out);
        let prefix_bytes = out.len() - directory_end;
        let counts = if is_uniform { slots as u32 } else { MIXED_COUNTS };
        put_words(&mut out, [rows as u32, slots as u32, counts, prefix_bytes as u32]);
        let sections = [&mut self.keys, &mut self.timestamps, &mut self.counts].into_iter().chain(&mut self.cells);
        for (index, section) in sections.enumerate() {
            let entry = section.write(rows, &mut out);
            put_words(&mut out[HEADER_BYTES + index * DIRECTORY_ENTRY_BYTES..], entry);
            section.clear();
        }
        self.cells.clear();
        Page::from_encoded(out.into())
    }
}

/// A page of just these rows and columns, or `None` if there are no rows. The slices are in key order.
pub fn repack(slices: &[PageSlice], columns: Columns) -> Option<Page> {
    let (mut builder, mut key) = (PageBuilder::new(columns), Key::new());
    for PageSlice { page, rows } in slices {
        for row in rows.clone() {
            page.read_key(row, &mut key);
            builder.push_from(&key, page, row);
        }
    }
    (!builder.is_empty()).then(|| builder.finish())
}

/// Pages that hold nothing but these rows and columns. One that is wanted whole is not copied.
pub fn compact(slices: &[PageSlice], columns: Columns) -> impl Iterator<Item = Page> {
    let is_whole = move |PageSlice { page, rows }: &PageSlice| {
        rows.len() == page.len() && (0..page.slots()).all(|slot| columns.contains(slot))
    };
    slices.chunk_by(move |left, right| !is_whole(left) && !is_whole(right)).filter_map(move |group| match group {
        [only] if is_whole(only) => Some(only.page.clone()),
        _ => repack(group, columns),
    })
}

fn put_words(out: &mut [u8], words: [u32; 4]) {
    out[..16].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
}

/// The values of one column so far. Rows after the last value are filled in when it is written.
struct Section {
    data: Vec<u8>,
    ends: Vec<u32>,
    nulls: Vec<u32>,
    /// The length that all values share, or [`VARIABLE_WIDTH`].
    width: Option<u32>,
}

impl Default for Section {
    /// Most pages that are built are the few rows of one scan, which then need not grow.
    fn default() -> Section {
        Section { data: Vec::with_capacity(256), ends: Vec::with_capacity(16), nulls: Vec::new(), width: None }
    }
}

impl Section {
    #[inline]
    fn set(&mut self, row: usize, value: &[u8]) {
        self.pad_to(row);
        self.data.extend_from_slice(value);
        self.ends.push(self.data.len() as u32);
        let length = value.len() as u32;
        self.width = Some(if self.width.is_none_or(|width| width == length) { length } else { VARIABLE_WIDTH });
    }

    #[inline]
    fn pad_to(&mut self, rows: usize) {
        while self.ends.len() < rows {
            self.nulls.push(self.ends.len() as u32);
            self.ends.push(self.data.len() as u32);
        }
    }

    fn clear(&mut self) {
        self.data.clear();
        self.ends.clear();
        self.nulls.clear();
        self.width = None;
    }

    fn value(&self, row: usize) -> &[u8] {
        &self.data[row.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..self.ends[row] as usize]
    }

    fn bytes(&self, rows: usize) -> usize {
        let validity = if self.nulls.is_empty() && self.ends.len() == rows { 0 } else { rows / 8 };
        match self.stored_width() {
            VARIABLE_WIDTH => validity + self.data.len() + 4 * rows,
            width => validity + width as usize * rows,
        }
    }

    fn stored_width(&self) -> u32 {
        match self.width.unwrap_or(0) {
            // Padding the NULLs of wide values would take more room than offsets do.
            width if width > 16 && !self.nulls.is_empty() => VARIABLE_WIDTH,
            width => width,
        }
    }

    /// How many bytes all of the sorted values start with.
    fn common_prefix(&self) -> usize {
        let Some(last) = self.ends.len().checked_sub(1) else { return 0 };
        self.value(0).iter().zip(self.value(last)).take_while(|(first, last)| first == last).count()
    }

    /// Takes the common prefix off the values, and appends it to `out`.
    fn move_common_prefix(&mut self, out: &mut Vec<u8>) {
        let shared = self.common_prefix();
        out.extend_from_slice(&self.data[..shared]);
        let (mut read, mut written) = (0, 0);
        for end in &mut self.ends {
            let suffix = read + shared..*end as usize;
            read = suffix.end;
            self.data.copy_within(suffix.clone(), written);
            written += suffix.len();
            *end = written as u32;
        }
        self.data.truncate(written);
        self.width = self.width.map(|width| if width == VARIABLE_WIDTH { width } else { width - shared as u32 });
    }

    /// Appends the section to `out` and gives its directory entry.
    fn write(&mut self, rows: usize, out: &mut Vec<u8>) -> [u32; 4] {
        let mut validity = 0;
        if self.width.is_none() || self.ends.len() < rows || !self.nulls.is_empty() {
            validity = out.len();
            out.resize(validity + rows.div_ceil(8), if self.width.is_some() { 0xff } else { 0 });
        }
        if self.width.is_some() {
            self.pad_to(rows);
        }
        for &row in &self.nulls {
            out[validity + row as usize / 8] &= !(1 << (row % 8));
        }
        // Arrow can use aligned values where they lie.
        out.resize(out.len().next_multiple_of(8), 0);
        let start = out.len();
        let width = self.stored_width();
        if width == VARIABLE_WIDTH {
            out.extend([0].iter().chain(&self.ends).flat_map(|end| end.to_le_bytes()));
            out.extend_from_slice(&self.data);
        } else if self.nulls.is_empty() {
            out.extend_from_slice(&self.data);
        } else {
            for row in 0..rows {
                out.extend_from_slice(self.value(row));
                out.resize(start + (row + 1) * width as usize, 0);
            }
        }
        [validity as u32, start as u32, out.len() as u32, width]
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::Row;

    #[test]
    fn pages_give_back_their_rows() {
        let mut builder = PageBuilder::new(Columns::ALL);
        for seed in 0..300 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let mut keys: Vec<Vec<u8>> = (0..rng.random_range(0..40))
                .map(|_| {
                    [9, 9].into_iter().chain((0..rng.random_range(0..4)).map(|_| rng.random::<u8>() % 4)).collect()
                })
                .collect();
            keys.sort();
            keys.dedup();
            let (null_odds, is_ragged) = (rng.random_range(0.0..1.0), rng.random());
            let mut random_row = || {
                let slots = if is_ragged { rng.random_range(0..5) } else { 4 };
                let widths = [4, 40, rng.random_range(0..9), 0];
                let cells = widths.map(|width| (!rng.random_bool(null_odds)).then(|| vec![rng.random(); width]));
                (!is_ragged || rng.random()).then(|| Row::from_cells(cells[..slots].iter().map(Option::as_deref)))
            };
            let rows: Vec<_> = keys.iter().map(|_| random_row()).collect();
            for (index, (key, row)) in keys.iter().zip(&rows).enumerate() {
                builder.push(key, index as u64, row.as_ref().map(Row::as_bytes));
            }
            let page = builder.finish();
            assert_eq!(page.len(), keys.len(), "seed {seed}");
            for (index, (key, row)) in keys.iter().zip(&rows).enumerate() {
                assert_eq!((&page.key(index)[..], page.timestamp(index)), (&key[..], index as u64), "seed {seed}");
                assert_eq!(&page.row(index, Columns::ALL), row, "seed {seed}");
                assert_eq!((page.lower_bound(key), page.lower_bound(&crate::key_after(key))), (index, index + 1));
            }
            assert_eq!((page.lower_bound(&[9]), page.lower_bound(&[10])), (0, keys.len()), "seed {seed}");
        }
    }
}
