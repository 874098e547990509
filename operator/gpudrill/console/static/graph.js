// A graph with its legend, and the same lines as a table.

import { h, put, table } from "./dom.js";
import { lab } from "./lab.js";
import { GLYPHS, plot } from "./plot.js";
import { STATES, amount, some } from "./units.js";

const MOST_NAMED = 6;

/** Gives the element, and the function that shows `{times, lines, unit, fromZero, band, marks, range, cut}` in it. */
export function graph(signal) {
  const area = h(".plot");
  const legend = h(".legend");
  const caption = h("p.caption");
  const draw = plot(area, signal);
  let alone = null;

  async function show(found) {
    const groups = group(found.lines);
    if (!groups.has(alone)) alone = null;
    for (const [name, lines] of groups) for (const line of lines) line.dimmed = alone !== null && name !== alone;
    const choose = (name) => {
      alone = alone === name ? null : name;
      show(found).then(() => legend.children[[...groups.keys()].indexOf(name)]?.focus());
    };
    const focused = [...legend.children].indexOf(document.activeElement);
    put(
      legend,
      groups.size <= 2 * GLYPHS.length &&
        [...groups].map(([name, lines]) => key(name, lines, found.unit, alone, choose)),
    );
    legend.children[focused]?.focus();
    put(caption, describe(found, alone === null ? found.lines : groups.get(alone)));
    await draw({ marks: pageAndChanges(), ...found });
  }
  return [h(".graph", area, legend, caption), show];
}

/** Many lines are coloured by their node, which keeps its colour from one panel to the next on a small fleet. */
function group(lines) {
  const oneNode = lines.length <= GLYPHS.length && lines.every((line) => line.node === lines[0].node);
  const byNode = lines.length > MOST_NAMED && !oneNode;
  const groups = Map.groupBy(lines, (line) => (byNode && line.node) || line.name);
  const fleet = lab.inventory.nodes.length <= GLYPHS.length ? lab.inventory.nodes.map((node) => node.name) : [];
  const own = [...groups.values()].filter(([line]) => !line.reference).map(([line]) => fleet.indexOf(line.node));
  const steady = !own.includes(-1) && new Set(own).size === own.length;
  [...groups.values()]
    .filter(([line]) => !line.reference)
    .forEach((members, index) => {
      for (const line of members) line.style = steady ? own[index] : index % GLYPHS.length;
    });
  return groups;
}

function key(name, lines, unit, alone, choose) {
  const [{ reference, style, values }] = lines;
  const tint = { color: `var(--${reference ? "muted" : `series-${style}`})` };
  return h(
    "button",
    { "aria-pressed": name === alone, title: `Show only ${name}`, onclick: () => choose(name) },
    h("i", { style: tint, "aria-hidden": true }, reference ? "╌" : GLYPHS[style]),
    h("span", name),
    lines.length === 1 && h("b", amount(values.at(-1), unit)),
  );
}

/** The present values in words, where the legend cannot give them all. */
function describe({ unit, band, cut }, lines) {
  const now = lines.filter((line) => !line.reference && typeof line.values.at(-1) === "number");
  now.sort((a, b) => a.values.at(-1) - b.values.at(-1));
  const value = (line) => h("b", amount(line.values.at(-1), unit));
  const who = (alike) => [value(alike[0]), ` (${alike.length === 1 ? alike[0].name : some(alike.length, "line")})`];
  const more = [
    band && ` Only the oddest nodes are drawn${STATES[unit] ? "" : ", and the band holds them all"}.`,
    lines.some((line) => line.values.some((value) => typeof value === "string")) && " Crosses mark NaN or infinity.",
    cut && ` Only the first ${some(lines.length, "line")} are drawn.`,
  ];
  if (lines.length <= MOST_NAMED || !now.length) return more;
  const same = (a, b) => amount(a.values.at(-1), unit) === amount(b.values.at(-1), unit);
  if (same(now[0], now.at(-1))) return [`All ${now.length} lines are now at `, value(now[0]), ".", more];
  if (STATES[unit]) {
    const states = [...Map.groupBy(now, (line) => line.values.at(-1)).values()];
    return ["Now ", states.map((members, n) => [n ? ", " : "", who(members)]), ".", more];
  }
  const extreme = (line) => who(now.filter((other) => same(other, line)));
  return ["Now from ", extreme(now[0]), " to ", extreme(now.at(-1)), ".", more];
}

function pageAndChanges() {
  const changes = lab.desk.journal.filter((entry) => entry.acted).map(({ at }) => ({ at, kind: "change" }));
  return lab.desk.paged_at ? [{ at: lab.desk.paged_at, kind: "page" }, ...changes] : changes;
}

export const SUMMARY = ["First", "Lowest", "Highest", "Now"];

export function summary(values, unit) {
  const numbers = values.filter((value) => typeof value === "number");
  const ends = numbers.length ? [Math.min(...numbers), Math.max(...numbers)] : [null, null];
  return [values.find((value) => value !== null), ...ends, values.at(-1)].map((value) => amount(value, unit));
}

export function asTable(title, { lines, unit }) {
  return table(
    title,
    ["Series", ...SUMMARY],
    lines.map((line) => [line.name, ...summary(line.values, unit)]),
    1,
  );
}
