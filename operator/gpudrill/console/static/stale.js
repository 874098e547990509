// Marks readings that updates have not reached: Prometheus is slow or has stopped, or the view does not update itself.

import { h } from "./dom.js";
import { clock } from "./units.js";

const STALE_MS = 35_000; // two updates have been missed

/** Notes that `element` has just been given its readings. It gets the class `outdated` if no newer ones come. */
export function heard(element) {
  element.dataset.heard = Date.now();
  element.classList.remove("outdated");
}

/** A word for the moment `at`, which is "Now" only while that is so. */
export const now = (at) => [h("span.if-fresh", "Now"), h("span.if-outdated", `At ${clock(at)}`)];

export const staleTag = (at) => h("span.tag.warn.if-outdated", `▲ Stale: not updated since ${clock(at)}`);

setInterval(() => {
  for (const element of document.querySelectorAll("[data-heard]"))
    element.classList.toggle("outdated", Date.now() - element.dataset.heard > STALE_MS);
}, 1000);
