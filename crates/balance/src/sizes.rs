//! Keeps splits from growing too large or too many, and evens out the disks.

use itertools::Itertools;

use crate::limits::{ENOUGH, TOO_MUCH};
use crate::round::Round;
use crate::{Action, cut};

/// Each merge makes its replicas write a checkpoint.
const MERGES_MAX: usize = 64;
/// A split with more than this share of a node's bytes may be cut to even out the disks.
const COARSE: f64 = 0.1;

impl Round<'_> {
    fn fair_bytes(&self) -> f64 {
        let takers = self.nodes.iter().filter(|node| node.takes_replicas()).count();
        self.nodes.iter().map(|node| node.bytes).sum::<f64>() / takers as f64
    }

    fn most_bytes(&self) -> f64 {
        (TOO_MUCH * self.fair_bytes()).max(self.fair_bytes() + self.limits.small_bytes / 8.0)
    }

    fn cut_in_the_middle(&mut self, split: usize, reason: String) {
        let report = self.splits[split].report;
        if let Some(middle) = &report.size.middle {
            let key = cut::by_size(&report.descriptor.span, middle, self.survey.directory_of);
            self.reshape(split, Action::Cut(key), reason);
        }
    }

    pub(crate) fn cut_large(&mut self) {
        for split in 0..self.splits.len() {
            if self.splits[split].bytes > self.limits.split_bytes && self.is_free(split) {
                self.cut_in_the_middle(split, format!("it holds {:.0} MB", self.splits[split].bytes / 1e6));
            }
        }
    }

    /// Neighbours need the same replicas to merge, and the same leader to keep their locks.
    pub(crate) fn merge_cold(&mut self) {
        let (mut merges, most) = (0, self.most_bytes());
        for (left, right) in (0..self.splits.len()).tuple_windows() {
            let is_cold = |split: usize| self.survey.now >= self.splits[split].memory.last_warm + self.limits.cold_for;
            let (kept, absorbed) = (&self.splits[left], &self.splits[right]);
            let [own, other] = [kept, absorbed].map(|split| &split.report.descriptor);
            let are_due = !other.is_pinned && own.span.end == other.span.start && is_cold(left) && is_cold(right);
            let bytes = (kept.report.size.bytes() + absorbed.report.size.bytes()) as f64;
            // A merge must not be what the disks are next evened out by undoing.
            let has_space = |node: &usize| {
                self.nodes[*node].bytes + if absorbed.members.contains(node) { 0.0 } else { absorbed.bytes } <= most
            };
            let fits = bytes <= self.limits.small_bytes / 2.0
                || bytes <= self.limits.split_bytes / 4.0 && kept.members.iter().all(has_space);
            if !are_due || !fits || !self.is_free(left) || !self.is_free(right) || merges == MERGES_MAX {
                continue;
            }
            merges += 1;
            let reason = format!("splits {} and {} are small and cold", own.id, other.id);
            if (&own.voters, &own.learners, kept.leader) == (&other.voters, &other.learners, absorbed.leader) {
                self.reshape(right, Action::Merge, reason);
            } else if kept.members.iter().all(|node| absorbed.members.contains(node) || self.nodes[*node].has_room()) {
                self.send(right, kept.members.clone(), kept.leader, reason);
                self.splits[left].is_busy = true;
            }
        }
    }

    pub(crate) fn spread_bytes(&mut self) {
        let (fair, most, fair_load) = (self.fair_bytes(), self.most_bytes(), self.fair_load());
        let mut held: Vec<_> =
            self.nodes.iter().map(|node| (node.is_full || node.bytes > most).then(Vec::new)).collect();
        for (position, split) in self.splits.iter().enumerate() {
            split.members.iter().for_each(|member| held[*member].iter_mut().for_each(|list| list.push(position)));
        }
        for (node, mut splits) in held.into_iter().enumerate().filter_map(|(node, splits)| Some((node, splits?))) {
            splits.sort_by(|a, b| self.splits[*b].bytes.total_cmp(&self.splits[*a].bytes));
            let (id, is_full) = (self.nodes[node].id, self.nodes[node].is_full);
            let reason = match is_full {
                true => format!("the disk of node {id} is nearly full"),
                false => format!("node {id} holds {:.2} times its share of the bytes", self.nodes[node].bytes / fair),
            };
            let has_space =
                |target: &usize| self.nodes[*target].has_room() && (is_full || self.nodes[*target].bytes < fair);
            let emptiest = (0..self.nodes.len()).filter(has_space);
            let emptiest: Vec<_> =
                emptiest.sorted_by(|a, b| self.nodes[*a].bytes.total_cmp(&self.nodes[*b].bytes)).collect();
            let mut too_large = None;
            for split in splits {
                let mut targets = emptiest.iter().copied().filter(|target| self.nodes[*target].has_room()).peekable();
                if targets.peek().is_none() || !is_full && self.nodes[node].bytes <= ENOUGH * fair {
                    break;
                }
                if !self.is_free(split) {
                    continue;
                }
                let mut moves =
                    targets.filter_map(|target| Some((target, self.swapped(split, node, target)?))).peekable();
                let is_wanted = moves.peek().is_some();
                let fits =
                    |target: usize| is_full || self.nodes[target].bytes + self.splits[split].bytes <= ENOUGH * fair;
                let found = moves.find(|(target, _)| fits(*target));
                match found.and_then(|(_, members)| Some((self.leader_among(split, &members, fair_load)?, members))) {
                    Some((leader, members)) => self.send(split, members, leader, reason.clone()),
                    None => too_large = too_large.or(is_wanted.then_some(split)),
                }
            }
            let is_coarse = |split: &usize| self.splits[*split].bytes > self.limits.small_bytes.max(COARSE * fair);
            if let Some(split) = too_large.filter(is_coarse).filter(|_| self.nodes[node].bytes > most) {
                self.cut_in_the_middle(split, reason);
            }
        }
    }

    /// The present leader if it stays, and otherwise a member that has room for the load.
    fn leader_among(&self, split: usize, members: &[usize], fair_load: f64) -> Option<usize> {
        let moved = &self.splits[split];
        if members.contains(&moved.leader) {
            return Some(moved.leader);
        }
        let most = self.limits.busy_load.max(ENOUGH * fair_load);
        let has_room = |node: &usize| {
            self.nodes[*node].may_lead()
                && (moved.load <= self.limits.cold_load || self.nodes[*node].load + moved.load <= most)
        };
        members
            .iter()
            .copied()
            .filter(has_room)
            .min_by_key(|node| self.nodes[*node].load as u64)
            .filter(|_| self.may_change_leader(split))
    }
}
