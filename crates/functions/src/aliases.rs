//! The names by which PostgreSQL lets its operators, and the steps of its aggregates, be called as functions.
//! Users' operators and aggregates are built from them.

use weft_types::{Array, Numeric, SqlResult, Type, Value};

use crate::Function;
use crate::declare::{Bigints, Element, Floats, List};
use crate::registry::Declarations;

const COMPARISONS: [(&str, &str); 6] =
    [("=", "eq"), ("<>", "ne"), ("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge")];
const ARITHMETIC: [(&str, &str); 5] = [("+", "pl"), ("-", "mi"), ("*", "mul"), ("/", "div"), ("%", "mod")];
const BITWISE: [(&str, &str); 3] = [("&", "and"), ("|", "or"), ("#", "xor")];

/// What the names of the functions of two arguments start with.
fn stem(args: &[Type]) -> Option<String> {
    use Type::*;
    let width = |ty: Type| ty.length();
    Some(match *args {
        [a, b] if a != b && a.is_integer() && b.is_integer() => format!("int{}{}", width(a), width(b)),
        [a @ (Float4 | Float8), b @ (Float4 | Float8)] if a != b => format!("float{}{}", width(a), width(b)),
        [a, b] if a != b => return None,
        [
            ty @ (Bool | Int2 | Int4 | Int8 | Float4 | Float8 | Oid | Name | Char | Bpchar | Bytea | Bit | VarBit | Tid
            | TsVector | TsQuery),
            ..,
        ] => ty.name().into(),
        [Money, ..] => "cash_".into(),
        [Inet, ..] => "network_".into(),
        [ty, ..] => format!("{}_", ty.name().trim_start_matches("any")),
        [] => return None,
    })
}

fn spelling(stem: &str, suffix: &str) -> &'static str {
    match (stem, suffix) {
        ("text_", "eq" | "ne") => format!("text{suffix}"),
        ("numeric_", "pl") => "numeric_add".into(),
        ("numeric_", "mi") => "numeric_sub".into(),
        ("cash_", "larger" | "smaller") => format!("cash{suffix}"),
        (_, "cmp") if stem.starts_with("int") && !stem.ends_with('_') || stem.starts_with("float") => {
            format!("bt{stem}cmp")
        }
        ("bool" | "oid" | "name" | "char" | "text_" | "array_" | "record_", "cmp") => {
            format!("bt{}cmp", stem.trim_end_matches('_'))
        }
        _ => format!("{stem}{suffix}"),
    }
    .leak()
}

