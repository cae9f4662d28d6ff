//! What a statement writes to. A simple view is seen through, down to a table or to a view with INSTEAD OF triggers.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use weft_catalog::{Column, Privileges, Relation, TriggerTiming, View};
use weft_parser::{NodeEnum, ast};
use weft_txn::Access;
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::names::Entry;
use crate::policy::guarding;
use crate::relation::{cannot_open, is_barrier, triggers_of};
use crate::syntax::required;
use crate::{ColumnId, Command, Moment, RowCheck, Scalar};

#[derive(Clone)]
pub(crate) struct Target<'s> {
    /// The relation that is named, then each that a view among them is made of. The last is written.
    relations: Vec<Layer>,
    pub alias: Option<&'s ast::Alias>,
    inherits: bool,
    /// What reading the named relation's columns adds to.
    pub need: usize,
    /// Whether it is known that they are read, so that the policies for SELECT apply too.
    pub is_read: bool,
}

#[derive(Clone)]
struct Layer {
    relation: Relation,
    /// The role that needs privileges on it.
    role: Oid,
    /// For all but the last, its query, and for each of its columns the slot of the next relation that it shows.
    query: ast::SelectStmt,
    sources: Vec<Option<usize>>,
}

/// The columns for one version of a written row.
#[derive(Clone)]
pub(crate) struct Version {
    pub slots: Vec<ColumnId>,
    /// NULL if there is no such version.
    pub table_oid: Option<ColumnId>,
}

/// The rows that an UPDATE, DELETE or MERGE chooses from.
pub(crate) struct Candidates {
    pub plan: LogicalPlan,
    pub entry: Entry,
    /// That of the relation which is written.
    pub base: Entry,
    pub row: Vec<ColumnId>,
}

impl Command {
    pub(crate) fn words(self) -> [&'static str; 3] {
        match self {
            Command::Insert => ["insert into", "inserting into", "INSERT"],
            Command::Update => ["update", "updating", "UPDATE"],
            _ => ["delete from", "deleting from", "DELETE"],
        }
    }

    fn is_replaced_on(self, view: &View) -> bool {
        view.triggers.iter().filter(|trigger| trigger.timing == TriggerTiming::InsteadOf).any(|trigger| match self {
            Command::Insert => trigger.on_insert,
            Command::Update => trigger.on_update,
            _ => trigger.on_delete,
        })
    }
}

/// The one relation that a view's query reads, or else why the view cannot be written through.
fn sole_relation(query: &ast::SelectStmt) -> Result<&ast::RangeVar, &'static str> {
    let obstacles = [
        (!query.distinct_clause.is_empty(), "containing DISTINCT"),
        (!query.group_clause.is_empty(), "containing GROUP BY"),
        (query.having_clause.is_some(), "containing HAVING"),
        (query.larg.is_some(), "containing UNION, INTERSECT, or EXCEPT"),
        (query.with_clause.is_some(), "containing WITH"),
        (query.limit_count.is_some() || query.limit_offset.is_some(), "containing LIMIT or OFFSET"),
    ];
    match (obstacles.iter().find(|obstacle| obstacle.0), &query.from_clause[..]) {
        (Some(obstacle), _) => Err(obstacle.1),
        (None, [ast::Node { node: Some(NodeEnum::RangeVar(name)) }]) => Ok(name),
        _ => Err(NO_SINGLE_TABLE),
    }
}

const NO_SINGLE_TABLE: &str = "that do not select from a single table or view";

/// What a simple view's query is made of.
pub struct SimpleView {
    pub relation: Relation,
    /// For each column of the view, the slot of `relation` that it shows unchanged.
    pub sources: Vec<Option<usize>>,
    inherits: bool,
}

