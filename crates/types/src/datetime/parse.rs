//! Reads dates and times in the many spellings that PostgreSQL takes. Each field fills a slot, chosen by its shape
//! and by which slots are still empty; filling one twice is a syntax error.

use std::borrow::Cow;

use super::fields::{self, Field, Parsed, Problem, fraction_micros, split_fraction, whole_number};
use super::{
    Civil, DAY, Date, EPOCH_JULIAN_DAY, HOUR, MINUTE, MONTH_NAMES, SECOND, Time, TimeTz, TimeZone, Timestamp,
    TimestampTz, UNIX_EPOCH_DAY, WEEKDAY_NAMES,
};
use crate::{DateOrder, SqlResult, Style, Type};

enum Zone {
    Offset(i32),
    Named(TimeZone),
}

#[derive(Clone, Copy, PartialEq)]
enum Special {
    Infinity(i32),
    Epoch,
}

/// What a word says about the field after it.
#[derive(Clone, Copy, PartialEq)]
enum Prefix {
    Julian,
    Time,
}

#[derive(Default)]
struct Slots {
    /// Whether a time of day is wanted, so that digits are a time before they are a date.
    wants_time: bool,
    order: DateOrder,
    year: Option<i64>,
    has_short_year: bool,
    month: Option<i64>,
    has_month_name: bool,
    day: Option<i64>,
    day_of_year: Option<i64>,
    /// A date given whole: a Julian day, or a word such as `today`.
    days: Option<i64>,
    weekday: Option<()>,
    is_bc: Option<bool>,
    time: Option<i64>,
    is_pm: Option<bool>,
    zone: Option<Zone>,
    daylight_saving: Option<()>,
    special: Option<Special>,
    prefix: Option<Prefix>,
}

fn fill<T>(slot: &mut Option<T>, value: T) -> Parsed<()> {
    if slot.replace(value).is_some() { Err(Problem::Syntax) } else { Ok(()) }
}

fn name_index(names: &[&str], word: &str) -> Option<usize> {
    let is_short = word.len() == 3 || matches!(word, "sept" | "tues" | "thur" | "thurs");
    let word = if word == "weds" { "wednesday" } else { word };
    let spelling = |name: &str| if is_short { name.len().min(word.len()) } else { name.len() };
    names.iter().position(|name| name[..spelling(name)].eq_ignore_ascii_case(word))
}

fn is_keyword(word: &str) -> bool {
    matches!(word, "t" | "j" | "jd" | "julian" | "y" | "m" | "d" | "h" | "s" | "am" | "pm" | "ad" | "bc")
        || name_index(&MONTH_NAMES, word).is_some()
}

/// Reads `8`, `0830` or `08:30:15` as seconds.
fn offset(is_negative: bool, text: &str) -> Parsed<Zone> {
    let number = |part| whole_number::<i32>(part).map_err(|_| Problem::Syntax);
    let mut parts = text.split(':').map(number);
    let mut next = || parts.next().transpose();
    let (hours, minutes, seconds) = match (next()?, next()?, next()?, next()?) {
        (Some(run_together), None, ..) if text.len() > 2 => (run_together / 100, run_together % 100, 0),
        (Some(hours), minutes, seconds, None) => (hours, minutes.unwrap_or(0), seconds.unwrap_or(0)),
        _ => return Err(Problem::Syntax),
    };
    if hours > 15 || minutes > 59 || seconds > 59 {
        return Err(Problem::OffsetRange);
    }
    let seconds = (hours * 60 + minutes) * 60 + seconds;
    Ok(Zone::Offset(if is_negative { -seconds } else { seconds }))
}

