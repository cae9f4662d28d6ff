//! The commands of `ALTER TABLE`.

use weft_catalog::{ColumnDefault, Identity, Relation};
use weft_parser::ast::{self, AlterTableType, DropBehavior, ObjectType};
use weft_parser::{Clause, InterleaveClause, NodeEnum, OptionList, OptionValue};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::constraint::{drop_not_null, find_constraint};
use crate::ddl::{Ddl, column_slot, kind_name, nodes, required, wrong_kind};
use crate::options::{self, Parameters};

/// The commands that mean nothing for a view, an index or a sequence.
const TABLE_COMMANDS: [AlterTableType; 7] = [
    AlterTableType::AtAddColumn,
    AlterTableType::AtDropColumn,
    AlterTableType::AtAlterColumnType,
    AlterTableType::AtSetNotNull,
    AlterTableType::AtDropNotNull,
    AlterTableType::AtAddConstraint,
    AlterTableType::AtDropConstraint,
];

impl Ddl<'_> {
    /// The relation that an `ALTER` names, or `None` if it is missing and may be. `ALTER TABLE` takes any kind.
    pub fn altered_relation(
        &mut self,
        name: &ast::RangeVar,
        kind: ObjectType,
        may_be_missing: bool,
    ) -> SqlResult<Option<Relation>> {
        match self.resolve_if_exists(name, may_be_missing)? {
            Some(relation) if kind != ObjectType::ObjectTable && relation.kind() != kind_name(kind) => {
                Err(wrong_kind(&relation, kind_name(kind)))
            }
            found => Ok(found),
        }
    }

    pub async fn alter_relation(&mut self, alter: &ast::AlterTableStmt, clause: Option<&Clause>) -> SqlResult<()> {
        let found = self.altered_relation(required(&alter.relation)?, alter.objtype(), alter.missing_ok)?;
        let Some(relation) = found else { return Ok(()) };
        match clause {
            Some(Clause::SplitAt(rows)) => return self.split_at(&relation, rows).await,
            Some(Clause::Scatter) => return self.scatter(&relation).await,
            _ => self.lock_relation(&relation, Recall::Everyone).await?,
        }
        match (clause, &relation) {
            (Some(Clause::Interleave(clause)), Relation::Table(table)) => {
                return self.set_interleave(table.oid, clause).await;
            }
            (Some(_), Relation::Table(table)) if table.column("interleave").is_none() => {
                return self.drop_interleave(table.oid).await;
            }
            (Some(_), Relation::Table(_)) | (None, _) => {}
            (Some(_), _) => return Err(wrong_kind(&relation, "table")),
        }
        // As in PostgreSQL, what is dropped goes first and constraints are added last.
        let mut commands = Vec::from_iter(nodes!(alter.cmds, AlterTableCmd));
        commands.sort_by_key(|command| match command.subtype() {
            AlterTableType::AtDropColumn | AlterTableType::AtDropConstraint | AlterTableType::AtDropNotNull => 0,
            AlterTableType::AtColumnDefault if command.def.is_none() => 0,
            AlterTableType::AtAlterColumnType => 1,
            AlterTableType::AtAddColumn => 2,
            _ => 3,
        });
        let retypes = |command: &ast::AlterTableCmd| command.subtype() == AlterTableType::AtAlterColumnType;
        for run in commands.chunk_by(|a, b| retypes(a) && retypes(b)) {
            match (&relation, run[0].subtype()) {
                (_, AlterTableType::AtChangeOwner) => self.check_role(required(&run[0].newowner)?)?,
                (Relation::Table(table), AlterTableType::AtAlterColumnType) => {
                    let changes = run.iter().filter_map(|command| match &command.def.as_ref()?.node {
                        Some(NodeEnum::ColumnDef(column)) => Some((command.name.as_str(), &**column)),
                        _ => None,
                    });
                    self.change_types(table.oid, &Vec::from_iter(changes)).await?;
                }
                (Relation::Table(table), _) => self.alter_table(table.oid, run[0]).await?,
                (_, kind) if TABLE_COMMANDS.contains(&kind) => return Err(wrong_kind(&relation, "table")),
                _ => return Err(SqlError::unsupported(format_args!("this change to {}", self.describe(&relation)))),
            }
        }
        Ok(())
    }

    async fn alter_table(&mut self, oid: Oid, command: &ast::AlterTableCmd) -> SqlResult<()> {
        let (table, cascades) = (self.table(oid)?, command.behavior() == DropBehavior::DropCascade);
        match (command.subtype(), command.def.as_ref().and_then(|definition| definition.node.as_ref())) {
            (AlterTableType::AtAddColumn, Some(NodeEnum::ColumnDef(column))) => {
                self.add_column(oid, column, command.missing_ok).await
            }
            (AlterTableType::AtDropColumn, _) => match column_slot(&table, &command.name) {
                Ok(slot) => self.drop_column(oid, slot, cascades).await,
                Err(error) => self.skip_or_fail(command.missing_ok, error),
            },
            (AlterTableType::AtAddConstraint, Some(NodeEnum::Constraint(constraint))) => {
                self.add_constraint(oid, constraint).await
            }
            (AlterTableType::AtDropConstraint, _) => match find_constraint(&table, &command.name) {
                Ok(constraint) => self.drop_constraint(oid, constraint, cascades).await,
                Err(error) => self.skip_or_fail(command.missing_ok, error),
            },
            (AlterTableType::AtValidateConstraint, _) => self.validate_constraint(oid, &command.name).await,
            (AlterTableType::AtSetRelOptions, Some(NodeEnum::List(list))) => {
                self.set_parameters(oid, &list.items).await
            }
            (AlterTableType::AtResetRelOptions, Some(NodeEnum::List(list))) => {
                self.reset_parameters(oid, &list.items).await
            }
            // Every table is logged, and none has OIDs.
            (AlterTableType::AtSetLogged | AlterTableType::AtDropOids, _) => Ok(()),
            (AlterTableType::AtColumnDefault | AlterTableType::AtSetNotNull | AlterTableType::AtDropNotNull, _) => {
                self.alter_column(oid, column_slot(&table, &command.name)?, command).await
            }
            (
                AlterTableType::AtAddIdentity | AlterTableType::AtSetIdentity | AlterTableType::AtDropIdentity,
                definition,
            ) => self.alter_identity(oid, column_slot(&table, &command.name)?, definition, command.missing_ok).await,
            _ => Err(SqlError::unsupported("this form of ALTER TABLE")),
        }
    }

    async fn alter_column(&mut self, oid: Oid, slot: usize, command: &ast::AlterTableCmd) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        let column = &mut table.columns[slot];
        match (command.subtype(), &command.def) {
            (AlterTableType::AtSetNotNull, _) => column.not_null = true,
            (AlterTableType::AtDropNotNull, _) => drop_not_null(&mut table, slot)?,
            _ if column.identity.is_some() => {
                let (name, relation) = (&column.name, &table.name);
                return Err(sql_error!(
                    SYNTAX_ERROR,
                    "column \"{name}\" of relation \"{relation}\" is an identity column"
                ));
            }
            (_, Some(default)) => column.default = Some(self.bind_default(column, default).await?),
            (_, None) => column.default = None,
        }
        self.redefine(table, Vec::new()).await
    }

    /// Adds an identity given its constraint, changes one given options, or else drops one.
    async fn alter_identity(
        &mut self,
        oid: Oid,
        slot: usize,
        definition: Option<&NodeEnum>,
        may_be_missing: bool,
    ) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        let column = &mut table.columns[slot];
        let subject = format!("column \"{}\" of relation \"{}\"", column.name, table.name);
        let refusal = |reason: &str| sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} {reason}");
        let sequence = match (column.identity, &column.default) {
            (Some(_), Some(ColumnDefault::Sequence(sequence))) => Some(*sequence),
            _ => None,
        };
        match (definition, sequence) {
            (Some(NodeEnum::Constraint(_)), Some(_)) => return Err(refusal("is already an identity column")),
            (Some(NodeEnum::Constraint(_)), None) if !column.not_null => {
                return Err(refusal("must be declared NOT NULL before identity can be added"));
            }
            (Some(NodeEnum::Constraint(_)), None) if column.default.is_some() => {
                return Err(refusal("already has a default value"));
            }
            (Some(NodeEnum::Constraint(identity)), None) => self.add_identity(&mut table, slot, identity).await?,
            (_, None) => return self.skip_or_fail(may_be_missing, refusal("is not an identity column")),
            (Some(NodeEnum::List(list)), Some(sequence)) => {
                let mut options = list.items.distinct_options()?;
                for generated in options.extract_if(.., |option| option.defname == "generated") {
                    let is_always = generated.text()? == b'a'.to_string();
                    column.identity = Some(if is_always { Identity::Always } else { Identity::ByDefault });
                }
                self.change_sequence(sequence, &options).await?;
            }
            (_, Some(sequence)) => {
                (column.identity, column.default) = (None, None);
                self.editor.put(table);
                return self.drop_relations(Vec::from_iter(self.catalog().relation(sequence)), false).await;
            }
        }
        self.editor.put(table);
        Ok(())
    }

    /// If the table is interleaved: the clause for its parent with NO ACTION, and whether it is enforced now.
    fn current_interleave(&self, oid: Oid) -> SqlResult<Option<(InterleaveClause, bool)>> {
        let Some(interleave) = self.table(oid)?.interleave else { return Ok(None) };
        let parent = self.qualified_name(&Relation::Table(self.table(interleave.parent)?));
        Ok(Some((
            InterleaveClause { parent, rule: Some(weft_parser::ParentRule::NoAction) },
            interleave.on_delete.is_some(),
        )))
    }

    async fn set_parameters(&mut self, oid: Oid, list: &[ast::Node]) -> SqlResult<()> {
        let (parameters, mut table) = (Parameters::new(list, true)?, self.table_copy(oid)?);
        table.options.retain(|(name, _)| parameters.tuning.iter().all(|(set, _)| set != name));
        table.options.extend(parameters.tuning.iter().cloned());
        self.editor.put(table);
        let interleave = match (self.current_interleave(oid)?, parameters.rule) {
            (Some((current, true)), Some(rule)) if !parameters.names_parent() => {
                Some(InterleaveClause { rule: Some(rule), ..current })
            }
            _ => self.requested_interleave(None, &parameters)?,
        };
        match interleave {
            Some(clause) => self.set_interleave(oid, &clause).await,
            None => Ok(()),
        }
    }

    async fn reset_parameters(&mut self, oid: Oid, list: &[ast::Node]) -> SqlResult<()> {
        if list.options().any(|option| option.value().is_some()) {
            return Err(sql_error!(SYNTAX_ERROR, "RESET must not include values for parameters"));
        }
        let is_reset = |name: &str| list.options().any(|option| options::full_name(option) == name);
        let mut table = self.table_copy(oid)?;
        table.options.retain(|(name, _)| !is_reset(name));
        self.editor.put(table);
        match self.current_interleave(oid)? {
            Some((_, is_enforced)) if is_reset(if is_enforced { options::IN_PARENT } else { options::IN }) => {
                self.drop_interleave(oid).await
            }
            Some((no_action, true)) if is_reset(options::ON_DELETE) => self.set_interleave(oid, &no_action).await,
            _ => Ok(()),
        }
    }
}
