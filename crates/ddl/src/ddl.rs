//! The state of one running statement, and the look-ups and locks that all statements share.

use std::sync::Arc;

use weft_catalog::{Catalog, CatalogStore, Editor, Relation, Scope, Table, txn_error};
use weft_exec::{Engine, Expression, ExpressionKind, Request};
use weft_parser::ast::{self, ObjectType};
use weft_txn::{Access, Recall, Statement};
use weft_types::{Notice, Oid, SqlError, SqlResult, SqlState, Type, Typmod, sql_error};

pub(crate) struct Ddl<'a> {
    pub statement: &'a Statement,
    pub store: &'a CatalogStore,
    pub scope: &'a Scope,
    pub engine: &'a Engine,
    pub functions: &'a weft_functions::Context,
    /// What other transactions can see.
    pub committed: Arc<Catalog>,
    pub editor: Editor,
    pub notices: Vec<Notice>,
    /// The table that this statement is creating, which has no rows to check or move.
    pub empty_table: Option<Oid>,
}

/// The nodes of one kind in a list.
macro_rules! nodes {
    ($list:expr, $kind:ident) => {
        $list.iter().filter_map(|node: &weft_parser::ast::Node| match &node.node {
            Some(weft_parser::NodeEnum::$kind(inner)) => Some(inner),
            _ => None,
        })
    };
}
pub(crate) use nodes;

/// A part of a statement that the grammar always fills in.
pub(crate) fn required<T>(part: &Option<T>) -> SqlResult<&T> {
    part.as_ref().ok_or_else(|| SqlError::internal("the parse tree is incomplete"))
}

/// Fails for the first feature that is used.
pub(crate) fn refuse<const N: usize>(features: [(bool, &str); N]) -> SqlResult<()> {
    features.iter().find(|(is_used, _)| *is_used).map_or(Ok(()), |(_, feature)| Err(SqlError::unsupported(feature)))
}

pub(crate) fn kind_name(kind: ObjectType) -> &'static str {
    match kind {
        ObjectType::ObjectIndex => "index",
        ObjectType::ObjectSequence => "sequence",
        ObjectType::ObjectView => "view",
        _ => "table",
    }
}

pub(crate) fn with_article(kind: &str) -> String {
    format!("{} {kind}", if kind == "index" { "an" } else { "a" })
}

pub(crate) fn wrong_kind(relation: &Relation, kind: &str) -> SqlError {
    match relation {
        Relation::System(view) => {
            sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", view.name)
        }
        _ => sql_error!(WRONG_OBJECT_TYPE, "\"{}\" is not {}", relation.name(), with_article(kind)),
    }
}

pub(crate) fn column_slot(table: &Table, name: &str) -> SqlResult<usize> {
    let missing = || sql_error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name);
    table.column(name).map(|(slot, _)| slot).ok_or_else(missing)
}

