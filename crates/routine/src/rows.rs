//! Runs the SQL of a body, and reads what it gives.

use std::sync::Arc;

use weft_catalog::{is_restart, txn_error};
use weft_exec::{Command, Cursor, Plan, Request, Reservation, ResultColumn, Rows};
use weft_parser::{NodeEnum, Parsed};
use weft_types::{SqlError, SqlResult, Type, Value, sql_error};

use crate::caller::Caller;
use crate::convert::Typed;
use crate::frame::Frame;
use crate::link::{Atomic, Demand, Outcome};
use crate::program::Query;
use crate::sql::{Form, Sql, filling_query, is_planned, without_position};

const BATCH_ROWS_MAX: usize = 1024;

/// The rows of a statement that has begun.
pub(crate) struct Results {
    source: Source,
    batch: Rows,
    position: usize,
    /// The rows that it wrote, or that have been fetched.
    pub count: u64,
}

enum Source {
    /// The cursor is gone once it has given all.
    Plan(Arc<Plan>, Option<Cursor>),
    Given(Option<Vec<ResultColumn>>),
}

impl From<Outcome> for Results {
    fn from(Outcome { columns, rows, count }: Outcome) -> Results {
        Results { source: Source::Given(columns), batch: rows, position: 0, count }
    }
}

impl Results {
    pub fn columns(&self) -> Option<&[ResultColumn]> {
        match &self.source {
            Source::Plan(plan, _) => plan.columns(),
            Source::Given(columns) => columns.as_deref(),
        }
    }

    pub fn command(&self) -> Option<Command> {
        if let Source::Plan(plan, _) = &self.source { Some(plan.command()) } else { None }
    }

    async fn fetch(&mut self, wanted: usize, caller: &Caller<'_>) -> SqlResult<()> {
        let Source::Plan(plan, unread) = &mut self.source else { return Ok(()) };
        let Some(cursor) = unread else { return Ok(()) };
        let rows = cursor.next(caller.context(), wanted).await.map_err(without_position)?;
        match rows {
            Some(rows) => (self.count, self.batch, self.position) = (self.count + rows.len() as u64, rows, 0),
            None if plan.columns().is_none() => self.count = unread.take().map_or(0, |done| done.rows_affected()),
            None => *unread = None,
        }
        Ok(())
    }

    pub async fn next(&mut self, caller: &Caller<'_>) -> SqlResult<Option<Vec<Value>>> {
        if self.position == self.batch.len() {
            self.fetch((self.batch.len() * 2).min(BATCH_ROWS_MAX), caller).await?;
        }
        let row = (self.position < self.batch.len()).then(|| self.batch.row(self.position).to_vec());
        self.position += usize::from(row.is_some());
        Ok(row)
    }

    pub async fn drain(&mut self, caller: &Caller<'_>) -> SqlResult<()> {
        while let Source::Plan(_, Some(_)) = self.source {
            self.fetch(BATCH_ROWS_MAX, caller).await?;
        }
        Ok(())
    }

    pub async fn collect(mut self, reservation: &mut Reservation, caller: &Caller<'_>) -> SqlResult<Outcome> {
        let columns = self.columns().map(<[_]>::to_vec);
        let mut rows = Rows::new(columns.as_ref().map_or(0, Vec::len));
        while let Some(row) = self.next(caller).await? {
            reservation.hold(&row, caller.engine)?;
            rows.push(row);
        }
        Ok(Outcome { columns, rows, count: self.count })
    }

    pub fn typed(&self, row: Vec<Value>) -> impl Iterator<Item = Typed> {
        row.into_iter().zip(self.columns().unwrap_or_default().iter().map(|column| column.ty))
    }
}

