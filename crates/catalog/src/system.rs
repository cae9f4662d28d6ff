//! The schemas and views that every database has, and the objects of a new cluster.

use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock};

use foldhash::HashMap;
use weft_types::{Oid, SqlResult, Style, Type, Value};

use crate::{AclKind, Database, Grant, Membership, Meta, Object, PUBLIC, Privileges, Role, Schema};

pub const SUPERUSER: &str = "postgres";
pub const SUPERUSER_OID: Oid = 10;

pub const PG_CATALOG: Oid = 11;
pub const WEFT: Oid = 15000;
pub const INFORMATION_SCHEMA: Oid = 15001;

/// A relation whose rows are computed when it is read.
#[derive(Debug)]
pub struct SystemView {
    pub table: SystemTable,
    pub oid: Oid,
    pub schema: Oid,
    pub name: &'static str,
    pub columns: Vec<(&'static str, Type)>,
    /// The slots that are never NULL.
    pub not_null: Vec<usize>,
    /// Whether PostgreSQL has it as a table.
    pub is_catalog: bool,
    /// Whether only superusers and members of `pg_read_all_stats` may read it.
    pub is_restricted: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum SystemTable {
    Nodes,
    Splits,
    Health,
    Hotspots,
    Decisions,
    Heat,
    Troubles,
    ClusterSettings,
    /// One that a layer above has installed.
    Provided(for<'a> fn(&'static SystemView, &'a Style) -> Pending<'a>),
}

pub type Pending<'a> = Pin<Box<dyn Future<Output = SqlResult<Arc<SystemRows>>> + Send + 'a>>;

/// The rows of a system relation. A column is indexed when it is first searched.
pub struct SystemRows {
    values: Vec<Value>,
    indexes: Vec<OnceLock<HashMap<Value, Vec<usize>>>>,
}

impl SystemRows {
    pub fn new(width: usize, values: Vec<Value>) -> SystemRows {
        SystemRows { values, indexes: (0..width).map(|_| OnceLock::new()).collect() }
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.indexes.len()
    }

    pub fn row(&self, position: usize) -> &[Value] {
        &self.values[position * self.indexes.len()..][..self.indexes.len()]
    }

    /// The positions of the rows that have `value` in `slot`.
    pub fn find(&self, slot: usize, value: &Value) -> &[usize] {
        let index = self.indexes[slot].get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::default();
            (0..self.count())
                .for_each(|position| index.entry(self.row(position)[slot].clone()).or_default().push(position));
            index
        });
        index.get(value).filter(|_| !value.is_null()).map_or(&[], Vec::as_slice)
    }
}

macro_rules! system_views {
    ($($table:ident = $oid:literal, $schema:ident.$name:ident { $($column:ident: $ty:expr),* $(,)? })*) => {
        vec![$(SystemView {
            table: SystemTable::$table,
            oid: $oid,
            schema: $schema,
            name: stringify!($name),
            is_restricted: true,
            not_null: Vec::new(),
            is_catalog: false,
            columns: vec![$((stringify!($column), $ty)),*],
        }),*]
    };
}

static INSTALLED: OnceLock<fn() -> Vec<SystemView>> = OnceLock::new();

pub(crate) static VIEWS: LazyLock<Vec<SystemView>> = LazyLock::new(|| {
    use Type::{Bool, Float8, Int8, Text, TimestampTz};
    let node_ids = Int8.array().expect("bigint has an array type");
    let mut views = system_views! {
        Nodes = 15010, WEFT.nodes {
            node_id: Int8, zone: Text, sql_address: Text, peer_address: Text, is_live: Bool, replicas: Int8,
            leaders: Int8, is_leaving: Bool, size_bytes: Int8, reads_per_second: Float8, writes_per_second: Float8,
        }
        Splits = 15011, WEFT.splits {
            split_id: Int8, table_name: Text, index_name: Text, start_key: Text, end_key: Text, leader_node: Int8,
            replica_nodes: node_ids, size_bytes: Int8, reads_per_second: Float8, writes_per_second: Float8,
            schema_name: Text, is_pinned: Bool,
        }
        Health = 15012, WEFT.health {
            nodes: Int8, nodes_down: Int8, splits: Int8, without_leader: Int8, under_replicated: Int8,
        }
        Hotspots = 15013, WEFT.hotspots {
            split_id: Int8, table_name: Text, index_name: Text, cause: Text, advice: Text, load_share: Float8,
            schema_name: Text,
        }
        Decisions = 15014, WEFT.decisions { decided_at: TimestampTz, split_id: Int8, action: Text, reason: Text }
        Heat = 15020, WEFT.heat {
            sampled_at: TimestampTz, schema_name: Text, table_name: Text, index_name: Text, band: Int8, start_key: Text,
            requests_per_second: Float8,
        }
        Troubles = 15022, WEFT.troubles { node_id: Int8, trouble: Text }
        ClusterSettings = 15015, WEFT.settings { name: Text, setting: Text, description: Text }
    };
    views.extend(INSTALLED.get().into_iter().flat_map(|installed| installed()));
    views
});

