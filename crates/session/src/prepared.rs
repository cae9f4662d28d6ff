//! Prepared statements, which the protocol's Parse and SQL's PREPARE keep under one set of names.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_catalog::Catalog;
use weft_exec::{ExpressionKind, Plan, Request, ResultColumn};
use weft_parser::{NodeEnum, Parsed, ast};
use weft_types::{NO_TYPMOD, SqlError, SqlResult, Type, Value, sql_error};

use crate::control::Control;
use crate::cursor::declared_query;
use crate::plan_cache::{KEY_BYTES_MAX, Planned};
use crate::query::{self, Query, is_query};
use crate::results::{Delivery, Outcome};
use crate::session::locate;
use crate::utility::shown_columns;
use crate::{Client, Session};

/// The columns of a statement's rows, or `None` if it gives no rows.
pub type Columns<'a> = Option<Cow<'a, [ResultColumn]>>;

pub(crate) enum Prepared {
    Empty,
    Control(Arc<Control>),
    Query(PreparedQuery),
    Declare(Box<ast::DeclareCursorStmt>, PreparedQuery),
    Utility { parsed: Box<Parsed>, text: Box<str> },
}

pub(crate) struct PreparedQuery {
    /// Empty if the statement was made by PREPARE.
    text: Box<str>,
    /// Set if the query is only a part of its statement.
    node: Option<Box<ast::Node>>,
    /// Fixes the types of the parameters and of the result.
    pub first: Arc<Plan>,
    /// Holds its counters.
    pub origin: Arc<Planned>,
    current: Mutex<Arc<Planned>>,
}

impl PreparedQuery {
    /// The types to plan it again with: those that were inferred the first time are now fixed.
    fn declared_types(&self) -> Vec<Option<Type>> {
        self.first.parameter_types().iter().copied().map(Some).collect()
    }

    fn new(text: &str, node: Option<&ast::Node>, planned: Arc<Planned>) -> PreparedQuery {
        PreparedQuery {
            text: text.into(),
            node: node.cloned().map(Box::new),
            first: planned.plan.clone(),
            origin: planned.clone(),
            current: planned.into(),
        }
    }
}

impl Prepared {
    pub fn text(&self) -> &str {
        match self {
            Prepared::Query(query) | Prepared::Declare(_, query) => &query.text,
            Prepared::Utility { text, .. } => text,
            Prepared::Empty | Prepared::Control(_) => "",
        }
    }

    pub fn parameter_types(&self) -> &[Type] {
        match self {
            Prepared::Query(query) | Prepared::Declare(_, query) => query.first.parameter_types(),
            _ => &[],
        }
    }

    pub fn ends_failure(&self) -> bool {
        matches!(self, Prepared::Control(control) if control.ends_failure()) || matches!(self, Prepared::Empty)
    }
}

/// The plan cache's key for a text with parameters, or nothing if it is too long. No UTF-8 has the byte `ff`.
fn write_key(text: &str, types: &[Option<Type>], key: &mut Vec<u8>) {
    key.clear();
    if text.len() <= KEY_BYTES_MAX {
        key.push(0xff);
        key.extend_from_slice(text.as_bytes());
        key.push(0xff);
        key.extend(types.iter().flat_map(|ty| ty.map_or(0, Type::oid).to_le_bytes()));
    }
}

impl Session {
    pub(crate) fn find_statement(&self, name: &str) -> SqlResult<&Arc<Prepared>> {
        self.statements.get(name).ok_or_else(|| match name {
            "" => sql_error!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
            _ => sql_error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"),
        })
    }

