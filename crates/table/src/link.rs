//! `INTERLEAVE IN PARENT` is enforced as a foreign key from the start of the child's key to the parent's. A link is
//! either one.

use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use weft_catalog::{Catalog, ColumnDefault, ForeignKey, Index, OnDelete, ReferenceAction, Table};
use weft_kv::Key;
use weft_txn::{Sought, Statement};
use weft_types::{Oid, SqlError, SqlResult, Type, Value};

use crate::{Compile, Decoder, RowExpression, TableScan, key_prefix, key_span};

pub(crate) struct Link {
    /// The foreign key's OID, or the interleaved table's.
    pub oid: Oid,
    /// The foreign key's name.
    pub constraint: Option<String>,
    pub child: Arc<Table>,
    pub child_slots: Vec<usize>,
    pub parent: Arc<Table>,
    pub parent_slots: Vec<usize>,
    parent_index: Oid,
    pub is_full_match: bool,
    pub on_update: ReferenceAction,
    pub on_delete: ReferenceAction,
    pub set_on_delete: Vec<usize>,
    /// For `SET DEFAULT`, those of `child_slots` that have a default, once [`Link::compile_defaults`] has run.
    pub defaults: Vec<(usize, RowExpression)>,
}

impl Link {
    /// The links from `child` to the tables that its rows need.
    pub fn from_child(catalog: &Catalog, child: &Arc<Table>) -> Vec<Link> {
        let foreign_keys = child.foreign_keys.iter().filter_map(|key| Link::foreign_key(catalog, child, key));
        Link::interleave(catalog, child).into_iter().chain(foreign_keys).collect()
    }

    /// The links to `parent` from the tables that need its rows.
    pub fn to_parent(catalog: &Catalog, parent: &Table) -> Vec<Link> {
        let others = parent.referenced_by.iter().filter(|oid| !parent.children.contains(oid));
        let children = parent.children.iter().chain(others).filter_map(|&oid| catalog.table(oid));
        children
            .flat_map(|child| Link::from_child(catalog, child))
            .filter(|link| link.parent.oid == parent.oid)
            .collect()
    }

    fn interleave(catalog: &Catalog, child: &Arc<Table>) -> Option<Link> {
        let interleave = child.interleave?;
        let parent = catalog.table(interleave.parent)?;
        let slots = |table: &Table| table.primary.key[..parent.primary.key.len()].iter().map(|c| c.slot).collect();
        Some(Link {
            oid: child.oid,
            constraint: None,
            child: child.clone(),
            child_slots: slots(child),
            parent: parent.clone(),
            parent_slots: slots(parent),
            parent_index: parent.primary.oid,
            is_full_match: false,
            on_update: ReferenceAction::NoAction,
            set_on_delete: Vec::new(),
            defaults: Vec::new(),
            on_delete: match interleave.on_delete? {
                OnDelete::NoAction => ReferenceAction::NoAction,
                OnDelete::Cascade => ReferenceAction::Cascade,
            },
        })
    }

    fn foreign_key(catalog: &Catalog, child: &Arc<Table>, key: &ForeignKey) -> Option<Link> {
        Some(Link {
            oid: key.oid,
            constraint: Some(key.name.clone()),
            child: child.clone(),
            child_slots: key.slots.clone(),
            parent: catalog.table(key.referenced_table)?.clone(),
            parent_slots: key.referenced_slots.clone(),
            parent_index: key.referenced_index,
            is_full_match: key.is_full_match,
            on_update: key.on_update,
            on_delete: key.on_delete,
            set_on_delete: key.set_on_delete.clone(),
            defaults: Vec::new(),
        })
    }

    pub fn compile_defaults(&mut self, compiler: &dyn Compile) -> SqlResult<()> {
        if ![self.on_update, self.on_delete].contains(&ReferenceAction::SetDefault) {
            return Ok(());
        }
        for &slot in &self.child_slots {
            let column = &self.child.columns[slot];
            let default: RowExpression = match &column.default {
                None => continue,
                Some(ColumnDefault::Expression(sql)) => {
                    compiler.compile(&self.child, sql, (column.ty, column.typmod))?
                }
                Some(ColumnDefault::Sequence(_)) => {
                    Box::new(|_, _| Err(SqlError::unsupported("SET DEFAULT from a sequence")))
                }
            };
            self.defaults.push((slot, default));
        }
        Ok(())
    }

