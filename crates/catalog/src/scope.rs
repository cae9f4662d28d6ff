//! Resolves names as a session sees them.

use std::sync::Arc;

use weft_parser::ast;
use weft_types::{Collation, Oid, SqlResult, Type, sql_error};

use crate::name::{Space, split_name};
use crate::system::PG_CATALOG;
use crate::{Catalog, DefinedCollation, Operator, Privileges, Relation, Routine, SUPERUSER_OID, Schema};

/// Where a session looks for names, and as whom.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub database: Oid,
    /// Schema names, with `$user` already replaced. Those that do not exist are skipped.
    pub search_path: Vec<String>,
    /// `current_user`.
    pub role: Oid,
    pub temp_schema: Option<Oid>,
}

impl Scope {
    /// The superuser's, with an empty search path. Stored text needs no more.
    pub fn of_system(database: Oid) -> Scope {
        Scope { database, search_path: Vec::new(), role: SUPERUSER_OID, temp_schema: None }
    }
}

impl Catalog {
    /// A schema by the name that a session gives it.
    pub fn schema_in(&self, scope: &Scope, name: &str) -> Option<&Arc<Schema>> {
        if name == "pg_temp" { self.schema_by_oid(scope.temp_schema?) } else { self.schema(scope.database, name) }
    }

    /// A schema that the session may look into.
    pub fn find_schema(&self, scope: &Scope, name: &str) -> SqlResult<Oid> {
        let missing = || sql_error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist");
        let schema = self.schema_in(scope, name).ok_or_else(missing)?;
        if self.may_use(scope, schema) { Ok(schema.oid) } else { Err(self.permission_denied(schema.oid)) }
    }

    fn may_use(&self, scope: &Scope, schema: &Schema) -> bool {
        schema.is_system()
            || scope.temp_schema == Some(schema.oid)
            || self.privileges(scope.role, schema.oid).0.contains(Privileges::USAGE)
    }

