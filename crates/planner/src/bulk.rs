//! Plans joins for the batch engine: tables are scanned, joins are hashed, and their order is the cheapest of all.

use itertools::Itertools;
use weft_binder::{Op, Scalar};
use weft_functions::Comparison;

use crate::join::{Input, Leaf, hash_join};
use crate::join_order::Link;
use crate::order::{Goal, Order};
use crate::planner::{ColumnSet, Planner, with_columns};
use crate::{JoinKind, Node, Physical};

/// The search takes time that triples with each leaf.
pub(crate) const BULK_LEAVES_MAX: usize = 12;
/// Holding a row, beside giving one. A probe costs less than either, since the keys that are held filter its scan.
const HOLD_COST: f64 = 3.0;
const PROBE_COST: f64 = 0.2;
const NARROWED_SHARE_MAX: f64 = 0.1;

/// A set of leaves, with a bit for each.
type Subset = usize;

/// The best way that is known to join a subset.
#[derive(Clone, Copy)]
struct Choice {
    rows: f64,
    cost: f64,
    /// One of the two parts that it is joined from.
    part: Subset,
}

fn subset(link: &Link) -> Subset {
    link.leaves.iter().fold(0, |subset, leaf| subset | 1 << leaf)
}

fn is_equality(term: &Scalar) -> bool {
    term.op == Op::Compare(Comparison::Eq)
}

/// From `(a = 1 AND x = 2) OR (a = 3 AND x = 4)`, where only `a` passes `is_own`, gives `a = 1 OR a = 3`.
pub fn implied_term(term: &Scalar, is_own: impl Fn(&Scalar) -> bool) -> Option<Scalar> {
    let own_part = |arm: &Scalar| {
        let own = arm.clone().conjuncts().into_iter().filter(|part| is_own(part) && !part.has_subquery()).collect_vec();
        (!own.is_empty()).then(|| Scalar::all(own))
    };
    (term.op == Op::Or).then(|| term.args.iter().map(own_part).collect::<Option<_>>().map(Scalar::any))?
}

