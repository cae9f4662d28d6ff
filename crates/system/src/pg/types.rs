//! Types and collations.

use std::collections::BTreeMap;

use itertools::Itertools;
use weft_catalog::{Object, PG_CATALOG, SUPERUSER_OID};
use weft_types::{Category, Charset, Collation, Label, NO_TYPMOD, RANGE_TYPES, Type, Value};

use super::{collation_of, owner};
use crate::builtin;
use crate::lookup::Viewpoint;
use crate::print::Stored;
use crate::table::{Row, Table};

/// `typbyval`, `typalign` and `typstorage`, as PostgreSQL would have them.
pub(super) fn layout(ty: Type) -> (bool, char, char) {
    let alignment = match ty.base().scalar().length() {
        _ if ty.is_record() => 'd',
        1 | 64 if ty.element().is_none() => 'c',
        2 if ty.element().is_none() => 's',
        8 | 12 | 16 if ty.scalar() != Type::Uuid => 'd',
        _ => {
            if ty == Type::Uuid {
                'c'
            } else {
                'i'
            }
        }
    };
    let storage = match ty.base() {
        Type::Numeric | Type::Inet | Type::Cidr => 'm',
        Type::Int2Vector | Type::OidVector => 'p',
        ty => {
            if ty.length() == -1 {
                'x'
            } else {
                'p'
            }
        }
    };
    (matches!(ty.length(), 1 | 2 | 4 | 8) && ty != Type::MacAddr8, alignment, storage)
}

/// The types that an object defines, but for arrays.
fn defined_by(object: &Object) -> impl Iterator<Item = Type> {
    object.defined_type().into_iter().flat_map(|ty| [Some(ty), ty.multirange()]).flatten()
}

fn describe(view: &Viewpoint, ty: Type) -> Row {
    let ((is_by_value, alignment, storage), input) = (layout(ty), builtin::input_oid(ty));
    let kind = match ty.category() {
        _ if ty.is_domain() => 'd',
        Category::Composite => 'c',
        Category::Enum => 'e',
        Category::Range => {
            if ty.range().is_some() {
                'm'
            } else {
                'r'
            }
        }
        Category::Pseudo | Category::Unknown => 'p',
        _ => 'b',
    };
    row![
        oid: ty, typname: ty.name(), typnamespace: view.type_schema(ty), typowner: owner(view, ty.oid()), typlen: ty.length(),
        typbyval: is_by_value, typtype: kind, typcategory: ty.category() as u8, typispreferred: ty.is_preferred(), typisdefined: true,
        typdelim: ty.delimiter(), typelem: ty.element().or((ty == Type::Name).then_some(Type::Char)).map_or(0, Type::oid),
        typarray: ty.array().map_or(0, Type::oid), typinput: input, typoutput: input + 1, typreceive: input + 2,
        typalign: alignment, typstorage: storage, typtypmod: NO_TYPMOD, typcollation: collation_of(ty, Collation::DEFAULT),
    ]
}

pub(super) fn types(view: &Viewpoint, out: &mut Table) {
    let exists = |ty: &&Type| ty.extension().is_none() || view.extension_of(**ty).is_some();
    let mut push = |ty: Type, more: Row| {
        out.push(describe(view, ty) + more);
        ty.array().into_iter().for_each(|array| out.push(describe(view, array)));
    };
    Type::SCALARS.iter().filter(exists).for_each(|&ty| push(ty, Row::default()));
    for object in view.own_objects() {
        for ty in defined_by(object) {
            let acl = row![typacl: view.acl(object).filter(|_| object.acl_kind() == Some(weft_catalog::AclKind::Type))];
            push(
                ty,
                acl + match view.domain(ty.oid()) {
                    Some(domain) => {
                        let default = domain.default.as_ref().map(|_| Stored::DomainDefault.node(ty.oid(), 0));
                        row![
                            typnotnull: domain.not_null.is_some(), typbasetype: domain.base, typtypmod: domain.typmod,
                            typndims: u8::from(domain.base.element().is_some()),
                            typdefault: default.as_ref().and_then(|node| view.stored(node, false)), typdefaultbin: default,
                        ]
                    }
                    None => row![typrelid: if ty.is_record() { object.oid() } else { 0 }],
                },
            );
        }
    }
}

