use serde::{Deserialize, Serialize};
use weft_types::{Collation, Oid, Type, Typmod};

use crate::{
    Acl, Address, Check, Constraint, ForeignKey, Index, IndexKind, Meta, PartitionBound, PartitionKey, Policy, Trigger,
};

/// A table, a materialized view or a composite type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub kind: TableKind,
    pub persistence: Persistence,
    pub row_type: RowType,
    /// A column's position is its slot, which is also its cell in a row. Dropped and hidden columns are here too.
    pub columns: Vec<Column>,
    /// Holds the rows. Without a `PRIMARY KEY`, or with a deferrable one, its key is a hidden column.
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
    /// The tables that it inherits from or, with `bound`, the one that it is a partition of.
    pub inherits: Vec<Oid>,
    pub bound: Option<PartitionBound>,
    /// The tables that inherit directly from this one, or its partitions, oldest first.
    pub heirs: Vec<Oid>,
    /// The composite type of a typed table, as the OID of the type's relation.
    pub of_type: Option<Oid>,
    /// In order of name, which is the order they fire in.
    pub triggers: Vec<Trigger>,
    /// Likewise.
    pub rules: Vec<crate::Rule>,
    /// Set by `DISABLE TRIGGER ALL`: writes to this table neither check foreign keys nor cascade.
    pub skips_foreign_keys: bool,
    pub policies: Vec<Policy>,
    pub has_row_security: bool,
    pub forces_row_security: bool,
    /// `pg_class.relreplident`. It changes no answer.
    pub replica_identity: char,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TableKind {
    Plain,
    /// Its own storage stays empty.
    Partitioned(PartitionKey),
    Materialized {
        query: StoredSql,
        is_populated: bool,
    },
    /// Only its columns mean anything.
    Composite,
}

/// SQL text that means the same to every session: its names are qualified and its dates spelled in full. It names
/// objects and columns as they are called now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSql {
    pub text: String,
    /// The objects and columns that it names.
    pub uses: Vec<Address>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Persistence {
    #[default]
    Permanent,
    /// Stored like a permanent relation.
    Unlogged,
    Temporary(OnCommit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnCommit {
    PreserveRows,
    DeleteRows,
    Drop,
}

impl Persistence {
    pub fn is_temporary(self) -> bool {
        matches!(self, Persistence::Temporary(_))
    }
}

/// The OIDs of a type that comes with another object, such as the composite type with a relation's name and columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowType {
    pub oid: Oid,
    pub array_oid: Oid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// PostgreSQL's `attnum`: from 1, with gaps where columns were dropped. 0 for a hidden column.
    pub number: i16,
    pub ty: Type,
    pub typmod: Typmod,

    pub collation: Collation,
    /// Whether no row has NULL here. A constraint that is `NOT VALID` does not set it.
    pub not_null: bool,
    pub not_null_constraint: Option<Constraint>,
    pub default: Option<ColumnDefault>,
    /// The OID of its `pg_attrdef` row, if it has a default or is generated.
    pub default_oid: Oid,
    /// With an identity, `default` is its sequence.
    pub identity: Option<Identity>,
    pub generated: Option<Generated>,
    /// The cell of the rows that were written before the column was added. `None` is NULL.
    pub missing: Option<Vec<u8>>,
    pub state: ColumnState,
    /// Set on a hidden column that an index or a partition key is built on.
    pub derivation: Option<Derivation>,
    /// False if it is only inherited.
    pub is_local: bool,
    /// Empty unless privileges were granted on the column itself.
    pub acl: Acl,
    pub comment: Option<String>,
    pub tuning: ColumnTuning,
}

/// What tunes PostgreSQL's storage and statistics. It changes no answer, and is only kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnTuning {
    /// `attstorage`, `attcompression` and `attstattarget`, where they were set.
    pub storage: Option<char>,
    pub compression: Option<char>,
    pub statistics: Option<i16>,
    pub options: Vec<(String, String)>,
}

/// An expression over the other columns of a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    pub expression: StoredSql,
    pub slots: Vec<usize>,
}

