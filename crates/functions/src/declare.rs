//! The table syntax, and the Rust types that stand for SQL types in it.

pub use crate::registry::Declarations;
use weft_types::{
    Array, Date, Encoding, Interval, Network, Numeric, Point, Ranges, SqlError, SqlResult, Text, Time, TimeTz,
    Timestamp, TimestampTz, Type, Value,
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
/// run for a NULL argument unless its type is an `Option`. A `generic` or `generic_set` is made anew for the types of
/// each call: in place of the context it gets a pair of that and the [`Instance`](crate::instance::Instance).
#[macro_export]
macro_rules! declare {
    ($all:expr; $(
        $kind:ident [$($name:expr),+] $args:tt -> $result:ty $(, $volatility:ident $context:tt)? = $body:expr;
    )*) => {$(
        $all.add(&[$($name.into()),+], $crate::function!($kind $args -> $result $(, $volatility $context)? = $body));
    )*};
    (@function $kind:ident ($($arg:ident: $ty:ty),*) $result:ty, $body:expr,
        $volatility:ident $context:tt, $($default:tt)*) => {
        $crate::declare!(@new $kind
            &[$(<$ty as $crate::declare::Typed>::ty()),*],
            <$result as $crate::declare::Typed>::ty(),
            $crate::declare!(@body $kind ($($arg: $ty),*) $result, $body, $context)
        )
        .behaving(
            false $(|| <$ty as $crate::declare::Argument>::IS_VARIADIC)*,
            true $(&& <$ty as $crate::declare::Argument>::IS_STRICT)*,
            $crate::Volatility::$volatility,
            $crate::declare!(@kernel $kind ($($arg: $ty),*) $result, $body, $context),
        )
    };
    (@new generic $($parts:expr),*) => { $crate::Function::generic($($parts),*) };
    (@new generic_set $($parts:expr),*) => { $crate::Function::generic($($parts),*) };
    (@new $kind:ident $($parts:expr),*) => { $crate::Function::new($($parts),*) };
    (@body set $args:tt $result:ty, $body:expr, $context:tt) => {
        $crate::Body::Set(&|_args, $context| $crate::declare!(@items _args $args $result, $body))
    };
    (@body generic_set $args:tt $result:ty, $body:expr, $context:tt) => {
        |instance| $crate::Body::Set(Box::leak(Box::new(move |_args: &[weft_types::Value], context: &$crate::Context| {
            let $context = (context, instance);
            $crate::declare!(@items _args $args $result, $body)
        })))
    };
    (@body generic $args:tt $result:ty, $body:expr, $context:tt) => {
        |instance| $crate::instance::scalar_body(move |_args, context| {
            let $context = (context, instance);
            $crate::declare!(@value _args $args $result, $body)
        })
    };
    (@body $kind:ident $args:tt $result:ty, $body:expr, $context:tt) => {
        $crate::Body::Scalar(&|_args, $context| $crate::declare!(@value _args $args $result, $body))
    };
    (@items $args:ident ($($arg:ident: $ty:ty),*) $result:ty, $body:expr) => {{
        $crate::declare!(@read $args, Box::new(std::iter::empty()) as $crate::Items, $($arg: $ty),*);
        let convert = |item: weft_types::SqlResult<$result>| item.map($crate::declare::Output::into_value);
        Ok(Box::new($body.map(convert)) as $crate::Items)
    }};
    (@value $args:ident ($($arg:ident: $ty:ty),*) $result:ty, $body:expr) => {{
        $crate::declare!(@read $args, weft_types::Value::Null, $($arg: $ty),*);
        let result: $result = $body;
        Ok($crate::declare::Output::into_value(result))
    }};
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
#[macro_export]
macro_rules! function {
    ($kind:ident $args:tt -> $result:ty $(, $volatility:ident $context:tt)? = $body:expr) => {
        $crate::declare!(@function $kind $args $result, $body, $($volatility $context,)? Immutable _,)
    };
}

/// Defines a struct that a function returns as a record, with a column for each field.
#[macro_export]
macro_rules! columns {
    ($name:ident { $($field:ident: $ty:ty),* $(,)? }) => {
        struct $name {
            $($field: $ty,)*
        }

        impl $crate::declare::Typed for $name {
            fn ty() -> weft_types::Type {
                static SHAPE: std::sync::LazyLock<weft_types::Type> = std::sync::LazyLock::new(|| {
                    weft_types::Type::record([$((stringify!($field).trim_start_matches("r#"), <$ty as $crate::declare::Typed>::ty())),*])
                });
                *SHAPE
            }
        }

        impl $crate::declare::Output for $name {
            fn into_value(self) -> weft_types::Value {
                let values = vec![$($crate::declare::Output::into_value(self.$field)),*];
                weft_types::Record::new(<$name as $crate::declare::Typed>::ty(), values).into()
            }
        }
    };
}

/// Tells a NULL argument from one of the wrong type.
pub fn expect_null(args: &[Value]) -> SqlResult<()> {
    if args.iter().any(Value::is_null) { Ok(()) } else { Err(wrong_arguments()) }
}

#[cold]
pub fn wrong_arguments() -> SqlError {
    SqlError::internal("a function was called with arguments of the wrong types")
}

pub trait Typed {
    fn ty() -> Type;
}

pub trait Argument<'a>: Sized {
    const IS_STRICT: bool = true;
    const IS_VARIADIC: bool = false;

    /// Takes the next argument, unless it is NULL.
    fn take(args: &mut &'a [Value]) -> Option<Self>;
}

pub trait Output {
    fn into_value(self) -> Value;
}

/// A `char(n)` argument with its padding.
pub struct Padded<'a>(pub &'a Text);
#[derive(Clone, Copy)]
pub struct Uuid(pub [u8; 16]);
/// An argument of the type of an array argument's elements.
pub struct Element<'a>(pub &'a Value);
#[derive(Clone, Copy)]
pub struct Money(pub i64);
/// The bytes of a [`Value::Encoded`].
pub struct Encoded<'a>(pub &'a [u8]);
/// All remaining arguments, which may be NULL.
pub struct Rest<'a>(pub &'a [Value]);
/// An array of one dimension.
pub struct List<T>(pub Vec<T>);

