//! Functions of text. Positions and lengths count characters.

use weft_types::{SqlResult, Value, quote_identifier, quote_literal, sql_error};

use super::{check_length, overlay_ends, substring_range};
use crate::cast::to_string;
use crate::declare::{List, NonArray, Padded};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["||", "textcat"] (a: &str, b: &str) -> String = concat(&[a, b])?;
        scalar ["||"] (a: NonArray<&Value>, b: &str) -> String, Stable cx = concat(&[&to_string(&a, cx), b])?;
        scalar ["||"] (a: &str, b: NonArray<&Value>) -> String, Stable cx = concat(&[a, &to_string(&b, cx)])?;
        vector ["length", "char_length", "character_length"] (text: &str) -> i32 = length(text);
        scalar ["length", "char_length", "character_length"] (text: Padded) -> i32 = length(text.0.unpadded());
        scalar ["octet_length"] (text: &str) -> i32 = text.len() as i32;
        scalar ["octet_length"] (text: Padded) -> i32 = text.0.len() as i32;
        scalar ["bit_length"] (text: &str) -> i32 = super::bytea::bit_length(text.as_bytes())?;
        scalar ["lower", "casefold"] (text: &str) -> String = text.to_ascii_lowercase();
        scalar ["upper"] (text: &str) -> String = text.to_ascii_uppercase();
        scalar ["initcap"] (text: &str) -> String = initcap(text);
        scalar ["ascii"] (text: &str) -> i32 = text.chars().next().map_or(0, |first| first as i32);
        scalar ["chr"] (code: i32) -> String = chr(code)?.into();
        scalar ["substring", "substr"] (text: &str, start: i32) -> &str = substring(text, start, None)?;
        scalar ["substring", "substr"] (text: &str, start: i32, count: i32) -> &str =
            substring(text, start, Some(count))?;
        scalar ["left"] (text: &str, count: i32) -> &str =
            split(text, if count < 0 { length(text) + count } else { count }).0;
        scalar ["right"] (text: &str, count: i32) -> &str =
            split(text, if count < 0 { count.saturating_neg() } else { length(text) - count }).1;
        scalar ["position", "strpos"] (text: &str, wanted: &str) -> i32 =
            text.find(wanted).map_or(0, |at| length(&text[..at]) + 1);
        vector ["^@", "starts_with"] (text: &str, prefix: &str) -> bool = text.starts_with(prefix);
        scalar ["overlay"] (text: &str, new: &str, start: i32) -> String = overlay(text, new, start, length(new))?;
        scalar ["overlay"] (text: &str, new: &str, start: i32, count: i32) -> String =
            overlay(text, new, start, count)?;
        scalar ["btrim"] (text: &str) -> &str = text.trim_matches(' ');
        scalar ["ltrim"] (text: &str) -> &str = text.trim_start_matches(' ');
        scalar ["rtrim"] (text: &str) -> &str = text.trim_end_matches(' ');
        scalar ["btrim"] (text: &str, set: &str) -> &str = text.trim_matches(|c| set.contains(c));
        scalar ["ltrim"] (text: &str, set: &str) -> &str = text.trim_start_matches(|c| set.contains(c));
        scalar ["rtrim"] (text: &str, set: &str) -> &str = text.trim_end_matches(|c| set.contains(c));
        scalar ["lpad"] (text: &str, width: i32) -> String = padding(text, width, " ")? + split(text, width).0;
        scalar ["lpad"] (text: &str, width: i32, fill: &str) -> String =
            padding(text, width, fill)? + split(text, width).0;
        scalar ["rpad"] (text: &str, width: i32) -> String =
            concat(&[split(text, width).0, &padding(text, width, " ")?])?;
        scalar ["rpad"] (text: &str, width: i32, fill: &str) -> String =
            concat(&[split(text, width).0, &padding(text, width, fill)?])?;
        scalar ["repeat"] (text: &str, count: i32) -> String = repeat(text, count.max(0) as usize)?;
        scalar ["reverse"] (text: &str) -> String = text.chars().rev().collect();
        scalar ["replace"] (text: &str, old: &str, new: &str) -> String = replace(text, old, new)?;
        scalar ["translate"] (text: &str, from: &str, to: &str) -> String = {
            let translate = |c| from.chars().position(|listed| listed == c).map_or(Some(c), |at| to.chars().nth(at));
            text.chars().filter_map(translate).collect()
        };
        scalar ["split_part"] (text: &str, separator: &str, field: i32) -> &str = split_part(text, separator, field)?;
        scalar ["string_to_array"] (text: &str, separator: Option<&str>) -> List<Option<String>> =
            List(fields(text, separator, None));
        scalar ["string_to_array"] (text: &str, separator: Option<&str>, null: Option<&str>) -> List<Option<String>> =
            List(fields(text, separator, null));
        set ["string_to_table"] (text: &str, separator: Option<&str>) -> Option<String> =
            fields(text, separator, None).into_iter().map(Ok);
        set ["string_to_table"] (text: &str, separator: Option<&str>, null: Option<&str>) -> Option<String> =
            fields(text, separator, null).into_iter().map(Ok);
        scalar ["quote_ident"] (name: &str) -> String = quote_identifier(name).into();
        scalar ["quote_literal"] (value: &Value) -> String, Stable cx = quote_literal(&to_string(value, cx));
        scalar ["quote_nullable"] (value: Option<&Value>) -> String, Stable cx =
            value.map_or_else(|| "NULL".into(), |value| quote_literal(&to_string(value, cx)));
    }
}

