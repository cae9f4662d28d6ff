//! The parts of expressions that have to wait: subqueries, sequences and sleeping.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use weft_binder::{Subquery, SubqueryKind};
use weft_catalog::{Privileges, Relation, Sequence};
use weft_functions::{Host, RowFn};
use weft_types::{SqlError, SqlResult, Value, sql_error};

use crate::engine::Reservation;
use crate::env::{Env, Surroundings};
use crate::expr::{Expr, Frame, Input};
use crate::operator::{BATCH_ROWS, Program, Reader, Stream, more_than_one_row};
use crate::rows::value_bytes;

pub(crate) enum Effect {
    Subquery(Subquery, Arc<Subplan>),
    Host(Host),
    Volatile(RowFn),
    Routine(Box<crate::CallSite>),
}

pub(crate) struct Subplan {
    pub number: usize,
    pub program: Arc<dyn Program>,
    /// The cells of its parameters.
    pub parameters: Vec<usize>,
    pub ctes: Vec<usize>,
    /// For ANY, over the operands and a row.
    pub test: Option<Expr>,
    pub is_equality: bool,
}

/// What a subquery gives that is run only once.
#[derive(Default)]
pub(crate) struct SubqueryResult {
    value: Value,
    /// For a test of equality, the rows without NULL.
    pub hashed: HashSet<Box<[Value]>>,
    others: HashSet<Box<[Value]>>,
    reservation: Reservation,
}

impl Effect {
    /// The result, if it is already known.
    pub(crate) fn recall(&self, args: &[Value], frame: &mut Frame) -> SqlResult<Option<Value>> {
        match self {
            Effect::Subquery(Subquery { is_varying: false, kind, .. }, subplan) => {
                match frame.memory.subqueries.at(subplan.number).clone() {
                    Some(result) if *kind == SubqueryKind::Any => subplan.search(&result, args, frame).map(Some),
                    result => Ok(result.map(|result| result.value.clone())),
                }
            }
            _ => Ok(frame.answers.split_off_first().cloned()),
        }
    }

    /// Gives the answer to record, unless [`Effect::recall`] will find it elsewhere.
    pub(crate) async fn perform(&self, args: &[Value], env: &mut Env<'_>) -> SqlResult<Option<Value>> {
        match self {
            Effect::Volatile(call) => call(args, env.context).map(Some),
            Effect::Routine(site) => {
                Ok(Some(site.values(args, Some(env.statement), env.context).await?.pop().unwrap_or_default()))
            }
            Effect::Host(_) if args.iter().any(Value::is_null) => Ok(Some(Value::Null)),
            Effect::Host(host) => call_host(*host, args, env).await.map(Some),
            Effect::Subquery(Subquery { is_varying: true, kind, .. }, subplan) => {
                subplan.run(*kind, args, env).await.map(Some)
            }
            Effect::Subquery(Subquery { kind, .. }, subplan) => subplan.result(*kind, env).await.map(|_| None),
        }
    }
}

impl Subplan {
    /// `args` starts with the values of the parameters.
    pub(crate) fn open(&self, args: &[Value], env: &mut Env) -> Stream {
        for (&cell, value) in self.parameters.iter().zip(args) {
            *env.memory.values.at(cell) = Some(value.clone());
        }
        env.renew_ctes(&self.ctes);
        Stream::open(&self.program)
    }

    fn test(&self, operands: &[Value], row: &[Value], frame: &mut Frame) -> SqlResult<Option<bool>> {
        let test = self.test.as_ref().ok_or_else(|| SqlError::internal("an ANY subquery has no test"))?;
        Ok(test.evaluate_now(Input::pair(operands, row), frame)?.as_bool())
    }

    async fn run(&self, kind: SubqueryKind, args: &[Value], env: &mut Env<'_>) -> SqlResult<Value> {
        if let SubqueryKind::Array(element) = kind {
            let rows = self.open(args, env).collect(env, &mut Reservation::default()).await?;
            return weft_binder::build_array(element, rows.into_values());
        }
        let first_batch = if kind == SubqueryKind::Value { 2 } else { 1 };
        let mut rows = Reader::new(self.open(args, env), first_batch);
        let mut result = if kind == SubqueryKind::Value { None } else { Some(Value::Bool(false)) };
        while rows.advance(env).await? {
            match kind {
                SubqueryKind::Exists => return Ok(Value::Bool(true)),
                SubqueryKind::Value if result.is_some() => return Err(more_than_one_row()),
                SubqueryKind::Value | SubqueryKind::Array(_) => result = Some(rows.current()[0].clone()),
                SubqueryKind::Any => {
                    match self.test(&args[self.parameters.len()..], rows.current(), &mut env.frame(&[]))? {
                        Some(true) => return Ok(Value::Bool(true)),
                        Some(false) => {}
                        None => result = Some(Value::Null),
                    }
                }
            }
        }
        Ok(result.unwrap_or_default())
    }

