use std::cmp::Ordering;

use weft_types::{Category, Numeric, SqlResult, Type, Value};

use crate::batch::{Collect, Kernel, Lane, Lanes, nulls};
use crate::declare::{Rest, wrong_arguments};
use crate::registry::Declarations;
use crate::{Body, Context, Function, Operand};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
        scalar ["num_nulls"] (args: Rest) -> i32 = args.0.iter().filter(|arg| arg.is_null()).count() as i32;
        scalar ["num_nonnulls"] (args: Rest) -> i32 = args.0.iter().filter(|arg| !arg.is_null()).count() as i32;
    }
}
