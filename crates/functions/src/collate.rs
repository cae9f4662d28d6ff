//! What changes under a collation other than the default: the order of text, and its case.

use weft_types::{Collation, SqlResult, Type, Value};

use crate::batch::for_each_row;
use crate::instance::{Instance, Recipe, intern, scalar_body};
use crate::registry::Declarations;
use crate::text::like;
use crate::{Accumulator, Body, Comparison, Context, Function, Operand};

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all.collated();
        generic ["lower"] (text: &str) -> String, Immutable (_, this) = this.collation.lowercase(text);
        generic ["upper"] (text: &str) -> String, Immutable (_, this) = this.collation.uppercase(text);
        generic ["casefold"] (text: &str) -> String, Immutable (_, this) = this.collation.fold_case(text);
        generic ["initcap"] (text: &str) -> String, Immutable (_, this) = this.collation.capitalize(text);
        generic ["~~*"] (text: &str, pattern: &str) -> bool, Immutable (_, this) =
            like(&this.collation.lowercase(text), &this.collation.lowercase(pattern))?;
        generic ["!~~*"] (text: &str, pattern: &str) -> bool, Immutable (_, this) =
            !like(&this.collation.lowercase(text), &this.collation.lowercase(pattern))?;
    }
}

/// A value that sorts, by its own order, as `value` does under the collation.
fn key(value: &Value, collation: Collation) -> Value {
    match value {
        Value::Text(text) => collation.sort_key(text).into(),
        Value::Bpchar(text) => collation.sort_key(text.unpadded()).into(),
        Value::Array(array) => array.map(Type::Bytea, |value| Ok(key(value, collation))).ok().into(),
        _ => value.clone(),
    }
}

/// The function that gives what to sort values of `ty` by, or `None` if their own order is that of the collation.
pub fn sort_key(ty: Type, collation: Collation) -> Option<&'static Function> {
    if collation.is_bytewise() || !ty.is_collatable() || ty.base().scalar() == Type::Citext {
        return None;
    }
    let returns = if ty.base().element().is_some() { Type::Bytea.array()? } else { Type::Bytea };
    Some(intern(Recipe::SortKey { collation: collation.identity() }, &[ty], returns, || {
        let body = scalar_body(move |args, _| Ok(args.first().map(|value| key(value, collation)).into()));
        Function { name: "collate", ..Function::new(&[], returns, body) }
    }))
}

/// Makes the body of a function that depends on nothing but the order of its arguments, if the collation changes it.
pub(crate) fn by_order(function: &Function, collation: Collation) -> Option<fn(Instance) -> Body> {
    sort_key(*function.args.first()?, collation)?;
    Some(match (function.comparison, function.name) {
        (Some(Comparison::Eq | Comparison::NotEq), _) if collation.is_deterministic() => return None,
        (Some(Comparison::Eq), _) => |this| comparison(Comparison::Eq, this),
        (Some(Comparison::NotEq), _) => |this| comparison(Comparison::NotEq, this),
        (Some(Comparison::Lt), _) => |this| comparison(Comparison::Lt, this),
        (Some(Comparison::LtEq), _) => |this| comparison(Comparison::LtEq, this),
        (Some(Comparison::Gt), _) => |this| comparison(Comparison::Gt, this),
        (Some(Comparison::GtEq), _) => |this| comparison(Comparison::GtEq, this),
        (None, "min") if matches!(function.body, Body::Aggregate(_)) => |this| extreme(Comparison::Lt, this),
        (None, "max") if matches!(function.body, Body::Aggregate(_)) => |this| extreme(Comparison::Gt, this),
        _ => return None,
    })
}

fn comparison(comparison: Comparison, Instance { collation, .. }: Instance) -> Body {
    scalar_body(move |args, _| match args {
        [a, b] if !a.is_null() && !b.is_null() => {
            Ok(comparison.holds(key(a, collation).cmp(&key(b, collation))).into())
        }
        _ => Ok(Value::Null),
    })
}

fn extreme(wins: Comparison, Instance { collation, .. }: Instance) -> Body {
    let start = move |_: &Context| -> Box<dyn Accumulator> {
        Box::new(Extreme { wins, collation, value: Value::Null, key: Value::Null })
    };
    Body::Aggregate(Box::leak(Box::new(start)))
}

/// The least or greatest value under a collation.
struct Extreme {
    wins: Comparison,
    collation: Collation,
    value: Value,
    key: Value,
}

impl Accumulator for Extreme {
    fn update(&mut self, args: &[Value]) -> SqlResult<()> {
        for value in args.iter().filter(|value| !value.is_null()) {
            let key = key(value, self.collation);
            if self.value.is_null() || self.wins.holds(key.cmp(&self.key)) {
                (self.value, self.key) = (value.clone(), key);
            }
        }
        Ok(())
    }

    fn update_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()> {
        for_each_row(args, rows, |args| self.update(args))
    }

    fn state(&self) -> Vec<u8> {
        crate::aggregate::encode(&self.value)
    }

    fn merge(&mut self, state: &[u8]) -> SqlResult<()> {
        self.update(&[crate::aggregate::decode(state)?])
    }

    fn finish(&self) -> SqlResult<Value> {
        Ok(self.value.clone())
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.value.heap_bytes() + self.key.heap_bytes()
    }
}
