//! Defaults, generation expressions and identities, and the rest of `ALTER COLUMN`.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Column, ColumnDefault, Derivation, Generated, Identity, StoredSql, Table};
use weft_exec::{Expression, ExpressionKind};
use weft_functions::Volatility;
use weft_parser::ast::{self, AlterTableType, ConstrType};
use weft_parser::{NodeEnum, OptionList, OptionValue, name_parts};
use weft_types::{Oid, SqlError, SqlResult, SqlState, Type, sql_error};

use super::column::user_slot;
use super::storage::Fill;
use crate::ddl::{Ddl, column_slot, fail, inner, items, required};
use crate::options::{Holder, Parameters};

const STATISTICS_TARGET_MAX: i32 = 10_000;

pub(super) fn storage(ty: Type, name: &str) -> SqlResult<Option<char>> {
    let letter = match name.to_ascii_lowercase().as_str() {
        "default" => return Ok(None),
        "plain" => 'p',
        "external" => 'e',
        "extended" => 'x',
        "main" => 'm',
        _ => fail!(INVALID_PARAMETER_VALUE, "invalid storage type \"{name}\""),
    };
    if letter != 'p' && ty.length() != -1 {
        fail!(FEATURE_NOT_SUPPORTED, "column data type {ty} can only have storage PLAIN");
    }
    Ok(Some(letter))
}

pub(super) fn compression(ty: Type, name: &str) -> SqlResult<Option<char>> {
    match name {
        "default" => Ok(None),
        _ if ty.length() != -1 => fail!(FEATURE_NOT_SUPPORTED, "column data type {ty} does not support compression"),
        "pglz" | "lz4" => Ok(name.chars().next()),
        _ => fail!(INVALID_PARAMETER_VALUE, "invalid compression method \"{name}\""),
    }
}

fn refusal(state: SqlState, table: &Table, slot: usize, reason: &str) -> SqlError {
    SqlError::new(state, format!("column \"{}\" of relation \"{}\" {reason}", table.columns[slot].name, table.name))
}

/// The binder does not know the column's name.
fn naming_column(mut error: SqlError, column: &Column) -> SqlError {
    error.message = error.message.replacen("column is of", &format!("column \"{}\" is of", column.name), 1);
    error
}

