//! Runs the real placement code on a cluster too large to simulate in full. Splits are only reports here: a step takes
//! effect by the next round, and load is drawn from a Zipf distribution over the key space.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use weft_balance::{Action, Balancer, Node, ROUND, Survey};
use weft_kv::{Key, NodeId, Span, StorageId};
use weft_replica::protocol::Step;
use weft_replica::{Descriptor, Load, Policy, Sample, SampleKind, SplitReport};
use weft_store::Size;

const ZONES: u64 = 5;
/// The keys of each of the first splits, which all have the same share of its load and its bytes.
const CELL_KEYS: u64 = 1 << 16;
const KEY_BYTES: u64 = 3_000;
const LOAD_PER_NODE: f64 = 5_000.0;
const ROUNDS_MAX: u64 = 600;
/// A phase has converged once nothing has moved for this many rounds.
const QUIET_ROUNDS: u64 = 20;

/// What one change of circumstances led to.
#[derive(Debug)]
pub struct Phase {
    pub name: &'static str,
    pub rounds: u64,
    pub decisions: usize,
    /// Of the busiest and the fullest node, over their fair shares.
    pub load_share: f64,
    pub bytes_share: f64,
    pub slowest_round: Duration,
}

struct Model {
    rng: SmallRng,
    balancer: Balancer,
    round: u64,
    nodes: Vec<Node>,
    splits: Vec<SplitReport>,
    last_id: u64,
    /// The load of all the cells below each.
    cumulative: Vec<f64>,
}

pub fn simulate(seed: u64, nodes: u64, splits: u64) -> Result<Vec<Phase>> {
    let mut model = Model::new(seed, nodes, splits);
    model.shift_load();
    let mut phases = vec![model.converge("a Zipf load arrives")?];
    model.shift_load();
    phases.push(model.converge("the load shifts")?);
    model.lose_zone();
    phases.push(model.converge("a zone is lost")?);
    let is_sound = |split: &SplitReport| {
        let mut zones: Vec<_> =
            split.descriptor.voters.iter().map(|node| node % ZONES).filter(|zone| *zone != 0).collect();
        zones.sort_unstable();
        zones.dedup();
        zones.len() == 3
    };
    ensure!(model.splits.iter().all(is_sound), "a split is not in three live zones");
    Ok(phases)
}

fn key(position: u64) -> Key {
    Key::from_slice(&position.to_be_bytes())
}

fn position(key: &[u8]) -> u64 {
    key.iter().fold(0, |position, byte| position << 8 | u64::from(*byte))
}

impl Model {
    fn new(seed: u64, nodes: u64, splits: u64) -> Model {
        let mut rng = SmallRng::seed_from_u64(seed);
        let split = |cell: u64| {
            let first = rng.random_range(0..nodes);
            let mut voters: Vec<_> =
                (0..3).map(|zone| (first + zone + ZONES * rng.random_range(0..nodes)) % nodes + 1).collect();
            let (leader, span) = (voters[0], Span { start: key(cell * CELL_KEYS), end: key((cell + 1) * CELL_KEYS) });
            voters.sort_unstable();
            let descriptor = Descriptor { id: cell + 1, span, voters, ..Descriptor::first(1) };
            SplitReport { descriptor, leader, size: Size::default(), load: None, frozen: None }
        };
        let node = |id: NodeId| Node { id, zone: (id % ZONES).to_string(), is_live: true, disk_use: 0.5 };
        let (nodes, last_id, splits) = ((1..=nodes).map(node).collect(), splits, (0..splits).map(split).collect());
        Model {
            rng,
            balancer: Balancer::default(),
            round: 0,
            nodes,
            splits,
            last_id,
            cumulative: vec![0.0; last_id as usize + 1],
        }
    }

    fn shift_load(&mut self) {
        let mut weights: Vec<_> = (1..self.cumulative.len()).map(|rank| 1.0 / rank as f64).collect();
        weights.shuffle(&mut self.rng);
        let scale = LOAD_PER_NODE * self.nodes.len() as f64 / weights.iter().sum::<f64>();
        for (cell, weight) in weights.into_iter().enumerate() {
            self.cumulative[cell + 1] = self.cumulative[cell] + scale * weight;
        }
    }

