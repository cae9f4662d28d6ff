//! Reading stored relations: tables with their descendants, views, and the privileges that this takes.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use weft_catalog::{Column, ColumnState, Privileges, Relation, Table, TableKind, Trigger, View};
use weft_parser::ast;
use weft_txn::Access;
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, Value, sql_error};

use crate::binder::Binder;
use crate::columns::Origin;
use crate::names::{Entry, Field, Source};
use crate::scalar::Keyed;
use crate::{ColumnId, ColumnInfo, ExpressionKind, Loose, Op, Operator, Scalar};

/// A privilege that the statement needs on a relation.
pub(crate) struct Need {
    pub relation: Relation,
    role: Oid,
    privilege: Privileges,
    slots: Vec<usize>,
    /// False for a write's target, until a column of it is read.
    pub is_needed: bool,
    /// Whether the statement's own text names the relation.
    is_direct: bool,
}

pub fn row_type(relation: &Relation) -> SqlResult<Type> {
    match relation {
        Relation::Table(table) | Relation::Composite(table) => Ok(table.row_type()),
        Relation::View(view) => Ok(view.row_type()),
        Relation::System(view) => Ok(Type::record(view.columns.iter().copied())),
        _ => Err(sql_error!(WRONG_OBJECT_TYPE, "relation \"{}\" does not have a composite type", relation.name())),
    }
}

pub fn visible_slots(relation: &Relation) -> impl Iterator<Item = usize> {
    itertools::Itertools::positions(relation.columns().iter(), |column| column.state == ColumnState::Visible)
}

pub fn triggers_of(relation: &Relation) -> &[Trigger] {
    match relation {
        Relation::Table(table) => &table.triggers,
        Relation::View(view) => &view.triggers,
        _ => &[],
    }
}

