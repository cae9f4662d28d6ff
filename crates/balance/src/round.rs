//! The cluster as it will be once the moves under way are done, and the ways in which a round changes that.

use itertools::Itertools;
use smallvec::SmallVec;
use weft_kv::{Key, NodeId, SplitId};
use weft_replica::timing::SECOND;
use weft_replica::{FIRST_SPLIT, Nanos, SplitReport};

use crate::limits::{ARRIVALS_MAX, DISK_FULL, Limits, REPLICA_BYTES};
use crate::{Action, Balancer, Goal, Plan, Survey};

/// How long a cut or a merge is given before its split is looked at again.
const RESHAPING: Nanos = 2 * SECOND;
/// A split that has not reported for this long is taken to have been merged away.
const FORGOTTEN: Nanos = 30 * SECOND;

/// Nodes and splits are named by their positions in the survey.
pub(crate) type Members = SmallVec<[usize; 5]>;

/// What is kept of a split from round to round.
#[derive(Default)]
pub(crate) struct Memory {
    /// Smoothed.
    pub load: f64,
    /// Not while the load is a guess from before a cut or a merge.
    pub is_measured: bool,
    pub last_warm: Nanos,
    /// The split that it commits together with, and until when that is believed.
    pub partner: Option<(SplitId, Nanos)>,
    goal: Option<Goal>,
    rests_until: Nanos,
    end: Key,
    seen: Nanos,
}

pub(crate) struct Split<'a> {
    pub report: &'a SplitReport,
    pub memory: Memory,
    pub members: Members,
    pub leader: usize,
    /// What moves with its leadership, which includes the splits that follow it.
    pub load: f64,
    pub bytes: f64,
    /// Something is being done to it.
    pub is_busy: bool,
    pub follows_partner: bool,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub id: NodeId,
    pub zone: usize,
    pub load: f64,
    pub bytes: f64,
    pub is_live: bool,
    /// It has been down for too long, or is being decommissioned.
    pub is_going: bool,
    pub is_full: bool,
    pub is_in_leader_zone: bool,
    arrivals: usize,
}

impl Tally {
    pub fn takes_replicas(&self) -> bool {
        self.is_live && !self.is_going && !self.is_full
    }

    pub fn may_lead(&self) -> bool {
        self.is_live && !self.is_going && self.is_in_leader_zone
    }

    pub fn has_room(&self) -> bool {
        self.takes_replicas() && self.arrivals < ARRIVALS_MAX
    }
}

pub(crate) struct Round<'a> {
    pub survey: &'a Survey<'a>,
    pub limits: &'static Limits,
    pub nodes: Vec<Tally>,
    pub splits: Vec<Split<'a>>,
    plan: Plan,
}

