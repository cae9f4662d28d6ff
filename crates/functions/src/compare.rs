use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use weft_types::{Category, Numeric, SqlResult, Type, Value, sql_error};

use crate::batch::{Collect, Kernel, Lane, Lanes, nulls};
use crate::declare::{Rest, Row, Xid, wrong_arguments};
use crate::registry::Declarations;
use crate::{Body, Context, Function, Operand};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Comparison {
    const ALL: [Comparison; 6] =
        [Comparison::Eq, Comparison::NotEq, Comparison::Lt, Comparison::LtEq, Comparison::Gt, Comparison::GtEq];

    #[inline]
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Comparison::Eq => ordering.is_eq(),
            Comparison::NotEq => ordering.is_ne(),
            Comparison::Lt => ordering.is_lt(),
            Comparison::LtEq => ordering.is_le(),
            Comparison::Gt => ordering.is_gt(),
            Comparison::GtEq => ordering.is_ge(),
        }
    }

    pub fn symbol(self) -> &'static str {
        ["=", "<>", "<", "<=", ">", ">="][self as usize]
    }
}

fn compare<const COMPARISON: usize>(args: &[Value], _: &Context) -> SqlResult<Value> {
    match args {
        [Value::Null, _] | [_, Value::Null] => Ok(Value::Null),
        [a, b] => Ok(Comparison::ALL[COMPARISON].holds(a.cmp(b)).into()),
        _ => Err(wrong_arguments()),
    }
}

fn compare_lanes<'a, T: Lane<'a> + Ord>(
    comparison: Comparison,
    operands: &'a [Operand],
    rows: usize,
) -> SqlResult<arrow::array::ArrayRef> {
    let (a, b) = (Lanes::<T>::new(operands.first())?, Lanes::<T>::new(operands.get(1))?);
    bool::collect(rows, nulls(operands, rows), |row| Ok(comparison.holds(a.get(row)?.cmp(&b.get(row)?))))
}

/// The loop for two operands of one type, if its arrays hold something that Rust orders as SQL does.
fn kernel<const COMPARISON: usize>(ty: Type) -> Option<Kernel> {
    Some(match ty {
        Type::Int4 | Type::Date => {
            |operands, rows, _| compare_lanes::<i32>(Comparison::ALL[COMPARISON], operands, rows)
        }
        Type::Int8 | Type::Timestamp | Type::TimestampTz => {
            |operands, rows, _| compare_lanes::<i64>(Comparison::ALL[COMPARISON], operands, rows)
        }
        Type::Text => |operands, rows, _| compare_lanes::<&str>(Comparison::ALL[COMPARISON], operands, rows),
        Type::Numeric => |operands, rows, _| compare_lanes::<Numeric>(Comparison::ALL[COMPARISON], operands, rows),
        _ => return None,
    })
}

fn declare_comparison<const COMPARISON: usize>(all: &mut Declarations) {
    // A varchar is compared as text and a regclass as an OID, through their implicit casts.
    let has_own = |ty: &Type| {
        let is_borrowed = matches!(ty, Type::Varchar | Type::Int2Vector | Type::PgNodeTree) || ty.reg_kind().is_some();
        ty.is_ordered() && !is_borrowed && ty.category() != Category::Range
    };
    let families = [Type::AnyArray, Type::AnyEnum, Type::AnyRange, Type::AnyMultirange];
    let same = Type::SCALARS.iter().copied().filter(has_own).chain(families).map(|ty| [ty, ty]);
    let mixed = [
        [Type::Int2, Type::Int4],
        [Type::Int2, Type::Int8],
        [Type::Int4, Type::Int8],
        [Type::Float4, Type::Float8],
        [Type::Name, Type::Text],
        [Type::Inet, Type::Cidr],
    ];
    let comparison = Comparison::ALL[COMPARISON];
    for args @ [a, b] in same.chain(mixed).chain(mixed.map(|[a, b]| [b, a])) {
        let function = Function::new(&args, Type::Bool, Body::Scalar(&compare::<COMPARISON>));
        let kernel = kernel::<COMPARISON>(a).filter(|_| a == b);
        all.add(&[comparison.symbol().into()], Function { comparison: Some(comparison), kernel, ..function });
    }
}

