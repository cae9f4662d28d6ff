//! Finds or makes a query's plan, and starts it.

use std::sync::Arc;

use weft_catalog::{Catalog, txn_error};
use weft_exec::{Command, Literal, Plan, Request, Rows};
use weft_parser::{NodeEnum, Parsed, ast};
use weft_txn::Statement;
use weft_types::{SqlError, SqlResult, TimestampTz, Value};

use crate::plan_cache::Planned;
use crate::prepared::PreparedQuery;
use crate::results::Results;
use crate::transaction::restart;
use crate::{Session, staleness};

/// A statement for the planner.
pub(crate) enum Query<'a> {
    /// Planned each time it runs.
    Once(&'a ast::Node),
    Text(Text<'a>),
    Prepared(&'a PreparedQuery, &'a [Value]),
}

/// A query string that is a single statement, and so can be cached.
pub(crate) struct Text<'a> {
    pub text: &'a str,
    pub key: &'a [u8],
    pub literals: &'a [Literal<'a>],
    /// Either it has been parsed, or the cache knew it.
    pub node: Option<&'a ast::Node>,
    pub cached: Option<Arc<Planned>>,
}

pub(crate) fn is_query(parsed: &Parsed) -> bool {
    use NodeEnum::{CallStmt, DeleteStmt, ExplainStmt, InsertStmt, MergeStmt, SelectStmt, UpdateStmt};
    let is_planned = matches!(
        parsed.node.node,
        Some(
            SelectStmt(_) | InsertStmt(_) | UpdateStmt(_) | DeleteStmt(_) | MergeStmt(_) | ExplainStmt(_) | CallStmt(_)
        )
    );
    is_planned && explained_execute(&parsed.node).is_none() && weft_ddl::command_tag(parsed).is_none()
}

/// The parts of an `EXPLAIN EXECUTE`, which the planner cannot take because it knows no prepared statements.
pub(crate) fn explained_execute(node: &ast::Node) -> Option<(&ast::ExplainStmt, &ast::ExecuteStmt)> {
    let NodeEnum::ExplainStmt(explain) = node.node.as_ref()? else { return None };
    let NodeEnum::ExecuteStmt(execute) = explain.query.as_ref()?.node.as_ref()? else { return None };
    Some((explain, execute))
}

/// Plans `node`, or else what `text` is parsed as.
pub(crate) fn plan(node: Option<&ast::Node>, text: &str, request: &Request) -> SqlResult<Arc<Plan>> {
    match node {
        Some(node) => weft_exec::plan(node, request),
        None => match &weft_parser::parse(text)?[..] {
            [parsed] => weft_exec::plan(&parsed.node, request),
            _ => Err(SqlError::internal("a cached query is not one statement")),
        },
    }
}

impl Session {
    /// Runs a query up to its first `rows` rows, which for one that writes is to its end.
    pub(crate) async fn open_query(&mut self, query: &Query<'_>, is_alone: bool, rows: usize) -> SqlResult<Results> {
        let mut statement = self.begin_statement().await?;
        loop {
            let catalog = self.catalog(&statement).await?;
            let (plan, arguments) = self.plan_query(query, &catalog)?;
            if let Some(command) = plan.writing_command() {
                self.check_writable(command)?;
                if self.active.is_partitioned && is_alone && matches!(plan.command(), Command::Update | Command::Delete)
                {
                    return Box::pin(self.run_partitioned(query, plan)).await;
                }
            } else if is_alone && plan.is_pure_read() {
                statement.transaction().set_read_only();
                // Only its plan tells that a lone statement is a read.
                if !self.transaction.is_past && staleness::apply(self.active.staleness, statement.transaction()) {
                    self.transaction.is_past = true;
                    statement = Box::pin(self.begin_statement()).await?;
                    continue;
                }
            }
            if self.active.is_read_only || is_alone && plan.is_pure_read() {
                self.shared.state.lock().settings.read_timestamp =
                    Some(TimestampTz::from_unix_nanos(statement.snapshot()));
            }
            let started = match plan.calls_routines() {
                true => Box::pin(self.start_serving(plan, arguments, (&statement, &catalog), is_alone)).await,
                false => self.start(plan, arguments, &statement, rows).await,
            };
            match started {
                Ok(results) => return Ok(results),
                Err(error) => restart(&mut statement, error).await?,
            }
        }
    }

    async fn start(
        &mut self,
        plan: Arc<Plan>,
        arguments: Vec<Value>,
        statement: &Statement,
        rows: usize,
    ) -> SqlResult<Results> {
        statement.use_objects(plan.objects()).await.map_err(txn_error)?;
        let mut cursor = plan.run(statement.clone(), arguments);
        let first = match rows {
            0 if plan.is_read_only() => Some(Rows::new(0)),
            _ => cursor.next(&self.context, rows.max(1)).await?,
        };
        Ok(Results::of_query(plan, cursor, first))
    }

    async fn start_serving(
        &mut self,
        plan: Arc<Plan>,
        arguments: Vec<Value>,
        (statement, catalog): (&Statement, &Arc<Catalog>),
        is_alone: bool,
    ) -> SqlResult<Results> {
        statement.use_objects(plan.objects()).await.map_err(txn_error)?;
        let (mut cursor, standing) = (plan.run(statement.clone(), arguments), self.standing(statement, catalog));
        let (context, is_atomic) = (standing.context.clone(), !is_alone || plan.command() != Command::Call);
        let first = self.serve(standing, is_atomic, cursor.next(&context, 1)).await?;
        plan.check_unaltered(&self.shared.state.lock().catalog)?;
        Ok(Results::of_query(plan, cursor, first))
    }

    pub(crate) fn plan_query(&self, query: &Query, catalog: &Arc<Catalog>) -> SqlResult<(Arc<Plan>, Vec<Value>)> {
        match query {
            Query::Once(node) => Ok((weft_exec::plan(node, &self.request(catalog))?, Vec::new())),
            Query::Prepared(prepared, arguments) => Ok((self.current_plan(prepared, catalog)?, arguments.to_vec())),
            Query::Text(Text { text, key, literals, node, cached }) => {
                let plan = match cached {
                    Some(cached) if cached.is_current(catalog, &self.scope) => cached.plan.clone(),
                    _ => {
                        let plan = plan(*node, text, &Request { literals, ..self.request(catalog) })?;
                        self.cache(key, Planned::new(plan, catalog, &self.scope, literals)).plan.clone()
                    }
                };
                let mut arguments = Vec::new();
                plan.lift(literals, &self.context, &mut arguments)?;
                Ok((plan, arguments))
            }
        }
    }

    /// Shares a plan with other sessions, unless it depends on this transaction's own schema changes.
    pub(crate) fn cache(&self, key: &[u8], planned: Planned) -> Arc<Planned> {
        let planned = Arc::new(planned);
        if self.transaction.overlay.is_empty() && !key.is_empty() {
            self.engine().plans.insert(key, &planned);
        }
        planned
    }
}
