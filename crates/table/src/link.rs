//! `INTERLEAVE IN PARENT` is enforced as a foreign key from the start of the child's key to the parent's. A link is
//! either one.

use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use weft_catalog::{Catalog, ColumnDefault, Deferral, ForeignKey, Index, OnDelete, ReferenceAction, Table, txn_error};
use weft_functions::{Context, Function};
use weft_kv::Key;
use weft_txn::{LockMode, LockWait, Sought, Statement};
use weft_types::{Oid, SqlError, SqlResult, Type, Value};

use crate::reach::declaring_ancestor;
use crate::{Compile, Decoder, Router, RowExpression, TableScan, key_prefix, key_span, period, same_slot};

/// The values of linked columns are held in the parent's types.
pub(crate) struct Link {
    /// The foreign key's OID, or the interleaved table's.
    pub oid: Oid,
    /// The foreign key's name.
    pub constraint: Option<String>,
    pub deferral: Deferral,
    pub child: Arc<Table>,
    pub child_slots: Vec<usize>,
    /// For each of `child_slots`, the cast to the parent's type, unless their keys are alike.
    casts: Vec<Option<&'static Function>>,
    pub parent: Arc<Table>,
    pub parent_slots: Vec<usize>,
    /// The parent, or else its leaves in the order of `router`.
    holders: Vec<Holder>,
    router: Option<Router>,
    pub is_full_match: bool,
    pub has_period: bool,
    pub on_update: ReferenceAction,
    pub on_delete: ReferenceAction,
    pub set_on_delete: Vec<usize>,
    /// For `SET DEFAULT`, those of `child_slots` that have a default.
    pub defaults: Vec<(usize, RowExpression)>,
}

/// A table that holds parent rows.
struct Holder {
    table: Arc<Table>,
    index: Oid,
    slots: Vec<usize>,
}

/// Whether equal values of the two types have equal keys.
pub fn have_same_keys(a: Type, b: Type) -> bool {
    let class = |ty: Type| match ty.base() {
        Type::Int2 | Type::Int4 => Type::Int8,
        Type::Varchar | Type::Name => Type::Text,
        base => base,
    };
    class(a) == class(b)
}

