// The PromQL box. Each run is a journal entry, just as `gpudrill query` is, and nothing here runs by itself.

import { completion } from "../completion.js";
import { citeButton, heading, rangeControl } from "../controls.js";
import { card, h, load, nothing, segments, table } from "../dom.js";
import { SUMMARY, graph, summary } from "../graph.js";
import { look } from "../lab.js";
import { change, scope } from "../route.js";
import { amount } from "../units.js";

const FIRST = ["__name__", "Hostname", "hostname", "node", "gpu"];
// Left out where the other labels tell the rows apart.
const CLUTTER = [
  "UUID",
  "pci_bus_id",
  "modelName",
  "DCGM_FI_DRIVER_VERSION",
  "instance",
  "job",
  "uid",
  "image",
  "name",
];
const DCGM_CLUTTER = ["device", "node", "namespace", "pod", "container", "exported_container"];
let draft = "";

export function query({ expr, instant }, signal) {
  const attributes = { id: "expr", rows: 1, spellcheck: "false", "aria-label": "PromQL expression" };
  const box = h("textarea", { ...attributes, placeholder: "max by (Hostname) (DCGM_FI_DEV_GPU_TEMP)" }, expr ?? draft);
  const run = (more) => change({ expr: box.value.trim(), ...more });
  const result = h(
    "div",
    nothing("Enter runs the query, Shift+Enter starts a new line, and Tab completes a metric's name."),
  );
  const range = !instant && rangeControl(run);
  signal.addEventListener("abort", () => (draft = box.value));
  if (expr) answer(result, expr, instant ? null : scope.minutes, signal);
  else queueMicrotask(() => box.focus());
  const kind = segments(
    "Result",
    [
      ["", "Graph"],
      ["1", "Now"],
    ],
    instant ?? "",
    (value) => run({ instant: value }),
  );
  const editor = h(
    ".editor",
    box,
    completion(box, run),
    h("button.primary", { id: "run", onclick: () => run() }, "Run"),
  );
  return { content: [heading("PromQL", range, kind), h(".stack", editor, result)] };
}

async function answer(result, expression, minutes, signal) {
  let draw;
  await load(result, async () => {
    const { rows, times, cut, entry } = await look("query", { expression, minutes });
    const title = `${cut ? "The first " : ""}${rows.length} series`;
    if (!rows.length) return card(title, citeButton(entry, signal), nothing("No series match."));
    const { own, shared } = sortLabels(rows);
    const cells = (row) => own.map((label) => row.labels[label] ?? "–");
    const words = (row) =>
      own
        .map((label) => (label === "gpu" ? `gpu${row.labels.gpu}` : row.labels[label]))
        .filter(Boolean)
        .join(" ");
    if (times || !/\b(sort\w*|topk|bottomk)\b/.test(expression))
      rows.sort((a, b) => words(a).localeCompare(words(b), "en", { numeric: true }));
    const values = (row) => (times ? summary(row.values) : [row.values.map((value) => amount(value)).join(", ")]);
    const columns = [...own, ...(times ? SUMMARY : ["Value"])];
    const [drawing, show] = times ? graph(signal) : [];
    const line = (row) => ({
      name: words(row) || "value",
      node: row.labels.Hostname ?? row.labels.node,
      values: row.values,
    });
    draw = () => show?.({ times, lines: rows.map(line), fromZero: false });
    const common =
      shared.length > 0 &&
      h(
        "p.note",
        "All have ",
        shared.map((label) => [h("code", `${label}="${rows[0].labels[label]}"`), " "]),
      );
    const listing = table(
      "Series",
      columns,
      rows.map((row) => [...cells(row), ...values(row)]),
      own.length,
    );
    return h(".result", card(title, citeButton(entry, signal), drawing, listing, common));
  });
  draw?.();
}

/** The labels that tell rows apart, and those that all have alike. */
function sortLabels(rows) {
  const rank = (label) => (FIRST.includes(label) ? FIRST.indexOf(label) : FIRST.length);
  const every = [...new Set(rows.flatMap((row) => Object.keys(row.labels)))].sort((a, b) => rank(a) - rank(b));
  const distinct = (labels) =>
    new Set(rows.map((row) => JSON.stringify(labels.map((label) => row.labels[label])))).size;
  const hidden = [...CLUTTER, ...(rows.every((row) => row.labels.UUID) ? DCGM_CLUTTER : [])];
  const plain = every.filter((label) => !hidden.includes(label));
  const kept = distinct(plain) === rows.length ? plain : every;
  const own = kept.filter((label) => distinct([label]) > 1 || (rows.length === 1 && label !== "__name__"));
  return { own, shared: kept.filter((label) => !own.includes(label)) };
}
