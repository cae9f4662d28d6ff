//! Fires event triggers around a schema change.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{EventTrigger, SchemaChange, SchemaEvent};
use weft_system::Lookup;
use weft_types::SqlResult;

use crate::Session;
use crate::transaction::restart;

impl Session {
    /// They run by name, as one statement. `change` is what their functions can ask about.
    pub(crate) async fn fire_event_triggers(
        &mut self,
        event: SchemaEvent,
        tag: &str,
        change: Option<&Arc<SchemaChange>>,
    ) -> SqlResult<()> {
        let (mut statement, engine) = (self.begin_statement().await?, self.engine().executor.clone());
        let _running = Lookup::of(&self.context.style)?.enter_event(event, change.cloned());
        loop {
            let catalog = self.catalog(&statement).await?;
            let is_replica =
                || self.context.session.setting("session_replication_role").is_ok_and(|role| role == "replica");
            let is_due = |own: &&Arc<EventTrigger>| {
                let is_enabled = || own.enabled == 'A' || own.enabled == if is_replica() { 'R' } else { 'O' };
                own.event == event && (own.tags.is_empty() || own.tags.iter().any(|own| own == tag)) && is_enabled()
            };
            let due = catalog.event_triggers(self.scope.database).filter(is_due).sorted_by_key(|own| &own.name);
            let functions = due.map(|own| own.function).collect_vec();
            if functions.is_empty() {
                return Ok(());
            }
            let standing = self.standing(&statement, &catalog);
            let work = weft_routine::run_event_triggers(&functions, [event.name(), tag], &standing, &engine);
            match Box::pin(self.serve(standing.clone(), true, work)).await {
                Ok(()) => return Ok(()),
                Err(error) => restart(&mut statement, error).await?,
            }
        }
    }
}