impl Slots {
    fn read(text: &str, wants_time: bool, style: &Style) -> Parsed<Slots> {
        let has_capitals = text.bytes().any(|byte| byte.is_ascii_uppercase());
        let text = if has_capitals { Cow::Owned(text.to_ascii_lowercase()) } else { Cow::Borrowed(text) };
        let fields = fields::split(&text, is_keyword)?;
        let mut slots = Slots { wants_time, order: style.date_order, ..Slots::default() };
        for &field in &fields {
            match (slots.prefix.take(), field) {
                (Some(Prefix::Julian), Field::Number(text)) => slots.julian(text)?,
                (Some(Prefix::Julian), Field::Joined(text)) => slots.before_offset(text, Slots::julian)?,
                (Some(Prefix::Time), Field::Number(text)) => slots.run_together_time(text)?,
                (Some(Prefix::Time), Field::Joined(text)) => slots.before_offset(text, Slots::run_together_time)?,
                (None | Some(Prefix::Time), Field::Clock(text)) => fill(&mut slots.time, fields::clock(text, false)?)?,
                (Some(_), _) => return Err(Problem::Syntax),
                (None, Field::Number(text)) => slots.number(text)?,
                (None, Field::Joined(text)) => slots.joined(text, fields.len() == 1)?,
                (None, Field::Signed { is_negative, text: "infinity" }) => {
                    fill(&mut slots.special, Special::Infinity(if is_negative { -1 } else { 1 }))?;
                }
                (None, Field::Signed { is_negative, text }) => fill(&mut slots.zone, offset(is_negative, text)?)?,
                (None, Field::Word(word)) => slots.word(word, style)?,
            }
        }
        if slots.prefix.is_some() || slots.special.is_some() && (wants_time || fields.len() > 1) {
            return Err(Problem::Syntax);
        }
        match &mut slots.zone {
            Some(Zone::Offset(seconds)) if slots.daylight_saving.is_some() => *seconds += 3600,
            _ if slots.daylight_saving.is_some() => return Err(Problem::Syntax),
            _ => {}
        }
        Ok(slots)
    }

    fn has_date_part(&self) -> bool {
        self.year.or(self.month).or(self.day).or(self.days).is_some()
    }

    fn has_date(&self) -> bool {
        self.days.or(self.year.and(self.day_of_year.or(self.month.and(self.day)))).is_some()
    }

    /// Reads a field such as `040506-08`, whose hyphen starts an offset.
    fn before_offset(&mut self, text: &str, read: fn(&mut Slots, &str) -> Parsed<()>) -> Parsed<()> {
        let (digits, zone) = text.split_once('-').ok_or(Problem::Syntax)?;
        fill(&mut self.zone, offset(true, zone)?)?;
        read(self, digits)
    }

    fn julian(&mut self, text: &str) -> Parsed<()> {
        let (day, fraction) = split_fraction(text)?;
        fill(&mut self.days, i64::from(whole_number::<i32>(day)?) - EPOCH_JULIAN_DAY)?;
        if day.len() < text.len() { fill(&mut self.time, (fraction * DAY as f64) as i64) } else { Ok(()) }
    }

    fn run_together_time(&mut self, text: &str) -> Parsed<()> {
        let (digits, fraction) = split_fraction(text)?;
        let packed = match digits.len() {
            6 => whole_number::<i64>(digits)?,
            4 => whole_number::<i64>(digits)? * 100,
            _ => return Err(Problem::Syntax),
        };
        let (hours, minutes, seconds) = (packed / 10_000, packed / 100 % 100, packed % 100);
        if minutes > 59 || seconds > 60 {
            return Err(Problem::FieldRange);
        }
        fill(&mut self.time, hours * HOUR + minutes * MINUTE + seconds * SECOND + fraction_micros(fraction, SECOND))
    }

    fn number(&mut self, text: &str) -> Parsed<()> {
        let has_point = text.contains('.');
        if self.wants_time || self.has_date() || has_point && self.has_date_part() {
            self.run_together_time(text)
        } else if has_point {
            self.joined_date(text)
        } else if text.len() >= 6 && !self.has_date_part() {
            let (year, rest) = text.split_at(text.len() - 4);
            self.set_year(whole_number::<i32>(year)?.into(), year.len())?;
            (self.month, self.day) = (Some(whole_number(&rest[..2])?), Some(whole_number(&rest[2..])?));
            Ok(())
        } else if text.len() == 6 && self.time.is_none() {
            self.run_together_time(text)
        } else {
            self.date_number(text)
        }
    }

    fn set_year(&mut self, year: i64, digits: usize) -> Parsed<()> {
        self.has_short_year = digits <= 2;
        fill(&mut self.year, year)
    }

    /// Places one number of a date.
    fn date_number(&mut self, text: &str) -> Parsed<()> {
        let (value, is_long) = (i64::from(whole_number::<i32>(text)?), text.len() >= 3);
        let is_year = is_long || self.order == DateOrder::Ymd;
        match (self.year, self.month, self.day) {
            (Some(_), None, None) if text.len() == 3 && (1..=366).contains(&value) => {
                fill(&mut self.day_of_year, value)
            }
            (None, None, None) if is_year => self.set_year(value, text.len()),
            (None, None, None) if self.order == DateOrder::Dmy => fill(&mut self.day, value),
            (None, Some(_), None) if is_year && self.has_month_name => self.set_year(value, text.len()),
            // The short number before this one was the day after all, as in `08-jan-1999`.
            (Some(day), Some(_), None) if is_long && self.has_month_name && self.has_short_year => {
                (self.year, self.day, self.has_short_year) = (Some(value), Some(day), false);
                Ok(())
            }
            (_, None, _) => fill(&mut self.month, value),
            (_, Some(_), None) => fill(&mut self.day, value),
            (_, Some(_), Some(_)) => self.set_year(value, text.len()),
        }
    }

