//! CREATE AGGREGATE.

use itertools::Itertools;
use weft_catalog::{Address, Aggregate, Callee, Parameter, ParameterMode, Routine, RoutineKind};
use weft_functions::Function;
use weft_parser::{NodeEnum, OptionList, OptionValue, ast};
use weft_types::{Category, SqlError, SqlResult, SqlState, Type, Value};

use super::function::parallel_safety;
use super::signature::{check_determined, is_binary_coercible};
use super::{option_name, routine_oid};
use crate::ddl::{Ddl, fail, items};

/// The options that are kept but change no answer.
const HINTS: [&str; 15] = [
    "sspace",
    "combinefunc",
    "serialfunc",
    "deserialfunc",
    "msfunc",
    "minvfunc",
    "mstype",
    "msspace",
    "mfinalfunc",
    "mfinalfunc_extra",
    "finalfunc_modify",
    "mfinalfunc_modify",
    "minitcond",
    "sortop",
    "hypothetical",
];
const OTHERS: [&str; 10] = [
    "sfunc",
    "sfunc1",
    "stype",
    "stype1",
    "initcond",
    "initcond1",
    "finalfunc",
    "finalfunc_extra",
    "basetype",
    "parallel",
];

struct Options<'a>(&'a [ast::Node]);

impl Options<'_> {
    fn get(&self, name: &str) -> Option<&ast::DefElem> {
        self.0.options().filter(|option| option.defname.trim_end_matches('1') == name).last()
    }

    fn required(&self, name: &str) -> SqlResult<&ast::DefElem> {
        let Some(option) = self.get(name) else {
            fail!(INVALID_FUNCTION_DEFINITION, "aggregate {name} must be specified")
        };
        Ok(option)
    }

    fn flag(&self, name: &str) -> SqlResult<bool> {
        self.get(name).map_or(Ok(false), OptionValue::boolean)
    }
}

