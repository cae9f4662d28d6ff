//! Primary keys, and unique and exclusion constraints. Each is an index with a constraint of the same name.

use itertools::Itertools;
use weft_catalog::{Column, ColumnState, Index, IndexKind, KeyColumn, Table};
use weft_parser::ast::{self, ConstrType};
use weft_parser::name_parts;
use weft_types::{Category, NO_TYPMOD, Oid, SqlError, SqlResult, SqlState, Type, sql_error};

use super::column::push_slot;
use super::not_null::implied;
use crate::ddl::{Ddl, fail, items, refuse, required};
use crate::names::check_constraint_is_new;
use crate::options::{Holder, Parameters, check_tablespace};

pub(super) fn multiple_primary_keys(table: &Table) -> SqlError {
    sql_error!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{}\" are not allowed", table.name)
}

/// Makes a plain index that of a `PRIMARY KEY` or `UNIQUE` clause.
fn make_key(index: &mut Index, clause: &ast::Constraint) {
    let is_primary_key = clause.contype() == ConstrType::ConstrPrimary;
    if clause.without_overlaps {
        index.kind = IndexKind::Temporal { is_primary_key };
    } else if clause.deferrable {
        (index.kind, index.is_unique) = (IndexKind::DeferrableKey { is_primary_key }, false);
    } else {
        (index.is_primary, index.is_unique) = (is_primary_key, true);
    }
}

