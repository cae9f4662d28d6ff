//! Speeds up a pattern such as `%word%`: one search through all the strings of a batch finds the few worth matching.

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::compute::filter;
use memchr::memmem;
use weft_functions::{Context, Function, Operand};
use weft_types::{SqlResult, Type};

use crate::error::from_arrow;

/// The rows that have the pattern's longest literal part. `None` if that is no help.
fn candidates(function: &Function, text: &Operand, pattern: &Operand) -> Option<BooleanArray> {
    let is_like = matches!(function.name, "~~" | "!~~" | "~~*" | "!~~*") && function.id == function.origin;
    let is_usable = is_like && function.args[1] == Type::Text && pattern.is_scalar && !text.is_scalar;
    let pattern = pattern.array.as_string_opt::<i32>().filter(|_| is_usable)?.iter().next()??;
    let part =
        pattern.strip_prefix('%').filter(|rest| !rest.contains('\\'))?.split(['%', '_']).max_by_key(|part| part.len());
    let (mut part, strings) = (part.filter(|part| part.len() > 1)?.as_bytes(), text.array.as_string_opt::<i32>()?);
    let offsets = strings.value_offsets();
    let (first, folded) = (offsets[0] as usize, std::cell::OnceCell::new());
    let mut bytes = &strings.value_data()[first..offsets[strings.len()] as usize];
    if function.name.ends_with('*') {
        (bytes.is_ascii() && part.is_ascii()).then_some(())?;
        let (all, own) = folded.get_or_init(|| (bytes.to_ascii_lowercase(), part.to_ascii_lowercase()));
        (bytes, part) = (all, own);
    }
    let (finder, mut found, mut row) = (memmem::Finder::new(part), BooleanBufferBuilder::new(strings.len()), 0);
    found.append_n(strings.len(), false);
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

/// The function's results, if it is LIKE or one of its kin and the pattern suits.
pub(crate) fn call(function: &Function, operands: &[Operand], context: &Context) -> SqlResult<Option<BooleanArray>> {
    let [text, pattern] = operands else { return Ok(None) };
    let Some(candidates) = candidates(function, text, pattern) else { return Ok(None) };
    let few = Operand { array: filter(&text.array, &candidates).map_err(from_arrow)?, ..text.clone() };
    let verdicts = function.call_batch(&[few, pattern.clone()], candidates.true_count(), context)?;
    let mut all = BooleanBufferBuilder::new(candidates.len());
    all.append_n(candidates.len(), function.name.starts_with('!'));
    candidates
        .values()
        .set_indices()
        .zip(verdicts.as_boolean().values())
        .for_each(|(row, verdict)| all.set_bit(row, verdict));
    Ok(Some(BooleanArray::new(all.finish(), text.array.nulls().cloned())))
}
