//! Dates and times from the clock, from their fields, from one another and from other zones.

use weft_types::datetime::{Civil, DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH_DAY};
use weft_types::{Date, Interval, SqlResult, Time, TimeTz, TimeZone, Timestamp, TimestampTz, Type, Value, sql_error};

use super::overflow;
use crate::CastContext::{Assignment, Implicit};
use crate::Context;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["now", "transaction_timestamp"] () -> TimestampTz, Stable cx = cx.style.now;
        scalar ["statement_timestamp"] () -> TimestampTz, Stable cx = cx.statement_start;
        scalar ["clock_timestamp"] () -> TimestampTz, Volatile _ = TimestampTz::now();
        scalar ["localtimestamp"] () -> Timestamp, Stable cx = local(cx.style.now, cx);
        scalar ["current_date"] () -> Date, Stable cx = local(cx.style.now, cx).date();
        scalar ["localtime"] () -> Time, Stable cx = local(cx.style.now, cx).time();
        scalar ["current_time"] () -> TimeTz, Stable cx = zoned_time(cx.style.now, cx);
        scalar ["isfinite"] (date: Date) -> bool = date.is_finite();
        scalar ["isfinite"] (at: Timestamp) -> bool = at.is_finite();
        scalar ["isfinite"] (at: TimestampTz) -> bool = at.is_finite();

        vector [Implicit] (date: Date) -> Timestamp = date.midnight()?;
        scalar [Implicit] (date: Date) -> TimestampTz, Stable cx = date.midnight()?.in_zone(&cx.style.time_zone)?;
        vector [Assignment, "date"] (at: Timestamp) -> Date = at.date();
        scalar [Assignment] (at: Timestamp) -> Option<Time> = at.is_finite().then(|| at.time());
        vector [Implicit] (at: Timestamp) -> TimestampTz, Stable cx = at.in_zone(&cx.style.time_zone)?;
        vector [Assignment, "date"] (at: TimestampTz) -> Date, Stable cx = local(at, cx).date();
        scalar [Assignment] (at: TimestampTz) -> Option<Time>, Stable cx = at.is_finite().then(|| local(at, cx).time());
        scalar [Assignment] (at: TimestampTz) -> Option<TimeTz>, Stable cx = at.is_finite().then(|| zoned_time(at, cx));
        scalar [Assignment, "timezone"] (at: TimestampTz) -> Timestamp, Stable cx =
            at.to_timestamp(&cx.style.time_zone)?;
        scalar [Implicit] (time: Time) -> Interval = Interval { micros: time.0, ..Interval::default() };
        scalar [Implicit] (time: Time) -> TimeTz, Stable cx = TimeTz { time, ..zoned_time(cx.style.now, cx) };
        scalar [Assignment] (zoned: TimeTz) -> Time = zoned.time;
        scalar [Assignment] (span: Interval) -> Time = match span.is_finite() {
            true => Time(0).wrapping_add(span.micros),
            false => return Err(overflow("cannot convert infinite interval to time")),
        };

        scalar ["timezone"] (at: Timestamp) -> TimestampTz, Stable cx = at.in_zone(&cx.style.time_zone)?;
        scalar ["timezone"] (zone: &str, at: Timestamp) -> TimestampTz = at.in_zone(&TimeZone::lookup(zone)?)?;
        scalar ["timezone"] (zone: &str, at: TimestampTz) -> Timestamp = at.to_timestamp(&TimeZone::lookup(zone)?)?;
        scalar ["timezone"] (zone: Interval, at: Timestamp) -> TimestampTz = at.at_offset(offset(zone)?)?;
        scalar ["timezone"] (zone: Interval, at: TimestampTz) -> Timestamp =
            Timestamp(Timestamp(at.0).at_offset(-offset(zone)?)?.0);
        scalar ["timezone"] (zone: Interval, at: TimeTz) -> TimeTz = move_time(at, offset(zone)?)?;
        scalar ["timezone"] (zone: &str, at: TimeTz) -> TimeTz, Stable cx =
            move_time(at, TimeZone::lookup(zone)?.offset_at(cx.style.now))?;

        scalar ["timezone"] (at: TimeTz) -> TimeTz, Stable cx = move_time(at, cx.style.time_zone.offset_at(cx.style.now))?;
        scalar ["timeofday"] () -> String, Volatile cx = {
            let style = weft_types::Style { date_style: weft_types::DateStyle::Postgres, ..cx.style.clone() };
            Value::from(TimestampTz::now()).to_text(&style)
        };
        scalar ["to_timestamp"] (seconds: f64) -> TimestampTz = from_unix(seconds)?;
        scalar ["make_date"] (year: i32, month: i32, day: i32) -> Date = Date::new(days(year, month, day)?)?;
        scalar ["make_time"] (hour: i32, minute: i32, second: f64) -> Time = Time(micros(hour, minute, second)?);
        scalar ["make_timestamp"] (y: i32, mo: i32, d: i32, h: i32, mi: i32, s: f64) -> Timestamp =
            Timestamp::from_parts(days(y, mo, d)?, micros(h, mi, s)?)?;
        scalar ["make_timestamptz"] (y: i32, mo: i32, d: i32, h: i32, mi: i32, s: f64) -> TimestampTz, Stable cx =
            Timestamp::from_parts(days(y, mo, d)?, micros(h, mi, s)?)?.in_zone(&cx.style.time_zone)?;
        scalar ["make_timestamptz"] (y: i32, mo: i32, d: i32, h: i32, mi: i32, s: f64, zone: &str)
            -> TimestampTz, Stable cx =
            Timestamp::from_parts(days(y, mo, d)?, micros(h, mi, s)?)?.in_zone(&zone_or_offset(zone, cx)?)?;
        scalar ["make_interval"] (y: i32, mo: i32, w: i32, d: i32, h: i32, mi: i32, s: f64) -> Interval =
            make_interval([y, mo, w, d, h, mi], s)?;
    }
}

