//! Functions of binary strings and their encodings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use weft_types::{SqlError, SqlResult, Style, Type, Value, parse_hex, sql_error, write_hex};

use super::{check_length, overlay_ends, substring_range};
use crate::CastContext::Explicit;
use crate::registry::Declarations;

const BASE64_LINE: usize = 76;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["||"] (a: &[u8], b: &[u8]) -> Vec<u8> = check_length(a.len() + b.len()).map(|()| [a, b].concat())?;
        scalar ["length", "octet_length"] (bytes: &[u8]) -> i32 = bytes.len() as i32;
        scalar ["bit_length"] (bytes: &[u8]) -> i32 = bit_length(bytes)?;
        scalar ["bit_count"] (bytes: &[u8]) -> i64 = bytes.iter().map(|byte| i64::from(byte.count_ones())).sum();
        scalar ["substring", "substr"] (bytes: &[u8], start: i32) -> &[u8] = substring(bytes, start, None)?;
        scalar ["substring", "substr"] (bytes: &[u8], start: i32, count: i32) -> &[u8] =
            substring(bytes, start, Some(count))?;
        scalar ["position"] (bytes: &[u8], wanted: &[u8]) -> i32 =
            memchr::memmem::find(bytes, wanted).map_or(0, |at| at as i32 + 1);
        scalar ["overlay"] (bytes: &[u8], new: &[u8], start: i32) -> Vec<u8> =
            overlay(bytes, new, start, new.len() as i32)?;
        scalar ["overlay"] (bytes: &[u8], new: &[u8], start: i32, count: i32) -> Vec<u8> =
            overlay(bytes, new, start, count)?;
        scalar ["ltrim"] (bytes: &[u8], set: &[u8]) -> &[u8] = trim_start(bytes, set);
        scalar ["rtrim"] (bytes: &[u8], set: &[u8]) -> &[u8] = trim_end(bytes, set);
        scalar ["btrim"] (bytes: &[u8], set: &[u8]) -> &[u8] = trim_start(trim_end(bytes, set), set);
        scalar ["reverse"] (bytes: &[u8]) -> Vec<u8> = bytes.iter().rev().copied().collect();
        scalar ["get_byte"] (bytes: &[u8], n: i32) -> i32 = bytes[index(n.into(), bytes.len())?].into();
        scalar ["get_bit"] (bytes: &[u8], n: i64) -> i32 =
            (bytes[index(n, bytes.len() * 8)? / 8] >> (n % 8) & 1).into();
        scalar ["set_byte"] (bytes: &[u8], n: i32, new: i32) -> Vec<u8> =
            set(bytes, index(n.into(), bytes.len())?, 0xff, new as u8);
        scalar ["set_bit"] (bytes: &[u8], n: i64, new: i32) -> Vec<u8> = match (index(n, bytes.len() * 8)?, new) {
            (n, 0 | 1) => set(bytes, n / 8, 1 << (n % 8), (new as u8) << (n % 8)),
            _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1")),
        };
        scalar ["encode"] (bytes: &[u8], format: &str) -> String = encode(bytes, format)?;
        scalar ["decode"] (text: &str, format: &str) -> Vec<u8> = decode(text, format)?;
        scalar [Explicit] (number: i16) -> Vec<u8> = number.to_be_bytes().into();
        scalar [Explicit] (number: i32) -> Vec<u8> = number.to_be_bytes().into();
        scalar [Explicit] (number: i64) -> Vec<u8> = number.to_be_bytes().into();
        scalar [Explicit] (bytes: &[u8]) -> i16 = to_integer(bytes, Type::Int2)? as i16;
        scalar [Explicit] (bytes: &[u8]) -> i32 = to_integer(bytes, Type::Int4)? as i32;
        scalar [Explicit] (bytes: &[u8]) -> i64 = to_integer(bytes, Type::Int8)?;
    }
}

pub(super) fn bit_length(bytes: &[u8]) -> SqlResult<i32> {
    i32::try_from(bytes.len() * 8).map_err(|_| Type::Int4.out_of_range())
}

fn substring(bytes: &[u8], start: i32, count: Option<i32>) -> SqlResult<&[u8]> {
    let range = substring_range(start, count)?;
    Ok(bytes.get(range.start..range.end.min(bytes.len())).unwrap_or_default())
}

fn overlay(bytes: &[u8], new: &[u8], start: i32, count: i32) -> SqlResult<Vec<u8>> {
    let (kept, resumed) = overlay_ends(start, count)?;
    check_length(bytes.len() + new.len())?;
    Ok([&bytes[..kept.min(bytes.len())], new, &bytes[resumed.min(bytes.len())..]].concat())
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[bytes.iter().take_while(|byte| set.contains(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().rposition(|byte| !set.contains(byte)).map_or(0, |last| last + 1)]
}

fn index(index: i64, length: usize) -> SqlResult<usize> {
    let outside = || sql_error!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{}", length as i64 - 1);
    usize::try_from(index).ok().filter(|&index| index < length).ok_or_else(outside)
}

fn set(bytes: &[u8], index: usize, mask: u8, bits: u8) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    changed[index] = changed[index] & !mask | bits;
    changed
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let mut digits = Vec::new();
    write_hex(bytes, &mut digits);
    String::from_utf8(digits).expect("digits are ASCII")
}

fn unknown_format(format: &str) -> SqlError {
    sql_error!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\"")
}

fn encode(bytes: &[u8], format: &str) -> SqlResult<String> {
    let mut text = String::new();
    match &*format.to_ascii_lowercase() {
        "hex" => text = hex(bytes),
        "base64" => bytes.chunks(BASE64_LINE / 4 * 3).for_each(|line| {
            STANDARD.encode_string(line, &mut text);
            text.extend((line.len() == BASE64_LINE / 4 * 3).then_some('\n'));
        }),
        "escape" => bytes.iter().for_each(|&byte| match byte {
            b'\\' => text.push_str("\\\\"),
            1..0x80 => text.push(byte.into()),
            _ => text.push_str(&format!("\\{byte:03o}")),
        }),
        _ => return Err(unknown_format(format)),
    }
    check_length(text.len()).map(|()| text)
}

fn decode(text: &str, format: &str) -> SqlResult<Vec<u8>> {
    match &*format.to_ascii_lowercase() {
        "hex" => parse_hex(text),
        "base64" => STANDARD
            .decode(text.split_ascii_whitespace().collect::<String>())
            .map_err(|_| sql_error!(INVALID_PARAMETER_VALUE, "invalid base64 sequence")),
        // The escape format of bytea's own input, which a leading byte keeps from being read as hexadecimal.
        "escape" => Ok(Value::parse(Type::Bytea, &format!(" {text}"), &Style::default())?
            .with_cell(|cell| cell.unwrap_or_default()[1..].to_vec())),
        _ => Err(unknown_format(format)),
    }
}

fn to_integer(bytes: &[u8], ty: Type) -> SqlResult<i64> {
    if bytes.len() > ty.length() as usize {
        return Err(ty.out_of_range());
    }
    Ok(bytes.iter().fold(0, |number, &byte| number << 8 | i64::from(byte)))
}
