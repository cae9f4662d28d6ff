//! Compiled expressions.
//!
//! Evaluation is synchronous. A node that has to wait, such as a subquery, stops it with [`Stop::Needs`]. The caller
//! then performs that effect and evaluates again from the start, with the answers so far to hand. So subqueries stay
//! lazy under CASE, and expressions without them pay nothing for it.

use std::sync::Arc;

use smallvec::SmallVec;
use weft_binder::Op;
use weft_functions::{Comparison, Context, RowFn};
use weft_types::{SqlError, SqlResult, Value};

use crate::effect::Effect;
use crate::env::{Env, Memory};
use crate::integer::{Arithmetic, integer_of};

pub(crate) enum Expr {
    Left(usize),
    Right(usize),
    Constant(Value),
    Argument(usize),
    Operand,
    /// A cell that the caller of the subplan has filled.
    Outer(usize),
    /// Evaluated on first use and kept in a cell.
    Once(usize, Arc<Expr>),
    Call(RowFn, Box<[Expr]>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// With the call that it stands for.
    Arithmetic(Arithmetic, RowFn, Box<[Expr; 2]>),
    CompareIntegers(Comparison, Box<[Expr; 2]>),
    /// Any other operation that [`Op::apply`] computes.
    Apply(Op, Box<[Expr]>),
    /// [`Op::InList`] or [`Op::InArray`] whose items do not change during a run, hashed in a cell.
    InSet {
        cell: usize,
        is_array: bool,
        args: Box<[Expr]>,
    },
    /// OR if the deciding value is true, else AND.
    Junction(bool, Box<[Expr]>),
    Case(Box<[Expr]>),
    Coalesce(Box<[Expr]>),
    Share(Box<[Expr; 2]>),
    Effect(Effect, Box<[Expr]>),
    /// Makes sure of enough stack for the levels below.
    Deep(Box<Expr>),
}

/// The row, or pair of rows, that an expression is evaluated over.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    left: &'a [Value],
    right: &'a [Value],
    operand: &'a Value,
}

static NULL: Value = Value::Null;

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn pair(left: &'a [Value], right: &'a [Value]) -> Input<'a> {
        Input { left, right, operand: &NULL }
    }

    #[inline]
    pub(crate) fn row(row: &'a [Value]) -> Input<'a> {
        Input::pair(row, &[])
    }

    #[inline]
    pub(crate) fn none() -> Input<'a> {
        Input::row(&[])
    }
}

pub(crate) struct Frame<'a> {
    pub arguments: &'a [Value],
    pub context: &'a Context,
    pub memory: &'a mut Memory,
    /// The results of the effects that are still to be met, in order.
    pub answers: &'a [Value],
}

pub(crate) enum Stop<'e> {
    Error(SqlError),
    Needs(&'e Effect, Box<[Value]>),
}

impl From<SqlError> for Stop<'_> {
    fn from(error: SqlError) -> Self {
        Stop::Error(error)
    }
}

impl Expr {
    #[inline]
    pub(crate) async fn evaluate(&self, input: Input<'_>, env: &mut Env<'_>) -> SqlResult<Value> {
        match self.attempt(input, &mut env.frame(&[])) {
            Ok(value) => Ok(value),
            Err(Stop::Error(error)) => Err(error),
            Err(stop) => Box::pin(self.resume(stop, input, env)).await,
        }
    }

    #[inline]
    pub(crate) async fn holds(&self, input: Input<'_>, env: &mut Env<'_>) -> SqlResult<bool> {
        Ok(matches!(self.evaluate(input, env).await?, Value::Bool(true)))
    }

    async fn resume(&self, stop: Stop<'_>, input: Input<'_>, env: &mut Env<'_>) -> SqlResult<Value> {
        let (mut outcome, mut answers) = (Err(stop), Vec::new());
        loop {
            match outcome {
                Ok(value) => return Ok(value),
                Err(Stop::Error(error)) => return Err(error),
                Err(Stop::Needs(effect, args)) => answers.extend(effect.perform(&args, env).await?),
            }
            outcome = self.attempt(input, &mut env.frame(&answers));
        }
    }

    /// For callers that cannot wait.
    #[inline]
    pub(crate) fn evaluate_now(&self, input: Input, frame: &mut Frame) -> SqlResult<Value> {
        match self.attempt(input, frame) {
            Ok(value) => Ok(value),
            Err(stop) => self.resume_now(stop, input, frame),
        }
    }

