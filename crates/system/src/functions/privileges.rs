//! The `has_*_privilege` family, and functions of access lists.

use itertools::iproduct;
use weft_catalog::{AclKind, Column, PUBLIC, Privileges, Relation};
use weft_functions::declare::{AclItems, Declarations};
use weft_functions::{Context, Function, Volatility, columns, declare};
use weft_types::{Array, Oid, RegKind, SqlError, SqlResult, Type, Value, sql_error};

use crate::builtin;
use crate::lookup::Viewpoint;

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Object(AclKind),
    Column,
    AnyColumn,
    Language,
    Role,
}

columns!(Exploded { grantor: Oid, grantee: Oid, privilege_type: String, is_grantable: bool });

pub(super) fn declare(all: &mut Declarations) {
    for (name, target) in [
        ("has_table_privilege", Target::Object(AclKind::Table)),
        ("has_sequence_privilege", Target::Object(AclKind::Sequence)),
        ("has_function_privilege", Target::Object(AclKind::Routine)),
        ("has_type_privilege", Target::Object(AclKind::Type)),
        ("has_schema_privilege", Target::Object(AclKind::Schema)),
        ("has_database_privilege", Target::Object(AclKind::Database)),
        ("has_column_privilege", Target::Column),
        ("has_any_column_privilege", Target::AnyColumn),
        ("has_language_privilege", Target::Language),
        ("pg_has_role", Target::Role),
    ] {
        let by_name = if target == Target::Role { Type::Name } else { Type::Text };
        let columns = if target == Target::Column { vec![Some(Type::Text), Some(Type::Int2)] } else { vec![None] };
        for (role, object, column) in
            iproduct!([None, Some(Type::Name), Some(Type::Oid)], [by_name, Type::Oid], columns)
        {
            let types: Vec<_> = [role, Some(object), column, Some(Type::Text)].into_iter().flatten().collect();
            let test = move |args: &[Value], context: &Context| match args.iter().any(Value::is_null) {
                true => Ok(Value::Null),
                false => Ok(holds(
                    &Viewpoint::of(context)?,
                    target,
                    role.map(|_| &args[0]),
                    &args[usize::from(role.is_some())..],
                )?
                .into()),
            };
            all.add(&[name.into()], Function::computed(&types, Type::Bool, Volatility::Stable, test));
        }
    }
    declare! { all;
        scalar ["acldefault"] (kind: u8, owner: Oid) -> AclItems<Array>, Stable cx = {
            let acl = match kind {
                b'r' => AclKind::Table.default_acl(owner),
                b's' => AclKind::Sequence.default_acl(owner),
                b'f' => AclKind::Routine.default_acl(owner),
                b'T' | b'l' => AclKind::Type.default_acl(owner),
                b'n' => AclKind::Schema.default_acl(owner),
                b'd' => AclKind::Database.default_acl(owner),
                b'c' | b'F' | b'S' | b'L' | b'p' | b't' => Default::default(),
                _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "unrecognized object type abbreviation: {}", char::from(kind))),
            };
            AclItems(Array::new(Type::AclItem, Viewpoint::of(cx)?.acl_items(&acl).into_iter().map(Value::from).collect()))
        };
        set ["aclexplode"] (items: AclItems<&Array>) -> Exploded, Stable cx = explode(&Viewpoint::of(cx)?, items.values())?.into_iter().map(Ok);
        scalar ["row_security_active"] (oid: Oid) -> bool, Stable cx = applies_policies(&Viewpoint::of(cx)?, &Value::Oid(oid))?;
        scalar ["row_security_active"] (name: &str) -> bool, Stable cx = applies_policies(&Viewpoint::of(cx)?, &name.into())?;
    }
}

fn applies_policies(view: &Viewpoint, table: &Value) -> SqlResult<bool> {
    let table = find(view, Target::AnyColumn, table)?.and_then(|oid| view.table(oid));
    Ok(table.is_some_and(|table| view.applies_policies(view.scope.role, table)))
}

fn explode(view: &Viewpoint, items: &[Value]) -> SqlResult<Vec<Exploded>> {
    let (mut rows, role) = (Vec::new(), |name: &str| {
        if name.is_empty() { Ok(PUBLIC) } else { view.role_oid(&name.trim_matches('"').replace("\"\"", "\"")) }
    });
    for item in items.iter().filter_map(Value::as_str) {
        let parts = item.split_once('=').and_then(|(grantee, rest)| Some((grantee, rest.split_once('/')?)));
        let (grantee, (letters, grantor)) =
            parts.ok_or_else(|| sql_error!(INVALID_TEXT_REPRESENTATION, "invalid aclitem: \"{item}\""))?;
        for &(_, name, letter) in Privileges::EACH.iter().filter(|each| letters.contains(each.2)) {
            let is_grantable = letters.contains(&format!("{letter}*"));
            rows.push(Exploded {
                grantor: role(grantor)?,
                grantee: role(grantee)?,
                privilege_type: name.into(),
                is_grantable,
            });
        }
    }
    Ok(rows)
}

