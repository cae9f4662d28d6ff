use serde::{Deserialize, Serialize};
use weft_types::{Ranges, SqlResult, Type, Value};

use super::State;
use crate::range::intersection;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    for ty in [Type::AnyRange, Type::AnyMultirange] {
        aggregates! { all;
            ["range_agg"] (ty) -> Type::AnyMultirange, Union = Union::value;
            ["range_intersect_agg"] (ty) -> ty, Intersection = |shared| Ok(shared.0.clone());
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Union(Vec<Value>);

impl Union {
    fn value(&self) -> SqlResult<Value> {
        let all =
            || self.0.iter().filter_map(|value| if let Value::Ranges(ranges) = value { Some(ranges) } else { None });
        let ty = all().next().map(|first| first.ty().multirange().unwrap_or(first.ty()));
        Ok(ty.map(|ty| Ranges::new(ty, all().flat_map(|ranges| ranges.spans()).cloned())).into())
    }
}

impl State for Union {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        self.0.extend(args.iter().filter(|arg| !arg.is_null()).cloned());
        Ok(())
    }

    fn merge(&mut self, later: Union) -> SqlResult<()> {
        self.add(&later.0)
    }

    fn heap_bytes(&self) -> usize {
        4 * size_of_val(&self.0[..])
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Intersection(Value);

impl State for Intersection {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        match (&self.0, args) {
            (Value::Ranges(old), [Value::Ranges(new)]) => self.0 = intersection(old, new).into(),
            (_, [new @ Value::Ranges(_)]) => self.0 = new.clone(),
            _ => {}
        }
        Ok(())
    }

    fn merge(&mut self, later: Intersection) -> SqlResult<()> {
        self.add(&[later.0])
    }
}