impl SystemView {
    /// Adds the relations of a layer above this one. Must come before any catalog is read.
    pub fn install(views: fn() -> Vec<SystemView>) {
        INSTALLED.get_or_init(|| views);
    }

    pub fn all() -> &'static [SystemView] {
        &VIEWS
    }
}

pub(crate) const READ_ALL_DATA: Oid = 6181;
pub(crate) const WRITE_ALL_DATA: Oid = 6182;
pub(crate) const MAINTAIN: Oid = 6337;
pub const READ_ALL_STATS: Oid = 3375;
pub const SIGNAL_BACKEND: Oid = 4200;
/// Stands for the owner of the database that an object is in.
pub const DATABASE_OWNER: Oid = 6171;
/// Every role may read every setting, so it gives nothing more.
const READ_ALL_SETTINGS: Oid = 3374;
const MONITOR: Oid = 3373;

/// These are part of the program, and never stored.
pub(crate) fn built_in() -> impl Iterator<Item = Object> {
    let schemas = [(PG_CATALOG, "pg_catalog"), (WEFT, "weft"), (INFORMATION_SCHEMA, "information_schema")];
    let roles = [
        (READ_ALL_DATA, "pg_read_all_data"),
        (WRITE_ALL_DATA, "pg_write_all_data"),
        (MAINTAIN, "pg_maintain"),
        (READ_ALL_SETTINGS, "pg_read_all_settings"),
        (READ_ALL_STATS, "pg_read_all_stats"),
        (SIGNAL_BACKEND, "pg_signal_backend"),
        (DATABASE_OWNER, "pg_database_owner"),
        (MONITOR, "pg_monitor"),
    ];
    let roles = roles.map(|(oid, name)| {
        let member = |(oid, role)| Membership {
            oid,
            role,
            grantor: SUPERUSER_OID,
            can_admin: false,
            inherits: true,
            can_set: true,
        };
        let memberships = [(10225, READ_ALL_SETTINGS), (10226, READ_ALL_STATS)].map(member);
        Role { memberships: memberships.into_iter().filter(|_| oid == MONITOR).collect(), ..Role::new(oid, name) }
            .into()
    });
    schemas.into_iter().map(|(oid, name)| Schema::open_to_all(oid, 0, name, SUPERUSER_OID).into()).chain(roles)
}

impl Schema {
    /// Whether every database has it.
    pub fn is_system(&self) -> bool {
        self.database == 0
    }

    /// The schema that a new database starts with. Only the database's owner may create objects in it.
    pub fn public(oid: Oid, database: Oid) -> Schema {
        let mut schema = Schema::open_to_all(oid, database, "public", DATABASE_OWNER);
        schema.meta.comment = Some("standard public schema".into());
        schema
    }

    fn open_to_all(oid: Oid, database: Oid, name: &str, owner: Oid) -> Schema {
        let mut acl = AclKind::Schema.default_acl(owner);
        acl.grant(Grant::new(PUBLIC, owner, Privileges::USAGE));
        Schema {
            oid,
            database,
            name: name.into(),
            meta: Meta { acl: Some(acl), ..Meta::owned_by(owner) },
            session: None,
        }
    }
}

/// With the OIDs that they have in PostgreSQL.
pub(crate) fn first_objects(scram_verifier: Option<String>) -> [Object; 3] {
    let superuser = Role {
        is_superuser: true,
        can_create_roles: true,
        can_create_databases: true,
        can_login: true,
        can_replicate: true,
        bypasses_row_security: true,
        scram_verifier,
        ..Role::new(SUPERUSER_OID, SUPERUSER)
    };
    [superuser.into(), Database::new(5, "postgres", SUPERUSER_OID).into(), Schema::public(2200, 5).into()]
}
