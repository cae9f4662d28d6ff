//! `CREATE TABLE`, from a list of columns or from a query.

use weft_catalog::{Table, txn_error};
use weft_parser::ast::{self, ConstrType, OnCommitAction};
use weft_parser::{Clause, NodeEnum, name_parts};
use weft_table::{WriteKind, Writer};
use weft_types::{Oid, SqlError, SqlResult, Value, sql_error};

use crate::column::{plain_column, push_column};
use crate::constraint::multiple_primary_keys;
use crate::ddl::{Ddl, refuse, required};
use crate::index::check_tablespace;
use crate::like::Additions;
use crate::options::Parameters;

const BATCH_ROWS: usize = 1024;

fn check_storage_clauses(on_commit: OnCommitAction, tablespace: &str, method: &str) -> SqlResult<()> {
    if on_commit != OnCommitAction::OncommitNoop {
        return Err(sql_error!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables"));
    } else if !matches!(method, "" | "heap") {
        return Err(sql_error!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist"));
    }
    check_tablespace(tablespace)
}

/// Whether a `UNIQUE` constraint only repeats another key of the same statement.
fn repeats(unique: &ast::Constraint, other: &ast::Constraint) -> bool {
    unique.contype() == ConstrType::ConstrUnique
        && matches!(other.contype(), ConstrType::ConstrPrimary | ConstrType::ConstrUnique)
        && unique.conname.is_empty()
        && (&unique.keys, &unique.including, unique.nulls_not_distinct, unique.deferrable)
            == (&other.keys, &other.including, other.nulls_not_distinct, other.deferrable)
}

impl Ddl<'_> {
    /// A table with no columns. Its key is a placeholder until [`Ddl::publish_table`].
    async fn new_table(&mut self, schema: Oid, name: &str, parameters: &Parameters) -> SqlResult<Table> {
        let oid = self.store.new_id().await?;
        self.empty_table = Some(oid);
        Ok(Table {
            oid,
            schema,
            name: name.into(),
            columns: Vec::new(),
            primary: self.new_index(Vec::new(), Vec::new()).await?,
            indexes: Vec::new(),
            checks: Vec::new(),
            foreign_keys: Vec::new(),
            referenced_by: Vec::new(),
            interleave: None,
            children: Vec::new(),
            options: parameters.tuning.clone(),
        })
    }

    async fn publish_table(&mut self, mut table: Table, primary_key: Option<&ast::Constraint>) -> SqlResult<()> {
        // A column's sequence may have been given the table's name.
        self.check_name_is_free(table.schema, &table.name)?;
        table.primary = match primary_key {
            Some(constraint) => self.primary_key(&mut table, constraint).await?,
            None => self.hidden_key(&mut table).await?,
        };
        table.primary.storage = self.new_storage().await?;
        self.editor.put(table);
        Ok(())
    }

    pub async fn create_table(&mut self, create: &ast::CreateStmt, clause: Option<&Clause>) -> SqlResult<()> {
        let name = required(&create.relation)?;
        let Some(schema) = self.claim_name(name, create.if_not_exists).await? else { return Ok(()) };
        refuse([
            (create.partspec.is_some() || create.partbound.is_some(), "partitioning"),
            (!create.inh_relations.is_empty(), "INHERITS"),
            (create.of_typename.is_some(), "a typed table"),
        ])?;
        check_storage_clauses(create.oncommit(), &create.tablespacename, &create.access_method)?;
        let parameters = Parameters::new(&create.options, true)?;
        let mut table = self.new_table(schema, &name.relname, &parameters).await?;
        let (oid, mut additions) = (table.oid, Additions::default());
        for element in &create.table_elts {
            match &element.node {
                Some(NodeEnum::ColumnDef(column)) => {
                    additions.constraints.extend(self.define_column(&mut table, column).await?.1)
                }
                Some(NodeEnum::Constraint(constraint)) => additions.constraints.push((**constraint).clone()),
                Some(NodeEnum::TableLikeClause(like)) => self.copy_like(&mut table, like, &mut additions).await?,
                _ => return Err(SqlError::unsupported("this element of a table")),
            }
        }
        let Additions { mut constraints, indexes } = additions;
        // Foreign keys come last, since they may refer to the table's own keys.
        constraints.sort_by_key(|constraint| match constraint.contype() {
            ConstrType::ConstrPrimary => 0,
            ConstrType::ConstrForeign => 2,
            _ => 1,
        });
        let keys =
            constraints.iter().take_while(|constraint| constraint.contype() == ConstrType::ConstrPrimary).count();
        if keys > 1 {
            return Err(multiple_primary_keys(&table).at(constraints[1].location));
        }
        self.publish_table(table, constraints[..keys].first()).await?;
        if let Some(interleave) = self.requested_interleave(clause, &parameters)? {
            self.set_interleave(oid, &interleave).await?;
        }
        for (position, constraint) in constraints.iter().enumerate().skip(keys) {
            if !constraints[..position].iter().any(|earlier| repeats(constraint, earlier)) {
                self.add_constraint(oid, constraint).await?;
            }
        }
        for index in &indexes {
            self.add_index(oid, index, None).await?;
        }
        Ok(())
    }

    pub async fn select_into(&mut self, select: &ast::SelectStmt) -> SqlResult<Option<u64>> {
        let query = Box::new(ast::SelectStmt { into_clause: None, ..select.clone() });
        let query = ast::Node { node: Some(NodeEnum::SelectStmt(query)) };
        self.create_from_query(required(&select.into_clause)?, &query, false).await
    }

    pub async fn create_table_as(&mut self, create: &ast::CreateTableAsStmt) -> SqlResult<Option<u64>> {
        self.create_from_query(required(&create.into)?, required(&create.query)?, create.if_not_exists).await
    }

    /// Gives the number of rows, if the query was run.
    async fn create_from_query(
        &mut self,
        into: &ast::IntoClause,
        query: &ast::Node,
        may_exist: bool,
    ) -> SqlResult<Option<u64>> {
        refuse([(!matches!(query.node, Some(NodeEnum::SelectStmt(_))), "CREATE TABLE AS EXECUTE")])?;
        let name = required(&into.rel)?;
        let Some(schema) = self.claim_name(name, may_exist).await? else { return Ok(None) };
        let plan = weft_exec::plan(query, &self.request())?;
        check_storage_clauses(into.on_commit(), &into.table_space_name, &into.access_method)?;
        let parameters = Parameters::new(&into.options, true)?;
        refuse([(
            parameters.names_parent() || parameters.rule.is_some(),
            "interleaving a table that is created from a query",
        )])?;
        let (columns, aliases) = (plan.columns().unwrap_or_default(), name_parts(&into.col_names));
        if aliases.len() > columns.len() {
            return Err(sql_error!(SYNTAX_ERROR, "too many column names were specified"));
        }
        let mut table = self.new_table(schema, &name.relname, &parameters).await?;
        for (position, column) in columns.iter().enumerate() {
            let name = aliases.get(position).copied().unwrap_or(&column.name);
            push_column(&mut table, plain_column(name, column.ty, column.typmod))?;
        }
        let oid = table.oid;
        self.publish_table(table, None).await?;
        if into.skip_data {
            return Ok(None);
        }

        self.statement.use_objects(plan.objects()).await.map_err(txn_error)?;
        let writer = Writer::new(self.catalog(), &self.table(oid)?, WriteKind::Insert, &self.request())?;
        let (mut write, mut cursor, mut count) =
            (writer.begin(self.statement, self.functions), plan.run(self.statement.clone(), Vec::new()), 0);
        while let Some(batch) = cursor.next(self.functions, BATCH_ROWS).await? {
            let mut rows: Vec<_> = batch.iter().map(|row| [row, &[Value::Null]].concat()).collect();
            write.insert(&mut rows).await?;
            count += rows.len() as u64;
        }
        write.finish().await.map(|()| Some(count))
    }
}
