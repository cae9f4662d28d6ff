//! Chooses among the functions or operators of one name, by the steps of the PostgreSQL manual's "Type Conversion".

use std::borrow::Cow;
use std::ops::Range;

use itertools::Itertools;
use weft_types::{Category, SqlError, SqlResult, Type, Value, sql_error};

use crate::polymorphic::Settled;
use crate::{CastContext, Function, can_coerce};

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub types: &'a [Type],
    /// The names of the last arguments.
    pub names: &'a [&'a str],
    /// Whether the last argument is marked VARIADIC.
    pub is_variadic: bool,
}

impl<'a> Call<'a> {
    pub fn positional(types: &'a [Type]) -> Call<'a> {
        Call { types, names: &[], is_variadic: false }
    }
}

pub struct Resolved {
    /// Has no polymorphic types, and one argument for each of `arguments`.
    pub function: &'static Function,
    pub arguments: Vec<Source>,
}

/// Where an argument of the chosen function comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Given(usize),
    /// An array of these arguments of the call.
    Packed(Range<usize>),
    /// The default of this parameter of a user's function.
    Default(usize),
    Constant(Value),
}

#[derive(Debug)]
pub enum Mismatch {
    None,
    Several,
    Invalid(SqlError),
}

/// A function that takes as many arguments, with such names, as the call has.
#[derive(Clone)]
struct Candidate {
    function: &'static Function,
    /// The type that it wants of each argument of the call.
    wanted: Cow<'static, [Type]>,
    /// The parameter of each argument, if any has a name.
    parameters: Vec<usize>,
    /// Whether the last parameter takes the remaining arguments one by one.
    is_expanded: bool,
}

impl Candidate {
    fn new(function: &'static Function, call: Call) -> Option<Candidate> {
        let (given, declared) = (call.types.len(), &function.args[..]);
        let required = declared.len() - function.defaults;
        let mut candidate = Candidate { function, wanted: declared.into(), parameters: Vec::new(), is_expanded: false };
        if !call.names.is_empty() {
            let named = call.names.iter().map(|name| function.arg_names.iter().position(|own| own == name));
            let parameters: Vec<_> = (0..given - call.names.len()).map(Some).chain(named).collect::<Option<_>>()?;
            let is_complete = (0..required).all(|parameter| parameters.contains(&parameter));
            if !is_complete || !parameters.iter().all_unique() || (function.is_variadic && !call.is_variadic) {
                return None;
            }
            candidate.wanted = parameters.iter().map(|&at| declared.get(at).copied()).collect::<Option<_>>()?;
            candidate.parameters = parameters;
        } else if function.is_variadic && !call.is_variadic && given >= declared.len() {
            let (&last, fixed) = declared.split_last()?;
            let each = match last {
                Type::AnyArray => Type::AnyElement,
                Type::AnyCompatibleArray => Type::AnyCompatible,
                _ => last.scalar(),
            };
            candidate.wanted = fixed.iter().copied().pad_using(given, |_| each).collect();
            candidate.is_expanded = true;
        } else {
            candidate.wanted = declared.get(..given).filter(|_| given >= required)?.into();
        }
        Some(candidate)
    }

    fn pairs(&self, types: &[Type]) -> impl Iterator<Item = (Type, Type)> + Clone {
        self.wanted.iter().copied().zip(types.iter().copied())
    }

    fn accepts(&self, types: &[Type]) -> bool {
        let fits =
            |(wanted, given): (Type, Type)| wanted.is_polymorphic() || can_coerce(given, wanted, CastContext::Implicit);
        self.pairs(types).all(fits)
            && (!self.wanted.iter().any(|ty| ty.is_polymorphic())
                || Settled::from_arguments(self.pairs(types)).is_some())
    }

    fn sources(&self, given: usize) -> Vec<Source> {
        let Candidate { function, .. } = self;
        let (declared, required) = (function.args.len(), function.args.len() - function.defaults);
        if self.is_expanded && function.args.last() == Some(&Type::Any) {
            return (0..given).map(Source::Given).collect();
        }
        let source = |parameter: usize| match self.parameters.iter().position(|&own| own == parameter) {
            Some(position) => Source::Given(position),
            None if self.is_expanded && parameter == declared - 1 => Source::Packed(parameter..given),
            None if self.parameters.is_empty() && parameter < given => Source::Given(parameter),
            None => function
                .default_values
                .get(parameter - required)
                .cloned()
                .map_or(Source::Default(parameter), Source::Constant),
        };
        (0..declared).map(source).collect()
    }

