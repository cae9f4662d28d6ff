//! Hands a subplan to the batch engine, with what that needs of the row program.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use weft_planner::Physical;
use weft_types::{SqlResult, SqlState};

use super::scan::ScanProgram;
use super::{Operator, Program, Stream};
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;
use crate::expr::{Expr, Input};
use crate::scalar::Layout;
use crate::{BatchPlan, BatchRun, Need, Offer, Rows, Supply};

enum Supplier {
    Rows(Arc<dyn Program>),
    Value(Expr),
    Spans(Box<ScanProgram>),
}

struct Batched {
    plan: Arc<dyn BatchPlan>,
    suppliers: Vec<Supplier>,
    otherwise: Arc<dyn Program>,
}

impl Compiler<'_> {
    /// `None` if the batch engine does not take the plan.
    pub(crate) fn batched(&mut self, plan: &Physical) -> SqlResult<Option<Arc<dyn Program>>> {
        let offer = Offer { plan, planned: self.planned, counted: &self.counted };
        let Some((batch, needs)) = self.surroundings.engine.batch().and_then(|engine| engine.accept(&offer)) else {
            return Ok(None);
        };
        let supplier = |need| {
            Ok(match need {
                Need::Rows(plan) => Supplier::Rows(self.shared_program(plan)?),
                Need::Value(scalar) => Supplier::Value(self.single_use(scalar, Layout::default())?),
                Need::Spans(scan) => Supplier::Spans(self.scan_program(scan, &[])?.into()),
            })
        };
        let suppliers = needs.into_iter().map(supplier).collect::<SqlResult<_>>()?;
        let otherwise = self.as_rows_only(|compiler| compiler.node(plan))?;
        Ok(Some(Arc::new(Batched { plan: batch, suppliers, otherwise })))
    }
}

impl Program for Batched {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(BatchedOperator { rows: self.otherwise.clone().open(), unstarted: Some(self), run: None })
    }
}

struct BatchedOperator {
    unstarted: Option<Arc<Batched>>,
    run: Option<BatchRun>,
    rows: Box<dyn Operator>,
}

impl Batched {
    async fn supplies(&self, reservation: &mut Reservation, env: &mut Env<'_>) -> SqlResult<Vec<Supply>> {
        let mut supplies = Vec::new();
        for supplier in &self.suppliers {
            supplies.push(match supplier {
                Supplier::Rows(program) => Supply::Rows(Stream::open(program).collect(env, reservation).await?),
                Supplier::Value(expr) => Supply::Value(expr.evaluate(Input::none(), env).await?),
                Supplier::Spans(scan) => Supply::Spans(scan.spans(Input::none(), env).await?),
            });
        }
        Ok(supplies)
    }

    async fn start(&self, env: &mut Env<'_>) -> SqlResult<Option<BatchRun>> {
        let mut reservation = Reservation::default();
        match self.supplies(&mut reservation, env).await {
            Ok(supplies) => self.plan.open(env.statement, env.arguments, env.context, &supplies).await,
            // The row program streams its inputs, and runs a subquery only if some row reaches it.
            Err(error) if is_avoidable(error.state) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn is_avoidable(state: SqlState) -> bool {
    [SqlState::OUT_OF_MEMORY, SqlState::CARDINALITY_VIOLATION].contains(&state) || state.as_str().starts_with("22")
}

#[async_trait]
impl Operator for BatchedOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        if let Some(program) = self.unstarted.take() {
            self.run = program.start(env).await?;
        }
        let Some(run) = &mut self.run else { return self.rows.next(env, want).await };
        let rows = run.rows.next().await.transpose()?;
        if rows.is_none() {
            let report = std::mem::replace(&mut run.report, Box::new(Vec::new));
            report().into_iter().for_each(|(cell, actual)| env.memory.counts.at(cell).add(actual));
        }
        Ok(rows)
    }

    fn bound(&mut self, rows: usize) {
        self.rows.bound(rows);
    }
}
