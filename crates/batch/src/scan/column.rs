//! One column of a segment, as the cache keeps it.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, MutableArrayData, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashMap;
use weft_types::{SqlResult, Type};

use crate::decimal;
use crate::error::from_arrow;
use crate::members::integers;

/// A dictionary pays if each of its values stands for at least this many rows.
const ROWS_PER_VALUE_MIN: usize = 8;

/// For each row, the position of its value in the dictionary.
pub(crate) enum Codes {
    Narrow(Vec<u8>),
    Wide(Vec<u16>),
}

pub(crate) struct Column {
    pub rows: usize,
    /// The dictionary, in which NULL is a value too, or without codes a value for each row.
    pub values: ArrayRef,
    pub codes: Option<Codes>,
    /// The values are the words of short NUMERIC cells, which need no offsets.
    is_decimal: bool,
    /// The least and the greatest value, if they are integers.
    pub bounds: Option<(i64, i64)>,
}

/// Some rows of a segment, ascending.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    Span(usize, usize),
    Listed(&'a [u32]),
}

impl Rows<'_> {
    pub fn len(self) -> usize {
        match self {
            Rows::Span(start, end) => end - start,
            Rows::Listed(rows) => rows.len(),
        }
    }

    pub fn part(self, part: Range<usize>) -> Self {
        match self {
            Rows::Span(start, _) => Rows::Span(start + part.start, start + part.end),
            Rows::Listed(rows) => Rows::Listed(&rows[part]),
        }
    }

    fn codes<C: Copy + Into<u32>>(self, codes: &[C]) -> UInt32Array {
        match self {
            Rows::Span(start, end) => Vec::from_iter(codes[start..end].iter().map(|&code| code.into())).into(),
            Rows::Listed(rows) => Vec::from_iter(rows.iter().map(|&row| codes[row as usize].into())).into(),
        }
    }
}

/// The first row with each value, and the codes. `None` if there are too many values.
fn dictionary<K: Hash + Eq>(keys: impl ExactSizeIterator<Item = K>) -> Option<(Vec<u32>, Codes)> {
    let most = (keys.len() / ROWS_PER_VALUE_MIN).min(u16::MAX.into());
    let (mut known, mut firsts, mut codes) = (HashMap::default(), Vec::new(), Vec::with_capacity(keys.len()));
    for (row, key) in keys.enumerate() {
        codes.push(*known.entry(key).or_insert_with(|| {
            firsts.push(row as u32);
            (firsts.len() - 1) as u16
        }));
        if firsts.len() > most {
            return None;
        }
    }
    let is_narrow = firsts.len() <= 1 << u8::BITS;
    Some((
        firsts,
        if is_narrow { Codes::Narrow(codes.iter().map(|&code| code as u8).collect()) } else { Codes::Wide(codes) },
    ))
}

/// An array of just these rows, which keeps no larger one alive.
fn copy(array: &ArrayRef, rows: Range<usize>) -> SqlResult<ArrayRef> {
    let data = array.to_data();
    let mut copied = MutableArrayData::new(vec![&data], false, rows.len());
    copied.try_extend(0, rows.start, rows.end).map_err(from_arrow)?;
    Ok(make_array(copied.freeze()))
}

impl Column {
    pub fn plain(ty: Type, array: ArrayRef) -> Column {
        let cells = (ty.base() == Type::Numeric).then(|| decimal::cells(&array)).flatten();
        let words = cells.map(|cells| Vec::from_iter(cells.iter().map(|&cell| i64::from_le_bytes(cell))));
        let words = words.map(|words| Arc::new(Int64Array::new(words.into(), array.nulls().cloned())) as ArrayRef);
        Column {
            rows: array.len(),
            is_decimal: words.is_some(),
            values: words.unwrap_or(array),
            codes: None,
            bounds: None,
        }
    }

    /// Takes the time to find the bounds and a dictionary.
    pub fn encoded(ty: Type, array: ArrayRef) -> SqlResult<Column> {
        let plain = Column::plain(ty, array);
        let (array, numbers) = (&plain.values, integers(&plain.values));
        let found = match (numbers.as_deref(), array.data_type()) {
            (Some(numbers), _) if array.null_count() == 0 => dictionary(numbers.iter()),
            (Some(numbers), _) => dictionary((0..plain.rows).map(|row| array.is_valid(row).then_some(numbers[row]))),
            (_, DataType::Utf8) => dictionary(array.as_string::<i32>().iter()),
            (_, DataType::Binary) => dictionary(array.as_binary::<i32>().iter()),
            _ => None,
        };
        // What stands in for a NULL can only widen the bounds.
        let numbers = numbers.filter(|_| !plain.is_decimal);
        let bounds = numbers.and_then(|numbers| numbers.iter().copied().min().zip(numbers.iter().copied().max()));
        Ok(match found {
            Some((firsts, codes)) => {
                let values = take(array, &UInt32Array::from(firsts), None).map_err(from_arrow)?;
                Column { values, codes: Some(codes), bounds, ..plain }
            }
            None => Column { bounds, ..plain },
        })
    }

    pub fn bytes(&self) -> usize {
        self.values.get_array_memory_size()
            + match &self.codes {
                Some(Codes::Narrow(codes)) => codes.len(),
                Some(Codes::Wide(codes)) => 2 * codes.len(),
                None => 0,
            }
    }

    fn restore(&self, values: ArrayRef) -> ArrayRef {
        match values.as_primitive_opt::<Int64Type>().filter(|_| self.is_decimal) {
            Some(words) => decimal::from_words(words.values().clone(), words.nulls().cloned()),
            None => values,
        }
    }

    pub fn dictionary(&self) -> Option<ArrayRef> {
        self.codes.as_ref().map(|_| self.restore(self.values.clone()))
    }

    /// For each of the rows, what `entries` has at the position of its value.
    pub fn look_up(&self, entries: &ArrayRef, rows: Rows) -> SqlResult<ArrayRef> {
        let positions = match (&self.codes, rows) {
            (Some(Codes::Narrow(codes)), _) => rows.codes(codes),
            (Some(Codes::Wide(codes)), _) => rows.codes(codes),
            (None, Rows::Listed(rows)) => rows.to_vec().into(),
            (None, Rows::Span(start, end)) => return copy(entries, start..end),
        };
        take(entries, &positions, None).map_err(from_arrow)
    }

    /// An array of its own, since an operator that holds an array is charged for all that it shares.
    pub fn gather(&self, rows: Rows) -> SqlResult<ArrayRef> {
        self.look_up(&self.values, rows).map(|values| self.restore(values))
    }

    /// Like [`Column::gather`], for an array that is dropped at once.
    pub fn view(&self, rows: Rows) -> SqlResult<ArrayRef> {
        match (&self.codes, rows) {
            (None, Rows::Span(start, end)) => Ok(self.restore(self.values.slice(start, end - start))),
            _ => self.gather(rows),
        }
    }
}