impl<'a> Round<'a> {
    pub fn begin(balancer: &mut Balancer, survey: &'a Survey<'a>, weighs: bool) -> Round<'a> {
        let (limits, splits) = (Limits::of(survey.policy.balancing), Vec::with_capacity(survey.splits.len()));
        let mut round = Round { survey, limits, nodes: tallies(balancer, survey), splits, plan: Plan::default() };
        for report in survey.splits {
            let memory = round.recall(balancer.splits.remove(&report.descriptor.id), report, weighs);
            let is_held = balancer.holds.iter().any(|(span, _)| span.overlaps(&report.descriptor.span));
            round.place(report, memory, is_held);
        }
        round
    }

    pub fn position(&self, node: NodeId) -> Option<usize> {
        self.nodes.binary_search_by_key(&node, |tally| tally.id).ok()
    }

    fn recall(&self, known: Option<Memory>, report: &SplitReport, weighs: bool) -> Memory {
        let (now, end) = (self.survey.now, &report.descriptor.span.end);
        // A new split was cut from the one before it.
        let inherited = self.splits.last().filter(|left| !left.memory.is_measured).map_or(0.0, |left| left.load);
        let mut memory =
            known.unwrap_or_else(|| Memory { load: inherited, last_warm: now, end: end.clone(), ..Memory::default() });
        if memory.end != *end {
            memory.load /= if *end < memory.end { 2.0 } else { 1.0 };
            (memory.end, memory.is_measured, memory.rests_until) = (end.clone(), false, 0);
        }
        if let Some(load) = report.load.as_ref().filter(|_| weighs) {
            memory.load = if memory.is_measured { memory.load.midpoint(load.units) } else { load.units };
            memory.is_measured = true;
        }
        if memory.load > self.limits.cold_load {
            memory.last_warm = now;
        }
        Memory { seen: now, ..memory }
    }

    fn place(&mut self, report: &'a SplitReport, mut memory: Memory, is_held: bool) {
        let descriptor = &report.descriptor;
        let is_open = |node: NodeId| {
            self.position(node).is_some_and(|node| self.nodes[node].is_live && !self.nodes[node].is_going)
        };
        let is_reachable = |goal: &Goal| {
            is_open(goal.leader) && goal.members.iter().all(|node| descriptor.voters.contains(node) || is_open(*node))
        };
        if memory.goal.take_if(|goal| is_held || !is_reachable(goal) || goal.next_step(report).is_none()).is_some() {
            memory.rests_until = self.survey.now + self.limits.rest;
        }
        let (members, leader) =
            memory.goal.as_ref().map_or((&descriptor.voters, report.leader), |goal| (&goal.members, goal.leader));
        let split = Split {
            report,
            members: members.iter().filter_map(|node| self.position(*node)).collect(),
            leader: self.position(leader).unwrap_or_default(),
            load: memory.load,
            bytes: report.size.bytes() as f64 + REPLICA_BYTES,
            is_busy: is_held || memory.goal.is_some() || report.frozen.is_some(),
            follows_partner: false,
            memory,
        };
        self.splits.push(split);
        self.count(self.splits.len() - 1, 1.0);
    }

    fn count(&mut self, split: usize, sign: f64) {
        let split = &self.splits[split];
        self.nodes[split.leader].load += sign * split.load;
        for &member in &split.members {
            let node = &mut self.nodes[member];
            node.bytes += sign * split.bytes;
            node.arrivals += usize::from(sign > 0.0 && !split.report.descriptor.voters.contains(&node.id));
        }
    }

    /// Whether it may be moved or reshaped for load or size.
    pub fn is_free(&self, split: usize) -> bool {
        let split = &self.splits[split];
        !split.is_busy
            && self.survey.now >= split.memory.rests_until
            && split.members.iter().all(|member| self.nodes[*member].is_live)
    }

    /// Moving the time master stops the cluster for a moment, so load is cut off the first split instead.
    pub fn may_change_leader(&self, split: usize) -> bool {
        let Split { report, follows_partner, .. } = &self.splits[split];
        report.descriptor.id != FIRST_SPLIT && !follows_partner && report.descriptor.voters.len() > 1
    }

    pub fn zones(&self, members: impl IntoIterator<Item = usize>) -> usize {
        let mut zones: Members = members.into_iter().map(|member| self.nodes[member].zone).collect();
        zones.sort_unstable();
        zones.dedup();
        zones.len()
    }

    /// The split's members with one replaced, unless they would then be in fewer zones.
    pub fn swapped(&self, split: usize, from: usize, to: usize) -> Option<Members> {
        let before = &self.splits[split].members;
        let after: Members = before.iter().map(|member| if *member == from { to } else { *member }).collect();
        (!before.contains(&to) && self.zones(after.clone()) >= self.zones(before.clone())).then_some(after)
    }

    /// The members that the split needs for `node` to lead it. A new one takes the place of the fullest that it can.
    pub fn members_with(&self, split: usize, node: usize) -> Option<Members> {
        let members = &self.splits[split].members;
        if members.contains(&node) {
            return Some(members.clone());
        }
        let mut fullest = members.iter().sorted_by(|a, b| self.nodes[**b].bytes.total_cmp(&self.nodes[**a].bytes));
        fullest.find_map(|from| self.swapped(split, *from, node)).filter(|_| self.nodes[node].has_room())
    }

    pub fn send(&mut self, split: usize, members: Members, leader: usize, reason: String) {
        let goal = Goal {
            members: members.iter().map(|node| self.nodes[*node].id).sorted().collect(),
            leader: self.nodes[leader].id,
        };
        let report = self.splits[split].report;
        if goal.next_step(report).is_none() {
            return;
        }
        let action = match goal.members == report.descriptor.voters {
            true if goal.leader != report.leader => {
                format!("move the leader from node {} to node {}", report.leader, goal.leader)
            }
            _ => format!("place on nodes {}, led by node {}", goal.members.iter().join(", "), goal.leader),
        };
        self.plan.decisions.push((split, action, reason));
        self.count(split, -1.0);
        let moved = &mut self.splits[split];
        (moved.members, moved.leader, moved.is_busy, moved.memory.goal) = (members, leader, true, Some(goal));
        self.count(split, 1.0);
    }

    pub fn reshape(&mut self, split: usize, action: Action, reason: String) {
        let words = match action {
            Action::Merge => format!("merge into split {}", self.splits[split - 1].report.descriptor.id),
            Action::Thaw => "call off a merge".to_owned(),
            _ => "cut in two".to_owned(),
        };
        for reshaped in &mut self.splits[split - usize::from(action == Action::Merge)..=split] {
            (reshaped.is_busy, reshaped.memory.rests_until) = (true, self.survey.now + RESHAPING);
        }
        self.plan.decisions.push((split, words, reason));
        self.plan.actions.push((split, action));
    }

    pub fn finish(mut self, balancer: &mut Balancer) -> Plan {
        let now = self.survey.now;
        for split in 0..self.splits.len() {
            if self.splits[split].report.frozen.is_some() && now >= self.splits[split].memory.rests_until {
                self.reshape(split, Action::Thaw, "its replicas did not all confirm it in time".into());
            }
        }
        balancer.splits.retain(|_, memory| now < memory.seen + FORGOTTEN);
        for (position, Split { report, memory, .. }) in self.splits.into_iter().enumerate() {
            let step = memory.goal.as_ref().and_then(|goal| goal.next_step(report));
            self.plan.actions.extend(step.map(|step| (position, Action::Place(step))));
            balancer.splits.insert(report.descriptor.id, memory);
        }
        self.plan
    }
}

