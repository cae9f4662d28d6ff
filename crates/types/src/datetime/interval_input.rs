//! Reads intervals: `1 year 2 days ago`, the SQL standard's `1-2 3 4:05:06`, and ISO 8601's `P1Y2DT3H`.

use super::fields::{self, Field, Parsed, Problem, fraction_micros, split_fraction, whole_number};
use super::{DAY, Interval, Unit};
use crate::io::trim;
use crate::typmod::{self, field};
use crate::{IntervalStyle, SqlResult, Style, Type, Typmod};

/// An interval being summed. Years are apart from months because each has its own limit.
#[derive(Default)]
struct Sum {
    years: i32,
    months: i32,
    days: i32,
    micros: i64,
    /// A bit for each unit met so far.
    units: u32,
}

fn add<T: TryFrom<i128> + Into<i128> + Copy>(total: &mut T, count: i128, unit: i64) -> Parsed<()> {
    *total = T::try_from((*total).into() + count * i128::from(unit)).map_err(|_| Problem::FieldRange)?;
    Ok(())
}

impl Sum {
    fn claim(&mut self, units: &[Unit]) -> Parsed<()> {
        let bits = units.iter().fold(0, |bits, &unit| bits | 1 << unit as u32);
        let is_new = self.units & bits == 0;
        self.units |= bits;
        if is_new { Ok(()) } else { Err(Problem::Syntax) }
    }

    /// A fraction of a unit spills into the smaller fields.
    fn add(&mut self, unit: Unit, whole: i128, fraction: f64) -> Parsed<()> {
        match (unit, unit.micros(), unit.months()) {
            (Unit::Day, ..) => add(&mut self.days, whole, 1).and(self.add_days(fraction)),
            (Unit::Week, ..) => add(&mut self.days, whole, 7).and(self.add_days(fraction * 7.0)),
            (Unit::Month, ..) => add(&mut self.months, whole, 1).and(self.add_days(fraction * 30.0)),
            (_, Some(micros), _) => add(&mut self.micros, whole, micros).and(add(
                &mut self.micros,
                fraction_micros(fraction, micros).into(),
                1,
            )),
            (_, _, Some(months @ 12..)) => {
                add(&mut self.years, whole, months / 12)?;
                add(&mut self.months, (fraction * months as f64).round_ties_even() as i128, 1)
            }
            _ => Err(Problem::Syntax),
        }
    }

    fn add_days(&mut self, days: f64) -> Parsed<()> {
        add(&mut self.days, days as i128, 1).and(add(&mut self.micros, fraction_micros(days.fract(), DAY).into(), 1))
    }

    /// Adds a count that is written as digits, with perhaps a fraction.
    fn add_number(&mut self, unit: Unit, sign: i8, number: &str) -> Parsed<f64> {
        let (digits, fraction) = split_fraction(number)?;
        let whole = if digits.is_empty() && number.len() > 1 { 0 } else { whole_number::<u64>(digits)? };
        self.add(unit, i128::from(whole) * i128::from(sign), fraction * f64::from(sign)).map(|()| fraction)
    }

    fn finish(self, sign: i8) -> Parsed<Interval> {
        let signed = |value: i32| value.checked_mul(sign.into()).ok_or(Problem::FieldRange);
        let (days, micros) = (signed(self.days)?, self.micros.checked_mul(sign.into()).ok_or(Problem::FieldRange)?);
        let months = i64::from(signed(self.years)?) * 12 + i64::from(signed(self.months)?);
        Ok(Interval { months: months.try_into().map_err(|_| Problem::Range)?, days, micros })
    }
}

/// What a number with no unit counts: the last of the modifier's fields.
fn default_unit(fields: i32) -> Unit {
    let finest_first = [
        (field::SECOND, Unit::Second),
        (field::MINUTE, Unit::Minute),
        (field::HOUR, Unit::Hour),
        (field::DAY, Unit::Day),
        (field::MONTH, Unit::Month),
    ];
    finest_first.into_iter().find(|(bit, _)| fields & bit != 0).map_or(Unit::Year, |(_, unit)| unit)
}

