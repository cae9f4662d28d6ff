//! Operators that work on one row at a time: filters, projections and set-returning functions.

use std::sync::Arc;

use async_trait::async_trait;
use weft_binder::{Op, Scalar};
use weft_functions::{Body, SetFn};
use weft_planner::{Node, Physical};
use weft_types::{SqlResult, Value};

use super::{Operator, Program, Reader, Stream};
use crate::Rows;
use crate::compiler::Compiler;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all};
use crate::rows::value_bytes;
use crate::scalar::Layout;

/// A batch of computed rows ends at this size, since batches in flight are outside the memory budget.
const BATCH_BYTES_MAX: usize = 8 << 20;

struct Map {
    input: Arc<dyn Program>,
    step: Step,
}

pub(super) enum Step {
    Filter(Expr),
    Project(Vec<Expr>),
}

struct Expand {
    input: Arc<dyn Program>,
    calls: Vec<(Set, Vec<Expr>)>,
    has_ordinality: bool,
    width: usize,
}

enum Set {
    BuiltIn(SetFn),
    Routine(Box<crate::CallSite>),
    /// The one argument is a set of one.
    Value,
}

/// Whether a projection leaves every value where it is.
pub(super) fn only_renames(input: &Physical, exprs: &[Scalar]) -> bool {
    exprs.iter().map(Scalar::as_column).eq(input.outputs.iter().copied().map(Some))
}

impl Compiler<'_> {
    pub(crate) fn filter(&mut self, input: &Physical, predicate: &Scalar) -> SqlResult<Arc<dyn Program>> {
        let step = Step::Filter(self.per_row(predicate, Layout::row(&input.outputs))?);
        Ok(Arc::new(Map { input: self.program(input)?, step }))
    }

    pub(crate) fn project(&mut self, input: &Physical, exprs: &[Scalar]) -> SqlResult<Arc<dyn Program>> {
        if only_renames(input, exprs) {
            return self.program(input);
        }
        let step = Step::Project(self.per_row_all(exprs, Layout::row(&input.outputs))?);
        Ok(Arc::new(Map { input: self.program(input)?, step }))
    }

    /// The plan as steps over a work table, if it is no more than that, and can be run twice or ahead of need.
    pub(super) fn steps_over(&mut self, plan: &Physical, work_table: usize) -> SqlResult<Option<Vec<Step>>> {
        let is_plain = |scalar: &Scalar| !scalar.is_volatile() && !scalar.nodes().any(crate::scalar::waits);
        let (input, step) = match &plan.node {
            Node::WorkTable(number) => return Ok((*number == work_table && self.counted.is_empty()).then(Vec::new)),
            _ if !plan.scalars().into_iter().all(is_plain) => return Ok(None),
            Node::Filter { input, predicate } => {
                (input, Step::Filter(self.single_use(predicate, Layout::row(&input.outputs))?))
            }
            Node::Project { input, exprs } if only_renames(input, exprs) => return self.steps_over(input, work_table),
            Node::Project { input, exprs } => {
                (input, Step::Project(self.single_use_all(exprs, Layout::row(&input.outputs))?))
            }
            _ => return Ok(None),
        };
        Ok(self.steps_over(input, work_table)?.map(|steps| steps.into_iter().chain([step]).collect()))
    }

    pub(crate) fn expand(
        &mut self,
        input: &Physical,
        calls: &[Scalar],
        has_ordinality: bool,
    ) -> SqlResult<Arc<dyn Program>> {
        let layout = Layout::row(&input.outputs);
        let width = input.outputs.len() + calls.len() + usize::from(has_ordinality);
        let calls = calls.iter().map(|call| match call.op {
            Op::Call(&weft_functions::Function { body: Body::Set(function), .. }) => {
                Ok((Set::BuiltIn(function), self.single_use_all(&call.args, layout)?))
            }
            Op::Call(function) if weft_binder::is_set(function) => {
                Ok((Set::Routine(self.scalars.call_site(function)?), self.single_use_all(&call.args, layout)?))
            }
            _ => Ok((Set::Value, vec![self.single_use(call, layout)?])),
        });
        let calls = calls.collect::<SqlResult<_>>()?;
        Ok(Arc::new(Expand { input: self.program(input)?, calls, has_ordinality, width }))
    }
}

