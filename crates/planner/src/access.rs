//! Chooses how to read a table: which index, which key ranges, and in which direction.

use std::sync::Arc;

use weft_binder::{ColumnId, Op, Scalar, SubqueryKind};
use weft_catalog::{Index, IndexKind, Table};
use weft_functions::Comparison;
use weft_types::{KeyOrder, Type, Value};

use crate::estimate::{ARRAY_ELEMENTS, BOUNDED, EQUAL, FETCH_COST, JOINED, SEEK_COST, SORT_COST, TABLE_ROWS};
use crate::order::{Goal, Order, OrderKey, Source};
use crate::planner::{ColumnSet, Planner};
use crate::{KeyChoice, KeyRange, Narrowing, Node, Physical, Scan};

/// The most key prefixes that several IN lists may multiply to.
const PREFIXES_MAX: f64 = 10_000.0;

/// A table in a FROM clause.
pub(crate) struct TableLeaf {
    pub table: Arc<Table>,
    pub alias: String,
    /// Its columns by slot.
    pub row: Vec<ColumnId>,
    /// The slots that indexes derive, with their expressions.
    pub derived: Vec<(usize, Scalar)>,
    /// The partial indexes that hold every row which is wanted.
    pub partial: Vec<weft_types::Oid>,
    /// For a partition, what its bound and those above it say of single columns.
    pub bounds: Vec<(ColumnId, weft_catalog::Bound)>,
}

/// One way to read the rows of a table that pass some terms.
pub(crate) struct Access<'a> {
    pub index: &'a Index,
    ranges: Ranges,
    is_reverse: bool,
    pub cost: f64,
    /// About how many rows pass all the terms.
    pub rows: f64,
    pub is_ordered: bool,
}

#[derive(Default)]
struct Ranges {
    ranges: Vec<KeyRange>,
    /// The terms that shaped the ranges, by position, and whether each then needs no further check.
    used: Vec<(usize, bool)>,
    seeks: f64,
    rows: f64,
}

enum Restriction {
    /// With the number of values, and the share of rows that have one of them.
    Choice(KeyChoice, f64, f64),
    Bound(Comparison, Scalar),
    Pattern(Scalar),
}

pub(crate) fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Lt => Comparison::Gt,
        Comparison::LtEq => Comparison::GtEq,
        Comparison::Gt => Comparison::Lt,
        Comparison::GtEq => Comparison::LtEq,
        symmetric => symmetric,
    }
}

impl TableLeaf {
    pub(crate) fn has(&self, column: ColumnId) -> bool {
        self.row.binary_search(&column).is_ok()
    }

    /// Whether `value` can be computed before the table is read.
    pub(crate) fn is_known(&self, value: &Scalar) -> bool {
        !value.columns().any(|column| self.has(column)) && !value.is_volatile()
    }

    fn order(&self, index: &Index, ranges: &[KeyRange], is_reverse: bool) -> Order {
        let keys = index.key.iter().map(|key| OrderKey {
            columns: vec![self.row[key.slot]],
            padded: Vec::new(),
            order: KeyOrder { descending: key.descending != is_reverse, nulls_first: key.nulls_first != is_reverse },
            is_nullable: !self.table.columns[key.slot].not_null,
        });
        let mut order = Order { keys: keys.collect(), unique_after: Some(index.key.len()), ..Order::default() };
        if let [range] = ranges {
            for (choice, key) in range.prefix.iter().zip(&index.key) {
                if matches!(choice, KeyChoice::Null) || matches!(choice, KeyChoice::Values(values) if values.len() == 1)
                {
                    order.fixed.push(self.row[key.slot]);
                }
            }
        }
        let has_no_null = ranges.iter().all(|range| range.is_points(index))
            || order.keys[..index.declared].iter().all(|key| !key.is_nullable);
        if index.is_unique && has_no_null {
            order.unique_after = Some(index.declared);
        }
        order
    }

