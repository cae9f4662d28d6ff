//! Time zones, from the database built into the program, so that all nodes agree.

use jiff::tz::{self, AmbiguousOffset, Offset};

use super::calendar::ERA_DAYS;
use super::output::write_offset;
use super::{DAY, SECOND, Timestamp, TimestampTz, UNIX_EPOCH_DAY};
use crate::io::split_sign;
use crate::{SqlResult, Text, sql_error};

/// Abbreviations that date and time input understands, by their minutes east of Greenwich.
const ABBREVIATIONS: &[(i32, &str)] = &[
    (-600, "hst taht"),
    (-570, "mart"),
    (-540, "akst gamt"),
    (-480, "akdt pst"),
    (-420, "mst pdt"),
    (-360, "cst mdt galt"),
    (-300, "act cot cdt est pet"),
    (-240, "bot edt amt ast"),
    (-210, "nft nst"),
    (-180, "bra brt clst gft pmst pyst uyt wgt adt"),
    (-150, "ndt"),
    (-120, "brst fnt pmdt uyst wgst"),
    (-60, "egt fnst azot"),
    (0, "egst azost gmt uct ut utc z zulu wet"),
    (60, "wat bst cet met mez wetdst"),
    (120, "sast ist bdst cest cetdst eet mest mesz metdst"),
    (180, "eat idt eest eetdst fet"),
    (210, "irt"),
    (240, "msd mut ret sct"),
    (270, "aft"),
    (300, "pkt tjt uzt must mvt tft"),
    (345, "npt"),
    (360, "almt bdt btt kgst pkst uzst xjt yekst"),
    (390, "mmt"),
    (420, "almst ict wast cxt"),
    (480, "bnt bort cct hkt myt pht awst wadt"),
    (525, "acwst"),
    (540, "jayt jst kst ulast awsst wdt pwt"),
    (570, "acst cast"),
    (600, "ddut kdt aest ligt chut mpt pgt trut yapt"),
    (630, "acsst acdt cadt lhst sadt"),
    (660, "aesst aedt pont vut"),
    (720, "nzt fjt gilt mht nzst tvt wakt wft"),
    (765, "chast"),
    (780, "fjst nzdt tot"),
    (825, "chadt"),
];

/// Abbreviations whose offsets have changed, each with the zone that uses it.
const CHANGING_ABBREVIATIONS: &str = "\
    art=America/Argentina/Buenos_Aires arst=America/Argentina/Buenos_Aires clt=America/Santiago gyt=America/Guyana \
    pyt=America/Asuncion vet=America/Caracas davt=Antarctica/Davis mawt=Antarctica/Mawson \
    amst=Asia/Yerevan anast=Asia/Anadyr anat=Asia/Anadyr azst=Asia/Baku \
    azt=Asia/Baku gest=Asia/Tbilisi get=Asia/Tbilisi irkst=Asia/Irkutsk \
    irkt=Asia/Irkutsk kgt=Asia/Bishkek krast=Asia/Krasnoyarsk krat=Asia/Krasnoyarsk \
    lkt=Asia/Colombo magst=Asia/Magadan magt=Asia/Magadan novst=Asia/Novosibirsk \
    novt=Asia/Novosibirsk omsst=Asia/Omsk omst=Asia/Omsk petst=Asia/Kamchatka \
    pett=Asia/Kamchatka sgt=Asia/Singapore tmt=Asia/Ashgabat ulat=Asia/Ulaanbaatar \
    vlast=Asia/Vladivostok vlat=Asia/Vladivostok yakst=Asia/Yakutsk yakt=Asia/Yakutsk \
    yekt=Asia/Yekaterinburg fkst=Atlantic/Stanley fkt=Atlantic/Stanley lhdt=Australia/Lord_Howe \
    msk=Europe/Moscow volt=Europe/Volgograd iot=Indian/Chagos ckt=Pacific/Rarotonga \
    easst=Pacific/Easter east=Pacific/Easter kost=Pacific/Kosrae lint=Pacific/Kiritimati \
    nut=Pacific/Niue tkt=Pacific/Fakaofo";

#[derive(Clone, Debug)]
pub struct TimeZone(Rules);

#[derive(Clone, Debug)]
enum Rules {
    Utc,
    Fixed {
        offset_seconds: i32,
        abbreviation: Text,
    },
    Changing(tz::TimeZone),
    /// What an abbreviation has meant in a zone from time to time.
    Abbreviated(tz::TimeZone, Text),
}

/// It fails for a zone that has only a POSIX specification.
impl serde::Serialize for TimeZone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Rules::Utc => ("UTC", None::<i32>).serialize(serializer),
            Rules::Fixed { offset_seconds, abbreviation } => {
                (&**abbreviation, Some(*offset_seconds)).serialize(serializer)
            }
            Rules::Changing(zone) if let Some(name) = zone.iana_name() => (name, None::<i32>).serialize(serializer),
            _ => Err(serde::ser::Error::custom("the zone has no name")),
        }
    }
}

