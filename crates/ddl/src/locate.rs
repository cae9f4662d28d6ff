//! Finds the object that a statement names, whatever its kind.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, ColumnState, Object, ParameterMode, Relation, Routine, RoutineKind};
use weft_parser::ast::{self, ObjectType};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{Collation, Oid, SqlError, SqlResult, SqlState, Type, sql_error};

use crate::ddl::{Ddl, fail, items, no_such_column, with_article, wrong_kind};
use crate::names::relation_name;
use crate::tags::kind_name;

fn required_by_system(what: String) -> SqlError {
    sql_error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot change {what} because it is required by the database system")
}

impl Ddl<'_> {
    pub fn locate(&self, kind: ObjectType, node: &ast::Node) -> SqlResult<Address> {
        use ObjectType as K;
        let (list, name) = (items(node), name_parts(items(node)).concat());
        let undefined = || sql_error!(UNDEFINED_OBJECT, "{} \"{name}\" does not exist", kind_name(kind));
        let oid = match (kind, &node.node) {
            (K::ObjectTable | K::ObjectView | K::ObjectMatview | K::ObjectIndex | K::ObjectSequence, _) => {
                self.relation_of_kind(&relation_name(list)?, kind)?.oid()
            }
            (K::ObjectColumn | K::ObjectTabconstraint | K::ObjectTrigger | K::ObjectPolicy | K::ObjectRule, _) => {
                let (relation, part) = list.split_at(list.len().saturating_sub(1));
                if relation.is_empty() {
                    fail!(SYNTAX_ERROR, "column name must be qualified");
                }
                return self.locate_part(kind, &self.resolve(&relation_name(relation)?)?, &name_parts(part).concat());
            }
            (K::ObjectType | K::ObjectDomain, _) => self.locate_type(kind, node)?,
            (K::ObjectDomconstraint, _) => {
                self.domain_constraint(self.locate_type(K::ObjectDomain, &list[0])?, &name)?
            }
            (K::ObjectStatisticExt, _) => self.locate_statistics(list)?,
            (K::ObjectEventTrigger, _) => self.locate_event_trigger(&name)?,
            (K::ObjectSchema, _) => self.schema_named(&name)?,
            (K::ObjectDatabase, _) => self.database_named(&name)?,
            (K::ObjectRole, _) => self.role_named(&name)?,
            (K::ObjectExtension, _) => self.catalog().extension(self.scope.database, &name).ok_or_else(undefined)?.oid,
            (K::ObjectCollation, _) => {
                let oid = Collation::oid(self.catalog().collation_named(&self.scope, &name_parts(list))?);
                self.catalog().collation(oid).ok_or_else(|| required_by_system(format!("collation \"{name}\"")))?.oid
            }
            (K::ObjectOperator, Some(NodeEnum::ObjectWithArgs(operator))) => self.locate_operator(operator)?,
            (_, Some(NodeEnum::ObjectWithArgs(routine))) => self.find_routine(routine, kind)?.oid,
            (K::ObjectCast, _) => {
                let [source, target] = self.argument_types(list)?[..] else { return Err(undefined()) };
                let missing =
                    || sql_error!(UNDEFINED_OBJECT, "cast from type {source} to type {target} does not exist");
                self.catalog().find_cast(self.scope.database, source, target).ok_or_else(missing)?.oid
            }
            _ => return Err(SqlError::unsupported("this kind of object")),
        };
        Ok(oid.into())
    }

    pub fn relation_of_kind(&self, name: &ast::RangeVar, kind: ObjectType) -> SqlResult<Relation> {
        match self.resolve(name)? {
            relation if relation.kind() == kind_name(kind) && !matches!(relation, Relation::System(_)) => Ok(relation),
            other => Err(wrong_kind(&other, &kind_name(kind))),
        }
    }

    /// A column, constraint, trigger, rule or policy.
    pub fn locate_part(&self, kind: ObjectType, relation: &Relation, name: &str) -> SqlResult<Address> {
        if kind == ObjectType::ObjectColumn {
            let is_named = |column: &weft_catalog::Column| column.state == ColumnState::Visible && column.name == name;
            return match relation {
                Relation::Index(..) | Relation::Sequence(_) | Relation::System(_) => Err(wrong_kind(relation, "table")),
                _ => match relation.columns().iter().position(is_named) {
                    Some(slot) => Ok(Address::column(relation.oid(), slot)),
                    None => Err(no_such_column(relation.name(), name)),
                },
            };
        }
        let (word, parts): (_, Vec<(Oid, &String)>) = match (kind, self.catalog().object(relation.oid())) {
            (ObjectType::ObjectTrigger, Some(object)) => {
                ("trigger", object.triggers().iter().map(|own| (own.oid, &own.name)).collect())
            }
            (ObjectType::ObjectRule, Some(Object::View(view))) if name == "_RETURN" => {
                fail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot change rule _RETURN because view {} requires it",
                    view.name
                )
            }
            (ObjectType::ObjectRule, _) => ("rule", relation.rules().iter().map(|own| (own.oid, &own.name)).collect()),
            (ObjectType::ObjectPolicy, Some(Object::Table(table))) => {
                ("policy", table.policies.iter().map(|own| (own.oid, &own.name)).collect())
            }
            (ObjectType::ObjectTabconstraint, Some(object)) => {
                ("constraint", object.constraints().into_iter().map(|own| (own.oid, &own.name)).collect())
            }
            _ => return Err(wrong_kind(relation, "table")),
        };
        let holder = if kind == ObjectType::ObjectRule { "relation" } else { "table" };
        let missing =
            || sql_error!(UNDEFINED_OBJECT, "{word} \"{name}\" for {holder} \"{}\" does not exist", relation.name());
        parts.into_iter().find(|part| part.1 == name).map(|part| part.0.into()).ok_or_else(missing)
    }

    /// The object that defines a type. It is named by a type name, or by a list of identifiers.
    pub fn locate_type(&self, kind: ObjectType, node: &ast::Node) -> SqlResult<Oid> {
        let ty = match &node.node {
            Some(NodeEnum::TypeName(name)) => self.resolve_type(name)?.0,
            _ => self.type_named(items(node))?,
        };
        if kind == ObjectType::ObjectDomain && !ty.is_domain() {
            fail!(WRONG_OBJECT_TYPE, "\"{ty}\" is not a domain");
        }
        match self.catalog().relation(self.catalog().whole_object(ty.oid()).map_or(0, Object::oid)) {
            Some(Relation::Composite(composite)) if ty.element().is_none() => Ok(composite.oid),
            _ if self.catalog().is_type(ty.oid()) => Ok(ty.oid()),
            _ => Err(required_by_system(format!("type {ty}"))),
        }
    }

    pub fn type_named(&self, names: &[ast::Node]) -> SqlResult<Type> {
        let name = ast::TypeName { names: names.to_vec(), typemod: -1, location: -1, ..Default::default() };
        Ok(self.resolve_type(&name)?.0)
    }

    pub fn argument_types(&self, list: &[ast::Node]) -> SqlResult<Vec<Type>> {
        crate::ddl::nodes!(list, TypeName).map(|name| Ok(self.resolve_type(name)?.0)).collect()
    }

    pub fn split_checked<'n>(&self, names: &'n [ast::Node]) -> SqlResult<(Option<&'n str>, &'n str)> {
        let (schema, name) = self.catalog().split_qualified(&self.scope, &name_parts(names))?;
        schema.map(|schema| self.catalog().find_schema(&self.scope, schema)).transpose()?;
        Ok((schema, name))
    }

    pub fn locate_operator(&self, operator: &ast::ObjectWithArgs) -> SqlResult<Oid> {
        let ((schema, name), types) = (self.split_checked(&operator.objname)?, self.argument_types(&operator.objargs)?);
        if operator.objargs.last().is_some_and(|right| right.node.is_none()) {
            fail!(SYNTAX_ERROR, "postfix operators are not supported");
        }
        let mut all = self.catalog().find_operators(&self.scope, schema, name).into_iter();
        let found = all.find(|own| own.left.iter().chain([&own.right]).eq(&types)).map(|own| own.oid);
        let (left, right) = types.split_at(types.len().saturating_sub(1));
        let signature =
            left.iter().map(Type::to_string).chain([name.into()]).chain(right.iter().map(Type::to_string)).join(" ");
        found.ok_or_else(|| sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {signature}"))
    }

    /// `kind` is that of a function, a procedure, an aggregate or any routine.
    pub fn find_routine(&self, named: &ast::ObjectWithArgs, kind: ObjectType) -> SqlResult<Arc<Routine>> {
        let ((schema, name), types) = (self.split_checked(&named.objname)?, self.argument_types(&named.objargs)?);
        let word = if kind == ObjectType::ObjectRoutine { "function".into() } else { kind_name(kind) };
        let is_of_kind = |routine: &Routine| match routine.kind {
            _ if kind == ObjectType::ObjectRoutine => true,
            RoutineKind::Function => kind == ObjectType::ObjectFunction,
            RoutineKind::Procedure => kind == ObjectType::ObjectProcedure,
            RoutineKind::Aggregate(_) => kind != ObjectType::ObjectProcedure,
        };
        let matches = |routine: &&Arc<Routine>| {
            let all = routine.parameters.iter().filter(|parameter| parameter.mode != ParameterMode::Table);
            match named.args_unspecified {
                true => is_of_kind(routine),
                false => {
                    routine.input_types().eq(types.iter().copied())
                        || (routine.kind == RoutineKind::Procedure
                            && all.map(|parameter| parameter.ty).eq(types.iter().copied()))
                }
            }
        };
        let (written, found) =
            (name_parts(&named.objname).join("."), self.catalog().find_routines(&self.scope, schema, name));
        let signature = format!("{written}({})", types.iter().join(", "));
        let is_built_in = weft_functions::functions(name).iter().any(|function| function.args == types);
        match found.into_iter().filter(matches).collect_vec()[..] {
            [routine] if is_of_kind(routine) => Ok(routine.clone()),
            [_] => fail!(WRONG_OBJECT_TYPE, "{signature} is not {}", with_article(&word)),
            [] if named.args_unspecified => {
                fail!(UNDEFINED_FUNCTION, "could not find {} named \"{written}\"", with_article(&word))
            }
            [] if is_built_in && matches!(schema, None | Some("pg_catalog")) => {
                Err(required_by_system(format!("function {signature}")))
            }
            [] => fail!(UNDEFINED_FUNCTION, "{word} {signature} does not exist"),
            _ => Err(SqlError::new(SqlState::AMBIGUOUS_FUNCTION, format!("{word} name \"{written}\" is not unique"))
                .hint(format!("Specify the argument list to select the {word} unambiguously."))),
        }
    }
}
