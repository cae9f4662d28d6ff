// Drives the console of `weft demo --load` in headless Chromium.
//   WEFT         the binary [target/debug/weft]
//   CHROMIUM     the browser [chromium, on the PATH]
//   PSQL         [psql]
//   SCREENSHOT   where to save a picture, after a minute and a half of load

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

const { WEFT = "../../target/debug/weft", CHROMIUM = "chromium", PSQL = "psql", SCREENSHOT } = process.env;
const MARKUP = "<img src=x onerror=alert(1)>";

/** @param {import("node:stream").Readable} output */
async function announced(output) {
  let text = "";
  for await (const line of createInterface(output)) {
    text += `${line}\n`;
    const [, page, password, url] = /console is at (\S+) .* password (\S+)[^]*psql (\S+)/.exec(text) ?? [];
    if (page && password && url) return { page, password, url };
  }
  throw new Error(`the demo ended after:\n${text}`);
}

await test("the console shows a cluster under load", async (t) => {
  const demo = spawn(WEFT, ["demo", "--load"], { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => demo.kill());
  const cluster = await announced(demo.stdout.setEncoding("utf8"));
  demo.stdout.resume();
  const browser = await chromium.launch({ executablePath: execFileSync("which", [CHROMIUM]).toString().trim() });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1360, height: 800 } });
  page.setDefaultTimeout(120_000);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security") && faults.push(message.text()));
  /** @type {(selector: string, text: string | RegExp) => Promise<void>} */
  const shows = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
  const logIn = async (/** @type {string} */ password) => {
    await page.getByLabel("Password").fill(password);
    await page.getByRole("button", { name: "Log in" }).click();
  };

  await page.goto(cluster.page);
  await logIn("wrong");
  await shows("#refusal", "password authentication failed");
  if (SCREENSHOT) await setTimeout(90_000);
  await logIn(cluster.password);
  await shows("#health", "Healthy");
  await shows("#nodes .zone", /zone-3Node 3up/);
  await shows("#splits .strip", /^singers#\d+.*#\d+/);
  await shows("#moves td", /./);
  await shows("#heat b", "albums");
  await shows("#hotspots td", "moving hot spot");
  await shows("#statements code", "FROM albums WHERE singer_id = $1");

  for (const name of ["Ada", "Grace"]) {
    const psql = spawn(PSQL, ["-X", cluster.url], { stdio: ["pipe", "ignore", "ignore"] });
    t.after(() => psql.kill());
    psql.stdin.write(`BEGIN;\nUPDATE singers SET name = '${name}' WHERE singer_id = 7;\n`);
  }
  await shows("#transactions b", /waits for \d+/);
  if (SCREENSHOT) await page.screenshot({ path: SCREENSHOT, fullPage: true });

  const hostile = [
    `CREATE TABLE "${MARKUP}" (a text PRIMARY KEY)`,
    `ALTER TABLE "${MARKUP}" SPLIT AT VALUES ('${MARKUP}')`,
  ];
  execFileSync(PSQL, ["-X", cluster.url, ...hostile.flatMap((sql) => ["-c", sql])]);
  await shows("#splits .split", MARKUP);
  assert.equal(await page.locator("main img").count(), 0);

  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByLabel("Password").waitFor();
  assert.equal(await page.locator("main table").count(), 0);
  assert.deepEqual(faults, []);
});
