//! What is known about the order of a node's rows, and what its consumer would like it to be.

use std::sync::Arc;

use weft_binder::{ColumnId, Scalar, SortKey};
use weft_catalog::Table;
use weft_types::{KeyOrder, Oid};

/// A wish, never a promise: whoever needs the order checks [`Order::satisfies`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Goal<'a> {
    pub order: &'a [SortKey],
    /// About how many rows will be taken, if not all.
    pub limit: Option<f64>,
}

#[derive(Clone, Default)]
pub(crate) struct Order {
    pub keys: Vec<OrderKey>,
    /// Columns with the same value in every row.
    pub fixed: Vec<ColumnId>,
    /// How many of the keys it takes to tell any two rows apart.
    pub unique_after: Option<usize>,
    /// Set if `keys` are the key of an index.
    pub source: Option<Source>,
}

#[derive(Clone)]
pub(crate) struct OrderKey {
    /// Columns that are equal in every row.
    pub columns: Vec<ColumnId>,
    /// Columns that equal those or else are NULL.
    pub padded: Vec<ColumnId>,
    pub order: KeyOrder,
    pub is_nullable: bool,
}

/// The scan that a node's rows follow.
#[derive(Clone)]
pub(crate) struct Source {
    pub table: Arc<Table>,
    pub index: Oid,
    pub is_reverse: bool,
    /// What bounds the scan.
    pub conditions: Vec<Scalar>,
    /// About how many rows lie within those bounds.
    pub rows: f64,
}

impl OrderKey {
    pub(crate) fn has(&self, column: ColumnId) -> bool {
        self.columns.contains(&column) || self.padded.contains(&column)
    }
}

impl Order {
    pub(crate) fn sorted(keys: &[SortKey]) -> Order {
        let key = |key: &SortKey| OrderKey {
            columns: vec![key.column],
            padded: Vec::new(),
            order: key.order,
            is_nullable: true,
        };
        Order { keys: keys.iter().map(key).collect(), ..Order::default() }
    }

    pub(crate) fn satisfies(&self, wanted: &[SortKey]) -> bool {
        let is_fixed = |key: &OrderKey| key.columns.iter().any(|column| self.fixed.contains(column));
        let mut passed = 0;
        for SortKey { column, order } in wanted {
            passed += self.keys[passed..].iter().take_while(|key| is_fixed(key)).count();
            if self.unique_after.is_some_and(|count| count <= passed) {
                return true;
            }
            if self.fixed.contains(column) || self.keys[..passed].iter().any(|key| key.columns.contains(column)) {
                continue;
            }
            let serves = |key: &OrderKey| {
                let agrees_on_nulls = key.order.nulls_first == order.nulls_first || !key.is_nullable;
                key.columns.contains(column) && key.order.descending == order.descending && agrees_on_nulls
            };
            if !self.keys.get(passed).is_some_and(serves) {
                return false;
            }
            passed += 1;
        }
        true
    }

    /// Notes that `copy` equals `original` in every row.
    pub(crate) fn equate(&mut self, original: ColumnId, copy: ColumnId) {
        for key in &mut self.keys {
            for columns in [&mut key.columns, &mut key.padded] {
                if columns.contains(&original) && !columns.contains(&copy) {
                    columns.push(copy);
                }
            }
        }
        if self.fixed.contains(&original) && !self.fixed.contains(&copy) {
            self.fixed.push(copy);
        }
    }

    /// The order after each row has been repeated any number of times.
    pub(crate) fn repeated(self) -> Order {
        Order { unique_after: None, ..self }
    }
}
