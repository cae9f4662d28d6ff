//! Enums, ranges, domains and composite types. A composite type is a table with no rows, and is altered as one.

mod domain;

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{AclKind, DefinedType, DefinedTypeKind, Object, RangeType, Table, TableKind};
use weft_parser::{NodeEnum, OptionList, OptionValue, ast, name_parts};
use weft_txn::Recall;
use weft_types::{Label, NAME_BYTES_MAX, Oid, SqlResult, Type, sql_error};

use crate::ddl::{Ddl, fail, items, nodes, refuse, required};
use crate::table::push_column;

fn check_label(labels: &[Label], name: &str) -> SqlResult<()> {
    if name.len() > NAME_BYTES_MAX {
        return Err(sql_error!(INVALID_NAME, "invalid enum label \"{name}\"")
            .detail(format!("Labels must be {NAME_BYTES_MAX} bytes or less.")));
    } else if labels.iter().any(|label| label.name == name) {
        fail!(DUPLICATE_OBJECT, "enum label \"{name}\" already exists");
    }
    Ok(())
}

fn label_position(labels: &[Label], name: &str) -> SqlResult<usize> {
    let missing = || sql_error!(INVALID_PARAMETER_VALUE, "\"{name}\" is not an existing enum label");
    labels.iter().position(|label| label.name == name).ok_or_else(missing)
}

/// Whether the type that an object is or has differs between two of its versions.
fn is_retyped(before: &Object, after: &Object) -> bool {
    let fields = |object: &Object| {
        let columns = object.columns().iter().filter(|column| column.number > 0);
        columns.map(|column| (column.name.clone(), column.ty, column.typmod)).collect_vec()
    };
    matches!(after, Object::DefinedType(_)) || before.name() != after.name() || fields(before) != fields(after)
}

