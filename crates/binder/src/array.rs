//! Array constructors, subscripts, and `ANY` and `ALL` over an array: how they are bound, and what they compute.

use itertools::Itertools;
use weft_functions::{CastContext, Comparison};
use weft_parser::{NodeEnum, ast};
use weft_types::{Array, Dimension, NO_TYPMOD, SqlError, SqlResult, Type, Value, sql_error};

use crate::binder::Binder;
use crate::coerce::can_coerce;
use crate::overload::choose_operator;
use crate::syntax::{kind, required};
use crate::{Op, Scalar};

/// Bounds the memory that one distant subscript can claim.
const GAP_MAX: usize = 1 << 20;

pub(crate) fn array_of(element: Type) -> SqlResult<Type> {
    let missing = || sql_error!(UNDEFINED_OBJECT, "could not find array type for data type {element}");
    element.scalar().array().ok_or_else(missing)
}

impl Binder<'_> {
    /// `element` is the type that an enclosing cast asks for.
    pub(crate) fn array(&mut self, array: &ast::AArrayExpr, element: Option<Type>) -> SqlResult<Scalar> {
        let items = array.elements.iter().map(|item| match kind(item)? {
            NodeEnum::AArrayExpr(inner) => self.descend(|binder| binder.array(inner, element)),
            _ => self.expression(item),
        });
        let items = items.collect::<SqlResult<Vec<_>>>()?;
        let (items, ty, typmod) = match element {
            Some(element) => {
                let ty =
                    if items.iter().any(|item| item.ty.element().is_some()) { array_of(element)? } else { element };
                let items = items.into_iter().map(|item| self.cast(item, ty, NO_TYPMOD, -1));
                (items.collect::<SqlResult<_>>()?, ty, NO_TYPMOD)
            }
            None if items.is_empty() => {
                return Err(sql_error!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                    .hint("Explicitly cast to the desired type, for example ARRAY[]::integer[].")
                    .at(array.location));
            }
            None => self.unify(items, "ARRAY")?,
        };
        Ok(Scalar::new(Op::Array(ty), items, array_of(ty)?).with_typmod(typmod).at(array.location))
    }

    pub(crate) fn subscript(&mut self, indirection: &ast::AIndirection) -> SqlResult<Scalar> {
        let array = self.expression(required(&indirection.arg)?)?;
        if array.ty != Type::Jsonb {
            return self.part_of(array, &indirection.indirection);
        }
        let path = indirection.indirection.iter().map(|step| self.path_step(step)).collect::<SqlResult<_>>()?;
        let path = Scalar::new(Op::Array(Type::Text), path, array_of(Type::Text)?);
        self.operator("#>", vec![array, path], -1)
    }

    /// A subscript of a `jsonb` value, as text.
    fn path_step(&mut self, step: &ast::Node) -> SqlResult<Scalar> {
        let NodeEnum::AIndices(indices) = kind(step)? else { return Err(SqlError::unsupported("field selection")) };
        if indices.is_slice {
            return Err(sql_error!(DATATYPE_MISMATCH, "jsonb subscript does not support slices"));
        }
        let step = self.child(&indices.uidx)?;
        if ![Type::Int4, Type::Text].into_iter().any(|ty| can_coerce(step.ty, ty, CastContext::Implicit)) {
            return Err(sql_error!(DATATYPE_MISMATCH, "subscript type {} is not supported", step.ty).at(step.location));
        }
        self.cast(step, Type::Text, NO_TYPMOD, -1)
    }

    /// `array` with the element that `SET column[i]` names replaced by `value`.
    pub(crate) fn with_element(&mut self, array: Scalar, column: &ast::ResTarget, value: Scalar) -> SqlResult<Scalar> {
        let (array_type, name) = (array.ty, &column.name);
        if array_type == Type::Jsonb {
            return Err(SqlError::unsupported("assignment to part of a jsonb value").at(column.location));
        }
        let Scalar { op, mut args, ty, typmod, .. } = self.part_of(array, &column.indirection)?;
        if op != Op::Element {
            return Err(SqlError::unsupported("assignment to an array slice").at(column.location));
        }
        args.push(self.assign(value, ty, typmod, |found| {
            let message =
                format!("subscripted assignment to \"{name}\" requires type {ty} but expression is of type {found}");
            sql_error!(DATATYPE_MISMATCH, "{message}")
        })?);
        let or_empty = vec![args.remove(0), Scalar::constant(Array::new(ty, Vec::new()), array_type)];
        args.insert(0, Scalar::new(Op::Coalesce, or_empty, array_type));
        Ok(Scalar::new(Op::WithElement, args, array_type))
    }

    fn part_of(&mut self, array: Scalar, steps: &[ast::Node]) -> SqlResult<Scalar> {
        let subscripts = steps.iter().map(|step| match kind(step)? {
            NodeEnum::AIndices(indices) => Ok(indices),
            _ => Err(SqlError::unsupported("field selection")),
        });
        let subscripts = subscripts.collect::<SqlResult<Vec<_>>>()?;
        let (ty, typmod) = (array.ty, array.typmod);
        let Some(element) = ty.element() else {
            let message = format!("cannot subscript type {ty} because it does not support subscripting");
            return Err(sql_error!(DATATYPE_MISMATCH, "{message}").at(array.location));
        };
        // One slice makes slices of them all, and then a lone subscript is an upper bound.
        let (is_slice, mut args) = (subscripts.iter().any(|indices| indices.is_slice), vec![array]);
        for indices in subscripts {
            let lower = (&indices.lidx, if indices.is_slice { i32::MIN } else { 1 });
            for (node, omitted) in is_slice.then_some(lower).into_iter().chain([(&indices.uidx, i32::MAX)]) {
                let value = node.as_ref().map(|node| self.expression(node)).transpose()?;
                let value = value.unwrap_or(Scalar::constant(omitted, Type::Int4));
                let refusal = |_| sql_error!(DATATYPE_MISMATCH, "array subscript must have type integer");
                args.push(self.coerce(value, Type::Int4, CastContext::Assignment, refusal)?);
            }
        }
        let (op, ty) = if is_slice { (Op::Slice, ty) } else { (Op::Element, element) };
        Ok(Scalar::new(op, args, ty).with_typmod(typmod))
    }

    /// `left op ANY (right)`, or with `is_all`, ALL.
    pub(crate) fn quantified(
        &mut self,
        name: &str,
        is_all: bool,
        args: [&ast::Node; 2],
        location: i32,
    ) -> SqlResult<Scalar> {
        let (left, right) = (self.expression(args[0])?, self.expression(args[1])?);
        let misuse = |message| sql_error!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires {message}").at(location);
        if right.ty.element().is_none() && right.ty != Type::Unknown {
            return Err(misuse("array on right side"));
        }
        let function = choose_operator(name, &[left.ty, right.ty.scalar()], location)?;
        if function.returns != Type::Bool {
            return Err(misuse("operator to yield boolean"));
        }
        let array = array_of(function.args[1]).map_err(|error| error.at(location))?;
        let args = vec![self.implicit(left, function.args[0], "ANY")?, self.implicit(right, array, "ANY")?];
        Ok(match (function.comparison, is_all) {
            (Some(Comparison::Eq), false) => Scalar::predicate(Op::InArray, args),
            (Some(Comparison::NotEq), true) => Scalar::predicate(Op::InArray, args).negated(),
            _ => Scalar::predicate(Op::Quantified { function, is_all }, args),
        })
    }
}

