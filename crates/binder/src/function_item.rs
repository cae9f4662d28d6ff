//! FROM items that are computed: functions, a trigger's transition tables, and samples of a table.

use std::borrow::Cow;

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::Relation;
use weft_functions::Body;
use weft_parser::{NodeEnum, ast, name_parts};
use weft_types::{NO_TYPMOD, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::names::{Entry, Field};
use crate::record::field_at;
use crate::syntax::{builtin_name, column_name, expect_node, kind, required, syntax_error};
use crate::{ColumnId, Op, Operator, Scalar, logical};

impl Binder<'_> {
    pub(crate) fn function_item(&mut self, item: &ast::RangeFunction) -> SqlResult<(LogicalPlan, Entry)> {
        let mut nodes = Vec::new();
        for function in &item.functions {
            let parts = &expect_node!(function, List).items;
            let own = if let Some(NodeEnum::List(list)) = parts.get(1).and_then(|part| part.node.as_ref()) {
                &list.items[..]
            } else {
                &[]
            };
            if !own.is_empty() && !item.coldeflist.is_empty() {
                return Err(syntax_error("multiple column definition lists are not allowed for the same function", -1));
            }
            match kind(&parts[0])? {
                // Here alone, unnest takes several arrays and runs through them side by side.
                NodeEnum::FuncCall(call)
                    if builtin_name(&call.funcname) == Some("unnest") && call.args.len() > 1 && own.is_empty() =>
                {
                    let single =
                        |array: &ast::Node| Box::new(ast::FuncCall { args: vec![array.clone()], ..(**call).clone() });
                    nodes.extend(
                        call.args.iter().map(|array| {
                            (Cow::Owned(ast::Node { node: Some(NodeEnum::FuncCall(single(array))) }), own)
                        }),
                    );
                }
                _ => nodes.push((Cow::Borrowed(&parts[0]), if own.is_empty() { &item.coldeflist } else { own })),
            }
        }
        if !item.coldeflist.is_empty() && (nodes.len() > 1 || item.ordinality) {
            let form = if item.ordinality {
                "WITH ORDINALITY cannot be used with"
            } else {
                "ROWS FROM() with multiple functions cannot have"
            };
            return Err(syntax_error(format!("{form} a column definition list"), -1));
        }
        let mut calls = Vec::new();
        for (node, definitions) in &nodes {
            let value = self.function_in_from(node)?;
            let alias = item.alias.as_ref().filter(|_| nodes.len() == 1).map(|alias| &*alias.aliasname);
            let name = self.result_name(&value).or(alias).unwrap_or(column_name(node)).to_owned();
            calls.push((name, self.shaped(value, definitions)?));
        }
        let (plan, fields, results) = match &calls[..] {
            // This is how a search names its query. As a plain value it can reach the index of the table beside it.
            [(name, value)]
                if value.ty == Type::TsQuery
                    && !item.ordinality
                    && !matches!(value.op, Op::Call(function) if crate::is_set(function)) =>
            {
                let id = self.columns().computed(name, value.ty, value.typmod);
                let plan = self.definitions.columns.project(logical::one_row(), vec![(id, value.clone())])?;
                (plan, vec![Field::new(name, id)], vec![id])
            }
            _ => self.spread(calls, item.ordinality)?,
        };
        let mut whole = results.into_iter().exactly_one().ok().filter(|_| !item.ordinality);
        if let Some(ty) = whole.map(|id| self.definitions.columns[id].ty).filter(|ty| ty.is_record()) {
            // A NULL row comes out as a row of NULLs.
            let row = Scalar::new(Op::Row(ty.base()), fields.iter().map(|field| self.column(field.id)).collect(), ty);
            whole = (ty.oid() != Type::Record.oid()).then(|| self.stand_in(row)).transpose()?;
        }

        Ok((plan, Entry { whole, ..Entry::new(Some(column_name(&nodes[0].0)), fields) }.aliased(item.alias.as_ref())?))
    }

    fn function_in_from(&mut self, node: &ast::Node) -> SqlResult<Scalar> {
        let (value, mut level) =
            self.within(Level::new(Vec::new(), Clause::FromFunction), |binder| binder.expression(node))?;
        match level.set_calls.pop() {
            None => self.known(value),
            Some((id, call)) if level.set_calls.is_empty() && value.as_column() == Some(id) => Ok(call),
            Some((_, call)) => {
                Err(sql_error!(FEATURE_NOT_SUPPORTED, "set-returning functions must appear at top level of FROM")
                    .at(call.location))
            }
        }
    }

    /// Gives a result of type `record` the columns that a definition list has.
    fn shaped(&mut self, mut value: Scalar, definitions: &[ast::Node]) -> SqlResult<Scalar> {
        let problem = match (value.ty, definitions) {
            (Type::Record, []) => "is required for functions returning \"record\"",
            (_, []) => return Ok(value),
            (Type::Record, _) => "",
            (ty, _) if ty.oid() != Type::Record.oid() && ty.is_record() => {
                "is redundant for a function returning a named composite type"
            }
            (ty, _) if !ty.is_record() => "is only allowed for functions returning \"record\"",
            _ if self.has_output_parameters(&value) => "is redundant for a function with OUT parameters",
            _ => "",
        };
        if !problem.is_empty() {
            return Err(syntax_error(format!("a column definition list {problem}"), value.location));
        }
        let mut fields = Vec::<weft_types::Field>::new();
        for (node, slot) in definitions.iter().zip(0..) {
            let definition = expect_node!(node, ColumnDef);
            let ((ty, typmod), name) = (self.type_named(required(&definition.type_name)?)?, definition.colname.clone());
            if fields.iter().any(|field| field.name == name) {
                return Err(sql_error!(DUPLICATE_COLUMN, "column name \"{name}\" specified more than once"));
            }
            fields.push(weft_types::Field { name, ty, typmod, slot });
        }
        let shape = Type::record_of(fields);
        let types = |ty: Type| ty.fields().unwrap_or_default().iter().map(|field| field.ty);
        match &mut value.op {
            Op::Call(function) if value.ty == Type::Record => *function = function.returning(shape),
            _ if types(value.ty).eq(types(shape)) => {}
            _ => {
                return Err(sql_error!(
                    DATATYPE_MISMATCH,
                    "function return row and query-specified return row do not match"
                ));
            }
        }
        Ok(Scalar { ty: shape, ..value })
    }

    fn has_output_parameters(&self, value: &Scalar) -> bool {
        let Op::Call(function) = value.op else { return false };
        match function.body {
            Body::User { oid, .. } => {
                self.environment.catalog.routine(oid).is_some_and(|routine| routine.result.is_record())
            }
            _ => weft_functions::function(function.origin).is_some_and(|declared| declared.returns.is_record()),
        }
    }

    /// The name of a function's only OUT parameter.
    fn result_name<'n>(&self, value: &Scalar) -> Option<&'n str>
    where
        Self: 'n,
    {
        let Op::Call(function) = value.op else { return None };
        let Body::User { oid, .. } = function.body else { return function.result_name };
        let outputs =
            self.environment.catalog.routine(oid)?.parameters.iter().filter(|parameter| parameter.mode.is_output());
        Some(&*outputs.exactly_one().ok()?.name).filter(|name| !name.is_empty())
    }

    /// Runs named calls side by side. Gives the columns, with a row's fields spread out, and the calls' own results.
    fn spread(
        &mut self,
        calls: Vec<(String, Scalar)>,
        has_ordinality: bool,
    ) -> SqlResult<(LogicalPlan, Vec<Field>, Vec<ColumnId>)> {
        let (mut values, mut expanded) = (Vec::new(), Vec::new());
        for (name, call) in calls {
            let id = self.column_for(&name, &call)?;
            let result = self.column(id);
            match call.ty.fields() {
                Some(fields) => values
                    .extend(fields.iter().enumerate().map(|(at, field)| (field.name.clone(), field_at(&result, at)))),
                None => values.push((name, result)),
            }
            expanded.push((id, call));
        }
        let ordinality = has_ordinality.then(|| self.columns().computed("ordinality", Type::Int8, NO_TYPMOD));
        values.extend(ordinality.map(|id| ("ordinality".to_owned(), self.column(id))));
        let results: Vec<ColumnId> = expanded.iter().map(|call| call.0).collect();
        let outputs: Vec<ColumnId> = results.iter().copied().chain(ordinality).collect();
        let plan =
            self.columns().over(Operator::Expand { calls: expanded, ordinality }, logical::one_row(), &outputs)?;
        let plan = self.materialize(plan, values.iter_mut().map(|(name, value)| (name.as_str(), value)))?;
        Ok((
            plan,
            values.into_iter().filter_map(|(name, value)| Some(Field::new(name, value.as_column()?))).collect(),
            results,
        ))
    }

    pub(crate) fn transition_table(&mut self, name: &ast::RangeVar) -> SqlResult<Option<(LogicalPlan, Vec<Field>)>> {
        let table = self
            .variables()
            .filter(|_| name.schemaname.is_empty())
            .and_then(|variables| variables.table(&name.relname));
        let Some((argument, ty)) = table else { return Ok(None) };
        let rows = self.builtin("unnest", vec![Scalar::new(Op::Argument(argument), Vec::new(), ty)])?;
        self.spread(vec![(String::new(), rows)], false).map(|(plan, fields, _)| Some((plan, fields)))
    }

    /// Both methods choose row by row, by a hash of the key and the seed.
    pub(crate) fn sample(&mut self, sample: &ast::RangeTableSample) -> SqlResult<(LogicalPlan, Entry)> {
        let (plan, entry) = self.relation(expect_node!(required(&sample.relation)?, RangeVar))?;
        let (Some((Relation::Table(_), _)), method) = (&entry.relation, name_parts(&sample.method).join(".")) else {
            let message = "TABLESAMPLE clause can only be applied to tables and materialized views";
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}").at(sample.location));
        };
        if !matches!(builtin_name(&sample.method), Some("system" | "bernoulli")) {
            return Err(sql_error!(UNDEFINED_OBJECT, "tablesample method {method} does not exist").at(sample.location));
        }
        let [percent] = &sample.args[..] else {
            let message = format!("tablesample method {method} requires 1 argument, not {}", sample.args.len());
            return Err(sql_error!(INVALID_TABLESAMPLE_ARGUMENT, "{message}").at(sample.location));
        };
        let number = |binder: &mut Self, node: &ast::Node, construct| {
            let value = binder.function_in_from(node)?;
            binder.argument(value, Type::Float8, construct)
        };
        let (percent, seed) = self.laterally(|binder| {
            let seed = sample.repeatable.as_ref().map(|node| number(binder, node, "REPEATABLE"));
            Ok((number(binder, percent, "TABLESAMPLE")?, seed.unwrap_or_else(|| binder.builtin("random", Vec::new()))?))
        })?;
        let args = [percent, seed].into_iter().chain(self.locator(&entry.sources[0])).collect();
        Ok((self.columns().filter(plan, vec![Scalar::predicate(Op::Sample, args)])?, entry))
    }
}
