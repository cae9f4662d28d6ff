//! Typed expressions. Every node is an operation over a list of arguments, so one traversal serves all of them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_functions::{Body, Comparison, Context, Function, Volatility};
use weft_types::{Collation, NO_TYPMOD, Record, SqlResult, Type, Typmod, Value, sql_error};

use crate::{ColumnId, Columns, OrderedSet, array};

/// Two scalars are equal if they compute the same thing; a mere relabelling of the type does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scalar {
    pub op: Op,
    pub args: Vec<Scalar>,
    pub ty: Type,
    pub typmod: Typmod,
    /// The byte offset in the statement, or -1.
    pub location: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Column(ColumnId),
    /// A value from an enclosing query, fixed during one run of a subplan.
    Outer(ColumnId),
    Constant(Constant),
    /// A constant that the planner may turn into an [`Op::Argument`], so that the plan serves other values too.
    Literal {
        index: usize,
        is_negated: bool,
        value: Constant,
    },
    /// A parameter or a lifted literal, counted from 0.
    Argument(usize),
    Call(&'static Function),
    /// Compares two values by their own order.
    Compare(Comparison),
    /// `=` by the values' own order, with NULL equal to NULL.
    NotDistinct,
    /// Whether the first argument equals any other, by the values' own order.
    InList,
    /// Whether the first argument equals any element of the second, by the values' own order.
    InArray,
    /// `first op ANY (second)`, or ALL, over an array.
    Quantified {
        function: &'static Function,
        is_all: bool,
    },
    /// An array of its arguments, which are of this type.
    Array(Type),
    /// An array, then a subscript for each dimension.
    Element,
    /// An array of this type, the subscripts of an element, and its new value.
    WithElement(Type),
    /// An array, then a lower and an upper bound for each dimension.
    Slice,
    /// An array of this type, the bounds of a slice, and an array of its new elements.
    WithSlice(Type),
    /// A row of this type.
    Row(Type),
    Field(usize),
    /// A row of this type, and the new value of the field at this position.
    WithField(usize, Type),
    /// Whether a row's fields are all NULL, or with false all not NULL.
    FieldsNull(bool),
    /// Its argument, which is given a collation.
    Collate(Collation),
    /// Its first argument, which no other condition on the table that its second comes from may be tested before.
    Policy,
    /// Whether a sample of so many percent, with a seed, has the row of this table and key.
    Sample,
    And,
    Or,
    Not,
    IsNull,
    /// IS TRUE or IS FALSE.
    Is(bool),
    /// Conditions and results in turn, then the result otherwise.
    Case,
    Coalesce,
    Greatest,
    Least,
    /// Computes its first argument once, then gives its second, in which [`Op::Operand`] stands for the first.
    Share,
    Operand,
    // Those that cannot be sent to another node come last, or the others would be numbered wrongly.
    /// Prints its argument, and reads that as this type.
    #[serde(skip)]
    ThroughText(Type),
    /// The key of the table's row, from its key columns.
    #[serde(skip)]
    Key(Keyed),
    /// A sorted array, then for a percentile the fraction, or for a rank the hypothetical row and its order.
    #[serde(skip)]
    OrderedSet(OrderedSet),
    /// The arguments are the subplan's parameters, then the operands of its test.
    #[serde(skip)]
    Subquery(Subquery),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subquery {
    pub subplan: usize,
    pub kind: SubqueryKind,
    /// Whether its rows can differ between runs within one statement.
    pub is_varying: bool,
    pub is_volatile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SubqueryKind {
    Exists,
    Value,
    /// An array of its values, which are of this type.
    Array(Type),
    /// Whether the subplan's test holds for any row.
    Any,
}

/// A table, compared by its OID.
#[derive(Clone, Debug)]
pub struct Keyed(pub Arc<weft_catalog::Table>);

impl PartialEq for Keyed {
    fn eq(&self, other: &Keyed) -> bool {
        self.0.oid == other.0.oid
    }
}

impl Eq for Keyed {}

impl Hash for Keyed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.oid.hash(state);
    }
}

/// A value that equals only its exact copy: `1.0` is not `1.00`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constant(pub Value);

impl PartialEq for Constant {
    fn eq(&self, other: &Constant) -> bool {
        self.0.is_identical(&other.0)
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Scalar) -> bool {
        self.op == other.op && self.args == other.args
    }
}

