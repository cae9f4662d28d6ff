//! Array constructors, subscripts, and `ANY` and `ALL` over an array: how they are bound, and what they compute.

use itertools::Itertools;
use weft_functions::{Body, CastContext, Comparison};
use weft_parser::{NodeEnum, ast};
use weft_types::{Array, Dimension, NO_TYPMOD, SqlResult, Type, Value, sql_error};

use crate::binder::Binder;
use crate::coerce::can_coerce;

use crate::syntax::kind;
use crate::{Op, Scalar};

/// Bounds the memory that one distant subscript can claim.
const GAP_MAX: usize = 1 << 20;
const DIMENSIONS_MAX: usize = 6;

/// The element type of `ty` if an array of such values gains a dimension. An `oidvector` or `int2vector` stays whole.
fn stacked_element(ty: Type) -> Option<Type> {
    ty.element().filter(|_| matches!(ty, Type::Array(_)))
}

pub(crate) fn array_of(element: Type) -> SqlResult<Type> {
    let missing = || sql_error!(UNDEFINED_OBJECT, "could not find array type for data type {element}");
    stacked_element(element).unwrap_or(element).array().ok_or_else(missing)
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
                let ty = if items.iter().any(|item| item.ty.element().is_some()) && element.base().element().is_none() {
                    array_of(element)?
                } else {
                    element
                };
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

    /// A subscript of a `jsonb` value, as text.
    fn path_step(&mut self, indices: &ast::AIndices) -> SqlResult<Scalar> {
        if indices.is_slice {
            return Err(sql_error!(DATATYPE_MISMATCH, "jsonb subscript does not support slices"));
        }
        let step = self.child(&indices.uidx)?;
        if ![Type::Int4, Type::Text].into_iter().any(|ty| can_coerce(step.ty, ty, CastContext::Implicit)) {
            return Err(sql_error!(DATATYPE_MISMATCH, "subscript type {} is not supported", step.ty).at(step.location));
        }
        self.cast(step, Type::Text, NO_TYPMOD, -1)
    }

    pub(crate) fn subscripted(&mut self, array: Scalar, subscripts: &[&ast::AIndices]) -> SqlResult<Scalar> {
        let (ty, typmod) = (array.ty.base(), array.ty.base_typmod(array.typmod));
        if ty == Type::Jsonb {
            let path = subscripts.iter().map(|step| self.path_step(step)).collect::<SqlResult<_>>()?;
            let path = Scalar::new(Op::Array(Type::Text), path, array_of(Type::Text)?);
            return self.operator("#>", vec![array, path], -1);
        }
        if let (Type::Hstore, [only @ ast::AIndices { is_slice: false, .. }]) = (ty, subscripts) {
            let key = self.child(&only.uidx)?;
            return self.builtin("fetchval", vec![array, key]);
        }
        if let (Type::Name | Type::Point | Type::Line | Type::Lseg | Type::Box, [only]) = (ty, subscripts) {
            if only.is_slice {
                return Err(weft_types::SqlError::unsupported("a slice of a fixed-length array"));
            }
            let position = self.child(&only.uidx)?;
            return self.builtin("fixed subscript", vec![array, position]);
        }
        let Some(element) = ty.element() else {
            let message = format!("cannot subscript type {ty} because it does not support subscripting");
            return Err(sql_error!(DATATYPE_MISMATCH, "{message}").at(array.location));
        };
        if subscripts.len() > DIMENSIONS_MAX {
            let message = format!(
                "number of array dimensions ({}) exceeds the maximum allowed ({DIMENSIONS_MAX})",
                subscripts.len()
            );
            return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "{message}"));
        }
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
        let (op, ty) = if is_slice { (Op::Slice, array_of(element)?) } else { (Op::Element, element) };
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
        if right.ty.base().element().is_none() && right.ty != Type::Unknown {
            return Err(misuse("array on right side"));
        }
        let function = self.choose_operator(name, &[left.ty, right.ty.base().scalar()], location)?;
        if let Body::User { .. } = function.body {
            // A routine can be called for each row of a subquery, but not for each element of an array.
            let test = self.over_elements(name, is_all, args, location)?;
            return Ok(Scalar::new(Op::Case, vec![right.is_null(), Scalar::null(Type::Bool), test], Type::Bool));
        }
        if function.returns != Type::Bool {
            return Err(misuse("operator to yield boolean"));
        }
        let array = array_of(function.args[1]).map_err(|error| error.at(location))?;
        let args = vec![self.implicit(left, function.args[0], "ANY")?, self.implicit(right, array, "ANY")?];
        let function = self.collated(function, &args)?;
        Ok(match (function.comparison, is_all) {
            (Some(Comparison::Eq), false) => Scalar::predicate(Op::InArray, args),
            (Some(Comparison::NotEq), true) => Scalar::predicate(Op::InArray, args).negated(),
            _ => Scalar::predicate(Op::Quantified { function, is_all }, args),
        })
    }
}

