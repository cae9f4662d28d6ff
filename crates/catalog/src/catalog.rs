//! A snapshot of all definitions, and the resolution of names in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weft_kv::Timestamp;
use weft_parser::ast;
use weft_types::{Oid, SqlResult, sql_error};

use crate::object::Name;
use crate::sharded_map::ShardedMap;
use crate::{Database, Object, Relation, Role, Schema, Sequence, Table, View, system};

/// Where a session looks for names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub database: Oid,
    /// Schema names, with `$user` already replaced. Those that do not exist are skipped.
    pub search_path: Vec<String>,
}

/// The definitions of the whole cluster at one moment.
#[derive(Clone)]
pub struct Catalog {
    pub(crate) version: Timestamp,
    stamp: u64,
    objects: ShardedMap<Oid, Object>,
    names: ShardedMap<Name, Oid>,
    index_tables: ShardedMap<Oid, Oid>,
}

impl Default for Catalog {
    /// Holds only what is built in.
    fn default() -> Catalog {
        let (objects, names, index_tables) = Default::default();
        let mut catalog = Catalog { version: 0, stamp: 0, objects, names, index_tables };
        catalog.apply(&system::schemas().map(|schema| (schema.oid(), Some(schema))));
        catalog
    }
}

macro_rules! lookup {
    ($($method:ident -> $kind:ident),*) => {$(
        pub fn $method(&self, oid: Oid) -> Option<&Arc<$kind>> {
            match self.objects.get(&oid) {
                Some(Object::$kind(definition)) => Some(definition),
                _ => None,
            }
        }
    )*};
}

impl Catalog {
    /// Differs between any two snapshots of this process that differ. A plan holds for as long as it is the same.
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    /// Replaces objects, or with `None` removes them.
    pub fn apply(&mut self, changes: &[(Oid, Option<Object>)]) {
        static STAMPS: AtomicU64 = AtomicU64::new(1);
        self.stamp = STAMPS.fetch_add(1, Ordering::Relaxed);
        // All old names go first, since one may pass from an object to another.
        for (oid, _) in changes {
            for (name, named) in self.objects.remove(oid).iter().flat_map(Object::names) {
                self.names.remove(&name);
                self.index_tables.remove(&named);
            }
        }
        for (oid, object) in changes {
            let Some(object) = object else { continue };
            for (name, named) in object.names() {
                self.names.insert(name, named);
                if named != *oid {
                    self.index_tables.insert(named, *oid);
                }
            }
            self.objects.insert(*oid, object.clone());
        }
    }

    pub(crate) fn object(&self, oid: Oid) -> Option<&Object> {
        self.objects.get(&oid)
    }

    pub fn contains(&self, oid: Oid) -> bool {
        self.object(oid).is_some()
    }

    /// In no particular order.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    lookup!(database_by_oid -> Database, role_by_oid -> Role, schema_by_oid -> Schema);
    lookup!(table -> Table, sequence -> Sequence, view -> View);

    fn named(&self, namespace: Oid, name: &str) -> Option<Oid> {
        self.names.get(&Name::new(namespace, name)).copied()
    }

    pub fn database(&self, name: &str) -> Option<&Arc<Database>> {
        self.database_by_oid(self.named(Name::DATABASES, name)?)
    }

    pub fn role(&self, name: &str) -> Option<&Arc<Role>> {
        self.role_by_oid(self.named(Name::ROLES, name)?)
    }

    pub fn schema(&self, database: Oid, name: &str) -> Option<&Arc<Schema>> {
        self.schema_by_oid(self.named(database, name).or_else(|| self.named(Name::SYSTEM_SCHEMAS, name))?)
    }

    pub fn schema_name(&self, schema: Oid) -> &str {
        self.schema_by_oid(schema).map_or("", |schema| &schema.name)
    }

    /// The first schema of the search path that exists, where new objects go.
    pub fn current_schema(&self, scope: &Scope) -> Option<&Arc<Schema>> {
        scope.search_path.iter().find_map(|name| self.schema(scope.database, name))
    }

    pub fn relation(&self, oid: Oid) -> Option<Relation> {
        match self.objects.get(&oid) {
            Some(Object::Table(table)) => Some(Relation::Table(table.clone())),
            Some(Object::Sequence(sequence)) => Some(Relation::Sequence(sequence.clone())),
            Some(Object::View(view)) => Some(Relation::View(view.clone())),
            Some(_) => None,
            None => match self.index_tables.get(&oid) {
                Some(&table) => Some(Relation::Index(self.table(table)?.clone(), oid)),
                None => system::VIEWS.iter().find(|view| view.oid == oid).map(Relation::System),
            },
        }
    }

    /// The tables, sequences and views that were created in a database, oldest first.
    pub fn relations(&self, database: Oid) -> Vec<Relation> {
        let is_inside = |schema| self.schema_by_oid(schema).is_some_and(|schema| schema.database == database);
        let inside = self.objects().map(Object::identity).filter(|&(_, namespace, _)| is_inside(namespace));
        let mut relations: Vec<_> = inside.filter_map(|(oid, ..)| self.relation(oid)).collect();
        relations.sort_by_key(Relation::oid);
        relations
    }

