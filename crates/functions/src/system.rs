//! Functions about the server and the session.

use std::env::consts::{ARCH, OS};

use weft_types::{Numeric, Rounding, SqlError, SqlResult, SqlState, TimestampTz, Type, Value, sql_error};

use crate::declare::{List, Name, Row, Xid, Xid8};
use crate::registry::Declarations;
use crate::{Body, Context, Function, Host, Volatility};

/// The version of PostgreSQL whose behaviour Weft has. Clients choose their SQL by it.
pub const SERVER_VERSION: &str = concat!("18.0 (Weft ", env!("CARGO_PKG_VERSION"), ")");
pub const SERVER_VERSION_NUMBER: &str = "180000";

pub(crate) fn declare(all: &mut Declarations) {
    let hosts: [(&str, &[Type], Type, Host); 8] = [
        ("nextval", &[Type::RegClass], Type::Int8, Host::NextVal),
        ("currval", &[Type::RegClass], Type::Int8, Host::CurrVal),
        ("pg_export_snapshot", &[], Type::Text, Host::ExportSnapshot),
        ("lastval", &[], Type::Int8, Host::LastVal),
        ("setval", &[Type::RegClass, Type::Int8], Type::Int8, Host::SetVal),
        ("setval", &[Type::RegClass, Type::Int8, Type::Bool], Type::Int8, Host::SetVal),
        ("pg_sleep", &[Type::Float8], Type::Void, Host::Sleep),
        ("pg_typeof", &[Type::Any], Type::RegType, Host::TypeOf),
    ];
    for (name, args, returns, host) in hosts {
        let function = Function::new(args, returns, Body::Host(host));
        all.add(&[name.into()], Function { volatility: Volatility::Volatile, ..function });
    }
    declare! { all;
        scalar ["version"] () -> String = format!("PostgreSQL {SERVER_VERSION} on {ARCH}-{OS}, 64-bit");
        scalar ["current_database"] () -> Name<&str>, Stable cx = Name(cx.session.database());
        scalar ["session_user", "getpgusername"] () -> Name<String>, Stable cx = Name(cx.session.user());
        scalar ["current_user"] () -> Name<String>, Stable cx = Name(cx.session.current_user());
        scalar ["current_schema"] () -> Option<Name<String>>, Stable cx =
            cx.session.schemas(false).into_iter().next().map(Name);
        scalar ["current_schemas"] (implicit: bool) -> List<Name<String>>, Stable cx =
            List(cx.session.schemas(implicit).into_iter().map(Name).collect());
        scalar ["pg_backend_pid"] () -> i32, Stable cx = cx.session.backend_pid();
        scalar ["txid_current"] () -> i64, Stable cx = transaction_number(cx);
        scalar ["pg_current_xact_id"] () -> Xid8<i64>, Stable cx = Xid8(transaction_number(cx));
        scalar [crate::CastContext::Explicit] (number: Xid8<i64>) -> Xid<u32> = Xid(*number as u32);
        scalar ["system_user"] () -> String, Stable cx = format!("scram-sha-256:{}", cx.session.user());
        scalar ["pg_is_in_recovery"] () -> bool = false;
        scalar ["pg_client_encoding", "getdatabaseencoding"] () -> Name<&str> = Name("UTF8");

        scalar ["current_setting"] (name: &str) -> String, Stable cx = cx.session.setting(name)?;
        scalar ["current_setting"] (name: &str, missing_ok: bool) -> Option<String>, Stable cx =
            match cx.session.setting(name) {
            Err(error) if missing_ok && error.state == SqlState::UNDEFINED_OBJECT => None,
            found => Some(found?),
        };
        scalar ["set_config"] (name: Option<&str>, value: Option<&str>, is_local: Option<bool>) -> String, Volatile cx =
            {
            let name = name.ok_or_else(|| sql_error!(NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?;
            cx.session.set_setting(name, value, is_local == Some(true))?
        };
        scalar ["pg_size_pretty"] (bytes: i64) -> String = size_pretty(bytes.into())?;
        scalar ["pg_size_pretty"] (bytes: Numeric) -> String = size_pretty(bytes)?;
        scalar ["pg_size_bytes"] (text: &str) -> i64 = size_bytes(text)?;
        scalar ["pg_column_size"] (value: &Value) -> i32 = match value.natural_type().length() {
            length @ 1.. => length.into(),
            _ => value.with_cell(|cell| cell.map_or(0, <[u8]>::len)) as i32 + 4,
        };
        scalar ["pg_input_is_valid"] (text: &str, ty: &str) -> bool, Stable cx = input_error(text, ty, cx)?.is_none();
        scalar ["pg_input_error_info"] (text: &str, ty: &str) -> ErrorInfo, Stable cx = {
            let error = input_error(text, ty, cx)?;
            let field = |read: fn(&SqlError) -> Option<String>| error.as_ref().and_then(read);
            ErrorInfo {
                message: field(|error| Some(error.message.clone())),
                detail: field(|error| error.detail.clone()),
                hint: field(|error| error.hint.clone()),
                sql_error_code: field(|error| Some(error.state.to_string())),
            }
        };
        scalar ["cursor position"] (cursor: &str, table: u32, name: &str) -> Row<Value>, Stable cx = Row(cursor_position(cursor, table, name, cx)?);
        scalar ["weft.pending_commit_timestamp"] () -> TimestampTz, Volatile _ = TimestampTz::PENDING;
    }
}

/// Uses the smallest unit in which the size rounds to less than 10,240.
fn size_pretty(bytes: Numeric) -> SqlResult<String> {
    let (mut size, mut unit) = (bytes.clone(), "bytes");
    for (power, larger) in (1..).zip(["kB", "MB", "GB", "TB", "PB"]) {
        if size.abs() >= Numeric::from(10_240) {
            (size, unit) = (bytes.div_to_scale(&(1i64 << (10 * power)).into(), 0, Rounding::Nearest)?, larger);
        }
    }
    Ok(format!("{size} {unit}"))
}

fn size_bytes(text: &str) -> SqlResult<i64> {
    let invalid = || sql_error!(INVALID_PARAMETER_VALUE, "invalid size: \"{text}\"");
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c.is_whitespace());
    let unit = text[number.len()..].trim().to_ascii_lowercase();
    let power = ["kb", "mb", "gb", "tb", "pb"].iter().position(|name| *name == unit).map(|power| power + 1);
    let power = power.or(["", "b", "bytes"].contains(&&*unit).then_some(0)).ok_or_else(invalid)?;
    let number = number.parse::<Numeric>().map_err(|error| match error.state {
        SqlState::INVALID_TEXT_REPRESENTATION => invalid(),
        _ => error,
    })?;
    number.mul(&(1i64 << (10 * power)).into())?.to_integer(Type::Int8)
}

/// Why `text` is no value of the named type, if it is not.
fn input_error(text: &str, type_name: &str, context: &Context) -> SqlResult<Option<SqlError>> {
    let (ty, typmod) = context.style.catalog()?.type_named(type_name)?;
    match Value::parse_as(ty, typmod, false, text, &context.style) {
        Err(error) if error.state == SqlState::STATEMENT_TOO_COMPLEX => Err(error),
        parsed => Ok(parsed.err()),
    }
}

columns!(ErrorInfo { message: Option<String>, detail: Option<String>, hint: Option<String>, sql_error_code: Option<String> });

/// Where the cursor's row of a table is stored.
fn cursor_position(cursor: &str, table: u32, name: &str, context: &Context) -> SqlResult<Value> {
    let places = match context.session.cursor_position(cursor)? {
        Some(Value::Record(row)) => row.values().to_vec(),
        Some(_) => return Err(sql_error!(INVALID_CURSOR_STATE, "cursor \"{cursor}\" is not positioned on a row")),
        None => Vec::new(),
    };
    let own =
        places.into_iter().filter(|place| matches!(place, Value::Record(own) if own.values()[0] == Value::Oid(table)));
    itertools::Itertools::exactly_one(own).map_err(|_| {
        sql_error!(INVALID_CURSOR_STATE, "cursor \"{cursor}\" is not a simply updatable scan of table \"{name}\"")
    })
}

/// The microsecond at which the transaction began, and the low bits of its session's number.
fn transaction_number(context: &Context) -> i64 {
    const SESSION_BITS: u32 = 11;
    context.style.now.0 << SESSION_BITS | i64::from(context.session.backend_pid()) & ((1 << SESSION_BITS) - 1)
}
