import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import postgres from "postgres";
import { url } from "./url.js";

const sql = postgres(url, { max: 2 });
await sql`CREATE TABLE notes (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, title text UNIQUE, stars int[], meta jsonb)`;
const notes = [1, 2, 3].map((n) => ({ title: `note ${n}`, stars: [n, 5] }));
assert.deepEqual([...(await sql`INSERT INTO notes ${sql(notes)} RETURNING title, stars`)], notes);
assert.equal((await sql`UPDATE notes SET meta = ${sql.json({ seen: true })} WHERE id IN ${sql([1, 2])}`).count, 2);

await sql.begin(async (sql) => {
  await assert.rejects(sql.savepoint((sql) => sql`INSERT INTO notes (title) VALUES ('note 1')`), { code: "23505" });
  await sql`ALTER TABLE notes RENAME title TO heading`;
});
await pipeline(Readable.from(["fourth\n", "fif", "th\n"]), await sql`COPY notes (heading) FROM STDIN`.writable());

const batches = [];
for await (const rows of sql`SELECT heading FROM notes ORDER BY id`.cursor(2)) batches.push(rows.length);
assert.deepEqual(batches, [2, 2, 1]);
const described = await sql`SELECT * FROM notes WHERE meta @> $1`.describe();
assert.deepEqual([described.types, described.columns.map((column) => column.number)], [[3802], [1, 2, 3, 4]]);

const heard = new Promise((resolve) => sql.listen("news", resolve, () => sql.notify("news", "hello")));
assert.equal(await heard, "hello");
await sql.end();
