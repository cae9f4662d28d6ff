//! Settles the polymorphic types of a signature from the types of a call.

use weft_types::{SqlResult, Type, sql_error};

use crate::{CastContext, can_coerce};

/// The type to which all of `types` convert, as for `UNION` and `CASE`.
///
/// An error gives the position of the first that does not fit, the choice before it, and its type.
pub fn common_type(types: impl IntoIterator<Item = Type>) -> Result<Type, (usize, Type, Type)> {
    let (mut best, mut first, mut is_uniform) = (Type::Unknown, None, true);
    for (position, given) in types.into_iter().enumerate() {
        is_uniform &= *first.get_or_insert(given) == given;
        let ty = given.base();
        let converts = |from, to| can_coerce(from, to, CastContext::Implicit);
        best = match best {
            _ if ty == Type::Unknown || ty == best => best,
            Type::Unknown => ty,
            // Anonymous records of different shapes, or arrays of them.
            _ if ty.oid() == best.oid() => Type::from_oid(ty.oid()).unwrap_or(best),
            _ if ty.category() != best.category() => return Err((position, best, ty)),
            _ if !best.is_preferred() && converts(best, ty) && !converts(ty, best) => ty,
            _ => best,
        };
    }
    Ok(if best == Type::Unknown { Type::Text } else { first.filter(|_| is_uniform).unwrap_or(best) })
}

/// What one family of polymorphic types stands for.
#[derive(Default)]
struct Family {
    element: Option<Type>,
    array: Option<Type>,
    range: Option<Type>,
}

#[derive(Default)]
pub(crate) struct Settled {
    any: Family,
    compatible: Family,
}

/// Records `ty` in `slot`, unless that holds another.
fn agree(slot: &mut Option<Type>, ty: Type) -> Option<()> {
    let known = *slot.get_or_insert(ty);
    if known != ty && known.oid() == ty.oid() {
        *slot = Type::from_oid(ty.oid());
    }
    (known.oid() == ty.oid()).then_some(())
}

impl Settled {
    /// `None` if the arguments do not agree. Each pair is a parameter's type and its argument's.
    pub(crate) fn from_arguments(pairs: impl Iterator<Item = (Type, Type)> + Clone) -> Option<Settled> {
        let (Settled { mut any, mut compatible }, mut candidates) = (Settled::default(), Vec::new());
        for (wanted, given) in pairs.clone().filter(|&(_, given)| given != Type::Unknown) {
            let base = given.base();
            match wanted {
                Type::AnyElement | Type::AnyNonArray | Type::AnyEnum => agree(&mut any.element, given)?,
                Type::AnyArray if given == Type::AnyArray => agree(&mut any.array, given)?,
                Type::AnyArray => agree(&mut any.array, base).and(agree(&mut any.element, base.element()?))?,
                Type::AnyRange => agree(&mut any.range, base)?,
                Type::AnyMultirange => agree(&mut any.range, base.range()?)?,
                Type::AnyCompatible | Type::AnyCompatibleNonArray => candidates.push(given),
                Type::AnyCompatibleArray => candidates.push(base.element()?),
                Type::AnyCompatibleRange => agree(&mut compatible.range, base)?,
                Type::AnyCompatibleMultirange => agree(&mut compatible.range, base.range()?)?,
                _ => {}
            }
        }
        if let Some(range) = any.range {
            agree(&mut any.element, range.subtype()?)?;
        }
        if let Some(range) = compatible.range {
            candidates.push(range.subtype()?);
            compatible.element = range.subtype();
        }
        let common = common_type(candidates.iter().copied()).ok()?;
        agree(&mut compatible.element, common)?;
        let is_array = |element: Option<Type>| element.is_some_and(|ty| ty.base().element().is_some());
        let is_allowed = |(wanted, _)| match wanted {
            Type::AnyNonArray => !is_array(any.element),
            Type::AnyCompatibleNonArray => !is_array(compatible.element),
            Type::AnyEnum => any.element.is_some_and(|ty| ty.labels().is_some() && !ty.is_domain()),
            _ => true,
        };
        let converts = candidates.iter().all(|&ty| can_coerce(ty, common, CastContext::Implicit));
        (converts && { pairs }.all(is_allowed)).then_some(Settled { any, compatible })
    }

    /// The type that `ty` stands for in this call.
    pub(crate) fn settle(&self, ty: Type) -> SqlResult<Type> {
        if !ty.contains(Type::is_polymorphic) {
            return Ok(ty);
        }
        if let Some(fields) = ty.fields() {
            let field =
                |field: &weft_types::Field| Ok(weft_types::Field { ty: self.settle(field.ty)?, ..field.clone() });
            return Ok(Type::record_of(fields.iter().map(field).collect::<SqlResult<_>>()?));
        }
        let family = if ty.name().starts_with("anycompatible") { &self.compatible } else { &self.any };
        let unknown =
            || sql_error!(DATATYPE_MISMATCH, "could not determine polymorphic type because input has type unknown");
        match ty {
            Type::AnyArray | Type::AnyCompatibleArray => {
                let Some(element) = family.element else { return family.array.ok_or_else(unknown) };
                let array = family.array.filter(|array| array.element() == Some(element)).or(element.array());
                array.ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "could not find array type for data type {element}"))
            }
            Type::AnyRange | Type::AnyCompatibleRange => family.range.ok_or_else(unknown),
            Type::AnyMultirange | Type::AnyCompatibleMultirange => {
                family.range.and_then(Type::multirange).ok_or_else(unknown)
            }
            _ => family.element.ok_or_else(unknown),
        }
    }
}