    /// The search of an inverted index that finds every row for which `term` can hold.
    fn narrowing(&self, term: &Scalar) -> Option<Narrowing> {
        let (Op::Call(function), [left, right]) = (&term.op, &term.args[..]) else { return None };
        let (operator, indexed, operand) = match function.name {
            _ if matches!(function.body, weft_functions::Body::User { .. }) => return None,
            "<@" => ("@>", right, left),
            "@@" | "@@@" if left.ty.base() == weft_types::Type::TsVector => ("@@", left, right),
            "@@" | "@@@" if right.ty.base() == weft_types::Type::TsVector => ("@@", right, left),
            name @ ("@>" | "?" | "?&" | "&&" | "?|") => (name, left, right),
            // A collation may take other letters for the same.
            name @ ("~~" | "~~*" | "%>" | "%>>") if function.id == function.origin => (name, left, right),
            "%" if left.columns().next().is_some() => ("%", left, right),
            "%" => ("%", right, left),
            "<%" => ("%>", right, left),
            "<<%" => ("%>>", right, left),
            _ => return None,
        };
        let needs_trigrams = operator.starts_with(['~', '%']);
        let indexed = match (&indexed.op, &indexed.args[..]) {
            (Op::Call(cast), [text])
                if cast.syntax == weft_functions::Syntax::Cast
                    && cast.args == [weft_types::Type::Varchar]
                    && cast.returns == weft_types::Type::Text =>
            {
                text
            }
            _ => indexed,
        };
        let is_indexed = |key: &weft_catalog::KeyColumn| match self.derived.iter().find(|derived| derived.0 == key.slot)
        {
            Some(derived) => *indexed == derived.1,
            None => indexed.as_column() == Some(self.row[key.slot]),
        };
        let is_usable =
            |index: &&Index| index.kind == IndexKind::Inverted && index.is_valid && index.predicate.is_none();
        let mut indexes = self
            .table
            .named_indexes()
            .filter(is_usable)
            .filter(|_| operand.columns().next().is_none() && !operand.is_volatile());
        indexes.find_map(|index| {
            let column = index.declared_key().iter().enumerate().position(|(position, key)| {
                is_indexed(key) && if needs_trigrams { index.has_trigrams(position) } else { key.is_container() }
            })?;
            Some(Narrowing { index: index.oid, column, operator, operand: operand.clone() })
        })
    }

    /// The scan, and the terms that are left to check. It gives the `needed` columns and those of these terms.
    pub(crate) fn scan(&self, access: Access, terms: Vec<Scalar>, needed: &ColumnSet) -> (Physical, Vec<Scalar>) {
        let Access { index, ranges: Ranges { ranges, used, rows, .. }, is_reverse, .. } = access;
        let is_whole = index.is_primary && used.is_empty() && index.placement.shards.is_none();
        let narrowing = terms.iter().filter(|_| is_whole).find_map(|term| self.narrowing(term)).map(Box::new);
        let rows = if narrowing.is_some() { rows * EQUAL } else { rows };
        let (mut conditions, mut remaining) = (Vec::new(), Vec::new());
        for (position, term) in terms.into_iter().enumerate() {
            match used.iter().find(|used| used.0 == position) {
                Some((_, true)) => conditions.push(term),
                Some((_, false)) => {
                    conditions.push(term.clone());
                    remaining.push(term);
                }
                None => remaining.push(term),
            }
        }
        let checked: ColumnSet = remaining.iter().flat_map(Scalar::columns).collect();
        let read = self.row.iter().copied().enumerate().filter(|(_, id)| needed.contains(id) || checked.contains(id));
        let (slots, outputs) = read.unzip::<usize, ColumnId, _, _>();
        let (table, alias) = (self.table.clone(), self.alias.clone());
        let source =
            Source { table: table.clone(), index: index.oid, is_reverse, conditions: conditions.clone(), rows };
        let order = Order { source: Some(source), ..self.order(index, &ranges, is_reverse) };
        let scan = Scan {
            table,
            alias,
            index: index.oid,
            ranges,
            conditions,
            slots,
            is_reverse,
            keeps_order: false,
            is_bulk: false,
            lock: None,
            narrowing,
        };
        (Physical { node: Node::Scan(scan), outputs, rows, order }, remaining)
    }
}

