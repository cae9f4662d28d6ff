//! Drops relations, and what depends on them.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use weft_catalog::{ColumnDefault, Object, Relation};
use weft_parser::ast::{self, DropBehavior};
use weft_txn::Recall;
use weft_types::{Notice, Oid, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, kind_name, nodes, with_article, wrong_kind};
use crate::names::relation_name;

/// A part of a table that can be dropped alone.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Column(usize),
    Index(Oid),
}

/// Something that cannot stay when an object goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Dependent {
    /// A column's own sequence, which goes without `CASCADE`.
    Owned(Oid),
    /// A view, an interleaved table, or a schema's relation.
    Relation(Oid),
    ForeignKey {
        table: Oid,
        key: Oid,
    },
    Default {
        table: Oid,
        slot: usize,
    },
}

/// What one `DROP` takes with it.
#[derive(Default)]
struct Doomed {
    relations: Vec<Relation>,
    oids: HashSet<Oid>,
    /// Each with the description of what it depends on.
    dependents: Vec<(Dependent, String)>,
}

impl Ddl<'_> {
    pub async fn drop_named_relations(&mut self, drop: &ast::DropStmt) -> SqlResult<()> {
        let (kind, cascades) = (kind_name(drop.remove_type()), drop.behavior() == DropBehavior::DropCascade);
        let mut relations = Vec::new();
        for list in nodes!(drop.objects, List) {
            let name = relation_name(&list.items)?;
            match self.resolve(&name) {
                Ok(relation) if relation.kind() == kind && !matches!(relation, Relation::System(_)) => {
                    relations.push(relation)
                }
                Ok(other) => {
                    let hint =
                        format!("Use DROP {} to remove {}.", other.kind().to_uppercase(), with_article(other.kind()));
                    return Err(wrong_kind(&other, kind).hint(hint));
                }
                Err(error) if error.state == SqlState::FEATURE_NOT_SUPPORTED => return Err(error),
                Err(mut error) => {
                    if error.state == SqlState::UNDEFINED_TABLE {
                        error.message = format!("{kind} \"{}\" does not exist", name.relname);
                        error.state = if kind == "index" { SqlState::UNDEFINED_OBJECT } else { error.state };
                    }
                    self.skip_or_fail(drop.missing_ok, error)?;
                }
            }
        }
        if kind != "index" {
            return self.drop_relations(relations, cascades).await;
        }
        for relation in relations.iter().unique_by(|relation| relation.oid()).collect_vec() {
            let Relation::Index(table, oid) = relation else { continue };
            if table.index(*oid).is_some_and(|index| index.is_constraint) {
                let constraint =
                    format!("constraint {} on {}", relation.name(), self.describe(&Relation::Table(table.clone())));
                return Err(self.required_by(relation, &constraint));
            }
            self.lock(table.oid, Recall::Everyone).await?;
            self.drop_index(table.oid, *oid, cascades).await?;
        }
        Ok(())
    }

    fn required_by(&self, relation: &Relation, owner: &str) -> weft_types::SqlError {
        sql_error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop {} because {owner} requires it", self.describe(relation))
            .hint(format!("You can drop {owner} instead."))
    }

    pub async fn drop_relations(&mut self, relations: Vec<Relation>, cascades: bool) -> SqlResult<()> {
        let subject = relations.iter().exactly_one().ok().map(|relation| self.describe(relation));
        for relation in &relations {
            if let Relation::Sequence(sequence) = relation
                && let Some((table, slot)) = sequence.owner
                && let table = self.table(table)?
                && table.columns[slot].identity.is_some()
                && table.columns[slot].default == Some(ColumnDefault::Sequence(sequence.oid))
            {
                return Err(self.required_by(relation, &self.describe_column(table.oid, slot)?));
            }
        }
        let mut doomed = Doomed::default();
        relations.into_iter().for_each(|relation| doomed.add(relation));
        self.drop_doomed(doomed, subject, cascades).await
    }

    /// Drops what is in a schema, which takes `CASCADE`.
    pub async fn drop_contents(&mut self, schema: &str, relations: Vec<Relation>, cascades: bool) -> SqlResult<()> {
        let (mut doomed, subject) = (Doomed::default(), format!("schema {schema}"));
        for relation in relations {
            if !matches!(&relation, Relation::Sequence(sequence) if sequence.owner.is_some()) {
                self.doom(&mut doomed, Dependent::Relation(relation.oid()), &subject);
            }
        }
        self.drop_doomed(doomed, Some(subject), cascades).await
    }

    /// Drops what depends on a part of a table from outside it.
    pub async fn drop_dependents(&mut self, oid: Oid, part: Part, cascades: bool) -> SqlResult<()> {
        let (table, mut doomed) = (self.table(oid)?, Doomed::default());
        let subject = match part {
            Part::Column(slot) => self.describe_column(oid, slot)?,
            Part::Index(index) => self.describe(&Relation::Index(table.clone(), index)),
        };
        let mut dependents = Vec::new();
        for child in &table.referenced_by {
            let child = self.table(*child)?;
            let keys = child.foreign_keys.iter().filter(|key| match part {
                _ if key.referenced_table != oid => false,
                Part::Index(index) => key.referenced_index == index,
                Part::Column(slot) => {
                    key.referenced_slots.contains(&slot)
                        || table.index(key.referenced_index).is_some_and(|index| index.include.contains(&slot))
                }
            });
            dependents.extend(keys.map(|key| Dependent::ForeignKey { table: child.oid, key: key.oid }));
        }
        if let Part::Column(slot) = part {
            dependents.extend(self.catalog().objects().filter_map(|object| match object {
                Object::View(view) if view.columns_used.contains(&(oid, slot)) => Some(Dependent::Relation(view.oid)),
                Object::Sequence(sequence) if sequence.owner == Some((oid, slot)) => {
                    Some(Dependent::Owned(sequence.oid))
                }
                _ => None,
            }));
            // The column's own default must not hold its sequence back.
            let mut table = self.table_copy(oid)?;
            table.columns[slot].default = None;
            self.editor.put(table);
        }
        dependents.into_iter().sorted().for_each(|dependent| self.doom(&mut doomed, dependent, &subject));
        self.drop_doomed(doomed, Some(subject), cascades).await
    }

    fn doom(&self, doomed: &mut Doomed, dependent: Dependent, cause: &str) {
        if let Dependent::Owned(oid) | Dependent::Relation(oid) = dependent {
            let Some(relation) = self.catalog().relation(oid).filter(|_| !doomed.oids.contains(&oid)) else { return };
            doomed.add(relation);
        }
        if !matches!(dependent, Dependent::Owned(_)) {
            doomed.dependents.push((dependent, cause.into()));
        }
    }

    /// For each relation, what depends on it.
    fn dependents(&self) -> HashMap<Oid, Vec<Dependent>> {
        let mut edges = Vec::new();
        for object in self.catalog().objects() {
            match object {
                Object::View(view) => {
                    edges.extend(view.depends_on.iter().map(|&used| (used, Dependent::Relation(view.oid))))
                }
                Object::Sequence(sequence) => {
                    edges.extend(sequence.owner.map(|(table, _)| (table, Dependent::Owned(sequence.oid))))
                }
                Object::Table(definition) => {
                    let table = definition.oid;
                    edges.extend(
                        definition.interleave.map(|interleave| (interleave.parent, Dependent::Relation(table))),
                    );
                    edges.extend(
                        definition
                            .foreign_keys
                            .iter()
                            .map(|key| (key.referenced_table, Dependent::ForeignKey { table, key: key.oid })),
                    );
                    for (slot, column) in definition.columns.iter().enumerate() {
                        if let Some(ColumnDefault::Sequence(sequence)) = column.default {
                            edges.push((sequence, Dependent::Default { table, slot }));
                        }
                    }
                }
                _ => {}
            }
        }
        edges.into_iter().into_group_map()
    }

    async fn drop_doomed(&mut self, mut doomed: Doomed, subject: Option<String>, cascades: bool) -> SqlResult<()> {
        let (mut dependents, mut next) =
            (if doomed.relations.is_empty() { HashMap::new() } else { self.dependents() }, 0);
        while let Some(relation) = doomed.relations.get(next).cloned() {
            for dependent in dependents.remove(&relation.oid()).unwrap_or_default().into_iter().sorted() {
                self.doom(&mut doomed, dependent, &self.describe(&relation));
            }
            next += 1;
        }
        doomed.dependents.retain(|(dependent, _)| match dependent {
            Dependent::ForeignKey { table, .. } | Dependent::Default { table, .. } => !doomed.oids.contains(table),
            _ => true,
        });
        self.report(&doomed.dependents, subject, cascades)?;
        for (dependent, _) in doomed.dependents {
            match dependent {
                Dependent::ForeignKey { table, key } => self.drop_foreign_key(table, key).await?,
                Dependent::Default { table, slot } => {
                    self.lock(table, Recall::Everyone).await?;
                    let mut table = self.table_copy(table)?;
                    table.columns[slot].default = None;
                    self.editor.put(table);
                }
                Dependent::Owned(_) | Dependent::Relation(_) => {}
            }
        }
        for relation in &doomed.relations {
            self.remove_relation(relation).await?;
        }
        Ok(())
    }

    /// Removes a relation and retires its storage, whatever depends on it.
    pub async fn remove_relation(&mut self, relation: &Relation) -> SqlResult<()> {
        self.lock_relation(relation, Recall::Everyone).await?;
        self.editor.remove(relation.oid());
        match relation {
            Relation::Sequence(sequence) => sequence.retire_counter(self.statement),
            Relation::Table(table) => {
                let referenced = table.foreign_keys.iter().map(|key| key.referenced_table);
                for parent in referenced.chain(table.interleave.map(|interleave| interleave.parent)).collect_vec() {
                    self.lock(parent, Recall::Writers).await?;
                    self.note_references(parent, table.oid);
                }
                table.all_indexes().try_for_each(|index| self.retire(index))
            }
            _ => Ok(()),
        }
    }

    fn describe_column(&self, table: Oid, slot: usize) -> SqlResult<String> {
        let table = self.table(table)?;
        Ok(format!("column {} of {}", table.columns[slot].name, self.describe(&Relation::Table(table.clone()))))
    }

    fn describe_dependent(&self, dependent: Dependent) -> SqlResult<String> {
        Ok(match dependent {
            Dependent::Owned(oid) | Dependent::Relation(oid) => {
                self.catalog().relation(oid).map(|relation| self.describe(&relation)).unwrap_or_default()
            }
            Dependent::ForeignKey { table, key } => {
                let table = self.table(table)?;
                let name = table.foreign_keys.iter().find(|found| found.oid == key).map_or("", |key| &key.name);
                format!("constraint {name} on {}", self.describe(&Relation::Table(table.clone())))
            }
            Dependent::Default { table, slot } => format!("default value for {}", self.describe_column(table, slot)?),
        })
    }

    /// Names the dependents: in an error, or with `CASCADE` in a notice.
    fn report(&mut self, dependents: &[(Dependent, String)], subject: Option<String>, cascades: bool) -> SqlResult<()> {
        let line = |(dependent, cause): &(Dependent, String)| {
            let name = self.describe_dependent(*dependent)?;
            Ok(if cascades { format!("drop cascades to {name}") } else { format!("{name} depends on {cause}") })
        };
        let lines = dependents.iter().map(line).collect::<SqlResult<Vec<_>>>()?;
        match (&lines[..], subject) {
            ([], _) => {}
            ([line], _) if cascades => self.notice(line.clone()),
            _ if cascades => {
                let mut notice = Notice::new(
                    SqlState::SUCCESSFUL_COMPLETION,
                    format!("drop cascades to {} other objects", lines.len()),
                );
                notice.fields.detail = Some(lines.join("\n"));
                self.notices.push(notice);
            }
            (_, subject) => {
                let (subject, pronoun) =
                    subject.map_or(("desired object(s)".into(), "them"), |subject| (subject, "it"));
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

impl Doomed {
    fn add(&mut self, relation: Relation) {
        if self.oids.insert(relation.oid()) {
            self.relations.push(relation);
        }
    }
}
