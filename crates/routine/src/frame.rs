//! One call of a program: its variables, and the loop that runs its steps.

use std::sync::Arc;

use weft_catalog::is_restart;
use weft_exec::{Command, Reservation};
use weft_types::{NO_TYPMOD, Oid, Record, SqlError, SqlResult, Type, Value, sql_error};

use crate::caller::{Caller, Mark};
use crate::control::Loop;
use crate::convert::{Typed, check_structure, convert, row_of, row_type};
use crate::names::{shape_of, unassigned};
use crate::program::{Action, Condition, Destination, Program, Query, Slot, Step, Target};
use crate::rows::Results;
use crate::sql::Sql;
use crate::sql::{Form, Prepared};

pub(crate) struct Frame<'a> {
    pub program: &'a Program,
    pub caller: Caller<'a>,
    pub routine: Oid,
    pub values: Vec<Value>,
    pub loops: Vec<(Slot, Loop)>,
    pub guards: Vec<Guard<'a>>,
    pub row_count: u64,
    pub results: Vec<Value>,
    pub reservation: Reservation,
    /// By step, once a loop has gone round, the expressions that it has used. Taking one from here needs no lock.
    familiar: Vec<Option<Arc<Prepared>>>,
}

pub(crate) enum Guard<'a> {
    Block(&'a [(Vec<Condition>, usize)], Mark),
    Handler(SqlError),
}

const END: usize = usize::MAX;

impl Program {
    pub(crate) fn in_statement(&self, error: SqlError, text: &str) -> SqlError {
        if self.title.starts_with("SQL") { error } else { error.context(format!("SQL statement \"{text}\"")) }
    }

    pub(crate) fn whereabouts(&self, step: &Step) -> String {
        match step.line {
            0 => self.title.clone(),
            line if step.place.is_empty() => format!("{} statement {line}", self.title),
            line => format!("{} line {line} {}", self.title, step.place),
        }
    }
}

