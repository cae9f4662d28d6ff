//! The text forms of `bytea`, `"char"` and `uuid`.

use crate::{ByteaOutput, SqlResult, sql_error};

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// Reads pairs of hexadecimal digits, which white space may separate.
pub fn parse_hex(text: &str) -> SqlResult<Vec<u8>> {
    let nibble = |digit: char| {
        digit.to_digit(16).ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{digit}\""))
    };
    let odd = || sql_error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits");
    let (mut bytes, mut digits) = (Vec::with_capacity(text.len() / 2), text.chars());
    while let Some(high) = digits.find(|digit| !digit.is_ascii_whitespace()) {
        bytes.push((nibble(high)? << 4 | nibble(digits.next().ok_or_else(odd)?)?) as u8);
    }
    Ok(bytes)
}

/// The byte that an escape such as `\377` at the start of `text` stands for.
fn octal_escape(text: &[u8]) -> Option<u8> {
    match *text {
        [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => Some((a & 7) << 6 | (b & 7) << 3 | c & 7),
        _ => None,
    }
}

fn write_octal_escape(byte: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]);
}

pub(super) fn parse_bytea(text: &str) -> SqlResult<Vec<u8>> {
    if let Some(hex) = text.strip_prefix("\\x") {
        return parse_hex(hex);
    }
    let invalid = || sql_error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea");
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', ..] => (octal_escape(rest).ok_or_else(invalid)?, 4),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

pub(super) fn write_bytea(bytes: &[u8], output: ByteaOutput, out: &mut Vec<u8>) {
    if output == ByteaOutput::Hex {
        out.extend_from_slice(b"\\x");
        return write_hex(bytes, out);
    }
    for &byte in bytes {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b' '..=b'~' => out.push(byte),
            _ => write_octal_escape(byte, out),
        }
    }
}

pub(super) fn parse_char(text: &str) -> u8 {
    octal_escape(text.as_bytes()).filter(|_| text.len() == 4).or(text.bytes().next()).unwrap_or(0)
}

pub(super) fn write_char(byte: u8, out: &mut Vec<u8>) {
    match byte {
        0 => {}
        1..0x80 => out.push(byte),
        _ => write_octal_escape(byte, out),
    }
}

/// Takes optional braces, and an optional hyphen after any group of four digits.
pub(super) fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let mut rest = text.strip_prefix('{').map_or(Some(text), |inner| inner.strip_suffix('}'))?.as_bytes();
    let mut value = 0u128;
    for group in 0..8 {
        if group > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        for &digit in rest.split_off(..4)? {
            value = value << 4 | u128::from(char::from(digit).to_digit(16)?);
        }
    }
    rest.is_empty().then(|| value.to_be_bytes())
}

pub(super) fn write_uuid(bytes: &[u8; 16], out: &mut Vec<u8>) {
    write_hex(&bytes[..4], out);
    for group in [4..6, 6..8, 8..10, 10..16] {
        out.push(b'-');
        write_hex(&bytes[group], out);
    }
}
