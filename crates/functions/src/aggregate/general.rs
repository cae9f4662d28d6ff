//! Aggregates that count, choose or collect values.

use serde::{Deserialize, Serialize};

use weft_types::{Array, Dimension, SqlResult, Type, Value, sql_error};

use super::State;
use crate::batch::nulls;
use crate::instance::Instance;
use crate::registry::Declarations;
use crate::text::check_length;
use crate::{Context, Operand};

pub(super) fn declare(all: &mut Declarations) {
    use Type::*;
    aggregates! { all;
        ["count"] () -> Int8, Count = |count| Ok(count.0.into());
        ["count"] (Any) -> Int8, Count = |count| Ok(count.0.into());
        ["any_value"] (AnyElement) -> AnyElement, Kept<FIRST> = Kept::value;
        ["bool_and", "every"] (Bool) -> Bool, Kept<LEAST> = Kept::value;
        ["array_agg"] (AnyNonArray) -> AnyArray, Collected = Collected::array;
        ["array_agg"] (AnyArray) -> AnyArray, Collected = Collected::stacked;
        ["bool_or"] (Bool) -> Bool, Kept<GREATEST> = Kept::value;
        ["string_agg"] (Text, Text) -> Text, Joined = |joined| joined.value(Text);
        ["string_agg"] (Bytea, Bytea) -> Bytea, Joined = |joined| joined.value(Bytea);
    }

    let numbers = [Int2, Int4, Int8, Float4, Float8, Numeric, Oid, Money, Inet, Tid, PgLsn, Citext, AnyEnum, Record];
    let others = [Text, Bpchar, Bytea, Date, Time, TimeTz, Timestamp, TimestampTz, Interval, AnyArray];
    for ty in numbers.into_iter().chain(others) {
        aggregates! { all;
            ["min"] (ty) -> ty, Kept<LEAST> = Kept::value;
            ["max"] (ty) -> ty, Kept<GREATEST> = Kept::value;
        }
    }
    for ty in [Int2, Int4, Int8, Bit] {
        aggregates! { all;
            ["bit_and"] (ty) -> ty, Kept<AND> = Kept::value;
            ["bit_or"] (ty) -> ty, Kept<OR> = Kept::value;
            ["bit_xor"] (ty) -> ty, Kept<XOR> = Kept::value;
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Count(i64);

impl State for Count {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        self.merge(Count((!args.iter().any(Value::is_null)).into()))
    }

    fn add_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()> {
        self.merge(Count((rows - nulls(args, rows).map_or(0, |nulls| nulls.null_count())) as i64))
    }

    fn merge(&mut self, later: Count) -> SqlResult<()> {
        self.0 += later.0;
        Ok(())
    }
}

const FIRST: u8 = 0;
const LEAST: u8 = 1;
const GREATEST: u8 = 2;
const AND: u8 = 3;
const OR: u8 = 4;
const XOR: u8 = 5;

/// One value, which each new one is combined with by `RULE`.
#[derive(Default, Serialize, Deserialize)]
struct Kept<const RULE: u8>(Value);

impl<const RULE: u8> Kept<RULE> {
    fn value(&self) -> SqlResult<Value> {
        Ok(self.0.clone())
    }
}

impl<const RULE: u8> State for Kept<RULE> {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        let Some(new) = args.first().filter(|new| !new.is_null()) else { return Ok(()) };
        let bits = |combine: fn(i64, i64) -> i64| {
            if let (Value::Encoded(encoding, old), Value::Encoded(_, new)) = (&self.0, new) {
                return Ok(encoding.value(&crate::bits::combine(
                    old,
                    new,
                    ["AND", "OR", "XOR"][usize::from(RULE % 3)],
                    combine,
                )?));
            }
            let bits = combine(self.0.as_i64().unwrap_or(0), new.as_i64().unwrap_or(0));
            SqlResult::Ok(match new {
                Value::Int2(_) => Value::Int2(bits as i16),
                Value::Int4(_) => Value::Int4(bits as i32),
                _ => Value::Int8(bits),
            })
        };
        self.0 = match RULE {
            _ if self.0.is_null() => new.clone(),
            LEAST if *new <= self.0 => new.clone(),
            GREATEST if *new >= self.0 => new.clone(),
            AND => bits(|a, b| a & b)?,
            OR => bits(|a, b| a | b)?,
            XOR => bits(|a, b| a ^ b)?,
            _ => return Ok(()),
        };
        Ok(())
    }

    fn merge(&mut self, later: Self) -> SqlResult<()> {
        self.add(&[later.0])
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}

/// Strings, each after its separator. The first separator is kept too, for when this is merged after another state.
#[derive(Default, Serialize, Deserialize)]
struct Joined {
    bytes: Vec<u8>,
    first_separator_bytes: Option<usize>,
}

impl Joined {
    fn value(&self, ty: Type) -> SqlResult<Value> {
        Value::from_cell(ty, self.first_separator_bytes.map(|start| &self.bytes[start..]))
    }

    fn append(&mut self, bytes: Option<&[u8]>) -> SqlResult<()> {
        let bytes = bytes.unwrap_or_default();
        check_length(self.bytes.len() + bytes.len()).map(|()| self.bytes.extend_from_slice(bytes))
    }
}

impl State for Joined {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        let [value @ (Value::Text(_) | Value::Bytea(_)), separator] = args else { return Ok(()) };
        separator.with_cell(|cell| self.append(cell))?;
        self.first_separator_bytes.get_or_insert(self.bytes.len());
        value.with_cell(|cell| self.append(cell))
    }

    fn merge(&mut self, later: Joined) -> SqlResult<()> {
        self.first_separator_bytes = self.first_separator_bytes.or(later.first_separator_bytes);
        self.append(Some(&later.bytes))
    }

    fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Collected {
    values: Vec<Value>,
    value_heap_bytes: usize,
    #[serde(skip)]
    element: Option<Type>,
}

impl State for Collected {
    fn start(instance: Instance, _: &Context) -> Collected {
        Collected { element: instance.returns.element(), ..Collected::default() }
    }

    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        self.value_heap_bytes += args.iter().map(Value::heap_bytes).sum::<usize>();
        self.values.extend_from_slice(args);
        check_length(self.heap_bytes())
    }

    fn merge(&mut self, later: Collected) -> SqlResult<()> {
        self.add(&later.values)
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&self.values[..]) + self.value_heap_bytes
    }
}

impl Collected {
    fn array(&self) -> SqlResult<Value> {
        Ok(self.element.filter(|_| !self.values.is_empty()).map(|ty| Array::new(ty, self.values.clone())).into())
    }

    /// The arrays, as the entries of one with another dimension.
    fn stacked(&self) -> SqlResult<Value> {
        let (mut shape, mut values) = (None, Vec::new());
        for value in &self.values {
            let Value::Array(array) = value else {
                return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "cannot accumulate null arrays"));
            };
            if shape.is_none() && array.values().is_empty() {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate empty arrays"));
            }
            if *shape.get_or_insert(array.dimensions()) != array.dimensions() {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate arrays of different dimensionality"));
            }
            values.extend_from_slice(array.values());
        }
        let Some((element, shape)) = self.element.zip(shape) else { return Ok(Value::Null) };
        let outer = Dimension { lower: 1, length: self.values.len() as i32 };
        Ok(Array::with_dimensions(element, [&[outer], shape].concat(), values)?.into())
    }
}
