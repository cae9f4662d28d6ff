//! The table syntax, and the Rust types that stand for SQL types in it.

use weft_types::{
    Array, Date, Interval, Numeric, SqlError, SqlResult, Text, Time, TimeTz, Timestamp, TimestampTz, Type, Value,
};

/// Declares functions, one to a line:
///
/// ```text
/// kind [names] (arguments) -> result = body;
/// kind [names] (arguments) -> result, Volatility context = body;
/// ```
///
/// A `scalar` runs on batches value by value; a `vector` gets a loop compiled for its types; the body of a `set` is an
/// iterator of results. A name is a function's, an operator's, or the context of a cast. A body may use `?`, and is not
/// run for a NULL argument unless its type is an `Option`.
macro_rules! declare {
    ($all:ident; $(
        $kind:ident [$($name:expr),+] $args:tt -> $result:ty $(, $volatility:ident $context:tt)? = $body:expr;
    )*) => {$(
        $all.add(&[$($name.into()),+], function!($kind $args -> $result $(, $volatility $context)? = $body));
    )*};
    (@function $kind:ident ($($arg:ident: $ty:ty),*) $result:ty, $body:expr,
        $volatility:ident $context:tt, $($default:tt)*) => {
        $crate::Function {
            is_variadic: false $(|| <$ty as $crate::declare::Argument>::IS_VARIADIC)*,
            is_strict: true $(&& <$ty as $crate::declare::Argument>::IS_STRICT)*,
            volatility: $crate::Volatility::$volatility,
            kernel: declare!(@kernel $kind ($($arg: $ty),*) $result, $body, $context),
            ..$crate::Function::new(
                &[$(<$ty as $crate::declare::Typed>::ty()),*],
                <$result as $crate::declare::Typed>::ty(),
                declare!(@body $kind ($($arg: $ty),*) $result, $body, $context),
            )
        }
    };
    (@body set ($($arg:ident: $ty:ty),*) $result:ty, $body:expr, $context:tt) => {
        $crate::Body::Set(|_args, $context| {
            declare!(@read _args, Box::new(std::iter::empty()), $($arg: $ty),*);
            let convert = |item: weft_types::SqlResult<$result>| item.map($crate::declare::Output::into_value);
            Ok(Box::new($body.map(convert)))
        })
    };
    (@body $kind:ident ($($arg:ident: $ty:ty),*) $result:ty, $body:expr, $context:tt) => {
        $crate::Body::Scalar(|_args, $context| {
            declare!(@read _args, weft_types::Value::Null, $($arg: $ty),*);
            let result: $result = $body;
            Ok($crate::declare::Output::into_value(result))
        })
    };
    (@read $args:ident, $null:expr, $($arg:ident: $ty:ty),*) => {
        let mut _rest = $args;
        $(let Some($arg) = <$ty as $crate::declare::Argument>::take(&mut _rest) else {
            $crate::declare::expect_null($args)?;
            return Ok($null);
        };)*
    };
    (@kernel vector ($($arg:ident: $ty:ty),*) $result:ty, $body:expr, $context:tt) => {
        Some(|operands, rows, $context| {
            let mut rest = operands.iter();
            $(let $arg = $crate::batch::Lanes::<$ty>::new(rest.next())?;)*
            <$result as $crate::batch::Collect>::collect(rows, $crate::batch::nulls(operands, rows), |row| {
                $(let $arg = $arg.get(row)?;)*
                let result: $result = $body;
                Ok(result)
            })
        })
    };
    (@kernel $($other:tt)*) => { None };
}

/// One line of a `declare!` table, as a function that has yet to be named.
macro_rules! function {
    ($kind:ident $args:tt -> $result:ty $(, $volatility:ident $context:tt)? = $body:expr) => {
        declare!(@function $kind $args $result, $body, $($volatility $context,)? Immutable _,)
    };
}

/// Lists a generic function's instances for each index into [`Type::SCALARS`].
macro_rules! per_type {
    ($function:ident) => {
        per_type!($function; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28)
    };
    ($function:ident; $($index:literal)*) => {{
        let instances: [_; weft_types::Type::SCALARS.len()] = [$($function::<$index>),*];
        weft_types::Type::SCALARS.iter().copied().zip(instances)
    }};
}

/// Tells a NULL argument from one of the wrong type.
pub(crate) fn expect_null(args: &[Value]) -> SqlResult<()> {
    if args.iter().any(Value::is_null) { Ok(()) } else { Err(wrong_arguments()) }
}

#[cold]
pub(crate) fn wrong_arguments() -> SqlError {
    SqlError::internal("a function was called with arguments of the wrong types")
}

pub(crate) trait Typed {
    fn ty() -> Type;
}

pub(crate) trait Argument<'a>: Sized {
    const IS_STRICT: bool = true;
    const IS_VARIADIC: bool = false;

    /// Takes the next argument, unless it is NULL.
    fn take(args: &mut &'a [Value]) -> Option<Self>;
}

pub(crate) trait Output {
    fn into_value(self) -> Value;
}