impl Op {
    pub fn volatility(&self) -> Volatility {
        match self {
            Op::Call(function) | Op::Quantified { function, .. } => function.volatility,
            Op::Subquery(subquery) if subquery.is_volatile => Volatility::Volatile,
            Op::Subquery(_) | Op::ThroughText(_) => Volatility::Stable,
            _ => Volatility::Immutable,
        }
    }

    /// Whether any NULL argument makes the result NULL.
    pub fn is_strict(&self) -> bool {
        match self {
            Op::Call(function) => function.is_strict,
            op => matches!(op, Op::Compare(_) | Op::Not | Op::Field(_) | Op::Collate(_) | Op::Key(_)),
        }
    }

    /// The result of an operation that needs only the values of its arguments. `None` for any other.
    pub fn apply(&self, args: &[Value], context: &Context) -> Option<SqlResult<Value>> {
        let present = || args.iter().filter(|arg| !arg.is_null());
        Some(Ok(match (self, args) {
            (Op::Call(Function { body: Body::Scalar(call), .. }), _) => return Some(call(args, context)),
            (Op::Compare(_), [Value::Null, _] | [_, Value::Null]) | (Op::InList, [Value::Null, ..]) => Value::Null,
            (Op::Compare(comparison), [left, right]) => comparison.holds(left.cmp(right)).into(),
            (Op::NotDistinct, [left, right]) => (left == right).into(),
            (Op::InList, [value, items @ ..]) if items.contains(value) => true.into(),
            (Op::InList, _) => (!args.iter().any(Value::is_null)).then_some(false).into(),
            (Op::InArray, [value, Value::Array(items)]) => {
                let test = |item: &Value| Ok((!value.is_null() && !item.is_null()).then(|| value == item));
                return Some(array::quantify(items, false, test));
            }
            (Op::Quantified { function, is_all }, [value, Value::Array(items)]) => {
                let test = |item: &Value| Ok(function.call(&[value.clone(), item.clone()], context)?.as_bool());
                return Some(array::quantify(items, *is_all, test));
            }
            (Op::Array(ty), _) => return Some(array::build_array(*ty, args.to_vec())),
            (Op::Element, [Value::Array(items), subscripts @ ..]) => array::element(items, subscripts),
            (Op::WithElement(ty), [array, subscripts @ .., value]) => {
                return Some(array::with_element(&array::or_empty(array, *ty), subscripts, value));
            }
            (Op::Slice, [Value::Array(items), bounds @ ..]) => return Some(array::slice(items, bounds)),
            (Op::WithSlice(ty), [array, bounds @ .., value]) => {
                return Some(array::with_slice(array, *ty, bounds, value));
            }
            (Op::OrderedSet(set), [sorted, rest @ ..]) => return Some(set.compute(sorted, rest)),
            (Op::Row(ty), _) => Record::new(*ty, args.to_vec()).into(),
            (Op::Field(position), [Value::Record(row)]) => row.values().get(*position).cloned().unwrap_or_default(),
            (Op::WithField(position, ty), [row, value]) => {
                let mut values = if let Value::Record(row) = row { row.values().to_vec() } else { Vec::new() };
                values.resize(ty.fields().unwrap_or_default().len(), Value::Null);
                values[*position] = value.clone();
                Record::new(*ty, values).into()
            }
            (Op::FieldsNull(wanted), [Value::Record(row)]) => {
                row.values().iter().all(|own| own.is_null() == *wanted).into()
            }
            (Op::FieldsNull(wanted), _) => (*wanted).into(),
            (Op::Collate(_) | Op::Policy, [value, ..]) => value.clone(),
            (Op::ThroughText(ty), [value]) if !value.is_null() => {
                return Some(Value::parse(*ty, &value.to_text(&context.style), &context.style));
            }
            (Op::Key(table), _) if !args.iter().any(Value::is_null) => {
                weft_table::key_prefix(&table.0.primary, args)[..].into()
            }
            (Op::Sample, [percent, seed, ..]) => return Some(sample(percent, seed, args)),
            (Op::InArray | Op::Quantified { .. } | Op::Element | Op::Slice, _) => Value::Null,
            (Op::Field(_) | Op::ThroughText(_) | Op::Key(_), _) => Value::Null,
            (Op::Not, [value]) => value.as_bool().map(|truth| !truth).into(),
            (Op::IsNull, [value]) => value.is_null().into(),
            (Op::Is(truth), [value]) => (value.as_bool() == Some(*truth)).into(),
            // Of equal values the first is kept, which shows for 1.0 and 1.00.
            (Op::Greatest, _) => present().rev().max().cloned().unwrap_or_default(),
            (Op::Least, _) => present().min().cloned().unwrap_or_default(),
            _ => return None,
        }))
    }
}