impl Ddl<'_> {
    pub fn catalog(&self) -> &Arc<Catalog> {
        self.editor.catalog()
    }

    pub fn notice(&mut self, message: String) {
        self.notices.push(Notice::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    /// Under `IF NOT EXISTS` or `IF EXISTS` the error is only a notice.
    pub fn skip_or_fail(&mut self, may_skip: bool, error: SqlError) -> SqlResult<()> {
        if !may_skip {
            return Err(error);
        }
        let state =
            if error.message.ends_with("already exists") { error.state } else { SqlState::SUCCESSFUL_COMPLETION };
        self.notices.push(Notice::new(state, format!("{}, skipping", error.message)));
        Ok(())
    }

    /// The current definition of a table that is known to exist.
    pub fn table(&self, oid: Oid) -> SqlResult<Arc<Table>> {
        self.catalog()
            .table(oid)
            .cloned()
            .ok_or_else(|| SqlError::internal(format!("table {oid} is not in the catalog")))
    }

    /// A copy of it to change.
    pub fn table_copy(&self, oid: Oid) -> SqlResult<Table> {
        self.table(oid).map(Arc::unwrap_or_clone)
    }

    pub fn schema_named(&self, name: &str) -> SqlResult<Oid> {
        let schema = self.catalog().schema(self.scope.database, name).map(|schema| schema.oid);
        schema.ok_or_else(|| sql_error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
    }

    pub fn resolve(&self, name: &ast::RangeVar) -> SqlResult<Relation> {
        if !name.schemaname.is_empty() {
            self.schema_named(&name.schemaname)?;
        }
        self.catalog().resolve(self.scope, name)
    }

    /// `None`, after a notice, if it is missing and may be.
    pub fn resolve_if_exists(&mut self, name: &ast::RangeVar, may_be_missing: bool) -> SqlResult<Option<Relation>> {
        match self.resolve(name) {
            Err(error) if error.state != SqlState::FEATURE_NOT_SUPPORTED => {
                self.skip_or_fail(may_be_missing, error).map(|()| None)
            }
            found => found.map(Some),
        }
    }

    pub fn resolve_table(&self, name: &ast::RangeVar) -> SqlResult<Arc<Table>> {
        match self.resolve(name)? {
            Relation::Table(table) => Ok(table),
            other => Err(wrong_kind(&other, "table")),
        }
    }

    /// Takes the DDL lock. An object that no other transaction can see needs none.
    pub async fn lock(&self, oid: Oid, recall: Recall) -> SqlResult<()> {
        if !self.committed.contains(oid) {
            return Ok(());
        }
        self.statement.recall_object(oid, recall).await.map_err(txn_error)
    }

    /// Locks the relation, or for an index its table.
    pub async fn lock_relation(&self, relation: &Relation, recall: Recall) -> SqlResult<()> {
        match relation {
            Relation::System(_) => Err(wrong_kind(relation, "table")),
            Relation::Index(table, _) => self.lock(table.oid, recall).await,
            _ => self.lock(relation.oid(), recall).await,
        }
    }

    /// Keeps objects from being dropped or altered until the transaction ends.
    pub async fn rely_on(&self, oids: &[Oid]) -> SqlResult<()> {
        let objects: Vec<_> = oids.iter().map(|&oid| (oid, Access::Read)).collect();
        self.statement.use_objects(&objects).await.map_err(txn_error)
    }

    /// The schema that a new relation of this name goes into.
    pub async fn creation_schema(&self, name: &ast::RangeVar) -> SqlResult<Oid> {
        self.catalog().check_database(self.scope, name)?;
        refuse([(name.relpersistence == "t" || name.schemaname == "pg_temp", "a temporary relation")])?;
        let oid = match name.schemaname.as_str() {
            "" => self.catalog().current_schema(self.scope).map(|schema| schema.oid).ok_or_else(|| {
                sql_error!(INVALID_SCHEMA_NAME, "no schema has been selected to create in").at(name.location)
            })?,
            schema => self.schema_named(schema).map_err(|error| error.at(name.location))?,
        };
        if let Some(schema) = self.catalog().schema_by_oid(oid).filter(|schema| schema.is_system()) {
            return Err(sql_error!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied to create \"{}.{}\"",
                schema.name,
                name.relname
            )
            .detail("System catalog modifications are currently disallowed."));
        }
        self.rely_on(&[oid]).await.map(|()| oid)
    }

    pub fn check_name_is_free(&self, schema: Oid, name: &str) -> SqlResult<()> {
        match self.catalog().relation_in(schema, name) {
            Some(_) => Err(sql_error!(DUPLICATE_TABLE, "relation \"{name}\" already exists")),
            None => Ok(()),
        }
    }

    /// The schema for a new relation, or `None` after a notice if it exists and may.
    pub async fn claim_name(&mut self, name: &ast::RangeVar, may_exist: bool) -> SqlResult<Option<Oid>> {
        let schema = self.creation_schema(name).await?;
        match self.check_name_is_free(schema, &name.relname) {
            Ok(()) => Ok(Some(schema)),
            Err(error) => self.skip_or_fail(may_exist, error).map(|()| None),
        }
    }

    pub fn request(&self) -> Request<'_> {
        Request::new(self.catalog(), self.scope, self.engine)
    }

    pub fn bind(
        &self,
        node: &ast::Node,
        kind: ExpressionKind,
        table: Option<&Arc<Table>>,
        target: (Type, Typmod),
    ) -> SqlResult<Expression> {
        weft_exec::expression(node, kind, table, Some(target), &self.request())
    }

    /// Fails unless the role is the one that owns everything.
    pub fn check_role(&self, role: &ast::RoleSpec) -> SqlResult<()> {
        match role.roletype() {
            ast::RoleSpecType::RolespecCstring => self.check_role_name(&role.rolename),
            ast::RoleSpecType::RolespecPublic => self.check_role_name("public"),
            _ => Ok(()),
        }
    }

    pub fn check_role_name(&self, name: &str) -> SqlResult<()> {
        self.catalog()
            .role(name)
            .map(drop)
            .ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }
}
