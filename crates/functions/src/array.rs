use rand::seq::SliceRandom;
use weft_types::{Array, Dimension, KeyOrder, NAME_BYTES_MAX, Record, SqlResult, Type, Value, sql_error};

use crate::Context;
use crate::declare::{Compatible, CompatibleArray, Element, Integers, List, Name, Output, Typed};
use crate::math::generator;
use crate::registry::Declarations;

/// Arguments that are converted to one element type.
type Items<'a> = CompatibleArray<&'a Array>;
type Item<'a> = Option<Compatible<&'a Value>>;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        generic ["||", "array_append"] (a: Option<Items>, item: Item) -> CompatibleArray<Array>, Immutable (_, this) =
            CompatibleArray(insert(this.returns.scalar(), a, item, false)?);
        generic ["||", "array_prepend"] (item: Item, a: Option<Items>) -> CompatibleArray<Array>, Immutable (_, this) =
            CompatibleArray(insert(this.returns.scalar(), a, item, true)?);
        scalar ["||", "array_cat"] (a: Option<Items>, b: Option<Items>) -> Option<CompatibleArray<Array>> =
            match (a, b) {
                (Some(a), Some(b)) => Some(concatenate(&a, &b)?),
                (a, b) => a.or(b).map(|array| array.0.clone()),
            }.map(CompatibleArray);
        scalar ["@>"] (a: &Array, b: &Array) -> bool = b.values().iter().all(holds(a));
        scalar ["<@"] (a: &Array, b: &Array) -> bool = a.values().iter().all(holds(b));
        scalar ["&&"] (a: &Array, b: &Array) -> bool = a.values().iter().any(holds(b));
        scalar ["cardinality"] (a: &Array) -> i32 = a.values().len() as i32;
        scalar ["array_ndims"] (a: &Array) -> Option<i32> = Some(a.dimensions().len() as i32).filter(|&rank| rank > 0);
        scalar ["array_length"] (a: &Array, n: i32) -> Option<i32> = dimension(a, n).map(|found| found.length);
        scalar ["array_lower"] (a: &Array, n: i32) -> Option<i32> = dimension(a, n).map(|found| found.lower);
        scalar ["array_upper"] (a: &Array, n: i32) -> Option<i32> = dimension(a, n).map(Dimension::upper);
        scalar ["array_dims"] (a: &Array) -> Option<String> = {
            let bounds = a.dimensions().iter().map(|each| format!("[{}:{}]", each.lower, each.upper()));
            (!a.values().is_empty()).then(|| bounds.collect())
        };
        scalar ["array_position"] (a: Items, wanted: Item) -> Option<i32> = positions(&a, wanted)?.next();
        scalar ["array_position"] (a: Items, wanted: Item, start: Option<i32>) -> Option<i32> = {
            let start = start.ok_or_else(|| sql_error!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null"))?;
            positions(&a, wanted)?.find(|&position| position >= start)
        };
        scalar ["array_positions"] (a: Items, wanted: Item) -> List<i32> = List(positions(&a, wanted)?.collect());
        scalar ["array_remove"] (a: Items, unwanted: Item) -> CompatibleArray<Array> =
            CompatibleArray(remove(&a, &or_null(unwanted))?);
        scalar ["array_replace"] (a: Items, old: Item, new: Item) -> CompatibleArray<Array> = {
            let (old, new) = (or_null(old), or_null(new));
            CompatibleArray(a.map(a.element(), |value| Ok(if *value == old { &new } else { value }.clone()))?)
        };
        generic ["array_fill"] (value: Option<Element>, lengths: Option<Integers<&Array>>) -> Array, Immutable (_, this) =
            fill(this.returns.scalar(), value, &bounds(lengths)?, None)?;
        generic ["array_fill"] (value: Option<Element>, lengths: Option<Integers<&Array>>, lowers: Option<Integers<&Array>>) -> Array,
            Immutable (_, this) = fill(this.returns.scalar(), value, &bounds(lengths)?, Some(&bounds(lowers)?))?;
        scalar ["array_shuffle"] (a: &Array) -> Array, Volatile cx =
            rearrange(a, |slices| slices.shuffle(&mut generator(cx)))?;
        scalar ["array_sample"] (a: &Array, count: i32) -> Array, Volatile cx = sample(a, count, cx)?;
        scalar ["array_reverse"] (a: &Array) -> Array = rearrange(a, |slices| slices.reverse())?;
        scalar ["array_sort"] (a: &Array) -> Array = sort(a, KeyOrder::ASC)?;
        scalar ["array_sort"] (a: &Array, descending: bool) -> Array =
            sort(a, KeyOrder { descending, nulls_first: descending })?;
        scalar ["array_sort"] (a: &Array, descending: bool, nulls_first: bool) -> Array =
            sort(a, KeyOrder { descending, nulls_first })?;
        scalar ["width_bucket"] (x: Compatible<&Value>, bounds: Items) -> i32 = width_bucket(x.0, &bounds)?;
        scalar ["trim_array"] (a: &Array, count: i32) -> Array = trim(a, count)?;
        scalar ["array_to_string"] (a: &Array, separator: &str) -> String, Stable cx = join(a, separator, None, cx)?;
        scalar ["array_to_string"] (a: &Array, separator: &str, null: Option<&str>) -> String, Stable cx =
            join(a, separator, null, cx)?;
        scalar ["fixed subscript"] (name: Name<&str>, at: i32) -> Option<u8> =
            usize::try_from(at).ok().filter(|&at| at <= NAME_BYTES_MAX).map(|at| name.bytes().nth(at).unwrap_or(0));

        set ["unnest"] (a: &Array) -> Value = Vec::from(a.values()).into_iter().map(Ok);
        generic_set ["information_schema._pg_expandarray"] (a: &Array) -> Numbered, Immutable (_, this) = Vec::from(a.values()).into_iter().zip(1..)
            .map(move |(value, position)| Ok(Numbered(Record::new(this.returns, vec![value, Value::Int4(position)]))));
        set ["generate_subscripts"] (a: &Array, n: i32) -> i32 =
            dimension(a, n).into_iter().flat_map(|found| found.lower..=found.upper()).map(Ok);
        set ["generate_subscripts"] (a: &Array, n: i32, is_reversed: bool) -> i32 = {
            let place = move |found: Dimension, at| if is_reversed { found.upper() - at } else { found.lower + at };
            dimension(a, n).into_iter().flat_map(move |found| (0..found.length).map(move |at| Ok(place(found, at))))
        };
    }
}

