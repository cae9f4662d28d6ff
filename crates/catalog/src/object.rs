use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::StorageId;
use weft_types::{Oid, Type};

use crate::name::{Name, Space};
use crate::{
    Acl, AclKind, Cast, Column, Constraint, DefinedCollation, DefinedType, Domain, EventTrigger, Operator, Persistence,
    Role, Routine, RoutineKind, RowType, Rule, StatisticsObject, StoredSql, Table, TableKind, Trigger,
};

/// What objects of every kind have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub owner: Oid,
    /// `None` stands for [`AclKind::default_acl`].
    pub acl: Option<Acl>,
    pub comment: Option<String>,
    /// The extension that it is dropped with.
    pub extension: Option<Oid>,
}

impl Meta {
    pub fn owned_by(owner: Oid) -> Meta {
        Meta { owner, ..Meta::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub oid: Oid,
    pub name: String,
    pub meta: Meta,
    /// -1 for no limit.
    pub connection_limit: i32,
    pub allows_connections: bool,
    pub is_template: bool,
    /// The defaults of its sessions.
    pub settings: Vec<(String, String)>,
}

impl Database {
    pub fn new(oid: Oid, name: &str, owner: Oid) -> Database {
        let (name, meta, settings) = (name.into(), Meta::owned_by(owner), Vec::new());
        Database { oid, name, meta, connection_limit: -1, allows_connections: true, is_template: false, settings }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub oid: Oid,
    pub database: Oid,
    pub name: String,
    pub meta: Meta,
    /// Set if it holds a session's temporary objects.
    pub session: Option<SessionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionId {
    pub node: u64,
    /// Unique in the cluster.
    pub process: i32,
}

impl SessionId {
    pub fn schema_name(self) -> String {
        format!("pg_temp_{}", self.process)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub persistence: Persistence,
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
    /// Whether it gives its counter with the bits reversed, all but the sign.
    pub is_bit_reversed: bool,
    /// The table and slot that it is dropped with.
    pub owned_by: Option<(Oid, usize)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub persistence: Persistence,
    pub row_type: RowType,
    /// The OID of its `pg_rewrite` row.
    pub rule_oid: Oid,
    pub query: StoredSql,
    /// All are visible. They may have defaults, privileges and comments.
    pub columns: Vec<Column>,
    pub triggers: Vec<Trigger>,
    pub rules: Vec<Rule>,
    /// `check_option` (`local` or `cascaded`), `security_barrier` and `security_invoker`.
    pub options: Vec<(String, String)>,
}

impl View {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|option| option.0 == name).map(|option| option.1.as_str())
    }

    /// The role whose privileges its query needs, when the session's role is `invoker`.
    pub fn query_role(&self, invoker: Oid) -> Oid {
        let is_invoker = self.option("security_invoker").and_then(weft_types::parse_bool) == Some(true);
        if is_invoker { invoker } else { self.meta.owner }
    }
}

/// An extension that is part of the program. Creating it only makes its types and functions visible in a schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extension {
    pub oid: Oid,
    pub database: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub version: String,
}

macro_rules! objects {
    ($($kind:ident),*) => {
        /// What one catalog row holds. A relation's indexes, constraints, triggers, rules and policies are part of it.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Object {
            $($kind(Arc<$kind>)),*
        }

        impl Object {
            pub fn oid(&self) -> Oid {
                match self { $(Object::$kind(definition) => definition.oid),* }
            }

            pub fn meta(&self) -> &Meta {
                match self { $(Object::$kind(definition) => &definition.meta),* }
            }

            pub fn meta_mut(&mut self) -> &mut Meta {
                match self { $(Object::$kind(definition) => &mut Arc::make_mut(definition).meta),* }
            }
        }

        $(impl From<$kind> for Object {
            fn from(definition: $kind) -> Object {
                Object::$kind(Arc::new(definition))
            }
        })*
    };
}

objects!(
    Database,
    Role,
    Schema,
    Table,
    Sequence,
    View,
    DefinedType,
    Routine,
    Operator,
    Cast,
    DefinedCollation,
    Extension,
    StatisticsObject,
    EventTrigger
);

/// Evaluates `$body` for an object that has a name in a schema, and `$otherwise` for the rest.
macro_rules! in_schema {
    ($object:expr, $definition:ident => $body:expr, $otherwise:expr) => {
        match $object {
            Object::Table($definition) => $body,
            Object::Sequence($definition) => $body,
            Object::View($definition) => $body,
            Object::DefinedType($definition) => $body,
            Object::Routine($definition) => $body,
            Object::Operator($definition) => $body,
            Object::DefinedCollation($definition) => $body,
            Object::Extension($definition) => $body,
            Object::StatisticsObject($definition) => $body,
            Object::Database(_) | Object::Role(_) | Object::Schema(_) | Object::Cast(_) | Object::EventTrigger(_) => {
                $otherwise
            }
        }
    };
}

impl Object {
    /// Empty for a cast.
    pub fn name(&self) -> &str {
        match self {
            Object::Database(database) => &database.name,
            Object::Role(role) => &role.name,
            Object::Schema(schema) => &schema.name,
            Object::EventTrigger(trigger) => &trigger.name,
            _ => in_schema!(self, definition => &definition.name, ""),
        }
    }

