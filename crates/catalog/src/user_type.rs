//! The types and collations that users define. A composite type is a [`Table`].
//!
//! A [`Type`] carries its whole definition, so when one changes, [`Object::retype`] swaps it wherever it is held.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_types::{Collation, Field, Label, Oid, Type, TypeDefinition, TypeKind, Typmod};

use crate::{Check, Column, ColumnState, Constraint, Meta, Object, RoutineKind, RowType, StoredSql, Table, View};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefinedType {
    pub oid: Oid,
    pub array_oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub kind: DefinedTypeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DefinedTypeKind {
    /// In their order.
    Enum(Vec<Label>),
    Domain(Box<Domain>),
    Range(RangeType),
}

/// Its multirange type is part of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeType {
    pub subtype: Type,
    pub multirange: RowType,
    pub multirange_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    /// It may be another domain.
    pub base: Type,
    pub typmod: Typmod,
    pub collation: Collation,
    pub default: Option<StoredSql>,
    pub not_null: Option<Constraint>,
    /// In order of name, which is the order they are checked in.
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefinedCollation {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    /// `collprovider`: `c`, `b` or `i`.
    pub provider: char,
    pub locale: String,
    pub collation: Collation,
}

impl Domain {
    pub fn constraints(&self) -> impl Iterator<Item = &Constraint> {
        self.not_null.iter().chain(self.checks.iter().map(|check| &check.constraint))
    }

    pub fn constraints_mut(&mut self) -> impl Iterator<Item = &mut Constraint> {
        self.not_null.iter_mut().chain(self.checks.iter_mut().map(|check| &mut check.constraint))
    }
}

impl DefinedType {
    pub fn domain(&self) -> Option<&Domain> {
        if let DefinedTypeKind::Domain(domain) = &self.kind { Some(domain) } else { None }
    }

    pub fn range(&self) -> Option<&RangeType> {
        if let DefinedTypeKind::Range(range) = &self.kind { Some(range) } else { None }
    }

    pub fn domain_mut(&mut self) -> Option<&mut Domain> {
        if let DefinedTypeKind::Domain(domain) = &mut self.kind { Some(domain) } else { None }
    }

    pub fn ty(&self) -> Type {
        let kind = match &self.kind {
            DefinedTypeKind::Enum(labels) => TypeKind::Enum(labels.clone()),
            DefinedTypeKind::Range(range) => TypeKind::Range {
                subtype: range.subtype,
                multirange_oid: range.multirange.oid,
                multirange_array_oid: range.multirange.array_oid,
                multirange_name: range.multirange_name.clone(),
            },
            DefinedTypeKind::Domain(domain) => {
                TypeKind::Domain { base: domain.base, typmod: domain.typmod, collation: domain.collation }
            }
        };
        Type::define(TypeDefinition { oid: self.oid, array_oid: self.array_oid, name: self.name.clone(), kind })
    }
}

impl RowType {
    fn define(&self, name: &str, columns: &[Column]) -> Type {
        let visible = columns.iter().filter(|column| column.state == ColumnState::Visible);
        let fields = visible.map(|column| Field {
            name: column.name.clone(),
            ty: column.ty,
            typmod: column.typmod,
            slot: column.number.unsigned_abs() - 1,
        });
        let kind = TypeKind::Composite(fields.collect());
        Type::define(TypeDefinition { oid: self.oid, array_oid: self.array_oid, name: name.into(), kind })
    }
}

impl Table {
    pub fn row_type(&self) -> Type {
        self.row_type.define(&self.name, &self.columns)
    }
}

impl View {
    pub fn row_type(&self) -> Type {
        self.row_type.define(&self.name, &self.columns)
    }
}

impl Object {
    /// The type that it is or has.
    pub fn defined_type(&self) -> Option<Type> {
        match self {
            Object::Table(table) => Some(table.row_type()),
            Object::View(view) => Some(view.row_type()),
            Object::DefinedType(ty) => Some(ty.ty()),
            _ => None,
        }
    }

    /// The OIDs of all the types that it defines, arrays too.
    pub fn all_type_oids(&self) -> Vec<Oid> {
        let range = if let Object::DefinedType(ty) = self { ty.range() } else { None };
        let pairs =
            self.type_oids().into_iter().chain(range.map(|range| (range.multirange.oid, range.multirange.array_oid)));
        pairs.flat_map(<[Oid; 2]>::from).collect()
    }

    /// Replaces the version of a type that it holds by `new`.
    pub fn retype(&mut self, new: Type) {
        let replace = |ty: &mut Type| *ty = ty.replacing(new);
        self.columns_mut().iter_mut().for_each(|column| replace(&mut column.ty));
        match self {
            Object::Table(table) => {
                let keys = Arc::make_mut(table).all_indexes_mut().flat_map(|index| &mut index.key);
                keys.for_each(|column| replace(&mut column.ty));
            }
            Object::DefinedType(ty) => match &mut Arc::make_mut(ty).kind {
                DefinedTypeKind::Domain(domain) => replace(&mut domain.base),
                DefinedTypeKind::Range(range) => replace(&mut range.subtype),
                DefinedTypeKind::Enum(_) => {}
            },
            Object::Routine(routine) => {
                let routine = Arc::make_mut(routine);
                routine.parameters.iter_mut().for_each(|parameter| replace(&mut parameter.ty));
                replace(&mut routine.result);
                if let RoutineKind::Aggregate(aggregate) = &mut routine.kind {
                    replace(&mut aggregate.state);
                }
            }
            Object::Operator(operator) => {
                let operator = Arc::make_mut(operator);
                operator.left.iter_mut().chain([&mut operator.right, &mut operator.result]).for_each(replace);
            }
            Object::Cast(cast) => {
                let cast = Arc::make_mut(cast);
                [&mut cast.source, &mut cast.target].into_iter().for_each(replace);
            }
            _ => {}
        }
    }
}
