//! Places tables and indexes inside the rows of a parent table.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Index, IndexKind, Interleave, Object, OnDelete, Placement, Relation, Table};
use weft_parser::{Clause, InterleaveClause, ParentRule, ast};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, quote_identifier, sql_error};

use crate::ddl::{Ddl, refuse};
use crate::options::{self, Holder, Parameters};

/// The most tables in a chain, its root included.
const DEPTH_MAX: usize = 7;

/// Why the index's key does not begin with the parent's, if it does not.
fn key_mismatch(table: &Table, index: &Index, parent: &Table, names_count: bool) -> Option<String> {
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
            (names_count, format!("\"{}\"", ours.name), format!("\"{}\"", theirs.name)),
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

fn check_key(table: &Table, index: &Index, parent: &Table, names_count: bool) -> SqlResult<()> {
    let Some(reason) = key_mismatch(table, index, parent, names_count) else { return Ok(()) };
    let error = cannot_interleave(table, index, parent).detail(reason);
    let columns =
        parent.primary.key.iter().map(|column| quote_identifier(&parent.columns[column.slot].name)).join(", ");
    let key = if index.is_primary { "primary key" } else { "index" };
    Err(if parent.has_primary_key() { error.hint(format!("Begin the {key} with ({columns}).")) } else { error })
}

impl Ddl<'_> {
    /// The table's parent, grandparent and so on.
    fn hosts(&self, table: &Table) -> Vec<Oid> {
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
        if !self.hosts(table).contains(&ancestor.oid) {
            let reason = format!("Table \"{}\" is not interleaved in table \"{}\".", table.name, ancestor.name);
            return Err(cannot_interleave(table, index, &ancestor).detail(reason));
        }
        refuse([(index.kind == IndexKind::Inverted, "interleaving an inverted index")])?;
        check_key(table, index, &ancestor, false)?;
        (index.placement, index.interleaved_in) = (Placement::under(&ancestor.primary, index.oid), Some(ancestor.oid));
        Ok(())
    }

    /// A dump adds primary keys last, and may create a child before its parent. So parameters that cannot take effect
    /// on a table with no primary key yet are kept, for [`Ddl::resume_interleaving`].
    pub(super) async fn interleave_as_requested(
        &mut self,
        oid: Oid,
        clause: Option<&Clause>,
        parameters: &Parameters,
    ) -> SqlResult<()> {
        if let (None, Some((parent, is_enforced)), false) =
            (clause, &parameters.parent, self.table(oid)?.has_primary_key())
        {
            let rule = parameters.rule.map(|rule| if rule == ParentRule::Cascade { "cascade" } else { "no action" });
            let name = if *is_enforced { options::IN_PARENT } else { options::IN };
            let waiting = [(name, &parent[..])].into_iter().chain(rule.map(|rule| (options::ON_DELETE, rule)));
            self.edit_table(oid, |table| {
                table.options.extend(waiting.map(|(name, value)| (name.into(), value.into())))
            })?;
            self.notice(format!(
                "table \"{}\" will be interleaved once it and its parent have primary keys",
                self.table(oid)?.name
            ));
            return Ok(());
        }
        match self.requested_interleave(clause, parameters)? {
            Some(interleave) => self.set_interleave(oid, &interleave).await,
            None => Ok(()),
        }
    }

    /// Interleaves the tables that were waiting for a primary key, and now have all they need.
    pub(super) async fn resume_interleaving(&mut self) -> SqlResult<()> {
        if self.empty_table.is_some() {
            return Ok(());
        }
        let waiting = self.catalog().objects().filter_map(|object| match object {
            Object::Table(table)
                if table.has_primary_key() && self.catalog().database_of(object) == Some(self.scope.database) =>
            {
                let option = |name| table.options.iter().find(|option| option.0 == name).map(|option| &option.1);
                let parent =
                    self.catalog().resolve_text(&self.scope, option(options::IN_PARENT).or(option(options::IN))?).ok();
                let parent =
                    parent.filter(|parent| matches!(parent, Relation::Table(parent) if parent.has_primary_key()))?;
                let cascades = option(options::ON_DELETE).is_some_and(|rule| rule == "cascade");
                let rule = option(options::IN_PARENT)
                    .map(|_| if cascades { ParentRule::Cascade } else { ParentRule::NoAction });
                Some((table.oid, InterleaveClause { parent: self.qualified_name(&parent), rule }))
            }
            _ => None,
        });
        for (oid, clause) in Vec::from_iter(waiting) {
            self.take(oid, Recall::Everyone).await?;
            // It comes from a dump, and its columns may have been renamed since it was first interleaved.
            self.edit_table(oid, |table| table.options.retain(|option| !option.0.starts_with("interleave_")))?;
            self.set_interleave_named(oid, &clause, false).await?;
        }
        Ok(())
    }

    /// `SET (...)` or `RESET (...)` on a table.
    pub(super) async fn change_parameters(&mut self, oid: Oid, list: &[ast::Node], is_reset: bool) -> SqlResult<()> {
        let (old, mut table) = (self.table(oid)?, self.table_copy(oid)?);
        let parameters = Parameters::change(&mut table.options, list, Holder::Table, is_reset)?;
        if table.partition_key().is_some() && !table.options.is_empty() {
            return Err(super::bound::parameters_of_partitioned());
        }
        let is_resharded = options::shard_count(&table.options) != options::shard_count(&old.options);
        self.editor.put(table);
        if is_resharded {
            let placement = if old.interleave.is_some() {
                old.primary.placement.clone()
            } else {
                Placement::root(self.new_id().await?)
            };
            self.move_family(oid, placement).await?;
        }
        let Some(Interleave { parent, on_delete }) = old.interleave else {
            return self.interleave_as_requested(oid, None, &parameters).await;
        };
        let is_named =
            |name: &str| weft_parser::OptionList::options(list).any(|option| options::full_name(option) == name);
        let parent = self.qualified_name(&Relation::Table(self.table(parent)?));
        if is_reset && is_named(if on_delete.is_some() { options::IN_PARENT } else { options::IN }) {
            self.drop_interleave(oid).await
        } else if on_delete.is_some() && is_named(options::ON_DELETE) && parameters.parent.is_none() {
            self.set_interleave(oid, &InterleaveClause { parent, rule: parameters.rule.or(Some(ParentRule::NoAction)) })
                .await
        } else {
            self.interleave_as_requested(oid, None, &parameters).await
        }
    }

    /// Interleaves a flat table, or changes how an interleaved one is enforced.
    pub async fn set_interleave(&mut self, oid: Oid, clause: &InterleaveClause) -> SqlResult<()> {
        self.set_interleave_named(oid, clause, true).await
    }

    async fn set_interleave_named(&mut self, oid: Oid, clause: &InterleaveClause, names_count: bool) -> SqlResult<()> {
        let parent = self.resolve_table(&clause.parent)?;
        self.take(parent.oid, Recall::Writers).await?;
        let mut table = self.table_copy(oid)?;
        let before = table.interleave;
        match before {
            Some(before) if before.parent == parent.oid => {}
            Some(_) => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot change the parent of table \"{}\"", table.name)
                    .hint("Use ALTER TABLE ... DROP INTERLEAVE first."));
            }
            None => self.check_fits_under(&table, &parent, names_count)?,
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

    fn check_fits_under(&self, table: &Table, parent: &Table, names_count: bool) -> SqlResult<()> {
        let family = self.with_descendants(table.oid)?;
        if family.iter().any(|member| member.oid == parent.oid) {
            return Err(cannot_interleave(table, &table.primary, parent).detail("It would be its own ancestor."));
        }
        if [table, parent].iter().any(|table| table.partition_key().is_some() || table.is_materialized()) {
            return Err(
                cannot_interleave(table, &table.primary, parent).detail("Only plain tables can be interleaved.")
            );
        } else if table.persistence.is_temporary() != parent.persistence.is_temporary() {
            return Err(cannot_interleave(table, &table.primary, parent).detail("Only one of them is temporary."));
        }
        check_key(table, &table.primary, parent, names_count)?;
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
        let (name, ancestors) = (table.name.clone(), self.hosts(&table));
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
    pub(super) async fn move_family(&mut self, oid: Oid, placement: Placement) -> SqlResult<()> {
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