/// An element with its position.
struct Numbered(Record);

impl Typed for Numbered {
    fn ty() -> Type {
        Type::record([("x", Type::AnyElement), ("n", Type::Int4)])
    }
}

impl Output for Numbered {
    fn into_value(self) -> Value {
        self.0.into()
    }
}

fn or_null(element: Item) -> Value {
    element.map_or(Value::Null, |element| element.0.clone())
}

fn dimension(array: &Array, number: i32) -> Option<Dimension> {
    array.dimensions().get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}

/// A test of whether the array holds a value. No array holds NULL.
fn holds(array: &Array) -> impl Fn(&Value) -> bool {
    let mut sorted: Vec<_> = array.values().iter().filter(|value| !value.is_null()).collect();
    sorted.sort_unstable();
    move |value| sorted.binary_search(&value).is_ok()
}

/// An array like `model`, with as many entries in its first dimension as `values` fill.
fn refill(model: &Array, values: Vec<Value>) -> SqlResult<Array> {
    let mut dimensions = model.dimensions().to_vec();
    let Some((first, inner)) = dimensions.split_first_mut() else { return Ok(Array::new(model.element(), values)) };
    first.length = values.len() as i32 / inner.iter().map(|dimension| dimension.length).product::<i32>();
    Array::with_dimensions(model.element(), dimensions, values)
}

fn insert(element: Type, array: Option<Items>, item: Item, is_first: bool) -> SqlResult<Array> {
    let Some(array) = array else { return Ok(Array::new(element, vec![or_null(item)])) };
    if array.dimensions().len() > 1 {
        return Err(sql_error!(DATA_EXCEPTION, "argument must be empty or one-dimensional array"));
    }
    let mut values = array.values().to_vec();
    values.insert(if is_first { 0 } else { values.len() }, or_null(item));
    refill(&array, values)
}

fn bounds(given: Option<Integers<&Array>>) -> SqlResult<Vec<i32>> {
    let null = |message| sql_error!(NULL_VALUE_NOT_ALLOWED, "{message}");
    let given = given.ok_or_else(|| null("dimension array or low bound array cannot be null"))?;
    if given.dimensions().len() > 1 {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"));
    }
    let bound = |value: &Value| value.as_i64().map(|bound| bound as i32);
    given.values().iter().map(bound).collect::<Option<_>>().ok_or_else(|| null("dimension values cannot be null"))
}

