//! Evaluates an expression over a batch. As in the row program, `AND`, `OR`, `CASE` and `COALESCE` evaluate an argument
//! only for the rows that reach it, so a guarded division never fails.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{cmp, zip};
use arrow::compute::{and_kleene, filter, is_null, not, or_kleene, take};
use datafusion::physical_expr_common::utils::scatter;
use foldhash::HashMap;
use parking_lot::RwLock;
use weft_binder::{ColumnId, Op, Scalar, Subquery, SubqueryKind};
use weft_functions::{Comparison, Context, Operand};
use weft_types::arrow::{ArrayBuilder, check_computed_bytes, data_type, value_at};
use weft_types::{SqlError, SqlResult, Type, Value};

use crate::compare::Form;
use crate::error::{from_arrow, unwrap};
use crate::members::Members;
use crate::{decimal, shortcut};

/// Stands for the value that [`Op::Share`] computed.
const SHARED: ColumnId = ColumnId(u32::MAX);
/// A longer list after IN is hashed.
const COMPARED_ITEMS_MAX: usize = 3;

/// What is fixed during one run of a plan.
pub(crate) struct Environment {
    pub arguments: Vec<Value>,
    pub context: Context,
    /// By subplan, the values of subqueries.
    pub values: HashMap<usize, Value>,
    /// By subplan, the rows of the subqueries after IN. The lists of constants get numbers too, from the top down.
    pub lists: RwLock<HashMap<usize, Arc<Members>>>,
}

impl Environment {
    pub fn new(arguments: Vec<Value>, context: Context) -> Environment {
        Environment { arguments, context, values: HashMap::default(), lists: RwLock::default() }
    }

    /// Readies an expression for many rows.
    pub fn fold(&self, scalar: &Scalar) -> Scalar {
        let mut folded = self.with_constants(scalar);
        folded.substitute(&mut |node| self.hashed(node));
        folded
    }

    /// Computes the parts that are the same for all rows. One that fails is left to fail for the rows that reach it.
    pub fn with_constants(&self, scalar: &Scalar) -> Scalar {
        let mut folded = scalar.clone();
        folded.substitute(&mut |node| {
            let is_fixed = !node.nodes().any(|own| matches!(own.op, Op::Column(_) | Op::Operand));
            let frame = Frame { columns: Vec::new(), rows: 1, environment: self };
            let array = frame.evaluate(Some(node).filter(|node| is_fixed && node.as_constant().is_none())?).ok()?;
            Some(Scalar::constant(value_at(node.ty, &array, 0).ok()?, node.ty))
        });
        folded
    }

    /// A search of a list of constants, as that of a subquery's rows.
    fn hashed(&self, node: &Scalar) -> Option<Scalar> {
        let (value, ty, items): (_, _, Vec<&Value>) = match (&node.op, &node.args[..]) {
            (Op::InList, [value, items @ ..])
                if items.len() > COMPARED_ITEMS_MAX && items.iter().all(|item| item.ty == items[0].ty) =>
            {
                (value, items[0].ty, items.iter().map(Scalar::as_constant).collect::<Option<_>>()?)
            }
            (Op::InArray, [value, array]) if let Some(Value::Array(items)) = array.as_constant() => {
                (value, items.element(), items.values().iter().collect())
            }
            _ => return None,
        };
        let (form, mut builder) = (Form::common(value.ty, ty), ArrayBuilder::new(ty, items.len()));
        items.into_iter().for_each(|item| builder.push(item));
        let members = Members::new(form, &[form.apply(ty, &builder.try_finish().ok()?).ok()?]).ok()?;
        let mut lists = self.lists.write();
        let subplan = usize::MAX - lists.len();
        lists.insert(subplan, Arc::new(members));
        let subquery = Subquery { subplan, kind: SubqueryKind::Any, is_varying: false, is_volatile: false };
        Some(Scalar::predicate(Op::Subquery(subquery), vec![value.clone()]))
    }
}

/// The rows that an expression is evaluated for.
pub(crate) struct Frame<'a> {
    pub columns: Vec<(ColumnId, ArrayRef)>,
    pub rows: usize,
    pub environment: &'a Environment,
}

struct Side(ArrayRef, bool);

impl Datum for Side {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.0, self.1)
    }
}