impl Access<'_> {
    /// Whether the term at `position` bounds the scan.
    pub(crate) fn uses(&self, position: usize) -> bool {
        self.ranges.used.iter().any(|used| used.0 == position)
    }

    /// Whether it has all the merits of `other`, and one value for more of its key. Guesses cannot tell such apart once
    /// both come down to a few rows.
    fn narrows(&self, other: &Access) -> bool {
        let ([own], [others]) = (&self.ranges.ranges[..], &other.ranges.ranges[..]) else { return false };
        let is_longer = own.single_prefix().is_some() && own.prefix.len() > others.prefix.len().max(1);
        let uses_all = other.ranges.used.iter().all(|used| self.uses(used.0));
        is_longer
            && uses_all
            && self.is_ordered >= other.is_ordered
            && !others.is_points(other.index)
            && other.index.predicate.is_none()
    }

    /// Whether it reads long stretches of keys, as the batch engine wants.
    pub(crate) fn is_few_ranges(&self) -> bool {
        let is_stretch = |range: &KeyRange| !range.is_points(self.index) && range.single_prefix().is_some();
        self.index.placement.shards.is_none() && self.ranges.ranges.iter().all(is_stretch)
    }

    pub(crate) fn scanned_rows(&self) -> f64 {
        self.ranges.rows
    }

    pub(crate) fn in_direction(self, is_reverse: bool) -> Self {
        Access { is_reverse, ..self }
    }
}

