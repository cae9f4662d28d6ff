//! Functions of ranges and multiranges. Both are lists of spans, so most are written once for the two.

use weft_types::{Edge, RANGE_TYPES, Ranges, Side, Span, SqlResult, Type, Value, sql_error};

use crate::CastContext::Explicit;
use crate::declare::{AnyMultirange, AnyRange, Element, Rest};
use crate::registry::Declarations;
use crate::{Function, Syntax};

macro_rules! of_one {
    ($all:ident; $($kind:ident)*) => {$(declare! { $all;
        scalar ["lower"] (a: $kind<&Ranges>) -> Option<Value> = a.hull().and_then(|hull| hull.start.bound().cloned());
        scalar ["upper"] (a: $kind<&Ranges>) -> Option<Value> = a.hull().and_then(|hull| hull.end.bound().cloned());
        scalar ["isempty"] (a: $kind<&Ranges>) -> bool = a.spans().is_empty();
        scalar ["lower_inc"] (a: $kind<&Ranges>) -> bool = a.hull().is_some_and(|hull| hull.start.side() == Some(Side::Before));
        scalar ["upper_inc"] (a: $kind<&Ranges>) -> bool = a.hull().is_some_and(|hull| hull.end.side() == Some(Side::After));
        scalar ["lower_inf"] (a: $kind<&Ranges>) -> bool = a.hull().is_some_and(|hull| hull.start == Edge::First);
        scalar ["upper_inf"] (a: $kind<&Ranges>) -> bool = a.hull().is_some_and(|hull| hull.end == Edge::Last);
        scalar ["@>", "range_contains_elem"] (a: $kind<&Ranges>, value: Element) -> bool =
            a.spans().iter().any(|span| span.contains(value.0));
        scalar ["<@", "elem_contained_by_range"] (value: Element, a: $kind<&Ranges>) -> bool =
            a.spans().iter().any(|span| span.contains(value.0));
        scalar ["*", "range_intersect"] (a: $kind<&Ranges>, b: $kind<&Ranges>) -> $kind<Ranges> =
            $kind(intersection(&a, &b));
        scalar ["+", "range_union"] (a: $kind<&Ranges>, b: $kind<&Ranges>) -> $kind<Ranges> =
            $kind(contiguous(Ranges::new(a.ty(), [a.spans(), b.spans()].concat()), "union")?);
        scalar ["-", "range_minus"] (a: $kind<&Ranges>, b: $kind<&Ranges>) -> $kind<Ranges> =
            $kind(contiguous(intersection(&a, &complement(&b)), "difference")?);
    })*};
}

