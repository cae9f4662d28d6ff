use std::hash::{BuildHasher, RandomState};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use weft_kv::{Columns, Key, PageBuilder, PageSlice, RowBuilder};

use crate::*;

fn stored_types() -> impl Iterator<Item = Type> {
    let define = |oid, kind| Type::define(TypeDefinition { oid, array_oid: oid + 1, name: format!("t{oid}"), kind });
    let mut labels = Vec::new();
    for (oid, position) in [0, 1, 1, 0, 2].into_iter().enumerate() {
        Label::insert(&mut labels, position, oid as Oid, format!("label {oid}")).unwrap();
    }
    let mood = define(20_000, TypeKind::Enum(labels));
    let field = |(ty, slot): (Type, u16)| Field { name: format!("f{slot}"), ty, typmod: NO_TYPMOD, slot };
    let fields = [(mood, 0), (Type::Text, 2), (Type::Int2.array().unwrap(), 3)].map(field);
    let users = [mood, define(20_002, TypeKind::Composite(fields.into()))];
    let scalars = Type::SCALARS.iter().copied().chain(users);
    scalars.flat_map(|ty| [Some(ty), ty.array()]).flatten().filter(|ty| ty.is_storable())
}

fn parse(ty: Type, text: &str) -> Value {
    Value::parse(ty, text, &Style::default()).unwrap()
}

/// An integer of random length, so that small and extreme ones are both common.
fn integer(rng: &mut SmallRng) -> i64 {
    rng.random::<i64>() >> rng.random_range(0..64)
}

fn string(rng: &mut SmallRng, alphabet: &[char], length_max: usize) -> String {
    (0..rng.random_range(0..=length_max)).map(|_| *alphabet.choose(rng).unwrap()).collect()
}

