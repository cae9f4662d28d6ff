use crate::io::{invalid_syntax, trim};
use crate::{SqlResult, Type, parse_hex, sql_error, write_hex};

pub(super) fn parse(text: &str) -> SqlResult<Vec<u8>> {
    let invalid = || invalid_syntax(Type::MacAddr, text);
    let separator = text.chars().find(|c| ":-.".contains(*c)).unwrap_or(':');
    let groups: Vec<_> = trim(text).split(separator).collect();
    match (groups.len(), separator) {
        (6, ':' | '-') => {
            let too_large =
                |_| sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "invalid octet value in \"macaddr\" value: \"{text}\"");
            let octet = |group: &&str| u32::from_str_radix(group, 16).map_err(|_| invalid());
            groups.iter().map(|group| u8::try_from(octet(group)?).map_err(too_large)).collect()
        }
        (count @ 1, _) | (count @ 2, ':' | '-') | (count @ 3, '.' | '-')
            if groups.iter().all(|group| group.len() == 12 / count) =>
        {
            parse_hex(&groups.concat()).ok().filter(|bytes| bytes.len() == 6).ok_or_else(invalid)
        }
        _ => Err(invalid()),
    }
}

/// Six bytes are widened by `ff:fe` in the middle.
pub(super) fn parse_wide(text: &str) -> SqlResult<Vec<u8>> {
    let separator = text.chars().find(|c| ":-.".contains(*c)).unwrap_or(':');
    let group = |group: &str| parse_hex(group).ok().filter(|bytes| !group.is_empty() && 2 * bytes.len() == group.len());
    let groups = trim(text).split_terminator(separator).map(group).collect::<Option<Vec<_>>>();
    match groups.unwrap_or_default().concat() {
        bytes if bytes.len() == 6 => Ok([&bytes[..3], &[0xff, 0xfe], &bytes[3..]].concat()),
        bytes if bytes.len() == 8 => Ok(bytes),
        _ => Err(invalid_syntax(Type::MacAddr8, text)),
    }
}

pub(super) fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        out.extend((index > 0).then_some(b':'));
        write_hex(&[*byte], out);
    }
}
