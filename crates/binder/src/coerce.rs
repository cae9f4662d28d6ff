//! Type names, casts, and the choice of one type for several values.

use weft_functions::CastContext;
pub(crate) use weft_functions::can_coerce;
use weft_parser::ast::{self, a_const};
use weft_parser::name_parts;
use weft_types::{NO_TYPMOD, RegKind, SqlError, SqlResult, Style, Type, Typmod, Value, sql_error};

use crate::array::array_of;
use crate::binder::Binder;
use crate::syntax::{self, syntax_error};
use crate::{Constant, Loose, Op, Scalar};

fn type_modifier(node: &ast::Node) -> SqlResult<i32> {
    let text = match syntax::constant(node).and_then(|constant| constant.val.as_ref()) {
        Some(a_const::Val::Ival(integer)) => return Ok(integer.ival),
        Some(a_const::Val::Fval(number)) => Some(&*number.fval),
        Some(a_const::Val::Sval(text)) => Some(&*text.sval),
        _ => syntax::bare_name(node).map(|name| name.0),
    };
    let text = text.ok_or_else(|| syntax_error("type modifiers must be simple constants or identifiers", -1))?;
    Ok(Value::parse(Type::Int4, text, &Style::default())?.as_i64().unwrap_or_default() as i32)
}

/// The type to which `construct` converts all of `values`.
pub(crate) fn common_type<'a>(values: impl IntoIterator<Item = &'a Scalar>, construct: &str) -> SqlResult<Type> {
    let mut location = -1;
    let types = values.into_iter().inspect(|value| location = value.location).map(|value| value.ty);
    weft_functions::common_type(types).map_err(|(_, best, ty)| {
        sql_error!(DATATYPE_MISMATCH, "{construct} types {best} and {ty} cannot be matched").at(location)
    })
}

/// The type modifier of `values`, if they all have the same.
pub(crate) fn common_typmod<'a>(values: impl IntoIterator<Item = &'a Scalar>) -> Typmod {
    itertools::Itertools::all_equal_value(&mut values.into_iter().map(|value| value.typmod)).unwrap_or(NO_TYPMOD)
}

