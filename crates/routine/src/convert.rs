//! Converts a value to the type of the variable or result that takes it.

use weft_exec::ResultColumn;
use weft_functions::{CastContext, Context};
use weft_types::{Field, NO_TYPMOD, Record, SqlResult, Type, Typmod, Value, sql_error};

/// A value, and the type that it was computed as.
pub(crate) type Typed = (Value, Type);

/// By an assignment cast if there is one, and otherwise through text.
#[inline]
pub(crate) fn convert((value, from): Typed, to: Type, typmod: Typmod, context: &Context) -> SqlResult<Value> {
    let value =
        if from == to && !matches!(value, Value::Record(_)) { value } else { change(value, from, to, context)? };
    match (typmod != NO_TYPMOD).then(|| weft_functions::typmod_coercion(to)).flatten() {
        Some(fit) => fit.call(&[value, typmod.into(), false.into()], context),
        None => Ok(value),
    }
}

fn change(value: Value, from: Type, to: Type, context: &Context) -> SqlResult<Value> {
    let (value, from) = match (&value, to.fields()) {
        (Value::Null, _) => (value, to.base()),
        (Value::Record(record), Some(fields)) if std::ptr::eq(record.fields(), fields) => (value, to.base()),
        (Value::Record(record), Some(_)) => (row_of(to.base(), typed_fields(record), context)?, to.base()),
        (Value::Record(_), None) if to.is_record() => return Ok(value),
        _ => (value, from),
    };
    match weft_functions::cast(from, to).filter(|cast| cast.context <= CastContext::Assignment) {
        Some(cast) => cast.function.map_or(Ok(value.clone()), |function| function.call(&[value], context)),
        None if value.is_null() => Ok(value),
        None => Value::parse(to, &value.to_text(&context.style), &context.style),
    }
}

pub(crate) fn typed_fields(record: &Record) -> impl Iterator<Item = Typed> {
    record.values().iter().cloned().zip(record.fields().iter().map(|field| field.ty))
}

/// A row of type `ty`. Values that are too many are dropped, and those that are missing are NULL.
pub(crate) fn row_of(ty: Type, mut values: impl Iterator<Item = Typed>, context: &Context) -> SqlResult<Value> {
    let fields = ty.fields().unwrap_or_default().iter();
    let fitted = fields
        .map(|field| convert(values.next().unwrap_or((Value::Null, Type::Text)), field.ty, field.typmod, context));
    Ok(Record::new(ty, fitted.collect::<SqlResult<_>>()?).into())
}

pub(crate) fn row_type(columns: &[ResultColumn]) -> Type {
    Type::record(columns.iter().map(|column| (column.name.as_str(), column.ty)))
}

/// Fails with `message` unless a row of `found` is exactly a row of `expected`.
pub(crate) fn check_structure(found: &[Field], expected: &[Field], message: &str) -> SqlResult<()> {
    let misfit = (1..).zip(found.iter().zip(expected)).find(|(_, (found, expected))| found.ty != expected.ty);
    let detail = match misfit {
        Some((position, (found, Field { ty, name, .. }))) => {
            let found = found.ty;
            format!(
                "Returned type {found} does not match expected type {ty} in column \"{name}\" (position {position})."
            )
        }
        None if found.len() == expected.len() => return Ok(()),
        None => {
            let (found, expected) = (found.len(), expected.len());
            format!("Number of returned columns ({found}) does not match expected column count ({expected}).")
        }
    };
    Err(sql_error!(DATATYPE_MISMATCH, "{message}").detail(detail))
}
