//! Calls of functions and operators, once `weft_functions` has chosen among their overloads.

use itertools::Itertools;
pub(crate) use weft_functions::Mismatch;
use weft_functions::{Call, Function, Resolved, Source};
use weft_parser::{ast, name_parts};
use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::binder::Binder;
use crate::syntax::builtin_name;
use crate::{Op, Scalar};

fn unresolved_operator(name: &str, types: &[Type], mismatch: Mismatch) -> SqlError {
    let (call, (subject, advice)) = match types {
        [left, right] => (format!("{left} {name} {right}"), ("types", "explicit type casts")),
        _ => (format!("{name} {}", types.iter().join(" ")), ("type", "an explicit type cast")),
    };
    match mismatch {
        Mismatch::None => sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {call}").hint(format!(
            "No operator matches the given name and argument {subject}. You might need to add {advice}."
        )),
        Mismatch::Invalid(error) => error,
        Mismatch::Several => sql_error!(AMBIGUOUS_FUNCTION, "operator is not unique: {call}")
            .hint("Could not choose a best candidate operator. You might need to add explicit type casts."),
    }
}

/// Whether they are rows with fields that have no order in common, which is an error once those are reached.
fn may_be_unlike(left: Type, right: Type) -> bool {
    let types = |ty: Type| ty.fields().unwrap_or_default().iter().map(|field| field.ty.oid());
    left.is_record() && right.is_record() && !(types(left).eq(types(right)) && left.is_ordered())
}

/// With its schema, unless that is `pg_catalog`.
pub(crate) fn operator_name(name: &[ast::Node]) -> String {
    builtin_name(name).map_or_else(|| name_parts(name).join("."), str::to_owned)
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
            Source::Default(position) => self.default_argument(resolved.function, position),
        };
        resolved.arguments.into_iter().zip(&resolved.function.args).map(argument).collect()
    }

    pub(crate) fn invoke(&mut self, function: &'static Function, args: Vec<Scalar>) -> SqlResult<Scalar> {
        self.use_function(function);
        let args = self.arguments(function, args)?;
        let function = self.collated(function, &args)?;
        if let (Some(comparison), [left, right]) = (function.comparison, &args[..])
            && may_be_unlike(left.ty, right.ty)
        {
            let order = self.builtin("order of records", args)?;
            return Ok(Scalar::predicate(Op::Compare(comparison), vec![order, Scalar::constant(0, Type::Int4)]));
        }
        Ok(Scalar::new(function.comparison.map_or(Op::Call(function), Op::Compare), args, function.returns))
    }

    /// Calls a built-in function that some syntax stands for.
    pub(crate) fn builtin(&mut self, name: &str, args: Vec<Scalar>) -> SqlResult<Scalar> {
        let types: Vec<Type> = args.iter().map(|arg| arg.ty).collect();
        let resolved = weft_functions::resolve(weft_functions::functions(name), Call::positional(&types));
        let resolved = resolved.map_err(|mismatch| crate::call::unresolved(name, &args, mismatch))?;
        let (function, args) = (resolved.function, self.in_parameter_order(resolved, args)?);
        self.invoke(function, args)
    }

    pub(crate) fn choose_operator(
        &mut self,
        name: &str,
        types: &[Type],
        location: i32,
    ) -> SqlResult<&'static Function> {
        let (overloads, oids) = self.operator_overloads(name)?;
        let chosen = self.with_user_casts(types, |types| weft_functions::resolve_operator(&overloads, types));
        let chosen = chosen.map_err(|mismatch| unresolved_operator(name, types, mismatch).at(location))?;
        let own = overloads.iter().zip(oids).find(|(own, _)| own.origin == chosen.origin);
        own.into_iter().filter(|own| own.1 != 0).for_each(|(_, oid)| self.name_relation(oid));
        Ok(chosen)
    }

    pub(crate) fn operator(&mut self, name: &str, args: Vec<Scalar>, location: i32) -> SqlResult<Scalar> {
        let types: Vec<Type> = args.iter().map(|arg| arg.ty).collect();
        let function = self.choose_operator(name, &types, location)?;
        let call = self.invoke(function, args).map_err(|error| error.at(location))?;
        let call = if crate::is_set(function) { self.set_call(call, "")? } else { call };
        Ok(if types.len() == 1 { call.at(location) } else { call })
    }
}