impl Link {
    /// The links from `child` to the tables that its rows need.
    pub fn from_child(catalog: &Catalog, child: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<Vec<Link>> {
        let keys = child.foreign_keys.iter().filter(|_| !child.skips_foreign_keys).map(|key| key.constraint.oid);
        [child.oid].into_iter().chain(keys).map(|oid| Link::find(catalog, child, oid, compiler)).flatten_ok().collect()
    }

    /// The links to `parent`, or to a table that it is a partition of, from the tables that need its rows.
    pub fn to_parent(catalog: &Catalog, parent: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<Vec<Link>> {
        let mut links = Vec::new();
        for child in parent.children.iter().filter_map(|&oid| catalog.table(oid)) {
            links.extend(Link::find(catalog, child, child.oid, compiler)?);
        }
        let referenced = if parent.bound.is_some() { catalog.ancestors(parent) } else { vec![parent.clone()] };
        for referenced in referenced.iter().filter(|_| !parent.skips_foreign_keys) {
            let children = referenced.referenced_by.iter().filter_map(|&oid| catalog.table(oid));
            for child in children.filter(|child| child.partition_key().is_none()) {
                for key in child.foreign_keys.iter().filter(|key| key.referenced_table == referenced.oid) {
                    links.extend(Link::find(catalog, child, key.constraint.oid, compiler)?);
                }
            }
        }
        Ok(links)
    }

    /// The child's foreign key with this OID or, given its own OID, its interleaving, if that is enforced.
    pub fn find(catalog: &Catalog, child: &Arc<Table>, oid: Oid, compiler: &dyn Compile) -> SqlResult<Option<Link>> {
        match child.foreign_keys.iter().find(|key| key.constraint.oid == oid) {
            Some(key) if key.constraint.is_enforced => Link::foreign_key(catalog, child, key, compiler).map(Some),
            _ => Ok(Link::interleave(catalog, child).filter(|_| oid == child.oid)),
        }
    }

    fn interleave(catalog: &Catalog, child: &Arc<Table>) -> Option<Link> {
        let interleave = child.interleave?;
        let parent = catalog.table(interleave.parent)?;
        let slots = |table: &Table| table.primary.key[..parent.primary.key.len()].iter().map(|c| c.slot).collect();
        Some(Link {
            oid: child.oid,
            constraint: None,
            deferral: Deferral::NotDeferrable,
            child: child.clone(),
            child_slots: slots(child),
            casts: vec![None; parent.primary.key.len()],
            parent: parent.clone(),
            parent_slots: slots(parent),
            holders: vec![Holder { table: parent.clone(), index: parent.primary.oid, slots: slots(parent) }],
            router: None,
            is_full_match: false,
            has_period: false,
            on_update: ReferenceAction::NoAction,
            set_on_delete: Vec::new(),
            defaults: Vec::new(),
            on_delete: match interleave.on_delete? {
                OnDelete::NoAction => ReferenceAction::NoAction,
                OnDelete::Cascade => ReferenceAction::Cascade,
            },
        })
    }

    fn foreign_key(catalog: &Catalog, child: &Arc<Table>, key: &ForeignKey, compiler: &dyn Compile) -> SqlResult<Link> {
        let parent =
            catalog.table(key.referenced_table).ok_or_else(|| SqlError::internal("a referenced table is gone"))?;
        let router = parent.partition_key().map(|_| Router::new(catalog, parent, compiler)).transpose()?;
        let holder = |table: &Arc<Table>| {
            let index = catalog.attached_index(table, key.referenced_index);
            let index = index.ok_or_else(|| SqlError::internal("a partition lacks a referenced index"))?.oid;
            let slots = key.referenced_slots.iter().map(|&slot| same_slot(parent, slot, table)).try_collect()?;
            SqlResult::Ok(Holder { table: table.clone(), index, slots })
        };
        let cast = |(&own, &theirs): (&usize, &usize)| {
            let (from, to) = (child.columns[own].ty.base(), parent.columns[theirs].ty.base());
            weft_functions::cast(from, to).filter(|_| !have_same_keys(from, to))?.function
        };
        let sets_default = [key.on_update, key.on_delete].contains(&ReferenceAction::SetDefault);
        let declaring = &declaring_ancestor(catalog, key.constraint.oid).unwrap_or(child.clone());
        let defaulted = key.slots.iter().filter(|_| sets_default);
        Ok(Link {
            oid: key.constraint.oid,
            constraint: Some(key.constraint.name.clone()),
            deferral: key.constraint.deferral,
            child: child.clone(),
            child_slots: key.slots.clone(),
            casts: key.slots.iter().zip(&key.referenced_slots).map(cast).collect(),
            parent: parent.clone(),
            parent_slots: key.referenced_slots.clone(),
            holders: match &router {
                Some(router) => router.leaves().iter().map(|leaf| holder(&leaf.table)).try_collect()?,
                None => vec![holder(parent)?],
            },
            router,
            is_full_match: key.is_full_match,
            has_period: key.has_period,
            on_update: key.on_update,
            on_delete: key.on_delete,
            set_on_delete: if key.set_on_delete.is_empty() { key.slots.clone() } else { key.set_on_delete.clone() },
            defaults: defaulted
                .map(|&slot| compile_default(declaring, child, slot, compiler))
                .flatten_ok()
                .try_collect()?,
        })
    }

    /// The tables that enforcing it reads.
    pub fn tables(&self) -> impl Iterator<Item = Oid> {
        [self.child.oid, self.parent.oid].into_iter().chain(self.holders.iter().map(|holder| holder.table.oid))
    }

    /// `DISABLE TRIGGER ALL` spares a table its foreign keys, but not its interleaving.
    pub fn is_enforced_on(&self, table: &Table) -> bool {
        self.constraint.is_none() || !table.skips_foreign_keys
    }

    /// The linked slots of `table`, if it holds parent rows.
    pub fn parent_slots_in(&self, table: Oid) -> Option<&[usize]> {
        self.holders.iter().find(|holder| holder.table.oid == table).map(|holder| &holder.slots[..])
    }

    /// Turns the values of the child's linked columns into the parent's.
    pub fn to_parent_types<'a>(
        &self,
        values: impl Iterator<Item = &'a Value>,
        context: &Context,
    ) -> SqlResult<Vec<Value>> {
        let convert = |(value, cast): (&Value, &Option<&Function>)| match cast {
            Some(cast) => cast.call(std::slice::from_ref(value), context),
            None => Ok(value.clone()),
        };
        values.zip(&self.casts).map(convert).collect()
    }

    /// Keeps the parent rows that have these values from going, and tells which exist.
    pub async fn share_parents(
        &self,
        statement: &Statement,
        wanted: &[Vec<Value>],
        context: &Context,
    ) -> SqlResult<Vec<bool>> {
        if self.has_period {
            return Box::pin(self.find_covered(statement, wanted, context)).await;
        }
        let mut lookups = Vec::with_capacity(wanted.len());
        for (position, values) in wanted.iter().enumerate() {
            if let Some(holder) = self.holder_of(values, context)? {
                let Holder { slots, .. } = &self.holders[holder];
                let index = self.holders[holder].index();
                lookups.push((holder, key_prefix(index, leading_values(index, slots, values)), position));
            }
        }
        lookups.sort_unstable();
        let mut exists = vec![false; wanted.len()];
        for lookups in lookups.chunk_by(|a, b| a.0 == b.0) {
            let keys: Vec<Key> = lookups.iter().map(|lookup| &lookup.1).dedup().cloned().collect();
            let storage = self.holders[lookups[0].0].index().storage;
            let rows = statement.lock(storage, &keys, LockMode::KeyShare, LockWait::Block).await.map_err(txn_error)?;
            for (alike, row) in lookups.chunk_by(|a, b| a.1 == b.1).zip(rows) {
                alike.iter().for_each(|lookup| exists[lookup.2] = row.is_some());
            }
        }
        Ok(exists)
    }

    async fn find_covered(
        &self,
        statement: &Statement,
        wanted: &[Vec<Value>],
        context: &Context,
    ) -> SqlResult<Vec<bool>> {
        let mut covered = Vec::new();
        for values in wanted {
            let Some(holder) = self.holder_of(values, context)?.map(|holder| &self.holders[holder]) else {
                covered.push(false);
                continue;
            };
            let key: Vec<Value> = leading_values(holder.index(), &holder.slots, values).cloned().collect();
            let (prefix, period) = key.split_at(key.len() - 1);
            covered.push(period::is_covered(statement, &holder.table, holder.index(), prefix, &period[0]).await?);
        }
        Ok(covered)
    }

    /// With a period, the linked values of the child rows that a parent with these values had a share in.
    pub async fn overlapping_children(
        &self,
        statement: &Statement,
        parent: &[Value],
        context: &Context,
    ) -> SqlResult<Vec<Vec<Value>>> {
        let (table, last, mut found) = (&*self.child, parent.len() - 1, Vec::new());
        let mut scan = TableScan::new(
            statement,
            &table.primary,
            table.primary.placement.span(),
            Decoder::new(table, &table.primary, &self.child_slots),
        );
        while let Some(rows) = scan.next().await? {
            for row in
                rows.iter().filter(|row| period::overlaps(&row[last], &parent[last]) && !row.iter().any(Value::is_null))
            {
                found.extend(
                    Some(self.to_parent_types(row.iter(), context)?).filter(|row| row[..last] == parent[..last]),
                );
            }
        }
        Ok(found)
    }

    /// A unique key of a partitioned table includes its partition key, so the linked values are enough to route by.
    pub fn holder_of(&self, values: &[Value], context: &Context) -> SqlResult<Option<usize>> {
        let Some(router) = &self.router else { return Ok(Some(0)) };
        let mut row = vec![Value::Null; self.parent.columns.len()];
        self.parent_slots.iter().zip(values).for_each(|(&slot, value)| row[slot] = value.clone());
        Ok(router.find(&row, context)?.ok().map(|leaf| leaf.position))
    }

    /// The child rows that have one of `wanted` in the linked columns: the position in `wanted`, and the row's key.
    /// With `is_one_enough`, the search stops once it has found any.
    pub async fn find_children(
        &self,
        statement: &Statement,
        wanted: &[&[Value]],
        is_one_enough: bool,
        context: &Context,
    ) -> SqlResult<Vec<(usize, Key)>> {
        let (table, width) = (&*self.child, self.child_slots.len());
        let slots: Vec<_> = self.child_slots.iter().copied().chain(table.primary.key.iter().map(|c| c.slot)).collect();
        // Values that were cast cannot bound a scan of the child.
        let is_cast = self.casts.iter().any(Option::is_some);
        let keyed = if is_cast { &[] } else { &self.child_slots[..] };
        let leading = |index: &&Index| leading_values(index, keyed, wanted[0]).count();
        let usable = table.complete_indexes().filter(|index| slots.iter().all(|&slot| index.covers(slot)));
        // Reversed, so that the primary index wins a tie.
        let index = Vec::from_iter(usable).into_iter().rev().max_by_key(leading).unwrap_or(&table.primary);
        let span = |values: &&[Value]| {
            let prefix: Vec<_> = leading_values(index, keyed, values).cloned().collect();
            key_span(index, &prefix, Bound::Unbounded, Bound::Unbounded)
        };
        let mut spans: Vec<_> = wanted.iter().map(|values| (span(values), *values)).collect();
        spans.sort_unstable_by(|a, b| a.0.start.cmp(&b.0.start));

        let positions: HashMap<&[Value], usize> = wanted.iter().copied().zip(0..).collect();
        let (decoder, mut found) = (Decoder::new(table, index, &slots), Vec::new());
        for alike in spans.chunk_by(|a, b| a.0 == b.0) {
            let sought = self.sought(index, alike.iter().map(|(_, values)| *values)).filter(|_| !is_cast);
            let mut scan = TableScan::new(&statement.seeking(sought), index, alike[0].0.clone(), decoder.clone());
            while let Some(rows) = scan.next().await? {
                for (linked, key) in rows.iter().map(|row| row.split_at(width)) {
                    let converted = is_cast.then(|| self.to_parent_types(linked.iter(), context)).transpose()?;
                    let position = positions.get(converted.as_deref().unwrap_or(linked));
                    found.extend(position.map(|&position| (position, key_prefix(&table.primary, key))));
                }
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
            let own = match (self.child.columns[slot].ty.base(), value.as_i64()) {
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

impl Holder {
    fn index(&self) -> &Index {
        self.table.index(self.index).expect("a referenced index is dropped with its foreign keys")
    }
}

/// The default is that of the table that the foreign key was declared on.
fn compile_default(
    declaring: &Table,
    table: &Arc<Table>,
    slot: usize,
    compiler: &dyn Compile,
) -> SqlResult<Option<(usize, RowExpression)>> {
    let column = &declaring.columns[same_slot(table, slot, declaring)?];
    let default: RowExpression = match &column.default {
        None => return Ok(None),
        Some(ColumnDefault::Expression(sql)) => compiler.compile(table, &sql.text, (column.ty, column.typmod))?,
        Some(ColumnDefault::Sequence(_)) => Box::new(|_, _| Err(SqlError::unsupported("SET DEFAULT from a sequence"))),
    };
    Ok(Some((slot, default)))
}