/// A name that names nothing is an error, and such an OID gives `None`.
fn find(view: &Viewpoint, target: Target, object: &Value) -> SqlResult<Option<Oid>> {
    let Some(name) = object.as_str() else {
        let exists = |&oid: &Oid| match target {
            Target::Object(AclKind::Table | AclKind::Sequence) | Target::Column | Target::AnyColumn => {
                view.relation(oid).is_some()
            }
            Target::Object(AclKind::Type) => view.any_type(oid).is_some(),
            Target::Language => builtin::name_in(&builtin::LANGUAGES, oid).is_some(),
            _ => view.contains(oid) || builtin::function(oid).is_some(),
        };
        return Ok(object.as_oid().filter(exists));
    };
    let missing = |state, kind: &str| SqlError::new(state, format!("{kind} \"{name}\" does not exist"));
    match target {
        Target::Object(AclKind::Routine) => view.object_oid(RegKind::Procedure, name),
        Target::Object(AclKind::Type) => view.object_oid(RegKind::Type, name),
        Target::Object(AclKind::Schema) => view.object_oid(RegKind::Namespace, &weft_types::quote_identifier(name)),
        Target::Object(AclKind::Database) => view
            .database(name)
            .map(|own| own.oid)
            .ok_or_else(|| missing(weft_types::SqlState::INVALID_CATALOG_NAME, "database")),
        Target::Language => builtin::oid_in(&builtin::LANGUAGES, name)
            .ok_or_else(|| missing(weft_types::SqlState::UNDEFINED_OBJECT, "language")),
        Target::Role => view.role_oid(name),
        _ => view.object_oid(RegKind::Class, name),
    }
    .map(Some)
}

/// Whether the role has any of the listed privileges. `args` are the object, perhaps a column, and the list.
fn holds(view: &Viewpoint, target: Target, role: Option<&Value>, args: &[Value]) -> SqlResult<Option<bool>> {
    let role = match role.map(|role| (role.as_oid(), role.as_str().unwrap_or_default())) {
        None => view.scope.role,
        Some((Some(oid), _)) => oid,
        Some((_, "public")) if target != Target::Role => PUBLIC,
        Some((_, name)) => view.role_oid(name)?,
    };
    let (found, mut is_held) = (find(view, target, &args[0])?, false);
    for word in args.last().and_then(Value::as_str).unwrap_or_default().split(',').map(str::trim) {
        let (spelled, unrecognized) = (word.to_ascii_uppercase(), || {
            sql_error!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{word}\"")
        });
        let bare = spelled
            .strip_suffix(" WITH GRANT OPTION")
            .or(spelled.strip_suffix(" WITH ADMIN OPTION").filter(|_| target == Target::Role));
        let (name, needs_option) = (bare.unwrap_or(&spelled), bare.is_some());
        let known = match target {
            Target::Object(kind) => kind.all_privileges(),
            Target::Language => Privileges::USAGE,
            Target::Column | Target::AnyColumn => Privileges::OF_COLUMN,
            Target::Role => {
                let other = found.unwrap_or_default();
                is_held |= match name {
                    "MEMBER" | "USAGE" | "SET" if needs_option => view.is_admin_of(role, other),
                    "MEMBER" => view.is_member_of(role, other),
                    "USAGE" => view.has_privileges_of(role, other),
                    "SET" => view.can_set_role(role, other),
                    _ => return Err(unrecognized()),
                };
                continue;
            }
        };
        let wanted = Privileges::from_name(name).filter(|&wanted| known.contains(wanted)).ok_or_else(unrecognized)?;
        let Some(held) = found.map(|oid| held(view, target, role, oid, args)).transpose()?.flatten() else {
            return Ok(None);
        };
        is_held |= if needs_option { held.1 } else { held.0 }.contains(wanted);
    }
    Ok(Some(is_held))
}

/// The privileges of the role, and those that it may grant.
fn held(
    view: &Viewpoint,
    target: Target,
    role: Oid,
    oid: Oid,
    args: &[Value],
) -> SqlResult<Option<(Privileges, Privileges)>> {
    let (relation, whole) = (view.relation(oid), view.privileges(role, oid));
    let mut columns = relation
        .iter()
        .flat_map(|own| own.columns())
        .filter(|column| column.state == weft_catalog::ColumnState::Visible);
    let of = |column: &Column| view.column_privileges(role, oid, column);
    let name = relation.as_ref().map_or("", |own| own.name());
    let missing =
        |wanted: &Value| sql_error!(UNDEFINED_COLUMN, "column \"{wanted}\" of relation \"{name}\" does not exist");
    Ok(match (target, &args[1]) {
        (Target::Object(AclKind::Sequence), _) if view.sequence(oid).is_none() => {
            return Err(sql_error!(WRONG_OBJECT_TYPE, "\"{name}\" is not a sequence"));
        }
        (Target::Column, wanted) if let Some(Relation::System(system)) = &relation => match wanted {
            Value::Int2(number) => (1..=system.columns.len()).contains(&(*number as usize)).then_some(whole),
            _ if system.columns.iter().any(|column| Some(column.0) == wanted.as_str()) => Some(whole),
            _ => return Err(missing(wanted)),
        },
        (Target::Column, _) if view.object(oid).is_none() => Some(whole),
        (Target::Column, Value::Int2(number)) => columns.find(|column| column.number == *number).map(of),
        (Target::Column, wanted) => {
            Some(columns.find(|column| Some(&*column.name) == wanted.as_str()).map(of).ok_or_else(|| missing(wanted))?)
        }
        (Target::AnyColumn, _) => Some(columns.map(of).fold(whole, |a, b| (a.0 | b.0, a.1 | b.1))),
        _ => Some(whole),
    })
}
