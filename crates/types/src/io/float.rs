use std::fmt::LowerExp;
use std::iter::repeat_n;
use std::str::FromStr;

use smallvec::SmallVec;

use super::{invalid_syntax, trim, write_formatted};
use crate::{SqlResult, Style, Type, sql_error};

pub(super) fn parse<T: FromStr + Copy + Into<f64>>(ty: Type, text: &str) -> SqlResult<T> {
    let number = trim(text);
    let value: T = number.parse().map_err(|_| invalid_syntax(ty, text))?;
    let wide: f64 = value.into();
    let has_nonzero_digit = || {
        let mut mantissa = number.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    };
    if (wide.is_infinite() || wide == 0.0) && has_nonzero_digit() {
        return Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{number}\" is out of range for type {ty}"));
    }
    Ok(value)
}

/// `exact_digits` is how many decimal digits the type always keeps.
pub(super) fn write<T: LowerExp + Copy + Into<f64>>(value: T, exact_digits: u32, style: &Style, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if wide.is_sign_negative() {
        out.push(b'-');
    }
    if wide.is_infinite() {
        return out.extend_from_slice(b"Infinity");
    }
    let precision = (exact_digits as i32 + i32::from(style.extra_float_digits.min(0))).max(1);
    let mut scientific = SmallVec::<[u8; 32]>::new();
    if style.extra_float_digits > 0 {
        write_formatted(&mut scientific, format_args!("{value:e}"));
    } else {
        write_formatted(&mut scientific, format_args!("{value:.*e}", precision as usize - 1));
    }
    let (mantissa, exponent) = str::from_utf8(&scientific)
        .ok()
        .and_then(|text| text.split_once('e'))
        .and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse().ok()?)))
        .expect("a finite float prints with an exponent");
    let mut digits: SmallVec<[u8; 32]> = mantissa.bytes().filter(u8::is_ascii_digit).collect();
    digits.truncate(digits.iter().rposition(|&digit| digit != b'0').unwrap_or(0) + 1);
    if (-4..precision).contains(&exponent) {
        write_positional(&digits, exponent, out);
    } else {
        write_positional(&digits, 0, out);
        write_formatted(out, format_args!("e{exponent:+03}"));
    }
}

/// `exponent` is the power of ten of the first digit.
fn write_positional(digits: &[u8], exponent: i32, out: &mut Vec<u8>) {
    let Ok(whole @ 1..) = usize::try_from(exponent + 1) else {
        out.extend_from_slice(b"0.");
        out.extend(repeat_n(b'0', (-exponent - 1) as usize));
        return out.extend_from_slice(digits);
    };
    let (before, after) = digits.split_at(whole.min(digits.len()));
    out.extend_from_slice(before);
    out.extend(repeat_n(b'0', whole - before.len()));
    if !after.is_empty() {
        out.push(b'.');
        out.extend_from_slice(after);
    }
}
