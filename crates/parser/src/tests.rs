use super::*;

fn printed(sql: &str) -> String {
    parse(sql).unwrap().remove(0).node.node.unwrap().deparse(Default::default()).unwrap()
}

fn interleave(parsed: &Parsed) -> (&str, Option<ParentRule>) {
    let Some(Clause::Interleave(clause)) = &parsed.clause else { panic!("no interleave clause: {parsed:?}") };
    (&clause.parent.relname, clause.rule)
}

fn failure(sql: &str) -> (String, &str) {
    let error = parse(sql).unwrap_err();
    (error.state.as_str().into(), &sql[error.position.map_or(0, |offset| offset as usize)..])
}

#[test]
fn errors_point_at_their_byte() {
    assert_eq!(failure("select 'é' from from"), ("42601".into(), "from"));
    assert_eq!(failure("create table t (a int) interleave in \"é\"; select )"), ("42601".into(), ")"));
    assert_eq!(failure("create table t (a int) interleave in parent p on delete set"), ("42601".into(), "set"));
    assert_eq!(failure("alter table t split at values (1 2)"), ("42601".into(), "2)"));
    assert_eq!(failure("alter table t set interleave in p on delete cascade"), ("42P16".into(), "on delete cascade"));
    assert_eq!(failure("select \0").0, "22021");
}

#[test]
fn clauses_stay_with_their_statements() {
    let sql = "select 1; create table c (interleave int) /* x */ INTERLEAVE IN PARENT \"P\" ON DELETE CASCADE;; \
               create index on c (a) interleave in parent; alter table c set interleave in parent parent; \
               alter index s.i split at values (1, 'a'), (2); alter table c scatter; alter table c drop interleave";
    let parsed = parse(sql).unwrap();
    assert_eq!((&parsed[0].clause, &sql[parsed[0].range.clone()]), (&None, "select 1"));
    assert_eq!(interleave(&parsed[1]), ("P", Some(ParentRule::Cascade)));
    assert_eq!(interleave(&parsed[2]), ("parent", None));
    assert_eq!(interleave(&parsed[3]), ("parent", Some(ParentRule::NoAction)));
    assert!(matches!(&parsed[4].clause, Some(Clause::SplitAt(rows)) if rows.iter().map(Vec::len).eq([2, 1])));
    assert_eq!([&parsed[5].clause, &parsed[6].clause], [&Some(Clause::Scatter), &Some(Clause::DropInterleave)]);
    assert_eq!(parse("alter table c drop column interleave").unwrap()[0].clause, None);
}

#[test]
fn google_spelling_becomes_postgresql() {
    assert_eq!(
        printed("create table t (a INT64, f FLOAT64, s STRING(64), m STRING(MAX), b BYTES(MAX), c BYTES(4))"),
        printed(
            "create table t (a bigint, f double precision, s varchar(64), m pg_catalog.text, b pg_catalog.bytea, \
             c pg_catalog.bytea check (octet_length(c) <= 4))"
        )
    );
    let instant = parse("create table t (a TIMESTAMP) primary key (a)").unwrap();
    assert!(format!("{instant:?}").contains("timestamptz"));
    assert_eq!(printed("create index i on t (a) storing (b)"), printed("create index i on t (a) include (b)"));
    let parsed = parse("create table t (a INT64, b INT64,) primary key (a, b desc), interleave in parent p").unwrap();
    assert!(matches!(&parsed[0].node.node, Some(NodeEnum::CreateStmt(create)) if create.table_elts.len() == 3));
    assert_eq!(interleave(&parsed[0]), ("p", Some(ParentRule::NoAction)));
}

#[test]
fn depth_is_limited() {
    let sum = |terms: usize| format!("select 1{}", " + 1".repeat(terms));
    let check = move || {
        parse(&sum(200)).unwrap();
        for sql in [sum(2000), sum(100_000), format!("select {}1", "(".repeat(100_000))] {
            assert_eq!(failure(&sql).0, "54001");
        }
    };
    std::thread::Builder::new().stack_size(8 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn expressions_print_as_they_parse() {
    let text = "(a + 1) * 2 > 0 AND b IN ('x', 'y')";
    let printed = deparse_expression(&parse_expression(text).unwrap()).unwrap();
    assert_eq!(printed, text);
}

#[test]
fn mentions_tell_columns_from_functions_types_and_strings() {
    let text = "date(date) > 'date'::date AND date.date IS NULL";
    let found = mentions(&format!("SELECT a, {text} FROM s.t, u x")).unwrap();
    let found: Vec<_> = found.iter().map(|mention| (mention.kind, mention.parts.len())).collect();
    let column = |names_output| MentionKind::Column { names_output, has_star: false };
    let relation = |has_alias| MentionKind::Relation { has_alias };
    let (function, ty) = (MentionKind::Function, MentionKind::Type);
    assert_eq!(
        found,
        [
            (column(true), 1),
            (function, 1),
            (column(false), 1),
            (ty, 1),
            (column(false), 2),
            (relation(false), 2),
            (relation(true), 1)
        ]
    );
}
