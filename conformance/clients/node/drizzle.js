import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { eq, relations, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { index, integer, jsonb, pgEnum, pgTable, serial, text, timestamp, varchar } from "drizzle-orm/pg-core";
import { url } from "./url.js";

// The kit's ES module build calls require().
const { pushSchema } = createRequire(import.meta.url)("drizzle-kit/api");

const level = pgEnum("level", ["low", "high"]);
const lists = pgTable("lists", {
  id: integer().primaryKey().generatedAlwaysAsIdentity(),
  name: varchar({ length: 30 }).notNull().unique(),
  made: timestamp({ withTimezone: true }).defaultNow(),
});
const taskColumns = () => ({
  id: serial().primaryKey(),
  list: integer().references(() => lists.id, { onDelete: "cascade" }),
  title: text().notNull(),
  level: level().default("low"),
  notes: jsonb(),
});
const tasks = pgTable("tasks", taskColumns(), (table) => [index("by_list").on(table.list, table.id.desc())]);
const schema = {
  level,
  lists,
  tasks,
  listRelations: relations(lists, ({ many }) => ({ tasks: many(tasks) })),
  taskRelations: relations(tasks, ({ one }) => ({ owner: one(lists, { fields: [tasks.list], references: [lists.id] }) })),
};
const db = drizzle(url, { schema });

async function push(wanted) {
  await (await pushSchema(wanted, db)).apply();
  assert.deepEqual((await pushSchema(wanted, db)).statementsToExecute, []);
}

await push(schema);
const [{ id }] = await db.insert(lists).values({ name: "home" }).returning();
await db.insert(tasks).values([{ list: id, title: "wash", notes: { times: 2 } }, { list: id, title: "cook", level: "high" }]);
await db.transaction(async (outer) => {
  await assert.rejects(outer.transaction((inner) => inner.insert(lists).values({ name: "home" })));
  await outer.update(tasks).set({ title: sql`upper(${tasks.title})` }).where(eq(tasks.level, "high"));
});
const found = await db.query.lists.findMany({ columns: { name: true }, with: { tasks: { columns: { title: true, notes: true }, orderBy: tasks.id } } });
assert.deepEqual(found, [{ name: "home", tasks: [{ title: "wash", notes: { times: 2 } }, { title: "COOK", notes: null }] }]);

await push({ level, lists, tasks: pgTable("tasks", { ...taskColumns(), minutes: integer().notNull().default(5) }) });
await db.$client.end();
