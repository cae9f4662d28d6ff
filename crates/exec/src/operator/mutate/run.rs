//! Takes each row through its steps. Writes wait in batches, unless a trigger or a conflict has to see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashSet;
use itertools::Itertools;
use weft_binder::Moment;
use weft_catalog::txn_error;
use weft_kv::{Key, Row};
use weft_table::{Change, Write, key_prefix};
use weft_txn::LockWait;
use weft_types::{SqlError, SqlResult, Value, sql_error};

use super::{Destination, Existing, MutateProgram, Step};
use crate::Rows;
use crate::engine::Reservation;
use crate::env::Env;
use crate::expr::{Input, evaluate_all, passes};
use crate::operator::{Operator, Program, Stream};
use crate::trigger::{self, Event, Operation};

impl Program for MutateProgram {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(MutateOperator(Some(self)))
    }
}

struct MutateOperator(Option<Arc<MutateProgram>>);

#[async_trait]
impl Operator for MutateOperator {
    async fn next(&mut self, env: &mut Env<'_>, _: usize) -> SqlResult<Option<Rows>> {
        let Some(program) = self.0.take() else { return Ok(None) };
        let mut run = Run {
            program: &program,
            at: (env.statement, env.context),
            writes: BTreeMap::new(),
            waiting: Waiting::default(),
            versions: vec![Value::Null; 2 * (program.width + 1)],
            affected: HashSet::default(),
            results: Rows::new(program.outputs.len()),
            reservation: Reservation::default(),
        };
        run.all(env).await?;
        env.memory.rows_affected += if program.is_counted { run.results.len() as u64 } else { 0 };
        Ok(Some(run.results))
    }
}

/// By writer.
#[derive(Default)]
struct Waiting {
    deletes: BTreeMap<usize, Vec<(Key, Row)>>,
    updates: BTreeMap<usize, Vec<Change>>,
    inserts: BTreeMap<usize, Vec<Vec<Value>>>,
}

/// A destination's position, and a key there.
type Place = (usize, Key);

struct Run<'a> {
    program: &'a MutateProgram,
    at: trigger::Moment<'a>,
    writes: BTreeMap<usize, Write<'a>>,
    waiting: Waiting,
    versions: Vec<Value>,
    /// The rows that were written, if one can come up again.
    affected: HashSet<Place>,
    results: Rows,
    reservation: Reservation,
}

fn planned(writer: Option<usize>) -> SqlResult<usize> {
    writer.ok_or_else(|| SqlError::internal("a write was not planned"))
}

impl<'a> Run<'a> {
    async fn all(&mut self, env: &mut Env<'_>) -> SqlResult<()> {
        let program = self.program;
        for operation in [Operation::Insert, Operation::Update, Operation::Delete] {
            let steps = program.steps.iter().filter(|step| step.operation == operation).collect_vec();
            if !steps.is_empty() && !program.triggers.is_empty() {
                let assigned = steps.iter().flat_map(|step| step.slots.clone()).collect_vec();
                env.agenda().begin(&program.triggers, Event(operation, &assigned), self.at).await?;
            }
        }
        let mut input = Stream::open(&program.input);
        while let Some(rows) = input.next(env, env.write_batch()).await? {
            let located = self.locate(&rows, env).await?;
            for (row, (step, place)) in rows.iter().zip(located) {
                self.versions.fill(Value::Null);
                match place {
                    _ if program.destinations.is_empty() && program.router.is_none() => {
                        self.instead(step, row, env).await?
                    }
                    Some(place) => self.revise(step, place, row, env).await?,
                    None => self.insert(step, row, env).await?,
                }
            }
            self.flush().await?;
        }
        for write in std::mem::take(&mut self.writes).into_values() {
            env.finish_write(write).await?;
        }
        Ok(())
    }

    /// Gives each row's step and the place of the row that it changes. Those are locked together, to save trips.
    async fn locate(&mut self, rows: &Rows, env: &mut Env<'_>) -> SqlResult<Vec<(usize, Option<Place>)>> {
        let (program, mut located, mut keys) = (self.program, Vec::new(), BTreeMap::<_, Vec<Key>>::new());
        for row in rows.iter() {
            let (step, mut place) = (program.choice.and_then(|at| row[at].as_i64()).unwrap_or(0) as usize, None);
            if let (Existing::Stored([table, key]), false) =
                (&program.existing, program.steps[step].operation == Operation::Insert)
            {
                let table =
                    table.evaluate(Input::row(row), env).await?.as_oid().and_then(|oid| program.by_oid.get(&oid));
                let (Some(&destination), Value::Bytea(key)) = (table, key.evaluate(Input::row(row), env).await?) else {
                    return Err(SqlError::internal("a row to change has no place"));
                };
                let writer = planned(program.destinations[destination].revisers[step])?;
                keys.entry((destination, writer)).or_default().push(Key::from_slice(&key));
                place = Some((destination, Key::from_slice(&key)));
            }
            located.push((step, place));
        }
        for ((destination, writer), keys) in keys.into_iter().filter(|_| rows.len() > 1) {
            self.lock(&program.destinations[destination], writer, &keys).await?;
        }
        Ok(located)
    }

