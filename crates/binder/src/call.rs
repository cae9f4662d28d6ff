//! Function calls: plain, set-returning and aggregate.

use itertools::Itertools;
use weft_functions::{Body, Call, Function, Host};
use weft_parser::{ast, name_parts};
use weft_types::{NO_TYPMOD, RegKind, SqlError, SqlResult, Type, Value, sql_error};

use crate::binder::{Binder, Clause};
use crate::coerce::apply_typmod;
use crate::overload::{Mismatch, choose};
use crate::query::sort_order;
use crate::syntax::{builtin_name, expect_node, value_function};
use crate::{AggregateCall, ColumnId, Op, OrderedSet, Scalar, WindowFunction};

pub(crate) fn unresolved(call: &ast::FuncCall, args: &[Scalar], mismatch: Mismatch) -> SqlError {
    let signature = format!("{}({})", name_parts(&call.funcname).join("."), args.iter().map(|arg| arg.ty).join(", "));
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

    fn resolve_call(&mut self, call: &ast::FuncCall) -> SqlResult<Scalar> {
        let parameter_counts: Vec<_> = self.correlations.iter().map(|open| open.parameters.len()).collect();
        let (name, mut args) = (builtin_name(&call.funcname).unwrap_or_default(), self.expressions(&call.args)?);
        if let Some(set) = OrderedSet::named(name) {
            return self.ordered_set_call(call, set, args, &parameter_counts);
        }
        if call.agg_within_group {
            return Err(SqlError::unsupported(format_args!("WITHIN GROUP for {name}")));
        }
        if let Some(function) = WindowFunction::named(name).filter(|_| weft_functions::functions(name).is_empty()) {
            return self.window_call(call, function, args);
        }
        let types: Vec<Type> = args.iter().map(|arg| arg.ty).collect();
        let shape = Call { types: &types, names: &[], is_variadic: call.func_variadic };
        let resolved = match (weft_functions::resolve(weft_functions::functions(name), shape), Type::from_name(name)) {
            (Ok(resolved), _) => resolved,
            // A type's name can be called as a cast.
            (Err(_), Some(ty)) if args.len() == 1 && weft_functions::cast(types[0], ty).is_some() => {
                refuse_aggregate_syntax(call, name)?;
                return self.cast(args.remove(0), ty, NO_TYPMOD, call.location);
            }
            (Err(mismatch), _) => return Err(unresolved(call, &args, mismatch)),
        };
        let (function, args) = (resolved.function, self.in_parameter_order(resolved, args)?);
        if let Body::Aggregate(_) = function.body {
            if args.is_empty() && !call.agg_star {
                return Err(sql_error!(
                    WRONG_OBJECT_TYPE,
                    "{name}(*) must be used to call a parameterless aggregate function"
                ));
            }
            return match call.over {
                Some(_) => self.window_call(call, WindowFunction::Aggregate(function), args),
                None => self.aggregate_call(call, function, args, &parameter_counts),
            };
        }
        refuse_aggregate_syntax(call, name)?;
        match function.body {
            Body::Host(Host::TypeOf) => {
                return Ok(Scalar::constant(Value::Reg(RegKind::Type, types[0].oid()), function.returns));
            }
            Body::Host(Host::NextVal | Host::SetVal) => self.definitions.usage.has_effects = true,
            _ => {}
        }
        let value = self.invoke(function, args)?.at(call.location);
        if matches!(function.body, Body::Set(_)) { self.set_call(value, name) } else { Ok(value) }
    }

    pub(crate) fn value_function(&mut self, call: &ast::SqlValueFunction) -> SqlResult<Scalar> {
        let (keyword, name) = value_function(call.op());
        let function = choose(weft_functions::functions(name), &[]).map_err(|_| SqlError::unsupported(keyword))?;
        let typmod = if call.typmod < 0 { NO_TYPMOD } else { function.returns.typmod(&[call.typmod])? };
        Ok(apply_typmod(self.invoke(function, Vec::new())?, typmod, true).at(call.location))
    }

    fn set_call(&mut self, call: Scalar, name: &str) -> SqlResult<Scalar> {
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
            if call.agg_distinct && !args.contains(&value) {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(sql_error!(INVALID_COLUMN_REFERENCE, "{message}").at(value.location));
            }
            order.push((self.comparable(value, "ordering")?, sort_order(key)?));
        }
        if call.agg_distinct {
            args = args.into_iter().map(|arg| self.comparable(arg, "equality")).collect::<SqlResult<_>>()?;
        }
        let output = self.columns().computed("", function.returns, NO_TYPMOD);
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
