//! `CREATE TABLE`.

use weft_catalog::{AclKind, Index, OnCommit, Persistence, Table};
use weft_parser::ast::{self, ConstrType, OnCommitAction};
use weft_parser::{Clause, NodeEnum};
use weft_types::{Oid, SqlError, SqlResult};

use super::key::multiple_primary_keys;
use crate::ddl::{Ddl, fail, required};
use crate::options::{Holder, Parameters, check_tablespace};

pub(crate) fn check_storage_clauses(tablespace: &str, method: &str) -> SqlResult<()> {
    if !matches!(method, "" | "heap") {
        fail!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist");
    }
    check_tablespace(tablespace)
}

pub(crate) fn with_on_commit(persistence: Persistence, action: OnCommitAction) -> SqlResult<Persistence> {
    Ok(match action {
        OnCommitAction::OncommitNoop | OnCommitAction::Undefined => persistence,
        _ if !persistence.is_temporary() => {
            fail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables")
        }
        OnCommitAction::OncommitPreserveRows => persistence,
        OnCommitAction::OncommitDeleteRows => Persistence::Temporary(OnCommit::DeleteRows),
        OnCommitAction::OncommitDrop => Persistence::Temporary(OnCommit::Drop),
    })
}

/// In a set operation, `INTO` stands in the first branch.
pub(crate) fn into_clause(select: &ast::SelectStmt) -> Option<&ast::IntoClause> {
    std::iter::successors(Some(select), |select| select.larg.as_deref())
        .find_map(|select| select.into_clause.as_deref())
}

/// Whether a `UNIQUE` constraint only repeats another key of the same statement.
fn repeats(unique: &ast::Constraint, other: &ast::Constraint) -> bool {
    let shape = |key: &ast::Constraint| {
        (
            key.keys.clone(),
            key.including.clone(),
            key.nulls_not_distinct,
            key.deferrable,
            key.initdeferred,
            key.without_overlaps,
        )
    };
    unique.contype() == ConstrType::ConstrUnique
        && matches!(other.contype(), ConstrType::ConstrPrimary | ConstrType::ConstrUnique)
        && shape(unique) == shape(other)
}

/// The order in which the parts of one statement are added, since each may need those before it.
pub(super) fn turn(constraint: &ast::Constraint) -> u8 {
    match constraint.contype() {
        ConstrType::ConstrGenerated | ConstrType::ConstrDefault => 0,
        ConstrType::ConstrCheck => 1,
        ConstrType::ConstrNotnull if !constraint.conname.is_empty() => 2,
        ConstrType::ConstrNotnull => 3,
        ConstrType::ConstrPrimary => 4,
        ConstrType::ConstrForeign => 6,
        _ => 5,
    }
}

impl Ddl<'_> {
    /// A table with no columns. Its key is a placeholder until [`Ddl::publish_table`].
    pub async fn new_table(&mut self, schema: Oid, name: &str, persistence: Persistence) -> SqlResult<Table> {
        let (oid, meta) = (self.new_id().await?, self.new_meta(AclKind::Table, schema));
        self.empty_table = Some(oid);
        let table = Table::new(oid, schema, name, meta, self.new_row_type().await?, Index::new(0, Vec::new()));
        Ok(Table { persistence, ..table })
    }

    /// Puts a new table in the catalog, keyed by a hidden column.
    pub async fn publish_table(&mut self, mut table: Table) -> SqlResult<()> {
        // A column's sequence may have been given the table's name.
        self.check_name_is_free(table.schema, &table.name)?;
        table.primary = self.hidden_key(&mut table).await?;
        table.primary.storage = self.new_storage().await?;
        super::storage::lay_out(&mut table)?;
        self.editor.put(table);
        Ok(())
    }

    pub async fn create_table(&mut self, create: &ast::CreateStmt, clause: Option<&Clause>) -> SqlResult<()> {
        let name = required(&create.relation)?;
        let Some((schema, persistence)) = self.claim_name(name, create.if_not_exists).await? else { return Ok(()) };
        check_storage_clauses(&create.tablespacename, &create.access_method)?;
        let parameters = Parameters::new(&create.options, Holder::Table)?;
        let mut table = self.new_table(schema, &name.relname, with_on_commit(persistence, create.oncommit())?).await?;
        table.options.clone_from(&parameters.kept);
        if let Some(ty) = &create.of_typename {
            self.take_columns_of_type(&mut table, ty)?;
        }
        let parents = self.take_parents_columns(&mut table, create).await?;
        let (oid, mut constraints, mut models) = (table.oid, Vec::new(), Vec::new());
        for element in &create.table_elts {
            match &element.node {
                Some(NodeEnum::ColumnDef(column)) => {
                    constraints.extend(self.declare_column(&mut table, column).await?.1)
                }
                Some(NodeEnum::Constraint(constraint)) => constraints.push((**constraint).clone()),
                Some(NodeEnum::TableLikeClause(like)) => models.extend(self.take_columns_like(&mut table, like).await?),
                _ => return Err(SqlError::unsupported("this element of a table")),
            }
        }
        let constraints = without_repeats(&table, constraints)?;
        self.publish_table(table).await?;
        let (expressions, constraints) =
            constraints.split_at(constraints.partition_point(|constraint| turn(constraint) == 0));
        self.add_expressions(oid, expressions).await?;
        for (model, includes) in &models {
            self.copy_expressions(model, oid, *includes).await?;
        }
        self.inherit_expressions(oid, &parents).await?;
        if let Some(spec) = &create.partspec {
            self.set_partition_key(oid, spec, !parameters.kept.is_empty()).await?;
        }
        let (own, rest) = constraints.split_at(constraints.partition_point(|constraint| turn(constraint) < 4));
        for constraint in own {
            self.add_constraint(oid, constraint, true).await?;
        }
        for parent in &parents {
            self.adopt(parent.oid, oid, create.partbound.as_ref()).await?;
        }
        let (keys, foreign_keys) = rest.split_at(rest.partition_point(|constraint| turn(constraint) < 6));
        for constraint in keys {
            self.add_constraint(oid, constraint, true).await?;
        }
        for (model, includes) in &models {
            self.copy_constraints(model, oid, *includes).await?;
        }
        self.interleave_as_requested(oid, clause, &parameters).await?;
        for constraint in foreign_keys {
            self.add_constraint(oid, constraint, true).await?;
        }
        Ok(())
    }
}

/// In their turns. Of two equal keys the first stays, with the other's name if it has none.
fn without_repeats(table: &Table, mut constraints: Vec<ast::Constraint>) -> SqlResult<Vec<ast::Constraint>> {
    constraints.sort_by_key(turn);
    if let Some(second) =
        constraints.iter().filter(|constraint| constraint.contype() == ConstrType::ConstrPrimary).nth(1)
    {
        return Err(multiple_primary_keys(table).at(second.location));
    }
    let mut kept: Vec<ast::Constraint> = Vec::new();
    for constraint in constraints {
        match kept.iter_mut().find(|earlier| repeats(&constraint, earlier)) {
            Some(earlier) if earlier.conname.is_empty() => earlier.conname = constraint.conname,
            Some(_) => {}
            None => kept.push(constraint),
        }
    }
    Ok(kept)
}
