//! Adds and drops foreign keys.

use itertools::Itertools;
use weft_catalog::{ForeignKey, Index, ReferenceAction, Relation, Table};
use weft_parser::{ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, Type, sql_error};

use crate::ddl::{Ddl, refuse, required};

fn slots(table: &Table, list: &[ast::Node]) -> SqlResult<Vec<usize>> {
    let missing =
        |name| sql_error!(UNDEFINED_COLUMN, "column \"{name}\" referenced in foreign key constraint does not exist");
    name_parts(list)
        .into_iter()
        .map(|name| table.column(name).map(|(slot, _)| slot).ok_or_else(|| missing(name)))
        .collect()
}

fn action(code: &str) -> ReferenceAction {
    match code {
        "r" => ReferenceAction::Restrict,
        "c" => ReferenceAction::Cascade,
        "n" => ReferenceAction::SetNull,
        "d" => ReferenceAction::SetDefault,
        _ => ReferenceAction::NoAction,
    }
}

/// The unique index that a list of referenced columns stands for, and their slots.
fn referenced_key<'a>(parent: &'a Table, list: &[ast::Node]) -> SqlResult<(&'a Index, Vec<usize>)> {
    let (name, wanted) = (&parent.name, slots(parent, list)?);
    let key_slots = |index: &Index| index.declared_key().iter().map(|column| column.slot).collect_vec();
    if wanted.is_empty() && !parent.has_primary_key() {
        return Err(sql_error!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{name}\""));
    } else if wanted.is_empty() {
        return Ok((&parent.primary, key_slots(&parent.primary)));
    } else if !wanted.iter().all_unique() {
        return Err(sql_error!(INVALID_FOREIGN_KEY, "foreign key referenced-columns list must not contain duplicates"));
    }
    let matches = |index: &&Index| {
        index.is_unique && index.predicate.is_none() && key_slots(index).iter().sorted().eq(wanted.iter().sorted())
    };
    let index = parent.named_indexes().find(matches).ok_or_else(|| {
        sql_error!(
            INVALID_FOREIGN_KEY,
            "there is no unique constraint matching given keys for referenced table \"{name}\""
        )
    })?;
    Ok((index, wanted))
}

/// Linked columns must have equal keys for equal values.
fn check_types(child: &Table, parent: &Table, key: &ForeignKey) -> SqlResult<()> {
    let class = |ty| match ty {
        Type::Int2 | Type::Int4 => Type::Int8,
        Type::Varchar => Type::Text,
        _ => ty,
    };
    for (&own, &referenced) in key.slots.iter().zip(&key.referenced_slots) {
        let (own, referenced) = (&child.columns[own], &parent.columns[referenced]);
        if class(own.ty) == class(referenced.ty) {
            continue;
        }
        if weft_functions::cast(own.ty, referenced.ty)
            .is_some_and(|cast| cast.context == weft_functions::CastContext::Implicit)
        {
            return Err(SqlError::unsupported(format_args!("a foreign key from type {} to {}", own.ty, referenced.ty)));
        }
        let error = sql_error!(DATATYPE_MISMATCH, "foreign key constraint \"{}\" cannot be implemented", key.name);
        return Err(error.detail(format!(
            "Key columns \"{}\" of the referencing table and \"{}\" of the referenced table are of incompatible types: {} and {}.",
            own.name, referenced.name, own.ty, referenced.ty
        )));
    }
    Ok(())
}

