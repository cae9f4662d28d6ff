//! Places tables and indexes inside the rows of a parent table.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Index, Interleave, OnDelete, Placement, Table};
use weft_parser::{InterleaveClause, ParentRule, ast};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, quote_identifier, sql_error};

use crate::ddl::Ddl;

/// The most tables in a chain, its root included.
const DEPTH_MAX: usize = 7;

/// Why the index's key does not begin with the parent's, if it does not. Only a table's columns must be named alike.
fn key_mismatch(table: &Table, index: &Index, parent: &Table) -> Option<String> {
    if !parent.has_primary_key() || (index.is_primary && !table.has_primary_key()) {
        let name = if parent.has_primary_key() { &table.name } else { &parent.name };
        return Some(format!("Table \"{name}\" has no primary key."));
    }
    parent.primary.key.iter().enumerate().find_map(|(position, expected)| {
        let (number, theirs) = (position + 1, &parent.columns[expected.slot]);
        let Some(found) = index.declared_key().get(position) else {
            return Some(format!("The key lacks the parent's column \"{}\".", theirs.name));
        };
        let ours = &table.columns[found.slot];
        let direction = |descending| if descending { "descending" } else { "ascending" }.to_owned();
        let differences = [
            (index.is_primary, format!("\"{}\"", ours.name), format!("\"{}\"", theirs.name)),
            (true, ours.ty.format(ours.typmod), theirs.ty.format(theirs.typmod)),
            (true, direction(found.descending), direction(expected.descending)),
            (!ours.not_null, "nullable".into(), "NOT NULL".into()),
        ];
        let (_, ours, theirs) = differences.into_iter().find(|(matters, ours, theirs)| *matters && ours != theirs)?;
        Some(format!("Key column {number} is {ours}, but the parent's is {theirs}."))
    })
}

fn cannot_interleave(table: &Table, index: &Index, parent: &Table) -> SqlError {
    let (kind, name) = if index.is_primary { ("table", &table.name) } else { ("index", &index.name) };
    sql_error!(INVALID_TABLE_DEFINITION, "cannot interleave {kind} \"{name}\" in table \"{}\"", parent.name)
}

fn check_key(table: &Table, index: &Index, parent: &Table) -> SqlResult<()> {
    let Some(reason) = key_mismatch(table, index, parent) else { return Ok(()) };
    let error = cannot_interleave(table, index, parent).detail(reason);
    let columns =
        parent.primary.key.iter().map(|column| quote_identifier(&parent.columns[column.slot].name)).join(", ");
    let key = if index.is_primary { "primary key" } else { "index" };
    Err(if parent.has_primary_key() { error.hint(format!("Begin the {key} with ({columns}).")) } else { error })
}

