//! Dates and times in paths.

use std::cmp::Ordering;

use weft_types::json::path::Expression;
use weft_types::{Category, SqlError, SqlResult, Type, Value, sql_error};

use super::method::integer_arguments;
use super::{Evaluator, Item};
use crate::CastContext;
use crate::template::read_strictly;

/// What a string is tried against when there is no template.
fn iso_templates() -> impl Iterator<Item = String> {
    let times = ["HH24:MI:SS.USTZ", "HH24:MI:SSTZ", "HH24:MI:SS.US", "HH24:MI:SS"];
    let with_dates = ["", "yyyy-mm-dd ", "yyyy-mm-dd\"T\""]
        .into_iter()
        .flat_map(move |date| times.map(|time| format!("{date}{time}")));
    ["yyyy-mm-dd".into()].into_iter().chain(with_dates)
}

fn invalid(message: String) -> SqlError {
    sql_error!(INVALID_ARGUMENT_FOR_SQL_JSON_DATETIME_FUNCTION, "{message}")
}

fn is_zoned(ty: Type) -> bool {
    matches!(ty, Type::TimeTz | Type::TimestampTz)
}

fn is_dated(ty: Type) -> bool {
    !matches!(ty, Type::Time | Type::TimeTz)
}

impl Evaluator<'_> {
    pub(super) fn read_time(&self, method: &str, args: &[Expression], item: &Item) -> SqlResult<Item> {
        let text = item
            .value
            .as_str()
            .ok_or_else(|| invalid(format!("jsonpath item method .{method}() can only be applied to a string")))?;
        let unrecognized = || invalid(format!("{method} format is not recognized: \"{text}\""));
        let (value, offset_seconds) = match args {
            [Expression::String(template)] => read_strictly(text, template)?,
            _ => iso_templates().find_map(|template| read_strictly(text, &template).ok()).ok_or_else(unrecognized)?,
        };
        let Some(to) = Type::from_name(&method.replace('_', "")) else { return Ok(Item { value, offset_seconds }) };
        let from = value.natural_type();
        let is_possible = match to {
            Type::Time => from != Type::Date,
            Type::TimeTz => !matches!(from, Type::Date | Type::Timestamp),
            _ => is_dated(from),
        };
        if !is_possible {
            return Err(unrecognized());
        }
        let value = if (from, to) == (Type::TimestampTz, Type::TimeTz) {
            crate::convert(&value, from, to, CastContext::Explicit, self.context)?
        } else {
            self.convert_time(&value, to)?
        };
        let offset_seconds = match value {
            Value::TimestampTz(at) if from != to => self.context.style.time_zone.offset_at(at),
            _ => offset_seconds,
        };
        Ok(Item {
            value: value.coerce(to, to.typmod(&integer_arguments(method, args, invalid)?)?, true)?,
            offset_seconds,
        })
    }

    fn convert_time(&self, value: &Value, to: Type) -> SqlResult<Value> {
        let from = value.natural_type();
        if is_zoned(from) != is_zoned(to) && !self.uses_zone {
            return Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "cannot convert value from {} to {} without time zone usage",
                from.name(),
                to.name()
            )
            .hint("Use *_tz() function for time zone support."));
        }
        crate::convert(value, from, to, CastContext::Explicit, self.context)
    }

    /// Of two values of different types. `None` if they cannot be compared.
    pub(super) fn compare_times(&self, a: &Value, b: &Value) -> SqlResult<Option<Ordering>> {
        let types = [a, b].map(Value::natural_type);
        let common = match (is_dated(types[0]), types.into_iter().any(is_zoned)) {
            _ if types.iter().any(|ty| ty.category() != Category::DateTime)
                || is_dated(types[0]) != is_dated(types[1]) =>
            {
                return Ok(None);
            }
            (true, true) => Type::TimestampTz,
            (true, false) => Type::Timestamp,
            (false, _) => Type::TimeTz,
        };
        // A date beyond the last timestamp is later than all of them.
        Ok(Some(match (self.convert_time(a, common), self.convert_time(b, common)) {
            (Err(error), _) if super::is_soft(&error) => Ordering::Greater,
            (_, Err(error)) if super::is_soft(&error) => Ordering::Less,
            (a, b) => a?.cmp(&b?),
        }))
    }
}
