//! The commands of `ALTER TABLE`, which also serve for views, indexes, sequences and composite types.

use std::sync::Arc;

use weft_catalog::{Object, Persistence, Placement, Relation, Table};
use weft_parser::ast::{self, AlterTableType, ObjectType};
use weft_parser::{Clause, NodeEnum};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, SqlState, sql_error};

use super::column::{Reach, user_slot};
use super::foreign_key::check_persistence;
use super::not_null::implied;
use crate::ddl::{Ddl, fail, inner, items, nodes, refuse, required, wrong_kind};
use crate::drop::cascades;
use crate::options::{Holder, Parameters, check_tablespace, shard_count};
use crate::rename::composite_in_alter_table;
use crate::tags::kind_name;

use AlterTableType as A;

/// As in PostgreSQL, what is dropped goes first and constraints are added last.
fn turn(command: &ast::AlterTableCmd) -> u8 {
    match (command.subtype(), inner(&command.def)) {
        (A::AtDropColumn | A::AtDropConstraint | A::AtDropNotNull | A::AtDropIdentity | A::AtDropExpression, _)
        | (A::AtColumnDefault, None) => 0,
        (A::AtAlterColumnType, _) => 1,
        (A::AtAddColumn, _) => 2,
        (A::AtSetNotNull | A::AtSetExpression, _) => 3,
        (A::AtAddConstraint, Some(NodeEnum::Constraint(constraint))) => 4 + super::create::turn(constraint),
        _ => u8::MAX,
    }
}

/// Whether a command applies to this kind of relation.
fn applies(command: AlterTableType, relation: &Relation) -> bool {
    let sets_parameters = matches!(command, A::AtSetRelOptions | A::AtResetRelOptions);
    let tunes = matches!(
        command,
        A::AtSetStatistics | A::AtSetOptions | A::AtResetOptions | A::AtSetStorage | A::AtSetCompression
    );
    command == A::AtChangeOwner
        || match relation {
            Relation::Table(table) if table.is_materialized() => {
                sets_parameters
                    || tunes
                    || matches!(
                        command,
                        A::AtClusterOn
                            | A::AtDropCluster
                            | A::AtSetTableSpace
                            | A::AtSetAccessMethod
                            | A::AtReplicaIdentity
                    )
            }
            Relation::Table(table)
                if matches!(command, A::AtAttachPartition | A::AtDetachPartition | A::AtDetachPartitionFinalize) =>
            {
                table.partition_key().is_some()
            }
            Relation::Table(table) => {
                table.partition_key().is_none() || !matches!(command, A::AtSetLogged | A::AtSetUnLogged)
            }
            Relation::Composite(_) => matches!(command, A::AtAddColumn | A::AtDropColumn | A::AtAlterColumnType),
            Relation::View(_) => sets_parameters || command == A::AtColumnDefault,
            Relation::Index(table, _) if command == A::AtAttachPartition => table.partition_key().is_some(),
            Relation::Index(..) => sets_parameters || matches!(command, A::AtSetTableSpace | A::AtSetStatistics),
            Relation::Sequence(_) => matches!(command, A::AtSetLogged | A::AtSetUnLogged),
            Relation::System(_) => false,
        }
}

