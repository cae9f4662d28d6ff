import assert from "node:assert/strict";
import pg from "pg";
import { url } from "./url.js";

const pool = new pg.Pool({ connectionString: url, max: 4 });
await pool.query(`
  CREATE TABLE jobs (id serial PRIMARY KEY, name text UNIQUE, cost numeric(6, 2), payload jsonb, tags text[],
                     due timestamptz, is_done boolean NOT NULL DEFAULT false);
  CREATE INDEX ON jobs (id) WHERE NOT is_done`);

const job = { name: "first", cost: "17.70", payload: { n: [1, 2] }, tags: ["a", "b c"], due: new Date(1e12) };
const insert = "INSERT INTO jobs (name, cost, payload, tags, due) VALUES ($1, $2, $3, $4, $5) RETURNING *";
assert.deepEqual((await pool.query(insert, Object.values(job))).rows, [{ id: 1, ...job, is_done: false }]);
await pool.query("INSERT INTO jobs (name) SELECT 'job ' || n FROM generate_series(1, $1::int) n", [19]);

const client = await pool.connect();
await client.query("BEGIN; SAVEPOINT attempt");
await assert.rejects(client.query("INSERT INTO jobs (name) VALUES ($1)", ["first"]), {
  code: "23505",
  constraint: "jobs_name_key",
  detail: "Key (name)=(first) already exists.",
});
await assert.rejects(client.query("SELECT 1"), { code: "25P02" });
await client.query("ROLLBACK TO attempt; ALTER TABLE jobs ADD worker int; COMMIT");
client.release();

const take = {
  name: "take",
  text: `UPDATE jobs SET is_done = true, worker = $1
         WHERE id = (SELECT id FROM jobs WHERE NOT is_done ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id`,
};
const taken = await Promise.all(Array.from({ length: 20 }, (_, worker) => pool.query(take, [worker])));
assert.equal(new Set(taken.map((result) => result.rows[0].id)).size, 20);

const columns = await pool.query(
  "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = $1 ORDER BY ordinal_position",
  ["jobs"],
);
assert.deepEqual(columns.rows.at(4), { column_name: "tags", data_type: "ARRAY" });
await pool.end();