    pub fn schema(&self) -> Option<Oid> {
        in_schema!(self, definition => Some(definition.schema), None)
    }

    /// For an object in a schema, its schema and name.
    pub fn place_mut(&mut self) -> Option<(&mut Oid, &mut String)> {
        in_schema!(self, definition => {
            let definition = Arc::make_mut(definition);
            Some((&mut definition.schema, &mut definition.name))
        }, None)
    }

    /// What messages call it.
    pub fn kind(&self) -> &'static str {
        match self {
            Object::Database(_) => "database",
            Object::Role(_) => "role",
            Object::Schema(_) => "schema",
            Object::Table(table) => table.kind_name(),
            Object::Sequence(_) => "sequence",
            Object::View(_) => "view",
            Object::DefinedType(_) => "type",
            Object::Routine(routine) => match routine.kind {
                RoutineKind::Function => "function",
                RoutineKind::Procedure => "procedure",
                RoutineKind::Aggregate(_) => "aggregate",
            },
            Object::Operator(_) => "operator",
            Object::Cast(_) => "cast",
            Object::EventTrigger(_) => "event trigger",
            Object::DefinedCollation(_) => "collation",
            Object::Extension(_) => "extension",
            Object::StatisticsObject(_) => "statistics object",
        }
    }

    pub fn acl_kind(&self) -> Option<AclKind> {
        Some(match self {
            Object::Database(_) => AclKind::Database,
            Object::Schema(_) => AclKind::Schema,
            Object::Table(table) if table.kind == TableKind::Composite => AclKind::Type,
            Object::Table(_) | Object::View(_) => AclKind::Table,
            Object::Sequence(_) => AclKind::Sequence,
            Object::DefinedType(_) => AclKind::Type,
            Object::Routine(_) => AclKind::Routine,
            _ => return None,
        })
    }

    /// By slot. Empty unless it is a table or a view.
    pub fn columns(&self) -> &[Column] {
        match self {
            Object::Table(table) => &table.columns,
            Object::View(view) => &view.columns,
            _ => &[],
        }
    }

    pub fn columns_mut(&mut self) -> &mut [Column] {
        match self {
            Object::Table(table) => &mut Arc::make_mut(table).columns,
            Object::View(view) => &mut Arc::make_mut(view).columns,
            _ => &mut [],
        }
    }

    pub fn triggers(&self) -> &[Trigger] {
        match self {
            Object::Table(table) => &table.triggers,
            Object::View(view) => &view.triggers,
            _ => &[],
        }
    }