    pub fn relation_in(&self, schema: Oid, name: &str) -> Option<Relation> {
        match self.named(schema, name) {
            Some(oid) => self.relation(oid),
            None => system::VIEWS.iter().find(|view| view.schema == schema && view.name == name).map(Relation::System),
        }
    }

    pub fn find_relation(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Option<Relation> {
        let find_in = |schema: &str| self.relation_in(self.schema(scope.database, schema)?.oid, name);
        match schema {
            Some(schema) => find_in(schema),
            None => {
                // Unless the path places it, `pg_catalog` is searched first.
                let path = scope.search_path.iter().map(String::as_str);
                let implicit = Some("pg_catalog").filter(|implicit| path.clone().all(|schema| schema != *implicit));
                implicit.into_iter().chain(path).find_map(find_in)
            }
        }
    }

    /// Fails if the name reaches into another database.
    pub fn check_database(&self, scope: &Scope, name: &ast::RangeVar) -> SqlResult<()> {
        let ast::RangeVar { catalogname, schemaname, relname, .. } = name;
        if catalogname.is_empty() || self.named(Name::DATABASES, catalogname) == Some(scope.database) {
            return Ok(());
        }
        let name = format!("{catalogname}.{schemaname}.{relname}");
        Err(sql_error!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: \"{name}\""))
    }

    pub fn resolve(&self, scope: &Scope, name: &ast::RangeVar) -> SqlResult<Relation> {
        self.check_database(scope, name)?;
        let schema = Some(name.schemaname.as_str()).filter(|schema| !schema.is_empty());
        self.find_relation(scope, schema, &name.relname).ok_or_else(|| {
            let qualifier = schema.map(|schema| format!("{schema}.")).unwrap_or_default();
            sql_error!(UNDEFINED_TABLE, "relation \"{qualifier}{}\" does not exist", name.relname)
        })
    }

    /// Resolves a name that is written as `regclass` reads it, such as `public."Orders"`.
    pub fn resolve_text(&self, scope: &Scope, text: &str) -> SqlResult<Relation> {
        let mut parts = split_name(text).ok_or_else(|| sql_error!(INVALID_NAME, "invalid name syntax"))?;
        if parts.len() > 3 {
            return Err(sql_error!(SYNTAX_ERROR, "improper relation name (too many dotted names): {text}"));
        }
        let [relname, schemaname, catalogname] = [(); 3].map(|()| parts.pop().unwrap_or_default());
        self.resolve(scope, &ast::RangeVar { catalogname, schemaname, relname, ..Default::default() })
    }
}

fn split_name(mut text: &str) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    loop {
        text = text.trim_ascii_start();
        let mut part = String::new();
        if !text.starts_with('"') {
            let end = text.find(|c: char| c == '.' || c.is_ascii_whitespace()).unwrap_or(text.len());
            (part, text) = (text[..end].to_ascii_lowercase(), &text[end..]);
        } else {
            while let Some(quoted) = text.strip_prefix('"') {
                let (inside, rest) = quoted.split_once('"')?;
                part += inside;
                part += if rest.starts_with('"') { "\"" } else { "" };
                text = rest;
            }
        }
        parts.push(Some(part).filter(|part| !part.is_empty())?);
        match text.trim_ascii_start() {
            "" => return Some(parts),
            rest => text = rest.strip_prefix('.')?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(oid: Oid, schema: Oid, name: &str) -> (Oid, Option<Object>) {
        let (query, columns, depends_on, columns_used) = Default::default();
        (oid, Some(View { oid, schema, name: name.into(), query, columns, depends_on, columns_used }.into()))
    }

    fn catalog() -> (Catalog, Scope) {
        let mut catalog = Catalog::default();
        catalog.apply(&system::first_objects(None).map(|object| (object.oid(), Some(object))));
        catalog.apply(&[(20, Some(Schema { oid: 20, database: 5, name: "app".into() }.into()))]);
        catalog.apply(&[view(21, 2200, "a"), view(22, 20, "a"), view(23, 2200, "B\"c")]);
        (catalog, Scope { database: 5, search_path: ["gone", "app", "public"].map(String::from).into() })
    }

    #[test]
    fn names_resolve_along_the_search_path() {
        let (catalog, scope) = catalog();
        let resolve = |text| catalog.resolve_text(&scope, text).map(|found| found.oid()).map_err(|e| e.state);
        assert_eq!(["A", "postgres . public.a", "\"B\"\"c\""].map(resolve), [Ok(22), Ok(21), Ok(23)]);
        assert!(resolve("weft.nodes").is_ok());
        let states = ["nodes", "other.public.a", "a b", "a."].map(|text| resolve(text).unwrap_err());
        assert_eq!(states.each_ref().map(|state| state.as_str()), ["42P01", "0A000", "42602", "42602"]);
    }

    #[test]
    fn a_clone_changes_alone_and_names_may_swap() {
        let (before, scope) = catalog();
        let mut after = before.clone();
        after.apply(&[view(21, 2200, "B\"c"), view(23, 2200, "a"), (22, None)]);
        assert_eq!([&before, &after].map(|catalog| catalog.resolve_text(&scope, "a").unwrap().oid()), [22, 23]);
        assert_ne!(before.stamp(), after.stamp());
    }
}
