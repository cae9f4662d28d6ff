use std::collections::BTreeMap;

use weft_types::datetime::{Civil, EPOCH_JULIAN_DAY, MONTH_NAMES, SECOND, WEEKDAY_NAMES};
use weft_types::{Date, SqlError, SqlResult, TimeZone, Timestamp, TimestampTz, Type, Value, sql_error};

use super::pattern::{Field, Part, Pattern, parts};
use super::roman;
use crate::Context;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["to_date"] (text: &str, template: &str) -> Date = {
            let reader = Reader::read(text, template)?;
            Date::new(reader.micros().and(reader.days())?)?
        };
        scalar ["to_timestamp"] (text: &str, template: &str) -> TimestampTz, Stable cx =
            Reader::read(text, template)?.instant(cx)?;
    }
}

/// Reads as the SQL standard has it: separators must match, and nothing may be missing or left over. The patterns
/// decide the type. Also gives the offset of a zone.
pub(crate) fn read_strictly(text: &str, template: &str) -> SqlResult<(Value, i32)> {
    let (mut reader, parts) = (Reader { text, rest: text, is_exact: true, ..Reader::default() }, parts(template));
    let is_stray = |part: &Part| matches!(part, Part::Literal { text, is_quoted: false } if !text.chars().all(|c| "-./,':; ".contains(c)));
    if parts.iter().any(is_stray) {
        return Err(malformed(format!("invalid datetime format separator in \"{template}\"")));
    }
    for (index, part) in parts.iter().enumerate() {
        match part {
            _ if reader.rest.is_empty() => {
                return Err(malformed("input string is too short for datetime format".into()));
            }
            Part::Literal { text, .. } => {
                reader.rest = reader
                    .rest
                    .strip_prefix(text.as_str())
                    .ok_or_else(|| malformed(format!("unmatched format separator \"{text}\"")))?;
            }
            Part::Pattern(pattern) => {
                reader.rest = reader.rest.trim_start();
                reader.pattern(pattern, is_followed_by_number(pattern, parts.get(index + 1)))?;
            }
        }
    }
    if !reader.rest.trim_start().is_empty() {
        return Err(malformed("trailing characters remain in input string after datetime format".into()));
    }
    let has = |fields: std::ops::Range<Field>| {
        parts.iter().any(|part| matches!(part, Part::Pattern(pattern) if fields.contains(&pattern.field)))
    };
    let (local, instant) =
        (Timestamp::from_parts(reader.days()?, reader.micros()?), reader.instant(&Context::default()));
    let offset = || SqlResult::Ok(((local.clone()?.0 - instant.clone()?.0) as f64 / SECOND as f64).round() as i32);
    let (value, offset) = match (
        has(Field::Year..Field::Hour12),
        has(Field::Hour12..Field::ZoneName),
        has(Field::ZoneName..Field::Exact),
    ) {
        (true, false, false) => (Date::new(reader.days()?)?.into(), 0),
        (true, true, false) => (local?.into(), 0),
        (true, true, true) => (instant.clone()?.into(), offset()?),
        (false, true, false) => (local?.time().into(), 0),
        (false, true, true) => (weft_types::TimeTz::new(local.clone()?.time(), offset()?)?.into(), 0),
        _ => return Err(malformed("datetime format is not timed".into())),
    };
    let ty = Value::natural_type(&value);
    Ok((value.coerce(ty, reader.precision.unwrap_or(weft_types::NO_TYPMOD), true)?, offset))
}

/// Only its width ends a number that another number follows directly.
fn is_followed_by_number(pattern: &Pattern, next: Option<&Part>) -> bool {
    pattern.is_padded
        && pattern.ordinal.is_none()
        && matches!(next, Some(Part::Pattern(next)) if names(next).is_empty() && next.field < Field::ZoneName)
}

#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    is_exact: bool,
    /// Patterns for the same thing, such as `MM` and `Month`, fill the same field.
    fields: BTreeMap<Field, i64>,
    has_short_year: bool,
    /// The digits after the second that an `FF` pattern keeps.
    precision: Option<i32>,
    is_west: bool,
    zone: Option<TimeZone>,
}

fn malformed(message: String) -> SqlError {
    sql_error!(INVALID_DATETIME_FORMAT, "{message}")
}

fn is_separator(c: char) -> bool {
    c.is_ascii() && !c.is_ascii_alphanumeric()
}

