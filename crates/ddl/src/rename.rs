//! Renames objects, and moves them between schemas.

use std::sync::Arc;

use weft_catalog::{Address, Object, Privileges, Relation, Role, SUPERUSER_OID};
use weft_parser::ast::{self, ObjectType};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, fail, required, wrong_kind};
use crate::drop::cascades;
use crate::names::check_constraint_is_new;

impl Ddl<'_> {
    pub async fn rename(&mut self, rename: &ast::RenameStmt) -> SqlResult<()> {
        use ObjectType as K;
        let (old, new, kind) = (&rename.subname, &rename.newname, rename.rename_type());
        let Some(name) = &rename.relation else {
            return match kind {
                K::ObjectSchema => self.rename_schema(old, new).await,
                K::ObjectDatabase => self.rename_database(old, new).await,
                K::ObjectRole => self.rename_role(old, new).await,
                K::ObjectEventTrigger => self.rename_event_trigger(required(&rename.object)?, new).await,
                K::ObjectDomconstraint => self.rename_domain_constraint(required(&rename.object)?, old, new).await,
                _ => {
                    let oid = self.locate_whole(kind, required(&rename.object)?)?;
                    self.take(oid, Recall::Everyone).await?;
                    self.move_object(oid, None, Some(new)).await
                }
            };
        };
        let expected =
            if matches!(kind, K::ObjectView | K::ObjectMatview | K::ObjectSequence) { kind } else { K::ObjectTable };
        let Some(relation) = self.altered_relation(name, expected, rename.missing_ok)? else { return Ok(()) };
        self.take(relation.oid(), Recall::Everyone).await?;
        match (kind, &relation) {
            (K::ObjectColumn | K::ObjectAttribute, _) => {
                self.rename_column(
                    &relation,
                    old,
                    new,
                    name.inh || kind == K::ObjectAttribute,
                    cascades(rename.behavior()),
                )
                .await
            }
            (K::ObjectTabconstraint, _) => {
                self.rename_constraint(self.locate_part(kind, &relation, old)?.oid, new, name.inh).await
            }
            (K::ObjectRule, _) => self.rename_rule(&relation, old, new),
            (K::ObjectTrigger | K::ObjectPolicy, _) => self.rename_part(kind, &relation, old, new).await,
            (_, Relation::Index(_, index)) => self.rename_index(*index, new),
            (_, Relation::Composite(_)) => Err(composite_in_alter_table(&relation)),
            _ => self.move_object(relation.oid(), None, Some(new)).await,
        }
    }

    /// An object that is altered by itself, and so is neither a table's row type nor an array type.
    pub fn locate_whole(&self, kind: ObjectType, node: &ast::Node) -> SqlResult<Oid> {
        let oid = self.locate(kind, node)?.oid;
        match self.catalog().type_by_oid(oid).filter(|_| !self.catalog().contains(oid)) {
            Some(ty) if ty.element().is_some() => fail!(WRONG_OBJECT_TYPE, "cannot alter array type {ty}"),
            Some(ty) => {
                Err(sql_error!(WRONG_OBJECT_TYPE, "{ty} is a table's row type").hint("Use ALTER TABLE instead."))
            }
            None => Ok(oid),
        }
    }

    /// Gives an object another schema or name. It is locked.
    async fn move_object(&mut self, oid: Oid, schema: Option<Oid>, name: Option<&str>) -> SqlResult<()> {
        let old = self.object(oid)?;
        let (schema, name) = (*required(&schema.or(old.schema()))?, name.unwrap_or(old.name()));
        if self.scope.temp_schema != Some(schema) {
            self.require(schema, Privileges::CREATE)?;
        }
        let moved = |mut object: Object| {
            object.place_mut().into_iter().for_each(|place| (*place.0, *place.1) = (schema, name.into()));
            object
        };
        let is_unchanged = (old.schema(), old.name()) == (Some(schema), name);
        if let Some(holder) = self.catalog().clash(&moved(old.clone())).or(is_unchanged.then_some(oid)) {
            let (state, what) = match (self.catalog().relation(holder), &old) {
                (Some(relation), _) => (SqlState::DUPLICATE_TABLE, format!("relation \"{}\"", relation.name())),
                (_, Object::Routine(_) | Object::Operator(_)) => (SqlState::DUPLICATE_FUNCTION, self.describe(holder)),
                (_, Object::DefinedCollation(_) | Object::StatisticsObject(_)) => {
                    (SqlState::DUPLICATE_OBJECT, format!("{} \"{name}\"", old.kind()))
                }
                _ => (SqlState::DUPLICATE_OBJECT, format!("type \"{name}\"")),
            };
            return Err(SqlError::new(state, format!("{what} already exists")));
        }
        self.follow_move(oid, self.catalog().clone().schema_name(schema), name).await?;
        let object = moved(self.object(oid)?);
        self.editor.put(object);
        Ok(())
    }

    pub fn rename_index(&mut self, oid: Oid, name: &str) -> SqlResult<()> {
        let table = self.table(oid)?;
        self.check_name_is_free(table.schema, name)?;
        if table.index(oid).is_some_and(|index| index.is_constraint()) {
            check_constraint_is_new(&table, name)?;
        }
        self.edit_table(oid, |table| {
            if let Some(index) = table.index_mut(oid) {
                index.name = name.into();
                index.constraint.iter_mut().for_each(|constraint| constraint.name = name.into());
            }
        })
    }

    /// A trigger, with its copies on partitions, or a policy.
    async fn rename_part(&mut self, kind: ObjectType, relation: &Relation, old: &str, new: &str) -> SqlResult<()> {
        let Address { oid, .. } = self.locate_part(kind, relation, old)?;
        if self.object(oid)?.triggers().iter().any(|trigger| trigger.oid == oid && trigger.parent.is_some()) {
            fail!(FEATURE_NOT_SUPPORTED, "cannot rename trigger \"{old}\" on table \"{}\"", relation.name());
        }
        for oid in self.with_copies(oid) {
            let mut object = self.object(oid)?;
            let holder = self.catalog().relation(object.oid());
            if holder.is_some_and(|holder| {
                self.locate_part(kind, &holder, new)
                    .is_ok_and(|found| found.oid != oid || kind == ObjectType::ObjectPolicy)
            }) {
                fail!(
                    DUPLICATE_OBJECT,
                    "{} \"{new}\" for relation \"{}\" already exists",
                    crate::tags::kind_name(kind),
                    object.name()
                );
            }
            self.lock(oid, Recall::Everyone).await?;
            if let Some(triggers) = object.triggers_mut() {
                triggers.iter_mut().filter(|trigger| trigger.oid == oid).for_each(|trigger| trigger.name = new.into());
                triggers.sort_by(|a, b| a.name.cmp(&b.name));
            }
            if let Object::Table(table) = &mut object {
                Arc::make_mut(table)
                    .policies
                    .iter_mut()
                    .filter(|policy| policy.oid == oid)
                    .for_each(|policy| policy.name = new.into());
            }
            self.editor.put(object);
        }
        Ok(())
    }

    /// `SET SCHEMA`. A table takes its indexes and its columns' sequences along.
    pub async fn set_schema(&mut self, alter: &ast::AlterObjectSchemaStmt) -> SqlResult<()> {
        let oid = match &alter.relation {
            None => self.locate_whole(alter.object_type(), required(&alter.object)?)?,
            Some(name) => match self.altered_relation(name, alter.object_type(), alter.missing_ok)? {
                None => return Ok(()),
                Some(index @ Relation::Index(..)) => {
                    fail!(WRONG_OBJECT_TYPE, "cannot change schema of index \"{}\"", index.name())
                }
                Some(composite @ Relation::Composite(_)) => return Err(composite_in_alter_table(&composite)),
                Some(Relation::Sequence(sequence)) if sequence.owned_by.is_some() => {
                    fail!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema")
                }
                Some(relation) => relation.oid(),
            },
        };
        self.take(oid, Recall::Everyone).await?;
        let old = self.object(oid)?;
        let schema = self.creation_schema(Some(&alter.newschema), old.name()).await?;
        if self.scope.temp_schema.is_some_and(|temp| [Some(schema), old.schema()].contains(&Some(temp))) {
            fail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
        } else if old.schema() == Some(schema) {
            return Ok(());
        }
        for moved in [oid].into_iter().chain(self.owned_sequences(oid)) {
            self.lock(moved, Recall::Everyone).await?;
            self.move_object(moved, Some(schema), None).await?;
        }
        Ok(())
    }

    pub fn owned_sequences(&self, table: Oid) -> Vec<Oid> {
        let is_owned = |user: &&Object| matches!(user, Object::Sequence(sequence) if sequence.owned_by.is_some_and(|owner| owner.0 == table));
        self.catalog().users_of(table).filter(is_owned).map(Object::oid).collect()
    }

    async fn rename_schema(&mut self, old: &str, new: &str) -> SqlResult<()> {
        let oid = self.schema_named(old)?;
        self.check_schema_name(new)?;
        self.take(oid, Recall::Everyone).await?;
        self.require(self.scope.database, Privileges::CREATE)?;
        let mut object = self.object(oid)?;
        self.check_not_built_in(&object)?;
        let inside = self.catalog().objects().filter(|object| object.schema() == Some(oid));
        for (inside, name) in Vec::from_iter(inside.map(|object| (object.oid(), object.name().to_owned()))) {
            self.follow_move(inside, new, &name).await?;
        }
        if let Object::Schema(schema) = &mut object {
            Arc::make_mut(schema).name = new.into();
        }
        self.editor.put(object);
        Ok(())
    }

    async fn rename_database(&mut self, old: &str, new: &str) -> SqlResult<()> {
        let oid = self.database_named(old)?;
        self.require_owner(oid)?;
        self.require_can_create_databases("rename")?;
        self.check_database_name(new)?;
        if oid == self.scope.database {
            fail!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed");
        }
        self.lock(oid, Recall::Everyone).await?;
        let mut object = self.object(oid)?;
        if let Object::Database(database) = &mut object {
            Arc::make_mut(database).name = new.into();
        }
        self.editor.put(object);
        Ok(())
    }

    async fn rename_role(&mut self, old: &str, new: &str) -> SqlResult<()> {
        let role = self.role_copy(self.role_named(old)?)?;
        if role.oid == self.scope.role || role.oid == SUPERUSER_OID || old == self.functions.session.user() {
            fail!(FEATURE_NOT_SUPPORTED, "current user cannot be renamed");
        }
        crate::role::check_not_reserved(old)?;
        self.check_role_name(new)?;
        self.require_can_manage(&role, "rename")?;
        self.lock(role.oid, Recall::Writers).await?;
        self.editor.put(Role { name: new.into(), ..role });
        Ok(())
    }
}

pub(crate) fn composite_in_alter_table(relation: &Relation) -> SqlError {
    let mut error = wrong_kind(relation, "table").hint("Use ALTER TYPE instead.");
    error.message = format!("\"{}\" is a composite type", relation.name());
    error
}
