//! Places in a table and in a log.

use crate::io::{invalid_syntax, trim};
use crate::{SqlResult, Type};

fn parenthesized(text: &str) -> Option<&str> {
    trim(text).strip_prefix('(')?.strip_suffix(')')
}

pub(super) fn parse_tid(text: &str) -> SqlResult<Vec<u8>> {
    let parse = || {
        let (block, offset) = parenthesized(text)?.split_once(',')?;
        let (block, offset) = (crate::io::parse_oid(block).ok()?, trim(offset).parse::<u16>().ok()?);
        Some([&block.to_be_bytes()[..], &offset.to_be_bytes()].concat())
    };
    parse().ok_or_else(|| invalid_syntax(Type::Tid, text))
}

pub(super) fn parse_lsn(text: &str) -> SqlResult<Vec<u8>> {
    let half = |digits: &str| u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
    let halves = text.split_once('/').and_then(|(high, low)| Some([half(high)?, half(low)?]));
    halves.map(|halves| halves.map(u32::to_be_bytes).concat()).ok_or_else(|| invalid_syntax(Type::PgLsn, text))
}
