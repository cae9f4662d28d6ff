//! FROM items and joins.

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::Relation;
use weft_parser::{NodeEnum, ast, name_parts};

use weft_types::{SqlError, SqlResult, sql_error};

use crate::binder::{Binder, Clause, Correlation, Level};
use crate::names::{Entry, Field, merge_namespaces, visible_fields};
use crate::query::Query;
use crate::syntax::{kind, required};
use crate::{ColumnId, Op, Operator, Scalar, column_ids, logical};

const FROM_ITEMS_MAX: usize = 500;

type Item = (LogicalPlan, Vec<Entry>);

fn always() -> Scalar {
    Scalar::all(Vec::new())
}

impl Binder<'_> {
    #[allow(clippy::wrong_self_convention)]
    pub(crate) fn from_clause(&mut self, items: &[ast::Node]) -> SqlResult<Item> {
        let Some((first, rest)) = items.split_first() else { return Ok((logical::one_row(), Vec::new())) };
        if items.len() > FROM_ITEMS_MAX {
            return Err(sql_error!(STATEMENT_TOO_COMPLEX, "FROM can have at most {FROM_ITEMS_MAX} items"));
        }
        let (mut plan, mut namespace) = self.item(first)?;
        for node in rest {
            let ((right, entries), correlation) = self.item_beside(&mut namespace, node)?;
            merge_namespaces(&mut namespace, entries)?;
            plan = self.join_correlated(JoinType::Inner, plan, right, correlation, always())?;
        }
        Ok((plan, namespace))
    }

    /// Binds an item whose LATERAL parts may refer to `left`.
    fn item_beside(&mut self, left: &mut Vec<Entry>, node: &ast::Node) -> SqlResult<(Item, Correlation)> {
        let level = Level { lateral: Some(false), ..Level::new(std::mem::take(left), Clause::From) };
        let (bound, level) = self.within(level, |binder| binder.correlated(|binder| binder.item(node)))?;
        *left = level.namespace;
        Ok(bound)
    }

    /// Binds the further items of a write, which may not refer to its target.
    pub(crate) fn items_apart_from(&mut self, target: &mut Vec<Entry>, items: &[ast::Node]) -> SqlResult<Item> {
        let level = Level { lateral: Some(false), ..Level::new(std::mem::take(target), Clause::From) };
        let ((item, correlation), level) =
            self.within(level, |binder| binder.correlated(|binder| binder.from_clause(items)))?;
        *target = level.namespace;
        if !correlation.parameters.is_empty() {
            let name = target[0].name.as_deref().unwrap_or_default();
            return Err(sql_error!(
                INVALID_COLUMN_REFERENCE,
                "invalid reference to FROM-clause entry for table \"{name}\""
            ));
        }
        self.renew_with_enclosing(correlation.ctes);
        Ok(item)
    }

    /// Before a join pads `plan` with NULL: gives each entry a column that tells when it has, and gives one of those.
    pub(crate) fn presence(&mut self, plan: &mut LogicalPlan, entries: &mut [Entry]) -> SqlResult<ColumnId> {
        let own = |entry: &Entry| match (&entry.relation, &entry.sources[..]) {
            (Some((Relation::Table(_), _)), [source]) if entry.presence.is_none() => {
                entry.table_oid.or(Some(source.key()[0]))
            }
            _ => None,
        };
        let marker = match entries.iter().find_map(own) {
            Some(key) => key,
            None => {
                let mut marker = always();
                *plan = self.materialize(std::mem::take(plan), [("", &mut marker)])?;
                marker.as_column().ok_or_else(|| SqlError::internal("a value was not computed"))?
            }
        };
        entries.iter_mut().for_each(|entry| entry.presence = entry.presence.or(Some(marker)));
        Ok(marker)
    }

    pub(crate) fn laterally<T>(&mut self, bind: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        let first = self.levels.iter().rposition(|level| level.lateral != Some(false)).map_or(0, |last| last + 1);
        self.levels[first..].iter_mut().for_each(|level| level.lateral = Some(true));
        let result = bind(self)?;
        self.levels[first..].iter_mut().for_each(|level| level.lateral = Some(false));
        Ok(result)
    }

    /// A join, or an `Apply` if the right side refers to the left.
    pub(crate) fn join_correlated(
        &mut self,
        kind: JoinType,
        left: LogicalPlan,
        right: LogicalPlan,
        correlation: Correlation,
        condition: Scalar,
    ) -> SqlResult<LogicalPlan> {
        if correlation.parameters.is_empty() {
            self.renew_with_enclosing(correlation.ctes);
            return logical::join(kind, left, right, condition);
        }
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            let table = self.definitions.columns[correlation.parameters[0].0].relation.as_deref().unwrap_or_default();
            return Err(sql_error!(
                INVALID_COLUMN_REFERENCE,
                "invalid reference to FROM-clause entry for table \"{table}\""
            )
            .detail("The combining JOIN type must be INNER or LEFT for a LATERAL reference."));
        }
        let outputs = column_ids(&right);
        let (subplan, arguments) = self.subplan(right, outputs.clone(), correlation, None);
        let apply = Operator::Apply { is_outer: kind == JoinType::Left, subplan, arguments, condition };
        self.columns().over(apply, left, &outputs)
    }

    fn item(&mut self, node: &ast::Node) -> SqlResult<Item> {
        self.descend(|binder| {
            let (plan, entry) = match kind(node)? {
                NodeEnum::JoinExpr(join) => return binder.join(join),
                NodeEnum::RangeTblRef(rows) => return binder.rule_rows(rows.rtindex as usize),
                NodeEnum::RangeVar(name) => binder.relation(name)?,
                NodeEnum::RangeFunction(function) => binder.laterally(|binder| binder.function_item(function))?,
                NodeEnum::RangeSubselect(item) => {
                    let bind = |binder: &mut Self| {
                        // The level keeps LATERAL inside the subquery from reaching this query's FROM items.
                        let level = Level::new(Vec::new(), Clause::From);
                        Ok(binder.within(level, |binder| binder.statement(required(&item.subquery)?))?.0)
                    };
                    let query = if item.lateral { binder.laterally(bind)? } else { bind(binder)? };
                    let (plan, entry) = binder.query_item(query)?;
                    (plan, entry.aliased(item.alias.as_ref())?)
                }
                NodeEnum::RangeTableSample(sample) => binder.sample(sample)?,
                NodeEnum::JsonTable(table) => return binder.json_table(table).and_then(|item| binder.item(&item)),
                _ => return Err(SqlError::unsupported("XMLTABLE")),
            };
            Ok((plan, vec![entry]))
        })
    }

    pub(crate) fn query_item(&mut self, mut query: Query) -> SqlResult<(LogicalPlan, Entry)> {
        let (sources, lock_obstacle) = (std::mem::take(&mut query.sources), query.lock_obstacle);
        let (plan, fields) = self.settle(query)?;
        Ok((plan, Entry { sources, lock_obstacle, ..Entry::new(None, fields) }))
    }

    fn join(&mut self, join: &ast::JoinExpr) -> SqlResult<Item> {
        let kind = match join.jointype() {
            ast::JoinType::JoinLeft => JoinType::Left,
            ast::JoinType::JoinRight => JoinType::Right,
            ast::JoinType::JoinFull => JoinType::Full,
            _ => JoinType::Inner,
        };
        let is_padded_by = |other: JoinType| kind == other || kind == JoinType::Full;
        let [left_place, right_place] =
            [JoinType::Right, JoinType::Left].map(|other| is_padded_by(other).then_some("an outer join"));
        let (mut left, mut namespace) =
            self.without_recursion(left_place, |binder| binder.item(required(&join.larg)?))?;
        let ((mut right, mut right_entries), correlation) =
            self.without_recursion(right_place, |binder| binder.item_beside(&mut namespace, required(&join.rarg)?))?;
        let mut sides = [&namespace, &right_entries].map(|side| visible_fields(side).cloned().collect::<Vec<_>>());
        for (plan, side, place) in
            [(&mut left, &mut namespace, left_place), (&mut right, &mut right_entries, right_place)]
        {
            if place.is_some() {
                self.presence(plan, side)?;
                side.iter_mut().flat_map(|entry| &mut entry.sources).for_each(|source| source.is_nullable = true);
            }
        }
        merge_namespaces(&mut namespace, right_entries)?;

        let (mut merged, mut condition) = self.merge_columns(join, kind, &mut sides)?;
        if let Some(on) = &join.quals {
            let level = Level::new(namespace, Clause::JoinOn);
            let (on, level) = self.within(level, |binder| binder.condition(on, "JOIN/ON"))?;
            (condition, namespace) = (on, level.namespace);
        }
        let plan = self.join_correlated(kind, left, right, correlation, condition)?;
        let plan = self.materialize(plan, merged.iter_mut().map(|(name, value)| (name.as_str(), value)))?;
        let merged = merged.into_iter().filter_map(|(name, value)| Some(Field::new(name, value.as_column()?)));
        let merged: Vec<Field> = merged.collect();

        let [left_fields, right_fields] = sides;
        let mut whole = Entry::new(None, [merged.clone(), left_fields, right_fields].concat());
        if join.alias.is_some() {
            whole.lock_obstacle = namespace.iter().find_map(|entry| entry.lock_obstacle);
            whole.sources = namespace.into_iter().flat_map(|entry| entry.sources).collect();
            return Ok((plan, vec![whole.aliased(join.alias.as_ref())?]));
        }
        namespace.retain(|entry| entry.name.is_some() || !entry.sources.is_empty() || entry.lock_obstacle.is_some());
        if let Some(alias) = &join.join_using_alias {
            merge_namespaces(&mut namespace, vec![Entry::new(Some(&alias.aliasname), merged)])?;
        }
        namespace.iter_mut().for_each(|entry| entry.shows_fields = false);
        namespace.push(whole);
        Ok((plan, namespace))
    }

    /// Takes the columns of USING or NATURAL out of `sides`, and gives their merged values and the join condition.
    fn merge_columns(
        &mut self,
        join: &ast::JoinExpr,
        kind: JoinType,
        sides: &mut [Vec<Field>; 2],
    ) -> SqlResult<(Vec<(String, Scalar)>, Scalar)> {
        let shared = sides[0].iter().filter(|left| join.is_natural && sides[1].iter().any(|r| r.name == left.name));
        let names = shared.map(|field| field.name.as_str()).unique().chain(name_parts(&join.using_clause));
        let names: Vec<String> = names.map(str::to_owned).collect();
        if let Some(name) = names.iter().duplicates().next() {
            return Err(sql_error!(DUPLICATE_COLUMN, "column name \"{name}\" appears more than once in USING clause"));
        }
        let (mut merged, mut tests) = (Vec::new(), Vec::new());
        for name in names {
            let mut pair = Vec::new();
            for (fields, side) in sides.iter_mut().zip(["left", "right"]) {
                match &fields.extract_if(.., |field| field.name == name).collect::<Vec<_>>()[..] {
                    [field] => pair.push(self.read_field(field)),
                    [] => {
                        let message =
                            format!("column \"{name}\" specified in USING clause does not exist in {side} table");
                        return Err(sql_error!(UNDEFINED_COLUMN, "{message}"));
                    }
                    _ => {
                        let message = format!("common column name \"{name}\" appears more than once in {side} table");
                        return Err(sql_error!(AMBIGUOUS_COLUMN, "{message}"));
                    }
                }
            }
            let (mut values, ty, typmod) = self.unify(pair.clone(), "JOIN/USING")?;
            let test = self.operator("=", pair, -1)?;
            tests.push(self.boolean(test, "JOIN/USING")?);
            let value = match kind {
                JoinType::Full => Scalar::new(Op::Coalesce, values, ty),
                JoinType::Right => values.remove(1),
                JoinType::Inner if values[0].as_column().is_none() => values.remove(1),
                _ => values.remove(0),
            };
            merged.push((name, value.with_typmod(typmod)));
        }
        Ok((merged, Scalar::all(tests)))
    }
}