    pub fn parent_index(&self) -> &Index {
        self.parent.index(self.parent_index).expect("a referenced index is dropped with its foreign keys")
    }

    /// The key in [`Link::parent_index`] of the row that has these values in the linked columns.
    pub fn parent_key(&self, values: &[Value]) -> Key {
        let index = self.parent_index();
        key_prefix(index, leading_values(index, &self.parent_slots, values))
    }

    /// The child rows that have one of `wanted` in the linked columns: the position in `wanted`, and the row's key.
    /// With `is_one_enough`, the search stops once it has found any.
    pub async fn find_children(
        &self,
        statement: &Statement,
        wanted: &[&[Value]],
        is_one_enough: bool,
    ) -> SqlResult<Vec<(usize, Key)>> {
        let (table, width) = (&*self.child, self.child_slots.len());
        let slots: Vec<_> = self.child_slots.iter().copied().chain(table.primary.key.iter().map(|c| c.slot)).collect();
        let leading = |index: &&Index| leading_values(index, &self.child_slots, wanted[0]).count();
        let usable = table.complete_indexes().filter(|index| slots.iter().all(|&slot| index.covers(slot)));
        // Reversed, so that the primary index wins a tie.
        let index = Vec::from_iter(usable).into_iter().rev().max_by_key(leading).unwrap_or(&table.primary);
        let span = |values: &&[Value]| {
            let prefix: Vec<_> = leading_values(index, &self.child_slots, values).cloned().collect();
            key_span(index, &prefix, Bound::Unbounded, Bound::Unbounded)
        };
        let mut spans: Vec<_> = wanted.iter().map(|values| (span(values), *values)).collect();
        spans.sort_unstable_by(|a, b| a.0.start.cmp(&b.0.start));

        let positions: HashMap<&[Value], usize> = wanted.iter().copied().zip(0..).collect();
        let (decoder, mut found) = (Decoder::new(table, index, &slots), Vec::new());
        for alike in spans.chunk_by(|a, b| a.0 == b.0) {
            let statement = statement.seeking(self.sought(index, alike.iter().map(|(_, values)| *values)));
            let mut scan = TableScan::new(&statement, index, alike[0].0.clone(), decoder.clone());
            while let Some(rows) = scan.next().await? {
                let child = |row: &Vec<Value>| {
                    Some((*positions.get(&row[..width])?, key_prefix(&table.primary, &row[width..])))
                };
                found.extend(rows.iter().filter_map(child));
                if is_one_enough && !found.is_empty() {
                    return Ok(found);
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(found)
    }

    /// Tells these parents' children from the other rows that a scan of the table meets, if their bytes can.
    fn sought<'a>(&self, index: &Index, parents: impl Iterator<Item = &'a [Value]>) -> Option<Sought> {
        let keyed = index.declared_key().iter().take_while(|column| self.child_slots.contains(&column.slot));
        let is_keyed = |slot: usize| keyed.clone().any(|column| column.slot == slot);
        let position = self.child_slots.iter().position(|&slot| index.is_primary && !is_keyed(slot))?;
        let slot = self.child_slots[position];
        let cell = |value: &Value| {
            let own = match (self.child.columns[slot].ty, value.as_i64()) {
                (Type::Int2, Some(integer)) => Value::Int2(integer.try_into().ok()?),
                (Type::Int4, Some(integer)) => Value::Int4(integer.try_into().ok()?),
                (Type::Int8, Some(integer)) => Value::Int8(integer),
                (Type::Text | Type::Varchar | Type::Uuid | Type::Bytea, _) => value.clone(),
                _ => return None,
            };
            own.with_cell(|cell| cell.map(<[u8]>::to_vec))
        };
        Some(Sought { slot, cells: parents.map(|values| cell(&values[position])).collect::<Option<_>>()? })
    }
}

/// The values for as many of the index's leading columns as are among `slots`, to which `values` belong.
fn leading_values<'a>(index: &Index, slots: &[usize], values: &'a [Value]) -> impl Iterator<Item = &'a Value> {
    let positions = index.declared_key().iter().map_while(|column| slots.iter().position(|&slot| slot == column.slot));
    positions.map(|position| &values[position])
}