/// An array of `items` of type `ty`. If those are arrays, it has one dimension more than they do.
pub fn build_array(ty: Type, items: Vec<Value>) -> SqlResult<Value> {
    let Some(element) = stacked_element(ty) else { return Ok(Array::new(ty, items).into()) };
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

pub(crate) fn or_empty(value: &Value, element: Type) -> std::sync::Arc<Array> {
    if let Value::Array(array) = value { array.clone() } else { Array::new(element, Vec::new()).into() }
}

fn assigned_subscripts(args: &[Value]) -> SqlResult<Vec<i32>> {
    subscripts(args).ok_or_else(|| sql_error!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null"))
}

fn spanning(lower: i32, upper: i32) -> Dimension {
    Dimension { lower, length: upper.saturating_sub(lower).saturating_add(1) }
}

pub(crate) fn with_element(array: &Array, args: &[Value], value: &Value) -> SqlResult<Value> {
    let part: Vec<Dimension> = assigned_subscripts(args)?.into_iter().map(|at| spanning(at, at)).collect();
    with_part(array, &part, std::slice::from_ref(value))
}

/// A bound that was left out is the least or the greatest integer.
pub(crate) fn with_slice(whole: &Value, element: Type, args: &[Value], value: &Value) -> SqlResult<Value> {
    let (bounds, array) = (assigned_subscripts(args)?, or_empty(whole, element));
    let (Value::Array(source), old) = (value, array.dimensions()) else { return Ok(whole.clone()) };
    let mut part = Vec::new();
    for (position, (lower, upper)) in bounds.into_iter().tuples().enumerate() {
        let (lower, upper) = match old.get(position) {
            Some(own) => {
                (if lower == i32::MIN { own.lower } else { lower }, if upper == i32::MAX { own.upper() } else { upper })
            }
            None if old.is_empty() && (lower == i32::MIN || upper == i32::MAX) => {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array slice subscript must provide both boundaries"));
            }
            None => (lower, upper),
        };
        if lower > upper {
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound"));
        }
        part.push(spanning(lower, upper));
    }
    part.extend(old.iter().skip(part.len()));
    let too_small = || sql_error!(ARRAY_SUBSCRIPT_ERROR, "source array too small");
    with_part(&array, &part, source.values().get(..Array::capacity(&part)?).ok_or_else(too_small)?)
}

/// An array of one dimension grows to reach the part, with NULL in between.
fn with_part(array: &Array, part: &[Dimension], replacement: &[Value]) -> SqlResult<Value> {
    let is_inside = |(own, part): (&Dimension, &Dimension)| own.lower <= part.lower && part.upper() <= own.upper();
    let dimensions = match (array.dimensions(), part) {
        ([], _) => part.to_vec(),
        ([own], [part]) => vec![spanning(own.lower.min(part.lower), own.upper().max(part.upper()))],
        (old, _) if old.len() != part.len() => {
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"));
        }
        (old, _) if old.iter().zip(part).all(is_inside) => old.to_vec(),
        _ => return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array subscript out of range")),
    };
    if Array::capacity(&dimensions)? > array.values().len() + replacement.len() + GAP_MAX {
        return Err(sql_error!(
            PROGRAM_LIMIT_EXCEEDED,
            "an assignment can lengthen an array by at most {GAP_MAX} elements"
        ));
    }
    let mut values = vec![Value::Null; Array::capacity(&dimensions)?];
    let start = array.dimensions().first().map_or(0, |own| own.lower.abs_diff(dimensions[0].lower) as usize);
    values[start..][..array.values().len()].clone_from_slice(array.values());
    for (at, value) in part.iter().map(|own| own.lower..=own.upper()).multi_cartesian_product().zip(replacement) {
        let steps = dimensions.iter().zip(at);
        values[steps.fold(0, |offset, (own, at)| offset * own.length as usize + at.abs_diff(own.lower) as usize)] =
            value.clone();
    }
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