impl Binder<'_> {
    pub(crate) fn type_named(&mut self, name: &ast::TypeName) -> SqlResult<(Type, Typmod)> {
        let mut resolve = || {
            let parts = name_parts(&name.names);
            let (ty, typmod) = if name.pct_type {
                self.type_of_column(&parts)?
            } else {
                let brackets = if name.array_bounds.is_empty() { "" } else { "[]" };
                let missing = || sql_error!(UNDEFINED_OBJECT, "type \"{}{brackets}\" does not exist", parts.join("."));
                let ty = self.find_type(&parts, name.location)?.ok_or_else(missing)?;
                (ty, ty.scalar().typmod(&name.typmods.iter().map(type_modifier).collect::<SqlResult<Vec<_>>>()?)?)
            };
            Ok((if name.array_bounds.is_empty() { ty } else { array_of(ty)? }, typmod))
        };
        resolve().map_err(|error: SqlError| error.at(name.location))
    }

    pub(crate) fn find_type(&mut self, parts: &[&str], location: i32) -> SqlResult<Option<Type>> {
        let ((schema, name), catalog) = (self.split_name(parts)?, self.environment.catalog);
        if let Some(builtin) = Type::from_name(name).filter(|_| matches!(schema, None | Some("pg_catalog"))) {
            return Ok(Some(builtin));
        }
        schema.map(|schema| catalog.find_schema(self.scope(), schema)).transpose()?;
        let Some((found_in, ty)) = catalog.find_type(self.scope(), schema, name) else {
            // An extension's type is built in, and also answers to the name of whichever schema it was created in.
            return Ok(Type::from_name(name).filter(|ty| ty.extension().is_some()));
        };
        if schema.is_none() {
            self.note_loose(location, Loose::Name { schema: found_in, name: name.to_owned() });
        }
        self.name_relation(ty.scalar().oid());
        Ok(Some(ty))
    }

    fn type_of_column(&self, parts: &[&str]) -> SqlResult<(Type, Typmod)> {
        let Some((column, qualifier @ [_, ..])) = parts.split_last() else {
            return Err(syntax_error(
                format!("improper %TYPE reference (too few dotted names): {}", parts.join(".")),
                -1,
            ));
        };
        let (schema, name) = self.split_name(qualifier)?;
        let name =
            ast::RangeVar { schemaname: schema.unwrap_or_default().into(), relname: name.into(), ..Default::default() };
        let relation = self.environment.catalog.resolve(self.scope(), &name)?;
        let found = crate::row_type(&relation)?.fields().unwrap_or_default().iter().find(|field| field.name == *column);
        let missing =
            || sql_error!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", name.relname);
        found.map(|field| (field.ty, field.typmod)).ok_or_else(missing)
    }

    /// Converts `value` to `ty`, or fails with `refusal` of its present type if `context` has no such cast.
    pub(crate) fn coerce(
        &mut self,
        value: Scalar,
        ty: Type,
        context: CastContext,
        refusal: impl FnOnce(Type) -> SqlError,
    ) -> SqlResult<Scalar> {
        if value.ty == ty {
            return Ok(value);
        }
        if ty == Type::Any {
            return self.known(value);
        }
        let location = value.location;
        match value.op {
            Op::Collate(_) if value.ty == Type::Unknown => {
                let inner = self.coerce(value.args[0].clone(), ty, context, refusal)?;
                return Ok(if ty.is_collatable() { Scalar { args: vec![inner], ty, ..value } } else { inner });
            }
            Op::Row(own) if own.oid() == Type::Record.oid() && ty.fields().is_some() => {
                let row = self.construct(value.args, ty.base(), context).map_err(|error| error.at(location))?;
                return self.implicit(row.at(location), ty, "ROW");
            }
            _ => {}
        }
        if ty.contains(Type::is_domain) {
            self.definitions.usage.checks_with_routines |= self.is_checked_by_routine(ty);
        }
        let value = match self.user_cast(value, ty, context)? {
            Ok(converted) => return Ok(converted),
            Err(value) => value,
        };
        let Some(cast) = weft_functions::cast_in(value.ty, ty, context) else {
            return Err(refusal(value.ty).at(location));
        };
        if value.ty == Type::Unknown
            && let Some(op) = self.type_unknown(&value.op, ty, location).map_err(|error| error.at(location))?
        {
            return Ok(Scalar::new(op, Vec::new(), ty).at(location));
        }
        Ok(match cast.function {
            Some(function) => Scalar::new(Op::Call(function), vec![value], ty),
            None => Scalar { ty, typmod: NO_TYPMOD, ..value },
        })
    }

    fn is_checked_by_routine(&self, ty: Type) -> bool {
        let catalog = self.environment.catalog;
        let domains =
            std::iter::successors(catalog.domain(ty.scalar().oid()), |own| catalog.domain(own.base.scalar().oid()));
        let mut used = domains.flat_map(|domain| &domain.checks).flat_map(|check| &check.expression.uses);
        used.any(|address| catalog.routine(address.oid).is_some())
    }

    /// Reads a string literal, NULL or untyped parameter as `ty`. `None` if that depends on the session's settings.
    fn type_unknown(&mut self, op: &Op, ty: Type, location: i32) -> SqlResult<Option<Op>> {
        let text = match op {
            Op::Argument(index) => return self.infer_parameter(*index, ty).map(|()| Some(op.clone())),
            Op::Constant(Constant(Value::Null)) => return Ok(Some(op.clone()).filter(|_| !ty.is_domain())),
            Op::Constant(value) | Op::Literal { value, .. } => value.0.as_str(),
            _ => None,
        };
        let Some(text) = text else { return Ok(None) };
        if ty.has_stable_input() && ty != Type::RegClass {
            self.note_loose(location, Loose::Literal(ty, text.into()));
            return Ok(None);
        }
        if ty.scalar().labels().is_some() {
            self.note_loose(location, Loose::Literal(ty, text.into()));
            self.name_relation(ty.scalar().oid());
        }
        let relation = match (ty == Type::RegClass).then(|| text.parse()) {
            Some(Ok(oid)) => self.environment.catalog.relation(oid),
            Some(Err(_)) => Some(self.environment.catalog.resolve_text(self.scope(), text)?),
            None => None,
        };
        if let Some(relation) = relation {
            self.note_loose(location, Loose::RegClass(relation.oid()));
            self.name_relation(relation.oid());
            return Ok(Some(Op::Constant(Constant(Value::Reg(RegKind::Class, relation.oid())))));
        }
        let value = Constant(Value::parse(ty, text, &Style::default())?);
        Ok(Some(match *op {
            Op::Literal { index, is_negated, .. } if ty != Type::RegClass => Op::Literal { index, is_negated, value },
            _ => Op::Constant(value),
        }))
    }

    /// Takes a value of unknown type as text.
    pub(crate) fn known(&mut self, value: Scalar) -> SqlResult<Scalar> {
        if value.ty == Type::Unknown { self.implicit(value, Type::Text, "the expression") } else { Ok(value) }
    }

    pub(crate) fn implicit(&mut self, value: Scalar, ty: Type, construct: &str) -> SqlResult<Scalar> {
        self.coerce(value, ty, CastContext::Implicit, |from| {
            sql_error!(CANNOT_COERCE, "{construct} could not convert type {from} to {ty}")
        })
    }

    /// Converts the argument of a construct that takes one particular type.
    pub(crate) fn argument(&mut self, value: Scalar, ty: Type, construct: &str) -> SqlResult<Scalar> {
        self.coerce(value, ty, CastContext::Assignment, |from| {
            sql_error!(DATATYPE_MISMATCH, "argument of {construct} must be type {ty}, not type {from}")
        })
    }

    pub(crate) fn boolean(&mut self, value: Scalar, construct: &str) -> SqlResult<Scalar> {
        self.argument(value, Type::Bool, construct)
    }

    pub(crate) fn assign(
        &mut self,
        value: Scalar,
        ty: Type,
        typmod: Typmod,
        refusal: impl FnOnce(Type) -> SqlError,
    ) -> SqlResult<Scalar> {
        let hinted = |from| refusal(from).hint("You will need to rewrite or cast the expression.");
        Ok(apply_typmod(
            self.coerce(interval_literal(value, ty, typmod)?, ty, CastContext::Assignment, hinted)?,
            typmod,
            false,
        ))
    }

    pub(crate) fn cast(&mut self, value: Scalar, ty: Type, typmod: Typmod, location: i32) -> SqlResult<Scalar> {
        if ty == Type::Bit && value.ty.base().is_integer() {
            // The length decides which of the number's bits are taken.
            return Ok(self
                .builtin("bit", vec![value, Scalar::constant(typmod.max(1), Type::Int4)])?
                .with_typmod(typmod));
        }
        if ty.is_polymorphic() {
            return Ok(value);
        }
        let refusal = |from| sql_error!(CANNOT_COERCE, "cannot cast type {from} to {ty}").at(location);
        Ok(apply_typmod(
            self.coerce(interval_literal(value, ty, typmod)?, ty, CastContext::Explicit, refusal)?,
            typmod,
            true,
        ))
    }

    /// Converts all of `values` to their common type.
    pub(crate) fn unify(&mut self, values: Vec<Scalar>, construct: &str) -> SqlResult<(Vec<Scalar>, Type, Typmod)> {
        let ty = common_type(&values, construct)?;
        let values =
            values.into_iter().map(|value| self.implicit(value, ty, construct)).collect::<SqlResult<Vec<_>>>()?;
        let typmod = common_typmod(&values);
        Ok((values, ty, typmod))
    }

    /// Checks that values of this type can be sorted and grouped.
    pub(crate) fn comparable(&mut self, value: Scalar, operator: &str) -> SqlResult<Scalar> {
        let value = self.known(value)?;
        let ty = value.ty;
        if !ty.is_ordered() {
            let error = sql_error!(UNDEFINED_FUNCTION, "could not identify an {operator} operator for type {ty}");
            return Err(error.at(value.location));
        }
        Ok(value)
    }
}

