//! The functions of an index or a materialized view are its owner's choice. So whoever has it built, they get the
//! owner's rights, and leave nothing behind in the session.

use std::sync::Arc;

use weft_catalog::{Scope, Table};
use weft_functions::RESTRICTED_SEARCH_PATH;
use weft_routine::{Link, Standing};
use weft_types::{Oid, SqlResult};

use crate::ddl::Ddl;

pub(crate) fn restricted_scope(role: Oid, database: Oid) -> Scope {
    Scope { role, search_path: RESTRICTED_SEARCH_PATH.map(String::from).into(), ..Scope::of_system(database) }
}

impl Ddl<'_> {
    pub fn owner_standing(&self, table: &Table, is_read_only: bool) -> Standing {
        let scope = restricted_scope(table.meta.owner, self.scope.database);
        Standing {
            statement: self.statement.clone(),
            catalog: self.catalog().clone(),
            scope: Arc::new(Scope { temp_schema: self.scope.temp_schema, ..scope }),
            context: Arc::new(self.functions.clone()),
            is_read_only,
        }
    }
}

pub(crate) async fn as_owner<T>(owner: &Standing, work: impl Future<Output = SqlResult<T>>) -> SqlResult<T> {
    let _restriction = owner.context.session.clone().restrict(owner.scope.role)?;
    Link::new(owner.clone(), None, true).serving(work).await
}
