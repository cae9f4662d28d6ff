use weft_types::datetime::{Civil, EPOCH_JULIAN_DAY, HOUR, MINUTE, MONTH_NAMES, SECOND, WEEKDAY_NAMES};
use weft_types::{Interval, SqlResult, Text, TimeZone, Timestamp, TimestampTz, sql_error};

use super::pattern::{Field, Part, Pattern, parts};
use super::{in_case_of, ordinal_suffix, roman};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["to_char"] (at: Timestamp, template: &str) -> Option<String> =
            print(at.is_finite().then(|| Subject::local(at)), template)?;
        scalar ["to_char"] (at: TimestampTz, template: &str) -> Option<String>, Stable cx =
            print(at.is_finite().then(|| Subject::instant(at, &cx.style.time_zone)), template)?;
        scalar ["to_char"] (span: Interval, template: &str) -> Option<String> =
            print(span.is_finite().then(|| Subject::interval(span)), template)?;
    }
}

struct Subject {
    /// For an interval, its years, months and days.
    date: Civil,
    micros: i64,
    is_interval: bool,
    offset_seconds: i32,
    zone: Text,
}

impl Subject {
    fn local(at: Timestamp) -> Subject {
        Subject {
            date: at.date().civil(),
            micros: at.time().0,
            is_interval: false,
            offset_seconds: 0,
            zone: Text::default(),
        }
    }

    fn instant(at: TimestampTz, zone: &TimeZone) -> Subject {
        Subject { offset_seconds: zone.offset_at(at), zone: zone.abbreviation_at(at), ..Subject::local(at.local(zone)) }
    }

    fn interval(span: Interval) -> Subject {
        let (months, day, _) = span.parts();
        let date = Civil { year: months / 12, month: months % 12, day };
        Subject { date, micros: span.micros, is_interval: true, offset_seconds: 0, zone: Text::default() }
    }

    fn number(&self, field: Field, width: usize) -> Option<i64> {
        let Subject { date, micros, is_interval, .. } = *self;
        let of_era = |year: i64| if year > 0 || is_interval { year } else { 1 - year };
        let last_digits = |year: i64| if width < 4 { of_era(year) % 10i64.pow(width as u32) } else { of_era(year) };
        let day_of_year =
            || if is_interval { (date.year * 12 + date.month) * 30 + date.day } else { date.day_of_year() };
        Some(match field {
            Field::Year | Field::YearWithComma => last_digits(date.year),
            Field::Century if is_interval => date.year / 100,
            Field::Century => (date.year - 1).div_euclid(100) + i64::from(date.year > 0),
            Field::Quarter => (date.month + 2) / 3,
            Field::Month => date.month,
            Field::Week => (day_of_year() - 1) / 7 + 1,
            Field::WeekOfMonth => (date.day - 1) / 7 + 1,
            Field::DayOfYear => day_of_year(),
            Field::Day => date.day,
            Field::Hour12 => Some(micros / HOUR % 12).filter(|&hour| hour != 0).unwrap_or(12),
            Field::Hour24 => micros / HOUR,
            Field::Minute => micros % HOUR / MINUTE,
            Field::Second => micros % MINUTE / SECOND,
            Field::SecondOfDay => micros / SECOND,
            Field::Fraction => micros % SECOND / 10i64.pow(6 - width as u32),
            _ if is_interval => return None,
            Field::IsoYear => last_digits(date.iso_week().0),
            Field::IsoWeek => date.iso_week().1,
            Field::IsoDayOfYear => (date.iso_week().1 - 1) * 7 + date.iso_weekday(),
            Field::Weekday => date.weekday() + 1,
            Field::IsoWeekday => date.iso_weekday(),
            Field::Julian => date.days() + EPOCH_JULIAN_DAY,
            _ => return None,
        })
    }

    fn word(&self, &Pattern { field, width, is_padded, .. }: &Pattern) -> Option<String> {
        let pad = |name: &str| format!("{name:0$.width$}", if is_padded { width } else { 0 });
        let dotted = |letters: &str| {
            if width == 4 { letters.chars().flat_map(|letter| [letter, '.']).collect() } else { letters.into() }
        };
        let (sign, minutes) = (if self.offset_seconds < 0 { '-' } else { '+' }, self.offset_seconds.abs() / 60);
        let hours = format!("{sign}{:01$}", minutes / 60, if is_padded || field == Field::ZoneHour { 2 } else { 0 });
        Some(match field {
            Field::Exact => String::new(),
            Field::Meridiem => dotted(if self.micros / HOUR % 24 >= 12 { "PM" } else { "AM" }),
            Field::RomanMonth if (self.date.year, self.date.month) == (0, 0) => String::new(),
            Field::RomanMonth if self.date.year < 0 && self.date.month == 0 => pad("I"),
            Field::RomanMonth => pad(&roman((self.date.month - i64::from(self.date.month >= 0)).rem_euclid(12) + 1)),
            _ if self.is_interval => return None,
            Field::Era => dotted(if self.date.year > 0 { "AD" } else { "BC" }),
            Field::MonthName => pad(MONTH_NAMES[self.date.month as usize - 1]),
            Field::WeekdayName => pad(WEEKDAY_NAMES[self.date.weekday() as usize]),
            Field::ZoneName => self.zone.to_string(),
            Field::ZoneMinute => format!("{:02}", minutes % 60),
            Field::Offset if minutes % 60 != 0 => format!("{hours}:{:02}", minutes % 60),
            _ => hours,
        })
    }

    fn print(&self, pattern: &Pattern) -> SqlResult<String> {
        let Some(number) = self.number(pattern.field, pattern.width) else {
            let word = self.word(pattern).map(|word| in_case_of(pattern.spelled, &word));
            return word.ok_or_else(|| {
                sql_error!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
                    .hint("Intervals are not tied to specific calendar dates.")
            });
        };
        let digits = match pattern.field {
            Field::YearWithComma => format!("{},{:03}", number / 1000, number % 1000),
            field if !pattern.is_padded && field != Field::Fraction => number.to_string(),
            _ => format!("{number:00$}", pattern.width + usize::from(number < 0)),
        };
        let suffix = pattern.ordinal.map(|spelled| in_case_of(spelled, ordinal_suffix(&digits)));
        Ok(digits + &suffix.unwrap_or_default())
    }
}

/// An infinity, or an empty template, gives NULL.
fn print(subject: Option<Subject>, template: &str) -> SqlResult<Option<String>> {
    let Some(subject) = subject.filter(|_| !template.is_empty()) else { return Ok(None) };
    let print = |part| match part {
        Part::Pattern(pattern) => subject.print(&pattern),
        Part::Literal { text, .. } => Ok(text),
    };
    parts(template).into_iter().map(print).collect::<SqlResult<_>>().map(Some)
}
