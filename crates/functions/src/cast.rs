//! Finds the cast between two types. Those that no table declares are derived: through text, into a domain, and member
//! by member for arrays and records.

use weft_types::{
    Category, Encoding, Field, NO_TYPMOD, Network, Record, RegKind, SqlError, SqlResult, Type, Value, sql_error,
};

use self::CastContext::{Assignment, Explicit, Implicit};
use crate::declare::{Padded, expect_null, wrong_arguments};
use crate::instance::{Recipe, intern, scalar_body};
use crate::registry::{Declarations, Name, declared_cast};
use crate::{Body, Context, Function, Syntax, Volatility};

/// Bounds the recursion over a record, which a recursive query could otherwise nest without end.
const RECORD_HEIGHT_MAX: usize = 100;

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
        Value::Encoded(Encoding::Inet, bytes) => Network::from_bytes(bytes).to_text(true),
        _ => value.to_text(&context.style),
    }
}

enum Route {
    Declared(Option<&'static Function>),
    ThroughText,
    IntoDomain,
    ByElement,
    ByField,
    ToMultirange,
    /// From a named row type to `record`.
    Anonymous,
}

fn route(from: Type, to: Type) -> Option<(CastContext, Route)> {
    if from == to {
        return Some((Implicit, Route::Declared(None)));
    }
    if to.is_domain() {
        return Some((route(from, to.base())?.0, Route::IntoDomain));
    }
    if from.is_domain() {
        return route(from.base(), to);
    }
    if let Some(Cast { context, function }) = declared_cast(from, to) {
        return Some((context, Route::Declared(function)));
    }
    match (from.element(), to) {
        _ if to.range() == Some(from) => Some((Explicit, Route::ToMultirange)),
        (Some(from), Type::Array(to)) => Some((route(from, to.ty())?.0, Route::ByElement)),
        (_, Type::Record) if from.is_record() => Some((Implicit, Route::Anonymous)),
        _ if from == Type::Record && to.is_record() => Some((Implicit, Route::ByField)),
        _ if let Some((given, wanted)) = from.fields().zip(to.fields()) => {
            let is_possible = given.len() == wanted.len() && [from, to].iter().any(|ty| ty.oid() == Type::Record.oid());
            let mut pairs = given.iter().zip(wanted);
            let context = pairs.try_fold(Implicit, |most, (from, to)| Some(most.max(route(from.ty, to.ty)?.0)));
            Some((context.filter(|_| is_possible)?, Route::ByField))
        }
        _ => Some((text_cast_context(from, to)?, Route::ThroughText)),
    }
}

/// Every type converts to a string type by assignment and from one explicitly; some pairs more readily.
fn text_cast_context(from: Type, to: Type) -> Option<CastContext> {
    Some(match (from, to) {
        (Type::Unknown, _) | (Type::Char, Type::Text) => Implicit,
        (Type::Citext, Type::Text | Type::Varchar) => Implicit,
        (_, Type::Citext) => Assignment,
        (Type::Text | Type::Varchar, Type::RegClass) => Implicit,
        (Type::Text | Type::Varchar | Type::Bpchar, _) if to.category() == Category::String => Implicit,
        (Type::Text | Type::Varchar | Type::Bpchar, Type::Char) => Assignment,
        _ if to.category() == Category::String => Assignment,
        _ if from.category() == Category::String => Explicit,
        _ => return None,
    })
}

/// Whether there is a cast that `context` allows.
pub fn can_coerce(from: Type, to: Type, context: CastContext) -> bool {
    to == Type::Any || route(from, to).is_some_and(|(needed, _)| needed <= context)
}

/// The cast as an assignment makes it, whatever its context.
pub fn cast(from: Type, to: Type) -> Option<Cast> {
    derive(from, to, false)
}

/// The cast, if `context` allows it. An explicit one also cuts a string to the length of a domain or a field.
pub fn cast_in(from: Type, to: Type, context: CastContext) -> Option<Cast> {
    derive(from, to, context == Explicit).filter(|cast| cast.context <= context)
}

fn derive(from: Type, to: Type, is_explicit: bool) -> Option<Cast> {
    let (context, route) = route(from, to)?;
    if let Route::Declared(function) = route {
        return Some(Cast { context, function });
    }
    let function = intern(Recipe::Cast { is_explicit }, &[from], to, || {
        let has_styled_output =
            from.contains(|ty| matches!(ty, Type::Float4 | Type::Float8 | Type::Bytea | Type::Record));
        let is_stable = match route {
            Route::ThroughText => from.base().has_stable_input() || to.has_stable_input() || has_styled_output,
            Route::Anonymous | Route::ToMultirange => false,
            _ => from == Type::Record || from.has_stable_input() || to.has_stable_input(),
        };
        Function {
            name: to.name(),
            syntax: Syntax::Cast,
            volatility: if is_stable { Volatility::Stable } else { Volatility::Immutable },
            is_strict: !to.is_domain(),
            ..Function::new(&[], to, derived_body(route, from.base(), to, is_explicit))
        }
    });
    Some(Cast { context, function: Some(function) })
}

fn apply(cast: Option<Cast>, value: &Value, context: &Context) -> SqlResult<Value> {
    match cast.ok_or_else(wrong_arguments)?.function {
        Some(function) => function.call(std::slice::from_ref(value), context),
        None => Ok(value.clone()),
    }
}

/// Converts a value whose type is known only at run time.
pub fn convert(value: &Value, from: Type, to: Type, allowed: CastContext, context: &Context) -> SqlResult<Value> {
    let cast =
        cast_in(from, to, allowed).ok_or_else(|| sql_error!(CANNOT_COERCE, "cannot cast type {from} to {to}"))?;
    apply(Some(cast), value, context)
}

fn unary(convert: impl Fn(&Value, &Context) -> SqlResult<Value> + Sync + 'static) -> Body {
    scalar_body(move |args, context| convert(args.first().ok_or_else(wrong_arguments)?, context))
}

fn derived_body(route: Route, from: Type, to: Type, is_explicit: bool) -> Body {
    match route {
        Route::IntoDomain => {
            let (cast, typmod) = (derive(from, to.base(), is_explicit), to.base_typmod(NO_TYPMOD));
            unary(move |value, context| {
                let value = apply(cast, value, context)?.coerce(to.base(), typmod, is_explicit)?;
                value.check_domain(to, &context.style).map(|()| value)
            })
        }
        Route::ToMultirange => unary(move |value, _| match value {
            Value::Ranges(range) => Ok(weft_types::Ranges::new(to, range.spans().to_vec()).into()),
            _ => Ok(Value::Null),
        }),
        Route::ByElement => {
            let cast = derive(from.scalar(), to.scalar(), is_explicit);
            unary(move |value, context| match value {
                Value::Array(array) => Ok(array.map(to.scalar(), |value| apply(cast, value, context))?.into()),
                _ => Ok(Value::Null),
            })
        }
        Route::ByField | Route::Anonymous => unary(move |value, context| match value {
            Value::Record(record) if to == Type::Record => anonymous(record),
            Value::Record(record) => reshape(record, to, is_explicit, context),
            _ => Ok(Value::Null),
        }),
        Route::ThroughText | Route::Declared(_) => unary(move |value, context| match value {
            Value::Null => Ok(Value::Null),
            Value::Text(text) => Value::parse(to, text, &context.style),
            Value::Bool(_) if to == Type::Name => Ok(value.to_string().into()),
            _ => Value::parse(to, &to_string(value, context), &context.style),
        }),
    }
}

/// The same fields, in a value that carries its shape wherever it is kept.
fn anonymous(record: &Record) -> SqlResult<Value> {
    fn height(value: &Value) -> usize {
        match value {
            Value::Record(record) => 1 + record.values().iter().map(height).max().unwrap_or(0),
            Value::Array(array) if array.element().is_record() => array.values().iter().map(height).max().unwrap_or(0),
            _ => 0,
        }
    }
    if record.values().iter().any(|value| height(value) >= RECORD_HEIGHT_MAX) {
        return Err(SqlError::too_deep());
    }
    let is_anonymous = record.ty().oid() == Type::Record.oid();
    let ty = if is_anonymous { record.ty() } else { Type::record_of(record.fields().into()) };
    Ok(Record::new(ty, record.values().into()).into())
}

fn reshape(record: &Record, to: Type, is_explicit: bool, context: &Context) -> SqlResult<Value> {
    let fields = to.fields().unwrap_or_default();
    if fields.len() != record.values().len() {
        let amount = if fields.len() < record.values().len() { "many" } else { "few" };
        let error = sql_error!(CANNOT_COERCE, "cannot cast type record to {to}");
        return Err(error.detail(format!("Input has too {amount} columns.")));
    }
    let allowed = if is_explicit { Explicit } else { Assignment };
    let member = |((value, from), to): ((&Value, &Field), &Field)| {
        convert(value, from.ty, to.ty, allowed, context)?.coerce(to.ty, to.typmod, is_explicit)
    };
    let values = record.values().iter().zip(record.fields()).zip(fields).map(member).collect::<SqlResult<_>>()?;
    Ok(Record::new(to, values).into())
}

/// The function of a value, a modifier and whether the cast is explicit that fits the value to the modifier.
pub fn typmod_coercion(ty: Type) -> Option<&'static Function> {
    let fit = move |args: &[Value], _: &Context| match args {
        [value, Value::Int4(typmod), Value::Bool(explicit)] => value.clone().coerce(ty.scalar(), *typmod, *explicit),
        _ => expect_null(args).map(|()| Value::Null),
    };
    let make = || Function { name: ty.name(), syntax: Syntax::Typmod, ..Function::new(&[], ty, scalar_body(fit)) };
    ty.has_typmod().then(|| intern(Recipe::Typmod, &[ty, Type::Int4, Type::Bool], ty, make))
}