impl Target<'_> {
    pub(crate) fn named(&self) -> &Relation {
        &self.relations[0].relation
    }

    pub(crate) fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.relations.iter().map(|layer| &layer.relation)
    }

    /// The same, as if one of its relations were the one that is written.
    pub(crate) fn down_to(mut self, relation: Oid) -> Self {
        let kept = self.relations().take_while(|own| own.oid() != relation).count() + 1;
        self.relations.truncate(kept);
        self
    }

    fn last(&self) -> &Layer {
        &self.relations[self.relations.len() - 1]
    }

    pub(crate) fn base(&self) -> &Relation {
        &self.last().relation
    }

    pub(crate) fn name(&self) -> &str {
        self.alias.map_or(self.named().name(), |alias| &alias.aliasname)
    }

    /// The slot in the named relation of a column that is given a value.
    pub(crate) fn slot(&self, column: &ast::ResTarget) -> SqlResult<usize> {
        let (name, relation) = (&column.name, self.named());
        let missing =
            || sql_error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", relation.name());
        crate::visible_slots(relation)
            .find(|&slot| relation.columns()[slot].name == *name)
            .ok_or_else(|| missing().at(column.location))
    }

    /// The same column's slot in the relation that is written.
    pub(crate) fn base_slot(&self, slot: usize, command: Command) -> SqlResult<usize> {
        self.relations[..self.relations.len() - 1].iter().try_fold(slot, |slot, Layer { relation, sources, .. }| {
            sources[slot].ok_or_else(|| {
                let (verb, name) = (command.words()[0], &relation.columns()[slot].name);
                sql_error!(FEATURE_NOT_SUPPORTED, "cannot {verb} column \"{name}\" of view \"{}\"", relation.name())
                    .detail("View columns that are not columns of their base relation are not updatable.")
            })
        })
    }

    /// The column whose default a slot of the written relation takes: that of the outermost view that has one.
    pub(crate) fn defaulted(&self, slot: usize) -> &Column {
        let (mut slots, mut column) = (vec![slot], &self.base().columns()[slot]);
        for Layer { relation, sources, .. } in self.relations.iter().rev().skip(1) {
            slots =
                (0..sources.len()).filter(|&own| sources[own].is_some_and(|source| slots.contains(&source))).collect();
            column =
                slots.iter().map(|&own| &relation.columns()[own]).find(|own| own.default.is_some()).unwrap_or(column);
        }
        column
    }
}