impl Ddl<'_> {
    /// The table's parent, grandparent and so on.
    fn ancestors(&self, table: &Table) -> Vec<Oid> {
        let parent = |table: &Table| table.interleave.map(|interleave| interleave.parent);
        std::iter::successors(parent(table), |&oid| parent(self.catalog().table(oid)?)).collect()
    }

    /// The table and all below it, each after its parent.
    fn with_descendants(&self, oid: Oid) -> SqlResult<Vec<Arc<Table>>> {
        let (mut tables, mut next) = (vec![self.table(oid)?], 0);
        while let Some(table) = tables.get(next).cloned() {
            tables.extend(table.children.iter().filter_map(|&child| self.catalog().table(child).cloned()));
            next += 1;
        }
        Ok(tables)
    }

    pub fn interleave_index(&self, table: &Table, index: &mut Index, ancestor: &ast::RangeVar) -> SqlResult<()> {
        let ancestor = self.resolve_table(ancestor)?;
        if !self.ancestors(table).contains(&ancestor.oid) {
            let reason = format!("Table \"{}\" is not interleaved in table \"{}\".", table.name, ancestor.name);
            return Err(cannot_interleave(table, index, &ancestor).detail(reason));
        }
        check_key(table, index, &ancestor)?;
        (index.placement, index.interleaved_in) = (Placement::under(&ancestor.primary, index.oid), Some(ancestor.oid));
        Ok(())
    }

    /// Interleaves a flat table, or changes how an interleaved one is enforced.
    pub async fn set_interleave(&mut self, oid: Oid, clause: &InterleaveClause) -> SqlResult<()> {
        let parent = self.resolve_table(&clause.parent)?;
        self.lock(parent.oid, Recall::Writers).await?;
        let mut table = self.table_copy(oid)?;
        let before = table.interleave;
        match before {
            Some(before) if before.parent == parent.oid => {}
            Some(_) => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot change the parent of table \"{}\"", table.name)
                    .hint("Use ALTER TABLE ... DROP INTERLEAVE first."));
            }
            None => self.check_fits_under(&table, &parent)?,
        }
        let on_delete = clause.rule.map(|rule| match rule {
            ParentRule::NoAction => OnDelete::NoAction,
            ParentRule::Cascade => OnDelete::Cascade,
        });
        table.interleave = Some(Interleave { parent: parent.oid, on_delete });
        self.editor.put(table);
        self.note_references(parent.oid, oid);
        if before.is_none_or(|before| before.on_delete.is_none()) {
            self.validate_link(oid, oid).await?;
        }
        if before.is_none() { self.move_family(oid, Placement::under(&parent.primary, oid)).await } else { Ok(()) }
    }

    fn check_fits_under(&self, table: &Table, parent: &Table) -> SqlResult<()> {
        let family = self.with_descendants(table.oid)?;
        if family.iter().any(|member| member.oid == parent.oid) {
            return Err(cannot_interleave(table, &table.primary, parent).detail("It would be its own ancestor."));
        }
        check_key(table, &table.primary, parent)?;
        let levels = |table: &Table| table.primary.placement.levels.len() + 1;
        if levels(parent) + family.iter().map(|member| levels(member)).max().unwrap_or(1) > DEPTH_MAX {
            return Err(sql_error!(
                PROGRAM_LIMIT_EXCEEDED,
                "tables can be interleaved at most {DEPTH_MAX} levels deep"
            ));
        }
        Ok(())
    }

    pub async fn drop_interleave(&mut self, oid: Oid) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        let (name, ancestors) = (table.name.clone(), self.ancestors(&table));
        let Some(Interleave { parent, .. }) = table.interleave.take() else {
            return Err(sql_error!(INVALID_TABLE_DEFINITION, "table \"{name}\" is not interleaved"));
        };
        let family = self.with_descendants(oid)?;
        let mut indexes = family.iter().flat_map(|member| &member.indexes);
        if let Some(index) = indexes.find(|index| index.interleaved_in.is_some_and(|host| ancestors.contains(&host))) {
            let message = format!(
                "cannot drop the interleaving of table \"{name}\" because index \"{}\" depends on it",
                index.name
            );
            return Err(sql_error!(DEPENDENT_OBJECTS_STILL_EXIST, "{message}").hint("Drop the index first."));
        }
        self.lock(parent, Recall::Writers).await?;
        self.editor.put(table);
        self.note_references(parent, oid);
        self.move_family(oid, Placement::root(self.store.new_id().await?)).await
    }

    /// Moves a table to `placement`, and with it everything that is interleaved below it.
    async fn move_family(&mut self, oid: Oid, placement: Placement) -> SqlResult<()> {
        for member in self.with_descendants(oid)? {
            self.lock(member.oid, Recall::Everyone).await?;
            let mut table = Table::clone(&member);
            table.primary.placement = match table.interleave {
                Some(Interleave { parent, .. }) if table.oid != oid => {
                    Placement::under(&self.table(parent)?.primary, table.oid)
                }
                _ => placement.clone(),
            };
            for index in &mut table.indexes {
                if let Some(host) = index.interleaved_in {
                    index.placement = Placement::under(&self.table(host)?.primary, index.oid);
                }
            }
            self.redefine(table, Vec::new()).await?;
        }
        Ok(())
    }
}
