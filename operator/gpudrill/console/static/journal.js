// The journal, in which a click cites an entry.

import { h, nothing, put, tag } from "./dom.js";
import { cite, follow } from "./lab.js";
import { clock } from "./units.js";

const OVERVIEW = "It counts as evidence only beside a well-aimed entry, such as one panel.";

export function journal() {
  const list = h("ol.journal");
  const box = h(".latest", list);
  const lead = h("span.aside");
  follow(
    (desk) => [desk.journal, desk.diagnosis.evidence, desk.state],
    ([entries, cited, state]) => {
      const rows = entries.map((entry) => row(entry, cited.includes(entry.id), state === "paged"));
      const [before, height] = [box.scrollTop, box.scrollHeight];
      put(
        list,
        rows.length ? rows : h("li", nothing("What you look at here and in the terminal is listed as you go.")),
      );
      if (before < 0) box.scrollTop = before - (box.scrollHeight - height); // it is measured from the end
      put(lead, state === "paged" && "Click an entry to cite it");
    },
  );
  return h("section.entries", h("header", h("h2", "Journal"), lead), box);
}

function row(entry, cited, open) {
  const [, source, command] = entry.command.match(/^(console )?(.*)$/s);
  const attributes = { id: `entry-${entry.id}`, "aria-pressed": cited, disabled: !open, title: entry.command };
  return h(
    "li",
    h(
      "button",
      { ...attributes, onclick: () => cite(entry.id, !cited) },
      h("span.id", `${entry.id}`),
      h(source ? "span.command" : "code.command", command),
      h(
        "span.about",
        h("time", clock(entry.at)),
        entry.broad && tag("overview", "plain", OVERVIEW),
        entry.acted && (entry.change ? tag("change", "warn") : tag("harmless change")),
        cited && tag("✓ cited", "accent"),
      ),
    ),
  );
}
