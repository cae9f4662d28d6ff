//! The fast paths give what the declared functions give.

use arrow::array::ArrayRef;
use datafusion::logical_expr::EmitTo;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use weft_functions::{Body, Call, Context, Function, Operand};
use weft_types::arrow::{to_array, value_at};
use weft_types::{Numeric, Type, Value};

use crate::aggregate::{Adapter, Assignment};
use crate::compare::Form;
use crate::members::Members;
use crate::scan::{Column, Rows};
use crate::{decimal, shortcut};

const SEEDS: u64 = 200;

fn random_values(ty: Type, count: usize, rng: &mut SmallRng) -> Vec<Value> {
    let (bits, scales, nulls) = (rng.random_range(1..64), rng.random_range(1..14), *[0.0, 0.2].choose(rng).unwrap());
    let value = |_| {
        let number = rng.random::<i64>() >> (64 - bits);
        match ty {
            _ if rng.random_bool(nulls) => Value::Null,
            Type::Int4 => Value::Int4(number as i32),
            Type::Int8 => number.into(),
            Type::Numeric if bits == 63 && number % 4 == 0 => Numeric::NAN.into(),
            Type::Numeric => Numeric::new(number.into(), rng.random_range(0..scales)).into(),
            _ => String::from_iter((0..number.rem_euclid(6)).map(|_| ['a', 'b', 'A'].choose(rng).unwrap())).into(),
        }
    };
    (0..count).map(value).collect()
}

#[track_caller]
fn assert_holds(ty: Type, array: &ArrayRef, expected: &[Value]) {
    let found = Vec::from_iter((0..array.len()).map(|row| value_at(ty, array, row).unwrap()));
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a.is_identical(b)),
        "{found:?} for {expected:?}"
    );
}

fn operator(name: &str, ty: Type) -> &'static Function {
    weft_functions::resolve_operator(weft_functions::operators(name), &[ty, ty]).unwrap()
}

fn operand(ty: Type, values: &[Value]) -> Operand {
    Operand { ty, array: to_array(ty, values), is_scalar: values.len() == 1 }
}

fn expected(function: &Function, left: &[Value], right: &[Value]) -> Vec<Value> {
    left.iter()
        .zip(right.iter().cycle())
        .map(|(a, b)| function.call(&[a.clone(), b.clone()], &Context::default()).unwrap())
        .collect()
}

#[test]
fn short_decimals_compute_as_numerics_do() {
    let mut taken = 0;
    for (seed, name) in itertools::iproduct!(0..SEEDS, ["+", "-", "*", "<", "=", ">="]) {
        let (rng, function) = (&mut SmallRng::seed_from_u64(seed), operator(name, Type::Numeric));
        let [left, right] =
            [8, if seed % 2 == 0 { 8 } else { 1 }].map(|count| random_values(Type::Numeric, count, rng));
        let operands = [operand(Type::Numeric, &left), operand(Type::Numeric, &right)];
        let compared = |comparison| {
            Some(std::sync::Arc::new(decimal::compare(comparison, &operands[0], &operands[1])?) as ArrayRef)
        };
        if let Some(results) = function.comparison.map_or_else(|| decimal::call(function, &operands), compared) {
            assert_holds(function.returns, &results, &expected(function, &left, &right));
            taken += 1;
        }
    }
    assert!(taken > SEEDS);
}

#[test]
fn searching_a_batch_matches_as_like_does() {
    for (seed, name, pattern) in itertools::iproduct!(0..SEEDS / 10, ["~~", "!~~", "~~*"], ["%ab%", "%aA", "%b_ab%a"]) {
        let (texts, function) =
            (random_values(Type::Text, 40, &mut SmallRng::seed_from_u64(seed)), operator(name, Type::Text));
        let (whole, pattern) = (operand(Type::Text, &texts), [pattern.into()]);
        let operands = [Operand { array: whole.array.slice(3, 37), ..whole }, operand(Type::Text, &pattern)];
        let results = shortcut::call(function, &operands, &Context::default()).unwrap().unwrap();
        assert_holds(Type::Bool, &results, &expected(function, &texts[3..], &pattern));
    }
}

