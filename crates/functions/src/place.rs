//! Functions of places in a log.

use weft_types::{Encoding, Numeric, SqlResult, Type, Value, sql_error};

use crate::declare::{Encoded, Lsn};
use crate::registry::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["pg_lsn"] (bytes: Numeric) -> Lsn<Value> = lsn(&bytes)?;
        scalar ["-"] (a: Lsn<Encoded>, b: Lsn<Encoded>) -> Numeric = offset(&a).sub(&offset(&b))?;
        scalar ["+"] (a: Lsn<Encoded>, bytes: Numeric) -> Lsn<Value> = lsn(&offset(&a).add(&bytes)?)?;
        scalar ["+"] (bytes: Numeric, a: Lsn<Encoded>) -> Lsn<Value> = lsn(&offset(&a).add(&bytes)?)?;
        scalar ["-"] (a: Lsn<Encoded>, bytes: Numeric) -> Lsn<Value> = lsn(&offset(&a).sub(&bytes)?)?;
    }
}

fn offset(lsn: &[u8]) -> Numeric {
    lsn.iter().fold(0, |number, &byte| number << 8 | i128::from(byte)).into()
}

fn lsn(offset: &Numeric) -> SqlResult<Lsn<Value>> {
    let offset = offset.to_integer::<u64>(Type::PgLsn);
    let offset = offset.map_err(|error| match error.state {
        weft_types::SqlState::NUMERIC_VALUE_OUT_OF_RANGE => sql_error!(INVALID_PARAMETER_VALUE, "pg_lsn out of range"),
        _ => error,
    })?;
    Ok(Lsn(Encoding::PgLsn.value(&offset.to_be_bytes())))
}
