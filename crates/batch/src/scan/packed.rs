//! Integers in as few bits as their spread needs, each of which can still be read alone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int32Type, Int64Type};

use super::column::Rows;

const WORD_BYTES: usize = size_of::<u64>();

pub(crate) struct Packed {
    least: i64,
    /// The low bits that all values share, such as a decimal's scale, are left out.
    shift: u32,
    bits: usize,
    /// With room for a whole word to be read at the last value.
    bytes: Vec<u8>,
    nulls: Option<NullBuffer>,
    is_wide: bool,
}

impl Packed {
    /// `numbers` are those of `array`. `None` unless it saves a quarter of the room.
    pub fn new(array: &ArrayRef, numbers: &[i64], (least, greatest): (i64, i64)) -> Option<Packed> {
        let width = matches!(array.data_type(), DataType::Int32 | DataType::Int64)
            .then(|| array.data_type().primitive_width())??;
        let shift = numbers.iter().fold(0, |all, number| all | number.abs_diff(least)).trailing_zeros() % u64::BITS;
        let bits = (u64::BITS - (greatest.abs_diff(least) >> shift).leading_zeros()) as usize;
        if bits > width * 6 {
            return None;
        }
        let mut bytes = Vec::with_capacity(numbers.len() * bits / 8 + 2 * WORD_BYTES);
        let (mut pending, mut filled) = (0u128, 0);
        for number in numbers {
            pending |= u128::from(number.abs_diff(least) >> shift) << filled;
            filled += bits;
            if filled >= 64 {
                bytes.extend((pending as u64).to_le_bytes());
                (pending, filled) = (pending >> 64, filled - 64);
            }
        }
        bytes.extend(pending.to_le_bytes());
        Some(Packed { least, shift, bits, bytes, nulls: array.nulls().cloned(), is_wide: width == WORD_BYTES })
    }

    pub fn bytes(&self) -> usize {
        self.bytes.capacity() + self.nulls.as_ref().map_or(0, |nulls| nulls.buffer().capacity())
    }

    #[inline]
    pub fn get(&self, row: usize) -> i64 {
        let first_bit = row * self.bits;
        let word = u64::from_le_bytes(self.bytes[first_bit / 8..][..WORD_BYTES].try_into().expect("a word"));
        self.least.wrapping_add_unsigned((word >> (first_bit % 8) & ((1 << self.bits) - 1)) << self.shift)
    }

    pub fn gather(&self, rows: Rows) -> ArrayRef {
        match self.is_wide {
            true => self.unpack::<Int64Type>(rows, |number| number),
            false => self.unpack::<Int32Type>(rows, |number| number as i32),
        }
    }

    fn unpack<T: ArrowPrimitiveType>(&self, rows: Rows, narrow: impl Fn(i64) -> T::Native) -> ArrayRef {
        let nulls = self.nulls.as_ref().map(|nulls| rows.map(|row| nulls.is_valid(row)).into());
        Arc::new(PrimitiveArray::<T>::new(rows.map(|row| narrow(self.get(row))).into(), nulls))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn packed_numbers_read_back() {
        let mut rng = SmallRng::seed_from_u64(1);
        for (bits, least) in itertools::iproduct!(0..=48, [i64::MIN, -7, i64::MAX - (1 << 56)]) {
            let (count, shift) = (rng.random_range(1..200), rng.random_range(0..=8));
            let numbers = Vec::from_iter((0..count).map(|_| least + (rng.random_range(0..1i64 << bits) << shift)));
            let nulls = NullBuffer::from_iter((0..count).map(|_| rng.random_bool(0.9)));
            let array: ArrayRef = Arc::new(Int64Array::new(numbers.clone().into(), Some(nulls)));
            let bounds = (*numbers.iter().min().unwrap(), *numbers.iter().max().unwrap());
            let packed = Packed::new(&array, &numbers, bounds).unwrap();
            assert_eq!(&packed.gather(Rows::Span(0, count)), &array, "{bits} bits");
            assert_eq!(&packed.gather(Rows::Listed(&[count as u32 - 1])), &array.slice(count - 1, 1), "{bits} bits");
        }
    }
}
