//! Functions that give or read text, without a value for each row.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, StringArray, StringBuilder};
use weft_functions::{Function, Operand};
use weft_types::json::Contents;
use weft_types::{Type, Value};

use crate::compare::Form;
use crate::members::integers;

/// `None` if any is more than a sign and digits.
fn parsed<T: std::str::FromStr, A: FromIterator<Option<T>> + Array + 'static>(texts: &StringArray) -> Option<ArrayRef> {
    let numbers = texts.iter().map(|text| text.map_or(Some(None), |text| text.parse().ok().map(Some)));
    Some(Arc::new(Vec::into_iter(numbers.collect::<Option<_>>()?).collect::<A>()))
}

/// `->>` of a key. `None` if any member is an array or an object.
fn members(documents: &BinaryArray, key: &str) -> Option<ArrayRef> {
    let mut texts = StringBuilder::with_capacity(documents.len(), documents.len() * 8);
    for cell in documents {
        let document = Value::from_cell(Type::Jsonb, cell).ok()?;
        let member = match &document {
            Value::Jsonb(document) if let Contents::Object(mut entries) = document.root().contents() => {
                entries.find(|entry| entry.0 == key)
            }
            _ => None,
        };
        match member.map(|member| member.1.contents()) {
            None | Some(Contents::Null) => texts.append_null(),
            Some(Contents::String(text)) => texts.append_value(text),
            Some(Contents::Bool(truth)) => texts.append_value(if truth { "true" } else { "false" }),
            Some(Contents::Number(number)) => write!(texts, "{number}").map(|()| texts.append_value("")).ok()?,
            Some(_) => return None,
        }
    }
    Some(Arc::new(texts.finish()))
}

/// `None` unless the characters are all single bytes.
fn part(texts: &StringArray, start: i64, count: i64) -> Option<ArrayRef> {
    let (start, count) = (usize::try_from(start - 1).ok()?, usize::try_from(count).ok()?);
    let (offsets, bytes) = (texts.value_offsets(), texts.value_data());
    let parts = texts.iter().map(|text| text.map(|text| &text[start.min(text.len())..(start + count).min(text.len())]));
    bytes[offsets[0] as usize..offsets[texts.len()] as usize]
        .is_ascii()
        .then(|| Arc::new(StringArray::from_iter(parts)) as _)
}

pub(super) fn call(function: &Function, operands: &[Operand]) -> Option<ArrayRef> {
    let (first, others) =
        operands.split_first().filter(|(_, others)| others.iter().all(|own| own.is_scalar && own.array.is_valid(0)))?;
    let (texts, number) =
        (first.array.as_string_opt::<i32>(), |position: usize| Some(integers(&others[position].array)?[0]));
    match (function.name, &function.args[..], function.returns) {
        ("text", [Type::Bpchar], Type::Text) => Form::Trimmed.apply(Type::Bpchar, &first.array).ok(),
        ("int4", [Type::Text], Type::Int4) => parsed::<i32, Int32Array>(texts?),
        ("int8", [Type::Text], Type::Int8) => parsed::<i64, Int64Array>(texts?),
        ("->>", [Type::Jsonb, Type::Text], _) => {
            members(first.array.as_binary_opt()?, others[0].array.as_string_opt::<i32>()?.value(0))
        }
        ("substring" | "substr", [Type::Text, Type::Int4, Type::Int4], _) => part(texts?, number(0)?, number(1)?),
        ("left", [Type::Text, Type::Int4], _) => part(texts?, 1, number(0)?),
        _ => None,
    }
}
