//! Common table expressions that are computed once and read several times, and recursive ones.

use std::sync::Arc;

use async_trait::async_trait;
use weft_planner::Physical;
use weft_types::SqlResult;

use super::set::Seen;
use super::{Operator, Program, Stream};
use crate::Rows;
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;

pub(crate) struct CteProgram {
    pub number: usize,
    pub body: Arc<dyn Program>,
}

/// The rows computed so far. It runs only as far as its furthest reader, since it may have no end.
#[derive(Default)]
pub(crate) struct CteState {
    rest: Option<Stream>,
    rows: Rows,
    reservation: Reservation,
}

impl Program for CteProgram {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(CteOperator { program: self, given: 0 })
    }
}

struct CteOperator {
    program: Arc<CteProgram>,
    given: usize,
}

#[async_trait]
impl Operator for CteOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let CteProgram { number, body } = &*self.program;
        if self.given == env.memory.ctes.at(*number).rows.len() {
            let mut state = std::mem::take(env.memory.ctes.at(*number));
            if let Some(rows) = state.rest.get_or_insert_with(|| Stream::open(body)).next(env, want).await? {
                env.reserve(&mut state.reservation, rows.bytes())?;
                if state.rows.is_empty() { state.rows = rows } else { state.rows.append(rows) }
            }
            *env.memory.ctes.at(*number) = state;
        }
        let rows = env.memory.ctes.at(*number).rows.slice(self.given, want);
        self.given += rows.len();
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}

struct Recursive {
    first: Arc<dyn Program>,
    step: Arc<dyn Program>,
    /// The same, if it only filters and computes. A round of one row then opens no operator.
    plain_step: Option<Vec<super::map::Step>>,
    work_table: usize,
    ctes: Vec<usize>,
    width: usize,
    /// All positions, if duplicates are dropped.
    distinct_on: Option<Vec<usize>>,
}

impl Compiler<'_> {
    pub(crate) fn recursive(
        &mut self,
        [first, step]: &[Physical; 2],
        work_table: usize,
        keeps_duplicates: bool,
        ctes: &[usize],
    ) -> SqlResult<Arc<dyn Program>> {
        let width = first.outputs.len();
        let plain_step = if keeps_duplicates { self.steps_over(step, work_table)? } else { None };
        let (first, step) = (self.program(first)?, self.as_rows_only(|compiler| compiler.program(step))?);
        let distinct_on = (!keeps_duplicates).then(|| (0..width).collect());
        Ok(Arc::new(Recursive { first, step, plain_step, work_table, ctes: ctes.to_vec(), width, distinct_on }))
    }
}

impl Program for Recursive {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        let (round, added) = (Stream::open(&self.first), Rows::new(self.width));
        Box::new(RecursiveOperator {
            program: self,
            round,
            added,
            seen: Seen::default(),
            reservation: Reservation::default(),
        })
    }
}

struct RecursiveOperator {
    program: Arc<Recursive>,
    round: Stream,
    /// What the current round has given.
    added: Rows,
    seen: Seen,
    reservation: Reservation,
}

/// Goes on from the one row in `last`. It stops before a round that gives nothing or fails, which is run the usual way.
async fn plain_rounds(steps: &[super::map::Step], last: &mut Rows, want: usize, env: &mut Env<'_>) -> Rows {
    let (mut given, mut bytes) = (Rows::new(last.width()), 0);
    while given.len() < want && bytes < 1 << 20 {
        let mut rows = last.clone();
        for step in steps {
            rows = step.apply(rows, 1, &mut Rows::default(), env).await.unwrap_or_default();
        }
        if rows.is_empty() {
            break;
        }
        bytes += rows.bytes();
        given.push(rows.row(0).iter().cloned());
        *last = rows;
    }
    given
}

#[async_trait]
impl Operator for RecursiveOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let program = &*self.program;
        loop {
            if let Some(mut rows) = self.round.next(env, want).await? {
                if let Some(positions) = &program.distinct_on {
                    self.seen.retain_new(&mut rows, positions, env)?;
                }
                env.reserve(&mut self.reservation, rows.bytes())?;
                self.added.append(rows.clone());
                return Ok(Some(rows));
            }
            if self.added.is_empty() {
                return Ok(None);
            }
            if let Some(steps) = program.plain_step.as_ref().filter(|_| self.added.len() == 1) {
                let rows = plain_rounds(steps, &mut self.added, want, env).await;
                if !rows.is_empty() {
                    return Ok(Some(rows));
                }
            }
            let added = std::mem::replace(&mut self.added, Rows::new(program.width));
            *env.memory.work_tables.at(program.work_table) = added;
            env.renew_ctes(&program.ctes);
            (self.round, self.reservation) = (Stream::open(&program.step), Reservation::default());
        }
    }
}