/// Reads the fields from last to first, since a unit follows its number.
fn parse_fields(text: &str, wanted: i32, style: IntervalStyle) -> Parsed<Interval> {
    let text = text.to_ascii_lowercase();
    let fields = fields::split(&text, |word| Unit::from_name(word).is_some())?;
    let (fields, overall_sign) = match &fields[..] {
        [Field::Word("infinity")] => return Ok(Interval::INFINITY),
        [Field::Signed { is_negative, text: "infinity" }] => return Ok(Interval::infinity(-i32::from(*is_negative))),
        [fields @ .., Field::Word("ago")] => (fields, -1),
        fields => (fields, 1),
    };
    // In the SQL standard, a lone leading sign covers every field.
    let is_all_negative = style == IntervalStyle::SqlStandard
        && matches!(fields.first(), Some(Field::Signed { is_negative: true, .. }))
        && !fields[1..].iter().any(|field| matches!(field, Field::Signed { .. }));
    let (mut sum, mut unit, mut awaits_number) = (Sum::default(), default_unit(wanted), false);
    for &field in fields.iter().rev() {
        let (is_negative, text) = match field {
            Field::Word(_) if awaits_number => return Err(Problem::Syntax),
            Field::Word(word) => {
                (unit, awaits_number) = (Unit::from_name(word).ok_or(Problem::Syntax)?, true);
                continue;
            }
            Field::Signed { is_negative, text } => (is_negative, text),
            Field::Number(text) | Field::Clock(text) | Field::Joined(text) => (is_all_negative, text),
        };
        let sign = if is_negative { -1 } else { 1 };
        if text.contains(':') {
            let micros = fields::clock(text, wanted == field::MINUTE | field::SECOND)?;
            sum.claim(&[Unit::Hour, Unit::Minute, Unit::Second, Unit::Millisecond, Unit::Microsecond])?;
            add(&mut sum.micros, micros.into(), sign.into())?;
            unit = Unit::Day;
        } else if let Some((years, months)) = text.split_once('-') {
            let months = Some(whole_number::<u64>(months)?).filter(|&months| months < 12).ok_or(Problem::FieldRange)?;
            sum.claim(&[Unit::Month])?;
            add(&mut sum.months, i128::from(whole_number::<u64>(years)?) * 12 + i128::from(months), sign.into())?;
            unit = Unit::Month;
        } else {
            let fraction = sum.add_number(unit, sign, text)?;
            let covers_fractions = unit == Unit::Second && fraction != 0.0;
            sum.claim(&[unit, Unit::Millisecond, Unit::Microsecond][..if covers_fractions { 3 } else { 1 }])?;
            unit = if unit == Unit::Hour { Unit::Day } else { unit };
        }
        awaits_number = false;
    }
    if awaits_number || sum.units == 0 { Err(Problem::Syntax) } else { sum.finish(overall_sign) }
}

/// Reads the date half or the time half of an ISO 8601 duration.
fn add_iso_half(sum: &mut Sum, text: &str, units: [Unit; 3], letters: &str, separator: char) -> Parsed<()> {
    // As in PostgreSQL, these numbers are floats: they may have an exponent, and keep about 15 digits.
    let mut add = |unit, number: &str| match number.parse::<f64>() {
        Ok(number) if number.abs() <= 1e15 => sum.add(unit, number as i128, number.fract()),
        Ok(_) => Err(Problem::FieldRange),
        Err(_) => Err(Problem::Syntax),
    };
    let is_unit = |c: char| c.is_ascii_alphabetic() && !c.eq_ignore_ascii_case(&'e');
    let run_together_length = if separator == '-' { 8 } else { 6 };
    if text.ends_with(is_unit) {
        text.split_inclusive(is_unit).try_for_each(|part| {
            let (number, letter) = part.split_at(part.len() - 1);
            let index = letters.find(letter).ok_or(Problem::Syntax)?;
            add(units.get(index).copied().unwrap_or(Unit::Week), number)
        })
    } else if text.bytes().take_while(u8::is_ascii_digit).count() == run_together_length {
        let (first, rest) = text.split_at(run_together_length - 4);
        add(units[0], first).and(add(units[1], &rest[..2])).and(add(units[2], &rest[2..]))
    } else if text.is_empty() {
        Ok(())
    } else {
        text.splitn(3, separator).zip(units).try_for_each(|(number, unit)| add(unit, number))
    }
}

fn parse_iso(text: &str) -> Parsed<Interval> {
    let body = text.strip_prefix('P').filter(|body| !body.is_empty()).ok_or(Problem::Syntax)?;
    let ((date, time), mut sum) = (body.split_once('T').unwrap_or((body, "")), Sum::default());
    add_iso_half(&mut sum, date, [Unit::Year, Unit::Month, Unit::Day], "YMDW", '-')?;
    add_iso_half(&mut sum, time, [Unit::Hour, Unit::Minute, Unit::Second], "HMS", ':')?;
    sum.finish(1)
}

impl Interval {
    /// The modifier says what a bare number counts; the result is not yet cut to it.
    pub fn parse(text: &str, typmod: Typmod, style: &Style) -> SqlResult<Interval> {
        let parsed = match trim(text) {
            iso if iso.starts_with('P') => parse_iso(iso),
            fields => parse_fields(fields, typmod::interval_fields(typmod), style.interval_style),
        };
        parsed.map_err(|problem| problem.into_error(Type::Interval, text))
    }
}
