//! The loop that all joins share. They differ only in the [`Matcher`] that finds a left row's candidates.

use std::sync::Arc;

use async_trait::async_trait;
use weft_binder::{ColumnId, Scalar};
use weft_planner::{Join, JoinKind, Node, Physical};
use weft_types::{KeyOrder, SqlError, SqlResult, Value};

use super::matcher::{Applied, Hashed, Matcher, Merged, Points, Ranges};
use super::{BATCH_ROWS, Operator, Program, Stream};
use crate::Rows;
use crate::compiler::Compiler;
use crate::env::Env;
use crate::expr::{Expr, Input, passes};
use crate::scalar::{Layout, position};

/// The most candidates that one step looks at.
const STEP_CANDIDATES_MAX: usize = 2 * BATCH_ROWS;

struct Shape {
    kind: JoinKind,
    left: Arc<dyn Program>,
    residual: Option<Expr>,
    /// For each output, whether it is from the right, and its position there.
    outputs: Vec<(bool, usize)>,
}

struct JoinProgram<M: Matcher> {
    shape: Shape,
    plan: M::Plan,
}

impl Compiler<'_> {
    fn shape(
        &mut self,
        kind: JoinKind,
        left: &Physical,
        right: &[ColumnId],
        residual: &Option<Scalar>,
        outputs: &[ColumnId],
    ) -> SqlResult<Shape> {
        let source =
            |&id| position(&left.outputs, id).map(|at| (false, at)).or_else(|_| Ok((true, position(right, id)?)));
        Ok(Shape {
            kind,
            residual: self.condition(residual, Layout { left: &left.outputs, right })?,
            outputs: outputs.iter().map(source).collect::<SqlResult<_>>()?,
            left: self.program(left)?,
        })
    }

    fn join<M: Matcher>(&mut self, join: &Join, outputs: &[ColumnId], plan: M::Plan) -> SqlResult<Arc<dyn Program>> {
        let shape = self.shape(join.kind, &join.left, &join.right.outputs, &join.residual, outputs)?;
        Ok(Arc::new(JoinProgram::<M> { shape, plan }))
    }

    pub(crate) fn hash_join(&mut self, join: &Join, outputs: &[ColumnId]) -> SqlResult<Arc<dyn Program>> {
        let left_keys = self.per_row_all(join.keys.iter().map(|key| &key.0), Layout::row(&join.left.outputs))?;
        let right_keys = self.per_row_all(join.keys.iter().map(|key| &key.1), Layout::row(&join.right.outputs))?;
        let right = self.program(&join.right)?;
        self.join::<Hashed>(join, outputs, super::matcher::HashPlan { right, left_keys, right_keys })
    }

    pub(crate) fn lookup_join(&mut self, join: &Join, outputs: &[ColumnId]) -> SqlResult<Arc<dyn Program>> {
        let Node::Scan(scan) = &join.right.node else { return Err(SqlError::internal("a lookup join needs a scan")) };
        let program = Arc::new(self.scan_program(scan, &join.left.outputs)?);
        if scan.point().is_some() {
            self.join::<Points>(join, outputs, program)
        } else {
            self.join::<Ranges>(join, outputs, program)
        }
    }

    pub(crate) fn interleaved_join(
        &mut self,
        join: &Join,
        orders: &[KeyOrder],
        outputs: &[ColumnId],
    ) -> SqlResult<Arc<dyn Program>> {
        let place =
            |key: &Scalar, side: &Physical| position(&side.outputs, key.columns().next().expect("keys are columns"));
        let keys = join
            .keys
            .iter()
            .zip(orders)
            .map(|((left, right), order)| Ok((place(left, &join.left)?, place(right, &join.right)?, *order)));
        let (keys, width) = (keys.collect::<SqlResult<_>>()?, join.right.outputs.len());
        let right = self.program(&join.right)?;
        self.join::<Merged>(join, outputs, super::matcher::MergePlan { right, keys, width })
    }

    pub(crate) fn apply(
        &mut self,
        input: &Physical,
        kind: JoinKind,
        subplan: usize,
        arguments: &[Scalar],
        residual: &Option<Scalar>,
        outputs: &[ColumnId],
    ) -> SqlResult<Arc<dyn Program>> {
        let plan = (self.subplan(subplan)?, self.per_row_all(arguments, Layout::row(&input.outputs))?);
        let right = &self.planned_subplan(subplan)?.plan.outputs;
        Ok(Arc::new(JoinProgram::<Applied> { shape: self.shape(kind, input, right, residual, outputs)?, plan }))
    }
}

impl Shape {
    /// An absent side is padded with NULL.
    #[inline]
    fn emit(&self, left: Option<&[Value]>, right: Option<&[Value]>, out: &mut Rows) {
        let value = |&(is_right, at): &(bool, usize)| {
            if is_right { right } else { left }.map_or(Value::Null, |row| row[at].clone())
        };
        out.push(self.outputs.iter().map(value));
    }
}

impl<M: Matcher> Program for JoinProgram<M> {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        let left = Stream::open(&self.shape.left);
        Box::new(JoinOperator {
            program: self,
            left,
            batch: Rows::default(),
            position: 0,
            has_match: None,
            matcher: M::default(),
        })
    }
}

struct JoinOperator<M: Matcher> {
    program: Arc<JoinProgram<M>>,
    left: Stream,
    batch: Rows,
    position: usize,
    /// For the left row at `position`. `None` until its search has begun.
    has_match: Option<bool>,
    matcher: M,
}

#[async_trait]
impl<M: Matcher> Operator for JoinOperator<M> {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let JoinProgram { shape, plan } = &*self.program;
        let (kind, mut out) = (shape.kind, Rows::new(shape.outputs.len()));
        if self.position == self.batch.len() {
            let Some(batch) = self.left.next(env, want).await? else {
                while kind == JoinKind::Full && out.len() < want && self.matcher.advance_unmatched(plan, env).await? {
                    shape.emit(None, Some(self.matcher.current()), &mut out);
                }
                return Ok(Some(out).filter(|out| !out.is_empty()));
            };
            (self.batch, self.position) = (batch, 0);
            self.matcher.begin_batch(plan, &self.batch, env).await?;
        }
        let needs_one = matches!(kind, JoinKind::Semi | JoinKind::Anti);
        for _ in 0..STEP_CANDIDATES_MAX {
            if out.len() >= want || self.position == self.batch.len() {
                break;
            }
            let left = self.batch.row(self.position);
            if self.has_match.is_none() {
                self.matcher.begin_row(plan, self.position, left, if needs_one { 1 } else { want }, env).await?;
            }
            let has_match = self.has_match.get_or_insert(false);
            if self.matcher.advance(env).await? {
                if !passes(&shape.residual, Input::pair(left, self.matcher.current()), env).await? {
                    continue;
                }
                *has_match = true;
                if !needs_one {
                    self.matcher.note_match();
                    shape.emit(Some(left), Some(self.matcher.current()), &mut out);
                    continue;
                }
            }
            if kind != JoinKind::Inner && *has_match == (kind == JoinKind::Semi) {
                shape.emit(Some(left), None, &mut out);
            }
            (self.position, self.has_match) = (self.position + 1, None);
        }
        Ok(Some(out))
    }
}
