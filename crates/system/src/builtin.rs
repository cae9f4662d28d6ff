//! The built-in objects that have no definition in the catalog, and their OIDs.

use std::sync::LazyLock;

use weft_catalog::{Callee, Index, IndexKind};
use weft_functions::{Function, Syntax};
use weft_types::{Category, Oid, Type};

/// The catalogs that other rows refer to.
pub(crate) mod class {
    use weft_types::Oid;

    pub const TYPE: Oid = 1247;
    pub const PROC: Oid = 1255;
    pub const CLASS: Oid = 1259;
    pub const AUTHID: Oid = 1260;
    pub const DATABASE: Oid = 1262;
    pub const ATTRDEF: Oid = 2604;
    pub const CAST: Oid = 2605;
    pub const CONSTRAINT: Oid = 2606;
    pub const LANGUAGE: Oid = 2612;
    pub const NAMESPACE: Oid = 2615;
    pub const OPERATOR: Oid = 2617;
    pub const REWRITE: Oid = 2618;
    pub const TRIGGER: Oid = 2620;
    pub const EXTENSION: Oid = 3079;
    pub const POLICY: Oid = 3256;
    pub const STATISTICS: Oid = 3381;
    pub const EVENT_TRIGGER: Oid = 3466;
    pub const COLLATION: Oid = 3456;
}

pub(crate) const HEAP: Oid = 2;
pub(crate) const DEFAULT_TABLESPACE: Oid = 1663;
pub(crate) const PLPGSQL: Oid = 14_500;
pub(crate) const PLPGSQL_EXTENSION: Oid = 14_501;
pub(crate) const WEFT_EXTENSION: Oid = 14_502;

pub(crate) const ACCESS_METHODS: [(Oid, &str); 7] =
    [(HEAP, "heap"), (403, "btree"), (405, "hash"), (783, "gist"), (2742, "gin"), (3580, "brin"), (4000, "spgist")];
pub(crate) const LANGUAGES: [(Oid, &str); 4] = [(12, "internal"), (13, "c"), (14, "sql"), (PLPGSQL, "plpgsql")];

const FIRST_FUNCTION: Oid = 6_500;
const FIRST_TRANSFER: Oid = 11_000;
const FIRST_OPERATOR_CLASS: Oid = 14_000;

pub(crate) fn oid_in(list: &[(Oid, &str)], name: &str) -> Option<Oid> {
    list.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
}

pub(crate) fn name_in(list: &[(Oid, &'static str)], oid: Oid) -> Option<&'static str> {
    list.iter().find(|entry| entry.0 == oid).map(|entry| entry.1)
}

pub(crate) fn function_oid(function: &Function) -> Oid {
    FIRST_FUNCTION + function.origin
}

/// A function, an operator or a cast.
pub(crate) fn function(oid: Oid) -> Option<&'static Function> {
    weft_functions::function(oid.checked_sub(FIRST_FUNCTION)?)
}

pub(crate) fn declared(syntax: Syntax) -> impl Iterator<Item = &'static Function> {
    weft_functions::all_functions().filter(move |function| function.syntax == syntax)
}

pub(crate) fn callee_oid(callee: &Callee) -> Oid {
    match callee {
        Callee::Routine(oid) => *oid,
        Callee::BuiltIn { name, arguments } => {
            let overloads = weft_functions::functions(name);
            let exact = overloads.iter().find(|function| function.args == *arguments);
            exact.or(overloads.first()).map_or(0, |function| function_oid(function))
        }
    }
}

/// What the names of a type's input and output functions start with. Clients tell arrays by them.
fn transfer_stem(ty: Type) -> String {
    use Type::*;
    match ty.category() {
        _ if ty.is_domain() => "domain_".into(),
        _ if matches!(ty, Array(_)) => "array_".into(),
        Category::Composite => "record_".into(),
        Category::Enum => "enum_".into(),
        Category::Range => if ty.range().is_some() { "multirange_" } else { "range_" }.into(),
        _ if matches!(ty, Bool | Bytea | Char | Name | Text | Varchar | Bpchar | Oid | Float4 | Float8)
            || ty.is_integer() =>
        {
            ty.name().into()
        }
        _ => format!("{}_", ty.name()),
    }
}

/// The names of the input and output functions, which exist only as names.
pub(crate) fn transfers() -> &'static [(Oid, &'static str)] {
    static ALL: LazyLock<Vec<(Oid, &str)>> = LazyLock::new(|| {
        let families = ["array_", "domain_", "enum_"].map(String::from);
        let stems =
            itertools::Itertools::unique(families.into_iter().chain(Type::SCALARS.iter().copied().map(transfer_stem)));
        let names = stems.flat_map(|stem| ["in", "out", "recv"].map(|end| &*format!("{stem}{end}").leak()));
        (FIRST_TRANSFER..).zip(names).collect()
    });
    &ALL
}

