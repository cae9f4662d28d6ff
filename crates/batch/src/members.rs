//! A set of values that batches are tested against: a list after IN, a subquery's result, or the keys that a join holds.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int16Type, Int32Type, Int64Type};
use foldhash::HashSet;
use weft_types::{SqlResult, Type};

use crate::compare::Form;
use crate::error::from_arrow;

/// Integers get a bit each if that makes no more than this many, or this many for each member.
const BITS_FREE: u64 = 1 << 25;
const BITS_PER_MEMBER: u64 = 64;

/// The values of an array of integers of any width. That of a NULL is anything.
pub(crate) fn integers(array: &dyn Array) -> Option<Cow<'_, [i64]>> {
    Some(match array.data_type() {
        DataType::Int16 => array.as_primitive::<Int16Type>().values().iter().map(|&value| i64::from(value)).collect(),
        DataType::Int32 => array.as_primitive::<Int32Type>().values().iter().map(|&value| i64::from(value)).collect(),
        _ => array.as_primitive_opt::<Int64Type>()?.values()[..].into(),
    })
}

/// The bytes of each value. Those of a type without offsets are its text.
fn bytes(array: &ArrayRef) -> SqlResult<ArrayRef> {
    let text = if array.data_type() == &DataType::Binary {
        array.clone()
    } else {
        cast(array, &DataType::Utf8).map_err(from_arrow)?
    };
    cast(&text, &DataType::Binary).map_err(from_arrow)
}

pub(crate) struct Bitmap {
    least: i64,
    words: Vec<u64>,
}

impl Bitmap {
    #[inline]
    pub fn has(&self, value: i64) -> bool {
        let bit = value.wrapping_sub(self.least) as u64;
        // The last word is empty, and stands for all that is out of range.
        self.words[((bit / 64) as usize).min(self.words.len() - 1)] >> (bit % 64) & 1 == 1
    }
}

enum Set {
    Dense(Bitmap),
    Sparse(HashSet<i64>),
    Bytes(HashSet<Box<[u8]>>),
}

pub(crate) struct Members {
    form: Form,
    set: Set,
    /// The least and the greatest, if they are integers.
    pub bounds: Option<(i64, i64)>,
    has_null: bool,
    /// Whether it has nothing, unless NULL.
    pub is_empty: bool,
}

impl Members {
    /// The arrays are in the form already.
    pub fn new(form: Form, arrays: &[ArrayRef]) -> SqlResult<Members> {
        let count: usize = arrays.iter().map(|array| array.len() - array.null_count()).sum();
        let (mut numbers, mut strings) = (Vec::new(), HashSet::default());
        for array in arrays {
            match (integers(array), array.nulls()) {
                (Some(values), Some(nulls)) => numbers.extend(nulls.valid_indices().map(|row| values[row])),
                (Some(values), None) => numbers.extend_from_slice(&values),
                (None, _) => strings.extend(bytes(array)?.as_binary::<i32>().iter().flatten().map(Box::from)),
            }
        }
        let bounds = numbers.iter().copied().min().zip(numbers.iter().copied().max());
        let set = match bounds {
            None => Set::Bytes(strings),
            Some((least, greatest)) if greatest.abs_diff(least) < BITS_FREE.max(count as u64 * BITS_PER_MEMBER) => {
                let mut words = vec![0; greatest.abs_diff(least) as usize / 64 + 2];
                numbers
                    .iter()
                    .map(|value| value.abs_diff(least))
                    .for_each(|bit| words[bit as usize / 64] |= 1 << (bit % 64));
                Set::Dense(Bitmap { least, words })
            }
            Some(_) => Set::Sparse(numbers.into_iter().collect()),
        };
        Ok(Members {
            form,
            set,
            bounds,
            has_null: arrays.iter().any(|array| array.null_count() > 0),
            is_empty: count == 0,
        })
    }

    pub fn bitmap(&self) -> Option<&Bitmap> {
        if let Set::Dense(bitmap) = &self.set { Some(bitmap) } else { None }
    }

    /// `value IN (members)` for each value.
    pub fn test(&self, ty: Type, array: &ArrayRef) -> SqlResult<BooleanArray> {
        let rows = array.len();
        if self.is_empty {
            return Ok(BooleanArray::new(
                BooleanBuffer::new_unset(rows),
                self.has_null.then(|| NullBuffer::new_null(rows)),
            ));
        }
        let keys = self.form.apply(ty, array)?;
        let found = match (&self.set, integers(&keys).as_deref()) {
            (Set::Dense(bitmap), Some(values)) => BooleanBuffer::collect_bool(rows, |row| bitmap.has(values[row])),
            (Set::Sparse(set), Some(values)) => BooleanBuffer::collect_bool(rows, |row| set.contains(&values[row])),
            (Set::Bytes(set), _) => {
                let keys = bytes(&keys)?;
                let keys = keys.as_binary::<i32>();
                BooleanBuffer::collect_bool(rows, |row| set.contains(keys.value(row)))
            }
            _ => return Err(weft_types::SqlError::internal("a value is looked for among others of another type")),
        };
        let unknown = self.has_null.then(|| NullBuffer::new(found.clone()));
        Ok(BooleanArray::new(found, NullBuffer::union(array.nulls(), unknown.as_ref())))
    }
}
