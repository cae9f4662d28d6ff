//! Cluster time. It is, by definition, what the time master says; other nodes bound it from their samples.
//!
//! It never runs backwards across masters: a master stays below a replicated high-water mark, and its successor waits
//! until every sample has expired and then starts above that mark.

use weft_kv::Timestamp;

use crate::Nanos;
use crate::timing::{SAMPLE_LIFETIME, at_least, at_most};

/// How fast the master's time closes in on its wall clock. It is part of the drift bound.
const SLEW_PPM: u64 = 100;

/// The true time is no earlier than `earliest` and no later than `latest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Clock {
    #[default]
    Unknown,
    Sampled(Sample),
    Master(Master),
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// The master's Raft term.
    term: u64,
    taken: Nanos,
    bounds: Interval,
    expires: Nanos,
}

#[derive(Clone, Copy)]
pub(crate) struct Master {
    term: u64,
    since: Nanos,
    time: Timestamp,
    is_behind_wall: bool,
    lease_end: Nanos,
    high_water: Timestamp,
}

impl Sample {
    fn at(&self, now: Nanos) -> Interval {
        let elapsed = now.saturating_sub(self.taken);
        Interval { earliest: self.bounds.earliest + at_least(elapsed), latest: self.bounds.latest + at_most(elapsed) }
    }
}

impl Master {
    #[inline]
    fn at(&self, now: Nanos) -> Timestamp {
        let elapsed = now.saturating_sub(self.since);
        let slew = elapsed / (1_000_000 / SLEW_PPM);
        if self.is_behind_wall { self.time + elapsed + slew } else { self.time + elapsed - slew }
    }

    /// The time, if it stays below the high-water mark for `margin` more.
    #[inline]
    fn tell(&self, now: Nanos, margin: Nanos) -> Option<Timestamp> {
        Some(self.at(now)).filter(|time| now < self.lease_end && time + margin < self.high_water)
    }
}

impl Clock {
    #[inline]
    pub fn read(&self, now: Nanos) -> Option<Interval> {
        match self {
            Clock::Unknown => None,
            Clock::Sampled(sample) => (now < sample.expires).then(|| sample.at(now)),
            Clock::Master(master) => master.tell(now, 0).map(|time| Interval { earliest: time, latest: time }),
        }
    }

    /// A guess, which goes on after the master is lost.
    pub fn estimate(&self, now: Nanos) -> Option<Timestamp> {
        match self {
            Clock::Unknown => None,
            Clock::Sampled(sample) => Some(sample.at(now).earliest),
            Clock::Master(master) => Some(master.at(now)),
        }
    }

    pub fn is_master(&self) -> bool {
        matches!(self, Clock::Master(_))
    }

    /// The master's term and time, for another node.
    pub fn give_sample(&self, now: Nanos) -> Option<(u64, Timestamp)> {
        let Clock::Master(master) = self else { return None };
        Some((master.term, master.tell(now, at_most(SAMPLE_LIFETIME))?))
    }

    /// Takes in that the master of `term` read `time` at some moment between `sent` and `now`.
    pub fn take_sample(&mut self, term: u64, time: Timestamp, sent: Nanos, now: Nanos) {
        let mut bounds = Interval { earliest: time, latest: time + at_most(now - sent) };
        match self {
            Clock::Master(_) => return,
            Clock::Sampled(before) if before.term > term => return,
            // A slow round trip must not widen what a quick one established.
            Clock::Sampled(before) if before.term == term => {
                let known = before.at(now);
                let both = Interval { earliest: known.earliest.max(time), latest: known.latest.min(bounds.latest) };
                if both.earliest <= both.latest {
                    bounds = both;
                }
            }
            _ => {}
        }
        *self = Clock::Sampled(Sample { term, taken: now, bounds, expires: sent + at_least(SAMPLE_LIFETIME) });
    }

    /// Starts or goes on as the master of `term`, and gives the time.
    pub fn lead(
        &mut self,
        term: u64,
        now: Nanos,
        wall: Timestamp,
        lease_end: Nanos,
        high_water: Timestamp,
    ) -> Timestamp {
        let time = match self {
            Clock::Master(master) if master.term == term => master.at(now),
            _ => wall.max(high_water),
        };
        *self = Clock::Master(Master { term, since: now, time, is_behind_wall: time < wall, lease_end, high_water });
        time
    }

    /// Gives the last time that this master could have told.
    pub fn resign(&mut self, now: Nanos) -> Option<Timestamp> {
        let Clock::Master(master) = self else { return None };
        let time = master.at(now);
        *self = Clock::Sampled(Sample {
            term: 0,
            taken: now,
            bounds: Interval { earliest: time, latest: time },
            expires: 0,
        });
        Some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::{MILLISECOND, SECOND};

    #[test]
    fn a_sample_bounds_the_time_until_it_expires() {
        let mut clock = Clock::default();
        clock.take_sample(1, 50 * SECOND, 0, MILLISECOND);
        let quick = clock.read(100 * MILLISECOND).unwrap();
        assert!(quick.earliest < 50 * SECOND + 99 * MILLISECOND && 50 * SECOND + 100 * MILLISECOND < quick.latest);
        clock.take_sample(1, 50 * SECOND + 110 * MILLISECOND, 100 * MILLISECOND, 140 * MILLISECOND);
        let slow = clock.read(140 * MILLISECOND).unwrap();
        assert!(slow.latest - slow.earliest < 2 * MILLISECOND);
        assert_eq!(clock.read(100 * MILLISECOND + SAMPLE_LIFETIME), None);
    }

    #[test]
    fn a_master_starts_above_the_mark_and_ignores_wall_clock_jumps() {
        let mut clock = Clock::default();
        assert_eq!(clock.lead(2, 0, 10 * SECOND, SECOND, 70 * SECOND), 70 * SECOND);
        assert_eq!(clock.read(0), None, "no time is told until a higher mark is replicated");
        let time = clock.lead(2, SECOND / 2, 900 * SECOND, SECOND, 72 * SECOND);
        assert!(time.abs_diff(70 * SECOND + SECOND / 2) < MILLISECOND);
        assert_eq!(clock.read(SECOND / 2), Some(Interval { earliest: time, latest: time }));
        assert_eq!(clock.read(SECOND), None, "the lease has ended");
    }
}
