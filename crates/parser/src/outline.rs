//! Tells a text's constants from its other tokens, without allocating and whether or not it is valid or complete.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use weft_types::{SqlResult, sql_error};

use crate::shape::{comment_end, is_word_byte, quoted_end, skip_while};

/// About what parsing and planning take for one token.
const BYTES_PER_TOKEN: usize = 1_024;

static TOKENS_MAX: AtomicUsize = AtomicUsize::new(usize::MAX);

/// From now on, a text whose trees would not fit in `memory_bytes` is refused.
pub fn limit_memory(memory_bytes: usize) {
    TOKENS_MAX.store(memory_bytes / BYTES_PER_TOKEN, Ordering::Relaxed);
}

pub(crate) fn check_size(sql: &str) -> SqlResult<()> {
    let limit = TOKENS_MAX.load(Ordering::Relaxed);
    if sql.len() > limit && tokens(sql).nth(limit).is_some() {
        return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "statement is too long")
            .detail(format!("With this node's memory, a query string can have at most {limit} tokens."))
            .hint("Pass long lists as array parameters, and load rows with COPY."));
    }
    Ok(())
}

/// The start of the text with `$n` in place of each constant, and no comments. It shows no value and no password.
pub fn without_constants(sql: &str, bytes_max: usize) -> String {
    let parameter = |(token, _): (Range<usize>, bool)| sql[token].strip_prefix('$')?.parse::<u16>().ok();
    let mut number = tokens(sql).take(bytes_max).filter_map(parameter).max().map_or(0, usize::from);
    let (mut outline, mut end) = (String::new(), 0);
    for (token, is_constant) in tokens(sql) {
        if outline.len() >= bytes_max {
            break;
        } else if token.start > end && !outline.is_empty() {
            outline.push(' ');
        }
        end = token.end;
        number += usize::from(is_constant);
        if is_constant { outline += &format!("${number}") } else { outline += &sql[token] }
    }
    outline.truncate(outline.floor_char_boundary(bytes_max));
    outline.trim_end_matches([';', ' ']).into()
}

/// Each with whether it is a constant. A quote or a comment that is left open runs to the end.
fn tokens(sql: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    let (bytes, mut at) = (sql.as_bytes(), 0);
    std::iter::from_fn(move || {
        loop {
            let start = skip_while(bytes, at, |byte| byte.is_ascii_whitespace());
            let (end, is_constant) = match bytes[start..] {
                [] => return None,
                [b'-', b'-', ..] | [b'/', b'*', ..] => (comment_end(bytes, start), None),
                [b'"', ..] => (quoted_end(bytes, start), Some(false)),
                [b'\'', ..] => (quoted_end(bytes, start), Some(true)),
                [b'e' | b'E', b'\'', ..] => (escaped_end(bytes, start + 2), Some(true)),
                [b'b' | b'B' | b'n' | b'N' | b'x' | b'X', b'\'', ..] => (quoted_end(bytes, start + 1), Some(true)),
                [b'$', ..] if let Some(tag) = dollar_tag(&sql[start..]) => {
                    (sql[start + tag.len()..].find(tag).map(|inside| start + inside + 2 * tag.len()), Some(true))
                }
                [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (
                    Some(skip_while(bytes, start, |byte| byte == b'.' || byte == b'_' || byte.is_ascii_alphanumeric())),
                    Some(true),
                ),
                [byte, ..] if is_word_byte(byte) => (Some(skip_while(bytes, start, is_word_byte)), Some(false)),
                _ => (Some(start + 1), Some(false)),
            };
            at = end.unwrap_or(bytes.len());
            if let Some(is_constant) = is_constant {
                return Some((start..at, is_constant));
            }
        }
    })
}

fn dollar_tag(sql: &str) -> Option<&str> {
    let end = skip_while(sql.as_bytes(), 1, |byte| byte != b'$' && is_word_byte(byte));
    (sql.as_bytes().get(end) == Some(&b'$') && !sql.as_bytes()[1].is_ascii_digit()).then(|| &sql[..=end])
}

/// A string that goes on in the next line is still an escape string there.
fn escaped_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'\'', b'\\', bytes.get(at..)?)?;
        let next =
            if bytes[at] == b'\\' { at + 1 } else { skip_while(bytes, at + 1, |byte| byte.is_ascii_whitespace()) };
        if bytes[at] == b'\'' && bytes.get(next) != Some(&b'\'') {
            return Some(at + 1);
        }
        at = next + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_constant_or_comment_is_left() {
        for (sql, outline) in [
            (
                "SELECT a1, \"b'\"\n  FROM t WHERE c = $2 AND d IN (1.5, 0xFF, 'it''s');",
                "SELECT a1, \"b'\" FROM t WHERE c = $2 AND d IN ($3, $4, $5)",
            ),
            ("ALTER ROLE r PASSWORD E'a\\'b' -- secret", "ALTER ROLE r PASSWORD $1"),
            ("DO $x$ $$ 'é $x$ /* a /* b */ c */ LANGUAGE l", "DO $1 LANGUAGE l"),
            ("SELECT x'1f', 'left open", "SELECT $1, $2"),
        ] {
            assert_eq!(without_constants(sql, 100), outline);
        }
        assert_eq!(without_constants("SELECT ééé", 10), "SELECT é");
    }
}
