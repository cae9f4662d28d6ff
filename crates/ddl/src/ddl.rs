//! The state of one running statement, and the look-ups and locks that all statements share.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{
    Catalog, CatalogStore, Editor, Object, Overlay, Privileges, Relation, Scope, SessionId, Table, txn_error,
};
use weft_exec::{Engine, Expression, ExpressionKind, Request};
use weft_parser::{NodeEnum, ast, name_parts};
use weft_txn::{Access, Recall, Statement};
use weft_types::{Collation, Notice, Oid, SqlError, SqlResult, SqlState, Type, Typmod, sql_error};

use crate::Context;

pub(crate) struct Ddl<'a> {
    pub statement: &'a Statement,
    pub store: &'a CatalogStore,
    pub scope: Scope,
    pub session: SessionId,
    pub engine: &'a Engine,
    pub functions: &'a weft_functions::Context,
    pub prepared: Option<(Arc<weft_exec::Plan>, Vec<weft_types::Value>)>,
    pub hash_password: fn(&str) -> SqlResult<String>,
    /// What other transactions can see.
    pub committed: Arc<Catalog>,
    pub editor: Editor,
    pub notices: Vec<Notice>,
    pub dropped: Vec<weft_catalog::Dropped>,
    /// The table that this statement is creating, which has no rows to check or move.
    pub empty_table: Option<Oid>,
}

/// The nodes of one kind in a list.
macro_rules! nodes {
    ($list:expr, $kind:ident) => {
        Vec::from_iter($list.iter().filter_map(|node: &weft_parser::ast::Node| match &node.node {
            Some(weft_parser::NodeEnum::$kind(inner)) => Some(inner),
            _ => None,
        }))
        .into_iter()
    };
}
pub(crate) use nodes;

/// Returns an error, written as for [`sql_error`].
macro_rules! fail {
    ($($error:tt)+) => {
        return Err(weft_types::sql_error!($($error)+))
    };
}
pub(crate) use fail;

fn incomplete() -> SqlError {
    SqlError::internal("the parse tree is incomplete")
}

/// A part of a statement that the grammar always fills in.
pub(crate) fn required<T>(part: &Option<T>) -> SqlResult<&T> {
    part.as_ref().ok_or_else(incomplete)
}

pub(crate) fn inner(node: &Option<Box<ast::Node>>) -> Option<&NodeEnum> {
    node.as_ref()?.node.as_ref()
}

/// The items of a list, or else the node itself.
pub(crate) fn items(node: &ast::Node) -> &[ast::Node] {
    if let Some(NodeEnum::List(list)) = &node.node { &list.items } else { std::slice::from_ref(node) }
}

/// Fails for the first feature that is used.
pub(crate) fn refuse<const N: usize>(features: [(bool, &str); N]) -> SqlResult<()> {
    features.iter().find(|(is_used, _)| *is_used).map_or(Ok(()), |(_, feature)| Err(SqlError::unsupported(feature)))
}

pub(crate) fn with_article(kind: &str) -> String {
    format!("{} {kind}", if kind.starts_with(['a', 'i']) { "an" } else { "a" })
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
    table.column(name).map(|(slot, _)| slot).ok_or_else(|| no_such_column(&table.name, name))
}

pub(crate) fn no_such_column(relation: &str, name: &str) -> SqlError {
    sql_error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{relation}\" does not exist")
}

/// Whether `IF EXISTS` forgives the error.
pub(crate) fn is_missing(error: &SqlError) -> bool {
    use SqlState as S;
    [S::UNDEFINED_TABLE, S::UNDEFINED_OBJECT, S::UNDEFINED_FUNCTION, S::INVALID_SCHEMA_NAME].contains(&error.state)
}

