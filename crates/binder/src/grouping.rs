//! GROUP BY, with grouping sets, and the rule that a grouped query shows only what is the same throughout a group.

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_parser::{NodeEnum, ast};
use weft_types::{NO_TYPMOD, SqlError, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::names::Source;
use crate::query::Output;
use crate::syntax::{bare_name, kind};
use crate::{AggregateCall, ColumnId, Op, Operator, Scalar, column_ids};

const SETS_MAX: usize = 4096;
const CUBE_ELEMENTS_MAX: usize = 12;
const GROUPING_ARGUMENTS_MAX: usize = 31;

/// Positions in [`Grouping::values`].
type Set = Vec<usize>;

pub(crate) struct Grouping {
    values: Vec<Scalar>,
    /// A plain GROUP BY has one set.
    sets: Vec<Set>,
}

fn product(choices: Vec<Vec<Set>>) -> SqlResult<Vec<Set>> {
    choices.into_iter().try_fold(vec![Set::new()], |sets, choice| {
        if sets.len() * choice.len() > SETS_MAX {
            return Err(sql_error!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {SETS_MAX})"));
        }
        Ok(sets.iter().cartesian_product(&choice).map(|(set, more)| [&set[..], more].concat()).collect())
    })
}

impl Binder<'_> {
    pub(crate) fn group_clause(&mut self, select: &ast::SelectStmt, outputs: &mut [Output]) -> SqlResult<Grouping> {
        self.level().clause = Clause::GroupBy;
        let mut values = Vec::new();
        let choices = select.group_clause.iter().map(|item| self.grouping_sets(item, outputs, &mut values));
        let sets = product(choices.collect::<SqlResult<_>>()?)?.into_iter();
        let sets = sets.map(|set| set.into_iter().sorted().dedup().collect::<Set>());
        let values = values.into_iter().map(|(value, _)| value).collect();
        Ok(Grouping { values, sets: if select.group_distinct { sets.unique().collect() } else { sets.collect() } })
    }

    fn grouping_sets(
        &mut self,
        item: &ast::Node,
        outputs: &mut [Output],
        values: &mut Vec<(Scalar, Option<usize>)>,
    ) -> SqlResult<Vec<Set>> {
        let mut each = |binder: &mut Self, items: &[ast::Node]| {
            let sets = items.iter().map(|item| binder.descend(|binder| binder.grouping_sets(item, outputs, values)));
            sets.collect::<SqlResult<Vec<_>>>()
        };
        match kind(item)? {
            NodeEnum::RowExpr(row) if row.row_format() == ast::CoercionForm::CoerceImplicitCast => {
                product(each(self, &row.args)?)
            }
            NodeEnum::GroupingSet(set) => {
                let elements: Vec<Set> = each(self, &set.content)?.concat();
                match set.kind() {
                    ast::GroupingSetKind::GroupingSetSets => Ok(elements),
                    ast::GroupingSetKind::GroupingSetRollup => {
                        Ok((0..=elements.len()).rev().map(|count| elements[..count].concat()).collect())
                    }
                    ast::GroupingSetKind::GroupingSetCube if elements.len() > CUBE_ELEMENTS_MAX => {
                        Err(sql_error!(TOO_MANY_COLUMNS, "CUBE is limited to {CUBE_ELEMENTS_MAX} elements"))
                    }
                    ast::GroupingSetKind::GroupingSetCube => {
                        product(elements.into_iter().map(|element| vec![element, Set::new()]).collect())
                    }
                    _ => Ok(vec![elements.concat()]),
                }
            }
            _ => {
                let (mut value, output) = self.group_value(item, outputs)?;
                // Two outputs with one expression are two keys, since a set may have only one of them.
                while let Some(output) = output
                    && values.iter().any(|known| known.0 == value && known.1 != Some(output))
                {
                    value = Scalar { op: Op::Coalesce, args: vec![value.clone()], ..value };
                    outputs[output].value = value.clone();
                }
                let position = values.iter().position(|known| known.0 == value).unwrap_or_else(|| {
                    values.push((value, output));
                    values.len() - 1
                });
                Ok(vec![vec![position]])
            }
        }
    }

    /// With the position of the output that it stands for.
    fn group_value(&mut self, item: &ast::Node, outputs: &mut [Output]) -> SqlResult<(Scalar, Option<usize>)> {
        // Unlike in ORDER BY, an input column hides an output column of the same name.
        let is_input = bare_name(item).is_some_and(|(name, _)| self.has_input_column(name));
        let position = if is_input { None } else { crate::select::find_output(item, outputs, "GROUP BY")? };
        let Some(position) = position else {
            let value = self.expression(item)?;
            let position = outputs.iter().position(|output| output.value == value);
            return Ok((self.grouped(value)?, position));
        };
        let value = self.grouped(outputs[position].value.clone())?;
        let level = self.level();
        for id in value.columns() {
            let error = if level.aggregates.iter().any(|call| call.output == id) {
                sql_error!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY")
            } else if level.window_calls.iter().any(|pending| pending.call.output == id) {
                sql_error!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY")
            } else {
                continue;
            };
            return Err(error.at(value.location));
        }
        outputs[position].value = value.clone();
        Ok((value, Some(position)))
    }

    pub(crate) fn grouping_call(&mut self, call: &ast::GroupingFunc) -> SqlResult<Scalar> {
        if call.args.len() > GROUPING_ARGUMENTS_MAX {
            return Err(sql_error!(TOO_MANY_ARGUMENTS, "GROUPING must have fewer than 32 arguments").at(call.location));
        }
        let parameter_counts: Vec<_> = self.correlations.iter().map(|open| open.parameters.len()).collect();
        let mut args = self.expressions(&call.args)?;
        let level = self.owning_level(args.iter_mut().collect(), &parameter_counts);
        let owner = &self.levels[level];
        if !matches!(owner.clause, Clause::Select | Clause::Order | Clause::Having | Clause::WindowDefinition) {
            let place = owner.clause.name();
            return Err(sql_error!(GROUPING_ERROR, "grouping operations are not allowed in {place}").at(call.location));
        }
        let id = owner.groupings.iter().find(|known| known.1 == args).map(|known| known.0).unwrap_or_else(|| {
            let id = self.columns().computed("grouping", Type::Int4, NO_TYPMOD);
            self.levels[level].groupings.push((id, args));
            id
        });
        Ok(self.reference(level, id, call.location))
    }

    /// Groups `input`, and rewrites `consumers`, the expressions above the grouping, to use its results.
    pub(crate) fn aggregate<'l>(
        &mut self,
        input: LogicalPlan,
        grouping: Grouping,
        level: &'l mut Level,
        mut consumers: Vec<&'l mut Scalar>,
    ) -> SqlResult<LogicalPlan> {
        let Grouping { values, mut sets } = grouping;
        // The sets that rows are grouped by are expanded first, with those among their arguments.
        let (mut used, mut early) = (values.iter().flat_map(Scalar::columns).collect_vec(), Vec::new());
        while let Some(position) = level.set_calls.iter().position(|call| used.contains(&call.0)) {
            used.extend(level.set_calls[position].1.columns());
            early.push(level.set_calls.remove(position));
        }
        let input = self.expand_sets(input, early)?;
        let (input_ids, mut keys) = (column_ids(&input), values.clone());
        let input = self.materialize(input, keys.iter_mut().map(|key| ("", key)))?;
        let mut groups: Vec<ColumnId> = keys.iter().filter_map(Scalar::as_column).collect();

        consumers.extend(level.window_calls.iter_mut().flat_map(|pending| pending.scalars_mut()));
        consumers.extend(level.set_calls.iter_mut().map(|call| &mut call.1));
        let sources: Vec<&Source> = level
            .namespace
            .iter()
            .filter(|entry| !matches!(entry.relation, Some((weft_catalog::Relation::View(_), _))))
            .flat_map(|entry| &entry.sources)
            .collect();
        for consumer in consumers {
            consumer.substitute(&mut |node| values.iter().position(|value| value == node).map(|at| keys[at].clone()));
            for node in consumer.nodes() {
                let Some(id) = node.as_column().filter(|id| input_ids.contains(id) && !groups.contains(id)) else {
                    continue;
                };
                // A table's primary key determines its other columns.
                let in_every_set = |key: &ColumnId| sets.iter().all(|set| set.iter().any(|&at| groups[at] == *key));
                let is_keyed = |source: &Source| source.family.is_none() || source.table.partition_key().is_some();
                let determines = |source: &&&Source| {
                    is_keyed(source) && source.row.contains(&id) && source.key().iter().all(in_every_set)
                };
                let Some(source) = sources.iter().find(determines) else {
                    return Err(self.ungrouped(level.namespace.iter(), consumer, id).at(node.location));
                };
                source.table.primary.constraint.iter().for_each(|key| self.name_relation(key.oid));
                sets.iter_mut().for_each(|set| set.push(groups.len()));
                groups.push(id);
            }
        }

        let mut masks = Vec::new();
        for (id, args) in &level.groupings {
            let positions = args.iter().map(|arg| {
                let message = "arguments to GROUPING must be grouping expressions of the associated query level";
                let misuse = || sql_error!(GROUPING_ERROR, "{message}").at(arg.location);
                values.iter().position(|value| value == arg).ok_or_else(misuse)
            });
            masks.push((*id, positions.collect::<SqlResult<Set>>()?));
        }
        self.aggregate_sets(input, &groups, &sets, std::mem::take(&mut level.aggregates), &masks)
    }

    fn ungrouped<'e>(
        &self,
        namespace: impl Iterator<Item = &'e crate::names::Entry>,
        consumer: &Scalar,
        id: ColumnId,
    ) -> SqlError {
        let mut names = namespace.filter_map(|entry| {
            let field = entry.fields.iter().find(|field| field.id == id)?;
            Some(format!("{}.{}", entry.name.as_ref()?, field.name))
        });
        let name = names.next().unwrap_or_else(|| self.definitions.columns[id].name.clone());
        let is_passed = |node: &Scalar| {
            matches!(node.op, Op::Subquery(_)) && node.args.iter().any(|arg| arg.as_column() == Some(id))
        };
        if consumer.nodes().any(is_passed) {
            return sql_error!(GROUPING_ERROR, "subquery uses ungrouped column \"{name}\" from outer query");
        }
        sql_error!(
            GROUPING_ERROR,
            "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
        )
    }

    /// Several sets are a union of aggregations over one stored copy of the input.
    fn aggregate_sets(
        &mut self,
        mut input: LogicalPlan,
        groups: &[ColumnId],
        sets: &[Set],
        calls: Vec<AggregateCall>,
        masks: &[(ColumnId, Set)],
    ) -> SqlResult<LogicalPlan> {
        let results: Vec<ColumnId> = calls.iter().map(|call| call.output).collect();
        if sets.len() > 1 {
            input = self.share("grouping sets", input, sets.len())?;
        }
        let columns = &self.definitions.columns;
        let mut branches = Vec::new();
        for set in sets {
            let kept: Vec<ColumnId> = set.iter().map(|&position| groups[position]).collect();
            let outputs = [&kept[..], &results].concat();
            let operator = Operator::Aggregate { groups: kept, calls: calls.clone() };
            let branch = columns.node(operator, vec![input.clone()], outputs.clone())?;
            let masks = masks.iter().map(|(id, positions)| {
                let mask = positions.iter().fold(0, |mask, position| mask << 1 | i32::from(!set.contains(position)));
                (*id, Scalar::constant(mask, Type::Int4))
            });
            if sets.len() == 1 {
                return columns.extend(branch, masks.collect());
            }
            let values = groups.iter().chain(&results).map(|&id| {
                (id, if outputs.contains(&id) { Scalar::column(id, columns) } else { Scalar::null(columns[id].ty) })
            });
            branches.push(columns.project(branch, values.chain(masks).collect())?);
        }
        let outputs = column_ids(&branches[0]);
        columns.union(branches, &outputs)
    }
}
