// The PromQL box. Each run is a journal entry, just as `gpudrill query` is, and nothing here runs by itself.

import { completion } from "../completion.js";
import { citeButton, heading, rangeControl } from "../controls.js";
import { card, h, load, nothing, segments, table } from "../dom.js";
import { graph, summary, summaryColumns } from "../graph.js";
import { look } from "../lab.js";
import { change, remember, scope } from "../route.js";
import { heard } from "../stale.js";
import { amount, clock } from "../units.js";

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
  const result = h(
    "div",
    nothing("Enter runs the query, Shift+Enter starts a new line, and Tab completes a metric's name."),
  );
  let showing = new AbortController();
  // The box stays as it is, so that typing can go on.
  function run() {
    if (!box.value.trim()) return;
    remember({ expr: box.value.trim() }, { asStep: true });
    showing.abort();
    showing = new AbortController();
    answer(result, box.value.trim(), instant ? null : scope.minutes, AbortSignal.any([signal, showing.signal]));
  }
  const rerun = (changed) => change({ expr: box.value.trim(), ...changed });
  const range = !instant && rangeControl(rerun);
  signal.addEventListener("abort", () => (draft = box.value));
  if (expr) run();
  else queueMicrotask(() => box.focus());
  const kind = segments(
    "Result",
    [
      ["", "Graph"],
      ["1", "Now"],
    ],
    instant ?? "",
    (value) => rerun({ instant: value }),
  );
  const editor = h(
    ".editor",
    box,
    completion(box, run),
    h("button.primary", { id: "run", onclick: run }, "Run"),
  );
  return { content: [heading("PromQL", range, kind), h(".stack", editor, result)], refresh: (byHand) => byHand && run() };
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
    const sample = (at, value) => h(".sample", h("time", clock(at)), " ", amount(value));
    const samples = (row) => row.times?.map((at, n) => sample(at, row.values[n])) ?? amount(row.values[0]);
    const values = (row) => (times ? summary(row.values) : [samples(row)]);
    const columns = [...own, ...(times ? summaryColumns(times) : [rows[0].times ? "Samples, in UTC" : "Value"])];
    const [drawing, show] = times ? graph(signal) : [];
    const line = (row) => ({
      name: words(row) || "value",
      node: row.labels.Hostname ?? row.labels.node,
      values: row.values,
    });
    draw = () => show?.({ times, lines: rows.map(line), fromZero: false, cut });
    const common =
      shared.length > 0 &&
      h(
        "p.note",
        cut ? "These all have " : "All have ",
        shared.map((label) => [h("code", `${label}="${rows[0].labels[label]}"`), " "]),
      );
    const listing = table(
      "Series",
      columns,
      rows.map((row) => [...cells(row), ...values(row)]),
      own.length,
    );
    const more = cut && h("p.note", "There are more, and nothing here covers them. Narrow the query, or aggregate it.");
    heard(result);
    return h(".result", card(title, citeButton(entry, signal), more, drawing, listing, common));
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
