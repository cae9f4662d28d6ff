//! Runs the statements that change the schema, inside the caller's transaction.
//!
//! A statement locks what it changes, edits copies of the definitions, builds whatever storage the new ones need, and
//! writes the catalog rows last.
//!
//! # Invariants
//! - A table is scanned only after its lock is held, so the scan misses no writer.
//! - Storage never changes its layout: a new id is filled and the old one retired, and both take effect at commit.
//! - A statement that fails or restarts leaves the transaction's overlay as it was, and sends no notice.
//!
//! `SPLIT AT` and `SCATTER` are the exception: they change no definition, take no lock and are not rolled back.

mod alter;
mod column;
mod constraint;
mod create_table;
mod ddl;
mod drop;
mod foreign_key;
mod index;
mod interleave;
mod like;
mod maintenance;
mod names;
mod namespace;
mod options;
mod rename;
mod sequence;
mod storage;
mod stored_text;
mod view;

use std::sync::Arc;

use weft_catalog::{Catalog, CatalogStore, Editor, Overlay, Scope};
use weft_exec::Engine;
use weft_parser::ast::ObjectType;
use weft_parser::{NodeEnum, Parsed};
use weft_txn::Statement;
use weft_types::{SqlError, SqlResult};

use crate::ddl::Ddl;

pub struct Context<'a> {
    pub statement: &'a Statement,
    pub store: &'a CatalogStore,
    /// As the transaction sees it, with its overlay.
    pub catalog: Arc<Catalog>,
    pub overlay: &'a mut Overlay,
    pub scope: &'a Scope,
    pub engine: &'a Engine,
    pub functions: &'a weft_functions::Context,
}

/// The statement's command tag, if it is one that [`execute`] runs.
pub fn command_tag(parsed: &Parsed) -> Option<&'static str> {
    let alter = |kind| match kind {
        ObjectType::ObjectTable => Some("ALTER TABLE"),
        ObjectType::ObjectIndex => Some("ALTER INDEX"),
        ObjectType::ObjectSequence => Some("ALTER SEQUENCE"),
        ObjectType::ObjectView => Some("ALTER VIEW"),
        ObjectType::ObjectSchema => Some("ALTER SCHEMA"),
        ObjectType::ObjectDatabase => Some("ALTER DATABASE"),
        _ => None,
    };
    Some(match parsed.node.node.as_ref()? {
        NodeEnum::CreateStmt(_) => "CREATE TABLE",
        NodeEnum::CreateTableAsStmt(create) if create.objtype() == ObjectType::ObjectTable => "CREATE TABLE AS",
        NodeEnum::SelectStmt(select) if select.into_clause.is_some() => "SELECT INTO",
        NodeEnum::IndexStmt(_) => "CREATE INDEX",
        NodeEnum::CreateSeqStmt(_) => "CREATE SEQUENCE",
        NodeEnum::ViewStmt(_) => "CREATE VIEW",
        NodeEnum::CreateSchemaStmt(_) => "CREATE SCHEMA",
        NodeEnum::CreatedbStmt(_) => "CREATE DATABASE",
        NodeEnum::AlterTableStmt(statement) => alter(statement.objtype())?,
        NodeEnum::AlterSeqStmt(_) => "ALTER SEQUENCE",
        NodeEnum::AlterObjectSchemaStmt(statement) => alter(statement.object_type())?,
        NodeEnum::RenameStmt(rename) => match rename.rename_type() {
            ObjectType::ObjectColumn => alter(rename.relation_type())?,
            ObjectType::ObjectTabconstraint => "ALTER TABLE",
            kind => alter(kind)?,
        },
        NodeEnum::DropStmt(drop) => match drop.remove_type() {
            ObjectType::ObjectTable => "DROP TABLE",
            ObjectType::ObjectIndex => "DROP INDEX",
            ObjectType::ObjectSequence => "DROP SEQUENCE",
            ObjectType::ObjectView => "DROP VIEW",
            ObjectType::ObjectSchema => "DROP SCHEMA",
            _ => return None,
        },
        NodeEnum::DropdbStmt(_) => "DROP DATABASE",
        NodeEnum::TruncateStmt(_) => "TRUNCATE TABLE",
        NodeEnum::VacuumStmt(vacuum) if vacuum.is_vacuumcmd => "VACUUM",
        NodeEnum::VacuumStmt(_) => "ANALYZE",
        NodeEnum::LockStmt(_) => "LOCK TABLE",
        _ => return None,
    })
}

