//! Finds the partition that a row belongs in.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Bound, Catalog, Partitions, Table};
use weft_functions::Context;
use weft_types::{SqlError, SqlResult, Value, sql_error};

use crate::{Compile, RowExpression};

/// A partitioned table's key, computed from the rows of a table that has the same columns.
struct KeyReader(Vec<RowExpression>);

impl KeyReader {
    fn new(partitioned: &Table, rows_of: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<KeyReader> {
        let part = |&slot: &usize| -> SqlResult<RowExpression> {
            let column = &partitioned.columns[slot];
            if let Some(derived) = &column.derivation {
                return compiler.compile(rows_of, &derived.expression.text, (column.ty, column.typmod));
            }
            let slot = same_slot(partitioned, slot, rows_of)?;
            Ok(Box::new(move |row, _| Ok(row[slot].clone())))
        };
        partitioned.partition_key().iter().flat_map(|key| &key.slots).map(part).try_collect().map(KeyReader)
    }

    fn read(&self, row: &[Value], context: &Context) -> SqlResult<Vec<Value>> {
        self.0.iter().map(|part| part(row, context)).collect()
    }
}

/// The slot in `to` of the column that has the name of `from`'s.
pub fn same_slot(from: &Table, slot: usize, to: &Table) -> SqlResult<usize> {
    let name = &from.columns[slot].name;
    let missing = || SqlError::internal(format!("table \"{}\" lacks the column \"{name}\"", to.name));
    to.column(name).map(|(slot, _)| slot).ok_or_else(missing)
}

/// What a partition asks of its rows: its own bound, and those of the partitions above it.
pub struct PartitionConstraint(Vec<(KeyReader, Admits)>);

enum Admits {
    Within(Bound),
    /// A default partition takes what its siblings do not.
    Outside(Partitions),
}

impl PartitionConstraint {
    /// For the rows of `table`. It admits all if the table is no partition.
    pub fn new(catalog: &Catalog, table: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<PartitionConstraint> {
        let (mut levels, mut partition) = (Vec::new(), table);
        while let Some((bound, parent)) =
            partition.bound.as_ref().zip(partition.inherits.first().and_then(|&oid| catalog.table(oid)))
        {
            let admits = match Bound::read(bound, parent)? {
                Bound::Default => Admits::Outside(Partitions::new(catalog, parent)?),
                bound => Admits::Within(bound),
            };
            levels.push((KeyReader::new(parent, table, compiler)?, admits));
            partition = parent;
        }
        Ok(PartitionConstraint(levels))
    }

    #[inline]
    pub fn admits(&self, row: &[Value], context: &Context) -> SqlResult<bool> {
        for (key, admits) in &self.0 {
            let key = key.read(row, context)?;
            let is_admitted = match admits {
                Admits::Within(bound) => bound.contains(&key),
                Admits::Outside(siblings) => {
                    siblings.find(&key).is_none_or(|found| siblings.members[found].1 == Bound::Default)
                }
            };
            if !is_admitted {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A partition that holds rows.
pub struct Leaf {
    pub table: Arc<Table>,
    /// Its place in [`Router::leaves`].
    pub position: usize,
    /// For each of its slots, the root's that holds the same column.
    pub sources: Vec<Option<usize>>,
}

impl Leaf {
    /// Turns a row of the root into one of this table.
    pub fn convert(&self, row: &[Value]) -> Vec<Value> {
        self.sources.iter().map(|source| source.map_or(Value::Null, |slot| row[slot].clone())).collect()
    }
}

struct Branch {
    table: Arc<Table>,
    key: KeyReader,
    partitions: Partitions,
    /// For each member of `partitions`.
    targets: Vec<Target>,
}

#[derive(Clone, Copy)]
enum Target {
    Branch(usize),
    Leaf(usize),
}

/// Leads the rows of a partitioned table, by its slots, down to its leaves.
pub struct Router {
    branches: Vec<Branch>,
    leaves: Vec<Leaf>,
}

impl Router {
    pub fn new(catalog: &Catalog, root: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<Router> {
        let (mut tables, mut router) = (vec![root.clone()], Router { branches: Vec::new(), leaves: Vec::new() });
        while let Some(table) = tables.get(router.branches.len()).cloned() {
            let (partitions, mut targets) = (Partitions::new(catalog, &table)?, Vec::new());
            for (member, _) in &partitions.members {
                if member.partition_key().is_some() {
                    targets.push(Target::Branch(tables.len()));
                    tables.push(member.clone());
                } else {
                    let mut sources = vec![None; member.columns.len()];
                    member
                        .visible_columns()
                        .for_each(|(slot, column)| sources[slot] = root.column(&column.name).map(|found| found.0));
                    targets.push(Target::Leaf(router.leaves.len()));
                    router.leaves.push(Leaf { table: member.clone(), position: router.leaves.len(), sources });
                }
            }
            router.branches.push(Branch { key: KeyReader::new(&table, root, compiler)?, table, partitions, targets });
        }
        Ok(router)
    }

    pub fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    pub fn route(&self, row: &[Value], context: &Context) -> SqlResult<&Leaf> {
        self.find(row, context)?.map_err(|(table, key)| {
            let slots = table.partition_key().into_iter().flat_map(|key| &key.slots);
            let names = slots.map(|&slot| crate::violation::slot_name(table, slot)).join(", ");
            sql_error!(CHECK_VIOLATION, "no partition of relation \"{}\" found for row", table.name)
                .detail(format!("Partition key of the failing row contains ({names}) = ({}).", key.iter().join(", ")))
                .table(&table.name)
        })
    }

    /// The leaf, or else the table that has no partition for the row, with the row's key there.
    pub(crate) fn find(&self, row: &[Value], context: &Context) -> SqlResult<Result<&Leaf, (&Table, Vec<Value>)>> {
        let mut branch = &self.branches[0];
        loop {
            let key = branch.key.read(row, context)?;
            match branch.partitions.find(&key).map(|member| branch.targets[member]) {
                Some(Target::Leaf(leaf)) => return Ok(Ok(&self.leaves[leaf])),
                Some(Target::Branch(next)) => branch = &self.branches[next],
                None => return Ok(Err((&branch.table, key))),
            }
        }
    }
}
