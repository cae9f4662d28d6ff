//! Fires a relation's triggers: BEFORE and INSTEAD OF at once, and AFTER when the statement has made all its writes.

use std::sync::Arc;

use weft_catalog::{Callee, Deferral, Relation, Scope, Table, Trigger, TriggerTiming};
use weft_functions::Context;
use weft_txn::Statement;
use weft_types::{Array, Oid, Record, SqlError, SqlResult, Type, Value, sql_error};

use crate::engine::Reservation;
use crate::routine::{CallSite, Firing, Invocation};
use crate::{Expression, Request};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
}

/// One kind of write. For an update it has the slots that are assigned.
#[derive(Clone, Copy)]
pub(crate) struct Event<'a>(pub Operation, pub &'a [usize]);

/// The old and the new row by slot, as far as the write has them.
pub(crate) type Versions<'a> = [Option<&'a [Value]>; 2];

struct Armed {
    trigger: Trigger,
    condition: Option<Expression>,
    /// `None` for a built-in function.
    site: Option<CallSite>,
}

pub struct Triggers {
    pub(crate) relation: Relation,
    schema: String,
    row_type: Type,
    /// The slot of each field of `row_type`.
    slots: Vec<usize>,
    all: Vec<Armed>,
    is_cascade: bool,
}

/// An AFTER trigger that is due.
#[derive(Clone)]
pub struct Due {
    triggers: Arc<Triggers>,
    position: usize,
    operation: Operation,
    rows: [Value; 2],
}

/// What a statement's triggers have left for its end.
#[derive(Default)]
pub(crate) struct Agenda {
    rows: Vec<Due>,
    statements: Vec<Due>,
    /// The relations whose statement triggers have fired, with their transition tables.
    begun: Vec<(Oid, Operation, [Vec<Value>; 2])>,
    reservation: Reservation,
}

tokio::task_local! {
    static DEPTH: i32;
}

/// How many triggers are running, one inside the other.
pub fn trigger_depth() -> i32 {
    DEPTH.try_get().unwrap_or(0)
}

static NO_ROWS: [Value; 2] = [Value::Null, Value::Null];

impl Operation {
    fn name(self) -> &'static str {
        ["INSERT", "UPDATE", "DELETE", "TRUNCATE"][self as usize]
    }

    fn fires(self, trigger: &Trigger) -> bool {
        [trigger.on_insert, trigger.on_update, trigger.on_delete, trigger.on_truncate][self as usize]
    }
}

impl Triggers {
    pub fn new(relation: &Relation, request: &Request) -> SqlResult<Arc<Triggers>> {
        Triggers::arm(relation, request, false)
    }

    /// A foreign key's action is its table's doing, and so fires them as the table's owner.
    pub(crate) fn of_cascade(table: &Arc<Table>, request: &Request) -> SqlResult<Arc<Triggers>> {
        let scope = &Scope { role: table.meta.owner, ..request.scope.clone() };
        Triggers::arm(&Relation::Table(table.clone()), &Request { scope, ..*request }, true)
    }