impl<'a> Frame<'a> {
    /// `values` are those of the first variables.
    pub fn new(program: &'a Program, caller: Caller<'a>, routine: Oid, mut values: Vec<Value>) -> Frame<'a> {
        values.resize(program.variables.len(), Value::Null);
        let (loops, guards, results, reservation) = Default::default();
        Frame {
            program,
            caller,
            routine,
            values,
            loops,
            guards,
            row_count: 0,
            results,
            reservation,
            familiar: Vec::new(),
        }
    }

    pub async fn run(&mut self) -> SqlResult<()> {
        let (program, mut position, mut turns) = (self.program, 0, 0u8);
        while let Some(step) = program.steps.get(position) {
            if let Some(next) = self.step_at_once(position, &step.action) {
                position = next;
                continue;
            }
            let outcome = match self.step_now(&step.action) {
                Some(outcome) => outcome,
                None => self.step(step).await,
            };
            position = match outcome {
                Ok(None) => position + 1,
                Ok(Some(next)) if next > position => next,
                Ok(Some(next)) => {
                    // Yielding costs as much as a hundred simple steps.
                    turns = (turns + 1) % 64;
                    self.familiar.resize(program.steps.len(), None);
                    if turns == 0 {
                        tokio::task::coop::consume_budget().await;
                        self.caller.context().session.check_interrupt()?;
                    }
                    next
                }
                Err(error) if matches!(step.action, Action::Reraise) => Box::pin(self.catch(error)).await?,
                Err(error) => Box::pin(self.catch(error.context(program.whereabouts(step)))).await?,
            };
        }
        self.leave(0).await
    }

    /// Undoes the blocks that `error` ends, and gives the step at which a handler takes it.
    async fn catch(&mut self, error: SqlError) -> SqlResult<usize> {
        while let Some(guard) = self.guards.pop() {
            let Guard::Block(handlers, mark) = guard else { continue };
            // A restart undoes the writes by itself, and has to keep the locks.
            self.caller.release(mark, !is_restart(&error)).await?;
            let catches = |conditions: &[Condition]| conditions.iter().any(|condition| condition.matches(&error));
            if let Some((_, start)) = handlers.iter().find(|handler| catches(&handler.0)) {
                self.guards.push(Guard::Handler(error));
                return Ok(*start);
            }
        }
        Err(error)
    }

    async fn leave(&mut self, depth: usize) -> SqlResult<()> {
        while self.guards.len() > depth {
            if let Some(Guard::Block(_, mark)) = self.guards.pop() {
                Box::pin(self.caller.release(mark, false)).await?;
            }
        }
        Ok(())
    }

    /// Takes a step forward that only computes with integers or copies a value, and gives the next.
    #[inline]
    fn step_at_once(&mut self, position: usize, action: &Action) -> Option<usize> {
        let (Action::Assign(Target { field: None, .. }, Some(sql)) | Action::JumpUnless(sql, _)) = action else {
            return None;
        };
        let prepared = match self.familiar.get_mut(position)? {
            Some(known) if known.holds(&self.values, &self.caller) => known,
            place => place.insert(sql.prepared(true, self.program, &self.values, &self.caller).ok()?),
        };
        let Form::Simple(expression) = &prepared.form else { return None };
        match (action, expression.of_arguments_at_once(&self.values)?) {
            (Action::JumpUnless(_, to), Value::Bool(holds)) if *to > position => {
                Some(if holds { position + 1 } else { *to })
            }
            (Action::Assign(target, _), value @ (Value::Int4(_) | Value::Int8(_) | Value::Bool(_)))
                if self.program.variables[target.slot].ty == expression.ty() =>
            {
                self.values[target.slot] = value;
                Some(position + 1)
            }
            _ => None,
        }
    }

    /// Does what most steps of a computation are, unless it has to wait. Gives the next step, if it jumps.
    #[inline]
    fn step_now(&mut self, action: &Action) -> Option<SqlResult<Option<usize>>> {
        Some(match action {
            Action::Jump(to) => Ok(Some(*to)),
            Action::Next { state, targets, done } => Ok((!self.count_on(*state, targets)?).then_some(*done)),
            Action::Assign(target, Some(sql)) => {
                self.value_now(sql)?.and_then(|value| self.store(target, value)).map(|()| None)
            }
            Action::JumpUnless(sql, to) => {
                self.value_now(sql)?.and_then(|value| self.is_true(value)).map(|holds| (!holds).then_some(*to))
            }
            _ => return None,
        })
    }

    async fn step(&mut self, step: &'a Step) -> SqlResult<Option<usize>> {
        match &step.action {
            Action::Jump(to) => return Ok(Some(*to)),
            Action::JumpUnless(sql, to) => {
                let value = self.value(sql).await?;
                return Ok((!self.is_true(value)?).then_some(*to));
            }
            Action::Leave { to, depth } => return self.leave(*depth).await.map(|()| Some(*to)),
            Action::Next { state, targets, done } => {
                return Ok((!self.advance(*state, targets).await?).then_some(*done));
            }
            Action::Return(sql) => return self.give(sql.as_ref()).await.map(|()| Some(END)),
            Action::ReturnNext(sql) => self.give(sql.as_ref()).await,
            Action::Assign(target, None) => self.store(target, (Value::Null, Type::Text)),
            Action::Assign(target, Some(sql)) => {
                let value = self.value(sql).await?;
                self.store(target, value)
            }
            Action::ReturnResult(sql) => self.give_result(sql).await,
            _ => Box::pin(self.rare_step(step)).await,
        }
        .map(|()| None)
    }

    async fn rare_step(&mut self, step: &'a Step) -> SqlResult<()> {
        match &step.action {
            Action::Guard(handlers) => {
                let mark = self.caller.mark().await?;
                self.guards.push(Guard::Block(handlers, mark));
                Ok(())
            }
            Action::Describe(slot) => self.describe(*slot),
            Action::CountFrom { state, bounds, step, is_reverse } => {
                self.count_from(*state, bounds, step, *is_reverse).await
            }
            Action::ReadFrom { state, query } => self.read_from(*state, query).await,
            Action::ElementsFrom { state, array, slice, targets } => {
                self.elements_from(*state, array, *slice, targets).await
            }
            Action::CursorFrom { state, cursor, arguments } => self.cursor_from(*state, *cursor, arguments).await,
            Action::EndLoop(state) => self.end_loop(*state).await,
            Action::Run { query, into } => self.run_query(query, into.as_ref()).await,
            Action::Perform(sql) => {
                let mut results = self.start(sql, false, 64).await?;
                results.drain(&self.caller).await.map(|()| self.note_count(results.count))
            }
            Action::Call(sql) => self.call(sql).await,
            Action::ReturnQuery(query) => self.give_rows(query).await,
            Action::FallOff => {
                let what = if self.program.result.is_some() { "function" } else { "trigger procedure" };
                let state = weft_types::SqlState::FUNCTION_EXECUTED_NO_RETURN_STATEMENT;
                Err(SqlError::new(state, format!("control reached end of {what} without RETURN")))
            }
            Action::Raise(raise) => self.raise(raise, step).await,
            Action::Reraise => Err(self.handled("RAISE without parameters")?.clone()),
            Action::Assert { condition, message } => self.assert(condition, message.as_ref()).await,
            Action::CaseNotFound => {
                Err(sql_error!(CASE_NOT_FOUND, "case not found").hint("CASE statement is missing ELSE part."))
            }
            Action::Diagnose { items, is_stacked } => self.diagnose(items, *is_stacked, step),
            Action::OpenBound { cursor, arguments } => self.open_bound(*cursor, arguments).await,
            Action::Open { cursor, query, can_scroll } => {
                let results = self.query(query, 64).await?;
                self.open(*cursor, results, *can_scroll).await
            }
            Action::Fetch { cursor, direction, count, targets } => {
                self.fetch_into(*cursor, *direction, count, targets).await
            }
            Action::Close(cursor) => self.close(*cursor).await,
            Action::End { commits, is_chained } => self.caller.end_transaction(*commits, *is_chained).await,
            _ => Err(SqlError::internal("a common step was taken for a rare one")),
        }
    }

    pub fn is_true(&self, value: Typed) -> SqlResult<bool> {
        Ok(convert(value, Type::Bool, NO_TYPMOD, self.caller.context())?.as_bool() == Some(true))
    }

    pub fn set_found(&mut self, is_found: bool) {
        self.values[self.program.found] = is_found.into();
    }

    pub fn note_count(&mut self, count: u64) {
        self.row_count = count;
        self.set_found(count > 0);
    }

    pub fn store(&mut self, target: &Target, value: Typed) -> SqlResult<()> {
        let (variable, context) = (&self.program.variables[target.slot], self.caller.context());
        let (name, current) = (&variable.name, &self.values[target.slot]);
        let value = match &target.field {
            None => value,
            Some(field) => {
                let ty = shape_of(current).unwrap_or(variable.ty.base());
                let fields = ty.fields().ok_or_else(|| unassigned(name))?;
                let missing = || sql_error!(UNDEFINED_COLUMN, "record \"{name}\" has no field \"{field}\"");
                let position = fields.iter().position(|own| own.name == *field).ok_or_else(missing)?;
                let mut values = match current {
                    Value::Record(record) => record.values().to_vec(),
                    _ => vec![Value::Null; fields.len()],
                };
                values[position] = convert(value, fields[position].ty, fields[position].typmod, context)?;
                (Record::new(ty, values).into(), ty)
            }
        };
        if variable.not_null && value.0.is_null() {
            let message = format!("null value cannot be assigned to variable \"{name}\" declared NOT NULL");
            return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "{message}"));
        }
        if variable.is_untyped_record() && !matches!(value.0, Value::Null | Value::Record(_)) {
            return Err(sql_error!(DATATYPE_MISMATCH, "cannot assign non-composite value to a record variable"));
        }
        self.values[target.slot] = convert(value, variable.ty, variable.typmod, context)?;
        Ok(())
    }

    /// The variable, if `targets` are a single one that takes a whole row.
    pub fn row_target(&self, targets: &[Target]) -> Option<Slot> {
        let [Target { slot, field: None }] = targets else { return None };
        self.program.variables[*slot].ty.is_record().then_some(*slot)
    }

    pub fn store_each(&mut self, targets: &[Target], mut values: impl Iterator<Item = Typed>) -> SqlResult<()> {
        targets.iter().try_for_each(|target| self.store(target, values.next().unwrap_or((Value::Null, Type::Text))))
    }

    /// Without a row, the targets become NULL.
    pub fn store_row(&mut self, targets: &[Target], results: &Results, row: Option<Vec<Value>>) -> SqlResult<()> {
        let columns = results.columns().unwrap_or_default();
        let row = row.unwrap_or_else(|| vec![Value::Null; columns.len()]);
        let Some(slot) = self.row_target(targets) else { return self.store_each(targets, results.typed(row)) };
        let variable = &self.program.variables[slot];
        let is_alike = |ty: &Type| {
            let fields = ty.fields().unwrap_or_default().iter().map(|field| (&field.name, field.ty));
            ty.oid() == Type::Record.oid() && fields.eq(columns.iter().map(|column| (&column.name, column.ty)))
        };
        let ty = match variable.is_untyped_record() {
            true => shape_of(&self.values[slot]).filter(is_alike).unwrap_or_else(|| row_type(columns)),
            false => variable.ty.base(),
        };
        let value = row_of(ty, results.typed(row), self.caller.context())?;
        self.store(&slot.into(), (value, ty))
    }

    async fn run_query(&mut self, query: &Query, into: Option<&Destination>) -> SqlResult<()> {
        let wanted = into.map_or(64, |into| 1 + usize::from(into.is_strict));
        let (mut results, is_static) = (self.query(query, wanted).await?, matches!(query, Query::Static(_)));
        let writes =
            matches!(results.command(), Some(Command::Insert | Command::Update | Command::Delete | Command::Merge));
        match (into, results.columns()) {
            (None, Some(_)) if is_static => {
                return Err(sql_error!(SYNTAX_ERROR, "query has no destination for result data")
                    .hint("If you want to discard the results of a SELECT, use PERFORM instead."));
            }
            (None, _) => results.drain(&self.caller).await?,
            (Some(_), None) => {
                return Err(sql_error!(SYNTAX_ERROR, "INTO used with a command that cannot return data"));
            }
            (Some(Destination { targets, is_strict }), Some(_)) => {
                let row = results.next(&self.caller).await?;
                if *is_strict && row.is_none() {
                    return Err(sql_error!(NO_DATA_FOUND, "query returned no rows"));
                }
                if (*is_strict || (writes && is_static)) && results.next(&self.caller).await?.is_some() {
                    return Err(sql_error!(TOO_MANY_ROWS, "query returned more than one row")
                        .hint("Make sure the query returns a single row, or use LIMIT 1."));
                }
                self.store_row(targets, &results, row)?;
            }
        }
        self.row_count = results.count;
        if is_static && results.command().is_some() {
            self.set_found(results.count > 0);
        }
        Ok(())
    }

    /// Runs a CALL, whose output parameters are variables.
    async fn call(&mut self, sql: &Sql) -> SqlResult<()> {
        let prepared = sql.prepared(false, self.program, &self.values, &self.caller)?;
        let Form::Planned(plan) = &prepared.form else { return Ok(()) };
        let targets = plan.output_arguments().iter().zip(plan.columns().unwrap_or_default()).map(|(slot, column)| {
            let message = format!(
                "procedure parameter \"{}\" is an output parameter but corresponding argument is not writable",
                column.name
            );
            let (slot, field) = slot.clone().ok_or_else(|| sql_error!(SYNTAX_ERROR, "{message}"))?;
            self.program.check_assignable(slot).map(|()| Target { slot, field })
        });
        let targets = targets.collect::<SqlResult<Vec<_>>>()?;
        let mut results = self.start(sql, false, 1).await?;
        let row = results.next(&self.caller).await?.unwrap_or_default();
        self.store_each(&targets, results.typed(row))
    }

    pub fn push_result(&mut self, value: Value) -> SqlResult<()> {
        self.reservation.hold(std::slice::from_ref(&value), self.caller.engine)?;
        self.results.push(value);
        Ok(())
    }

    /// Adds one value to the results: that of `sql`, or else of the output parameters.
    async fn give(&mut self, sql: Option<&Sql>) -> SqlResult<()> {
        let program = self.program;
        let value = match (sql, &program.outputs[..], program.result) {
            (Some(sql), ..) => self.value(sql).await?,
            (None, [], _) => return self.push_result(Value::Void),
            (None, [only], _) if !program.is_procedure => return self.push_result(self.values[*only].clone()),
            (None, outputs, result) => {
                let values = outputs.iter().map(|&slot| self.values[slot].clone()).collect();
                return self.push_result(Record::new(result.unwrap_or(Type::Record), values).into());
            }
        };
        let ty = program.result.unwrap_or(Type::Record);
        match (&value.0, ty.fields()) {
            (Value::Record(record), Some(fields)) if !ty.is_domain() => {
                check_structure(record.fields(), fields, "returned record type does not match expected record type")?
            }
            (Value::Null, Some(fields)) if program.returns_set && !ty.is_domain() => {
                return self.push_result(Record::new(ty, vec![Value::Null; fields.len()]).into());
            }
            (Value::Null | Value::Record(_), _) => {}
            _ if ty.is_record() => {
                let message = "cannot return non-composite value from function returning composite type";
                return Err(sql_error!(DATATYPE_MISMATCH, "{message}"));
            }
            _ => {}
        }
        let value = convert(value, ty, NO_TYPMOD, self.caller.context())?;
        self.push_result(value)
    }

    async fn give_rows(&mut self, query: &Query) -> SqlResult<()> {
        let mut results = self.query(query, 64).await?;
        let no_rows = || sql_error!(SYNTAX_ERROR, "the query of RETURN QUERY does not return tuples");
        let (found, ty) =
            (row_type(results.columns().ok_or_else(no_rows)?), self.program.result.unwrap_or(Type::Record));
        let is_row = ty.is_record();
        let shape = if is_row { ty.fields().map_or(found, |_| ty.base()) } else { Type::record([("result", ty)]) };
        let [found_fields, fields] = [found, shape].map(|ty| ty.fields().unwrap_or_default());
        check_structure(found_fields, fields, "structure of query does not match function result type")?;
        while let Some(mut row) = results.next(&self.caller).await? {
            self.push_result(if is_row { Record::new(shape, row).into() } else { row.swap_remove(0) })?;
        }
        self.note_count(results.count);
        Ok(())
    }
}

impl Program {
    pub(crate) fn check_assignable(&self, slot: Slot) -> SqlResult<()> {
        match &self.variables[slot] {
            variable if variable.is_constant => {
                Err(sql_error!(ERROR_IN_ASSIGNMENT, "variable \"{}\" is declared CONSTANT", variable.name))
            }
            _ => Ok(()),
        }
    }
}
