//! Function calls: plain, set-returning and aggregate.

use itertools::Itertools;
use weft_functions::{Body, Call, Function, Host, Resolved, UserKind};
use weft_parser::{NodeEnum, ast, name_parts};
use weft_types::{Category, NO_TYPMOD, RegKind, SqlError, SqlResult, SqlState, Type, Value, sql_error};

use crate::binder::{Binder, Clause};
use crate::coerce::apply_typmod;
use crate::overload::Mismatch;
use crate::query::sort_order;
use crate::syntax::{builtin_name, expect_node, syntax_error, value_function};
use crate::{AggregateCall, ColumnId, Loose, Op, OrderedSet, Scalar, WindowFunction};

const ARGUMENTS_MAX: usize = 100;

pub(crate) fn unresolved(name: &str, args: &[Scalar], mismatch: Mismatch) -> SqlError {
    let signature = format!("{name}({})", args.iter().map(|arg| arg.ty).join(", "));
    match mismatch {
        Mismatch::None => sql_error!(UNDEFINED_FUNCTION, "function {signature} does not exist")
            .hint("No function matches the given name and argument types. You might need to add explicit type casts."),
        Mismatch::Invalid(error) => error,
        Mismatch::Several => sql_error!(AMBIGUOUS_FUNCTION, "function {signature} is not unique")
            .hint("Could not choose a best candidate function. You might need to add explicit type casts."),
    }
}

fn refuse_aggregate_syntax(call: &ast::FuncCall, name: &str) -> SqlResult<()> {
    let syntax = match call {
        _ if call.agg_star => format!("{name}(*)"),
        _ if call.agg_distinct => "DISTINCT".to_owned(),
        _ if call.agg_within_group => "WITHIN GROUP".to_owned(),
        _ if !call.agg_order.is_empty() => "ORDER BY".to_owned(),
        _ if call.agg_filter.is_some() => "FILTER".to_owned(),
        _ if call.over.is_some() => {
            let message = format!("OVER specified, but {name} is not a window function nor an aggregate function");
            return Err(sql_error!(WRONG_OBJECT_TYPE, "{message}"));
        }
        _ => return Ok(()),
    };
    Err(sql_error!(WRONG_OBJECT_TYPE, "{syntax} specified, but {name} is not an aggregate function"))
}

