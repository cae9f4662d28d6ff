//! The casts that are not about one family of types: through text, between arrays, and those that change nothing.

use std::collections::HashSet;

use weft_types::{Category, SqlResult, Type, Value};

use self::CastContext::{Assignment, Explicit, Implicit};
use crate::declare::{Padded, expect_null, wrong_arguments};
use crate::registry::{Declarations, Name};
use crate::{Body, Context, Function, Host, RowFn, Volatility};

/// Where a cast may be applied. It is allowed in its own context and in every later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CastContext {
    Implicit,
    Assignment,
    Explicit,
}

#[derive(Clone, Copy, Debug)]
pub struct Cast {
    pub context: CastContext,
    /// `None` if the value stays as it is.
    pub function: Option<&'static Function>,
}

/// The string that a value is cast to: its text form, but a boolean is spelled out and padding is dropped.
pub(crate) fn to_string(value: &Value, context: &Context) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Bpchar(text) => text.unpadded().into(),
        _ => value.to_text(&context.style),
    }
}

fn through_text(to: Type, args: &[Value], context: &Context) -> SqlResult<Value> {
    match args {
        [Value::Null] => Ok(Value::Null),
        [Value::Text(text)] => Value::parse(to, text, &context.style),
        [Value::Bool(_)] if to == Type::Name => Ok(args[0].to_string().into()),
        [value] => Value::parse(to, &to_string(value, context), &context.style),
        _ => Err(wrong_arguments()),
    }
}

fn to_scalar<const TYPE: usize>(args: &[Value], context: &Context) -> SqlResult<Value> {
    through_text(Type::SCALARS[TYPE], args, context)
}

fn to_array<const TYPE: usize>(args: &[Value], context: &Context) -> SqlResult<Value> {
    cast_to_array(Type::SCALARS[TYPE], args, context)
}

fn cast_to_array(element: Type, args: &[Value], context: &Context) -> SqlResult<Value> {
    let [Value::Array(array)] = args else {
        return through_text(element.array().ok_or_else(wrong_arguments)?, args, context);
    };
    let function = crate::cast(array.element(), element).ok_or_else(wrong_arguments)?.function;
    let convert = |value: &Value| match function {
        Some(function) => function.call(std::slice::from_ref(value), context),
        None => Ok(value.clone()),
    };
    Ok(array.map(element, convert)?.into())
}

fn fit<const TYPE: usize>(args: &[Value], _: &Context) -> SqlResult<Value> {
    match args {
        [value, Value::Int4(typmod), Value::Bool(explicit)] => {
            value.clone().coerce(Type::SCALARS[TYPE], *typmod, *explicit)
        }
        _ => expect_null(args).map(|()| Value::Null),
    }
}

fn declare_identifiers(all: &mut Declarations) {
    let unchanged = Body::Scalar(|args, _| args.first().cloned().ok_or_else(wrong_arguments));
    for (from, to, context) in [
        (Type::Text, Type::Varchar, Implicit),
        (Type::Varchar, Type::Text, Implicit),
        (Type::Name, Type::Text, Implicit),
        (Type::Name, Type::Varchar, Assignment),
        (Type::Unknown, Type::Text, Implicit),
        (Type::Unknown, Type::Varchar, Implicit),
    ] {
        all.add(&[Name::Relabel(context)], Function::new(&[from], to, unchanged));
    }
    for from in [Type::Text, Type::Varchar, Type::Unknown, Type::Oid, Type::Int4, Type::Int8] {
        let function = Function::new(&[from], Type::RegClass, Body::Host(Host::ToRegClass));
        all.add(&[Implicit.into()], Function { volatility: Volatility::Stable, ..function });
    }
    for from in [Type::Oid, Type::RegClass] {
        let from_oid = |function: Function| Function { args: vec![from], ..function };
        all.add(&[Implicit.into()], from_oid(function!(scalar (oid: u32) -> u32 = oid)));
        all.add(&[Assignment.into()], from_oid(function!(scalar (oid: u32) -> i32 = oid as i32)));
        all.add(&[Assignment.into()], from_oid(function!(scalar (oid: u32) -> i64 = oid.into())));
    }
    declare! { all;
        scalar [Implicit] (value: i16) -> u32 = value as u32;
        scalar [Implicit] (value: i32) -> u32 = value as u32;
        scalar [Implicit] (value: i64) -> u32 = value.try_into().map_err(|_| Type::Oid.out_of_range())?;
        scalar [Explicit] (value: i32) -> bool = value != 0;
        scalar [Explicit] (value: bool) -> i32 = value.into();
        scalar [Explicit] (value: u8) -> i32 = value.cast_signed().into();
        scalar [Explicit] (value: i32) -> u8 = i8::try_from(value).map_err(|_| Type::Char.out_of_range())? as u8;
        scalar [Implicit] (text: Padded) -> &str = text.0.unpadded();
    }
}

