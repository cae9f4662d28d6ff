use weft_types::datetime::{DAY, SECOND};
use weft_types::{Interval, SqlError, SqlResult, Type};

use super::infinite_sum;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["time of interval"] (span: Interval) -> Interval = if span.is_finite() { Interval { months: 0, days: 0, ..span } } else { span };
        scalar ["since utc midnight"] (time: weft_types::TimeTz) -> Interval =
            Interval { months: 0, days: 0, micros: time.time.0 - i64::from(time.offset_seconds) * 1_000_000 };
        scalar ["+"] (a: Interval, b: Interval) -> Interval = add(a, b, 1)?;
        scalar ["-"] (a: Interval, b: Interval) -> Interval = add(a, b, -1)?;
        scalar ["-"] (span: Interval) -> Interval = negate(span)?;
        scalar ["*"] (span: Interval, factor: f64) -> Interval = multiply(span, factor)?;
        scalar ["*"] (factor: f64, span: Interval) -> Interval = multiply(span, factor)?;
        scalar ["/"] (span: Interval, divisor: f64) -> Interval = divide(span, divisor)?;
        scalar ["isfinite"] (span: Interval) -> bool = span.is_finite();
        scalar ["justify_hours"] (span: Interval) -> Interval = justify(span, true, false)?;
        scalar ["justify_days"] (span: Interval) -> Interval = justify(span, false, true)?;
        scalar ["justify_interval"] (span: Interval) -> Interval = justify(span, true, true)?;
    }
}

/// `a + sign * b`.
pub(crate) fn add(a: Interval, b: Interval, sign: i32) -> SqlResult<Interval> {
    let ((months, days, micros), other, by) = (a.parts(), b.parts(), i64::from(sign));
    match infinite_sum(a.infinite_sign(), sign * b.infinite_sign(), Type::Interval)? {
        0 => Interval::new(months + by * other.0, days + by * other.1, micros + i128::from(by) * other.2),
        infinite => Ok(Interval::infinity(infinite)),
    }
}

pub(super) fn negate(span: Interval) -> SqlResult<Interval> {
    add(Interval::default(), span, -1)
}

fn multiply(span: Interval, factor: f64) -> SqlResult<Interval> {
    if span.is_finite() && factor.is_finite() { scale(span, |part| part * factor) } else { infinite(span, factor) }
}

pub(crate) fn divide(span: Interval, divisor: f64) -> SqlResult<Interval> {
    match span.is_finite() {
        _ if divisor == 0.0 => Err(SqlError::division_by_zero()),
        true if !divisor.is_nan() => scale(span, |part| part / divisor),
        _ => infinite(span, divisor.recip()),
    }
}

/// A product of which a factor is not finite.
fn infinite(span: Interval, factor: f64) -> SqlResult<Interval> {
    match factor.partial_cmp(&0.0).map_or(0, |sign| sign as i32) * span.span().signum() as i32 {
        0 => Err(Type::Interval.out_of_range()),
        sign => Ok(Interval::infinity(sign)),
    }
}

/// Scales each field. A fraction of a month becomes days, and a fraction of a day becomes time.
fn scale(span: Interval, by: impl Fn(f64) -> f64) -> SqlResult<Interval> {
    let day_seconds = (DAY / SECOND) as f64;
    let to_micro = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let (months, days) = (by(span.months.into()), by(span.days.into()));
    let month_days = to_micro(months.fract() * Interval::MONTH_DAYS as f64);
    let seconds = to_micro((days.fract() + month_days - month_days.trunc()) * day_seconds);
    let days = days.trunc() + month_days.trunc() + (seconds / day_seconds).trunc();
    let micros = (by(span.micros as f64) + seconds % day_seconds * 1e6).round_ties_even();
    if !(months + days + micros).is_finite() {
        return Err(Type::Interval.out_of_range());
    }
    Interval::new(months as i64, days as i64, micros as i128)
}

/// Turns 24 hours into a day, 30 days into a month, or both, so that the fields involved have one sign.
pub(super) fn justify(span: Interval, carries_hours: bool, carries_days: bool) -> SqlResult<Interval> {
    let ((months, days, micros), day) = (span.parts(), i128::from(DAY));
    let month_days = Interval::MONTH_DAYS;
    match (carries_hours, carries_days) {
        _ if !span.is_finite() => Ok(span),
        (true, true) => {
            let days = (span.span() / day) as i64;
            Interval::new(days / month_days, days % month_days, span.span() % day)
        }
        (true, false) => {
            let total = i128::from(days) * day + micros;
            Interval::new(months, (total / day) as i64, total % day)
        }
        _ => {
            let total = months * month_days + days;
            Interval::new(total / month_days, total % month_days, micros)
        }
    }
}
