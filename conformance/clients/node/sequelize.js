import assert from "node:assert/strict";
import { DataTypes, Op, Sequelize, UniqueConstraintError } from "sequelize";
import { url } from "./url.js";

const sequelize = new Sequelize(url, { logging: false });
const User = sequelize.define("user", {
  email: { type: DataTypes.STRING(60), allowNull: false, comment: "For signing in" },
  role: { type: DataTypes.ENUM("admin", "guest"), defaultValue: "guest" },
  settings: DataTypes.JSONB,
}, { indexes: [{ unique: true, fields: ["email"] }] });
const Post = sequelize.define("post", { title: DataTypes.TEXT, tags: DataTypes.ARRAY(DataTypes.TEXT) });
User.hasMany(Post, { onDelete: "CASCADE" });

const queries = sequelize.getQueryInterface();
const describe = async () => [await queries.describeTable("users"), await queries.getForeignKeyReferencesForTable("posts")];
await sequelize.sync();
const synced = await describe();
await sequelize.sync({ alter: true });
assert.deepEqual(await describe(), synced);
assert.deepEqual((await queries.describeTable("users")).email.comment, "For signing in");

const posts = [{ title: "One", tags: ["a"] }, { title: "Two", tags: ["a", "b"] }];
await User.create({ email: "ann@example.com", settings: { theme: "dark" }, posts }, { include: Post });
const findOrCreate = async (email) => (await User.findOrCreate({ where: { email } }))[1];
assert.deepEqual([await findOrCreate("bob@example.com"), await findOrCreate("bob@example.com")], [true, false]);

await sequelize.transaction(async (outer) => {
  const again = (transaction) => User.create({ email: "ann@example.com" }, { transaction });
  await assert.rejects(sequelize.transaction({ transaction: outer }, again), UniqueConstraintError);
  await User.upsert({ email: "bob@example.com", role: "admin" }, { transaction: outer });
});
const include = { model: Post, where: { tags: { [Op.contains]: ["b"] } } };
const found = await User.findAndCountAll({ where: { "settings.theme": "dark" }, include, limit: 5 });
assert.deepEqual([found.count, await User.count({ where: { role: "admin" } })], [1, 1]);

await queries.addColumn("posts", "state", { type: DataTypes.ENUM("draft", "live"), defaultValue: "draft" });
await queries.renameColumn("posts", "title", "heading");
assert.deepEqual((await queries.describeTable("posts")).state.defaultValue, "draft");
await sequelize.drop({ cascade: true });
await sequelize.close();
