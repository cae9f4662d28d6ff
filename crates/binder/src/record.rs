//! Row values: making them, taking them apart, and replacing a part of one or of an array.

use weft_functions::CastContext;
use weft_parser::{NodeEnum, ast};
use weft_types::{NO_TYPMOD, SqlError, SqlResult, Type, sql_error};

use crate::binder::Binder;
use crate::coerce::apply_typmod;
use crate::query::Output;
use crate::syntax::{column_name, is_star, kind, required};
use crate::{Op, Scalar};

const FIELDS_MAX: usize = 1664;

/// Whether it ends in `.*`, and so stands for several values in a list.
pub fn is_expanded(node: &ast::Node) -> bool {
    match &node.node {
        Some(NodeEnum::ColumnRef(column)) => is_star(column),
        Some(NodeEnum::AIndirection(path)) => {
            matches!(path.indirection.last(), Some(ast::Node { node: Some(NodeEnum::AStar(_)) }))
        }
        _ => false,
    }
}

/// The caller knows that the row's type has such a field.
pub(crate) fn field_at(row: &Scalar, position: usize) -> Scalar {
    let field = &row.ty.fields().unwrap_or_default()[position];
    Scalar::new(Op::Field(position), vec![row.clone()], field.ty).with_typmod(field.typmod)
}

pub(crate) fn field_named(row: &Scalar, name: &str) -> Option<Scalar> {
    Some(field_at(row, row.ty.fields()?.iter().position(|field| field.name == name)?))
}

/// A row whose fields are `f1`, `f2` and so on. A string literal counts as text until the row is cast.
pub(crate) fn anonymous_row(values: Vec<Scalar>) -> Scalar {
    let field = |(value, slot): (&Scalar, u16)| {
        let ty = if value.ty == Type::Unknown { Type::Text } else { value.ty };
        weft_types::Field { name: format!("f{}", slot + 1), ty, typmod: NO_TYPMOD, slot }
    };
    let ty = Type::record_of(values.iter().zip(0..).map(field).collect());
    Scalar::new(Op::Row(ty), values, ty)
}

/// The subscripts at the start of `steps`, and the steps after them.
fn split_subscripts(steps: &[ast::Node]) -> (Vec<&ast::AIndices>, &[ast::Node]) {
    let subscripts = steps
        .iter()
        .map_while(|step| if let Some(NodeEnum::AIndices(indices)) = &step.node { Some(&**indices) } else { None });
    let subscripts: Vec<_> = subscripts.collect();
    let rest = &steps[subscripts.len()..];
    (subscripts, rest)
}

