use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use weft_parser::NodeEnum;
use weft_types::SqlResult;

use super::*;

type Rows = Vec<[Option<Vec<u8>>; 2]>;

fn options(list: &str, direction: Direction) -> SqlResult<Options> {
    let parsed = weft_parser::parse(&format!("COPY t FROM STDIN ({list})")).unwrap().remove(0);
    let Some(NodeEnum::CopyStmt(copy)) = parsed.node.node else { panic!("not a COPY") };
    Options::new(&copy.options, direction, &["a".into(), "b".into()])
}

fn read(list: &str, data: &[u8], message_bytes: usize) -> SqlResult<Rows> {
    let (mut reader, mut rows) = (Reader::new(options(list, Direction::From)?, "t"), Rows::new());
    for message in data.chunks(message_bytes).map(Some).chain([None]) {
        match message {
            Some(message) => reader.push(message),
            None => reader.end(),
        }
        while reader.next_row()? {
            rows.push([0, 1].map(|column| reader.field(column).map(Vec::from)));
        }
    }
    Ok(rows)
}

fn shown(list: &str, data: &[u8]) -> String {
    let show = |message_bytes| match read(list, data, message_bytes) {
        Ok(rows) => {
            let field = |field: &Option<Vec<u8>>| String::from_utf8(field.clone().unwrap_or(b"NULL".into())).unwrap();
            rows.iter().map(|[a, b]| format!("[{}|{}]", field(a), field(b))).collect()
        }
        Err(error) => format!("{} {}", error.state.as_str(), error.context.as_ref().unwrap_or(&error.message)),
    };
    assert_eq!(show(1), show(1000));
    show(1)
}

#[test]
fn rows_survive_any_cutting() {
    let lists = ["format text", "delimiter ',', null 'x', header", "format csv, header", "format binary"];
    let lists = [&lists[..], &["format csv, quote '''', escape '\\', null 'x', delimiter ';'"]].concat();
    let pieces = ["x", "é", "\\", "\\N", "\\.", "\n", "\r", "\t", "\"", "'", ",", ";", " ", "\u{8}"];
    for seed in 0..1000 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let list = lists.choose(&mut rng).unwrap();
        let mut field = || {
            let text: String = (0..rng.random_range(0..4)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            rng.random_bool(0.8).then(|| text.into_bytes())
        };
        let mut rows: Rows = (0..5).map(|_| [field(), field()]).collect();
        // The text format cannot tell its NULL from a value that is written the same.
        rows.retain(|row| !list.starts_with("delimiter") || !row.contains(&Some(b"x".into())));
        let (mut encoder, mut data) = (Encoder::new(options(list, Direction::To).unwrap()), Vec::new());
        encoder.header(&mut data);
        rows.iter().flatten().for_each(|field| encoder.field(field.as_deref(), &mut data));
        encoder.trailer(&mut data);
        assert_eq!(read(list, &data, rng.random_range(1..9)).unwrap(), rows, "seed {seed}");
    }
}

#[test]
fn files_from_other_systems_load_as_clean_ones() {
    let clean = "[1|a\nb][2|NULL]";
    for data in ["1,\"a\nb\"\n2,\n", "1,\"a\nb\"\r\n2,\r\n", "\u{feff}1,\"a\nb\"\n2,", "1,\"a\nb\"\r2,\r"] {
        assert_eq!(shown("format csv", data.as_bytes()), clean);
    }
    assert_eq!(shown("format csv, header match", "\u{feff}a,\"b\"\r\n1,2\r\n".as_bytes()), "[1|2]");
    assert_eq!(shown("format csv, encoding 'win1252'", b"\x80,\xe9"), "[€|é]");
    assert_eq!(shown("format text", b"\\x41\\101\\q\t\\N\r\n\\.\r\nignored"), "[AAq|NULL]");
    assert_eq!(shown("format csv, force_null (a), force_not_null (b)", b"\"\",\n"), "[NULL|]");
}

#[test]
fn a_bad_row_names_its_line() {
    assert_eq!(shown("format csv", b"1,\"a\nb\"\n2\n"), "22P04 COPY t, line 3: \"2\"");
    assert_eq!(shown("format csv", b"1,2,3\n"), "22P04 COPY t, line 1: \"1,2,3\"");
    assert_eq!(shown("format csv", b"1,\"2"), "22P04 COPY t, line 1: \"1,\"2\"");
    assert_eq!(shown("format csv, header match", b"a,c\n"), "22P04 COPY t, line 1: \"a,c\"");
    assert_eq!(shown("format text", b"1\t2\n1\t2\r\n"), "22P04 COPY t, line 2");
    assert_eq!(shown("format text", b"1\t2\n1\t\xff\n"), "22021 COPY t, line 2");
    assert_eq!(shown("format binary", &[BINARY_SIGNATURE, &[0; 8], &[0, 2, 0]].concat()), "22P04 COPY t, line 1");
    assert_eq!(shown("quote '\"'", b""), "0A000 COPY QUOTE requires CSV mode");
    assert_eq!(shown("format csv, format csv", b""), "42601 conflicting or redundant options");
}

#[test]
fn no_data_panics() {
    for seed in 0..3000 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let list = *["format text", "format csv", "format csv, escape '\\'", "format binary"].choose(&mut rng).unwrap();
        let mut data = if list == "format binary" { [BINARY_SIGNATURE, &[0; 8], &[0, 2]].concat() } else { Vec::new() };
        let pieces: [&[u8]; 10] = [b"\\", b"\"", b"\r", b"\n", b",", b"\t", b"\xc3\xa9", b"\0\0\0", b"\xff", b"7"];
        (0..rng.random_range(0..12)).for_each(|_| data.extend_from_slice(pieces.choose(&mut rng).unwrap()));
        let outcome = |message_bytes| read(list, &data, message_bytes).map_err(|error| error.state);
        assert_eq!(outcome(1), outcome(100), "seed {seed}");
    }
}
