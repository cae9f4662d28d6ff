//! The placement driver's decisions. They depend only on the cluster's reports and on the rounds before.
//!
//! A round first counts every move under way as done (`round`), so that nothing is cured twice. Then it gives splits
//! new goals, the most urgent first: safety (`repair`), load (`leaders`), and size (`sizes`). A goal is reached one Raft
//! step at a time (`goal`).
//!
//! # Why it settles
//! A node has to be well above its share before anything leaves it, and a move may fill its target only to just above
//! that. Splits merge only when together they are far colder than one that would be cut, and overfill no node.

mod cut;
mod goal;
mod leaders;
mod limits;
mod repair;
mod round;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::HashMap;
use weft_kv::{Key, NodeId, Span, SplitId};
use weft_replica::protocol::Step;
use weft_replica::timing::SECOND;
use weft_replica::{Balancing, Nanos, Policy, SplitReport};

pub use goal::{Goal, scatter};
use round::{Memory, Round};

/// Loads are measured over windows of this length, so weighing them more often would tell nothing new.
pub const ROUND: Nanos = SECOND;
const HOLD: Nanos = 3 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub id: NodeId,
    pub zone: String,
    pub is_live: bool,
    /// The share of its disk that is in use.
    pub disk_use: f64,
}

/// The length of the prefix that a key shares with its root row and all that row's descendants.
pub type DirectoryOf<'a> = &'a (dyn Fn(&[u8]) -> usize + Sync);

pub struct Survey<'a> {
    pub now: Nanos,
    pub policy: &'a Policy,
    /// In order of id.
    pub nodes: &'a [Node],
    /// In key order. Those that have no leader are missing.
    pub splits: &'a [SplitReport],
    pub directory_of: DirectoryOf<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Place(Step),
    Cut(Key),
    /// Into the split before it.
    Merge,
    /// Calls off a merge that has not come about.
    Thaw,
}

/// Splits are named by their position in the survey.
#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<(usize, Action)>,
    /// What was begun in this round, and why.
    pub decisions: Vec<(usize, String, String)>,
}

#[derive(Default)]
pub struct Balancer {
    splits: HashMap<SplitId, Memory>,
    last_live: BTreeMap<NodeId, Nanos>,
    /// For how many rounds in a row each node has led too much.
    strain: BTreeMap<NodeId, u32>,
    holds: Vec<(Span, Nanos)>,
    next_weighing: Nanos,
}

impl Balancer {
    /// Leaves the span's splits alone for a moment.
    pub fn hold(&mut self, span: Span, now: Nanos) {
        self.holds.retain(|(held, _)| *held != span);
        self.holds.push((span, now + HOLD));
    }

    pub fn plan(&mut self, survey: &Survey<'_>) -> Plan {
        self.holds.retain(|(_, until)| survey.now < *until);
        let weighs = survey.now >= self.next_weighing;
        if weighs {
            self.next_weighing = survey.now + ROUND;
        }
        let mut round = Round::begin(self, survey, weighs);
        round.repair();
        if weighs && survey.policy.balancing != Balancing::Off {
            round.join_partners();
            round.spread_load(&mut self.strain);
            round.merge_cold();
            round.spread_bytes();
            round.cut_large();
        }
        round.finish(self)
    }
}