/// A `char(n)` argument with its padding.
pub(crate) struct Padded<'a>(pub &'a Text);
pub(crate) struct Name<T>(pub T);
#[derive(Clone, Copy)]
pub(crate) struct Uuid(pub [u8; 16]);
/// An argument of the type of an array argument's elements.
pub(crate) struct Element<'a>(pub &'a Value);
/// All remaining arguments, which may be NULL.
pub(crate) struct Rest<'a>(pub &'a [Value]);
/// A result that is an array of one dimension.
pub(crate) struct List<T>(pub Vec<T>);

macro_rules! typed {
    ($($rust:ty => $sql:ident,)*) => {$(
        impl Typed for $rust {
            fn ty() -> Type {
                Type::$sql
            }
        }
    )*};
}

typed! {
    bool => Bool, i16 => Int2, i32 => Int4, i64 => Int8, f32 => Float4, f64 => Float8, Numeric => Numeric,
    u8 => Char, u32 => Oid, Uuid => Uuid, &str => Text, String => Text, Padded<'_> => Bpchar,
    &[u8] => Bytea, Vec<u8> => Bytea, Date => Date, Time => Time, TimeTz => TimeTz, Timestamp => Timestamp,
    TimestampTz => TimestampTz, Interval => Interval, &Value => Any, Rest<'_> => Any,
    &Array => AnyArray, Array => AnyArray, Element<'_> => AnyElement, Value => AnyElement,
}

impl<T> Typed for Name<T> {
    fn ty() -> Type {
        Type::Name
    }
}

impl<T: Typed> Typed for Option<T> {
    fn ty() -> Type {
        T::ty()
    }
}

impl<T: Typed> Typed for List<T> {
    fn ty() -> Type {
        T::ty().array().expect("the type has an array")
    }
}

macro_rules! arguments {
    ($a:lifetime; $($rust:ty: $pattern:pat => $value:expr,)*) => {$(
        impl<$a> Argument<$a> for $rust {
            #[inline]
            fn take(args: &mut &$a [Value]) -> Option<Self> {
                match args.split_off_first() {
                    Some(Value::Null) => None,
                    Some($pattern) => Some($value),
                    _ => None,
                }
            }
        }
    )*};
}

arguments! { 'a;
    bool: Value::Bool(value) => *value,
    i16: Value::Int2(value) => *value,
    i32: Value::Int4(value) => *value,
    i64: Value::Int8(value) => *value,
    f32: Value::Float4(value) => *value,
    f64: Value::Float8(value) => *value,
    Numeric: Value::Numeric(value) => value.clone(),
    u8: Value::Char(value) => *value,
    u32: Value::Oid(value) | Value::Reg(value, _) => *value,
    Uuid: Value::Uuid(value) => Uuid(*value),
    &'a str: Value::Text(value) | Value::Bpchar(value) => value.as_str(),
    Padded<'a>: Value::Bpchar(value) => Padded(value),
    &'a [u8]: Value::Bytea(value) => &**value,
    Date: Value::Date(value) => *value,
    Time: Value::Time(value) => *value,
    TimeTz: Value::TimeTz(value) => *value,
    Timestamp: Value::Timestamp(value) => *value,
    TimestampTz: Value::TimestampTz(value) => *value,
    Interval: Value::Interval(value) => *value,
    &'a Array: Value::Array(value) => &**value,
    &'a Value: value => value,
    Element<'a>: value => Element(value),
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    const IS_STRICT: bool = false;

    fn take(args: &mut &'a [Value]) -> Option<Self> {
        let is_null = args.first()?.is_null();
        Some(T::take(args)).filter(|value| is_null || value.is_some())
    }
}

impl<'a> Argument<'a> for Rest<'a> {
    const IS_STRICT: bool = false;
    const IS_VARIADIC: bool = true;

    fn take(args: &mut &'a [Value]) -> Option<Self> {
        Some(Rest(std::mem::take(args)))
    }
}

macro_rules! outputs {
    ($($rust:ty),*; $($wrapper:ty => $wrap:expr,)*) => {
        outputs!($($rust => Value::from,)* $($wrapper => $wrap,)*);
    };
    ($($rust:ty => $wrap:expr,)*) => {$(
        impl Output for $rust {
            #[inline]
            fn into_value(self) -> Value {
                let wrap: fn(Self) -> Value = $wrap;
                wrap(self)
            }
        }
    )*};
}

outputs! {
    bool, i16, i32, i64, f32, f64, Numeric, &str, String, &[u8], Vec<u8>, Date, Time, TimeTz, Timestamp, TimestampTz,
    Interval, Array, Value;
    u8 => Value::Char,
    u32 => Value::Oid,
    Uuid => |uuid| Value::Uuid(uuid.0),
}

impl<T: Output> Output for Name<T> {
    fn into_value(self) -> Value {
        self.0.into_value()
    }
}

impl<T: Output> Output for Option<T> {
    fn into_value(self) -> Value {
        self.map_or(Value::Null, T::into_value)
    }
}

impl<T: Output + Typed> Output for List<T> {
    fn into_value(self) -> Value {
        Array::new(T::ty(), self.0.into_iter().map(T::into_value).collect()).into()
    }
}
