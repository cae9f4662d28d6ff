//! Arithmetic on the short cells of NUMERIC: a word with the coefficient above a byte of scale. Whatever does not fit
//! in one is left to the declared function.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use weft_functions::{Comparison, Function, Operand};
use weft_types::Type;

use crate::BATCH_ROWS;

const CELL_BYTES: usize = size_of::<i64>();
type Cell = [u8; CELL_BYTES];

static OFFSETS: LazyLock<OffsetBuffer<i32>> =
    LazyLock::new(|| OffsetBuffer::from_repeated_length(CELL_BYTES, BATCH_ROWS));

#[derive(Clone, Copy, Default)]
pub(crate) struct Short {
    pub coefficient: i64,
    pub scale: u8,
}

impl Short {
    #[inline]
    pub fn of(cell: Cell) -> Short {
        let word = i64::from_le_bytes(cell);
        Short { coefficient: word >> 8, scale: word as u8 }
    }

    #[inline]
    pub fn word(self) -> Option<i64> {
        Some(self.coefficient.checked_mul(256)? | i64::from(self.scale))
    }

    /// Both coefficients at the larger scale, and that scale.
    #[inline]
    fn align(self, other: Short) -> Option<(i64, i64, u8)> {
        const POWERS: [i64; 10] =
            [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
        let shifted = |low: Short, to: u8| low.coefficient.checked_mul(*POWERS.get(usize::from(to - low.scale))?);
        Some(match self.scale.cmp(&other.scale) {
            std::cmp::Ordering::Equal => (self.coefficient, other.coefficient, self.scale),
            std::cmp::Ordering::Less => (shifted(self, other.scale)?, other.coefficient, other.scale),
            std::cmp::Ordering::Greater => (self.coefficient, shifted(other, self.scale)?, self.scale),
        })
    }

    #[inline]
    pub fn plus(self, other: Short) -> Option<Short> {
        let (a, b, scale) = self.align(other)?;
        Some(Short { coefficient: a.checked_add(b)?, scale })
    }

    #[inline]
    fn minus(self, other: Short) -> Option<Short> {
        self.plus(Short { coefficient: -other.coefficient, ..other })
    }

    #[inline]
    fn times(self, other: Short) -> Option<Short> {
        Some(Short {
            coefficient: self.coefficient.checked_mul(other.coefficient)?,
            scale: self.scale.checked_add(other.scale)?,
        })
    }
}

/// The array's cells, if all are short. That of a NULL is anything.
pub(crate) fn cells(array: &dyn Array) -> Option<Cow<'_, [Cell]>> {
    let array = array.as_binary_opt::<i32>()?;
    let offsets = array.value_offsets();
    let is_uniform =
        || offsets.iter().zip(&offsets[1..]).fold(true, |all, (start, end)| all & (end - start == CELL_BYTES as i32));
    if offsets.as_ptr() == OFFSETS.as_ptr() || is_uniform() {
        return Some(array.value_data()[offsets[0] as usize..].as_chunks().0[..array.len()].into());
    }
    array.iter().map(|cell| cell.map_or(Some(Cell::default()), |cell| cell.try_into().ok())).collect()
}

pub(crate) fn from_words(words: ScalarBuffer<i64>, nulls: Option<NullBuffer>) -> ArrayRef {
    let offsets = match words.len() {
        rows @ ..=BATCH_ROWS => OFFSETS.slice(0, rows),
        rows => OffsetBuffer::from_repeated_length(CELL_BYTES, rows),
    };
    Arc::new(BinaryArray::new(offsets, words.into_inner(), nulls))
}

/// `None` if any result is.
#[inline]
fn pairwise<T: Default>(
    a: &Operand,
    b: &Operand,
    compute: impl Fn(Short, Short) -> Option<T>,
) -> Option<(Vec<T>, Option<NullBuffer>)> {
    if [a, b].iter().any(|operand| operand.is_scalar && operand.array.is_null(0)) {
        return None;
    }
    let (left, right, mut is_complete) = (cells(&a.array)?, cells(&b.array)?, true);
    let mut one = |a: Short, b: Short| {
        compute(a, b).unwrap_or_else(|| {
            is_complete = false;
            T::default()
        })
    };
    let results: Vec<T> = match (a.is_scalar.then(|| Short::of(left[0])), b.is_scalar.then(|| Short::of(right[0]))) {
        (Some(a), _) => right.iter().map(|&b| one(a, Short::of(b))).collect(),
        (_, Some(b)) => left.iter().map(|&a| one(Short::of(a), b)).collect(),
        _ => left.iter().zip(right.iter()).map(|(&a, &b)| one(Short::of(a), Short::of(b))).collect(),
    };
    let [left, right] = [a, b].map(|operand| operand.array.nulls().filter(|_| !operand.is_scalar));
    is_complete.then(|| (results, NullBuffer::union(left, right)))
}

/// The function's results, if it is one of those here and all of them are short.
pub(crate) fn call(function: &Function, operands: &[Operand]) -> Option<ArrayRef> {
    let (words, nulls) = match (function.name, &function.args[..], operands) {
        ("+", [Type::Numeric, Type::Numeric], [a, b]) => pairwise(a, b, |a, b| a.plus(b)?.word())?,
        ("-", [Type::Numeric, Type::Numeric], [a, b]) => pairwise(a, b, |a, b| a.minus(b)?.word())?,
        ("*", [Type::Numeric, Type::Numeric], [a, b]) => pairwise(a, b, |a, b| a.times(b)?.word())?,
        ("numeric", [Type::Int2 | Type::Int4 | Type::Int8], [integers]) if function.returns == Type::Numeric => {
            let wide = crate::members::integers(&integers.array)?;
            let words = wide.iter().map(|&coefficient| Short { coefficient, scale: 0 }.word());
            (words.collect::<Option<_>>()?, integers.array.nulls().cloned())
        }
        _ => return None,
    };
    Some(from_words(words.into(), nulls))
}

pub(crate) fn compare(comparison: Comparison, a: &Operand, b: &Operand) -> Option<BooleanArray> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let verdicts = [Less, Equal, Greater].map(|ordering| comparison.holds(ordering));
    let verdict = |a: Short, b: Short| a.align(b).map(|(a, b, _)| verdicts[usize::from(a >= b) + usize::from(a > b)]);
    let (holds, nulls) = pairwise(a, b, verdict)?;
    Some(BooleanArray::new(BooleanBuffer::collect_bool(holds.len(), |row| holds[row]), nulls))
}