    fn lose_zone(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.is_live = node.id % ZONES != 0);
        for split in &mut self.splits {
            let survivors = split.descriptor.voters.iter().copied().filter(|node| node % ZONES != 0);
            split.leader =
                survivors.min_by_key(|node| (*node != split.leader, self.rng.random::<u8>())).unwrap_or(split.leader);
        }
    }

    fn load_below(&self, position: u64) -> f64 {
        let (cell, inside) = ((position / CELL_KEYS) as usize, (position % CELL_KEYS) as f64 / CELL_KEYS as f64);
        self.cumulative[cell]
            + self.cumulative.get(cell + 1).map_or(0.0, |next| inside * (next - self.cumulative[cell]))
    }

    /// With a tenth of noise. Only splits that could be cut get samples.
    fn measure(&mut self) {
        for split in 0..self.splits.len() {
            let span = &self.splits[split].descriptor.span;
            let (start, end) = (position(&span.start), position(&span.end));
            let units = (self.load_below(end) - self.load_below(start)) * self.rng.random_range(0.9..1.1);
            let sample = |_| {
                let last = key(self.rng.random_range(start..end));
                Sample { kind: SampleKind::Read, keys: [(StorageId::FIRST_FREE, last.clone())].into(), last }
            };
            let samples = (0..if units > 100.0 { 64 } else { 0 }).map(sample).collect();
            let report = &mut self.splits[split];
            report.load = Some(Load { reads: units, writes: 0.0, units, samples });
            report.size.storages.clear();
            report.size.storages.push((StorageId::FIRST_FREE, (end - start) * KEY_BYTES));
            report.size.middle = Some(key(start.midpoint(end)));
        }
    }

    fn converge(&mut self, name: &'static str) -> Result<Phase> {
        let policy = Policy { replace_after: 5 * ROUND, ..Policy::default() };
        let (first, mut last_move, mut decisions, mut slowest_round) = (self.round, self.round, 0, Duration::ZERO);
        while self.round < last_move + QUIET_ROUNDS {
            ensure!(self.round < first + ROUNDS_MAX, "when {name}, the balancer never settles");
            self.round += 1;
            self.measure();
            let (now, began) = (self.round * ROUND, Instant::now());
            let survey =
                Survey { now, policy: &policy, nodes: &self.nodes, splits: &self.splits, directory_of: &<[u8]>::len };
            let plan = self.balancer.plan(&survey);
            slowest_round = slowest_round.max(began.elapsed());
            decisions += plan.decisions.len();
            last_move = if plan.actions.is_empty() { last_move } else { self.round };
            self.apply(plan.actions);
        }
        let (mut loads, mut bytes) = (vec![0.0; self.nodes.len()], vec![0.0; self.nodes.len()]);
        for SplitReport { descriptor, leader, size, .. } in &self.splits {
            loads[*leader as usize - 1] +=
                self.load_below(position(&descriptor.span.end)) - self.load_below(position(&descriptor.span.start));
            descriptor.members().for_each(|node| bytes[node as usize - 1] += size.bytes() as f64);
        }
        let live = self.nodes.iter().filter(|node| node.is_live).count() as f64;
        let [load_share, bytes_share] =
            [loads, bytes].map(|all| all.iter().copied().fold(0.0, f64::max) * live / all.iter().sum::<f64>());
        Ok(Phase { name, rounds: last_move - first, decisions, load_share, bytes_share, slowest_round })
    }

    fn apply(&mut self, actions: Vec<(usize, Action)>) {
        for (split, action) in actions {
            let report = &mut self.splits[split];
            let descriptor = &mut report.descriptor;
            match action {
                Action::Place(Step::AddLearner(node)) => descriptor.learners.push(node),
                Action::Place(Step::RemoveLearner(node)) => descriptor.learners.retain(|learner| *learner != node),
                Action::Place(Step::SetVoters(voters)) => {
                    descriptor.learners.retain(|learner| !voters.contains(learner));
                    descriptor.voters = voters;
                }
                Action::Place(Step::Transfer(node)) => report.leader = node,
                Action::Cut(key) => {
                    let mut right = report.clone();
                    self.last_id += 1;
                    (right.descriptor.id, right.descriptor.span.start, report.descriptor.span.end) =
                        (self.last_id, key.clone(), key);
                    self.splits.push(right);
                }
                Action::Merge => {
                    let start = descriptor.span.start.clone();
                    let end = std::mem::replace(&mut descriptor.span.end, start);
                    self.splits[split - 1].descriptor.span.end = end;
                }
                Action::Thaw => unreachable!("no split is ever frozen here"),
            }
        }
        self.splits.retain(|split| !split.descriptor.span.is_empty());
        self.splits.sort_by(|left, right| left.descriptor.span.start.cmp(&right.descriptor.span.start));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn placement_settles_within_its_bounds() {
        for phase in (0..2).flat_map(|seed| super::simulate(seed, 25, 1_000).unwrap()) {
            assert!(phase.load_share < 1.25 && phase.bytes_share < 1.25, "{phase:?}");
        }
    }
}
