//! The names of objects, as the `reg` types read and print them.

use itertools::Itertools;
use weft_catalog::{Object, PG_CATALOG, Routine, split_name};
use weft_functions::Syntax;
use weft_parser::{NodeEnum, ast};
use weft_types::{Collation, NO_TYPMOD, Oid, RegKind, SqlResult, Type, Typmod, quote_identifier, sql_error};

use crate::builtin;
use crate::lookup::Viewpoint;

/// A function or operator that a name may mean.
struct Overload {
    oid: Oid,
    args: Vec<Type>,
}

impl Viewpoint {
    pub fn any_type(&self, oid: Oid) -> Option<Type> {
        Type::from_oid(oid).or_else(|| self.type_by_oid(oid))
    }

    pub fn has_function(&self, function: &weft_functions::Function) -> bool {
        function.needed_extension().is_none_or(|needed| self.extension(self.scope.database, needed).is_some())
    }

    /// The extension's schema, if it is outside the search path.
    pub fn hidden_schema_of(&self, extension: &str) -> Option<Oid> {
        let schema = self.extension(self.scope.database, extension)?.schema;
        (!self.search_schemas(&self.scope).contains(&schema)).then_some(schema)
    }

    /// The extension that brought the type into this database.
    pub fn extension_of(&self, ty: Type) -> Option<&weft_catalog::Extension> {
        self.extension(self.scope.database, ty.extension()?).map(|extension| &**extension)
    }

    pub fn type_schema(&self, ty: Type) -> Oid {
        let own = || self.whole_object(ty.scalar().oid()).and_then(Object::schema);
        self.extension_of(ty).map(|extension| extension.schema).or_else(own).unwrap_or(PG_CATALOG)
    }

    pub fn is_type_visible(&self, ty: Type) -> bool {
        match ty.scalar() {
            ty if Type::from_oid(ty.oid()).is_some() => {
                self.search_schemas(&self.scope).contains(&self.type_schema(ty))
            }
            ty => {
                Type::from_name(ty.name()).is_none()
                    && self.find_type(&self.scope, None, ty.name()).is_some_and(|found| found.1 == ty)
            }
        }
    }

    /// Without a modifier, `bpchar` and `bit` are called by the names that would imply a length of 1.
    pub fn format_type(&self, ty: Type, typmod: Option<Typmod>) -> String {
        let name = typmod.map_or_else(|| ty.to_string(), |typmod| ty.format(typmod));
        let is_plain = (ty.scalar().definition().is_none() && ty.extension().is_none()) || self.is_type_visible(ty);
        if is_plain { name } else { format!("{}.{name}", quote_identifier(self.schema_name(self.type_schema(ty)))) }
    }

    pub fn type_name(&self, ty: Type) -> String {
        self.format_type(ty, None)
    }

    pub fn resolve_type(&self, name: &ast::TypeName) -> SqlResult<(Type, Typmod)> {
        self.request().resolve_type(name)
    }

    pub fn type_named(&self, text: &str) -> SqlResult<(Type, Typmod)> {
        let invalid = || sql_error!(SYNTAX_ERROR, "invalid type name \"{text}\"");
        let resolve = || match weft_parser::parse_expression(&format!("CAST(NULL AS {text}\n)"))?.node {
            Some(NodeEnum::TypeCast(cast)) => self.resolve_type(cast.type_name.as_ref().ok_or_else(invalid)?),
            _ => Err(invalid()),
        };
        resolve().map_err(|mut error| {
            error.position = None;
            error
        })
    }

    /// Qualified unless `is_visible`.
    fn in_schema(&self, schema: Oid, name: &str, is_visible: bool) -> String {
        if is_visible { quote_identifier(name).into() } else { self.qualified_name(schema, name) }
    }

    pub fn is_routine_visible(&self, routine: &Routine) -> bool {
        let is_hidden = weft_functions::functions(&routine.name)
            .iter()
            .any(|own| own.args.iter().copied().eq(routine.input_types()));
        !is_hidden && self.find_routines(&self.scope, None, &routine.name).iter().any(|found| found.oid == routine.oid)
    }

