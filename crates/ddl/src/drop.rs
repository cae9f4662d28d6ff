//! Drops objects, and what depends on them.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use weft_catalog::{Address, DependencyKind, Dropped, Object, Relation, RoutineKind};
use weft_parser::ast::{self, DropBehavior, ObjectType};
use weft_txn::Recall;
use weft_types::{Notice, Oid, SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, fail, items, with_article};
use crate::names::relation_name;
use crate::tags::kind_name;

/// PostgreSQL names no more of them to the client.
const DEPENDENTS_LISTED_MAX: usize = 100;

/// What one `DROP` takes with it. Those that need `CASCADE` have the thing that they depend on.
type Doomed = IndexMap<Address, Option<Address>>;

pub(crate) fn cascades(behavior: DropBehavior) -> bool {
    behavior == DropBehavior::DropCascade
}

impl Ddl<'_> {
    pub async fn drop_named(&mut self, drop: &ast::DropStmt) -> SqlResult<()> {
        let (kind, mut roots) = (drop.remove_type(), Vec::new());
        if drop.concurrent && drop.objects.len() > 1 {
            fail!(FEATURE_NOT_SUPPORTED, "DROP INDEX CONCURRENTLY does not support dropping multiple objects");
        } else if drop.concurrent && cascades(drop.behavior()) {
            fail!(FEATURE_NOT_SUPPORTED, "DROP INDEX CONCURRENTLY does not support CASCADE");
        }
        for node in &drop.objects {
            let found = self.locate(kind, node).map_err(|error| self.reworded(error, kind, node));
            let Some(address) = self.if_exists(found, drop.missing_ok)? else { continue };
            let object = self.object(address.oid)?;
            match &object {
                Object::Schema(schema) if schema.is_system() => {
                    fail!(
                        DEPENDENT_OBJECTS_STILL_EXIST,
                        "cannot drop schema {} because it is required by the database system",
                        schema.name
                    )
                }
                Object::Routine(routine)
                    if kind == ObjectType::ObjectFunction && matches!(routine.kind, RoutineKind::Aggregate(_)) =>
                {
                    return Err(sql_error!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", routine.name)
                        .hint("Use DROP AGGREGATE to drop aggregate functions."));
                }
                Object::Table(table)
                    if drop.concurrent && table.partition_key().is_some() && !table.persistence.is_temporary() =>
                {
                    fail!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot drop partitioned index \"{}\" concurrently",
                        self.describe(address)
                    )
                }
                _ if object.schema().is_some_and(|schema| self.catalog().owns(self.scope.role, schema)) => {}
                _ => self.require_owner(address.oid)?,
            }
            roots.push(address);
        }
        self.drop_objects(&roots, cascades(drop.behavior())).await
    }

    /// `DROP` words a missing relation by its kind, and says how to drop one of another kind.
    fn reworded(&self, mut error: SqlError, kind: ObjectType, node: &ast::Node) -> SqlError {
        use ObjectType as K;
        let is_relation =
            matches!(kind, K::ObjectTable | K::ObjectView | K::ObjectMatview | K::ObjectIndex | K::ObjectSequence);
        let Some(name) = relation_name(items(node)).ok().filter(|_| is_relation) else { return error };
        match self.resolve(&name) {
            Ok(other) if error.state == SqlState::WRONG_OBJECT_TYPE => {
                let kind = other.kind().trim_start_matches("composite ");
                error.hint = Some(format!("Use DROP {} to remove {}.", kind.to_uppercase(), with_article(kind)));
            }
            Err(_) if error.state == SqlState::UNDEFINED_TABLE => {
                error.message = format!("{} \"{}\" does not exist", kind_name(kind), name.relname);
                error.state = if kind == K::ObjectIndex { SqlState::UNDEFINED_OBJECT } else { error.state };
            }
            _ => {}
        }
        error
    }

    pub async fn drop_objects(&mut self, roots: &[Address], cascades: bool) -> SqlResult<()> {
        let doomed = self.doom(roots)?;
        self.report(&doomed, roots, cascades)?;
        self.dropped.extend(doomed.iter().map(|(address, cause)| Dropped {
            address: *address,
            is_original: roots.contains(address),
            is_normal: cause.is_some(),
        }));
        self.remove_all(&doomed).await
    }

    /// As with `CASCADE`, but with no notice.
    pub async fn drop_quietly(&mut self, roots: &[Address]) -> SqlResult<()> {
        self.remove_all(&self.doom(roots)?).await
    }

    /// What must not go without the address: the thing that it is internal to, or a partition's copy of.
    fn holders(&self, address: Address) -> Vec<(Address, DependencyKind)> {
        let edges =
            self.catalog().whole_object(address.oid).into_iter().flat_map(|object| self.catalog().dependencies(object));
        let own = edges.filter(|edge| {
            edge.dependent == address && matches!(edge.kind, DependencyKind::Internal | DependencyKind::Partition)
        });
        own.map(|edge| (edge.used, edge.kind)).collect()
    }

    fn doom(&self, roots: &[Address]) -> SqlResult<Doomed> {
        let mut doomed: Doomed = roots.iter().map(|&root| (root, None)).collect();
        let mut next = 0;
        while let Some((&address, _)) = doomed.get_index(next) {
            for edge in self.catalog().dependents(address) {
                let cause = (edge.kind == DependencyKind::Normal).then_some(edge.used);
                let known = doomed.entry(edge.dependent).or_insert(cause);
                *known = known.filter(|_| cause.is_some());
            }
            for key in self.keys_needing_partition(address.oid).into_iter().filter(|_| address.slot.is_none()) {
                doomed.entry(key.into()).or_insert(Some(address));
            }
            if next >= roots.len() && !self.goes_with_its_whole(address, &doomed) {
                for (holder, _) in
                    self.holders(address).into_iter().filter(|holder| holder.1 == DependencyKind::Internal)
                {
                    let cause = doomed[next];
                    doomed.entry(holder).or_insert(cause);
                }
            }
            next += 1;
        }
        for &root in roots.iter().filter(|&&root| root.slot.is_none() && !self.goes_with_its_whole(root, &doomed)) {
            let is_doomed =
                |holder: &Address| doomed.contains_key(holder) || doomed.contains_key(&Address::from(holder.oid));
            if let Some((holder, _)) = self.holders(root).into_iter().find(|(holder, _)| !is_doomed(holder)) {
                let (name, holder) = (self.describe(root), self.describe(holder));
                return Err(sql_error!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {name} because {holder} requires it"
                )
                .hint(format!("You can drop {holder} instead.")));
            }
        }
        // A view cannot lose a column alone.
        let lost = doomed.iter().filter(|(address, _)| address.slot.is_some() && self.is_query(address.oid));
        let views = lost
            .map(|(address, _)| Address::from(address.oid))
            .filter(|view| !doomed.contains_key(view))
            .unique()
            .collect_vec();
        if !views.is_empty() {
            for (address, cause) in self.doom(&views)? {
                doomed.entry(address).or_insert(cause.or(views.contains(&address).then_some(roots[0])));
            }
        }
        Ok(doomed)
    }

    fn is_query(&self, oid: Oid) -> bool {
        self.catalog().view(oid).is_some() || self.catalog().table(oid).is_some_and(|table| table.is_materialized())
    }

    fn goes_with_its_whole(&self, address: Address, doomed: &Doomed) -> bool {
        let whole = self.catalog().whole_object(address.oid).map(|object| Address::from(object.oid()));
        whole.is_some_and(|whole| whole != address && doomed.contains_key(&whole))
    }

    async fn remove_all(&mut self, doomed: &Doomed) -> SqlResult<()> {
        let kept = doomed.keys().copied().filter(|&address| !self.goes_with_its_whole(address, doomed));
        let (wholes, mut parts): (Vec<_>, Vec<_>) =
            kept.partition(|address| address.slot.is_none() && self.catalog().contains(address.oid));
        for address in wholes.iter().chain(&parts) {
            self.lock(address.oid, Recall::Everyone).await?;
        }
        // A column goes last, when nothing is left that reads it.
        parts.sort_by_key(|address| address.slot.is_some());
        for address in &wholes {
            self.remove_object(address.oid).await?;
        }
        for address in parts {
            Box::pin(self.remove_part(address)).await?;
        }
        Ok(())
    }

    /// Removes an object and retires its storage, whatever depends on it.
    pub async fn remove_object(&mut self, oid: Oid) -> SqlResult<()> {
        let object = self.object(oid)?;
        self.editor.remove(oid);
        match &object {
            Object::Sequence(sequence) => sequence.retire_counter(self.statement),
            Object::Schema(_) => self.forget_default_privileges(|defaults| defaults.schema == oid).await,
            Object::Table(table) => {
                self.check_no_pending_checks(table, "DROP TABLE")?;
                let referenced = table.foreign_keys.iter().map(|key| key.referenced_table);
                let hosts =
                    table.interleave.map(|interleave| interleave.parent).into_iter().chain(table.inherits.clone());
                for parent in referenced.chain(hosts).unique().collect_vec() {
                    self.lock(parent, Recall::Writers).await?;
                    self.note_references(parent, oid);
                }
                table.all_indexes().try_for_each(|index| self.retire_for_good(index))
            }
            _ => Ok(()),
        }
    }

    async fn remove_part(&mut self, Address { oid, slot }: Address) -> SqlResult<()> {
        // A key's index and its constraint go together.
        let Some(mut object) = self.catalog().whole_object(oid).cloned() else { return Ok(()) };
        if let Object::Table(table) = &object {
            let is_key = |index: &&weft_catalog::Index| {
                index.oid == oid || index.constraint.as_ref().is_some_and(|own| own.oid == oid)
            };
            if let Some(slot) = slot {
                return self.remove_column(oid, slot).await;
            } else if let Some(index) = table.named_indexes().find(is_key) {
                return self.remove_index(index.oid).await;
            } else if table.foreign_keys.iter().any(|key| key.constraint.oid == oid) {
                return self.remove_foreign_key(oid).await;
            }
        }
        for column in object.columns_mut() {
            if column.default_oid == oid {
                (column.default, column.default_oid) = (None, 0);
            }
            column.not_null &= column.not_null_constraint.take_if(|constraint| constraint.oid == oid).is_none();
        }
        object.rules_mut().into_iter().for_each(|rules| rules.retain(|rule| rule.oid != oid));
        object.triggers_mut().into_iter().for_each(|triggers| triggers.retain(|trigger| trigger.oid != oid));
        match &mut object {
            Object::Table(table) => {
                let table = Arc::make_mut(table);
                table.checks.retain(|check| check.constraint.oid != oid);
                table.policies.retain(|policy| policy.oid != oid);
            }
            Object::DefinedType(ty) => {
                if let Some(domain) = Arc::make_mut(ty).domain_mut() {
                    domain.checks.retain(|check| check.constraint.oid != oid);
                    domain.not_null.take_if(|constraint| constraint.oid == oid);
                }
            }
            _ => {}
        }
        self.editor.put(object);
        Ok(())
    }

    /// Names the dependents: in an error, or with `CASCADE` in a notice.
    fn report(&mut self, doomed: &Doomed, roots: &[Address], cascades: bool) -> SqlResult<()> {
        let is_index_of_key = |oid| matches!(self.catalog().relation(oid), Some(Relation::Index(table, _)) if table.index(oid).is_some_and(|index| index.is_constraint()));
        let dependents = doomed.iter().filter_map(|(&address, &cause)| Some((address, cause?)));
        let dependents = dependents
            .filter(|&(address, _)| !self.goes_with_its_whole(address, doomed) && !is_index_of_key(address.oid))
            .collect_vec();
        let line = |&(dependent, cause): &(Address, Address)| match cascades {
            true => format!("drop cascades to {}", self.describe(dependent)),
            false if doomed.contains_key(&cause) => {
                format!("{} depends on {}", self.describe(dependent), self.describe(cause))
            }
            false => format!("{} depends on {}", self.describe(dependent), self.describe(cause.oid)),
        };
        let mut lines = dependents.iter().take(DEPENDENTS_LISTED_MAX).map(line).dedup().collect_vec();
        lines.extend(
            dependents
                .len()
                .checked_sub(DEPENDENTS_LISTED_MAX + 1)
                .map(|more| format!("and {} other objects", more + 1)),
        );
        match &lines[..] {
            [] => {}
            [line] if cascades => self.notice(line.clone()),
            _ if cascades => {
                let message = format!("drop cascades to {} other objects", dependents.len());
                let mut notice = Notice::new(SqlState::SUCCESSFUL_COMPLETION, message);
                notice.fields.detail = Some(lines.join("\n"));
                self.notices.push(notice);
            }
            _ => {
                let (subject, pronoun) = match roots {
                    [root] => (self.describe(*root), "it"),
                    _ => ("desired object(s)".into(), "them"),
                };
                return Err(sql_error!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {subject} because other objects depend on {pronoun}"
                )
                .detail(lines.join("\n"))
                .hint("Use DROP ... CASCADE to drop the dependent objects too."));
            }
        }
        Ok(())
    }
}