impl Binder<'_> {
    pub(crate) fn need(
        &mut self,
        relation: &Relation,
        role: Oid,
        privilege: Privileges,
        slots: Option<Vec<usize>>,
    ) -> usize {
        let (relation, is_needed, is_direct) = (relation.clone(), slots.is_some(), !self.is_stored);
        let named = slots.iter().flatten().filter(|_| is_direct);
        self.definitions.usage.columns.extend(named.map(|&slot| (relation.oid(), slot)));
        self.needs.push(Need { relation, role, privilege, slots: slots.unwrap_or_default(), is_needed, is_direct });
        self.needs.len() - 1
    }

    /// For rows that anyone who got this far may see. Role 0 is never checked.
    pub(crate) fn no_need(&mut self, relation: &Relation) -> usize {
        self.need(relation, 0, Privileges::SELECT, None)
    }

    pub(crate) fn read_slot(&mut self, need: usize, slot: Option<usize>) {
        let need = &mut self.needs[need];
        need.is_needed = true;
        if let Some(slot) = slot.filter(|slot| !need.slots.contains(slot)) {
            need.slots.push(slot);
            self.definitions.usage.columns.extend(need.is_direct.then_some((need.relation.oid(), slot)));
        }
    }

    pub(crate) fn check_needs(&self) -> SqlResult<()> {
        let catalog = self.environment.catalog;
        self.needs.iter().filter(|need| need.is_needed && need.role != 0).try_for_each(|need| match need.privilege {
            Privileges::DELETE => catalog.require(need.role, need.relation.oid(), need.privilege),
            _ => catalog.require_on_columns(need.role, &need.relation, need.privilege, &need.slots),
        })
    }

    /// Lets the statement be described and stored, but not run.
    pub(crate) fn refuse_to_run(&mut self, outcome: SqlResult<()>) {
        let refusal = &mut self.definitions.usage.refusal;
        *refusal = refusal.take().or(outcome.err());
    }

    /// New columns for every slot of a table or view.
    pub(crate) fn stored_columns(&mut self, relation: &Relation, alias: &str) -> Vec<ColumnId> {
        let add = |(slot, column): (usize, &Column)| {
            let (ty, typmod, origin) =
                (column.ty, column.typmod, Some(Origin { table: relation.oid(), slot, number: column.number }));
            let collation = self.column_collation(column.collation, ty);
            self.columns().add(ColumnInfo {
                name: column.name.clone(),
                relation: Some(alias.to_owned()),
                ty,
                typmod,
                collation,
                origin,
            })
        };
        relation.columns().iter().enumerate().map(add).collect()
    }

    /// The names of a table or view whose columns are `row`, by slot.
    pub(crate) fn stored_entry(&self, relation: &Relation, row: &[ColumnId], need: usize) -> Entry {
        let field =
            |slot: usize| Field { stored: Some((need, slot)), ..Field::new(&relation.columns()[slot].name, row[slot]) };
        Entry {
            schema: Some(self.environment.catalog.schema_name(relation.schema()).to_owned()),
            relation: Some((relation.clone(), need)),
            ..Entry::new(Some(relation.name()), visible_slots(relation).map(field).collect())
        }
    }

    pub(crate) fn resolve_relation(&mut self, name: &ast::RangeVar) -> SqlResult<Relation> {
        let relation = self.environment.catalog.resolve(self.scope(), name).map_err(|error| error.at(name.location))?;
        if name.schemaname.is_empty() {
            self.note_loose(name.location, Loose::Name { schema: relation.schema(), name: name.relname.clone() });
        }
        Ok(relation)
    }

    pub(crate) fn relation(&mut self, name: &ast::RangeVar) -> SqlResult<(LogicalPlan, Entry)> {
        let alias = name.alias.as_ref();
        if let Some((plan, fields)) =
            self.cte_reference(name)?.map_or_else(|| self.transition_table(name), |found| Ok(Some(found)))?
        {
            return Ok((plan, Entry::new(Some(&name.relname), fields).aliased(alias)?));
        }
        let relation = self.resolve_relation(name)?;
        let (need, shown) = (
            self.need(&relation, self.role, Privileges::SELECT, Some(Vec::new())),
            alias.map_or(&name.relname, |alias| &alias.aliasname),
        );
        let (operator, columns) = match &relation {
            Relation::Table(table) => {
                let (plan, entry) = self.table(table, name.inh, shown, need, Access::Read)?;
                return Ok((
                    self.secure(plan, &entry, self.role, if self.is_locking { &['w', 'r'] } else { &['r'] })?,
                    entry.aliased(alias)?,
                ));
            }
            Relation::View(view) => {
                return self.view(view, need).and_then(|(plan, entry)| Ok((plan, entry.aliased(alias)?)));
            }
            Relation::System(view) => (Operator::System(view), view.columns.clone()),
            Relation::Sequence(sequence) => {
                self.name_relation(sequence.oid);
                let state = vec![("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)];
                (Operator::Sequence(sequence.clone()), state)
            }
            Relation::Index(..) | Relation::Composite(_) => return Err(cannot_open(&relation).at(name.location)),
        };
        let fields: Vec<Field> = columns
            .into_iter()
            .map(|(name, ty)| Field::new(name, self.columns().computed(name, ty, NO_TYPMOD)))
            .collect();
        let plan = self.columns().node(operator, Vec::new(), fields.iter().map(|field| field.id).collect())?;
        let entry = self.stored_entry(&relation, &[], need);
        let relation = entry.relation.filter(|_| matches!(relation, Relation::System(_)));
        Ok((plan, Entry { fields, relation, ..entry }.aliased(alias)?))
    }

    /// A scan of one table, and its columns.
    fn own_rows(&mut self, table: &Arc<Table>, alias: &str, access: Access) -> SqlResult<(LogicalPlan, Vec<ColumnId>)> {
        self.use_object(table.oid, access);
        let row = self.stored_columns(&Relation::Table(table.clone()), alias);
        let (alias, derived, mut bounds) = (alias.to_owned(), self.derived_values(table, &row)?, Vec::new());
        let mut partition = table;
        while let Some((bound, parent)) = partition
            .bound
            .as_ref()
            .zip(partition.inherits.first().and_then(|&oid| self.environment.catalog.table(oid)))
        {
            let first = parent.partition_key().and_then(|key| table.column(&parent.columns[key.slots[0]].name));
            bounds.extend(first.map(|column| column.0).zip(Some(weft_catalog::Bound::read(bound, parent)?)));
            partition = parent;
        }
        Ok((
            self.columns().node(
                Operator::Table { table: table.clone(), alias, derived, bounds },
                Vec::new(),
                row.clone(),
            )?,
            row,
        ))
    }

    /// The expressions and predicates that the table's indexes are built on, each with its slot.
    pub(crate) fn derived_values(&mut self, table: &Arc<Table>, row: &[ColumnId]) -> SqlResult<Vec<(usize, Scalar)>> {
        let derived =
            table.columns.iter().enumerate().filter_map(|(slot, column)| Some((slot, column.derivation.as_ref()?)));
        let bind = |(slot, derivation): (usize, &weft_catalog::Derivation)| {
            let relation = Relation::Table(table.clone());
            Ok((
                slot,
                self.stored_expression(&derivation.expression.text, ExpressionKind::Index, Some((&relation, row)))?,
            ))
        };
        derived.map(bind).collect()
    }

    /// The table that a row of `source` is in, and its key there.
    pub(crate) fn locator(&self, source: &Source) -> [Scalar; 2] {
        if let Some((_, columns)) = source.family {
            return columns.map(|id| self.column(id));
        }
        let key = source.key().into_iter().map(|id| self.column(id)).collect();
        let oid = Scalar::constant(Value::Oid(source.table.oid), Type::Oid);
        [oid, Scalar::new(Op::Key(Keyed(source.table.clone())), key, Type::Bytea)]
    }

    /// With `inherits`, it has the rows of its descendants too.
    pub(crate) fn table(
        &mut self,
        table: &Arc<Table>,
        inherits: bool,
        alias: &str,
        need: usize,
        access: Access,
    ) -> SqlResult<(LogicalPlan, Entry)> {
        let relation = Relation::Table(table.clone());
        self.name_relation(table.oid);
        if let TableKind::Materialized { is_populated: false, .. } = table.kind {
            let error = sql_error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "materialized view \"{}\" has not been populated",
                table.name
            );
            self.refuse_to_run(Err(error.hint("Use the REFRESH MATERIALIZED VIEW command.")));
        }
        let mut source = Source {
            table: table.clone(),
            row: Vec::new(),
            is_nullable: false,
            family: None,
            lockers: vec![(relation.clone(), self.role)],
        };
        let plan = if inherits && !table.heirs.is_empty() {
            source.row = self.stored_columns(&relation, alias);
            self.family_rows(&mut source, alias, access)?
        } else {
            let (plan, row) = self.own_rows(table, alias, access)?;
            source.row = row;
            plan
        };
        let entry = self.stored_entry(&relation, &source.row, need);
        Ok((
            plan,
            Entry { table_oid: source.family.as_ref().map(|family| family.1[0]), sources: vec![source], ..entry },
        ))
    }

    fn family_rows(&mut self, source: &mut Source, alias: &str, access: Access) -> SqlResult<LogicalPlan> {
        let locator = [("tableoid", Type::Oid), ("key", Type::Bytea)]
            .map(|(name, ty)| self.columns().computed(name, ty, NO_TYPMOD));
        let (outputs, mut branches, mut members) = ([&source.row[..], &locator].concat(), Vec::new(), Vec::new());
        for member in self.environment.catalog.descendants(&source.table) {
            self.use_object(member.oid, access);
            let is_foreign = member.persistence.is_temporary() && Some(member.schema) != self.scope().temp_schema;
            if member.partition_key().is_some() || is_foreign {
                continue;
            }
            let (plan, row) = self.own_rows(&member, alias, access)?;
            let value =
                |column: &Column| match member.column(&column.name).filter(|_| column.state == ColumnState::Visible) {
                    Some((slot, _)) => self.column(row[slot]),
                    None => Scalar::null(column.ty),
                };
            let mut values: Vec<Scalar> = source.table.columns.iter().map(value).collect();
            values.extend(self.locator(&Source { table: member.clone(), row, ..source.clone() }));
            branches.push(self.arrange(plan, values)?);
            members.push(member);
        }
        source.family = Some((members, locator));
        // A union has at least two inputs.
        while branches.len() < 2 {
            branches.push(self.columns().node(Operator::Values(Vec::new()), Vec::new(), outputs.clone())?);
        }
        self.columns().union(branches, &outputs)
    }

    /// Binds a view's text, which needs the privileges of the view's owner.
    pub(crate) fn inside_view<T>(&mut self, view: &View, bind: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        self.use_object(view.oid, Access::Read);
        self.name_relation(view.oid);
        if self.expanding.contains(&view.oid) {
            return Err(sql_error!(
                INVALID_OBJECT_DEFINITION,
                "infinite recursion detected in rules for relation \"{}\"",
                view.name
            ));
        }
        self.expanding.push(view.oid);
        let bound = self.stored(view.query_role(self.environment.scope.role), bind);
        self.expanding.pop();
        bound
    }

    pub(crate) fn view(&mut self, view: &Arc<View>, need: usize) -> SqlResult<(LogicalPlan, Entry)> {
        let (mut plan, mut inner) = self.inside_view(view, |binder| {
            let query = binder.query(&weft_parser::parse_query(&view.query.text)?)?;
            binder.query_item(query)
        })?;
        inner.sources.iter_mut().for_each(|source| source.lockers.push((Relation::View(view.clone()), self.role)));
        if is_barrier(view) {
            plan = self.columns().over(Operator::Guard(Scalar::all(Vec::new())), plan, &[])?;
        }
        let row: Vec<ColumnId> = inner.fields.iter().map(|field| field.id).collect();
        if row.len() < view.columns.len() {
            return Err(SqlError::internal(format!("the query of view \"{}\" lacks columns", view.name)));
        }
        let entry = self.stored_entry(&Relation::View(view.clone()), &row, need);
        Ok((plan, Entry { sources: inner.sources, lock_obstacle: inner.lock_obstacle, ..entry }))
    }
}

pub(crate) fn is_barrier(view: &View) -> bool {
    view.option("security_barrier").and_then(weft_types::parse_bool) == Some(true)
}

pub(crate) fn cannot_open(relation: &Relation) -> SqlError {
    let kinds = if let Relation::Index(..) = relation { "indexes" } else { "composite types" };
    sql_error!(WRONG_OBJECT_TYPE, "cannot open relation \"{}\"", relation.name())
        .detail(format!("This operation is not supported for {kinds}."))
}
