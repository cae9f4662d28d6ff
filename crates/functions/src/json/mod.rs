//! Functions of `json` and `jsonb`. Those that both types have are written once, over [`Document`].

mod access;
mod build;
mod change;
mod path;
mod populate;
mod standard;

pub(crate) use build::{check_unique_keys, write_key, write_value};
pub use standard::{JsonConstruct, JsonQuery};
use weft_types::json::Node;
use weft_types::{Array, Jsonb, SqlResult, Text, Type, Value};

use crate::declare::{Argument, List, Output, Typed};
use crate::registry::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    access::declare(all);
    build::declare(all);
    change::declare(all);
    path::declare(all);
    populate::declare(all);
    standard::declare(all);
}

/// A `jsonb` if `BINARY`, and otherwise a `json`.
#[derive(Clone)]
pub(crate) struct Document<const BINARY: bool>(Value);

impl<const BINARY: bool> Document<BINARY> {
    /// `text` must be valid JSON.
    pub(crate) fn new(text: Vec<u8>) -> SqlResult<Self> {
        let text = weft_types::utf8(&text)?;
        Ok(Document(if BINARY { Value::Jsonb(text.parse()?) } else { Value::Json(Text::from(text)) }))
    }
}

impl<const BINARY: bool> Typed for Document<BINARY> {
    fn ty() -> Type {
        if BINARY { Type::Jsonb } else { Type::Json }
    }
}

impl<'a, const BINARY: bool> Argument<'a> for Document<BINARY> {
    fn take(args: &mut &'a [Value]) -> Option<Self> {
        <&Value>::take(args).cloned().map(Document)
    }
}

impl<const BINARY: bool> Output for Document<BINARY> {
    fn into_value(self) -> Value {
        self.0
    }
}

impl Typed for Node<'_> {
    fn ty() -> Type {
        Type::Jsonb
    }
}

impl<'a> Argument<'a> for Node<'a> {
    fn take(args: &mut &'a [Value]) -> Option<Self> {
        if let Value::Jsonb(document) = args.split_off_first()? { Some(document.root()) } else { None }
    }
}

impl Typed for Jsonb {
    fn ty() -> Type {
        Type::Jsonb
    }
}

impl Output for Jsonb {
    fn into_value(self) -> Value {
        Value::Jsonb(self)
    }
}

/// A `text[]` of keys, or of the steps of a path.
struct Keys<'a>(&'a [Value]);

impl Typed for Keys<'_> {
    fn ty() -> Type {
        <List<String>>::ty()
    }
}

impl<'a> Argument<'a> for Keys<'a> {
    fn take(args: &mut &'a [Value]) -> Option<Self> {
        <&Array>::take(args).map(|array| Keys(array.values()))
    }
}

/// The position that a subscript stands for among `length` elements. A negative one counts from the end.
fn position(subscript: i32, length: usize) -> Option<usize> {
    let position =
        if subscript < 0 { length.checked_sub(subscript.unsigned_abs() as usize)? } else { subscript as usize };
    (position < length).then_some(position)
}