/// Every type converts to a string type by assignment and from one explicitly; some pairs more readily.
fn text_cast_context(from: Type, to: Type) -> Option<CastContext> {
    Some(match (from, to) {
        (Type::Unknown, _) | (Type::Char, Type::Text) => Implicit,
        (Type::Text | Type::Varchar | Type::Bpchar, _) if to.category() == Category::String => Implicit,
        (Type::Text | Type::Varchar | Type::Bpchar, Type::Char) => Assignment,
        _ if to.category() == Category::String => Assignment,
        _ if from.category() == Category::String => Explicit,
        _ => return None,
    })
}

pub(crate) fn declare(all: &mut Declarations) {
    declare_identifiers(all);
    let scalars = per_type!(to_scalar).filter(|(ty, _)| ty.array().is_some() || *ty == Type::Void);
    let arrays = || per_type!(to_array).filter_map(|(ty, convert)| Some((ty.array()?, convert)));
    let targets: Vec<(Type, RowFn)> = scalars.map(|(ty, convert)| (ty, convert as RowFn)).chain(arrays()).collect();
    let declared: HashSet<_> = all.casts().map(|(_, cast)| (cast.args[0], cast.returns)).collect();
    for from in targets.iter().map(|&(ty, _)| ty).chain([Type::Unknown]) {
        for &(to, convert) in targets.iter().filter(|&&(to, _)| to != from && !declared.contains(&(from, to))) {
            let Some(context) = text_cast_context(from, to).filter(|_| to.scalar() != Type::RegClass) else { continue };
            let has_styled_output = matches!(from.scalar(), Type::Float4 | Type::Float8 | Type::Bytea);
            let is_stable = from.has_stable_input() || to.has_stable_input() || has_styled_output;
            let volatility = if is_stable { Volatility::Stable } else { Volatility::Immutable };
            all.add(&[context.into()], Function { volatility, ..Function::new(&[from], to, Body::Scalar(convert)) });
        }
    }
    let of_arrays = |(context, cast): (CastContext, &Function)| {
        let (from, to) = (cast.args[0].array()?, cast.returns.array()?);
        let (_, convert) = arrays().find(|&(ty, _)| ty == to && from != to && matches!(cast.body, Body::Scalar(_)))?;
        Some((context, Function { volatility: cast.volatility, ..Function::new(&[from], to, Body::Scalar(convert)) }))
    };
    for (context, function) in all.casts().filter_map(of_arrays).collect::<Vec<_>>() {
        all.add(&[context.into()], function);
    }
    for (scalar, fit) in per_type!(fit).filter(|(ty, _)| ty.has_typmod()) {
        for ty in [Some(scalar), scalar.array()].into_iter().flatten() {
            all.add(&[Name::Typmod], Function::new(&[ty, Type::Int4, Type::Bool], ty, Body::Scalar(fit)));
        }
    }
}
