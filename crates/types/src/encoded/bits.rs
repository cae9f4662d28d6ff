use crate::{Encoding, SqlResult, sql_error};

/// Binary digits, after an optional `B`, or hexadecimal ones after `X`.
pub(super) fn parse(text: &str) -> SqlResult<Vec<u8>> {
    let (digits, width, kind) = match text.strip_prefix(['x', 'X']) {
        Some(digits) => (digits, 4, "hexadecimal"),
        None => (text.strip_prefix(['b', 'B']).unwrap_or(text), 1, "binary"),
    };
    let mut bits = Vec::with_capacity(digits.len() * width);
    for digit in digits.chars() {
        let invalid = || sql_error!(INVALID_TEXT_REPRESENTATION, "\"{digit}\" is not a valid {kind} digit");
        let value = digit.to_digit(1 << width).ok_or_else(invalid)?;
        bits.extend((0..width).rev().map(|bit| b'0' + (value >> bit & 1) as u8));
    }
    Ok(bits)
}

pub(super) fn fit(encoding: Encoding, bits: &[u8], length: usize, explicit: bool) -> SqlResult<Vec<u8>> {
    let (given, mut bits) = (bits.len(), bits.to_vec());
    match encoding {
        Encoding::Bit if explicit || given == length => bits.resize(length, b'0'),
        Encoding::Bit => {
            let message = format!("bit string length {given} does not match type bit({length})");
            return Err(sql_error!(STRING_DATA_LENGTH_MISMATCH, "{message}"));
        }
        _ if explicit || given <= length => bits.truncate(length),
        _ => {
            return Err(sql_error!(STRING_DATA_RIGHT_TRUNCATION, "bit string too long for type bit varying({length})"));
        }
    }
    Ok(bits)
}

pub(super) fn from_binary(bytes: &[u8]) -> Option<Vec<u8>> {
    let (length, packed) = bytes.split_first_chunk()?;
    let length = u32::from_be_bytes(*length) as usize;
    let bit = |index: usize| b'0' + (packed[index / 8] >> (7 - index % 8) & 1);
    (packed.len() == length.div_ceil(8)).then(|| (0..length).map(bit).collect())
}

pub(super) fn write_binary(bits: &[u8], out: &mut Vec<u8>) {
    out.extend((bits.len() as u32).to_be_bytes());
    let pack = |bits: &[u8]| bits.iter().enumerate().map(|(index, bit)| (bit & 1) << (7 - index)).sum::<u8>();
    out.extend(bits.chunks(8).map(pack));
}