macro_rules! of_two {
    ($all:ident; $($a:ident $b:ident,)*) => {$(declare! { $all;
        scalar ["@>", "range_contains"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            intersection(&b, &a).spans() == b.spans();
        scalar ["<@", "range_contained_by"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            intersection(&a, &b).spans() == a.spans();
        scalar ["&&", "range_overlaps"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            !intersection(&a, &b).spans().is_empty();
        scalar ["<<", "range_before"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            by_hulls(&a, &b, |a, b| a.end <= b.start);
        scalar [">>", "range_after"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            by_hulls(&a, &b, |a, b| a.start >= b.end);
        scalar ["&<", "range_overleft"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            by_hulls(&a, &b, |a, b| a.end <= b.end);
        scalar ["&>", "range_overright"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            by_hulls(&a, &b, |a, b| a.start >= b.start);
        scalar ["-|-", "range_adjacent"] (a: $a<&Ranges>, b: $b<&Ranges>) -> bool =
            by_hulls(&a, &b, |a, b| a.end == b.start || b.end == a.start);
    })*};
}

pub(crate) fn declare(all: &mut Declarations) {
    of_one!(all; AnyRange AnyMultirange);
    of_two!(all; AnyRange AnyRange, AnyRange AnyMultirange, AnyMultirange AnyRange, AnyMultirange AnyMultirange,);
    declare! { all;
        scalar ["range_merge"] (a: AnyRange<&Ranges>, b: AnyRange<&Ranges>) -> AnyRange<Ranges> =
            AnyRange(Ranges::new(a.ty(), Ranges::new(a.ty(), [a.spans(), b.spans()].concat()).hull()));
        generic ["range_merge"] (a: AnyMultirange<&Ranges>) -> AnyRange<Ranges>, Immutable (_, this) =
            AnyRange(Ranges::new(this.returns, a.hull()));
        generic ["multirange"] (a: AnyRange<&Ranges>) -> AnyMultirange<Ranges>, Immutable (_, this) =
            AnyMultirange(Ranges::new(this.returns, a.spans().to_vec()));
        generic_set ["unnest"] (a: AnyMultirange<&Ranges>) -> AnyRange<Ranges>, Immutable (_, this) =
            Vec::from(a.spans()).into_iter().map(move |span| Ok(AnyRange(Ranges::new(this.returns, [span]))));
    }
    for (range, _, multirange) in RANGE_TYPES {
        for ty in [range, multirange] {
            constructors_of(ty).into_iter().for_each(|function| all.add(&[ty.name().into()], function));
        }
        all.add(&[Explicit.into()], constructors_of(multirange).swap_remove(1));
    }
}

/// The functions that bear the name of a range or multirange type.
fn constructors_of(ty: Type) -> Vec<Function> {
    let bounded =
        function!(generic (args: Rest) -> Value, Immutable (_, this) = construct(this.returns, args.0)?.into());
    let joined = function!(generic (args: Rest) -> Value, Immutable (_, this) = join(this.returns, args.0)?);
    let make = |model: &Function, args: &[Type], is_variadic| Function { is_variadic, ..model.at_types(args, ty) };
    match (ty.subtype(), ty.range().and_then(|range| Some((range, range.array()?)))) {
        (Some(bound), _) => {
            vec![make(&bounded, &[bound, bound], false), make(&bounded, &[bound, bound, Type::Text], false)]
        }
        (_, Some((range, ranges))) => {
            vec![make(&joined, &[], false), make(&joined, &[range], false), make(&joined, &[ranges], true)]
        }
        _ => Vec::new(),
    }
}

/// The constructors of a user's range or multirange type, which a call of the type's name may mean.
pub fn range_constructors(ty: Type) -> Vec<&'static Function> {
    let intern = |function: Function| {
        let make = || Function { name: ty.name(), syntax: Syntax::Call, ..function.clone() };
        crate::instance::intern(crate::instance::Recipe::Constructor, &function.args, ty, make)
    };
    constructors_of(ty).into_iter().map(intern).collect()
}

fn construct(ty: Type, args: &[Value]) -> SqlResult<Ranges> {
    let flags = match args.get(2).map_or(Some("[)"), Value::as_str) {
        Some(flags @ ("[]" | "[)" | "(]" | "()")) => flags,
        Some(_) => {
            return Err(sql_error!(SYNTAX_ERROR, "invalid range bound flags")
                .hint("Valid values are \"[]\", \"[)\", \"(]\", and \"()\"."));
        }
        None => return Err(sql_error!(DATA_EXCEPTION, "range constructor flags argument must not be null")),
    };
    let bound = |at: usize| args.get(at).cloned().unwrap_or_default();
    Ranges::between(ty, Edge::lower(bound(0), flags.starts_with('[')), Edge::upper(bound(1), flags.ends_with(']')))
}

fn join(ty: Type, args: &[Value]) -> SqlResult<Value> {
    let ranges = match args {
        [Value::Null] => return Ok(Value::Null),
        [Value::Array(array)] if array.dimensions().len() > 1 => {
            return Err(sql_error!(
                CARDINALITY_VIOLATION,
                "multiranges cannot be constructed from multidimensional arrays"
            ));
        }
        [Value::Array(array)] => array.values(),
        _ => args,
    };
    let spans = |range: &Value| match range {
        Value::Ranges(range) => Ok(range.spans().to_vec()),
        _ => Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "multirange values cannot contain null members")),
    };
    Ok(Ranges::new(ty, ranges.iter().map(spans).collect::<SqlResult<Vec<_>>>()?.concat()).into())
}

fn by_hulls(a: &Ranges, b: &Ranges, test: fn(&Span, &Span) -> bool) -> bool {
    a.hull().zip(b.hull()).is_some_and(|(a, b)| test(&a, &b))
}

pub(crate) fn intersection(a: &Ranges, b: &Ranges) -> Ranges {
    let overlapping = |span: &Span| {
        let others = b.spans()[b.spans().partition_point(|other| other.end <= span.start)..].iter();
        others.map_while(|other| span.intersection(other)).collect::<Vec<_>>()
    };
    Ranges::new(a.ty(), a.spans().iter().flat_map(overlapping))
}

fn complement(ranges: &Ranges) -> Ranges {
    let starts = [Edge::First].into_iter().chain(ranges.spans().iter().map(|span| span.end.clone()));
    let ends = ranges.spans().iter().map(|span| span.start.clone()).chain([Edge::Last]);
    Ranges::new(
        ranges.ty(),
        starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| Span { start, end }),
    )
}

/// A range, unlike a multirange, cannot have a gap.
fn contiguous(result: Ranges, operation: &str) -> SqlResult<Ranges> {
    if result.spans().len() > 1 && result.ty().range().is_none() {
        return Err(sql_error!(DATA_EXCEPTION, "result of range {operation} would not be contiguous"));
    }
    Ok(result)
}
