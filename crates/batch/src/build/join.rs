//! Joins. The smaller input is held in a hash table, and its keys filter the scans below the other.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use datafusion::common::{JoinSide, JoinType, NullEquality, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::{self, ColumnIndex};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{Partitioning, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use weft_binder::Scalar;
use weft_planner::JoinKind;

use super::{Builder, Expression, Filters, Plan, column, pick, project, schema, streams};
use crate::compare::Form;
use crate::error::wrap;
use crate::kernel::Kernel;
use crate::members::{Members, integers};
use crate::scan::JoinFilter;
use crate::step::{Join, Step};

/// The most keys that make a filter, if they are integers and if they are not.
const INTEGER_KEYS_MAX: usize = 4 << 20;
const OTHER_KEYS_MAX: usize = 1 << 15;

/// A key of the held input, and the filter that it makes.
type Publication = (Expression, Form, JoinFilter);

/// All the input's batches as one stream. It sets the filters just before it ends, and so before the join probes.
fn publishing(input: Plan, publications: Vec<Publication>) -> Result<Plan> {
    streams(input.schema(), 1, move |_, task| {
        let pending =
            publications.iter().cloned().map(|publication| (publication, Vec::<ArrayRef>::new())).collect_vec();
        let state = (execute_stream(input.clone(), task)?, pending, 0);
        let batches = stream::try_unfold(state, |(mut batches, mut pending, rows)| async move {
            let Some(batch) = batches.try_next().await? else {
                for ((_, form, filter), keys) in pending {
                    _ = filter.set(Members::new(form, &keys).map_err(wrap)?);
                }
                return Ok(None);
            };
            let rows = rows + batch.num_rows();
            for ((key, ..), keys) in &mut pending {
                keys.push(key.evaluate(&batch)?.into_array(batch.num_rows())?);
            }
            pending.retain(|(_, keys)| {
                rows <= if integers(&keys[0].slice(0, 0)).is_some() { INTEGER_KEYS_MAX } else { OTHER_KEYS_MAX }
            });
            Ok(Some((batch, (batches, pending, rows))))
        });
        Ok(batches.boxed())
    })
}

impl Join {
    /// For each key, its expression on either input, and the form in which they meet.
    fn pairs(&self) -> impl Iterator<Item = ([&Scalar; 2], Form)> {
        self.keys.iter().map(|(left, right)| ([left, right], Form::common(left.ty, right.ty)))
    }

    /// Whether a row of this input that has no match adds nothing to the result.
    fn drops_unmatched(&self, input: usize) -> bool {
        matches!((self.kind, input), (JoinKind::Inner | JoinKind::Semi, _) | (JoinKind::Left | JoinKind::Anti, 1))
    }

    /// For each input, what filters on the join's own rows say of it. Its keys stand for those that they equal.
    fn pass_down(&self, filters: &Filters, step: &Step) -> [Filters; 2] {
        let mut passed = [Filters::new(), Filters::new()];
        for (id, filter) in filters.iter().filter(|_| self.kind != JoinKind::Full) {
            let Some(side) = (0..2).find(|&side| step.inputs[side].ids().contains(id)) else { continue };
            if side == 0 || self.kind == JoinKind::Inner {
                passed[side].push((*id, filter.clone()));
                let equal =
                    self.pairs().filter(|(pair, form)| form.is_bytewise() && pair[side].as_column() == Some(*id));
                passed[1 - side]
                    .extend(equal.filter_map(|(pair, _)| Some((pair[1 - side].as_column()?, filter.clone()))));
            }
        }
        passed
    }
}

