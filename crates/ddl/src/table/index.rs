//! Defines indexes: those that `CREATE INDEX` names, and those behind constraints.

use itertools::Itertools;
use weft_catalog::{
    Column, ColumnState, Derivation, Index, IndexKind, KeyClass, KeyColumn, Privileges, Relation, Table,
};
use weft_exec::ExpressionKind;
use weft_functions::Volatility;
use weft_parser::ast::{self, SortByDir, SortByNulls};
use weft_parser::{Clause, NodeEnum, OptionList, name_parts};
use weft_txn::Recall;
use weft_types::{Category, NO_TYPMOD, Oid, SqlError, SqlResult, Type, sql_error};

use super::column::{SYSTEM_COLUMNS, push_slot};
use crate::ddl::{Ddl, fail, refuse, required};
use crate::options::{Holder, Parameters, check_tablespace};

const INDEX_COLUMNS_MAX: usize = 32;

pub(crate) fn check_key_type(ty: Type, method: &str) -> SqlResult<()> {
    let is_supported = if method == "gin" {
        ty.is_ordered() || matches!(ty.base(), Type::Jsonb | Type::TsVector | Type::Hstore)
    } else {
        // The keys of figures serve no search, but they let an exclusion constraint find the rows to compare.
        ty.is_ordered()
            || (matches!(method, "gist" | "spgist" | "brin")
                && matches!(ty.base(), Type::Point | Type::Box | Type::Polygon | Type::Circle))
    };
    if is_supported { Ok(()) } else { Err(no_default_class(ty, method)) }
}

fn no_default_class(ty: Type, method: &str) -> SqlError {
    sql_error!(UNDEFINED_OBJECT, "data type {ty} has no default operator class for access method \"{method}\"")
        .hint("You must specify an operator class for the index or define a default operator class for the data type.")
}