/// Whether PostgreSQL refuses the statement inside a transaction block.
pub fn needs_own_transaction(parsed: &Parsed) -> bool {
    match &parsed.node.node {
        Some(NodeEnum::CreatedbStmt(_) | NodeEnum::DropdbStmt(_)) => true,
        Some(NodeEnum::VacuumStmt(vacuum)) => vacuum.is_vacuumcmd,
        Some(NodeEnum::IndexStmt(index)) => index.concurrent,
        Some(NodeEnum::DropStmt(drop)) => drop.concurrent,
        _ => false,
    }
}

/// Runs the statement and gives the tag that it completes with.
pub async fn execute(parsed: &Parsed, context: Context<'_>) -> SqlResult<String> {
    let Context { statement, store, catalog, overlay, scope, engine, functions } = context;
    let (Some(tag), Some(node)) = (command_tag(parsed), &parsed.node.node) else {
        return Err(SqlError::internal("the statement does not change the schema"));
    };
    let (committed, editor) = (store.snapshot(statement).await?, Editor::new(catalog));
    let mut ddl =
        Ddl { statement, store, scope, engine, functions, committed, editor, notices: Vec::new(), empty_table: None };
    let rows = Box::pin(run(&mut ddl, node, parsed)).await?;
    ddl.editor.write(statement, overlay).await?;
    ddl.notices.into_iter().for_each(|notice| functions.session.notice(notice));
    Ok(rows.map_or(tag.into(), |rows| format!("SELECT {rows}")))
}

/// Gives the number of rows if the statement filled a new table.
async fn run(ddl: &mut Ddl<'_>, node: &NodeEnum, parsed: &Parsed) -> SqlResult<Option<u64>> {
    let clause = parsed.clause.as_ref();
    match node {
        NodeEnum::CreateTableAsStmt(_) | NodeEnum::SelectStmt(_) if clause.is_some() => {
            Err(SqlError::unsupported("INTERLEAVE on a table that is created from a query"))
        }
        NodeEnum::CreateTableAsStmt(create) => return ddl.create_table_as(create).await,
        NodeEnum::SelectStmt(select) => return ddl.select_into(select).await,
        NodeEnum::CreateStmt(create) => ddl.create_table(create, clause).await,
        NodeEnum::IndexStmt(create) => ddl.create_index(create, clause).await,
        NodeEnum::CreateSeqStmt(create) => ddl.create_sequence(create).await,
        NodeEnum::ViewStmt(create) => ddl.create_view(create).await,
        NodeEnum::CreateSchemaStmt(create) => ddl.create_schema(create).await,
        NodeEnum::CreatedbStmt(create) => ddl.create_database(create).await,
        NodeEnum::AlterTableStmt(alter) => ddl.alter_relation(alter, clause).await,
        NodeEnum::AlterSeqStmt(alter) => ddl.alter_sequence(alter).await,
        NodeEnum::AlterObjectSchemaStmt(alter) => ddl.set_schema(alter).await,
        NodeEnum::RenameStmt(rename) => ddl.rename(rename).await,
        NodeEnum::DropStmt(drop) if drop.remove_type() == ObjectType::ObjectSchema => ddl.drop_schemas(drop).await,
        NodeEnum::DropStmt(drop) => ddl.drop_named_relations(drop).await,
        NodeEnum::DropdbStmt(drop) => ddl.drop_database(drop).await,
        NodeEnum::TruncateStmt(truncate) => ddl.truncate(truncate).await,
        NodeEnum::VacuumStmt(vacuum) => ddl.vacuum(vacuum),
        NodeEnum::LockStmt(lock) => ddl.lock_tables(lock).await,
        _ => Err(SqlError::internal("a statement has a command tag and no way to run")),
    }
    .map(|()| None)
}
