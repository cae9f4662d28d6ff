//! The entry points: calling a routine, running a block, and checking a new body.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use foldhash::HashMap;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use weft_catalog::{Routine, Scope};
use weft_exec::{CallSite, Engine, Invocation, Plan, Request, Routines};
use weft_functions::{Context, Function};
use weft_parser::{OptionList, OptionValue, ast};
use weft_types::{Oid, SqlError, SqlResult, Type, Value, sql_error};

use crate::caller::Caller;
use crate::frame::Frame;
use crate::link::{Atomic, Link, Standing};
use crate::program::Program;
use crate::{plpgsql, sql_function};

const CALLS_NESTED_MAX: usize = 500;
/// Programs of older catalogs are never asked for again, so all are dropped once there are this many.
const PROGRAMS_MAX: usize = 512;

thread_local! {
    /// How many calls enclose the code that this thread is polling.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Restores the depth, also after a panic.
struct Nested(usize);

impl Drop for Nested {
    fn drop(&mut self) {
        DEPTH.set(self.0);
    }
}

fn nested<'a, T: 'a>(work: impl Future<Output = SqlResult<T>> + Send + 'a) -> BoxFuture<'a, SqlResult<T>> {
    Box::pin(async move {
        let mut work = std::pin::pin!(work);
        let poll = |waker: &mut std::task::Context| match Nested(DEPTH.replace(DEPTH.get() + 1)) {
            Nested(CALLS_NESTED_MAX..) => Err(SqlError::too_deep()).into(),
            _outer => stacker::maybe_grow(1 << 20, 8 << 20, || work.as_mut().poll(waker)),
        };
        std::future::poll_fn(poll).await
    })
}

/// The routine, its settled argument types and result, its collation, the trigger that fires it, and the catalog and scope.
type Key = (Oid, Vec<Type>, (Type, usize), Oid, Oid, u64, Arc<Scope>);

/// A node's compiled routines.
#[derive(Default)]
pub struct Library(Mutex<HashMap<Key, Arc<Program>>>);

fn compile(
    routine: &Routine,
    function: &Function,
    firing: Option<&weft_exec::Firing>,
    request: &Request,
) -> SqlResult<Program> {
    match &*routine.language {
        "plpgsql" => plpgsql::compile_routine(routine, function, firing, request),
        _ => sql_function::compile(routine, function),
    }
}

impl Library {
    fn program(&self, call: &Invocation, caller: &Caller) -> SqlResult<Arc<Program>> {
        let (site, is_current) = (call.site, call.site.catalog.stamp() == caller.catalog.stamp());
        let remembered = site.compiled.get().filter(|_| is_current).and_then(|weak| weak.upgrade()?.downcast().ok());
        if let Some(program) = remembered {
            return Ok(program);
        }
        let (oid, Function { args, returns, collation, .. }) = (site.routine.oid, site.function);
        let result = (*returns, returns.fields().map_or(0, |fields| fields.as_ptr().addr()));
        let trigger = call.firing.map_or(0, |firing| firing.trigger.oid);
        let key = (oid, args.clone(), result, collation.oid(), trigger, caller.catalog.stamp(), caller.scope.clone());
        let known = self.0.lock().get(&key).cloned();
        let program = match known {
            Some(program) => program,
            None => {
                let program = Arc::new(compile(&site.routine, site.function, call.firing, &caller.request())?);
                let mut programs = self.0.lock();
                let _dropped = (programs.len() >= PROGRAMS_MAX).then(|| std::mem::take(&mut *programs));
                programs.insert(key, program.clone());
                program
            }
        };
        if is_current {
            site.compiled.get_or_init(|| Arc::downgrade(&(program.clone() as Arc<dyn Any + Send + Sync>)));
        }
        Ok(program)
    }

    async fn run(&self, call: Invocation<'_>) -> SqlResult<Vec<Value>> {
        let (site, routine) = (call.site, &*call.site.routine);
        let place = (&site.catalog, &site.scope, &site.engine);
        let mut caller = Caller::new(place, call.statement, call.context, routine.volatility == 'v');
        let is_other = |&role: &Oid| site.catalog.role_name(role) != call.context.session.current_user();
        let planned_role = call.firing.filter(|firing| firing.keeps_role).map(|_| site.scope.role).filter(is_other);
        let role = routine.is_security_definer.then_some(routine.meta.owner).or(planned_role);
        let has_own_settings = role.is_some() || !routine.settings.is_empty();
        if has_own_settings {
            Box::pin(caller.enter(routine, role)).await?;
        }
        let program = self.program(&call, &caller);
        let may_commit =
            |program: &Arc<Program>| program.is_procedure && program.may_end_transaction && !has_own_settings;
        let _atomic = (!program.as_ref().is_ok_and(may_commit)).then(|| Atomic::new(&caller.link));
        let (outcome, mut caller) = match &program {
            Ok(program) => {
                let values = call.firing.map_or_else(|| call.arguments.to_vec(), plpgsql::trigger_values);
                let mut frame = Frame::new(program, caller, routine.oid, values);
                (frame.run().await.map(|()| frame.results), frame.caller)
            }
            Err(error) => (Err(error.clone()), caller),
        };
        if has_own_settings {
            Box::pin(caller.leave()).await?;
        }
        outcome
    }
}

impl Routines for Library {
    fn call<'a>(&'a self, call: Invocation<'a>) -> BoxFuture<'a, SqlResult<Vec<Value>>> {
        nested(self.run(call))
    }

    fn call_now(&self, call: Invocation<'_>) -> SqlResult<Vec<Value>> {
        // The session cannot serve demands while this thread is held, and the caller is in the middle of a write.
        let link =
            Link::current().map(|link| Link::new(Standing { is_read_only: true, ..link.standing() }, None, true));
        let mut work = std::pin::pin!(tokio::task::coop::unconstrained(async {
            match &link {
                Some(link) => link.serving(self.call(call)).await,
                None => self.call(call).await,
            }
        }));
        futures::FutureExt::now_or_never(work.as_mut())
            .unwrap_or_else(|| tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work)))
    }
}