impl Caller<'_> {
    /// Runs a plan up to its first `wanted` rows, which for one that writes is to its end.
    async fn start(&mut self, plan: &Arc<Plan>, arguments: Vec<Value>, wanted: usize) -> SqlResult<Results> {
        if let Some(command) = plan.writing_command() {
            self.check_writable(command)?;
        }
        let refusal = || SqlError::unsupported("a query in a function that is called from here");
        let statement = self.step().ok_or_else(refusal)?;
        statement.use_objects(plan.objects()).await.map_err(txn_error)?;
        let source = Source::Plan(plan.clone(), Some(plan.run(statement, arguments)));
        let mut results = Results { source, batch: Rows::default(), position: 0, count: 0 };
        let fetched = results.fetch(wanted, self).await;
        self.catch_up();
        fetched.and_then(|()| plan.check_unaltered(&self.catalog)).map(|()| results)
    }

    async fn start_planned(
        &mut self,
        plan: impl Fn(&Caller) -> SqlResult<Arc<Plan>>,
        arguments: &[Value],
        wanted: usize,
    ) -> SqlResult<Results> {
        if !self.restarts_alone() {
            return self.start(&plan(self)?, arguments.to_vec(), wanted).await;
        }
        let mut restarts = false;
        loop {
            self.ask(Demand::Begin { restarts }).await?;
            let plan = plan(self)?;
            match Box::pin(self.start(&plan, arguments.to_vec(), wanted)).await {
                Err(error) if is_restart(&error) && plan.command() != Command::Call => restarts = true,
                result => return result,
            }
        }
    }

    /// Runs a `CREATE TABLE AS` with a plan of its query.
    async fn fill(
        &mut self,
        parsed: Arc<Parsed>,
        plan: SqlResult<Arc<Plan>>,
        arguments: &[Value],
    ) -> SqlResult<Results> {
        self.check_volatile("CREATE TABLE AS")?;
        self.ask(Demand::Fill(parsed, plan?, arguments.to_vec())).await.map(Results::from).map_err(without_position)
    }

    async fn utility(&mut self, parsed: &Arc<Parsed>) -> SqlResult<Results> {
        let outcome = match &parsed.node.node {
            Some(NodeEnum::TransactionStmt(_)) => Err(SqlError::unsupported("a transaction command inside a routine")),
            Some(NodeEnum::CopyStmt(_)) => Err(SqlError::unsupported("COPY inside a routine")),
            Some(NodeEnum::VariableShowStmt(_)) => self.ask(Demand::Utility(parsed.clone())).await,
            _ if !self.is_volatile => self.check_volatile("a utility statement").map(|()| Outcome::default()),
            Some(NodeEnum::DoStmt(block)) => {
                crate::library::run_nested_block(block, self).await.map(|()| Outcome::default())
            }
            _ => self.ask(Demand::Utility(parsed.clone())).await,
        };
        outcome.map(Results::from).map_err(without_position)
    }
}

