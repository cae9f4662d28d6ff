//! The columns of a statement. Each has a number of its own, whatever it is called.

use std::ops::Index;

use serde::{Deserialize, Serialize};
use weft_types::{Collation, Oid, Type, Typmod};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

/// The stored column that a plan's column shows.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub table: Oid,
    pub slot: usize,
    pub number: i16,
}

#[derive(Clone, Debug)]
pub struct ColumnInfo {
    /// For messages and EXPLAIN, like `relation`. Empty for a computed value that the user did not name.
    pub name: String,
    pub relation: Option<String>,
    pub ty: Type,
    pub typmod: Typmod,
    pub collation: Collation,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, Default)]
pub struct Columns(Vec<ColumnInfo>);

impl Columns {
    pub(crate) fn add(&mut self, info: ColumnInfo) -> ColumnId {
        self.0.push(info);
        ColumnId(self.0.len() as u32 - 1)
    }

    pub(crate) fn computed(&mut self, name: &str, ty: Type, typmod: Typmod) -> ColumnId {
        self.collated(name, ty, typmod, Collation::DEFAULT)
    }

    pub(crate) fn collated(&mut self, name: &str, ty: Type, typmod: Typmod, collation: Collation) -> ColumnId {
        self.add(ColumnInfo { name: name.to_owned(), relation: None, ty, typmod, collation, origin: None })
    }

    /// A new column described like `id`.
    pub(crate) fn copy(&mut self, id: ColumnId) -> ColumnId {
        self.add(self[id].clone())
    }
}

impl Index<ColumnId> for Columns {
    type Output = ColumnInfo;

    fn index(&self, id: ColumnId) -> &ColumnInfo {
        &self.0[id.0 as usize]
    }
}
