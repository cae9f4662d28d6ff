//! Builds DataFusion plans. Filters, projections, joins and unions are its own nodes; the rest are [`Relational`].

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion_common::arrow::datatypes::Field;
use datafusion_common::{DFSchema, DFSchemaRef, DataFusionError, JoinConstraint, JoinType, NullEquality};
use datafusion_expr::{
    EmptyRelation, Expr, Extension, Filter, Join, LogicalPlan, Projection, Union, UserDefinedLogicalNodeCore,
};
use weft_types::{SqlError, SqlResult};

use crate::bridge::{field_id, field_name, lower, lower_column};
use crate::{ColumnId, Columns, Operator, Scalar};

pub fn plan_error(error: DataFusionError) -> SqlError {
    SqlError::internal(format!("could not plan the statement: {}", error.strip_backtrace()))
}

pub fn column_ids(plan: &LogicalPlan) -> Vec<ColumnId> {
    plan.schema().fields().iter().map(|field| field_id(field.name())).collect()
}

/// One of our operators inside a DataFusion plan.
///
/// DataFusion moves a filter that names no column below any node that has an input, which would change the result of
/// `count(*)` or of a write. So only operators that let filters through show it their inputs. To DataFusion the
/// others are leaves, and the planner optimizes their inputs separately.
#[derive(Clone)]
pub struct Relational {
    pub operator: Arc<Operator>,
    pub inputs: Vec<LogicalPlan>,
    pub outputs: Vec<ColumnId>,
    schema: DFSchemaRef,
}

impl Relational {
    pub fn of(plan: &LogicalPlan) -> Option<&Relational> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }

    /// The columns on which a filter may as well be applied to the input, if there can be any.
    fn transparent_columns(&self) -> Option<Vec<ColumnId>> {
        self.shows_input().then(|| match &*self.operator {
            Operator::Aggregate { groups: keys, .. } | Operator::Distinct(keys) => keys.clone(),
            Operator::Window(window) => window.partition.clone(),
            _ => column_ids(&self.inputs[0]),
        })
    }

    pub fn shows_input(&self) -> bool {
        match &*self.operator {
            Operator::Aggregate { groups, .. } => !groups.is_empty(),
            Operator::Distinct(_) | Operator::Sort(_) | Operator::Window(_) | Operator::Apply { .. } => true,
            _ => false,
        }
    }
}

impl fmt::Debug for Relational {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Relational{:?}", self.outputs)
    }
}

impl PartialEq for Relational {
    fn eq(&self, other: &Relational) -> bool {
        Arc::ptr_eq(&self.operator, &other.operator) && self.inputs() == other.inputs()
    }
}

impl Eq for Relational {}

impl PartialOrd for Relational {
    fn partial_cmp(&self, other: &Relational) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Relational {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.operator), self.inputs()).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Relational {
    fn name(&self) -> &str {
        "Relational"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        if self.shows_input() { self.inputs.iter().collect() } else { Vec::new() }
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let transparent = self.transparent_columns().unwrap_or_default();
        self.outputs.iter().filter(|id| !transparent.contains(id)).map(|&id| field_name(id)).collect()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> datafusion_common::Result<Relational> {
        let inputs = if self.shows_input() { inputs } else { self.inputs.clone() };
        Ok(Relational {
            operator: self.operator.clone(),
            inputs,
            outputs: self.outputs.clone(),
            schema: self.schema.clone(),
        })
    }
}

pub(crate) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub(crate) fn join(kind: JoinType, left: LogicalPlan, right: LogicalPlan, on: Scalar) -> SqlResult<LogicalPlan> {
    let terms = on.conjuncts();
    let filter = (!terms.is_empty()).then(|| lower(Scalar::all(terms)));
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    let join = Join::try_new(left, right, Vec::new(), filter, kind, JoinConstraint::On, nulls, false);
    join.map(LogicalPlan::Join).map_err(plan_error)
}

impl Columns {
    fn schema(&self, ids: &[ColumnId]) -> SqlResult<DFSchemaRef> {
        let fields = ids.iter().map(|&id| Field::new(field_name(id), weft_types::arrow::data_type(self[id].ty), true));
        DFSchema::from_unqualified_fields(fields.collect(), Default::default()).map(Arc::new).map_err(plan_error)
    }

    pub(crate) fn node(
        &self,
        operator: Operator,
        inputs: Vec<LogicalPlan>,
        outputs: Vec<ColumnId>,
    ) -> SqlResult<LogicalPlan> {
        let node = Relational { operator: Arc::new(operator), inputs, schema: self.schema(&outputs)?, outputs };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    /// An operator that gives its input's columns and then `added`.
    pub(crate) fn over(&self, operator: Operator, input: LogicalPlan, added: &[ColumnId]) -> SqlResult<LogicalPlan> {
        let mut outputs = column_ids(&input);
        outputs.extend(added);
        self.node(operator, vec![input], outputs)
    }

    pub(crate) fn filter(&self, mut plan: LogicalPlan, terms: Vec<Scalar>) -> SqlResult<LogicalPlan> {
        let (volatile, movable): (Vec<_>, Vec<_>) = terms.into_iter().partition(Scalar::is_volatile);
        if !movable.is_empty() {
            plan = LogicalPlan::Filter(Filter::new(lower(Scalar::all(movable)), Arc::new(plan)));
        }
        if volatile.is_empty() { Ok(plan) } else { self.over(Operator::Guard(Scalar::all(volatile)), plan, &[]) }
    }

    /// Gives exactly `values`.
    pub fn project(&self, input: LogicalPlan, values: Vec<(ColumnId, Scalar)>) -> SqlResult<LogicalPlan> {
        let schema = self.schema(&values.iter().map(|value| value.0).collect::<Vec<_>>())?;
        let exprs = values.into_iter().map(|(id, value)| match value.as_column() {
            Some(source) if source == id => lower_column(id),
            _ => lower(value).alias(field_name(id)),
        });
        let projection = Projection::try_new_with_schema(exprs.collect(), Arc::new(input), schema);
        projection.map(LogicalPlan::Projection).map_err(plan_error)
    }

    /// Gives the input's columns and `values`. The planner drops the columns that nothing uses.
    pub(crate) fn extend(&self, input: LogicalPlan, values: Vec<(ColumnId, Scalar)>) -> SqlResult<LogicalPlan> {
        if values.is_empty() {
            return Ok(input);
        }
        let kept = column_ids(&input).into_iter().map(|id| (id, Scalar::column(id, self)));
        self.project(input, kept.chain(values).collect())
    }

    /// UNION ALL of inputs whose columns match `outputs` by position.
    pub(crate) fn union(&self, inputs: Vec<LogicalPlan>, outputs: &[ColumnId]) -> SqlResult<LogicalPlan> {
        Ok(LogicalPlan::Union(Union {
            inputs: inputs.into_iter().map(Arc::new).collect(),
            schema: self.schema(outputs)?,
        }))
    }
}