    fn finish(&self, call: Call) -> SqlResult<Resolved> {
        let (function, arguments) = (self.function, self.sources(call.types.len()));
        let is_open = |ty: &Type| *ty == Type::Record || ty.is_polymorphic();
        let function = if function.args.iter().any(is_open) || arguments.len() != function.args.len() {
            let settled = Settled::from_arguments(self.pairs(call.types)).unwrap_or_default();
            let settle = |(position, source): (usize, &Source)| match (function.args.get(position), source) {
                (Some(Type::Record), &Source::Given(at)) if call.types[at].is_record() => Ok(call.types[at]),
                (declared, _) => settled.settle(declared.copied().unwrap_or(Type::Any)),
            };
            let args = arguments.iter().enumerate().map(settle).collect::<SqlResult<Vec<_>>>()?;
            function.typed(&args, settled.settle(function.returns)?)
        } else {
            function
        };
        if !(call.is_variadic && function.is_variadic && function.args.last() == Some(&Type::Any)) {
            return Ok(Resolved { function, arguments });
        }
        match call.types.last().and_then(|ty| ty.base().element()) {
            Some(_) => Ok(Resolved { function: function.spreading(), arguments }),
            None => Err(sql_error!(DATATYPE_MISMATCH, "VARIADIC argument must be an array")),
        }
    }
}

/// Of two overloads with the same parameters, the earlier hides the later.
pub fn resolve(overloads: &[&'static Function], call: Call) -> Result<Resolved, Mismatch> {
    let mut candidates: Vec<_> = overloads.iter().filter_map(|function| Candidate::new(function, call)).collect();
    if candidates.iter().any(|candidate| *candidate.wanted == *call.types) {
        candidates.retain(|candidate| *candidate.wanted == *call.types);
    } else {
        candidates.retain(|candidate| candidate.accepts(call.types));
    }
    if candidates.len() > 1 {
        candidates = best_matches(visible(candidates), call.types);
    }
    match &candidates[..] {
        [] => Err(Mismatch::None),
        [chosen] => chosen.finish(call).map_err(Mismatch::Invalid),
        _ => Err(Mismatch::Several),
    }
}

/// One with a single argument is a prefix.
pub fn resolve_operator(overloads: &[&'static Function], types: &[Type]) -> Result<&'static Function, Mismatch> {
    let exact = |types: &[Type]| overloads.iter().copied().find(|function| function.args == types);
    let found = match *types {
        [Type::Unknown, ty] | [ty, Type::Unknown] => exact(&[ty, ty]).or_else(|| exact(&[ty.base(), ty.base()])),
        _ => exact(types),
    };
    found.map_or_else(|| resolve(overloads, Call::positional(types)).map(|resolved| resolved.function), Ok)
}

/// Drops each candidate that another hides: an earlier one of the same signature, or one that is not variadic.
fn visible(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let is_hidden = |position: usize, own: &Candidate| {
        candidates.iter().enumerate().filter(|(_, other)| other.wanted == own.wanted).any(|(at, other)| {
            match (own.is_expanded, other.is_expanded) {
                (true, false) => true,
                (false, true) => false,
                _ => at < position && other.function.args == own.function.args,
            }
        })
    };
    candidates.iter().enumerate().filter(|&(at, own)| !is_hidden(at, own)).map(|(_, own)| own.clone()).collect()
}

fn best_matches(candidates: Vec<Candidate>, types: &[Type]) -> Vec<Candidate> {
    let types: Vec<_> = types.iter().map(|ty| ty.base()).collect();
    let count = |test: fn(Type, Type) -> bool| {
        let types = &types;
        move |candidate: &Candidate| {
            candidate.pairs(types).filter(|&(wanted, ty)| ty != Type::Unknown && test(wanted, ty)).count()
        }
    };
    let exact = count(|wanted, ty| wanted == ty);
    let preferred = count(|wanted, ty| wanted == ty || (wanted.is_preferred() && wanted.category() == ty.category()));
    let mut candidates = candidates.into_iter().max_set_by_key(exact).into_iter().max_set_by_key(preferred);
    if candidates.len() > 1 && types.contains(&Type::Unknown) {
        narrow_by_category(&mut candidates, &types);
        if let Ok(&only) = types.iter().filter(|&&ty| ty != Type::Unknown).all_equal_value()
            && let Ok(chosen) = candidates.iter().filter(|own| own.accepts(&vec![only; types.len()])).exactly_one()
        {
            return vec![chosen.clone()];
        }
    }
    candidates
}

/// Guesses a category for each unknown argument, strings before all others, and keeps the candidates that fit.
fn narrow_by_category(candidates: &mut Vec<Candidate>, types: &[Type]) {
    let mut guesses = Vec::new();
    for position in types.iter().positions(|&ty| ty == Type::Unknown) {
        let wanted = || candidates.iter().map(|candidate| candidate.wanted[position]);
        let category = match wanted().map(Type::category).all_equal_value() {
            Ok(category) => category,
            Err(_) if wanted().any(|ty| ty.category() == Category::String) => Category::String,
            Err(_) => return,
        };
        guesses.push((position, category, wanted().any(|ty| ty.category() == category && ty.is_preferred())));
    }
    let fits = |candidate: &Candidate| {
        guesses.iter().all(|&(position, category, has_preferred)| {
            let wanted = candidate.wanted[position];
            wanted.category() == category && (wanted.is_preferred() || !has_preferred)
        })
    };
    if candidates.iter().any(fits) {
        candidates.retain(fits);
    }
}