impl Ddl<'_> {
    pub(super) async fn add_key(&mut self, oid: Oid, clause: &ast::Constraint, recurses: bool) -> SqlResult<()> {
        let is_primary = clause.contype() == ConstrType::ConstrPrimary;
        let mut table = self.table_copy(oid)?;
        if is_primary && table.primary_key().is_some() {
            return Err(multiple_primary_keys(&table).at(clause.location));
        }
        let mut index = match clause.indexname.as_str() {
            "" => self.key_index(&mut table, clause).await?,
            name => self.existing_index(&mut table, name, clause)?,
        };
        index.constraint = Some(self.new_constraint(oid, index.name.clone(), clause).await?);
        let columns = index
            .declared_key()
            .iter()
            .filter(|_| is_primary)
            .map(|key| table.columns[key.slot].name.clone())
            .collect_vec();
        let index_oid = index.oid;
        self.check_can_be_primary_key(&table, &columns, recurses)?;
        if columns.iter().all(|name| table.column(name).is_some_and(|(_, column)| column.not_null))
            || self.empty_table == Some(oid)
        {
            self.put_index(table, index).await?;
        } else {
            // Nulls are reported before duplicates.
            for name in &columns {
                self.add_not_null(oid, &implied(name), true, &[]).await?;
            }
            let columns = self.table(oid)?.columns.clone();
            self.put_index(Table { columns, ..table }, index).await?;
        }
        for name in &columns {
            if self.table(oid)?.column(name).is_some_and(|(_, column)| column.not_null_constraint.is_none()) {
                self.add_not_null(oid, &implied(name), true, &[]).await?;
            }
        }
        self.pass_index_down(index_oid, recurses).await?;
        if is_primary { self.resume_interleaving().await } else { Ok(()) }
    }

    fn check_can_be_primary_key(&self, table: &Table, columns: &[String], recurses: bool) -> SqlResult<()> {
        for (name, column) in columns.iter().filter_map(|name| Some((name, table.column(name)?.1))) {
            let mut children = table.heirs.iter().filter_map(|&oid| self.catalog().table(oid)).filter(|_| !recurses);
            match &column.not_null_constraint {
                Some(own) if own.no_inherit && self.empty_table == Some(table.oid) => {
                    fail!(
                        SYNTAX_ERROR,
                        "conflicting NO INHERIT declaration for not-null constraint on column \"{name}\""
                    )
                }
                Some(own) if own.no_inherit || !own.is_valid => {
                    fail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot create primary key on column \"{name}\"")
                }
                Some(_) => {}
                None => {
                    if let Some(child) =
                        children.find(|child| child.column(name).is_some_and(|(_, column)| !column.not_null))
                    {
                        fail!(
                            INVALID_TABLE_DEFINITION,
                            "column \"{name}\" of table \"{}\" is not marked NOT NULL",
                            child.name
                        );
                    }
                }
            }
        }
        Ok(())
    }

    async fn key_index(&self, table: &mut Table, clause: &ast::Constraint) -> SqlResult<Index> {
        let parameters = Parameters::new(&clause.options, Holder::Index)?;
        refuse([(parameters.interleaves(), "interleaving the index of a constraint")])?;
        check_tablespace(&clause.indexspace)?;
        let (is_exclusion, is_primary) =
            (clause.contype() == ConstrType::ConstrExclusion, clause.contype() == ConstrType::ConstrPrimary);
        if let Some(name) = name_parts(&clause.keys).into_iter().duplicates().next() {
            let kind = if is_primary { "primary key" } else { "unique" };
            return Err(sql_error!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint")
                .at(clause.location));
        }
        let pairs = clause
            .exclusions
            .iter()
            .map(items)
            .filter_map(|pair| Some((pair.first()?.clone(), name_parts(items(pair.get(1)?)).pop()?)));
        let (excluded, mut operators): (Vec<_>, Vec<String>) =
            pairs.map(|(element, operator)| (element, operator.into())).unzip();
        let method = match clause.access_method.as_str() {
            _ if clause.without_overlaps => "gist",
            "" => "btree",
            method => method,
        };
        let shape = ast::IndexStmt {
            access_method: method.into(),
            index_params: if is_exclusion { excluded } else { clause.keys.clone() },
            index_including_params: clause.including.clone(),
            where_clause: clause.where_clause.clone(),
            nulls_not_distinct: clause.nulls_not_distinct,
            ..Default::default()
        };
        let mut index = self.shaped_index(table, &shape).await.map_err(|mut error| {
            if error.state == SqlState::UNDEFINED_COLUMN && !is_exclusion {
                error.message = error.message.replace(" does not", " named in key does not");
            }
            error.at(clause.location)
        })?;
        if let Some(last) =
            index.key.last().filter(|last| clause.without_overlaps && last.ty.category() != Category::Range)
        {
            fail!(
                DATATYPE_MISMATCH,
                "column \"{}\" in WITHOUT OVERLAPS is not a range or multirange type",
                table.columns[last.slot].name
            );
        } else if clause.without_overlaps && index.declared < 2 {
            fail!(SYNTAX_ERROR, "constraint using WITHOUT OVERLAPS needs at least two columns");
        }
        refuse([(index.kind == IndexKind::Inverted, "an exclusion constraint with this access method")])?;
        if is_exclusion {
            for (operator, column) in operators.iter().zip(&index.key) {
                weft_table::exclusion_operator(operator, column.ty)?;
                if !matches!(operator.as_str(), "=" | "<>" | "&&" | "-|-" | "~=")
                    || (matches!(method, "btree" | "hash") && operator != "=")
                {
                    fail!(
                        WRONG_OBJECT_TYPE,
                        "operator {operator} cannot be used in an exclusion constraint with access method \"{method}\""
                    );
                }
            }
            index.kind = IndexKind::Exclusion(std::mem::take(&mut operators));
        } else {
            make_key(&mut index, clause);
        }
        let (slots, label) = if is_primary {
            (Vec::new(), "pkey")
        } else {
            (index.stored_slots().collect(), if is_exclusion { "excl" } else { "key" })
        };
        self.check_name_is_free(table.schema, &clause.conname)?;
        Ok(Index {
            name: self.constraint_name(table, &clause.conname, &slots, label)?,
            options: parameters.kept,
            ..index
        })
    }

    /// `USING INDEX`. The index is taken out of the table, to be put back as the constraint's.
    fn existing_index(&mut self, table: &mut Table, name: &str, clause: &ast::Constraint) -> SqlResult<Index> {
        if self.empty_table == Some(table.oid) {
            fail!(FEATURE_NOT_SUPPORTED, "cannot use an existing index in CREATE TABLE");
        }
        refuse([(table.partition_key().is_some(), "ALTER TABLE / ADD CONSTRAINT USING INDEX on a partitioned table")])?;
        let oid = self.index_named(table, name)?;
        let mut index = (*required(&table.index(oid))?).clone();
        let is_plain =
            |(key, class): (&KeyColumn, _)| !key.descending && !key.nulls_first && class == &Default::default();
        let flaws = [
            (
                index.is_constraint(),
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                "is already associated with a constraint",
            ),
            (!index.is_valid, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "is not valid"),
            (!index.is_unique, SqlState::WRONG_OBJECT_TYPE, "is not a unique index"),
            (
                index.own_slots().any(|slot| table.columns[slot].derivation.is_some()),
                SqlState::WRONG_OBJECT_TYPE,
                "is partial or contains expressions",
            ),
            (
                !index.key.iter().zip(&index.classes).all(is_plain),
                SqlState::WRONG_OBJECT_TYPE,
                "does not have default sorting behavior",
            ),
            (
                index.nulls_not_distinct && clause.contype() == ConstrType::ConstrPrimary,
                SqlState::INVALID_TABLE_DEFINITION,
                "treats nulls as not distinct",
            ),
        ];
        if let Some((_, state, flaw)) = flaws.into_iter().find(|flaw| flaw.0) {
            return Err(SqlError::new(state, format!("index \"{name}\" {flaw}")).at(clause.location));
        }
        if !clause.conname.is_empty() && clause.conname != name {
            self.check_name_is_free(table.schema, &clause.conname)?;
            self.notice(format!(
                "ALTER TABLE / ADD CONSTRAINT USING INDEX will rename index \"{name}\" to \"{}\"",
                clause.conname
            ));
            index.name.clone_from(&clause.conname);
        }
        check_constraint_is_new(table, &index.name)?;
        table.indexes.retain(|kept| kept.oid != oid);
        index.key.truncate(index.declared);
        make_key(&mut index, clause);
        Ok(index)
    }

    /// The primary index on a hidden column, which is added to the table.
    pub(super) async fn hidden_key(&self, table: &mut Table) -> SqlResult<Index> {
        let column = Column { not_null: true, state: ColumnState::RowId, ..Column::new("", Type::Uuid, NO_TYPMOD) };
        let key = KeyColumn { slot: push_slot(table, column)?, ty: Type::Uuid, descending: false, nulls_first: false };
        Ok(Index { is_unique: true, is_primary: true, ..Index::new(self.new_id().await?, vec![key]) })
    }

    pub(super) async fn remove_primary_key(&self, table: &mut Table) -> SqlResult<()> {
        if table.interleave.is_some() || !table.children.is_empty() {
            return Err(sql_error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop the primary key of table \"{}\" because interleaving depends on it",
                table.name
            )
            .hint("Use ALTER TABLE ... DROP INTERLEAVE on the child table first."));
        }
        table.primary = self.hidden_key(table).await?;
        Ok(())
    }
}