impl Ddl<'_> {
    pub async fn add_foreign_key(&mut self, mut table: Table, constraint: &ast::Constraint) -> SqlResult<()> {
        refuse([(constraint.fk_with_period || constraint.pk_with_period, "PERIOD in a foreign key")])?;
        let parent = match self.resolve(required(&constraint.pktable)?)? {
            Relation::Table(parent) => parent,
            other => {
                return Err(sql_error!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", other.name()));
            }
        };
        self.lock(parent.oid, Recall::Writers).await?;
        let (slots, set) = (slots(&table, &constraint.fk_attrs)?, slots(&table, &constraint.fk_del_set_cols)?);
        if let Some(&slot) = set.iter().find(|slot| !slots.contains(slot)) {
            let name = &table.columns[slot].name;
            return Err(sql_error!(
                INVALID_COLUMN_REFERENCE,
                "column \"{name}\" referenced in ON DELETE SET action must be part of foreign key"
            ));
        }
        let (index, referenced_slots) = referenced_key(&parent, &constraint.pk_attrs)?;
        if slots.len() != referenced_slots.len() {
            return Err(sql_error!(
                INVALID_FOREIGN_KEY,
                "number of referencing and referenced columns for foreign key disagree"
            ));
        }
        let key = ForeignKey {
            oid: self.store.new_id().await?,
            name: self.constraint_name(&table, &constraint.conname, &slots, "fkey")?,
            set_on_delete: if set.is_empty() { slots.clone() } else { set },
            slots,
            referenced_table: parent.oid,
            referenced_index: index.oid,
            referenced_slots,
            is_full_match: constraint.fk_matchtype == "f",
            on_update: action(&constraint.fk_upd_action),
            on_delete: action(&constraint.fk_del_action),
        };
        check_types(&table, &parent, &key)?;
        let (child, oid) = (table.oid, key.oid);
        table.foreign_keys.push(key);
        self.editor.put(table);
        self.note_references(parent.oid, child);
        if constraint.skip_validation { Ok(()) } else { self.validate_link(child, oid).await }
    }

    pub async fn drop_foreign_key(&mut self, child: Oid, key: Oid) -> SqlResult<()> {
        let mut table = self.table_copy(child)?;
        let Some(position) = table.foreign_keys.iter().position(|kept| kept.oid == key) else { return Ok(()) };
        let parent = table.foreign_keys.remove(position).referenced_table;
        self.lock(child, Recall::Writers).await?;
        self.lock(parent, Recall::Writers).await?;
        self.editor.put(table);
        self.note_references(parent, child);
        Ok(())
    }

    /// Records in `parent` whether `child` still refers to it or is interleaved in it. Either may be gone.
    pub fn note_references(&mut self, parent: Oid, child: Oid) {
        let Some(mut table) = self.catalog().table(parent).map(|table| Table::clone(table)) else { return };
        let definition = self.catalog().table(child);
        let refers =
            definition.is_some_and(|child| child.foreign_keys.iter().any(|key| key.referenced_table == parent));
        let is_inside =
            definition.and_then(|child| child.interleave).is_some_and(|interleave| interleave.parent == parent);
        for (list, belongs) in [(&mut table.referenced_by, refers), (&mut table.children, is_inside)] {
            list.retain(|&oid| oid != child);
            list.extend(belongs.then_some(child));
        }
        self.editor.put(table);
    }

    /// Checks the table's rows against a foreign key or, given the table's own OID, against its interleaving.
    pub async fn validate_link(&self, table: Oid, link: Oid) -> SqlResult<()> {
        if self.empty_table == Some(table) {
            return Ok(());
        }
        weft_table::check_references(&self.statement.step(), self.catalog(), &self.table(table)?, link).await
    }

    /// Checks the foreign keys on both sides of a column whose type or values have changed.
    pub async fn revalidate_foreign_keys(&self, oid: Oid, slot: usize) -> SqlResult<()> {
        for child in self.table(oid)?.referenced_by.iter().copied().chain([oid]).unique().collect_vec() {
            let child = self.table(child)?;
            for key in &child.foreign_keys {
                let is_referenced = key.referenced_table == oid && key.referenced_slots.contains(&slot);
                if is_referenced || (child.oid == oid && key.slots.contains(&slot)) {
                    self.lock(child.oid, Recall::Writers).await?;
                    check_types(&child, &*self.table(key.referenced_table)?, key)?;
                    self.validate_link(child.oid, key.oid).await?;
                }
            }
        }
        Ok(())
    }
}
