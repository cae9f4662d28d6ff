//! The constraint checks that a transaction has put off.
//!
//! A check names a constraint and a key, and tests the rows as they are when it runs. So one that is left over from a
//! statement that failed or restarted does no harm.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use weft_catalog::{Catalog, Deferral, Object, txn_error};
use weft_functions::Context;
use weft_txn::{Access, Statement};
use weft_types::{Oid, SqlResult, Value};

use crate::Compile;
use crate::exclusion::Exclusion;
use crate::link::Link;
use crate::references::Pending;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Written {
    /// A row that needs its parent, or that may conflict with another.
    Row,
    /// A parent's key has gone.
    ParentKey,
}

/// What the executor needs to fire a trigger.
pub type Firing = Arc<dyn Any + Send + Sync>;

struct Check {
    constraint: Oid,
    deferral: Deferral,
    /// The table that was written.
    table: Oid,
    written: Written,
    key: Vec<Value>,
    firing: Option<Firing>,

    /// The round in which it passed.
    passed: Option<u64>,
}

/// What `SET CONSTRAINTS` has said: whether to defer.
#[derive(Clone, Default)]
struct Modes {
    all: Option<bool>,
    named: Option<Arc<HashMap<Oid, bool>>>,
}

#[derive(Default)]
struct State {
    checks: Vec<Check>,
    modes: Modes,
    round: u64,
}

/// One for each session.
#[derive(Default)]
pub struct Deferred(Mutex<State>);

/// What a savepoint keeps.
#[derive(Clone)]
pub struct DeferredMark {
    checks: usize,
    modes: Modes,
    round: u64,
}

impl Modes {
    fn defers(&self, constraint: Oid, deferral: Deferral) -> bool {
        let named = self.named.as_ref().and_then(|named| named.get(&constraint).copied());
        deferral.is_deferrable() && named.or(self.all).unwrap_or(deferral == Deferral::InitiallyDeferred)
    }
}

impl Deferred {
    pub fn of(context: &Context) -> Option<&Deferred> {
        context.session.deferred_checks().downcast_ref()
    }

    /// Whether a constraint, or a constraint trigger, is to wait.
    pub fn defers(&self, constraint: Oid, deferral: Deferral) -> bool {
        self.0.lock().modes.defers(constraint, deferral)
    }

    /// Takes the keys out of `keys` if the constraint is to wait.
    pub(crate) fn put_off(
        context: &Context,
        (constraint, deferral): (Oid, Deferral),
        table: Oid,
        written: Written,
        keys: &mut Vec<Vec<Value>>,
    ) {
        if deferral.is_deferrable()
            && let Some(deferred) = Deferred::of(context).filter(|deferred| deferred.defers(constraint, deferral))
        {
            let checks = keys.drain(..).map(|key| Check {
                constraint,
                deferral,
                table,
                written,
                key,
                firing: None,
                passed: None,
            });
            deferred.0.lock().checks.extend(checks);
        }
    }

    pub fn put_off_trigger(&self, (constraint, deferral): (Oid, Deferral), table: Oid, firing: Firing) {
        let (written, key, firing) = (Written::Row, Vec::new(), Some(firing));
        self.0.lock().checks.push(Check { constraint, deferral, table, written, key, firing, passed: None });
    }

    /// The triggers that are no longer to wait, which the caller is to fire.
    pub fn take_triggers(&self) -> Vec<Firing> {
        let State { checks, modes, round } = &mut *self.0.lock();
        *round += 1;
        let due = checks.iter_mut().filter(|check| {
            check.firing.is_some() && check.passed.is_none() && !modes.defers(check.constraint, check.deferral)
        });
        due.update(|check| check.passed = Some(*round)).filter_map(|check| check.firing.clone()).collect()
    }

    /// How many triggers it has put off so far.
    pub fn trigger_count(&self) -> usize {
        self.0.lock().checks.iter().filter(|check| check.firing.is_some()).count()
    }

    /// With `None`, for all constraints.
    pub fn set(&self, constraints: Option<&[Oid]>, defers: bool) {
        let modes = &mut self.0.lock().modes;
        match constraints {
            None => *modes = Modes { all: Some(defers), named: None },
            Some(oids) => {
                Arc::make_mut(modes.named.get_or_insert_default()).extend(oids.iter().map(|&oid| (oid, defers)))
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().checks.is_empty()
    }

    /// Whether a write to the table is still to be checked.
    pub fn waits_on(&self, table: Oid) -> bool {
        self.0.lock().checks.iter().any(|check| check.table == table && check.passed.is_none())
    }

    pub fn mark(&self) -> DeferredMark {
        let state = self.0.lock();
        DeferredMark { checks: state.checks.len(), modes: state.modes.clone(), round: state.round }
    }

    pub fn roll_back_to(&self, mark: &DeferredMark) {
        let mut state = self.0.lock();
        state.modes = mark.modes.clone();
        state.checks.truncate(mark.checks);
        if state.round > mark.round {
            state.checks.iter_mut().for_each(|check| check.passed = check.passed.filter(|&round| round <= mark.round));
        }
    }

    pub fn end_transaction(&self) {
        *self.0.lock() = State::default();
    }

    /// Runs the checks of the constraints that are no longer to wait.
    pub async fn run(
        &self,
        statement: &Statement,
        catalog: &Catalog,
        compiler: &(dyn Compile + Sync),
        context: &Context,
    ) -> SqlResult<()> {
        let is_due = |check: &Check, modes: &Modes| {
            check.firing.is_none() && check.passed.is_none() && !modes.defers(check.constraint, check.deferral)
        };
        let due = {
            let state = self.0.lock();
            let due = state.checks.iter().filter(|check| is_due(check, &state.modes));
            due.map(|check| ((check.constraint, check.written), check.key.clone())).into_group_map()
        };
        for ((constraint, written), keys) in due.into_iter().sorted_by_key(|((oid, written), _)| (*oid, *written as u8))
        {
            // The constraint may have been dropped since.
            let Some(Object::Table(table)) = catalog.whole_object(constraint) else { continue };
            let is_own =
                |index: &&weft_catalog::Index| index.constraint.as_ref().is_some_and(|own| own.oid == constraint);
            if let Some(index) = table.indexes.iter().find(is_own) {
                Exclusion::new(table, index)?.check(statement, catalog, keys, context).await?;
            } else if let Some(link) = Link::find(catalog, table, constraint, compiler)? {
                let tables: Vec<_> = link.tables().map(|oid| (oid, Access::Read)).collect();
                statement.use_objects(&tables).await.map_err(txn_error)?;
                Pending::check_deferred(&link, written, keys, statement, catalog, context).await?;
            }
        }
        let State { checks, modes, round } = &mut *self.0.lock();
        *round += 1;
        checks.iter_mut().filter(|check| is_due(check, modes)).for_each(|check| check.passed = Some(*round));
        Ok(())
    }
}
