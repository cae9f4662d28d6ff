//! The writes that take each row through further steps: triggers, policies, check options, ON CONFLICT, MERGE, and the
//! way to a partition or an inheriting table. This module works out those steps, and `run` takes the rows through them.

mod run;

use std::sync::Arc;

use foldhash::HashMap;
use weft_binder::{Action, ColumnId, Moment, Mutation};
use weft_catalog::{Index, Relation, Table};
use weft_planner::Physical;
use weft_table::{Decoder, Router, WriteKind, Writer};
use weft_types::{Oid, SqlError, SqlResult, Value};

use super::Program;
use crate::compiler::Compiler;
use crate::expr::Expr;
use crate::scalar::{Layout, position, positions};
use crate::trigger::{Operation, Triggers};

/// Its expressions see, on the left, the old row and then the new, each followed by its table's OID.
struct MutateProgram {
    input: Arc<dyn Program>,
    triggers: Arc<Triggers>,
    /// How many slots the named relation has.
    width: usize,
    /// A partitioned table's are in the order of its router's leaves. A view has none.
    destinations: Vec<Destination>,
    by_oid: HashMap<Oid, usize>,
    router: Option<Router>,
    writers: Vec<Writer>,
    existing: Existing,
    choice: Option<usize>,
    may_repeat: bool,
    steps: Vec<Step>,
    /// For ON CONFLICT, the condition of its update.
    conflict: Option<Option<Expr>>,
    outputs: Vec<Expr>,
    is_counted: bool,
}

/// Where the row to update or delete is.
enum Existing {
    Nowhere,
    /// Its table and its key.
    Stored([Expr; 2]),
    /// The positions of its slots.
    InInput(Vec<usize>),
}

struct Step {
    operation: Operation,
    slots: Vec<usize>,
    values: Vec<Expr>,
    checks: Vec<(Moment, Expr, SqlError)>,
}

/// A table that rows are written to.
struct Destination {
    table: Arc<Table>,
    /// For each slot of the named relation, its own.
    slots: Vec<Option<usize>>,
    triggers: Arc<Triggers>,
    decoder: Decoder,
    /// These are positions in the program's writers.
    inserter: Option<usize>,
    /// For each step that updates or deletes.
    revisers: Vec<Option<usize>>,
    /// It takes every column, for a row that triggers may have changed anywhere.
    rewriter: Option<usize>,
    arbiters: Vec<Index>,
}

impl Destination {
    /// Copies a row of the named relation into one of its own.
    fn take_in(&self, named: &[Value], own: &mut [Value]) {
        for (slot, value) in self.slots.iter().zip(named) {
            slot.iter().for_each(|&slot| own[slot] = value.clone());
        }
    }

    /// The reverse. `named` ends with the table's OID.
    fn give_out(&self, own: &[Value], named: &mut [Value]) {
        let values = self.slots.iter().map(|slot| slot.map_or(Value::Null, |slot| own[slot].clone()));
        named.iter_mut().zip(values.chain([Value::Oid(self.table.oid)])).for_each(|(place, value)| *place = value);
    }
}

