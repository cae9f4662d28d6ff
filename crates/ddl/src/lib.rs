//! Runs the statements that change the schema, inside the caller's transaction.
//!
//! A statement locks what it changes, edits copies of the definitions, builds whatever storage the new ones need, and
//! writes the catalog rows last.
//!
//! # Invariants
//! - A table is scanned only after its lock is held, so the scan misses no writer.
//! - Storage never changes its layout: a new id is filled and the old one retired, and both take effect at commit.
//! - Whatever a new definition depends on is kept from being dropped until the transaction ends.
//! - A statement that fails or restarts leaves the transaction's overlay as it was, and sends no notice.
//!
//! `SPLIT AT`, `UNSPLIT` and `SCATTER` change no definition, take no lock and are not rolled back. `CREATE INDEX
//! CONCURRENTLY` runs as transactions of its own.

mod collation;
mod comment;
mod database;
mod ddl;
mod drop;
mod extension;
mod jobs;
mod label;
mod locate;
mod maintainer;
mod maintenance;
mod materialized;
mod names;
mod options;
mod rename;
mod rewrite;
mod role;
mod routine;
mod rule;
mod schema;
mod sequence;
mod splits;
mod statistics_object;
mod stored_text;
mod table;
mod tags;
mod transaction;
mod types;
mod view;

use std::sync::Arc;

use weft_catalog::{Catalog, CatalogStore, Overlay, SchemaChange, Scope, SessionId};
use weft_exec::Engine;
use weft_parser::ast::ObjectType;
use weft_parser::{Clause, NodeEnum, Parsed};
use weft_txn::Statement;
use weft_types::{SqlError, SqlResult};

use crate::ddl::Ddl;
pub use crate::jobs::Jobs;
pub use crate::routine::fires_event_triggers;
pub use crate::tags::{command_tag, needs_own_transaction};
pub use crate::transaction::{before_commit, has_commit_work};

pub struct Context<'a> {
    pub statement: &'a Statement,
    pub store: &'a CatalogStore,
    /// As the transaction sees it, with its overlay.
    pub catalog: Arc<Catalog>,
    pub overlay: &'a mut Overlay,
    pub scope: &'a Scope,
    pub engine: &'a Engine,
    pub functions: &'a weft_functions::Context,
    /// For `CREATE TABLE AS EXECUTE`, the prepared statement and its arguments.
    pub prepared: Option<(Arc<weft_exec::Plan>, Vec<weft_types::Value>)>,
    /// Turns a password into what is stored for it.
    pub hash_password: fn(&str) -> SqlResult<String>,
}

impl Context<'_> {
    fn session(&self) -> SessionId {
        SessionId { node: self.statement.gateway().node_id(), process: self.functions.session.backend_pid() }
    }
}

/// Runs the statement and gives the tag that it completes with, and what it changed.
pub async fn execute(parsed: &Parsed, context: Context<'_>) -> SqlResult<(String, SchemaChange)> {
    let (Some(tag), Some(node)) = (command_tag(parsed), &parsed.node.node) else {
        return Err(SqlError::internal("the statement does not change the schema"));
    };
    let (before, after) = (context.catalog.clone(), context.catalog.clone());
    let mut change = SchemaChange { tag, before, after, written: Vec::new(), dropped: Vec::new() };
    if let NodeEnum::IndexStmt(create) = node
        && create.concurrent
    {
        return Box::pin(table::create_index_concurrently(create, parsed.clause.as_ref(), context))
            .await
            .map(|()| (tag.into(), change));
    }
    let mut ddl = Ddl::new(&context).await?;
    let rows = Box::pin(ddl.run(node, parsed.clause.as_ref())).await?;
    change.written.extend(ddl.editor.changes().filter_map(|(_, after)| Some(after?.oid())));
    (change.after, change.dropped) = (ddl.catalog().clone(), std::mem::take(&mut ddl.dropped));
    ddl.finish(context.overlay).await?;
    Ok((rows.map_or(tag.into(), |rows| format!("SELECT {rows}")), change))
}

/// Each statement's future is boxed, so that this one is not as large as all of them together.
macro_rules! dispatch {
    ($node:expr; $($pattern:pat $(if $guard:expr)? => $run:expr,)*) => {
        match $node {
            $($pattern $(if $guard)? => Box::pin($run).await,)*
            _ => Err(SqlError::internal("a statement has a command tag and no way to run")),
        }
    };
}