pub(super) fn labels(view: &Viewpoint, out: &mut Table) {
    for object in view
        .own_objects()
        .into_iter()
        .filter(|object| matches!(object, Object::DefinedType(ty) if ty.domain().is_none()))
    {
        let labels = object.defined_type().and_then(Type::labels).unwrap_or_default();
        for (label, order) in labels.iter().zip(sort_orders(labels)) {
            out.push(row![oid: label.oid, enumtypid: object.oid(), enumsortorder: Value::Float4(order), enumlabel: &label.name]);
        }
    }
}

/// As if the labels were added in the order of their OIDs: each halfway between its neighbours, and all numbered anew
/// when no number is left there.
fn sort_orders(labels: &[Label]) -> impl Iterator<Item = f32> {
    let mut orders = BTreeMap::<i64, f32>::new();
    for label in labels.iter().sorted_by_key(|label| label.oid) {
        let order = loop {
            match (orders.range(..label.rank).next_back(), orders.range(label.rank..).next()) {
                (Some((_, &low)), Some((_, &high))) if [low, high].contains(&low.midpoint(high)) => {
                    orders.values_mut().zip(1..).for_each(|(order, position)| *order = position as f32);
                }
                (Some((_, low)), Some((_, &high))) => break low.midpoint(high),
                (None, Some((_, high))) => break high - 1.0,
                (low, None) => break low.map_or(1.0, |(_, low)| low + 1.0),
            }
        };
        orders.insert(label.rank, order);
    }
    orders.into_values()
}

pub(super) fn ranges(view: &Viewpoint, out: &mut Table) {
    let own = view
        .own_objects()
        .into_iter()
        .filter(|object| matches!(object, Object::DefinedType(_)))
        .filter_map(Object::defined_type);
    for ty in RANGE_TYPES.into_iter().map(|types| types.0).chain(own) {
        let Some(subtype) = ty.subtype() else { continue };
        out.push(row![
            rngtypid: ty, rngsubtype: subtype, rngmultitypid: ty.multirange(), rngcollation: collation_of(subtype, Collation::DEFAULT),
            rngsubopc: builtin::operator_class(None, subtype, None).oid,
        ]);
    }
}

pub(super) fn collations(view: &Viewpoint, out: &mut Table) {
    let locale = |provider: char, locale: &str| {
        let of_library = (provider == 'c').then_some(locale);
        row![collprovider: provider, collcollate: of_library, collctype: of_library, colllocale: "bi".contains(provider).then_some(locale)]
    };
    for (oid, name, tag) in Collation::builtins() {
        let provider = match &*name {
            "default" => 'd',
            "C" | "POSIX" => 'c',
            _ => {
                if tag.starts_with(char::is_uppercase) {
                    'b'
                } else {
                    'i'
                }
            }
        };
        out.push(locale(provider, if provider == 'c' { &name } else { tag }) + row![
            oid: oid, collname: &*name, collnamespace: PG_CATALOG, collowner: SUPERUSER_OID, collisdeterministic: true,
            collencoding: if provider == 'b' { Charset::UTF8.id() } else { -1 },
        ]);
    }
    for object in view.own_objects() {
        let Object::DefinedCollation(own) = object else { continue };
        out.push(
            locale(own.provider, &own.locale)
                + row![
                    oid: own.oid, collname: &own.name, collnamespace: own.schema, collowner: own.meta.owner,
                    collisdeterministic: own.collation.is_deterministic(), collencoding: -1,
                ],
        );
    }
}
