use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::{Encoding, RegKind, SqlError, TypeKind, UserType, sql_error};

pub type Oid = u32;

/// The group within which types convert to one another when an overload is chosen: `pg_type.typcategory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Category {
    Array = b'A',
    Boolean = b'B',
    Composite = b'C',
    DateTime = b'D',
    Enum = b'E',
    Geometric = b'G',
    Network = b'I',
    Numeric = b'N',
    Pseudo = b'P',
    Range = b'R',
    String = b'S',
    Timespan = b'T',
    User = b'U',
    BitString = b'V',
    Unknown = b'X',
    Internal = b'Z',
}

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element(&'static Type);

impl Element {
    #[inline]
    pub fn ty(self) -> Type {
        *self.0
    }
}

/// What `pg_type` says of a type.
pub(crate) struct Facts {
    pub oid: Oid,
    /// 0 if the type has no array.
    pub array_oid: Oid,
    pub name: &'static str,
    pub sql_name: &'static str,
    pub length: i16,
    pub category: Category,
}

macro_rules! types {
    ($(
        $(#[$doc:meta])*
        $variant:ident: $oid:literal, $array:literal, $name:literal, $sql:literal, $length:literal, $category:ident;
    )*) => {
        /// A SQL type, without its modifier. Two versions of one user's type are equal.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Type {
            $($(#[$doc])* $variant,)*
            /// Of any number of dimensions. Made by [`Type::array`].
            Array(Element),
            /// Made by [`Type::define`] or [`Type::record`].
            User(UserType),
        }

        impl Type {
            /// Every built-in type that is not an array.
            pub const SCALARS: &[Type] = &[$(Type::$variant),*];

            /// A built-in type.
            pub fn from_oid(oid: Oid) -> Option<Type> {
                match oid {
                    $($oid => Some(Type::$variant),)*
                    _ => Type::SCALARS.iter().filter_map(|ty| ty.array()).find(|array| array.oid() == oid),
                }
            }

            /// A built-in type.
            pub fn from_name(name: &str) -> Option<Type> {
                match name {
                    $($name => Some(Type::$variant),)*
                    _ => name.strip_prefix('_').filter(|name| !name.starts_with('_')).and_then(Type::from_name)?.array(),
                }
            }

            /// The array of this type. Arrays and pseudo-types have none.
            pub fn array(self) -> Option<Type> {
                let element = match self {
                    $(Type::$variant => &Type::$variant,)*
                    Type::User(user) => user.as_static(),
                    Type::Array(_) => return None,
                };
                (self.facts().array_oid != 0).then_some(Type::Array(Element(element)))
            }

            #[inline]
            fn facts(self) -> &'static Facts {
                match self {
                    $(Type::$variant => &Facts {
                        oid: $oid,
                        array_oid: $array,
                        name: $name,
                        sql_name: $sql,
                        length: $length,
                        category: Category::$category,
                    },)*
                    Type::User(user) => user.facts(),
                    Type::Array(element) => match element.ty() {
                        $(Type::$variant => &Facts {
                            oid: $array,
                            array_oid: 0,
                            name: concat!("_", $name),
                            sql_name: concat!($sql, "[]"),
                            length: -1,
                            category: Category::Array,
                        },)*
                        Type::User(user) => user.array_facts(),
                        Type::Array(_) => unreachable!("an array has no array"),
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
    Int2Vector: 22, 1006, "int2vector", "int2vector", -1, Array;
    OidVector: 30, 1013, "oidvector", "oidvector", -1, Array;
    Tid: 27, 1010, "tid", "tid", 6, User;
    Xid: 28, 1011, "xid", "xid", 4, User;
    Xid8: 5069, 271, "xid8", "xid8", 8, User;
    Cid: 29, 1012, "cid", "cid", 4, User;
    /// A stored expression of the system catalog.
    PgNodeTree: 194, 0, "pg_node_tree", "pg_node_tree", -1, Internal;
    Point: 600, 1017, "point", "point", 16, Geometric;
    Lseg: 601, 1018, "lseg", "lseg", 32, Geometric;
    Path: 602, 1019, "path", "path", -1, Geometric;
    Box: 603, 1020, "box", "box", 32, Geometric;
    Polygon: 604, 1027, "polygon", "polygon", -1, Geometric;
    Line: 628, 629, "line", "line", 24, Geometric;
    Circle: 718, 719, "circle", "circle", 24, Geometric;
    Cidr: 650, 651, "cidr", "cidr", -1, Network;
    Inet: 869, 1041, "inet", "inet", -1, Network;
    MacAddr: 829, 1040, "macaddr", "macaddr", 6, User;
    MacAddr8: 774, 775, "macaddr8", "macaddr8", 8, User;
    Money: 790, 791, "money", "money", 8, Numeric;
    AclItem: 1033, 1034, "aclitem", "aclitem", 16, User;
    Bit: 1560, 1561, "bit", "bit", -1, BitString;
    VarBit: 1562, 1563, "varbit", "bit varying", -1, BitString;
    RefCursor: 1790, 2201, "refcursor", "refcursor", -1, User;
    PgLsn: 3220, 3221, "pg_lsn", "pg_lsn", 8, User;
    /// Text that compares without regard to case.
    Citext: 9000, 9001, "citext", "citext", -1, String;
    Hstore: 9002, 9003, "hstore", "hstore", -1, User;
    JsonPath: 4072, 4073, "jsonpath", "jsonpath", -1, User;
    TsVector: 3614, 3643, "tsvector", "tsvector", -1, User;
    TsQuery: 3615, 3645, "tsquery", "tsquery", -1, User;
    RegProc: 24, 1008, "regproc", "regproc", 4, Numeric;
    RegProcedure: 2202, 2207, "regprocedure", "regprocedure", 4, Numeric;
    RegOper: 2203, 2208, "regoper", "regoper", 4, Numeric;
    RegOperator: 2204, 2209, "regoperator", "regoperator", 4, Numeric;
    RegType: 2206, 2211, "regtype", "regtype", 4, Numeric;
    RegConfig: 3734, 3735, "regconfig", "regconfig", 4, Numeric;
    RegDictionary: 3769, 3770, "regdictionary", "regdictionary", 4, Numeric;
    RegNamespace: 4089, 4090, "regnamespace", "regnamespace", 4, Numeric;
    RegRole: 4096, 4097, "regrole", "regrole", 4, Numeric;
    RegCollation: 4191, 4192, "regcollation", "regcollation", 4, Numeric;
    Int4Range: 3904, 3905, "int4range", "int4range", -1, Range;
    NumRange: 3906, 3907, "numrange", "numrange", -1, Range;
    TsRange: 3908, 3909, "tsrange", "tsrange", -1, Range;
    TsTzRange: 3910, 3911, "tstzrange", "tstzrange", -1, Range;
    DateRange: 3912, 3913, "daterange", "daterange", -1, Range;
    Int8Range: 3926, 3927, "int8range", "int8range", -1, Range;
    Int4Multirange: 4451, 6150, "int4multirange", "int4multirange", -1, Range;
    NumMultirange: 4532, 6151, "nummultirange", "nummultirange", -1, Range;
    TsMultirange: 4533, 6152, "tsmultirange", "tsmultirange", -1, Range;
    TsTzMultirange: 4534, 6153, "tstzmultirange", "tstzmultirange", -1, Range;
    DateMultirange: 4535, 6155, "datemultirange", "datemultirange", -1, Range;
    Int8Multirange: 4536, 6157, "int8multirange", "int8multirange", -1, Range;
    /// A row whose shape only its value knows. In a signature, a row of any type.
    Record: 2249, 2287, "record", "record", -1, Pseudo;
    Cstring: 2275, 1263, "cstring", "cstring", -2, Pseudo;
    Trigger: 2279, 0, "trigger", "trigger", 4, Pseudo;
    Internal: 2281, 0, "internal", "internal", 8, Pseudo;
    EventTrigger: 3838, 0, "event_trigger", "event_trigger", 4, Pseudo;
    AnyNonArray: 2776, 0, "anynonarray", "anynonarray", 4, Pseudo;
    AnyEnum: 3500, 0, "anyenum", "anyenum", 4, Pseudo;
    AnyRange: 3831, 0, "anyrange", "anyrange", -1, Pseudo;
    AnyMultirange: 4537, 0, "anymultirange", "anymultirange", -1, Pseudo;
    /// In a signature, the type to which all such arguments are converted.
    AnyCompatible: 5077, 0, "anycompatible", "anycompatible", 4, Pseudo;
    AnyCompatibleArray: 5078, 0, "anycompatiblearray", "anycompatiblearray", -1, Pseudo;
    AnyCompatibleNonArray: 5079, 0, "anycompatiblenonarray", "anycompatiblenonarray", 4, Pseudo;
    AnyCompatibleRange: 5080, 0, "anycompatiblerange", "anycompatiblerange", -1, Pseudo;
    AnyCompatibleMultirange: 4538, 0, "anycompatiblemultirange", "anycompatiblemultirange", -1, Pseudo;
}

/// Each built-in range type, with its subtype and its multirange.
pub const RANGE_TYPES: [(Type, Type, Type); 6] = [
    (Type::Int4Range, Type::Int4, Type::Int4Multirange),
    (Type::NumRange, Type::Numeric, Type::NumMultirange),
    (Type::TsRange, Type::Timestamp, Type::TsMultirange),
    (Type::TsTzRange, Type::TimestampTz, Type::TsTzMultirange),
    (Type::DateRange, Type::Date, Type::DateMultirange),
    (Type::Int8Range, Type::Int8, Type::Int8Multirange),
];

/// How the values of a type are held, for the types that have no variant of `Value` to themselves.
pub(crate) enum Form {
    /// As the values of another type.
    Like(Type),
    Reg(RegKind),
    Encoded(Encoding),
    Enum(UserType),
    Record,
    /// An array that prints as a list, subscripted from 0.
    Vector(Type),
    Range,
    Multirange,
    /// A pseudo-type, which has no values.
    Nothing,
}

impl Type {
    #[inline]
    pub fn oid(self) -> Oid {
        self.facts().oid
    }

    /// `pg_type.typname`.
    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// The name in messages.
    pub fn sql_name(self) -> &'static str {
        self.facts().sql_name
    }

    /// `pg_type.typlen`.
    #[inline]
    pub fn length(self) -> i16 {
        self.facts().length
    }

    pub fn category(self) -> Category {
        self.facts().category
    }

    /// What separates values of this type in the text of an array.
    #[inline]
    pub fn delimiter(self) -> char {
        if self.scalar().base() == Type::Box { ';' } else { ',' }
    }

    pub(crate) fn form(self) -> Form {
        match self {
            Type::Xid | Type::Cid => Form::Like(Type::Oid),
            Type::Xid8 => Form::Like(Type::Int8),
            Type::PgNodeTree | Type::AclItem | Type::RefCursor | Type::Cstring => Form::Like(Type::Text),
            Type::Int2Vector => Form::Vector(Type::Int2),
            Type::OidVector => Form::Vector(Type::Oid),
            Type::User(user) if let TypeKind::Domain { base, .. } = user.kind => Form::Like(base),
            Type::User(user) if let TypeKind::Enum(_) = user.kind => Form::Enum(user),
            _ if self.is_record() => Form::Record,
            _ if let Some(kind) = self.reg_kind() => Form::Reg(kind),
            _ if let Some(encoding) = Encoding::of(self) => Form::Encoded(encoding),
            _ if self.subtype().is_some() => Form::Range,
            _ if self.range().is_some() => Form::Multirange,
            _ => Form::Nothing,
        }
    }

    /// The type of an array's elements. A domain over an array has none until [`Type::base`] is taken.
    #[inline]
    pub fn element(self) -> Option<Type> {
        match self {
            Type::Array(element) => Some(element.ty()),
            Type::Int2Vector => Some(Type::Int2),
            Type::OidVector => Some(Type::Oid),
            _ => None,
        }
    }

    /// The type of an array's elements, or else this type.
    #[inline]
    pub fn scalar(self) -> Type {
        self.element().unwrap_or(self)
    }

    /// The type of a range's bounds.
    pub fn subtype(self) -> Option<Type> {
        match self.definition() {
            Some(definition) if let TypeKind::Range { subtype, .. } = definition.kind => Some(subtype),
            _ => RANGE_TYPES.iter().find(|types| types.0 == self).map(|types| types.1),
        }
    }

    /// The type of a multirange's ranges.
    pub fn range(self) -> Option<Type> {
        match self.definition() {
            Some(definition) if let TypeKind::Multirange { range } = definition.kind => Some(range),
            _ => RANGE_TYPES.iter().find(|types| types.2 == self).map(|types| types.0),
        }
    }

    /// Whether overload resolution favours this type within its category.
    pub fn is_preferred(self) -> bool {
        use Type::*;
        matches!(self, Bool | Text | Oid | Float8 | TimestampTz | Interval | Inet | VarBit)
    }

    #[inline]
    pub fn is_integer(self) -> bool {
        matches!(self, Type::Int2 | Type::Int4 | Type::Int8)
    }

    /// Whether this stands, in a signature, for a type that the call settles.
    pub fn is_polymorphic(self) -> bool {
        self.category() == Category::Pseudo && self != Type::Any && self.name().starts_with("any")
    }

    pub fn is_collatable(self) -> bool {
        self.base().scalar().category() == Category::String
    }

    /// Whether `test` holds for this type or for any of which its values are made.
    #[inline]
    pub fn contains(self, test: fn(Type) -> bool) -> bool {
        test(self) || (matches!(self, Type::Array(_) | Type::User(_)) && self.parts().any(|part| part.contains(test)))
    }

    /// Whether a column may have this type.
    pub fn is_storable(self) -> bool {
        !self.contains(|ty| matches!(ty.category(), Category::Pseudo | Category::Unknown))
    }

    /// Whether values have `=` and `<`, and so can be keys, sorted and grouped.
    pub fn is_ordered(self) -> bool {
        !self.contains(|ty| match ty.category() {
            Category::Pseudo => !ty.is_record(),
            Category::Unknown | Category::Geometric => true,
            _ => matches!(ty, Type::Json | Type::JsonPath | Type::RefCursor),
        })
    }

    /// The built-in extension that this type, or its element, belongs to.
    pub fn extension(self) -> Option<&'static str> {
        matches!(self.scalar(), Type::Citext | Type::Hstore).then(|| self.scalar().name())
    }

    /// Whether equal values are identical, so that a key gives back the value and Arrow compares it rightly.
    #[inline]
    pub fn has_exact_key(self) -> bool {
        use Type::*;
        !self.contains(|ty| {
            matches!(ty, Numeric | Float4 | Float8 | Bpchar | Interval | Jsonb | Citext | Record)
                || matches!(ty, NumRange | NumMultirange | TsVector | TsQuery)
        })
    }

    /// Whether reading text of this type depends on settings, the catalog or the time.
    pub fn has_stable_input(self) -> bool {
        let is_temporal = |ty: Type| matches!(ty.category(), Category::DateTime | Category::Timespan);
        self.contains(|ty| ty.is_domain() || ty.reg_kind().is_some_and(|kind| !kind.is_of_search()))
            || self.contains(is_temporal)
            || self.contains(|ty| ty.range().unwrap_or(ty).subtype().is_some_and(Type::has_stable_input))
    }

    /// The error for a result that does not fit in this type.
    #[cold]
    pub fn out_of_range(self) -> SqlError {
        match self {
            Type::Timestamp | Type::TimestampTz => sql_error!(DATETIME_FIELD_OVERFLOW, "timestamp out of range"),
            Type::Time | Type::TimeTz => sql_error!(DATETIME_FIELD_OVERFLOW, "time out of range"),
            Type::Date | Type::Interval => sql_error!(DATETIME_FIELD_OVERFLOW, "{self} out of range"),
            Type::Numeric => sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format"),
            Type::Money => sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "money out of range"),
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

impl Hash for Type {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.oid().hash(state);
    }
}

impl Ord for Type {
    fn cmp(&self, other: &Type) -> Ordering {
        // Anonymous records share an OID, and differ in their definitions.
        let shape = |ty: &Type| if ty.scalar().oid() == Type::Record.oid() { ty.version() } else { 0 };
        (self.oid(), shape(self)).cmp(&(other.oid(), shape(other)))
    }
}

impl PartialOrd for Type {
    fn partial_cmp(&self, other: &Type) -> Option<Ordering> {
        Some(self.cmp(other))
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
