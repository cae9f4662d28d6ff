//! Evens out the load that nodes lead: by moving leadership, else replicas, else by cutting what is too big to move.

use std::collections::BTreeMap;

use itertools::Itertools;
use weft_kv::NodeId;
use weft_replica::timing::SECOND;
use weft_replica::{Nanos, SampleKind};

use crate::limits::{ENOUGH, TOO_MUCH};
use crate::round::Round;
use crate::{Action, cut};

/// Two splits are partners when each takes part in this share of the other's commits.
const PARTNER_SHARE: f64 = 0.6;
const PARTNER_SAMPLES_MIN: usize = 8;
const PARTNERSHIP: Nanos = 30 * SECOND;
/// A split with less than this share of a node's load is not worth moving.
const NEGLIGIBLE: f64 = 0.002;
/// A move also counts as a gain if its target ends up with this share of what its source had.
const CLEAR_GAIN: f64 = 0.8;
/// A split with more than this share of a node's load is cut at once; one with less than the second share, never.
const COARSE: f64 = 0.3;
const FINE: f64 = 0.06;

impl Round<'_> {
    pub(crate) fn fair_load(&self) -> f64 {
        self.nodes.iter().map(|node| node.load).sum::<f64>()
            / self.nodes.iter().filter(|node| node.may_lead()).count() as f64
    }

    /// The splits that take part in most of this one's commits, if commits are much of its load.
    fn partners(&self, split: usize) -> Vec<usize> {
        let samples = self.splits[split].report.load.as_ref().map_or(&[][..], |load| &load.samples);
        let writes = samples.iter().filter_map(|sample| match &sample.kind {
            SampleKind::Write { partners } => Some(partners),
            _ => None,
        });
        let count = writes.clone().count();
        if count < PARTNER_SAMPLES_MIN.max(samples.len() / 4) {
            return Vec::new();
        }
        let usual = writes
            .flatten()
            .sorted()
            .dedup_with_count()
            .filter(|(times, _)| *times as f64 >= PARTNER_SHARE * count as f64);
        let find = |start| self.splits.binary_search_by(|other| other.report.descriptor.span.start.cmp(start)).ok();
        usual.filter_map(|(_, start)| find(start)).collect()
    }

    /// Gives partners the leader of the first of them, which saves their commits a round trip, and has it stand for all.
    pub(crate) fn join_partners(&mut self) {
        let (now, mut positions) = (self.survey.now, foldhash::HashMap::default());
        for split in 0..self.splits.len() {
            let first =
                self.partners(split).into_iter().find(|other| *other < split && self.partners(*other).contains(&split));
            let found = first.map(|other| (self.splits[other].report.descriptor.id, now + PARTNERSHIP));
            let memory = &mut self.splits[split].memory;
            memory.partner = found.or(memory.partner).filter(|(_, until)| now < *until);
            let anchor = memory.partner.and_then(|(partner, _)| positions.get(&partner).copied()).unwrap_or(split);
            positions.insert(self.splits[split].report.descriptor.id, anchor);
            if anchor == split {
                continue;
            }
            let leader = self.splits[anchor].leader;
            if leader != self.splits[split].leader
                && self.is_free(split)
                && self.may_change_leader(split)
                && let Some(members) = self.members_with(split, leader)
            {
                let reason = format!("it commits together with split {}", self.splits[anchor].report.descriptor.id);
                self.send(split, members, leader, reason);
            }
            let follower = &mut self.splits[split];
            let load = std::mem::take(&mut follower.load);
            follower.follows_partner = true;
            self.nodes[follower.leader].load -= load;
            self.nodes[leader].load += load;
            self.splits[anchor].load += load;
        }
    }

    pub(crate) fn spread_load(&mut self, strain: &mut BTreeMap<NodeId, u32>) {
        let (fair, mut led) = (self.fair_load(), vec![Vec::new(); self.nodes.len()]);
        let is_weighty = |split: &usize| self.splits[*split].memory.load > NEGLIGIBLE * fair;
        (0..self.splits.len()).filter(is_weighty).for_each(|split| led[self.splits[split].leader].push(split));
        for node in (0..self.nodes.len()).sorted_by(|a, b| self.nodes[*b].load.total_cmp(&self.nodes[*a].load)) {
            let (load, rounds) = (self.nodes[node].load, strain.entry(self.nodes[node].id).or_default());
            *rounds = if load > self.limits.busy_load.max(TOO_MUCH * fair) { *rounds + 1 } else { 0 };
            if *rounds < self.limits.strained_rounds {
                continue;
            }
            let mut splits = std::mem::take(&mut led[node]);
            splits.sort_by(|a, b| self.splits[*b].load.total_cmp(&self.splits[*a].load));
            let reason = format!("node {} leads {:.2} times its share of the load", self.nodes[node].id, load / fair);
            for copies_replicas in [false, true] {
                splits.iter().for_each(|split| self.relieve(*split, fair, copies_replicas, &reason));
            }
            if self.nodes[node].load > TOO_MUCH * fair {
                self.cut_hot(&splits, fair, &reason);
            }
        }
    }

    fn relieve(&mut self, split: usize, fair: f64, copies_replicas: bool, reason: &str) {
        let moved = &self.splits[split];
        let source = self.nodes[moved.leader].load;
        if source <= ENOUGH * fair
            || !moved.memory.is_measured
            || !self.is_free(split)
            || !self.may_change_leader(split)
        {
            return;
        }
        let is_target = |node: &usize| {
            let tally = &self.nodes[*node];
            tally.may_lead() && tally.load + moved.load <= (ENOUGH * fair).max(CLEAR_GAIN * source)
        };
        let candidates = if copies_replicas { (0..self.nodes.len()).collect() } else { moved.members.to_vec() };
        let targets = candidates.into_iter().filter(is_target);
        let mut idlest = targets.sorted_by(|a, b| self.nodes[*a].load.total_cmp(&self.nodes[*b].load));
        if let Some((members, leader)) = idlest.find_map(|node| Some((self.members_with(split, node)?, node))) {
            self.send(split, members, leader, reason.to_owned());
        }
    }

    fn cut_hot(&mut self, hottest_first: &[usize], fair: f64, reason: &str) {
        let mut least = FINE * fair;
        for &split in hottest_first {
            let (report, memory) = (self.splits[split].report, &self.splits[split].memory);
            let is_hot = memory.is_measured && memory.load > least.max(self.limits.cut_load);
            let Some(load) = report.load.as_ref().filter(|_| is_hot && self.is_free(split)) else { continue };
            let freedom =
                cut::Freedom { fragments: memory.load > fair, divides: memory.load > self.limits.saturating_load };
            if let Some(key) = cut::by_load(&report.descriptor.span, &load.samples, self.survey.directory_of, freedom) {
                self.reshape(split, Action::Cut(key), reason.to_owned());
                least = COARSE * fair;
            }
        }
    }
}