impl<'a> Reader<'a> {
    fn read(text: &'a str, template: &str) -> SqlResult<Reader<'a>> {
        let (mut reader, parts) = (Reader { text, rest: text, ..Reader::default() }, parts(template));
        for (index, part) in parts.iter().enumerate() {
            let is_pattern = |part: &Part| matches!(part, Part::Pattern(pattern) if pattern.field != Field::Exact);
            if !reader.is_exact
                && (is_pattern(part) || index.checked_sub(1).is_none_or(|before| is_pattern(&parts[before])))
            {
                reader.rest = reader.rest.trim_start();
            }
            match (part, parts.get(index + 1)) {
                _ if reader.rest.is_empty() => break,
                (Part::Literal { text, is_quoted }, next) => reader.skip_literal(text, *is_quoted, next),
                (Part::Pattern(pattern), next) => reader.pattern(pattern, is_followed_by_number(pattern, next))?,
            }
        }
        Ok(reader)
    }

    /// A separator in the template matches any one separator, or none. Other text skips as many characters as it has.
    fn skip_literal(&mut self, literal: &str, is_quoted: bool, next: Option<&Part>) {
        let sign_follows = matches!(
            next,
            Some(Part::Pattern(Pattern { field: Field::ZoneHour | Field::Offset | Field::ZoneName, .. }))
        );
        let skipped_space = self.text[..self.text.len() - self.rest.len()].ends_with(' ');
        for wanted in literal.chars() {
            let is_lax = !self.is_exact && !is_quoted && is_separator(wanted);
            let is_sign = |c: char| sign_follows && "+-".contains(c) && (skipped_space || wanted == ' ');
            if !self.is_exact && !is_separator(wanted) && skipped_space && literal.len() == 1 {
                return;
            }
            self.rest = self.rest.strip_prefix(|c| !is_lax || is_separator(c) && !is_sign(c)).unwrap_or(self.rest);
        }
    }

    fn invalid(&self, pattern: &Pattern) -> SqlError {
        let value: String = self.rest.chars().take_while(|c| !c.is_whitespace()).take(pattern.width.max(2)).collect();
        malformed(format!("invalid value \"{value}\" for \"{}\"", pattern.spelled))
    }

    /// Gives the number and how many characters it took.
    fn number(&mut self, pattern: &Pattern, is_fixed: bool) -> SqlResult<(i64, usize)> {
        let sign = usize::from(self.rest.starts_with(['+', '-']));
        let available = sign + self.rest[sign..].bytes().take_while(u8::is_ascii_digit).count();
        let width = if pattern.spelled.to_uppercase().starts_with("SSSS") { 5 } else { pattern.width };
        if available == sign || is_fixed && available < width {
            return Err(self.invalid(pattern));
        }
        let (digits, rest) = self.rest.split_at(if is_fixed { width } else { available });
        let too_large = |_| {
            sql_error!(DATETIME_FIELD_OVERFLOW, "value for \"{}\" in source string is out of range", pattern.spelled)
        };
        self.rest = rest;
        Ok((digits.parse::<i32>().map_err(too_large)?.into(), digits.len()))
    }

    /// Gives the position of the longest name that comes next.
    fn name(&mut self, pattern: &Pattern, names: &[String]) -> SqlResult<i64> {
        let comes_next = |name: &str| self.rest.get(..name.len()).is_some_and(|next| next.eq_ignore_ascii_case(name));
        let found = (0..).zip(names).filter(|(_, name)| comes_next(name)).max_by_key(|(_, name)| name.len());
        let (index, name) = found.ok_or_else(|| self.invalid(pattern))?;
        self.rest = &self.rest[name.len()..];
        Ok(index)
    }

    fn set(&mut self, field: Field, value: i64, pattern: &Pattern) -> SqlResult<()> {
        if self.fields.insert(field, value).is_some_and(|earlier| earlier != value && earlier != 0) {
            return Err(malformed(format!(
                "conflicting values for \"{}\" field in formatting string",
                pattern.spelled
            )));
        }
        Ok(())
    }

    fn pattern(&mut self, pattern: &Pattern, is_fixed: bool) -> SqlResult<()> {
        let (field, value) = match pattern.field {
            Field::Exact => {
                self.is_exact = true;
                return Ok(());
            }
            Field::ZoneName | Field::ZoneHour | Field::Offset => return self.zone(pattern, is_fixed),
            Field::MonthName | Field::RomanMonth => (Field::Month, self.name(pattern, &names(pattern))? + 1),
            field @ (Field::WeekdayName | Field::Era | Field::Meridiem) => {
                (field, self.name(pattern, &names(pattern))?)
            }
            Field::YearWithComma => {
                let thousands = self.number(pattern, false)?.0;
                self.rest = self.rest.strip_prefix(',').ok_or_else(|| self.invalid(pattern))?;
                (Field::Year, thousands * 1000 + self.number(&Pattern { width: 3, ..*pattern }, true)?.0)
            }
            field @ (Field::Year | Field::IsoYear) => {
                let (year, digits) = self.number(pattern, is_fixed)?;
                self.has_short_year = pattern.width <= 2;
                (field, if pattern.width < 4 && digits < 4 { near_2020(year) } else { year })
            }
            Field::Fraction => {
                let (fraction, digits) = self.number(pattern, is_fixed)?;
                let is_millis = pattern.spelled.eq_ignore_ascii_case("MS");
                self.precision = pattern.spelled.starts_with(['F', 'f']).then_some(pattern.width as i32);
                (Field::Fraction, fraction * 10i64.pow(6 - digits.min(if is_millis { 3 } else { 6 }) as u32))
            }
            field => (field, self.number(pattern, is_fixed)?.0),
        };
        if pattern.ordinal.is_some() {
            self.skip_literal("th", true, None);
        }
        self.set(field, value, pattern)
    }

    fn zone(&mut self, pattern: &Pattern, is_fixed: bool) -> SqlResult<()> {
        let letters = self.rest.bytes().take_while(u8::is_ascii_alphabetic).count();
        if pattern.field == Field::ZoneName && letters > 0 {
            let abbreviation = |length| Some((length, TimeZone::abbreviated(&self.rest[..length])?));
            let (length, zone) =
                (1..=letters.min(10)).rev().find_map(abbreviation).ok_or_else(|| self.invalid(pattern))?;
            (self.zone, self.rest) = (Some(zone), &self.rest[length..]);
            return Ok(());
        }
        self.is_west = self.rest.starts_with('-');
        self.rest = self.rest.strip_prefix(['+', '-']).unwrap_or(self.rest);
        let two_digits = Pattern { width: 2, ..*pattern };
        let hours = self.number(&two_digits, is_fixed)?.0;
        if let Some(rest) = self.rest.strip_prefix(':').filter(|_| pattern.field != Field::ZoneHour) {
            self.rest = rest;
            let minutes = self.number(&two_digits, is_fixed)?.0;
            self.set(Field::ZoneMinute, minutes, pattern)?;
        }
        self.set(Field::ZoneHour, hours, pattern)
    }

    /// A field of 0 counts as one that was not given.
    fn get(&self, field: Field) -> Option<i64> {
        self.fields.get(&field).copied().filter(|&value| value != 0)
    }

    fn out_of_range(&self) -> SqlError {
        sql_error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{}\"", self.text)
    }

