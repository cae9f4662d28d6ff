//! Defines indexes: those that `CREATE INDEX` names, and those behind constraints.

use weft_catalog::{Column, ColumnState, Derivation, Index, KeyColumn, Placement, Relation, Table};
use weft_exec::ExpressionKind;
use weft_functions::Volatility;
use weft_kv::StorageId;
use weft_parser::ast::{self, SortByDir, SortByNulls};
use weft_parser::{Clause, NodeEnum, name_parts};
use weft_txn::Recall;
use weft_types::{Category, NO_TYPMOD, Oid, SqlError, SqlResult, Type, sql_error};

use crate::column::{check_collation, plain_column, push_slot};
use crate::ddl::{Ddl, nodes, refuse, required};
use crate::options::Parameters;

const INDEX_COLUMNS_MAX: usize = 32;

pub(crate) fn check_key_type(ty: Type) -> SqlResult<()> {
    if ty.is_ordered() {
        return Ok(());
    }
    Err(sql_error!(UNDEFINED_OBJECT, "data type {ty} has no default operator class for access method \"btree\""))
}

pub(crate) fn check_tablespace(name: &str) -> SqlResult<()> {
    match name {
        "" | "pg_default" => Ok(()),
        _ => Err(sql_error!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist")),
    }
}

/// The items of a list of names or index elements.
pub(crate) fn elements(list: &[ast::Node]) -> Vec<ast::IndexElem> {
    let element = |node: &ast::Node| {
        let mut element = match &node.node {
            Some(NodeEnum::IndexElem(element)) => (**element).clone(),
            _ => ast::IndexElem { name: name_parts(std::slice::from_ref(node)).concat(), ..Default::default() },
        };
        // `((a))` is the column itself.
        if let Some(NodeEnum::ColumnRef(column)) = element.expr.as_ref().and_then(|expression| expression.node.as_ref())
            && let [name] = name_parts(&column.fields)[..]
        {
            (element.name, element.expr) = (name.into(), None);
        }
        element
    };
    list.iter().map(element).collect()
}

pub(crate) fn key_column(table: &Table, slot: usize, element: &ast::IndexElem) -> SqlResult<KeyColumn> {
    let column = &table.columns[slot];
    check_collation(&element.collation, column.ty)?;
    check_operator_class(element, column.ty)?;
    let descending = element.ordering() == SortByDir::SortbyDesc;
    let nulls_first = match element.nulls_ordering() {
        SortByNulls::SortbyNullsFirst => true,
        SortByNulls::SortbyNullsLast => false,
        _ => descending,
    };
    Ok(KeyColumn { slot, ty: column.ty, descending, nulls_first })
}

/// Text is ordered by its bytes already, so the pattern classes are the default ones.
fn check_operator_class(element: &ast::IndexElem, ty: Type) -> SqlResult<()> {
    let Some(&class) = name_parts(&element.opclass).last() else { return Ok(()) };
    let family = class.strip_suffix("_pattern_ops").or(class.strip_suffix("_ops")).and_then(Type::from_name);
    let is_string = |ty: Type| ty.category() == Category::String;
    match family {
        _ if !element.opclassopts.is_empty() => Err(SqlError::unsupported("a parameter of an operator class")),
        Some(family) if family == ty || (is_string(family) && is_string(ty)) => Ok(()),
        Some(_) => Err(sql_error!(DATATYPE_MISMATCH, "operator class \"{class}\" does not accept data type {ty}")),
        None => {
            Err(sql_error!(UNDEFINED_OBJECT, "operator class \"{class}\" does not exist for access method \"btree\""))
        }
    }
}

impl Ddl<'_> {
    /// An unnamed index in a family of its own. It gets its storage and the rest of its key when it joins a table.
    pub async fn new_index(&self, key: Vec<KeyColumn>, include: Vec<usize>) -> SqlResult<Index> {
        if key.len() + include.len() > INDEX_COLUMNS_MAX {
            return Err(sql_error!(TOO_MANY_COLUMNS, "cannot use more than {INDEX_COLUMNS_MAX} columns in an index"));
        }
        key.iter().try_for_each(|column| check_key_type(column.ty))?;
        let oid = self.store.new_id().await?;
        Ok(Index {
            oid,
            name: String::new(),
            storage: StorageId(0),
            placement: Placement::root(oid),
            declared: key.len(),
            key,
            include,
            predicate: None,
            is_unique: false,
            nulls_not_distinct: false,
            is_primary: false,
            is_constraint: false,
            interleaved_in: None,
            options: Vec::new(),
        })
    }

    pub async fn create_index(&mut self, create: &ast::IndexStmt, clause: Option<&Clause>) -> SqlResult<()> {
        let oid = match self.resolve(required(&create.relation)?)? {
            Relation::Table(table) => table.oid,
            other => return Err(sql_error!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", other.name())),
        };
        self.lock(oid, Recall::Writers).await?;
        self.add_index(oid, create, clause).await
    }

    pub async fn add_index(&mut self, oid: Oid, create: &ast::IndexStmt, clause: Option<&Clause>) -> SqlResult<()> {
        let (unchanged, mut table) = (self.table(oid)?, self.table_copy(oid)?);
        check_method(create)?;
        check_tablespace(&create.table_space)?;

        let parameters = Parameters::new(&create.options, false)?;
        let named = |element: &ast::IndexElem| {
            let missing = || sql_error!(UNDEFINED_COLUMN, "column \"{}\" does not exist", element.name);
            unchanged.column(&element.name).map(|(slot, _)| slot).ok_or_else(missing)
        };
        let mut key = Vec::new();
        for element in elements(&create.index_params) {
            let slot = match &element.expr {
                Some(expression) => self.derive(&mut table, expression, false)?,
                None => named(&element)?,
            };
            key.push(key_column(&table, slot, &element)?);
        }
        check_included(&create.index_including_params)?;
        let include = elements(&create.index_including_params).iter().map(named).collect::<SqlResult<_>>()?;
        let mut index = self.new_index(key, include).await?;
        index.predicate = create.where_clause.as_ref().map(|node| self.derive(&mut table, node, true)).transpose()?;
        index.name = match create.idxname.as_str() {
            "" => self.choose_name(&table, &Vec::from_iter(index.stored_slots()), "idx"),
            name => name.into(),
        };
        if let Err(error) = self.check_name_is_free(table.schema, &index.name) {
            return self.skip_or_fail(create.if_not_exists, error);
        }
        (index.is_unique, index.nulls_not_distinct) = (create.unique, create.nulls_not_distinct);
        if let Some(interleave) = self.requested_interleave(clause, &parameters)? {
            self.interleave_index(&table, &mut index, &interleave.parent)?;
        }
        if create.concurrent {
            self.notice(format!("writes to table \"{}\" waited while the index was built", table.name));
        }
        index.options = parameters.tuning;
        table.indexes.push(index);
        self.redefine(table, Vec::new()).await
    }

    /// Gives the slot of a hidden column with the expression's value, which is added unless the table has one.
    fn derive(&self, table: &mut Table, node: &ast::Node, is_predicate: bool) -> SqlResult<usize> {
        let target = is_predicate.then_some((Type::Bool, NO_TYPMOD));
        let bound =
            weft_exec::expression(node, ExpressionKind::Index, Some(&self.table(table.oid)?), target, &self.request())?;
        if bound.volatility() != Volatility::Immutable {
            let part = if is_predicate { "predicate" } else { "expression" };
            return Err(sql_error!(INVALID_OBJECT_DEFINITION, "functions in index {part} must be marked IMMUTABLE"));
        }
        let expression = self.stored_expression(node, ExpressionKind::Index, Some(&self.table(table.oid)?), target)?;
        let derivation = Some(Derivation { expression, slots: bound.columns().to_vec() });
        if let Some(slot) = table.columns.iter().position(|column| column.derivation == derivation) {
            return Ok(slot);
        }
        // The name only goes into the index's default name.
        let name = match &node.node {
            Some(NodeEnum::FuncCall(call)) => name_parts(&call.funcname).pop(),
            _ => None,
        };
        let column = plain_column(name.unwrap_or("expr"), bound.ty(), NO_TYPMOD);
        push_slot(table, Column { state: ColumnState::Derived, derivation, ..column })
    }

    pub async fn drop_index(&mut self, table: Oid, index: Oid, cascades: bool) -> SqlResult<()> {
        self.drop_dependents(table, crate::drop::Part::Index(index), cascades).await?;
        let mut table = self.table_copy(table)?;
        if table.primary.oid == index {
            self.remove_primary_key(&mut table).await?;
        }
        table.indexes.retain(|kept| kept.oid != index);
        self.redefine(table, Vec::new()).await
    }
}

/// An ordered index answers all that a hash index does.
fn check_method(create: &ast::IndexStmt) -> SqlResult<()> {
    match create.access_method.as_str() {
        "btree" => Ok(()),
        "hash" if !create.unique && create.index_params.len() == 1 => Ok(()),
        "hash" => Err(SqlError::unsupported("a unique or multicolumn index with access method \"hash\"")),
        method @ ("gin" | "gist" | "spgist" | "brin") => {
            Err(SqlError::unsupported(format_args!("access method \"{method}\"")))
        }
        method => Err(sql_error!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist")),
    }
}

fn check_included(list: &[ast::Node]) -> SqlResult<()> {
    let has_order = |element: &ast::IndexElem| {
        element.ordering() != SortByDir::SortbyDefault || element.nulls_ordering() != SortByNulls::SortbyNullsDefault
    };
    refuse([(nodes!(list, IndexElem).any(|element| element.expr.is_some()), "an expression in INCLUDE")])?;
    if nodes!(list, IndexElem)
        .any(|element| has_order(element) || !element.opclass.is_empty() || !element.collation.is_empty())
    {
        return Err(sql_error!(INVALID_OBJECT_DEFINITION, "including column does not support ordering options"));
    }
    Ok(())
}
