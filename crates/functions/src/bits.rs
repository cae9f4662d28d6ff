//! Functions of bit strings, which are held as a character `0` or `1` for each bit.

use weft_types::{Encoding, SqlResult, Type, Value, sql_error};

use crate::CastContext::{Explicit, Implicit};
use crate::declare::{Bit, Encoded, VarBit};
use crate::registry::Declarations;
use crate::text::{check_length, overlay_ends, substring_range};

type Bits<'a> = Bit<Encoded<'a>>;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar [Implicit] (bits: Bits) -> VarBit<Value> = VarBit(Encoding::VarBit.value(&bits));
        scalar [Implicit] (bits: VarBit<Encoded>) -> Bit<Value> = new(&bits);
        scalar [Explicit] (bits: Bits) -> i32 = to_integer(&bits, Type::Int4)? as i32;
        scalar [Explicit] (bits: Bits) -> i64 = to_integer(&bits, Type::Int8)?;
        scalar [Explicit] (number: i32) -> Bit<Value> = from_integer(number.into(), 1)?;
        scalar [Explicit] (number: i64) -> Bit<Value> = from_integer(number, 1)?;
        scalar ["bit"] (number: i32, length: i32) -> Bit<Value> = from_integer(number.into(), length)?;
        scalar ["bit"] (number: i64, length: i32) -> Bit<Value> = from_integer(number, length)?;
        scalar ["||", "bitcat"] (a: VarBit<Encoded>, b: VarBit<Encoded>) -> VarBit<Value> = {
            check_length(a.len() + b.len())?;
            VarBit(Encoding::VarBit.value(&[a.0.0, b.0.0].concat()))
        };
        scalar ["&"] (a: Bits, b: Bits) -> Bit<Value> = new(&combine(&a, &b, "AND", |a, b| a & b)?);
        scalar ["|"] (a: Bits, b: Bits) -> Bit<Value> = new(&combine(&a, &b, "OR", |a, b| a | b)?);
        scalar ["#"] (a: Bits, b: Bits) -> Bit<Value> = new(&combine(&a, &b, "XOR", |a, b| a ^ b)?);
        scalar ["~"] (bits: Bits) -> Bit<Value> = new(&bits.iter().map(|bit| bit ^ 1).collect::<Vec<_>>());
        scalar ["<<"] (bits: Bits, count: i32) -> Bit<Value> = shift_left(&bits, count.into());
        scalar [">>"] (bits: Bits, count: i32) -> Bit<Value> = shift_left(&bits, -i64::from(count));
        scalar ["length", "bit_length"] (bits: Bits) -> i32 = bits.len() as i32;
        scalar ["octet_length"] (bits: Bits) -> i32 = bits.len().div_ceil(8) as i32;
        scalar ["bit_count"] (bits: Bits) -> i64 = bits.iter().map(|bit| i64::from(bit & 1)).sum();
        scalar ["substring"] (bits: Bits, start: i32) -> Bit<Value> = new(part(&bits, substring_range(start, None)?));
        scalar ["substring"] (bits: Bits, start: i32, count: i32) -> Bit<Value> =
            new(part(&bits, substring_range(start, Some(count))?));
        scalar ["overlay"] (bits: Bits, with: Bits, start: i32) -> Bit<Value> =
            overlay(&bits, &with, start, with.len() as i32)?;
        scalar ["overlay"] (bits: Bits, with: Bits, start: i32, count: i32) -> Bit<Value> =
            overlay(&bits, &with, start, count)?;
        scalar ["position"] (bits: Bits, wanted: Bits) -> i32 =
            memchr::memmem::find(&bits, &wanted).filter(|_| !bits.is_empty()).map_or(0, |at| at as i32 + 1);
        scalar ["get_bit"] (bits: Bits, at: i32) -> i32 = (bits[index(&bits, at)?] & 1).into();
        scalar ["set_bit"] (bits: Bits, at: i32, bit: i32) -> Bit<Value> = {
            let (at, mut bits) = (index(&bits, at)?, bits.to_vec());
            let bit = u8::try_from(bit).ok().filter(|&bit| bit <= 1);
            bits[at] = b'0' + bit.ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"))?;
            new(&bits)
        };
    }
}

fn new(bits: &[u8]) -> Bit<Value> {
    Bit(Encoding::Bit.value(bits))
}

pub(crate) fn combine(a: &[u8], b: &[u8], verb: &str, combine: fn(i64, i64) -> i64) -> SqlResult<Vec<u8>> {
    if a.len() != b.len() {
        return Err(sql_error!(STRING_DATA_LENGTH_MISMATCH, "cannot {verb} bit strings of different sizes"));
    }
    Ok(a.iter().zip(b).map(|(&a, &b)| b'0' + (combine(a.into(), b.into()) & 1) as u8).collect())
}

fn to_integer(bits: &[u8], ty: Type) -> SqlResult<i64> {
    if bits.len() > 8 * ty.length() as usize {
        return Err(ty.out_of_range());
    }
    Ok(bits.iter().fold(0, |number, bit| number << 1 | i64::from(bit & 1)))
}

/// The lowest bits of the number, whose sign fills any beyond its own.
fn from_integer(number: i64, length: i32) -> SqlResult<Bit<Value>> {
    let length = Type::Bit.typmod(&[length.max(1)])?;
    Ok(new(&(0..length).rev().map(|bit| b'0' + (number >> bit.min(63) & 1) as u8).collect::<Vec<_>>()))
}

fn shift_left(bits: &[u8], count: i64) -> Bit<Value> {
    let bit = |at: i64| usize::try_from(at + count).ok().and_then(|at| bits.get(at).copied()).unwrap_or(b'0');
    new(&(0..bits.len() as i64).map(bit).collect::<Vec<_>>())
}

fn part(bits: &[u8], range: std::ops::Range<usize>) -> &[u8] {
    &bits[range.start.min(bits.len())..range.end.max(range.start).min(bits.len())]
}

fn overlay(bits: &[u8], with: &[u8], start: i32, count: i32) -> SqlResult<Bit<Value>> {
    let (kept, resumed) = overlay_ends(start, count)?;
    Ok(new(&[part(bits, 0..kept), with, part(bits, resumed..bits.len())].concat()))
}

fn index(bits: &[u8], at: i32) -> SqlResult<usize> {
    usize::try_from(at).ok().filter(|&at| at < bits.len()).ok_or_else(|| {
        sql_error!(ARRAY_SUBSCRIPT_ERROR, "bit index {at} out of valid range (0..{})", bits.len() as i64 - 1)
    })
}
