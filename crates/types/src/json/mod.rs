//! JSON. A `json` value is its text, checked and kept as it came. A `jsonb` value is a tree in one string of bytes.
//!
//! | Node | Bytes |
//! |---|---|
//! | `null`, `false`, `true` | its tag |
//! | Number, string | its tag, a `u32` length, then the number's cell or the UTF-8 |
//! | Array | its tag, a `u32` length, a `u16` height, then its elements |
//! | Object | the same, with a string before each value; shorter keys come first, and none comes twice |
//!
//! A node refers to nothing outside itself, so taking one out of a document, or putting one in, is a plain copy. No
//! tree is higher than [`HEIGHT_MAX`], which bounds every recursion over one.

mod order;
mod parse;
pub mod path;
mod print;

pub use parse::{Members, members, unquote};
pub use print::write_string;

pub(crate) use self::parse::validate;
use crate::{Blob, Numeric, SqlError, SqlResult, Value, sql_error};

const HEIGHT_MAX: u16 = 1000;
const BYTES_MAX: usize = (1 << 28) - 1;

const NULL: u8 = 0;
const STRING: u8 = 1;
const NUMBER: u8 = 2;
const FALSE: u8 = 3;
const TRUE: u8 = 4;
const ARRAY: u8 = 5;
const OBJECT: u8 = 6;

/// A tag and a length.
const HEADER_BYTES: usize = 5;

/// A `jsonb` value.
#[derive(Clone)]
pub struct Jsonb(pub(crate) Blob);

/// A part of a `jsonb` value, or all of it.
#[derive(Clone, Copy)]
pub struct Node<'a>(&'a [u8]);

pub enum Contents<'a> {
    Null,
    Bool(bool),
    Number(Numeric),
    String(&'a str),
    Array(Elements<'a>),
    Object(Entries<'a>),
}

#[derive(Clone)]
pub struct Elements<'a>(&'a [u8]);

#[derive(Clone)]
pub struct Entries<'a>(Elements<'a>);

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let length = match *self.0 {
            [NULL | FALSE | TRUE, ..] => 1,
            [_, a, b, c, d, ..] => HEADER_BYTES + u32::from_le_bytes([a, b, c, d]) as usize,
            _ => return None,
        };
        self.0.split_off(..length).map(Node)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a str, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?.as_str()?, self.0.next()?))
    }
}

impl<'a> Entries<'a> {
    /// Goes on to the entry with this key, without decoding the keys on the way.
    #[inline]
    pub fn seek(&mut self, key: &str) -> Option<Node<'a>> {
        let mut pairs = std::iter::from_fn(|| self.0.next().zip(self.0.next()));
        pairs.find(|(own, _)| own.0.get(HEADER_BYTES..) == Some(key.as_bytes())).map(|(_, value)| value)
    }
}

impl<'a> Node<'a> {
    #[inline]
    pub fn contents(self) -> Contents<'a> {
        let body = self.0.get(HEADER_BYTES..).unwrap_or_default();
        let elements = Elements(body.get(size_of::<u16>()..).unwrap_or_default());
        match self.0.first().copied().unwrap_or(NULL) {
            STRING => Contents::String(str::from_utf8(body).unwrap_or_default()),
            NUMBER => Contents::Number(Numeric::from_cell(body).unwrap_or_default()),
            tag @ (FALSE | TRUE) => Contents::Bool(tag == TRUE),
            ARRAY => Contents::Array(elements),
            OBJECT => Contents::Object(Entries(elements)),
            _ => Contents::Null,
        }
    }

    pub fn as_str(self) -> Option<&'a str> {
        if let Contents::String(text) = self.contents() { Some(text) } else { None }
    }

    pub fn is_scalar(self) -> bool {
        self.height() == 0
    }

    fn height(self) -> u16 {
        if let [ARRAY | OBJECT, _, _, _, _, a, b, ..] = *self.0 { u16::from_le_bytes([a, b]) } else { 0 }
    }

    pub fn to_owned(self) -> Jsonb {
        Jsonb(self.0.into())
    }
}

fn write_leaf(tag: u8, body: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend((body.len() as u32).to_le_bytes());
    out.extend_from_slice(body);
}

fn write_number(number: Numeric, out: &mut Vec<u8>) {
    Value::Numeric(number).with_cell(|cell| write_leaf(NUMBER, cell.unwrap_or_default(), out));
}

/// Appends an array or object around the nodes that `fill` appends, and puts an object's entries in order.
fn write_container(tag: u8, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> SqlResult<()>) -> SqlResult<()> {
    let start = out.len();
    out.extend([tag, 0, 0, 0, 0, 0, 0]);
    let first = out.len();
    fill(out)?;
    if out.len() - start > BYTES_MAX {
        return Err(sql_error!(
            PROGRAM_LIMIT_EXCEEDED,
            "total size of jsonb elements exceeds the maximum of {BYTES_MAX} bytes"
        ));
    }
    let entries = Entries(Elements(&out[first..]));
    if tag == OBJECT && !entries.clone().is_sorted_by(|(a, _), (b, _)| (a.len(), a) < (b.len(), b)) {
        // Of two entries with one key, the later is kept.
        let (mut entries, mut sorted) = (entries.collect::<Vec<_>>(), Vec::new());
        entries.reverse();
        entries.sort_by_key(|&(key, _)| (key.len(), key));
        entries.dedup_by_key(|&mut (key, _)| key);
        entries.into_iter().for_each(|entry| write_entry(entry, &mut sorted));
        out.truncate(first);
        out.append(&mut sorted);
    }
    let height = Elements(&out[first..]).map(Node::height).max().unwrap_or(0) + 1;
    let length = (out.len() - start - HEADER_BYTES) as u32;
    out[start + 1..start + HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    out[start + HEADER_BYTES..first].copy_from_slice(&height.to_le_bytes());
    if height > HEIGHT_MAX { Err(SqlError::too_deep()) } else { Ok(()) }
}

fn write_entry((key, value): (&str, Node), out: &mut Vec<u8>) {
    write_leaf(STRING, key.as_bytes(), out);
    out.extend_from_slice(value.0);
}

impl Jsonb {
    #[inline]
    pub fn root(&self) -> Node<'_> {
        Node(&self.0)
    }

    pub fn array<'a>(elements: impl IntoIterator<Item = Node<'a>>) -> SqlResult<Jsonb> {
        Jsonb::container(ARRAY, |out| elements.into_iter().for_each(|element| out.extend_from_slice(element.0)))
    }

    /// The entries may come in any order. Of two with one key, the later is kept.
    pub fn object<'a>(entries: impl IntoIterator<Item = (&'a str, Node<'a>)>) -> SqlResult<Jsonb> {
        Jsonb::container(OBJECT, |out| entries.into_iter().for_each(|entry| write_entry(entry, out)))
    }

    fn container(tag: u8, fill: impl FnOnce(&mut Vec<u8>)) -> SqlResult<Jsonb> {
        let mut out = Vec::new();
        write_container(tag, &mut out, |out| {
            fill(out);
            Ok(())
        })?;
        Ok(Jsonb(out.into()))
    }
}
