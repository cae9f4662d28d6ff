//! Fires the triggers of the tables that a foreign key's action writes to.

use std::sync::Arc;

use async_trait::async_trait;
use weft_catalog::Table;
use weft_functions::Context;
use weft_table::{TableTriggers, Watch, WriteKind, Writing};
use weft_txn::Statement;
use weft_types::{Oid, SqlResult, Value};

use crate::compiler::Compiler;
use crate::trigger::{Agenda, Event};
use crate::{Operation, Request, Triggers};

impl Writing for Request<'_> {
    fn role(&self) -> Oid {
        self.scope.role
    }

    fn table_triggers(&self, table: &Arc<Table>) -> SqlResult<Box<dyn TableTriggers>> {
        Ok(Box::new(CascadeTriggers(Triggers::of_cascade(table, self)?)))
    }
}

impl Writing for Compiler<'_> {
    fn role(&self) -> Oid {
        self.surroundings.scope.role
    }

    fn table_triggers(&self, table: &Arc<Table>) -> SqlResult<Box<dyn TableTriggers>> {
        self.has_stored_calls.set(true);
        self.surroundings.request().table_triggers(table)
    }
}

struct CascadeTriggers(Arc<Triggers>);

struct Cascade {
    triggers: Arc<Triggers>,
    operation: Operation,
    assigned: Vec<usize>,
    agenda: Agenda,
}

impl TableTriggers for CascadeTriggers {
    fn watch(&self, kind: &WriteKind) -> Box<dyn Watch> {
        let (operation, assigned) = match kind {
            WriteKind::Insert => (Operation::Insert, Vec::new()),
            WriteKind::Update(slots) => (Operation::Update, slots.clone()),
            WriteKind::Delete => (Operation::Delete, Vec::new()),
        };
        Box::new(Cascade { triggers: self.0.clone(), operation, assigned, agenda: Agenda::default() })
    }
}

#[async_trait]
impl Watch for Cascade {
    async fn before(
        &mut self,
        old: &[Value],
        new: Option<&mut [Value]>,
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<bool> {
        let (event, at) = (Event(self.operation, &self.assigned), (statement, context));
        self.agenda.begin(&self.triggers, event, at).await?;
        self.triggers.before_row(event, Some(old), new, at).await
    }

    async fn after(
        &mut self,
        old: &[Value],
        new: Option<&[Value]>,
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<()> {
        self.agenda.capture(&self.triggers, self.operation, [Some(old), new])?;
        self.agenda
            .after_row(&self.triggers, Event(self.operation, &self.assigned), [Some(old), new], (statement, context))
            .await
    }

    async fn finish(self: Box<Self>, statement: &Statement, context: &Context) -> SqlResult<()> {
        self.agenda.run((statement, context)).await
    }
}