impl<'a> Ddl<'a> {
    pub async fn new(context: &Context<'a>) -> SqlResult<Ddl<'a>> {
        let Context { statement, store, engine, functions, hash_password, .. } = *context;
        Ok(Ddl {
            statement,
            store,
            scope: context.scope.clone(),
            session: context.session(),
            engine,
            functions,
            hash_password,
            prepared: context.prepared.clone(),
            committed: store.snapshot(statement).await?,
            editor: Editor::new(context.catalog.clone()),
            notices: Vec::new(),
            dropped: Vec::new(),
            empty_table: None,
        })
    }

    /// Writes the changes, and sends the notices.
    pub async fn finish(mut self, overlay: &mut Overlay) -> SqlResult<()> {
        Box::pin(self.spread_types()).await?;
        let mut relied_on = Vec::new();
        for (before, after) in self.editor.changes() {
            let uses = |object: Option<&Object>| -> Vec<Oid> {
                let uses = |object: &Object| {
                    object.used_oids().into_iter().chain(object.schema()).chain(crate::role::roles_named(object))
                };
                object.into_iter().flat_map(uses).collect()
            };
            let old = uses(before);
            let new = uses(after).into_iter().filter(|used| !old.contains(used));
            relied_on.extend(new.filter_map(|used| self.committed.whole_object(used)).map(Object::oid));
        }
        self.rely_on(&relied_on.into_iter().unique().collect_vec()).await?;
        self.editor.write(self.statement, overlay).await?;
        self.notices.into_iter().for_each(|notice| self.functions.session.notice(notice));
        Ok(())
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        self.editor.catalog()
    }

    pub fn notice(&mut self, message: String) {
        self.notices.push(Notice::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    pub fn warn(&mut self, state: SqlState, message: String) {
        self.notices.push(Notice::warning(state, message));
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

    /// `None`, after a notice, if what was looked for is missing and may be.
    pub fn if_exists<T>(&mut self, found: SqlResult<T>, may_be_missing: bool) -> SqlResult<Option<T>> {
        match found {
            Err(error) => self.skip_or_fail(may_be_missing && is_missing(&error), error).map(|()| None),
            Ok(found) => Ok(Some(found)),
        }
    }

    /// A copy of an object that is known to exist, given its OID or that of a part.
    pub fn object(&self, oid: Oid) -> SqlResult<Object> {
        let missing = || SqlError::internal(format!("object {oid} is not in the catalog"));
        self.catalog().whole_object(oid).cloned().ok_or_else(missing)
    }

    /// The current definition of a table that is known to exist, given its OID or that of a part.
    pub fn table(&self, oid: Oid) -> SqlResult<Arc<Table>> {
        match self.object(oid)? {
            Object::Table(table) => Ok(table),
            _ => Err(SqlError::internal(format!("object {oid} is not a table"))),
        }
    }

    /// A copy of it to change.
    pub fn table_copy(&self, oid: Oid) -> SqlResult<Table> {
        self.table(oid).map(Arc::unwrap_or_clone)
    }

    /// Changes a table in a way that its rows need not hear of.
    pub fn edit_table<T>(&mut self, oid: Oid, edit: impl FnOnce(&mut Table) -> T) -> SqlResult<T> {
        let mut table = self.table_copy(oid)?;
        let result = edit(&mut table);
        self.editor.put(table);
        Ok(result)
    }

    pub fn schema_named(&self, name: &str) -> SqlResult<Oid> {
        let schema = self.catalog().schema_in(&self.scope, name).map(|schema| schema.oid);
        schema.ok_or_else(|| sql_error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
    }

    pub fn resolve(&self, name: &ast::RangeVar) -> SqlResult<Relation> {
        self.catalog().check_database(&self.scope, name)?;
        if !name.schemaname.is_empty() {
            self.schema_named(&name.schemaname)?;
        }
        self.catalog().resolve(&self.scope, name)
    }

    /// A table, and not a materialized view.
    pub fn resolve_table(&self, name: &ast::RangeVar) -> SqlResult<Arc<Table>> {
        match self.resolve(name)? {
            Relation::Table(table) if !table.is_materialized() => Ok(table),
            other => Err(wrong_kind(&other, "table")),
        }
    }

    pub fn resolve_type(&self, name: &ast::TypeName) -> SqlResult<(Type, Typmod)> {
        self.request().resolve_type(name)
    }

    /// The collation that a `COLLATE` clause with these names gives to a type.
    pub fn resolve_collation(&self, names: &[ast::Node], ty: Type) -> SqlResult<Option<Collation>> {
        if names.is_empty() {
            return Ok(None);
        }
        let collation = self.catalog().collation_named(&self.scope, &name_parts(names))?;
        if !ty.is_collatable() {
            fail!(DATATYPE_MISMATCH, "collations are not supported by type {ty}");
        }
        Ok(Some(collation))
    }

    pub fn is_superuser(&self) -> bool {
        self.catalog().is_superuser(self.scope.role)
    }

    pub fn require(&self, oid: Oid, privileges: Privileges) -> SqlResult<()> {
        self.catalog().require(self.scope.role, oid, privileges)
    }

    pub fn require_type(&self, ty: Type) -> SqlResult<()> {
        self.require(ty.scalar().oid(), Privileges::USAGE)
    }

    pub fn require_owner(&self, oid: Oid) -> SqlResult<()> {
        self.catalog().require_owner(self.scope.role, oid)
    }

    /// Takes the DDL lock on an object, or on the one that has this part. What no other transaction sees needs none.
    pub async fn lock(&self, oid: Oid, recall: Recall) -> SqlResult<()> {
        match self.catalog().whole_object(oid).map_or(oid, Object::oid) {
            whole if self.committed.contains(whole) => {
                self.statement.recall_object(whole, recall).await.map_err(txn_error)
            }
            _ => Ok(()),
        }
    }

    /// Checks that the object is the role's to change, and locks it.
    pub async fn take(&self, oid: Oid, recall: Recall) -> SqlResult<()> {
        if let Some(system @ Relation::System(_)) = self.catalog().relation(oid) {
            return Err(wrong_kind(&system, "table"));
        }
        self.require_owner(oid)?;
        self.lock(oid, recall).await
    }

    /// Keeps objects from being dropped or altered until the transaction ends.
    pub async fn rely_on(&self, oids: &[Oid]) -> SqlResult<()> {
        let objects: Vec<_> = oids.iter().map(|&oid| (oid, Access::Read)).collect();
        self.statement.use_objects(&objects).await.map_err(txn_error)
    }

    pub async fn new_id(&self) -> SqlResult<Oid> {
        self.store.new_id().await
    }

    pub fn request(&self) -> Request<'_> {
        Request::new(self.catalog(), &self.scope, self.engine)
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
}
