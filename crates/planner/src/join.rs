//! Chooses how to join one more input: by merging co-located ranges, by looking up keys, or by hashing.

use datafusion_common::JoinType;
use weft_binder::{ColumnId, Op, Scalar};
use weft_functions::Comparison;
use weft_types::SqlResult;

use crate::access::{Access, TableLeaf};
use crate::order::{Goal, Order};
use crate::planner::{ColumnSet, Planner, with_columns};
use crate::{Join, JoinKind, Node, Physical};

/// A merge reads all children in the parents' range. Below this share of the parents, looking theirs up is cheaper.
const MERGE_DENSITY_MIN: f64 = 0.05;

pub(crate) enum Input {
    Table(TableLeaf),
    Planned(Box<Physical>),
}

/// An input of a join, with the terms that need only it.
pub(crate) struct Leaf {
    pub input: Input,
    pub terms: Vec<Scalar>,
}

/// A way to merge a table with rows that already follow a co-located index.
struct Merge<'a> {
    access: Access<'a>,
    /// For each merged key column, the position of the term that equates it, and the left side's column.
    keys: Vec<(usize, ColumnId)>,
    /// The bounds of the left side's scan, restated for the table.
    bounds: Vec<Scalar>,
}

fn equated_columns(term: &Scalar) -> Option<[ColumnId; 2]> {
    match (&term.op, &term.args[..]) {
        (Op::Compare(Comparison::Eq), [left, right]) => Some([left.as_column()?, right.as_column()?]),
        _ => None,
    }
}

fn residual(terms: Vec<Scalar>) -> Option<Scalar> {
    (!terms.is_empty()).then(|| crate::planner::conjunction(terms))
}

/// `matches` is about how many rows of the right side each of the left has.
fn assemble(join: Join, matches: f64, order: Order, needed: &ColumnSet, node: impl FnOnce(Join) -> Node) -> Physical {
    let factor = match join.kind {
        JoinKind::Inner => matches,
        JoinKind::Left | JoinKind::Full => matches.max(1.0),
        JoinKind::Semi | JoinKind::Anti => 0.5,
    };
    let outputs = join.left.outputs.iter().chain(&join.right.outputs).copied().filter(|id| needed.contains(id));
    let rows = (join.left.rows * factor).clamp(1.0, f64::from(f32::MAX));
    Physical { outputs: outputs.collect(), rows, order, node: node(join) }
}

/// The order of a join that goes through its left side once.
fn left_order(kind: JoinKind, left: &Physical, terms: &[Scalar], has_one_match: bool) -> Order {
    let mut order = match kind {
        JoinKind::Full => return Order::default(),
        JoinKind::Inner | JoinKind::Left if !has_one_match => left.order.clone().repeated(),
        _ => left.order.clone(),
    };
    for [a, b] in terms.iter().filter_map(equated_columns).filter(|_| kind == JoinKind::Inner) {
        order.equate(a, b);
        order.equate(b, a);
    }
    order
}

