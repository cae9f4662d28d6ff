//! Chooses among the functions or operators of one name, by the steps of the PostgreSQL manual's "Type Conversion".

use itertools::Itertools;
use weft_functions::{CastContext, Function, Volatility};
use weft_parser::{ast, name_parts};
use weft_types::{Category, SqlResult, Type, sql_error};

use crate::binder::Binder;
use crate::coerce::can_coerce;
use crate::syntax::builtin_name;
use crate::{Op, Scalar};

pub(crate) enum Mismatch {
    None,
    Several,
}

fn parameter(function: &Function, position: usize) -> Type {
    function.args[position.min(function.args.len() - 1)]
}

fn takes(function: &Function, count: usize) -> bool {
    function.args.len() == count || (function.is_variadic && count > function.args.len())
}

fn accepts(function: &Function, types: impl Iterator<Item = Type>) -> bool {
    types.enumerate().all(|(position, ty)| can_coerce(ty, parameter(function, position), CastContext::Implicit))
}

pub(crate) fn choose(overloads: &[&'static Function], types: &[Type]) -> Result<&'static Function, Mismatch> {
    if let Some(exact) = overloads.iter().find(|function| function.args == types) {
        return Ok(exact);
    }
    let viable = overloads.iter().copied().filter(|f| takes(f, types.len()) && accepts(f, types.iter().copied()));
    let mut viable: Vec<&Function> = viable.collect();
    // Overloads for arrays stand for polymorphic ones, which never match exactly: `'a' || 1` joins strings.
    let is_scalar = |function: &&Function| function.args.iter().all(|ty| ty.element().is_none());
    if types.iter().all(|ty| ty.element().is_none()) && viable.iter().any(is_scalar) {
        viable.retain(is_scalar);
    }
    let known = || types.iter().copied().enumerate().filter(|&(_, ty)| ty != Type::Unknown);
    let exact_matches = |function: &&Function| known().filter(|&(at, ty)| parameter(function, at) == ty).count();
    let preferred_matches = |function: &&Function| {
        let is_preferred = |wanted: Type, ty: Type| wanted.is_preferred() && wanted.category() == ty.category();
        known().filter(|&(at, ty)| parameter(function, at) == ty || is_preferred(parameter(function, at), ty)).count()
    };
    let mut candidates = viable.into_iter().max_set_by_key(exact_matches).into_iter().max_set_by_key(preferred_matches);
    if candidates.len() > 1 {
        narrow_by_category(&mut candidates, types);
    }
    if candidates.len() > 1
        && let Ok(only) = known().map(|(_, ty)| ty).all_equal_value()
        && let Ok(function) = candidates.iter().filter(|f| accepts(f, types.iter().map(|_| only))).exactly_one()
    {
        return Ok(function);
    }
    match candidates[..] {
        [] => Err(Mismatch::None),
        [function] => Ok(function),
        _ => Err(Mismatch::Several),
    }
}

/// Guesses a category for each unknown argument, strings before all others, and keeps the candidates that fit.
fn narrow_by_category(candidates: &mut Vec<&'static Function>, types: &[Type]) {
    let mut guesses = Vec::new();
    for position in types.iter().positions(|&ty| ty == Type::Unknown) {
        let wanted = || candidates.iter().map(|function| parameter(function, position));
        let category = match wanted().map(Type::category).all_equal_value() {
            Ok(category) => category,
            Err(_) if wanted().any(|ty| ty.category() == Category::String) => Category::String,
            Err(_) => return,
        };
        guesses.push((position, category, wanted().any(|ty| ty.category() == category && ty.is_preferred())));
    }
    let fits = |function: &&Function| {
        guesses.iter().all(|&(position, category, has_preferred)| {
            let wanted = parameter(function, position);
            wanted.category() == category && (wanted.is_preferred() || !has_preferred)
        })
    };
    if candidates.iter().any(fits) {
        candidates.retain(fits);
    }
}

pub(crate) fn choose_operator(name: &str, types: &[Type], location: i32) -> SqlResult<&'static Function> {
    let overloads = weft_functions::operators(name);
    if let [Type::Unknown, ty] | [ty, Type::Unknown] = *types
        && let Some(function) = overloads.iter().find(|function| function.args == [ty, ty])
    {
        return Ok(function);
    }
    choose(overloads, types).map_err(|mismatch| {
        let (call, (subject, advice)) = match types {
            [left, right] => (format!("{left} {name} {right}"), ("types", "explicit type casts")),
            _ => (format!("{name} {}", types.iter().join(" ")), ("type", "an explicit type cast")),
        };
        let error = match mismatch {
            Mismatch::None => sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {call}").hint(format!(
                "No operator matches the given name and argument {subject}. You might need to add {advice}."
            )),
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
        let convert = |(position, arg)| self.implicit(arg, parameter(function, position), function.name);
        args.into_iter().enumerate().map(convert).collect()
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
