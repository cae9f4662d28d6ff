//! The ways in which a join finds the right rows that may match a left row.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashMap;
use weft_kv::Row;
use weft_types::{KeyOrder, SqlResult, Value};

use super::scan::ScanProgram;
use super::{BATCH_ROWS, Program, Reader, Stream, entry_bytes};
use crate::Rows;
use crate::effect::Subplan;
use crate::engine::Reservation;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all};

pub(super) trait Matcher: Default + Send + 'static {
    type Plan: Send + Sync;

    fn begin_batch(
        &mut self,
        _: &Self::Plan,
        _left: &Rows,
        _: &mut Env<'_>,
    ) -> impl Future<Output = SqlResult<()>> + Send {
        async { Ok(()) }
    }

    /// Starts on the row at `position` of the batch, of whose candidates about `want` will be taken.
    fn begin_row(
        &mut self,
        plan: &Self::Plan,
        position: usize,
        left: &[Value],
        want: usize,
        env: &mut Env<'_>,
    ) -> impl Future<Output = SqlResult<()>> + Send;

    /// Moves to the next candidate, if there is one.
    fn advance(&mut self, env: &mut Env<'_>) -> impl Future<Output = SqlResult<bool>> + Send;

    fn current(&self) -> &[Value];

    fn note_match(&mut self) {}

    /// After the last left row of a full join, moves to the next right row that matched none.
    fn advance_unmatched(&mut self, _: &Self::Plan, _: &mut Env<'_>) -> impl Future<Output = SqlResult<bool>> + Send {
        async { Ok(false) }
    }
}

pub(super) struct HashPlan {
    pub right: Arc<dyn Program>,
    pub left_keys: Vec<Expr>,
    pub right_keys: Vec<Expr>,
}

#[derive(Default)]
pub(super) struct Hashed {
    is_built: bool,
    rows: Rows,
    /// The first row with each key, and for each row the next with the same.
    heads: HashMap<Box<[Value]>, usize>,
    chain: Vec<Option<usize>>,
    is_matched: Vec<bool>,
    key: Vec<Value>,
    current: usize,
    upcoming: Option<usize>,
    /// How far the search for unmatched rows has come.
    swept: usize,
    reservation: Reservation,
}

impl Hashed {
    async fn build(&mut self, plan: &HashPlan, env: &mut Env<'_>) -> SqlResult<()> {
        if std::mem::replace(&mut self.is_built, true) {
            return Ok(());
        }
        self.rows = Stream::open(&plan.right).collect(env, &mut self.reservation).await?;
        (self.chain, self.is_matched) = (vec![None; self.rows.len()], vec![false; self.rows.len()]);
        for (position, row) in self.rows.iter().enumerate().rev() {
            self.key.clear();
            evaluate_all(&plan.right_keys, Input::row(row), env, &mut self.key).await?;
            if let Some(head) = self.heads.get_mut(&self.key[..]) {
                self.chain[position] = Some(std::mem::replace(head, position));
            } else if !self.key.iter().any(Value::is_null) {
                env.reserve(&mut self.reservation, entry_bytes(&self.key))?;
                self.heads.insert(self.key[..].into(), position);
            }
            if position % BATCH_ROWS == BATCH_ROWS - 1 {
                env.pause(BATCH_ROWS).await?;
            }
        }
        Ok(())
    }
}

impl Matcher for Hashed {
    type Plan = HashPlan;

    async fn begin_batch(&mut self, plan: &HashPlan, _: &Rows, env: &mut Env<'_>) -> SqlResult<()> {
        self.build(plan, env).await
    }

    async fn begin_row(
        &mut self,
        plan: &HashPlan,
        _: usize,
        left: &[Value],
        _: usize,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        self.key.clear();
        evaluate_all(&plan.left_keys, Input::row(left), env, &mut self.key).await?;
        self.upcoming = self.heads.get(&self.key[..]).copied();
        Ok(())
    }

    async fn advance(&mut self, _: &mut Env<'_>) -> SqlResult<bool> {
        let Some(next) = self.upcoming else { return Ok(false) };
        (self.current, self.upcoming) = (next, self.chain[next]);
        Ok(true)
    }

    fn current(&self) -> &[Value] {
        self.rows.row(self.current)
    }

    fn note_match(&mut self) {
        self.is_matched[self.current] = true;
    }

    async fn advance_unmatched(&mut self, plan: &HashPlan, env: &mut Env<'_>) -> SqlResult<bool> {
        self.build(plan, env).await?;
        let Some(next) = (self.swept..self.rows.len()).find(|&row| !self.is_matched[row]) else { return Ok(false) };
        (self.current, self.swept) = (next, next + 1);
        Ok(true)
    }
}

/// Looks up one whole key for each left row, a batch at a time.
#[derive(Default)]
pub(super) struct Points {
    found: Vec<Option<Row>>,
    /// For each left row, unless its key has a NULL.
    places: Vec<Option<usize>>,
    row: Vec<Value>,
    is_waiting: bool,
}