/// An interval's modifier says what a bare number in a literal counts, as in `INTERVAL '1' DAY`.
fn interval_literal(literal: Scalar, ty: Type, typmod: Typmod) -> SqlResult<Scalar> {
    match (&literal.op, literal.ty, ty) {
        (Op::Constant(value) | Op::Literal { value, .. }, Type::Unknown, Type::Interval) if typmod != NO_TYPMOD => {
            let value = value.0.as_str().map(|text| Value::parse_as(ty, typmod, true, text, &Style::default()));
            let value = value.transpose().map_err(|error| error.at(literal.location))?;
            Ok(Scalar::constant(value, ty).with_typmod(typmod).at(literal.location))
        }
        _ => Ok(literal),
    }
}

pub(crate) fn apply_typmod(value: Scalar, typmod: Typmod, is_explicit: bool) -> Scalar {
    let ty = value.ty;
    match weft_functions::typmod_coercion(ty).filter(|_| typmod != NO_TYPMOD && typmod != value.typmod) {
        Some(function) => {
            let args = vec![value, Scalar::constant(typmod, Type::Int4), Scalar::constant(is_explicit, Type::Bool)];
            Scalar::new(Op::Call(function), args, ty).with_typmod(typmod)
        }
        None => value.with_typmod(typmod),
    }
}
