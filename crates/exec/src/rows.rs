use weft_types::Value;

/// A batch of rows of one width, which may be zero.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    width: usize,
    len: usize,
    values: Vec<Value>,
}

impl Rows {
    #[inline]
    pub fn new(width: usize) -> Rows {
        Rows::with_capacity(width, 0)
    }

    #[inline]
    pub fn with_capacity(width: usize, rows: usize) -> Rows {
        Rows { width, len: 0, values: Vec::with_capacity(width * rows) }
    }

    /// `len` rows, one after the other.
    #[inline]
    pub fn from_values(width: usize, len: usize, values: Vec<Value>) -> Rows {
        debug_assert_eq!(values.len(), width * len);
        Rows { width, len, values }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline]
    pub fn row(&self, position: usize) -> &[Value] {
        &self.values[position * self.width..][..self.width]
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[Value]> + DoubleEndedIterator + Send {
        Iter { rows: self, positions: 0..self.len }
    }

    #[inline]
    pub fn push(&mut self, row: impl IntoIterator<Item = Value>) {
        self.grow().extend(row);
        debug_assert_eq!(self.values.len(), self.width * self.len);
    }

    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    /// Adds a row, whose values the caller appends.
    #[inline]
    pub(crate) fn grow(&mut self) -> &mut Vec<Value> {
        self.len += 1;
        &mut self.values
    }

    /// Moves a row's values out, leaving NULL.
    #[inline]
    pub(crate) fn take(&mut self, position: usize) -> impl Iterator<Item = Value> + Send {
        self.values[position * self.width..][..self.width].iter_mut().map(std::mem::take)
    }

    pub(crate) fn append(&mut self, mut other: Rows) {
        self.len += other.len;
        self.values.append(&mut other.values);
    }

    pub(crate) fn clear(&mut self) {
        self.len = 0;
        self.values.clear();
    }

    /// Keeps the rows whose place in `kept` is true.
    pub(crate) fn retain(&mut self, kept: &[bool]) {
        let mut flags = kept.iter().flat_map(|&is_kept| std::iter::repeat_n(is_kept, self.width));
        self.values.retain(|_| flags.next().unwrap_or(false));
        self.len = kept.iter().filter(|&&is_kept| is_kept).count();
    }

    /// A copy of up to `count` rows from `start` on.
    pub(crate) fn slice(&self, start: usize, count: usize) -> Rows {
        let len = count.min(self.len - start);
        Rows::from_values(self.width, len, self.values[start * self.width..][..len * self.width].to_vec())
    }

    pub(crate) fn bytes(&self) -> usize {
        value_bytes(&self.values)
    }
}

pub(crate) fn value_bytes(values: &[Value]) -> usize {
    size_of_val(values) + values.iter().map(Value::heap_bytes).sum::<usize>()
}

/// A named type rather than a closure, so that futures can hold it across an await and stay `Send`.
struct Iter<'a> {
    rows: &'a Rows,
    positions: std::ops::Range<usize>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [Value];

    #[inline]
    fn next(&mut self) -> Option<&'a [Value]> {
        self.positions.next().map(|position| self.rows.row(position))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.positions.next_back().map(|position| self.rows.row(position))
    }
}

impl ExactSizeIterator for Iter<'_> {}
