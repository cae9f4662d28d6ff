use std::collections::HashSet;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use weft_types::arrow::{to_array, value_at};
use weft_types::{Array, Category, SqlResult, SqlState, Style, Type, Value};

use crate::*;

/// Ordinary and extreme values of a type, NULL first.
fn samples(ty: Type) -> Vec<Value> {
    let texts = match ty.category() {
        _ if matches!(ty, Type::Int2Vector | Type::OidVector) => "|1|7 0 2",
        Category::Network => "0.0.0.0/0|10.1.0.0/16|10.1.2.3/8|255.255.255.255|::|ffff::/16|ffff:ffff:ffff:ffff::1/3",
        Category::BitString => "|1|0101|1111|x123456789abcdef01",
        Category::Range => "empty|[1,5)|(,2]|[5,)|(,)|{}|{[1,2),[4,9)}|{(,0)}",
        Category::Array => {
            let values = samples(ty.scalar());
            let arrays =
                [&values[..0], &values[..], &values[1..2]].map(|values| Array::new(ty.scalar(), values.to_vec()));
            return [Value::Null].into_iter().chain(arrays.map(Value::from)).collect();
        }
        Category::Numeric => {
            "0|1|-1|2|7|-0.5|1.50|32767|-32768|2147483647|-2147483648|9223372036854775807|-9223372036854775808|\
             1e38|1e-30|1e308|NaN|Infinity|-Infinity"
        }
        Category::DateTime | Category::Timespan => {
            "2024-02-29 12:34:56.789+05|4714-11-24 00:00+00 BC|294276-12-31 23:59:59+00|5874897-12-31|24:00|infinity|\
             -infinity|0|1 mon -3 days 04:05|-178956970 years -2147483648 days|2562047788:00"
        }
        _ if ty == Type::TsVector => "|a|a:1A,2 b:3 ab:16383B|t:2 year:1,5C",
        _ if ty == Type::TsQuery => "|a|!a|a:*A & !b|a <-> b|!(a <16384> !b) & t|year <0> !t",
        _ if ty == Type::RegConfig => "simple|english",
        Category::Geometric => {
            "(0,0)|(1e308,-2)|(NaN,Infinity)|(0,0),(0,0)|(0,0),(3,4)|[(1,1),(2,5),(1,1)]|((0,0),(4,0),(4,4),(0,4))|\
             {1,-1,0}|{0,1e-300,1e300}|<(0,0),0>|<(1,2),3>"
        }
        _ if ty == Type::Hstore => "|a=>1|a=>NULL, t=>a",
        _ if ty == Type::JsonPath => {
            "$|strict $.a[last, 0 to 1]|$.** ? (@ > 1).type()|-$[*] / 0|$.keyvalue()|$.datetime()|$.a == $x"
        }
        _ if matches!(ty, Type::Json | Type::Jsonb) => {
            r#"null|1.5|"a"|[]|{}|[1, [null], "a"]|{"a": {"a": 1}, "t": [true]}"#
        }
        _ => {
            "2024-13-01 9|YYYY-MM-DD HH|FMMonth IWth RM TZ|S9,990.99PR|FM099.9MI||a|\
             é b |%a_\\|(a)*|[|%2$5s|t|f|year|hour|week|epoch|UTC|Europe/Paris|hex|base64|g|00000000000070008000000000000000"
        }
    };
    let ty = if ty == Type::Any { Type::Text } else { ty };
    let values = texts.split('|').filter_map(|text| Value::parse(ty, text, &Style::default()).ok());
    [Value::Null].into_iter().chain(values).collect()
}

/// Every declared function, a polymorphic one at a few types.
fn concrete_functions() -> Vec<&'static Function> {
    let instance = |function: &'static Function, element: Type| {
        let settle = |&ty: &Type| match ty {
            Type::AnyArray | Type::AnyCompatibleArray => element.array(),
            Type::AnyRange => weft_types::RANGE_TYPES.iter().find(|types| types.1 == element).map(|types| types.0),
            Type::AnyMultirange => weft_types::RANGE_TYPES.iter().find(|types| types.1 == element).map(|types| types.2),
            Type::AnyEnum | Type::Record => None,
            _ => Some(if ty.is_polymorphic() { element } else { ty }),
        };
        let types: Vec<_> = function.args.iter().map(settle).collect::<Option<_>>()?;
        let is_variadic = function.is_variadic && types.last() != Some(&Type::Any);
        Some(resolve(&[function], Call { types: &types, names: &[], is_variadic }).ok()?.function)
    };
    let instances = |function| [Type::Int4, Type::Text, Type::Numeric].map(|element| instance(function, element));
    itertools::Itertools::dedup(all_functions().flat_map(instances).flatten()).collect()
}