impl Ddl<'_> {
    pub(super) async fn create_aggregate(&mut self, define: &ast::DefineStmt) -> SqlResult<()> {
        let (mut routine, options) =
            (self.new_routine(&define.defnames, RoutineKind::Function).await?, Options(&define.definition));
        let mut hints = Vec::new();
        for option in define.definition.options() {
            let name = &*option.defname;
            if HINTS.contains(&name) {
                hints.push((name.to_owned(), option.text().map_or("true".into(), String::from)));
            } else if !OTHERS.contains(&name) {
                self.warn(SqlState::SYNTAX_ERROR, format!("aggregate attribute \"{name}\" not recognized"));
            }
        }
        let modes = hints.iter().filter(|(name, _)| name.ends_with("_modify"));
        if let Some((name, _)) =
            { modes }.find(|(_, value)| !["read_only", "shareable", "read_write"].contains(&&**value))
        {
            fail!(SYNTAX_ERROR, "parameter \"{name}\" must be READ_ONLY, SHAREABLE, or READ_WRITE");
        }
        options.required("stype").and(options.required("sfunc"))?;
        let direct_parameters = self.aggregate_parameters(&mut routine, define, &options)?;
        if direct_parameters.is_none() && options.get("hypothetical").is_some() {
            fail!(INVALID_FUNCTION_DEFINITION, "only ordered-set aggregates can be hypothetical");
        }
        let mut aggregate = self.aggregate_steps(&mut routine, &options, "", direct_parameters)?;
        self.check_hints(&mut routine, &options, &aggregate)?;
        aggregate.options = hints;
        routine.parallel = options.get("parallel").map_or(Ok('u'), parallel_safety)?;
        (routine.language, routine.body) = ("internal".into(), "aggregate_dummy".into());
        (routine.volatility, routine.cost, routine.kind) = ('i', 1.0, RoutineKind::Aggregate(Box::new(aggregate)));
        self.put_routine(&mut routine, define.replace).await
    }

    /// Gives how many come before `ORDER BY`.
    fn aggregate_parameters(
        &self,
        routine: &mut Routine,
        define: &ast::DefineStmt,
        options: &Options,
    ) -> SqlResult<Option<usize>> {
        match (define.oldstyle, options.get("basetype")) {
            (true, None) => fail!(INVALID_FUNCTION_DEFINITION, "aggregate input type must be specified"),
            (true, Some(base)) if base.text()?.eq_ignore_ascii_case("any") => {}
            (true, Some(base)) => {
                let ty = self.option_type(base)?;
                routine.parameters.push(Parameter { name: String::new(), mode: ParameterMode::In, ty, default: None });
            }
            (false, Some(_)) => {
                fail!(INVALID_FUNCTION_DEFINITION, "basetype is redundant with aggregate input type specification")
            }
            (false, None) => self.add_parameters(routine, define.args.first().map_or(&[], items))?,
        }
        Ok(match define.args.get(1).and_then(|node| node.node.as_ref()) {
            Some(NodeEnum::Integer(count)) => usize::try_from(count.ival).ok(),
            _ => None,
        })
    }

    fn support(
        &self,
        routine: &mut Routine,
        option: &ast::DefElem,
        types: &[Type],
    ) -> SqlResult<(Callee, &'static Function)> {
        let (callee, function) = self.fitting_callee(&option_name(option)?, types)?;
        if weft_exec::is_set(function) {
            fail!(DATATYPE_MISMATCH, "function {} returns a set", function.name);
        }
        routine.uses.extend(routine_oid(&callee).map(Address::from));
        Ok((callee, function))
    }

    /// Sets the result's type. With the `prefix` "m", these are the steps for a moving frame.
    fn aggregate_steps(
        &self,
        routine: &mut Routine,
        options: &Options,
        prefix: &str,
        direct: Option<usize>,
    ) -> SqlResult<Aggregate> {
        let named = |name: &str| format!("{prefix}{name}");
        let (state, inputs) =
            (self.option_type(options.required(&named("stype"))?)?, routine.input_types().collect_vec());
        if state == Type::Internal {
            return Err(SqlError::unsupported("an aggregate whose state is of type internal"));
        } else if state.category() == Category::Pseudo && !state.is_polymorphic() {
            fail!(INVALID_FUNCTION_DEFINITION, "aggregate transition data type cannot be {state}");
        }
        let initial = options.get(&named("initcond")).map(|option| option.text().map(String::from)).transpose()?;
        if let Some(text) = initial.as_ref().filter(|_| !state.is_polymorphic()) {
            Value::parse(state, text, &self.functions.style)?;
        }
        check_determined(state, inputs.iter().copied(), "transition")?;
        let with_state = |types: &[Type]| [&[state], types].concat();
        let aggregated = &inputs[direct.unwrap_or(0).min(inputs.len().saturating_sub(1))..];
        let (transition, function) =
            self.support(routine, options.required(&named("sfunc"))?, &with_state(aggregated))?;
        if function.returns != state && !(function.returns.is_polymorphic() && state.is_polymorphic()) {
            fail!(DATATYPE_MISMATCH, "return type of transition function {} is not {state}", function.name);
        } else if function.is_strict
            && initial.is_none()
            && !aggregated.first().is_some_and(|&ty| is_binary_coercible(ty, state))
        {
            fail!(
                INVALID_FUNCTION_DEFINITION,
                "must not omit initial value when transition function is strict and transition type is not compatible with input type"
            );
        }
        let finish_takes_extra = options.flag(&named("finalfunc_extra"))?;
        let passed = with_state(if finish_takes_extra { &inputs } else { &inputs[..direct.unwrap_or(0)] });
        let finish =
            options.get(&named("finalfunc")).map(|option| self.support(routine, option, &passed)).transpose()?;
        if finish_takes_extra && finish.as_ref().is_some_and(|finish| finish.1.is_strict) {
            fail!(INVALID_FUNCTION_DEFINITION, "final function with extra arguments must not be declared STRICT");
        }
        routine.result = finish.as_ref().map_or(state, |finish| finish.1.returns);
        check_determined(routine.result, inputs.iter().copied(), "result").map_err(|mut error| {
            error.state = SqlState::DATATYPE_MISMATCH;
            error
        })?;
        let finish = finish.map(|finish| finish.0);
        Ok(Aggregate {
            transition,
            state,
            initial,
            finish,
            finish_takes_extra,
            direct_parameters: direct,
            options: Vec::new(),
        })
    }

    /// The functions for partial and moving aggregation are never called, but must be right.
    fn check_hints(&self, routine: &mut Routine, options: &Options, plain: &Aggregate) -> SqlResult<()> {
        if options.get("serialfunc").or(options.get("deserialfunc")).is_some() {
            fail!(
                INVALID_FUNCTION_DEFINITION,
                "serialization functions may be specified only when the aggregate transition data type is internal"
            );
        }
        if let Some(option) = options.get("combinefunc")
            && self.support(routine, option, &[plain.state; 2])?.1.returns != plain.state
        {
            fail!(DATATYPE_MISMATCH, "return type of combine function {} is not {}", option.text()?, plain.state);
        }
        if options.get("mstype").is_none() {
            let mut moving = ["msfunc", "minvfunc", "mfinalfunc", "msspace", "minitcond"].into_iter();
            let Some(name) = moving.find(|name| options.get(name).is_some()) else { return Ok(()) };
            fail!(INVALID_FUNCTION_DEFINITION, "aggregate {name} must not be specified without mstype");
        }
        let (result, inverse) = (routine.result, options.required("minvfunc")?);
        let moving = self.aggregate_steps(routine, options, "m", plain.direct_parameters)?;
        let types = [moving.state].into_iter().chain(routine.input_types()).collect_vec();
        let (forward, inverse) =
            (self.support(routine, options.required("msfunc")?, &types)?.1, self.support(routine, inverse, &types)?.1);
        if inverse.returns != forward.returns {
            fail!(
                DATATYPE_MISMATCH,
                "return type of inverse transition function {} is not {}",
                inverse.name,
                moving.state
            );
        } else if inverse.is_strict != forward.is_strict {
            fail!(
                INVALID_FUNCTION_DEFINITION,
                "strictness of aggregate's forward and inverse transition functions must match"
            );
        } else if routine.result != result {
            fail!(
                INVALID_FUNCTION_DEFINITION,
                "moving-aggregate implementation returns type {}, but plain implementation returns type {result}",
                routine.result
            );
        }
        Ok(())
    }
}
