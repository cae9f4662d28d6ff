use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::{DAY, HOUR, MINUTE, round_micros};
use crate::typmod::{self, field};
use crate::{SqlResult, Type, Typmod};

/// Months, days and microseconds, kept apart because months and days vary in length.
///
/// Comparisons take a month as 30 days and a day as 24 hours, so `1 mon` equals `30 days`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const INFINITY: Interval = Interval { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    pub const NEG_INFINITY: Interval = Interval { months: i32::MIN, days: i32::MIN, micros: i64::MIN };
    pub const MONTH_DAYS: i64 = 30;

    /// A finite interval.
    pub fn new(months: i64, days: i64, micros: i128) -> SqlResult<Interval> {
        let narrow = || {
            let (months, days) = (months.try_into().ok()?, days.try_into().ok()?);
            Some(Interval { months, days, micros: micros.try_into().ok()? })
        };
        narrow().filter(|interval| interval.is_finite()).ok_or_else(|| Type::Interval.out_of_range())
    }

    /// The fields, widened for [`Interval::new`].
    pub fn parts(self) -> (i64, i64, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    pub fn infinity(sign: i32) -> Interval {
        if sign < 0 { Interval::NEG_INFINITY } else { Interval::INFINITY }
    }

    /// 1 or -1 for an infinity, else 0.
    pub fn infinite_sign(self) -> i32 {
        i32::from(self == Interval::INFINITY) - i32::from(self == Interval::NEG_INFINITY)
    }

    pub fn is_finite(self) -> bool {
        self.infinite_sign() == 0
    }

    /// The length by which intervals compare, in microseconds.
    pub fn span(self) -> i128 {
        let (months, days, micros) = self.parts();
        i128::from(months * Interval::MONTH_DAYS + days) * i128::from(DAY) + micros
    }

    /// An interval of that span, in the largest units that hold it.
    pub(crate) fn from_span(span: i128) -> Option<Interval> {
        let take = |rest: i128, unit: i128| {
            let count = (rest / unit).clamp(i32::MIN.into(), i32::MAX.into());
            (count as i32, rest - count * unit)
        };
        let (months, rest) = take(span, (Interval::MONTH_DAYS * DAY).into());
        let (days, rest) = take(rest, DAY.into());
        Some(Interval { months, days, micros: rest.try_into().ok()? })
    }

    /// Microseconds, days and months, from the top bit down.
    pub(crate) fn to_bits(self) -> u128 {
        u128::from(self.micros as u64) << 64 | u128::from(self.days as u32) << 32 | u128::from(self.months as u32)
    }

    pub(crate) fn from_bits(bits: u128) -> Interval {
        Interval { micros: (bits >> 64) as i64, days: (bits >> 32) as i32, months: bits as i32 }
    }

    /// Drops what is finer than the modifier's last field or precision.
    pub(crate) fn fit(self, typmod: Typmod) -> SqlResult<Interval> {
        let cut = |unit: i64| Interval { micros: self.micros / unit * unit, ..self };
        Ok(match typmod::interval_fields(typmod) {
            _ if !self.is_finite() => self,
            fields if fields & field::SECOND != 0 => {
                let micros = round_micros(self.micros, typmod::interval_precision(typmod).unwrap_or(6));
                Interval { micros: micros.ok_or_else(|| Type::Interval.out_of_range())?, ..self }
            }
            fields if fields & field::MINUTE != 0 => cut(MINUTE),
            fields if fields & field::HOUR != 0 => cut(HOUR),
            fields if fields & field::DAY != 0 => Interval { micros: 0, ..self },
            fields if fields & field::MONTH != 0 => Interval { months: self.months, ..Interval::default() },
            _ => Interval { months: self.months / 12 * 12, ..Interval::default() },
        })
    }
}

impl Ord for Interval {
    fn cmp(&self, other: &Interval) -> Ordering {
        self.span().cmp(&other.span())
    }
}

impl PartialOrd for Interval {
    fn partial_cmp(&self, other: &Interval) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Interval {
    fn eq(&self, other: &Interval) -> bool {
        self.span() == other.span()
    }
}

impl Eq for Interval {}

impl Hash for Interval {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.span().hash(state);
    }
}
