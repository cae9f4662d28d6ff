//! Documents from SQL values.

use itertools::Itertools;
use weft_types::json::{Node, write_string};
use weft_types::{Array, DateStyle, Dimension, SqlResult, Style, Type, Value, sql_error, utf8};

use super::Document;
use super::access::{elements, entries, kind, text};
use crate::declare::{Rest, Row, Texts, Typed};
use crate::registry::Declarations;
use crate::text::check_length;

macro_rules! either_type {
    ($all:ident; $($name:literal $doc:ty;)*) => {$(declare! { $all;
        scalar [concat!("to_", $name)] (value: &Value) -> $doc, Stable cx = Document::new(single(value, &cx.style))?;
        scalar [concat!($name, "_build_array")] () -> $doc = Document::new("[]".into())?;
        scalar [concat!($name, "_build_array")] (args: Rest) -> $doc, Stable cx =
            Document::new(array(args.0, &cx.style)?)?;
        scalar [concat!($name, "_build_object")] () -> $doc = Document::new("{}".into())?;
        scalar [concat!($name, "_build_object")] (args: Rest) -> $doc, Stable cx =
            Document::new(object(args.0, <$doc>::ty(), &cx.style)?)?;
        scalar [concat!($name, "_object")] (pairs: Texts<&Array>) -> $doc, Stable cx = {
            let is_listed = matches!(pairs.dimensions(), [] | [_] | [_, Dimension { length: 2, .. }]);
            if !is_listed || pairs.values().len() % 2 == 1 {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array must have two columns or an even number of elements"));
            }
            Document::new(object(pairs.values(), Type::Json, &cx.style)?)?
        };
        scalar [concat!($name, "_object")] (keys: Texts<&Array>, values: Texts<&Array>) -> $doc, Stable cx = {
            if keys.dimensions().len().max(values.dimensions().len()) > 1 || keys.values().len() != values.values().len() {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "mismatched array dimensions"));
            }
            let pairs: Vec<_> = keys.values().iter().interleave(values.values()).cloned().collect();
            Document::new(object(&pairs, Type::Json, &cx.style)?)?
        };
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    either_type!(all; "json" Document<false>; "jsonb" Document<true>;);
    declare! { all;
        scalar ["array_to_json"] (values: &Array) -> Document<false>, Stable cx =
            Document::new(single(&values.clone().into(), &cx.style))?;
        scalar ["array_to_json"] (values: &Array, is_pretty: bool) -> Document<false>, Stable cx =
            Document::new(in_lines(&values.clone().into(), is_pretty, &cx.style))?;
        scalar ["row_to_json"] (row: Row<&Value>) -> Document<false>, Stable cx = Document::new(single(&row, &cx.style))?;
        scalar ["row_to_json"] (row: Row<&Value>, is_pretty: bool) -> Document<false>, Stable cx =
            Document::new(in_lines(&row, is_pretty, &cx.style))?;
        scalar ["json_strip_nulls"] (doc: Document<false>) -> Document<false> = Document::new(without_nulls(&doc.0, false)?)?;
        scalar ["json_strip_nulls"] (doc: Document<false>, in_arrays: bool) -> Document<false> =
            Document::new(without_nulls(&doc.0, in_arrays)?)?;
        scalar ["jsonb_pretty"] (node: Node) -> String = {
            let mut text = Vec::new();
            node.write_text(Some(0), &mut text);
            utf8(&text)?.into()
        };
    }
}

fn single(value: &Value, style: &Style) -> Vec<u8> {
    let mut out = Vec::new();
    write_value(value, style, &mut out);
    out
}

fn array(values: &[Value], style: &Style) -> SqlResult<Vec<u8>> {
    let elements: Vec<_> = values.iter().map(|value| single(value, style)).collect();
    enclose(b"[", &elements, b"]")
}

fn object(args: &[Value], ty: Type, style: &Style) -> SqlResult<Vec<u8>> {
    let (pairs, []) = args.as_chunks() else {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements"));
    };
    let entry = |[key, value]: &[Value; 2]| {
        let mut out = Vec::new();
        write_key(key, ty, style, &mut out)?;
        write_value(value, style, &mut out);
        Ok(out)
    };
    enclose(b"{", &pairs.iter().map(entry).collect::<SqlResult<Vec<_>>>()?, b"}")
}

fn enclose(open: &[u8], members: &[Vec<u8>], close: &[u8]) -> SqlResult<Vec<u8>> {
    check_length(members.iter().map(Vec::len).sum())?;
    Ok([open, &members.join(&b", "[..]), close].concat())
}

/// `ty` is that of the document.
fn key_text(key: &Value, ty: Type, style: &Style) -> SqlResult<String> {
    match key {
        Value::Null if ty == Type::Jsonb => Err(sql_error!(INVALID_PARAMETER_VALUE, "key must not be null")),
        Value::Null => Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key")),
        Value::Array(_) | Value::Record(_) | Value::Json(_) | Value::Jsonb(_) => {
            Err(sql_error!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json"))
        }
        _ => Ok(scalar_text(key, style)),
    }
}

/// Appends a key and the colon after it.
pub(crate) fn write_key(key: &Value, ty: Type, style: &Style, out: &mut Vec<u8>) -> SqlResult<()> {
    write_string(&key_text(key, ty, style)?, out);
    out.extend_from_slice(b" : ");
    Ok(())
}

/// Fails if the object, or with `is_deep` any within the document, has a key twice.
pub(crate) fn check_unique_keys(document: &Value, is_deep: bool) -> SqlResult<()> {
    let members = match kind(document) {
        "object" => entries(document, "")?,
        "array" if is_deep => {
            return elements(document, "")?.iter().try_for_each(|inner| check_unique_keys(inner, true));
        }
        _ => return Ok(()),
    };
    if let Some(key) = members.iter().map(|(key, _)| key).duplicates().next() {
        return Err(sql_error!(DUPLICATE_JSON_OBJECT_KEY_VALUE, "duplicate JSON object key value: \"{key}\""));
    }
    members.iter().filter(|_| is_deep).try_for_each(|(_, inner)| check_unique_keys(inner, true))
}

/// If `is_pretty`, each outermost member after the first starts a line.
fn in_lines(value: &Value, is_pretty: bool, style: &Style) -> Vec<u8> {
    let mut out = Vec::new();
    write_separated(value, if is_pretty { ",\n " } else { "," }, style, &mut out);
    out
}

fn without_nulls(document: &Value, in_arrays: bool) -> SqlResult<Vec<u8>> {
    let (mut members, is_null) = (Vec::new(), |value: &Value| kind(value) == "null");
    let [open, close] = match kind(document) {
        "object" => {
            for (key, value) in entries(document, "")?.into_iter().filter(|(_, value)| !is_null(value)) {
                members.push([single(&key.into(), &Style::default()), without_nulls(&value, in_arrays)?].join(&b':'));
            }
            *b"{}"
        }
        "array" => {
            for value in elements(document, "")?.into_iter().filter(|value| !in_arrays || !is_null(value)) {
                members.push(without_nulls(&value, in_arrays)?);
            }
            *b"[]"
        }
        "string" => return Ok(single(&text(Some(document.clone()))?.into(), &Style::default())),
        _ => return Ok(document.to_string().trim().into()),
    };
    Ok([&[open][..], &members.join(&b','), &[close]].concat())
}

pub(crate) fn write_value(value: &Value, style: &Style, out: &mut Vec<u8>) {
    write_separated(value, ",", style, out);
}

fn write_separated(value: &Value, comma: &str, style: &Style, out: &mut Vec<u8>) {
    let is_number = match value {
        Value::Numeric(number) => number.is_finite(),
        _ => value.as_i64().is_some() || value.as_f64().is_some_and(f64::is_finite),
    };
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(_) => out.extend_from_slice(scalar_text(value, style).as_bytes()),
        Value::Array(array) => write_nested(array.dimensions(), array.values(), comma, style, out),
        Value::Record(record) => {
            out.push(b'{');
            for (index, (field, value)) in record.fields().iter().zip(record.values()).enumerate() {
                out.extend(comma.bytes().filter(|_| index > 0));
                write_string(&field.name, out);
                out.push(b':');
                write_value(value, style, out);
            }
            out.push(b'}');
        }
        _ if is_number || matches!(value, Value::Json(_) | Value::Jsonb(_)) => value.write_text(style, out),
        _ => write_string(&scalar_text(value, style), out),
    }
}

fn write_nested(dimensions: &[Dimension], values: &[Value], comma: &str, style: &Style, out: &mut Vec<u8>) {
    out.push(b'[');
    if let Some((outer, inner)) = dimensions.split_first() {
        for (index, part) in values.chunks(values.len() / outer.length as usize).enumerate() {
            out.extend(comma.bytes().filter(|_| index > 0));
            if inner.is_empty() {
                write_value(&part[0], style, out)
            } else {
                write_nested(inner, part, ",", style, out)
            }
        }
    }
    out.push(b']');
}

/// Dates and timestamps are written as ISO 8601 has them, whatever the session's style.
pub(super) fn scalar_text(value: &Value, style: &Style) -> String {
    let iso = || value.to_text(&Style { date_style: DateStyle::Iso, ..style.clone() }).replacen(' ', "T", 1);
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Date(_) => iso().replace('T', " "),
        Value::TimestampTz(at) if at.is_finite() && style.time_zone.offset_at(*at) % 3600 == 0 => {
            let text = iso();
            text.strip_suffix(" BC").map_or_else(|| format!("{text}:00"), |text| format!("{text}:00 BC"))
        }
        Value::Timestamp(_) | Value::TimestampTz(_) => iso(),
        _ => value.to_text(style),
    }
}