/// The items of a list of names or index elements.
fn elements(list: &[ast::Node]) -> Vec<ast::IndexElem> {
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

/// The class, unless it is the type's default. Text is ordered by its bytes already, so no class changes the keys.
pub(super) fn operator_class(element: &ast::IndexElem, ty: Type, method: &str) -> SqlResult<Option<String>> {
    let Some(&class) = name_parts(&element.opclass).last() else { return Ok(None) };
    // These parameters only tune PostgreSQL's own index.
    let tuning = ["siglen", "values_per_range", "n_distinct_per_range", "false_positive_rate"];
    let has_parameter = element.opclassopts.options().any(|option| !tuning.contains(&&*option.defname));
    refuse([(has_parameter, "a parameter of an operator class")])?;
    let (ty, stem) = (ty.base(), class.strip_suffix("_ops").unwrap_or_default());
    let variant = ["_pattern", "_path", "_minmax", "_minmax_multi", "_bloom", "_inclusion", "_trgm"]
        .into_iter()
        .find_map(|suffix| stem.strip_suffix(suffix));
    let is_accepted = match (variant.unwrap_or(stem), Type::from_name(variant.unwrap_or(stem))) {
        (own @ ("gin" | "gist"), _) if own == method && variant.is_some() => {
            matches!(ty, Type::Text | Type::Varchar | Type::Citext)
        }
        ("gin_hstore" | "gist_hstore", _) => ty == Type::Hstore,
        ("array", _) => ty.element().is_some(),
        ("enum", _) => ty.labels().is_some(),
        ("record", _) => ty.is_record(),
        ("kd_point" | "quad_point", _) => ty == Type::Point,
        ("poly", _) => ty == Type::Polygon,
        ("range", _) => ty.category() == Category::Range,
        (_, Some(family)) => family == ty || [family, ty].iter().all(|ty| ty.category() == Category::String),
        _ => fail!(UNDEFINED_OBJECT, "operator class \"{class}\" does not exist for access method \"{method}\""),
    };
    if !is_accepted {
        fail!(DATATYPE_MISMATCH, "operator class \"{class}\" does not accept data type {ty}");
    }
    Ok(variant.map(|_| class.into()))
}

/// Every method is served by an ordered index, but for `gin`, and `gist` on a `tsvector` or on trigrams.
fn check_method(create: &ast::IndexStmt) -> SqlResult<()> {
    let method = create.access_method.as_str();
    if !matches!(method, "btree" | "hash" | "gin" | "gist" | "spgist" | "brin") {
        fail!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist");
    }
    let lacks = [
        (create.unique && method != "btree", "unique indexes"),
        (create.index_params.len() > 1 && matches!(method, "hash" | "spgist"), "multicolumn indexes"),
        (!create.index_including_params.is_empty() && matches!(method, "hash" | "gin" | "brin"), "included columns"),
        (method != "btree" && elements(&create.index_params).iter().any(has_order), "ASC/DESC options"),
    ];
    lacks
        .into_iter()
        .find(|lack| lack.0)
        .map_or(Ok(()), |(_, what)| fail!(FEATURE_NOT_SUPPORTED, "access method \"{method}\" does not support {what}"))
}

fn has_order(element: &ast::IndexElem) -> bool {
    matches!(element.ordering(), SortByDir::SortbyAsc | SortByDir::SortbyDesc)
        || matches!(element.nulls_ordering(), SortByNulls::SortbyNullsFirst | SortByNulls::SortbyNullsLast)
}

fn named_slot(table: &Table, name: &str) -> SqlResult<usize> {
    match table.column(name) {
        Some((slot, _)) => Ok(slot),
        None if SYSTEM_COLUMNS.contains(&name) => {
            fail!(FEATURE_NOT_SUPPORTED, "index creation on system columns is not supported")
        }
        None => fail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
    }
}

/// Gives the slot of a hidden column with this derivation, which is added unless the table has one.
pub(super) fn derived_slot(table: &mut Table, column: Column) -> SqlResult<usize> {
    let text = |column: &Column| column.derivation.as_ref().map(|derived| derived.expression.text.clone());
    match table.columns.iter().position(|own| text(own) == text(&column)) {
        Some(slot) => Ok(slot),
        None => push_slot(table, Column { state: ColumnState::Derived, ..column }),
    }
}

/// Rows that conflict must fall in the same partition.
fn check_covers_partition_key(table: &Table, index: &Index) -> SqlResult<()> {
    let compares_with_equality = |position: usize| index.operator(position) == "=";
    let is_needed = index.is_unique || index.needs_conflict_check();
    for &slot in table.partition_key().filter(|_| is_needed).into_iter().flat_map(|key| &key.slots) {
        let column = &table.columns[slot];
        if column.derivation.is_some() {
            fail!(FEATURE_NOT_SUPPORTED, "unsupported UNIQUE constraint with partition key definition");
        } else if !index.declared_key().iter().positions(|key| key.slot == slot).any(compares_with_equality) {
            return Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "unique constraint on partitioned table must include all partitioning columns"
            )
            .detail(format!(
                "The constraint on table \"{}\" lacks column \"{}\" which is part of the partition key.",
                table.name, column.name
            )));
        }
    }
    Ok(())
}

