//! `extract`, which gives an exact number, and `date_part`, which gives the same as a float.

use weft_types::datetime::{Civil, DAY, EPOCH_JULIAN_DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH_DAY, Unit};
use weft_types::{Date, Interval, Numeric, SqlResult, Time, TimeTz, TimeZone, Timestamp, TimestampTz, Type};

use super::with_unit;
use crate::registry::Declarations;

/// A field's value, which an infinity has only if the field keeps growing.
type Field = SqlResult<Option<Numeric>>;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["extract"] (unit: &str, date: Date) -> Option<Numeric> = of_date(unit, date)?;
        scalar ["extract"] (unit: &str, time: Time) -> Option<Numeric> = of_time(unit, time)?;
        scalar ["extract"] (unit: &str, time: TimeTz) -> Option<Numeric> = of_zoned_time(unit, time)?;
        scalar ["extract"] (unit: &str, at: Timestamp) -> Option<Numeric> = of_timestamp(unit, at)?;
        scalar ["extract"] (unit: &str, at: TimestampTz) -> Option<Numeric>, Stable cx =
            of_instant(unit, at, &cx.style.time_zone)?;
        scalar ["extract"] (unit: &str, span: Interval) -> Option<Numeric> = of_interval(unit, span)?;
        scalar ["date_part"] (unit: &str, date: Date) -> Option<f64> = float(of_timestamp(unit, date.midnight()?))?;
        scalar ["date_part"] (unit: &str, time: Time) -> Option<f64> = float(of_time(unit, time))?;
        scalar ["date_part"] (unit: &str, time: TimeTz) -> Option<f64> = float(of_zoned_time(unit, time))?;
        scalar ["date_part"] (unit: &str, at: Timestamp) -> Option<f64> = float(of_timestamp(unit, at))?;
        scalar ["date_part"] (unit: &str, at: TimestampTz) -> Option<f64>, Stable cx =
            float(of_instant(unit, at, &cx.style.time_zone))?;
        scalar ["date_part"] (unit: &str, span: Interval) -> Option<f64> = float(of_interval(unit, span))?;
    }
}

fn float(field: Field) -> SqlResult<Option<f64>> {
    Ok(field?.map(|number| number.to_f64()))
}

fn seconds(micros: impl Into<i128>) -> Numeric {
    Numeric::new(micros.into(), 6)
}

fn infinite_field(sign: i32, keeps_growing: bool) -> Option<Numeric> {
    keeps_growing.then_some(if sign < 0 { Numeric::NEG_INFINITY } else { Numeric::INFINITY })
}

/// `finite` has every unit of the type, so it is called even for an infinity.
fn of_point(name: &str, ty: Type, infinite_sign: i32, finite: impl FnOnce(Unit) -> Option<Numeric>) -> Field {
    use Unit::*;
    with_unit(name, ty, |unit| {
        let keeps_growing = matches!(unit, Year | Decade | Century | Millennium | Julian | IsoYear | Epoch);
        finite(unit)
            .map(|field| if infinite_sign == 0 { Some(field) } else { infinite_field(infinite_sign, keeps_growing) })
    })
}

fn calendar_field(unit: Unit, date: Civil) -> Option<Numeric> {
    // There is no year, century or millennium 0.
    let ordinal = |year: i64, size: i64| (year - 1).div_euclid(size) + i64::from(year > 0);
    let field = match unit {
        Unit::Day => date.day,
        Unit::Week => date.iso_week().1,
        Unit::Month => date.month,
        Unit::Quarter => (date.month + 2) / 3,
        Unit::Year => ordinal(date.year, 1),
        Unit::Decade => date.year.div_euclid(10),
        Unit::Century => ordinal(date.year, 100),
        Unit::Millennium => ordinal(date.year, 1000),
        Unit::DayOfWeek => date.weekday(),
        Unit::IsoDayOfWeek => date.iso_weekday(),
        Unit::DayOfYear => date.day_of_year(),
        Unit::IsoYear => ordinal(date.iso_week().0, 1),
        Unit::Julian => date.days() + EPOCH_JULIAN_DAY,
        Unit::Epoch => (date.days() - UNIX_EPOCH_DAY) * (DAY / SECOND),
        _ => return None,
    };
    Some(field.into())
}

