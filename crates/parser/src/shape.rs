//! Lifts the literals out of a statement without parsing it, so that texts which differ only in them share a plan.
//!
//! Texts with equal keys have the same tokens apart from their literals, and those are of the same kinds. Whatever is
//! rare and hard to scan (escape strings, dollar quotes, continued strings, odd numbers) is left to the parser.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LiteralKind {
    Int4,
    Int8,
    Numeric,
    String,
}

impl LiteralKind {
    /// The type that PostgreSQL gives a decimal number.
    #[inline]
    pub fn of_number(text: &str) -> LiteralKind {
        match text.parse::<i64>().map(i32::try_from) {
            Ok(Ok(_)) => LiteralKind::Int4,
            Ok(Err(_)) => LiteralKind::Int8,
            Err(_) => LiteralKind::Numeric,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Literal<'a> {
    pub kind: LiteralKind,
    /// A number's token, which has no sign, or a string's value.
    pub text: Cow<'a, str>,
    pub location: u32,
    /// Where the token before is, if that is `-`. The grammar may fold it into the constant.
    pub minus: Option<u32>,
}

/// The key and literals of the text that was last scanned. Its buffers serve the next one.
#[derive(Default)]
pub struct Shape {
    key: Vec<u8>,
    tokens: Vec<(LiteralKind, Range<usize>, Option<u32>)>,
}

const FIRST_WORDS: [&str; 12] =
    ["select", "update", "insert", "delete", "begin", "commit", "end", "with", "values", "table", "start", "rollback"];

pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || byte >= 0x80
}

pub(crate) fn skip_while(bytes: &[u8], start: usize, accept: impl Fn(u8) -> bool) -> usize {
    bytes[start..].iter().position(|&byte| !accept(byte)).map_or(bytes.len(), |length| start + length)
}

impl Shape {
    /// Whether the text is one query, DML statement or transaction command that this pass can read.
    pub fn scan(&mut self, sql: &str) -> bool {
        self.key.clear();
        self.tokens.clear();
        // NUL marks the literals in the key.
        memchr::memchr(0, sql.as_bytes()).is_none() && self.scan_tokens(sql).is_some()
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// `sql` is the text that was last scanned.
    #[inline]
    pub fn literals<'a>(&self, sql: &'a str) -> SmallVec<[Literal<'a>; 8]> {
        let literals = self.tokens.iter().map(|(kind, range, minus)| {
            let mut text = Cow::Borrowed(&sql[range.clone()]);
            if *kind == LiteralKind::String {
                let inside = &sql[range.start + 1..range.end - 1];
                text = if inside.contains('\'') { inside.replace("''", "'").into() } else { inside.into() };
            }
            Literal { kind: *kind, text, location: range.start as u32, minus: *minus }
        });
        literals.collect()
    }

