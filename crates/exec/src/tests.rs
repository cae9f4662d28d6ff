//! What the sqllogictest files cannot see: parameters, reuse of plans, limits and yielding.

use std::sync::Arc;

use weft_catalog::{Catalog, CatalogStore, Scope};
use weft_functions::Context;
use weft_node::{Node, NodeConfig};
use weft_parser::Shape;
use weft_txn::Isolation;
use weft_types::{SqlResult, SqlState, Type, Value};

use crate::{Engine, Plan, Request};

const MEMORY_BYTES: usize = 4 << 20;

struct Fixture {
    node: Node,
    catalog: Arc<Catalog>,
    scope: Scope,
    engine: Engine,
    _folder: tempfile::TempDir,
}

impl Fixture {
    async fn start() -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let node = Node::start(NodeConfig::local(folder.path())).await.unwrap();
        let store = CatalogStore::open(node.gateway(), Some(String::new())).await.unwrap();
        let catalog = store.latest().await.unwrap();
        let scope =
            Scope { search_path: vec!["public".into()], ..Scope::of_system(catalog.database("postgres").unwrap().oid) };
        Fixture {
            node,
            catalog,
            scope,
            engine: Engine::new(store, None, Arc::new(crate::Budget::new(MEMORY_BYTES))),
            _folder: folder,
        }
    }

    fn request(&self) -> Request<'_> {
        Request::new(&self.catalog, &self.scope, &self.engine)
    }

    async fn run(&self, plan: &Arc<Plan>, arguments: Vec<Value>) -> SqlResult<Vec<String>> {
        let statement = self.node.gateway().begin(Isolation::Serializable).statement().await.unwrap();
        let (mut cursor, mut values) = (plan.run(statement, arguments), Vec::new());
        while let Some(rows) = cursor.next(&Context::default(), 100).await? {
            values.extend(rows.into_values().iter().map(Value::to_string));
        }
        Ok(values)
    }

    async fn query(&self, sql: &str) -> SqlResult<Vec<String>> {
        self.run(&plan(sql, &self.request())?, Vec::new()).await
    }
}

fn plan(sql: &str, request: &Request) -> SqlResult<Arc<Plan>> {
    crate::plan(&weft_parser::parse(sql)?[0].node, request)
}

fn literals(sql: &str) -> Vec<weft_parser::Literal<'_>> {
    let mut shape = Shape::default();
    assert!(shape.scan(sql));
    shape.literals(sql).into_vec()
}

#[tokio::test]
async fn parameters_take_their_types_from_their_use() {
    let fixture = Fixture::start().await;
    let infer = |sql, parameter_types| {
        let planned = plan(sql, &Request { allow_parameters: true, parameter_types, ..fixture.request() });
        planned.map(|plan| plan.parameter_types().to_vec()).map_err(|error| error.state)
    };
    assert_eq!(
        infer("SELECT $1, $2 + 1.5, $3::date LIMIT $4", &[]),
        Ok(vec![Type::Text, Type::Numeric, Type::Date, Type::Int8])
    );
    assert_eq!(infer("SELECT 1 WHERE 1 = ANY ($1) AND $2", &[]), Ok(vec![Type::Int4.array().unwrap(), Type::Bool]));
    assert_eq!(infer("SELECT $1 + $2", &[Some(Type::Int2)]), Ok(vec![Type::Int2, Type::Int2]));
    assert_eq!(infer("SELECT $2::int", &[]), Err(SqlState::INDETERMINATE_DATATYPE));
    assert_eq!(infer("SELECT $1 + $2", &[]), Err(SqlState::AMBIGUOUS_FUNCTION));
}

#[tokio::test]
async fn a_plan_serves_other_literals_except_those_that_shaped_it() {
    let fixture = Fixture::start().await;
    let first = "SELECT n, n FROM generate_series(1, 3) n WHERE n > -5 AND n <> '2' AND 7 = 7 ORDER BY 1";
    let second = "SELECT n, n FROM generate_series(4, 6) n WHERE n > -1 AND n <> '4' AND 7 = 7 ORDER BY 1";
    let plan = plan(first, &Request { literals: &literals(first), ..fixture.request() }).unwrap();
    assert_eq!(plan.pinned_literals(), [4, 5, 6]);
    let mut arguments = Vec::new();
    plan.lift(&literals(second), &Context::default(), &mut arguments).unwrap();
    assert_eq!(fixture.run(&plan, arguments).await.unwrap(), ["5", "5", "6", "6"]);
}

#[tokio::test]
async fn memory_is_bounded_and_given_back() {
    let fixture = Fixture::start().await;
    let sort = |rows, tail| format!("SELECT n FROM generate_series(1, {rows}) n ORDER BY -n {tail}");
    assert_eq!(fixture.query(&sort(100_000, "OFFSET 99999")).await.unwrap_err().state, SqlState::OUT_OF_MEMORY);
    assert_eq!(fixture.query(&sort(100_000, "LIMIT 1")).await.unwrap(), ["100000"]);
    for _ in 0..3 {
        assert_eq!(fixture.query(&sort(30_000, "OFFSET 29999")).await.unwrap(), ["1"]);
    }
}

#[tokio::test]
async fn endless_queries_yield() {
    let fixture = Fixture::start().await;
    for sql in [
        "SELECT count(*) FROM generate_series(1, 1000000000000)",
        "SELECT 1 FROM generate_series(1, 1000000000000) a, generate_series(1, 1000) b WHERE a + b < 0",
        "WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT count(*) FROM r",
    ] {
        let others_run = async {
            for _ in 0..3 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            result = fixture.query(sql) => panic!("{sql} ended with {result:?}"),
            () = others_run => {}
        }
    }
}

#[tokio::test]
async fn deep_statements_run_or_are_refused_without_overflowing_the_stack() {
    let fixture = Fixture::start().await;
    let nest =
        |open: &str, core: &str, close: &str, depth| format!("{}{core}{}", open.repeat(depth), close.repeat(depth));
    let chain =
        |depth| (1..=depth).map(|n| format!(", c{n} AS (SELECT n + 0 AS n FROM c{})", n - 1)).collect::<String>();
    for depth in [150, 450, 900, 5000] {
        for sql in [
            format!("SELECT {} FROM (VALUES (1)) t (n)", nest("", "n", " + 0", depth)),
            format!("SELECT {} FROM (VALUES (1)) t (n)", nest("nullif(", "n", ", 0)", depth)),
            format!("SELECT {} FROM (VALUES (1)) t (n)", nest("(SELECT ", "n", ")", depth)),
            format!("SELECT n FROM (VALUES (1)) t (n) WHERE {}", nest("", "n = 1", " AND n < n + 1", depth)),
            nest("SELECT n FROM (", "SELECT 1 AS n", " LIMIT 1) t", depth),
            nest("", "SELECT 1", " UNION SELECT 1", depth),
            format!("WITH c0 AS (SELECT 1 AS n) {} SELECT n FROM c{depth} WHERE n > 0", chain(depth)),
        ] {
            match fixture.query(&sql).await {
                Ok(values) => assert_eq!(values, ["1"]),
                Err(error) => {
                    assert!(depth > 150 && error.state == SqlState::STATEMENT_TOO_COMPLEX, "{depth}: {error}")
                }
            }
        }
    }
}
