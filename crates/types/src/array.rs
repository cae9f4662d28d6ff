use std::cmp::Ordering;

use weft_kv::{Key, Row, RowBuilder};

use crate::key::encoded_length;
use crate::{KeyOrder, SqlResult, Type, Value, sql_error};

pub(crate) const DIMENSIONS_MAX: usize = 6;
const VALUES_MAX: usize = 134_217_727;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The first subscript.
    pub lower: i32,
    pub length: i32,
}

impl Dimension {
    pub fn upper(self) -> i32 {
        self.lower + (self.length - 1)
    }
}

/// A rectangular array, with its last subscript varying fastest. An empty one has no dimensions.
#[derive(Clone, Debug)]
pub struct Array {
    element: Type,
    dimensions: Vec<Dimension>,
    values: Vec<Value>,
    /// An `int2vector` or `oidvector`.
    is_vector: bool,
}

impl Array {
    /// One dimension, subscripted from 1. `element` must have an array type.
    pub fn new(element: Type, values: Vec<Value>) -> Array {
        let dimension = Dimension { lower: 1, length: values.len() as i32 };
        let dimensions = if values.is_empty() { Vec::new() } else { vec![dimension] };
        Array { element, dimensions, values, is_vector: false }
    }

    /// An `int2vector` or `oidvector`, which is subscripted from 0.
    pub fn vector(element: Type, values: Vec<Value>) -> Array {
        Array::new(element, values).into_vector()
    }

    pub(crate) fn into_vector(mut self) -> Array {
        self.dimensions.iter_mut().for_each(|dimension| dimension.lower = 0);
        Array { is_vector: true, ..self }
    }

    pub(crate) fn is_vector(&self) -> bool {
        self.is_vector
    }