impl Step {
    /// A projection gives no more than `want` rows, and leaves the input for the others in `postponed`.
    #[inline]
    pub(super) async fn apply(
        &self,
        mut rows: Rows,
        want: usize,
        postponed: &mut Rows,
        env: &mut Env<'_>,
    ) -> SqlResult<Rows> {
        match self {
            Step::Filter(predicate) => {
                let mut kept = smallvec::SmallVec::<[bool; 16]>::with_capacity(rows.len());
                for row in rows.iter() {
                    kept.push(match predicate.at_once(Input::row(row), env.arguments) {
                        Some(verdict) => verdict.as_bool() == Some(true),
                        None => predicate.holds(Input::row(row), env).await?,
                    });
                }
                if kept.contains(&false) {
                    rows.retain(&kept);
                }
                Ok(rows)
            }
            Step::Project(exprs) => {
                let (mut projected, mut bytes) = (Rows::with_capacity(exprs.len(), rows.len()), 0);
                for row in rows.iter() {
                    if let Some(last) = projected.iter().next_back() {
                        bytes += value_bytes(last);
                        if bytes > BATCH_BYTES_MAX || projected.len() == want {
                            *postponed = rows.slice(projected.len(), usize::MAX);
                            break;
                        }
                    }
                    evaluate_all(exprs, Input::row(row), env, projected.grow()).await?;
                }
                Ok(projected)
            }
        }
    }
}

impl Program for Map {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(MapOperator { input: Stream::open(&self.input), program: self, postponed: Rows::default() })
    }
}

struct MapOperator {
    program: Arc<Map>,
    input: Stream,
    /// The input rows that the last batch had no room for.
    postponed: Rows,
}

#[async_trait]
impl Operator for MapOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let mut rows = std::mem::take(&mut self.postponed);
        if rows.is_empty() {
            let Some(fresh) = self.input.next(env, want).await? else { return Ok(None) };
            rows = fresh;
        }
        self.program.step.apply(rows, want, &mut self.postponed, env).await.map(Some)
    }

    fn bound(&mut self, rows: usize) {
        if let Step::Project(_) = self.program.step {
            self.input.bound(rows);
        }
    }
}

impl Program for Expand {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        let input = Reader::new(Stream::open(&self.input), 1);
        Box::new(ExpandOperator { program: self, input, sets: Vec::new(), ordinal: 0 })
    }
}

struct ExpandOperator {
    program: Arc<Expand>,
    input: Reader,
    /// Those of the current input row.
    sets: Vec<Box<dyn Iterator<Item = SqlResult<Value>> + Send>>,
    ordinal: i64,
}

#[async_trait]
impl Operator for ExpandOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let (mut rows, mut items, mut bytes) = (Rows::new(self.program.width), Vec::new(), 0);
        while rows.len() < want && bytes <= BATCH_BYTES_MAX {
            for set in &mut self.sets {
                items.push(set.next().transpose()?);
            }
            if items.iter().any(Option::is_some) {
                self.ordinal += 1;
                let ordinal = self.program.has_ordinality.then_some(Value::Int8(self.ordinal));
                let items = items.drain(..).map(Option::unwrap_or_default);
                rows.push(self.input.current().iter().cloned().chain(items).chain(ordinal));
                bytes += value_bytes(rows.row(rows.len() - 1));
                continue;
            }
            items.clear();
            self.sets.clear();
            self.ordinal = 0;
            if !self.input.advance(env).await? {
                return Ok(Some(rows).filter(|rows| !rows.is_empty()));
            }
            for (function, exprs) in &self.program.calls {
                let mut args = Vec::new();
                evaluate_all(exprs, Input::row(self.input.current()), env, &mut args).await?;
                self.sets.push(match function {
                    Set::BuiltIn(function) => Box::new(function(&args, env.context)?.fuse()),
                    Set::Routine(site) => {
                        Box::new(site.values(&args, Some(env.statement), env.context).await?.into_iter().map(Ok))
                    }
                    Set::Value => Box::new(args.into_iter().map(Ok)),
                });
            }
        }
        Ok(Some(rows))
    }
}
