//! Documents from SQL values.

use weft_types::json::{Node, write_string};
use weft_types::{Array, DateStyle, Dimension, SqlResult, Style, Value, sql_error, utf8};

use super::Document;
use crate::declare::Rest;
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
            Document::new(object(args.0, &cx.style)?)?;
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    either_type!(all; "json" Document<false>; "jsonb" Document<true>;);
    declare! { all;
        scalar ["array_to_json"] (values: &Array) -> Document<false>, Stable cx =
            Document::new(single(&values.clone().into(), &cx.style))?;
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

fn object(args: &[Value], style: &Style) -> SqlResult<Vec<u8>> {
    let (pairs, []) = args.as_chunks() else {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements"));
    };
    let entry = |[key, value]: &[Value; 2]| {
        let mut out = Vec::new();
        write_key(key, style, &mut out)?;
        write_value(value, style, &mut out);
        Ok(out)
    };
    enclose(b"{", &pairs.iter().map(entry).collect::<SqlResult<Vec<_>>>()?, b"}")
}

fn enclose(open: &[u8], members: &[Vec<u8>], close: &[u8]) -> SqlResult<Vec<u8>> {
    check_length(members.iter().map(Vec::len).sum())?;
    Ok([open, &members.join(&b", "[..]), close].concat())
}

/// Appends a key and the colon after it.
pub(crate) fn write_key(key: &Value, style: &Style, out: &mut Vec<u8>) -> SqlResult<()> {
    match key {
        Value::Null => return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key")),
        Value::Array(_) | Value::Json(_) | Value::Jsonb(_) => {
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json"));
        }
        _ => write_string(&scalar_text(key, style), out),
    }
    out.extend_from_slice(b" : ");
    Ok(())
}

pub(crate) fn write_value(value: &Value, style: &Style, out: &mut Vec<u8>) {
    let is_number = match value {
        Value::Numeric(number) => number.is_finite(),
        _ => value.as_i64().is_some() || value.as_f64().is_some_and(f64::is_finite),
    };
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(_) => out.extend_from_slice(scalar_text(value, style).as_bytes()),
        Value::Array(array) => write_nested(array.dimensions(), array.values(), style, out),
        _ if is_number || matches!(value, Value::Json(_) | Value::Jsonb(_)) => value.write_text(style, out),
        _ => write_string(&scalar_text(value, style), out),
    }
}

fn write_nested(dimensions: &[Dimension], values: &[Value], style: &Style, out: &mut Vec<u8>) {
    out.push(b'[');
    if let Some((outer, inner)) = dimensions.split_first() {
        for part in values.chunks(values.len() / outer.length as usize) {
            if inner.is_empty() {
                write_value(&part[0], style, out)
            } else {
                write_nested(inner, part, style, out)
            }
            out.push(b',');
        }
        out.pop();
    }
    out.push(b']');
}

/// Dates and timestamps are written as ISO 8601 has them, whatever the session's style.
fn scalar_text(value: &Value, style: &Style) -> String {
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
