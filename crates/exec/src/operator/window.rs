//! Window functions, computed one partition at a time.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use weft_binder::{Frame, FrameBound, FrameExclusion, FrameUnit, Scalar, WindowFunction};

use weft_planner::Physical;
use weft_types::{KeyOrder, SqlResult, Value, sql_error};

use super::{BATCH_ROWS, Operator, Program, Reader, Stream};
use crate::Rows;
use crate::accumulate::Aggregator;
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all, passes};
use crate::scalar::{Layout, positions};

struct Call {
    function: WindowFunction,
    aggregator: Option<Aggregator>,
    args: Vec<Expr>,
    filter: Option<Expr>,
    frame: Frame<Expr>,
}

struct Window {
    input: Arc<dyn Program>,
    partition: Vec<usize>,
    order: Vec<usize>,
    /// That of the first ORDER BY key, which is the only one if a frame is measured by it.
    direction: KeyOrder,
    calls: Vec<Call>,
    input_width: usize,
}

impl Compiler<'_> {
    pub(crate) fn window(&mut self, input: &Physical, window: &weft_binder::Window) -> SqlResult<Arc<dyn Program>> {
        let layout = Layout::row(&input.outputs);
        let calls = window.calls.iter().map(|call| {
            let Frame { unit, start, end, exclusion } = &call.frame;
            let (start, end) = (self.frame_bound(start, layout)?, self.frame_bound(end, layout)?);
            let (args, filter) = (self.per_row_all(&call.args, layout)?, self.condition(&call.filter, layout)?);
            Ok(Call {
                function: call.function,
                aggregator: if let WindowFunction::Aggregate(function) = call.function {
                    Some(self.aggregator(function)?)
                } else {
                    None
                },
                args,
                filter,
                frame: Frame { unit: *unit, start, end, exclusion: *exclusion },
            })
        });
        let order: Vec<_> = window.order.iter().map(|key| key.column).collect();
        Ok(Arc::new(Window {
            calls: calls.collect::<SqlResult<_>>()?,
            partition: positions(&input.outputs, &window.partition)?,
            order: positions(&input.outputs, &order)?,
            direction: window.order.first().map_or(KeyOrder::ASC, |key| key.order),
            input_width: input.outputs.len(),
            input: self.program(input)?,
        }))
    }

    fn frame_bound(&mut self, bound: &FrameBound<Scalar>, layout: Layout) -> SqlResult<FrameBound<Expr>> {
        let mut compile = |scalar| self.per_row(scalar, layout);
        Ok(match bound {
            FrameBound::Unbounded => FrameBound::Unbounded,
            FrameBound::Current => FrameBound::Current,
            FrameBound::Count { offset, is_preceding } => {
                FrameBound::Count { offset: compile(offset)?, is_preceding: *is_preceding }
            }
            FrameBound::Distance { is_negative, key, limit } => {
                FrameBound::Distance { is_negative: compile(is_negative)?, key: compile(key)?, limit: compile(limit)? }
            }
        })
    }
}

fn agree(a: &[Value], b: &[Value], positions: &[usize]) -> bool {
    positions.iter().all(|&at| a[at] == b[at])
}

struct Partition {
    rows: Rows,
    /// Where each group of peers starts, and then the number of rows.
    group_starts: Vec<usize>,
    /// For each row, its group.
    groups: Vec<usize>,
    direction: KeyOrder,
}

impl Partition {
    fn peers(&self, row: usize) -> Range<usize> {
        self.group_starts[self.groups[row]]..self.group_starts[self.groups[row] + 1]
    }

    /// The values of `exprs` for every row.
    async fn evaluate(&self, exprs: &[Expr], env: &mut Env<'_>) -> SqlResult<Rows> {
        let mut values = Rows::with_capacity(exprs.len(), self.rows.len());
        for row in self.rows.iter() {
            evaluate_all(exprs, Input::row(row), env, values.grow()).await?;
            if values.len().is_multiple_of(BATCH_ROWS) {
                env.pause(BATCH_ROWS).await?;
            }
        }
        Ok(values)
    }

