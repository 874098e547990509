// The diagnosis form. Each part is saved in the lab as it is given, so the terminal sees the same one.

import { failure, field, h, load, nothing, put, select, suggesting, worded } from "./dom.js";
import { MOST_CITED, call, cite, diagnose, editsDone, follow, lab, poll } from "./lab.js";
import { link } from "./route.js";

export const PARTS = { cause: "Cause", at: "Place", evidence: "Evidence", escalate: "Hand over to" };

export function diagnosis() {
  const body = h(".answer");
  let ending = new AbortController();
  follow(
    (desk) => desk.state,
    (state) => {
      ending.abort();
      ending = new AbortController();
      if (state === "paged") load(body, async () => form(await call("choices"), ending.signal));
      else if (state === "submitted") put(body, afterwards(ending.signal));
      else put(body, nothing("This lab has no drill. Begin one with gpudrill start."));
    },
  );
  return h("section.diagnosis", h("header", h("h2", "Diagnosis")), body);
}

function form(choices, signal) {
  const problems = new Map();
  const typing = new Set(); // the parts with an edit that has not been sent, which no update overwrites
  const notice = h("div");
  const save = (part) => async (value) => {
    problems.delete(part);
    typing.delete(part);
    if (value) await diagnose(() => ({ [part]: value })).catch((error) => problems.set(part, error));
    if (!problems.has(part) && !typing.has(part)) inputs[part].value = lab.desk.diagnosis[part];
    inputs[part].ariaInvalid = `${problems.has(part)}`;
    put(notice, [...problems.values()].map(failure));
  };
  const options = (named) => [["", "Choose…"], ...named];
  const [place, places] = suggesting("at", choices.places, "", "Node, GPU, workload…", save("at"));
  place.addEventListener("input", () => typing.add("at"));
  place.addEventListener("blur", () => typing.delete("at"));
  const causes = Object.entries(choices.causes).map(([id, title]) => [id, `${title} (${id})`]);
  const teams = Object.entries(choices.teams).map(([id, about]) => [id, `${id}: ${about}`]);
  const inputs = {
    cause: select("cause", options(causes), "", save("cause")),
    at: place,
    escalate: select("escalate", options(teams), "", save("escalate")),
  };
  for (const [part, input] of Object.entries(inputs)) {
    follow(
      (desk) => desk.diagnosis[part],
      (value) => {
        if (!typing.has(part)) input.value = value;
        input.ariaInvalid = "false";
        if (problems.delete(part)) put(notice, [...problems.values()].map(failure));
      },
      signal,
    );
  }

  const evidence = h(".evidence", { role: "group", "aria-label": PARTS.evidence });
  const chip = (id) => h("button", { "aria-label": `Take out entry ${id}`, onclick: () => cite(id, false) }, `${id} ×`);
  follow(
    (desk) => desk.diagnosis.evidence,
    (ids) => {
      put(evidence, ids.map(chip), !ids.length && h("span.aside", `Cite up to ${MOST_CITED} entries`));
    },
    signal,
  );

  async function review() {
    await editsDone();
    await poll();
    if (problems.has("at") && lab.desk.seconds_left !== 0) place.focus();
    else confirmation();
  }
  return [
    field(PARTS.cause, inputs.cause),
    field(PARTS.at, [place, places]),
    h(".field", h("span", PARTS.evidence), evidence),
    field(PARTS.escalate, inputs.escalate),
    notice,
    h("button.primary", { id: "submit", onclick: review }, "Submit…"),
  ];
}

function afterwards(signal) {
  const standing = h("div", { role: "status" });
  // Nobody submitted a drill whose time ran out, and the exam's result waits for that.
  if (lab.desk.ended === "time") call("submit").then(poll, (error) => put(standing, failure(error)));
  follow(
    (desk) => desk.exam,
    (exam) => put(standing, exam && examStanding(exam)),
    signal,
  );
  return [recap(), standing, h("a.button", { href: link("debrief") }, "Read the debrief")];
}

function examStanding({ state, drill, drills, row, result }) {
  if (state !== "finished") return h("p", worded(`Drill ${drill} of ${drills} has ended. Go on with \`gpudrill exam\`.`));
  return [
    h("p", h("strong", `The exam is over: ${row.verdict}.`), ` You passed ${row.passed} of ${drills}, and it needs ${row.needed}.`),
    h("p.result-file", "Send this file to your trainer: ", h("code", result)),
  ];
}

function recap() {
  const given = (part) => [lab.desk.diagnosis[part]].flat().join(", ");
  return h(
    "dl",
    Object.entries(PARTS).map(([part, title]) => [h("dt", title), h("dd", given(part) || "not given")]),
  );
}

/** These come from the journal's form alone, and say nothing of whether the answer is right. */
function warnings({ journal, diagnosis: answer }) {
  const cited = journal.filter((entry) => answer.evidence.includes(entry.id));
  const missing = Object.keys(PARTS).filter((part) => !answer[part].length);
  return [
    missing.length &&
      `Not given: ${missing.map((part) => PARTS[part]).join(", ")}. ` +
        "A missing part scores nothing, and without the cause, the place and evidence the attempt fails.",
    cited.length &&
      cited.every((entry) => entry.broad) &&
      "You have cited only overviews, which are not evidence by themselves. Use Cite on the panel that shows the cause.",
    journal.at(-1)?.change &&
      "Nothing is recorded after your last change. A graph that updates by itself is not recorded until you refresh it.",
    !journal.at(-1)?.change &&
      journal.some((entry) => entry.change) &&
      document.querySelector(".recording .stale") &&
      "What is on screen is newer than the journal. If it shows that your fix worked, go back and press Refresh.",
  ].filter(Boolean);
}

function confirmation() {
  const status = h("div", { role: "status" });
  const back = h("button", { autofocus: true, onclick: () => dialog.close() }, "Go back");
  const go = h("button.primary", { onclick: submit }, "Submit");
  const dialog = h(
    "dialog",
    { "aria-label": "Submit", onclose: closed, oncancel: (event) => go.disabled && event.preventDefault() },
    h("h2", "End the drill and get your grade?"),
    recap(),
    warnings(lab.desk).map((text) => h("p.warning", text)),
    status,
    h(".actions", back, go),
  );
  // A browser lets a second Escape through, whatever the first was told.
  function closed() {
    if (go.disabled) dialog.showModal();
    else dialog.remove();
  }
  async function submit() {
    go.disabled = back.disabled = true;
    put(status, h("p.aside", "Letting pods settle, then seeing whether it holds…"));
    try {
      await call("submit");
      await poll();
      go.disabled = false;
      dialog.close();
    } catch (error) {
      go.disabled = back.disabled = false;
      put(status, failure(error));
    }
  }
  document.body.append(dialog);
  dialog.showModal();
}
