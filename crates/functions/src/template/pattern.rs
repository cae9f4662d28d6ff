//! The patterns of a template for dates and times.

use super::{take_literal, take_pattern};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Year,
    YearWithComma,
    IsoYear,
    Century,
    Era,
    Quarter,
    Month,
    MonthName,
    RomanMonth,
    Week,
    IsoWeek,
    WeekOfMonth,
    DayOfYear,
    IsoDayOfYear,
    Day,
    Weekday,
    IsoWeekday,
    WeekdayName,
    Julian,
    Hour12,
    Hour24,
    Meridiem,
    Minute,
    Second,
    SecondOfDay,
    /// Of a second, to as many digits as the pattern is wide.
    Fraction,
    ZoneName,
    ZoneHour,
    ZoneMinute,
    Offset,
    /// Makes reading strict about spaces.
    Exact,
}

/// Each pattern with its field and its width. None comes after one that it starts with.
#[rustfmt::skip]
const PATTERNS: &[(&str, Field, usize)] = {
    use Field::*;
    &[
        ("A.D.", Era, 4), ("B.C.", Era, 4), ("AD", Era, 2), ("BC", Era, 2),
        ("A.M.", Meridiem, 4), ("P.M.", Meridiem, 4), ("AM", Meridiem, 2), ("PM", Meridiem, 2),
        ("Y,YYY", YearWithComma, 5), ("YYYY", Year, 4), ("YYY", Year, 3), ("YY", Year, 2), ("Y", Year, 1),
        ("IDDD", IsoDayOfYear, 3), ("ID", IsoWeekday, 1), ("IW", IsoWeek, 2),
        ("IYYY", IsoYear, 4), ("IYY", IsoYear, 3), ("IY", IsoYear, 2), ("I", IsoYear, 1),
        ("MONTH", MonthName, 9), ("Month", MonthName, 9), ("MON", MonthName, 3), ("Mon", MonthName, 3),
        ("DAY", WeekdayName, 9), ("Day", WeekdayName, 9), ("DY", WeekdayName, 3), ("Dy", WeekdayName, 3),
        ("DDD", DayOfYear, 3), ("DD", Day, 2), ("D", Weekday, 1), ("J", Julian, 1),
        ("CC", Century, 2), ("Q", Quarter, 1), ("MM", Month, 2), ("RM", RomanMonth, 4),
        ("WW", Week, 2), ("W", WeekOfMonth, 1),
        ("HH24", Hour24, 2), ("HH12", Hour12, 2), ("HH", Hour12, 2), ("MI", Minute, 2),
        ("SSSSS", SecondOfDay, 1), ("SSSS", SecondOfDay, 1), ("SS", Second, 2),
        ("MS", Fraction, 3), ("US", Fraction, 6), ("FF1", Fraction, 1), ("FF2", Fraction, 2), ("FF3", Fraction, 3),
        ("FF4", Fraction, 4), ("FF5", Fraction, 5), ("FF6", Fraction, 6),
        ("TZH", ZoneHour, 2), ("TZM", ZoneMinute, 2), ("TZ", ZoneName, 0), ("OF", Offset, 0), ("FX", Exact, 0),
    ]
};

pub(super) struct Pattern<'a> {
    pub field: Field,
    pub width: usize,
    pub spelled: &'a str,
    /// The prefix `FM`, or `TM`, turns padding off.
    pub is_padded: bool,
    /// The suffix `TH`, as it was spelled.
    pub ordinal: Option<&'a str>,
}

pub(super) enum Part<'a> {
    Pattern(Pattern<'a>),
    Literal { text: String, is_quoted: bool },
}

pub(super) fn parts(mut template: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while !template.is_empty() {
        let is_padded = take_pattern(&mut template, "FM").or_else(|| take_pattern(&mut template, "TM")).is_none();
        let found =
            PATTERNS.iter().find_map(|&(name, field, width)| Some((take_pattern(&mut template, name)?, field, width)));
        parts.push(match found {
            Some((spelled, field, width)) => {
                Part::Pattern(Pattern { field, width, spelled, is_padded, ordinal: take_pattern(&mut template, "TH") })
            }
            None => Part::Literal { is_quoted: template.starts_with('"'), text: take_literal(&mut template) },
        });
    }
    parts
}
