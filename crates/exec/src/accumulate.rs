//! An aggregate's running state, whether it is built in or a user has made it of two functions.

use std::sync::Arc;

use weft_binder::Op;
use weft_functions::{Accumulator, Body, Function, StartFn};
use weft_types::{SqlError, SqlResult, Value};

use crate::compiler::Compiler;
use crate::env::Env;
use crate::expr::{Expr, Input};
use crate::scalar::Layout;

#[derive(Clone)]
pub(crate) enum Aggregator {
    BuiltIn(StartFn),
    Defined(Arc<Steps>),
}

/// They see the state on the left, and the inputs on the right.
pub(crate) struct Steps {
    initial: Expr,
    transition: Expr,
    is_strict: bool,
    finish: Expr,
}

pub(crate) enum Running {
    BuiltIn(Box<dyn Accumulator>),
    /// There is no state until a row has come.
    Defined(Arc<Steps>, Option<Box<Value>>),
}

impl Compiler<'_> {
    pub(crate) fn aggregator(&mut self, function: &Function) -> SqlResult<Aggregator> {
        if let Body::Aggregate(start) = function.body {
            return Ok(Aggregator::BuiltIn(start));
        }
        let defined = self.planned.definitions.aggregates.iter().find(|defined| defined.function == function);
        let defined = defined.ok_or_else(|| SqlError::internal(format!("{} is not an aggregate", function.name)))?;
        let layout = Layout { left: &defined.columns[..1], right: &defined.columns[1..] };
        Ok(Aggregator::Defined(Arc::new(Steps {
            initial: self.single_use(&defined.initial, layout)?,
            transition: self.single_use(&defined.transition, layout)?,
            is_strict: matches!(&defined.transition.op, op @ (Op::Call(_) | Op::Compare(_)) if op.is_strict()),
            finish: self.single_use(&defined.finish, layout)?,
        })))
    }
}

impl Aggregator {
    pub(crate) fn start(&self, env: &Env) -> Running {
        match self {
            Aggregator::BuiltIn(start) => Running::BuiltIn(start(env.context)),
            Aggregator::Defined(steps) => Running::Defined(steps.clone(), None),
        }
    }
}

impl Steps {
    async fn advance(&self, state: &mut Option<Box<Value>>, args: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        if self.is_strict && args.iter().any(Value::is_null) {
            return Ok(());
        }
        let current = match state.take() {
            Some(current) => *current,
            None => match (self.initial.evaluate(Input::none(), env).await?, args) {
                // A strict transition with no initial state starts from the first input.
                (Value::Null, [first, ..]) if self.is_strict => {
                    *state = Some(Box::new(first.clone()));
                    return Ok(());
                }
                (initial, _) => initial,
            },
        };
        *state = Some(Box::new(self.transition.evaluate(Input::pair(&[current], args), env).await?));
        Ok(())
    }

    async fn result(&self, state: Option<&Value>, env: &mut Env<'_>) -> SqlResult<Value> {
        let state = match state {
            Some(state) => state.clone(),
            None => self.initial.evaluate(Input::none(), env).await?,
        };
        self.finish.evaluate(Input::row(&[state]), env).await
    }
}

impl Running {
    #[inline]
    pub(crate) async fn update(&mut self, args: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        match self {
            Running::BuiltIn(accumulator) => accumulator.update(args),
            Running::Defined(steps, state) => Box::pin(steps.advance(state, args, env)).await,
        }
    }

    /// The result so far; more rows may follow.
    pub(crate) async fn finish(&self, env: &mut Env<'_>) -> SqlResult<Value> {
        match self {
            Running::BuiltIn(accumulator) => accumulator.finish(),
            Running::Defined(steps, state) => Box::pin(steps.result(state.as_deref(), env)).await,
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Running::BuiltIn(accumulator) => accumulator.bytes(),
            Running::Defined(_, state) => state.as_ref().map_or(0, |state| state.heap_bytes()),
        }
    }
}
