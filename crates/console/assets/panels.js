// Each panel turns the rows of the query of its name into elements.

import { bytes, clock, count, duration, element, note, table } from "./dom.js";

/** A table with more splits has room for their keys only in tooltips. */
const KEYS_SHOWN_MAX = 5;

/** Dark enough for white text, and apart in hue for neighbouring ids. */
const nodeColour = (/** @type {number | null} */ id) => (id === null ? "gray" : `oklch(0.52 0.13 ${id * 105 + 145})`);

/** @param {{nodes: number, nodes_down: number, splits: number, without_leader: number, under_replicated: number, role: string, database: string, of_disks: string[]}[]} rows */
export function health(rows) {
  return rows.flatMap((row) => {
    const troubles = Object.entries({
      "nodes down": row.nodes_down,
      "splits without a leader": row.without_leader,
      "splits that lack live voters": row.under_replicated,
    }).flatMap(([what, number]) => (number > 0 ? [element("b", "bad", `${what}: ${number}`)] : []));
    troubles.push(...row.of_disks.map((trouble) => element("b", "bad", trouble)));
    return [
      ...(troubles.length > 0 ? troubles : [element("b", "good", "Healthy")]),
      element("span", "", `nodes: ${row.nodes}`),
      element("span", "", `splits: ${row.splits}`),
      element("span", "faint", `role ${row.role}, database ${row.database}`),
    ];
  });
}

/** @param {{node_id: number, zone: string, sql_address: string, is_live: boolean, is_leaving: boolean, replicas: number, leaders: number, size_bytes: number, reads_per_second: number, writes_per_second: number}[]} rows */
export function nodes(rows) {
  return [...Map.groupBy(rows, ({ zone }) => zone)].map(([zone, members]) => {
    const cards = members.map((node) => {
      const state = node.is_live
        ? element("span", "good", node.is_leaving ? "leaving" : "up")
        : element("b", "bad", "down");
      const load = `${count(node.reads_per_second)} reads/s, ${count(node.writes_per_second)} writes/s`;
      const card = element(
        "div",
        "node",
        element("p", "", element("b", "", `Node ${node.node_id}`), state, element("span", "faint", node.sql_address)),
        element("p", "", `leads ${node.leaders} of ${node.replicas} · ${bytes(node.size_bytes)} · ${load}`),
      );
      card.style.setProperty("--node", nodeColour(node.node_id));
      return card;
    });
    return element("div", "zone", element("h3", "", zone), ...cards);
  });
}

/** @param {{split_id: number, name: string, leader_node: number | null, replica_nodes: number[], size_bytes: number, requests_per_second: number, start_key: string | null, end_key: string | null}[]} rows */
export function splits(rows) {
  if (rows.length === 0) return [note("This database has no tables.")];
  const strips = [...Map.groupBy(rows, ({ name }) => name)].map(([name, parts]) => {
    const blocks = parts.map((split) => {
      const block = element(
        "span",
        "split",
        `#${split.split_id} ${parts.length <= KEYS_SHOWN_MAX ? (split.start_key ?? "") : ""}`,
      );
      block.style.setProperty("--node", nodeColour(split.leader_node));
      block.title = [
        `Split ${split.split_id}: ${split.start_key ?? "…"} to ${split.end_key ?? "…"}`,
        `Leader ${split.leader_node ?? "none"}, replicas on ${split.replica_nodes.join(", ")}`,
        `${bytes(split.size_bytes)}, ${count(split.requests_per_second)} requests/s`,
      ].join("\n");
      return block;
    });
    return element("div", "strip", element("span", "", name), element("div", "", ...blocks));
  });
  return [...strips, note("In key order, in the colour of the node that leads each.")];
}

/** @param {{time: number, split_id: number, action: string, reason: string}[]} rows */
export const moves = (rows) => [
  table(rows, "The load monitor has had nothing to do.", [
    ["Time", (row) => clock(row.time)],
    ["Split", (row) => `#${row.split_id}`],
    ["Action", (row) => row.action],
    ["Reason", (row) => row.reason],
  ]),
];

/** @param {{name: string, cause: string, load_share: number, advice: string | null}[]} rows */
export const hotspots = (rows) => [
  table(rows, "None: cuts and moves can spread all of the load.", [
    ["Table or index", (row) => row.name],
    ["Cause", (row) => row.cause.replaceAll("_", " ")],
    ["Share of load", (row) => `${Math.round(row.load_share * 100)}%`, "number"],
    ["Advice", (row) => row.advice ?? "Shown to roles that can read the table."],
  ]),
];

/** @param {{query: string, calls: number, rows: number, total_exec_time: number, mean_exec_time: number, max_exec_time: number}[]} rows */
export const statements = (rows) => [
  table(rows, "No statement has run yet.", [
    ["Statement", (row) => element("code", "", row.query)],
    ["Calls", (row) => count(row.calls), "number"],
    ["Total", (row) => duration(row.total_exec_time), "number"],
    ["Mean", (row) => duration(row.mean_exec_time), "number"],
    ["Max", (row) => duration(row.max_exec_time), "number"],
  ]),
];

/** @param {{pid: number, role: string, database: string, state: string, query: string, seconds: number, blockers: number[] | null}[]} rows */
export const transactions = (rows) => [
  table(rows, "No transaction is open.", [
    ["Process", (row) => String(row.pid)],
    ["Role", (row) => row.role],
    ["Age", (row) => duration(Math.max(0, row.seconds) * 1000), "number"],
    ["State", (row) => (row.blockers ? element("b", "bad", `waits for ${row.blockers.join(", ")}`) : row.state)],
    ["Statement", (row) => element("code", "", row.query)],
  ]),
];