    #[cold]
    fn resume_now(&self, stop: Stop<'_>, input: Input, frame: &mut Frame) -> SqlResult<Value> {
        let (mut outcome, mut answers) = (Err(stop), Vec::new());
        loop {
            answers.push(match outcome {
                Ok(value) => return Ok(value),
                Err(Stop::Error(error)) => return Err(error),
                Err(Stop::Needs(Effect::Routine(site), args)) => site.value_now(&args, frame.context)?,
                Err(Stop::Needs(Effect::Volatile(call), args)) => call(&args, frame.context)?,
                Err(Stop::Needs(..)) => {
                    return Err(SqlError::unsupported("a sequence or catalog function in this place"));
                }
            });
            let Frame { arguments, context, .. } = *frame;
            outcome = self.attempt(input, &mut Frame { arguments, context, memory: frame.memory, answers: &answers });
        }
    }

    /// The value, if it is there to be borrowed.
    #[inline]
    fn peek<'v>(&'v self, input: Input<'v>, arguments: &'v [Value]) -> Option<&'v Value> {
        match self {
            Expr::Left(position) => Some(&input.left[*position]),
            Expr::Right(position) => Some(&input.right[*position]),
            Expr::Constant(value) => Some(value),
            Expr::Argument(position) => Some(&arguments[*position]),
            Expr::Operand => Some(input.operand),
            _ => None,
        }
    }

    #[inline]
    fn integer(&self, input: &Input, arguments: &[Value]) -> Option<i64> {
        match self {
            Expr::Arithmetic(arithmetic, _, sides) => calculate(*arithmetic, sides, input, arguments),
            _ => integer_of(self.peek(*input, arguments)?),
        }
    }

    /// The value, if that takes no call and no memory.
    #[inline]
    pub(crate) fn at_once(&self, input: Input, arguments: &[Value]) -> Option<Value> {
        match self {
            Expr::Arithmetic(arithmetic, _, sides) => {
                calculate(*arithmetic, sides, &input, arguments).map(|result| arithmetic.value(result))
            }
            Expr::CompareIntegers(comparison, sides) => {
                let (left, right) = (sides[0].integer(&input, arguments)?, sides[1].integer(&input, arguments)?);
                Some(Value::Bool(comparison.holds(left.cmp(&right))))
            }
            _ => self.peek(input, arguments).cloned(),
        }
    }

    #[inline]
    fn attempt(&self, input: Input, frame: &mut Frame) -> Result<Value, Stop<'_>> {
        match self.at_once(input, frame.arguments) {
            Some(value) => Ok(value),
            None => self.compute(input, frame),
        }
    }

    fn compute(&self, input: Input, frame: &mut Frame) -> Result<Value, Stop<'_>> {
        Ok(match self {
            Expr::Left(_) | Expr::Right(_) | Expr::Constant(_) | Expr::Argument(_) | Expr::Operand => {
                return self.attempt(input, frame);
            }
            Expr::Outer(cell) => frame.memory.values.at(*cell).clone().unwrap_or_default(),
            Expr::Once(cell, expr) => match frame.memory.values.at(*cell) {
                Some(value) => value.clone(),
                None => {
                    let value = expr.attempt(input, frame)?;
                    frame.memory.values.at(*cell).insert(value).clone()
                }
            },
            Expr::Call(call, args) => match &args[..] {
                [only] => call(&[only.attempt(input, frame)?], frame.context)?,
                [left, right] => call(&[left.attempt(input, frame)?, right.attempt(input, frame)?], frame.context)?,
                _ => call(&attempt_all(args, input, frame)?, frame.context)?,
            },
            Expr::Arithmetic(_, call, sides) => {
                call(&[sides[0].attempt(input, frame)?, sides[1].attempt(input, frame)?], frame.context)?
            }
            Expr::Compare(comparison, sides) | Expr::CompareIntegers(comparison, sides) => {
                let [left, right] = &**sides;
                match (left.peek(input, frame.arguments), right.peek(input, frame.arguments)) {
                    (Some(left), Some(right)) => compare(*comparison, left, right),
                    _ => compare(*comparison, &left.attempt(input, frame)?, &right.attempt(input, frame)?),
                }
            }
            Expr::Apply(op, args) => {
                let result = match &args[..] {
                    [left, right] => {
                        op.apply(&[left.attempt(input, frame)?, right.attempt(input, frame)?], frame.context)
                    }
                    _ => op.apply(&attempt_all(args, input, frame)?, frame.context),
                };
                result.unwrap_or_else(|| Err(SqlError::internal(format!("cannot evaluate {op:?}"))))?
            }
            Expr::InSet { cell, is_array, args } => in_set(*cell, *is_array, args, input, frame)?,
            Expr::Junction(deciding, terms) => {
                let mut result = Value::Bool(!deciding);
                for term in terms {
                    match term.attempt(input, frame)? {
                        Value::Bool(truth) if truth == *deciding => return Ok(Value::Bool(truth)),
                        Value::Bool(_) => {}
                        _ => result = Value::Null,
                    }
                }
                result
            }
            Expr::Case(arms) => {
                let mut rest = &arms[..];
                while let [condition, result, later @ ..] = rest {
                    if let Value::Bool(true) = condition.attempt(input, frame)? {
                        return result.attempt(input, frame);
                    }
                    rest = later;
                }
                rest[0].attempt(input, frame)?
            }
            Expr::Coalesce(args) => {
                let mut values = args.iter().map(|arg| arg.attempt(input, frame));
                values.find(|value| !matches!(value, Ok(Value::Null))).transpose()?.unwrap_or_default()
            }
            Expr::Share(parts) => {
                let operand = parts[0].attempt(input, frame)?;
                parts[1].attempt(Input { operand: &operand, ..input }, frame)?
            }
            Expr::Effect(effect, args) => {
                let args = attempt_all(args, input, frame)?;
                effect.recall(&args, frame)?.ok_or_else(|| Stop::Needs(effect, args.into_boxed_slice()))?
            }
            Expr::Deep(expr) => stacker::maybe_grow(256 << 10, 4 << 20, || expr.attempt(input, frame))?,
        })
    }
}