    /// Gives the last key's row.
    async fn lock(&mut self, destination: &Destination, writer: usize, keys: &[Key]) -> SqlResult<Option<Row>> {
        let (storage, mode) = (destination.table.primary.storage, self.program.writers[writer].lock_mode());
        Ok(self.at.0.lock(storage, keys, mode, LockWait::Block).await.map_err(txn_error)?.pop().flatten())
    }

    fn write(&mut self, writer: usize) -> &mut Write<'a> {
        self.writes.entry(writer).or_insert_with(|| self.program.writers[writer].begin(self.at.0, self.at.1))
    }

    async fn flush(&mut self) -> SqlResult<()> {
        let Waiting { deletes, updates, inserts } = std::mem::take(&mut self.waiting);
        for (writer, rows) in deletes {
            self.write(writer).delete(&rows).await?;
        }
        for (writer, changes) in updates {
            self.write(writer).update(&changes).await?;
        }
        for (writer, mut rows) in inserts {
            self.write(writer).insert(&mut rows).await?;
        }
        Ok(())
    }

    /// The old and the new row, each with its table.
    fn halves(&mut self) -> (&mut [Value], &mut [Value]) {
        self.versions.split_at_mut(self.program.width + 1)
    }

    async fn values(&mut self, step: &Step, input: &[Value], env: &mut Env<'_>) -> SqlResult<Vec<Value>> {
        let mut values = Vec::with_capacity(step.values.len());
        evaluate_all(&step.values, Input::pair(&self.versions, input), env, &mut values).await.map(|()| values)
    }

    async fn check(&mut self, step: &Step, moment: Moment, input: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        for (own, condition, error) in &step.checks {
            if *own == moment && !condition.holds(Input::pair(&self.versions, input), env).await? {
                // What the table's own constraints say of the rows so far comes first.
                return self.flush().await.and(Err(error.clone()));
            }
        }
        Ok(())
    }

    /// Fires the BEFORE triggers of a row. Tells whether the write goes on.
    async fn admits(
        &mut self,
        destination: &Destination,
        event: Event<'_>,
        old: Option<&[Value]>,
        new: Option<&mut [Value]>,
    ) -> SqlResult<bool> {
        if !destination.triggers.intercepts(event.0) {
            return Ok(true);
        }
        self.flush().await?;
        Box::pin(destination.triggers.before_row(event, old, new, self.at)).await
    }

    async fn after(
        &mut self,
        destination: &Destination,
        event: Event<'_>,
        rows: trigger::Versions<'_>,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        if destination.triggers.is_empty() {
            return Ok(());
        }
        Box::pin(env.agenda().after_row(&destination.triggers, event, rows, self.at)).await
    }

    /// Counts a row that was written, and keeps what RETURNING needs of it.
    async fn conclude(&mut self, step: &Step, input: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        self.check(step, Moment::Written, input, env).await?;
        let program = self.program;
        if !program.triggers.is_empty() {
            let (old, new) = self.halves();
            let rows = [&*old, &*new].map(|row| Some(&row[..program.width]).filter(|_| !row[program.width].is_null()));
            env.agenda().capture(&program.triggers, step.operation, rows)?;
        }
        evaluate_all(&program.outputs, Input::pair(&self.versions, input), env, self.results.grow()).await?;
        self.reservation.hold(self.results.row(self.results.len() - 1), &env.surroundings.engine)
    }

    /// A view's triggers stand in for the write.
    async fn instead(&mut self, step: usize, input: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        let (program, step) = (self.program, &self.program.steps[step]);
        let (has_old, has_new) = (step.operation != Operation::Insert, step.operation != Operation::Delete);
        if let (Existing::InInput(positions), true) = (&program.existing, has_old) {
            self.versions.iter_mut().zip(positions).for_each(|(place, &at)| *place = input[at].clone());
        }
        let (values, at) = (self.values(step, input, env).await?, self.at);
        let (old, new) = self.halves();
        if has_new {
            new.clone_from_slice(old);
            step.slots.iter().zip(values).for_each(|(&slot, value)| new[slot] = value);
        }
        let (width, oid) = (program.width, Value::Oid(program.triggers.relation.oid()));
        (old[width], new[width]) = (has_old.then(|| oid.clone()).into(), has_new.then_some(oid).into());
        let (old, new) = (has_old.then_some(&old[..width]), has_new.then_some(&mut new[..width]));
        if program.triggers.before_row(Event(step.operation, &step.slots), old, new, at).await? {
            self.conclude(step, input, env).await?;
        }
        Ok(())
    }

    /// Takes a row of the named table to its destination and through the BEFORE triggers there, unless one skips it.
    async fn propose(&mut self, named: &[Value]) -> SqlResult<Option<(usize, Vec<Value>)>> {
        let (program, context) = (self.program, self.at.1);
        let position = program
            .router
            .as_ref()
            .map(|router| router.route(named, context))
            .transpose()?
            .map_or(0, |leaf| leaf.position);
        let destination = &program.destinations[position];
        let (writer, mut row) =
            (&program.writers[planned(destination.inserter)?], vec![Value::Null; destination.table.columns.len()]);
        destination.take_in(named, &mut row);
        if !self.admits(destination, Event(Operation::Insert, &[]), None, Some(&mut row)).await? {
            return Ok(None);
        }
        writer.complete(&mut row, context)?;
        if program.router.is_some()
            && destination.triggers.intercepts(Operation::Insert)
            && !writer.fits(&mut row, context)?
        {
            return Err(SqlError::unsupported("moving row to another partition during a BEFORE FOR EACH ROW trigger"));
        }
        destination.give_out(&row, self.halves().1);
        Ok(Some((position, row)))
    }

    async fn insert(&mut self, step: usize, input: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        let (program, step) = (self.program, &self.program.steps[step]);
        let named = self.values(step, input, env).await?;
        let Some((position, mut row)) = self.propose(&named).await? else { return Ok(()) };
        let (destination, writer) =
            (&program.destinations[position], planned(program.destinations[position].inserter)?);
        self.check(step, Moment::Proposed, input, env).await?;
        if program.conflict.is_none() {
            self.after(destination, Event(Operation::Insert, &[]), [None, Some(&row)], env).await?;
            self.waiting.inserts.entry(writer).or_default().push(row);
            return self.conclude(step, input, env).await;
        }
        // Each row may conflict with the one before.
        self.flush().await?;
        self.write(writer).validate(&mut row)?;
        for index in &destination.arbiters {
            match self.write(writer).conflict(index, &row).await? {
                Some(key) if program.steps.len() > 1 => return self.revise(1, (position, key), input, env).await,
                Some(_) => return Ok(()),
                None => {}
            }
        }
        self.write(writer).insert(std::slice::from_mut(&mut row)).await?;
        self.note_written(position, &row, env)?;
        self.after(destination, Event(Operation::Insert, &[]), [None, Some(&row)], env).await?;
        self.conclude(step, input, env).await
    }

    /// Keeps ON CONFLICT from updating a row that the statement has written.
    fn note_written(&mut self, destination: usize, row: &[Value], env: &Env) -> SqlResult<()> {
        if self.program.conflict.is_some() && self.program.steps.len() > 1 {
            let primary = &self.program.destinations[destination].table.primary;
            self.affected
                .insert((destination, key_prefix(primary, primary.key.iter().map(|column| &row[column.slot]))));
            env.reserve(&mut self.reservation, 2 * size_of::<Place>())?;
        }
        Ok(())
    }

    /// Whether the statement has yet to change the row. For MERGE and ON CONFLICT, it is an error if it has.
    fn is_first(&mut self, place: &Place, env: &mut Env<'_>) -> SqlResult<bool> {
        let (program, table) = (self.program, self.program.destinations[place.0].table.oid);
        if program.may_repeat {
            env.reserve(&mut self.reservation, 2 * size_of::<Place>())?;
        }
        let is_new =
            if program.may_repeat { self.affected.insert(place.clone()) } else { !self.affected.contains(place) };
        let is_first =
            is_new && env.memory.revised.as_mut().is_none_or(|revised| revised.insert((table, place.1.clone())));
        let (command, hint) = match (program.choice, &program.conflict) {
            (Some(_), _) if !is_first => ("MERGE", "not more than one source row matches any one target row"),
            (_, Some(_)) if !is_first => (
                "ON CONFLICT DO UPDATE",
                "no rows proposed for insertion within the same command have duplicate constrained values",
            ),
            _ => return Ok(is_first),
        };
        Err(sql_error!(CARDINALITY_VIOLATION, "{command} command cannot affect row a second time")
            .hint(format!("Ensure that {hint}.")))
    }

    /// Fails if a trigger has changed the row since the statement saw it.
    async fn check_untouched(
        &mut self,
        destination: &Destination,
        writer: usize,
        key: &Key,
        seen: &[Value],
    ) -> SqlResult<()> {
        let current = self.lock(destination, writer, std::slice::from_ref(key)).await?;
        let current = current.map(|row| destination.decoder.values(&row)).transpose()?;
        if current.is_some_and(|current| current.iter().zip(seen).all(|(now, before)| now.is_identical(before))) {
            return Ok(());
        }
        let message =
            "tuple to be updated or deleted was already modified by an operation triggered by the current command";
        Err(sql_error!(TRIGGERED_DATA_CHANGE_VIOLATION, "{message}")
            .hint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows."))
    }

    async fn revise(&mut self, number: usize, place: Place, input: &[Value], env: &mut Env<'_>) -> SqlResult<()> {
        let (program, step, destination) =
            (self.program, &self.program.steps[number], &self.program.destinations[place.0]);
        if !self.is_first(&place, env)? {
            return Ok(());
        }
        let ((position, key), writer) = (place, planned(destination.revisers[number])?);
        let mut stored = self.lock(destination, writer, std::slice::from_ref(&key)).await?;
        let is_intercepted = destination.triggers.intercepts(step.operation);
        if is_intercepted && program.conflict.is_none() {
            let as_seen = self.at.0.get(destination.table.primary.storage, &key, destination.decoder.columns());
            stored = as_seen.await.map_err(txn_error)?;
        }
        let Some(stored) = stored else { return Ok(()) };
        let old = destination.decoder.values(&stored)?;
        destination.give_out(&old, self.halves().0);
        if let Some(condition) = &program.conflict
            && !passes(condition, Input::pair(&self.versions, input), env).await?
        {
            return Ok(());
        }
        self.check(step, Moment::Existing, input, env).await?;
        let (event, mut new) = (Event(step.operation, program.writers[writer].assigned()), None);
        if step.operation == Operation::Update {
            let (values, row) = (self.values(step, input, env).await?, new.insert(old.clone()));
            step.slots
                .iter()
                .filter_map(|&slot| destination.slots[slot])
                .zip(values)
                .for_each(|(slot, value)| row[slot] = value);
            let generated = destination.table.columns.iter().zip(row).filter(|(column, _)| column.generated.is_some());
            generated.for_each(|(_, value)| *value = Value::Null);
        }
        if is_intercepted {
            Box::pin(self.check_untouched(destination, writer, &key, &old)).await?;
            if !self.admits(destination, event, Some(&old), new.as_deref_mut()).await? {
                return Ok(());
            }
            Box::pin(self.check_untouched(destination, writer, &key, &old)).await?;
        }
        let Some(mut new) = new else {
            self.waiting.deletes.entry(writer).or_default().push((key, stored));
            self.after(destination, event, [Some(&old), None], env).await?;
            return self.conclude(step, input, env).await;
        };
        program.writers[writer].complete(&mut new, self.at.1)?;
        let is_changed = |slot: usize| !event.1.contains(&slot) && !old[slot].is_identical(&new[slot]);
        let writer = destination.rewriter.filter(|_| (0..old.len()).any(is_changed)).unwrap_or(writer);
        let mut keys =
            destination.table.all_indexes().filter(|index| index.is_unique).flat_map(|index| index.declared_key());
        if is_intercepted && keys.any(|column| is_changed(column.slot)) {
            self.lock(destination, writer, std::slice::from_ref(&key)).await?;
        }
        let change = Change {
            key,
            old: stored,
            values: program.writers[writer].assigned().iter().map(|&slot| new[slot].clone()).collect(),
        };
        destination.give_out(&new, self.halves().1);
        if program.router.is_some() && !program.writers[writer].fits(&mut new, self.at.1)? {
            return Box::pin(self.relocate(step, (destination, writer), change, &old, input, env)).await;
        }
        self.check(step, Moment::Proposed, input, env).await?;
        self.waiting.updates.entry(writer).or_default().push(change);
        self.note_written(position, &new, env)?;
        self.after(destination, event, [Some(&old), Some(&new)], env).await?;
        self.conclude(step, input, env).await
    }

    /// An update that takes a row to another partition is a delete and an insert, to the row triggers too.
    async fn relocate(
        &mut self,
        step: &Step,
        (source, writer): (&Destination, usize),
        change: Change,
        old: &[Value],
        input: &[Value],
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        if self.program.conflict.is_some() {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "invalid ON UPDATE specification")
                .detail("The result tuple would appear in a different partition than the original tuple."));
        }
        self.flush().await?;
        if !self.admits(source, Event(Operation::Delete, &[]), Some(old), None).await? {
            return Ok(());
        }
        self.write(writer).move_away(&change).await?;
        self.after(source, Event(Operation::Delete, &[]), [Some(old), None], env).await?;
        let named = self.halves().1.to_vec();
        let Some((position, row)) = self.propose(&named).await? else { return Ok(()) };
        let destination = &self.program.destinations[position];
        self.check(step, Moment::Proposed, input, env).await?;
        self.after(destination, Event(Operation::Insert, &[]), [None, Some(&row)], env).await?;
        self.waiting.inserts.entry(planned(destination.inserter)?).or_default().push(row);
        self.conclude(step, input, env).await
    }
}