    /// Runs a subplan that depends on nothing outside it, unless it has already been run.
    pub(crate) async fn result(&self, kind: SubqueryKind, env: &mut Env<'_>) -> SqlResult<Arc<SubqueryResult>> {
        if let Some(result) = env.memory.subqueries.at(self.number) {
            return Ok(result.clone());
        }
        let mut result = SubqueryResult::default();
        if kind == SubqueryKind::Any {
            let mut rows = Reader::new(self.open(&[], env), BATCH_ROWS);
            while rows.advance(env).await? {
                let row = rows.current();
                let is_hashed = self.is_equality && !row.iter().any(Value::is_null);
                if if is_hashed { &mut result.hashed } else { &mut result.others }.insert(row.into()) {
                    env.reserve(&mut result.reservation, value_bytes(row) + size_of::<Box<[Value]>>())?;
                }
            }
        } else {
            result.value = self.run(kind, &[], env).await?;
        }
        Ok(env.memory.subqueries.at(self.number).insert(Arc::new(result)).clone())
    }

    fn search(&self, result: &SubqueryResult, operands: &[Value], frame: &mut Frame) -> SqlResult<Value> {
        if result.hashed.contains(operands) {
            return Ok(Value::Bool(true));
        }
        let has_null = operands.iter().any(Value::is_null);
        let mut outcome = Value::Bool(false);
        for row in result.others.iter().chain(has_null.then_some(&result.hashed).into_iter().flatten()) {
            match self.test(operands, row, frame)? {
                Some(true) => return Ok(Value::Bool(true)),
                Some(false) => {}
                None if self.is_equality => return Ok(Value::Null),
                None => outcome = Value::Null,
            }
        }
        frame.context.session.check_interrupt().map(|()| outcome)
    }
}

fn relation(value: &Value, env: &Env) -> SqlResult<Relation> {
    let oid = value.as_oid().unwrap_or_default();
    let relation = env.surroundings.catalog.relation(oid);
    relation.ok_or_else(|| sql_error!(UNDEFINED_TABLE, "could not open relation with OID {oid}"))
}

/// One of the privileges is enough.
fn sequence(value: &Value, privileges: Option<Privileges>, env: &Env) -> SqlResult<Arc<Sequence>> {
    match relation(value, env)? {
        Relation::Sequence(sequence) => {
            let Surroundings { catalog, scope, .. } = env.surroundings;
            privileges.map_or(Ok(()), |wanted| catalog.require(scope.role, sequence.oid, wanted)).map(|()| sequence)
        }
        other => Err(sql_error!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", other.name())),
    }
}

async fn call_host(host: Host, args: &[Value], env: &mut Env<'_>) -> SqlResult<Value> {
    let (store, session) = (env.surroundings.engine.store(), &env.context.session);
    let undefined =
        |what: String| sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{what} is not yet defined in this session");
    Ok(match (host, args) {
        // An identity column's call has a second argument, and needs no privilege.
        (Host::NextVal, [name, identity @ ..]) => {
            let sequence = sequence(name, identity.is_empty().then_some(Privileges::USAGE | Privileges::UPDATE), env)?;
            let value = store.next_value(&sequence).await?;
            session.note_sequence_value(sequence.oid, value);
            value.into()
        }
        (Host::CurrVal, [name]) => {
            let sequence = sequence(name, Some(Privileges::USAGE | Privileges::SELECT), env)?;
            let value = session.sequence_value(Some(sequence.oid));
            value.ok_or_else(|| undefined(format!("currval of sequence \"{}\"", sequence.name)))?.1.into()
        }
        (Host::LastVal, _) => {
            let last = session.sequence_value(None).filter(|last| env.surroundings.catalog.contains(last.0));
            let (oid, value) = last.ok_or_else(|| undefined("lastval".to_owned()))?;
            sequence(&Value::Oid(oid), Some(Privileges::USAGE | Privileges::SELECT), env).map(|_| value.into())?
        }
        (Host::SetVal, [name, Value::Int8(value), rest @ ..]) => {
            let (sequence, is_called) = (sequence(name, Some(Privileges::UPDATE), env)?, rest != [Value::Bool(false)]);
            store.set_value(&sequence, *value, is_called).await?;
            if is_called {
                session.note_sequence_value(sequence.oid, *value);
            }
            Value::Int8(*value)
        }
        (Host::ExportSnapshot, _) => format!("{:X}-1", env.statement.snapshot()).into(),
        (Host::Waiting(call), _) => call.0(args, env.context).await?,
        (Host::Sleep, [Value::Float8(seconds)]) => {
            tokio::time::sleep(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)).await;
            Value::Void
        }
        _ => return Err(SqlError::internal("a function was called with arguments that it does not take")),
    })
}