    /// For each row, where its frame starts, or with `is_end` the first row after it.
    async fn edges(
        &self,
        unit: FrameUnit,
        bound: &FrameBound<Expr>,
        is_end: bool,
        env: &mut Env<'_>,
    ) -> SqlResult<Vec<usize>> {
        let (count, side) = (self.rows.len(), if is_end { "ending" } else { "starting" });
        let null_offset = || sql_error!(NULL_VALUE_NOT_ALLOWED, "frame {side} offset must not be null");
        let distance = match bound {
            FrameBound::Unbounded => return Ok(vec![if is_end { count } else { 0 }; count]),
            FrameBound::Current => 0,
            FrameBound::Count { offset, is_preceding } => match offset.evaluate(Input::none(), env).await?.as_i64() {
                None => return Err(null_offset()),
                Some(..0) => {
                    return Err(sql_error!(
                        INVALID_PRECEDING_OR_FOLLOWING_SIZE,
                        "frame {side} offset must not be negative"
                    ));
                }
                Some(offset) => offset.min(count as i64) as isize * if *is_preceding { -1 } else { 1 },
            },
            FrameBound::Distance { is_negative, key, limit } => {
                if is_negative.evaluate(Input::none(), env).await?.as_bool().ok_or_else(null_offset)? {
                    let message = "invalid preceding or following size in window function";
                    return Err(sql_error!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "{message}"));
                }
                let keys = self.evaluate(std::slice::from_ref(key), env).await?.into_values();
                let limits = self.evaluate(std::slice::from_ref(limit), env).await?.into_values();
                let is_before = |key: &Value, limit| {
                    self.direction.compare(key, limit) < std::cmp::Ordering::Equal || (is_end && key == limit)
                };
                return Ok(limits.iter().map(|limit| keys.partition_point(|key| is_before(key, limit))).collect());
            }
        };
        let moved = |from: usize, most: usize| from.saturating_add_signed(distance + isize::from(is_end)).min(most);
        let edge = |row: usize| match unit {
            FrameUnit::Rows => moved(row, count),
            _ => self.group_starts[moved(self.groups[row], self.group_starts.len() - 1)],
        };
        Ok((0..count).map(edge).collect())
    }

    async fn frames(&self, frame: &Frame<Expr>, env: &mut Env<'_>) -> SqlResult<Vec<Range<usize>>> {
        let starts = self.edges(frame.unit, &frame.start, false, env).await?;
        let ends = self.edges(frame.unit, &frame.end, true, env).await?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }

    /// The rows of `range` that the frame of `row` does not exclude.
    fn members(
        &self,
        range: Range<usize>,
        row: usize,
        exclusion: FrameExclusion,
    ) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let (gap, kept) = match exclusion {
            FrameExclusion::Nothing => (0..0, 0..0),
            FrameExclusion::CurrentRow => (row..row + 1, 0..0),
            FrameExclusion::Group => (self.peers(row), 0..0),
            FrameExclusion::Ties => (self.peers(row), row..row + 1),
        };
        let within = |part: Range<usize>| part.start.max(range.start)..part.end.min(range.end);
        within(0..gap.start).chain(within(kept)).chain(within(gap.end..usize::MAX))
    }

    async fn compute(&self, call: &Call, env: &mut Env<'_>) -> SqlResult<Vec<Value>> {
        let (args, frames) = (self.evaluate(&call.args, env).await?, self.frames(&call.frame, env).await?);
        match call.function {
            WindowFunction::Aggregate(_) => self.aggregate(call, &args, &frames, env).await,
            _ => frames.into_iter().enumerate().map(|(row, frame)| self.value(call, &args, row, frame)).collect(),
        }
    }

    fn value(&self, call: &Call, args: &Rows, row: usize, frame: Range<usize>) -> SqlResult<Value> {
        let (count, mut members) = (self.rows.len(), self.members(frame, row, call.frame.exclusion));
        let value_at = |row: Option<usize>| row.map_or(Value::Null, |row| args.row(row)[0].clone());
        Ok(match call.function {
            WindowFunction::RowNumber => Value::Int8(row as i64 + 1),
            WindowFunction::Rank => Value::Int8(self.peers(row).start as i64 + 1),
            WindowFunction::DenseRank => Value::Int8(self.groups[row] as i64 + 1),
            WindowFunction::PercentRank => Value::Float8(self.peers(row).start as f64 / (count - 1).max(1) as f64),
            WindowFunction::CumeDist => Value::Float8(self.peers(row).end as f64 / count as f64),
            WindowFunction::Ntile => match args.row(0)[0].as_i64() {
                None => Value::Null,
                Some(..=0) => {
                    return Err(sql_error!(
                        INVALID_ARGUMENT_FOR_NTILE_FUNCTION,
                        "argument of ntile must be greater than zero"
                    ));
                }
                Some(buckets) => {
                    // The first `larger` buckets have one row more.
                    let (size, larger) = (count / buckets as usize, count % buckets as usize);
                    let bucket = if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size };
                    Value::Int4(bucket as i32 + 1)
                }
            },
            WindowFunction::Lag | WindowFunction::Lead => args.row(row)[1].as_i64().map_or(Value::Null, |distance| {
                let distance = if call.function == WindowFunction::Lag { -distance } else { distance };
                let other = row.checked_add_signed(distance as isize).filter(|&other| other < count);
                other.map_or(&args.row(row)[2], |other| &args.row(other)[0]).clone()
            }),
            WindowFunction::FirstValue => value_at(members.next()),
            WindowFunction::LastValue => value_at(members.next_back()),
            WindowFunction::NthValue | WindowFunction::Aggregate(_) => match args.row(row)[1].as_i64() {
                Some(..=0) => {
                    return Err(sql_error!(
                        INVALID_ARGUMENT_FOR_NTH_VALUE_FUNCTION,
                        "argument of nth_value must be greater than zero"
                    ));
                }
                nth => value_at(nth.and_then(|nth| members.nth(nth as usize - 1))),
            },
        })
    }

    /// While frames only grow at the end, each row is fed once. Otherwise a frame is computed afresh.
    async fn aggregate(
        &self,
        call: &Call,
        args: &Rows,
        frames: &[Range<usize>],
        env: &mut Env<'_>,
    ) -> SqlResult<Vec<Value>> {
        let (Some(aggregator), exclusion) = (&call.aggregator, call.frame.exclusion) else { return Ok(Vec::new()) };
        let mut is_counted = Vec::with_capacity(frames.len());
        for row in self.rows.iter() {
            is_counted.push(passes(&call.filter, Input::row(row), env).await?);
        }
        let (mut accumulator, mut fed) = (aggregator.start(env), 0..0);
        let mut results = Vec::with_capacity(frames.len());
        for (row, frame) in frames.iter().enumerate() {
            if frame.start != fed.start || frame.end < fed.end || exclusion != FrameExclusion::Nothing {
                (accumulator, fed) = (aggregator.start(env), frame.start..frame.start);
            }
            for member in self.members(fed.end..frame.end, row, exclusion) {
                if is_counted[member] {
                    accumulator.update(args.row(member), env).await?;
                }
            }
            env.pause(frame.end - std::mem::replace(&mut fed.end, frame.end)).await?;
            results.push(accumulator.finish(env).await?);
        }
        Ok(results)
    }
}

