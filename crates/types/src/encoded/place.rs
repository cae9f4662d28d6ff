//! Places: in a plane, in a table and in a log.

use crate::io::{invalid_syntax, trim};
use crate::{Encoding, SqlResult, SqlState, Style, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

fn parenthesized(text: &str) -> Option<&str> {
    trim(text).strip_prefix('(')?.strip_suffix(')')
}

impl Point {
    pub(super) fn parse(text: &str) -> SqlResult<Point> {
        let invalid = || invalid_syntax(Type::Point, text);
        let (x, y) = parenthesized(text).unwrap_or(text).split_once(',').ok_or_else(invalid)?;
        let coordinate = |text: &str| match Value::parse(Type::Float8, text, &Style::default()) {
            Err(error) if error.state == SqlState::INVALID_TEXT_REPRESENTATION => Err(invalid()),
            parsed => Ok(parsed?.as_f64().unwrap_or_default()),
        };
        Ok(Point { x: coordinate(x)?, y: coordinate(y)? })
    }

    pub fn from_bytes(bytes: &[u8]) -> Point {
        let mut coordinates = bytes.as_chunks().0.iter().map(|bytes| f64::from_be_bytes(*bytes));
        Point { x: coordinates.next().unwrap_or_default(), y: coordinates.next().unwrap_or_default() }
    }

    pub(super) fn write_text(self, style: &Style, out: &mut Vec<u8>) {
        for (before, coordinate) in [(b'(', self.x), (b',', self.y)] {
            out.push(before);
            Value::Float8(coordinate).write_text(style, out);
        }
        out.push(b')');
    }
}

impl From<Point> for Value {
    fn from(point: Point) -> Value {
        Encoding::Point.value([point.x.to_be_bytes(), point.y.to_be_bytes()].as_flattened())
    }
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
