//! DISTINCT, UNION, INTERSECT and EXCEPT.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use weft_binder::ColumnId;
use weft_planner::{Node, Physical};
use weft_types::{SqlResult, Value};

use super::map::only_renames;
use super::{BATCH_ROWS, Operator, Program, Stream, entry_bytes, pick};
use crate::Rows;
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;
use crate::scalar::positions;

/// The keys met so far.
#[derive(Default)]
pub(super) struct Seen {
    keys: HashSet<Box<[Value]>>,
    reservation: Reservation,
}

impl Seen {
    /// Tells whether the key is new.
    fn insert(&mut self, key: &[Value], env: &Env) -> SqlResult<bool> {
        if self.keys.contains(key) {
            return Ok(false);
        }
        env.reserve(&mut self.reservation, entry_bytes(key))?;
        Ok(self.keys.insert(key.into()))
    }

    /// Keeps the rows whose values at `positions` are new.
    pub(super) fn retain_new(&mut self, rows: &mut Rows, positions: &[usize], env: &Env) -> SqlResult<()> {
        let (mut kept, mut key) = (Vec::with_capacity(rows.len()), Vec::new());
        for row in rows.iter() {
            pick(row, positions, &mut key);
            kept.push(self.insert(&key, env)?);
        }
        rows.retain(&kept);
        Ok(())
    }
}

struct Distinct {
    input: Arc<dyn Program>,
    keys: Vec<usize>,
}

struct Union(Vec<Arc<dyn Program>>);

struct SetOperation {
    inputs: [Arc<dyn Program>; 2],
    is_except: bool,
    keeps_duplicates: bool,
}

impl Compiler<'_> {
    pub(crate) fn distinct(&mut self, input: &Physical, keys: &[ColumnId]) -> SqlResult<Arc<dyn Program>> {
        Ok(Arc::new(Distinct { keys: positions(&input.outputs, keys)?, input: self.program(input)? }))
    }

    pub(crate) fn union(&mut self, inputs: &[Physical]) -> SqlResult<Arc<dyn Program>> {
        // A chain of unions becomes one, so that a row does not pass through every link.
        let (mut waiting, mut programs) = (Vec::from_iter(inputs.iter().rev()), Vec::new());
        while let Some(plan) = waiting.pop() {
            match &plan.node {
                Node::Union(inputs) => waiting.extend(inputs.iter().rev()),
                Node::Project { input, exprs }
                    if matches!(input.node, Node::Union(_)) && only_renames(input, exprs) =>
                {
                    waiting.push(input)
                }
                _ => programs.push(self.program(plan)?),
            }
        }
        Ok(Arc::new(Union(programs)))
    }

    pub(crate) fn set_operation(
        &mut self,
        [left, right]: &[Physical; 2],
        is_except: bool,
        keeps_duplicates: bool,
    ) -> SqlResult<Arc<dyn Program>> {
        Ok(Arc::new(SetOperation { inputs: [self.program(left)?, self.program(right)?], is_except, keeps_duplicates }))
    }
}

impl Program for Distinct {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(DistinctOperator { input: Stream::open(&self.input), program: self, seen: Seen::default() })
    }
}

struct DistinctOperator {
    program: Arc<Distinct>,
    input: Stream,
    seen: Seen,
}

#[async_trait]
impl Operator for DistinctOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let Some(mut rows) = self.input.next(env, want).await? else { return Ok(None) };
        self.seen.retain_new(&mut rows, &self.program.keys, env).map(|()| Some(rows))
    }
}

impl Program for Union {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(UnionOperator { program: self, current: Stream::default(), opened: 0 })
    }
}

struct UnionOperator {
    program: Arc<Union>,
    current: Stream,
    opened: usize,
}

#[async_trait]
impl Operator for UnionOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        loop {
            if let Some(rows) = self.current.next(env, want).await? {
                return Ok(Some(rows));
            }
            let Some(input) = self.program.0.get(self.opened) else { return Ok(None) };
            (self.current, self.opened) = (Stream::open(input), self.opened + 1);
        }
    }
}

impl Program for SetOperation {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        let [left, right] = self.inputs.each_ref().map(Stream::open);
        let (counts, reservation) = Default::default();
        Box::new(SetOperator { program: self, left, right, counts, reservation })
    }
}

struct SetOperator {
    program: Arc<SetOperation>,
    left: Stream,
    right: Stream,
    /// How many rows of the left each row can still be matched with.
    counts: HashMap<Box<[Value]>, usize>,
    reservation: Reservation,
}

impl SetOperator {
    fn count(&mut self, row: &[Value], env: &Env) -> SqlResult<()> {
        match self.counts.get_mut(row) {
            Some(count) => *count += 1,
            None => {
                env.reserve(&mut self.reservation, entry_bytes(row))?;
                self.counts.insert(row.into(), 1);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Operator for SetOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        while let Some(rows) = self.right.next(env, BATCH_ROWS).await? {
            rows.iter().try_for_each(|row| self.count(row, env))?;
        }
        let Some(mut rows) = self.left.next(env, want).await? else { return Ok(None) };
        let SetOperation { is_except, keeps_duplicates, .. } = *self.program;
        let mut kept = Vec::with_capacity(rows.len());
        for row in rows.iter() {
            let count = self.counts.get_mut(row).filter(|count| **count > 0);
            kept.push(count.is_some() != is_except);
            match count {
                Some(count) if keeps_duplicates => *count -= 1,
                Some(count) if !is_except => *count = 0,
                // Its duplicates are now excepted too.
                None if is_except && !keeps_duplicates => self.count(row, env)?,
                _ => {}
            }
        }
        rows.retain(&kept);
        Ok(Some(rows))
    }
}
