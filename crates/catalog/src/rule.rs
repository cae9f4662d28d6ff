use serde::{Deserialize, Serialize};
use weft_types::Oid;

use crate::StoredSql;

/// What a write to a table or view does as well, or instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub oid: Oid,
    pub name: String,
    pub event: RuleEvent,
    pub is_instead: bool,
    pub has_condition: bool,
    /// Whether its condition or an action names `OLD` or `NEW`.
    pub names_row: bool,
    /// `pg_rewrite.ev_enabled`.
    pub enabled: char,
    /// A whole `CREATE RULE`, in which the rule's own name means nothing.
    pub definition: StoredSql,
    pub comment: Option<String>,
}

/// Each is its `pg_rewrite.ev_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum RuleEvent {
    Update = b'2',
    Insert = b'3',
    Delete = b'4',
}

impl Rule {
    pub fn fires_on(&self, event: RuleEvent) -> bool {
        self.event == event && self.enabled != 'D'
    }

    /// Whether nothing is left of the statement that it fires on.
    pub fn replaces(&self) -> bool {
        self.is_instead && !self.has_condition
    }
}
