//! LIMIT and OFFSET, and the check that a subquery has at most one row.

use std::sync::Arc;

use async_trait::async_trait;
use weft_planner::Physical;
use weft_types::{SqlError, SqlResult, SqlState, Value, sql_error};

use super::{Operator, Program, Stream, pick};
use crate::Rows;
use crate::compiler::Compiler;
use crate::env::Env;
use crate::expr::{Expr, Input};
use crate::scalar::{Layout, positions};

pub(crate) fn more_than_one_row() -> SqlError {
    sql_error!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression")
}

struct Limit {
    input: Arc<dyn Program>,
    offset: Option<Expr>,
    count: Option<Expr>,
    ties: Vec<usize>,
}

struct SingleRow {
    input: Arc<dyn Program>,
    width: usize,
}

impl Compiler<'_> {
    pub(crate) fn limit(&mut self, input: &Physical, limit: &weft_binder::Limit) -> SqlResult<Arc<dyn Program>> {
        let mut compile =
            |value: &Option<_>| value.as_ref().map(|value| self.single_use(value, Layout::default())).transpose();
        let (offset, count, ties) =
            (compile(&limit.offset)?, compile(&limit.count)?, positions(&input.outputs, &limit.ties)?);
        Ok(Arc::new(Limit { input: self.program(input)?, offset, count, ties }))
    }

    pub(crate) fn single_row(&mut self, input: &Physical) -> SqlResult<Arc<dyn Program>> {
        Ok(Arc::new(SingleRow { input: self.program(input)?, width: input.outputs.len() }))
    }
}

impl Program for Limit {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(LimitOperator { input: Stream::open(&self.input), program: self, remaining: None, last: Vec::new() })
    }
}

struct LimitOperator {
    program: Arc<Limit>,
    input: Stream,
    /// `None` until the offset has been skipped.
    remaining: Option<usize>,
    /// For WITH TIES, the sort key of the last row given.
    last: Vec<Value>,
}

async fn row_count(expr: &Option<Expr>, clause: &str, state: SqlState, env: &mut Env<'_>) -> SqlResult<Option<usize>> {
    let Some(expr) = expr else { return Ok(None) };
    let count = expr.evaluate(Input::none(), env).await?.as_i64().map(usize::try_from).transpose();
    count.map_err(|_| SqlError::new(state, format!("{clause} must not be negative")))
}

impl LimitOperator {
    async fn start(&mut self, env: &mut Env<'_>) -> SqlResult<usize> {
        let Limit { offset, count, ties, .. } = &*self.program;
        let offset = row_count(offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, env).await?;
        let count = row_count(count, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, env).await?;
        let mut skipped = offset.filter(|_| count != Some(0)).unwrap_or(0);
        if let (Some(count), true) = (count, ties.is_empty()) {
            self.input.bound(count.saturating_add(skipped));
        }
        while skipped > 0 {
            skipped -= self.input.next(env, skipped).await?.map_or(skipped, |rows| rows.len());
        }
        Ok(count.unwrap_or(usize::MAX))
    }
}

#[async_trait]
impl Operator for LimitOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let remaining = match self.remaining {
            Some(remaining) => remaining,
            None => self.start(env).await?,
        };
        if remaining == 0 && self.last.is_empty() {
            return Ok(None);
        }
        let Some(rows) = self.input.next(env, want.min(remaining)).await? else { return Ok(None) };
        let previous = std::mem::take(&mut self.last);
        pick(rows.row(rows.len() - 1), &self.program.ties, &mut self.last);
        self.remaining = Some(remaining.saturating_sub(rows.len()));
        Ok((remaining > 0 || self.last == previous).then_some(rows))
    }
}

impl Program for SingleRow {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(SingleRowOperator { input: Some(Stream::open(&self.input)), width: self.width })
    }
}

struct SingleRowOperator {
    input: Option<Stream>,
    width: usize,
}

#[async_trait]
impl Operator for SingleRowOperator {
    async fn next(&mut self, env: &mut Env<'_>, _: usize) -> SqlResult<Option<Rows>> {
        let Some(mut input) = self.input.take() else { return Ok(None) };
        match (input.next(env, 1).await?, input.next(env, 1).await?) {
            (_, Some(_)) => Err(more_than_one_row()),
            (row, None) => Ok(row.or_else(|| Some(Rows::from_values(self.width, 1, vec![Value::Null; self.width])))),
        }
    }
}
