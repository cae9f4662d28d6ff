//! Defines what is called: functions, procedures, aggregates, operators, casts and triggers.

mod aggregate;
mod event_trigger;
mod function;
mod operator;
mod signature;
mod trigger;

use itertools::Itertools;
use weft_catalog::{Callee, Privileges, RoutineKind};
use weft_functions::{Body, Call, Function, Mismatch};
use weft_parser::ast::{self, ObjectType};
use weft_parser::{NodeEnum, OptionValue, name_parts, string_node};
use weft_types::{Oid, SqlError, SqlResult, Type, sql_error};

pub use self::event_trigger::fires_event_triggers;
use crate::ddl::{Ddl, fail};

/// The name that an option of a definition has for its value.
fn option_name(option: &ast::DefElem) -> SqlResult<Vec<ast::Node>> {
    Ok(match option.value() {
        Some(NodeEnum::TypeName(name)) => name.names.clone(),
        Some(NodeEnum::List(list)) => list.items.clone(),
        _ => vec![string_node(&option.text()?)],
    })
}

fn routine_oid(callee: &Callee) -> Option<Oid> {
    if let Callee::Routine(oid) = callee { Some(*oid) } else { None }
}

impl Ddl<'_> {
    pub async fn define_callable(&mut self, node: &NodeEnum) -> SqlResult<()> {
        match node {
            NodeEnum::CreateFunctionStmt(create) => self.create_function(create).await,
            NodeEnum::AlterFunctionStmt(alter) => self.alter_function(alter).await,
            NodeEnum::CreateTrigStmt(create) => self.create_trigger(create).await,
            NodeEnum::CreateCastStmt(create) => self.create_cast(create).await,
            NodeEnum::AlterOperatorStmt(alter) => self.alter_operator(alter).await,
            NodeEnum::DefineStmt(define) if define.kind() == ObjectType::ObjectAggregate => {
                self.create_aggregate(define).await
            }
            NodeEnum::DefineStmt(define) if define.kind() == ObjectType::ObjectOperator => {
                self.create_operator(define).await
            }
            _ => Err(SqlError::unsupported("this kind of statement")),
        }
    }

    fn option_type(&self, option: &ast::DefElem) -> SqlResult<Type> {
        let name = match option.value() {
            Some(NodeEnum::TypeName(name)) if name.setof => {
                fail!(INVALID_FUNCTION_DEFINITION, "SETOF type not allowed here")
            }
            Some(NodeEnum::TypeName(name)) => name.clone(),
            _ => ast::TypeName { names: option_name(option)?, typemod: -1, location: -1, ..Default::default() },
        };
        let ty = self.resolve_type(&name)?.0;
        self.require_type(ty).map(|()| ty)
    }

    /// The plain functions of a name, built in or not, each as a definition would name it.
    fn callees(&self, name: &[ast::Node]) -> SqlResult<Vec<(Callee, &'static Function)>> {
        let (schema, name) = self.split_checked(name)?;
        let builtins = weft_functions::functions(if matches!(schema, None | Some("pg_catalog")) { name } else { "" });
        let builtins = builtins.iter().filter(|function| !matches!(function.body, Body::Aggregate(_)));
        let builtins = builtins.map(|&own| (Callee::BuiltIn { name: name.into(), arguments: own.args.to_vec() }, own));
        let routines = self.catalog().find_routines(&self.scope, schema, name).into_iter();
        let routines = routines.filter(|routine| routine.kind == RoutineKind::Function);
        Ok(builtins.chain(routines.map(|own| (Callee::Routine(own.oid), weft_exec::routine_function(own)))).collect())
    }

    /// The function that takes exactly `types`.
    fn exact_callee(&self, name: &[ast::Node], types: &[Type]) -> SqlResult<(Callee, &'static Function)> {
        let found = self.callees(name)?.into_iter().find(|(_, function)| *function.args == *types);
        self.allowed(found.ok_or_else(|| no_function(name, types))?)
    }

    /// The function that can take `types`, with the types that it then has.
    fn fitting_callee(&self, name: &[ast::Node], types: &[Type]) -> SqlResult<(Callee, &'static Function)> {
        if let Ok(exact) = self.exact_callee(name, types) {
            return Ok(exact);
        }
        let fit = |function: &'static Function| {
            // A polymorphic type stands for a concrete one, so that the usual rules can judge it.
            let types = types.iter().map(|&ty| signature::example_of(ty)).collect_vec();
            let is_variadic = function.is_variadic && function.args.last() != Some(&Type::Any);
            weft_functions::resolve(&[function], Call { types: &types, names: &[], is_variadic })
        };
        let takes =
            |wanted: Type, given: Type| wanted.is_polymorphic() || wanted == Type::Any || !given.is_polymorphic();
        let mut all = self.callees(name)?;
        all.retain(|(_, function)| function.args.iter().zip(types).all(|(&wanted, &given)| takes(wanted, given)));
        let mut fitting = all.into_iter().filter_map(|(callee, function)| match fit(function) {
            Err(Mismatch::None) => None,
            resolved => Some((callee, function, resolved)),
        });
        let (callee, declared, resolved) = fitting.next().ok_or_else(|| no_function(name, types))?;
        let function = match resolved {
            Err(Mismatch::Invalid(error)) => return Err(error),
            Ok(resolved) if !types.iter().any(|ty| ty.is_polymorphic()) => resolved.function,
            _ => declared,
        };
        let is_same = |(&wanted, &given): (&Type, &Type)| {
            wanted.is_polymorphic() || wanted == Type::Any || signature::is_binary_coercible(given, wanted)
        };
        if !function.args.iter().zip(types).all(is_same) {
            let signature = format!("{}({})", function.name, function.args.iter().join(", "));
            fail!(DATATYPE_MISMATCH, "function {signature} requires run-time type coercion");
        }
        self.allowed((callee, function))
    }

    fn allowed(&self, found: (Callee, &'static Function)) -> SqlResult<(Callee, &'static Function)> {
        if let Body::User { oid, .. } = found.1.body {
            self.require(oid, Privileges::EXECUTE)?;
        }
        Ok(found)
    }
}

fn no_function(name: &[ast::Node], types: &[Type]) -> SqlError {
    sql_error!(
        UNDEFINED_FUNCTION,
        "function {}({}) does not exist",
        name_parts(name).join("."),
        types.iter().join(", ")
    )
}
