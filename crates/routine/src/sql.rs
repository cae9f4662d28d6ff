//! A statement or expression inside a body, and its plan.

use std::sync::Arc;

use parking_lot::Mutex;
use weft_catalog::Scope;
use weft_exec::{Expression, ExpressionKind, Plan, Request};
use weft_parser::{NodeEnum, Parsed, ast};
use weft_types::{SqlError, SqlResult, Value};

use crate::caller::Caller;
use crate::names::{Place, Shape, Visible, shape_of};
use crate::program::{Program, Slot};

pub(crate) struct Sql {
    /// An expression is held as the SELECT of it.
    pub parsed: Arc<Parsed>,
    pub text: String,
    pub place: Place,
    prepared: Mutex<Option<Arc<Prepared>>>,
}

pub(crate) struct Prepared {
    pub form: Form,
    stamp: u64,
    scope: Arc<Scope>,
    shapes: Vec<(Slot, Shape)>,
}

#[expect(clippy::large_enum_variant, reason = "an expression is the common form, and is run without a further hop")]
pub(crate) enum Form {
    Simple(Expression),
    Planned(Arc<Plan>),
}

impl Prepared {
    #[inline]
    pub fn holds(&self, values: &[Value], caller: &Caller) -> bool {
        let has_shape = |&(slot, shape): &(Slot, Shape)| {
            shape_of(&values[slot]).and_then(|ty| ty.fields()).map(<[_]>::as_ptr) == shape.map(<[_]>::as_ptr)
        };
        self.stamp == caller.catalog.stamp() && self.scope == caller.scope && self.shapes.iter().all(has_shape)
    }
}

pub(crate) fn is_planned(parsed: &Parsed) -> bool {
    use NodeEnum::{CallStmt, DeleteStmt, ExplainStmt, InsertStmt, MergeStmt, SelectStmt, UpdateStmt};
    match &parsed.node.node {
        Some(SelectStmt(select)) => select.into_clause.is_none(),
        Some(NodeEnum::DeclareCursorStmt(declare)) => declare.portalname.is_empty(),
        Some(ExplainStmt(explain)) => {
            !matches!(explain.query.as_ref().and_then(|query| query.node.as_ref()), Some(NodeEnum::ExecuteStmt(_)))
        }
        node => matches!(node, Some(InsertStmt(_) | UpdateStmt(_) | DeleteStmt(_) | MergeStmt(_) | CallStmt(_))),
    }
}

/// The query of a `CREATE TABLE AS`.
pub(crate) fn filling_query(parsed: &Parsed) -> Option<&ast::Node> {
    let NodeEnum::CreateTableAsStmt(create) = parsed.node.node.as_ref()? else { return None };
    let is_table = create.objtype() == ast::ObjectType::ObjectTable;
    create.query.as_deref().filter(|query| is_table && matches!(query.node, Some(NodeEnum::SelectStmt(_))))
}

/// It would point into the body, not into the client's text.
pub(crate) fn without_position(mut error: SqlError) -> SqlError {
    error.position = None;
    error
}

/// The value of a SELECT that has nothing else.
fn lone_value(node: &ast::Node) -> Option<&ast::Node> {
    let NodeEnum::SelectStmt(select) = node.node.as_ref()? else { return None };
    let [ast::Node { node: Some(NodeEnum::ResTarget(target)) }] = &select.target_list[..] else { return None };
    let ast::SelectStmt { target_list, op, limit_option, .. } = &**select;
    let (target_list, op, limit_option) = (target_list.clone(), *op, *limit_option);
    let is_lone = **select == ast::SelectStmt { target_list, op, limit_option, ..Default::default() };
    target.val.as_deref().filter(|value| is_lone && !weft_binder::is_expanded(value))
}

impl Sql {
    pub fn new(parsed: Parsed, text: &str, place: Place) -> Sql {
        Sql { parsed: Arc::new(parsed), text: text.into(), place, prepared: Mutex::new(None) }
    }

    /// The same query for a cursor, whose rows also say where they are stored.
    pub fn for_cursor(&self) -> Sql {
        let mut parsed = Parsed::clone(&self.parsed);
        if is_planned(&parsed) && matches!(parsed.node.node, Some(NodeEnum::SelectStmt(_))) {
            parsed.node = weft_binder::cursor_statement(parsed.node);
        }
        Sql::new(parsed, &self.text, self.place)
    }

    /// Each piece of SQL is always asked for in the same way: as one value, or as rows.
    #[inline]
    pub fn prepared(
        &self,
        as_value: bool,
        program: &Program,
        values: &[Value],
        caller: &Caller,
    ) -> SqlResult<Arc<Prepared>> {
        let known = self.prepared.lock().clone().filter(|known| known.holds(values, caller));
        known.map_or_else(|| self.prepare(as_value, program, values, caller), Ok)
    }

    fn prepare(
        &self,
        as_value: bool,
        program: &Program,
        values: &[Value],
        caller: &Caller,
    ) -> SqlResult<Arc<Prepared>> {
        let visible = Visible { program, place: self.place, values, shapes: Default::default() };
        let request = Request { variables: Some(&visible), ..caller.request() };
        // What a plain expression cannot hold, such as a subquery, is left to the planner, which also words the errors.
        let value = as_value.then(|| lone_value(&self.parsed.node)).flatten();
        let form = match value.map(|value| weft_exec::expression(value, ExpressionKind::Constant, None, None, &request))
        {
            Some(Ok(expression)) => Form::Simple(expression),
            _ => Form::Planned(
                weft_exec::plan(filling_query(&self.parsed).unwrap_or(&self.parsed.node), &request)
                    .map_err(without_position)?,
            ),
        };
        let (stamp, scope) = (caller.catalog.stamp(), caller.scope.clone());
        let prepared = Arc::new(Prepared { form, stamp, scope, shapes: std::mem::take(&mut *visible.shapes.lock()) });
        *self.prepared.lock() = Some(prepared.clone());
        Ok(prepared)
    }
}
