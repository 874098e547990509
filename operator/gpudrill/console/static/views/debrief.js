// The grade, and the incident's graph with what happened and what the learner did marked on it.

import { heading } from "../controls.js";
import { card, failure, h, load, nothing, put, segments, tag, worded } from "../dom.js";
import { graph } from "../graph.js";
import { call, lab } from "../lab.js";
import { clock, some } from "../units.js";

const PARTS = {
  diagnosis: "Diagnosis",
  evidence: "Evidence",
  action: "Action",
  handover: "Hand-over",
  verification: "Verification",
};
const KINDS = { cause: "incident", page: "page", change: "your change", submit: "submit" };
const NOT_COUNTED = { guided: "It was guided", solved: "The solution was shown" };
const LEAD_SECONDS = 600;

export function debrief(_, signal) {
  const body = h(".stack");
  let drawStory;
  load(body, async () => {
    const found = await call("debrief");
    const [happened, draw] = story(found, signal);
    drawStory = draw;
    return [verdict(found), happened, points(found), lessons(found)];
  }).then(() => drawStory?.("whole"));
  return { content: [heading("Debrief"), body] };
}

function verdict(found) {
  const part = ({ name, won, of }) =>
    h(
      "div",
      h("span", PARTS[name], h("b", `${won}/${of}`)),
      h(".bar", { "aria-hidden": true }, h("i", { style: { width: `${(100 * won) / of}%` } })),
    );
  const asides = [
    `The answer: ${found.answer}.`,
    `${some(found.minutes, "minute")}, ${some(found.gpu_hours_lost, "GPU-hour")} lost.`,
    found.unsettled,
    found.hint_cost > 0 && `Hints cost ${found.hint_cost} points.`,
    !found.passed && !found.notes.some((note) => note.fatal) && `A pass needs ${found.pass_mark}.`,
    NOT_COUNTED[found.mode] && `${NOT_COUNTED[found.mode]}, so this attempt does not count as your own.`,
  ];
  return h(
    `section.card.verdict.${found.passed ? "passed" : "failed"}`,
    { "aria-label": "Grade" },
    h(".score", h("strong", `${found.score}`), found.passed ? tag("✓ PASSED", "good") : tag("✕ FAILED", "bad")),
    h("div", h("h2", found.title), h("p.aside", asides.filter(Boolean).join(" ")), h(".parts", found.parts.map(part))),
  );
}

function story(found, signal) {
  const moments = found.timeline.map((moment, index) => ({ ...moment, number: index + 1 }));
  const marks = [...found.looks.map((at) => ({ at, kind: "look" })), ...moments];
  const graphs = Object.entries(lab.setup.signals).map(([name, about]) => ({
    name,
    about,
    holder: h("div"),
    made: graph(signal),
  }));
  const zoom = h("span");

  async function draw(part) {
    put(
      zoom,
      segments(
        "Span",
        [
          ["whole", "Whole incident"],
          ["own", "Since the page"],
        ],
        part,
        draw,
      ),
    );
    const start = part === "own" ? found.paged_at - 60 : moments[0].at - LEAD_SECONDS;
    const between = [start, found.submitted_at];
    await Promise.all(
      graphs.map(async ({ name, about, holder, made: [drawing, show] }) => {
        try {
          const lines = await call("graph", {
            panel: name,
            how: "refresh",
            minutes: 60,
            between,
            ...lab.inventory.paged,
          });
          put(holder, h("h4", about.title), lines.lines.length ? drawing : nothing(about.empty));
          const range = [lines.times[0], found.submitted_at + 0.01];
          await show({ ...lines, unit: about.unit, fromZero: about.from_zero, marks, range });
        } catch (error) {
          put(holder, failure(error));
        }
      }),
    );
  }
  const item = ({ at, text, kind, number }) =>
    h(
      "li",
      h("span.flag", { style: { background: `var(--mark-${kind})` }, title: KINDS[kind] }, `${number}`),
      h("time", clock(at)),
      h("span", text),
    );
  const note = h("p.note", "Times are UTC. The ticks along the bottom of the graph are your looks.");
  const content = h(
    ".story.outdated", // its graphs end at the submit, and not now
    graphs.map(({ holder }) => holder),
    h("ol.timeline", moments.map(item)),
    note,
  );
  return [card("What happened", zoom, content), draw];
}

function points({ parts, notes }) {
  const line = ({ won, lost, text, fatal }) =>
    h(
      "li",
      won ? tag(`+${won}`, "good") : tag(lost ? `−${lost}` : "✕", "bad"),
      h("span", worded(text), fatal && h("strong", " This alone fails the attempt.")),
    );
  const group = ({ name }) => [h("h4", PARTS[name]), h("ul", notes.filter((note) => note.part === name).map(line))];
  return card("Points won and lost", [], h(".points", parts.map(group)));
}

function lessons(found) {
  const prose = (title, ...body) => card(title, [], h(".prose", body));
  const paragraph = (text) => h("p", text);
  const listing = (title, texts) => texts.length > 0 && prose(title, texts.map(paragraph));
  const route = (title, lines) =>
    prose(
      `${title} (${some(lines.length, "step")})`,
      h(
        ".route",
        lines.map((line) => h("code", line)),
      ),
    );
  const next =
    "seconds_left" in lab.desk
      ? ["Go on with ", h("code", "gpudrill exam"), " in the terminal."]
      : ["Play it again with ", h("code", found.again), "."];
  return [
    listing("On your screen, and not used", found.missed),
    listing("Where a team's work is not as they ever ran it", found.differences),
    prose(
      "The other causes of this page",
      h(
        "dl",
        Object.entries(found.rivals).map(([id, why]) => [h("dt", id), h("dd", why)]),
      ),
    ),
    route("The runbook's shortest route", found.shortest_route),
    route("Your route", found.own_route),
    found.basis && prose("The case behind it", h("p", found.basis)),
    prose("Your hand-over ticket", h("pre", found.ticket)),
    h("p.aside", next, " The record is ", h("code", found.record), "."),
  ];
}
