//! Cuts date, time and interval input into fields, by their punctuation alone.

use smallvec::SmallVec;

use super::{HOUR, MINUTE, SECOND};
use crate::{SqlError, Type, sql_error};

const FIELDS_MAX: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field<'a> {
    /// `20010203`, `1.5` or `.5`.
    Number(&'a str),
    /// `04:05:06.7`.
    Clock(&'a str),
    /// Parts joined by punctuation: `2001-02-03`, `feb-03-2001` or `europe/paris`.
    Joined(&'a str),
    /// A sign and what follows it: `-08:00` or `-infinity`.
    Signed {
        is_negative: bool,
        text: &'a str,
    },
    Word(&'a str),
}

/// Why input was refused.
#[derive(Debug)]
pub(super) enum Problem {
    Syntax,
    FieldRange,
    /// A month or day is out of range, which another field order might mend.
    MonthOrDayRange,
    Range,
    OffsetRange,
    UnknownZone(String),
}

pub(super) type Parsed<T> = Result<T, Problem>;

impl Problem {
    pub(super) fn into_error(self, ty: Type, text: &str) -> SqlError {
        let name = ty.sql_name().trim_end_matches(" without time zone");
        let field_range = || sql_error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"");
        match self {
            Problem::Syntax => sql_error!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {name}: \"{text}\""),
            Problem::FieldRange if ty == Type::Interval => {
                sql_error!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{text}\"")
            }
            Problem::FieldRange => field_range(),
            Problem::MonthOrDayRange => field_range().hint("Perhaps you need a different \"DateStyle\" setting."),
            Problem::Range if ty == Type::Interval => ty.out_of_range(),
            Problem::Range => sql_error!(DATETIME_FIELD_OVERFLOW, "{}: \"{text}\"", ty.out_of_range().message),
            Problem::OffsetRange => {
                sql_error!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"")
            }
            Problem::UnknownZone(zone) => sql_error!(INVALID_PARAMETER_VALUE, "time zone \"{zone}\" not recognized"),
        }
    }
}

/// `text` must be in lower case. `is_keyword` tells the words that a digit may follow directly, as in `j2451187`.
pub(super) fn split(text: &str, is_keyword: fn(&str) -> bool) -> Parsed<SmallVec<[Field<'_>; 8]>> {
    let bytes = text.as_bytes();
    let at = |index: usize| bytes.get(index).copied().unwrap_or(0);
    let skip = |from: usize, keeps: &dyn Fn(u8) -> bool| from + bytes[from..].iter().take_while(|&&b| keeps(b)).count();
    let digits = |from| skip(from, &|byte| byte.is_ascii_digit());
    let letters = |from| skip(from, &|byte| byte.is_ascii_alphabetic());
    let (mut fields, mut start) = (SmallVec::new(), 0);
    while start < bytes.len() {
        let span = |end: usize| &text[start..end];
        let (field, end) = match bytes[start] {
            b'0'..=b'9' => match (digits(start), at(digits(start))) {
                (end, b':') => {
                    let end = skip(end, &|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
                    (Field::Clock(span(end)), end)
                }
                (end, b'.') if at(end + 1).is_ascii_digit() && at(digits(end + 1)) != b'.' => {
                    (Field::Number(span(digits(end + 1))), digits(end + 1))
                }
                (end, separator @ (b'-' | b'/' | b'.')) => {
                    let has_name = !at(end + 1).is_ascii_digit();
                    let is_part = |byte: u8| byte.is_ascii_digit() || has_name && byte.is_ascii_alphabetic();
                    let end = skip(end, &|byte| byte == separator || is_part(byte));
                    (Field::Joined(span(end)), end)
                }
                (end, _) => (Field::Number(span(end)), end),
            },
            b'.' => (Field::Number(span(digits(start + 1))), digits(start + 1)),
            b'a'..=b'z' => {
                let end = letters(start);
                match at(end) {
                    b'+' | b'0'..=b'9' if is_keyword(span(end)) => (Field::Word(span(end)), end),
                    b'+' | b'0'..=b'9' | b'-' | b'/' | b'.' => {
                        let end = skip(end, &|byte| byte.is_ascii_alphanumeric() || b"+-/_.:".contains(&byte));
                        (Field::Joined(span(end)), end)
                    }
                    _ => (Field::Word(span(end)), end),
                }
            }
            sign @ (b'+' | b'-') => {
                let from = skip(start + 1, &|byte| byte.is_ascii_whitespace());
                let end = match at(from) {
                    b'0'..=b'9' => skip(from, &|byte| matches!(byte, b'0'..=b'9' | b':' | b'.' | b'-')),
                    b'a'..=b'z' => letters(from),
                    _ => return Err(Problem::Syntax),
                };
                (Field::Signed { is_negative: sign == b'-', text: &text[from..end] }, end)
            }
            byte if byte.is_ascii_whitespace() || byte.is_ascii_punctuation() => {
                start += 1;
                continue;
            }
            _ => return Err(Problem::Syntax),
        };
        if fields.len() == FIELDS_MAX {
            return Err(Problem::Syntax);
        }
        fields.push(field);
        start = end;
    }
    Ok(fields)
}

/// Reads digits and nothing else.
pub(super) fn whole_number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Problem::Syntax);
    }
    text.parse().map_err(|_| Problem::FieldRange)
}

/// Splits `1.5` into its whole digits and the value of its fraction.
pub(super) fn split_fraction(text: &str) -> Parsed<(&str, f64)> {
    match text.find('.').map(|point| text.split_at(point)) {
        None => Ok((text, 0.0)),
        Some((whole, ".")) => Ok((whole, 0.0)),
        Some((whole, fraction)) => Ok((whole, fraction.parse().map_err(|_| Problem::Syntax)?)),
    }
}

pub(super) fn fraction_micros(fraction: f64, unit: i64) -> i64 {
    (fraction * unit as f64).round_ties_even() as i64
}

/// Reads `h:m:s.f` or `h:m` as microseconds. Two parts are minutes and seconds if `is_minutes` or with a fraction.
pub(super) fn clock(text: &str, is_minutes: bool) -> Parsed<i64> {
    let (whole, fraction) = split_fraction(text)?;
    let mut parts = whole.split(':').map(|part| if part.is_empty() { Ok(0) } else { whole_number::<i64>(part) });
    let mut next = || parts.next().transpose();
    let (hours, minutes, seconds) = match (next()?, next()?, next()?, next()?) {
        (Some(hours), Some(minutes), Some(seconds), None) => (hours, minutes, seconds),
        (Some(minutes), Some(seconds), None, _) if is_minutes || whole.len() < text.len() => (0, minutes, seconds),
        (Some(hours), Some(minutes), None, _) => (hours, minutes, 0),
        _ => return Err(Problem::Syntax),
    };
    if minutes > 59 || seconds > 60 {
        return Err(Problem::FieldRange);
    }
    let rest = minutes * MINUTE + seconds * SECOND + fraction_micros(fraction, SECOND);
    hours.checked_mul(HOUR).and_then(|micros| micros.checked_add(rest)).ok_or(Problem::FieldRange)
}
