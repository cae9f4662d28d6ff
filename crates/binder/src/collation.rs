//! Which collation an expression has. It is worked out only in statements that have met one that is not the default.

use weft_parser::{ast, name_parts};
use weft_types::{Collation, SqlError, SqlResult, Type, TypeKind, sql_error};

use crate::binder::{Binder, deeper};
use crate::{Op, Scalar};

#[derive(Clone, Copy)]
enum Derived {
    Implicit(Collation),
    Conflict(Collation, Collation),
    Explicit(Collation),
}

const DEFAULT: Derived = Derived::Implicit(Collation::DEFAULT);

fn combine(left: Derived, right: Derived) -> SqlResult<Derived> {
    Ok(match (left, right) {
        (Derived::Explicit(a), Derived::Explicit(b)) if a != b => {
            let (a, b) = (a.name(), b.name());
            return Err(sql_error!(
                COLLATION_MISMATCH,
                "collation mismatch between explicit collations \"{a}\" and \"{b}\""
            ));
        }
        (strong @ Derived::Explicit(_), _) | (_, strong @ Derived::Explicit(_)) => strong,
        (strong @ Derived::Conflict(..), _) | (_, strong @ Derived::Conflict(..)) => strong,
        (Derived::Implicit(a), _) if a == Collation::DEFAULT => right,
        (Derived::Implicit(a), Derived::Implicit(b)) if a != b && b != Collation::DEFAULT => Derived::Conflict(a, b),
        _ => left,
    })
}

fn of_type(ty: Type) -> Collation {
    match ty.scalar().definition().map(|definition| &definition.kind) {
        Some(&TypeKind::Domain { base, collation, .. }) if collation == Collation::DEFAULT => of_type(base),
        Some(&TypeKind::Domain { collation, .. }) => collation,
        _ => Collation::DEFAULT,
    }
}

