//! Integer arithmetic in registers. It only ever gives a result: a NULL or an error is left to the declared operator.

use weft_binder::{Op, Scalar};
use weft_functions::Syntax;
use weft_types::{Type, Value};

#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    symbol: u8,
    bits: u8,
}

pub(crate) fn are_integers(scalars: &[Scalar]) -> bool {
    scalars.iter().all(|scalar| matches!(scalar.ty, Type::Int2 | Type::Int4 | Type::Int8))
}

#[inline]
pub(crate) fn integer_of(value: &Value) -> Option<i64> {
    match *value {
        Value::Int4(value) => Some(value.into()),
        Value::Int8(value) => Some(value),
        Value::Int2(value) => Some(value.into()),
        _ => None,
    }
}

impl Arithmetic {
    /// For a call of a built-in function.
    pub fn of(call: &Scalar) -> Option<Arithmetic> {
        let Op::Call(function) = call.op else { return None };
        let &[symbol @ (b'+' | b'-' | b'*' | b'/' | b'%')] = function.name.as_bytes() else { return None };
        let bits = match function.returns {
            Type::Int2 => 16,
            Type::Int4 => 32,
            Type::Int8 => 64,
            _ => return None,
        };
        let is_plain = function.syntax == Syntax::Operator && call.args.len() == 2 && are_integers(&call.args);
        is_plain.then_some(Arithmetic { symbol, bits })
    }

    #[inline]
    pub fn apply(self, left: i64, right: i64) -> Option<i64> {
        let result = match self.symbol {
            b'+' => left.checked_add(right),
            b'-' => left.checked_sub(right),
            b'*' => left.checked_mul(right),
            b'/' => left.checked_div(right),
            _ => left.checked_rem(right),
        };
        result.filter(|result| matches!(result >> (self.bits - 1), 0 | -1))
    }

    #[inline]
    pub fn value(self, result: i64) -> Value {
        match self.bits {
            16 => Value::Int2(result as i16),
            32 => Value::Int4(result as i32),
            _ => Value::Int8(result),
        }
    }
}
