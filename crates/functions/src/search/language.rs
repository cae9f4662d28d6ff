//! The dictionaries, and which of them each kind of token goes to.

use std::sync::LazyLock;

use foldhash::HashSet;
use rust_stemmers::{Algorithm, Stemmer};
use weft_types::search::{LEXEME_BYTES_MAX, Language};

use super::tokens::{Kind, tokens};

/// A longer word is only put in lower case.
const STEMMED_BYTES_MAX: usize = 1000;

/// The stop words of PostgreSQL's English dictionary.
static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "a about above after again against all am an and any are as at be because been before being below between both \
     but by can did do does doing don down during each few for from further had has have having he her here hers \
     herself him himself his how i if in into is it its itself just me more most my myself no nor not now of off on \
     once only or other our ours ourselves out over own s same she should so some such t than that the their theirs \
     them themselves then there these they this those through to too under until up very was we were what when where \
     which while who whom why will with you your yours yourself yourselves"
        .split(' ')
        .collect()
});

/// `None` for a token that is not searched, and takes no position.
pub(super) fn dictionary_for(language: Language, kind: Kind) -> Option<Language> {
    match kind {
        Kind::Blank | Kind::Tag | Kind::Protocol | Kind::Entity => None,
        Kind::AsciiWord | Kind::Word | Kind::AsciiCompound | Kind::Compound | Kind::AsciiPart | Kind::Part => {
            Some(language)
        }
        _ => Some(Language::Simple),
    }
}

/// `None` for a stop word.
pub(super) fn lexeme(dictionary: Language, token: &str) -> Option<String> {
    let word = token.to_ascii_lowercase();
    match dictionary {
        _ if word.is_empty() => None,
        Language::English if STOP_WORDS.contains(&*word) => None,
        Language::English if word.len() <= STEMMED_BYTES_MAX => Some(english_stem(&word)),
        _ => Some(word),
    }
}

fn english_stem(word: &str) -> String {
    let stem = Stemmer::create(Algorithm::English).stem(word);
    // PostgreSQL 18 has one rule that is newer than the stemmer's: "added", "egging" and "offed" keep their double.
    match (stem.as_bytes(), word.as_bytes()) {
        ([b'a' | b'e' | b'o', last], [_, _, third, ..]) if last == third && b"bdfgmnprt".contains(last) => {
            word[..3].into()
        }
        _ => stem.into_owned(),
    }
}

pub(super) struct Word<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// That of the last token so far that takes one.
    pub position: usize,
    pub lexeme: Option<String>,
}

/// Every token of a text, but those that are too long to be a lexeme.
pub(super) fn words(language: Language, text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut position = 0;
    tokens(text).into_iter().filter(|token| token.1.len() <= LEXEME_BYTES_MAX).map(move |(kind, text)| {
        let dictionary = dictionary_for(language, kind);
        position += usize::from(dictionary.is_some());
        Word { kind, text, position, lexeme: dictionary.and_then(|dictionary| lexeme(dictionary, text)) }
    })
}
