//! `money` as the C locale writes it: `-$1,234.56`.

use super::{invalid_syntax, is_space, write_formatted};
use crate::{SqlResult, Type, sql_error};

/// Gives cents.
pub(super) fn parse(text: &str) -> SqlResult<i64> {
    let is_decoration = |c: char| is_space(c) || c == '$';
    let rest = text.trim_start_matches(is_decoration);
    let is_negative = rest.starts_with(['-', '(']);
    let rest = rest.strip_prefix(['-', '(', '+']).unwrap_or(rest).trim_start_matches(is_decoration);
    let (number, after) = rest.split_at(rest.find(|c| !matches!(c, '0'..='9' | ',' | '.')).unwrap_or(rest.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || !after.chars().all(|c| is_decoration(c) || "+-)".contains(c)) {
        return Err(invalid_syntax(Type::Money, text));
    }
    let fraction = fraction.bytes().filter(u8::is_ascii_digit).chain(*b"000").take(3);
    let digits = whole.bytes().filter(u8::is_ascii_digit).chain(fraction);
    let mills = digits.fold(0i128, |number, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()));
    let cents = mills.saturating_add(5) / 10;
    i64::try_from(if is_negative || after.contains('-') { -cents } else { cents })
        .map_err(|_| sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type money"))
}

pub(super) fn write_text(cents: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(if cents < 0 { b"-$" } else { b"$" });
    let whole = (cents.unsigned_abs() / 100).to_string();
    for (index, digit) in whole.bytes().enumerate() {
        out.extend((index > 0 && (whole.len() - index).is_multiple_of(3)).then_some(b','));
        out.push(digit);
    }
    write_formatted(out, format_args!(".{:02}", cents.unsigned_abs() % 100));
}
