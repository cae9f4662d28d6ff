//! Dates, times and intervals, counted in days and microseconds from 2000-01-01 as PostgreSQL counts them.
//!
//! The calendar is the proleptic Gregorian one, with astronomical years: year 0 is 1 BC. The largest and smallest
//! integers stand for the infinities.

mod calendar;
mod fields;
mod interval;
mod interval_input;
mod interval_output;
mod output;
mod parse;
mod unit;
mod zone;

use std::cmp::Ordering;
use std::time::{SystemTime, UNIX_EPOCH};

pub use calendar::{Civil, MONTH_NAMES, WEEKDAY_NAMES};
pub use interval::Interval;
pub use unit::Unit;
pub use zone::TimeZone;

use crate::{SqlResult, Type, sql_error};
use serde::{Deserialize, Serialize};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The Julian day of 2000-01-01. Julian day 0 is the first date of every type.
pub const EPOCH_JULIAN_DAY: i64 = 2_451_545;
/// 1970-01-01, in days.
pub const UNIX_EPOCH_DAY: i64 = -10_957;
/// 5874898-01-01.
const DATE_END: i64 = 2_145_031_949;
/// 294277-01-01.
const TIMESTAMP_END_DAY: i64 = 106_751_983;

/// Days from 2000-01-01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub i32);

/// Microseconds from midnight, up to and including 24:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeTz {
    pub time: Time,
    /// East of Greenwich.
    pub offset_seconds: i32,
}

/// What a clock and calendar show, in microseconds from 2000-01-01 00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

/// An instant, in microseconds from 2000-01-01 00:00 UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimestampTz(pub i64);

macro_rules! infinities {
    ($($name:ident($integer:ty))*) => {$(
        impl $name {
            pub const INFINITY: $name = $name(<$integer>::MAX);
            pub const NEG_INFINITY: $name = $name(<$integer>::MIN);

            #[inline]
            pub fn is_finite(self) -> bool {
                self != $name::INFINITY && self != $name::NEG_INFINITY
            }

            /// 1 or -1 for an infinity, else 0.
            pub fn infinite_sign(self) -> i32 {
                i32::from(self == $name::INFINITY) - i32::from(self == $name::NEG_INFINITY)
            }

            pub fn infinity(sign: i32) -> $name {
                if sign < 0 { $name::NEG_INFINITY } else { $name::INFINITY }
            }
        }
    )*};
}

infinities!(Date(i32) Timestamp(i64) TimestampTz(i64));

/// Rounds to `digits` digits after the second, a tie away from zero.
pub(crate) fn round_micros(micros: i64, digits: i32) -> Option<i64> {
    let unit = 10i64.pow(6 - digits.clamp(0, 6) as u32);
    Some(micros.checked_add(micros.signum() * (unit / 2))? / unit * unit)
}

impl Date {
    #[inline]
    pub fn new(days: i64) -> SqlResult<Date> {
        if (-EPOCH_JULIAN_DAY..DATE_END).contains(&days) {
            Ok(Date(days as i32))
        } else {
            Err(Type::Date.out_of_range())
        }
    }

    pub fn civil(self) -> Civil {
        Civil::from_days(self.0.into())
    }

