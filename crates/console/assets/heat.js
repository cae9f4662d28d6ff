// The key heat map: a picture for each of the busiest tables and indexes, with time across and keys down.

import { clock, count, element, note } from "./dom.js";

/** @typedef {{name: string, band: number, start_key: string | null, times: number[], rates: number[]}} Band */
/** @typedef {{first: number, columns: number, peak: number}} Scale */

const BANDS = 32;
const STEP_SECONDS = 3;
const COLUMNS_MIN = 20;
const PICTURES_MAX = 6;
/** From cold to hot. Lightness rises all the way, so it reads without colour too. */
const RAMP = ["#120d2b", "#4b1a74", "#a3307a", "#ee6a3a", "#fdf0a0"];

/** @param {number} share */
function colour(share) {
  const place = Math.sqrt(share) * (RAMP.length - 1);
  const step = Math.min(Math.floor(place), RAMP.length - 2);
  return `color-mix(in oklab, ${RAMP[step]}, ${RAMP[step + 1]} ${(place - step) * 100}%)`;
}

/**
 * @param {Band[]} bands
 * @param {Scale} scale
 */
function picture(bands, { first, columns, peak }) {
  const canvas = Object.assign(element("canvas", ""), { width: columns, height: BANDS, role: "img" });
  canvas.ariaLabel = `Load on ${bands[0]?.name} by key and time`;
  const context = canvas.getContext("2d");
  if (!context) return canvas;
  context.fillStyle = colour(0);
  context.fillRect(0, 0, columns, BANDS);
  for (const { band, times, rates } of bands) {
    for (const [index, time] of times.entries()) {
      context.fillStyle = colour((rates[index] ?? 0) / peak);
      context.fillRect(Math.round((time - first) / STEP_SECONDS), band, 1, 1);
    }
  }
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const time = first + Math.floor((offsetX / canvas.clientWidth) * columns) * STEP_SECONDS;
    const band = bands.find(({ band }) => band === Math.floor((offsetY / canvas.clientHeight) * BANDS));
    const keys = band?.start_key ? ` from ${band.start_key}` : "";
    canvas.title = `${clock(time)}: ${count(band?.rates[band.times.indexOf(time)] ?? 0)} requests/s${keys}`;
  };
  return canvas;
}

/** @param {Band[]} all */
export function heat(all) {
  if (all.length === 0) return [note("No table of this database has been used in the last ten minutes.")];
  const total = (/** @type {Band[]} */ bands) => bands.flatMap(({ rates }) => rates).reduce((sum, rate) => sum + rate);
  const byName = Map.groupBy(all, ({ name }) => name);
  const shown = [...byName].sort(([, left], [, right]) => total(right) - total(left)).slice(0, PICTURES_MAX);
  const most = (/** @type {(band: Band) => number} */ of) => all.map(of).reduce((left, right) => Math.max(left, right));
  const [earliest, last] = [-most(({ times }) => -Math.min(...times)), most(({ times }) => Math.max(...times))];
  const columns = Math.max(COLUMNS_MIN, Math.round((last - earliest) / STEP_SECONDS) + 1);
  const scale = { first: last - (columns - 1) * STEP_SECONDS, columns, peak: most(({ rates }) => Math.max(...rates)) };
  const rows = shown.sort().flatMap(([name, bands]) => {
    bands.sort((left, right) => left.band - right.band);
    const key = (/** @type {number} */ index) => element("code", "faint", bands.at(index)?.start_key ?? "");
    return [element("div", "keys", key(0), element("b", "", name), key(-1)), picture(bands, scale)];
  });
  const labels = [clock(scale.first), `brightest: ${count(scale.peak)} requests/s`, clock(last)];
  return [element("div", "heat", ...rows, element("div", "axis", ...labels.map((text) => element("span", "", text))))];
}
