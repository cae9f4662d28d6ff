//! The schemas and views that every database has, and the objects of a new cluster.

use std::sync::LazyLock;

use weft_types::{Oid, Type};

use crate::object::Name;
use crate::{Database, Object, Role, Schema};

pub const SUPERUSER: &str = "postgres";
/// It owns every object.
pub const SUPERUSER_OID: Oid = 10;

const PG_CATALOG: Oid = 11;
const WEFT: Oid = 15000;
const INFORMATION_SCHEMA: Oid = 15001;

/// A relation whose rows are computed when it is read.
#[derive(Debug)]
pub struct SystemView {
    pub table: SystemTable,
    pub oid: Oid,
    pub schema: Oid,
    pub name: &'static str,
    pub columns: Vec<(&'static str, Type)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemTable {
    Nodes,
    Splits,
    Class,
    Namespace,
    Database,
    Roles,
}

macro_rules! system_views {
    ($($table:ident = $oid:literal, $schema:ident.$name:ident { $($column:ident: $ty:expr),* $(,)? })*) => {
        vec![$(SystemView {
            table: SystemTable::$table,
            oid: $oid,
            schema: $schema,
            name: stringify!($name),
            columns: vec![$((stringify!($column), $ty)),*],
        }),*]
    };
}

pub(crate) static VIEWS: LazyLock<Vec<SystemView>> = LazyLock::new(|| {
    use Type::{Bool, Char, Float8, Int2, Int8, Name, Oid, Text};
    let node_ids = Int8.array().expect("bigint has an array type");
    system_views! {
        Nodes = 15010, WEFT.nodes {
            node_id: Int8, zone: Text, sql_address: Text, peer_address: Text, is_live: Bool, replicas: Int8,
            leaders: Int8,
        }
        Splits = 15011, WEFT.splits {
            split_id: Int8, table_name: Text, index_name: Text, start_key: Text, end_key: Text, leader_node: Int8,
            replica_nodes: node_ids, size_bytes: Int8, reads_per_second: Float8, writes_per_second: Float8,
            schema_name: Text,
        }
        Class = 1259, PG_CATALOG.pg_class {
            oid: Oid, relname: Name, relnamespace: Oid, relowner: Oid, relhasindex: Bool, relpersistence: Char,
            relkind: Char, relnatts: Int2, relchecks: Int2, relispartition: Bool,
        }
        Namespace = 2615, PG_CATALOG.pg_namespace { oid: Oid, nspname: Name, nspowner: Oid }
        Database = 1262, PG_CATALOG.pg_database { oid: Oid, datname: Name, datdba: Oid }
        Roles = 12000, PG_CATALOG.pg_roles { oid: Oid, rolname: Name, rolsuper: Bool }
    }
});

impl SystemView {
    pub fn all() -> &'static [SystemView] {
        &VIEWS
    }
}

/// These are part of the program, and never stored.
pub(crate) fn schemas() -> [Object; 3] {
    [(PG_CATALOG, "pg_catalog"), (WEFT, "weft"), (INFORMATION_SCHEMA, "information_schema")]
        .map(|(oid, name)| Schema { oid, database: Name::SYSTEM_SCHEMAS, name: name.into() }.into())
}

impl Schema {
    pub fn is_system(&self) -> bool {
        self.database == Name::SYSTEM_SCHEMAS
    }
}

/// With the OIDs that they have in PostgreSQL.
pub(crate) fn first_objects(scram_verifier: Option<String>) -> [Object; 3] {
    [
        Role { oid: SUPERUSER_OID, name: SUPERUSER.into(), is_superuser: true, scram_verifier }.into(),
        Database { oid: 5, name: "postgres".into() }.into(),
        Schema { oid: 2200, database: 5, name: "public".into() }.into(),
    ]
}