impl Ddl<'_> {
    /// An unnamed index with the statement's columns. The table gains hidden columns for its expressions.
    pub(super) async fn shaped_index(&self, table: &mut Table, create: &ast::IndexStmt) -> SqlResult<Index> {
        check_method(create)?;
        if create.index_params.len() + create.index_including_params.len() > INDEX_COLUMNS_MAX {
            fail!(TOO_MANY_COLUMNS, "cannot use more than {INDEX_COLUMNS_MAX} columns in an index");
        }
        let (method, mut key, mut classes) = (&create.access_method, Vec::new(), Vec::new());
        for element in elements(&create.index_params) {
            let slot = match &element.expr {
                Some(expression) => self.derive(table, expression, "index expression")?,
                None => named_slot(table, &element.name)?,
            };
            let Column { ty, collation: own_collation, .. } = table.columns[slot];
            let (collation, descending) =
                (self.resolve_collation(&element.collation, ty)?, element.ordering() == SortByDir::SortbyDesc);
            let is_for_uniqueness = create.unique || create.relation.is_none();
            refuse([(
                is_for_uniqueness && !collation.unwrap_or(own_collation).is_deterministic(),
                "a key with a nondeterministic collation",
            )])?;
            classes.push(KeyClass { collation, operator_class: operator_class(&element, ty, method)? });
            check_key_type(ty, method)?;
            let nulls_first = element.nulls_ordering() == SortByNulls::SortbyNullsFirst
                || (descending && element.nulls_ordering() != SortByNulls::SortbyNullsLast);
            key.push(KeyColumn { slot, ty, descending, nulls_first });
        }
        let mut index = Index { method: method.clone(), classes, ..Index::new(self.new_id().await?, key) };
        for element in elements(&create.index_including_params) {
            refuse([(element.expr.is_some(), "an expression in INCLUDE")])?;
            if has_order(&element) || !element.opclass.is_empty() || !element.collation.is_empty() {
                fail!(INVALID_OBJECT_DEFINITION, "including column does not support ordering options");
            }
            index.include.push(named_slot(table, &element.name)?);
        }
        index.predicate =
            create.where_clause.as_ref().map(|node| self.derive(table, node, "index predicate")).transpose()?;
        let read = (0..table.columns.len()).filter(|&slot| table.index_reads(&index, slot));
        let is_virtual =
            read.filter_map(|slot| table.columns[slot].generated.as_ref()).any(|generated| generated.is_virtual);
        refuse([(is_virtual, "an index or key on a virtual generated column")])?;
        let is_text =
            |(position, key): (usize, &KeyColumn)| key.ty.base() == Type::TsVector || index.has_trigrams(position);
        let is_text_search = method == "gist" && index.key.iter().enumerate().all(is_text);
        let lacks = |extension| self.catalog().extension(self.scope.database, extension).is_none();
        for (position, key) in index.key.iter().enumerate() {
            if index.has_trigrams(position) && lacks("pg_trgm") {
                fail!(
                    UNDEFINED_OBJECT,
                    "operator class \"{method}_trgm_ops\" does not exist for access method \"{method}\""
                );
            } else if method == "gin" && !key.is_container() && !index.has_trigrams(position) && lacks("btree_gin") {
                return Err(no_default_class(key.ty, method));
            }
        }
        let kind = if method == "gin" || is_text_search { IndexKind::Inverted } else { IndexKind::Ordered };
        Ok(Index { kind, is_unique: create.unique, nulls_not_distinct: create.nulls_not_distinct, ..index })
    }

    /// Gives the slot of a hidden column with the value of an expression, which is `part` of an index or partition key.
    pub(super) fn derive(&self, table: &mut Table, node: &ast::Node, part: &str) -> SqlResult<usize> {
        let (target, unchanged) =
            (part.ends_with("predicate").then_some((Type::Bool, NO_TYPMOD)), self.table(table.oid)?);
        let kind = if part.starts_with("partition") { ExpressionKind::PartitionKey } else { ExpressionKind::Index };
        let bound = weft_exec::expression(node, kind, Some(&unchanged), target, &self.request())?;
        if bound.volatility() != Volatility::Immutable {
            fail!(INVALID_OBJECT_DEFINITION, "functions in {part} must be marked IMMUTABLE");
        }
        let expression = self.stored_expression(node, ExpressionKind::Index, Some(&unchanged), target)?;
        let derivation = Some(Derivation { expression, slots: bound.columns().iter().copied().unique().collect() });
        // The name only goes into the index's default name.
        let name = match &node.node {
            Some(NodeEnum::FuncCall(call)) => name_parts(&call.funcname).pop(),
            _ => None,
        };
        let column = Column { derivation, ..Column::new(name.unwrap_or("expr"), bound.ty(), NO_TYPMOD) };
        super::column::check_storable(&column)?;
        derived_slot(table, column)
    }

    pub async fn create_index(&mut self, create: &ast::IndexStmt, clause: Option<&Clause>) -> SqlResult<()> {
        self.start_index(create, clause, false).await.map(drop)
    }

    /// Gives the index, unless it was there already. With `is_left_empty`, a job is to fill it.
    pub(super) async fn start_index(
        &mut self,
        create: &ast::IndexStmt,
        clause: Option<&Clause>,
        is_left_empty: bool,
    ) -> SqlResult<Option<Oid>> {
        let name = required(&create.relation)?;
        let mut table = match self.resolve(name)? {
            Relation::Table(table) => Table::clone(&table),
            system @ Relation::System(_) => return Err(crate::ddl::wrong_kind(&system, "table")),
            other => fail!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", other.name()),
        };
        self.take(table.oid, Recall::Writers).await?;
        self.check_no_pending_checks(&table, "CREATE INDEX")?;
        if !table.persistence.is_temporary() {
            self.require(table.schema, Privileges::CREATE)?;
        }
        if is_left_empty && table.partition_key().is_some() {
            fail!(FEATURE_NOT_SUPPORTED, "cannot create index on partitioned table \"{}\" concurrently", table.name);
        }
        check_tablespace(&create.table_space)?;
        let parameters = Parameters::new(&create.options, Holder::Index)?;
        let mut index = self.shaped_index(&mut table, create).await?;
        index.name = match create.idxname.as_str() {
            "" => self.choose_name(&table, &Vec::from_iter(index.stored_slots()), "idx"),
            name => name.into(),
        };
        if let Err(error) = self.check_name_is_free(table.schema, &index.name) {
            return self.skip_or_fail(create.if_not_exists, error).map(|()| None);
        }
        index.options.clone_from(&parameters.kept);
        if let Some(interleave) = self.requested_interleave(clause, &parameters)? {
            self.interleave_index(&table, &mut index, &interleave.parent)?;
        }
        if is_left_empty {
            (index.is_valid, index.builder) = (false, Some(self.session.node));
        }
        let oid = index.oid;
        self.put_index(table, index).await?;
        self.pass_index_down(oid, name.inh).await.map(|()| Some(oid))
    }

    /// Adds an index to a table, and builds it.
    pub(super) async fn put_index(&mut self, mut table: Table, index: Index) -> SqlResult<()> {
        check_covers_partition_key(&table, &index)?;
        match table.row_id_slot().filter(|_| index.is_primary) {
            // No row has used the slot yet, so it need not be kept.
            Some(slot) if self.empty_table == Some(table.oid) && slot + 1 == table.columns.len() => {
                drop(table.columns.pop())
            }
            Some(slot) => {
                table.columns[slot] = Column { state: ColumnState::Dropped, ..Column::new("", Type::Uuid, NO_TYPMOD) }
            }
            None if index.is_primary => return Err(super::key::multiple_primary_keys(&table)),
            None => {}
        }
        if index.is_primary {
            table.primary = index;
        } else {
            table.indexes.push(index);
        }
        self.redefine(table, Vec::new()).await
    }

    pub async fn remove_index(&mut self, oid: Oid) -> SqlResult<()> {
        let mut table = self.table_copy(oid)?;
        if table.primary.oid == oid {
            self.remove_primary_key(&mut table).await?;
        }
        table.indexes.retain(|kept| kept.oid != oid);
        self.redefine(table, Vec::new()).await
    }

    pub fn index_named(&self, table: &Table, name: &str) -> SqlResult<Oid> {
        match self.catalog().relation_in(table.schema, name) {
            Some(Relation::Index(holder, oid)) if holder.oid == table.oid => Ok(oid),
            Some(_) => fail!(WRONG_OBJECT_TYPE, "\"{name}\" is not an index for table \"{}\"", table.name),
            None => fail!(UNDEFINED_OBJECT, "index \"{name}\" for table \"{}\" does not exist", table.name),
        }
    }

    pub fn mark_clustered(&mut self, table: Oid, index: Option<Oid>) -> SqlResult<()> {
        let definition = self.table(table)?;
        let is_partial = index
            .and_then(|oid| definition.index(oid))
            .is_some_and(|index| index.predicate.is_some() || index.method == "hash");
        refuse([
            (definition.partition_key().is_some(), "clustering a partitioned table"),
            (is_partial, "clustering on this index"),
        ])?;
        self.edit_table(table, |table| {
            table.all_indexes_mut().for_each(|own| own.is_clustered = Some(own.oid) == index)
        })
    }
}