    fn joined(&mut self, text: &str, is_alone: bool) -> Parsed<()> {
        let starts_with_digit = text.starts_with(|first: char| first.is_ascii_digit());
        let is_date = if self.wants_time {
            !is_alone && self.time.is_none() && !self.has_date_part()
        } else {
            self.days.or(self.month.and(self.day)).is_none()
        };
        if is_date {
            self.joined_date(text)
        } else if starts_with_digit {
            self.before_offset(text, Slots::run_together_time)
        } else {
            fill(&mut self.zone, Zone::Named(TimeZone::named(text).ok_or_else(|| Problem::UnknownZone(text.into()))?))
        }
    }

    fn joined_date(&mut self, text: &str) -> Parsed<()> {
        let parts = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let is_name = |part: &&str| part.starts_with(|first: char| first.is_ascii_alphabetic());
        // A month's name settles how to read the numbers, so it goes first.
        for name in parts.clone().filter(is_name) {
            fill(&mut self.month, name_index(&MONTH_NAMES, name).ok_or(Problem::Syntax)? as i64 + 1)?;
            self.has_month_name = true;
        }
        for number in parts.filter(|part| !is_name(part)) {
            self.date_number(number)?;
        }
        if self.has_date() { Ok(()) } else { Err(Problem::Syntax) }
    }

    fn word(&mut self, word: &str, style: &Style) -> Parsed<()> {
        let now = || style.now.local(&style.time_zone);
        match word {
            "at" | "on" => Ok(()),
            "t" if self.wants_time || self.has_date() => fill(&mut self.prefix, Prefix::Time),
            "j" | "jd" | "julian" => fill(&mut self.prefix, Prefix::Julian),
            "am" | "pm" => fill(&mut self.is_pm, word == "pm"),
            "ad" | "bc" => fill(&mut self.is_bc, word == "bc"),
            "dst" => fill(&mut self.daylight_saving, ()),
            "infinity" => fill(&mut self.special, Special::Infinity(1)),
            "epoch" => fill(&mut self.special, Special::Epoch),
            "today" => fill(&mut self.days, now().date().0.into()),
            "tomorrow" => fill(&mut self.days, i64::from(now().date().0) + 1),
            "yesterday" => fill(&mut self.days, i64::from(now().date().0) - 1),
            "allballs" => fill(&mut self.time, 0).and(fill(&mut self.zone, Zone::Offset(0))),
            "now" => {
                fill(&mut self.days, now().date().0.into())?;
                fill(&mut self.time, now().time().0)?;
                fill(&mut self.zone, Zone::Offset(style.time_zone.offset_at(style.now)))
            }
            _ if name_index(&WEEKDAY_NAMES, word).is_some() => fill(&mut self.weekday, ()),
            _ => match name_index(&MONTH_NAMES, word) {
                Some(index) => self.month_name(index as i64 + 1),
                None => {
                    let zone = style
                        .time_zone
                        .local_abbreviation(word)
                        .or_else(|| TimeZone::named(word))
                        .ok_or(Problem::Syntax)?;
                    let is_offset = zone.is_fixed() || self.wants_time && TimeZone::abbreviated(word).is_some();
                    fill(
                        &mut self.zone,
                        if is_offset { Zone::Offset(zone.offset_at(style.now)) } else { Zone::Named(zone) },
                    )
                }
            },
        }
    }

    fn month_name(&mut self, month: i64) -> Parsed<()> {
        // A number taken for the month was the day, as in `8 jan 1999`.
        if !self.has_month_name && self.day.is_none() && self.month.is_some_and(|day| (1..=31).contains(&day)) {
            self.day = self.month.take();
        }
        self.has_month_name = true;
        fill(&mut self.month, month)
    }