fn clock_field(unit: Unit, micros: i64) -> Option<Numeric> {
    Some(match unit {
        Unit::Microsecond => (micros % MINUTE).into(),
        Unit::Millisecond => Numeric::new((micros % MINUTE).into(), 3),
        Unit::Second => seconds(micros % MINUTE),
        Unit::Minute => (micros % HOUR / MINUTE).into(),
        Unit::Hour => (micros / HOUR).into(),
        Unit::Epoch => seconds(micros),
        _ => return None,
    })
}

fn zone_field(unit: Unit, offset_seconds: i32) -> Option<Numeric> {
    Some(match unit {
        Unit::Zone => offset_seconds.into(),
        Unit::ZoneHour => (offset_seconds / 3600).into(),
        Unit::ZoneMinute => (offset_seconds / 60 % 60).into(),
        _ => return None,
    })
}

fn timestamp_field(unit: Unit, at: Timestamp) -> Option<Numeric> {
    let date = at.date().civil();
    match unit {
        Unit::Epoch => Some(seconds(i128::from(at.0) - i128::from(UNIX_EPOCH_DAY * DAY))),
        Unit::Julian => calendar_field(unit, date)?.add(&seconds(at.time().0).div(&seconds(DAY)).ok()?).ok(),
        _ => clock_field(unit, at.time().0).or_else(|| calendar_field(unit, date)),
    }
}

fn of_date(name: &str, date: Date) -> Field {
    of_point(name, Type::Date, date.infinite_sign(), |unit| calendar_field(unit, date.civil()))
}

fn of_time(name: &str, time: Time) -> Field {
    of_point(name, Type::Time, 0, |unit| clock_field(unit, time.0))
}

fn of_zoned_time(name: &str, at: TimeTz) -> Field {
    let micros = |unit| if unit == Unit::Epoch { at.utc_micros() } else { at.time.0 };
    of_point(name, Type::TimeTz, 0, |unit| clock_field(unit, micros(unit)).or(zone_field(unit, at.offset_seconds)))
}

fn of_timestamp(name: &str, at: Timestamp) -> Field {
    of_point(name, Type::Timestamp, at.infinite_sign(), |unit| timestamp_field(unit, at))
}

fn of_instant(name: &str, at: TimestampTz, zone: &TimeZone) -> Field {
    of_point(name, Type::TimestampTz, at.infinite_sign(), |unit| match unit {
        Unit::Epoch => timestamp_field(unit, Timestamp(at.0)),
        _ => timestamp_field(unit, at.local(zone)).or_else(|| zone_field(unit, zone.offset_at(at))),
    })
}

fn of_interval(name: &str, span: Interval) -> Field {
    let (months, days, micros) = span.parts();
    with_unit(name, Type::Interval, |unit| {
        let field = match unit {
            Unit::Day => days.into(),
            Unit::Week => (days / 7).into(),
            Unit::Month => (months % 12).into(),
            Unit::Quarter => (months % 12 / 3 + if months < 0 { -1 } else { 1 }).into(),
            Unit::Year | Unit::Decade | Unit::Century | Unit::Millennium => (months / unit.months()?).into(),
            // A year is 365.25 days.
            Unit::Epoch => {
                seconds(i128::from(months / 12 * 1461 + 4 * (months % 12 * 30 + days)) * i128::from(DAY / 4) + micros)
            }
            _ => clock_field(unit, span.micros)?,
        };
        let keeps_growing = matches!(unit, Unit::Hour | Unit::Day) || unit >= Unit::Year;
        Some(if span.is_finite() { Some(field) } else { infinite_field(span.infinite_sign(), keeps_growing) })
    })
}
