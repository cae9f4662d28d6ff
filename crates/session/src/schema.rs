//! Runs schema changes, and looks after the session's temporary schema.

use std::sync::Arc;

use weft_catalog::{Catalog, SchemaEvent, Scope, SessionId};
use weft_parser::{NodeEnum, Parsed};
use weft_txn::Statement;
use weft_types::{SqlResult, SqlState, Value, sql_error};

use crate::prepared::Prepared;
use crate::transaction::restart;
use crate::utility::require_alone;
use crate::{Session, password};

impl Session {
    async fn schema_context<'a>(&'a mut self, statement: &'a Statement) -> SqlResult<weft_ddl::Context<'a>> {
        let (catalog, engine) = (self.catalog(statement).await?, &self.registration.engine);
        Ok(weft_ddl::Context {
            statement,
            store: &engine.store,
            catalog,
            overlay: &mut self.transaction.overlay,
            scope: &self.scope,
            engine: &engine.executor,
            functions: &self.context,
            prepared: None,
            hash_password: password::stored_form,
        })
    }

    /// `planned` is the query of a `CREATE TABLE AS` in a routine, with its arguments.
    pub(crate) async fn change_schema(
        &mut self,
        parsed: &Parsed,
        command: &str,
        is_alone: bool,
        planned: Option<(Arc<weft_exec::Plan>, Vec<Value>)>,
    ) -> SqlResult<String> {
        match command {
            "LOCK TABLE" if is_alone => self.require_block(command)?,
            "SET CONSTRAINTS" if is_alone => {
                self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, "SET CONSTRAINTS can only be used in transaction blocks")
            }
            "LOCK TABLE" | "SET CONSTRAINTS" | "VACUUM" | "ANALYZE" | "REINDEX" | "CLUSTER" => {}
            _ => self.check_writable(command)?,
        }
        if weft_ddl::needs_own_transaction(parsed) {
            require_alone(command, is_alone)?;
        }
        let executed = self.executed_query(parsed).await?;
        let mut statement = self.begin_statement().await?;
        let has_triggers = self.catalog(&statement).await?.event_triggers(self.scope.database).next().is_some();
        let is_heard = has_triggers && weft_ddl::fires_event_triggers(parsed, command);
        if is_heard {
            self.fire_event_triggers(SchemaEvent::Start, command, None).await?;
            statement = self.begin_statement().await?;
        }
        let (tag, change) = loop {
            let (link, catalog) = (self.link(&statement).await?, self.catalog(&statement).await?);
            let prepared = match executed.as_ref().map(|(prepared, arguments)| (&**prepared, arguments)) {
                Some((Prepared::Query(query), arguments)) => {
                    Some((self.current_plan(query, &catalog)?, arguments.clone()))
                }
                Some(_) => return Err(sql_error!(WRONG_OBJECT_TYPE, "prepared statement is not a SELECT")),
                None => planned.clone(),
            };
            let context = weft_ddl::Context { prepared, ..self.schema_context(&statement).await? };
            match link.serving(weft_ddl::execute(parsed, context)).await {
                // The session must know at once of a temporary schema, to clear it up.
                Ok(done) => break self.catalog(&statement).await.map(|_| done)?,
                Err(error) => restart(&mut statement, error).await?,
            }
        };
        if is_heard {
            let change = Arc::new(change);
            if !change.dropped.is_empty() {
                self.fire_event_triggers(SchemaEvent::Drop, command, Some(&change)).await?;
            }
            self.fire_event_triggers(SchemaEvent::End, command, Some(&change)).await?;
        }
        Ok(tag)
    }

    /// The prepared statement of a `CREATE TABLE AS EXECUTE`, and its arguments.
    async fn executed_query(&mut self, parsed: &Parsed) -> SqlResult<Option<(Arc<Prepared>, Vec<Value>)>> {
        let Some(NodeEnum::CreateTableAsStmt(create)) = &parsed.node.node else { return Ok(None) };
        let Some(NodeEnum::ExecuteStmt(execute)) = create.query.as_ref().and_then(|query| query.node.as_ref()) else {
            return Ok(None);
        };
        let prepared = self.find_statement(&execute.name)?.clone();
        let arguments = self.evaluate_arguments(execute, prepared.parameter_types()).await?;
        Ok(Some((prepared, arguments)))
    }

    pub(crate) async fn discard_temporary_objects(&mut self) -> SqlResult<()> {
        if self.scope.temp_schema.is_some() {
            self.change_schema(&weft_parser::parse("DISCARD TEMP")?[0], "DISCARD TEMP", true, None).await?;
        }
        Ok(())
    }

    /// Checks the deferred constraints, and takes the `ON COMMIT` actions.
    pub(crate) async fn before_commit(&mut self) -> SqlResult<()> {
        let catalog = self.shared.state.lock().catalog.clone();
        if self.transaction.inner.is_none() || !weft_ddl::has_commit_work(&catalog, &self.scope, &self.shared.deferred)
        {
            return Ok(());
        }
        let mut statement = self.begin_statement().await?;
        while let Err(error) =
            self.link(&statement).await?.serving(weft_ddl::before_commit(self.schema_context(&statement).await?)).await
        {
            restart(&mut statement, error).await?;
        }
        Ok(())
    }

    pub(crate) fn find_temp_schema(&mut self, catalog: &Catalog) {
        let session = SessionId { node: self.engine().gateway.node_id(), process: self.shared.process_id };
        let temp_schema = catalog.temp_schema(self.scope.database, session);
        if temp_schema != self.scope.temp_schema {
            self.scope = Arc::new(Scope { temp_schema, ..Scope::clone(&self.scope) });
            self.registration.temp_schema = temp_schema.or(self.registration.temp_schema);
        }
    }
}
