//! Reads JSON text: to check it, to find its parts, or to make a `jsonb` of it.

use std::borrow::Cow;
use std::str::FromStr;

use super::{ARRAY, FALSE, HEIGHT_MAX, Jsonb, NULL, OBJECT, STRING, TRUE, write_container, write_leaf, write_number};
use crate::{SqlError, SqlResult, sql_error};

fn invalid(detail: impl Into<String>) -> SqlError {
    sql_error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").detail(detail)
}

struct Parser<'a> {
    rest: &'a str,
    depth: u16,
}

impl<'a> Parser<'a> {
    fn document<T>(text: &'a str, read: impl FnOnce(&mut Parser<'a>) -> SqlResult<T>) -> SqlResult<T> {
        let mut parser = Parser { rest: text, depth: 0 };
        let result = read(&mut parser)?;
        if parser.peek().is_some() { Err(parser.expected("end of input")) } else { Ok(result) }
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest.bytes().next()
    }

    fn take(&mut self, wanted: u8) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.advance(is_next.into());
        is_next
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    fn expected(&mut self, what: &str) -> SqlError {
        match self.rest.chars().next() {
            Some(found) => invalid(format!("Expected {what}, but found \"{found}\".")),
            None => invalid("The input string ended unexpectedly."),
        }
    }

    /// A string, with its quotes and escapes.
    fn string(&mut self) -> SqlResult<&'a str> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("string"));
        }
        let (bytes, mut end) = (self.rest.as_bytes(), 1);
        loop {
            end += match bytes[end..] {
                [b'"', ..] => return Ok(self.advance(end + 1)),
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [b'\\', escaped, ..] if b"\"\\/bfnrt".contains(&escaped) => 2,
                [b'\\', _, ..] => return Err(invalid("An escape sequence is invalid.")),
                [control @ ..b' ', ..] => {
                    return Err(invalid(format!("Character with value {control:#04x} must be escaped.")));
                }
                [_, ..] => 1,
                [] => return Err(invalid("The input string ended unexpectedly.")),
            };
        }
    }

    /// The text of a value that is neither an array nor an object.
    fn scalar(&mut self) -> SqlResult<&'a str> {
        if self.peek() == Some(b'"') {
            return self.string();
        }
        let length = self.rest.find(|c: char| !c.is_alphanumeric() && !"+-._".contains(c)).unwrap_or(self.rest.len());
        match self.advance(length) {
            "" => Err(self.expected("JSON value")),
            token if matches!(token, "null" | "true" | "false") || is_number(token) => Ok(token),
            token => Err(invalid(format!("Token \"{token}\" is invalid."))),
        }
    }

    /// Calls `read` at each value of the array or object that comes next, with its key if it has one.
    fn container(&mut self, mut read: impl FnMut(&mut Self, Option<&'a str>) -> SqlResult<()>) -> SqlResult<()> {
        let (close, after_value) =
            if self.advance(1) == "{" { (b'}', "\",\" or \"}\"") } else { (b']', "\",\" or \"]\"") };
        self.depth += 1;
        if self.depth > HEIGHT_MAX {
            return Err(SqlError::too_deep());
        }
        let mut is_first = true;
        while !self.take(close) {
            if !std::mem::take(&mut is_first) && !self.take(b',') {
                return Err(self.expected(after_value));
            }
            let key = (close == b'}').then(|| self.string()).transpose()?;
            if key.is_some() && !self.take(b':') {
                return Err(self.expected("\":\""));
            }
            read(self, key)?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// The text of the next value.
    fn skip(&mut self) -> SqlResult<&'a str> {
        let (Some(b'[' | b'{'), start) = (self.peek(), self.rest) else { return self.scalar() };
        self.container(|parser, _| parser.skip().map(drop))?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn build(&mut self, out: &mut Vec<u8>) -> SqlResult<()> {
        if let Some(open @ (b'[' | b'{')) = self.peek() {
            return write_container(if open == b'{' { OBJECT } else { ARRAY }, out, |out| {
                self.container(|parser, key| {
                    if let Some(key) = key {
                        write_leaf(STRING, unquote(key)?.as_bytes(), out);
                    }
                    parser.build(out)
                })
            });
        }
        match self.scalar()? {
            "null" => out.push(NULL),
            "false" => out.push(FALSE),
            "true" => out.push(TRUE),
            string if string.starts_with('"') => write_leaf(STRING, unquote(string)?.as_bytes(), out),
            number => write_number(number.parse()?, out),
        }
        Ok(())
    }
}

fn is_number(token: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = token.split_once(['e', 'E']).unwrap_or((token, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let (whole, exponent) =
        (whole.strip_prefix('-').unwrap_or(whole), exponent.strip_prefix(['+', '-']).unwrap_or(exponent));
    [whole, fraction, exponent].into_iter().all(is_digits) && (whole == "0" || !whole.starts_with('0'))
}

/// What a valid JSON string, given with its quotes, stands for.
pub fn unquote(quoted: &str) -> SqlResult<Cow<'_, str>> {
    let mut rest = &quoted[1..quoted.len() - 1];
    if !rest.contains('\\') {
        return Ok(rest.into());
    }
    let mut text = String::new();
    while let Some(escape) = rest.find('\\') {
        text += &rest[..escape];
        rest = &rest[escape..];
        // A character may take two escapes, so a whole run of them is decoded together.
        let mut units = Vec::new();
        while let Some(after) = rest.strip_prefix('\\') {
            let (unit, length) = match "bfnrt".find(&after[..1]) {
                _ if after.starts_with('u') => (u16::from_str_radix(&after[1..5], 16).unwrap_or_default(), 5),
                Some(letter) => (b"\x08\x0c\n\r\t"[letter].into(), 1),
                None => (after.as_bytes()[0].into(), 1),
            };
            units.push(unit);
            rest = &after[length..];
        }
        if units.contains(&0) {
            return Err(sql_error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
                .detail("\\u0000 cannot be converted to text."));
        }
        text += &String::from_utf16(&units).map_err(|_| invalid("A Unicode surrogate must be one of a pair."))?;
    }
    Ok((text + rest).into())
}

pub(crate) fn validate(text: &str) -> SqlResult<()> {
    Parser::document(text, Parser::skip).map(drop)
}

/// The top level of a JSON text. Each value is given as it was written.
pub enum Members<'a> {
    Scalar(&'a str),
    Array(Vec<&'a str>),
    Object(Vec<(Cow<'a, str>, &'a str)>),
}

pub fn members(text: &str) -> SqlResult<Members<'_>> {
    Parser::document(text, |parser| {
        let Some(open @ (b'[' | b'{')) = parser.peek() else { return parser.scalar().map(Members::Scalar) };
        let (mut elements, mut entries) = (Vec::new(), Vec::new());
        parser.container(|parser, key| {
            match key {
                Some(key) => entries.push((unquote(key)?, parser.skip()?)),
                None => elements.push(parser.skip()?),
            }
            Ok(())
        })?;
        Ok(if open == b'{' { Members::Object(entries) } else { Members::Array(elements) })
    })
}

impl FromStr for Jsonb {
    type Err = SqlError;

    fn from_str(text: &str) -> SqlResult<Jsonb> {
        let mut out = Vec::with_capacity(text.len());
        Parser::document(text, |parser| parser.build(&mut out))?;
        Ok(Jsonb(out.into()))
    }
}
