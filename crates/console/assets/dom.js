// Builds elements. Strings only ever become text, so no key or statement can be taken for markup.

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} text */
export const note = (text) => element("p", "faint", text);

/**
 * @template Row
 * @param {Row[]} rows
 * @param {string} whenEmpty
 * @param {[title: string, cell: (row: Row) => Child, className?: string][]} columns
 */
export function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return note(whenEmpty);
  const head = element("tr", "", ...columns.map(([title, , className = ""]) => element("th", className, title)));
  const body = rows.map((row) =>
    element("tr", "", ...columns.map(([, cell, className = ""]) => element("td", className, cell(row)))),
  );
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}

const compact = new Intl.NumberFormat("en", { notation: "compact" });

/** @param {number} number */
export const count = (number) => compact.format(Math.round(number));

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${(size / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} millis */
export const duration = (millis) =>
  millis < 1000 ? `${millis.toFixed(millis < 10 ? 2 : 0)} ms` : `${(millis / 1000).toFixed(1)} s`;

/** @param {number} epochSeconds */
export const clock = (epochSeconds) => new Date(epochSeconds * 1000).toLocaleTimeString("en-GB");