impl Ddl<'_> {
    /// Gives the number of rows if the statement filled a new table.
    async fn run(&mut self, node: &NodeEnum, clause: Option<&Clause>) -> SqlResult<Option<u64>> {
        use NodeEnum as N;
        match node {
            N::CreateTableAsStmt(_) | N::SelectStmt(_) if clause.is_some() => {
                return Err(SqlError::unsupported("INTERLEAVE on a table that is created from a query"));
            }
            N::CreateTableAsStmt(create) => return Box::pin(self.create_table_as(create)).await,
            N::SelectStmt(select) => return Box::pin(self.select_into(select)).await,
            _ => {}
        }
        let result = dispatch! { node;
            N::CreateStmt(create) => self.create_table(create, clause),
            N::IndexStmt(create) => self.create_index(create, clause),
            N::AlterTableStmt(alter) => self.alter_relation(alter, clause),
            N::CreateSeqStmt(create) => self.create_sequence(create),
            N::AlterSeqStmt(alter) => self.alter_sequence(alter),
            N::ViewStmt(create) => self.create_view(create),
            N::RefreshMatViewStmt(refresh) => self.refresh(refresh),
            N::RuleStmt(create) => self.create_rule(create),
            N::CreateStatsStmt(create) => self.create_statistics(create),
            N::AlterStatsStmt(alter) => self.alter_statistics(alter),
            N::CreateSchemaStmt(create) => self.create_schema(create),
            N::CreatedbStmt(create) => self.create_database(create),
            N::AlterDatabaseStmt(alter) => self.alter_database(alter),
            N::AlterDatabaseSetStmt(alter) => self.alter_database_setting(alter),
            N::DropdbStmt(drop) => self.drop_database(drop),
            N::CreateEnumStmt(create) => self.create_enum(create),
            N::CreateRangeStmt(create) => self.create_range(create),
            N::AlterEnumStmt(alter) => self.alter_enum(alter),
            N::CreateDomainStmt(create) => self.create_domain(create),
            N::AlterDomainStmt(alter) => self.alter_domain(alter),
            N::CompositeTypeStmt(create) => self.create_composite(create),
            N::DefineStmt(define) if define.kind() == ObjectType::ObjectCollation => self.create_collation(define),
            N::CreateExtensionStmt(create) => self.create_extension(create),
            N::AlterExtensionStmt(alter) => self.update_extension(alter),
            N::CreateFunctionStmt(_) | N::AlterFunctionStmt(_) | N::CreateTrigStmt(_) | N::CreateCastStmt(_)
            | N::DefineStmt(_) | N::AlterOperatorStmt(_) => self.define_callable(node),
            N::CreateEventTrigStmt(create) => self.create_event_trigger(create),
            N::AlterEventTrigStmt(alter) => self.alter_event_trigger(alter),
            N::CreateRoleStmt(create) => self.create_role(create),
            N::AlterRoleStmt(alter) => self.alter_role(alter),
            N::AlterRoleSetStmt(alter) => self.alter_role_setting(alter),
            N::DropRoleStmt(drop) => self.drop_roles(drop),
            N::GrantRoleStmt(grant) => self.grant_roles(grant),
            N::GrantStmt(grant) => self.grant(grant),
            N::AlterDefaultPrivilegesStmt(alter) => self.alter_default_privileges(alter),
            N::AlterOwnerStmt(alter) => self.alter_owner(alter),
            N::ReassignOwnedStmt(reassign) => self.reassign_owned(reassign),
            N::DropOwnedStmt(drop) => self.drop_owned(drop),
            N::CreatePolicyStmt(create) => self.create_policy(create),
            N::AlterPolicyStmt(alter) => self.alter_policy(alter),
            N::AlterObjectSchemaStmt(alter) => self.set_schema(alter),
            N::RenameStmt(rename) => self.rename(rename),
            N::SecLabelStmt(label) => self.label(label),
            N::CommentStmt(comment) => self.comment(comment),
            N::DropStmt(drop) => self.drop_named(drop),
            N::TruncateStmt(truncate) => self.truncate(truncate),
            N::VacuumStmt(vacuum) => self.vacuum(vacuum),
            N::ReindexStmt(reindex) => self.reindex(reindex),
            N::ClusterStmt(cluster) => self.cluster(cluster),
            N::LockStmt(lock) => self.lock_tables(lock),
            N::ConstraintsSetStmt(set) => self.set_constraints(set),
            N::DiscardStmt(_) => self.drop_temporary_objects(),
        };
        result.map(|()| None)
    }
}