impl Binder<'_> {
    pub(crate) fn call(&mut self, call: &ast::FuncCall) -> SqlResult<Scalar> {
        self.resolve_call(call).map(|value| value.at(call.location)).map_err(|error| error.at(call.location))
    }

    /// The arguments, and the names that the last of them have.
    fn call_arguments<'c>(&mut self, call: &'c ast::FuncCall) -> SqlResult<(Vec<Scalar>, Vec<&'c str>)> {
        if call.args.len() > ARGUMENTS_MAX {
            return Err(sql_error!(
                TOO_MANY_ARGUMENTS,
                "cannot pass more than {ARGUMENTS_MAX} arguments to a function"
            ));
        }
        let (mut args, mut names) = (Vec::new(), Vec::<&str>::new());
        for node in &call.args {
            args.push(match &node.node {
                Some(NodeEnum::NamedArgExpr(named)) if names.contains(&&*named.name) => {
                    return Err(syntax_error(
                        format!("argument name \"{}\" used more than once", named.name),
                        named.location,
                    ));
                }
                Some(NodeEnum::NamedArgExpr(named)) => {
                    names.push(&named.name);
                    self.child(&named.arg)?
                }
                _ if names.is_empty() => self.expression(node)?,
                _ => return Err(syntax_error("positional argument cannot follow named argument", -1)),
            });
        }
        Ok((args, names))
    }

    fn choose(
        &mut self,
        call: &ast::FuncCall,
        args: &[Scalar],
        names: &[&str],
    ) -> SqlResult<Result<Resolved, Mismatch>> {
        let (schema, name) = self.split_name(&name_parts(&call.funcname))?;
        let types: Vec<Type> = args.iter().map(|arg| arg.ty).collect();
        let (overloads, is_variadic) = (self.overloads(schema, name)?, call.func_variadic);
        let resolved = self
            .with_user_casts(&types, |types| weft_functions::resolve(&overloads, Call { types, names, is_variadic }));
        if let Some(routine) =
            resolved.as_ref().ok().and_then(|found| self.routine_of(found.function)).filter(|_| schema.is_none())
        {
            self.note_loose(call.location, Loose::Name { schema: routine.schema, name: name.to_owned() });
        }
        Ok(resolved)
    }

    pub(crate) fn resolve_procedure(&mut self, call: &ast::FuncCall) -> SqlResult<(&'static Function, Vec<Scalar>)> {
        let (args, names) = self.call_arguments(call)?;
        let resolved = self.choose(call, &args, &names)?.map_err(|mismatch| {
            let mut error = unresolved(&name_parts(&call.funcname).join("."), &args, mismatch).at(call.location);
            error.message = error.message.replacen("function", "procedure", 1);
            error.hint = error.hint.as_ref().map(|hint| hint.replacen("function", "procedure", 1));
            error
        })?;
        let (function, args) = (resolved.function, self.in_parameter_order(resolved, args)?);
        Ok((function, self.arguments(function, args)?))
    }

    /// `value.name`, where that is no field but a function of the value.
    pub(crate) fn call_on(&mut self, name: &str, value: Scalar) -> SqlResult<Option<Scalar>> {
        let call = ast::FuncCall { funcname: vec![weft_parser::string_node(name)], location: -1, ..Default::default() };
        let counts: Vec<_> = self.correlations.iter().map(|open| open.parameters.len()).collect();
        match self.call_with(&call, vec![value], &[], &counts) {
            Err(error) if error.state == SqlState::UNDEFINED_FUNCTION => Ok(None),
            found => found.map(Some),
        }
    }

    fn resolve_call(&mut self, call: &ast::FuncCall) -> SqlResult<Scalar> {
        let parameter_counts: Vec<_> = self.correlations.iter().map(|open| open.parameters.len()).collect();
        let (args, names) = self.call_arguments(call)?;
        self.call_with(call, args, &names, &parameter_counts)
    }

    /// A type's name can be called as a cast, and a field's to select it.
    fn call_of_other(&mut self, call: &ast::FuncCall, arg: &Scalar) -> SqlResult<Option<Scalar>> {
        let parts = name_parts(&call.funcname);
        if let Some(field) = crate::record::field_named(arg, parts[0]).filter(|_| parts.len() == 1) {
            return Ok(Some(field));
        }
        let is_castable = |ty: &Type| {
            weft_functions::cast(arg.ty, *ty).is_some()
                && !ty.is_record()
                && !(arg.ty.is_record() && ty.category() == Category::String)
        };
        let ty = self.find_type(&parts, call.location)?.filter(is_castable);
        ty.map(|ty| self.cast(arg.clone(), ty, NO_TYPMOD, call.location)).transpose()
    }

    fn call_with(
        &mut self,
        call: &ast::FuncCall,
        args: Vec<Scalar>,
        names: &[&str],
        parameter_counts: &[usize],
    ) -> SqlResult<Scalar> {
        let (builtin, name) =
            (builtin_name(&call.funcname).unwrap_or_default(), &*name_parts(&call.funcname).join("."));
        let (set, window) = (OrderedSet::named(builtin), WindowFunction::named(builtin));
        let (mut chosen, mut args) = (self.choose(call, &args, names)?, args);
        if matches!(chosen, Err(Mismatch::Invalid(_))) && names.is_empty() {
            // Only the defaults may be left to settle a polymorphic type.
            args.extend(self.defaults_after(&name_parts(&call.funcname), args.len())?);
            chosen = self.choose(call, &args, names)?;
        }
        let resolved = match (chosen, set, window, &args[..]) {
            (Ok(resolved), ..) => resolved,
            (_, Some(set), ..) if call.agg_within_group || window.is_none() || !args.is_empty() => {
                return self.ordered_set_call(call, set, args, parameter_counts);
            }
            (_, _, _, [only]) if builtin == "pg_collation_for" => return self.collation_name(only),
            (_, _, Some(function), _) => return self.window_call(call, function, args),
            (Err(mismatch), _, _, [only]) if names.is_empty() && refuse_aggregate_syntax(call, name).is_ok() => {
                return self.call_of_other(call, only)?.ok_or_else(|| unresolved(name, &args, mismatch));
            }
            (Err(mismatch), ..) => return Err(unresolved(name, &args, mismatch)),
        };
        let (function, args) = (resolved.function, self.in_parameter_order(resolved, args)?);
        if let Body::Aggregate(_) | Body::User { kind: UserKind::Aggregate, .. } = function.body {
            if call.agg_within_group {
                return Err(sql_error!(
                    WRONG_OBJECT_TYPE,
                    "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP"
                ));
            }
            if !names.is_empty() {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "aggregates cannot use named arguments"));
            }
            let function = self.collated(function, &args)?;
            self.use_function(function);
            self.define_aggregate(function)?;
            if args.is_empty() && !call.agg_star {
                return Err(sql_error!(
                    WRONG_OBJECT_TYPE,
                    "{name}(*) must be used to call a parameterless aggregate function"
                ));
            }
            return match call.over {
                Some(_) => self.window_call(call, WindowFunction::Aggregate(function), args),
                None => self.aggregate_call(call, function, args, parameter_counts),
            };
        }
        refuse_aggregate_syntax(call, name)?;
        self.note_commit_time(function)?;
        match function.body {
            Body::Host(Host::TypeOf) => {
                return Ok(Scalar::constant(Value::Reg(RegKind::Type, args[0].ty.oid()), function.returns));
            }
            Body::Host(Host::NextVal | Host::SetVal) => self.definitions.usage.has_effects = true,
            Body::User { kind: UserKind::Procedure, .. } => {
                let types = args.iter().map(|arg| arg.ty).join(", ");
                return Err(sql_error!(WRONG_OBJECT_TYPE, "{name}({types}) is a procedure")
                    .hint("To call a procedure, use CALL."));
            }
            Body::User { .. } if matches!(function.returns, Type::Trigger | Type::EventTrigger) => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "trigger functions can only be called as triggers"));
            }
            _ => {}
        }
        let value = self.invoke(function, args)?.at(call.location);
        if crate::is_set(function) { self.set_call(value, name) } else { Ok(value) }
    }

    pub(crate) fn value_function(&mut self, call: &ast::SqlValueFunction) -> SqlResult<Scalar> {
        let (keyword, name) = value_function(call.op());
        let value = self.builtin(name, Vec::new()).map_err(|_| SqlError::unsupported(keyword))?;
        let typmod = if call.typmod < 0 { NO_TYPMOD } else { value.ty.typmod(&[call.typmod])? };
        Ok(apply_typmod(value, typmod, true).at(call.location))
    }

    pub(crate) fn set_call(&mut self, call: Scalar, name: &str) -> SqlResult<Scalar> {
        let clause = self.level().clause;
        if !matches!(
            clause,
            Clause::Select | Clause::Order | Clause::GroupBy | Clause::FromFunction | Clause::InsertRow
        ) {
            let place = clause.name();
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {place}"));
        }
        let known = self
            .level()
            .set_calls
            .iter()
            .find(|known| matches!(clause, Clause::Order | Clause::GroupBy) && known.1 == call);
        let id = known.map(|known| known.0).unwrap_or_else(|| {
            let id = self.columns().computed(name, call.ty, NO_TYPMOD);
            self.level().set_calls.push((id, call));
            id
        });
        Ok(self.column(id))
    }

    pub(crate) fn aggregate_filter(&mut self, call: &ast::FuncCall) -> SqlResult<Option<Scalar>> {
        let filter = call.agg_filter.as_deref();
        filter.map(|filter| self.in_clause(Clause::Filter, |binder| binder.condition(filter, "FILTER"))).transpose()
    }

    /// `parameter_counts` tells how many parameters each open correlation had before the arguments were bound.
    fn aggregate_call(
        &mut self,
        call: &ast::FuncCall,
        function: &'static Function,
        args: Vec<Scalar>,
        parameter_counts: &[usize],
    ) -> SqlResult<Scalar> {
        let (mut args, filter, mut order) = (self.arguments(function, args)?, self.aggregate_filter(call)?, Vec::new());
        for key in &call.agg_order {
            let key = expect_node!(key, SortBy);
            let value = self.child(&key.node)?;
            if call.agg_distinct && !args.iter().any(|arg| arg.nodes().take(2).any(|own| *own == value)) {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(sql_error!(INVALID_COLUMN_REFERENCE, "{message}").at(value.location));
            }
            order.push((self.ordered(value)?, sort_order(key)?));
        }
        if call.agg_distinct {
            args = args.into_iter().map(|arg| self.grouped(arg)).collect::<SqlResult<_>>()?;
        }
        let collation = self.result_collation(&args)?;
        let output = self.columns().collated("", function.returns, NO_TYPMOD, collation);
        let aggregate = AggregateCall { output, function, args, is_distinct: call.agg_distinct, filter, order };
        self.place_aggregate(aggregate, parameter_counts, call.location)
    }

    /// Adds an aggregate to the query that it belongs to, and gives its result.
    pub(crate) fn place_aggregate(
        &mut self,
        mut aggregate: AggregateCall,
        parameter_counts: &[usize],
        location: i32,
    ) -> SqlResult<Scalar> {
        let level = self.owning_level(aggregate.scalars_mut().collect(), parameter_counts);
        let owner = &self.levels[level];
        if !matches!(owner.clause, Clause::Select | Clause::Order | Clause::Having | Clause::WindowDefinition) {
            let place = owner.clause.name();
            return Err(sql_error!(GROUPING_ERROR, "aggregate functions are not allowed in {place}"));
        }
        for id in aggregate.scalars_mut().flat_map(|scalar| scalar.columns()) {
            if owner.aggregates.iter().any(|other| other.output == id) {
                return Err(sql_error!(GROUPING_ERROR, "aggregate function calls cannot be nested"));
            }
            if owner.window_calls.iter().any(|other| other.call.output == id) {
                return Err(sql_error!(
                    GROUPING_ERROR,
                    "aggregate function calls cannot contain window function calls"
                ));
            }
            if owner.set_calls.iter().any(|other| other.0 == id) {
                let message = "aggregate function calls cannot contain set-returning function calls";
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}"));
            }
        }
        let id = self.register_aggregate(level, aggregate);
        Ok(self.reference(level, id, location))
    }

    fn register_aggregate(&mut self, level: usize, new: AggregateCall) -> ColumnId {
        let aggregates = &mut self.levels[level].aggregates;
        let known = aggregates.iter().find(|old| {
            (old.function, &old.args, old.is_distinct, &old.filter, &old.order)
                == (new.function, &new.args, new.is_distinct, &new.filter, &new.order)
                && !new.args.iter().any(Scalar::is_volatile)
        });
        known.map(|old| old.output).unwrap_or_else(|| {
            let output = new.output;
            aggregates.push(new);
            output
        })
    }

    /// An aggregate belongs to the nearest query whose columns it names. If that is an enclosing one, this rewrites
    /// `values` as that query sees them.
    pub(crate) fn owning_level(&mut self, values: Vec<&mut Scalar>, parameter_counts: &[usize]) -> usize {
        let current = self.levels.len() - 1;
        let levels = values.iter().flat_map(|value| value.nodes()).filter_map(|node| match node.op {
            Op::Column(_) => Some(current),
            Op::Outer(slot) => Some(self.slots[&slot].0),
            _ => None,
        });
        let level = levels.max().unwrap_or(current);
        if level < current {
            let depth = self.levels[level].correlation;
            for (correlation, &count) in self.correlations.iter_mut().zip(parameter_counts).skip(depth) {
                correlation.parameters.truncate(count);
            }
            for value in values {
                value.substitute(&mut |node| {
                    let Op::Outer(slot) = node.op else { return None };
                    let (source, id) = self.slots[&slot];
                    Some(self.capture(source, id, depth, node.location))
                });
            }
        }
        level
    }
}