/// The arguments of one of the `transfers`. That of a family of types is also told which type, and its modifier.
pub(crate) fn transfer_arguments(name: &str) -> Vec<Type> {
    let families = ["array_", "domain_", "record_", "range_", "multirange_"];
    match families.iter().any(|family| name.starts_with(family)) {
        true => vec![Type::Cstring, Type::Oid, Type::Int4],
        false => vec![Type::Cstring],
    }
}

/// The OID of the type's input function. Those of its output and receive functions follow it.
pub(crate) fn input_oid(ty: Type) -> Oid {
    oid_in(transfers(), &(transfer_stem(ty) + "in")).unwrap_or_default()
}

pub(crate) struct OperatorClass {
    pub oid: Oid,
    pub name: String,
    pub method: Oid,
    pub ty: Type,
    pub is_default: bool,
}

pub(crate) fn operator_classes() -> &'static [OperatorClass] {
    static ALL: LazyLock<Vec<OperatorClass>> = LazyLock::new(|| {
        use Type::*;
        let scalars = Type::SCALARS.iter().copied().filter(|ty| ty.is_ordered() && ty.category() != Category::Range);
        let ordered = scalars.chain([AnyArray, AnyEnum, AnyRange, AnyMultirange]).map(|ty| ("btree", ty, "ops"));
        let patterns = [Text, Varchar, Bpchar].map(|ty| ("btree", ty, "pattern_ops"));
        let inverted = [
            ("gin", AnyArray, "ops"),
            ("gin", Jsonb, "ops"),
            ("gin", Jsonb, "path_ops"),
            ("gin", TsVector, "ops"),
            ("gin", Text, "trgm_ops"),
        ];
        let class = |((method, ty, suffix), oid): ((&str, Type, &str), weft_types::Oid)| OperatorClass {
            oid,
            name: format!(
                "{}_{suffix}",
                if suffix == "trgm_ops" { method } else { ty.name().trim_start_matches("any") }
            ),
            method: oid_in(&ACCESS_METHODS, method).unwrap_or_default(),
            ty,
            is_default: suffix == "ops",
        };
        ordered.chain(patterns).chain(inverted).zip(FIRST_OPERATOR_CLASS..).map(class).collect()
    });
    &ALL
}

/// The class that `name` means, or else the default one for the type.
pub(crate) fn operator_class(index: Option<&Index>, ty: Type, name: Option<&str>) -> &'static OperatorClass {
    let ty = match ty.base() {
        Type::Varchar => Type::Text,
        Type::Cidr => Type::Inet,
        ty if ty.reg_kind().is_some() => Type::Oid,
        ty if ty.element().is_some() => Type::AnyArray,
        ty if ty.labels().is_some() => Type::AnyEnum,
        ty if ty.is_record() => Type::Record,
        ty if ty.subtype().is_some() => Type::AnyRange,
        ty if ty.range().is_some() => Type::AnyMultirange,
        ty => ty,
    };
    let method = if index.is_some_and(|index| index.kind == IndexKind::Inverted) { "gin" } else { "btree" };
    let classes = || operator_classes().iter().filter(|class| Some(class.method) == oid_in(&ACCESS_METHODS, method));
    let named = classes().find(|class| Some(&*class.name) == name);
    named.or_else(|| classes().find(|class| class.ty == ty && class.is_default)).unwrap_or(&operator_classes()[0])
}