    pub fn routine_name(&self, routine: &Routine) -> String {
        self.in_schema(routine.schema, &routine.name, self.is_routine_visible(routine))
    }

    pub fn collation_name(&self, collation: Collation) -> String {
        self.object_name(RegKind::Collation, collation.oid()).unwrap_or_default()
    }

    fn overloads(&self, syntax: Syntax, schema: Option<&str>, name: &str) -> Vec<Overload> {
        let (builtins, mut own) = match syntax {
            Syntax::Operator => {
                let own = self.find_operators(&self.scope, schema, name).into_iter();
                (
                    weft_functions::operators(name),
                    own.map(|own| Overload { oid: own.oid, args: own.left.into_iter().chain([own.right]).collect() })
                        .collect_vec(),
                )
            }
            _ => {
                let own = self.find_routines(&self.scope, schema, name).into_iter();
                (
                    weft_functions::functions(name),
                    own.map(|own| Overload { oid: own.oid, args: own.input_types().collect() }).collect_vec(),
                )
            }
        };
        if schema.is_none_or(|schema| schema == "pg_catalog") {
            own.splice(
                ..0,
                builtins.iter().map(|own| Overload { oid: builtin::function_oid(own), args: own.args.clone() }),
            );
            own.extend(
                builtin::oid_in(builtin::transfers(), name)
                    .map(|oid| Overload { oid, args: builtin::transfer_arguments(name) }),
            );
        }
        own
    }

    /// Without its arguments, a name is qualified unless it is the only one of its kind in the search path.
    fn callable_name(&self, oid: Oid, syntax: Syntax, has_arguments: bool) -> Option<String> {
        let (schema, name, args) = match (self.object(oid), builtin::function(oid)) {
            (Some(Object::Routine(own)), _) => (own.schema, &*own.name, own.input_types().collect_vec()),
            (Some(Object::Operator(own)), _) => {
                (own.schema, &*own.name, own.left.into_iter().chain([own.right]).collect())
            }
            (_, Some(function)) => (PG_CATALOG, function.name, function.args.clone()),
            _ => {
                let name = builtin::name_in(builtin::transfers(), oid)?;
                (PG_CATALOG, name, builtin::transfer_arguments(name))
            }
        };
        let mut rivals =
            self.overloads(syntax, None, name).into_iter().filter(|rival| !has_arguments || rival.args == args);
        let is_visible =
            rivals.next().is_some_and(|first| first.oid == oid) && (has_arguments || rivals.next().is_none());
        let name = match syntax {
            Syntax::Operator if is_visible => name.into(),
            Syntax::Operator => format!("{}.{name}", quote_identifier(self.schema_name(schema))),
            _ => self.in_schema(schema, name, is_visible),
        };
        let missing = (syntax == Syntax::Operator && args.len() == 1).then(|| "NONE".to_owned());
        let args = missing.into_iter().chain(args.into_iter().map(|ty| self.type_name(ty))).join(",");
        Some(if has_arguments { format!("{name}({args})") } else { name })
    }

    pub fn object_name(&self, kind: RegKind, oid: Oid) -> Option<String> {
        Some(match (kind, self.object(oid)) {
            (RegKind::Class, _) => self.relation_name(&self.scope, &self.relation(oid)?),
            (RegKind::Type, _) => self.type_name(self.any_type(oid)?),
            (RegKind::Proc | RegKind::Procedure, _) => {
                self.callable_name(oid, Syntax::Call, kind == RegKind::Procedure)?
            }
            (RegKind::Oper | RegKind::Operator, _) => {
                self.callable_name(oid, Syntax::Operator, kind == RegKind::Operator)?
            }
            (RegKind::Namespace, Some(object @ Object::Schema(_)))
            | (RegKind::Role, Some(object @ Object::Role(_))) => quote_identifier(object.name()).into(),
            (RegKind::Collation, Some(Object::DefinedCollation(own))) => self.in_schema(
                own.schema,
                &own.name,
                self.find_collation(&self.scope, None, &own.name).is_some_and(|found| found.oid == oid),
            ),
            (RegKind::Collation, _) => quote_identifier(Collation::from_oid(oid)?.name()).into(),

            _ => return None,
        })
    }