    fn arm(relation: &Relation, request: &Request, is_cascade: bool) -> SqlResult<Arc<Triggers>> {
        let arm = |trigger: &Trigger| {
            let routine = if let Callee::Routine(oid) = trigger.function { request.catalog.routine(oid) } else { None };
            let site =
                routine.map(|routine| CallSite::new(weft_binder::routine_function(routine), &request.surroundings()));
            let condition = trigger.condition.as_ref().map(|stored| {
                crate::trigger_condition(&weft_parser::parse_expression(&stored.text)?, relation, request)
            });
            Ok(Armed { trigger: trigger.clone(), condition: condition.transpose()?, site: site.transpose()? })
        };
        let all = weft_binder::triggers_of(relation).iter().filter(|trigger| trigger.enabled != 'D').map(arm);
        let all = all.collect::<SqlResult<Vec<_>>>()?;
        Ok(Arc::new(Triggers {
            relation: relation.clone(),
            schema: request.catalog.schema_name(relation.schema()).to_owned(),
            row_type: if all.is_empty() { Type::Record } else { weft_binder::row_type(relation)? },
            slots: weft_binder::visible_slots(relation).collect(),
            all,
            is_cascade,
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether a trigger may change or skip a row before it is written.
    pub(crate) fn intercepts(&self, operation: Operation) -> bool {
        let mut all = self.all.iter().map(|armed| &armed.trigger);
        all.any(|trigger| trigger.is_for_each_row && trigger.timing != TriggerTiming::After && operation.fires(trigger))
    }

    fn record(&self, row: Option<&[Value]>) -> Value {
        // A trigger does not see virtual columns.
        let is_virtual =
            |slot: usize| self.relation.columns()[slot].generated.as_ref().is_some_and(|own| own.is_virtual);
        let fields = |row: &[Value]| {
            self.slots.iter().map(|&slot| if is_virtual(slot) { Value::Null } else { row[slot].clone() }).collect()
        };
        row.map(|row| Record::new(self.row_type, fields(row))).into()
    }

    /// Whether the trigger at `position` fires for a row, or without one for the statement.
    async fn applies(&self, position: usize, event: Event<'_>, rows: Versions<'_>, at: Moment<'_>) -> SqlResult<bool> {
        let (Armed { trigger, condition, .. }, Event(operation, assigned)) = (&self.all[position], event);
        let is_listed = trigger.update_of.is_empty() || trigger.update_of.iter().any(|slot| assigned.contains(slot));
        if trigger.is_for_each_row == rows.iter().all(Option::is_none)
            || !operation.fires(trigger)
            || (operation == Operation::Update && !is_listed)
        {
            return Ok(false);
        }
        let is_replica = at.1.session.setting("session_replication_role").is_ok_and(|role| role == "replica");
        if trigger.enabled == if is_replica { 'O' } else { 'R' } {
            return Ok(false);
        }
        let Some(condition) = condition else { return Ok(true) };
        let absent = vec![Value::Null; self.relation.columns().len()];
        let both = rows.map(|row| row.unwrap_or(&absent)).concat();
        Ok(condition.evaluate(&both, &at.0.step(), at.1).await?.as_bool() == Some(true))
    }

    async fn call(
        &self,
        position: usize,
        operation: Operation,
        rows: &[Value; 2],
        tables: &[Value; 2],
        at: Moment<'_>,
    ) -> SqlResult<Value> {
        let (Armed { trigger, site, .. }, [old, new]) = (&self.all[position], rows);
        if let Callee::BuiltIn { name, .. } = &trigger.function {
            return crate::builtin_trigger::fire(name, trigger, operation, rows);
        }
        let site = site.as_ref().ok_or_else(|| SqlError::internal("a trigger's function is not in the catalog"))?;
        let Triggers { relation, schema, row_type, .. } = self;
        let keeps_role = self.is_cascade || trigger.deferral.is_some_and(Deferral::is_deferrable);
        let firing = Firing {
            trigger,
            relation,
            schema,
            row_type: *row_type,
            operation: operation.name(),
            old,
            new,
            tables,
            keeps_role,
        };
        let call =
            Invocation { site, arguments: &[], firing: Some(&firing), statement: Some(&at.0.step()), context: at.1 };
        Ok(DEPTH.scope(trigger_depth() + 1, site.engine.routines()?.call(call)).await?.pop().unwrap_or_default())
    }

    /// Fires the BEFORE or INSTEAD OF triggers of a row, which may change `new`. Tells whether the write goes on.
    pub(crate) async fn before_row(
        &self,
        event: Event<'_>,
        old: Option<&[Value]>,
        mut new: Option<&mut [Value]>,
        at: Moment<'_>,
    ) -> SqlResult<bool> {
        for position in 0..self.all.len() {
            let rows = [old, new.as_deref()];
            if self.all[position].trigger.timing == TriggerTiming::After
                || !self.applies(position, event, rows, at).await?
            {
                continue;
            }
            let returned = self.call(position, event.0, &rows.map(|row| self.record(row)), &NO_ROWS, at).await?;
            let Value::Record(returned) = returned else { return Ok(false) };
            let types = |ty: Type| ty.fields().unwrap_or_default().iter().map(|field| field.ty);
            if !types(returned.ty()).eq(types(self.row_type)) {
                let message = "returned row structure does not match the structure of the triggering table";
                return Err(sql_error!(DATATYPE_MISMATCH, "{message}"));
            }
            if let Some(new) = &mut new {
                self.slots.iter().zip(returned.values()).for_each(|(&slot, value)| new[slot] = value.clone());
            }
        }
        Ok(true)
    }

    async fn due(
        self: &Arc<Self>,
        event: Event<'_>,
        rows: Versions<'_>,
        at: Moment<'_>,
        due: &mut Vec<Due>,
    ) -> SqlResult<()> {
        for position in 0..self.all.len() {
            if self.all[position].trigger.timing == TriggerTiming::After
                && self.applies(position, event, rows, at).await?
            {
                due.push(Due {
                    triggers: self.clone(),
                    position,
                    operation: event.0,
                    rows: rows.map(|row| self.record(row)),
                });
            }
        }
        Ok(())
    }

    /// Fires the statement triggers of one timing at once, as TRUNCATE does.
    pub async fn fire_for_statement(
        &self,
        timing: TriggerTiming,
        operation: Operation,
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<()> {
        self.fire_each(timing, Event(operation, &[]), (statement, context)).await
    }

    async fn fire_each(&self, timing: TriggerTiming, event: Event<'_>, at: Moment<'_>) -> SqlResult<()> {
        for position in 0..self.all.len() {
            if self.all[position].trigger.timing == timing && self.applies(position, event, [None; 2], at).await? {
                self.call(position, event.0, &NO_ROWS, &NO_ROWS, at).await?;
            }
        }
        Ok(())
    }
}

/// The statement and the context that a trigger fires in.
pub(crate) type Moment<'a> = (&'a Statement, &'a Context);

impl Due {
    pub fn trigger(&self) -> &Trigger {
        &self.triggers.all[self.position].trigger
    }

    pub fn table(&self) -> Oid {
        self.triggers.relation.oid()
    }

    /// Gives it back unless it is a constraint trigger that has to wait.
    fn unless_deferred(self, context: &Context) -> Option<Due> {
        let (oid, deferral) = (self.trigger().oid, self.trigger().deferral.unwrap_or_default());
        let Some(deferred) = weft_table::Deferred::of(context).filter(|deferred| deferred.defers(oid, deferral)) else {
            return Some(self);
        };
        deferred.put_off_trigger((oid, deferral), self.table(), Arc::new(self));
        None
    }

    /// Fires a constraint trigger that was deferred.
    pub async fn fire(&self, statement: &Statement, context: &Context) -> SqlResult<()> {
        self.triggers.call(self.position, self.operation, &self.rows, &NO_ROWS, (statement, context)).await.map(drop)
    }
}

impl Agenda {
    /// Fires the BEFORE STATEMENT triggers and notes the AFTER ones, unless this statement has already.
    pub(crate) async fn begin(&mut self, triggers: &Arc<Triggers>, event: Event<'_>, at: Moment<'_>) -> SqlResult<()> {
        let oid = triggers.relation.oid();
        if triggers.is_empty() || self.begun.iter().any(|begun| (begun.0, begun.1) == (oid, event.0)) {
            return Ok(());
        }
        self.begun.push((oid, event.0, Default::default()));
        triggers.fire_each(TriggerTiming::Before, event, at).await?;
        let mut due = Vec::new();
        triggers.due(event, [None; 2], at, &mut due).await?;
        self.statements.splice(..0, due);
        Ok(())
    }

    pub(crate) async fn after_row(
        &mut self,
        triggers: &Arc<Triggers>,
        event: Event<'_>,
        rows: Versions<'_>,
        at: Moment<'_>,
    ) -> SqlResult<()> {
        let known = self.rows.len();
        triggers.due(event, rows, at, &mut self.rows).await?;
        self.rows[known..].iter().try_for_each(|due| triggers.hold(&due.rows, &mut self.reservation))
    }

    /// Adds a row to the transition tables, if a trigger has any.
    pub(crate) fn capture(&mut self, triggers: &Triggers, operation: Operation, rows: Versions) -> SqlResult<()> {
        let is_wanted = |armed: &Armed| armed.trigger.old_table.is_some() || armed.trigger.new_table.is_some();
        let own = self.begun.iter_mut().find(|begun| (begun.0, begun.1) == (triggers.relation.oid(), operation));
        if let Some((.., tables)) = own.filter(|_| triggers.all.iter().any(is_wanted)) {
            let records = rows.map(|row| triggers.record(row));
            triggers.hold(&records, &mut self.reservation)?;
            tables.iter_mut().zip(records).filter(|pair| !pair.1.is_null()).for_each(|(table, row)| table.push(row));
        }
        Ok(())
    }

    pub(crate) async fn run(mut self, at: Moment<'_>) -> SqlResult<()> {
        let mut transitions = Vec::<(Oid, Operation, [Value; 2])>::new();
        for due in self.rows.into_iter().chain(self.statements) {
            let (key, row_type) = ((due.table(), due.operation), due.triggers.row_type);
            if let Some(position) = self.begun.iter().position(|begun| (begun.0, begun.1) == key) {
                transitions.push((
                    key.0,
                    key.1,
                    self.begun.remove(position).2.map(|rows| Array::new(row_type, rows).into()),
                ));
            }
            let Some(due) = due.unless_deferred(at.1) else { continue };
            let tables = transitions.iter().find(|own| (own.0, own.1) == key).map_or(&NO_ROWS, |own| &own.2);
            due.triggers.call(due.position, due.operation, &due.rows, tables, at).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

impl Triggers {
    fn hold(&self, rows: &[Value], reservation: &mut Reservation) -> SqlResult<()> {
        let site = self.all.iter().find_map(|armed| armed.site.as_ref());
        reservation
            .hold(rows, &site.ok_or_else(|| SqlError::unsupported("a built-in function as an AFTER trigger"))?.engine)
    }
}
