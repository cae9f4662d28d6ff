use serde::{Deserialize, Serialize};
use weft_kv::{NodeId, Span, StorageId};
use weft_types::{Collation, KeyOrder, Oid, Type};

use crate::{Constraint, Deferral};

/// An ordered set of rows: a table's own, or those of a secondary index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    /// Empty for the primary index of a table with no primary key.
    pub name: String,
    pub kind: IndexKind,
    /// The access method that it was declared with. It does not decide the layout: `kind` does.
    pub method: String,
    pub storage: StorageId,
    pub placement: Placement,
    /// The order of the rows: the declared columns, then the primary key columns that are not among them.
    pub key: Vec<KeyColumn>,
    /// How many columns of `key` were declared. Only these may bound a scan of a unique index.
    pub declared: usize,
    pub include: Vec<usize>,
    /// For a partial index, the derived column that is true for the rows it holds.
    pub predicate: Option<usize>,
    /// Whether no two rows ever have the same declared key, not even inside a statement.
    pub is_unique: bool,
    pub nulls_not_distinct: bool,
    /// Whether it holds the table's rows.
    pub is_primary: bool,
    /// The constraint of the same name that it stands for.
    pub constraint: Option<Constraint>,
    /// False while it may lack entries, so that no read can use it.
    pub is_valid: bool,
    /// The node that is filling it. Meanwhile writes keep it up to date, though it is not valid.
    pub builder: Option<NodeId>,
    /// For a partition's index, the partitioned table's that it is attached to.
    pub parent: Option<Oid>,
    /// For each declared column.
    pub classes: Vec<KeyClass>,
    pub is_clustered: bool,
    pub is_replica_identity: bool,
    pub comment: Option<String>,
    pub interleaved_in: Option<Oid>,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum IndexKind {
    Ordered,
    /// An ordered index that may hold duplicates until its constraint is checked.
    DeferrableKey {
        is_primary_key: bool,
    },
    /// An ordered index on the columns of an exclusion constraint, with the operator of each.
    Exclusion(Vec<String>),
    /// A key `WITHOUT OVERLAPS`: an exclusion constraint with `&&` on its last column and `=` on the others.
    Temporal {
        is_primary_key: bool,
    },
    /// It has an entry for each element of an array, lexeme of a `tsvector`, or key and scalar of a `jsonb`.
    Inverted,
}

/// How a key column was declared. Keys are in the order of their bytes, whatever this says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyClass {
    pub collation: Option<Collation>,
    pub operator_class: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub slot: usize,
    pub ty: Type,
    pub descending: bool,
    pub nulls_first: bool,
}

impl KeyColumn {
    /// Whether an inverted index has an entry for each of its parts.
    pub fn is_container(&self) -> bool {
        matches!(self.ty.base(), Type::Jsonb | Type::TsVector | Type::Hstore) || self.ty.base().element().is_some()
    }

    #[inline]
    pub fn order(&self) -> KeyOrder {
        KeyOrder { descending: self.descending, nulls_first: self.nulls_first }
    }
}

/// Where an index's rows lie in the key space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Shared by a root table and all that is interleaved in it.
    pub family: u32,
    /// One for each step down from the root.
    pub levels: Vec<Level>,
    pub shards: Option<Shards>,
}

/// A hidden prefix that spreads neighbouring keys over the key space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shards {
    pub count: u16,
    /// How many leading key columns are hashed: those that the family's root declares.
    pub columns: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// How many key columns the parent has.
    pub columns: usize,
    /// The table or index that is interleaved at this level.
    pub child: Oid,
}

impl Level {
    /// Keeps a child's rows together within a directory. Rows are filed by storage, so siblings may share a tag.
    #[inline]
    pub fn tag(&self) -> u8 {
        self.child as u8
    }
}

impl Placement {
    pub fn root(family: u32) -> Placement {
        Placement { family, levels: Vec::new(), shards: None }
    }

    /// The place of `child` when it is interleaved in the table whose rows `parent` holds.
    pub fn under(parent: &Index, child: Oid) -> Placement {
        let mut placement = parent.placement.clone();
        placement.levels.push(Level { columns: parent.key.len(), child });
        placement
    }

    /// All keys of the family.
    pub fn span(&self) -> Span {
        Span::prefix(&self.family.to_be_bytes())
    }
}

