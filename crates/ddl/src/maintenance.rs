//! Statements that act on a table's storage and leave its shape alone.

use weft_catalog::{Index, Relation, Table, txn_error};
use weft_exec::ExpressionKind;
use weft_parser::ast::{self, DropBehavior};
use weft_parser::{OptionList, name_parts};
use weft_txn::{Access, Recall};
use weft_types::{Oid, SqlResult, sql_error};

use crate::ddl::{Ddl, column_slot, nodes, refuse, required, wrong_kind};

const ANALYZE_OPTIONS: [&str; 3] = ["verbose", "skip_locked", "buffer_usage_limit"];
const VACUUM_OPTIONS: [&str; 11] = [
    "analyze",
    "freeze",
    "full",
    "disable_page_skipping",
    "index_cleanup",
    "process_main",
    "process_toast",
    "truncate",
    "parallel",
    "skip_database_stats",
    "only_database_stats",
];

/// The table of a relation that has rows, and the index that holds them.
fn stored(relation: &Relation) -> SqlResult<(&Table, &Index)> {
    match relation {
        Relation::Table(table) => Ok((table, &table.primary)),
        Relation::Index(table, oid) => Ok((table, table.index(*oid).unwrap_or(&table.primary))),
        _ => Err(wrong_kind(relation, "table")),
    }
}

impl Ddl<'_> {
    pub async fn truncate(&mut self, truncate: &ast::TruncateStmt) -> SqlResult<()> {
        let mut tables: Vec<Oid> = Vec::new();
        for name in nodes!(truncate.relations, RangeVar) {
            let oid = self.resolve_table(name)?.oid;
            tables.extend((!tables.contains(&oid)).then_some(oid));
        }
        let mut next = 0;
        while let Some(&oid) = tables.get(next) {
            self.lock(oid, Recall::Everyone).await?;
            let mut table = self.table_copy(oid)?;
            for child in table.referenced_by.iter().chain(&table.children) {
                let child = self.table(*child)?;
                let needs_parent = child.interleave.is_some_and(|link| link.parent == oid && link.on_delete.is_some());
                if tables.contains(&child.oid) || !(needs_parent || table.referenced_by.contains(&child.oid)) {
                    continue;
                } else if truncate.behavior() != DropBehavior::DropCascade {
                    let how = if needs_parent {
                        "that has interleaved tables"
                    } else {
                        "referenced in a foreign key constraint"
                    };
                    return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot truncate a table {how}")
                        .detail(format!("Table \"{}\" references \"{}\".", child.name, table.name))
                        .hint(format!(
                            "Truncate table \"{}\" at the same time, or use TRUNCATE ... CASCADE.",
                            child.name
                        )));
                }
                self.notice(format!("truncate cascades to table \"{}\"", child.name));
                tables.push(child.oid);
            }
            for index in std::iter::once(&mut table.primary).chain(&mut table.indexes) {
                self.retire(index)?;
                index.storage = self.new_storage().await?;
            }
            self.editor.put(table);
            next += 1;
        }
        for sequence in if truncate.restart_seqs { self.owned_sequences(&tables) } else { Vec::new() } {
            self.restart_sequence(sequence).await?;
        }
        Ok(())
    }

    /// Old versions are reclaimed in the background, so this only checks the statement.
    pub fn vacuum(&self, vacuum: &ast::VacuumStmt) -> SqlResult<()> {
        let (command, extra) = if vacuum.is_vacuumcmd { ("VACUUM", &VACUUM_OPTIONS[..]) } else { ("ANALYZE", &[][..]) };
        let is_known = |name: &str| ANALYZE_OPTIONS.contains(&name) || extra.contains(&name);
        if let Some(option) = vacuum.options.options().find(|option| !is_known(&option.defname)) {
            return Err(
                sql_error!(SYNTAX_ERROR, "unrecognized {command} option \"{}\"", option.defname).at(option.location)
            );
        }
        for target in nodes!(vacuum.rels, VacuumRelation) {
            if let Relation::Table(table) = self.resolve(required(&target.relation)?)? {
                name_parts(&target.va_cols).into_iter().try_for_each(|name| column_slot(&table, name).map(drop))?;
            }
        }
        Ok(())
    }

    /// Takes the weakest of the four table locks that excludes all that PostgreSQL's mode excludes of DML.
    pub async fn lock_tables(&self, lock: &ast::LockStmt) -> SqlResult<()> {
        refuse([(lock.nowait, "LOCK TABLE ... NOWAIT")])?;
        for name in nodes!(lock.relations, RangeVar) {
            let oid = self.resolve_table(name)?.oid;
            // The modes run from ACCESS SHARE, 1, to ACCESS EXCLUSIVE, 8.
            match lock.mode {
                ..=2 => self.rely_on(&[oid]).await?,
                3..=4 => self.statement.use_objects(&[(oid, Access::Write)]).await.map_err(txn_error)?,
                5..=7 => self.lock(oid, Recall::Writers).await?,
                8.. => self.lock(oid, Recall::Everyone).await?,
            }
        }
        Ok(())
    }

    pub async fn split_at(&self, relation: &Relation, rows: &[Vec<ast::Node>]) -> SqlResult<()> {
        let (table, index) = stored(relation)?;
        if index.is_primary && !table.has_primary_key() {
            return Err(sql_error!(
                INVALID_TABLE_DEFINITION,
                "cannot split table \"{}\" because it has no primary key",
                table.name
            ));
        }
        let mut keys = Vec::new();
        for row in rows {
            if row.len() > index.declared {
                let (name, columns) = (relation.name(), index.declared);
                return Err(sql_error!(
                    SYNTAX_ERROR,
                    "SPLIT AT has more values than the key of \"{name}\" has columns ({columns})"
                ));
            }
            let mut values = Vec::new();
            for (node, key) in row.iter().zip(&index.key) {
                let column = &table.columns[key.slot];
                let value = self.bind(node, ExpressionKind::Constant, None, (column.ty, column.typmod))?;
                let value = value.evaluate(&[], self.statement, self.functions).await?;
                if value.is_null() && index.is_primary {
                    return Err(sql_error!(
                        NULL_VALUE_NOT_ALLOWED,
                        "cannot split at a null value of column \"{}\"",
                        column.name
                    ));
                }
                values.push(value);
            }
            keys.push(weft_table::split_key(index, &values));
        }
        for key in keys {
            self.statement.gateway().split_at(&key).await.map_err(txn_error)?;
        }
        Ok(())
    }

    pub async fn scatter(&self, relation: &Relation) -> SqlResult<()> {
        let span = stored(relation)?.1.placement.span();
        self.statement.gateway().scatter(&span).await.map_err(txn_error)
    }
}
