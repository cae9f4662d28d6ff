//! From text to a vector, and the functions that show the steps on the way.

use weft_types::search::{Language, Lexeme, Position, Weight};
use weft_types::{Array, RegKind, SqlResult, Value, sql_error};

use super::language::{dictionary_for, lexeme, words};
use super::tokens::{KINDS, tokens};
use super::{Config, default_language, language_of, reg};
use crate::declare::{Dictionaries, List, RegConfig, RegDictionary, TsVector};
use crate::registry::Declarations;

/// The OID of the only parser.
const PARSER: u32 = 3722;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["to_tsvector"] (config: Config, text: &str) -> TsVector<Value> = TsVector(document_vector(config.language()?, [text], 0)?);
        scalar ["get_current_ts_config"] () -> RegConfig<Value>, Stable cx = RegConfig(reg(RegKind::Config, default_language(cx)?));
        scalar ["ts_lexize"] (dictionary: RegDictionary<u32>, token: &str) -> List<String> =
            List(Vec::from_iter(lexeme(language_of(RegKind::Dictionary, *dictionary)?, token)));
        set ["ts_parse"] (parser: &str, text: &str) -> Parsed = parse(is_default(parser), text)?;
        set ["ts_parse"] (parser: u32, text: &str) -> Parsed = parse(parser == PARSER, text)?;
        set ["ts_token_type"] (parser: &str) -> TokenType = token_types(is_default(parser))?;
        set ["ts_token_type"] (parser: u32) -> TokenType = token_types(parser == PARSER)?;
        set ["ts_debug"] (config: Config, text: &str) -> Step = steps(config.language()?, text).into_iter().map(Ok);
    }
}

/// The vector of several texts, with `gap` positions left out after each that has a lexeme.
pub fn document_vector<'a>(
    language: Language,
    texts: impl IntoIterator<Item = &'a str>,
    gap: usize,
) -> SqlResult<Value> {
    let (mut lexemes, mut start) = (Vec::new(), 0);
    for text in texts {
        let (before, mut length) = (lexemes.len(), 0);
        for word in words(language, text) {
            length = word.position;
            let positions = || vec![Position::new(start + length, Weight::default())];
            lexemes.extend(word.lexeme.map(|word| Lexeme { word, positions: positions() }));
        }
        start += length + if lexemes.len() > before { gap } else { 0 };
    }
    weft_types::search::TsVector(lexemes).into_value()
}

fn is_default(parser: &str) -> bool {
    matches!(parser, "default" | "pg_catalog.default")
}

fn check_parser(exists: bool) -> SqlResult<()> {
    if exists { Ok(()) } else { Err(sql_error!(UNDEFINED_OBJECT, "text search parser does not exist")) }
}

columns!(Parsed { tokid: i32, token: String });
columns!(TokenType { tokid: i32, alias: &'static str, description: &'static str });
columns!(Step {
    alias: &'static str,
    description: &'static str,
    token: String,
    dictionaries: Dictionaries<Array>,
    dictionary: Option<RegDictionary<Value>>,
    lexemes: Option<List<String>>,
});

fn parse(parser_exists: bool, text: &str) -> SqlResult<std::vec::IntoIter<SqlResult<Parsed>>> {
    let rows = tokens(text).into_iter().map(|(kind, token)| Ok(Parsed { tokid: kind as i32 + 1, token: token.into() }));
    check_parser(parser_exists).map(|()| Vec::from_iter(rows).into_iter())
}

fn token_types(parser_exists: bool) -> SqlResult<impl Iterator<Item = SqlResult<TokenType>>> {
    let rows = KINDS.iter().zip(1..).map(|(&(alias, description), tokid)| Ok(TokenType { tokid, alias, description }));
    check_parser(parser_exists).map(|()| rows)
}

fn steps(language: Language, text: &str) -> Vec<Step> {
    let step = |word: super::language::Word| {
        let dictionary = dictionary_for(language, word.kind).map(|own| reg(RegKind::Dictionary, own));
        let (alias, description) = KINDS[word.kind as usize];
        Step {
            alias,
            description,
            token: word.text.into(),
            dictionaries: Dictionaries(Array::new(RegKind::Dictionary.ty(), Vec::from_iter(dictionary.clone()))),
            lexemes: dictionary.as_ref().map(|_| List(Vec::from_iter(word.lexeme))),
            dictionary: dictionary.map(RegDictionary),
        }
    };
    words(language, text).map(step).collect()
}