impl<'de> serde::Deserialize<'de> for TimeZone {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<TimeZone, D::Error> {
        match <(String, Option<i32>)>::deserialize(deserializer)? {
            (name, Some(offset_seconds)) => Ok(TimeZone(Rules::Fixed { offset_seconds, abbreviation: (*name).into() })),
            (name, None) => TimeZone::named(&name).ok_or_else(|| serde::de::Error::custom("the zone is not known")),
        }
    }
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
        let mut changing = CHANGING_ABBREVIATIONS.split(' ').filter_map(|pair| pair.split_once('='));
        if let Some((abbreviation, zone)) = changing.find(|(own, _)| own.eq_ignore_ascii_case(name)) {
            return tz::db().get(zone).ok().map(|zone| TimeZone(Rules::Abbreviated(zone, abbreviation.into())));
        }
        let is_listed = |names: &str| names.split(' ').any(|listed| listed.eq_ignore_ascii_case(name));
        ABBREVIATIONS.iter().find(|(_, names)| is_listed(names)).map(|(minutes, _)| TimeZone::fixed(minutes * 60))
    }

    /// What `name` means to a session in this zone: the zone's own use of it comes before the usual one.
    pub fn local_abbreviation(&self, name: &str) -> Option<TimeZone> {
        match &self.0 {
            Rules::Changing(zone) if meaning(zone, name, within_rules(0)).is_some() => {
                Some(TimeZone(Rules::Abbreviated(zone.clone(), name.into())))
            }
            _ => TimeZone::abbreviated(name),
        }
    }

    /// Every name of the database.
    pub fn names() -> impl Iterator<Item = String> {
        tz::db().available().map(|name| name.to_string())
    }

    /// Every abbreviation that has one meaning, with its seconds east of Greenwich.
    pub fn abbreviations() -> impl Iterator<Item = (&'static str, i32)> {
        ABBREVIATIONS.iter().flat_map(|(minutes, names)| names.split(' ').map(move |name| (name, minutes * 60)))
    }

    pub fn is_daylight_saving(&self, instant: TimestampTz) -> bool {
        matches!(&self.0, Rules::Changing(zone) if zone.to_offset_info(within_rules(instant.0)).dst().is_dst())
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
            Rules::Fixed { .. } | Rules::Abbreviated(..) => None,
            Rules::Changing(zone) => zone.iana_name(),
        }
    }

    pub(super) fn is_fixed(&self) -> bool {
        match &self.0 {
            Rules::Changing(zone) => zone.following(jiff::Timestamp::MIN).next().is_none(),
            Rules::Abbreviated(..) => false,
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
            Rules::Abbreviated(zone, name) => {
                let at = within_rules(instant.0);
                meaning(zone, name, at).unwrap_or_else(|| zone.to_offset(at).seconds())
            }
        }
    }

    /// Seconds east of Greenwich when clocks show `local`. A time that they skip or repeat is read as the later one.
    pub fn offset_of_local(&self, local: Timestamp) -> i32 {
        let zone = match &self.0 {
            Rules::Changing(zone) => zone,
            Rules::Abbreviated(zone, _) => {
                let offset = TimeZone(Rules::Changing(zone.clone())).offset_of_local(local);
                return self.offset_at(TimestampTz(local.0.saturating_sub(i64::from(offset) * SECOND)));
            }
            _ => return self.offset_at(TimestampTz(local.0)),
        };
        match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_rules(local.0))).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds(),
        }
    }

    pub fn abbreviation_at(&self, instant: TimestampTz) -> Text {
        match &self.0 {
            Rules::Utc => "UTC".into(),
            Rules::Fixed { abbreviation, .. } | Rules::Abbreviated(_, abbreviation) => abbreviation.clone(),
            Rules::Changing(zone) => zone.to_offset_info(within_rules(instant.0)).abbreviation().into(),
        }
    }
}

/// The offset that the zone last called `name` at or before `at`, or else first did afterwards.
fn meaning(zone: &tz::TimeZone, name: &str, at: jiff::Timestamp) -> Option<i32> {
    /// More changes than any zone has had before its rules start to repeat.
    const CHANGES_MAX: usize = 3000;
    let offset = |at| {
        Some(zone.to_offset_info(at))
            .filter(|info| info.abbreviation().eq_ignore_ascii_case(name))
            .map(|info| info.offset().seconds())
    };
    let earlier = zone.preceding(at).map(|change| change.timestamp()).take(CHANGES_MAX);
    let later = zone.following(at).map(|change| change.timestamp()).take(CHANGES_MAX / 6);
    [at].into_iter().chain(earlier).chain([jiff::Timestamp::MIN]).chain(later).find_map(offset)
}

/// The database ends in 9999, so a later time is moved back by whole cycles of the calendar.
fn within_rules(micros: i64) -> jiff::Timestamp {
    const ERA: i64 = ERA_DAYS * DAY;
    let micros = if micros > 2 * ERA { ERA + micros % ERA } else { micros.max(-20 * ERA) };
    let seconds = (micros - UNIX_EPOCH_DAY * DAY).div_euclid(SECOND);
    jiff::Timestamp::from_second(seconds).expect("the time is within the database's years")
}
