//! Checks a setting's new value, and gives it its usual spelling.

use std::time::Duration;

use weft_types::{SqlError, SqlResult, TimeZone, TimestampTz, parse_bool, sql_error};

/// Units from the largest down, with their sizes in the smallest unit that is stored.
type Units = &'static [(&'static str, f64)];

const TIME_UNITS: Units = &[("d", 864e5), ("h", 36e5), ("min", 6e4), ("s", 1e3), ("ms", 1.0), ("us", 1e-3)];
const MEMORY_UNITS: Units =
    &[("TB", 1_073_741_824.0), ("GB", 1_048_576.0), ("MB", 1024.0), ("kB", 1.0), ("B", 1.0 / 1024.0)];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// It cannot be set.
    Fixed,
    Boolean,
    Integer(i32, i32),
    Real,
    Milliseconds,
    Memory,
    Text,
    Choice(&'static [&'static str]),
    Identifiers,
    Encoding,
    DateStyle,
    TimeZone,
    Staleness,
}

impl Kind {
    /// `pg_settings.vartype`, and the unit of its numbers.
    pub fn description(self) -> (&'static str, Option<&'static str>) {
        match self {
            Kind::Boolean => ("bool", None),
            Kind::Integer(..) => ("integer", None),
            Kind::Milliseconds => ("integer", Some("ms")),
            Kind::Memory => ("integer", Some("kB")),
            Kind::Real => ("real", None),
            Kind::Choice(_) => ("enum", None),
            _ => ("string", None),
        }
    }

    /// A value that has been checked, as a bare number if it has a unit.
    pub fn in_base_unit(self, value: &str) -> String {
        let number = match self {
            Kind::Milliseconds => quantity(value, TIME_UNITS),
            Kind::Memory => quantity(value, MEMORY_UNITS),
            _ => None,
        };
        number.map_or(value.into(), |number| number.to_string())
    }

    pub fn check(self, name: &str, value: &str, current: &str) -> SqlResult<String> {
        let invalid = || sql_error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\"");
        let whole = |units: Units, least: i32, most: i32| {
            let number = quantity(value, units).ok_or_else(invalid)?;
            if !(least..=most).contains(&number) {
                let problem =
                    format!("{number} is outside the valid range for parameter \"{name}\" ({least} .. {most})");
                return Err(sql_error!(INVALID_PARAMETER_VALUE, "{problem}"));
            }
            let unit = units.iter().find(|(_, size)| number != 0 && f64::from(number) % size == 0.0);
            Ok(unit.map_or(number.to_string(), |(unit, size)| format!("{}{unit}", f64::from(number) / size)))
        };
        match self {
            Kind::Fixed => Err(sql_error!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed")),
            Kind::Text => Ok(value.into()),
            Kind::Boolean => on_or_off(value)
                .map(String::from)
                .ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value")),
            Kind::Integer(least, most) => whole(&[], least, most),
            Kind::Milliseconds => whole(TIME_UNITS, 0, i32::MAX),
            Kind::Memory => whole(MEMORY_UNITS, 64, i32::MAX),
            Kind::Real => {
                value.parse().ok().filter(|real| *real >= 0.0).map(|real: f64| real.to_string()).ok_or_else(invalid)
            }
            Kind::Choice(choices) => choices
                .iter()
                .find(|&&choice| choice.eq_ignore_ascii_case(value) || Some(choice) == on_or_off(value))
                .map(|&choice| choice.into())
                .ok_or_else(|| invalid().hint(format!("Available values: {}.", choices.join(", ")))),
            Kind::Identifiers => {
                identifiers(value).map(|_| value.into()).ok_or_else(|| invalid().detail("List syntax is invalid."))
            }
            Kind::Encoding => encoding(value).map(String::from),
            Kind::DateStyle => date_style(value, current).ok_or_else(invalid),
            Kind::Staleness => crate::staleness::parse(value).map(|_| value.into()).ok_or_else(|| {
                invalid().hint("Use STRONG, EXACT_STALENESS 10s, MAX_STALENESS 10s or READ_TIMESTAMP and a timestamp.")
            }),
            Kind::TimeZone => time_zone(value).ok_or_else(invalid),
        }
    }
}

fn on_or_off(value: &str) -> Option<&'static str> {
    parse_bool(value).map(|is_on| if is_on { "on" } else { "off" })
}

/// Reads a number with an optional unit, and rounds it to the stored unit.
fn quantity(text: &str, units: Units) -> Option<i32> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let size = if unit.is_empty() { 1.0 } else { units.iter().find(|(name, _)| *name == unit)?.1 };
    i32::try_from((number.trim().parse::<f64>().ok()? * size).round_ties_even() as i64).ok()
}

pub(super) fn duration(text: &str) -> Option<Duration> {
    Some(Duration::from_millis(quantity(text, TIME_UNITS)?.try_into().ok()?))
}

/// Reads names separated by commas. Those without quotes are folded to lower case.
pub(super) fn identifiers(list: &str) -> Option<Vec<String>> {
    let mut is_quoted = false;
    let ends_name = |c: char| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    let name = |name: &str| match name.strip_prefix('"') {
        Some(quoted) => Some(quoted.strip_suffix('"')?.replace("\"\"", "\"")),
        None => (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| name.to_ascii_lowercase()),
    };
    if list.trim().is_empty() { Some(Vec::new()) } else { list.split(ends_name).map(str::trim).map(name).collect() }
}

/// Text is never converted, which is also all that SQL_ASCII asks for.
fn encoding(name: &str) -> SqlResult<&'static str> {
    match &*name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase() {
        "utf8" | "unicode" => Ok("UTF8"),
        "sqlascii" => Ok("SQL_ASCII"),
        _ => Err(SqlError::unsupported(format_args!("client encoding \"{name}\"")).hint("Use UTF8.")),
    }
}

/// The half that `value` leaves out stays as it is.
fn date_style(value: &str, current: &str) -> Option<String> {
    let (mut output, mut order) = (None, None);
    for word in identifiers(value)? {
        let (half, chosen) = match &*word {
            "iso" => (&mut output, "ISO"),
            "sql" => (&mut output, "SQL"),
            "postgres" => (&mut output, "Postgres"),
            "german" => (&mut output, "German"),
            "ymd" => (&mut order, "YMD"),
            "dmy" | "euro" | "european" => (&mut order, "DMY"),
            "mdy" | "us" | "noneuro" | "noneuropean" => (&mut order, "MDY"),
            _ => return None,
        };
        if half.replace(chosen).is_some_and(|earlier| earlier != chosen) {
            return None;
        }
    }
    let (current_output, current_order) = current.split_once(", ")?;
    let order = order.unwrap_or(if output == Some("German") { "DMY" } else { current_order });
    Some(format!("{}, {order}", output.unwrap_or(current_output)))
}

/// A plain number is hours east of Greenwich.
fn time_zone(value: &str) -> Option<String> {
    let name = value.parse().map_or(value.into(), |hours: f64| zone_at_offset((hours * 3600.0) as i32));
    Some(TimeZone::named(&name)?.database_name().map_or(name.to_ascii_uppercase(), String::from))
}

/// The POSIX name of the zone `seconds` east of Greenwich, such as `<+05:30>-05:30`.
pub(crate) fn zone_at_offset(seconds: i32) -> String {
    let east = TimeZone::fixed(seconds).abbreviation_at(TimestampTz(0));
    format!("<{east}>{}{}", if seconds < 0 { '+' } else { '-' }, &east[1..])
}
