//! The values of full-text search: documents reduced to lexemes, queries over them, and the names of configurations.
//!
//! A stored `tsvector` or `tsquery` is its binary form of the protocol.

mod query;
mod query_text;
mod scanner;
mod vector;

pub use query::{Connective, Partial, Query, Term};
pub use query_text::parse_query;
pub use vector::{Entry, Lexeme, Position, TsVector, Weight, entries};

use crate::{Oid, RegKind, SqlResult, sql_error};

pub const LEXEME_BYTES_MAX: usize = 2046;

/// A configuration, and the dictionary that it gives words to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Simple,
    English,
}

impl Language {
    pub const ALL: [Language; 2] = [Language::Simple, Language::English];

    /// The OID and the name of its configuration, or of its dictionary.
    pub fn identity(self, kind: RegKind) -> (Oid, &'static str) {
        match (self, kind) {
            (Language::Simple, RegKind::Dictionary) => (3765, "simple"),
            (Language::English, RegKind::Dictionary) => (14_504, "english_stem"),
            (Language::Simple, _) => (3748, "simple"),
            (Language::English, _) => (14_503, "english"),
        }
    }

    pub fn from_oid(kind: RegKind, oid: Oid) -> Option<Language> {
        Language::ALL.into_iter().find(|language| language.identity(kind).0 == oid)
    }

    pub fn named(kind: RegKind, text: &str) -> SqlResult<Language> {
        let name = text.trim().to_ascii_lowercase();
        let name = name.strip_prefix("pg_catalog.").unwrap_or(&name).trim_matches('"');
        let what = if kind == RegKind::Dictionary { "dictionary" } else { "configuration" };
        let found = Language::ALL.into_iter().find(|language| language.identity(kind).1 == name);
        found.ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "text search {what} \"{text}\" does not exist"))
    }
}

/// Takes a big-endian number off the front.
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Takes a string and the zero after it off the front.
fn take_word<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = memchr::memchr(0, bytes)?;
    Some(&bytes.split_off(..=length)?[..length])
}

fn write_quoted(word: &str, out: &mut String) {
    out.push('\'');
    for character in word.chars() {
        out.extend(matches!(character, '\'' | '\\').then_some(character));
        out.push(character);
    }
    out.push('\'');
}