impl Ddl<'_> {
    async fn new_type(&mut self, names: &[ast::Node], kind: DefinedTypeKind) -> SqlResult<DefinedType> {
        let (schema, name) = self.creation_place(names).await?;
        self.check_type_name_is_free(schema, &name)?;
        let (array_oid, oid) = (self.new_id().await?, self.new_id().await?);
        Ok(DefinedType { oid, array_oid, schema, name, meta: self.new_meta(AclKind::Type, schema), kind })
    }

    /// A copy of a type that is the role's to change, locked.
    async fn take_type(&self, ty: Type) -> SqlResult<Option<DefinedType>> {
        let Some(defined) = self.catalog().user_type(ty.oid()) else { return Ok(None) };
        self.take(defined.oid, Recall::Everyone).await.map(|()| Some(DefinedType::clone(defined)))
    }

    pub async fn create_enum(&mut self, create: &ast::CreateEnumStmt) -> SqlResult<()> {
        let mut labels = Vec::new();
        for (position, name) in name_parts(&create.vals).into_iter().enumerate() {
            check_label(&labels, name)?;
            Label::insert(&mut labels, position, self.new_id().await?, name.into())?;
        }
        let ty = self.new_type(&create.type_name, DefinedTypeKind::Enum(labels)).await?;
        self.editor.put(ty);
        Ok(())
    }

    pub async fn alter_enum(&mut self, alter: &ast::AlterEnumStmt) -> SqlResult<()> {
        let (ty, name) = (self.type_named(&alter.type_name)?, &alter.new_val);
        let mut defined = self.take_type(ty).await?;
        let Some(DefinedType { kind: DefinedTypeKind::Enum(labels), .. }) = &mut defined else {
            fail!(WRONG_OBJECT_TYPE, "{ty} is not an enum")
        };
        if !alter.old_val.is_empty() {
            let position = label_position(labels, &alter.old_val)?;
            check_label(labels, name)?;
            labels[position].name.clone_from(name);
        } else if let Err(error) = check_label(labels, name) {
            return self.skip_or_fail(alter.skip_if_new_val_exists && name.len() <= NAME_BYTES_MAX, error);
        } else {
            let position = match alter.new_val_neighbor.as_str() {
                "" => labels.len(),
                neighbour => label_position(labels, neighbour)? + usize::from(alter.new_val_is_after),
            };
            Label::insert(labels, position, self.new_id().await?, name.clone())?;
        }
        if let Some(defined) = defined {
            if !alter.old_val.is_empty() {
                self.follow_label_rename(ty, defined.ty()).await?;
            }
            self.editor.put(defined);
        }
        Ok(())
    }

    /// `subtype_diff` only guides PostgreSQL's indexes, and is checked to exist.
    pub async fn create_range(&mut self, create: &ast::CreateRangeStmt) -> SqlResult<()> {
        let options = create.params.distinct_options()?;
        let find = |name: &str| options.iter().find(|option| option.defname == name);
        let Some(NodeEnum::TypeName(subtype)) = find("subtype").and_then(|option| option.value()) else {
            fail!(SYNTAX_ERROR, "type attribute \"subtype\" is required");
        };
        let subtype = self.resolve_type(subtype)?.0;
        if !subtype.is_storable() {
            fail!(DATATYPE_MISMATCH, "range subtype cannot be {subtype}");
        }
        self.require_type(subtype)?;
        crate::table::check_key_type(subtype, "btree")?;
        let name = name_parts(&create.type_name).pop().unwrap_or_default();
        let mut multirange_name =
            if name.contains("range") { name.replacen("range", "multirange", 1) } else { format!("{name}_multirange") };
        multirange_name.truncate(multirange_name.floor_char_boundary(NAME_BYTES_MAX));
        for option in &options {
            let names = match option.value() {
                Some(NodeEnum::TypeName(name)) => &name.names[..],
                _ => items(required(&option.arg)?),
            };
            match option.defname.as_str() {
                "subtype" => {}
                "multirange_type_name" => multirange_name = name_parts(names).pop().unwrap_or_default().into(),
                "collation" => refuse([(
                    self.resolve_collation(names, subtype)?.is_some_and(|own| !own.is_bytewise()),
                    "a range with this collation",
                )])?,
                "subtype_diff" => self.check_difference(names, subtype)?,
                "canonical" | "subtype_opclass" => refuse([(true, &format!("type attribute \"{}\"", option.defname))])?,
                other => fail!(SYNTAX_ERROR, "type attribute \"{other}\" not recognized"),
            }
        }
        let range =
            RangeType { subtype, multirange: self.new_row_type().await?, multirange_name: multirange_name.clone() };
        let ty = self.new_type(&create.type_name, DefinedTypeKind::Range(range)).await?;
        self.check_type_name_is_free(ty.schema, &multirange_name)?;
        self.editor.put(ty);
        Ok(())
    }

    fn check_difference(&self, names: &[ast::Node], subtype: Type) -> SqlResult<()> {
        let (schema, name) = self.catalog().split_qualified(&self.scope, &name_parts(names))?;
        let is_built_in = weft_functions::functions(name).iter().any(|function| function.args == [subtype; 2]);
        if !is_built_in
            && !self
                .catalog()
                .find_routines(&self.scope, schema, name)
                .iter()
                .any(|own| own.input_types().eq([subtype; 2]))
        {
            fail!(UNDEFINED_FUNCTION, "function {name}({subtype}, {subtype}) does not exist");
        }
        Ok(())
    }

    pub async fn create_composite(&mut self, create: &ast::CompositeTypeStmt) -> SqlResult<()> {
        let name = required(&create.typevar)?;
        let (schema, persistence) = self.relation_place(name).await?;
        self.check_type_name_is_free(schema, &name.relname)?;
        let table = self.new_table(schema, &name.relname, persistence).await?;
        let mut table = Table { kind: TableKind::Composite, meta: self.new_meta(AclKind::Type, schema), ..table };
        for definition in nodes!(create.coldeflist, ColumnDef) {
            push_column(&mut table, self.typed_column(definition)?.0)?;
        }
        self.publish_table(table).await
    }

    /// The objects that hold a type or its array.
    fn users_of_type(&self, oid: Oid) -> Vec<Object> {
        let oids = self.catalog().whole_object(oid).into_iter().flat_map(Object::all_type_oids);
        oids.flat_map(|oid| self.catalog().users_of(oid)).unique_by(|user| user.oid()).cloned().collect()
    }

    /// The columns of tables whose values are of a type or have it inside them.
    pub fn columns_holding(&self, oid: Oid) -> Vec<(Arc<Table>, usize)> {
        let (mut types, mut next, mut columns) = (indexmap::IndexSet::from([oid]), 0, Vec::new());
        while let Some(&ty) = types.get_index(next) {
            for user in self.users_of_type(ty) {
                types.extend(user.type_oids().map(|oids| oids.0));
                if let Object::Table(table) = &user
                    && table.kind != TableKind::Composite
                {
                    columns.extend(
                        table
                            .visible_columns()
                            .filter(|(_, column)| column.ty.mentions(oid))
                            .map(|(slot, _)| (table.clone(), slot)),
                    );
                }
            }
            next += 1;
        }
        columns.into_iter().unique_by(|(table, slot)| (table.oid, *slot)).collect()
    }

    /// Puts the new version of each type that this statement has changed into all that holds it, at any depth.
    pub async fn spread_types(&mut self) -> SqlResult<()> {
        let changed = self
            .editor
            .changes()
            .filter_map(|(before, after)| after.filter(|after| before.is_some_and(|before| is_retyped(before, after))));
        let mut unspread: Vec<Oid> = changed.filter_map(|object| Some(object.type_oids()?.0)).collect();
        while let Some(oid) = unspread.pop() {
            let users = self.users_of_type(oid);
            let Some(new) = users.first().and_then(|_| self.catalog().type_by_oid(oid)) else { continue };
            for mut user in users {
                if user.defined_type().is_some_and(|own| own.mentions(oid)) {
                    unspread.extend(user.type_oids().map(|oids| oids.0).filter(|own| *own != oid));
                }
                self.lock(user.oid(), Recall::Writers).await?;
                user.retype(new);
                self.editor.put(user);
            }
        }
        Ok(())
    }
}