impl Planner<'_> {
    /// The cheapest way to read `leaf`. Columns of other tables in `terms` are taken to be known.
    pub(crate) fn best_access<'a>(
        &self,
        leaf: &'a TableLeaf,
        terms: &[&Scalar],
        needed: &ColumnSet,
        goal: Goal,
    ) -> Access<'a> {
        let partial = leaf.partial.iter().filter_map(|&oid| leaf.table.index(oid));
        let accesses =
            leaf.table.complete_indexes().chain(partial).map(|index| self.access(leaf, index, terms, needed, goal));
        let better = |a: Access<'a>, b: Access<'a>| match self.evidence {
            None if a.narrows(&b) => a,
            None if b.narrows(&a) => b,
            _ => std::cmp::min_by(a, b, |a, b| a.cost.total_cmp(&b.cost)),
        };
        accesses.reduce(better).expect("a table has a primary index")
    }

    pub(crate) fn access<'a>(
        &self,
        leaf: &TableLeaf,
        index: &'a Index,
        terms: &[&Scalar],
        needed: &ColumnSet,
        goal: Goal,
    ) -> Access<'a> {
        let ranges = self.ranges(leaf, index, terms);
        let unused = || terms.iter().enumerate().filter(|(at, _)| !ranges.used.iter().any(|used| used.0 == *at));
        let rows = ranges.rows * self.selectivity(unused().map(|(_, term)| *term));
        let checked = || terms.iter().flat_map(|term| term.columns());
        let is_read = |id: &ColumnId| needed.contains(id) || checked().any(|column| column == *id);
        let is_covering =
            index.is_primary || leaf.row.iter().enumerate().all(|(slot, id)| index.covers(slot) || !is_read(id));
        let (seek, fetch) = (SEEK_COST * self.seek_penalty(), FETCH_COST * self.seek_penalty());
        let mut cost = ranges.seeks * seek + ranges.rows * if is_covering { 1.0 } else { 1.0 + fetch };

        let serves =
            |&reverse: &bool| goal.order.is_empty() || leaf.order(index, &ranges.ranges, reverse).satisfies(goal.order);
        let direction = [false, true].into_iter().find(serves);
        // The terms that let a partial index be used are what narrows it.
        cost *= if index.predicate.is_some() { BOUNDED } else { 1.0 };
        match (direction, goal.limit) {
            (None, _) => cost += rows * SORT_COST,
            (Some(_), Some(limit)) => cost *= (limit.max(1.0) / rows).min(1.0),
            (Some(_), None) => {}
        }
        Access { index, ranges, is_reverse: direction.unwrap_or(false), cost, rows, is_ordered: direction.is_some() }
    }

    /// The narrower of one range from all terms, and one for each arm of an OR together with the other terms.
    fn ranges(&self, leaf: &TableLeaf, index: &Index, terms: &[&Scalar]) -> Ranges {
        let mut best = self.range(leaf, index, terms);
        for (position, either) in terms.iter().enumerate().filter(|(_, term)| term.op == Op::Or) {
            let mut union = Ranges { used: vec![(position, true)], ..Ranges::default() };
            for arm in &either.args {
                let arm = if arm.op == Op::And { &arm.args[..] } else { std::slice::from_ref(arm) };
                let part = self.range(leaf, index, &terms.iter().copied().chain(arm).collect::<Vec<_>>());
                // The OR needs no further check if every arm is exactly its range.
                union.used[0].1 &= (terms.len()..terms.len() + arm.len()).all(|at| part.used.contains(&(at, true)));
                for (used, _) in part.used {
                    if used < terms.len() && !union.used.contains(&(used, false)) {
                        union.used.push((used, false));
                    }
                }
                union.ranges.extend(part.ranges);
                (union.seeks, union.rows) = (union.seeks + part.seeks, union.rows + part.rows);
                if union.rows >= best.rows {
                    break;
                }
            }
            if union.rows < best.rows {
                best = union;
            }
        }
        best
    }

    fn range(&self, leaf: &TableLeaf, index: &Index, terms: &[&Scalar]) -> Ranges {
        let (mut range, mut used, mut seeks, mut share) = (KeyRange::default(), Vec::new(), 1.0, 1.0);
        let key = if index.is_unique { index.declared_key() } else { &index.key };
        for column in key {
            let (mut choice, mut bounds, mut pattern) = (None::<(usize, KeyChoice, f64, f64)>, Vec::new(), None);
            for (position, term) in terms.iter().enumerate() {
                match self.restriction(leaf, column.slot, term) {
                    Some(Restriction::Choice(values, count, each))
                        if choice.as_ref().is_none_or(|old| count < old.2) =>
                    {
                        choice = Some((position, values, count, each));
                    }
                    Some(Restriction::Pattern(value)) => pattern = Some((position, value)),
                    Some(Restriction::Bound(comparison, value)) => bounds.push((position, (comparison, value))),
                    _ => {}
                }
            }
            // The size of an array or a subquery is a guess, so it is never multiplied.
            let is_open_ended = |values: &KeyChoice| matches!(values, KeyChoice::Elements(_) | KeyChoice::Subplan(_));
            let is_affordable = |(_, values, count, _): &(usize, KeyChoice, f64, f64)| {
                let is_counted = !range.prefix.iter().chain([values]).any(is_open_ended);
                seeks == 1.0 || *count == 1.0 || (is_counted && seeks * count <= PREFIXES_MAX)
            };
            match choice.filter(is_affordable) {
                Some((position, values, count, each)) => {
                    range.prefix.push(values);
                    used.push((position, true));
                    (seeks, share) = (seeks * count, share * (count * each).min(BOUNDED));
                }
                None => {
                    share *= BOUNDED.powi(if pattern.is_some() { 2 } else { bounds.len().min(2) as i32 });
                    used.extend(pattern.iter().map(|pattern| (pattern.0, false)));
                    range.patterns.extend(pattern.map(|pattern| pattern.1));
                    used.extend(bounds.iter().map(|bound| (bound.0, true)));
                    range.bounds = bounds.into_iter().map(|bound| bound.1).collect();
                    break;
                }
            }
        }
        let table_rows = self.table_rows(&leaf.table);
        if self.evidence.is_some() {
            share = self.selectivity(used.iter().map(|used| terms[used.0]));
        }
        // Even a long prefix of a key that is not unique counts as more than one row, so that a whole key wins.
        let rows =
            if range.is_points(index) { seeks.min(table_rows * BOUNDED) } else { table_rows * share + (1.0 - share) };
        Ranges { ranges: vec![range], used, seeks: seeks.min(rows), rows }
    }

    /// Whether this statement's pattern is known to. The plan is right for any pattern either way.
    fn starts_with_wildcard(&self, pattern: &Scalar) -> bool {
        let value = match pattern.op {
            Op::Argument(position) => self.lifted.get(position).map(|lifted| &lifted.example),
            Op::Call(function) if function.name == "||" => return self.starts_with_wildcard(&pattern.args[0]),
            _ => pattern.as_constant(),
        };
        value.and_then(Value::as_str).is_some_and(|text| text.starts_with(['%', '_']))
    }

    /// What `term` says about the value in `slot`, if an index can make use of it.
    fn restriction(&self, leaf: &TableLeaf, slot: usize, term: &Scalar) -> Option<Restriction> {
        let derived = leaf.derived.iter().find(|derived| derived.0 == slot);
        let is_column =
            |side: &Scalar| derived.map_or(side.as_column() == Some(leaf.row[slot]), |derived| *side == derived.1);
        let one = |value: Scalar| {
            let share = if value.columns().next().is_some() { JOINED } else { EQUAL };
            Restriction::Choice(KeyChoice::Values(vec![value]), 1.0, share)
        };
        let truth = |truth: bool| {
            Restriction::Choice(KeyChoice::Values(vec![Scalar::constant(truth, Type::Bool)]), 1.0, BOUNDED)
        };
        let compare = |comparison, value: &Scalar| match comparison {
            Comparison::Eq => Some(one(value.clone())),
            Comparison::NotEq => None,
            _ => Some(Restriction::Bound(comparison, value.clone())),
        };
        match (&term.op, &term.args[..]) {
            (Op::Column(_), _) if is_column(term) => Some(truth(true)),
            (Op::Not, [operand]) if is_column(operand) => Some(truth(false)),
            (Op::IsNull, [operand]) if is_column(operand) => Some(Restriction::Choice(KeyChoice::Null, 1.0, EQUAL)),
            (&Op::Compare(comparison), [left, right]) if is_column(left) && leaf.is_known(right) => {
                compare(comparison, right)
            }
            (&Op::Compare(comparison), [left, right]) if is_column(right) && leaf.is_known(left) => {
                compare(mirrored(comparison), left)
            }
            (Op::InList, [operand, items @ ..])
                if is_column(operand) && items.iter().all(|item| leaf.is_known(item)) =>
            {
                Some(Restriction::Choice(KeyChoice::Values(items.to_vec()), items.len() as f64, EQUAL))
            }
            (Op::Call(function), [operand, pattern])
                if function.name == "~~" && function.args[0] == Type::Text && function.id == function.origin =>
            {
                let is_useful = is_column(operand) && leaf.is_known(pattern) && !self.starts_with_wildcard(pattern);
                is_useful.then(|| Restriction::Pattern(pattern.clone()))
            }
            (Op::InArray, [operand, array]) if is_column(operand) && leaf.is_known(array) => {
                Some(Restriction::Choice(KeyChoice::Elements(array.clone()), ARRAY_ELEMENTS, EQUAL))
            }
            (Op::Subquery(subquery), [operand]) if is_column(operand) && subquery.kind == SubqueryKind::Any => {
                let subplan = self.subplans[subquery.subplan].as_ref()?;
                let is_list = !subquery.is_varying && subplan.test.as_ref()?.is_equality;
                let count = subplan.plan.rows.max(2.0);
                (is_list && count < TABLE_ROWS).then_some(Restriction::Choice(
                    KeyChoice::Subplan(subquery.subplan),
                    count,
                    JOINED,
                ))
            }
            _ => None,
        }
    }
}
