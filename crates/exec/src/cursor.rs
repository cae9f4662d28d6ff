//! One run of a plan.

use std::sync::Arc;
use std::time::Instant;

use weft_functions::Context;
use weft_txn::Statement;
use weft_types::{SqlResult, Value};

use crate::engine::Reservation;
use crate::env::{Env, Memory};
use crate::expr::Input;
use crate::operator::{BATCH_ROWS, Program, Stream};
use crate::plan::Body;
use crate::{Plan, Rows};

/// Dropping it stops the statement.
pub struct Cursor {
    plan: Arc<Plan>,
    statement: Statement,
    arguments: Vec<Value>,
    has_started: bool,
    /// Made on first use: a read of one key needs none.
    run: Option<Box<Run>>,
}

#[derive(Default)]
struct Run {
    rows: Stream,
    memory: Memory,
    reservation: Reservation,
}

impl Cursor {
    #[inline]
    pub(crate) fn new(plan: Arc<Plan>, statement: Statement, arguments: Vec<Value>) -> Cursor {
        Cursor { plan, statement, arguments, has_started: false, run: None }
    }

    /// From one to `max_rows` rows, or `None` at the end. A plan that is not read-only does all its work in the first
    /// call, so that it can restart before the client has seen a row.
    pub async fn next(&mut self, context: &Context, max_rows: usize) -> SqlResult<Option<Rows>> {
        let Cursor { plan, statement, arguments, has_started, run } = self;
        if let Some(revisions) = plan.revisions.as_ref().filter(|_| !*has_started)
            && let Some(revised) = revisions.choose(plan, statement, arguments, context).await?
        {
            *plan = revised;
        }
        let (is_first, surroundings) = (!std::mem::replace(has_started, true), &plan.surroundings);
        match &plan.body {
            Body::Point(_) if !is_first => Ok(None),
            Body::Point(point) => {
                point
                    .run(&mut Env { surroundings, statement, context, arguments, memory: &mut Memory::default() })
                    .await
            }
            Body::Program(program) => {
                let Run { rows, memory, reservation } = &mut **run.get_or_insert_default();
                let env = &mut Env { surroundings, statement, context, arguments, memory };
                if is_first {
                    *rows = start(plan, program, reservation, env).await?;
                }
                rows.next(env, max_rows).await
            }
        }
    }

    /// Gives a plan from [`crate::plan_load`] its rows, before the first step.
    pub fn supply(&mut self, rows: Rows) {
        self.run.get_or_insert_default().memory.supplied = rows;
    }

    /// The rows that an INSERT, UPDATE or DELETE wrote.
    #[inline]
    pub fn rows_affected(&self) -> u64 {
        self.run.as_ref().map_or(0, |run| run.memory.rows_affected)
    }
}

async fn drain(mut rows: Stream, env: &mut Env<'_>) -> SqlResult<()> {
    while rows.next(env, BATCH_ROWS).await?.is_some() {}
    Ok(())
}

async fn start(
    plan: &Plan,
    program: &Arc<dyn Program>,
    reservation: &mut Reservation,
    env: &mut Env<'_>,
) -> SqlResult<Stream> {
    if let Some(refusal) = &plan.usage.refusal {
        return Err(refusal.clone());
    }
    if let Some(table) = plan
        .usage
        .secured
        .as_ref()
        .filter(|_| env.context.session.setting("row_security").is_ok_and(|own| own == "off"))
    {
        return Err(weft_types::sql_error!(
            INSUFFICIENT_PRIVILEGE,
            "query would be affected by row-level security policy for table \"{table}\""
        ));
    }
    if let Some(explanation) = plan.explanation.as_ref().filter(|explanation| !explanation.options.analyzes) {
        return Ok(Stream::holding(explanation.rows(None)));
    }
    let started = plan.explanation.as_ref().map(|_| Instant::now());
    let rows = match plan.stages.is_empty() {
        true => run(plan, program, true, reservation, env).await?,
        false => Box::pin(run_stages(plan, program, reservation, env)).await?,
    };
    Ok(match plan.explanation.as_ref().zip(started) {
        Some((explanation, started)) => Stream::holding(explanation.rows(Some((env.memory, started.elapsed())))),
        None => rows,
    })
}

/// Runs the statement and the actions of its rules one by one. Each starts afresh, and sees what those before have done.
async fn run_stages(
    plan: &Plan,
    own: &Arc<dyn Program>,
    reservation: &mut Reservation,
    env: &mut Env<'_>,
) -> SqlResult<Stream> {
    if env.context.session.setting("session_replication_role").is_ok_and(|role| role == "replica") {
        return Err(weft_types::SqlError::unsupported(
            "a write that fires a rule while session_replication_role is replica",
        ));
    }
    let mut rows = Stream::default();
    for stage in &plan.stages {
        let (statement, mut memory) = (env.statement.step(), Memory::default());
        let stage_env = &mut Env { statement: &statement, memory: &mut memory, ..*env };
        match stage {
            Some(action) => drop(run(plan, action, false, reservation, stage_env).await?),
            None => {
                rows = run(plan, own, true, reservation, stage_env).await?;
                env.memory.counts = memory.counts;
            }
        }
        env.memory.rows_affected += memory.rows_affected;
    }
    Ok(rows)
}

/// Does all the writes of a program, and with `is_whole` those of the statement's WITH queries.
async fn run(
    plan: &Plan,
    program: &Arc<dyn Program>,
    is_whole: bool,
    reservation: &mut Reservation,
    env: &mut Env<'_>,
) -> SqlResult<Stream> {
    env.memory.revised = (!plan.writes.is_empty()).then(Default::default);
    env.memory.checks = (!plan.writes.is_empty()).then(Default::default);
    env.memory.writes_singly = plan.usage.may_write;
    for (table, slot) in &plan.usage.stamped {
        plan.surroundings
            .catalog
            .table(*table)
            .iter()
            .for_each(|table| env.statement.stamp_at_commit(table.primary.storage, *slot));
    }
    for constant in &plan.at_start {
        constant.evaluate_now(Input::none(), &mut env.frame(&[]))?;
    }
    let mut rows = Stream::open(program);
    if plan.columns().is_none() || plan.explanation.is_some() || !is_whole {
        drain(std::mem::take(&mut rows), env).await?;
    } else if !plan.is_read_only() || plan.calls_routines() {
        rows = Stream::holding(rows.collect(env, reservation).await?);
    }
    for write in plan.writes.iter().filter(|_| is_whole) {
        drain(Stream::open(write), env).await?;
    }
    if let Some(checks) = env.memory.checks.take() {
        Box::pin(checks.run(env.statement, &env.surroundings.catalog, env.context)).await?;
    }
    if let Some(agenda) = env.memory.agenda.take() {
        Box::pin(agenda.run((env.statement, env.context))).await?;
    }
    Ok(rows)
}
