use serde::{Deserialize, Serialize};
use weft_types::{Oid, Type, Typmod};

use crate::Index;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    /// A column's position is its slot, which is also its cell in a row. Dropped and hidden columns are here too.
    pub columns: Vec<Column>,
    /// Holds the rows. Without a `PRIMARY KEY`, its key is a hidden column.
    pub primary: Index,
    pub indexes: Vec<Index>,
    /// In order of name, which is the order they are checked in.
    pub checks: Vec<Check>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The tables that have a foreign key to this one.
    pub referenced_by: Vec<Oid>,
    pub interleave: Option<Interleave>,
    /// The tables that are interleaved directly in this one.
    pub children: Vec<Oid>,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// PostgreSQL's `attnum`: from 1, with gaps where columns were dropped. 0 for a hidden column.
    pub number: i16,
    pub ty: Type,
    pub typmod: Typmod,
    pub not_null: bool,
    /// The name that was given to its `NOT NULL` constraint.
    pub not_null_name: Option<String>,
    pub default: Option<ColumnDefault>,
    pub identity: Option<Identity>,
    /// The cell of the rows that were written before the column was added. `None` is NULL.
    pub missing: Option<Vec<u8>>,
    pub state: ColumnState,
    /// Set on a hidden column that an index is built on.
    pub derivation: Option<Derivation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    /// SQL text, naming columns as they are called now.
    pub expression: String,
    pub slots: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnState {
    Visible,
    /// The hidden primary key, a `uuid`.
    RowId,
    /// An index's expression or predicate. It is computed when a row is written, and stored only in the index.
    Derived,
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    /// SQL text.
    Expression(String),
    /// The sequence's next value.
    Sequence(Oid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Always,
    ByDefault,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub oid: Oid,
    pub name: String,
    /// SQL text, naming columns as they are called now.
    pub expression: String,
    pub slots: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub oid: Oid,
    pub name: String,
    pub slots: Vec<usize>,
    pub referenced_table: Oid,
    /// A unique index on `referenced_slots`, in any order.
    pub referenced_index: Oid,
    pub referenced_slots: Vec<usize>,
    /// `MATCH FULL`: the columns are all NULL or none is.
    pub is_full_match: bool,
    pub on_update: ReferenceAction,
    pub on_delete: ReferenceAction,
    /// Those of `slots` that `ON DELETE SET NULL` or `SET DEFAULT` sets.
    pub set_on_delete: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReferenceAction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interleave {
    pub parent: Oid,
    /// `None` if the table is only placed with its parent, and its rows need no parent row.
    pub on_delete: Option<OnDelete>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDelete {
    NoAction,
    Cascade,
}

impl Table {
    /// The columns that SQL sees, with their slots.
    pub fn visible_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(_, column)| column.state == ColumnState::Visible)
    }

    pub fn column(&self, name: &str) -> Option<(usize, &Column)> {
        self.visible_columns().find(|(_, column)| column.name == name)
    }

    /// The slot of the hidden primary key, if the table has no declared one.
    #[inline]
    pub fn row_id_slot(&self) -> Option<usize> {
        (!self.primary.is_constraint).then(|| self.primary.key[0].slot)
    }

    pub fn has_primary_key(&self) -> bool {
        self.primary.is_constraint
    }

    /// The primary index, then the others.
    pub fn all_indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.primary).chain(&self.indexes)
    }

    /// The indexes that have an entry for every row, and so can serve any read.
    pub fn complete_indexes(&self) -> impl Iterator<Item = &Index> {
        self.all_indexes().filter(|index| index.predicate.is_none())
    }

    /// Whether a secondary index's entries, or a primary key, can change with the column.
    pub fn index_reads(&self, index: &Index, slot: usize) -> bool {
        let reads = |own: usize| {
            self.columns[own].derivation.as_ref().map_or(own == slot, |derived| derived.slots.contains(&slot))
        };
        index.own_slots().any(reads)
    }

    /// The indexes that SQL can name.
    pub fn named_indexes(&self) -> impl Iterator<Item = &Index> {
        self.all_indexes().skip(usize::from(!self.has_primary_key()))
    }

    pub fn index(&self, oid: Oid) -> Option<&Index> {
        self.all_indexes().find(|index| index.oid == oid)
    }

    pub fn constraint_names(&self) -> impl Iterator<Item = &str> {
        let keys = self.all_indexes().filter(|index| index.is_constraint).map(|index| index.name.as_str());
        keys.chain(self.checks.iter().map(|check| check.name.as_str()))
            .chain(self.foreign_keys.iter().map(|key| key.name.as_str()))
            .chain(self.columns.iter().filter_map(|column| column.not_null_name.as_deref()))
    }
}