impl Matcher for Points {
    type Plan = Arc<ScanProgram>;

    async fn begin_batch(&mut self, scan: &Self::Plan, left: &Rows, env: &mut Env<'_>) -> SqlResult<()> {
        let (mut keys, mut places) = (Vec::with_capacity(left.len()), Vec::with_capacity(left.len()));
        for row in left.iter() {
            let key = scan.point_key(Input::row(row), env).await?;
            // Rows that refer to the same one often come together.
            let is_new = key.is_some() && key.as_ref() != keys.last();
            places.push(key.as_ref().map(|_| keys.len() - usize::from(!is_new)));
            keys.extend(key.filter(|_| is_new));
        }
        (self.found, self.places) = (scan.fetch(&keys, env.statement).await?, places);
        Ok(())
    }

    async fn begin_row(
        &mut self,
        scan: &Self::Plan,
        position: usize,
        _: &[Value],
        _: usize,
        _: &mut Env<'_>,
    ) -> SqlResult<()> {
        self.row.clear();
        let found = self.places[position].and_then(|place| self.found[place].as_ref());
        self.is_waiting = found.is_some();
        found.iter().try_for_each(|row| scan.decode(row, &mut self.row))
    }

    async fn advance(&mut self, _: &mut Env<'_>) -> SqlResult<bool> {
        Ok(std::mem::take(&mut self.is_waiting))
    }

    fn current(&self) -> &[Value] {
        &self.row
    }
}

/// Scans key ranges for each left row.
#[derive(Default)]
pub(super) struct Ranges(Reader);

impl Matcher for Ranges {
    type Plan = Arc<ScanProgram>;

    async fn begin_row(
        &mut self,
        scan: &Self::Plan,
        _: usize,
        left: &[Value],
        want: usize,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        let spans = scan.spans(Input::row(left), env).await?;
        self.0 = Reader::new(Stream::of(scan.clone().reading(Some(spans))), want);
        Ok(())
    }

    fn advance(&mut self, env: &mut Env<'_>) -> impl Future<Output = SqlResult<bool>> + Send {
        self.0.advance(env)
    }

    fn current(&self) -> &[Value] {
        self.0.current()
    }
}

/// Runs a subplan for each left row.
#[derive(Default)]
pub(super) struct Applied(Reader);

impl Matcher for Applied {
    type Plan = (Arc<Subplan>, Vec<Expr>);

    async fn begin_row(
        &mut self,
        plan: &Self::Plan,
        _: usize,
        left: &[Value],
        want: usize,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        let mut args = Vec::new();
        evaluate_all(&plan.1, Input::row(left), env, &mut args).await?;
        self.0 = Reader::new(plan.0.open(&args, env), want);
        Ok(())
    }

    fn advance(&mut self, env: &mut Env<'_>) -> impl Future<Output = SqlResult<bool>> + Send {
        self.0.advance(env)
    }

    fn current(&self) -> &[Value] {
        self.0.current()
    }
}

pub(super) struct MergePlan {
    pub right: Arc<dyn Program>,
    /// The position of each key on the left and on the right.
    pub keys: Vec<(usize, usize, KeyOrder)>,
    pub width: usize,
}

impl MergePlan {
    #[inline]
    fn compare(&self, left: &[Value], right: &[Value]) -> Ordering {
        let mut orderings = self.keys.iter().map(|&(l, r, order)| order.compare(&left[l], &right[r]));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// Walks the right side in step with the left.
#[derive(Default)]
pub(super) struct Merged {
    right: Option<Reader>,
    /// The right rows with the latest key, kept for further left rows with the same.
    group: Rows,
    reached: usize,
    reservation: Reservation,
}

impl Matcher for Merged {
    type Plan = MergePlan;

    async fn begin_row(
        &mut self,
        plan: &MergePlan,
        _: usize,
        left: &[Value],
        want: usize,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        if plan.keys.iter().any(|key| left[key.0].is_null()) {
            self.reached = self.group.len();
            return Ok(());
        }
        self.reached = 0;
        if !self.group.is_empty() && plan.compare(left, self.group.row(0)).is_eq() {
            return Ok(());
        }
        let right = self.right.get_or_insert_with(|| {
            self.group = Rows::new(plan.width);
            Reader::new(Stream::open(&plan.right), want)
        });
        self.group.clear();
        self.reservation = Reservation::default();
        while right.advance(env).await? {
            let row = right.current();
            match plan.compare(left, row) {
                Ordering::Greater => {}
                Ordering::Equal => {
                    env.reserve(&mut self.reservation, crate::rows::value_bytes(row))?;
                    self.group.push(row.iter().cloned());
                }
                Ordering::Less => {
                    right.step_back();
                    break;
                }
            }
        }
        Ok(())
    }

    async fn advance(&mut self, _: &mut Env<'_>) -> SqlResult<bool> {
        self.reached += 1;
        Ok(self.reached <= self.group.len())
    }

    fn current(&self) -> &[Value] {
        self.group.row(self.reached - 1)
    }
}
