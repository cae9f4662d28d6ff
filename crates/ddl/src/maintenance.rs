//! Statements that act on a table's storage and leave its shape alone.

use std::sync::Arc;

use weft_catalog::{Object, Privileges, Relation, Table, txn_error};
use weft_kv::Columns;
use weft_parser::ast::{self, ReindexObjectType};
use weft_parser::{OptionList, name_parts};
use weft_txn::{Access, Recall};
use weft_types::{Oid, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, column_slot, fail, nodes, required, wrong_kind};
use crate::drop::cascades;

const BATCH_ROWS: usize = 1024;
/// Even a free table lock takes a trip to each node.
const NOWAIT_PATIENCE: std::time::Duration = std::time::Duration::from_millis(200);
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

fn check_options(options: &[ast::Node], command: &str, is_known: impl Fn(&str) -> bool) -> SqlResult<()> {
    match options.options().find(|option| !is_known(&option.defname)) {
        Some(option) => {
            Err(sql_error!(SYNTAX_ERROR, "unrecognized {command} option \"{}\"", option.defname).at(option.location))
        }
        None => Ok(()),
    }
}

impl Ddl<'_> {
    /// The table that a name stands for, and its descendants unless the name has `ONLY`.
    pub fn named_with_descendants(&self, name: &ast::RangeVar, table: &Arc<Table>) -> Vec<Arc<Table>> {
        if name.inh { self.catalog().descendants(table) } else { vec![table.clone()] }
    }

    pub async fn truncate(&mut self, truncate: &ast::TruncateStmt) -> SqlResult<()> {
        let mut tables = indexmap::IndexSet::<Oid>::new();
        for name in nodes!(truncate.relations, RangeVar) {
            let table = self.resolve_table(name)?;
            self.require(table.oid, Privileges::TRUNCATE)?;
            if !name.inh && table.partition_key().is_some() {
                fail!(WRONG_OBJECT_TYPE, "cannot truncate only a partitioned table");
            }
            tables.extend(self.named_with_descendants(name, &table).iter().map(|table| table.oid));
        }
        let mut next = 0;
        while let Some(&oid) = tables.get_index(next) {
            self.lock(oid, Recall::Everyone).await?;
            let table = self.table(oid)?;
            self.check_no_pending_checks(&table, "TRUNCATE")?;
            for (child, is_interleaved) in self.needing_rows_of(&table)? {
                if tables.contains(&child.oid) {
                    continue;
                } else if !cascades(truncate.behavior()) {
                    let how = if is_interleaved {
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
                self.require(child.oid, Privileges::TRUNCATE)?;
                self.notice(format!("truncate cascades to table \"{}\"", child.name));
                tables.insert(child.oid);
            }
            next += 1;
        }
        self.fire_truncate_triggers(tables.iter(), weft_catalog::TriggerTiming::Before).await?;
        for &oid in &tables {
            self.empty_storage(oid).await?;
            for sequence in if truncate.restart_seqs { self.owned_sequences(oid) } else { Vec::new() } {
                self.require_owner(sequence)?;
                self.restart_sequence(sequence).await?;
            }
        }
        self.fire_truncate_triggers(tables.iter(), weft_catalog::TriggerTiming::After).await
    }

    /// The tables whose rows need this one's, each with whether that is by interleaving.
    pub fn needing_rows_of(&self, table: &Arc<Table>) -> SqlResult<Vec<(Arc<Table>, bool)>> {
        let mut needing = Vec::new();
        for child in table.children.iter().filter_map(|&oid| self.catalog().table(oid)) {
            needing.extend(child.interleave.and_then(|link| link.on_delete).map(|_| (child.clone(), true)));
        }
        for referenced in if table.bound.is_some() { self.catalog().ancestors(table) } else { vec![table.clone()] } {
            for &child in &referenced.referenced_by {
                needing.push((self.table(child)?, false));
            }
        }
        Ok(needing)
    }

    pub async fn empty_storage(&mut self, oid: Oid) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        for index in table.all_indexes_mut() {
            self.retire(index)?;
            index.storage = self.new_storage().await?;
        }
        self.editor.put(table);
        Ok(())
    }

    /// Empties a table that no other transaction can be writing, without changing its definition.
    pub async fn delete_rows(&self, table: &Table) -> SqlResult<()> {
        let statement = self.statement.checks().await.map_err(txn_error)?;
        for index in table.all_indexes() {
            let mut scan = statement.scan(index.storage, index.placement.span(), Columns::EXISTENCE, false);
            while let Some(slices) = scan.next(BATCH_ROWS).await.map_err(txn_error)? {
                for weft_kv::PageSlice { page, mut rows } in slices {
                    rows.try_for_each(|row| statement.delete(index.storage, page.key(row))).map_err(txn_error)?;
                }
                statement.spill().await.map_err(txn_error)?;
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    /// Old versions are reclaimed in the background, and statistics are gathered when they are next needed.
    pub async fn vacuum(&mut self, vacuum: &ast::VacuumStmt) -> SqlResult<()> {
        let (command, extra) = if vacuum.is_vacuumcmd { ("VACUUM", &VACUUM_OPTIONS[..]) } else { ("ANALYZE", &[][..]) };
        check_options(&vacuum.options, command, |name| ANALYZE_OPTIONS.contains(&name) || extra.contains(&name))?;
        let analyzes = !vacuum.is_vacuumcmd || vacuum.options.options().any(|option| option.defname == "analyze");
        if analyzes {
            self.engine.forget_statistics();
        }
        for target in nodes!(vacuum.rels, VacuumRelation) {
            if !analyzes && !target.va_cols.is_empty() {
                fail!(FEATURE_NOT_SUPPORTED, "ANALYZE option must be specified when a column list is provided");
            } else if let Some(name) = itertools::Itertools::duplicates(name_parts(&target.va_cols).into_iter()).next()
            {
                fail!(DUPLICATE_COLUMN, "column \"{name}\" appears more than once");
            }
            let Relation::Table(table) = self.resolve(required(&target.relation)?)? else { continue };
            name_parts(&target.va_cols).into_iter().try_for_each(|name| column_slot(&table, name).map(drop))?;
            if self.require(table.oid, Privileges::MAINTAIN).is_err() {
                let message =
                    format!("permission denied to {} \"{}\", skipping it", command.to_lowercase(), table.name);
                self.warn(SqlState::WARNING, message);
            }
        }
        Ok(())
    }

    /// Indexes do not bloat, so only those that a failed build left invalid are built again.
    pub async fn reindex(&mut self, reindex: &ast::ReindexStmt) -> SqlResult<()> {
        check_options(&reindex.params, "REINDEX", |name| matches!(name, "verbose" | "concurrently"))?;
        let (tables, only) =
            match (reindex.kind(), reindex.relation.as_ref().map(|name| self.resolve(name)).transpose()?) {
                (ReindexObjectType::ReindexObjectIndex, Some(Relation::Index(table, index))) => {
                    (vec![table], Some(index))
                }
                (ReindexObjectType::ReindexObjectIndex, Some(other)) => return Err(wrong_kind(&other, "index")),
                (_, Some(Relation::Table(table))) => (vec![table], None),
                (_, Some(other)) => return Err(wrong_kind(&other, "table or materialized view")),
                (kind, None) => {
                    let schema = (kind == ReindexObjectType::ReindexObjectSchema)
                        .then(|| self.schema_named(&reindex.name))
                        .transpose()?;
                    self.require_owner(schema.unwrap_or(self.scope.database))?;
                    let inside =
                        self.catalog().objects_in(self.scope.database).into_iter().filter_map(|object| match object {
                            Object::Table(table) if schema.is_none_or(|schema| schema == table.schema) => {
                                Some(table.clone())
                            }
                            _ => None,
                        });
                    (inside.filter(|table| self.require(table.oid, Privileges::MAINTAIN).is_ok()).collect(), None)
                }
            };
        for table in tables {
            self.require(table.oid, Privileges::MAINTAIN)?;
            let mut new = Table::clone(&table);
            let broken =
                new.indexes.iter_mut().filter(|index| !index.is_valid && only.is_none_or(|only| only == index.oid));
            if table.partition_key().is_none()
                && broken.map(|index| (index.is_valid, index.builder) = (true, None)).count() > 0
            {
                self.lock(table.oid, Recall::Writers).await?;
                self.redefine(new, Vec::new()).await?;
            }
        }
        Ok(())
    }

    /// Rows always lie in the order of their primary key, so this only notes the index.
    pub async fn cluster(&mut self, cluster: &ast::ClusterStmt) -> SqlResult<()> {
        check_options(&cluster.params, "CLUSTER", |name| name == "verbose")?;
        let Some(name) = &cluster.relation else { return Ok(()) };
        let relation = self.resolve(name)?;
        let Relation::Table(table) = &relation else { return Err(wrong_kind(&relation, "table or materialized view")) };
        self.require(table.oid, Privileges::MAINTAIN)?;
        if !cluster.indexname.is_empty() {
            self.lock(table.oid, Recall::Writers).await?;
            let index = self.index_named(table, &cluster.indexname)?;
            return self.mark_clustered(table.oid, Some(index));
        } else if !table.all_indexes().any(|index| index.is_clustered) {
            fail!(UNDEFINED_OBJECT, "there is no previously clustered index for table \"{}\"", table.name);
        }
        Ok(())
    }

    /// Takes the weakest of the four table locks that excludes all that PostgreSQL's mode excludes of DML.
    pub async fn lock_tables(&self, lock: &ast::LockStmt) -> SqlResult<()> {
        use Privileges as P;
        // The modes run from ACCESS SHARE, 1, to ACCESS EXCLUSIVE, 8.
        let weaker = [(1, P::SELECT), (3, P::INSERT)].into_iter().filter(|(mode, _)| lock.mode <= *mode);
        let allowing = weaker.fold(P::MAINTAIN | P::UPDATE | P::DELETE | P::TRUNCATE, |all, (_, more)| all | more);
        let mut locked = indexmap::IndexSet::new();
        for name in nodes!(lock.relations, RangeVar) {
            let relation = self.resolve(name)?;
            match &relation {
                Relation::Table(table) if !table.is_materialized() => {
                    locked.extend(self.named_with_descendants(name, table).iter().map(|table| table.oid))
                }
                Relation::View(view) => drop(locked.insert(view.oid)),
                Relation::System(_) if lock.mode == 1 => continue,
                _ => fail!(WRONG_OBJECT_TYPE, "cannot lock relation \"{}\"", relation.name()),
            }
            self.require(relation.oid(), allowing)?;
        }
        if lock.nowait {
            self.statement.transaction().set_lock_timeout(Some(NOWAIT_PATIENCE));
        }
        let mut next = 0;
        while let Some(&oid) = locked.get_index(next) {
            match lock.mode {
                ..=2 => self.rely_on(&[oid]).await?,
                3..=4 => self.statement.use_objects(&[(oid, Access::Write)]).await.map_err(txn_error)?,
                5..=7 => self.lock(oid, Recall::Writers).await?,
                8.. => self.lock(oid, Recall::Everyone).await?,
            }
            if let Some(view) = self.catalog().view(oid) {
                for used in view.query.uses.iter().filter(|used| used.slot.is_none()) {
                    if let Some(Relation::Table(_) | Relation::View(_)) = self.catalog().relation(used.oid) {
                        self.catalog().require(view.query_role(self.scope.role), used.oid, allowing)?;
                        locked.insert(used.oid);
                    }
                }
            }
            next += 1;
        }
        Ok(())
    }
}
