//! Prices a finished plan, to choose between one made for the row program and one made for batches. A price is about
//! the nanoseconds that the plan takes.

use weft_binder::Op;

use crate::planner::Planner;
use crate::{Node, Physical};

/// A read of one key, or the start of a range.
const SEEK: f64 = 1_500.0;
/// Making a value of the row program from a cell or from an array.
const VALUE: f64 = 15.0;
/// How much less a node costs in batches. It allows for a cache of columns that is sometimes cold.
const BATCH_GAIN: f64 = 12.0;
/// Starting the operators of a scan, and waking their threads.
const BATCH_START: f64 = 100_000.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Price {
    /// What is spent before the first row.
    start: f64,
    rest: f64,
    /// Whether the rows are still in arrays.
    is_batch: bool,
}

impl Price {
    pub fn total(self) -> f64 {
        self.start + self.rest
    }
}

impl Planner<'_> {
    /// The price of giving the plan's rows to the row program.
    pub(crate) fn price_of_rows(&self, plan: &Physical) -> Price {
        let price = self.price(plan);
        let conversion = if price.is_batch { plan.rows * VALUE * (4 + plan.outputs.len()) as f64 } else { 0.0 };
        Price { rest: price.rest + conversion, is_batch: false, ..price }
    }

    pub(crate) fn price(&self, plan: &Physical) -> Price {
        let inputs = plan.inputs();
        let mut prices: Vec<Price> = inputs.iter().map(|input| self.price(input)).collect();
        let is_batch = match &plan.node {
            Node::Scan(scan) => scan.is_bulk,
            _ if !prices.iter().any(|price| price.is_batch) => false,
            node => matches!(node, Node::Sort { .. } | Node::Limit { .. }) || plan.is_vectorizable(&self.subplans),
        };
        for (price, input) in prices.iter_mut().zip(&inputs).filter(|(price, _)| price.is_batch != is_batch) {
            price.rest += input.rows * VALUE * (4 + input.outputs.len()) as f64;
        }
        let rows: f64 = inputs.iter().map(|input| input.rows).sum();
        let work = self.work(plan, rows) / if is_batch { BATCH_GAIN } else { 1.0 };
        let (mut start, mut rest) = prices.iter().fold((0.0, work), |sum, own| (sum.0 + own.start, sum.1 + own.rest));
        match &plan.node {
            Node::Scan(_) if is_batch => start += BATCH_START,
            Node::Sort { .. } | Node::Aggregate { .. } => (start, rest) = (start + rest, 0.0),
            Node::HashJoin(_) => (start, rest) = (start + prices[1].rest, rest - prices[1].rest),
            Node::LookupJoin(_) => rest += inputs[0].rows * prices[1].total(),
            Node::Limit { .. } => rest *= (plan.rows / rows.max(1.0)).min(1.0),
            Node::Apply { subplan, .. } => rest += rows * self.price_of_subplan(*subplan),
            Node::Cte(number) => {
                start += self.ctes[*number].as_ref().map_or(0.0, |cte| self.price_of_rows(&cte.plan).total())
            }
            _ => {}
        }
        for node in plan.scalars().into_iter().flat_map(|scalar| scalar.nodes()) {
            match node.op {
                Op::Subquery(subquery) if subquery.is_varying => rest += rows * self.price_of_subplan(subquery.subplan),
                Op::Subquery(subquery) => start += self.price_of_subplan(subquery.subplan),
                _ => {}
            }
        }
        Price { start, rest, is_batch }
    }

    pub(crate) fn price_of_subplan(&self, number: usize) -> f64 {
        self.subplans[number].as_ref().map_or(0.0, |subplan| subplan.price)
    }

    /// What the row program spends in the node itself, given so many input rows.
    fn work(&self, plan: &Physical, rows: f64) -> f64 {
        match &plan.node {
            Node::Scan(scan) => {
                let is_fetched = scan.is_lookup() || !scan.is_covering() || scan.narrowing.is_some();
                SEEK + plan.rows * (VALUE * (2 + scan.slots.len()) as f64 + if is_fetched { SEEK } else { 0.0 })
            }
            Node::HashJoin(join) if join.keys.is_empty() => join.left.rows * join.right.rows * 40.0,
            Node::HashJoin(join) => join.left.rows * 60.0 + join.right.rows * 150.0 + plan.rows * 50.0,
            Node::Sort { .. } => rows * 300.0,
            Node::Aggregate { .. } | Node::Distinct { .. } | Node::Window { .. } => rows * 100.0,
            _ => rows * 30.0,
        }
    }
}
