use std::fmt::{self, Write};

use super::scanner::Scanner;
use super::{LEXEME_BYTES_MAX, take, take_word, write_quoted};
use crate::{Encoding, SqlResult, Type, Value, sql_error};

const POSITIONS_MAX: usize = 256;
const BYTES_MAX: usize = (1 << 20) - 1;

/// From 0 for D, the default, to 3 for A.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight(pub u8);

impl Weight {
    pub fn from_letter(letter: char) -> Option<Weight> {
        "DCBA".find(letter.to_ascii_uppercase()).map(|rank| Weight(rank as u8))
    }

    pub fn letter(self) -> char {
        (b'D' - self.0) as char
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// From 1.
    pub at: u16,
    pub weight: Weight,
}

impl Position {
    /// All words after this many share the last position.
    pub const LAST: u16 = (1 << 14) - 1;

    pub fn new(at: usize, weight: Weight) -> Position {
        Position { at: at.min(Position::LAST.into()) as u16, weight }
    }

    fn to_bits(self) -> u16 {
        u16::from(self.weight.0) << 14 | self.at
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lexeme {
    pub word: String,
    pub positions: Vec<Position>,
}

/// A lexeme, read in place.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub word: &'a [u8],
    positions: &'a [[u8; 2]],
}

impl<'a> Entry<'a> {
    /// Rising, and none if the vector was stripped.
    pub fn positions(self) -> impl ExactSizeIterator<Item = Position> + Clone + use<'a> {
        let bits = self.positions.iter().map(|&bytes| u16::from_be_bytes(bytes));
        bits.map(|bits| Position { at: bits & Position::LAST, weight: Weight((bits >> 14) as u8) })
    }
}

/// The lexemes of a stored vector, in the order of their bytes.
pub fn entries(vector: &[u8]) -> impl Iterator<Item = Entry<'_>> + Clone {
    let mut rest = vector.get(size_of::<u32>()..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (word, count) = (take_word(&mut rest)?, u16::from_be_bytes(take(&mut rest)?));
        Some(Entry { word, positions: rest.split_off(..2 * usize::from(count))?.as_chunks().0 })
    })
}

/// A vector that is being made or changed. Its lexemes may be in any order, and repeat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TsVector(pub Vec<Lexeme>);

impl TsVector {
    pub fn from_bytes(vector: &[u8]) -> TsVector {
        let lexeme = |entry: Entry| Lexeme {
            word: String::from_utf8_lossy(entry.word).into(),
            positions: entry.positions().collect(),
        };
        TsVector(entries(vector).map(lexeme).collect())
    }

