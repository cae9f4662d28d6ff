//! The methods of items, but for those of dates and times.

use weft_types::json::path::Expression;
use weft_types::{Jsonb, Numeric, Rounding, SqlError, SqlResult, Style, Type, Value, parse_bool, sql_error};

use super::{Evaluator, Item};

fn misapplied(method: &str, wanted: &str) -> SqlError {
    sql_error!(NON_NUMERIC_SQL_JSON_ITEM, "jsonpath item method .{method}() can only be applied to {wanted}")
}

fn invalid_for(ty: Type, method: &str, value: &Value) -> SqlError {
    sql_error!(
        NON_NUMERIC_SQL_JSON_ITEM,
        "argument \"{value}\" of jsonpath item method .{method}() is invalid for type {ty}"
    )
}

/// A number or a string, as a finite number that `ty` can hold.
fn number(method: &str, value: &Value, ty: Type) -> SqlResult<Numeric> {
    let converted = match value {
        Value::Numeric(number) if ty.is_integer() => {
            Value::parse(ty, &number.round(0, Rounding::Nearest)?.to_string(), &Style::default())
        }
        Value::Numeric(_) | Value::Text(_) => Value::parse(ty, &value.to_string(), &Style::default()),
        _ => return Err(misapplied(method, "a string or numeric value")),
    };
    let number = match (converted.map_err(|_| invalid_for(ty, method, value))?, value) {
        (Value::Float8(_), Value::Numeric(exact)) => exact.clone(),
        (Value::Float8(float), _) => Numeric::from_float(float, f64::DIGITS)?,
        (Value::Numeric(number), _) => number,
        (whole, _) => whole.as_i64().unwrap_or_default().into(),
    };
    let infinite =
        || sql_error!(NON_NUMERIC_SQL_JSON_ITEM, "NaN or Infinity is not allowed for jsonpath item method .{method}()");
    Some(number).filter(Numeric::is_finite).ok_or_else(infinite)
}

pub(super) fn integer_arguments(
    method: &str,
    args: &[Expression],
    error: fn(String) -> SqlError,
) -> SqlResult<Vec<i32>> {
    let numbers = args.iter().filter_map(|arg| if let Expression::Number(number) = arg { Some(number) } else { None });
    let too_large = |_| error(format!("argument of jsonpath item method .{method}() is out of range for type integer"));
    numbers.map(|number| number.to_integer(Type::Int4).map_err(too_large)).collect()
}

impl Evaluator<'_> {
    pub(super) fn method(&self, name: &str, args: &[Expression], item: &Item) -> SqlResult<Item> {
        Ok(match (name, &item.value) {
            ("type", _) => item.kind().into(),
            ("size", _) => Numeric::from(item.elements().map_or(1, Iterator::count) as i64).into(),
            ("abs", Value::Numeric(number)) => number.abs().into(),
            ("floor", Value::Numeric(number)) => number.round(0, Rounding::Floor)?.into(),
            ("ceiling", Value::Numeric(number)) => number.round(0, Rounding::Ceiling)?.into(),
            ("abs" | "floor" | "ceiling", _) => return Err(misapplied(name, "a numeric value")),
            ("double", value) => number(name, value, Type::Float8)?.into(),
            ("bigint", value) => number(name, value, Type::Int8)?.into(),
            ("integer", value) => number(name, value, Type::Int4)?.into(),
            ("number" | "decimal", value) => {
                let number = Value::from(number(name, value, Type::Numeric)?);
                let typmod = Type::Numeric.typmod(&integer_arguments(name, args, |message| {
                    sql_error!(NON_NUMERIC_SQL_JSON_ITEM, "{message}")
                })?)?;
                number.coerce(Type::Numeric, typmod, true).map_err(|_| invalid_for(Type::Numeric, name, value))?.into()
            }
            ("boolean", Value::Bool(_)) => item.clone(),
            ("boolean", value @ Value::Numeric(number)) => number
                .to_string()
                .parse::<i32>()
                .map(|whole| whole != 0)
                .map_err(|_| invalid_for(Type::Bool, name, value))?
                .into(),
            ("boolean", value @ Value::Text(text)) => {
                parse_bool(text).ok_or_else(|| invalid_for(Type::Bool, name, value))?.into()
            }
            ("boolean", _) => return Err(misapplied(name, "a boolean, string, or numeric value")),
            ("string", Value::Null | Value::Jsonb(_)) => {
                return Err(misapplied(name, "a boolean, string, numeric, or datetime value"));
            }
            ("string", _) => {
                let json = item.to_jsonb()?;
                json.root().as_str().map_or_else(|| Value::Jsonb(json.clone()).to_string(), String::from).into()
            }
            _ => self.read_time(name, args, item)?,
        })
    }

    /// An object for each entry. Those of one object share an `id`.
    pub(super) fn pairs(&self, item: &Item) -> SqlResult<Vec<Item>> {
        let misapplied = || {
            sql_error!(SQL_JSON_OBJECT_NOT_FOUND, "jsonpath item method .keyvalue() can only be applied to an object")
        };
        let id = Item::from(Numeric::from(self.objects.replace(self.objects.get() + 1))).to_jsonb()?;
        let pair = |(key, value)| {
            let key = Item::from(Value::from(key as &str)).to_jsonb()?;
            Ok(Value::Jsonb(Jsonb::object([("id", id.root()), ("key", key.root()), ("value", value)])?).into())
        };
        item.entries().ok_or_else(misapplied)?.map(pair).collect()
    }
}