/// A virtual column is stored too, so a read treats every generated column as a plain one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generated {
    pub from: Derivation,
    pub is_virtual: bool,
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
    Expression(StoredSql),
    /// The sequence's next value.
    Sequence(Oid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Always,
    ByDefault,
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

impl Column {
    /// A visible, nullable column that has no number yet.
    pub fn new(name: &str, ty: Type, typmod: Typmod) -> Column {
        Column {
            name: name.into(),
            number: 0,
            ty,
            typmod,
            collation: Collation::DEFAULT,
            not_null: false,
            not_null_constraint: None,
            default: None,
            default_oid: 0,
            identity: None,
            generated: None,
            missing: None,
            state: ColumnState::Visible,
            derivation: None,
            is_local: true,
            acl: Acl::default(),
            comment: None,
            tuning: ColumnTuning::default(),
        }
    }

    /// Whether a new row may not have NULL here.
    #[inline]
    pub fn refuses_null(&self) -> bool {
        self.not_null || self.not_null_constraint.is_some()
    }
}

impl Table {
    /// A plain, permanent table with no columns.
    pub fn new(oid: Oid, schema: Oid, name: &str, meta: Meta, row_type: RowType, primary: Index) -> Table {
        Table {
            oid,
            schema,
            name: name.into(),
            meta,
            kind: TableKind::Plain,
            persistence: Persistence::Permanent,
            row_type,
            columns: Vec::new(),
            primary,
            indexes: Vec::new(),
            checks: Vec::new(),
            foreign_keys: Vec::new(),
            referenced_by: Vec::new(),
            interleave: None,
            children: Vec::new(),
            inherits: Vec::new(),
            bound: None,
            heirs: Vec::new(),
            of_type: None,
            triggers: Vec::new(),
            rules: Vec::new(),
            skips_foreign_keys: false,
            policies: Vec::new(),
            has_row_security: false,
            forces_row_security: false,
            replica_identity: 'd',
            options: Vec::new(),
        }
    }

    /// The columns that SQL sees, with their slots.
    pub fn visible_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(_, column)| column.state == ColumnState::Visible)
    }

    pub fn column(&self, name: &str) -> Option<(usize, &Column)> {
        self.visible_columns().find(|(_, column)| column.name == name)
    }

    /// The slot of the hidden key, if the rows have one.
    #[inline]
    pub fn row_id_slot(&self) -> Option<usize> {
        (!self.primary.is_constraint()).then(|| self.primary.key[0].slot)
    }

    /// Whether the rows are keyed by a `PRIMARY KEY`, which a deferrable one does not do.
    pub fn has_primary_key(&self) -> bool {
        self.primary.is_constraint()
    }

    /// The index of the `PRIMARY KEY`, deferrable or not.
    pub fn primary_key(&self) -> Option<&Index> {
        self.named_indexes().find(|index| index.is_primary_key())
    }

    pub fn partition_key(&self) -> Option<&PartitionKey> {
        if let TableKind::Partitioned(key) = &self.kind { Some(key) } else { None }
    }

    pub fn is_materialized(&self) -> bool {
        matches!(self.kind, TableKind::Materialized { .. })
    }

    /// The primary index, then the others.
    pub fn all_indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.primary).chain(&self.indexes)
    }

    pub fn all_indexes_mut(&mut self) -> impl Iterator<Item = &mut Index> {
        std::iter::once(&mut self.primary).chain(&mut self.indexes)
    }

    /// The indexes that have one entry for every row, and so can serve any read.
    pub fn complete_indexes(&self) -> impl Iterator<Item = &Index> {
        self.all_indexes()
            .filter(|index| index.predicate.is_none() && index.is_valid && index.kind != IndexKind::Inverted)
    }

    /// Whether a secondary index's entries, or a primary key, can change with the column.
    pub fn index_reads(&self, index: &Index, slot: usize) -> bool {
        index.own_slots().any(|own| self.slot_reads(own, slot))
    }

    /// Whether `own` is `slot`, or a hidden column that is derived from it.
    pub fn slot_reads(&self, own: usize, slot: usize) -> bool {
        self.columns[own].derivation.as_ref().map_or(own == slot, |derived| derived.slots.contains(&slot))
    }

    /// The indexes that SQL can name.
    pub fn named_indexes(&self) -> impl Iterator<Item = &Index> {
        self.all_indexes().skip(usize::from(!self.has_primary_key()))
    }

    pub fn index(&self, oid: Oid) -> Option<&Index> {
        self.all_indexes().find(|index| index.oid == oid)
    }

    pub fn index_mut(&mut self, oid: Oid) -> Option<&mut Index> {
        self.all_indexes_mut().find(|index| index.oid == oid)
    }

    /// Its constraints of every kind.
    pub fn constraints(&self) -> impl Iterator<Item = &Constraint> {
        let not_null = self.columns.iter().filter_map(|column| column.not_null_constraint.as_ref());
        not_null
            .chain(self.checks.iter().map(|check| &check.constraint))
            .chain(self.all_indexes().filter_map(|index| index.constraint.as_ref()))
            .chain(self.foreign_keys.iter().map(|key| &key.constraint))
    }

    pub fn constraints_mut(&mut self) -> impl Iterator<Item = &mut Constraint> {
        let indexes = std::iter::once(&mut self.primary).chain(&mut self.indexes);
        let not_null = self.columns.iter_mut().filter_map(|column| column.not_null_constraint.as_mut());
        not_null
            .chain(self.checks.iter_mut().map(|check| &mut check.constraint))
            .chain(indexes.filter_map(|index| index.constraint.as_mut()))
            .chain(self.foreign_keys.iter_mut().map(|key| &mut key.constraint))
    }

    pub fn constraint_named(&self, name: &str) -> Option<&Constraint> {
        self.constraints().find(|constraint| constraint.name == name)
    }
}