impl Binder<'_> {
    /// The inner error completes "Views ... are not automatically updatable".
    pub(crate) fn simple_view(&mut self, query: &ast::SelectStmt) -> SqlResult<Result<SimpleView, &'static str>> {
        let name = match sole_relation(query) {
            Ok(name) => name,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let relation = self.resolve_relation(name)?;
        if !matches!(&relation, Relation::View(_))
            && !matches!(&relation, Relation::Table(table) if !table.is_materialized())
        {
            return Ok(Err(NO_SINGLE_TABLE));
        }
        let (row, need) = (self.stored_columns(&relation, ""), self.no_need(&relation));
        let entry = self.stored_entry(&relation, &row, need).aliased(name.alias.as_ref())?;
        let bind = |binder: &mut Self| {
            binder.window_clause(&query.window_clause)?;
            binder.outputs(&query.target_list)
        };
        let (outputs, level) = self.within(Level::new(vec![entry], Clause::Select), bind)?;
        let source = |value: &Scalar| {
            row.iter().position(|&id| value.as_column() == Some(id) && self.definitions.columns[id].ty == value.ty)
        };
        Ok(match level {
            _ if !level.aggregates.is_empty() => Err("that return aggregate functions"),
            _ if !level.window_calls.is_empty() => Err("that return window functions"),
            _ if !level.set_calls.is_empty() => Err("that return set-returning functions"),
            _ => Ok(SimpleView {
                sources: outputs.iter().map(|output| source(&output.value)).collect(),
                relation,
                inherits: name.inh,
            }),
        })
    }

    /// `commands` are the kinds of write that the statement makes. With `has_rules`, it ends at a view with an INSTEAD rule.
    pub(crate) fn target<'s>(
        &mut self,
        name: &'s Option<ast::RangeVar>,
        commands: &[Command],
        has_rules: bool,
    ) -> SqlResult<Target<'s>> {
        let name = required(name)?;
        let (mut relation, mut role) = (self.resolve_relation(name)?, self.role);
        let need = self.need(&relation, role, Privileges::SELECT, None);
        let mut target =
            Target { relations: Vec::new(), alias: name.alias.as_ref(), inherits: name.inh, need, is_read: false };
        self.definitions.usage.has_effects = true;
        self.name_relation(relation.oid());
        while let Some(view) = seen_through(&relation, commands).map_err(|error| error.at(name.location))?.cloned() {
            let instead = || {
                commands
                    .iter()
                    .filter(|_| has_rules)
                    .flat_map(|&own| crate::rule::rules_for(&relation, own))
                    .filter(|rule| rule.is_instead)
            };
            if self.is_defining_rule || instead().any(|rule| rule.replaces()) {
                break;
            }
            let has_conditional = instead().next().is_some();
            if target.relations.iter().any(|layer| layer.relation.oid() == view.oid) {
                return Err(sql_error!(
                    INVALID_OBJECT_DEFINITION,
                    "infinite recursion detected in rules for relation \"{}\"",
                    view.name
                ));
            }
            let query = weft_parser::parse_query(&view.query.text)?;
            let simple = self.inside_view(&view, |binder| binder.simple_view(&query))?.and_then(|simple| {
                let is_enough =
                    simple.sources.iter().any(Option::is_some) || commands.iter().all(|&own| own == Command::Delete);
                match (has_conditional, is_enough) {
                    (true, _) => Err("with conditional DO INSTEAD rules"),
                    (_, false) => Err("that have no updatable columns"),
                    _ => Ok(simple),
                }
            });
            let simple = simple.map_err(|obstacle| {
                let [verb, doing, event] = commands.first().unwrap_or(&Command::Update).words();
                sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot {verb} view \"{}\"", view.name)
                    .detail(format!("Views {obstacle} are not automatically updatable."))
                    .hint(format!("To enable {doing} the view, provide an INSTEAD OF {event} trigger or an unconditional ON {event} DO INSTEAD rule."))
            })?;
            target.relations.push(Layer { relation, role, query, sources: simple.sources });
            (relation, role, target.inherits) =
                (simple.relation, view.query_role(self.environment.scope.role), simple.inherits);
        }
        self.use_object(relation.oid(), Access::Write);
        target.relations.push(Layer { relation, role, query: Default::default(), sources: Vec::new() });
        Ok(target)
    }

    /// Whether nothing stands between the statement and one table's rows.
    pub(crate) fn is_plain(&self, target: &Target, command: Command) -> bool {
        let [Layer { relation: relation @ Relation::Table(table), .. }] = &target.relations[..] else { return false };
        let generates = command == Command::Update && table.columns.iter().any(|column| column.generated.is_some());
        let spreads = table.partition_key().is_some() || (!table.heirs.is_empty() && command != Command::Insert);
        triggers_of(relation).is_empty() && !generates && !spreads && self.secured(target).is_none()
    }

    /// The table and the role, if policies apply.
    pub(crate) fn secured<'t>(&self, target: &'t Target) -> Option<(&'t Arc<weft_catalog::Table>, Oid)> {
        let Layer { relation: Relation::Table(table), role, .. } = target.last() else { return None };
        self.environment.catalog.applies_policies(*role, table).then_some((table, *role))
    }

    /// Asks for the privilege to write `slots` of the named relation, and what they stand for below it.
    pub(crate) fn need_to_write(&mut self, target: &Target, privilege: Privileges, mut slots: Vec<usize>) {
        for Layer { relation, role, sources, .. } in &target.relations {
            let below = slots.iter().filter_map(|&slot| *sources.get(slot)?).collect();
            self.need(relation, *role, privilege, Some(std::mem::replace(&mut slots, below)));
        }
    }

    pub(crate) fn version(&mut self, target: &Target, is_plain: bool) -> Version {
        let table_oid = (!is_plain).then(|| self.columns().computed("tableoid", Type::Oid, NO_TYPMOD));
        Version { slots: self.stored_columns(target.base(), target.name()), table_oid }
    }

    /// Makes a column that stands for `value` wherever it is named.
    pub(crate) fn stand_in(&mut self, value: Scalar) -> SqlResult<ColumnId> {
        let id = self.column_for("", &value)?;
        self.expansions.insert(id, value);
        Ok(id)
    }

    /// The names of the named relation over those of the written one, and each view's condition, outermost first.
    fn seen_as_named(
        &mut self,
        target: &Target,
        mut entry: Entry,
        need: usize,
    ) -> SqlResult<(Entry, Vec<Option<Scalar>>)> {
        let mut conditions = Vec::new();
        for (depth, Layer { relation, role, query, .. }) in target.relations.iter().enumerate().rev().skip(1) {
            let (Relation::View(view), Ok(name)) = (relation, sole_relation(query)) else { continue };
            let (presence, level) =
                (entry.presence, Level::new(vec![entry.aliased(name.alias.as_ref())?], Clause::Select));
            let bind = |binder: &mut Self| {
                let outputs = binder.outputs(&query.target_list)?;
                binder.level().clause = Clause::Where;
                conditions
                    .insert(0, query.where_clause.as_ref().map(|node| binder.condition(node, "WHERE")).transpose()?);
                let column = |output: crate::query::Output| {
                    let value = binder.known(output.value)?;
                    let value = if value.as_column().is_some() { value } else { binder.if_present(presence, value) };
                    binder.stand_in(value)
                };
                outputs.into_iter().map(column).collect::<SqlResult<Vec<_>>>()
            };
            let row = self.inside_view(view, |binder| binder.within(level, bind))?.0;
            let need = if depth == 0 {
                need
            } else {
                self.stored(*role, |binder| Ok(binder.need(relation, *role, Privileges::SELECT, None)))?
            };
            entry = Entry { presence, ..self.stored_entry(relation, &row, need) };
        }
        Ok((entry.aliased(target.alias)?, conditions))
    }

    fn base_need(&mut self, target: &Target, need: usize) -> SqlResult<usize> {
        let Layer { relation, role, .. } = target.last();
        if target.relations.len() == 1 {
            Ok(need)
        } else {
            self.stored(*role, |binder| Ok(binder.need(relation, *role, Privileges::SELECT, None)))
        }
    }

    fn version_entry(
        &mut self,
        target: &Target,
        version: &Version,
        need: usize,
    ) -> SqlResult<(Entry, Vec<Option<Scalar>>)> {
        let key = if let Relation::Table(table) = target.base() {
            Some(version.slots[table.primary.key[0].slot])
        } else {
            None
        };
        let base_need = self.base_need(target, need)?;
        let base = self.stored_entry(target.base(), &version.slots, base_need);
        self.seen_as_named(
            target,
            Entry { presence: version.table_oid.or(key), table_oid: version.table_oid, ..base },
            need,
        )
    }

    /// The names under which the statement sees one version of a written row.
    pub(crate) fn target_entry(&mut self, target: &Target, version: &Version) -> SqlResult<Entry> {
        Ok(self.version_entry(target, version, target.need)?.0)
    }

    /// `commands` are the letters of the policies that filter them, besides those for SELECT.
    pub(crate) fn candidates(&mut self, target: &Target, commands: &[char]) -> SqlResult<Candidates> {
        let (need, role) = (self.base_need(target, target.need)?, target.last().role);
        let bind = |binder: &mut Self| match target.base() {
            Relation::Table(table) => {
                let (plan, base) = binder.table(table, target.inherits, target.name(), need, Access::Write)?;
                let commands = [commands, if target.is_read { &['r'] } else { &[] }].concat();
                Ok((binder.secure(plan, &base, role, &commands)?, base.sources[0].row.clone(), base))
            }
            Relation::View(view) => {
                // Each column gets an id of its own, which the operator can then give as the old row's.
                let (plan, inner) = binder.view(view, need)?;
                let row = binder.stored_columns(target.base(), target.name());
                let values = row.iter().zip(&inner.fields).map(|(&id, field)| (id, binder.column(field.id))).collect();
                let base = binder.stored_entry(target.base(), &row, need);
                Ok((binder.columns().project(plan, values)?, row, base))
            }
            other => Err(cannot_open(other)),
        };
        let (mut plan, row, base) = if target.relations.len() == 1 { bind(self) } else { self.stored(role, bind) }?;
        let (entry, conditions) = self.seen_as_named(target, base.clone(), target.need)?;
        for (layer, condition) in target.relations.iter().zip(conditions).rev() {
            let terms = match (condition, &layer.relation) {
                (Some(condition), Relation::View(view)) if is_barrier(view) => {
                    guarding(condition, &self.column(row[0]))
                }
                (condition, _) => condition.map(Scalar::conjuncts).unwrap_or_default(),
            };
            plan = self.columns().filter(plan, terms)?;
        }
        Ok(Candidates { plan, entry, base, row })
    }

    /// What WITH CHECK OPTION asks of the `new` row, from the innermost view out.
    pub(crate) fn view_checks(&mut self, target: &Target, new: &Version) -> SqlResult<Vec<RowCheck>> {
        let need = self.no_need(target.named());
        let (mut checks, mut is_cascaded) = (Vec::new(), false);
        for (layer, condition) in target.relations.iter().zip(self.version_entry(target, new, need)?.1) {
            let Relation::View(view) = &layer.relation else { continue };
            let option = view.option("check_option");
            if let Some(condition) = condition.filter(|_| is_cascaded || option.is_some()) {
                let error =
                    sql_error!(WITH_CHECK_OPTION_VIOLATION, "new row violates check option for view \"{}\"", view.name);
                checks.insert(0, RowCheck { condition, moment: Moment::Written, error });
            }
            is_cascaded |= option == Some("cascaded");
        }
        Ok(checks)
    }

    /// Binds a write, and binds it again with the policies for SELECT if it turns out to read the target's columns.
    pub(crate) fn writing<T>(
        &mut self,
        mut target: Target,
        bind: impl Fn(&mut Self, &Target) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let bound = bind(self, &target)?;
        target.is_read = self.needs[target.need].is_needed;
        if target.is_read && self.secured(&target).is_some() { bind(self, &target) } else { Ok(bound) }
    }
}

/// The relation, if it is a view that has to be seen through.
fn seen_through<'r>(relation: &'r Relation, commands: &[Command]) -> SqlResult<Option<&'r Arc<View>>> {
    let name = relation.name();
    match relation {
        Relation::Table(table) if table.is_materialized() => {
            Err(sql_error!(WRONG_OBJECT_TYPE, "cannot change materialized view \"{name}\""))
        }
        Relation::Table(_) => Ok(None),
        Relation::View(view) => match commands.iter().filter(|command| command.is_replaced_on(view)).count() {
            0 if !commands.is_empty() => Ok(Some(view)),
            count if count == commands.len() => Ok(None),
            _ => Err(SqlError::unsupported(format_args!(
                "MERGE into view \"{name}\", which has INSTEAD OF triggers for only some of the actions,"
            ))),
        },
        Relation::System(_) => Err(sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot change view \"{name}\"")),
        Relation::Sequence(_) => Err(sql_error!(WRONG_OBJECT_TYPE, "cannot change sequence \"{name}\"")),
        Relation::Index(..) | Relation::Composite(_) => Err(cannot_open(relation)),
    }
}