impl Binder<'_> {
    /// That of a stored column.
    pub(crate) fn column_collation(&mut self, own: Collation, ty: Type) -> Collation {
        let collation = if own == Collation::DEFAULT { of_type(ty) } else { own };
        self.has_collations |= collation != Collation::DEFAULT;
        collation
    }

    pub(crate) fn named_collation(&mut self, name: &[ast::Node]) -> SqlResult<Collation> {
        let parts = name_parts(name);
        let (schema, last) = self.split_name(&parts)?;
        if let Some(builtin) = Collation::named(last).filter(|_| matches!(schema, None | Some("pg_catalog"))) {
            return Ok(builtin);
        }
        let missing =
            || sql_error!(UNDEFINED_OBJECT, "collation \"{}\" for encoding \"UTF8\" does not exist", parts.join("."));
        let found = self.environment.catalog.find_collation(self.scope(), schema, last).ok_or_else(missing)?.clone();
        self.name_relation(found.oid);
        Ok(found.collation)
    }

    /// `COLLATION FOR (value)`.
    pub(crate) fn collation_name(&self, value: &Scalar) -> SqlResult<Scalar> {
        let name = match self.derive(value)? {
            _ if value.ty == Type::Unknown => None,
            _ if !value.ty.is_collatable() => {
                return Err(sql_error!(DATATYPE_MISMATCH, "collations are not supported by type {}", value.ty));
            }
            Derived::Conflict(..) => None,
            _ => Some(self.result_collation([value])?),
        };
        Ok(Scalar::constant(name.map(|own| weft_types::quote_identifier(own.name()).into_owned()), Type::Text))
    }

    pub(crate) fn collate(&mut self, clause: &ast::CollateClause) -> SqlResult<Scalar> {
        let value = self.child(&clause.arg)?;
        let (ty, typmod) = (value.ty, value.typmod);
        if !ty.is_collatable() && ty != Type::Unknown {
            return Err(sql_error!(DATATYPE_MISMATCH, "collations are not supported by type {ty}").at(clause.location));
        }
        let collation = self.named_collation(&clause.collname).map_err(|error| error.at(clause.location))?;
        self.has_collations = true;
        Ok(Scalar::new(Op::Collate(collation), vec![value], ty).with_typmod(typmod))
    }

    fn derive(&self, value: &Scalar) -> SqlResult<Derived> {
        Ok(match &value.op {
            Op::Collate(collation) => Derived::Explicit(*collation),
            _ if !value.ty.is_collatable() => DEFAULT,
            Op::Column(id) | Op::Outer(id) => Derived::Implicit(self.definitions.columns[*id].collation),
            Op::Argument(argument) => {
                let own = self.variable_collations.iter().find(|own| own.0 == *argument).map(|own| own.1);
                Derived::Implicit(own.filter(|&own| own != Collation::DEFAULT).unwrap_or(of_type(value.ty)))
            }
            Op::Subquery(subquery) => {
                let output = self.definitions.subplans[subquery.subplan].outputs.first();
                output.map_or(DEFAULT, |&id| Derived::Implicit(self.definitions.columns[id].collation))
            }
            _ => combine(Derived::Implicit(of_type(value.ty)), deeper(|| self.derive_all(&value.args))?)?,
        })
    }

    fn derive_all<'s>(&self, values: impl IntoIterator<Item = &'s Scalar>) -> SqlResult<Derived> {
        values
            .into_iter()
            .try_fold(DEFAULT, |all, value| combine(all, self.derive(value)?).map_err(|error| error.at(value.location)))
    }

    /// The collation that `values` have together, or else the two that conflict.
    fn joint<'s>(&self, values: impl IntoIterator<Item = &'s Scalar>) -> SqlResult<Result<Collation, [Collation; 2]>> {
        Ok(match if self.has_collations { self.derive_all(values)? } else { DEFAULT } {
            Derived::Implicit(collation) | Derived::Explicit(collation) => Ok(collation),
            Derived::Conflict(a, b) => Err([a, b]),
        })
    }

    /// For a column that is computed from `values`.
    pub(crate) fn result_collation<'s>(&self, values: impl IntoIterator<Item = &'s Scalar>) -> SqlResult<Collation> {
        Ok(self.joint(values)?.unwrap_or_default())
    }

    /// `function` under the collation of its arguments.
    pub(crate) fn collated(
        &self,
        function: &'static weft_functions::Function,
        args: &[Scalar],
    ) -> SqlResult<&'static weft_functions::Function> {
        match self.joint(args)? {
            Ok(collation) => Ok(function.collated(collation)),
            Err(_) if matches!(function.body, weft_functions::Body::User { .. }) => Ok(function),
            Err(both) if both.iter().all(|&own| function.collated(own) == function) => Ok(function),
            Err(_) => Err(sql_error!(
                INDETERMINATE_COLLATION,
                "could not determine which collation to use for string comparison"
            )
            .hint("Use the COLLATE clause to set the collation explicitly.")),
        }
    }

    fn determinate(&self, value: &Scalar) -> SqlResult<Collation> {
        self.joint([value])?.map_err(|[a, b]| {
            sql_error!(
                COLLATION_MISMATCH,
                "collation mismatch between implicit collations \"{}\" and \"{}\"",
                a.name(),
                b.name()
            )
            .hint("You can choose the collation by applying the COLLATE clause to one or both expressions.")
            .at(value.location)
        })
    }

    /// What to sort by in place of `value`, if its collation does not order it by its bytes.
    pub(crate) fn sort_key(&self, value: &Scalar) -> SqlResult<Option<Scalar>> {
        let key = weft_functions::sort_key(value.ty, self.determinate(value)?);
        Ok(key.map(|function| Scalar::new(Op::Call(function), vec![value.clone()], function.returns)))
    }

    pub(crate) fn ordered(&mut self, value: Scalar) -> SqlResult<Scalar> {
        let value = self.comparable(value, "ordering")?;
        Ok(self.sort_key(&value)?.unwrap_or(value))
    }

    /// For a value that is hashed as it is.
    pub(crate) fn grouped(&mut self, value: Scalar) -> SqlResult<Scalar> {
        let value = self.comparable(value, "equality")?;
        match self.determinate(&value)?.is_deterministic() {
            true => Ok(value),
            false => Err(SqlError::unsupported("grouping by a nondeterministic collation").at(value.location)),
        }
    }
}
