use std::sync::Arc;

use weft_types::Oid;

use crate::{Column, Sequence, SystemView, Table, View};

/// Anything that `pg_class` lists.
#[derive(Clone, Debug)]
pub enum Relation {
    /// A table or a materialized view.
    Table(Arc<Table>),
    /// The table, and the index's OID.
    Index(Arc<Table>, Oid),
    Sequence(Arc<Sequence>),
    View(Arc<View>),
    Composite(Arc<Table>),
    System(&'static SystemView),
}

impl Relation {
    fn identity(&self) -> (Oid, Oid, &str) {
        match self {
            Relation::Table(table) | Relation::Composite(table) => (table.oid, table.schema, &table.name),
            Relation::Index(table, oid) => (*oid, table.schema, table.index(*oid).map_or("", |index| &index.name)),
            Relation::Sequence(sequence) => (sequence.oid, sequence.schema, &sequence.name),
            Relation::View(view) => (view.oid, view.schema, &view.name),
            Relation::System(view) => (view.oid, view.schema, view.name),
        }
    }

    pub fn oid(&self) -> Oid {
        self.identity().0
    }

    pub fn schema(&self) -> Oid {
        self.identity().1
    }

    pub fn name(&self) -> &str {
        self.identity().2
    }

    /// By slot. Empty for an index, a sequence and a system view.
    pub fn columns(&self) -> &[Column] {
        match self {
            Relation::Table(table) | Relation::Composite(table) => &table.columns,
            Relation::View(view) => &view.columns,
            _ => &[],
        }
    }

    pub fn rules(&self) -> &[crate::Rule] {
        match self {
            Relation::Table(table) => &table.rules,
            Relation::View(view) => &view.rules,
            _ => &[],
        }
    }

    /// What messages call it.
    pub fn kind(&self) -> &'static str {
        match self {
            Relation::Table(table) | Relation::Composite(table) => table.kind_name(),
            Relation::Index(..) => "index",
            Relation::Sequence(_) => "sequence",
            Relation::View(_) | Relation::System(_) => "view",
        }
    }
}
