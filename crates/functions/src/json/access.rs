//! Taking documents apart, and searching them.

use weft_types::json::{Contents, Members, Node, members, unquote};
use weft_types::{Numeric, SqlError, SqlResult, Type, Value, sql_error};

use super::{Document, Keys, position};
use crate::CastContext::{Assignment, Explicit};
use crate::declare::{Typed, Variadic};
use crate::math::to_float;
use crate::registry::Declarations;

columns!(JsonEntry { key: String, value: Document<false> });
columns!(JsonbEntry { key: String, value: Document<true> });
columns!(TextEntry { key: String, value: Option<String> });

macro_rules! either_type {
    ($all:ident; $($name:literal $doc:ty, $entry:ident;)*) => {$(declare! { $all;
        scalar ["->"] (doc: $doc, key: &str) -> Option<$doc> = step(&doc.0, Some(key), None)?.map(Document);
        scalar ["->"] (doc: $doc, index: i32) -> Option<$doc> = step(&doc.0, None, Some(index))?.map(Document);
        scalar ["->>"] (doc: $doc, key: &str) -> Option<String> = text(step(&doc.0, Some(key), None)?)?;
        scalar ["->>"] (doc: $doc, index: i32) -> Option<String> = text(step(&doc.0, None, Some(index))?)?;
        scalar ["#>"] (doc: $doc, path: Keys) -> Option<$doc> = follow(doc.0, path.0)?.map(Document);
        scalar ["#>>"] (doc: $doc, path: Keys) -> Option<String> = text(follow(doc.0, path.0)?)?;
        scalar [concat!($name, "_extract_path")] (doc: $doc, path: Variadic<Keys>) -> Option<$doc> =
            follow(doc.0, path.0.0)?.map(Document);
        scalar [concat!($name, "_extract_path_text")] (doc: $doc, path: Variadic<Keys>) -> Option<String> =
            text(follow(doc.0, path.0.0)?)?;
        scalar [concat!($name, "_typeof")] (doc: $doc) -> &str = kind(&doc.0);
        scalar [concat!($name, "_array_length")] (doc: $doc) -> i32 =
            elements(&doc.0, "get array length of")?.len() as i32;
        set [concat!($name, "_array_elements")] (doc: $doc) -> $doc =
            elements(&doc.0, "extract elements from")?.into_iter().map(|element| Ok(Document(element)));
        set [concat!($name, "_array_elements_text")] (doc: $doc) -> Option<String> =
            elements(&doc.0, "extract elements from")?.into_iter().map(|element| text(Some(element)));
        set [concat!($name, "_object_keys")] (doc: $doc) -> String =
            entries(&doc.0, concat!($name, "_object_keys"))?.into_iter().map(|(key, _)| Ok(key));
        set [concat!($name, "_each")] (doc: $doc) -> $entry =
            entries(&doc.0, concat!($name, "_each"))?.into_iter().map(|(key, value)| Ok($entry { key, value: Document(value) }));
        set [concat!($name, "_each_text")] (doc: $doc) -> TextEntry = entries(&doc.0, concat!($name, "_each_text"))?
            .into_iter().map(|(key, value)| Ok(TextEntry { key, value: text(Some(value))? }));
    })*};
}

