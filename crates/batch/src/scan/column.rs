//! One column of a segment, as the cache keeps it.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, MutableArrayData, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashMap;
use weft_types::{SqlResult, Type};

use super::packed::Packed;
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

enum Values {
    Plain(ArrayRef),
    /// A dictionary, in which NULL is a value too.
    Coded(ArrayRef, Codes),
    Packed(Packed),
}

pub(crate) struct Column {
    pub rows: usize,
    values: Values,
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

    #[inline]
    pub fn map<T>(self, of_row: impl Fn(usize) -> T) -> Vec<T> {
        match self {
            Rows::Span(start, end) => (start..end).map(of_row).collect(),
            Rows::Listed(rows) => rows.iter().map(|&row| of_row(row as usize)).collect(),
        }
    }

    fn codes<C: Copy + Into<u32>>(self, codes: &[C]) -> UInt32Array {
        match self {
            Rows::Span(start, end) => Vec::from_iter(codes[start..end].iter().map(|&code| code.into())).into(),
            Rows::Listed(_) => self.map(|row| codes[row].into()).into(),
        }
    }
}

impl Codes {
    /// For each of the rows, what `entries` has at the position of its value.
    pub fn look_up(&self, entries: &ArrayRef, rows: Rows) -> SqlResult<ArrayRef> {
        let positions = match self {
            Codes::Narrow(codes) => rows.codes(codes),
            Codes::Wide(codes) => rows.codes(codes),
        };
        take(entries, &positions, None).map_err(from_arrow)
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

/// For a NUMERIC with only short cells, their words.
fn decimal_words(ty: Type, array: &ArrayRef) -> Option<ArrayRef> {
    let cells = (ty.base() == Type::Numeric).then(|| decimal::cells(array))??;
    let words = Vec::from_iter(cells.iter().map(|&cell| i64::from_le_bytes(cell)));
    Some(Arc::new(Int64Array::new(words.into(), array.nulls().cloned())))
}

impl Column {
    pub fn plain(ty: Type, array: ArrayRef) -> Column {
        let (rows, words) = (array.len(), decimal_words(ty, &array));
        Column { rows, is_decimal: words.is_some(), values: Values::Plain(words.unwrap_or(array)), bounds: None }
    }

    /// Takes the time to find the bounds, and a dictionary or else a packing.
    pub fn encoded(ty: Type, array: ArrayRef) -> SqlResult<Column> {
        let (rows, words) = (array.len(), decimal_words(ty, &array));
        let (is_decimal, array) = (words.is_some(), &words.unwrap_or(array));
        let numbers = integers(array);
        let found = match (numbers.as_deref(), array.data_type()) {
            (Some(numbers), _) if array.null_count() == 0 => dictionary(numbers.iter()),
            (Some(numbers), _) => dictionary((0..rows).map(|row| array.is_valid(row).then_some(numbers[row]))),
            (_, DataType::Utf8) => dictionary(array.as_string::<i32>().iter()),
            (_, DataType::Binary) => dictionary(array.as_binary::<i32>().iter()),
            _ => None,
        };
        // What stands in for a NULL can only widen the bounds.
        let numbers = numbers.as_deref().unwrap_or_default();
        let bounds = numbers.iter().copied().min().zip(numbers.iter().copied().max());
        let values = if let Some((firsts, codes)) = found {
            Values::Coded(take(array, &UInt32Array::from(firsts), None).map_err(from_arrow)?, codes)
        } else {
            let packed = bounds.and_then(|bounds| Packed::new(array, numbers, bounds));
            packed.map_or_else(|| Values::Plain(array.clone()), Values::Packed)
        };
        Ok(Column { rows, values, is_decimal, bounds: bounds.filter(|_| !is_decimal) })
    }

    pub fn bytes(&self) -> usize {
        match &self.values {
            Values::Plain(array) => array.get_array_memory_size(),
            Values::Coded(entries, Codes::Narrow(codes)) => entries.get_array_memory_size() + codes.len(),
            Values::Coded(entries, Codes::Wide(codes)) => entries.get_array_memory_size() + 2 * codes.len(),
            Values::Packed(packed) => packed.bytes(),
        }
    }

    fn restore(&self, values: ArrayRef) -> ArrayRef {
        match values.as_primitive_opt::<Int64Type>().filter(|_| self.is_decimal) {
            Some(words) => decimal::from_words(words.values().clone(), words.nulls().cloned()),
            None => values,
        }
    }

    pub fn dictionary(&self) -> Option<ArrayRef> {
        if let Values::Coded(entries, _) = &self.values { Some(self.restore(entries.clone())) } else { None }
    }

    pub fn codes(&self) -> Option<&Codes> {
        if let Values::Coded(_, codes) = &self.values { Some(codes) } else { None }
    }

    /// An array of its own, since an operator that holds an array is charged for all that it shares.
    pub fn gather(&self, rows: Rows) -> SqlResult<ArrayRef> {
        Ok(self.restore(match (&self.values, rows) {
            (Values::Plain(array), Rows::Span(start, end)) => copy(array, start..end)?,
            (Values::Plain(array), Rows::Listed(rows)) => {
                take(array, &UInt32Array::from(rows.to_vec()), None).map_err(from_arrow)?
            }
            (Values::Coded(entries, codes), _) => codes.look_up(entries, rows)?,
            (Values::Packed(packed), _) => packed.gather(rows),
        }))
    }

    /// Like [`Column::gather`], for an array that is dropped at once.
    pub fn view(&self, rows: Rows) -> SqlResult<ArrayRef> {
        match (&self.values, rows) {
            (Values::Plain(array), Rows::Span(start, end)) => Ok(self.restore(array.slice(start, end - start))),
            _ => self.gather(rows),
        }
    }

    /// Its values, if they are packed integers.
    pub fn packed(&self) -> Option<&Packed> {
        if let Values::Packed(packed) = &self.values { Some(packed).filter(|_| !self.is_decimal) } else { None }
    }
}