    /// Merges the lexemes that repeat. Of two weights at one position, the higher is kept.
    pub fn into_value(mut self) -> SqlResult<Value> {
        self.0.sort_by(|a, b| a.word.cmp(&b.word));
        self.0.dedup_by(|later, first| {
            let repeats = later.word == first.word;
            if repeats {
                first.positions.append(&mut later.positions);
            }
            repeats
        });
        let mut bytes = (self.0.len() as u32).to_be_bytes().to_vec();
        for Lexeme { word, mut positions } in self.0 {
            if word.len() > LEXEME_BYTES_MAX {
                let message = format!("word is too long ({} bytes, max {LEXEME_BYTES_MAX} bytes)", word.len());
                return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "{message}"));
            }
            positions.sort_by_key(|position| (position.at, std::cmp::Reverse(position.weight)));
            positions.dedup_by_key(|position| position.at);
            positions.truncate(POSITIONS_MAX);
            bytes.extend(word.bytes().chain([0]).chain((positions.len() as u16).to_be_bytes()));
            bytes.extend(positions.into_iter().flat_map(|position| position.to_bits().to_be_bytes()));
        }
        match data_bytes(&bytes) {
            size if size > BYTES_MAX => Err(sql_error!(
                PROGRAM_LIMIT_EXCEEDED,
                "string is too long for tsvector ({size} bytes, max {BYTES_MAX} bytes)"
            )),
            _ => Ok(Encoding::TsVector.value(&bytes)),
        }
    }

    pub(crate) fn parse(text: &str) -> SqlResult<TsVector> {
        let (mut scanner, mut lexemes) = (Scanner::new(Type::TsVector, text), Vec::new());
        while scanner.skip_spaces() {
            let (word, mut positions) = (scanner.word()?, Vec::new());
            while scanner.eat(if positions.is_empty() { ':' } else { ',' }) {
                let at = scanner.number().ok_or_else(|| scanner.error("syntax error"))?;
                if at == 0 {
                    return Err(scanner.error("wrong position info"));
                }
                let letter = scanner.take_if(|next| next == '*' || Weight::from_letter(next).is_some());
                let weight = letter.map_or(Weight(0), |letter| Weight::from_letter(letter).unwrap_or(Weight(3)));
                if scanner.peek().is_some_and(|next| next != ',' && !next.is_ascii_whitespace()) {
                    return Err(scanner.error("syntax error"));
                }
                positions.push(Position::new(at as usize, weight));
            }
            lexemes.push(Lexeme { word, positions });
        }
        Ok(TsVector(lexemes))
    }

    pub(crate) fn from_binary(bytes: &[u8]) -> Option<TsVector> {
        let (count, mut length) = (u32::from_be_bytes(*bytes.first_chunk()?), size_of::<u32>());
        for entry in entries(bytes) {
            length += entry.word.len() + 3 + 2 * entry.positions.len();
            str::from_utf8(entry.word).ok().filter(|word| !word.is_empty())?;
        }
        Some(TsVector::from_bytes(bytes)).filter(|vector| length == bytes.len() && vector.0.len() == count as usize)
    }

    /// Smaller vectors come first, by the size that they have in PostgreSQL.
    pub(crate) fn sortable(vector: &[u8]) -> Vec<u8> {
        let count = entries(vector).count();
        let mut key = [4 * count + data_bytes(vector), count].map(|size| (size as u32).to_be_bytes()).concat();
        for entry in entries(vector) {
            key.push(entry.positions.is_empty().into());
            key.extend(entry.word.iter().chain(&[0]));
            let positions = entry.positions().map(|position| position.at << 2 | u16::from(position.weight.0));
            key.extend([entry.positions.len() as u16].into_iter().chain(positions).flat_map(|n| (!n).to_be_bytes()));
        }
        key
    }

    pub(crate) fn from_sortable(key: &[u8]) -> Option<Value> {
        let number = |rest: &mut &[u8]| take(rest).map(|bytes| !u16::from_be_bytes(bytes));
        let (mut rest, mut lexemes) = (key.get(8..)?, Vec::new());
        while let Some([_has_no_positions]) = take(&mut rest) {
            let word = str::from_utf8(take_word(&mut rest)?).ok()?.to_owned();
            let position = |bits: u16| Position { at: bits >> 2, weight: Weight(bits as u8 & 3) };
            let positions = (0..number(&mut rest)?).map(|_| number(&mut rest).map(position)).collect::<Option<_>>()?;
            lexemes.push(Lexeme { word, positions });
        }
        TsVector(lexemes).into_value().ok()
    }
}

/// What PostgreSQL takes for the words and their positions, which it aligns.
fn data_bytes(vector: &[u8]) -> usize {
    entries(vector).fold(0, |size, entry| match entry.positions.len() {
        0 => size + entry.word.len(),
        count => (size + entry.word.len()).next_multiple_of(2) + 2 + 2 * count,
    })
}

impl fmt::Display for TsVector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for Lexeme { word, positions } in &self.0 {
            text.extend((!text.is_empty()).then_some(' '));
            write_quoted(word, &mut text);
            for (index, Position { at, weight }) in positions.iter().enumerate() {
                write!(text, "{}{at}", if index == 0 { ':' } else { ',' })?;
                text.extend((weight.0 > 0).then(|| weight.letter()));
            }
        }
        f.write_str(&text)
    }
}