impl Planner<'_> {
    /// A table is scanned in batches, unless an index finds its rows for less.
    pub(crate) fn read_in_bulk(&self, leaf: Leaf, needed: &ColumnSet) -> Physical {
        let table = match leaf.input {
            Input::Planned(plan) => return *plan,
            Input::Table(table) => table,
        };
        let terms = leaf.terms.iter().collect_vec();
        let access = self.access(&table, &table.table.primary, &terms, needed, Goal::default());
        let access = if access.is_few_ranges() {
            access
        } else {
            self.access(&table, access.index, &[], needed, Goal::default())
        };
        let scanned_rows = access.scanned_rows();
        let (mut scan, remaining) = table.scan(access, leaf.terms.clone(), needed);
        if let Node::Scan(own) = &mut scan.node {
            (own.is_bulk, own.narrowing, scan.rows) = (true, None, scanned_rows);
        }
        let scanned = crate::prune::gated(self.filter(scan, remaining), crate::prune::gate(&table, &leaf.terms));
        let indexed = self.read(Leaf { input: Input::Table(table), terms: leaf.terms }, needed, Goal::default());
        // The operators of an inverted index have no kernels, and so cost far more than their price.
        let is_searched = |plan: &&Physical| matches!(&plan.node, Node::Scan(scan) if scan.narrowing.is_some());
        let is_narrowed = indexed.inputs().iter().any(is_searched) && scanned.rows < scanned_rows * NARROWED_SHARE_MAX;
        let is_indexed = !self.insists && (is_narrowed || self.price(&indexed).total() < self.price(&scanned).total());
        Physical { order: Order::default(), ..if is_indexed { indexed } else { scanned } }
    }

    /// The share of all pairs of rows that pass the terms, which are those between the same leaves.
    fn link_selectivity(&self, terms: &[&Scalar], rows: [f64; 2]) -> f64 {
        let (equalities, others): (Vec<&Scalar>, Vec<&Scalar>) = terms.iter().partition(|term| is_equality(term));
        let counts = |term: &Scalar| term.args.iter().filter_map(|side| self.distinct(side)).collect_vec();
        let values = |term: &&Scalar| self.compared_values(&term.args);
        // Nothing known of either side makes the smaller a key, and so do several columns that are compared together.
        let mut keys: f64 = equalities.iter().map(|term| values(term).unwrap_or(rows[0].min(rows[1]))).product();
        if equalities.len() > 1 {
            let smallest = equalities.iter().flat_map(|term| counts(term)).map(|counts| counts.1).reduce(f64::min);
            keys = keys.min(smallest.unwrap_or(rows[0].min(rows[1])));
        }
        self.selectivity(others) / keys.max(1.0)
    }

    /// Tries every way to divide every subset in two, so the tree may be bushy.
    pub(crate) fn join_in_bulk(&self, leaves: Vec<Leaf>, mut links: Vec<Link>, needed: &ColumnSet) -> Physical {
        let all_needed = with_columns(needed, links.iter().map(|link| &link.term));
        let leaves = leaves.into_iter().map(|leaf| self.read_in_bulk(leaf, &all_needed)).collect_vec();
        links.sort_by_key(subset);
        let edges = links.chunk_by(|a, b| a.leaves == b.leaves).map(|same| {
            let terms = same.iter().map(|link| &link.term).collect_vec();
            let share = self.link_selectivity(&terms, [0, 1].map(|end| leaves[same[0].leaves[end]].rows));
            (subset(&same[0]), share, terms.iter().any(|term| is_equality(term)))
        });
        let edges = edges.collect_vec();
        let mut best = vec![Choice { rows: 1.0, cost: 0.0, part: 0 }; 1 << leaves.len()];
        for all in 1..best.len() {
            let inside = edges.iter().filter(|edge| edge.0 & all == edge.0).collect_vec();
            let pairs: f64 =
                (0..leaves.len()).filter(|leaf| all >> leaf & 1 == 1).map(|leaf| leaves[leaf].rows).product();
            let rows = (pairs * inside.iter().map(|edge| edge.1).product::<f64>()).max(1.0);
            let parts =
                std::iter::successors(Some(all), |part| Some((part - 1) & all).filter(|&part| part > all ^ part));
            let choices = parts.skip(1).map(|part| {
                let (a, b) = (best[part], best[all ^ part]);
                let is_hashed = inside.iter().any(|edge| edge.2 && edge.0 & part != 0 && edge.0 & !part != 0);
                let work = match is_hashed {
                    true => a.rows.min(b.rows) * HOLD_COST + a.rows.max(b.rows) * PROBE_COST,
                    // A nested loop is the row program's.
                    false => a.rows * b.rows * 20.0,
                };
                Choice { rows, cost: a.cost + b.cost + work + rows, part }
            });
            best[all] = choices.min_by(|a, b| a.cost.total_cmp(&b.cost)).unwrap_or(Choice { rows, cost: 0.0, part: 0 });
        }
        assemble(best.len() - 1, &best, &mut leaves.into_iter().map(Some).collect_vec(), links, needed)
    }

    /// An outer, semi or anti join.
    pub(crate) fn fixed_join_in_bulk(
        &self,
        kind: JoinKind,
        [left, right]: [Physical; 2],
        terms: Vec<Scalar>,
        needed: &ColumnSet,
    ) -> Physical {
        let matches = right.rows * self.link_selectivity(&terms.iter().collect_vec(), [left.rows, right.rows]);
        let matched = 1.0 - (-matches).exp();
        let rows = match kind {
            JoinKind::Semi => left.rows * matched,
            JoinKind::Anti => left.rows * (1.0 - matched).max(0.1),
            _ => left.rows * matches.max(1.0),
        };
        Physical {
            rows: rows.max(1.0),
            order: Order::default(),
            ..hash_join(kind, left, right, terms, matches, needed)
        }
    }
}

/// `links` are those inside the subset.
fn assemble(
    all: Subset,
    best: &[Choice],
    leaves: &mut [Option<Physical>],
    mut links: Vec<Link>,
    needed: &ColumnSet,
) -> Physical {
    let Choice { rows, part, .. } = best[all];
    if part == 0 {
        return leaves[all.trailing_zeros() as usize].take().expect("each leaf is joined once");
    }
    let parts = if best[part].rows < best[all ^ part].rows { [all ^ part, part] } else { [part, all ^ part] };
    let inner = parts.map(|part| (part, links.extract_if(.., |link| subset(link) & !part == 0).collect_vec()));
    let terms = links.into_iter().map(|link| link.term).collect_vec();
    let inner_needed = with_columns(needed, &terms);
    let [probing, held] = inner.map(|(part, links)| assemble(part, best, leaves, links, &inner_needed));
    Physical { rows, order: Order::default(), ..hash_join(JoinKind::Inner, probing, held, terms, 1.0, needed) }
}
