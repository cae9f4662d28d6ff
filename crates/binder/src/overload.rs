//! Calls of functions and operators, once `weft_functions` has chosen among their overloads.

use itertools::Itertools;
pub(crate) use weft_functions::Mismatch;
use weft_functions::{Call, Function, Resolved, Source, Volatility};
use weft_parser::{ast, name_parts};
use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::binder::Binder;
use crate::syntax::builtin_name;
use crate::{Op, Scalar};

/// For a call whose arguments go to the function as they are.
pub(crate) fn choose(overloads: &[&'static Function], types: &[Type]) -> Result<&'static Function, Mismatch> {
    weft_functions::resolve(overloads, Call::positional(types)).map(|resolved| resolved.function)
}

pub(crate) fn choose_operator(name: &str, types: &[Type], location: i32) -> SqlResult<&'static Function> {
    weft_functions::resolve_operator(weft_functions::operators(name), types).map_err(|mismatch| {
        let (call, (subject, advice)) = match types {
            [left, right] => (format!("{left} {name} {right}"), ("types", "explicit type casts")),
            _ => (format!("{name} {}", types.iter().join(" ")), ("type", "an explicit type cast")),
        };
        let error = match mismatch {
            Mismatch::None => sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {call}").hint(format!(
                "No operator matches the given name and argument {subject}. You might need to add {advice}."
            )),
            Mismatch::Invalid(error) => error,
            Mismatch::Several => sql_error!(AMBIGUOUS_FUNCTION, "operator is not unique: {call}")
                .hint("Could not choose a best candidate operator. You might need to add explicit type casts."),
        };
        error.at(location)
    })
}

pub(crate) fn operator_name(name: &[ast::Node]) -> SqlResult<&str> {
    builtin_name(name).ok_or_else(|| {
        let name = name_parts(name).join(".");
        sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {name}")
    })
}

impl Binder<'_> {
    /// Converts `args` to the types that `function` takes.
    pub(crate) fn arguments(&mut self, function: &Function, args: Vec<Scalar>) -> SqlResult<Vec<Scalar>> {
        args.into_iter().zip(&function.args).map(|(arg, &ty)| self.implicit(arg, ty, function.name)).collect()
    }

    /// Puts the arguments of a call in the order of the chosen function's parameters.
    pub(crate) fn in_parameter_order(&mut self, resolved: Resolved, mut given: Vec<Scalar>) -> SqlResult<Vec<Scalar>> {
        let mut take = |position: usize| std::mem::replace(&mut given[position], Scalar::null(Type::Unknown));
        let argument = |(source, &ty): (Source, &Type)| match source {
            Source::Given(position) => Ok(take(position)),
            Source::Constant(value) => Ok(Scalar::constant(value, ty)),
            Source::Packed(positions) => {
                let elements = positions.map(|position| self.implicit(take(position), ty.scalar(), "VARIADIC"));
                Ok(Scalar::new(Op::Array(ty.scalar()), elements.collect::<SqlResult<_>>()?, ty))
            }
            Source::Default(_) => Err(SqlError::unsupported("a default argument")),
        };
        resolved.arguments.into_iter().zip(&resolved.function.args).map(argument).collect()
    }

    pub(crate) fn invoke(&mut self, function: &'static Function, args: Vec<Scalar>) -> SqlResult<Scalar> {
        self.volatile_calls += usize::from(function.volatility == Volatility::Volatile);
        let op = function.comparison.map_or(Op::Call(function), Op::Compare);
        Ok(Scalar::new(op, self.arguments(function, args)?, function.returns))
    }

    pub(crate) fn operator(&mut self, name: &str, args: Vec<Scalar>, location: i32) -> SqlResult<Scalar> {
        let types: Vec<Type> = args.iter().map(|arg| arg.ty).collect();
        let call = self.invoke(choose_operator(name, &types, location)?, args)?;
        Ok(if types.len() == 1 { call.at(location) } else { call })
    }
}
