//! A test such as `LIKE '%word%'` or `@> '{"key": "word"}'` can hold only where the word's bytes are. One search
//! through all the values of a batch finds the few rows worth testing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, BooleanBufferBuilder};
use arrow::compute::filter;
use memchr::memmem;
use weft_functions::{Context, Function, Operand};
use weft_types::arrow::value_at;
use weft_types::json::{Contents, Node};
use weft_types::{SqlResult, Type, Value};

use crate::error::from_arrow;

/// The longest string among a document's values, looking only so deep.
fn longest_string(node: Node<'_>, depth: usize) -> Option<&str> {
    let within = |node| longest_string(node, depth.checked_sub(1)?);
    match node.contents() {
        Contents::String(text) => Some(text),
        Contents::Array(elements) => elements.filter_map(within).max_by_key(|text| text.len()),
        Contents::Object(entries) => entries.filter_map(|entry| within(entry.1)).max_by_key(|text| text.len()),
        _ => None,
    }
}

/// Bytes that the first argument must have for the test to hold, or for a negated one to fail.
fn needle<'a>(function: &Function, wanted: &'a Value) -> Option<&'a str> {
    match (function.name, &function.args[..], wanted) {
        // An instance for a collation matches otherwise.
        ("~~" | "!~~" | "~~*" | "!~~*", [Type::Text | Type::Bpchar, Type::Text], _)
            if function.id == function.origin =>
        {
            let rest = wanted.as_str()?.strip_prefix('%').filter(|rest| !rest.contains('\\'))?;
            rest.split(['%', '_']).max_by_key(|part| part.len())
        }
        ("@>", [Type::Jsonb, Type::Jsonb], Value::Jsonb(part)) => longest_string(part.root(), 8),
        ("?", [Type::Jsonb, Type::Text], _) => wanted.as_str(),
        _ => None,
    }
}

/// The rows that have the needle, and perhaps a few more.
fn candidates(values: &BinaryArray, needle: &[u8], ignores_case: bool) -> Option<BooleanArray> {
    let (offsets, folded) = (values.value_offsets(), std::cell::OnceCell::new());
    let first = offsets[0] as usize;
    let (mut bytes, mut needle) = (&values.value_data()[first..offsets[values.len()] as usize], needle);
    if ignores_case {
        (bytes.is_ascii() && needle.is_ascii()).then_some(())?;
        let (all, own) = folded.get_or_init(|| (bytes.to_ascii_lowercase(), needle.to_ascii_lowercase()));
        (bytes, needle) = (all, own);
    }
    let (finder, mut found, mut row) = (memmem::Finder::new(needle), BooleanBufferBuilder::new(values.len()), 0);
    found.append_n(values.len(), false);
    let start_of = |row: usize| offsets[row] as usize - first;
    while let Some(distance) = finder.find(&bytes[start_of(row)..]) {
        let position = start_of(row) + distance;
        while start_of(row + 1) <= position {
            row += 1;
        }
        found.set_bit(row, true);
        row += 1;
    }
    Some(found.finish().into())
}

pub(super) fn call(function: &Function, operands: &[Operand], context: &Context) -> SqlResult<Option<ArrayRef>> {
    let [searched @ Operand { is_scalar: false, .. }, wanted @ Operand { is_scalar: true, .. }] = operands else {
        return Ok(None);
    };
    let value = value_at(wanted.ty, &wanted.array, 0)?;
    let found = needle(function, &value).filter(|needle| needle.len() > 1).and_then(|needle| {
        let texts = || searched.array.as_string_opt::<i32>().cloned().map(BinaryArray::from);
        candidates(
            &searched.array.as_binary_opt().cloned().or_else(texts)?,
            needle.as_bytes(),
            function.name.ends_with('*'),
        )
    });
    let Some(found) = found else { return Ok(None) };
    let few = Operand { array: filter(&searched.array, &found).map_err(from_arrow)?, ..searched.clone() };
    let verdicts = function.call_batch(&[few, wanted.clone()], found.true_count(), context)?;
    let mut all = BooleanBufferBuilder::new(found.len());
    all.append_n(found.len(), function.name.starts_with('!'));
    found
        .values()
        .set_indices()
        .zip(verdicts.as_boolean().values())
        .for_each(|(row, verdict)| all.set_bit(row, verdict));
    Ok(Some(Arc::new(BooleanArray::new(all.finish(), searched.array.nulls().cloned()))))
}