pub(crate) fn declare(all: &mut Declarations) {
    declare_comparison::<0>(all);
    declare_comparison::<1>(all);
    declare_comparison::<2>(all);
    declare_comparison::<3>(all);
    declare_comparison::<4>(all);
    declare_comparison::<5>(all);
    declare! { all;
        scalar ["=", "xideqint4"] (id: Xid<u32>, number: i32) -> bool = *id == number as u32;
        scalar ["<>", "xidneqint4"] (id: Xid<u32>, number: i32) -> bool = *id != number as u32;
        scalar ["~<~", "text_pattern_lt"] (a: &str, b: &str) -> bool = a < b;
        scalar ["~<=~", "text_pattern_le"] (a: &str, b: &str) -> bool = a <= b;
        scalar ["~>~", "text_pattern_gt"] (a: &str, b: &str) -> bool = a > b;
        scalar ["~>=~", "text_pattern_ge"] (a: &str, b: &str) -> bool = a >= b;
        scalar ["*=", "record_image_eq"] (a: Row<&Value>, b: Row<&Value>) -> bool = compare_records(&a, &b, true)?.is_eq();
        scalar ["*<>", "record_image_ne"] (a: Row<&Value>, b: Row<&Value>) -> bool = compare_records(&a, &b, true)?.is_ne();
        scalar ["*<", "record_image_lt"] (a: Row<&Value>, b: Row<&Value>) -> bool = compare_records(&a, &b, true)?.is_lt();
        scalar ["*<=", "record_image_le"] (a: Row<&Value>, b: Row<&Value>) -> bool = compare_records(&a, &b, true)?.is_le();
        scalar ["*>", "record_image_gt"] (a: Row<&Value>, b: Row<&Value>) -> bool = compare_records(&a, &b, true)?.is_gt();
        scalar ["*>=", "record_image_ge"] (a: Row<&Value>, b: Row<&Value>) -> bool = compare_records(&a, &b, true)?.is_ge();
        scalar ["order of records"] (a: &Value, b: &Value) -> i32 = compare_records(a, b, false)? as i32;
        scalar ["num_nulls"] (args: Rest) -> i32 = args.0.iter().filter(|arg| arg.is_null()).count() as i32;
        scalar ["num_nonnulls"] (args: Rest) -> i32 = args.0.iter().filter(|arg| !arg.is_null()).count() as i32;
    }
}

/// Fails at the first fields that cannot be compared, unless earlier ones decide. `by_image` tells `1.0` from `1.00`.
fn compare_records(a: &Value, b: &Value, by_image: bool) -> SqlResult<Ordering> {
    let (Value::Record(a), Value::Record(b)) = (a, b) else { return Ok(a.cmp(b)) };
    let pairs = a.values().iter().zip(b.values()).zip(a.fields().iter().zip(b.fields()));
    for (number, ((left, right), (field, other))) in (1..).zip(pairs) {
        let (ty, other) = (field.ty, other.ty);
        if ty.oid() != other.oid() {
            return Err(sql_error!(
                DATATYPE_MISMATCH,
                "cannot compare dissimilar column types {ty} and {other} at record column {number}"
            ));
        } else if !by_image && !ty.is_ordered() {
            return Err(sql_error!(UNDEFINED_FUNCTION, "could not identify a comparison function for type {ty}"));
        }
        let images = || left.with_cell(|left| right.with_cell(|right| left.cmp(&right)));
        let ordering = if by_image { left.cmp(right).then_with(images) } else { compare_records(left, right, false)? };
        if ordering.is_ne() {
            return Ok(ordering);
        }
    }
    let uneven = || sql_error!(DATATYPE_MISMATCH, "cannot compare record types with different numbers of columns");
    (a.values().len() == b.values().len()).then_some(Ordering::Equal).ok_or_else(uneven)
}
