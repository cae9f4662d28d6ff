//! Plans a statement again once its tables are known to be large: for the row program and for batches, keeping the cheaper.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use weft_binder::{ColumnId, Definitions};
use weft_catalog::Table;
use weft_types::{SqlError, SqlResult};

use crate::fold::LiteralUse;
use crate::planner::Planner;
use crate::{Evidence, Lifted, Node, Physical, Planned};

/// A table with fewer rows is served as well by a plan from guesses.
pub const LARGE_ROWS: f64 = 16_384.0;
/// A plan for the row program that costs less is taken without looking further.
const SMALL_PRICE: f64 = 500_000.0;
/// A larger statement is planned only once.
const SIZE_MAX: usize = 2_000;

/// A statement whose best plan depends on its tables' contents.
pub struct Revisable {
    plan: LogicalPlan,
    results: Vec<ColumnId>,
    definitions: Arc<Definitions>,
    literals: usize,
    /// Every plan of the statement numbers its arguments as the first did.
    lifted: Vec<Lifted>,
    pinned: Vec<usize>,
    pub tables: Vec<Arc<Table>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preference {
    Cheapest,
    Rows,
    Batches,
}

impl Planned {
    /// Whether it reads some table as a whole, in batches.
    pub fn scans_in_bulk(&self) -> bool {
        self.nodes().iter().any(|own| matches!(&own.node, Node::Scan(scan) if scan.is_bulk))
    }

    /// The nodes of the root, of the subplans and of the WITH queries.
    pub(crate) fn nodes(&self) -> Vec<&Physical> {
        let subplans = self.subplans.iter().flatten().map(|subplan| &subplan.plan);
        let mut nodes = Vec::from_iter(
            [&self.root].into_iter().chain(self.ctes.iter().flatten().map(|cte| &cte.plan)).chain(subplans),
        );
        let mut visited = 0;
        while let Some(node) = nodes.get(visited) {
            nodes.extend(node.inputs());
            visited += 1;
        }
        nodes
    }
}

impl Revisable {
    /// `None` if `first` reads only by whole keys, or one range of one table, or locks what it reads.
    pub(crate) fn new(
        first: &Planned,
        plan: LogicalPlan,
        results: Vec<ColumnId>,
        literals: usize,
    ) -> Option<Revisable> {
        let (definitions, nodes) = (&first.definitions, first.nodes());
        let scans = || nodes.iter().filter_map(|own| if let Node::Scan(scan) = &own.node { Some(scan) } else { None });
        let has = |test: fn(&Node) -> bool| nodes.iter().any(|own| test(&own.node));
        let is_open = scans().any(|scan| !scan.is_lookup());
        let has_choices = scans().count() > 1
            || has(|node| {
                matches!(node, Node::Filter { .. } | Node::Aggregate { .. } | Node::Sort { .. } | Node::Distinct { .. })
            });
        let locks = has(|node| matches!(node, Node::Lock { .. })) || scans().any(|scan| scan.lock.is_some());
        let writes = definitions.usage.may_write || definitions.ctes.iter().any(|cte| cte.is_write);
        (is_open && has_choices && !locks && !writes && definitions.size <= SIZE_MAX).then(|| {
            let tables =
                itertools::Itertools::unique_by(scans().map(|scan| scan.table.clone()), |table| table.oid).collect();
            Revisable {
                plan,
                results,
                definitions: definitions.clone(),
                literals,
                lifted: first.lifted.clone(),
                pinned: first.pinned.clone(),
                tables,
            }
        })
    }

    pub fn size(&self) -> usize {
        self.definitions.size
    }

    fn attempt(&self, evidence: Evidence, is_bulk: bool, insists: bool) -> SqlResult<(Planned, f64)> {
        let mut planner = Planner::new(self.definitions.clone(), self.literals);
        (planner.evidence, planner.lifted) = (Some(evidence), self.lifted.clone());
        (planner.is_bulk, planner.insists) = (is_bulk, insists);
        let root = planner.plan_exactly(self.plan.clone(), &self.results)?;
        if (0..self.literals)
            .any(|index| planner.literals[index] == LiteralUse::Pinned && !self.pinned.contains(&index))
        {
            return Err(SqlError::internal("a revised plan depends on a literal that may have changed"));
        }
        let price = planner.price_of_rows(&root).total();
        Ok((planner.finish(root)?, price))
    }

    pub fn plan(&self, evidence: Evidence, preference: Preference) -> SqlResult<Planned> {
        // Batches know no order of evaluation, which policies rely on.
        let preference = if self.definitions.usage.secured.is_some() { Preference::Rows } else { preference };
        if preference == Preference::Batches {
            return Ok(self.attempt(evidence, true, true)?.0);
        }
        let (for_rows, price) = self.attempt(evidence, false, false)?;
        if preference == Preference::Rows || price < SMALL_PRICE {
            return Ok(for_rows);
        }
        let (for_batches, bulk_price) = self.attempt(evidence, true, false)?;
        Ok(if bulk_price < price { for_batches } else { for_rows })
    }
}