impl Compiler<'_> {
    pub(crate) fn mutate(
        &mut self,
        input: &Physical,
        mutation: &Mutation,
        outputs: &[ColumnId],
    ) -> SqlResult<Arc<dyn Program>> {
        let (versions, row) = ([&mutation.old[..], &mutation.new].concat(), Layout::row(&input.outputs));
        let (layout, width) = (Layout { left: &versions, right: &input.outputs }, mutation.old.len() - 1);
        let reads_rows =
            mutation.steps.iter().any(|step| !matches!(step.action, Action::Insert(_))) && mutation.conflict.is_none();
        let existing = match &mutation.locator {
            Some([table, key]) => Existing::Stored([self.per_row(table, row)?, self.per_row(key, row)?]),
            None if reads_rows => Existing::InInput(positions(&input.outputs, &mutation.old[..width])?),
            None => Existing::Nowhere,
        };
        let mut program = MutateProgram {
            input: self.program(input)?,
            triggers: self.triggers(&mutation.relation)?,
            width,
            destinations: Vec::new(),
            by_oid: HashMap::default(),
            router: None,
            writers: Vec::new(),
            existing,
            choice: mutation.choice.map(|choice| position(&input.outputs, choice)).transpose()?,
            may_repeat: mutation.may_repeat,
            steps: mutation.steps.iter().map(|step| self.step(step, layout)).collect::<SqlResult<_>>()?,
            conflict: mutation.conflict.as_ref().map(|own| self.condition(&own.condition, layout)).transpose()?,
            outputs: outputs.iter().map(|&id| layout.find(id)).collect::<SqlResult<_>>()?,
            is_counted: mutation.is_counted,
        };
        if let Relation::Table(root) = &mutation.relation {
            let catalog = &self.surroundings.catalog;
            program.router = root.partition_key().map(|_| Router::new(catalog, root, self)).transpose()?;
            let tables = match &program.router {
                Some(router) => router.leaves().iter().map(|leaf| leaf.table.clone()).collect(),
                None if mutation.family.is_empty() => vec![root.clone()],
                None => mutation.family.clone(),
            };
            self.objects.extend(catalog.descendants(root).iter().map(|table| (table.oid, weft_txn::Access::Read)));
            for table in tables {
                program.by_oid.insert(table.oid, program.destinations.len());
                let destination = self.destination(root, table, mutation, &mut program)?;
                program.destinations.push(destination);
            }
        }
        Ok(Arc::new(program))
    }

    fn step(&mut self, step: &weft_binder::Step, layout: Layout) -> SqlResult<Step> {
        let (operation, (slots, values)): (_, (Vec<usize>, Vec<_>)) = match &step.action {
            Action::Insert(values) => (Operation::Insert, values.iter().enumerate().unzip()),
            Action::Update(assignments) => {
                (Operation::Update, assignments.iter().map(|(slot, value)| (*slot, value)).unzip())
            }
            Action::Delete => (Operation::Delete, Default::default()),
        };
        let checks = step
            .checks
            .iter()
            .map(|check| Ok((check.moment, self.per_row(&check.condition, layout)?, check.error.clone())));
        Ok(Step {
            checks: checks.collect::<SqlResult<_>>()?,
            operation,
            slots,
            values: self.single_use_all(values, layout)?,
        })
    }

    fn destination(
        &mut self,
        root: &Table,
        table: Arc<Table>,
        mutation: &Mutation,
        program: &mut MutateProgram,
    ) -> SqlResult<Destination> {
        let mut slots = vec![None; root.columns.len()];
        root.visible_columns().for_each(|(slot, column)| slots[slot] = table.column(&column.name).map(|own| own.0));
        let is_root = table.oid == root.oid;
        let triggers = if is_root { program.triggers.clone() } else { self.triggers(&Relation::Table(table.clone()))? };
        let has = |operation| program.steps.iter().any(|step| step.operation == operation);
        let inserts = has(Operation::Insert) || (has(Operation::Update) && program.router.is_some());
        let rewrites = has(Operation::Update) && triggers.intercepts(Operation::Update);
        let mut add = |kind: Option<WriteKind>| {
            let Some(kind) = kind else { return Ok(None) };
            program.writers.push(self.writer(&table, kind)?);
            Ok(Some(program.writers.len() - 1))
        };
        let revisers = program.steps.iter().map(|step| match step.operation {
            Operation::Update => {
                add(Some(WriteKind::Update(step.slots.iter().filter_map(|&slot| slots[slot]).collect())))
            }
            operation => add((operation == Operation::Delete).then_some(WriteKind::Delete)),
        });
        let revisers = revisers.collect::<SqlResult<_>>()?;
        let rewriter =
            add(rewrites.then(|| WriteKind::Update(table.visible_columns().map(|column| column.0).collect())))?;
        let inserter = add(inserts.then_some(WriteKind::Insert))?;
        let arbiters = match mutation.conflict.as_ref().map(|conflict| &conflict.arbiters) {
            None => Vec::new(),
            Some(None) => table.named_indexes().filter(weft_binder::is_arbiter).cloned().collect(),
            Some(Some(oids)) => {
                let own =
                    |&oid: &Oid| table.index(oid).or_else(|| self.surroundings.catalog.attached_index(&table, oid));
                oids.iter().filter_map(own).cloned().collect()
            }
        };
        Ok(Destination {
            decoder: Decoder::whole(&table),
            table,
            slots,
            triggers,
            inserter,
            revisers,
            rewriter,
            arbiters,
        })
    }
}
