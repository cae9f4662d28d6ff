//! What a transaction leaves for later: deferred constraints, and the `ON COMMIT` actions of temporary tables.

use weft_catalog::{Address, Catalog, Object, OnCommit, Persistence, Scope, Table};
use weft_parser::ast;
use weft_table::Deferred;
use weft_types::{Oid, SqlResult};

use crate::Context;
use crate::ddl::{Ddl, fail, nodes};

/// Whether [`before_commit`] has anything to do.
#[inline]
pub fn has_commit_work(catalog: &Catalog, scope: &Scope, deferred: &Deferred) -> bool {
    !deferred.is_empty() || scope.temp_schema.is_some_and(|schema| catalog.users_of(schema).next().is_some())
}

/// Runs as the last statement of a transaction.
pub async fn before_commit(context: Context<'_>) -> SqlResult<()> {
    let mut ddl = Ddl::new(&context).await?;
    ddl.check_deferred(None, false).await?;
    let (catalog, mut dropped) = (ddl.catalog().clone(), Vec::new());
    let tables = ddl
        .scope
        .temp_schema
        .into_iter()
        .flat_map(|schema| catalog.users_of(schema))
        .filter_map(|user| catalog.table(user.oid()));
    for table in Vec::from_iter(tables) {
        if table.persistence == Persistence::Temporary(OnCommit::Drop) {
            dropped.push(Address::from(table.oid));
            continue;
        }
        if let Some((other, _)) =
            ddl.needing_rows_of(table)?.iter().find(|(other, _)| other.persistence != table.persistence)
        {
            return Err(weft_types::sql_error!(
                FEATURE_NOT_SUPPORTED,
                "unsupported ON COMMIT and foreign key combination"
            )
            .detail(format!(
                "Table \"{}\" references \"{}\", but they do not have the same ON COMMIT setting.",
                other.name, table.name
            )));
        }
        ddl.delete_rows(table).await?;
    }
    ddl.drop_quietly(&dropped).await?;
    ddl.finish(context.overlay).await
}

impl Ddl<'_> {
    pub async fn set_constraints(&mut self, set: &ast::ConstraintsSetStmt) -> SqlResult<()> {
        let mut oids = Vec::new();
        for name in nodes!(set.constraints, RangeVar) {
            self.catalog().check_database(&self.scope, name)?;
            let schemas = match name.schemaname.as_str() {
                "" => self.catalog().search_schemas(&self.scope),
                schema => vec![self.catalog().find_schema(&self.scope, schema)?],
            };
            let mut found = schemas.into_iter().map(|schema| self.constraints_named(schema, &name.relname));
            let Some(found) = found.find(|found| !found.is_empty()) else {
                fail!(UNDEFINED_OBJECT, "constraint \"{}\" does not exist", name.relname);
            };
            if set.deferred && found.iter().any(|(_, is_deferrable)| !is_deferrable) {
                fail!(WRONG_OBJECT_TYPE, "constraint \"{}\" is not deferrable", name.relname);
            }
            oids.extend(found.into_iter().flat_map(|(oid, _)| self.with_copies(oid)));
        }
        self.check_deferred(Some(&oids[..]).filter(|_| !set.constraints.is_empty()), set.deferred).await
    }

    /// The constraints and constraint triggers of a name, each with whether it is deferrable.
    fn constraints_named(&self, schema: Oid, name: &str) -> Vec<(Oid, bool)> {
        let of_object = |object: &Object| {
            let constraints = object
                .constraints()
                .into_iter()
                .filter(|own| own.name == name)
                .map(|own| (own.oid, Some(own.deferral)));
            let triggers = object.triggers().iter().filter(|own| own.name == name).map(|own| (own.oid, own.deferral));
            Vec::from_iter(
                constraints.chain(triggers).filter_map(|(oid, deferral)| Some((oid, deferral?.is_deferrable()))),
            )
        };
        self.catalog().objects().filter(|object| object.schema() == Some(schema)).flat_map(of_object).collect()
    }

    /// Says whether constraints are to wait, and checks those that no longer do.
    async fn check_deferred(&self, constraints: Option<&[Oid]>, defers: bool) -> SqlResult<()> {
        let Some(deferred) = Deferred::of(self.functions) else { return Ok(()) };
        deferred.set(constraints, defers);
        loop {
            deferred.run(&self.statement.step(), self.catalog(), &self.request(), self.functions).await?;
            let firings = deferred.take_triggers();
            if firings.is_empty() {
                return Ok(());
            }
            for due in firings.iter().filter_map(|firing| firing.downcast_ref::<weft_exec::Due>()) {
                if self.catalog().whole_object(due.trigger().oid).is_some() {
                    due.fire(self.statement, self.functions).await?;
                }
            }
        }
    }

    pub fn check_no_pending_checks(&self, table: &Table, command: &str) -> SqlResult<()> {
        if Deferred::of(self.functions).is_some_and(|deferred| deferred.waits_on(table.oid)) {
            fail!(OBJECT_IN_USE, "cannot {command} \"{}\" because it has pending trigger events", table.name);
        }
        Ok(())
    }
}
