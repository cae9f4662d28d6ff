// Logs in, and keeps the panels current while the page is in view.

import { element, note } from "./dom.js";
import { heat } from "./heat.js";
import * as panels from "./panels.js";

const REFRESH_MILLIS = 2000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const form = /** @type {HTMLFormElement} */ (byId("login"));

/** What each panel was last drawn from. Drawing the same again would drop a selection or a tooltip. */
const drawn = new Map();
let isRefreshing = false;

/**
 * @param {string} path
 * @param {string} method
 */
const call = (path, method) =>
  fetch(`api/${path}`, { method, headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` } });

/** @param {string | null} token */
function setSession(token, refusal = "") {
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
  [form.hidden, byId("console").hidden, byId("refusal").textContent] = [!!token, !token, refusal];
  for (const name of drawn.keys()) byId(name).replaceChildren();
  drawn.clear();
  void refresh();
}

/** @param {[name: string, draw: (rows: never[]) => Node[]]} panel */
async function refreshPanel([name, draw]) {
  const token = sessionStorage.getItem("token");
  const response = await call(`panels/${name}`, "GET").catch(() => null);
  const text = (await response?.text()) ?? "This node does not answer.";
  if (token !== sessionStorage.getItem("token") || drawn.get(name) === text) return;
  if (response?.status === 401) return setSession(null, "The session has ended.");
  drawn.set(name, text);
  const trouble = response?.status === 403 ? note(text) : element("p", "bad", text);
  byId(name).replaceChildren(...(response?.ok ? draw(JSON.parse(text)) : [trouble]));
}

async function refresh() {
  if (isRefreshing || document.hidden || !sessionStorage.getItem("token")) return;
  isRefreshing = true;
  await Promise.all(Object.entries({ ...panels, heat }).map(refreshPanel)).finally(() => {
    isRefreshing = false;
  });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  const headers = { "Content-Type": "application/json" };
  const response = await fetch("api/session", { method: "POST", headers, body }).catch(() => null);
  if (!response?.ok) return setSession(null, (await response?.text()) ?? "This node does not answer.");
  form.reset();
  setSession(await response.text());
});

byId("logout").onclick = () => {
  void call("session", "DELETE");
  setSession(null);
};

setSession(sessionStorage.getItem("token"));
setInterval(refresh, REFRESH_MILLIS);
