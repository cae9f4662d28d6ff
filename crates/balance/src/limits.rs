//! The thresholds of the load monitor. Loads are in units per second, where a point read is one.

use weft_replica::timing::SECOND;
use weft_replica::{Balancing, Nanos};

/// A node is relieved when it has this many times its fair share.
pub const TOO_MUCH: f64 = 1.15;
/// A move may bring its target to this many times its share, and is wanted until its source is down to that.
pub const ENOUGH: f64 = 1.07;
/// A node whose disk is fuller takes no replicas, and gives up those that it can.
pub const DISK_FULL: f64 = 0.9;
/// How many replicas may be on their way to one node.
pub const ARRIVALS_MAX: usize = 8;
/// What a replica counts for beside its rows, so that empty ones spread too.
pub const REPLICA_BYTES: f64 = 32_768.0;

pub struct Limits {
    /// A node that leads less than this is left alone, however little the others do.
    pub busy_load: f64,
    pub strained_rounds: u32,
    pub cut_load: f64,
    /// Above this, a split is cut even though its transactions then need two.
    pub saturating_load: f64,
    pub cold_load: f64,
    pub cold_for: Nanos,
    /// How long a split stays after it has moved.
    pub rest: Nanos,
    pub split_bytes: f64,
    /// A split that is smaller is not cut to even out the disks.
    pub small_bytes: f64,
}

impl Limits {
    pub fn of(balancing: Balancing) -> &'static Limits {
        match balancing {
            Balancing::Eager => &EAGER,
            Balancing::On | Balancing::Off => &USUAL,
        }
    }
}

const USUAL: Limits = Limits {
    busy_load: 300.0,
    strained_rounds: 2,
    cut_load: 40.0,
    saturating_load: 30_000.0,
    cold_load: 10.0,
    cold_for: 60 * SECOND,
    rest: 2 * SECOND,
    split_bytes: (512 << 20) as f64,
    small_bytes: (8 << 20) as f64,
};

/// Splits count as cold while they are hot enough to be cut, so this never settles.
const EAGER: Limits = Limits {
    busy_load: 1.0,
    strained_rounds: 1,
    cut_load: 1.0,
    saturating_load: 1.0,
    cold_load: f64::MAX,
    cold_for: 2 * SECOND,
    rest: 0,
    split_bytes: (1 << 20) as f64,
    small_bytes: (64 << 10) as f64,
};