impl std::ops::Deref for Encoded<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0
    }
}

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
    Money => Money, Network => Inet, Point => Point, () => Void,
    &Array => AnyArray, Array => AnyArray, Element<'_> => AnyElement, Value => AnyElement,
}

/// Wrappers that give a Rust type another SQL type than its own.
macro_rules! tags {
    ($($tag:ident => $sql:ident $(.$array:ident())?,)*) => {$(
        pub struct $tag<T>(pub T);

        impl<T> Typed for $tag<T> {
            fn ty() -> Type {
                Type::$sql $(.$array().expect("the type has an array"))?
            }
        }

        impl<'a, T: Argument<'a>> Argument<'a> for $tag<T> {
            const IS_STRICT: bool = T::IS_STRICT;

            fn take(args: &mut &'a [Value]) -> Option<Self> {
                T::take(args).map($tag)
            }
        }

        impl<T: Output> Output for $tag<T> {
            fn into_value(self) -> Value {
                self.0.into_value()
            }
        }

        impl<T> std::ops::Deref for $tag<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }
    )*};
}

tags! {
    Name => Name, NonArray => AnyNonArray, Compatible => AnyCompatible, CompatibleArray => AnyCompatibleArray,
    Bit => Bit, VarBit => VarBit, Integers => Int4.array(), Bigints => Int8.array(), Floats => Float8.array(), Texts => Text.array(), NodeTree => PgNodeTree, RegClass => RegClass, RegType => RegType, Vector => OidVector, AclItems => AclItem.array(), Inet => Inet,
    JsonPath => JsonPath, Citext => Citext, MacAddr => MacAddr, MacAddr8 => MacAddr8,
    Lsn => PgLsn,
    Xid => Xid,
    Xid8 => Xid8, AnyEnum => AnyEnum, AnyRange => AnyRange, AnyMultirange => AnyMultirange, Row => Record, Cidr => Cidr,
    Reals => Float4.array(),
    Chars => Char.array(),
    TsVector => TsVector,
    TsQuery => TsQuery,
    RegConfig => RegConfig,
    RegDictionary => RegDictionary,
    Dictionaries => RegDictionary.array(),
}

/// A last argument whose elements are written in its place.
pub struct Variadic<T>(pub T);

impl<T: Typed> Typed for Variadic<T> {
    fn ty() -> Type {
        T::ty()
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Variadic<T> {
    const IS_VARIADIC: bool = true;

    fn take(args: &mut &'a [Value]) -> Option<Self> {
        T::take(args).map(Variadic)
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
    u32: Value::Oid(value) | Value::Reg(_, value) => *value,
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
    Encoded<'a>: Value::Encoded(_, bytes) => Encoded(bytes),
    Money: Value::Money(cents) => Money(*cents),
    Network: Value::Encoded(_, bytes) => Network::from_bytes(bytes),
    Point: Value::Encoded(_, bytes) => Point::from_bytes(bytes),
    &'a Ranges: Value::Ranges(ranges) => &**ranges,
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
    Interval, Array, Point, Ranges, Value;
    () => |()| Value::Void,
    Money => |money| Value::Money(money.0),
    Network => |network| network.to_value(Encoding::Inet),
    u8 => Value::Char,
    u32 => Value::Oid,
    Uuid => |uuid| Value::Uuid(uuid.0),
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