fn calculate(arithmetic: Arithmetic, [left, right]: &[Expr; 2], input: &Input, arguments: &[Value]) -> Option<i64> {
    arithmetic.apply(left.integer(input, arguments)?, right.integer(input, arguments)?)
}

#[inline]
fn compare(comparison: Comparison, left: &Value, right: &Value) -> Value {
    if left.is_null() || right.is_null() { Value::Null } else { Value::Bool(comparison.holds(left.cmp(right))) }
}

fn attempt_all<'e>(exprs: &'e [Expr], input: Input, frame: &mut Frame) -> Result<SmallVec<[Value; 4]>, Stop<'e>> {
    let mut values = SmallVec::with_capacity(exprs.len());
    for expr in exprs {
        values.push(expr.attempt(input, frame)?);
    }
    Ok(values)
}

fn in_set<'e>(
    cell: usize,
    is_array: bool,
    args: &'e [Expr],
    input: Input,
    frame: &mut Frame,
) -> Result<Value, Stop<'e>> {
    let value = args[0].attempt(input, frame)?;
    let set = match frame.memory.lists.at(cell) {
        Some(set) => set,
        None => {
            let items = attempt_all(&args[1..], input, frame)?;
            let items = match &items[..] {
                [Value::Array(array)] if is_array => array.values(),
                items => items,
            };
            frame.memory.lists.at(cell).insert(items.iter().cloned().collect())
        }
    };
    let is_found = set.contains(&value);
    let is_open = if value.is_null() { !set.is_empty() } else { !is_found && set.contains(&NULL) };
    Ok(if is_open { Value::Null } else { Value::Bool(is_found) })
}

/// Appends the values of `exprs` to `out`.
#[inline]
pub(crate) async fn evaluate_all(
    exprs: &[Expr],
    input: Input<'_>,
    env: &mut Env<'_>,
    out: &mut Vec<Value>,
) -> SqlResult<()> {
    for expr in exprs {
        match expr.at_once(input, env.arguments) {
            Some(value) => out.push(value),
            None => out.push(expr.evaluate(input, env).await?),
        }
    }
    Ok(())
}

/// Whether a condition that may be absent lets the row through.
#[inline]
pub(crate) async fn passes(condition: &Option<Expr>, input: Input<'_>, env: &mut Env<'_>) -> SqlResult<bool> {
    match condition {
        Some(condition) => condition.holds(input, env).await,
        None => Ok(true),
    }
}
