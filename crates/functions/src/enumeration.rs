use weft_types::{Array, Enum, SqlResult, Type, Value, sql_error};

use crate::declare::AnyEnum;
use crate::registry::Declarations;

type Member<'a> = Option<AnyEnum<&'a Value>>;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        generic ["enum_first"] (_any: Member) -> AnyEnum<Value>, Stable (_, this) = end(Enum::all(this.returns).next(), this.returns)?;
        generic ["enum_last"] (_any: Member) -> AnyEnum<Value>, Stable (_, this) = end(Enum::all(this.returns).next_back(), this.returns)?;
        generic ["enum_range"] (_any: Member) -> Array, Stable (_, this) = between(this.returns.scalar(), None, None);
        generic ["enum_range"] (first: Member, last: Member) -> Array, Stable (_, this) = between(this.returns.scalar(), first, last);
    }
}

fn end(value: Option<Enum>, ty: Type) -> SqlResult<AnyEnum<Value>> {
    let empty = || sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "enum {ty} contains no values");
    value.map(|value| AnyEnum(value.into())).ok_or_else(empty)
}

fn between(ty: Type, first: Member, last: Member) -> Array {
    let is_inside = |value: &Value| {
        first.as_ref().is_none_or(|first| first.0 <= value) && last.as_ref().is_none_or(|last| value <= last.0)
    };
    Array::new(ty, Enum::all(ty).map(Value::from).filter(is_inside).collect())
}
