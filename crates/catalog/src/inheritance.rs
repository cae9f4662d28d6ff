//! How many parents a table has a column or a constraint from. Related tables match them by name.

use crate::{Catalog, Constraint, Table};

impl Catalog {
    fn parents<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Table> {
        table.inherits.iter().filter_map(|&oid| self.table(oid)).map(|parent| &**parent)
    }

    /// `attinhcount`.
    pub fn column_inheritance(&self, table: &Table, name: &str) -> usize {
        self.parents(table).filter(|parent| parent.column(name).is_some()).count()
    }

    /// `coninhcount`.
    pub fn constraint_inheritance(&self, table: &Table, constraint: &Constraint) -> usize {
        let is_it = |own: &Constraint| own.oid == constraint.oid;
        let column = table.columns.iter().find(|column| column.not_null_constraint.as_ref().is_some_and(is_it));
        let is_check = table.checks.iter().any(|check| is_it(&check.constraint));
        let passes_it_on = |parent: &&Table| {
            let theirs = match column {
                Some(column) => parent.column(&column.name).and_then(|(_, theirs)| theirs.not_null_constraint.as_ref()),
                None => parent
                    .checks
                    .iter()
                    .map(|check| &check.constraint)
                    .find(|theirs| is_check && theirs.name == constraint.name),
            };
            theirs.is_some_and(|theirs| !theirs.no_inherit)
        };
        self.parents(table).filter(passes_it_on).count() + usize::from(constraint.parent.is_some())
    }
}
