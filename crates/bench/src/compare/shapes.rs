//! The statements of the sweep.

pub const TABLES: &str = "
    CREATE TABLE groups (id int PRIMARY KEY, name text NOT NULL);
    CREATE TABLE things (id int PRIMARY KEY, grp int NOT NULL, price numeric(10, 2), name text, born date, tags int[], doc jsonb);
    INSERT INTO groups SELECT i, 'group ' || i FROM generate_series(0, 999) i;
    INSERT INTO things SELECT i, i * 7 % 1000, i % 10000 * 0.37, md5(i::text), date '2000-01-01' + i % 9000,
        ARRAY[i % 500, i % 77], jsonb_build_object('kind', i % 2000, 'size', jsonb_build_object('w', i % 10, 'h', i % 7))
        FROM generate_series(0, 99999) i;
    CREATE INDEX ON things (grp);
    CREATE UNIQUE INDEX ON things (name);
    CREATE INDEX ON things USING gin (doc);
    CREATE TABLE plain (id bigint PRIMARY KEY, n int, note text);
    CREATE TABLE counters AS SELECT i id, 0 n FROM generate_series(0, 99999) i;
    ALTER TABLE counters ADD PRIMARY KEY (id);
    CREATE TABLE serials (id bigserial PRIMARY KEY, code uuid UNIQUE DEFAULT gen_random_uuid(), n int);
    CREATE TABLE blobs (id int PRIMARY KEY, body text);
    INSERT INTO blobs SELECT -1, string_agg(md5(i::text), '') FROM generate_series(1, 32768) i;
    CREATE TABLE parents (id int PRIMARY KEY);
    CREATE TABLE children (parent int REFERENCES parents ON DELETE CASCADE, n int, PRIMARY KEY (parent, n));
    INSERT INTO parents SELECT generate_series(0, 9999);
    INSERT INTO children SELECT id, generate_series(1, 10) FROM parents;
    CREATE TABLE jobs (id bigserial PRIMARY KEY, payload text);
    INSERT INTO jobs (payload) SELECT 'job' FROM generate_series(1, 100);
    CREATE TABLE watched (id int PRIMARY KEY, n int);
    CREATE TABLE audit (id int, n int);
    CREATE FUNCTION note_change() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO audit VALUES (NEW.id, NEW.n); RETURN NEW; END';
    CREATE TRIGGER noting AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION note_change();
    CREATE FUNCTION add_up(last int) RETURNS bigint LANGUAGE plpgsql AS
        'DECLARE total bigint := 0; BEGIN FOR i IN 1..last LOOP total := total + i % 7; END LOOP; RETURN total; END';
    CREATE FUNCTION look_up(last int) RETURNS bigint LANGUAGE plpgsql AS
        'DECLARE total bigint := 0; own int; BEGIN FOR i IN 1..last LOOP
            SELECT grp INTO own FROM things WHERE id = i; total := total + own; END LOOP; RETURN total; END';
    CREATE VIEW named AS SELECT t.id, t.price, g.name FROM things t JOIN groups g ON g.id = t.grp;
    CREATE SEQUENCE tickets;
    DO $$ BEGIN
        EXECUTE 'CREATE TABLE wide AS SELECT i id, '
            || (SELECT string_agg('i + ' || n || ' c' || n, ', ') FROM generate_series(1, 200) n)
            || ' FROM generate_series(0, 999) i';
    END $$;
    ALTER TABLE wide ADD PRIMARY KEY (id);
    CREATE TABLE parts (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED) PARTITION BY RANGE (id);
    DO $$ BEGIN FOR p IN 0..19 LOOP
        EXECUTE format('CREATE TABLE parts%s PARTITION OF parts FOR VALUES FROM (%s) TO (%s)', p, p * 5000, p * 5000 + 5000);
    END LOOP; END $$;
    INSERT INTO parts SELECT i, i % 10 FROM generate_series(0, 99999) i;
    CREATE TABLE vehicles (id int PRIMARY KEY, n int);
    CREATE TABLE cars (PRIMARY KEY (id)) INHERITS (vehicles);
    INSERT INTO cars SELECT i, i FROM generate_series(0, 99999) i;
    CREATE TABLE secrets AS SELECT id, grp FROM things;
    ALTER TABLE secrets ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
    CREATE ROLE reader;
    GRANT SELECT (id) ON secrets TO reader;
    CREATE POLICY own ON secrets USING (grp % 2 = 0);
    CREATE VIEW small AS SELECT id, n FROM parts0 WHERE n >= 0 WITH CHECK OPTION;
    CREATE MATERIALIZED VIEW totals AS SELECT grp, sum(price) FROM things GROUP BY grp;
    CREATE EXTENSION btree_gist;
    CREATE TABLE bookings (room int, during int8range, EXCLUDE USING gist (room WITH =, during WITH &&));
    CREATE TABLE texts AS SELECT id, to_tsvector('english', 'every page has word' || grp || ' and ' || name) words FROM things;
    ALTER TABLE texts ADD PRIMARY KEY (id);
    CREATE INDEX ON texts USING gin (words);
    CREATE TABLE batches (n int);
    CREATE FUNCTION note_batch() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO audit SELECT count(*), sum(n) FROM added; RETURN NULL; END';
    CREATE TRIGGER noting AFTER INSERT ON batches REFERENCING NEW TABLE AS added EXECUTE FUNCTION note_batch();
    CREATE PROCEDURE commit_each(last int) LANGUAGE plpgsql AS
        'BEGIN FOR i IN 1..last LOOP INSERT INTO audit VALUES (i, i); COMMIT; END LOOP; END';
    CREATE FUNCTION larger(anyelement, anyelement) RETURNS anyelement LANGUAGE sql IMMUTABLE STRICT AS 'SELECT greatest($1, $2)';
    CREATE AGGREGATE largest(anyelement) (SFUNC = larger, STYPE = anyelement)";