macro_rules! number_casts {
    ($all:ident; $($number:ty)*) => {$(declare! { $all;
        scalar [Explicit] (node: Node) -> Option<$number> =
            number(node, <$number>::ty())?.map(|n| n.to_integer(<$number>::ty())).transpose()?;
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    either_type!(all; "json" Document<false>, JsonEntry; "jsonb" Document<true>, JsonbEntry;);
    number_casts!(all; i16 i32 i64);
    declare! { all;
        scalar [Assignment] (doc: Document<false>) -> Document<true> = Document::new(doc.0.to_string().into())?;
        scalar [Assignment] (doc: Document<true>) -> Document<false> = Document::new(doc.0.to_string().into())?;
        scalar [Explicit] (node: Node) -> Option<Numeric> = number(node, Type::Numeric)?;
        scalar [Explicit] (node: Node) -> Option<f64> =
            number(node, Type::Float8)?.map(|n| to_float(&n, Type::Float8)).transpose()?;
        scalar [Explicit] (node: Node) -> Option<f32> =
            number(node, Type::Float4)?.map(|n| to_float(&n, Type::Float4)).transpose()?.map(|n| n as f32);
        scalar [Explicit] (node: Node) -> Option<bool> = match node.contents() {
            Contents::Null => None,
            Contents::Bool(value) => Some(value),
            _ => return Err(cannot_cast(node, Type::Bool)),
        };
        scalar ["@>", "jsonb_contains"] (a: Node, b: Node) -> bool = contains_at_top(a, b);
        scalar ["<@", "jsonb_contained"] (a: Node, b: Node) -> bool = contains_at_top(b, a);
        scalar ["?", "jsonb_exists"] (node: Node, key: &str) -> bool = has_key(node, key);
        scalar ["?|", "jsonb_exists_any"] (node: Node, keys: Keys) -> bool =
            keys.0.iter().filter_map(Value::as_str).any(|key| has_key(node, key));
        scalar ["?&", "jsonb_exists_all"] (node: Node, keys: Keys) -> bool =
            keys.0.iter().filter_map(Value::as_str).all(|key| has_key(node, key));
    }
}

fn binary(node: Node) -> Value {
    Value::Jsonb(node.to_owned())
}

/// An object's value at `key`, or an array's at `index`.
fn step(document: &Value, key: Option<&str>, index: Option<i32>) -> SqlResult<Option<Value>> {
    let at = |length| position(index?, length);
    Ok(match document {
        Value::Jsonb(document) => match document.root().contents() {
            Contents::Object(mut entries) => key.and_then(|key| entries.seek(key)).map(binary),
            Contents::Array(mut elements) => at(elements.clone().count()).and_then(|at| elements.nth(at)).map(binary),
            // A subscript takes a scalar for an array of one.
            _ => at(1).filter(|_| key.is_none()).map(|_| binary(document.root())),
        },
        Value::Json(text) => match members(text)? {
            Members::Object(entries) => entries.iter().rfind(|entry| Some(&*entry.0) == key).map(|entry| entry.1),
            Members::Array(elements) => at(elements.len()).map(|at| elements[at]),
            Members::Scalar(_) => None,
        }
        .map(|text| Value::Json(text.into())),
        _ => None,
    })
}

fn follow(mut document: Value, path: &[Value]) -> SqlResult<Option<Value>> {
    for key in path.iter().map(Value::as_str) {
        let Some(next) = step(&document, key, key.and_then(|key| key.trim_start().parse().ok()))? else {
            return Ok(None);
        };
        document = next;
    }
    Ok(Some(document))
}

/// A string without its quotes, nothing for `null`, and anything else as it prints.
pub(super) fn text(document: Option<Value>) -> SqlResult<Option<String>> {
    let Some(document) = document.filter(|document| kind(document) != "null") else { return Ok(None) };
    Ok(Some(match &document {
        Value::Jsonb(binary) if let Some(string) = binary.root().as_str() => string.into(),
        Value::Json(text) if kind(&document) == "string" => unquote(text.trim())?.into(),
        _ => document.to_string(),
    }))
}

pub(super) fn kind(document: &Value) -> &'static str {
    match document {
        Value::Jsonb(document) => match document.root().contents() {
            Contents::Null => "null",
            Contents::Bool(_) => "boolean",
            Contents::Number(_) => "number",
            Contents::String(_) => "string",
            Contents::Array(_) => "array",
            Contents::Object(_) => "object",
        },
        Value::Json(text) => match text.trim_start().as_bytes() {
            [b'n', ..] => "null",
            [b't' | b'f', ..] => "boolean",
            [b'"', ..] => "string",
            [b'[', ..] => "array",
            [b'{', ..] => "object",
            _ => "number",
        },
        _ => "null",
    }
}

fn wrong_shape(action: &str, document: &Value) -> SqlError {
    let shape = match kind(document) {
        "array" => "an array",
        "object" => "an object",
        _ => "a scalar",
    };
    sql_error!(INVALID_PARAMETER_VALUE, "cannot {action} {shape}")
}

pub(super) fn elements(document: &Value, action: &str) -> SqlResult<Vec<Value>> {
    match document {
        Value::Jsonb(document) if let Contents::Array(elements) = document.root().contents() => {
            Ok(elements.map(binary).collect())
        }
        Value::Json(text) if let Members::Array(elements) = members(text)? => {
            Ok(elements.into_iter().map(|text| Value::Json(text.into())).collect())
        }
        _ => Err(wrong_shape(action, document)),
    }
}

pub(super) fn entries(document: &Value, caller: &str) -> SqlResult<Vec<(String, Value)>> {
    match document {
        Value::Jsonb(document) if let Contents::Object(entries) = document.root().contents() => {
            Ok(entries.map(|(key, value)| (key.into(), binary(value))).collect())
        }
        Value::Json(text) if let Members::Object(entries) = members(text)? => {
            Ok(entries.into_iter().map(|(key, value)| (key.into(), Value::Json(value.into()))).collect())
        }
        _ => Err(wrong_shape(&format!("call {caller} on"), document)),
    }
}

fn cannot_cast(node: Node, ty: Type) -> SqlError {
    sql_error!(
        INVALID_PARAMETER_VALUE,
        "cannot cast jsonb {} to type {ty}",
        kind(&binary(node)).replace("number", "numeric")
    )
}

fn number(node: Node, ty: Type) -> SqlResult<Option<Numeric>> {
    match node.contents() {
        Contents::Null => Ok(None),
        Contents::Number(number) => Ok(Some(number)),
        _ => Err(cannot_cast(node, ty)),
    }
}

fn has_key(node: Node, key: &str) -> bool {
    match node.contents() {
        Contents::Object(mut entries) => entries.seek(key).is_some(),
        Contents::Array(mut elements) => elements.any(|element| element.as_str() == Some(key)),
        _ => node.as_str() == Some(key),
    }
}

/// Only at the top level does an array contain a bare scalar.
fn contains_at_top(whole: Node, part: Node) -> bool {
    match whole.contents() {
        Contents::Array(mut elements) if part.is_scalar() => elements.any(|element| contains(element, part)),
        _ => contains(whole, part),
    }
}

fn contains(whole: Node, part: Node) -> bool {
    match (whole.contents(), part.contents()) {
        // Both have their keys in the same order, so one pass finds them all.
        (Contents::Object(mut entries), Contents::Object(mut wanted)) => {
            wanted.all(|(key, value)| entries.seek(key).is_some_and(|own| contains(own, value)))
        }
        (Contents::Array(elements), Contents::Array(mut wanted)) => {
            wanted.all(|value| elements.clone().any(|element| contains(element, value)))
        }
        _ => whole.is_scalar() && part.is_scalar() && whole.to_sortable() == part.to_sortable(),
    }
}
