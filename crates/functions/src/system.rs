//! Functions about the server and the session, and those that make identifiers.

use std::env::consts::{ARCH, OS};

use weft_types::datetime::{DAY, UNIX_EPOCH_DAY};
use weft_types::{NO_TYPMOD, Numeric, Rounding, SqlResult, SqlState, TimestampTz, Type, sql_error};

use crate::declare::{List, Name, Uuid};
use crate::registry::Declarations;
use crate::{Body, Context, Function, Host, Volatility};

/// The version of PostgreSQL whose behaviour Weft has. Clients choose their SQL by it.
pub const SERVER_VERSION: &str = concat!("18.0 (Weft ", env!("CARGO_PKG_VERSION"), ")");
pub const SERVER_VERSION_NUMBER: &str = "180000";

const UTF8: i32 = 6;

pub(crate) fn declare(all: &mut Declarations) {
    let hosts: [(&str, &[Type], Type, Host); 7] = [
        ("nextval", &[Type::RegClass], Type::Int8, Host::NextVal),
        ("currval", &[Type::RegClass], Type::Int8, Host::CurrVal),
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
        scalar ["current_user", "session_user"] () -> Name<&str>, Stable cx = Name(cx.session.user());
        scalar ["current_schema"] () -> Option<Name<String>>, Stable cx =
            cx.session.schemas().into_iter().next().map(Name);
        scalar ["current_schemas"] (implicit: bool) -> List<Name<String>>, Stable cx = current_schemas(implicit, cx);
        scalar ["pg_backend_pid"] () -> i32, Stable cx = cx.session.backend_pid();
        scalar ["pg_is_in_recovery"] () -> bool = false;
        scalar ["pg_client_encoding", "getdatabaseencoding"] () -> Name<&str> = Name("UTF8");
        scalar ["pg_encoding_to_char"] (encoding: i32) -> Name<&str> = Name(if encoding == UTF8 { "UTF8" } else { "" });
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
        scalar ["format_type"] (oid: u32, typmod: Option<i32>) -> String = match Type::from_oid(oid) {
            Some(ty) if typmod.is_none() => ty.to_string(),
            Some(ty) => ty.format(typmod.unwrap_or(NO_TYPMOD)),
            None => if oid == 0 { "-" } else { "???" }.into(),
        };
        scalar ["pg_size_pretty"] (bytes: i64) -> String = size_pretty(bytes.into())?;
        scalar ["pg_size_pretty"] (bytes: Numeric) -> String = size_pretty(bytes)?;
        scalar ["gen_random_uuid", "uuidv4"] () -> Uuid, Volatile _ = Uuid(uuid::Uuid::new_v4().into_bytes());
        scalar ["uuidv7"] () -> Uuid, Volatile _ = Uuid(uuid::Uuid::now_v7().into_bytes());
        scalar ["uuid_extract_version"] (id: Uuid) -> Option<i16> = uuid_version(id).map(i16::from);
        scalar ["uuid_extract_timestamp"] (id: Uuid) -> Option<TimestampTz> = uuid_timestamp(id);
    }
}

fn current_schemas(implicit: bool, context: &Context) -> List<Name<String>> {
    let mut schemas = context.session.schemas();
    if implicit && !schemas.iter().any(|schema| schema == "pg_catalog") {
        schemas.insert(0, "pg_catalog".into());
    }
    List(schemas.into_iter().map(Name).collect())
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

fn uuid_version(Uuid(bytes): Uuid) -> Option<u8> {
    (bytes[8] >> 6 == 0b10).then_some(bytes[6] >> 4)
}

fn uuid_timestamp(id: Uuid) -> Option<TimestampTz> {
    /// From 1582-10-15, where version 1 counts from, to 2000-01-01.
    const GREGORIAN_DAYS: i64 = 152_384;
    let high = (u128::from_be_bytes(id.0) >> 64) as u64;
    match uuid_version(id)? {
        1 => {
            let ticks = (high & 0xfff) << 48 | (high >> 16 & 0xffff) << 32 | high >> 32;
            Some(TimestampTz((ticks / 10) as i64 - GREGORIAN_DAYS * DAY))
        }
        7 => Some(TimestampTz((high >> 16) as i64 * 1000 + UNIX_EPOCH_DAY * DAY)),
        _ => None,
    }
}