fn tallies(balancer: &mut Balancer, survey: &Survey<'_>) -> Vec<Tally> {
    let Survey { now, policy, nodes, .. } = *survey;
    let zones: Vec<_> = nodes.iter().map(|node| &node.zone).sorted().dedup().collect();
    let is_staying = |node: &&crate::Node| node.is_live && !policy.leaving.contains(&node.id);
    let leader_zone =
        policy.leader_zone.as_ref().filter(|zone| nodes.iter().filter(is_staying).any(|node| node.zone == **zone));
    let tallies = nodes.iter().map(|node| {
        let last_live = balancer.last_live.entry(node.id).or_insert(now);
        *last_live = if node.is_live { now } else { *last_live };
        Tally {
            id: node.id,
            zone: zones.partition_point(|zone| **zone < node.zone),
            is_live: node.is_live,
            is_going: now - *last_live > policy.replace_after || policy.leaving.contains(&node.id),
            is_full: node.disk_use > DISK_FULL,
            is_in_leader_zone: leader_zone.is_none_or(|zone| node.zone == *zone),
            ..Tally::default()
        }
    });
    let mut tallies: Vec<_> = tallies.collect();
    // Where no disk has room, having all the replicas comes first.
    if tallies.iter().filter(|node| node.takes_replicas()).count() < policy.replicas {
        tallies.iter_mut().for_each(|node| node.is_full = false);
    }
    tallies
}