fn local(at: TimestampTz, context: &Context) -> Timestamp {
    at.local(&context.style.time_zone)
}

fn zoned_time(at: TimestampTz, context: &Context) -> TimeTz {
    TimeTz { time: local(at, context).time(), offset_seconds: context.style.time_zone.offset_at(at) }
}

fn move_time(at: TimeTz, offset_seconds: i32) -> SqlResult<TimeTz> {
    TimeTz::new(Time(0).wrapping_add(at.utc_micros() + i64::from(offset_seconds) * SECOND), offset_seconds)
}

/// The seconds east of Greenwich that an interval stands for.
fn offset(zone: Interval) -> SqlResult<i32> {
    let problem = match i32::try_from(zone.micros / SECOND) {
        _ if !zone.is_finite() => "must be finite",
        _ if zone.months != 0 || zone.days != 0 => "must not include months or days",
        Ok(seconds) if seconds != i32::MIN => return Ok(seconds),
        _ => "is out of range",
    };
    Err(sql_error!(INVALID_PARAMETER_VALUE, "interval time zone \"{}\" {problem}", Value::from(zone)))
}

/// A signed number is east of Greenwich here, as in a timestamp's text.
fn zone_or_offset(zone: &str, context: &Context) -> SqlResult<TimeZone> {
    if zone.starts_with(|first: char| first == '+' || first == '-' || first.is_ascii_digit()) {
        let invalid = |_| sql_error!(INVALID_PARAMETER_VALUE, "invalid input syntax for numeric time zone: \"{zone}\"");
        return Ok(TimeZone::fixed(
            TimeTz::parse(&format!("0:00 {zone}"), &context.style).map_err(invalid)?.offset_seconds,
        ));
    }
    TimeZone::lookup(zone)
}

fn from_unix(seconds: f64) -> SqlResult<TimestampTz> {
    match seconds {
        _ if seconds.is_nan() => Err(overflow("timestamp cannot be NaN")),
        _ if seconds.is_infinite() => Ok(TimestampTz::infinity(seconds.signum() as i32)),
        _ => {
            let micros = (seconds + (UNIX_EPOCH_DAY * DAY / SECOND) as f64) * 1e6;
            Timestamp::new(micros.round_ties_even() as i128)?.at_offset(0)
        }
    }
}

/// A negative year is one BC.
fn days(year: i32, month: i32, day: i32) -> SqlResult<i64> {
    let date = Civil { year: i64::from(year) + i64::from(year < 0), month: month.into(), day: day.into() };
    if year == 0 || !date.is_valid() {
        return Err(overflow(&format!("date field value out of range: {year}-{month:02}-{day:02}")));
    }
    Ok(date.days())
}

fn micros(hour: i32, minute: i32, second: f64) -> SqlResult<i64> {
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let micros = || i64::from(hour) * HOUR + i64::from(minute) * MINUTE + (second * 1e6).round_ties_even() as i64;
    let invalid = || overflow(&format!("time field value out of range: {hour}:{minute:02}:{second:02}"));
    is_valid.then(micros).filter(|&micros| micros <= DAY).ok_or_else(invalid)
}

fn make_interval(fields: [i32; 6], seconds: f64) -> SqlResult<Interval> {
    let [years, months, weeks, days, hours, minutes] = fields.map(i64::from);
    if !seconds.is_finite() {
        return Err(Type::Interval.out_of_range());
    }
    let micros = i128::from(hours * 60 + minutes) * i128::from(MINUTE);
    Interval::new(
        years * 12 + months,
        weeks * 7 + days,
        micros.saturating_add((seconds * 1e6).round_ties_even() as i128),
    )
}
