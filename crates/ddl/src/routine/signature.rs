//! A routine's parameters and result.

use itertools::Itertools;
use weft_catalog::{Parameter, ParameterMode, Routine, RoutineKind};
use weft_exec::ExpressionKind;
use weft_parser::ast::{self, FunctionParameterMode as Mode};
use weft_types::{NO_TYPMOD, SqlResult, Type, sql_error};

use crate::ddl::{Ddl, fail, nodes, required};

/// A type that a polymorphic one can stand for.
pub(super) fn example_of(ty: Type) -> Type {
    match ty.name() {
        _ if !ty.is_polymorphic() => ty,
        name if name.ends_with("multirange") => Type::Int4Multirange,
        name if name.ends_with("range") => Type::Int4Range,
        "anyarray" | "anycompatiblearray" => Type::Int4.array().unwrap_or(ty),
        _ => Type::Int4,
    }
}

pub(super) fn is_binary_coercible(from: Type, to: Type) -> bool {
    let is_text = |ty| matches!(ty, Type::Text | Type::Varchar);
    from == to || from.base() == to || (is_text(from.base()) && is_text(to)) || (from.is_record() && to == Type::Record)
}

/// Fails unless the inputs decide what a polymorphic `ty` is.
pub(super) fn check_determined(ty: Type, mut inputs: impl Iterator<Item = Type>, what: &str) -> SqlResult<()> {
    let (is_compatible, is_range) =
        (|ty: Type| ty.name().starts_with("anycompatible"), |ty: Type| ty.name().ends_with("range"));
    let decides = |input: Type| match ty.is_polymorphic() {
        true => {
            input.is_polymorphic() && is_compatible(input) == is_compatible(ty) && (is_range(input) || !is_range(ty))
        }
        false => input == Type::Internal,
    };
    match ty {
        Type::Internal if !inputs.any(decides) => {
            fail!(INVALID_FUNCTION_DEFINITION, "unsafe use of pseudo-type \"internal\"")
        }
        _ if ty.is_polymorphic() && !inputs.any(decides) => {
            Err(sql_error!(INVALID_FUNCTION_DEFINITION, "cannot determine {what} data type")
                .detail(format!("A result of type {ty} requires at least one input that decides it.")))
        }
        _ => Ok(()),
    }
}

/// The type that the output parameters make up, if there are any.
pub(super) fn output_type(routine: &Routine) -> Option<Type> {
    match routine.parameters.iter().filter(|parameter| parameter.mode.is_output()).collect_vec()[..] {
        [] => None,
        [only] if routine.kind != RoutineKind::Procedure => Some(only.ty),
        _ => Some(Type::Record),
    }
}

