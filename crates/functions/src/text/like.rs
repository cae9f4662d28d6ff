use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::Function;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    // A char(n) is matched with its padding, so it must not be cast to text.
    for ty in [Type::Text, Type::Bpchar] {
        let mut add = |name: &'static str, like: Function| {
            all.add(&[name.into()], Function { args: vec![ty, Type::Text], ..like })
        };
        add("~~", function!(vector (text: &str, pattern: &str) -> bool = like(text, pattern)?));
        add("!~~", function!(vector (text: &str, pattern: &str) -> bool = !like(text, pattern)?));
        add("~~*", function!(vector (text: &str, pattern: &str) -> bool = like_any_case(text, pattern)?));
        add("!~~*", function!(vector (text: &str, pattern: &str) -> bool = !like_any_case(text, pattern)?));
    }
    declare! { all;
        scalar ["~~"] (bytes: &[u8], pattern: &[u8]) -> bool = matches(bytes, pattern, |_| 1)?;
        scalar ["!~~"] (bytes: &[u8], pattern: &[u8]) -> bool = !matches(bytes, pattern, |_| 1)?;
        scalar ["like_escape"] (pattern: &str, escape: &str) -> String =
            with_backslashes(pattern, escape_character(escape)?);
        scalar ["like_escape"] (pattern: &[u8], escape: &[u8]) -> Vec<u8> = {
            let widen = |bytes: &[u8]| bytes.iter().map(|&byte| char::from(byte)).collect::<String>();
            with_backslashes(&widen(pattern), escape_character(&widen(escape))?).chars().map(|c| c as u8).collect()
        };
        scalar ["like"] (text: &str, pattern: &str) -> bool = like(text, pattern)?;
        scalar ["notlike"] (text: &str, pattern: &str) -> bool = !like(text, pattern)?;
    }
}

pub(crate) fn like(text: &str, pattern: &str) -> SqlResult<bool> {
    matches(text.as_bytes(), pattern.as_bytes(), |first| first.leading_ones().max(1) as usize)
}

fn like_any_case(text: &str, pattern: &str) -> SqlResult<bool> {
    like(&text.to_ascii_lowercase(), &pattern.to_ascii_lowercase())
}

/// `width` gives the length of a character from its first byte. Only the last `%` ever needs to take more, so the
/// time is at most the product of the lengths.
fn matches(mut text: &[u8], mut pattern: &[u8], width: impl Fn(u8) -> usize) -> SqlResult<bool> {
    let mut retry = None;
    loop {
        match (pattern, text) {
            ([b'%'], _) | ([], []) => return Ok(true),
            ([b'%', rest @ ..], _) => {
                // Nothing before the next literal byte can start a match.
                let literal = rest.first().filter(|byte| !b"%_\\".contains(byte));
                let Some(skipped) = literal.map_or(Some(0), |&byte| memchr::memchr(byte, text)) else {
                    return Ok(false);
                };
                text = &text[skipped..];
                (retry, pattern) = (Some((pattern, text)), rest);
            }
            (_, []) => return Ok(false),
            ([b'\\'], _) => return Err(trailing_escape()),
            ([b'_', rest @ ..], [first, ..]) => (pattern, text) = (rest, &text[width(*first)..]),
            ([b'\\', wanted, rest @ ..] | [wanted @ (..b'\\' | b']'..), rest @ ..], [first, after @ ..])
                if wanted == first =>
            {
                (pattern, text) = (rest, after);
            }
            _ => match retry {
                Some((from_percent, tried @ [first, ..])) => (pattern, text) = (from_percent, &tried[width(*first)..]),
                _ => return Ok(false),
            },
        }
    }
}

fn trailing_escape() -> SqlError {
    sql_error!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character")
}

/// The character of an ESCAPE clause.
pub(super) fn escape_character(escape: &str) -> SqlResult<Option<char>> {
    if escape.chars().count() > 1 {
        return Err(sql_error!(INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .hint("Escape string must be empty or one character."));
    }
    Ok(escape.chars().next())
}

/// Rewrites a pattern so that its escape character is the backslash.
fn with_backslashes(pattern: &str, escape: Option<char>) -> String {
    let (mut rewritten, mut chars) = (String::new(), pattern.chars());
    while let Some(next) = chars.next() {
        if Some(next) == escape || next == '\\' {
            rewritten.push('\\');
        }
        rewritten.extend(if Some(next) == escape { chars.next() } else { Some(next) });
    }
    rewritten
}