impl Binder<'_> {
    /// What one item of a list stands for.
    pub(crate) fn expand(&mut self, node: &ast::Node) -> SqlResult<Vec<Output>> {
        match kind(node)? {
            NodeEnum::ColumnRef(star) if is_star(star) => self.expand_star(star),
            NodeEnum::AIndirection(path) if is_expanded(node) => {
                let value = self.child(&path.arg)?;
                let row = self.follow(value, &path.indirection[..path.indirection.len() - 1])?;
                self.expand_row(row)
            }
            _ => Ok(vec![Output { name: column_name(node).to_owned(), value: self.expression(node)? }]),
        }
    }

    pub(crate) fn expanded_list(&mut self, nodes: &[ast::Node]) -> SqlResult<Vec<Scalar>> {
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            if is_expanded(node) {
                values.extend(self.expand(node)?.into_iter().map(|output| output.value));
            } else {
                values.push(self.expression(node)?);
            }
        }
        Ok(values)
    }

    pub(crate) fn expand_row(&mut self, row: Scalar) -> SqlResult<Vec<Output>> {
        let fields = row.ty.fields().ok_or_else(|| match row.ty {
            Type::Record => sql_error!(WRONG_OBJECT_TYPE, "record type has not been registered"),
            ty => sql_error!(WRONG_OBJECT_TYPE, "type {ty} is not composite"),
        })?;
        Ok(fields
            .iter()
            .enumerate()
            .map(|(at, field)| Output { name: field.name.clone(), value: field_at(&row, at) })
            .collect())
    }

    pub(crate) fn row_constructor(&mut self, row: &ast::RowExpr) -> SqlResult<Scalar> {
        let values = self.expanded_list(&row.args)?;
        if values.len() > FIELDS_MAX {
            return Err(
                sql_error!(TOO_MANY_COLUMNS, "ROW expressions can have at most {FIELDS_MAX} entries").at(row.location)
            );
        }
        Ok(anonymous_row(values).at(row.location))
    }

    /// Converts a row constructor to the composite type `ty`, field by field.
    pub(crate) fn construct(&mut self, values: Vec<Scalar>, ty: Type, context: CastContext) -> SqlResult<Scalar> {
        let fields = ty.fields().unwrap_or_default();
        let refusal = |detail: String| sql_error!(CANNOT_COERCE, "cannot cast type record to {ty}").detail(detail);
        if values.len() != fields.len() {
            return Err(refusal(format!(
                "Input has too {} columns.",
                if values.len() < fields.len() { "few" } else { "many" }
            )));
        }
        let convert = |(number, (value, field)): (usize, (Scalar, &weft_types::Field))| {
            let misfit = |from| refusal(format!("Cannot cast type {from} to {} in column {number}.", field.ty));
            Ok(apply_typmod(
                self.coerce(value, field.ty, context, misfit)?,
                field.typmod,
                context == CastContext::Explicit,
            ))
        };
        let values = (1..).zip(values.into_iter().zip(fields)).map(convert).collect::<SqlResult<_>>()?;
        Ok(Scalar::new(Op::Row(ty), values, ty))
    }

    /// Applies subscripts and field names in turn.
    pub(crate) fn follow(&mut self, mut value: Scalar, mut steps: &[ast::Node]) -> SqlResult<Scalar> {
        while let Some(step) = steps.first() {
            (value, steps) = match kind(step)? {
                NodeEnum::String(name) => (self.select_field(value, &name.sval)?, &steps[1..]),
                NodeEnum::AIndices(_) => {
                    let (subscripts, rest) = split_subscripts(steps);
                    (self.subscripted(value, &subscripts)?, rest)
                }
                _ => return Err(SqlError::unsupported("row expansion via \"*\" here").at(value.location)),
            };
        }
        Ok(value)
    }

    fn select_field(&mut self, row: Scalar, name: &str) -> SqlResult<Scalar> {
        let (ty, location) = (row.ty, row.location);
        let found = field_named(&row, name).map_or_else(|| self.call_on(name, row), |field| Ok(Some(field)))?;
        found.ok_or_else(|| {
            if ty.oid() == Type::Record.oid() {
                sql_error!(UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type")
            } else if ty.is_record() {
                sql_error!(UNDEFINED_COLUMN, "column \"{name}\" not found in data type {ty}")
            } else {
                sql_error!(
                    WRONG_OBJECT_TYPE,
                    "column notation .{name} applied to type {ty}, which is not a composite type"
                )
            }
            .at(location)
        })
    }

    /// `whole` with the part that `steps` lead to replaced. The result is of the type under any domain, so that several
    /// parts can be replaced before the domain is checked. `name` is what messages call the whole.
    pub(crate) fn with_part(
        &mut self,
        whole: Scalar,
        steps: &[ast::Node],
        value: Scalar,
        name: &str,
    ) -> SqlResult<Scalar> {
        let (ty, typmod, (subscripts, rest)) =
            (whole.ty.base(), whole.ty.base_typmod(whole.typmod), split_subscripts(steps));
        let (part, rest, name, place) = match steps.first().map(kind).transpose()? {
            Some(NodeEnum::AIndices(_)) => (
                self.subscripted(whole, &subscripts)?,
                rest,
                name,
                format!("subscripted assignment to \"{name}\" requires"),
            ),
            Some(NodeEnum::String(ast::String { sval: field })) => {
                let part = field_named(&whole, field).ok_or_else(|| {
                    let start = format!("cannot assign to field \"{field}\" of column \"{name}\" because");
                    match ty.fields() {
                        Some(_) => sql_error!(UNDEFINED_COLUMN, "{start} there is no such column in data type {ty}"),
                        None => sql_error!(DATATYPE_MISMATCH, "{start} its type {ty} is not a composite type"),
                    }
                })?;
                (part, &steps[1..], &**field, format!("subfield \"{field}\" is of"))
            }
            _ => return Err(SqlError::unsupported("row expansion via \"*\" here")),
        };
        let value = if rest.is_empty() {
            value
        } else {
            self.descend(|binder| binder.with_part(part.clone(), rest, value, name))?
        };
        let Scalar { op, mut args, ty: wanted, .. } = part;
        let refusal = |found| sql_error!(DATATYPE_MISMATCH, "{place} type {wanted} but expression is of type {found}");
        // As in any assignment to a routine's variable, a value that has no cast goes through its text.
        let is_of_variable =
            args[0].nodes().any(|node| matches!(node.op, Op::Argument(_))) && self.variables().is_some();
        let value = match is_of_variable && !crate::coerce::can_coerce(value.ty, wanted, CastContext::Assignment) {
            true => Scalar::new(Op::ThroughText(wanted), vec![value], wanted),
            false => value,
        };
        args.push(self.assign(value, wanted, part.typmod, refusal)?);
        let op = match op {
            Op::Field(position) => Op::WithField(position, ty),
            Op::Element => Op::WithElement(wanted),
            Op::Slice => Op::WithSlice(ty.scalar()),
            _ if ty.category() == weft_types::Category::Geometric => return self.builtin("with fixed subscript", args),
            _ => return self.builtin("jsonb_subscript_set", args),
        };
        Ok(Scalar::new(op, args, ty).with_typmod(typmod))
    }

    /// What a routine's assignment to a part of a variable gives the variable.
    pub(crate) fn replaced_part(&mut self, assignment: &ast::SubscriptingRef) -> SqlResult<Scalar> {
        let (whole, value) = (self.child(&assignment.refexpr)?, self.child(&assignment.refassgnexpr)?);
        self.with_part(whole, &assignment.refupperindexpr, value, column_name(required(&assignment.refexpr)?))
    }
}
