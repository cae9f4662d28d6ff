//! Calls to the routines that users define. Running their bodies is the job of whoever implements [`Routines`].

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use futures::future::BoxFuture;
use weft_catalog::{Catalog, Relation, Routine, Scope, Trigger};
use weft_functions::{Body, Context, Function};
use weft_txn::Statement;
use weft_types::{SqlError, SqlResult, Type, Value};

use crate::Engine;
use crate::env::Surroundings;

pub trait Routines: Send + Sync {
    /// Gives the routine's values: at most one, unless it returns a set.
    fn call<'a>(&'a self, call: Invocation<'a>) -> BoxFuture<'a, SqlResult<Vec<Value>>>;

    /// For a constraint or an index, which cannot wait. It holds the thread if the routine has to.
    fn call_now(&self, call: Invocation<'_>) -> SqlResult<Vec<Value>>;
}

/// A place in a plan that calls a routine.
pub struct CallSite {
    pub routine: Arc<Routine>,
    /// With the types that this call has settled.
    pub function: &'static Function,
    pub catalog: Arc<Catalog>,
    pub scope: Arc<Scope>,
    pub engine: Engine,
    /// Where [`Routines`] may remember the compiled body.
    pub compiled: OnceLock<Weak<dyn Any + Send + Sync>>,
}

#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub site: &'a CallSite,
    pub arguments: &'a [Value],
    pub firing: Option<&'a Firing<'a>>,
    pub statement: Option<&'a Statement>,
    pub context: &'a Context,
}

/// What a trigger function is told.
pub struct Firing<'a> {
    pub trigger: &'a Trigger,
    pub relation: &'a Relation,
    pub schema: &'a str,
    pub row_type: Type,
    pub operation: &'static str,
    pub old: &'a Value,
    pub new: &'a Value,
    /// The transition tables, old and new, as arrays of rows.
    pub tables: &'a [Value; 2],
    /// It runs as the role of its call site, whoever the session acts as by then.
    pub keeps_role: bool,
}

impl CallSite {
    pub(crate) fn new(function: &'static Function, surroundings: &Surroundings) -> SqlResult<CallSite> {
        let Surroundings { catalog, scope, engine } = surroundings;
        let routine = if let Body::User { oid, .. } = function.body { catalog.routine(oid) } else { None };
        Ok(CallSite {
            routine: routine.ok_or_else(|| SqlError::internal(format!("{function:?} is not in the catalog")))?.clone(),
            function,
            catalog: catalog.clone(),
            scope: Arc::new(scope.clone()),
            engine: engine.clone(),
            compiled: OnceLock::new(),
        })
    }

    fn is_skipped(&self, arguments: &[Value]) -> bool {
        self.function.is_strict && arguments.iter().any(Value::is_null)
    }

    pub(crate) async fn values(
        &self,
        arguments: &[Value],
        statement: Option<&Statement>,
        context: &Context,
    ) -> SqlResult<Vec<Value>> {
        if self.is_skipped(arguments) {
            return Ok(Vec::new());
        }
        self.engine.routines()?.call(Invocation { site: self, arguments, firing: None, statement, context }).await
    }

    pub(crate) fn value_now(&self, arguments: &[Value], context: &Context) -> SqlResult<Value> {
        if self.is_skipped(arguments) {
            return Ok(Value::Null);
        }
        let call = Invocation { site: self, arguments, firing: None, statement: None, context };
        Ok(self.engine.routines()?.call_now(call)?.pop().unwrap_or_default())
    }
}