    /// Days from 2000-01-01.
    fn date(&self) -> Parsed<i64> {
        let year = match (self.days, self.year) {
            _ if self.special == Some(Special::Epoch) => return Ok(UNIX_EPOCH_DAY),
            (Some(days), None) if self.month.or(self.day).is_none() => return Ok(days),
            (Some(_), _) | (None, None) => return Err(Problem::Syntax),
            (None, Some(year @ 1..)) if self.is_bc == Some(true) => 1 - year,
            (None, Some(year)) if self.has_short_year && self.is_bc != Some(true) => {
                year + if year < 70 { 2000 } else { 1900 }
            }
            (None, Some(year @ 1..)) => year,
            (None, Some(_)) => return Err(Problem::FieldRange),
        };
        match (self.day_of_year, self.month, self.day) {
            (Some(day_of_year), None, None) => Ok(Civil::new_year(year).days() + day_of_year - 1),
            (None, Some(month @ 1..=12), Some(day @ 1..=31)) => Some(Civil { year, month, day })
                .filter(|date| date.is_valid())
                .map(Civil::days)
                .ok_or(Problem::FieldRange),
            (None, Some(_), Some(_)) => Err(Problem::MonthOrDayRange),
            _ => Err(Problem::Syntax),
        }
    }

    /// Microseconds from midnight.
    fn time(&self) -> Parsed<i64> {
        match (self.time.unwrap_or(0), self.is_pm) {
            (micros, None) if micros <= DAY => Ok(micros),
            (micros, Some(is_pm)) if micros < 13 * HOUR => Ok(micros % (12 * HOUR) + i64::from(is_pm) * 12 * HOUR),
            _ => Err(Problem::FieldRange),
        }
    }

    fn offset(&self, days: i64, micros: i64, style: &Style) -> i32 {
        let local = Timestamp(days.saturating_mul(DAY).saturating_add(micros));
        match &self.zone {
            Some(Zone::Offset(seconds)) => *seconds,
            Some(Zone::Named(zone)) => zone.offset_of_local(local),
            None if self.special.is_some() => 0,
            None => style.time_zone.offset_of_local(local),
        }
    }

    /// The time that was written, less its zone's offset if `is_instant`.
    fn timestamp(&self, is_instant: bool, style: &Style) -> Parsed<Timestamp> {
        if let Some(Special::Infinity(sign)) = self.special {
            return Ok(Timestamp::infinity(sign));
        }
        let (days, micros) = (self.date()?, self.time()?);
        let offset = if is_instant { self.offset(days, micros, style) } else { 0 };
        Timestamp::from_parts(days, micros - i64::from(offset) * SECOND).map_err(|_| Problem::Range)
    }

    fn time_of_day(&self, style: &Style) -> Parsed<TimeTz> {
        let micros = self.time.ok_or(Problem::Syntax).and_then(|_| self.time())?;
        let days = match &self.zone {
            _ if self.has_date_part() => self.date()?,
            Some(Zone::Named(zone)) if !zone.is_fixed() => return Err(Problem::Syntax),
            _ => style.now.local(&style.time_zone).date().0.into(),
        };
        TimeTz::new(Time(micros), self.offset(days, micros, style)).map_err(|_| Problem::OffsetRange)
    }
}

fn parse<T>(ty: Type, text: &str, style: &Style, finish: impl FnOnce(Slots) -> Parsed<T>) -> SqlResult<T> {
    let slots = Slots::read(text, matches!(ty, Type::Time | Type::TimeTz), style);
    slots.and_then(finish).map_err(|problem| problem.into_error(ty, text))
}

impl Date {
    pub fn parse(text: &str, style: &Style) -> SqlResult<Date> {
        parse(Type::Date, text, style, |slots| match slots.special {
            Some(Special::Infinity(sign)) => Ok(Date::infinity(sign)),
            _ => Date::new(slots.time().and(slots.date())?).map_err(|_| Problem::Range),
        })
    }
}

impl Time {
    pub fn parse(text: &str, style: &Style) -> SqlResult<Time> {
        parse(Type::Time, text, style, |slots| Ok(slots.time_of_day(style)?.time))
    }
}

impl TimeTz {
    pub fn parse(text: &str, style: &Style) -> SqlResult<TimeTz> {
        parse(Type::TimeTz, text, style, |slots| slots.time_of_day(style))
    }
}

impl Timestamp {
    pub fn parse(text: &str, style: &Style) -> SqlResult<Timestamp> {
        parse(Type::Timestamp, text, style, |slots| slots.timestamp(false, style))
    }
}

impl TimestampTz {
    pub fn parse(text: &str, style: &Style) -> SqlResult<TimestampTz> {
        parse(Type::TimestampTz, text, style, |slots| Ok(TimestampTz(slots.timestamp(true, style)?.0)))
    }
}
