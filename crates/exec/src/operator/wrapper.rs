//! Programs that stand in front of another: to count its rows, or to give it stack.

use std::sync::Arc;

use async_trait::async_trait;
use weft_types::SqlResult;

use super::{Operator, Program};
use crate::Rows;
use crate::compiler::Compiler;
use crate::env::Env;

enum Wrapper {
    Count(usize),
    Deep,
}

struct Wrapped(Wrapper, Arc<dyn Program>);

impl Compiler<'_> {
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
        Box::new(WrappedOperator { program: self, inner, has_started: false })
    }
}

struct WrappedOperator {
    program: Arc<Wrapped>,
    inner: Box<dyn Operator>,
    has_started: bool,
}

#[async_trait]
impl Operator for WrappedOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        match &self.program.0 {
            Wrapper::Count(cell) => {
                let started = std::time::Instant::now();
                env.memory.counts.at(*cell).runs += u64::from(is_first);
                let rows = self.inner.next(env, want).await?;
                let actual = env.memory.counts.at(*cell);
                actual.rows += rows.as_ref().map_or(0, Rows::len) as u64;
                actual.time += started.elapsed();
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
