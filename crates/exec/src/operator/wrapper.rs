//! Programs that stand in front of another: to hand it to the batch engine, to count its rows, or to give it stack.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use weft_types::SqlResult;

use super::{Operator, Program};
use crate::compiler::Compiler;
use crate::env::Env;
use crate::{BatchPlan, Rows};

enum Wrapper {
    Batch(Arc<dyn BatchPlan>),
    Count(usize),
    Deep,
}

struct Wrapped(Wrapper, Arc<dyn Program>);

impl Compiler<'_> {
    pub(crate) fn batched(&self, plan: Arc<dyn BatchPlan>, otherwise: Arc<dyn Program>) -> Arc<dyn Program> {
        Arc::new(Wrapped(Wrapper::Batch(plan), otherwise))
    }

    pub(crate) fn counted(&self, cell: usize, program: Arc<dyn Program>) -> Arc<dyn Program> {
        Arc::new(Wrapped(Wrapper::Count(cell), program))
    }

    pub(crate) fn deep(&self, program: Arc<dyn Program>) -> Arc<dyn Program> {
        Arc::new(Wrapped(Wrapper::Deep, program))
    }
}

fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 8 << 20, work)
}

impl Program for Wrapped {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        let inner = with_stack(|| self.1.clone().open());
        Box::new(WrappedOperator { program: self, inner, batches: None, has_started: false })
    }
}

struct WrappedOperator {
    program: Arc<Wrapped>,
    inner: Box<dyn Operator>,
    batches: Option<BoxStream<'static, SqlResult<Rows>>>,
    has_started: bool,
}

#[async_trait]
impl Operator for WrappedOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        match &self.program.0 {
            Wrapper::Batch(plan) => {
                if is_first {
                    self.batches = plan.open(env.statement, env.arguments, env.context).await?;
                }
                match &mut self.batches {
                    Some(batches) => batches.next().await.transpose(),
                    None => self.inner.next(env, want).await,
                }
            }
            Wrapper::Count(cell) => {
                let rows = self.inner.next(env, want).await?;
                let (given, runs) = env.memory.counts.at(*cell);
                *given += rows.as_ref().map_or(0, Rows::len) as u64;
                *runs += u64::from(is_first);
                Ok(rows)
            }
            Wrapper::Deep => {
                let mut step = self.inner.next(env, want);
                std::future::poll_fn(|waker| with_stack(|| step.as_mut().poll(waker))).await
            }
        }
    }

    fn bound(&mut self, rows: usize) {
        self.inner.bound(rows);
    }
}
