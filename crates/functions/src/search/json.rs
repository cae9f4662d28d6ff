//! Search in the strings of a JSON document. Both JSON types are taken by their text.

use weft_types::json::{Contents, Node, unquote, write_string};
use weft_types::search::Language;
use weft_types::{SqlResult, Value, sql_error};

use super::headline::Options;
use super::{Config, Tree, document_vector};
use crate::declare::{Output, TsVector};
use crate::json::Document;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare_for::<false>(all, "json_to_tsvector");
    declare_for::<true>(all, "jsonb_to_tsvector");
}

fn declare_for<const BINARY: bool>(all: &mut Declarations, filtered: &'static str) {
    declare! { all;
        scalar ["to_tsvector"] (config: Config, json: Document<BINARY>) -> TsVector<Value> =
            vector(config.language()?, json.into_value(), &[Piece::String])?;
        scalar [filtered] (config: Config, json: Document<BINARY>, filter: Node) -> TsVector<Value> =
            vector(config.language()?, json.into_value(), &wanted(filter)?)?;
        scalar ["ts_headline"] (config: Config, json: Document<BINARY>, query: Tree) -> Document<BINARY> =
            Document::new(headline(config.language()?, json.into_value(), &query, "")?)?;
        scalar ["ts_headline"] (config: Config, json: Document<BINARY>, query: Tree, options: &str) -> Document<BINARY> =
            Document::new(headline(config.language()?, json.into_value(), &query, options)?)?;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Key,
    String,
    Number,
    Boolean,
    Other,
}

/// The tokens of valid JSON.
fn pieces(mut text: &str) -> impl Iterator<Item = (Piece, &str)> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let (bytes, mut end) = (text.as_bytes(), 1);
        let piece = match bytes.first()? {
            b'"' => {
                while *bytes.get(end)? != b'"' {
                    end += 1 + usize::from(bytes[end] == b'\\');
                }
                end += 1;
                if text[end..].trim_ascii_start().starts_with(':') { Piece::Key } else { Piece::String }
            }
            b'{' | b'}' | b'[' | b']' | b',' | b':' => Piece::Other,
            first => {
                end = text.find(|next: char| ",]}".contains(next) || next.is_ascii_whitespace()).unwrap_or(text.len());
                match first {
                    b't' | b'f' => Piece::Boolean,
                    b'n' => Piece::Other,
                    _ => Piece::Number,
                }
            }
        };
        let token;
        (token, text) = text.split_at(end);
        Some((piece, token))
    })
}

fn wanted(filter: Node) -> SqlResult<Vec<Piece>> {
    let flags = match filter.contents() {
        Contents::Array(flags) => flags.collect(),
        Contents::Object(_) => {
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "wrong flag type, only arrays and scalars are allowed"));
        }
        _ => vec![filter],
    };
    let hint = "Possible values are: \"string\", \"numeric\", \"boolean\", \"key\", and \"all\".";
    let pieces = |flag: Node| match flag.as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("all") => Ok(vec![Piece::Key, Piece::String, Piece::Number, Piece::Boolean]),
        Some("key") => Ok(vec![Piece::Key]),
        Some("string") => Ok(vec![Piece::String]),
        Some("numeric") => Ok(vec![Piece::Number]),
        Some("boolean") => Ok(vec![Piece::Boolean]),
        Some(other) => Err(sql_error!(INVALID_PARAMETER_VALUE, "wrong flag in flag array: \"{other}\"").hint(hint)),
        None => Err(sql_error!(INVALID_PARAMETER_VALUE, "flag array element is not a string").hint(hint)),
    };
    Ok(flags.into_iter().map(pieces).collect::<SqlResult<Vec<_>>>()?.concat())
}

fn vector(language: Language, json: Value, wanted: &[Piece]) -> SqlResult<TsVector<Value>> {
    let text = json.to_string();
    let texts = pieces(&text).filter(|piece| wanted.contains(&piece.0));
    let texts = texts.map(|(_, token)| if token.starts_with('"') { unquote(token) } else { Ok(token.into()) });
    // The gap keeps a phrase from matching across two values.
    document_vector(language, texts.collect::<SqlResult<Vec<_>>>()?.iter().map(|text| &**text), 1).map(TsVector)
}

fn headline(language: Language, json: Value, query: &Tree, options: &str) -> SqlResult<Vec<u8>> {
    let (options, mut out) = (Options::parse(options)?, Vec::new());
    for (piece, token) in pieces(&json.to_string()) {
        match piece {
            Piece::String => write_string(&options.headline(language, &unquote(token)?, query.0.as_ref()), &mut out),
            _ => out.extend(token.bytes()),
        }
    }
    Ok(out)
}