fn fill(element: Type, value: Option<Element>, lengths: &[i32], lowers: Option<&[i32]>) -> SqlResult<Array> {
    if lowers.is_some_and(|lowers| lowers.len() != lengths.len()) {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"));
    }
    let dimension = |(at, &length): (usize, &i32)| Dimension { lower: lowers.map_or(1, |lowers| lowers[at]), length };
    let dimensions: Vec<_> = lengths.iter().enumerate().map(dimension).collect();
    let count = Array::capacity(&dimensions)?;
    crate::text::check_length(count * size_of::<Value>())?;
    Array::with_dimensions(element, dimensions, vec![value.map_or(Value::Null, |value| value.0.clone()); count])
}

fn sample(array: &Array, count: i32, context: &Context) -> SqlResult<Array> {
    let length = dimension(array, 1).map_or(0, |first| first.length);
    if !(0..=length).contains(&count) {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "sample size must be between 0 and {length}"));
    }
    let chosen = rearrange(array, |slices| {
        slices.shuffle(&mut generator(context));
        slices.truncate(count as usize);
    })?;
    let mut dimensions = chosen.dimensions().to_vec();
    dimensions.iter_mut().take(1).for_each(|first| first.lower = 1);
    Array::with_dimensions(chosen.element(), dimensions, chosen.values().to_vec())
}

fn concatenate(a: &Array, b: &Array) -> SqlResult<Array> {
    let (outer, other) = if a.dimensions().len() >= b.dimensions().len() { (a, b) } else { (b, a) };
    let (inner, added) = (outer.dimensions().get(1..).unwrap_or_default(), other.dimensions());
    if !added.is_empty() && added != inner && added[1..] != *inner {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "cannot concatenate incompatible arrays"));
    }
    refill(outer, [a.values(), b.values()].concat())
}

fn expect_flat(array: &Array, action: &str) -> SqlResult<()> {
    if array.dimensions().len() > 1 {
        return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{action} multidimensional arrays is not supported"));
    }
    Ok(())
}

fn positions(array: &Array, wanted: Item) -> SqlResult<impl Iterator<Item = i32>> {
    expect_flat(array, "searching for elements in")?;
    let (lower, wanted) = (dimension(array, 1).map_or(1, |first| first.lower), or_null(wanted));
    Ok(array.values().iter().zip(lower..).filter(move |(value, _)| **value == wanted).map(|(_, position)| position))
}

fn remove(array: &Array, unwanted: &Value) -> SqlResult<Array> {
    expect_flat(array, "removing elements from")?;
    refill(array, array.values().iter().filter(|value| *value != unwanted).cloned().collect())
}

/// Changes the entries of the first dimension.
fn rearrange(array: &Array, change: impl FnOnce(&mut Vec<&[Value]>)) -> SqlResult<Array> {
    let width = dimension(array, 1).map_or(1, |first| array.values().len() / first.length as usize);
    let mut slices = array.values().chunks(width).collect();
    change(&mut slices);
    refill(array, slices.concat())
}

fn sort(array: &Array, order: KeyOrder) -> SqlResult<Array> {
    let compare = |a: &&[Value], b: &&[Value]| match (array.dimensions().len(), order.descending) {
        (1, _) => order.compare(&a[0], &b[0]),
        (_, false) => a.cmp(b),
        (_, true) => b.cmp(a),
    };
    rearrange(array, |slices| slices.sort_by(compare))
}

/// `bounds` must be sorted.
fn width_bucket(operand: &Value, bounds: &Array) -> SqlResult<i32> {
    if bounds.dimensions().len() > 1 {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "thresholds must be one-dimensional array"));
    }
    if bounds.values().iter().any(Value::is_null) {
        return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs"));
    }
    Ok(bounds.values().partition_point(|bound| bound <= operand) as i32)
}

fn trim(array: &Array, count: i32) -> SqlResult<Array> {
    let length = dimension(array, 1).map_or(0, |first| first.length);
    if !(0..=length).contains(&count) {
        return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "number of elements to trim must be between 0 and {length}"));
    }
    let kept = rearrange(array, |slices| slices.truncate((length - count) as usize))?;
    let dimensions = kept.dimensions().iter().map(|&dimension| Dimension { lower: 1, ..dimension }).collect();
    Array::with_dimensions(kept.element(), dimensions, kept.values().to_vec())
}

fn join(array: &Array, separator: &str, null: Option<&str>, context: &Context) -> SqlResult<String> {
    crate::text::check_length(array.values().len() * (separator.len() + null.map_or(0, str::len)))?;
    let text =
        |value: &Value| if value.is_null() { null.map(String::from) } else { Some(value.to_text(&context.style)) };
    Ok(array.values().iter().filter_map(text).collect::<Vec<_>>().join(separator))
}
