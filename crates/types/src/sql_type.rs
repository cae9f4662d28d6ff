use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{SqlError, sql_error};

pub type Oid = u32;

/// The group within which types convert to one another when an overload is chosen: `pg_type.typcategory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    Array,
    Boolean,
    DateTime,
    Internal,
    Numeric,
    Pseudo,
    String,
    Timespan,
    Unknown,
    User,
}

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Element(Oid);

impl Element {
    pub fn ty(self) -> Type {
        Type::from_oid(self.0).expect("an element is a known type")
    }
}

struct Record {
    oid: Oid,
    /// 0 if the type has no array.
    array_oid: Oid,
    name: &'static str,
    sql_name: &'static str,
    length: i16,
    category: Category,
}

macro_rules! types {
    ($(
        $(#[$doc:meta])*
        $variant:ident: $oid:literal, $array:literal, $name:literal, $sql:literal, $length:literal, $category:ident;
    )*) => {
        /// A SQL type, without its modifier.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "Oid", try_from = "Oid")]
        #[non_exhaustive]
        pub enum Type {
            $($(#[$doc])* $variant,)*
            /// Of any number of dimensions. Made by [`Type::array`].
            Array(Element),
        }

        impl Type {
            /// Every type that is not an array.
            pub const SCALARS: &[Type] = &[$(Type::$variant),*];

            pub fn from_oid(oid: Oid) -> Option<Type> {
                match oid {
                    $($oid => Some(Type::$variant),)*
                    _ => Type::SCALARS.iter().filter_map(|ty| ty.array()).find(|array| array.oid() == oid),
                }
            }

            pub fn from_name(name: &str) -> Option<Type> {
                match name {
                    $($name => Some(Type::$variant),)*
                    _ => name.strip_prefix('_').filter(|name| !name.starts_with('_')).and_then(Type::from_name)?.array(),
                }
            }

            #[inline]
            fn record(self) -> &'static Record {
                match self {
                    $(Type::$variant => &Record {
                        oid: $oid,
                        array_oid: $array,
                        name: $name,
                        sql_name: $sql,
                        length: $length,
                        category: Category::$category,
                    },)*
                    Type::Array(element) => match element.0 {
                        $($oid => &Record {
                            oid: $array,
                            array_oid: 0,
                            name: concat!("_", $name),
                            sql_name: concat!($sql, "[]"),
                            length: -1,
                            category: Category::Array,
                        },)*
                        _ => unreachable!("an element is a known type"),
                    },
                }
            }
        }
    };
}

// The OID, the array's OID, the name in the catalog, the name in messages, the length and the category.
types! {
    Bool: 16, 1000, "bool", "boolean", 1, Boolean;
    Bytea: 17, 1001, "bytea", "bytea", -1, User;
    /// The one-byte `"char"` of the system catalog.
    Char: 18, 1002, "char", "\"char\"", 1, Internal;
    Name: 19, 1003, "name", "name", 64, String;
    Int8: 20, 1016, "int8", "bigint", 8, Numeric;
    Int2: 21, 1005, "int2", "smallint", 2, Numeric;
    Int4: 23, 1007, "int4", "integer", 4, Numeric;
    Text: 25, 1009, "text", "text", -1, String;
    Oid: 26, 1028, "oid", "oid", 4, Numeric;
    /// JSON as it was written. It has no equality.
    Json: 114, 199, "json", "json", -1, User;
    Float4: 700, 1021, "float4", "real", 4, Numeric;
    Float8: 701, 1022, "float8", "double precision", 8, Numeric;
    /// A string literal or parameter whose type its context has yet to settle.
    Unknown: 705, 0, "unknown", "unknown", -2, Unknown;
    /// `char(n)`: padded with spaces, which comparisons ignore.
    Bpchar: 1042, 1014, "bpchar", "character", -1, String;
    Varchar: 1043, 1015, "varchar", "character varying", -1, String;
    Date: 1082, 1182, "date", "date", 4, DateTime;
    Time: 1083, 1183, "time", "time without time zone", 8, DateTime;
    Timestamp: 1114, 1115, "timestamp", "timestamp without time zone", 8, DateTime;
    TimestampTz: 1184, 1185, "timestamptz", "timestamp with time zone", 8, DateTime;
    Interval: 1186, 1187, "interval", "interval", 16, Timespan;
    TimeTz: 1266, 1270, "timetz", "time with time zone", 12, DateTime;
    Numeric: 1700, 1231, "numeric", "numeric", -1, Numeric;
    RegClass: 2205, 2210, "regclass", "regclass", 4, Numeric;
    /// In a signature, an argument of any type, passed as it is.
    Any: 2276, 0, "any", "\"any\"", 4, Pseudo;
    /// In a signature, any array. Its elements are of the type that `AnyElement` stands for.
    AnyArray: 2277, 0, "anyarray", "anyarray", -1, Pseudo;
    Void: 2278, 0, "void", "void", 4, Pseudo;
    /// In a signature, one type that all such arguments and the result share.
    AnyElement: 2283, 0, "anyelement", "anyelement", 4, Pseudo;
    Uuid: 2950, 2951, "uuid", "uuid", 16, User;
    Jsonb: 3802, 3807, "jsonb", "jsonb", -1, User;
}

impl Type {
    #[inline]
    pub fn oid(self) -> Oid {
        self.record().oid
    }

    /// `pg_type.typname`.
    pub fn name(self) -> &'static str {
        self.record().name
    }

    /// The name in messages.
    pub fn sql_name(self) -> &'static str {
        self.record().sql_name
    }

    /// `pg_type.typlen`.
    #[inline]
    pub fn length(self) -> i16 {
        self.record().length
    }

    pub fn category(self) -> Category {
        self.record().category
    }

    /// The array of this type. Arrays and pseudo-types have none.
    pub fn array(self) -> Option<Type> {
        (self.record().array_oid != 0).then(|| Type::Array(Element(self.oid())))
    }

    pub fn element(self) -> Option<Type> {
        if let Type::Array(element) = self { Some(element.ty()) } else { None }
    }

    /// The type of an array's elements, or else this type.
    pub fn scalar(self) -> Type {
        self.element().unwrap_or(self)
    }

    /// Whether overload resolution favours this type within its category.
    pub fn is_preferred(self) -> bool {
        matches!(self, Type::Bool | Type::Text | Type::Oid | Type::Float8 | Type::TimestampTz | Type::Interval)
    }

    #[inline]
    pub fn is_integer(self) -> bool {
        matches!(self, Type::Int2 | Type::Int4 | Type::Int8)
    }

    /// Whether a column may have this type. A `regclass` value holds a name, which a rename would leave stale.
    pub fn is_storable(self) -> bool {
        self.scalar().array().is_some() && self.scalar() != Type::RegClass
    }

    /// Whether values have `=` and `<`, and so can be keys, sorted and grouped.
    pub fn is_ordered(self) -> bool {
        !matches!(self.category(), Category::Pseudo | Category::Unknown) && self.scalar() != Type::Json
    }

    /// Whether equal values are identical, so that a key gives back the value and Arrow compares it rightly.
    #[inline]
    pub fn has_exact_key(self) -> bool {
        use Type::*;
        !matches!(self.scalar(), Numeric | Float4 | Float8 | Bpchar | Interval | RegClass | Jsonb)
    }

    /// Whether reading text of this type depends on settings or on the time.
    pub fn has_stable_input(self) -> bool {
        matches!(self.scalar().category(), Category::DateTime | Category::Timespan)
    }

    /// The error for a result that does not fit in this type.
    #[cold]
    pub fn out_of_range(self) -> SqlError {
        match self {
            Type::Timestamp | Type::TimestampTz => sql_error!(DATETIME_FIELD_OVERFLOW, "timestamp out of range"),
            Type::Time | Type::TimeTz => sql_error!(DATETIME_FIELD_OVERFLOW, "time out of range"),
            Type::Date | Type::Interval => sql_error!(DATETIME_FIELD_OVERFLOW, "{self} out of range"),
            Type::Numeric => sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format"),
            Type::Oid => sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"),
            _ => sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "{self} out of range"),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.sql_name())
    }
}

impl From<Type> for Oid {
    fn from(ty: Type) -> Oid {
        ty.oid()
    }
}

impl TryFrom<Oid> for Type {
    type Error = SqlError;

    fn try_from(oid: Oid) -> Result<Type, SqlError> {
        Type::from_oid(oid).ok_or_else(|| SqlError::unsupported(format_args!("the type with OID {oid}")))
    }
}