impl Ddl<'_> {
    /// Binds a stored expression over the table's rows, for the column in `slot`.
    pub fn bind_stored(&self, sql: &StoredSql, table: &Arc<Table>, slot: usize) -> SqlResult<Expression> {
        let Column { ty, typmod, .. } = table.columns[slot];
        self.bind(&weft_parser::parse_expression(&sql.text)?, ExpressionKind::Using, Some(table), (ty, typmod))
    }

    /// With no expression, or a plain NULL, the column has no default.
    pub async fn set_default(&self, column: &mut Column, node: Option<&ast::Node>) -> SqlResult<()> {
        let is_null = |node: &&ast::Node| matches!(&node.node, Some(NodeEnum::AConst(constant)) if constant.isnull);
        let Some(node) = node.filter(|node| !is_null(node) || column.ty.is_domain()) else {
            (column.default, column.default_oid) = (None, 0);
            return Ok(());
        };
        let target = (column.ty, column.typmod);
        let bound =
            self.bind(node, ExpressionKind::Default, None, target).map_err(|error| naming_column(error, column))?;
        column.default = Some(match (&node.node, bound.relations()) {
            (Some(NodeEnum::FuncCall(call)), &[sequence])
                if name_parts(&call.funcname).last() == Some(&"nextval")
                    && self.catalog().sequence(sequence).is_some() =>
            {
                ColumnDefault::Sequence(sequence)
            }
            _ => {
                ColumnDefault::Expression(self.stored_expression(node, ExpressionKind::Default, None, Some(target))?)
            }
        });
        column.default_oid = self.new_id().await?;
        Ok(())
    }

    fn generation(
        &self,
        table: &Arc<Table>,
        slot: usize,
        node: &ast::Node,
        generated: &[usize],
    ) -> SqlResult<Derivation> {
        let column = &table.columns[slot];
        let target = (column.ty, column.typmod);
        let bound = self
            .bind(node, ExpressionKind::Generated, Some(table), target)
            .map_err(|error| naming_column(error, column))?;
        let slots = bound.columns().iter().copied().unique().collect_vec();
        if let Some(&used) =
            slots.iter().find(|&&used| generated.contains(&used) || table.columns[used].generated.is_some())
        {
            let name = &table.columns[used].name;
            return Err(sql_error!(
                INVALID_OBJECT_DEFINITION,
                "cannot use generated column \"{name}\" in column generation expression"
            )
            .detail("A generated column cannot reference another generated column."));
        } else if bound.volatility() != Volatility::Immutable {
            fail!(INVALID_OBJECT_DEFINITION, "generation expression is not immutable");
        }
        Ok(Derivation {
            expression: self.stored_expression(node, ExpressionKind::Generated, Some(table), Some(target))?,
            slots,
        })
    }

    /// Adds the `DEFAULT` and `GENERATED` clauses of columns that have no values yet.
    pub async fn add_expressions(&mut self, oid: Oid, clauses: &[ast::Constraint]) -> SqlResult<()> {
        if clauses.is_empty() {
            return Ok(());
        }
        let (old, mut table) = (self.table(oid)?, self.table_copy(oid)?);
        let slot_of = |clause: &ast::Constraint| column_slot(&old, &name_parts(&clause.keys).concat());
        let generated: Vec<_> = clauses
            .iter()
            .filter(|clause| clause.contype() == ConstrType::ConstrGenerated)
            .map(slot_of)
            .try_collect()?;
        for clause in clauses {
            let (slot, node) = (slot_of(clause)?, required(&clause.raw_expr)?);
            let column = &mut table.columns[slot];
            if !generated.contains(&slot) {
                self.set_default(column, Some(node)).await?;
                continue;
            }
            let is_virtual = clause.generated_kind != "s";
            if old.of_type.is_some() {
                fail!(FEATURE_NOT_SUPPORTED, "generated columns are not supported on typed tables");
            } else if is_virtual && self.catalog().is_type(column.ty.oid()) {
                fail!(
                    FEATURE_NOT_SUPPORTED,
                    "virtual generated column \"{}\" cannot have a user-defined type",
                    column.name
                );
            }
            let from = self.generation(&old, slot, node, &generated)?;
            if is_virtual && from.expression.uses.iter().any(|used| used.slot.is_none() && used.oid != oid) {
                fail!(FEATURE_NOT_SUPPORTED, "generation expression uses user-defined function or type");
            }
            (column.generated, column.default_oid) = (Some(Generated { from, is_virtual }), self.new_id().await?);
        }
        self.editor.put(table);
        Ok(())
    }

    pub async fn alter_column(&mut self, oid: Oid, command: &ast::AlterTableCmd, recurses: bool) -> SqlResult<()> {
        use AlterTableType as A;
        let (table, kind) = (self.table(oid)?, command.subtype());
        let slot = user_slot(&table, &command.name, "alter")?;
        if matches!(kind, A::AtAddIdentity | A::AtSetIdentity | A::AtDropIdentity) {
            return self.alter_identity(&table, slot, command, recurses).await;
        } else if kind == A::AtDropExpression && !recurses && !table.heirs.is_empty() {
            fail!(FEATURE_NOT_SUPPORTED, "ALTER TABLE / DROP EXPRESSION must be applied to child tables too");
        } else if kind == A::AtDropExpression && self.catalog().column_inheritance(&table, &command.name) > 0 {
            fail!(INVALID_TABLE_DEFINITION, "cannot drop generation expression from inherited column");
        }
        let recurses = recurses && !matches!(kind, A::AtSetOptions | A::AtResetOptions | A::AtSetCompression);
        for table in self.lock_family(&table, recurses).await? {
            self.alter_own_column(&table, column_slot(&table, &command.name)?, command).await?;
        }
        Ok(())
    }

    async fn alter_own_column(&mut self, old: &Arc<Table>, slot: usize, command: &ast::AlterTableCmd) -> SqlResult<()> {
        use AlterTableType as A;
        let (mut table, mut fills, node) = (self.table_copy(old.oid)?, Vec::new(), command.def.as_deref());
        let column = &mut table.columns[slot];
        let word = || Ok::<_, SqlError>(name_parts(items(required(&command.def)?)).concat());
        match (command.subtype(), &mut column.generated) {
            (A::AtColumnDefault, Some(_)) => {
                return Err(refusal(SqlState::SYNTAX_ERROR, old, slot, "is a generated column"));
            }
            (A::AtColumnDefault, _) if column.identity.is_some() => {
                return Err(refusal(SqlState::SYNTAX_ERROR, old, slot, "is an identity column"));
            }
            (A::AtColumnDefault, _) => self.set_default(column, node).await?,
            (A::AtSetExpression | A::AtDropExpression, None) => {
                let error = refusal(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, old, slot, "is not a generated column");
                return self.skip_or_fail(command.missing_ok, error);
            }
            (A::AtSetExpression, Some(generated)) => {
                self.check_row_type_is_not_stored(old)?;
                generated.from = self.generation(old, slot, required(&node)?, &[])?;
                fills.push(Fill { slot, value: self.bind_stored(&generated.from.expression, old, slot)? });
            }
            (A::AtDropExpression, Some(Generated { is_virtual: true, .. })) => {
                fail!(
                    FEATURE_NOT_SUPPORTED,
                    "ALTER TABLE / DROP EXPRESSION is not supported for virtual generated columns"
                )
            }
            (A::AtDropExpression, _) => (column.generated, column.default_oid) = (None, 0),
            (A::AtSetStatistics, _) => column.tuning.statistics = self.statistics_target(inner(&command.def))?,
            (A::AtSetStorage, _) => column.tuning.storage = storage(column.ty, &word()?)?,
            (A::AtSetCompression, _) => column.tuning.compression = compression(column.ty, &word()?)?,
            (kind, _) => {
                let list = items(required(&node)?);
                Parameters::change(&mut column.tuning.options, list, Holder::Column, kind == A::AtResetOptions)?;
            }
        }
        let is_rewritten = !fills.is_empty();
        self.redefine(table, fills).await?;
        if is_rewritten { self.revalidate_foreign_keys(old.oid, slot).await } else { Ok(()) }
    }

    fn statistics_target(&mut self, node: Option<&NodeEnum>) -> SqlResult<Option<i16>> {
        let target = if let Some(NodeEnum::Integer(target)) = node { target.ival } else { -1 };
        if target < -1 {
            fail!(INVALID_PARAMETER_VALUE, "statistics target {target} is too low");
        } else if target > STATISTICS_TARGET_MAX {
            self.warn(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("lowering statistics target to {STATISTICS_TARGET_MAX}"),
            );
        }
        Ok((target >= 0).then_some(target.min(STATISTICS_TARGET_MAX) as i16))
    }

    /// A partition's identity column is its partitioned table's, and draws on the same sequence.
    async fn alter_identity(
        &mut self,
        old: &Arc<Table>,
        slot: usize,
        command: &ast::AlterTableCmd,
        recurses: bool,
    ) -> SqlResult<()> {
        let is_partitioned = old.partition_key().is_some();
        if old.bound.is_some() || (is_partitioned && !recurses) {
            let what = if old.bound.is_some() { "a partition" } else { "only the partitioned table" };
            fail!(INVALID_TABLE_DEFINITION, "cannot change the identity of a column of {what}");
        }
        let (mut table, mut dropped) = (Table::clone(old), None);
        let column = &mut table.columns[slot];
        let refusal = |reason: &str| refusal(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, old, slot, reason);
        let sequence = match (column.identity, &column.default) {
            (Some(_), Some(ColumnDefault::Sequence(sequence))) => Some(*sequence),
            _ => None,
        };
        match (inner(&command.def), sequence) {
            (Some(NodeEnum::Constraint(_)), Some(_)) => return Err(refusal("is already an identity column")),
            (Some(NodeEnum::Constraint(_)), None) if !column.not_null => {
                return Err(refusal("must be declared NOT NULL before identity can be added"));
            }
            (Some(NodeEnum::Constraint(_)), None) if column.default_oid != 0 => {
                return Err(refusal("already has a default value"));
            }
            (Some(NodeEnum::Constraint(identity)), None) => self.add_identity(&mut table, slot, identity).await?,
            (_, None) => return self.skip_or_fail(command.missing_ok, refusal("is not an identity column")),
            (Some(NodeEnum::List(list)), Some(sequence)) => {
                let mut options = list.items.distinct_options()?;
                for generated in options.extract_if(.., |option| option.defname == "generated") {
                    let is_always = generated.text()? == b'a'.to_string();
                    column.identity = Some(if is_always { Identity::Always } else { Identity::ByDefault });
                }
                self.change_sequence(sequence, &options).await?;
            }
            (_, Some(sequence)) => (column.identity, column.default, dropped) = (None, None, Some(sequence.into())),
        }
        let Column { name, identity, default, .. } = table.columns[slot].clone();
        for member in self.lock_family(old, is_partitioned).await? {
            let slot = column_slot(&member, &name)?;
            self.edit_table(member.oid, |member| {
                (member.columns[slot].identity, member.columns[slot].default) = (identity, default.clone())
            })?;
        }
        self.drop_objects(dropped.as_slice(), false).await
    }
}