impl Index {
    /// Whether the key's column at this position has one of `pg_trgm`'s classes.
    pub fn has_trigrams(&self, position: usize) -> bool {
        self.classes
            .get(position)
            .and_then(|class| class.operator_class.as_ref())
            .is_some_and(|name| name.ends_with("_trgm_ops"))
    }

    /// An unnamed, ordered index in a family of its own, with no storage yet.
    pub fn new(oid: Oid, key: Vec<KeyColumn>) -> Index {
        Index {
            oid,
            name: String::new(),
            kind: IndexKind::Ordered,
            method: "btree".into(),
            storage: StorageId(0),
            placement: Placement::root(oid),
            declared: key.len(),
            classes: vec![KeyClass::default(); key.len()],
            key,
            include: Vec::new(),
            predicate: None,
            is_unique: false,
            nulls_not_distinct: false,
            is_primary: false,
            constraint: None,
            is_valid: true,
            builder: None,
            parent: None,
            is_clustered: false,
            is_replica_identity: false,
            comment: None,
            interleaved_in: None,
            options: Vec::new(),
        }
    }

    #[inline]
    pub fn is_constraint(&self) -> bool {
        self.constraint.is_some()
    }

    /// `pg_index.indisprimary`.
    pub fn is_primary_key(&self) -> bool {
        (self.is_primary && self.is_constraint())
            || matches!(
                self.kind,
                IndexKind::DeferrableKey { is_primary_key: true } | IndexKind::Temporal { is_primary_key: true }
            )
    }

    /// `pg_index.indisunique`.
    pub fn is_declared_unique(&self) -> bool {
        self.is_unique || matches!(self.kind, IndexKind::DeferrableKey { .. } | IndexKind::Temporal { .. })
    }

    pub fn deferral(&self) -> Deferral {
        self.constraint.as_ref().map_or(Deferral::NotDeferrable, |constraint| constraint.deferral)
    }

    /// The operator that two rows conflict under in the `position`th declared column.
    pub fn operator(&self, position: usize) -> &str {
        match &self.kind {
            IndexKind::Exclusion(operators) => &operators[position],
            IndexKind::Temporal { .. } if position + 1 == self.declared => "&&",
            _ => "=",
        }
    }

    pub fn is_temporal(&self) -> bool {
        matches!(self.kind, IndexKind::Temporal { .. })
    }

    /// Whether rows that conflict get into it, and are looked for afterwards.
    #[inline]
    pub fn needs_conflict_check(&self) -> bool {
        matches!(self.kind, IndexKind::DeferrableKey { .. } | IndexKind::Exclusion(_) | IndexKind::Temporal { .. })
    }

    /// Whether writes keep it up to date.
    #[inline]
    pub fn is_maintained(&self) -> bool {
        self.is_valid || self.builder.is_some()
    }

    pub fn declared_key(&self) -> &[KeyColumn] {
        &self.key[..self.declared]
    }

    /// The table's slots that a secondary index's rows hold, in the order of their cells.
    pub fn stored_slots(&self) -> impl Iterator<Item = usize> {
        self.key.iter().map(|column| column.slot).chain(self.include.iter().copied())
    }

    /// The slots that its definition names, without the primary key's that were added to it.
    pub fn own_slots(&self) -> impl Iterator<Item = usize> {
        self.declared_key().iter().map(|column| column.slot).chain(self.include.iter().copied()).chain(self.predicate)
    }

    /// Which cell of this index's rows holds the table's `slot`.
    pub fn cell_of(&self, slot: usize) -> Option<usize> {
        if self.is_primary { Some(slot) } else { self.stored_slots().position(|stored| stored == slot) }
    }

    pub fn covers(&self, slot: usize) -> bool {
        self.cell_of(slot).is_some()
    }

    /// The number of leading key columns on which the rows of both lie together. It is 0 across families and shards.
    pub fn shared_key_columns(&self, other: &Index) -> usize {
        if self.placement.family != other.placement.family || self.placement.shards.is_some() {
            return 0;
        }
        let depth = self.placement.levels.iter().zip(&other.placement.levels).take_while(|(a, b)| a == b).count();
        let columns = |index: &Index| index.placement.levels.get(depth).map_or(index.key.len(), |level| level.columns);
        columns(self).min(columns(other))
    }
}