impl Ddl<'_> {
    /// The relation that an `ALTER` names, or `None` if it is missing and may be. `ALTER TABLE` takes any kind.
    pub fn altered_relation(
        &mut self,
        name: &ast::RangeVar,
        kind: ObjectType,
        may_be_missing: bool,
    ) -> SqlResult<Option<Relation>> {
        let expected = if kind == ObjectType::ObjectType { "composite type".into() } else { kind_name(kind) };
        match self.if_exists(self.resolve(name), may_be_missing)? {
            Some(relation) if kind != ObjectType::ObjectTable && relation.kind() != expected => {
                Err(wrong_kind(&relation, &expected))
            }
            found => Ok(found),
        }
    }

    pub async fn alter_relation(&mut self, alter: &ast::AlterTableStmt, clause: Option<&Clause>) -> SqlResult<()> {
        let name = required(&alter.relation)?;
        let Some(relation) = self.altered_relation(name, alter.objtype(), alter.missing_ok)? else { return Ok(()) };
        if let Some(clause @ (Clause::SplitAt(_) | Clause::Unsplit(_) | Clause::Scatter)) = clause {
            return self.change_splits(&relation, clause).await;
        }
        self.take(relation.oid(), Recall::Everyone).await?;
        match (clause, &relation) {
            (_, Relation::Composite(_)) if alter.objtype() != ObjectType::ObjectType => {
                return Err(composite_in_alter_table(&relation));
            }
            (Some(Clause::Interleave(clause)), Relation::Table(table)) => {
                return self.set_interleave(table.oid, clause).await;
            }
            (Some(_), Relation::Table(table)) if table.column("interleave").is_none() => {
                return self.drop_interleave(table.oid).await;
            }
            (_, Relation::Table(table)) => self.check_no_pending_checks(table, "ALTER TABLE")?,
            (Some(_), _) => return Err(wrong_kind(&relation, "table")),
            (None, _) => {}
        }
        let mut commands = Vec::from_iter(nodes!(alter.cmds, AlterTableCmd));
        if commands.iter().any(|command| !applies(command.subtype(), &relation)) {
            return Err(sql_error!(
                WRONG_OBJECT_TYPE,
                "this ALTER action cannot be performed on relation \"{}\"",
                relation.name()
            )
            .detail(format!("This operation is not supported for this kind of {}.", relation.kind())));
        }
        // A USING expression may read a column that the same statement drops.
        let has_using = commands.iter().any(
            |command| matches!(inner(&command.def), Some(NodeEnum::ColumnDef(column)) if column.raw_default.is_some()),
        );
        commands.sort_by_key(|command| {
            if has_using && command.subtype() == A::AtDropColumn { (1, 1) } else { (turn(command), 0) }
        });
        for run in commands.chunk_by(|a, b| [a, b].iter().all(|command| command.subtype() == A::AtAlterColumnType)) {
            let reach = Reach {
                recurses: name.inh || matches!(relation, Relation::Composite(_)),
                cascades: cascades(run[0].behavior()),
            };
            match (&relation, run[0].subtype()) {
                (_, A::AtChangeOwner) => self.change_relation_owner(&relation, required(&run[0].newowner)?).await?,
                (_, A::AtEnableRule | A::AtEnableAlwaysRule | A::AtDisableRule) => {
                    self.enable_rule(&relation, run[0])?
                }
                (_, A::AtSetTableSpace) => check_tablespace(&run[0].name)?,
                (_, A::AtSetLogged | A::AtSetUnLogged) => {
                    self.set_logged(relation.oid(), run[0].subtype() == A::AtSetLogged).await?
                }
                (_, A::AtAlterColumnType) => {
                    let changes = run.iter().filter_map(|command| match inner(&command.def) {
                        Some(NodeEnum::ColumnDef(column)) => Some((command.name.as_str(), &**column)),
                        _ => None,
                    });
                    Box::pin(self.change_types(relation.oid(), &Vec::from_iter(changes), reach)).await?;
                }
                (Relation::View(view), _) => self.alter_view(view.oid, run[0]).await?,
                (Relation::Index(_, index), _) => Box::pin(self.alter_index(*index, run[0])).await?,
                _ => Box::pin(self.alter_table(&self.table(relation.oid())?, run[0], reach)).await?,
            }
        }
        Ok(())
    }

    async fn alter_table(&mut self, table: &Arc<Table>, command: &ast::AlterTableCmd, reach: Reach) -> SqlResult<()> {
        let (oid, name, kind) = (table.oid, command.name.as_str(), command.subtype());
        match (kind, inner(&command.def)) {
            (A::AtAddColumn, Some(NodeEnum::ColumnDef(column))) => {
                Box::pin(self.add_column(oid, column, command.missing_ok, reach)).await
            }
            (A::AtDropColumn, _) => match user_slot(table, name, "drop") {
                Ok(slot) => Box::pin(self.drop_column(oid, slot, reach)).await,
                Err(error) => self.skip_or_fail(command.missing_ok && error.state == SqlState::UNDEFINED_COLUMN, error),
            },
            (A::AtAddConstraint, Some(NodeEnum::Constraint(constraint))) => {
                self.add_constraint(oid, constraint, reach.recurses).await
            }
            (A::AtDropConstraint, _) => match super::constraint::find_constraint(table, name) {
                Ok(_) => Box::pin(self.drop_constraint(oid, name, reach)).await,
                Err(error) => self.skip_or_fail(command.missing_ok, error),
            },
            (A::AtAlterConstraint, Some(NodeEnum::AtalterConstraint(change))) => {
                Box::pin(self.alter_constraint(oid, change, reach.recurses)).await
            }
            (A::AtValidateConstraint, _) => Box::pin(self.validate_constraint(oid, name, reach.recurses)).await,
            (A::AtSetNotNull, _) => self.add_constraint(oid, &implied(name), reach.recurses).await,
            (A::AtDropNotNull, _) => Box::pin(self.drop_not_null(table, name, reach)).await,
            (
                A::AtColumnDefault
                | A::AtSetExpression
                | A::AtDropExpression
                | A::AtAddIdentity
                | A::AtSetIdentity
                | A::AtDropIdentity,
                _,
            )
            | (A::AtSetStatistics | A::AtSetOptions | A::AtResetOptions | A::AtSetStorage | A::AtSetCompression, _) => {
                refuse([(name.is_empty(), "naming a table's column by its number")])?;
                Box::pin(self.alter_column(oid, command, reach.recurses)).await
            }
            (A::AtSetRelOptions | A::AtResetRelOptions, Some(NodeEnum::List(list))) => {
                Box::pin(self.change_parameters(oid, &list.items, kind == A::AtResetRelOptions)).await
            }
            (A::AtAddInherit | A::AtDropInherit, Some(NodeEnum::RangeVar(parent))) => {
                self.change_parent(table, parent, kind == A::AtAddInherit).await
            }
            (A::AtAttachPartition, Some(NodeEnum::PartitionCmd(partition))) => {
                Box::pin(self.attach(table, partition)).await
            }
            (A::AtDetachPartition, Some(NodeEnum::PartitionCmd(partition))) => {
                Box::pin(self.detach(table, partition)).await
            }
            (A::AtDetachPartitionFinalize, _) => {
                fail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "there's no pending concurrent detach")
            }
            (A::AtAddOf, Some(NodeEnum::TypeName(ty))) => self.set_type_of(table, Some(ty)),
            (A::AtDropOf, _) => self.set_type_of(table, None),
            (A::AtEnableRowSecurity | A::AtDisableRowSecurity, _) => {
                self.edit_table(oid, |table| table.has_row_security = kind == A::AtEnableRowSecurity)
            }
            (A::AtForceRowSecurity | A::AtNoForceRowSecurity, _) => {
                self.edit_table(oid, |table| table.forces_row_security = kind == A::AtForceRowSecurity)
            }
            (A::AtEnableTrig | A::AtEnableTrigAll | A::AtEnableTrigUser, _) => {
                self.enable_triggers(table, command, 'O', reach).await
            }
            (A::AtDisableTrig | A::AtDisableTrigAll | A::AtDisableTrigUser, _) => {
                self.enable_triggers(table, command, 'D', reach).await
            }
            (A::AtEnableAlwaysTrig, _) => self.enable_triggers(table, command, 'A', reach).await,
            (A::AtEnableReplicaTrig, _) => self.enable_triggers(table, command, 'R', reach).await,
            (A::AtClusterOn, _) => self.mark_clustered(oid, Some(self.index_named(table, name)?)),
            (A::AtDropCluster, _) => self.mark_clustered(oid, None),
            (A::AtReplicaIdentity, Some(NodeEnum::ReplicaIdentityStmt(identity))) => {
                self.set_replica_identity(table, identity)
            }
            (A::AtSetAccessMethod, _) => super::check_storage_clauses("", name),
            // No table has OIDs.
            (A::AtDropOids, _) => Ok(()),
            _ => Err(SqlError::unsupported("this form of ALTER TABLE")),
        }
    }

    async fn alter_view(&mut self, oid: Oid, command: &ast::AlterTableCmd) -> SqlResult<()> {
        let relation = required(&self.catalog().relation(oid))?.clone();
        let Relation::View(view) = &relation else { return Err(wrong_kind(&relation, "view")) };
        let mut view = Arc::unwrap_or_clone(view.clone());
        if command.subtype() == A::AtColumnDefault {
            let slot = *required(&self.locate_part(ObjectType::ObjectColumn, &relation, &command.name)?.slot)?;
            self.set_default(&mut view.columns[slot], command.def.as_deref()).await?;
        } else {
            Parameters::change(
                &mut view.options,
                items(required(&command.def)?),
                Holder::View,
                command.subtype() == A::AtResetRelOptions,
            )?;
            self.check_view_options(&view)?;
        }
        self.editor.put(view);
        Ok(())
    }

    async fn alter_index(&mut self, oid: Oid, command: &ast::AlterTableCmd) -> SqlResult<()> {
        let (old, mut table) = (self.table(oid)?, self.table_copy(oid)?);
        let list = match inner(&command.def) {
            Some(NodeEnum::PartitionCmd(partition)) => {
                return self.attach_index(&old, oid, required(&partition.name)?).await;
            }
            Some(NodeEnum::List(list)) => &list.items,
            _ => return Err(SqlError::unsupported("a statistics target for an index")),
        };
        let Some(index) = table.index_mut(oid) else { return Ok(()) };
        let (is_primary, shards) = (index.is_primary, shard_count(&index.options));
        let parameters =
            Parameters::change(&mut index.options, list, Holder::Index, command.subtype() == A::AtResetRelOptions)?;
        refuse([(parameters.interleaves(), "interleaving an index that exists")])?;
        let is_resharded = shard_count(&index.options) != shards;
        let placement = if is_resharded && index.placement.levels.is_empty() {
            Placement::root(self.new_id().await?)
        } else {
            index.placement.clone()
        };
        if is_primary && is_resharded {
            self.editor.put(table);
            return self.move_family(old.oid, placement).await;
        }
        index.placement = placement;
        self.redefine(table, Vec::new()).await
    }

    /// With `ALL`, the table's foreign keys are switched too.
    async fn enable_triggers(
        &mut self,
        table: &Arc<Table>,
        command: &ast::AlterTableCmd,
        state: char,
        reach: Reach,
    ) -> SqlResult<()> {
        let is_all = matches!(command.subtype(), A::AtEnableTrigAll | A::AtDisableTrigAll);
        if is_all && !self.is_superuser() && !(table.foreign_keys.is_empty() && table.referenced_by.is_empty()) {
            fail!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied: the foreign keys of \"{}\" are system triggers",
                table.name
            );
        } else if !command.name.is_empty() {
            self.locate_part(ObjectType::ObjectTrigger, &Relation::Table(table.clone()), &command.name)?;
        }
        let named = table.triggers.iter().filter(|trigger| command.name.is_empty() || trigger.name == command.name);
        let triggers: Vec<Oid> = named.flat_map(|trigger| self.with_copies(trigger.oid)).collect();
        for member in self.lock_family(table, reach.recurses && table.partition_key().is_some()).await? {
            self.edit_table(member.oid, |member| {
                member
                    .triggers
                    .iter_mut()
                    .filter(|own| triggers.contains(&own.oid))
                    .for_each(|own| own.enabled = state);
                member.skips_foreign_keys = if is_all { state == 'D' } else { member.skips_foreign_keys };
            })?;
        }
        Ok(())
    }

    async fn set_logged(&mut self, oid: Oid, is_logged: bool) -> SqlResult<()> {
        let new = if is_logged { Persistence::Permanent } else { Persistence::Unlogged };
        for oid in [oid].into_iter().chain(self.owned_sequences(oid)) {
            let mut object = self.object(oid)?;
            let persistence = match &mut object {
                Object::Table(table) => {
                    let other = |oid: Oid| {
                        self.catalog().table(oid).filter(|_| oid != table.oid).map(|other| other.persistence)
                    };
                    table
                        .foreign_keys
                        .iter()
                        .filter_map(|key| other(key.referenced_table))
                        .try_for_each(|parent| check_persistence(new, parent))?;
                    table
                        .referenced_by
                        .iter()
                        .filter_map(|&child| other(child))
                        .try_for_each(|child| check_persistence(child, new))?;
                    &mut Arc::make_mut(table).persistence
                }
                Object::Sequence(sequence) => &mut Arc::make_mut(sequence).persistence,
                _ => continue,
            };
            if std::mem::replace(persistence, new).is_temporary() {
                fail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot change logged status of \"{}\" because it is temporary",
                    object.name()
                );
            }
            self.editor.put(object);
        }
        Ok(())
    }

    fn set_replica_identity(&mut self, table: &Table, identity: &ast::ReplicaIdentityStmt) -> SqlResult<()> {
        let oid = (!identity.name.is_empty()).then(|| self.index_named(table, &identity.name)).transpose()?;
        if let Some(index) = oid.and_then(|oid| table.index(oid)) {
            let is_derived = index.own_slots().any(|slot| table.columns[slot].derivation.is_some());
            refuse([(
                is_derived || index.needs_conflict_check(),
                "a partial, expression or deferrable index as replica identity",
            )])?;
            if !index.is_unique || index.declared_key().iter().any(|key| !table.columns[key.slot].not_null) {
                fail!(
                    WRONG_OBJECT_TYPE,
                    "index \"{}\" cannot be used as replica identity because it is not unique or has a nullable column",
                    index.name
                );
            }
        }
        self.edit_table(table.oid, |table| {
            table.replica_identity = identity.identity_type.chars().next().unwrap_or('d');
            table.all_indexes_mut().for_each(|index| index.is_replica_identity = Some(index.oid) == oid);
        })
    }
}
