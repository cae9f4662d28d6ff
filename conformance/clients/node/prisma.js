import assert from "node:assert/strict";
import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "@prisma/client";
import { url } from "./url.js";

const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
await prisma.$executeRawUnsafe(`
  CREATE TYPE "Role" AS ENUM ('ADMIN', 'GUEST');
  CREATE TABLE "User" ("id" SERIAL NOT NULL, "email" TEXT NOT NULL, "role" "Role" NOT NULL DEFAULT 'GUEST',
    "balance" DECIMAL(8,2) NOT NULL DEFAULT 0, "profile" JSONB, CONSTRAINT "User_pkey" PRIMARY KEY ("id"));
  CREATE TABLE "Post" ("id" UUID NOT NULL, "title" TEXT NOT NULL, "tags" TEXT[], "authorId" INTEGER NOT NULL,
    "written" TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP, CONSTRAINT "Post_pkey" PRIMARY KEY ("id"));
  CREATE UNIQUE INDEX "User_email_key" ON "User"("email");
  ALTER TABLE "Post" ADD CONSTRAINT "Post_authorId_fkey" FOREIGN KEY ("authorId") REFERENCES "User"("id")
    ON DELETE CASCADE ON UPDATE CASCADE`);

const posts = { create: [{ title: "One", tags: ["a"] }, { title: "Two", tags: ["a", "b"] }] };
const ann = await prisma.user.create({ data: { email: "ann@example.com", profile: { city: "Oslo" }, posts } });
await prisma.user.createMany({ data: [{ email: "bob@example.com", role: "ADMIN" }, { email: ann.email }], skipDuplicates: true });
await assert.rejects(prisma.user.create({ data: { email: ann.email } }), { code: "P2002" });
await assert.rejects(prisma.post.create({ data: { title: "Orphan", authorId: 99 } }), { code: "P2003" });

const pay = { where: { email: ann.email }, update: { balance: { increment: 2.5 } }, create: { email: ann.email } };
await prisma.$transaction([prisma.user.upsert(pay), prisma.user.upsert(pay)], { isolationLevel: "Serializable" });
await assert.rejects(prisma.$transaction(async (inner) => Promise.reject(await inner.post.deleteMany())));

const found = await prisma.user.findMany({
  where: { profile: { path: ["city"], equals: "Oslo" }, posts: { some: { tags: { has: "b" }, title: { contains: "tw", mode: "insensitive" } } } },
  select: { balance: true, _count: { select: { posts: true } } },
});
assert.deepEqual(found.map(({ balance, _count }) => [balance.toNumber(), _count.posts]), [[5, 2]]);
const roles = await prisma.user.groupBy({ by: ["role"], _count: true, orderBy: { role: "asc" } });
assert.deepEqual(roles, [{ role: "ADMIN", _count: 1 }, { role: "GUEST", _count: 1 }]);
await prisma.user.delete({ where: { id: ann.id } });
assert.equal(await prisma.post.count(), 0);
await prisma.$disconnect();