fn json(rng: &mut SmallRng, depth: u32) -> String {
    let (kind, count) = (rng.random_range(0..if depth > 0 { 4 } else { 1 }), rng.random_range(0..3));
    let members = |key: &dyn Fn(&mut SmallRng) -> String, rng: &mut SmallRng| {
        (0..count).map(|_| key(rng) + &json(rng, depth - 1)).collect::<Vec<_>>().join(",")
    };
    match kind {
        0 | 1 => {
            ["null", "true", "false", "1", "1.0", "-2e3", r#""""#, r#""\u00e9\n""#].choose(rng).unwrap().to_string()
        }
        2 => format!("[{}]", members(&|_| String::new(), rng)),
        _ => format!("{{{}}}", members(&|rng| format!("\"{}\":", string(rng, &['a', 'b'], 2)), rng)),
    }
}

fn random_value(ty: Type, rng: &mut SmallRng) -> Value {
    let (n, length) = (integer(rng), *[2, 4, 50].choose(rng).unwrap());
    let special = ["NaN", "Infinity", "-Infinity", "0", "-0"].choose(rng).filter(|_| rng.random_ratio(1, 6));
    let time = Time(n.rem_euclid(datetime::DAY));
    match ty {
        _ if rng.random_ratio(1, 12) => Value::Null,
        Type::Float4 | Type::Float8 | Type::Numeric if special.is_some() => parse(ty, special.unwrap()),
        Type::Array(element) => {
            let dimension = |_| Dimension { lower: rng.random_range(0..2), length: rng.random_range(1..3) };
            let dimensions: Vec<_> = (0..n.rem_euclid(3)).map(dimension).collect();
            let values = (0..Array::capacity(&dimensions).unwrap()).map(|_| random_value(element.ty(), rng)).collect();
            Array::with_dimensions(element.ty(), dimensions, values).unwrap().into()
        }
        Type::Json | Type::Jsonb => parse(ty, &json(rng, 2)),
        Type::Bool => (n > 0).into(),
        Type::Char => Value::Char(n as u8),
        Type::Int2 => (n as i16).into(),
        Type::Int4 => (n as i32).into(),
        Type::Int8 => n.into(),
        Type::Oid => Value::Oid(n as u32),
        Type::Float4 => (n as f32 / integer(rng).max(1) as f32).into(),
        Type::Float8 => (n as f64 / integer(rng).max(1) as f64).into(),
        Type::Numeric => {
            let [whole, fraction] = [(); 2].map(|()| string(rng, &['0', '0', '1', '9'], length));
            parse(ty, &format!("{}0{whole}.{fraction}", if n < 0 { "-" } else { "" }))
        }
        Type::Bytea => string(rng, &['\0', '\x01', '\x02', '\\', 'é'], length).into_bytes().into(),
        Type::Uuid => Value::Uuid(rng.random()),
        Type::Date => Date((n % 2_000_000) as i32).into(),
        Type::Time => time.into(),
        Type::TimeTz => TimeTz { time, offset_seconds: rng.random_range(-2..3) * 1800 }.into(),
        Type::Timestamp => Timestamp(n / 64).into(),
        Type::TimestampTz => TimestampTz(n / 64).into(),
        Type::Interval => {
            Interval { months: rng.random_range(-14..14), days: rng.random_range(-2..3) * 30, micros: n / 2 }.into()
        }
        Type::Money => Value::Money(n),
        Type::Xid | Type::Cid => Value::Oid(n as u32),
        Type::Int2Vector | Type::OidVector => parse(ty, &string(rng, &['1', '2', ' '], 4)),
        Type::Bit | Type::VarBit => parse(ty, &string(rng, &['0', '1'], length)),
        Type::Citext => parse(ty, &string(rng, &['a', 'A', 'b'], 2)),
        Type::Inet | Type::Cidr => {
            let width = if n < 0 { 32 } else { 128 };
            let address = u128::from(rng.random::<u8>() & 0xc1) << (width - 8);
            let network = Network { width, prefix: rng.random_range(0..10), address };
            if ty == Type::Cidr { network.masked() } else { network }.to_value(Encoding::of(ty).unwrap())
        }
        Type::Hstore => parse(ty, &format!(r#""{n}"=>NULL, "a\"b"=>{length}"#)),
        Type::JsonPath => parse(ty, &format!("$.a[{n} to last] ? (@ > 1)")),
        Type::Point => Point { x: n as f64, y: 0.5 }.into(),
        Type::Lseg | Type::Box | Type::Path | Type::Polygon => parse(ty, &format!("({n},1),(0.5,{length})")),
        Type::Line => parse(ty, &format!("{{1,{n},0.5}}")),
        Type::Circle => parse(ty, &format!("<({n},0.5),{length}>")),
        Type::Xid8 => Value::Int8(n),
        Type::TsVector => parse(ty, &format!("a{n}:{}B,20 'b c' d{length}", length + 1)),
        Type::TsQuery => parse(ty, &format!("a{n}:*A & !(b <{length}> c | d)")),
        _ if let Some(encoding) = Encoding::of(ty) => encoding.value(&n.to_be_bytes()[..ty.length() as usize]),
        _ if let Some(kind) = ty.reg_kind() => Value::Reg(kind, n as u32 | 1 << 20),
        _ if let Some(labels) = ty.labels() => parse(ty, &labels.choose(rng).unwrap().name),
        _ if let Some(fields) = ty.fields() => {
            Record::new(ty, fields.iter().map(|field| random_value(field.ty, rng)).collect()).into()
        }
        _ if let Some(range) = ty.range() => {
            let spans = |value| if let Value::Ranges(range) = value { range.spans().to_vec() } else { Vec::new() };
            Ranges::new(ty, (0..n.rem_euclid(3)).flat_map(|_| spans(random_value(range, rng)))).into()
        }
        _ if let Some(subtype) = ty.subtype() => {
            let start = Edge::lower(random_value(subtype, rng), rng.random());
            let end = Edge::upper(random_value(subtype, rng), rng.random());
            Ranges::between(ty, start, end).unwrap_or(Ranges::new(ty, [])).into()
        }
        _ => parse(ty, &string(rng, &[' ', '\x01', 'a', 'é'], length)),
    }
}

fn for_each_sample(check: impl Fn(Type, &[Value])) {
    for ty in stored_types() {
        let mut rng = SmallRng::seed_from_u64(ty.oid().into());
        check(ty, &(0..50).map(|_| random_value(ty, &mut rng)).collect::<Vec<_>>());
    }
}

fn key_of(value: &Value, order: KeyOrder) -> Key {
    let mut key = Key::new();
    value.write_key(order, &mut key);
    key
}

#[test]
fn keys_sort_as_values_do() {
    for_each_sample(|ty, values| {
        for (descending, nulls_first) in [(false, false), (false, true), (true, false), (true, true)] {
            let order = KeyOrder { descending, nulls_first };
            let keys: Vec<_> = values.iter().map(|value| key_of(value, order)).collect();
            for (a, a_key) in values.iter().zip(&keys) {
                let followed = [a_key, &b"rest"[..]].concat();
                let mut rest = &followed[..];
                let decoded = Value::read_key(ty, order, &mut rest).unwrap();
                assert_eq!((&decoded, rest), (a, &b"rest"[..]));
                assert!(decoded.is_identical(a) || !ty.has_exact_key(), "{a:?}");
                assert_eq!(NON_NULL_KEYS.contains(&a_key[0]), !a.is_null());
                for (b, b_key) in values.iter().zip(&keys) {
                    assert_eq!(a_key.cmp(b_key), order.compare(a, b), "{a:?} and {b:?}");
                    assert_eq!(a_key.starts_with(b_key), a == b, "{a:?} and {b:?}");
                }
            }
        }
    });
}

#[test]
fn equal_values_hash_alike() {
    let hasher = RandomState::new();
    for (a, b) in [
        (Value::Int2(-7), Value::Int8(-7)),
        (Value::Float4(0.0), Value::Float8(-0.0)),
        (Value::Float8(f64::NAN), Value::Float8(-f64::NAN)),
        (parse(Type::Numeric, "10"), parse(Type::Numeric, &format!("10.{}", "0".repeat(60)))),
        (parse(Type::Bpchar, "a"), parse(Type::Bpchar, "a  ")),
        (parse(Type::Interval, "1 mon"), parse(Type::Interval, "29 days 24:00")),
    ] {
        assert!(a == b && !a.is_identical(&b), "{a:?} and {b:?}");
        assert_eq!(hasher.hash_one(&a), hasher.hash_one(&b), "{a:?}");
        assert_eq!(key_of(&a, KeyOrder::ASC), key_of(&b, KeyOrder::ASC), "{a:?}");
    }
}

#[test]
fn forms_give_back_the_value() {
    let zone = TimeZone::named("Asia/Kathmandu").unwrap();
    let styles = [
        Style { time_zone: zone, interval_style: IntervalStyle::Iso8601, ..Style::default() },
        Style { date_style: DateStyle::Postgres, interval_style: IntervalStyle::PostgresVerbose, ..Style::default() },
        Style { date_style: DateStyle::German, date_order: DateOrder::Dmy, ..Style::default() },
        Style { bytea_output: ByteaOutput::Escape, interval_style: IntervalStyle::SqlStandard, ..Style::default() },
    ];
    for_each_sample(|ty, values| {
        for value in values.iter().filter(|value| !value.is_null()) {
            let mut binary = Vec::new();
            value.write_binary(&mut binary);
            let forms = [
                Value::from_binary(ty, &binary),
                value.with_cell(|cell| Value::from_cell(ty, cell)),
                Ok(postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()),
            ];
            let texts = styles.iter().map(|style| Value::parse(ty, &value.to_text(style), style));
            for (form, back) in forms.into_iter().chain(texts).enumerate() {
                assert!(back.as_ref().is_ok_and(|back| back.is_identical(value)), "form {form}: {value} gave {back:?}");
            }
        }
    });
}

#[test]
fn pages_become_arrays() {
    for_each_sample(|ty, values| {
        let (mut page, mut row) = (PageBuilder::new(Columns::ALL), RowBuilder::default());
        for (index, value) in values.iter().enumerate() {
            [value, &values[1], &Value::Null].into_iter().for_each(|value| value.push_cell(&mut row));
            page.push(&[index as u8], 0, Some(row.finish().as_bytes()));
        }
        let slice = PageSlice { page: page.finish(), rows: 11..41 };
        let nulls = vec![Value::Null; 30];
        for (slot, expected) in [&values[11..41], &vec![values[1].clone(); 30], &nulls, &nulls].iter().enumerate() {
            let array = arrow::from_page(ty, &slice, slot).unwrap();
            assert_eq!(&array, &arrow::to_array(ty, *expected), "{ty}");
            for (row, value) in expected.iter().enumerate() {
                assert!(arrow::value_at(ty, &array, row).unwrap().is_identical(value), "{value:?}");
            }
        }
    });
}

#[test]
fn stored_bytes_are_fixed() {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    for (ty, text, cell, key) in [
        (Type::Bool, "t", "01", "8101"),
        (Type::Int4, "0", "00000000", "80"),
        (Type::Int4, "258", "02010000", "820102"),
        (Type::Int8, "-2", "feffffffffffffff", "7efe"),
        (Type::Float8, "1", "000000000000f03f", "80bff0000000000000"),
        (Type::Numeric, "12.50", "02e2040000000000", "818000020d3300"),
        (Type::Numeric, "NaN", "83", "83"),
        (Type::Bpchar, "a ", "6120", "806100"),
        (Type::Bytea, "\\x0001ff", "0001ff", "8001010102ff00"),
        (Type::Date, "2000-01-02", "01000000", "8101"),
    ] {
        let value = parse(ty, text);
        assert_eq!((&*value.with_cell(|cell| hex(cell.unwrap())), &*hex(&key_of(&value, KeyOrder::ASC))), (cell, key));
    }
}

#[test]
fn random_input_is_read_or_refused() {
    let pieces = [
        "0",
        "1",
        "12",
        "366",
        "2024",
        "040506",
        "99999999999",
        "9223372036854775807",
        "-",
        "+",
        ".",
        ":",
        "/",
        " ",
        " ",
        "e",
        "_",
        "T",
        "P",
        "Y",
        "j",
        "jan",
        "bc",
        "pm",
        "days",
        "ago",
        "utc",
        "0x",
        "é",
        "\\",
        "infinity",
        "{",
        "}",
        ",",
        "\"",
        "[1]=",
    ];
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..4000 {
        let text: String = (0..rng.random_range(0..8)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
        let bytes: Vec<u8> =
            (0..rng.random_range(0..5) * 4).map(|_| integer(&mut rng) as u8 & rng.random::<u8>()).collect();
        for ty in stored_types() {
            for value in [Value::parse(ty, &text, &Style::default()), Value::from_binary(ty, &bytes)].iter().flatten() {
                assert_eq!(&parse(ty, &value.to_string()), value, "{text:?} or {bytes:?} as {ty}");
            }
        }
    }
}
