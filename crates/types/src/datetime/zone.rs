//! Time zones, from the database built into the program, so that all nodes agree.

use jiff::tz::{self, AmbiguousOffset, Offset};

use super::calendar::ERA_DAYS;
use super::output::write_offset;
use super::{DAY, SECOND, Timestamp, TimestampTz, UNIX_EPOCH_DAY};
use crate::io::split_sign;
use crate::{SqlResult, Text, sql_error};

/// Abbreviations that date and time input understands, by their minutes east of Greenwich.
const ABBREVIATIONS: &[(i32, &str)] = &[
    (-600, "hst"),
    (-540, "akst"),
    (-480, "akdt pst"),
    (-420, "mst pdt"),
    (-360, "cst mdt"),
    (-300, "cdt cot est pet"),
    (-240, "ast bot edt vet"),
    (-210, "nst"),
    (-180, "adt art brt uyt"),
    (-150, "ndt"),
    (-120, "brst"),
    (0, "gmt uct ut utc wet z zulu"),
    (60, "bst cet met mez wat wetdst"),
    (120, "cest cetdst eet ist mest mesz metdst sast"),
    (180, "eat eest eetdst fet idt"),
    (240, "msd"),
    (270, "aft"),
    (300, "pkt"),
    (345, "npt"),
    (390, "mmt"),
    (420, "ict"),
    (480, "awst hkt myt pht sgt"),
    (540, "jst kst"),
    (570, "acst"),
    (600, "aest"),
    (630, "acdt"),
    (660, "aedt"),
    (720, "nzst nzt"),
    (780, "nzdt"),
];

#[derive(Clone, Debug)]
pub struct TimeZone(Rules);

#[derive(Clone, Debug)]
enum Rules {
    Utc,
    Fixed { offset_seconds: i32, abbreviation: Text },
    Changing(tz::TimeZone),
}

impl TimeZone {
    pub const UTC: TimeZone = TimeZone(Rules::Utc);

    /// A zone `offset_seconds` east of Greenwich, which is abbreviated as its offset.
    pub fn fixed(offset_seconds: i32) -> TimeZone {
        let mut abbreviation = Vec::new();
        write_offset(offset_seconds, &mut abbreviation);
        TimeZone(Rules::Fixed { offset_seconds, abbreviation: (*String::from_utf8_lossy(&abbreviation)).into() })
    }

    /// A zone of the database, in any case, or a POSIX specification, in which `UTC+3` lies *west* of Greenwich.
    pub fn named(name: &str) -> Option<TimeZone> {
        if name.eq_ignore_ascii_case("utc") {
            return Some(TimeZone::UTC);
        }
        let changing = |zone: Result<tz::TimeZone, _>| zone.ok().map(|zone| TimeZone(Rules::Changing(zone)));
        let posix = name.to_ascii_uppercase();
        changing(tz::db().get(name))
            .or_else(|| TimeZone::posix_fixed(&posix))
            .or_else(|| changing(tz::TimeZone::posix(&posix)))
            // A specification without rules follows those of the United States.
            .or_else(|| changing(tz::TimeZone::posix(&format!("{posix},M3.2.0,M11.1.0"))))
    }

    fn posix_fixed(specification: &str) -> Option<TimeZone> {
        let (abbreviation, offset) = match specification.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?,
            None => specification.split_at(specification.find(|c: char| !c.is_ascii_alphabetic())?),
        };
        let (is_east, offset) = split_sign(offset);
        let (mut parts, mut seconds) = (offset.split(':'), 0);
        for (unit, limit) in [(3600, 168), (60, 60), (1, 60)] {
            seconds += unit * i32::from(parts.next().map_or(Ok(0), str::parse::<u8>).ok().filter(|&n| n < limit)?);
        }
        let offset_seconds = if is_east { seconds } else { -seconds };
        parts.next().is_none().then(|| TimeZone(Rules::Fixed { offset_seconds, abbreviation: abbreviation.into() }))
    }

    pub fn abbreviated(name: &str) -> Option<TimeZone> {
        // Moscow has changed its offset and kept its abbreviation.
        if name.eq_ignore_ascii_case("msk") {
            return TimeZone::named("Europe/Moscow");
        }
        let is_listed = |names: &str| names.split(' ').any(|listed| listed.eq_ignore_ascii_case(name));
        ABBREVIATIONS.iter().find(|(_, names)| is_listed(names)).map(|(minutes, _)| TimeZone::fixed(minutes * 60))
    }

    /// The zone that `AT TIME ZONE` means by `name`: an abbreviation, or else a named zone.
    pub fn lookup(name: &str) -> SqlResult<TimeZone> {
        let zone = TimeZone::abbreviated(name).or_else(|| TimeZone::named(name));
        zone.ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
    }

    /// The database's spelling of the zone's name.
    pub fn database_name(&self) -> Option<&str> {
        match &self.0 {
            Rules::Utc => Some("UTC"),
            Rules::Fixed { .. } => None,
            Rules::Changing(zone) => zone.iana_name(),
        }
    }

    pub(super) fn is_fixed(&self) -> bool {
        match &self.0 {
            Rules::Changing(zone) => zone.following(jiff::Timestamp::MIN).next().is_none(),
            _ => true,
        }
    }

    /// Seconds east of Greenwich at an instant.
    #[inline]
    pub fn offset_at(&self, instant: TimestampTz) -> i32 {
        match &self.0 {
            Rules::Utc => 0,
            Rules::Fixed { offset_seconds, .. } => *offset_seconds,
            Rules::Changing(zone) => zone.to_offset(within_rules(instant.0)).seconds(),
        }
    }

    /// Seconds east of Greenwich when clocks show `local`. A time that they skip or repeat is read as the later one.
    pub fn offset_of_local(&self, local: Timestamp) -> i32 {
        let Rules::Changing(zone) = &self.0 else { return self.offset_at(TimestampTz(local.0)) };
        match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_rules(local.0))).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds(),
        }
    }

    pub fn abbreviation_at(&self, instant: TimestampTz) -> Text {
        match &self.0 {
            Rules::Utc => "UTC".into(),
            Rules::Fixed { abbreviation, .. } => abbreviation.clone(),
            Rules::Changing(zone) => zone.to_offset_info(within_rules(instant.0)).abbreviation().into(),
        }
    }
}

/// The database ends in 9999, so a later time is moved back by whole cycles of the calendar.
fn within_rules(micros: i64) -> jiff::Timestamp {
    const ERA: i64 = ERA_DAYS * DAY;
    let micros = if micros > 2 * ERA { ERA + micros % ERA } else { micros.max(-20 * ERA) };
    let seconds = (micros - UNIX_EPOCH_DAY * DAY).div_euclid(SECOND);
    jiff::Timestamp::from_second(seconds).expect("the time is within the database's years")
}
