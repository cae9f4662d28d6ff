//! Functions of points, and of places in a log.

use weft_types::{Encoding, Numeric, Point, SqlError, SqlResult, Type, Value, sql_error};

use crate::declare::{Encoded, Lsn};
use crate::registry::Declarations;

/// Coordinates this close are the same.
const EPSILON: f64 = 1e-6;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["point"] (x: f64, y: f64) -> Point = Point { x, y };
        scalar ["+"] (a: Point, b: Point) -> Point = Point { x: a.x + b.x, y: a.y + b.y };
        scalar ["-"] (a: Point, b: Point) -> Point = Point { x: a.x - b.x, y: a.y - b.y };
        scalar ["*"] (a: Point, b: Point) -> Point = Point { x: a.x * b.x - a.y * b.y, y: a.x * b.y + a.y * b.x };
        scalar ["/"] (a: Point, b: Point) -> Point = match b.x * b.x + b.y * b.y {
            0.0 => return Err(SqlError::division_by_zero()),
            norm => Point { x: (a.x * b.x + a.y * b.y) / norm, y: (a.y * b.x - a.x * b.y) / norm },
        };
        scalar ["<->"] (a: Point, b: Point) -> f64 = (a.x - b.x).hypot(a.y - b.y);
        scalar ["~="] (a: Point, b: Point) -> bool = is_close(a.x, b.x) && is_close(a.y, b.y);
        scalar ["<>"] (a: Point, b: Point) -> bool = !is_close(a.x, b.x) || !is_close(a.y, b.y);
        scalar ["?|", "isvertical"] (a: Point, b: Point) -> bool = is_close(a.x, b.x);
        scalar ["?-", "ishorizontal"] (a: Point, b: Point) -> bool = is_close(a.y, b.y);
        scalar ["<<"] (a: Point, b: Point) -> bool = a.x + EPSILON < b.x;
        scalar [">>"] (a: Point, b: Point) -> bool = a.x > b.x + EPSILON;
        scalar ["<<|", "<^"] (a: Point, b: Point) -> bool = a.y + EPSILON < b.y;
        scalar ["|>>", ">^"] (a: Point, b: Point) -> bool = a.y > b.y + EPSILON;
        scalar ["slope"] (a: Point, b: Point) -> f64 = if is_close(a.x, b.x) { f64::INFINITY } else { (a.y - b.y) / (a.x - b.x) };
        scalar ["pg_lsn"] (bytes: Numeric) -> Lsn<Value> = lsn(&bytes)?;
        scalar ["-"] (a: Lsn<Encoded>, b: Lsn<Encoded>) -> Numeric = offset(&a).sub(&offset(&b))?;
        scalar ["+"] (a: Lsn<Encoded>, bytes: Numeric) -> Lsn<Value> = lsn(&offset(&a).add(&bytes)?)?;
        scalar ["+"] (bytes: Numeric, a: Lsn<Encoded>) -> Lsn<Value> = lsn(&offset(&a).add(&bytes)?)?;
        scalar ["-"] (a: Lsn<Encoded>, bytes: Numeric) -> Lsn<Value> = lsn(&offset(&a).sub(&bytes)?)?;
    }
}

fn is_close(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() <= EPSILON || (a.is_nan() && b.is_nan())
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