fn random_rows(function: &Function, count: usize) -> Vec<Vec<Value>> {
    let mut rng = SmallRng::seed_from_u64(function.id.into());
    let samples: Vec<_> = function.args.iter().map(|&ty| samples(ty)).collect();
    (0..count).map(|_| samples.iter().map(|values| values.choose(&mut rng).unwrap().clone()).collect()).collect()
}

fn operands(function: &Function, rows: &[Vec<Value>], is_scalar: bool) -> Vec<Operand> {
    let operand = |(index, &ty): (usize, &Type)| {
        let ty = if ty == Type::Any { Type::Text } else { ty };
        Operand { ty, array: to_array(ty, rows.iter().map(|row| &row[index])), is_scalar }
    };
    function.args.iter().enumerate().map(operand).collect()
}

#[test]
fn rows_and_batches_agree() {
    let context = Context::default();
    // These would spend the test's time on building huge results.
    let pads = |function: &Function| function.returns.scalar() == Type::Bpchar && function.args.len() == 3;
    let is_quick = |function: &&Function| function.name != "repeat" && !pads(function);
    let scalars =
        concrete_functions().into_iter().filter(|function| matches!(function.body, Body::Scalar(_))).filter(is_quick);
    for function in scalars.filter(|function| function.volatility != Volatility::Volatile) {
        let (mut rows, mut results) = (Vec::new(), Vec::new());
        for row in random_rows(function, if function.args.iter().any(|ty| ty.element().is_some()) { 8 } else { 60 }) {
            match function.call(&row, &context) {
                Ok(result) => {
                    assert!(result.is_null() || !function.is_strict || !row.iter().any(Value::is_null), "{function:?}");
                    rows.push(row);
                    results.push(result);
                }
                Err(error) => {
                    assert_ne!(error.state, SqlState::INTERNAL_ERROR, "{function:?} of {row:?}");
                    let batch = function.call_batch(&operands(function, &[row], true), 2, &context);
                    assert_eq!(batch.err(), Some(error), "{function:?}");
                }
            }
        }
        let batch = function.call_batch(&operands(function, &rows, false), rows.len(), &context).unwrap();
        for (index, result) in results.iter().enumerate() {
            let from_batch = value_at(function.returns, &batch, index).unwrap();
            assert!(from_batch.is_identical(result), "{function:?} of {:?}: {from_batch:?}, {result:?}", rows[index]);
        }
    }
}

#[test]
fn partial_aggregates_merge() {
    for function in concrete_functions() {
        let Body::Aggregate(start) = function.body else { continue };
        let start = || start(&Context::default());
        let is_tame =
            |value: &Value| value.as_f64().is_none_or(|float| float.abs() < 10.0) && value.to_string().len() < 25;
        let mut rows = random_rows(function, 30);
        rows.retain(|row| row.iter().all(is_tame));
        let whole = || -> SqlResult<Value> {
            let mut accumulator = start();
            rows.iter().try_for_each(|row| accumulator.update(row))?;
            accumulator.finish()
        };
        let merged = || -> SqlResult<Value> {
            let (first, second) =
                rows.split_at(SmallRng::seed_from_u64(function.id.into()).random_range(0..=rows.len()));
            let mut accumulator = start();
            for part in [first, &[], second] {
                let mut partial = start();
                partial.update_batch(&operands(function, part, false), part.len())?;
                accumulator.merge(&partial.state())?;
            }
            accumulator.finish()
        };
        match (whole(), merged()) {
            (Ok(Value::Float8(a)), Ok(Value::Float8(b))) => assert!((a - b).abs() < 1e-9, "{function:?}: {a}, {b}"),
            (whole, merged) => assert_eq!(whole, merged, "{function:?}"),
        }
    }
}

#[test]
fn no_overload_is_declared_twice() {
    for name in all_functions().map(|function| function.name).collect::<HashSet<_>>() {
        let mut seen = HashSet::new();
        for function in functions(name).iter().chain(operators(name)) {
            assert!(seen.insert(&function.args), "{function:?}");
        }
    }
}
