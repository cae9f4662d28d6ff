//! Converts between [`Scalar`] and DataFusion's `Expr`. Logic and comparisons become DataFusion's own operators, so
//! that its rules can reason about them. All else is a function of which it knows only strictness and volatility.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion_common::arrow::datatypes::DataType;
use datafusion_common::{Column, not_impl_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, binary_expr,
};
use itertools::Itertools;
use weft_functions::{Comparison, Volatility};
use weft_types::{SqlError, SqlResult, Type};

use crate::binder::deeper;
use crate::{ColumnId, Columns, Op, Scalar};

/// DataFusion's rules rebuild a chain of AND or OR as deep as it is long, so a longer one stays a single opaque node.
const CHAIN_TERMS_MAX: usize = 256;

const COMPARISONS: [(Comparison, Operator); 6] = [
    (Comparison::Eq, Operator::Eq),
    (Comparison::NotEq, Operator::NotEq),
    (Comparison::Lt, Operator::Lt),
    (Comparison::LtEq, Operator::LtEq),
    (Comparison::Gt, Operator::Gt),
    (Comparison::GtEq, Operator::GtEq),
];

pub(crate) fn field_name(id: ColumnId) -> String {
    format!("c{}", id.0)
}

pub(crate) fn field_id(name: &str) -> ColumnId {
    ColumnId(name[1..].parse().expect("every field is named by field_name"))
}

pub(crate) fn lower_column(id: ColumnId) -> Expr {
    Expr::Column(Column::new_unqualified(field_name(id)))
}

pub(crate) fn lower(scalar: Scalar) -> Expr {
    let Scalar { op, args, ty, location, .. } = scalar;
    let mut args: Vec<Expr> = deeper(|| args.into_iter().map(lower).collect());
    let operator = match op {
        Op::Column(id) => return lower_column(id),
        Op::IsNull => return args.remove(0).is_null(),
        Op::Not => {
            return match args.remove(0) {
                Expr::IsNull(operand) => Expr::IsNotNull(operand),
                operand => Expr::Not(Box::new(operand)),
            };
        }
        Op::And if args.len() <= CHAIN_TERMS_MAX => Some(Operator::And),
        Op::Or if args.len() <= CHAIN_TERMS_MAX => Some(Operator::Or),
        Op::Compare(comparison) => COMPARISONS.iter().find(|pair| pair.0 == comparison).map(|pair| pair.1),
        _ => None,
    };
    if let Some(operator) = operator {
        let chain = args.into_iter().tree_reduce(|left, right| binary_expr(left, operator, right));
        return chain.expect("an operator has operands");
    }
    let signature = Signature::variadic_any(match op.volatility() {
        Volatility::Volatile => datafusion_expr::Volatility::Volatile,
        Volatility::Stable | Volatility::Immutable => datafusion_expr::Volatility::Stable,
    });
    let function = ScalarUDF::new_from_impl(Opaque { op, ty, location, signature });
    Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(function), args))
}

/// Gives back the scalar of an expression that the binder made, after DataFusion's rules have moved it about.
pub fn raise(expr: &Expr, columns: &Columns) -> SqlResult<Scalar> {
    let up = |expr| deeper(|| raise(expr, columns));
    let foreign = || SqlError::internal(format!("the optimizer produced an unexpected expression: {expr}"));
    Ok(match expr {
        Expr::Alias(alias) => up(&alias.expr)?,
        Expr::Column(column) => Scalar::column(field_id(&column.name), columns),
        Expr::Not(operand) => up(operand)?.negated(),
        Expr::IsNull(operand) => up(operand)?.is_null(),
        Expr::IsNotNull(operand) => up(operand)?.is_null().negated(),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let args = vec![up(left)?, up(right)?];
            match op {
                Operator::And => Scalar::all(args),
                Operator::Or => Scalar::any(args),
                _ => {
                    let (comparison, _) = COMPARISONS.iter().find(|pair| pair.1 == *op).ok_or_else(foreign)?;
                    Scalar::predicate(Op::Compare(*comparison), args)
                }
            }
        }
        Expr::ScalarFunction(call) => {
            let function: &dyn std::any::Any = call.func.inner().as_ref();
            let Opaque { op, ty, location, .. } = function.downcast_ref().ok_or_else(foreign)?;
            Scalar::new(op.clone(), call.args.iter().map(up).collect::<SqlResult<_>>()?, *ty).at(*location)
        }
        _ => return Err(foreign()),
    })
}

#[derive(Debug)]
struct Opaque {
    op: Op,
    ty: Type,
    location: i32,
    signature: Signature,
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Opaque) -> bool {
        self.op == other.op
    }
}

impl Eq for Opaque {}

impl Hash for Opaque {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.op.hash(state);
    }
}

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        if let Op::Call(function) = self.op { function.name } else { "weft" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion_common::Result<DataType> {
        Ok(weft_types::arrow::data_type(self.ty))
    }

    fn is_strict(&self) -> bool {
        self.op.is_strict()
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion_common::Result<ColumnarValue> {
        not_impl_err!("expressions are compiled from the physical plan, not evaluated during optimization")
    }
}