impl Frame<'_> {
    pub(crate) async fn start(&mut self, sql: &Sql, as_value: bool, wanted: usize) -> SqlResult<Results> {
        let Frame { program, values, caller, .. } = self;
        let plan = |caller: &Caller| match &sql.prepared(as_value, program, values, caller)?.form {
            Form::Planned(plan) => Ok(plan.clone()),
            Form::Simple(_) => Err(SqlError::internal("an expression was run as a query")),
        };
        let results = if is_planned(&sql.parsed) {
            caller.start_planned(plan, values, wanted).await
        } else if filling_query(&sql.parsed).is_some() {
            Box::pin(caller.fill(sql.parsed.clone(), plan(caller), values)).await
        } else {
            Box::pin(caller.utility(&sql.parsed)).await
        };
        results.map_err(|error| program.in_statement(error, &sql.text))
    }

    /// The value of an expression, if it can be had without waiting.
    #[inline]
    pub(crate) fn value_now(&self, sql: &Sql) -> Option<SqlResult<Typed>> {
        let prepared = sql.prepared(true, self.program, &self.values, &self.caller).ok()?;
        let Form::Simple(expression) = &prepared.form else { return None };
        let value = expression.of_arguments_now(&self.values, self.caller.context())?;
        Some(value.map(|value| (value, expression.ty())).map_err(without_position))
    }

    #[inline]
    pub(crate) async fn value(&mut self, sql: &Sql) -> SqlResult<Typed> {
        match self.value_now(sql) {
            Some(value) => value,
            None => Box::pin(self.awaited_value(sql)).await,
        }
    }

    async fn awaited_value(&mut self, sql: &Sql) -> SqlResult<Typed> {
        if let Form::Simple(expression) = &sql.prepared(true, self.program, &self.values, &self.caller)?.form {
            let value = expression.of_arguments(&self.values, self.caller.step().as_ref(), self.caller.context()).await;
            self.caller.catch_up();
            return Ok((value.map_err(without_position)?, expression.ty()));
        }
        let mut results = self.start(sql, true, 2).await?;
        let ty = match results.columns().unwrap_or_default() {
            [column] => column.ty,
            columns => return Err(sql_error!(SYNTAX_ERROR, "query returned {} columns", columns.len())),
        };
        match (results.next(&self.caller).await?, results.next(&self.caller).await?) {
            (_, Some(_)) => Err(sql_error!(CARDINALITY_VIOLATION, "query returned more than one row")),
            (row, None) => Ok((row.and_then(|mut row| row.pop()).unwrap_or_default(), ty)),
        }
    }

    pub(crate) async fn query(&mut self, query: &Query, wanted: usize) -> SqlResult<Results> {
        match query {
            Query::Static(sql) => self.start(sql, false, wanted).await,
            Query::Dynamic(text, parameters) => Box::pin(self.execute(text, parameters, wanted)).await,
        }
    }

    /// Of several statements, gives the results of the last.
    async fn execute(&mut self, text: &Sql, parameters: &[Sql], wanted: usize) -> SqlResult<Results> {
        let is_null = || sql_error!(NULL_VALUE_NOT_ALLOWED, "query string argument of EXECUTE is null");
        let (text, mut arguments) = (self.text(text).await?.ok_or_else(is_null)?, Vec::new());
        let mut types = Vec::<Option<Type>>::new();
        for parameter in parameters {
            let (value, ty) = self.value(parameter).await?;
            arguments.push(value);
            types.push(Some(ty));
        }
        let (_atomic, mut results) = (Atomic::new(&self.caller.link), Results::from(Outcome::default()));
        for parsed in weft_parser::parse(&text).map_err(without_position)? {
            results.drain(&self.caller).await?;
            let plan = |caller: &Caller| {
                let request = Request { parameter_types: &types, allow_parameters: true, ..caller.request() };
                let plan = weft_exec::plan(filling_query(&parsed).unwrap_or(&parsed.node), &request)
                    .map_err(without_position)?;
                match plan.parameter_types().len() {
                    count if count > types.len() => {
                        Err(sql_error!(UNDEFINED_PARAMETER, "there is no parameter ${count}"))
                    }
                    _ => Ok(plan),
                }
            };
            let started = match &parsed.node.node {
                _ if is_planned(&parsed) => self.caller.start_planned(plan, &arguments, wanted).await,
                _ if filling_query(&parsed).is_some() => {
                    let plan = plan(&self.caller);
                    self.caller.fill(Arc::new(parsed), plan, &arguments).await
                }
                Some(NodeEnum::SelectStmt(_)) => Err(SqlError::unsupported("EXECUTE of SELECT ... INTO")),
                _ => self.caller.utility(&Arc::new(parsed)).await,
            };
            results = started.map_err(|error| self.program.in_statement(error, &text))?;
        }
        Ok(results)
    }

    pub(crate) async fn text(&mut self, sql: &Sql) -> SqlResult<Option<String>> {
        let (value, _) = self.value(sql).await?;
        Ok((!value.is_null()).then(|| value.to_text(&self.caller.context().style)))
    }
}