    fn year(&self) -> i64 {
        let signed = |value: i64| if self.get(Field::Era).is_some() { -value } else { value };
        let year = match (self.get(Field::Year).or(self.get(Field::IsoYear)), self.get(Field::Century).map(signed)) {
            (Some(year), Some(century)) if self.has_short_year => {
                century.signum() * ((century.abs() - 1) * 100 + (year + 99) % 100 + 1)
            }
            (Some(year), _) => signed(year),
            (None, Some(century @ 1..)) => century * 100 - 99,
            (None, century) => century.map_or(-1, |century| century * 100),
        };
        year + i64::from(year < 0)
    }

    fn days(&self) -> SqlResult<i64> {
        use Field::*;
        let has_any = |fields: &[Field]| fields.iter().any(|field| self.fields.contains_key(field));
        if has_any(&[IsoYear, IsoWeek, IsoWeekday, IsoDayOfYear])
            && has_any(&[Year, Month, Week, WeekOfMonth, DayOfYear, Day, Weekday])
        {
            return Err(malformed("invalid combination of date conventions".into())
                .hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        let (year, new_year) = (self.year(), Civil::new_year(self.year()).days());
        let first_monday = new_year + 4 - Civil { year, month: 1, day: 4 }.iso_weekday();
        let weekday = self.get(IsoWeekday).or(self.fields.get(&WeekdayName).map(|index| (index + 6) % 7 + 1));
        let day = self.get(WeekOfMonth).map(|week| week * 7 - 6).or(self.get(Day));
        let date = Civil { year, month: self.get(Month).unwrap_or(1), day: day.unwrap_or(1) };
        let days = match (
            self.get(Julian),
            self.get(IsoWeek),
            self.get(IsoDayOfYear),
            self.get(Week).map(|week| week * 7 - 6).or(self.get(DayOfYear)),
        ) {
            (Some(julian), ..) => Some(julian - EPOCH_JULIAN_DAY),
            (_, Some(week), ..) => Some(first_monday + (week - 1) * 7 + weekday.unwrap_or(1) - 1),
            (_, _, Some(day), _) => Some(first_monday + day - 1),
            (.., Some(day)) => Some(new_year + day - 1).filter(|&days| Civil::from_days(days).year == year),
            _ => date.is_valid().then(|| date.days()),
        };
        days.ok_or_else(|| self.out_of_range())
    }

    fn micros(&self) -> SqlResult<i64> {
        let of_day = self.get(Field::SecondOfDay).unwrap_or(0);
        let mut hour = self.get(Field::Hour24).or(self.get(Field::Hour12)).unwrap_or(of_day / 3600);
        if self.fields.contains_key(&Field::Hour12) || self.fields.contains_key(&Field::Meridiem) {
            if !(1..=12).contains(&hour) {
                return Err(malformed(format!("hour \"{hour}\" is invalid for the 12-hour clock"))
                    .hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            }
            hour = hour % 12 + 12 * self.get(Field::Meridiem).unwrap_or(0);
        }
        let (minute, second) =
            (self.get(Field::Minute).unwrap_or(of_day / 60 % 60), self.get(Field::Second).unwrap_or(of_day % 60));
        let fields = [(hour, 24), (minute, 60), (second, 60), (self.get(Field::Fraction).unwrap_or(0), SECOND)];
        let add = |sum: i64, (value, limit)| (0..limit).contains(&value).then(|| sum * limit + value);
        fields.into_iter().try_fold(0, add).ok_or_else(|| self.out_of_range())
    }

    fn instant(&self, context: &Context) -> SqlResult<TimestampTz> {
        let local = Timestamp::from_parts(self.days()?, self.micros()?)?;
        let minutes = self.get(Field::ZoneMinute);
        let instant = match (self.fields.get(&Field::ZoneHour).or(minutes.and(Some(&0))), minutes.unwrap_or(0)) {
            (None, _) => local.in_zone(self.zone.as_ref().unwrap_or(&context.style.time_zone))?,
            (Some(hours @ 0..=15), minutes @ 0..=59) => {
                local.at_offset((hours * 60 + minutes) as i32 * if self.is_west { -60 } else { 60 })?
            }
            _ => {
                return Err(sql_error!(
                    INVALID_TIME_ZONE_DISPLACEMENT_VALUE,
                    "time zone displacement out of range: \"{}\"",
                    self.text
                ));
            }
        };
        match Value::from(instant).coerce(Type::TimestampTz, self.precision.unwrap_or(6), true)? {
            Value::TimestampTz(rounded) => Ok(rounded),
            _ => Ok(instant),
        }
    }
}

/// The words that a pattern matches, in order; none if it is a number.
fn names(pattern: &Pattern) -> Vec<String> {
    let cut = |names: &[&str]| names.iter().map(|name| format!("{name:.0$}", pattern.width)).collect();
    match (pattern.field, pattern.width) {
        (Field::MonthName, _) => cut(&MONTH_NAMES),
        (Field::WeekdayName, _) => cut(&WEEKDAY_NAMES),
        (Field::RomanMonth, _) => (1..=12).map(roman).collect(),
        (Field::Era, 4) => cut(&["A.D.", "B.C."]),
        (Field::Era, _) => cut(&["AD", "BC"]),
        (Field::Meridiem, 4) => cut(&["A.M.", "P.M."]),
        (Field::Meridiem, _) => cut(&["AM", "PM"]),
        _ => Vec::new(),
    }
}

/// The year that ends in these digits and is nearest to 2020.
fn near_2020(digits: i64) -> i64 {
    match digits {
        ..70 | 100..520 => digits + 2000,
        70..100 => digits + 1900,
        _ => digits + 1000,
    }
}