impl Builder<'_> {
    /// The same rows, or an error if a value is too long for a join to repeat.
    fn join_input(&mut self, step: &Step, filters: Filters) -> Result<Plan> {
        let (plan, ids) = (self.build(step, filters)?, step.ids());
        let checked = |output| Arc::new(Kernel { is_repeated: true, ..self.kernel(output, Form::Plain, &ids) }) as _;
        project(plan, step.outputs.iter().map(checked))
    }

    /// `sides` are what DataFusion knows as the left and the right.
    fn residual(&self, join: &Join, sides: [&Step; 2]) -> Option<utils::JoinFilter> {
        let residual = join.residual.as_ref()?;
        let all = [JoinSide::Left, JoinSide::Right].into_iter().zip(sides).flat_map(|(side, input)| {
            (0..).zip(&input.outputs).map(move |(index, column)| (ColumnIndex { index, side }, column.clone()))
        });
        let (indices, used): (Vec<_>, Vec<_>) =
            all.filter(|(_, column)| residual.nodes().any(|node| node == column)).unzip();
        let ids = Vec::from_iter(used.iter().filter_map(Scalar::as_column));
        Some(utils::JoinFilter::new(self.value(residual, &ids), indices, schema(&used)))
    }

    pub(super) fn join(&mut self, step: &Step, join: &Join, filters: Filters) -> Result<Plan> {
        let mut filters = join.pass_down(&filters, step);
        if self.is_frugal {
            return self.merge_join(step, join, filters);
        }
        // What DataFusion holds is its left.
        let (held, probe) = (join.held, 1 - join.held);
        let (ids, mut publications) = ([0, 1].map(|side| step.inputs[side].ids()), Vec::new());
        let key = |pair: [&Scalar; 2], form, side: usize| self.expression(pair[side], form, &ids[side]);
        let on = join.pairs().map(|(pair, form)| (key(pair, form, held), key(pair, form, probe))).collect_vec();
        for ((pair, form), (held_key, _)) in join.pairs().zip(&on).filter(|((_, form), _)| form.is_bytewise()) {
            if let Some(id) = pair[probe].as_column().filter(|_| join.drops_unmatched(probe)) {
                let filter = JoinFilter::default();
                filters[probe].push((id, filter.clone()));
                publications.push((held_key.clone(), form, filter));
            }
        }
        let mut input = |side: usize| self.join_input(&step.inputs[side], std::mem::take(&mut filters[side]));
        let (left, right) = (publishing(input(held)?, publications)?, input(probe)?);
        let join_type = if held == 0 { join_type(join.kind) } else { join_type(join.kind).swap() };
        let joined = match join.kind {
            JoinKind::Semi | JoinKind::Anti => ids[0].clone(),
            _ => [&ids[held][..], &ids[probe]].concat(),
        };
        let kept = step.ids().iter().filter_map(|id| joined.iter().position(|column| column == id)).collect();
        let residual = self.residual(join, [&step.inputs[held], &step.inputs[probe]]);
        let (mode, nulls) = (PartitionMode::CollectLeft, NullEquality::NullEqualsNothing);
        let join = HashJoinExec::try_new(left, right, on, residual, &join_type, Some(kept), mode, nulls, false)?;
        pick(Arc::new(join), 0..step.outputs.len())
    }

    /// Each input gets its keys as further columns, and is divided and sorted by them.
    fn merge_join(&mut self, step: &Step, join: &Join, filters: [Filters; 2]) -> Result<Plan> {
        let mut sides = Vec::new();
        for ((side, input), filters) in step.inputs.iter().enumerate().zip(filters) {
            let (plan, ids) = (self.join_input(input, filters)?, input.ids());
            let keys = join.pairs().map(|(pair, form)| self.expression(pair[side], form, &ids));
            let plan = project(plan.clone(), (0..ids.len()).map(|position| column(&plan, position)).chain(keys))?;
            let keys = (0..join.keys.len()).map(|key| column(&plan, ids.len() + key)).collect_vec();
            let ordering =
                LexOrdering::new(keys.iter().map(|key| PhysicalSortExpr::new(key.clone(), SortOptions::default())));
            let divided = RepartitionExec::try_new(plan, Partitioning::Hash(keys.clone(), self.partitions))?;
            let ordering = ordering.ok_or_else(|| internal_datafusion_err!("a join has no key"))?;
            let sorted: Plan = Arc::new(SortExec::new(ordering, Arc::new(divided)).with_preserve_partitioning(true));
            self.report_spills(step, &sorted);
            sides.push((sorted, keys));
        }
        let ((right, right_keys), (left, left_keys)) = (sides.remove(1), sides.remove(0));
        let (on, options) =
            (left_keys.into_iter().zip(right_keys).collect(), vec![SortOptions::default(); join.keys.len()]);
        let (residual, nulls) =
            (self.residual(join, [&step.inputs[0], &step.inputs[1]]), NullEquality::NullEqualsNothing);
        let keys = std::iter::repeat_n(None, join.keys.len());
        let joined = step.inputs[0]
            .ids()
            .into_iter()
            .map(Some)
            .chain(keys)
            .chain(step.inputs[1].ids().into_iter().map(Some))
            .collect_vec();
        let merged = SortMergeJoinExec::try_new(left, right, on, residual, join_type(join.kind), options, nulls)?;
        pick(Arc::new(merged), step.ids().into_iter().filter_map(|id| joined.iter().position(|&own| own == Some(id))))
    }
}

fn join_type(kind: JoinKind) -> JoinType {
    match kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Left,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::LeftSemi,
        JoinKind::Anti => JoinType::LeftAnti,
    }
}
