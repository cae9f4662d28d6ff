//! Functions that take a vector apart or change it.

use weft_types::search::{self, Lexeme, Position, Weight, entries};
use weft_types::{Array, SqlResult, Value, sql_error};

use crate::declare::{Chars, Encoded, List, Texts, TsVector};
use crate::registry::Declarations;

type Vector<'a> = TsVector<Encoded<'a>>;
type Made = TsVector<Value>;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["length"] (vector: Vector) -> i32 = entries(&vector).count() as i32;
        scalar ["strip"] (vector: Vector) -> Made = edited(&vector, |all| all.iter_mut().for_each(|own| own.positions.clear()))?;
        scalar ["setweight"] (vector: Vector, letter: u8) -> Made = weighted(&vector, letter, |_| true)?;
        scalar ["setweight"] (vector: Vector, letter: u8, words: Texts<&Array>) -> Made = weighted(&vector, letter, |word| lists(&words, word))?;
        scalar ["ts_delete"] (vector: Vector, word: &str) -> Made = edited(&vector, |all| all.retain(|own| own.word != word))?;
        scalar ["ts_delete"] (vector: Vector, words: Texts<&Array>) -> Made = edited(&vector, |all| all.retain(|own| !lists(&words, &own.word)))?;
        scalar ["ts_filter"] (vector: Vector, letters: Chars<&Array>) -> Made = filtered(&vector, &letters)?;
        scalar ["||", "tsvector_concat"] (first: Vector, second: Vector) -> Made = concatenated(&first, &second)?;
        scalar ["tsvector_to_array"] (vector: Vector) -> List<String> = List(lexemes(&vector).into_iter().map(|own| own.word).collect());
        scalar ["array_to_tsvector"] (words: Texts<&Array>) -> Made =
            TsVector(search::TsVector(words.values().iter().map(bare).collect::<SqlResult<_>>()?).into_value()?);
        set ["unnest"] (vector: Vector) -> Unnested = lexemes(&vector).into_iter().map(unnested).map(Ok);
    }
}

fn lexemes(vector: &[u8]) -> Vec<Lexeme> {
    search::TsVector::from_bytes(vector).0
}

fn edited(vector: &[u8], edit: impl FnOnce(&mut Vec<Lexeme>)) -> SqlResult<Made> {
    let mut lexemes = lexemes(vector);
    edit(&mut lexemes);
    search::TsVector(lexemes).into_value().map(TsVector)
}

fn lists(words: &Array, word: &str) -> bool {
    words.values().iter().any(|listed| listed.as_str() == Some(word))
}

fn weight(letter: u8) -> SqlResult<Weight> {
    let letter = char::from(letter);
    Weight::from_letter(letter).ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "unrecognized weight: \"{letter}\""))
}

fn weighted(vector: &[u8], letter: u8, is_chosen: impl Fn(&str) -> bool) -> SqlResult<Made> {
    let weight = weight(letter)?;
    edited(vector, |all| {
        let chosen = all.iter_mut().filter(|own| is_chosen(&own.word));
        chosen.flat_map(|own| &mut own.positions).for_each(|position| position.weight = weight);
    })
}

fn filtered(vector: &[u8], letters: &Array) -> SqlResult<Made> {
    let weights = letters.values().iter().map(|letter| match letter {
        Value::Char(letter) => weight(*letter),
        _ => Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "weight array may not contain nulls")),
    });
    let weights = weights.collect::<SqlResult<Vec<_>>>()?;
    edited(vector, |all| {
        all.iter_mut().for_each(|own| own.positions.retain(|position| weights.contains(&position.weight)));
        all.retain(|own| !own.positions.is_empty());
    })
}

fn concatenated(first: &[u8], second: &[u8]) -> SqlResult<Made> {
    let last = entries(first).flat_map(|entry| entry.positions()).map(|position| position.at).max().unwrap_or(0);
    let mut later = lexemes(second);
    for position in later.iter_mut().flat_map(|own| &mut own.positions) {
        *position = Position::new(usize::from(position.at + last), position.weight);
    }
    edited(first, |all| all.append(&mut later))
}

fn bare(word: &Value) -> SqlResult<Lexeme> {
    match word.as_str() {
        None => Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "lexeme array may not contain nulls")),
        Some("") => Err(sql_error!(ZERO_LENGTH_CHARACTER_STRING, "lexeme array may not contain empty strings")),
        Some(word) => Ok(Lexeme { word: word.into(), positions: Vec::new() }),
    }
}

columns!(Unnested { lexeme: String, positions: Option<List<i16>>, weights: Option<List<String>> });

fn unnested(Lexeme { word, positions }: Lexeme) -> Unnested {
    let positions = Some(&positions).filter(|positions| !positions.is_empty());
    Unnested {
        lexeme: word,
        positions: positions.map(|all| List(all.iter().map(|own| own.at as i16).collect())),
        weights: positions.map(|all| List(all.iter().map(|own| own.weight.letter().into()).collect())),
    }
}
