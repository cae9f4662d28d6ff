//! Event triggers, and what they are told about a schema change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_types::Oid;

use crate::name::Space;
use crate::{Address, Catalog, Meta, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SchemaEvent {
    Start,
    Drop,
    End,
}

impl SchemaEvent {
    pub const ALL: [SchemaEvent; 3] = [SchemaEvent::Start, SchemaEvent::Drop, SchemaEvent::End];

    pub fn name(self) -> &'static str {
        ["ddl_command_start", "sql_drop", "ddl_command_end"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTrigger {
    pub oid: Oid,
    pub database: Oid,
    pub name: String,
    pub meta: Meta,
    pub event: SchemaEvent,
    /// The commands that fire it. Empty for all.
    pub tags: Vec<String>,
    pub function: Oid,
    /// As in `pg_event_trigger.evtenabled`.
    pub enabled: char,
}

/// What one statement did to the catalog.
pub struct SchemaChange {
    pub tag: &'static str,
    pub before: Arc<Catalog>,
    pub after: Arc<Catalog>,
    /// The whole objects that it made or changed.
    pub written: Vec<Oid>,
    pub dropped: Vec<Dropped>,
}

pub struct Dropped {
    pub address: Address,
    /// The statement named it.
    pub is_original: bool,
    /// It went only because of `CASCADE`.
    pub is_normal: bool,
}

impl Catalog {
    /// Those of a database, in no particular order.
    pub fn event_triggers(&self, database: Oid) -> impl Iterator<Item = &Arc<EventTrigger>> {
        self.overloads(Space::EventTrigger, database, "").iter().filter_map(|&oid| match self.object(oid)? {
            Object::EventTrigger(trigger) => Some(trigger),
            _ => None,
        })
    }
}