pub(super) fn length(text: &str) -> i32 {
    text.chars().count() as i32
}

fn concat(parts: &[&str]) -> SqlResult<String> {
    check_length(parts.iter().map(|part| part.len()).sum())?;
    Ok(parts.concat())
}

/// Splits after `count` characters, or at the nearer end.
pub(super) fn split(text: &str, count: i32) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count.max(0) as usize).map_or(text.len(), |(at, _)| at))
}

fn substring(text: &str, start: i32, count: Option<i32>) -> SqlResult<&str> {
    let range = substring_range(start, count)?;
    Ok(split(split(text, range.start as i32).1, range.len() as i32).0)
}

fn overlay(text: &str, new: &str, start: i32, count: i32) -> SqlResult<String> {
    let (kept, resumed) = overlay_ends(start, count)?;
    concat(&[split(text, kept as i32).0, new, split(text, resumed as i32).1])
}

fn padding(text: &str, width: i32, fill: &str) -> SqlResult<String> {
    let missing = width.saturating_sub(length(text)).max(0) as usize;
    check_length(missing * char::MAX.len_utf8())?;
    Ok(fill.chars().cycle().take(missing).collect())
}

fn repeat(text: &str, count: usize) -> SqlResult<String> {
    check_length(text.len() * count)?;
    Ok(text.repeat(count))
}

fn replace(text: &str, old: &str, new: &str) -> SqlResult<String> {
    if old.is_empty() {
        return Ok(text.into());
    }
    check_length(text.len() + text.matches(old).count() * new.len().saturating_sub(old.len()))?;
    Ok(text.replace(old, new))
}

fn initcap(text: &str) -> String {
    let capitalise = |in_word: &mut bool, c: char| {
        let was_in_word = std::mem::replace(in_word, c.is_ascii_alphanumeric());
        Some(if was_in_word { c.to_ascii_lowercase() } else { c.to_ascii_uppercase() })
    };
    text.chars().scan(false, capitalise).collect()
}

fn chr(code: i32) -> SqlResult<char> {
    match code {
        ..0 => Err(sql_error!(INVALID_PARAMETER_VALUE, "character number must be positive")),
        0 => Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted")),
        _ => char::from_u32(code as u32).ok_or_else(|| {
            let problem = if code > char::MAX as i32 { "too large" } else { "not valid" };
            sql_error!(PROGRAM_LIMIT_EXCEEDED, "requested character {problem} for encoding: {code}")
        }),
    }
}

fn split_part<'a>(text: &'a str, separator: &str, field: i32) -> SqlResult<&'a str> {
    let skipped = field.unsigned_abs() as usize;
    let index = match field {
        0 => return Err(sql_error!(INVALID_PARAMETER_VALUE, "field position must not be zero")),
        _ if separator.is_empty() => return Ok(if skipped == 1 { text } else { "" }),
        1.. => Some(skipped - 1),
        _ => text.split(separator).count().checked_sub(skipped),
    };
    Ok(index.and_then(|index| text.split(separator).nth(index)).unwrap_or_default())
}

/// With no separator, each character is a field.
fn fields(text: &str, separator: Option<&str>, null: Option<&str>) -> Vec<Option<String>> {
    let field = |field: &str| (Some(field) != null).then(|| field.into());
    match separator {
        _ if text.is_empty() => Vec::new(),
        None => text.split_inclusive(|_| true).map(field).collect(),
        Some("") => vec![field(text)],
        Some(separator) => text.split(separator).map(field).collect(),
    }
}
