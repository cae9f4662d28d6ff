//! Deletes or changes the children of a parent key that has gone, and fires their table's triggers.

use async_trait::async_trait;
use weft_catalog::{ReferenceAction, txn_error};
use weft_functions::Context;
use weft_txn::Statement;
use weft_types::{Oid, SqlError, SqlResult, Value};

use crate::entries::{self, Edit};
use crate::link::Link;
use crate::references::References;
use crate::rules::Rules;
use crate::writer::apply_edits;
use crate::{Decoder, WriteKind};

const CASCADE_BATCH_ROWS: usize = 1024;

/// A table's triggers, which the caller's engine runs.
pub trait TableTriggers: Send + Sync {
    fn watch(&self, kind: &WriteKind) -> Box<dyn Watch>;
}

/// The triggers of one kind of write, during one statement. Rows are whole, and a delete has no new one.
#[async_trait]
pub trait Watch: Send + Sync {
    /// Says whether the write goes on.
    async fn before(
        &mut self,
        old: &[Value],
        new: Option<&mut [Value]>,
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<bool>;
    async fn after(
        &mut self,
        old: &[Value],
        new: Option<&[Value]>,
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<()>;
    async fn finish(self: Box<Self>, statement: &Statement, context: &Context) -> SqlResult<()>;
}

/// With the table and the kind of write that it is for.
pub(crate) type Watches = Vec<((Oid, WriteKind), Box<dyn Watch>)>;

/// A parent key that was deleted or changed.
pub(crate) struct Removal {
    pub old: Vec<Value>,
    pub new: Option<Vec<Value>>,
}

impl<'a> References<'a> {
    fn rules_of(&self, table: Oid) -> SqlResult<&'a Rules> {
        let rules = self.rules.iter().find(|rules| rules.table.oid == table);
        rules.ok_or_else(|| SqlError::internal("a cascade reached a table that was not planned"))
    }

    /// The position in `watches` of the triggers that a cascade fires, if the table has any.
    fn watch(&mut self, rules: &Rules, link: &Link, removal: &Removal) -> Option<usize> {
        let triggers = rules.triggers.as_ref()?;
        let deletes = removal.new.is_none() && link.on_delete == ReferenceAction::Cascade;
        let subject =
            (rules.table.oid, if deletes { WriteKind::Delete } else { WriteKind::Update(link.child_slots.clone()) });
        self.watches.iter().position(|(watched, _)| *watched == subject).or_else(|| {
            let watch = triggers.watch(&subject.1);
            self.watches.push((subject, watch));
            Some(self.watches.len() - 1)
        })
    }

    pub async fn cascade(
        &mut self,
        statement: &Statement,
        context: &Context,
        link: &Link,
        removals: &[Removal],
    ) -> SqlResult<()> {
        let present = statement.checks().await.map_err(txn_error)?;
        let wanted: Vec<_> = removals.iter().map(|removal| &removal.old[..]).collect();
        let children = link.find_children(&present, &wanted, false, context).await?;
        let (table, decoder, rules) = (&link.child, Decoder::whole(&link.child), self.rules_of(link.child.oid)?);
        for batch in children.chunks(CASCADE_BATCH_ROWS) {
            let keys: Vec<_> = batch.iter().map(|(_, key)| key.clone()).collect();
            let (mut rows, mut moved) = (Vec::with_capacity(batch.len()), Vec::new());
            for ((position, _), row) in batch.iter().zip(entries::lock(statement, &table.primary, &keys).await?) {
                let (removal, Some(row)) = (&removals[*position], row) else { continue };
                let mut old = decoder.values(&row)?;
                // The row may have moved to another parent while its lock was awaited.
                if link.to_parent_types(link.child_slots.iter().map(|&slot| &old[slot]), context)? != removal.old {
                    continue;
                }
                rules.derivations.fill(&mut old, context)?;
                let (mut new, watch) = (cascaded(link, removal, &old, context)?, self.watch(rules, link, removal));
                if let Some(watch) = watch
                    && !self.watches[watch].1.before(&old, new.as_deref_mut(), statement, context).await?
                {
                    continue;
                }
                match new {
                    Some(mut new) if rules.root.is_some() && !rules.fits(&mut new.clone(), context)? => {
                        rules.generate(&mut new, context)?;
                        moved.push((old, new));
                    }
                    mut new => {
                        new.iter_mut().try_for_each(|new| rules.admit(self.catalog, new, context))?;
                        rows.push((new, old, watch));
                    }
                }
            }
            let edits: Vec<_> = rows.iter().map(|(new, old, _)| Edit { old: Some(old), new: new.as_deref() }).collect();
            apply_edits(statement, self.catalog, table, &edits, &mut None).await?;
            self.note(table, &edits, context)?;
            for (new, old, watch) in &rows {
                if let Some(watch) = *watch {
                    self.watches[watch].1.after(old, new.as_deref(), statement, context).await?;
                }
            }
            for (old, new) in moved {
                self.move_row(statement, context, rules, &old, &new).await?;
            }
        }
        Ok(())
    }

    /// Takes a row that a cascade has changed to the partition where it now belongs.
    async fn move_row(
        &mut self,
        statement: &Statement,
        context: &Context,
        from: &Rules,
        old: &[Value],
        new: &[Value],
    ) -> SqlResult<()> {
        let Some((root, router)) = &from.root else { return Ok(()) };
        apply_edits(statement, self.catalog, &from.table, &[Edit { old: Some(old), new: None }], &mut None).await?;
        self.note_move(&from.table, old, new, context)?;
        let value = |column: &weft_catalog::Column| from.table.column(&column.name).map(|(slot, _)| new[slot].clone());
        let whole: Vec<Value> = root.columns.iter().map(|column| value(column).unwrap_or_default()).collect();
        let leaf = router.route(&whole, context)?;
        let mut row = leaf.convert(&whole);
        if let Some(slot) = leaf.table.row_id_slot() {
            row[slot] = Value::Uuid(statement.gateway().row_ids(1).to_be_bytes());
        }
        self.rules_of(leaf.table.oid)?.admit(self.catalog, &mut row, context)?;
        let edits = [Edit { old: None, new: Some(&row) }];
        apply_edits(statement, self.catalog, &leaf.table, &edits, &mut None).await?;
        self.note(&leaf.table, &edits, context)
    }
}

/// What becomes of a child row when its parent's key goes. `None` if it is deleted.
fn cascaded(link: &Link, removal: &Removal, old: &[Value], context: &Context) -> SqlResult<Option<Vec<Value>>> {
    let (action, slots) = match &removal.new {
        None if link.on_delete == ReferenceAction::Cascade => return Ok(None),
        None => (link.on_delete, &link.set_on_delete),
        Some(_) => (link.on_update, &link.child_slots),
    };
    let mut new = old.to_vec();
    for (position, &slot) in slots.iter().enumerate() {
        let (column, default) = (&link.child.columns[slot], link.defaults.iter().find(|(own, _)| *own == slot));
        new[slot] = match (action, &removal.new, default) {
            (ReferenceAction::Cascade, Some(values), _) => {
                let cast = weft_functions::cast(link.parent.columns[link.parent_slots[position]].ty, column.ty);
                let value = &values[position..=position];
                let value = cast
                    .and_then(|cast| cast.function)
                    .map_or(Ok(value[0].clone()), |cast| cast.call(value, context))?;
                value.coerce(column.ty, column.typmod, false)?
            }
            (ReferenceAction::SetDefault, _, Some((_, default))) => default(old, context)?,
            _ => Value::Null,
        };
    }
    Ok(Some(new))
}