    fn scan_tokens(&mut self, sql: &str) -> Option<()> {
        let bytes = sql.as_bytes();
        let (mut at, mut copied) = (0, 0);
        let mut previous: Option<usize> = None;
        while let Some(&byte) = bytes.get(at) {
            let (start, next) = (at, bytes.get(at + 1).copied().unwrap_or(0));
            let previous_byte = previous.map(|offset| bytes[offset]);
            let mut literal = None;
            at = match byte {
                b' ' | b'\t'..=b'\r' => {
                    at += 1;
                    continue;
                }
                b'-' | b'/' if matches!((byte, next), (b'-', b'-') | (b'/', b'*')) => {
                    at = comment_end(bytes, at)?;
                    continue;
                }
                _ if previous_byte == Some(b';') => return None,
                b'\'' if previous_byte == Some(b'\'') => return None,
                b'\'' => {
                    literal = Some(LiteralKind::String);
                    quoted_end(bytes, at)?
                }
                b'"' => quoted_end(bytes, at)?,
                b'0'..=b'9' | b'.' if byte != b'.' || next.is_ascii_digit() => {
                    let end = number_end(bytes, at)?;
                    literal = Some(LiteralKind::of_number(&sql[at..end]));
                    end
                }
                b'$' if next.is_ascii_digit() => skip_while(bytes, at + 1, |byte| byte.is_ascii_digit()),
                b'$' => return None,
                // A letter before a quote makes another kind of string: E'', B'', X'', N'' or U&''.
                _ if byte.is_ascii_alphabetic() && (next == b'\'' || (next == b'&' && byte | 0x20 == b'u')) => {
                    return None;
                }
                _ if is_word_byte(byte) => skip_while(bytes, at, is_word_byte),
                _ => at + 1,
            };
            let token = &bytes[start..at];
            if previous.is_none() && byte != b'(' {
                FIRST_WORDS.iter().find(|word| token.eq_ignore_ascii_case(word.as_bytes()))?;
            }
            if let Some(kind) = literal {
                self.key.extend_from_slice(&bytes[copied..start]);
                self.key.extend_from_slice(&[0, kind as u8]);
                copied = at;
                let minus = previous.filter(|_| previous_byte == Some(b'-')).map(|offset| offset as u32);
                self.tokens.push((kind, start..at, minus));
            }
            previous = Some(start);
        }
        self.key.extend_from_slice(&bytes[copied..]);
        previous.map(drop)
    }
}

/// The end of a string or identifier in which the quote is doubled.
pub(crate) fn quoted_end(bytes: &[u8], start: usize) -> Option<usize> {
    let (quote, mut at) = (bytes[start], start);
    while bytes.get(at) == Some(&quote) {
        at += memchr::memchr(quote, &bytes[at + 1..])? + 2;
    }
    Some(at)
}

pub(crate) fn comment_end(bytes: &[u8], start: usize) -> Option<usize> {
    if bytes[start] == b'-' {
        return Some(skip_while(bytes, start, |byte| byte != b'\n' && byte != b'\r'));
    }
    let (mut at, mut depth) = (start + 2, 1);
    while depth > 0 {
        (at, depth) = match bytes.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |from| skip_while(bytes, from, |byte| byte.is_ascii_digit());
    let mut at = digits(start);
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1);
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        let exponent = at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-')));
        at = Some(digits(exponent)).filter(|&end| end > exponent)?;
    }
    bytes.get(at).is_none_or(|&byte| !is_word_byte(byte) && byte != b'.').then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ast::Token;

    fn key(sql: &str) -> Option<Vec<u8>> {
        let mut shape = Shape::default();
        shape.scan(sql).then(|| shape.key().to_vec())
    }

    #[test]
    fn keys_differ_in_everything_but_the_values_of_literals() {
        assert_eq!(key("SELECT a1 FROM t WHERE b = 12 + 'x';"), key("SELECT a1 FROM t WHERE b = 7 + 'it''s';"));
        let texts = ["select 1", "select 3000000000", "select 1.0", "select '1'", "select -1", "select \"1\""];
        let keys: std::collections::HashSet<_> = texts.iter().map(|sql| key(sql).unwrap()).collect();
        assert_eq!(keys.len(), texts.len());
    }

    #[test]
    fn hard_texts_are_left_to_the_parser() {
        let texts = ["", "drop table t", "select 1; select 2", "select E'\\''", "select $$1$$", "select 'a'\n'b'"];
        for sql in texts.into_iter().chain(["select 0x1f", "select 1e", "select 'a", "select /* 1", "select \0"]) {
            assert_eq!(key(sql), None, "{sql}");
        }
    }

    #[test]
    fn literals_are_those_that_postgresql_scans() {
        let pieces =
            ["1", "23.5", ".5e-3", "'a''b'", "''", "\"c'1\"", "x1", "$2", "-", "--", "\n", "/*", "*/", " ", "e"];
        let mut shape = Shape::default();
        for mut choice in 0..pieces.len().pow(4) {
            let mut sql = String::from("select ");
            for _ in 0..4 {
                sql += pieces[choice % pieces.len()];
                choice /= pieces.len();
            }
            // A text that does not scan has no plan, and neither has any text with its key.
            let (true, Ok(tokens)) = (shape.scan(&sql), pg_query::scan_tokens(&sql)) else { continue };
            let constants =
                tokens.iter().filter(|t| matches!(t.token(), Token::Iconst | Token::Fconst | Token::Sconst));
            let expected: Vec<_> = constants.map(|token| token.start as usize..token.end as usize).collect();
            assert_eq!(shape.tokens.iter().map(|token| token.1.clone()).collect::<Vec<_>>(), expected, "{sql:?}");
        }
    }

    #[test]
    fn literals_carry_their_value_and_sign() {
        let (mut shape, sql) = (Shape::default(), "select 'it''s', - 5");
        assert!(shape.scan(sql));
        let literals = shape.literals(sql);
        assert_eq!((&*literals[0].text, literals[0].location, literals[0].minus), ("it's", 7, None));
        assert_eq!((&*literals[1].text, literals[1].location, literals[1].minus), ("5", 18, Some(16)));
    }
}
