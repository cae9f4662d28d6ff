import assert from "node:assert/strict";
import connect from "knex";
import { url } from "./url.js";

const migrations = {
  create: {
    up: ({ schema }) =>
      schema
        .createTable("teams", (table) => {
          table.increments();
          table.string("name", 30).notNullable().unique().comment("As printed");
          table.timestamps(true, true);
        })
        .createTable("players", (table) => {
          table.uuid("id").primary().defaultTo(knex.fn.uuid());
          table.integer("team_id").references("teams.id").onDelete("CASCADE").index();
          table.enu("side", ["left", "right"], { useNative: true, enumName: "side" });
          table.string("goals").defaultTo("0");
          table.jsonb("facts");
        }),
    down: ({ schema }) => schema.dropTable("players").dropTable("teams").raw("DROP TYPE side"),
  },
  widen: {
    up: ({ schema }) =>
      schema.alterTable("players", (table) => {
        table.integer("goals").notNullable().defaultTo(0).alter();
        table.renameColumn("facts", "profile");
      }),
    down: ({ schema }) => schema.alterTable("players", (table) => table.renameColumn("profile", "facts")),
  },
};
const migrationSource = {
  getMigrations: async () => Object.keys(migrations),
  getMigrationName: (name) => name,
  getMigration: async (name) => migrations[name],
};
const knex = connect({ client: "pg", connection: url, migrations: { migrationSource } });

await knex.migrate.up();
const [{ id }] = await knex("teams").insert({ name: "Reds" }).returning("id");
await knex("players").insert([3, 4].map((goals) => ({ team_id: id, side: "left", goals, facts: { age: 20 + goals } })));
assert.deepEqual((await knex.migrate.latest())[1], ["widen"]);
assert.deepEqual((await knex.migrate.latest())[1], []);
assert.deepEqual(await knex("players").columnInfo("goals"), { type: "integer", maxLength: null, nullable: false, defaultValue: "0" });

await knex.transaction(async (outer) => {
  await assert.rejects(outer.transaction((inner) => inner("teams").insert({ name: "Reds" })), { code: "23505" });
  await outer("teams").insert({ name: "Reds" }).onConflict("name").merge({ name: "Blues" });
});
const totals = knex("teams").join("players", "team_id", "teams.id").groupBy("teams.id").select("name").sum("goals");
assert.deepEqual(await totals, [{ name: "Blues", sum: "7" }]);
assert.deepEqual(await knex("players").whereJsonPath("profile", "$.age", ">", 23).pluck("goals"), [4]);

await knex.migrate.rollback(undefined, true);
assert.equal(await knex.schema.hasTable("teams"), false);
await knex.destroy();
