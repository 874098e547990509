// Suggests metric names for the word at the cursor of the PromQL box.

import { h, put } from "./dom.js";
import { call } from "./lab.js";

const MOST_SUGGESTED = 8;
let metricNames;

/** Takes over the keys of `box`, calling `run` for Enter. Gives the list to put under it. */
export function completion(box, run) {
  const list = h("ul.suggestions", { id: "suggestions", role: "listbox", "aria-label": "Metrics", hidden: true });
  box.setAttribute("aria-controls", list.id);
  box.ariaAutoComplete = "list";
  let found = [];
  let chosen = -1;
  const word = () => box.value.slice(0, box.selectionStart).match(/(?:^|[\s(,*/+-])([A-Za-z_][\w:]{2,})$/)?.[1] ?? "";

  function offer(names, index = -1) {
    [found, chosen] = [names, index];
    list.hidden = !names.length;
    const option = (name, n) => {
      const onmousedown = (event) => (event.preventDefault(), take(name));
      return h("li", { id: `suggestion-${n}`, role: "option", "aria-selected": n === chosen, onmousedown }, name);
    };
    put(list, names.map(option));
    box.ariaActiveDescendantElement = list.children[chosen] ?? null;
  }

  function take(name) {
    box.setRangeText(name, box.selectionStart - word().length, box.selectionStart, "end");
    offer([]);
  }

  box.addEventListener("input", async () => {
    const names = await (metricNames ??= call("metric_names").catch(() => ((metricNames = null), [])));
    const typed = word();
    const fits = (name) => typed && name !== typed && name.toLowerCase().includes(typed.toLowerCase());
    if (document.activeElement === box) offer(names.filter(fits).slice(0, MOST_SUGGESTED));
  });
  box.addEventListener("blur", () => offer([]));
  box.addEventListener("keydown", (event) => {
    const step = found.length && { ArrowDown: 1, ArrowUp: found.length - 1 }[event.key];
    if (step) offer(found, (Math.max(chosen, step === 1 ? -1 : 0) + step) % found.length);
    else if (event.key === "Tab" && found.length && !event.shiftKey) take(found[Math.max(chosen, 0)]);
    else if (event.key === "Enter" && chosen >= 0) take(found[chosen]);
    else if (event.key === "Enter" && !event.shiftKey) run();
    else if (event.key === "Escape") found.length ? offer([]) : document.getElementById("view").focus();
    else return;
    event.preventDefault();
  });
  return list;
}