pub(crate) fn declare(all: &mut Declarations) {
    let unchanged = Body::Scalar(&|args, _| args.first().cloned().ok_or_else(wrong_arguments));
    for (from, to, context) in [
        (Type::Text, Type::Varchar, Implicit),
        (Type::Varchar, Type::Text, Implicit),
        (Type::Name, Type::Text, Implicit),
        (Type::Name, Type::Varchar, Assignment),
        (Type::PgNodeTree, Type::Text, Implicit),
        (Type::Unknown, Type::Text, Implicit),
        (Type::Unknown, Type::Varchar, Implicit),
    ] {
        all.add(&[Name::Relabel(context)], Function::new(&[from], to, unchanged));
    }
    for kind in RegKind::ALL {
        let to_reg = function!(generic (number: &Value) -> Value, Immutable (_, this) = {
            let oid = match *number {
                Value::Int8(number) => number.try_into().map_err(|_| Type::Oid.out_of_range())?,
                _ => number.as_oid().unwrap_or(number.as_i64().unwrap_or_default() as u32),
            };
            this.returns.reg_kind().map_or(Value::Null, |kind| Value::Reg(kind, oid))
        });
        let twin = match kind {
            RegKind::Proc => Some(Type::RegProcedure),
            RegKind::Procedure => Some(Type::RegProc),
            RegKind::Oper => Some(Type::RegOperator),
            RegKind::Operator => Some(Type::RegOper),
            _ => None,
        };
        for from in [Type::Oid, Type::Int2, Type::Int4, Type::Int8].into_iter().chain(twin) {
            all.add(&[Implicit.into()], to_reg.at_types(&[from], kind.ty()));
        }
    }
    for from in RegKind::ALL.map(RegKind::ty).into_iter().chain([Type::Oid]) {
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