    pub fn triggers_mut(&mut self) -> Option<&mut Vec<Trigger>> {
        match self {
            Object::Table(table) => Some(&mut Arc::make_mut(table).triggers),
            Object::View(view) => Some(&mut Arc::make_mut(view).triggers),
            _ => None,
        }
    }

    pub fn rules(&self) -> &[Rule] {
        match self {
            Object::Table(table) => &table.rules,
            Object::View(view) => &view.rules,
            _ => &[],
        }
    }

    pub fn rules_mut(&mut self) -> Option<&mut Vec<Rule>> {
        match self {
            Object::Table(table) => Some(&mut Arc::make_mut(table).rules),
            Object::View(view) => Some(&mut Arc::make_mut(view).rules),
            _ => None,
        }
    }

    /// A table's or a domain's.
    pub fn constraints(&self) -> Vec<&Constraint> {
        match self {
            Object::Table(table) => table.constraints().collect(),
            Object::DefinedType(ty) => ty.domain().into_iter().flat_map(Domain::constraints).collect(),
            _ => Vec::new(),
        }
    }

    pub fn constraints_mut(&mut self) -> Vec<&mut Constraint> {
        match self {
            Object::Table(table) => Arc::make_mut(table).constraints_mut().collect(),
            Object::DefinedType(ty) => {
                Arc::make_mut(ty).domain_mut().into_iter().flat_map(Domain::constraints_mut).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The OIDs of the type that it is or has, and of that type's array.
    pub fn type_oids(&self) -> Option<(Oid, Oid)> {
        match self {
            Object::Table(table) => Some((table.row_type.oid, table.row_type.array_oid)),
            Object::View(view) => Some((view.row_type.oid, view.row_type.array_oid)),
            Object::DefinedType(ty) => Some((ty.oid, ty.array_oid)),
            _ => None,
        }
    }

    /// The names that it takes, each with the OID it stands for.
    pub(crate) fn names(&self) -> Vec<(Name, Oid)> {
        let (oid, text, schema) = (self.oid(), self.name(), self.schema().unwrap_or_default());
        let own = match self {
            Object::Database(_) => Name::new(Space::Database, 0, text),
            Object::Role(_) => Name::new(Space::Role, 0, text),
            Object::Schema(schema) => Name::new(Space::Schema, schema.database, text),
            Object::Table(_) | Object::Sequence(_) | Object::View(_) => Name::new(Space::Relation, schema, text),
            Object::DefinedType(_) => Name::new(Space::Type, schema, text),
            Object::Routine(routine) => Name::overload(Space::Routine, schema, text, routine.input_types()),
            Object::Operator(operator) => {
                Name::overload(Space::Operator, schema, text, operator.left.into_iter().chain([operator.right]))
            }
            Object::Cast(cast) => Name::overload(Space::Cast, cast.database, "", [cast.source, cast.target]),
            Object::DefinedCollation(_) => Name::new(Space::Collation, schema, text),
            Object::StatisticsObject(_) => Name::new(Space::Statistics, schema, text),
            Object::EventTrigger(trigger) => Name::new(Space::EventTrigger, trigger.database, text),
            Object::Extension(extension) => Name::new(Space::Extension, extension.database, text),
        };
        let mut names = vec![(own, oid)];
        if let Some((row_type, _)) = self.type_oids().filter(|(ty, _)| *ty != oid) {
            names.push((Name::new(Space::Type, schema, text), row_type));
        }
        if let Object::DefinedType(ty) = self {
            names.extend(
                ty.range().map(|range| (Name::new(Space::Type, schema, &range.multirange_name), range.multirange.oid)),
            );
        }
        if let Object::Table(table) = self {
            names.extend(
                table.named_indexes().map(|index| (Name::new(Space::Relation, schema, &index.name), index.oid)),
            );
        }
        names
    }
}

impl Table {
    /// What messages call it.
    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            TableKind::Plain | TableKind::Partitioned(_) => "table",
            TableKind::Materialized { .. } => "materialized view",
            TableKind::Composite => "composite type",
        }
    }
}