impl Ddl<'_> {
    pub(super) fn add_parameters(&self, routine: &mut Routine, list: &[ast::Node]) -> SqlResult<()> {
        let is_procedure = routine.kind == RoutineKind::Procedure;
        for given in nodes!(list, FunctionParameter) {
            let name = required(&given.arg_type)?;
            let ty = self.resolve_type(name)?.0;
            self.require_type(ty)?;
            let mode = match given.mode() {
                Mode::FuncParamOut => ParameterMode::Out,
                Mode::FuncParamInout => ParameterMode::InOut,
                Mode::FuncParamVariadic => ParameterMode::Variadic,
                Mode::FuncParamTable => ParameterMode::Table,
                _ => ParameterMode::In,
            };
            let (earlier, is_passed) = (&routine.parameters, mode.is_input() || is_procedure);
            let shares_name = |other: &Parameter| {
                other.name == given.name
                    && (other.mode.is_input() && mode.is_input() || other.mode.is_output() && mode.is_output())
            };
            let is_array = ty.element().is_some() || matches!(ty.name(), "any" | "anyarray" | "anycompatiblearray");
            let fault = if name.setof {
                "functions cannot accept set arguments".into()
            } else if is_passed && earlier.iter().any(|other| other.mode == ParameterMode::Variadic) {
                "VARIADIC parameter must be the last input parameter".into()
            } else if mode == ParameterMode::Variadic && !is_array {
                "VARIADIC parameter must be an array".into()
            } else if !given.name.is_empty() && earlier.iter().any(shares_name) {
                format!("parameter name \"{}\" used more than once", given.name)
            } else if given.defexpr.is_some() && !mode.is_input() {
                "only input parameters can have default values".into()
            } else if is_passed && given.defexpr.is_none() && earlier.iter().any(|other| other.default.is_some()) {
                "input parameters after one with a default value must also have defaults".into()
            } else {
                String::new()
            };
            if !fault.is_empty() {
                return Err(sql_error!(INVALID_FUNCTION_DEFINITION, "{fault}").at(given.location));
            }
            let default = given.defexpr.as_deref().map(|node| self.parameter_default(node, ty, routine)).transpose()?;
            routine.parameters.push(Parameter { name: given.name.clone(), mode, ty, default });
        }
        if routine.input_types().count() > 100 {
            fail!(TOO_MANY_ARGUMENTS, "functions cannot have more than 100 arguments");
        }
        let mut outputs = routine.parameters.iter().filter(|parameter| parameter.mode.is_output());
        outputs.try_for_each(|parameter| check_determined(parameter.ty, routine.input_types(), "result"))
    }

    fn parameter_default(&self, node: &ast::Node, ty: Type, routine: &mut Routine) -> SqlResult<String> {
        let target = (!ty.is_polymorphic() && ty != Type::Any).then_some((ty, NO_TYPMOD));
        let stored =
            self.stored_expression(node, ExpressionKind::Default, None, target).map_err(|error| {
                match &*error.message {
                    "cannot use column reference in DEFAULT expression" => {
                        sql_error!(INVALID_COLUMN_REFERENCE, "cannot use table references in parameter default value")
                    }
                    _ => error,
                }
            })?;
        routine.uses.extend(stored.uses);
        Ok(stored.text)
    }
}

/// Fails unless everything that calls `old` can go on calling `new`.
pub(super) fn check_replacement(old: &Routine, new: &Routine) -> SqlResult<()> {
    let outputs = |routine: &Routine| {
        let outputs = routine.parameters.iter().filter(|parameter| parameter.mode.is_output());
        outputs.map(|parameter| (parameter.name.clone(), parameter.ty)).collect_vec()
    };
    let inputs = |routine: &Routine| routine.parameters.iter().filter(|own| own.mode.is_input()).cloned().collect_vec();
    let pairs = inputs(old).into_iter().zip(inputs(new)).collect_vec();
    let direct = |routine: &Routine| match &routine.kind {
        RoutineKind::Aggregate(aggregate) => aggregate.direct_parameters,
        _ => None,
    };
    let fault = if std::mem::discriminant(&old.kind) != std::mem::discriminant(&new.kind)
        || direct(old).is_some() != direct(new).is_some()
    {
        fail!(WRONG_OBJECT_TYPE, "cannot change routine kind");
    } else if (old.result.oid(), old.returns_set) != (new.result.oid(), new.returns_set)
        || (old.result == Type::Record && outputs(old) != outputs(new))
    {
        "cannot change return type of existing function".into()
    } else if let Some((old, _)) = pairs.iter().find(|(old, new)| !old.name.is_empty() && old.name != new.name) {
        format!("cannot change name of input parameter \"{}\"", old.name)
    } else if pairs.iter().any(|(old, new)| old.default.is_some() && new.default.is_none()) {
        "cannot remove parameter defaults from existing function".into()
    } else if direct(old) != direct(new) {
        "cannot change number of direct arguments of an aggregate function".into()
    } else {
        return Ok(());
    };
    let fault: String = fault;
    Err(sql_error!(INVALID_FUNCTION_DEFINITION, "{fault}").hint("Drop it first."))
}