pub(crate) fn declare(all: &mut Declarations) {
    for (symbol, suffix) in COMPARISONS.into_iter().chain(ARITHMETIC).chain(BITWISE) {
        for operator in all.overloads(symbol).map(|operator| operator.clone()).collect::<Vec<_>>() {
            let is_geometric = operator.args[0].category() == weft_types::Category::Geometric;
            let Some(stem) = stem(&operator.args).filter(|_| !is_geometric) else { continue };
            let with_types = |model: Function, returns| Function { args: operator.args.clone(), returns, ..model };
            if symbol == "<" {
                let order = function!(scalar (a: &Value, b: &Value) -> i32 = a.cmp(b) as i32);
                all.add(&[spelling(&stem, "cmp").into()], with_types(order, Type::Int4));
            }
            if symbol == "<" && operator.args[0] == operator.args[1] {
                let larger = function!(scalar (a: Element, b: Element) -> Value = a.0.max(b.0).clone());
                let smaller = function!(scalar (a: Element, b: Element) -> Value = a.0.min(b.0).clone());
                all.add(&[spelling(&stem, "larger").into()], with_types(larger, operator.args[0]));
                all.add(&[spelling(&stem, "smaller").into()], with_types(smaller, operator.args[0]));
            }
            let suffix = match (operator.args.len(), symbol) {
                (1, "-") if stem == "numeric_" => "uminus",
                (1, "-") => "um",
                (1, _) => "up",
                _ => suffix,
            };
            all.add(&[spelling(&stem, suffix).into()], operator);
        }
    }
    for &ty in Type::SCALARS.iter().filter(|ty| ty.is_storable()) {
        let send = function!(scalar (value: &Value) -> Vec<u8> = {
            let mut bytes = Vec::new();
            value.write_binary(&mut bytes);
            bytes
        });
        let stem = if ty == Type::Text { Some("text".into()) } else { stem(&[ty]) };
        all.add(&[spelling(&stem.unwrap_or_default(), "send").into()], Function { args: vec![ty], ..send });
    }
    declare! { all;
        scalar ["int4inc"] (count: i32) -> i32 = count.checked_add(1).ok_or_else(|| Type::Int4.out_of_range())?;
        scalar ["int8inc"] (count: i64) -> i64 = add(count, 1)?;
        scalar ["int8dec"] (count: i64) -> i64 = add(count, -1)?;
        scalar ["int8inc_any"] (count: i64, _value: &Value) -> i64 = add(count, 1)?;
        scalar ["int8dec_any"] (count: i64, _value: &Value) -> i64 = add(count, -1)?;
        scalar ["numeric_inc"] (number: Numeric) -> Numeric = number.add(&Numeric::ONE)?;
        scalar ["booland_statefunc"] (a: bool, b: bool) -> bool = a && b;
        scalar ["boolor_statefunc"] (a: bool, b: bool) -> bool = a || b;
        scalar ["int4_sum"] (sum: Option<i64>, value: Option<i32>) -> Option<i64> = match (sum, value.map(i64::from)) {
            (Some(sum), Some(value)) => Some(add(sum, value)?),
            (sum, value) => sum.or(value),
        };
        scalar ["int4_avg_accum"] (state: Bigints<&Array>, value: i32) -> List<i64> = {
            let [count, sum] = numbers(&state, Value::as_i64)?;
            List(vec![add(count, 1)?, add(sum, value.into())?])
        };
        scalar ["int8_avg"] (state: Bigints<&Array>) -> Option<Numeric> = match numbers(&state, Value::as_i64)? {
            [0, _] => None,
            [count, sum] => Some(Numeric::from(sum).div(&count.into())?),
        };
        scalar ["float8_accum"] (state: Floats<&Array>, value: f64) -> List<f64> = {
            let [count, sum, squares] = numbers(&state, Value::as_f64)?;
            let step = (value * (count + 1.0) - (sum + value)).powi(2) / (count * (count + 1.0));
            List(vec![count + 1.0, sum + value, if count > 0.0 { squares + step } else { squares }])
        };
        scalar ["float8_combine"] (first: Floats<&Array>, second: Floats<&Array>) -> List<f64> =
            match [numbers::<_, 3>(&first, Value::as_f64)?, numbers(&second, Value::as_f64)?] {
                [[0.0, ..], only] | [only, [0.0, ..]] => List(only.into()),
                [[m, a, p], [n, b, q]] => List(vec![m + n, a + b, p + q + m * n * (a / m - b / n).powi(2) / (m + n)]),
            };
        scalar ["float8_avg"] (state: Floats<&Array>) -> Option<f64> = {
            let [count, sum, _] = numbers(&state, Value::as_f64)?;
            (count > 0.0).then(|| sum / count)
        };
    }
}

fn add(a: i64, b: i64) -> SqlResult<i64> {
    a.checked_add(b).ok_or_else(|| Type::Int8.out_of_range())
}

fn numbers<T, const COUNT: usize>(state: &Array, read: fn(&Value) -> Option<T>) -> SqlResult<[T; COUNT]> {
    let numbers = state.values().iter().map(read).collect::<Option<Vec<_>>>().and_then(|all| all.try_into().ok());
    numbers.ok_or_else(|| weft_types::sql_error!(INVALID_PARAMETER_VALUE, "expected {COUNT}-element array"))
}