#[test]
fn merged_states_finish_as_declared_accumulators_do() {
    let (types, context) = ([Type::Int4, Type::Int8, Type::Numeric], Context::default());
    for (seed, name, ty) in itertools::iproduct!(0..SEEDS / 4, ["count", "sum", "avg", "min", "max"], types) {
        let call = Call { types: &[ty], names: &[], is_variadic: false };
        let function = weft_functions::resolve(weft_functions::functions(name), call).unwrap().function;
        let (Body::Aggregate(start), rng) = (function.body, &mut SmallRng::seed_from_u64(seed)) else {
            panic!("{name} is no aggregate")
        };
        let adapter = Adapter::new(Some(function), vec![ty], function.returns, context.clone());
        let (mut declared, mut merged) = ([(); 4].map(|()| start(&context)), adapter.states());
        merged.grow(4);
        for _ in 0..3 {
            let (values, groups) =
                (random_values(ty, 12, rng), Vec::from_iter((0..12).map(|_| rng.random_range(0..3))));
            values
                .iter()
                .zip(&groups)
                .for_each(|(value, &group)| declared[group].update(std::slice::from_ref(value)).unwrap());
            let mut part = adapter.states();
            part.grow(4);
            part.update(&[to_array(ty, &values)], Assignment { groups: &groups, kept: None }).unwrap();
            for (emit, groups) in [(EmitTo::First(1), &[0][..]), (EmitTo::All, &[1, 2, 3])] {
                merged.merge(&part.partial(emit).unwrap(), Assignment { groups, kept: None }).unwrap();
            }
        }
        let results = merged.finish(EmitTo::All).unwrap();
        for (group, declared) in declared.iter().enumerate() {
            let (found, expected) = (value_at(function.returns, &results, group).unwrap(), declared.finish().unwrap());
            // Of equal numbers with different scales, either may be the least.
            assert!(
                if name.starts_with('m') { found == expected } else { found.is_identical(&expected) },
                "{name}({ty}), seed {seed}"
            );
        }
    }
}

#[test]
fn a_column_gives_back_its_values_and_a_set_finds_them() {
    for (seed, ty) in itertools::iproduct!(0..SEEDS / 4, [Type::Int4, Type::Int8, Type::Numeric, Type::Text]) {
        let values = random_values(ty, 400, &mut SmallRng::seed_from_u64(seed));
        let column = Column::encoded(ty, to_array(ty, &values)).unwrap();
        assert_holds(ty, &column.gather(Rows::Span(7, 300)).unwrap(), &values[7..300]);
        assert_holds(
            ty,
            &column.gather(Rows::Listed(&[0, 5, 399])).unwrap(),
            &[0, 5, 399].map(|row| values[row].clone()),
        );

        let (form, listed) = (Form::common(ty, ty), &values[..seed as usize % 9]);
        let members = Members::new(form, &[form.apply(ty, &to_array(ty, listed)).unwrap()]).unwrap();
        let found = members.test(ty, &to_array(ty, &values)).unwrap();
        for (value, found) in values.iter().zip(found.iter()) {
            let is_unknown =
                !listed.is_empty() && (value.is_null() || (!listed.contains(value) && listed.contains(&Value::Null)));
            assert_eq!(found, (!is_unknown).then(|| listed.contains(value)), "{value:?} in {listed:?}");
        }
    }
}

#[test]
fn shortcuts_give_what_their_functions_give() {
    let (context, documents) =
        (Context::default(), r#"{"ab": "cd"}|{"ab": 1.50, "cd": null}|{"ab": true}|["cd"]|"ab"|{"x": "cd"}"#);
    let times = "1999-12-31 23:59:59.9|2000-01-01 00:00|2000-01-01 01:30";
    let calls = [
        ("->>", vec![(Type::Jsonb, documents), (Type::Text, "ab")]),
        ("@>", vec![(Type::Jsonb, documents), (Type::Jsonb, r#"{"ab": "cd"}"#)]),
        ("?", vec![(Type::Jsonb, documents), (Type::Text, "cd")]),
        ("substring", vec![(Type::Text, "|a|abcd"), (Type::Int4, "2"), (Type::Int4, "2")]),
        ("date_trunc", vec![(Type::Text, "month"), (Type::Timestamp, times)]),
        ("extract", vec![(Type::Text, "hour"), (Type::Timestamp, times)]),
        ("extract", vec![(Type::Text, "year"), (Type::Date, "1999-12-31|2000-01-02")]),
    ];
    for (name, args) in calls {
        let column = |&(ty, texts): &(Type, &str)| {
            let values = texts.split('|').map(|text| Value::parse(ty, text, &context.style).unwrap());
            if texts.contains('|') {
                values.chain([Value::Null]).cycle().take(20).collect()
            } else {
                Vec::from_iter(values)
            }
        };
        let (types, operands): (Vec<_>, Vec<_>) = args.iter().map(|arg| (arg.0, operand(arg.0, &column(arg)))).unzip();
        let overloads = [weft_functions::functions(name), weft_functions::operators(name)].concat();
        let function = weft_functions::resolve(&overloads, Call { types: &types, names: &[], is_variadic: false })
            .unwrap()
            .function;
        let results =
            shortcut::call(function, &operands, &context).unwrap().unwrap_or_else(|| panic!("{name} has no shortcut"));
        assert_eq!(&results, &function.call_batch(&operands, 20, &context).unwrap(), "{name}");
    }
}
