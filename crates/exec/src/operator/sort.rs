//! A stable sort on encoded keys. It sorts short runs and merges them on demand, so that no step is long.

use std::cmp::Ordering;
use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use weft_binder::SortKey;
use weft_kv::Key;
use weft_planner::Physical;
use weft_types::{KeyOrder, SqlResult, Value};

use super::{BATCH_ROWS, Operator, Program, Stream, entry_bytes};
use crate::Rows;
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;
use crate::scalar::position;

const RUN_ROWS: usize = 16 * BATCH_ROWS;

struct Sort {
    input: Arc<dyn Program>,
    keys: Vec<(usize, KeyOrder)>,
    width: usize,
}

impl Compiler<'_> {
    pub(crate) fn sort(&mut self, input: &Physical, keys: &[SortKey]) -> SqlResult<Arc<dyn Program>> {
        let keys = keys.iter().map(|key| Ok((position(&input.outputs, key.column)?, key.order)));
        Ok(Arc::new(Sort {
            keys: keys.collect::<SqlResult<_>>()?,
            width: input.outputs.len(),
            input: self.program(input)?,
        }))
    }
}

struct Entry {
    key: Key,
    arrival: usize,
    row: Box<[Value]>,
}

impl Entry {
    fn compare(&self, other: &Entry) -> Ordering {
        self.key[..].cmp(&other.key[..]).then(self.arrival.cmp(&other.arrival))
    }
}

impl Program for Sort {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(SortOperator { program: self, bound: usize::MAX, sorted: None, reservation: Reservation::default() })
    }
}

type Sorted = Box<dyn Iterator<Item = Entry> + Send>;

struct SortOperator {
    program: Arc<Sort>,
    bound: usize,
    sorted: Option<Sorted>,
    reservation: Reservation,
}

impl SortOperator {
    async fn sort(&mut self, env: &mut Env<'_>) -> SqlResult<Sorted> {
        let mut input = Stream::open(&self.program.input);
        let (mut runs, mut run, mut arrival) = (Vec::new(), Vec::<Entry>::new(), 0);
        // Under a small limit there is one run, cut back whenever it has doubled. Its last key then turns rows away.
        let is_top = self.bound < RUN_ROWS;
        let (run_rows, mut cutoff) = (if is_top { self.bound * 2 + 64 } else { RUN_ROWS }, None::<Key>);
        while let Some(mut rows) = input.next(env, BATCH_ROWS).await? {
            for position in 0..rows.len() {
                let (row, mut key) = (rows.row(position), Key::new());
                self.program.keys.iter().for_each(|&(at, order)| row[at].write_key(order, &mut key));
                if cutoff.as_ref().is_some_and(|cutoff| key[..] >= cutoff[..]) {
                    continue;
                }
                if cutoff.is_none() {
                    env.reserve(&mut self.reservation, entry_bytes(row) + key.len())?;
                }
                arrival += 1;
                run.push(Entry { key, arrival, row: rows.take(position).collect() });
                if run.len() == run_rows {
                    run.sort_unstable_by(Entry::compare);
                    if is_top {
                        run.truncate(self.bound);
                        cutoff = run.last().map(|last| last.key.clone());
                    } else {
                        runs.push(std::mem::take(&mut run));
                    }
                }
            }
        }
        run.sort_unstable_by(Entry::compare);
        runs.push(run);
        Ok(Box::new(runs.into_iter().kmerge_by(|a: &Entry, b: &Entry| a.compare(b).is_lt())))
    }
}

#[async_trait]
impl Operator for SortOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        if self.sorted.is_none() {
            self.sorted = Some(self.sort(env).await?);
        }
        let mut rows = Rows::new(self.program.width);
        self.sorted.iter_mut().flatten().take(want).for_each(|entry| rows.push(entry.row));
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }

    fn bound(&mut self, rows: usize) {
        self.bound = rows;
    }
}
