//! SQL values from documents: records field by field, arrays element by element, and the rest through text.

use weft_types::{Array, Dimension, Record, SqlError, SqlResult, Style, Type, Typmod, Value, sql_error};

use super::Document;
use super::access::{elements, entries, kind, text};
use crate::declare::{Element, Row};
use crate::registry::Declarations;

macro_rules! either_type {
    ($all:ident; $($name:literal $doc:ty;)*) => {$(declare! { $all;
        generic [concat!($name, "_populate_record")] (base: Option<Element>, doc: Option<$doc>) -> Value, Stable (cx, this) = {
            let base = base.map_or(&Value::Null, |base| base.0);
            let ty = row_type(this.returns, base)?;
            doc.map_or(Ok(base.clone()), |doc| record(&doc.0, ty, base, &cx.style))?
        };
        generic_set [concat!($name, "_populate_recordset")] (base: Option<Element>, doc: Option<$doc>) -> Value, Stable (cx, this) =
            records(doc.map(|doc| doc.0), this.returns, base.map_or(&Value::Null, |base| base.0), &cx.style)?.into_iter();
        generic [concat!($name, "_to_record")] (doc: $doc) -> Row<Value>, Stable (cx, this) =
            Row(record(&doc.0, row_type(this.returns, &Value::Null)?, &Value::Null, &cx.style)?);
        generic_set [concat!($name, "_to_recordset")] (doc: Option<$doc>) -> Row<Value>, Stable (cx, this) =
            records(doc.map(|doc| doc.0), this.returns, &Value::Null, &cx.style)?.into_iter().map(|row| row.map(Row));
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    either_type!(all; "json" Document<false>; "jsonb" Document<true>;);
    declare! { all;
        generic ["jsonb_populate_record_valid"] (base: Option<Element>, doc: Option<Document<true>>) -> bool, Stable (cx, this) = {
            let base = base.map_or(&Value::Null, |base| base.0);
            let ty = row_type(this.first, base)?;
            doc.is_none_or(|doc| record(&doc.0, ty, base, &cx.style).is_ok())
        };
    }
}

fn row_type(declared: Type, base: &Value) -> SqlResult<Type> {
    match base {
        Value::Record(record) if declared == Type::Record => Ok(record.ty()),
        _ if declared == Type::Record => Err(sql_error!(FEATURE_NOT_SUPPORTED, "could not determine row type for result")
            .hint("Provide a non-null record argument, or call the function in the FROM clause using a column definition list.")),
        Value::Record(record) if record.fields().iter().map(|field| field.ty).ne(declared.fields().unwrap_or_default().iter().map(|field| field.ty)) => {
            Err(sql_error!(DATATYPE_MISMATCH, "function return row and query-specified return row do not match"))
        }
        _ if declared.is_record() => Ok(declared),
        _ => Err(sql_error!(DATATYPE_MISMATCH, "first argument must be a row type")),
    }
}

fn records(document: Option<Value>, ty: Type, base: &Value, style: &Style) -> SqlResult<Vec<SqlResult<Value>>> {
    let ty = row_type(ty, base)?;
    let objects = document.map(|document| elements(&document, "populate a record set from")).transpose()?;
    Ok(objects.unwrap_or_default().iter().map(|object| record(object, ty, base, style)).collect())
}

/// A field that the object lacks is taken from `base`.
fn record(object: &Value, ty: Type, base: &Value, style: &Style) -> SqlResult<Value> {
    let (entries, mut values) = (entries(object, "populate_composite")?, Vec::new());
    for (position, field) in ty.fields().unwrap_or_default().iter().enumerate() {
        let old = if let Value::Record(base) = base { base.values().get(position) } else { None };
        values.push(match (entries.iter().rfind(|(key, _)| *key == field.name), old) {
            (Some((_, member)), _) => convert(member, field.ty, field.typmod, old.unwrap_or(&Value::Null), style)?,
            (None, Some(old)) => old.clone(),
            (None, None) => Value::Null.check_domain(field.ty, style).map(|()| Value::Null)?,
        });
    }
    let value = Value::from(Record::new(ty, values));
    value.check_domain(ty, style).map(|()| value)
}

pub(crate) fn convert(document: &Value, ty: Type, typmod: Typmod, old: &Value, style: &Style) -> SqlResult<Value> {
    let (base, typmod) = (ty.base(), ty.base_typmod(typmod));
    let value = match (kind(document), base) {
        ("null", _) => Value::Null,
        (_, Type::Json | Type::Jsonb) => Value::parse(base, document.to_string().trim(), style)?,
        (kind, _) if kind != "string" && base.is_record() => record(document, row_type(base, old)?, old, style)?,
        (kind, Type::Array(element)) if kind != "string" => array(document, element.ty(), typmod, style)?.into(),
        _ => Value::parse_as(base, typmod, false, &text(Some(document.clone()))?.unwrap_or_default(), style)?,
    };
    value.check_domain(ty, style).map(|()| value)
}

fn expected_array() -> SqlError {
    sql_error!(INVALID_TEXT_REPRESENTATION, "expected JSON array")
}

/// The first element at each depth settles how many dimensions there are.
fn array(document: &Value, element: Type, typmod: Typmod, style: &Style) -> SqlResult<Array> {
    let (mut level, mut dimensions) = (vec![document.clone()], Vec::new());
    while dimensions.is_empty() || level.first().is_some_and(|first| kind(first) == "array") {
        let lists =
            level.iter().map(|list| elements(list, "").map_err(|_| expected_array())).collect::<SqlResult<Vec<_>>>()?;
        if lists.iter().any(|list| list.len() != lists[0].len()) {
            return Err(sql_error!(INVALID_TEXT_REPRESENTATION, "malformed JSON array")
                .detail("Multidimensional arrays must have sub-arrays with matching dimensions."));
        }
        dimensions.push(Dimension { lower: 1, length: lists[0].len() as i32 });
        Array::capacity(&dimensions)?;
        level = lists.concat();
    }
    let values = level.iter().map(|member| convert(member, element, typmod, &Value::Null, style));
    Array::with_dimensions(element, dimensions, values.collect::<SqlResult<_>>()?)
}
