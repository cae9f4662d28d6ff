//! Reads in the past, as `weft.read_only_staleness` or an imported snapshot asks for them.

use std::time::Duration;

use weft_txn::{Isolation, Staleness, Transaction};
use weft_types::{SqlError, SqlResult, Style, TimestampTz, sql_error};

use crate::Session;

const UNITS: [(&str, u64); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000), ("ns", 1)];

/// `None` if the text is no value for the setting.
pub(crate) fn parse(text: &str) -> Option<Staleness> {
    let (bound, argument) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    match (&*bound.to_ascii_uppercase(), argument.trim()) {
        ("STRONG", "") => Some(Staleness::None),
        ("EXACT_STALENESS", age) => duration(age).map(Staleness::Exact),
        ("MAX_STALENESS", age) => duration(age).map(Staleness::AtMost),
        // The setting is read anew at times, so words such as `now` would not keep their meaning.
        ("READ_TIMESTAMP", time) if time.starts_with(|first: char| first.is_ascii_digit()) => {
            let micros = TimestampTz::parse(time, &Style::default()).ok()?.0;
            let micros = u64::try_from(micros.checked_sub(TimestampTz::from_unix_nanos(0).0)?).ok()?;
            // The end of the microsecond, so that a commit is seen at the timestamp that was shown for it.
            Some(Staleness::At(micros.checked_mul(1_000)?.checked_add(999)?))
        }
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, nanos) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    Some(Duration::from_nanos(count.parse::<u64>().ok()?.checked_mul(*nanos)?))
}

/// Sends a transaction that has read nothing into the past, if the setting asks for that. Says whether it does.
#[inline]
pub(crate) fn apply(staleness: Staleness, transaction: &Transaction) -> bool {
    (staleness != Staleness::None).then(|| transaction.set_staleness(staleness)).is_some()
}

impl Session {
    /// Takes what `pg_export_snapshot` gave, which is a timestamp.
    pub(crate) fn import_snapshot(&mut self, name: &str) -> SqlResult<()> {
        if self.transaction.inner.is_some() {
            return Err(sql_error!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION SNAPSHOT must be called before any query"));
        }
        let at = name.strip_suffix("-1").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let at = at.ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "invalid snapshot identifier: \"{name}\""))?;
        if !self.active.is_read_only || self.active.isolation == Isolation::ReadCommitted {
            return Err(SqlError::unsupported(
                "importing a snapshot into a transaction that is READ COMMITTED or may write",
            ));
        }
        self.transaction.is_past = apply(Staleness::At(at), self.inner_transaction());
        Ok(())
    }
}
