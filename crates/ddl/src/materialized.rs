//! Tables that are filled from a query: `CREATE TABLE AS`, `SELECT INTO` and materialized views.

use std::sync::Arc;

use weft_catalog::{ColumnState, Persistence, Privileges, Relation, Scope, StoredSql, Table, TableKind, txn_error};
use weft_exec::Plan;
use weft_parser::NodeEnum;
use weft_parser::ast::{self, ObjectType};
use weft_table::{Deferred, WriteKind, Writer};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, Value, sql_error};

use crate::ddl::{Ddl, fail, refuse, required};
use crate::maintainer::as_owner;
use crate::options::{Holder, Parameters};
use crate::table::{check_storage_clauses, into_clause, push_column, with_on_commit};
use crate::view::{result_columns, view_query};

const BATCH_ROWS: usize = 1024;

impl Ddl<'_> {
    pub async fn select_into(&mut self, select: &ast::SelectStmt) -> SqlResult<Option<u64>> {
        let mut query = Box::new(select.clone());
        let mut leftmost = &mut query;
        while let (None, Some(left)) = (leftmost.into_clause.take(), &mut leftmost.larg) {
            leftmost = left;
        }
        let query = ast::Node { node: Some(NodeEnum::SelectStmt(query)) };
        self.create_from_query(required(&into_clause(select))?, &query, false, false).await
    }

    pub async fn create_table_as(&mut self, create: &ast::CreateTableAsStmt) -> SqlResult<Option<u64>> {
        let is_view = create.objtype() == ObjectType::ObjectMatview;
        self.create_from_query(required(&create.into)?, required(&create.query)?, create.if_not_exists, is_view).await
    }

    /// Gives the number of rows, if the query was run.
    async fn create_from_query(
        &mut self,
        into: &ast::IntoClause,
        query: &ast::Node,
        may_exist: bool,
        is_view: bool,
    ) -> SqlResult<Option<u64>> {
        let results = match &self.prepared {
            Some((plan, _)) => plan.columns().filter(|_| plan.command() == weft_exec::Command::Select).map(Vec::from),
            None => Some(weft_exec::describe(query, &self.request())?.columns),
        };
        let Some(results) = results else { fail!(WRONG_OBJECT_TYPE, "prepared statement is not a SELECT") };
        let name = required(&into.rel)?;
        let Some((schema, persistence)) = self.claim_name(name, may_exist).await? else { return Ok(None) };
        check_storage_clauses(&into.table_space_name, &into.access_method)?;
        let parameters = Parameters::new(&into.options, Holder::Table)?;
        refuse([(parameters.interleaves(), "interleaving a table that is created from a query")])?;
        let mut table = self.new_table(schema, &name.relname, with_on_commit(persistence, into.on_commit())?).await?;
        table.options = parameters.kept;
        for column in result_columns(&results, &into.col_names)? {
            self.require_type(column.ty)?;
            push_column(&mut table, column)?;
        }
        if is_view {
            let query = self.stored_query(view_query(query)?)?;
            refuse([
                (self.uses_temporary(&query), "a materialized view on temporary tables or views"),
                (persistence == Persistence::Unlogged, "an unlogged materialized view"),
            ])?;
            table.kind = TableKind::Materialized { query, is_populated: !into.skip_data };
        }
        let (oid, kind) = (table.oid, table.kind.clone());
        self.publish_table(table).await?;
        let (plan, arguments) = match self.prepared.take() {
            _ if into.skip_data => return Ok(None),
            _ if let TableKind::Materialized { query, .. } = &kind => {
                return self.fill_view(oid, query).await.map(Some);
            }
            Some(prepared) => prepared,
            None => (weft_exec::plan(query, &self.request())?, Vec::new()),
        };
        self.fill(oid, &plan, arguments).await.map(Some)
    }

    async fn fill(&self, oid: Oid, plan: &Arc<Plan>, arguments: Vec<Value>) -> SqlResult<u64> {
        self.statement.use_objects(plan.objects()).await.map_err(txn_error)?;
        let (table, statement) = (self.table(oid)?, self.statement.step());
        let writer = Writer::new(self.catalog(), &table, WriteKind::Insert, &self.request())?;
        let (mut write, mut cursor, mut count) =
            (writer.begin(&statement, self.functions), plan.run(self.statement.clone(), arguments), 0);
        while let Some(batch) = cursor.next(self.functions, BATCH_ROWS).await? {
            let mut rows: Vec<_> = batch.iter().map(|row| by_slot(&table, row)).collect();
            write.insert(&mut rows).await?;
            count += rows.len() as u64;
        }
        write.finish().await.map(|()| count)
    }

    /// `CONCURRENTLY` replaces the rows in place, so that readers need not wait.
    pub async fn refresh(&mut self, refresh: &ast::RefreshMatViewStmt) -> SqlResult<()> {
        let relation = self.resolve(required(&refresh.relation)?)?;
        let (Relation::Table(table), name) = (&relation, relation.name()) else {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table or materialized view", relation.name());
        };
        self.require(table.oid, Privileges::MAINTAIN)?;
        let TableKind::Materialized { query, is_populated } = &table.kind else {
            fail!(FEATURE_NOT_SUPPORTED, "\"{name}\" is not a materialized view");
        };
        let is_on_columns =
            |index: &weft_catalog::Index| index.own_slots().all(|slot| table.columns[slot].derivation.is_none());
        if !refresh.concurrent {
            self.lock(table.oid, Recall::Everyone).await?;
            self.empty_storage(table.oid).await?;
            let kind = TableKind::Materialized { query: query.clone(), is_populated: !refresh.skip_data };
            self.edit_table(table.oid, |table| table.kind = kind)?;
        } else if !is_populated {
            fail!(FEATURE_NOT_SUPPORTED, "CONCURRENTLY cannot be used when the materialized view is not populated");
        } else if refresh.skip_data {
            fail!(SYNTAX_ERROR, "CONCURRENTLY and WITH NO DATA options cannot be used together");
        } else if !table.indexes.iter().any(|index| index.is_unique && index.is_valid && is_on_columns(index)) {
            return Err(sql_error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot refresh materialized view \"{name}\" concurrently"
            )
            .hint("Create a unique index with no WHERE clause on one or more columns of the materialized view."));
        } else {
            self.lock(table.oid, Recall::Writers).await?;
            self.delete_rows(table).await?;
        }
        if refresh.skip_data { Ok(()) } else { self.fill_view(table.oid, query).await.map(drop) }
    }

    async fn fill_view(&mut self, oid: Oid, query: &StoredSql) -> SqlResult<u64> {
        let owner = self.owner_standing(&*self.table(oid)?, false);
        let own_scope = std::mem::replace(&mut self.scope, Scope::clone(&owner.scope));
        let fill = async {
            let plan = weft_exec::plan(&weft_parser::parse_statement(&query.text)?, &self.request())?;
            self.fill(oid, &plan, Vec::new()).await
        };
        let deferred_triggers = || Deferred::of(&owner.context).map(Deferred::trigger_count);
        let (before, count) = (deferred_triggers(), as_owner(&owner, fill).await);
        self.scope = own_scope;
        if count.is_ok() && deferred_triggers() > before {
            fail!(INSUFFICIENT_PRIVILEGE, "cannot fire deferred trigger within security-restricted operation");
        }
        count
    }
}

fn by_slot(table: &Table, visible: &[Value]) -> Vec<Value> {
    let mut values = visible.iter().cloned();
    let value = |column: &weft_catalog::Column| (column.state == ColumnState::Visible).then(|| values.next()).flatten();
    table.columns.iter().map(value).map(Option::unwrap_or_default).collect()
}