impl Planner<'_> {
    /// A leaf on its own.
    pub(crate) fn read(&self, leaf: Leaf, needed: &ColumnSet, goal: Goal) -> Physical {
        match leaf.input {
            Input::Planned(plan) => *plan,
            Input::Table(table) => {
                let access = self.best_access(&table, &leaf.terms.iter().collect::<Vec<_>>(), needed, goal);
                let gate = crate::prune::gate(&table, &leaf.terms);
                let (scan, remaining) = table.scan(access, leaf.terms, needed);
                crate::prune::gated(self.filter(scan, remaining), gate)
            }
        }
    }

    /// An outer, semi or anti join, whose sides keep their roles.
    pub(crate) fn plan_fixed_join(
        &mut self,
        join: &datafusion_expr::Join,
        needed: &ColumnSet,
        goal: Goal,
    ) -> SqlResult<Physical> {
        let (kind, left, right) = match join.join_type {
            JoinType::Right => (JoinKind::Left, &join.right, &join.left),
            JoinType::Full => (JoinKind::Full, &join.left, &join.right),
            JoinType::LeftSemi => (JoinKind::Semi, &join.left, &join.right),
            JoinType::LeftAnti => (JoinKind::Anti, &join.left, &join.right),
            _ => (JoinKind::Left, &join.left, &join.right),
        };
        let terms = join.filter.as_ref().map(|condition| self.raise(condition)).transpose()?;
        let terms = terms.map(Scalar::conjuncts).unwrap_or_default();
        let all_needed = with_columns(needed, &terms);
        let left = self.plan(left, &all_needed, if kind == JoinKind::Full { Goal::default() } else { goal })?;
        if self.is_bulk {
            let right = self.plan(right, &all_needed, Goal::default())?;
            return Ok(self.fixed_join_in_bulk(kind, [left, right], terms, needed));
        }
        let right = self.fixed_leaf(right, &all_needed)?;
        Ok(self.join(kind, left, right, terms, needed, goal))
    }

    pub(crate) fn join(
        &self,
        kind: JoinKind,
        left: Physical,
        right: Leaf,
        links: Vec<Scalar>,
        needed: &ColumnSet,
        goal: Goal,
    ) -> Physical {
        let all_needed = with_columns(needed, &links);
        let mut matches = None;
        if let (Input::Table(table), true) = (&right.input, kind != JoinKind::Full) {
            let terms: Vec<&Scalar> = links.iter().chain(&right.terms).collect();
            let lookup = self.best_access(table, &terms, needed, Goal::default());
            if let Some(merge) = self.merge(&left, table, &links, &right.terms, &all_needed) {
                let terms = merge.bounds.into_iter().chain(right.terms).collect();
                let (scan, remaining) = table.scan(merge.access, terms, &all_needed);
                let right = self.filter(scan, remaining);
                return self.interleaved_join(kind, [left, right], &merge.keys, links, lookup.rows, needed);
            }
            let alone = self.best_access(table, &terms[links.len()..], &all_needed, Goal::default());
            let left_rows = goal.limit.map_or(left.rows, |limit| left.rows.min(limit));
            if (0..links.len()).any(|position| lookup.uses(position))
                && left_rows * self.seek_penalty() <= alone.scanned_rows()
            {
                let rows = lookup.rows;
                let mut order = left_order(kind, &left, &links, false);
                let (scan, remaining) = table.scan(lookup, links.into_iter().chain(right.terms).collect(), needed);
                if matches!(&scan.node, Node::Scan(scan) if scan.point().is_some()) {
                    order.unique_after = left.order.unique_after;
                }
                let (left, right) = (Box::new(left), Box::new(scan));
                let join = Join { kind, left, right, keys: Vec::new(), residual: residual(remaining) };
                return assemble(join, rows, order, needed, Node::LookupJoin);
            }
            matches = Some(lookup.rows);
        }
        let right = self.read(right, &all_needed, Goal::default());
        let matches = matches.unwrap_or_else(|| right.rows * self.selectivity(&links));
        let keeps_left_order = !goal.order.is_empty() && left.order.satisfies(goal.order);
        if kind == JoinKind::Inner && left.rows < right.rows && !keeps_left_order {
            let matches = matches * left.rows / right.rows;
            return hash_join(kind, right, left, links, matches, needed);
        }
        hash_join(kind, left, right, links, matches, needed)
    }

    fn merge<'a>(
        &self,
        left: &Physical,
        table: &'a TableLeaf,
        links: &[Scalar],
        terms: &[Scalar],
        needed: &ColumnSet,
    ) -> Option<Merge<'a>> {
        let source = left.order.source.as_ref().filter(|source| left.rows >= source.rows * MERGE_DENSITY_MIN)?;
        let followed = source.table.index(source.index)?;
        let indexes = table.table.complete_indexes().filter(|_| table.table.oid != source.table.oid);
        let merges = indexes.filter_map(|index| {
            let shared = left.order.keys.iter().zip(&index.key).take(followed.shared_key_columns(index));
            let keys = shared.map_while(|(left_key, right_key)| {
                links.iter().enumerate().find_map(|(position, term)| {
                    let [a, b] = equated_columns(term)?;
                    let pairs = [(a, b), (b, a)].into_iter();
                    let mut found = pairs.filter(|&(l, r)| left_key.has(l) && r == table.row[right_key.slot]);
                    Some((position, found.next()?.0))
                })
            });
            let keys: Vec<(usize, ColumnId)> = keys.collect();
            let counterpart = |id| {
                let position = left.order.keys[..keys.len()].iter().position(|key| key.has(id))?;
                Some(table.row[index.key[position].slot])
            };
            let transferable =
                source.conditions.iter().filter(|term| term.columns().all(|id| counterpart(id).is_some()));
            let mut bounds: Vec<Scalar> = transferable.cloned().collect();
            for bound in &mut bounds {
                bound.substitute(&mut |node| Some(self.column(counterpart(node.as_column()?)?)));
            }
            // Bounds that cannot be restated would leave the table to be read whole for a few rows on the left.
            if keys.is_empty() || (bounds.is_empty() && !source.conditions.is_empty()) {
                return None;
            }
            // Siblings that have more in common than their parent would be compared each with each.
            let is_parent =
                keys.len() == index.key.len() || left.order.unique_after.is_some_and(|count| count <= keys.len());
            if !is_parent && links.iter().filter(|term| term.op == Op::Compare(Comparison::Eq)).count() > keys.len() {
                return None;
            }
            let all_terms: Vec<&Scalar> = bounds.iter().chain(terms).collect();
            let access = self.access(table, index, &all_terms, needed, Goal::default()).in_direction(source.is_reverse);
            Some(Merge { access, keys, bounds })
        });
        merges.min_by(|a, b| b.keys.len().cmp(&a.keys.len()).then(a.access.cost.total_cmp(&b.access.cost)))
    }

    fn interleaved_join(
        &self,
        kind: JoinKind,
        [mut left, mut right]: [Physical; 2],
        merged: &[(usize, ColumnId)],
        links: Vec<Scalar>,
        matches: f64,
        needed: &ColumnSet,
    ) -> Physical {
        left.rely_on_order();
        right.rely_on_order();
        let is_unique = |side: &Physical| side.order.unique_after.is_some_and(|count| count <= merged.len());
        let mut order = left_order(kind, &left, &links, is_unique(&right));
        let right_keys = right.order.keys.iter().map(|key| key.columns[0]);
        let keys =
            merged.iter().zip(right_keys.clone()).map(|(key, id)| (self.column(key.1), self.column(id))).collect();
        if kind == JoinKind::Left {
            order.keys.iter_mut().zip(right_keys).take(merged.len()).for_each(|(key, id)| key.padded.push(id));
        }
        // Under each parent the children come in their own order, so their children can be merged in turn.
        if matches!(kind, JoinKind::Inner | JoinKind::Left) && is_unique(&left) && !is_unique(&right) {
            order.keys.truncate(merged.len());
            order.keys.extend_from_slice(&right.order.keys[merged.len()..]);
            order.unique_after = right.order.unique_after;
            order.source = right.order.source.clone().map(|source| {
                let filtered = right.rows / source.rows;
                let rows = left.rows * matches / filtered.max(f64::EPSILON);
                // A left join keeps the rows that have no match, and the right side's bounds do not hold for those.
                let bounded = if kind == JoinKind::Left { left.order.source.as_ref() } else { Some(&source) };
                let conditions = bounded.map(|own| own.conditions.clone()).unwrap_or_default();
                crate::order::Source { rows, conditions, ..source }
            });
        }
        let directions = left.order.keys[..merged.len()].iter().map(|key| key.order).collect();
        let others = links.into_iter().enumerate().filter(|(position, _)| merged.iter().all(|key| key.0 != *position));
        let residual = residual(others.map(|(_, term)| term).collect());
        let join = Join { kind, left: Box::new(left), right: Box::new(right), keys, residual };
        assemble(join, matches, order, needed, |join| Node::InterleavedJoin(join, directions))
    }
}

pub(crate) fn hash_join(
    kind: JoinKind,
    left: Physical,
    right: Physical,
    links: Vec<Scalar>,
    matches: f64,
    needed: &ColumnSet,
) -> Physical {
    let order = left_order(kind, &left, &links, false);
    let is_from = |value: &Scalar, side: &Physical| {
        value.columns().next().is_some() && value.columns().all(|id| side.outputs.contains(&id)) && !value.is_volatile()
    };
    let (mut keys, mut others) = (Vec::new(), Vec::new());
    for mut term in links {
        let is_equality = term.op == Op::Compare(Comparison::Eq);
        match (0..2).find(|&at| is_equality && is_from(&term.args[at], &left) && is_from(&term.args[1 - at], &right)) {
            Some(at) => keys.push((term.args.remove(at), term.args.remove(0))),
            None => others.push(term),
        }
    }
    let join = Join { kind, left: Box::new(left), right: Box::new(right), keys, residual: residual(others) };
    assemble(join, matches, order, needed, Node::HashJoin)
}