fn sample(percent: &Value, seed: &Value, args: &[Value]) -> SqlResult<Value> {
    let refusal = || sql_error!(INVALID_TABLESAMPLE_ARGUMENT, "sample percentage must be between 0 and 100");
    let percent = percent.as_f64().filter(|percent| (0.0..=100.0).contains(percent)).ok_or_else(refusal)?;
    if seed.is_null() {
        return Err(sql_error!(INVALID_TABLESAMPLE_REPEAT, "TABLESAMPLE REPEATABLE parameter cannot be null"));
    }
    let mut hasher = std::hash::DefaultHasher::new();
    args[1..].hash(&mut hasher);
    Ok((f64::from(hasher.finish() as u32) < percent / 100.0 * 2f64.powi(32)).into())
}

impl Scalar {
    pub fn new(op: Op, args: Vec<Scalar>, ty: Type) -> Scalar {
        let location = args.first().map_or(-1, |first| first.location);
        Scalar { op, args, ty, typmod: NO_TYPMOD, location }
    }

    pub fn constant(value: impl Into<Value>, ty: Type) -> Scalar {
        Scalar::new(Op::Constant(Constant(value.into())), Vec::new(), ty)
    }

    pub fn null(ty: Type) -> Scalar {
        Scalar::constant(Value::Null, ty)
    }

    pub fn column(id: ColumnId, columns: &Columns) -> Scalar {
        Scalar::new(Op::Column(id), Vec::new(), columns[id].ty).with_typmod(columns[id].typmod)
    }

    pub fn predicate(op: Op, args: Vec<Scalar>) -> Scalar {
        Scalar::new(op, args, Type::Bool)
    }

    pub fn negated(self) -> Scalar {
        Scalar::predicate(Op::Not, vec![self])
    }

    pub fn is_null(self) -> Scalar {
        Scalar::predicate(Op::IsNull, vec![self])
    }

    /// The AND of `terms`, which is true if there are none.
    pub fn all(terms: Vec<Scalar>) -> Scalar {
        Scalar::junction(Op::And, terms)
    }

    /// The OR of `terms`, which is false if there are none.
    pub fn any(terms: Vec<Scalar>) -> Scalar {
        Scalar::junction(Op::Or, terms)
    }

    pub fn junction(op: Op, terms: Vec<Scalar>) -> Scalar {
        let mut args = Vec::with_capacity(terms.len());
        for term in terms {
            if term.op == op { args.extend(term.args) } else { args.push(term) }
        }
        match args.len() {
            0 => Scalar::constant(op == Op::And, Type::Bool),
            1 => args.remove(0),
            _ => Scalar::predicate(op, args),
        }
    }

    /// The terms that must all hold for this to hold.
    pub fn conjuncts(self) -> Vec<Scalar> {
        match self.op {
            Op::And => self.args,
            Op::Constant(Constant(Value::Bool(true))) => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn with_typmod(self, typmod: Typmod) -> Scalar {
        Scalar { typmod, ..self }
    }

    pub fn at(self, location: i32) -> Scalar {
        Scalar { location, ..self }
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Op::Column(id) = self.op { Some(id) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Op::Constant(Constant(value)) = &self.op { Some(value) } else { None }
    }

    /// Every node, parents first.
    pub fn nodes(&self) -> impl Iterator<Item = &Scalar> {
        let (mut first, mut waiting) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            let node = first.take().or_else(|| waiting.pop())?;
            waiting.extend(node.args.iter().rev());
            Some(node)
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.nodes().filter_map(Scalar::as_column)
    }

    pub fn is_volatile(&self) -> bool {
        self.nodes().any(|node| node.op.volatility() == Volatility::Volatile)
    }

    pub fn has_subquery(&self) -> bool {
        self.nodes().any(|node| matches!(node.op, Op::Subquery(_)))
    }

    /// Offers each node to `replace`, parents first. A replacement is not searched again.
    pub fn substitute(&mut self, replace: &mut impl FnMut(&Scalar) -> Option<Scalar>) {
        let mut waiting = vec![self];
        while let Some(node) = waiting.pop() {
            match replace(node) {
                Some(new) => *node = Scalar { ty: node.ty, typmod: node.typmod, location: node.location, ..new },
                None => waiting.extend(node.args.iter_mut().rev()),
            }
        }
    }
}