/// An array of `items` of type `ty`. If those are arrays, it has one dimension more than they do.
pub fn build_array(ty: Type, items: Vec<Value>) -> SqlResult<Value> {
    let Some(element) = ty.element() else { return Ok(Array::new(ty, items).into()) };
    let parts = || items.iter().map(|item| if let Value::Array(array) = item { Some(array) } else { None });
    let Ok(inner) = parts().map(|part| part.map_or(&[][..], |array| array.dimensions())).all_equal_value() else {
        let message = "multidimensional arrays must have array expressions with matching dimensions";
        return if items.is_empty() {
            build_array(element, items)
        } else {
            Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "{message}"))
        };
    };
    if inner.is_empty() {
        return build_array(element, Vec::new());
    }
    let dimensions = [&[Dimension { lower: 1, length: items.len() as i32 }], inner].concat();
    let values = parts().flatten().flat_map(|array| array.values()).cloned().collect();
    Ok(Array::with_dimensions(element, dimensions, values)?.into())
}

fn subscripts(values: &[Value]) -> Option<Vec<i32>> {
    values.iter().map(|value| value.as_i64().map(|subscript| subscript as i32)).collect()
}

pub(crate) fn element(array: &Array, args: &[Value]) -> Value {
    subscripts(args).and_then(|subscripts| array.get(&subscripts)).cloned().unwrap_or_default()
}