    pub fn midnight(self) -> SqlResult<Timestamp> {
        match i64::from(self.0) {
            _ if !self.is_finite() => Ok(Timestamp::infinity(self.infinite_sign())),
            days @ ..TIMESTAMP_END_DAY => Ok(Timestamp(days * DAY)),
            _ => Err(sql_error!(DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")),
        }
    }
}

impl Time {
    pub fn new(micros: i64) -> SqlResult<Time> {
        if (0..=DAY).contains(&micros) { Ok(Time(micros)) } else { Err(Type::Time.out_of_range()) }
    }

    /// Moves around the clock.
    pub fn wrapping_add(self, micros: i64) -> Time {
        Time((self.0 + micros % DAY).rem_euclid(DAY))
    }
}

impl TimeTz {
    pub fn new(time: Time, offset_seconds: i32) -> SqlResult<TimeTz> {
        if offset_seconds.unsigned_abs() >= 16 * 3600 {
            return Err(sql_error!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range"));
        }
        Ok(TimeTz { time, offset_seconds })
    }

    /// Microseconds from midnight UTC, which may lie outside the day.
    pub fn utc_micros(self) -> i64 {
        self.time.0 - i64::from(self.offset_seconds) * SECOND
    }

    pub(crate) fn to_sortable_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&(self.utc_micros() ^ i64::MIN).to_be_bytes());
        bytes[8..].copy_from_slice(&(self.offset_seconds ^ i32::MAX).to_be_bytes());
        bytes
    }

    pub(crate) fn from_sortable_bytes([utc @ .., a, b, c, d]: [u8; 12]) -> TimeTz {
        let offset_seconds = i32::from_be_bytes([a, b, c, d]) ^ i32::MAX;
        let local = (i64::from_be_bytes(utc) ^ i64::MIN).wrapping_add(i64::from(offset_seconds) * SECOND);
        TimeTz { time: Time(local), offset_seconds }
    }
}

/// By instant, and then from east to west.
impl Ord for TimeTz {
    fn cmp(&self, other: &TimeTz) -> Ordering {
        (self.utc_micros(), other.offset_seconds).cmp(&(other.utc_micros(), self.offset_seconds))
    }
}

impl PartialOrd for TimeTz {
    fn partial_cmp(&self, other: &TimeTz) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Timestamp {
    #[inline]
    pub fn new(micros: i128) -> SqlResult<Timestamp> {
        let micros = i64::try_from(micros).ok();
        let micros = micros.filter(|micros| (-EPOCH_JULIAN_DAY * DAY..TIMESTAMP_END_DAY * DAY).contains(micros));
        micros.map(Timestamp).ok_or_else(|| Type::Timestamp.out_of_range())
    }

    pub fn from_parts(days: i64, micros: i64) -> SqlResult<Timestamp> {
        Timestamp::new(i128::from(days) * i128::from(DAY) + i128::from(micros))
    }

    pub fn date(self) -> Date {
        if self.is_finite() { Date(self.0.div_euclid(DAY) as i32) } else { Date::infinity(self.infinite_sign()) }
    }

    pub fn time(self) -> Time {
        Time(self.0.rem_euclid(DAY))
    }

    /// The instant at which clocks `offset_seconds` east of Greenwich show this.
    pub fn at_offset(self, offset_seconds: i32) -> SqlResult<TimestampTz> {
        if !self.is_finite() {
            return Ok(TimestampTz(self.0));
        }
        Timestamp::new(i128::from(self.0) - i128::from(i64::from(offset_seconds) * SECOND))
            .map(|utc| TimestampTz(utc.0))
    }

    /// The instant at which clocks in `zone` show this.
    pub fn in_zone(self, zone: &TimeZone) -> SqlResult<TimestampTz> {
        self.at_offset(zone.offset_of_local(self))
    }
}

impl TimestampTz {
    /// Stands, in a row that is being written, for the time at which its transaction will commit.
    pub const PENDING: TimestampTz = TimestampTz(i64::MAX - 1);

    #[inline]
    pub fn now() -> TimestampTz {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        TimestampTz(elapsed.as_secs() as i64 * SECOND + i64::from(elapsed.subsec_micros()) + UNIX_EPOCH_DAY * DAY)
    }

    pub fn from_unix_nanos(nanos: u64) -> TimestampTz {
        TimestampTz((nanos / 1000) as i64 + UNIX_EPOCH_DAY * DAY)
    }

    /// What clocks in `zone` show at this instant, which may be some hours outside the range of a timestamp.
    pub fn local(self, zone: &TimeZone) -> Timestamp {
        Timestamp(if self.is_finite() { self.0 + i64::from(zone.offset_at(self)) * SECOND } else { self.0 })
    }

    /// Like [`TimestampTz::local`], within the range of a timestamp.
    pub fn to_timestamp(self, zone: &TimeZone) -> SqlResult<Timestamp> {
        if self.is_finite() { Timestamp::new(self.local(zone).0.into()) } else { Ok(Timestamp(self.0)) }
    }
}
