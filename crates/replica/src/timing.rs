//! The durations that the protocols rest on. All nodes must agree on those marked as safety bounds.

use crate::Nanos;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000 * MILLISECOND;

/// Safety bound: how far two boot clocks may drift apart, the time master's slewing included.
pub const DRIFT_PPM: u64 = 500;
/// Safety bound: how long a heartbeat's support lasts, and so how long a dead leader goes unreplaced.
pub const LEASE: Nanos = 900 * MILLISECOND;
/// Safety bound: how long a clock sample is good, and so how long a new time master waits.
pub const SAMPLE_LIFETIME: Nanos = 400 * MILLISECOND;
/// Safety bound: how far beyond `earliest` a leader serves reads.
pub const READ_AHEAD: Nanos = 50 * MILLISECOND;

/// Between heartbeats, and between clock samples.
pub const HEARTBEAT: Nanos = 100 * MILLISECOND;
pub const TICK: Nanos = 25 * MILLISECOND;
/// Between closed timestamps, and so about how old a snapshot has to be for a follower to serve it.
pub const CLOSE_INTERVAL: Nanos = 500 * MILLISECOND;
/// How long a request waits at its server before the caller is told what blocks it.
pub const POLL: Nanos = 250 * MILLISECOND;

/// The most that another clock can have counted while this one counted `duration`.
pub const fn at_most(duration: Nanos) -> Nanos {
    duration + duration.div_ceil(1_000_000 / DRIFT_PPM)
}

/// The least that another clock can have counted while this one counted `duration`.
pub const fn at_least(duration: Nanos) -> Nanos {
    duration - duration.div_ceil(1_000_000 / DRIFT_PPM)
}
