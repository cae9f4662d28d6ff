use serde::{Deserialize, Serialize};
use weft_kv::{Span, StorageId};
use weft_types::{KeyOrder, Oid, Type};

/// An ordered set of rows: a table's own, or those of a secondary index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    /// Empty for the primary index of a table with no primary key.
    pub name: String,
    pub storage: StorageId,
    pub placement: Placement,
    /// The order of the rows: the declared columns, then the primary key columns that are not among them.
    pub key: Vec<KeyColumn>,
    /// How many columns of `key` were declared. Only these may bound a scan of a unique index.
    pub declared: usize,
    pub include: Vec<usize>,
    /// For a partial index, the derived column that is true for the rows it holds.
    pub predicate: Option<usize>,
    pub is_unique: bool,
    pub nulls_not_distinct: bool,
    pub is_primary: bool,
    /// Whether it stands for a `PRIMARY KEY` or `UNIQUE` constraint of the same name.
    pub is_constraint: bool,
    pub interleaved_in: Option<Oid>,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub slot: usize,
    pub ty: Type,
    pub descending: bool,
    pub nulls_first: bool,
}

impl KeyColumn {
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
        Placement { family, levels: Vec::new() }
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

    /// The number of leading key columns on which the rows of both lie together. It is 0 across families.
    pub fn shared_key_columns(&self, other: &Index) -> usize {
        if self.placement.family != other.placement.family {
            return 0;
        }
        let depth = self.placement.levels.iter().zip(&other.placement.levels).take_while(|(a, b)| a == b).count();
        let columns = |index: &Index| index.placement.levels.get(depth).map_or(index.key.len(), |level| level.columns);
        columns(self).min(columns(other))
    }
}
