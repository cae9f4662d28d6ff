//! The trigger functions that are part of the server.

use weft_catalog::{Trigger, TriggerTiming};
use weft_types::search::Language;
use weft_types::{Category, Record, RegKind, SqlResult, Type, Value, sql_error};

use crate::Operation;

pub const BUILT_IN_TRIGGERS: [&str; 3] =
    ["suppress_redundant_updates_trigger", "tsvector_update_trigger", "tsvector_update_trigger_column"];

/// Gives the row to write, or NULL to skip it.
pub(crate) fn fire(
    function: &str,
    trigger: &Trigger,
    operation: Operation,
    [old, new]: &[Value; 2],
) -> SqlResult<Value> {
    let is_before_row = trigger.timing == TriggerTiming::Before && trigger.is_for_each_row;
    let suppresses = function == BUILT_IN_TRIGGERS[0];
    match new {
        Value::Record(row) if is_before_row && !suppresses => {
            with_vector(row, &trigger.arguments, function == BUILT_IN_TRIGGERS[2])
        }
        _ if is_before_row && suppresses && operation == Operation::Update => {
            Ok(if old.is_identical(new) { Value::Null } else { new.clone() })
        }
        _ => {
            let events = if suppresses { "update" } else { "insert or update" };
            Err(sql_error!(TRIGGER_PROTOCOL_VIOLATED, "{function}: must be called before {events}, for each row"))
        }
    }
}

/// The arguments name a `tsvector` column, a configuration or the column that holds one, and the text columns.
fn with_vector(row: &Record, arguments: &[String], has_config_column: bool) -> SqlResult<Value> {
    let [target, config, sources @ ..] = arguments else {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "the trigger needs a tsvector column and a configuration"));
    };
    let column =
        |name: &str, what: &str, fits: fn(Type) -> bool| match row.fields().iter().position(|own| own.name == name) {
            Some(position) if fits(row.fields()[position].ty.base()) => Ok(position),
            Some(_) => Err(sql_error!(DATATYPE_MISMATCH, "column \"{name}\" is not of {what} type")),
            None => Err(sql_error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist")),
        };
    let (target, mut values) = (column(target, "tsvector", |ty| ty == Type::TsVector)?, row.values().to_vec());
    let language = if has_config_column {
        let oid = values[column(config, "regconfig", |ty| ty == Type::RegConfig)?].as_oid();
        let missing = || sql_error!(NULL_VALUE_NOT_ALLOWED, "configuration column \"{config}\" must not be null");
        oid.and_then(|oid| Language::from_oid(RegKind::Config, oid)).ok_or_else(missing)?
    } else if config.contains('.') {
        Language::named(RegKind::Config, config)?
    } else {
        let message = format!("text search configuration name \"{config}\" must be schema-qualified");
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "{message}"));
    };
    let sources = sources.iter().map(|name| column(name, "a character", |ty| ty.category() == Category::String));
    let texts =
        sources.collect::<SqlResult<Vec<_>>>()?.into_iter().filter_map(|position| row.values()[position].as_str());
    values[target] = weft_functions::document_vector(language, texts, 0)?;
    Ok(Record::new(row.ty(), values).into())
}
