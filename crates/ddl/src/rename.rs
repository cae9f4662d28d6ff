//! Renames objects, and moves relations between schemas.

use weft_catalog::{Database, Object, Relation, Schema, Sequence, Table, View};
use weft_parser::ast::{self, ObjectType};
use weft_parser::rename_identifier;
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::column::{check_column_name, column_exists};
use crate::constraint::{Constraint, find_constraint};
use crate::ddl::{Ddl, required, wrong_kind};
use crate::names::check_constraint_is_new;

/// A view's text names what it uses, and is not rewritten.
fn used_by_view(view: &View) -> SqlError {
    SqlError::unsupported(format_args!("renaming or moving what view \"{}\" uses", view.name))
        .hint("Drop the view first, and create it again afterwards.")
}

fn rename_in_expressions(table: &mut Table, old: &str, new: &str, is_qualifier: bool) {
    let derived = table.columns.iter_mut().filter_map(|column| Some(&mut column.derivation.as_mut()?.expression));
    for expression in table.checks.iter_mut().map(|check| &mut check.expression).chain(derived) {
        *expression = rename_identifier(expression, old, new, is_qualifier);
    }
}

impl Ddl<'_> {
    pub async fn rename(&mut self, rename: &ast::RenameStmt) -> SqlResult<()> {
        let (old, new) = (&rename.subname, &rename.newname);
        let kind = match rename.rename_type() {
            ObjectType::ObjectSchema => return self.rename_schema(old, new).await,
            ObjectType::ObjectDatabase => return self.rename_database(old, new).await,
            ObjectType::ObjectColumn => rename.relation_type(),
            ObjectType::ObjectTabconstraint | ObjectType::ObjectIndex => ObjectType::ObjectTable,
            kind => kind,
        };
        let Some(relation) = self.altered_relation(required(&rename.relation)?, kind, rename.missing_ok)? else {
            return Ok(());
        };
        self.lock_relation(&relation, Recall::Everyone).await?;
        match (rename.rename_type(), &relation) {
            (ObjectType::ObjectColumn, Relation::Table(table)) => self.rename_column(Table::clone(table), old, new),
            (ObjectType::ObjectColumn, Relation::View(_)) => Err(SqlError::unsupported("renaming a column of a view")),
            (ObjectType::ObjectTabconstraint, Relation::Table(table)) => {
                self.rename_constraint(Table::clone(table), old, new)
            }
            (ObjectType::ObjectColumn | ObjectType::ObjectTabconstraint, _) => Err(wrong_kind(&relation, "table")),
            _ => self.move_relation(&relation, relation.schema(), new),
        }
    }

    fn move_relation(&mut self, relation: &Relation, schema: Oid, name: &str) -> SqlResult<()> {
        self.check_name_is_free(schema, name)?;
        self.views_on(relation.oid()).first().map_or(Ok(()), |view| Err(used_by_view(view)))?;
        let (relation_name, name) = (name, name.to_owned());
        match relation {
            Relation::Sequence(sequence) => self.editor.put(Sequence { schema, name, ..Sequence::clone(sequence) }),
            Relation::View(view) => self.editor.put(View { schema, name, ..View::clone(view) }),
            Relation::Table(old) => {
                let mut table = Table { schema, name, ..Table::clone(old) };
                rename_in_expressions(&mut table, &old.name, relation_name, true);
                self.editor.put(table);
            }
            Relation::Index(old, oid) => {
                if old.index(*oid).is_some_and(|index| index.is_constraint) {
                    check_constraint_is_new(old, &name)?;
                }
                let mut table = Table::clone(old);
                let indexes = std::iter::once(&mut table.primary).chain(&mut table.indexes);
                indexes.filter(|index| index.oid == *oid).for_each(|index| index.name.clone_from(&name));
                self.editor.put(table);
            }
            Relation::System(_) => return Err(wrong_kind(relation, "table")),
        }
        Ok(())
    }

    fn rename_column(&mut self, mut table: Table, old: &str, new: &str) -> SqlResult<()> {
        let (slot, _) =
            table.column(old).ok_or_else(|| sql_error!(UNDEFINED_COLUMN, "column \"{old}\" does not exist"))?;
        check_column_name(new)?;
        if table.column(new).is_some() {
            return Err(column_exists(&table, new));
        }
        if let Some(view) = self.views_on(table.oid).iter().find(|view| view.columns_used.contains(&(table.oid, slot)))
        {
            return Err(used_by_view(view));
        }
        table.columns[slot].name = new.into();
        rename_in_expressions(&mut table, old, new, false);
        self.editor.put(table);
        Ok(())
    }

    fn rename_constraint(&mut self, mut table: Table, old: &str, new: &str) -> SqlResult<()> {
        let constraint = find_constraint(&table, old)?;
        if let Constraint::Key(oid) = constraint {
            return self.move_relation(&Relation::Index(self.table(table.oid)?, oid), table.schema, new);
        }
        check_constraint_is_new(&table, new)?;
        match constraint {
            Constraint::Check(position) => table.checks[position].name = new.into(),
            Constraint::ForeignKey(position) => table.foreign_keys[position].name = new.into(),
            Constraint::NotNull(slot) => table.columns[slot].not_null_name = Some(new.into()),
            Constraint::Key(_) => {}
        }
        table.checks.sort_by(|a, b| a.name.cmp(&b.name));
        self.editor.put(table);
        Ok(())
    }

    /// `SET SCHEMA`. A table takes its indexes and its columns' sequences along.
    pub async fn set_schema(&mut self, alter: &ast::AlterObjectSchemaStmt) -> SqlResult<()> {
        let Some(relation) =
            self.altered_relation(required(&alter.relation)?, alter.object_type(), alter.missing_ok)?
        else {
            return Ok(());
        };
        let target = ast::RangeVar { schemaname: alter.newschema.clone(), ..self.qualified_name(&relation) };
        let (schema, mut moved) = (self.creation_schema(&target).await?, vec![relation.clone()]);
        match &relation {
            Relation::Index(..) => {
                return Err(sql_error!(WRONG_OBJECT_TYPE, "cannot change schema of index \"{}\"", relation.name()));
            }
            Relation::Sequence(sequence) if sequence.owner.is_some() => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema"));
            }
            _ if schema == relation.schema() => return Ok(()),
            Relation::Table(table) => {
                table.named_indexes().try_for_each(|index| self.check_name_is_free(schema, &index.name))?;
                moved.extend(
                    self.owned_sequences(&[table.oid]).into_iter().filter_map(|oid| self.catalog().relation(oid)),
                );
            }
            _ => {}
        }
        for relation in &moved {
            self.lock_relation(relation, Recall::Everyone).await?;
            self.move_relation(relation, schema, relation.name())?;
        }
        Ok(())
    }

    pub fn owned_sequences(&self, tables: &[Oid]) -> Vec<Oid> {
        let owned = self.catalog().objects().filter_map(|object| match object {
            Object::Sequence(sequence) if tables.contains(&sequence.owner?.0) => Some(sequence.oid),
            _ => None,
        });
        owned.collect()
    }

    async fn rename_schema(&mut self, old: &str, new: &str) -> SqlResult<()> {
        let oid = self.user_schema(old)?;
        self.check_schema_name(new)?;
        self.lock(oid, Recall::Everyone).await?;
        let is_inside = |used: &Oid| self.catalog().relation(*used).is_some_and(|used| used.schema() == oid);
        for object in self.catalog().objects() {
            if let Object::View(view) = object
                && view.depends_on.iter().any(is_inside)
            {
                return Err(used_by_view(view));
            }
        }
        self.editor.put(Schema { oid, database: self.scope.database, name: new.into() });
        Ok(())
    }

    async fn rename_database(&mut self, old: &str, new: &str) -> SqlResult<()> {
        let oid = self.database_named(old)?;
        self.check_database_name(new)?;
        if oid == self.scope.database {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed"));
        }
        self.lock(oid, Recall::Everyone).await?;
        self.editor.put(Database { oid, name: new.into() });
        Ok(())
    }
}
