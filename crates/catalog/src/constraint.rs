use serde::{Deserialize, Serialize};
use weft_types::Oid;

use crate::StoredSql;

/// What constraints of every kind have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub oid: Oid,
    pub name: String,
    /// False if rows from before it was added may break it.
    pub is_valid: bool,
    pub is_enforced: bool,
    pub deferral: Deferral,
    /// False if it is only inherited.
    pub is_local: bool,
    pub no_inherit: bool,
    /// For a partition's key or foreign key, the partitioned table's that it is a copy of.
    pub parent: Option<Oid>,
    pub comment: Option<String>,
}

impl Constraint {
    pub fn new(oid: Oid, name: String) -> Constraint {
        Constraint {
            oid,
            name,
            is_valid: true,
            is_enforced: true,
            deferral: Deferral::NotDeferrable,
            is_local: true,
            no_inherit: false,
            parent: None,
            comment: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deferral {
    #[default]
    NotDeferrable,
    InitiallyImmediate,
    InitiallyDeferred,
}

impl Deferral {
    pub fn new(is_deferrable: bool, is_initially_deferred: bool) -> Deferral {
        match (is_deferrable, is_initially_deferred) {
            (_, true) => Deferral::InitiallyDeferred,
            (true, false) => Deferral::InitiallyImmediate,
            (false, false) => Deferral::NotDeferrable,
        }
    }

    #[inline]
    pub fn is_deferrable(self) -> bool {
        self != Deferral::NotDeferrable
    }
}

/// Of a table, or of a domain, where it names `VALUE` and has no slots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub constraint: Constraint,
    pub expression: StoredSql,
    pub slots: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub constraint: Constraint,
    pub slots: Vec<usize>,
    pub referenced_table: Oid,
    /// A unique index on `referenced_slots`, in any order.
    pub referenced_index: Oid,
    pub referenced_slots: Vec<usize>,
    /// `MATCH FULL`: the columns are all NULL or none is.
    pub is_full_match: bool,
    /// Whether the last column is a `PERIOD`.
    pub has_period: bool,
    pub on_update: ReferenceAction,
    pub on_delete: ReferenceAction,
    /// Those of `slots` that `ON DELETE SET NULL` or `SET DEFAULT` sets, if it names any.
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