    /// `source` is the text of the PREPARE, if that is what made it.
    pub(crate) fn add_statement(&mut self, name: &str, prepared: Prepared, source: Option<String>) -> SqlResult<()> {
        if !name.is_empty() && self.statements.get(name).is_some() {
            return Err(sql_error!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists"));
        }
        if !name.is_empty() {
            let status = weft_system::PreparedStatus {
                name: name.into(),
                is_from_sql: source.is_some(),
                text: source.unwrap_or_else(|| prepared.text().into()),
                at: self.context.statement_start,
                parameter_types: prepared.parameter_types().into(),
                result_types: self
                    .result_columns(&prepared)
                    .map(|columns| columns.iter().map(|column| column.ty).collect()),
            };
            self.shared.state.lock().prepared.insert(name.into(), status);
        }
        self.statements.insert(name, Arc::new(prepared));
        Ok(())
    }

    pub(crate) fn result_columns<'a>(&'a self, prepared: &'a Prepared) -> Columns<'a> {
        match prepared {
            Prepared::Query(query) => query.first.columns().map(Cow::Borrowed),
            Prepared::Utility { parsed, .. } => match parsed.node.node.as_ref()? {
                NodeEnum::VariableShowStmt(show) => Some(shown_columns(&show.name).into()),
                NodeEnum::ExplainStmt(explain) => Some(vec![weft_exec::explain_column(explain)].into()),
                NodeEnum::ExecuteStmt(execute) => match &**self.statements.get(&execute.name)? {
                    Prepared::Query(query) => query.first.columns().map(Cow::Borrowed),
                    _ => None,
                },
                NodeEnum::FetchStmt(fetch) if !fetch.ismove => {
                    Some(self.cursors.get(&fetch.portalname)?.columns().into())
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Prepares the text of a Parse message.
    pub(crate) async fn prepare_text(&mut self, text: &str, types: &[Option<Type>]) -> SqlResult<Prepared> {
        if let Some(control) = self.recall_control(text) {
            return self.check_not_failed(control.ends_failure()).map(|()| Prepared::Control(control));
        }
        write_key(text, types, &mut self.key);
        if let Some(cached) = self.engine().plans.get(&self.key, &self.scope, &[]) {
            self.check_not_failed(false)?;
            let catalog = self.current_catalog().await?;
            if cached.is_current(&catalog, &self.scope) {
                return Ok(Prepared::Query(PreparedQuery::new(text, None, cached)));
            }
        }
        Box::pin(self.prepare_new_text(text, types)).await
    }

    async fn prepare_new_text(&mut self, text: &str, types: &[Option<Type>]) -> SqlResult<Prepared> {
        let mut statements = weft_parser::parse(text)?;
        let Some(parsed) = statements.pop() else { return Ok(Prepared::Empty) };
        if !statements.is_empty() {
            return Err(sql_error!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement"));
        }
        let control = Control::new(&parsed.node)?.map(Arc::new);
        self.check_not_failed(control.as_ref().is_some_and(|control| control.ends_failure()))?;
        Ok(if let Some(control) = control {
            self.remember_control(text, &control);
            Prepared::Control(control)
        } else if is_query(&parsed) {
            let catalog = self.current_catalog().await?;
            let planned = self.plan_with_parameters(Some(&parsed.node), text, types, &catalog)?;
            Prepared::Query(PreparedQuery::new(text, None, self.cache(&self.key, planned)))
        } else if let Some(NodeEnum::DeclareCursorStmt(declare)) = &parsed.node.node {
            Prepared::Declare(declare.clone(), self.prepare_part(declared_query(declare)?, text, types).await?)
        } else {
            Prepared::Utility { parsed: Box::new(parsed), text: text.into() }
        })
    }

    async fn prepare_part(&mut self, node: &ast::Node, text: &str, types: &[Option<Type>]) -> SqlResult<PreparedQuery> {
        let catalog = self.current_catalog().await?;
        let planned = self.plan_with_parameters(Some(node), text, types, &catalog)?;
        Ok(PreparedQuery::new(text, Some(node), Arc::new(planned)))
    }

    fn plan_with_parameters(
        &self,
        node: Option<&ast::Node>,
        text: &str,
        parameter_types: &[Option<Type>],
        catalog: &Arc<Catalog>,
    ) -> SqlResult<Planned> {
        let plan =
            query::plan(node, text, &Request { parameter_types, allow_parameters: true, ..self.request(catalog) })?;
        Ok(Planned::new(plan, catalog, &self.scope, &[]))
    }

    /// Plans the statement again if the catalog or the search path has changed.
    pub(crate) fn current_plan(&self, query: &PreparedQuery, catalog: &Arc<Catalog>) -> SqlResult<Arc<Plan>> {
        let mut current = query.current.lock();
        if !current.is_current(catalog, &self.scope) {
            let types = query.declared_types();
            let planned = self.plan_with_parameters(query.node.as_deref(), &query.text, &types, catalog)?;
            if !result_shape(&planned.plan).eq(result_shape(&query.first)) {
                // Drivers look for the name of this routine before they prepare the statement again.
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
                    .routine("RevalidateCachedQuery"));
            }
            *current = Arc::new(planned);
        }
        Ok(current.plan.clone())
    }

    pub(crate) async fn prepare(&mut self, prepare: &ast::PrepareStmt) -> SqlResult<()> {
        let declared_in = self.current_catalog().await?;
        let declared = |node: &ast::Node| match &node.node {
            Some(NodeEnum::TypeName(name)) => {
                Ok(Some(self.request(&declared_in).resolve_type(name)?.0).filter(|&ty| ty != Type::Unknown))
            }
            _ => Err(SqlError::internal("a parameter has no type name")),
        };
        let types = prepare.argtypes.iter().map(declared).collect::<SqlResult<Vec<_>>>()?;
        let node = prepare.query.as_deref().ok_or_else(|| SqlError::internal("PREPARE has no statement"))?;
        let query = self.prepare_part(node, "", &types).await?;
        self.add_statement(&prepare.name, Prepared::Query(query), Some(self.shared.presence.describe().query))
    }

    pub(crate) async fn execute_prepared(
        &mut self,
        execute: &ast::ExecuteStmt,
        explain: Option<&ast::ExplainStmt>,
        delivery: &Delivery<'_>,
        is_alone: bool,
        client: &mut dyn Client,
    ) -> SqlResult<Outcome> {
        let prepared = self.find_statement(&execute.name)?.clone();
        let Prepared::Query(query) = &*prepared else {
            return Err(SqlError::unsupported("EXECUTE of a statement that is not a query"));
        };
        let arguments = self.evaluate_arguments(execute, prepared.parameter_types()).await?;
        let explained = match explain {
            Some(explain) => Some(self.prepare_explain(explain, query).await?),
            None => None,
        };
        let query = explained.as_ref().unwrap_or(query);
        let results = self.open_query(&Query::Prepared(query, &arguments), is_alone, delivery.first_rows()).await;
        // A position would be one in the text of the PREPARE.
        results.map_err(|error| locate(error, ""))?.deliver(delivery, &self.context, client).await
    }

    async fn prepare_explain(&mut self, explain: &ast::ExplainStmt, query: &PreparedQuery) -> SqlResult<PreparedQuery> {
        let inner = match &query.node {
            Some(node) => Some(node.clone()),
            None => weft_parser::parse(&query.text)?.pop().map(|parsed| Box::new(parsed.node)),
        };
        let explain = Box::new(ast::ExplainStmt { query: inner, options: explain.options.clone() });
        self.prepare_part(&ast::Node { node: Some(NodeEnum::ExplainStmt(explain)) }, "", &query.declared_types()).await
    }

    pub(crate) async fn evaluate_arguments(
        &mut self,
        execute: &ast::ExecuteStmt,
        types: &[Type],
    ) -> SqlResult<Vec<Value>> {
        if execute.params.len() != types.len() && !types.is_empty() {
            return Err(sql_error!(
                SYNTAX_ERROR,
                "wrong number of parameters for prepared statement \"{}\"",
                execute.name
            )
            .detail(format!("Expected {} parameters but got {}.", types.len(), execute.params.len())));
        }
        let statement = self.begin_statement().await?;
        let (catalog, mut arguments) = (self.catalog(&statement).await?, Vec::new());
        for (node, &ty) in execute.params.iter().zip(types) {
            let (kind, target) = (ExpressionKind::Constant, Some((ty, NO_TYPMOD)));
            let expression = weft_exec::expression(node, kind, None, target, &self.request(&catalog))?;
            arguments.push(expression.evaluate(&[], &statement, &self.context).await?);
        }
        Ok(arguments)
    }
}

fn result_shape(plan: &Plan) -> impl Iterator<Item = (&str, Type, i32)> {
    plan.columns().into_iter().flatten().map(|column| (&*column.name, column.ty, column.typmod))
}