/// Runs a `DO` statement under the link that is being served.
pub async fn run_block(block: &ast::DoStmt, standing: &Standing, engine: &Engine) -> SqlResult<()> {
    let place = (&standing.catalog, &standing.scope, engine);
    run_nested_block(block, &mut Caller::new(place, Some(&standing.statement), &standing.context, true)).await
}

pub(crate) fn run_nested_block<'a>(block: &'a ast::DoStmt, outer: &'a mut Caller<'_>) -> BoxFuture<'a, SqlResult<()>> {
    nested(async move {
        let (mut body, mut language) = (None, None);
        for option in block.args.options() {
            let Some(weft_parser::NodeEnum::String(text)) = option.value() else { continue };
            if if option.defname == "as" { &mut body } else { &mut language }.replace(&*text.sval).is_some() {
                return Err(sql_error!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location));
            }
        }
        let body = body.ok_or_else(|| sql_error!(SYNTAX_ERROR, "no inline code specified"))?;
        match language.unwrap_or("plpgsql") {
            "plpgsql" => {}
            name @ ("sql" | "c" | "internal") => {
                return Err(sql_error!(
                    FEATURE_NOT_SUPPORTED,
                    "language \"{name}\" does not support inline code execution"
                ));
            }
            name => return Err(sql_error!(UNDEFINED_OBJECT, "language \"{name}\" does not exist")),
        }
        let (program, context) = (plpgsql::compile_block(body, &outer.request())?, outer.context().clone());
        let caller = Caller::new((&outer.catalog, &outer.scope, outer.engine), outer.step().as_ref(), &context, true);
        let outcome = Frame::new(&program, caller, 0, Vec::new()).run().await;
        outer.catch_up();
        outcome
    })
}

/// Calls the functions of event triggers under the link that is being served, with the event's name and the command's.
pub async fn run_event_triggers(
    functions: &[Oid],
    event: [&str; 2],
    standing: &Standing,
    engine: &Engine,
) -> SqlResult<()> {
    let Standing { statement, catalog, scope, context, .. } = standing;
    for routine in functions.iter().filter_map(|&oid| catalog.routine(oid)) {
        let (function, catalog, scope) = (weft_binder::routine_function(routine), catalog.clone(), scope.clone());
        let site = CallSite {
            routine: routine.clone(),
            function,
            catalog,
            scope,
            engine: engine.clone(),
            compiled: Default::default(),
        };
        let (arguments, statement) = (event.map(Value::from), statement.step());
        let call =
            Invocation { site: &site, arguments: &arguments, firing: None, statement: Some(&statement), context };
        Library::default().call(call).await?;
    }
    Ok(())
}

/// Checks a body as far as can be done without calling it. `note` sees the plan of each statement of one in SQL.
pub fn validate(routine: &Routine, request: &Request, context: &Context, note: impl FnMut(&Plan)) -> SqlResult<()> {
    let function = weft_binder::routine_function(routine);
    let program = compile(routine, function, None, request)?;
    if routine.language != "sql" || function.args.iter().any(|ty| ty.is_polymorphic()) {
        return Ok(());
    }
    let caller = Caller::new((request.catalog, &Arc::new(request.scope.clone()), request.engine), None, context, true);
    let checked = Frame::new(&program, caller, routine.oid, Vec::new()).check_statements(note);
    checked.map_err(|error| error.context(&*program.title))
}