    pub fn with_dimensions(element: Type, dimensions: Vec<Dimension>, values: Vec<Value>) -> SqlResult<Array> {
        if Array::capacity(&dimensions)? != values.len() {
            let message = "multidimensional arrays must have array expressions with matching dimensions";
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "{message}"));
        }
        let dimensions = if values.is_empty() { Vec::new() } else { dimensions };
        Ok(Array { element, dimensions, values, is_vector: false })
    }

    /// How many values fill these dimensions, if they are within the limits.
    pub fn capacity(dimensions: &[Dimension]) -> SqlResult<usize> {
        if dimensions.len() > DIMENSIONS_MAX {
            return Err(too_many_dimensions());
        }
        dimensions.iter().try_fold(usize::from(!dimensions.is_empty()), |count, &Dimension { lower, length }| {
            if lower.checked_add(length).is_none() {
                return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "array lower bound is too large: {lower}"));
            }
            let count = usize::try_from(length).ok().map(|length| count * length).filter(|&count| count <= VALUES_MAX);
            count.ok_or_else(|| {
                sql_error!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed ({VALUES_MAX})")
            })
        })
    }

    pub fn element(&self) -> Type {
        self.element
    }

    pub fn ty(&self) -> Type {
        match self.element {
            Type::Int2 if self.is_vector => Type::Int2Vector,
            Type::Oid if self.is_vector => Type::OidVector,
            element => element.array().unwrap_or(Type::AnyArray),
        }
    }

    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// `None` unless there is one subscript for each dimension, within its bounds.
    pub fn get(&self, subscripts: &[i32]) -> Option<&Value> {
        let index = self.dimensions.iter().zip(subscripts).try_fold(0, |index, (dimension, &subscript)| {
            let is_inside = (dimension.lower..=dimension.upper()).contains(&subscript);
            is_inside.then(|| index * dimension.length as usize + (subscript - dimension.lower) as usize)
        });
        self.values.get(index.filter(|_| subscripts.len() == self.dimensions.len())?)
    }

    /// An array of the same shape whose values are of type `element`.
    pub fn map(&self, element: Type, convert: impl FnMut(&Value) -> SqlResult<Value>) -> SqlResult<Array> {
        let values = self.values.iter().map(convert).collect::<SqlResult<_>>()?;
        Ok(Array { element, dimensions: self.dimensions.clone(), values, is_vector: false })
    }

    /// The number of dimensions, their lengths, then their lower bounds: what orders arrays with the same values.
    fn shape(&self) -> impl Iterator<Item = i32> {
        let lengths = self.dimensions.iter().map(|dimension| dimension.length);
        let lowers = self.dimensions.iter().map(|dimension| dimension.lower);
        [self.dimensions.len() as i32].into_iter().chain(lengths).chain(lowers)
    }

    fn from_shape(element: Type, shape: &[i32], values: Vec<Value>) -> Option<Array> {
        let (&rank, rest) = shape.split_first()?;
        let (lengths, lowers) = rest.split_at_checked(rank.try_into().ok()?)?;
        let dimensions = lengths.iter().zip(lowers).map(|(&length, &lower)| Dimension { lower, length }).collect();
        Array::with_dimensions(element, dimensions, values).ok()
    }

    /// A row whose first cell is the shape, and whose others are the values.
    pub(crate) fn to_cell(&self) -> Row {
        let mut row = RowBuilder::default();
        row.push(Some(&self.shape().flat_map(i32::to_le_bytes).collect::<Vec<_>>()));
        self.values.iter().for_each(|value| value.push_cell(&mut row));
        row.finish()
    }

    pub(crate) fn from_cell(element: Type, cell: &[u8]) -> Option<Array> {
        let mut cells = weft_kv::Cells::of(cell);
        let words = cells.next()??.as_chunks().0.iter();
        let shape: smallvec::SmallVec<[_; 4]> = words.map(|word| i32::from_le_bytes(*word)).collect();
        let mut values = Vec::with_capacity(cells.clone().count());
        for cell in cells {
            values.push(Value::from_cell(element, cell).ok()?);
        }
        Array::from_shape(element, &shape, values)
    }

    pub(crate) fn write_key(&self, key: &mut Key) {
        self.values.iter().for_each(|value| value.write_key(KeyOrder::ASC, key));
        key.push(0);
        self.shape().for_each(|number| Value::Int4(number).write_key(KeyOrder::ASC, key));
    }

    /// The length of the array at the start of `key`, whose bytes are XORed with `mask`.
    pub(crate) fn key_length(element: Type, mask: u8, key: &[u8]) -> Option<usize> {
        let mut end = 1;
        while *key.get(end)? != mask {
            end += encoded_length(element, mask, &key[end..])?;
        }
        let order = KeyOrder { descending: mask != 0, nulls_first: false };
        let mut rest = &key[end + 1..];
        let rank = Value::read_key(Type::Int4, order, &mut rest).ok()?.as_i64()?;
        (0..2 * rank).try_for_each(|_| crate::skip_key(Type::Int4, order, &mut rest)).ok()?;
        Some(key.len() - rest.len())
    }

    pub(crate) fn from_key(element: Type, mut key: &[u8]) -> Option<Array> {
        let (mut values, mut shape) = (Vec::new(), Vec::new());
        while *key.first()? != 0 {
            values.push(Value::read_key(element, KeyOrder::ASC, &mut key).ok()?);
        }
        key = &key[1..];
        while !key.is_empty() {
            shape.push(Value::read_key(Type::Int4, KeyOrder::ASC, &mut key).ok()?.as_i64()? as i32);
        }
        Array::from_shape(element, &shape, values)
    }
}

pub(crate) fn too_many_dimensions() -> crate::SqlError {
    sql_error!(PROGRAM_LIMIT_EXCEEDED, "number of array dimensions exceeds the maximum allowed ({DIMENSIONS_MAX})")
}

impl Ord for Array {
    fn cmp(&self, other: &Array) -> Ordering {
        self.values.cmp(&other.values).then_with(|| self.shape().cmp(other.shape()))
    }
}

impl PartialOrd for Array {
    fn partial_cmp(&self, other: &Array) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Array) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Array {}
