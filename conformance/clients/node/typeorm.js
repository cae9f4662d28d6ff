import assert from "node:assert/strict";
import { ArrayContains, DataSource, EntitySchema, QueryFailedError } from "typeorm";
import { url } from "./url.js";

/** @type {import("typeorm").EntitySchemaOptions<any>} */
const owner = {
  name: "owner",
  columns: {
    id: { type: "uuid", primary: true, generated: "uuid" },
    name: { type: "varchar", length: 40, unique: true, comment: "In full" },
    joined: { type: "timestamptz", createDate: true },
  },
  relations: { pets: { type: "one-to-many", target: "pet", inverseSide: "owner", cascade: true } },
};
const Owner = new EntitySchema(owner);

/** @returns {EntitySchema<any>} */
const pet = (kinds, more) =>
  new EntitySchema({
    name: "pet",
    columns: {
      id: { type: "int", primary: true, generated: true },
      kind: { type: "enum", enum: kinds, default: "cat" },
      weight: { type: "numeric", precision: 5, scale: 2, default: 1 },
      tricks: { type: "text", array: true, default: [] },
      facts: { type: "jsonb", nullable: true },
      ...more,
    },
    relations: { owner: { type: "many-to-one", target: "owner", onDelete: "CASCADE" } },
    indices: [{ columns: ["kind"], where: "weight > 10" }],
    checks: [{ expression: "weight > 0" }],
  });

async function synchronized(Pet) {
  const source = await new DataSource({ type: "postgres", url, entities: [Owner, Pet], synchronize: true }).initialize();
  const pending = await source.driver.createSchemaBuilder().log();
  assert.deepEqual(pending.upQueries.map((query) => query.query), []);
  return source;
}

const first = await synchronized(pet(["cat", "dog"], {}));
await first.getRepository(Owner).save({ name: "Ann", pets: [{ kind: "dog", tricks: ["sit"] }, { facts: { lives: 9 } }] });
await first.transaction(async (outer) => {
  await assert.rejects(outer.transaction((inner) => inner.insert(Owner, { name: "Ann" })), QueryFailedError);
  await outer.upsert(Owner, [{ name: "Ann" }, { name: "Bob" }], ["name"]);
});
await first.destroy();

const second = await synchronized(pet(["cat", "dog", "fish"], { age: { type: "smallint", default: 0 } }));
const where = { pets: { tricks: ArrayContains(["sit"]) } };
const [owners, count] = await second.getRepository(Owner).findAndCount({ where, relations: { pets: true }, take: 5 });
assert.deepEqual([count, owners[0].pets.map(({ kind, weight, age }) => [kind, weight, age])], [1, [["dog", "1.00", 0]]]);
await second.dropDatabase();
await second.destroy();