    pub fn object_oid(&self, kind: RegKind, text: &str) -> SqlResult<Oid> {
        let parts = || split_name(text).ok_or_else(|| sql_error!(INVALID_NAME, "invalid name syntax"));
        let only = || parts()?.into_iter().exactly_one().map_err(|_| sql_error!(INVALID_NAME, "invalid name syntax"));
        match kind {
            RegKind::Class => Ok(self.resolve_text(&self.scope, text)?.oid()),
            RegKind::Type => Ok(self.type_named(text)?.0.oid()),
            RegKind::Proc | RegKind::Procedure => self.callable_oid(text, Syntax::Call, kind == RegKind::Procedure),
            RegKind::Oper | RegKind::Operator => self.callable_oid(text, Syntax::Operator, kind == RegKind::Operator),
            RegKind::Namespace => {
                let name = only()?;
                let schema = self.schema_in(&self.scope, &name).map(|schema| schema.oid);
                schema.ok_or_else(|| sql_error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
            }
            RegKind::Role => self.role_oid(&only()?),
            RegKind::Collation => {
                Ok(self.collation_named(&self.scope, &parts()?.iter().map(String::as_str).collect_vec())?.oid())
            }
            RegKind::Config | RegKind::Dictionary => {
                Ok(weft_types::search::Language::named(kind, text)?.identity(kind).0)
            }
        }
    }

    pub fn role_oid(&self, name: &str) -> SqlResult<Oid> {
        self.role(name)
            .map(|role| role.oid)
            .ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }

    fn callable_oid(&self, text: &str, syntax: Syntax, has_arguments: bool) -> SqlResult<Oid> {
        let (name, args) = match has_arguments {
            true => self.signature(text).map(|(name, args)| (name, Some(args)))?,
            false => (text, None),
        };
        let parts = split_name(name).ok_or_else(|| sql_error!(INVALID_NAME, "invalid name syntax"))?;
        let (schema, name) = self.split_qualified(&self.scope, &parts.iter().map(String::as_str).collect_vec())?;
        let mut overloads = self.overloads(syntax, schema, name);
        overloads.retain(|overload| args.as_ref().is_none_or(|args| overload.args == *args));
        match (&overloads[..], syntax) {
            ([], Syntax::Operator) => Err(sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {text}")),
            ([], _) => Err(sql_error!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist")),
            ([_, _, ..], Syntax::Operator) if !has_arguments => {
                Err(sql_error!(AMBIGUOUS_FUNCTION, "more than one operator named {text}"))
            }
            ([_, _, ..], _) if !has_arguments => {
                Err(sql_error!(AMBIGUOUS_FUNCTION, "more than one function named \"{text}\""))
            }
            ([first, ..], _) => Ok(first.oid),
        }
    }

    /// Takes apart `name(type, type)`.
    fn signature<'a>(&self, text: &'a str) -> SqlResult<(&'a str, Vec<Type>)> {
        let expected = |side| sql_error!(INVALID_TEXT_REPRESENTATION, "expected a {side} parenthesis");
        let (name, list) = text.split_once('(').ok_or_else(|| expected("left"))?;
        let (list, mut depth) = (list.trim_end().strip_suffix(')').ok_or_else(|| expected("right"))?, 0);
        let ends_type = |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        let names = list
            .split(ends_type)
            .map(str::trim)
            .filter(|name| !list.trim().is_empty() && !name.eq_ignore_ascii_case("none"));
        Ok((name, names.map(|name| Ok(self.type_named(name)?.0)).collect::<SqlResult<_>>()?))
    }

    /// A column's type as its definition has it.
    pub fn column_type(&self, ty: Type, typmod: Typmod) -> String {
        self.format_type(ty, Some(if ty.has_typmod() { typmod } else { NO_TYPMOD }))
    }
}
