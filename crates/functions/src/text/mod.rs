mod bytea;
mod citext;
mod digest;
mod format;
mod like;
mod regex;
mod similar;
mod string;
pub mod trigram;
mod unicode;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use digest::hash;
pub(crate) use like::like;
use weft_types::{SqlResult, sql_error};

use crate::registry::Declarations;

/// The longest string, as in PostgreSQL.
const LENGTH_MAX: usize = (1 << 30) - 5;

pub(crate) fn declare(all: &mut Declarations) {
    bytea::declare(all);
    citext::declare(all);
    digest::declare(all);
    format::declare(all);
    like::declare(all);
    regex::declare(all);
    string::declare(all);
    trigram::declare(all);
    unicode::declare(all);
}

/// Must be called before building a string whose length does not follow from that of the arguments.
pub(crate) fn check_length(bytes: usize) -> SqlResult<()> {
    if bytes > LENGTH_MAX {
        return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "requested length too large"));
    } else if bytes > AFFORDABLE_LENGTH.load(Ordering::Relaxed) {
        return Err(sql_error!(OUT_OF_MEMORY, "out of memory")
            .detail(format!("A value of {bytes} bytes is too large for this node's memory.")));
    }
    Ok(())
}

static AFFORDABLE_LENGTH: AtomicUsize = AtomicUsize::new(usize::MAX);

/// From now on, no function builds a string that could not be copied within `memory_bytes`.
pub fn limit_memory(memory_bytes: usize) {
    AFFORDABLE_LENGTH.store(memory_bytes / 2, Ordering::Relaxed);
}

/// The positions from 0 that `SUBSTRING(... FROM start FOR count)` takes, which may run past the end.
pub(crate) fn substring_range(start: i32, count: Option<i32>) -> SqlResult<Range<usize>> {
    let index = |position: i64| (position - 1).max(0) as usize;
    match count {
        Some(..0) => Err(sql_error!(SUBSTRING_ERROR, "negative substring length not allowed")),
        Some(count) => Ok(index(start.into())..index(i64::from(start) + i64::from(count))),
        None => Ok(index(start.into())..LENGTH_MAX),
    }
}

/// How many positions `OVERLAY` keeps before its replacement, and the position from which it keeps the rest.
pub(crate) fn overlay_ends(start: i32, count: i32) -> SqlResult<(usize, usize)> {
    let kept = substring_range(1, Some(start.saturating_sub(1)))?.end;
    let resumed = start.checked_add(count).ok_or_else(|| weft_types::Type::Int4.out_of_range())?;
    Ok((kept, substring_range(resumed, None)?.start))
}
