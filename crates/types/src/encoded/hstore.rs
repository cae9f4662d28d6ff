//! The `hstore` extension's type: a map from strings to strings or NULL. It is held in its binary form on the wire: a
//! count, then each key and value with its length before it, shorter keys first.

use std::iter::Peekable;
use std::str::Chars;

use crate::{Encoding, SqlError, SqlResult, Value, sql_error, utf8};

#[derive(Clone, Default)]
pub struct Hstore(Vec<(String, Option<String>)>);

fn rank(key: &str) -> (usize, &str) {
    (key.len(), key)
}

/// Of pairs with the same key, the first is kept.
impl FromIterator<(String, Option<String>)> for Hstore {
    fn from_iter<I: IntoIterator<Item = (String, Option<String>)>>(pairs: I) -> Hstore {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by(|a, b| rank(&a.0).cmp(&rank(&b.0)));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Hstore(pairs)
    }
}

impl From<Hstore> for Value {
    fn from(map: Hstore) -> Value {
        let mut bytes = (map.0.len() as i32).to_be_bytes().to_vec();
        for text in map.0.iter().flat_map(|(key, value)| [Some(key), value.as_ref()]) {
            bytes.extend(text.map_or(-1, |text| text.len() as i32).to_be_bytes());
            bytes.extend_from_slice(text.map_or(&[], |text| text.as_bytes()));
        }
        Encoding::Hstore.value(&bytes)
    }
}

impl Hstore {
    pub fn pairs(self) -> std::vec::IntoIter<(String, Option<String>)> {
        self.0.into_iter()
    }

    /// `None` if the key is absent.
    pub fn get(&self, key: &str) -> Option<&Option<String>> {
        self.0.binary_search_by(|pair| rank(&pair.0).cmp(&rank(key))).ok().map(|at| &self.0[at].1)
    }

    /// `None` if the bytes are not of the binary form.
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Hstore> {
        fn number(bytes: &mut &[u8]) -> Option<i32> {
            Some(i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
        }
        fn string(bytes: &mut &[u8]) -> Option<Option<String>> {
            let Ok(length) = usize::try_from(number(bytes)?) else { return Some(None) };
            Some(Some(utf8(bytes.split_off(..length)?).ok()?.into()))
        }
        let count = u32::try_from(number(&mut bytes)?).ok()?;
        let map = (0..count).map(|_| Some((string(&mut bytes)??, string(&mut bytes)?))).collect::<Option<_>>()?;
        bytes.is_empty().then_some(map)
    }

    pub(super) fn parse(text: &str) -> SqlResult<Hstore> {
        let (mut rest, mut pairs) = (text.chars().peekable(), Vec::new());
        let fault = |rest: Peekable<Chars>| syntax_error(text, rest.map(char::len_utf8).sum());
        while skip_spaces(&mut rest) {
            let Some((key, _)) = word(&mut rest, '=') else { return Err(fault(rest)) };
            skip_spaces(&mut rest);
            let has_arrow = "=>".chars().all(|expected| rest.next_if_eq(&expected).is_some());
            let Some((value, is_quoted)) = has_arrow.then(|| word(&mut rest, ',')).flatten() else {
                return Err(fault(rest));
            };
            pairs.push((key, Some(value).filter(|value| is_quoted || !value.eq_ignore_ascii_case("null"))));
            if skip_spaces(&mut rest) && rest.next_if_eq(&',').is_none() {
                return Err(fault(rest));
            }
        }
        Ok(pairs.into_iter().collect())
    }

    pub(super) fn write_text(&self, out: &mut Vec<u8>) {
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let pair = |(key, value): &(String, Option<String>)| {
            format!("{}=>{}", quoted(key), value.as_deref().map_or("NULL".into(), quoted))
        };
        out.extend(Vec::from_iter(self.0.iter().map(pair)).join(", ").bytes());
    }
}

fn syntax_error(text: &str, unread_bytes: usize) -> SqlError {
    let position = text.len() - unread_bytes;
    match text[position..].chars().next() {
        Some(near) => sql_error!(SYNTAX_ERROR, "syntax error in hstore, near \"{near}\" at position {position}"),
        None => sql_error!(SYNTAX_ERROR, "syntax error in hstore: unexpected end of string"),
    }
}

/// Tells whether anything follows them.
fn skip_spaces(rest: &mut Peekable<Chars>) -> bool {
    while rest.next_if(char::is_ascii_whitespace).is_some() {}
    rest.peek().is_some()
}

/// A key or a value, and whether it was quoted. An unquoted one ends at a space or at `end`.
fn word(rest: &mut Peekable<Chars>, end: char) -> Option<(String, bool)> {
    skip_spaces(rest);
    let (is_quoted, mut word) = (rest.next_if_eq(&'"').is_some(), String::new());
    let belongs = |next: &char| if is_quoted { *next != '"' } else { *next != end && !next.is_ascii_whitespace() };
    while let Some(next) = rest.next_if(belongs) {
        word.push(if next == '\\' { rest.next()? } else { next });
    }
    let is_whole = if is_quoted { rest.next().is_some() } else { !word.is_empty() };
    is_whole.then_some((word, is_quoted))
}
