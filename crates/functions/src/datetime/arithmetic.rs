//! Sums and differences of dates, times and intervals.

use weft_types::datetime::DAY;
use weft_types::{Date, Interval, SqlResult, Time, TimeTz, TimeZone, Timestamp, TimestampTz, Type, sql_error};

use super::interval::{justify, negate};
use super::{infinite_sum, overflow};
use crate::Context;
use crate::math::series;
use crate::registry::Declarations;

/// `OVERLAPS` of periods whose ends are given as lengths.
macro_rules! overlaps_by_length {
    ($all:ident; $($at:ty => $add:expr;)*) => {$({
        fn end(start: Option<$at>, length: Option<Interval>, context: &Context) -> SqlResult<Option<$at>> {
            let add: fn($at, Interval, &TimeZone) -> SqlResult<$at> = $add;
            start.zip(length).map(|(start, length)| add(start, length, &context.style.time_zone)).transpose()
        }
        declare! { $all;
            scalar ["overlaps"] (a: Option<$at>, b: Option<Interval>, c: Option<$at>, d: Option<Interval>) -> Option<bool>, Stable cx =
                overlaps([a, end(a, b, cx)?], [c, end(c, d, cx)?]);
            scalar ["overlaps"] (a: Option<$at>, b: Option<Interval>, c: Option<$at>, d: Option<$at>) -> Option<bool>, Stable cx =
                overlaps([a, end(a, b, cx)?], [c, d]);
            scalar ["overlaps"] (a: Option<$at>, b: Option<$at>, c: Option<$at>, d: Option<Interval>) -> Option<bool>, Stable cx =
                overlaps([a, b], [c, end(c, d, cx)?]);
        }
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    overlaps_by_length! { all;
        Time => |time, length, _| Ok(time.wrapping_add(length.micros));
        Timestamp => |at, length, _| Ok(Timestamp(add_in(TimestampTz(at.0), length, &TimeZone::UTC)?.0));
        TimestampTz => add_in;
    }
    declare! { all;
        scalar ["overlaps"] (a: Option<TimeTz>, b: Option<TimeTz>, c: Option<TimeTz>, d: Option<TimeTz>) -> Option<bool> =
            overlaps([a, b], [c, d]);
        scalar ["timestamp"] (date: Date, time: Time) -> Timestamp = add_micros(date.midnight()?, time.0)?;
        scalar ["timestamptz"] (date: Date, time: Time) -> TimestampTz, Stable cx = add_micros(date.midnight()?, time.0)?.in_zone(&cx.style.time_zone)?;
        scalar ["timestamptz"] (date: Date, time: TimeTz) -> TimestampTz = add_micros(date.midnight()?, time.utc_micros())?.at_offset(0)?;
    }
    declare! { all;
        vector ["+"] (date: Date, days: i32) -> Date = add_days(date, days.into())?;
        scalar ["+"] (days: i32, date: Date) -> Date = add_days(date, days.into())?;
        vector ["-"] (date: Date, days: i32) -> Date = add_days(date, -i64::from(days))?;
        vector ["-"] (a: Date, b: Date) -> i32 = days_between(a, b)?;
        scalar ["+"] (date: Date, span: Interval) -> Timestamp = add(date.midnight()?, span)?;
        scalar ["+"] (span: Interval, date: Date) -> Timestamp = add(date.midnight()?, span)?;
        scalar ["-"] (date: Date, span: Interval) -> Timestamp = add(date.midnight()?, negate(span)?)?;
        scalar ["+"] (date: Date, time: Time) -> Timestamp = add_micros(date.midnight()?, time.0)?;
        scalar ["+"] (time: Time, date: Date) -> Timestamp = add_micros(date.midnight()?, time.0)?;
        scalar ["+"] (date: Date, time: TimeTz) -> TimestampTz =
            add_micros(date.midnight()?, time.utc_micros())?.at_offset(0)?;
        scalar ["+"] (time: TimeTz, date: Date) -> TimestampTz =
            add_micros(date.midnight()?, time.utc_micros())?.at_offset(0)?;
        scalar ["+"] (time: Time, span: Interval) -> Time = turn_clock(time, span, 1)?;
        scalar ["+"] (span: Interval, time: Time) -> Time = turn_clock(time, span, 1)?;
        scalar ["-"] (time: Time, span: Interval) -> Time = turn_clock(time, span, -1)?;
        scalar ["-"] (a: Time, b: Time) -> Interval = Interval { micros: a.0 - b.0, ..Interval::default() };
        scalar ["+"] (at: TimeTz, span: Interval) -> TimeTz = TimeTz { time: turn_clock(at.time, span, 1)?, ..at };
        scalar ["+"] (span: Interval, at: TimeTz) -> TimeTz = TimeTz { time: turn_clock(at.time, span, 1)?, ..at };
        scalar ["-"] (at: TimeTz, span: Interval) -> TimeTz = TimeTz { time: turn_clock(at.time, span, -1)?, ..at };
        scalar ["+"] (at: Timestamp, span: Interval) -> Timestamp = add(at, span)?;
        scalar ["+"] (span: Interval, at: Timestamp) -> Timestamp = add(at, span)?;
        scalar ["-"] (at: Timestamp, span: Interval) -> Timestamp = add(at, negate(span)?)?;
        scalar ["-"] (a: Timestamp, b: Timestamp) -> Interval = difference(a, b)?;
        scalar ["+", "date_add"] (at: TimestampTz, span: Interval) -> TimestampTz, Stable cx =
            add_in(at, span, &cx.style.time_zone)?;
        scalar ["+"] (span: Interval, at: TimestampTz) -> TimestampTz, Stable cx =
            add_in(at, span, &cx.style.time_zone)?;
        scalar ["-", "date_subtract"] (at: TimestampTz, span: Interval) -> TimestampTz, Stable cx =
            add_in(at, negate(span)?, &cx.style.time_zone)?;
        scalar ["date_add"] (at: TimestampTz, span: Interval, zone: &str) -> TimestampTz =
            add_in(at, span, &TimeZone::lookup(zone)?)?;
        scalar ["date_subtract"] (at: TimestampTz, span: Interval, zone: &str) -> TimestampTz =
            add_in(at, negate(span)?, &TimeZone::lookup(zone)?)?;
        scalar ["-"] (a: TimestampTz, b: TimestampTz) -> Interval = difference(Timestamp(a.0), Timestamp(b.0))?;
        scalar ["age"] (a: Timestamp, b: Timestamp) -> Interval = age(a, b)?;
        scalar ["age"] (at: Timestamp) -> Interval, Stable cx = age(today(cx)?, at)?;
        scalar ["age"] (a: TimestampTz, b: TimestampTz) -> Interval, Stable cx =
            age(a.local(&cx.style.time_zone), b.local(&cx.style.time_zone))?;
        scalar ["age"] (at: TimestampTz) -> Interval, Stable cx = age(today(cx)?, at.local(&cx.style.time_zone))?;
        scalar ["overlaps"] (a: Option<Time>, b: Option<Time>, c: Option<Time>, d: Option<Time>) -> Option<bool> =
            overlaps([a, b], [c, d]);
        scalar ["overlaps"] (a: Option<Timestamp>, b: Option<Timestamp>, c: Option<Timestamp>, d: Option<Timestamp>)
            -> Option<bool> =
            overlaps([a, b], [c, d]);
        scalar ["overlaps"]
            (a: Option<TimestampTz>, b: Option<TimestampTz>, c: Option<TimestampTz>, d: Option<TimestampTz>)
            -> Option<bool> =
            overlaps([a, b], [c, d]);
        set ["generate_series"] (start: Timestamp, stop: Timestamp, step: Interval) -> Timestamp =
            series(start, stop, direction(step)?, move |&last| add(last, step).map(Some))?;
        set ["generate_series"] (start: TimestampTz, stop: TimestampTz, step: Interval) -> TimestampTz, Stable cx =
            series_in(start, stop, step, cx.style.time_zone.clone())?;
        set ["generate_series"] (start: TimestampTz, stop: TimestampTz, step: Interval, zone: &str) -> TimestampTz =
            series_in(start, stop, step, TimeZone::lookup(zone)?)?;
    }
}

fn today(context: &Context) -> SqlResult<Timestamp> {
    context.style.now.local(&context.style.time_zone).date().midnight()
}

#[inline]
fn add_days(date: Date, days: i64) -> SqlResult<Date> {
    if date.is_finite() { Date::new(i64::from(date.0) + days) } else { Ok(date) }
}

fn days_between(a: Date, b: Date) -> SqlResult<i32> {
    if a.is_finite() && b.is_finite() { Ok(a.0 - b.0) } else { Err(overflow("cannot subtract infinite dates")) }
}

fn add_micros(at: Timestamp, micros: i64) -> SqlResult<Timestamp> {
    if at.is_finite() { Timestamp::new(i128::from(at.0) + i128::from(micros)) } else { Ok(at) }
}

fn turn_clock(time: Time, span: Interval, sign: i64) -> SqlResult<Time> {
    match (span.is_finite(), sign) {
        (true, _) => Ok(time.wrapping_add(span.micros % DAY * sign)),
        (false, 1) => Err(overflow("cannot add infinite interval to time")),
        (false, _) => Err(overflow("cannot subtract infinite interval from time")),
    }
}

fn add(at: Timestamp, span: Interval) -> SqlResult<Timestamp> {
    add_in(TimestampTz(at.0), span, &TimeZone::UTC).map(|sum| Timestamp(sum.0))
}

/// Adds months and then days on the calendar of `zone`, and then elapsed time.
pub(crate) fn add_in(mut at: TimestampTz, span: Interval, zone: &TimeZone) -> SqlResult<TimestampTz> {
    let infinite = infinite_sum(at.infinite_sign(), span.infinite_sign(), Type::Timestamp)?;
    if infinite != 0 {
        return Ok(TimestampTz::infinity(infinite));
    }
    for (months, days) in [(span.months, 0), (0, span.days)].into_iter().filter(|&step| step != (0, 0)) {
        let local = at.local(zone);
        let day = local.date().civil().add_months(months.into()).days() + i64::from(days);
        at = Timestamp::from_parts(day, local.time().0)?.in_zone(zone)?;
    }
    add_micros(Timestamp(at.0), span.micros).map(|sum| TimestampTz(sum.0))
}

fn difference(a: Timestamp, b: Timestamp) -> SqlResult<Interval> {
    match infinite_sum(a.infinite_sign(), -b.infinite_sign(), Type::Interval)? {
        0 => justify(Interval::new(0, 0, i128::from(a.0) - i128::from(b.0))?, true, false),
        infinite => Ok(Interval::infinity(infinite)),
    }
}

/// Subtracts field by field. A borrowed month is as long as the month of the earlier time.
fn age(a: Timestamp, b: Timestamp) -> SqlResult<Interval> {
    if !a.is_finite() || !b.is_finite() {
        return difference(a, b);
    }
    if a < b {
        return negate(age(b, a)?);
    }
    let (later, earlier, micros) = (a.date().civil(), b.date().civil(), a.time().0 - b.time().0);
    let days = later.day - earlier.day + micros.div_euclid(DAY);
    let months =
        (later.year - earlier.year) * 12 + later.month - earlier.month + days.div_euclid(earlier.days_in_month());
    Interval::new(months, days.rem_euclid(earlier.days_in_month()), micros.rem_euclid(DAY).into())
}

/// A period holds its start but not its end. One unknown end is taken to be the later.
fn overlaps<T: Ord + Copy>(first: [Option<T>; 2], second: [Option<T>; 2]) -> Option<bool> {
    let ordered = |[a, b]: [Option<T>; 2]| Some((a.into_iter().chain(b).min()?, a.zip(b).map(|(a, b)| a.max(b))));
    let (first, second) = (ordered(first)?, ordered(second)?);
    let ((start, end), (later_start, later_end)) = if first.0 <= second.0 { (first, second) } else { (second, first) };
    if start < later_start && later_start < end? {
        Some(true)
    } else {
        end.and(later_end).map(|_| start == later_start)
    }
}

fn direction(step: Interval) -> SqlResult<i32> {
    if !step.is_finite() {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "step size cannot be infinite"));
    }
    Ok(step.span().signum() as i32)
}

fn series_in(
    start: TimestampTz,
    stop: TimestampTz,
    step: Interval,
    zone: TimeZone,
) -> SqlResult<impl Iterator<Item = SqlResult<TimestampTz>>> {
    series(start, stop, direction(step)?, move |&last| add_in(last, step, &zone).map(Some))
}