fn constant(ty: Type, value: &Value) -> SqlResult<Operand> {
    let mut builder = ArrayBuilder::new(ty, 1);
    builder.push(value);
    Ok(Operand { ty, array: builder.try_finish()?, is_scalar: true })
}

/// The rows where a boolean array has this value, and so is not NULL.
pub(crate) fn rows_where(array: &BooleanArray, truth: bool) -> BooleanBuffer {
    let matching = if truth { array.values().clone() } else { !array.values() };
    array.nulls().map_or(matching.clone(), |nulls| &matching & nulls.inner())
}

impl Frame<'_> {
    /// The value for each row.
    pub fn evaluate(&self, scalar: &Scalar) -> SqlResult<ArrayRef> {
        if self.rows == 0 {
            return Ok(new_empty_array(&data_type(scalar.ty)));
        }
        match self.operand(scalar)? {
            Operand { array, is_scalar: true, .. } => {
                check_computed_bytes(value_at(scalar.ty, &array, 0)?.heap_bytes() * self.rows)?;
                take(&array, &UInt32Array::from_value(0, self.rows), None).map_err(from_arrow)
            }
            operand => Ok(operand.array),
        }
    }

    fn column(&self, id: ColumnId) -> SqlResult<ArrayRef> {
        let found = self.columns.iter().rfind(|(column, _)| *column == id).map(|(_, array)| array.clone());
        found.ok_or_else(|| SqlError::internal("an expression names a column that its input lacks"))
    }

    fn operand(&self, scalar: &Scalar) -> SqlResult<Operand> {
        let (ty, args) = (scalar.ty, &scalar.args[..]);
        let array = match (&scalar.op, args) {
            (Op::Constant(value) | Op::Literal { value, .. }, _) => return constant(ty, &value.0),
            (Op::Argument(position), _) => return constant(ty, &self.environment.arguments[*position]),
            (Op::Subquery(own), []) if let Some(value) = self.environment.values.get(&own.subplan) => {
                return constant(ty, value);
            }
            (Op::Column(id), _) => self.column(*id)?,
            (Op::Operand, _) => self.column(SHARED)?,
            (Op::Share, [value, body]) => {
                let columns = self.columns.iter().cloned().chain([(SHARED, self.evaluate(value)?)]).collect();
                Frame { columns, ..*self }.evaluate(body)?
            }
            (Op::And | Op::Or, _) => Arc::new(self.junction(args, scalar.op == Op::Or)?),
            (Op::Case, _) => self.case(ty, args)?,
            (Op::Coalesce, _) => self.coalesce(ty, args)?,
            (op, _) => {
                let operands = args.iter().map(|argument| self.operand(argument)).collect::<SqlResult<Vec<_>>>()?;
                let is_scalar = operands.iter().all(|operand| operand.is_scalar);
                let array = self.apply(op, ty, &operands, if is_scalar { 1 } else { self.rows })?;
                return Ok(Operand { ty, array, is_scalar });
            }
        };
        Ok(Operand { ty, array, is_scalar: false })
    }

    /// An operation that needs all its arguments.
    fn apply(&self, op: &Op, ty: Type, operands: &[Operand], rows: usize) -> SqlResult<ArrayRef> {
        let context = &self.environment.context;
        Ok(Arc::new(match (op, operands) {
            (Op::Call(function), _) if let Some(results) = shortcut::call(function, operands, context)? => {
                return Ok(results);
            }
            (Op::Call(function), _) => return function.call_batch(operands, rows, context),
            (Op::Subquery(own), [value]) if let Some(list) = self.environment.lists.read().get(&own.subplan) => {
                list.test(value.ty, &value.array)?
            }
            (Op::Compare(comparison), [left, right]) => compare(*comparison, left, right)?,
            (Op::InList, [value, first, rest @ ..]) if rest.len() < 16 && !value.is_scalar => {
                let either =
                    |found, item| or_kleene(&found, &compare(Comparison::Eq, value, item)?).map_err(from_arrow);
                rest.iter().try_fold(compare(Comparison::Eq, value, first)?, either)?
            }
            (Op::Not, [value]) => not(value.array.as_boolean()).map_err(from_arrow)?,
            (Op::IsNull, [value]) => is_null(&value.array).map_err(from_arrow)?,
            (Op::Is(truth), [value]) => rows_where(value.array.as_boolean(), *truth).into(),
            _ => {
                let (mut results, mut values) = (ArrayBuilder::new(ty, rows), vec![Value::Null; operands.len()]);
                for row in 0..rows {
                    for (value, operand) in values.iter_mut().zip(operands).filter(|pair| row == 0 || !pair.1.is_scalar)
                    {
                        *value = value_at(operand.ty, &operand.array, row)?;
                    }
                    results.push_computed(
                        &op.apply(&values, context)
                            .ok_or_else(|| SqlError::internal("an operation has no kernel"))??,
                    )?;
                }
                return results.try_finish();
            }
        }))
    }

    /// The value for the selected rows. That for the others is anything.
    fn evaluate_for(&self, scalar: &Scalar, selected: &BooleanBuffer) -> SqlResult<ArrayRef> {
        let rows = selected.count_set_bits();
        if rows == self.rows || !scalar.nodes().any(|node| matches!(node.op, Op::Call(_))) {
            return self.evaluate(scalar);
        }
        let mask = BooleanArray::from(selected.clone());
        let used = self.columns.iter().filter(|(id, _)| *id == SHARED || scalar.columns().any(|used| used == *id));
        let columns = used.map(|(id, array)| Ok((*id, filter(array, &mask).map_err(from_arrow)?)));
        let values = Frame { columns: columns.collect::<SqlResult<_>>()?, rows, ..*self }.evaluate(scalar)?;
        scatter(&mask, &values).map_err(unwrap)
    }

    /// `deciding` is the value of a term that settles the result.
    fn junction(&self, terms: &[Scalar], deciding: bool) -> SqlResult<BooleanArray> {
        let mut result = BooleanArray::from(vec![!deciding; self.rows]);
        for term in terms {
            let values = self.evaluate_for(term, &!&rows_where(&result, deciding))?;
            let combine = if deciding { or_kleene } else { and_kleene };
            result = combine(&result, values.as_boolean()).map_err(from_arrow)?;
        }
        Ok(result)
    }

    /// Replaces the selected rows of `result` by the expression's value.
    fn overlay(&self, result: ArrayRef, scalar: &Scalar, selected: &BooleanBuffer) -> SqlResult<ArrayRef> {
        zip::zip(&selected.clone().into(), &self.evaluate_for(scalar, selected)?, &result).map_err(from_arrow)
    }

    fn case(&self, ty: Type, args: &[Scalar]) -> SqlResult<ArrayRef> {
        let (mut result, mut open) = (new_null_array(&data_type(ty), self.rows), BooleanBuffer::new_set(self.rows));
        for branch in args.chunks(2) {
            let mut taken = open.clone();
            if let [condition, _] = branch {
                taken = &open & &rows_where(self.evaluate_for(condition, &open)?.as_boolean(), true);
            }
            result = self.overlay(result, &branch[branch.len() - 1], &taken)?;
            open = &open ^ &taken;
        }
        Ok(result)
    }

    fn coalesce(&self, ty: Type, args: &[Scalar]) -> SqlResult<ArrayRef> {
        args.iter().try_fold(new_null_array(&data_type(ty), self.rows), |result, argument| {
            let missing = is_null(&result).map_err(from_arrow)?;
            self.overlay(result, argument, missing.values())
        })
    }
}

fn compare(comparison: Comparison, left: &Operand, right: &Operand) -> SqlResult<BooleanArray> {
    if let Some(results) =
        (left.ty.base() == Type::Numeric).then(|| decimal::compare(comparison, left, right)).flatten()
    {
        return Ok(results);
    }
    let form = Form::common(left.ty, right.ty);
    let side = |operand: &Operand| form.apply(operand.ty, &operand.array).map(|array| Side(array, operand.is_scalar));
    let kernel = match comparison {
        Comparison::Eq => cmp::eq,
        Comparison::NotEq => cmp::neq,
        Comparison::Lt => cmp::lt,
        Comparison::LtEq => cmp::lt_eq,
        Comparison::Gt => cmp::gt,
        Comparison::GtEq => cmp::gt_eq,
    };
    kernel(&side(left)?, &side(right)?).map_err(from_arrow)
}