/// A name, the most turns that the tables last for, and the statement for a turn. Its rows are in a fixed order.
pub type Shape = (&'static str, u64, fn(u64) -> String);

const MANY: u64 = 100_000;

fn id(turn: u64) -> u64 {
    turn * 7_919 % 99_000
}

fn list(count: u64, item: impl Fn(u64) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

fn insert(base: u64, turn: u64, count: u64) -> String {
    let rows = list(count, |row| format!("({}, {row}, 'note {row}')", (base << 32) + turn * count + row));
    format!("INSERT INTO plain VALUES {rows}")
}

fn in_list(turn: u64, count: u64) -> String {
    format!("SELECT sum(grp) FROM things WHERE id IN ({})", list(count, |item| id(turn + item).to_string()))
}

pub const SHAPES: &[Shape] = &[
    ("SELECT of a constant", MANY, |turn| format!("SELECT {turn}")),
    ("Lookup by unique index", MANY, |turn| format!("SELECT id, price FROM things WHERE name = md5('{}')", id(turn))),
    ("100 rows by index", MANY, |turn| format!("SELECT id, name FROM things WHERE grp = {} ORDER BY id", turn % 1_000)),
    ("Range of 1,000 rows", MANY, |turn| {
        format!("SELECT id, name, born FROM things WHERE id BETWEEN {0} AND {0} + 999 ORDER BY id", id(turn))
    }),
    ("Result of 100,000 rows", MANY, |_| "SELECT id, grp, price, name, born FROM things ORDER BY id".into()),
    ("Page by OFFSET", MANY, |turn| {
        format!("SELECT id, name FROM things ORDER BY id LIMIT 20 OFFSET {}", turn % 100 * 20)
    }),
    ("IN list of 10", MANY, |turn| in_list(turn, 10)),
    ("IN list of 5,000", MANY, |turn| in_list(turn, 5_000)),
    ("Row of 200 columns", MANY, |turn| format!("SELECT * FROM wide WHERE id = {}", turn % 1_000)),
    ("Read of 1 MB", MANY, |_| "SELECT body FROM blobs WHERE id = -1".into()),
    ("count(*)", MANY, |_| "SELECT count(*) FROM things".into()),
    ("min and max of a key", MANY, |_| "SELECT min(id), max(id) FROM things".into()),
    ("GROUP BY", MANY, |_| "SELECT grp, sum(price), count(*) FROM things GROUP BY grp ORDER BY grp".into()),
    ("count(DISTINCT)", MANY, |_| "SELECT count(DISTINCT born) FROM things".into()),
    ("Top 10 without an index", MANY, |_| "SELECT id FROM things ORDER BY price DESC, id LIMIT 10".into()),
    ("LIKE over a table", MANY, |turn| format!("SELECT count(*) FROM things WHERE name LIKE '%{}%'", turn + 100)),
    ("Regular expression", MANY, |_| {
        "SELECT count(*) FROM things WHERE id < 10000 AND name ~ '^[a-f]+[0-9]{3}'".into()
    }),
    ("Join through a view", MANY, |turn| format!("SELECT * FROM named WHERE id = {}", id(turn))),
    ("Join of whole tables", MANY, |_| "SELECT count(*), max(name) FROM named WHERE price > 100".into()),
    ("Correlated subquery", MANY, |_| {
        "SELECT id, (SELECT max(id) FROM things WHERE grp = g.id) FROM groups g WHERE id < 50 ORDER BY id".into()
    }),
    ("NOT EXISTS", MANY, |_| {
        "SELECT count(*) FROM groups g WHERE NOT EXISTS (SELECT FROM things WHERE grp = g.id)".into()
    }),
    ("Window function", MANY, |_| {
        "SELECT max(place) FROM (SELECT rank() OVER (PARTITION BY grp ORDER BY price) place FROM things WHERE id < 20000) r".into()
    }),
    ("Recursive query", MANY, |_| {
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 1000) SELECT sum(n) FROM r".into()
    }),
    ("jsonb field", MANY, |turn| format!("SELECT doc -> 'size' ->> 'w', doc FROM things WHERE id = {}", id(turn))),
    ("jsonb containment by index", MANY, |turn| {
        format!("SELECT count(*) FROM things WHERE doc @> '{{\"kind\": {}}}'", turn % 2_000)
    }),
    ("jsonb over 20,000 rows", MANY, |_| {
        "SELECT sum((doc -> 'size' ->> 'h')::int) FROM things WHERE id < 20000".into()
    }),
    ("JSON aggregate", MANY, |turn| {
        format!(
            "SELECT json_agg(t ORDER BY id) FROM (SELECT id, name, price FROM things WHERE grp = {}) t",
            turn % 1_000
        )
    }),
    ("Array membership", MANY, |turn| format!("SELECT count(*) FROM things WHERE {} = ANY (tags)", turn % 500)),
    ("Statement never seen before", MANY, |turn| {
        format!(
            "SELECT t.name AS n{turn}, g.name FROM things t JOIN groups g ON g.id = t.grp WHERE t.id = {}",
            id(turn)
        )
    }),
    ("PL/pgSQL loop", MANY, |_| "SELECT add_up(10000)".into()),
    ("PL/pgSQL loop of queries", MANY, |_| "SELECT look_up(500)".into()),
    ("nextval", MANY, |_| "SELECT nextval('tickets')".into()),
    ("INSERT of one row", MANY, |turn| insert(1, turn, 1)),
    ("INSERT of 100 rows", MANY, |turn| insert(2, turn, 100)),
    ("INSERT of 5,000 rows", MANY, |turn| insert(3, turn, 5_000)),
    ("INSERT of 50,000 selected rows", MANY, |turn| {
        format!("INSERT INTO plain SELECT {} + id, grp, name FROM things WHERE id < 50000", (4 << 32) + turn * 50_000)
    }),
    ("INSERT with a serial and a UUID", MANY, |turn| format!("INSERT INTO serials (n) VALUES ({turn}) RETURNING id")),
    ("INSERT with a trigger", MANY, |turn| format!("INSERT INTO watched VALUES ({turn}, 1)")),
    ("Write of 1 MB", MANY, |turn| {
        format!("INSERT INTO blobs SELECT {turn}, body || '{turn}' FROM blobs WHERE id = -1")
    }),
    ("Upsert", MANY, |turn| {
        format!(
            "INSERT INTO counters VALUES ({}, 1) ON CONFLICT (id) DO UPDATE SET n = counters.n + 1 RETURNING n",
            id(turn)
        )
    }),
    ("UPDATE of an indexed column", MANY, |turn| {
        format!("UPDATE things SET grp = (grp + 1) % 1000 WHERE id = {}", id(turn))
    }),
    ("UPDATE of a jsonb field", MANY, |turn| {
        format!("UPDATE things SET doc = jsonb_set(doc, '{{seen}}', '{turn}') WHERE id = {}", id(turn))
    }),
    ("UPDATE of 1,000 rows", MANY, |turn| {
        format!("UPDATE counters SET n = n + 1 WHERE id BETWEEN {0} AND {0} + 999", id(turn))
    }),
    ("UPDATE of 100,000 rows", MANY, |_| "UPDATE counters SET n = n + 1".into()),
    ("DELETE of 1,000 rows", 100, |turn| {
        format!("DELETE FROM counters WHERE id BETWEEN {0} AND {0} + 999", turn * 1_000)
    }),
    ("Cascade to 10 children", 10_000, |turn| format!("DELETE FROM parents WHERE id = {turn}")),
    ("Savepoint and rollback", MANY, |turn| {
        format!("BEGIN; SAVEPOINT s; {}; ROLLBACK TO s; {}; COMMIT", insert(5, turn, 1), insert(5, turn, 1))
    }),
    ("Lookup in one of 20 partitions", MANY, |turn| format!("SELECT * FROM parts WHERE id = {}", id(turn))),
    ("UPDATE in a partition, with a generated column", MANY, |turn| {
        format!("UPDATE parts SET n = n + 1 WHERE id = {}", id(turn))
    }),
    ("Lookup through inheritance", MANY, |turn| format!("SELECT n FROM vehicles WHERE id = {}", id(turn))),
    ("Range under a row policy", MANY, |turn| {
        format!(
            "SET ROLE reader; SELECT count(id) FROM secrets WHERE id BETWEEN {0} AND {0} + 999; RESET ROLE",
            id(turn)
        )
    }),
    ("UPDATE through a view", MANY, |turn| format!("UPDATE small SET n = n + 1 WHERE id = {}", turn % 5_000)),
    ("Refresh of a materialized view", MANY, |_| {
        "REFRESH MATERIALIZED VIEW totals; SELECT count(*) FROM totals".into()
    }),
    ("INSERT under an exclusion constraint", MANY, |turn| {
        format!("INSERT INTO bookings VALUES ({}, int8range({turn}, {turn} + 5))", turn % 50)
    }),
    ("jsonpath over 10,000 rows", MANY, |_| {
        "SELECT count(*) FROM things WHERE id < 10000 AND doc @? '$.size ? (@.w > @.h)'".into()
    }),
    ("Ranked text search", MANY, |turn| {
        format!(
            "SELECT id FROM texts, to_tsquery('english', 'pages & word{}') q WHERE words @@ q ORDER BY ts_rank(words, q), id LIMIT 10",
            turn % 1_000
        )
    }),
    ("Trigger with a transition table", MANY, |_| "INSERT INTO batches SELECT generate_series(1, 100)".into()),
    ("Procedure that commits", MANY, |_| "CALL commit_each(10)".into()),
    ("User's polymorphic aggregate", MANY, |_| "SELECT largest(price) FROM things WHERE id < 5000".into()),
    ("Queue with SKIP LOCKED", MANY, |_| QUEUE.into()),
];

pub const QUEUE: &str =
    "WITH done AS (DELETE FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING payload) INSERT INTO jobs (payload) SELECT payload FROM done";