    /// The schemas of the search path that exist and may be used.
    pub fn path_schemas<'a>(&'a self, scope: &Scope) -> impl Iterator<Item = &'a Arc<Schema>> {
        let schemas = scope.search_path.iter().filter_map(|name| self.schema_in(scope, name));
        schemas.filter(|schema| self.may_use(scope, schema))
    }

    /// Where new objects go.
    pub fn current_schema(&self, scope: &Scope) -> Option<&Arc<Schema>> {
        self.path_schemas(scope).next()
    }

    /// In the order they are searched. Unless the path places them, the temporary schema and `pg_catalog` come first.
    pub fn search_schemas(&self, scope: &Scope) -> Vec<Oid> {
        let mut schemas: Vec<Oid> = self.path_schemas(scope).map(|schema| schema.oid).collect();
        for implicit in [PG_CATALOG].into_iter().chain(scope.temp_schema) {
            if !schemas.contains(&implicit) {
                schemas.insert(0, implicit);
            }
        }
        schemas
    }

    fn schemas_for(&self, scope: &Scope, schema: Option<&str>) -> Vec<Oid> {
        match schema {
            Some(name) => Vec::from_iter(self.schema_in(scope, name).map(|schema| schema.oid)),
            None => self.search_schemas(scope),
        }
    }

    pub fn find_relation(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Option<Relation> {
        self.schemas_for(scope, schema).into_iter().find_map(|schema| self.relation_in(schema, name))
    }

    /// A user's type or a row type, or as `_name` its array, with its schema.
    pub fn find_type(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Option<(Oid, Type)> {
        self.schemas_for(scope, schema).into_iter().find_map(|schema| {
            let named = |name| self.type_by_oid(self.type_in(schema, name)?);
            Some((schema, named(name).or_else(|| named(name.strip_prefix('_')?)?.array())?))
        })
    }

    /// In search order, without those that an earlier one of the same signature hides.
    pub fn find_routines(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Vec<&Arc<Routine>> {
        let all = self.find_overloads(scope, Space::Routine, schema, name).filter_map(|oid| self.routine(oid));
        unhidden(all, |earlier, later| earlier.input_types().eq(later.input_types()))
    }

    /// Like [`Catalog::find_routines`].
    pub fn find_operators(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Vec<&Arc<Operator>> {
        let all = self.find_overloads(scope, Space::Operator, schema, name).filter_map(|oid| self.operator(oid));
        unhidden(all, |earlier, later| (earlier.left, earlier.right) == (later.left, later.right))
    }

    fn find_overloads(
        &self,
        scope: &Scope,
        space: Space,
        schema: Option<&str>,
        name: &str,
    ) -> impl Iterator<Item = Oid> {
        // A temporary routine must be named with its schema, so that it cannot stand in for another.
        let is_searched = move |oid: &Oid| schema.is_some() || scope.temp_schema != Some(*oid);
        let schemas = self.schemas_for(scope, schema).into_iter().filter(is_searched);
        schemas.flat_map(move |schema| self.overloads(space, schema, name)).copied()
    }

    pub fn find_collation(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Option<&Arc<DefinedCollation>> {
        let mut schemas = self.schemas_for(scope, schema).into_iter();
        schemas.find_map(|schema| self.collation(self.named(Space::Collation, schema, name)?))
    }

    pub fn find_statistics_object(&self, scope: &Scope, schema: Option<&str>, name: &str) -> Option<Oid> {
        self.schemas_for(scope, schema).into_iter().find_map(|schema| self.named(Space::Statistics, schema, name))
    }

    /// A built-in collation or a user's, by the parts of its name.
    pub fn collation_named(&self, scope: &Scope, parts: &[&str]) -> SqlResult<Collation> {
        let (schema, name) = self.split_qualified(scope, parts)?;
        schema.map(|schema| self.find_schema(scope, schema)).transpose()?;
        let built_in = Collation::named(name).filter(|_| matches!(schema, None | Some("pg_catalog")));
        built_in.or_else(|| Some(self.find_collation(scope, schema, name)?.collation)).ok_or_else(|| {
            sql_error!(UNDEFINED_OBJECT, "collation \"{}\" for encoding \"UTF8\" does not exist", parts.join("."))
        })
    }

    /// The schema, if there is one, and the last part of a dotted name.
    pub fn split_qualified<'a>(&self, scope: &Scope, parts: &[&'a str]) -> SqlResult<(Option<&'a str>, &'a str)> {
        match *parts {
            [name] => Ok((None, name)),
            [schema, name] => Ok((Some(schema), name)),
            [database, schema, name] if self.is_current(scope, database) => Ok((Some(schema), name)),
            [_, _, _] => Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "cross-database references are not implemented: {}",
                parts.join(".")
            )),
            _ => Err(sql_error!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", parts.join("."))),
        }
    }

    fn is_current(&self, scope: &Scope, database: &str) -> bool {
        self.named(Space::Database, 0, database) == Some(scope.database)
    }

    /// Fails if the name reaches into another database.
    pub fn check_database(&self, scope: &Scope, name: &ast::RangeVar) -> SqlResult<()> {
        let ast::RangeVar { catalogname, schemaname, relname, .. } = name;
        if catalogname.is_empty() || self.is_current(scope, catalogname) {
            return Ok(());
        }
        let name = format!("{catalogname}.{schemaname}.{relname}");
        Err(sql_error!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: \"{name}\""))
    }

    pub fn resolve(&self, scope: &Scope, name: &ast::RangeVar) -> SqlResult<Relation> {
        self.check_database(scope, name)?;
        let schema = Some(name.schemaname.as_str()).filter(|schema| !schema.is_empty());
        if let Some(schema) = schema.and_then(|schema| self.schema_in(scope, schema)) {
            if schema.session.is_some() && scope.temp_schema != Some(schema.oid) {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions"));
            } else if !self.may_use(scope, schema) {
                return Err(self.permission_denied(schema.oid));
            }
        }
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

fn unhidden<T>(all: impl Iterator<Item = T>, hides: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut visible = Vec::new();
    for later in all {
        if !visible.iter().any(|earlier| hides(earlier, &later)) {
            visible.push(later);
        }
    }
    visible
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Meta, Object, Role, RowType, View, system};

    fn view(oid: Oid, schema: Oid, name: &str) -> (Oid, Option<Object>) {
        let (meta, persistence, query, columns, triggers, rules, options) = Default::default();
        let (name, row_type, rule_oid) = (name.into(), RowType { oid: oid + 100, array_oid: oid + 200 }, oid + 300);
        let view =
            View { oid, schema, name, meta, persistence, row_type, rule_oid, query, columns, triggers, rules, options };
        (oid, Some(view.into()))
    }

    fn catalog() -> (Catalog, Scope) {
        let mut catalog = Catalog::default();
        catalog.apply(&system::first_objects(None).map(|object| (object.oid(), Some(object))));
        let app =
            Schema { oid: 20, database: 5, name: "app".into(), meta: Meta::owned_by(SUPERUSER_OID), session: None };
        catalog.apply(&[(20, Some(app.into())), (30, Some(Role::new(30, "guest").into()))]);
        catalog.apply(&[view(21, 2200, "a"), view(22, 20, "a"), view(23, 2200, "B\"c")]);
        (catalog, Scope { search_path: ["gone", "app", "public"].map(String::from).into(), ..Scope::of_system(5) })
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
    fn a_schema_without_usage_is_passed_over() {
        let (catalog, scope) = catalog();
        let scope = Scope { role: 30, ..scope };
        assert_eq!(catalog.resolve_text(&scope, "a").unwrap().oid(), 21);
        assert_eq!(catalog.resolve_text(&scope, "app.a").unwrap_err().state.as_str(), "42501");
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