/// An array of one dimension grows to reach the element, with NULL in between.
pub(crate) fn with_element(array: &Array, args: &[Value], value: &Value) -> SqlResult<Value> {
    let is_null = || sql_error!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null");
    let (at, old) = (subscripts(args).ok_or_else(is_null)?, array.dimensions());
    let dimensions = match (old, &at[..]) {
        ([], _) => at.iter().map(|&lower| Dimension { lower, length: 1 }).collect(),
        ([own], &[at]) => {
            let (lower, upper) = (own.lower.min(at), own.upper().max(at));
            vec![Dimension { lower, length: upper.saturating_sub(lower).saturating_add(1) }]
        }
        _ if old.len() != at.len() => {
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"));
        }
        _ if array.get(&at).is_none() => return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array subscript out of range")),
        _ => old.to_vec(),
    };
    if Array::capacity(&dimensions)? > array.values().len() + GAP_MAX {
        return Err(sql_error!(
            PROGRAM_LIMIT_EXCEEDED,
            "an assignment can lengthen an array by at most {GAP_MAX} elements"
        ));
    }
    let mut values = vec![Value::Null; Array::capacity(&dimensions)?];
    let start = old.first().map_or(0, |own| own.lower.abs_diff(dimensions[0].lower) as usize);
    values[start..][..array.values().len()].clone_from_slice(array.values());
    let offset = dimensions
        .iter()
        .zip(&at)
        .fold(0, |offset, (own, at)| offset * own.length as usize + at.abs_diff(own.lower) as usize);
    values[offset] = value.clone();
    Ok(Array::with_dimensions(array.element(), dimensions, values)?.into())
}

/// `args` are the lower and upper bound for each of the leading dimensions.
pub(crate) fn slice(array: &Array, args: &[Value]) -> SqlResult<Value> {
    let Some(bounds) = subscripts(args) else { return Ok(Value::Null) };
    let wanted = bounds.iter().copied().tuples().chain(std::iter::repeat((i32::MIN, i32::MAX)));
    let ranges = array
        .dimensions()
        .iter()
        .zip(wanted)
        .map(|(own, (lower, upper))| lower.max(own.lower)..=upper.min(own.upper()));
    let ranges: Vec<_> = ranges.collect();
    if bounds.len() > 2 * ranges.len() || ranges.iter().any(|range| range.is_empty()) {
        return build_array(array.element(), Vec::new());
    }
    let dimensions =
        ranges.iter().map(|range| Dimension { lower: 1, length: range.end() - range.start() + 1 }).collect();
    let values = ranges.into_iter().multi_cartesian_product().filter_map(|at| array.get(&at).cloned()).collect();
    Ok(Array::with_dimensions(array.element(), dimensions, values)?.into())
}

/// ANY or ALL of `test` over the elements.
pub(crate) fn quantify(
    array: &Array,
    is_all: bool,
    mut test: impl FnMut(&Value) -> SqlResult<Option<bool>>,
) -> SqlResult<Value> {
    let mut result = Value::Bool(is_all);
    for element in array.values() {
        match test(element)? {
            Some(truth) if truth != is_all => return Ok(truth.into()),
            Some(_) => {}
            None => result = Value::Null,
        }
    }
    Ok(result)
}
