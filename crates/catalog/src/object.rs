use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::StorageId;
use weft_types::{Oid, Type, Typmod};

use crate::{SystemView, Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub oid: Oid,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub oid: Oid,
    pub database: Oid,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub oid: Oid,
    pub name: String,
    pub is_superuser: bool,
    /// In PostgreSQL's format, `SCRAM-SHA-256$iterations:salt$stored key:server key`.
    pub scram_verifier: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    /// Holds the counter. Altering the sequence takes a new one, so that a rollback brings the old counter back.
    pub storage: StorageId,
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycle: bool,
    /// The least number of values that a node reserves at a time.
    pub cache: i64,
    /// The table and slot that it is dropped with.
    pub owner: Option<(Oid, usize)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    /// SQL text, in which every relation has its schema.
    pub query: String,
    pub columns: Vec<(String, Type, Typmod)>,
    /// The relations that `query` names.
    pub depends_on: Vec<Oid>,
    /// The tables and slots of the columns that `query` names.
    pub columns_used: Vec<(Oid, usize)>,
}

/// What one catalog row holds. A table's indexes and constraints are part of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Database(Arc<Database>),
    Role(Arc<Role>),
    Schema(Arc<Schema>),
    Table(Arc<Table>),
    Sequence(Arc<Sequence>),
    View(Arc<View>),
}

/// A name within its namespace: a schema for relations, a database for schemas, or one of the constants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    pub namespace: Oid,
    pub text: String,
}

impl Name {
    pub const DATABASES: Oid = 1;
    pub const ROLES: Oid = 2;
    /// The namespace of the schemas that every database has.
    pub const SYSTEM_SCHEMAS: Oid = 3;

    pub fn new(namespace: Oid, text: &str) -> Name {
        Name { namespace, text: text.into() }
    }
}

impl Object {
    pub fn oid(&self) -> Oid {
        self.identity().0
    }

    /// Its OID, namespace and name.
    pub(crate) fn identity(&self) -> (Oid, Oid, &str) {
        match self {
            Object::Database(database) => (database.oid, Name::DATABASES, &database.name),
            Object::Role(role) => (role.oid, Name::ROLES, &role.name),
            Object::Schema(schema) => (schema.oid, schema.database, &schema.name),
            Object::Table(table) => (table.oid, table.schema, &table.name),
            Object::Sequence(sequence) => (sequence.oid, sequence.schema, &sequence.name),
            Object::View(view) => (view.oid, view.schema, &view.name),
        }
    }

    /// Its own name and those of its indexes, each with the OID it stands for.
    pub(crate) fn names(&self) -> Vec<(Name, Oid)> {
        let (oid, namespace, text) = self.identity();
        let mut names = vec![(Name::new(namespace, text), oid)];
        if let Object::Table(table) = self {
            names.extend(table.named_indexes().map(|index| (Name::new(namespace, &index.name), index.oid)));
        }
        names
    }
}

macro_rules! object_from {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Object {
            fn from(definition: $kind) -> Object {
                Object::$kind(Arc::new(definition))
            }
        }
    )*};
}

object_from!(Database, Role, Schema, Table, Sequence, View);

/// Anything that has a name in a schema.
#[derive(Clone, Debug)]
pub enum Relation {
    Table(Arc<Table>),
    /// The table, and the index's OID.
    Index(Arc<Table>, Oid),
    Sequence(Arc<Sequence>),
    View(Arc<View>),
    System(&'static SystemView),
}

impl Relation {
    fn identity(&self) -> (Oid, Oid, &str) {
        match self {
            Relation::Table(table) => (table.oid, table.schema, &table.name),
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

    /// What messages call it.
    pub fn kind(&self) -> &'static str {
        match self {
            Relation::Table(_) => "table",
            Relation::Index(..) => "index",
            Relation::Sequence(_) => "sequence",
            Relation::View(_) | Relation::System(_) => "view",
        }
    }
}
