//! How a statement's values and functions reach the catalog: through the [`Lookup`] in its [`Style`].

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use weft_catalog::{Catalog, CatalogStore, Object, Scope, SystemView};
use weft_exec::{Expression, ExpressionKind, Request};
use weft_functions::Context;
use weft_types::{
    CatalogLookup, NO_TYPMOD, Oid, RegKind, SqlError, SqlResult, Style, TimestampTz, Type, Typmod, Value, sql_error,
};

use crate::Backend;
use crate::relations::Cache;

/// What the sessions of a node share.
pub struct System {
    pub(crate) store: CatalogStore,
    executor: weft_exec::Engine,
    pub(crate) cache: Cache,
    pub(crate) started: TimestampTz,
}

impl System {
    /// Must come before anything in the process reads a catalog.
    pub fn install() {
        SystemView::install(crate::relations::views);
        weft_functions::install(crate::functions::declare);
    }

    pub fn new(store: CatalogStore, executor: weft_exec::Engine) -> System {
        System { store, executor, cache: Cache::default(), started: TimestampTz::now() }
    }
}

/// One session's way to the catalog.
pub struct Lookup {
    pub(crate) system: Arc<System>,
    pub(crate) backend: Arc<dyn Backend>,
    session: Arc<dyn weft_functions::Session>,
    current: Mutex<Current>,
    /// The events whose triggers are running, innermost last. Each lasts as long as its session holds it.
    events: Mutex<Vec<std::sync::Weak<RunningEvent>>>,
}

pub struct RunningEvent {
    pub(crate) event: weft_catalog::SchemaEvent,
    pub(crate) change: Option<Arc<weft_catalog::SchemaChange>>,
}

struct Current {
    catalog: Arc<Catalog>,
    scope: Arc<Scope>,
    /// The compiled checks of domains, by the OIDs of their constraints.
    checks: HashMap<Oid, Arc<Expression>>,
}

/// The catalog, and who is looking at it.
pub(crate) struct Viewpoint {
    pub catalog: Arc<Catalog>,
    pub scope: Arc<Scope>,
    pub style: Style,
    system: Arc<System>,
}

impl Deref for Viewpoint {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl Viewpoint {
    pub fn of(context: &Context) -> SqlResult<Viewpoint> {
        Ok(Lookup::of(&context.style)?.viewpoint(&context.style))
    }

    pub fn request(&self) -> Request<'_> {
        Request::new(&self.catalog, &self.scope, &self.system.executor)
    }

    /// The objects of this database, oldest first.
    pub fn own_objects(&self) -> Vec<&Object> {
        self.objects_in(self.scope.database)
    }

    pub fn database_name(&self) -> &str {
        self.object(self.scope.database).map_or("", Object::name)
    }
}

impl Lookup {
    pub fn new<S: Backend + weft_functions::Session + 'static>(
        system: Arc<System>,
        session: Arc<S>,
        catalog: Arc<Catalog>,
        scope: Arc<Scope>,
    ) -> Lookup {
        let current = Mutex::new(Current { catalog, scope, checks: HashMap::default() });
        Lookup { system, backend: session.clone(), session, current, events: Mutex::default() }
    }

    /// To be called whenever the session's catalog or scope may have changed.
    pub fn update(&self, catalog: &Arc<Catalog>, scope: &Arc<Scope>) {
        let mut current = self.current.lock();
        if !Arc::ptr_eq(&current.catalog, catalog) || !Arc::ptr_eq(&current.scope, scope) {
            *current = Current { catalog: catalog.clone(), scope: scope.clone(), checks: HashMap::default() };
        }
    }

    pub fn enter_event(
        &self,
        event: weft_catalog::SchemaEvent,
        change: Option<Arc<weft_catalog::SchemaChange>>,
    ) -> Arc<RunningEvent> {
        let (running, mut events) = (Arc::new(RunningEvent { event, change }), self.events.lock());
        events.retain(|own| own.strong_count() > 0);
        events.push(Arc::downgrade(&running));
        running
    }

    pub(crate) fn event(&self) -> Option<Arc<RunningEvent>> {
        self.events.lock().iter().rev().find_map(std::sync::Weak::upgrade)
    }

    pub fn of(style: &Style) -> SqlResult<&Lookup> {
        let lookup: &dyn Any = style.catalog()?;
        lookup.downcast_ref().ok_or_else(|| SqlError::internal("the statement belongs to no session"))
    }

    pub(crate) fn viewpoint(&self, style: &Style) -> Viewpoint {
        let current = self.current.lock();
        Viewpoint {
            catalog: current.catalog.clone(),
            scope: current.scope.clone(),
            style: style.clone(),
            system: self.system.clone(),
        }
    }

    fn compiled_check(
        &self,
        check: &weft_catalog::Check,
        domain: Type,
        view: &Viewpoint,
    ) -> SqlResult<Arc<Expression>> {
        if let Some(known) = self.current.lock().checks.get(&check.constraint.oid) {
            return Ok(known.clone());
        }
        let kind = ExpressionKind::Domain(domain.base(), domain.base_typmod(NO_TYPMOD));
        let (node, request) = (weft_parser::parse_expression(&check.expression.text)?, view.request());
        let compiled = Arc::new(weft_exec::expression(&node, kind, None, Some((Type::Bool, NO_TYPMOD)), &request)?);
        self.current.lock().checks.insert(check.constraint.oid, compiled.clone());
        Ok(compiled)
    }
}

impl CatalogLookup for Lookup {
    fn object_name(&self, kind: RegKind, oid: Oid) -> Option<String> {
        self.viewpoint(&Style::default()).object_name(kind, oid)
    }

    fn object_oid(&self, kind: RegKind, name: &str) -> SqlResult<Oid> {
        self.viewpoint(&Style::default()).object_oid(kind, name)
    }

    fn type_named(&self, name: &str) -> SqlResult<(Type, Typmod)> {
        self.viewpoint(&Style::default()).type_named(name)
    }

    fn check_domain(&self, ty: Type, value: &Value, style: &Style) -> SqlResult<()> {
        let view = self.viewpoint(style);
        let Some(domain) = view.domain(ty.oid()) else { return Ok(()) };
        let schema = view.object(ty.oid()).and_then(Object::schema).unwrap_or_default();
        let about = |error: SqlError| error.schema(view.schema_name(schema)).data_type(ty.name());
        if value.is_null() && domain.not_null.is_some() {
            return Err(about(sql_error!(NOT_NULL_VIOLATION, "domain {ty} does not allow null values")));
        }
        for check in &domain.checks {
            let context = Context { style: style.clone(), statement_start: style.now, session: self.session.clone() };
            let verdict = self.compiled_check(check, ty, &view)?.evaluate_now(std::slice::from_ref(value), &context)?;
            if verdict.as_bool() == Some(false) {
                let name = &check.constraint.name;
                return Err(about(sql_error!(
                    CHECK_VIOLATION,
                    "value for domain {ty} violates check constraint \"{name}\""
                ))
                .constraint(name));
            }
        }
        Ok(())
    }
}