impl Program for Window {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(WindowOperator { input: Reader::new(Stream::open(&self.input), 64), program: self })
    }
}

struct WindowOperator {
    program: Arc<Window>,
    input: Reader,
}

impl WindowOperator {
    async fn read_partition(&mut self, reservation: &mut Reservation, env: &mut Env<'_>) -> SqlResult<Partition> {
        let window = &*self.program;
        let (mut rows, mut group_starts, mut groups) = (Rows::new(window.input_width), Vec::new(), Vec::new());
        while self.input.advance(env).await? {
            let (row, previous) = (self.input.current(), rows.iter().next_back());
            if previous.is_some_and(|previous| !agree(previous, row, &window.partition)) {
                self.input.step_back();
                break;
            }
            if previous.is_none_or(|previous| !agree(previous, row, &window.order)) {
                group_starts.push(rows.len());
            }
            groups.push(group_starts.len() - 1);
            env.reserve(reservation, super::entry_bytes(row) + window.calls.len() * 2 * size_of::<Value>())?;
            rows.push(row.iter().cloned());
        }
        group_starts.push(rows.len());
        Ok(Partition { rows, group_starts, groups, direction: window.direction })
    }
}

#[async_trait]
impl Operator for WindowOperator {
    async fn next(&mut self, env: &mut Env<'_>, _: usize) -> SqlResult<Option<Rows>> {
        let mut reservation = Reservation::default();
        let mut partition = self.read_partition(&mut reservation, env).await?;
        if partition.rows.is_empty() {
            return Ok(None);
        }
        let mut results = Vec::new();
        for call in &self.program.calls {
            results.push(partition.compute(call, env).await?.into_iter());
        }
        let mut rows = Rows::with_capacity(self.program.input_width + results.len(), partition.rows.len());
        for position in 0..partition.rows.len() {
            rows.push(partition.rows.take(position).chain(results.iter_mut().filter_map(Iterator::next)));
        }
        Ok(Some(rows))
    }
}
