// The bar along the top: the page, the alerts, the clock and the theme.

import { h, put, tag, worded } from "./dom.js";
import { follow, lab, watch } from "./lab.js";
import { heard } from "./stale.js";
import { some, span } from "./units.js";

const byId = (id) => document.getElementById(id);

export function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  function apply() {
    root.dataset.theme = localStorage.theme ?? (system.matches ? "dark" : "light");
    put(byId("theme"), root.dataset.theme === "dark" ? "Light theme" : "Dark theme");
    dispatchEvent(new Event("themechange"));
  }
  byId("theme").onclick = () => {
    localStorage.theme = root.dataset.theme === "dark" ? "light" : "dark";
    apply();
  };
  system.onchange = apply;
  apply();
}

export function startTop() {
  const { page } = lab.setup.lab;
  follow(
    () => lab.lost?.message,
    (lost) => {
      document.body.classList.toggle("lost", Boolean(lost));
      const healthy = [tag("NO DRILL"), h("span", "A healthy lab to explore.")];
      const paged = page && [
        tag("PAGE", "page"),
        h("strong", page.alert),
        h("span", { title: page.summary }, page.summary),
      ];
      put(
        byId("banner"),
        lost ? [tag("NO LAB", "warn"), h("span", { role: "alert" }, worded(lost))] : (paged ?? healthy),
      );
    },
  );
  follow(
    (desk) => desk.alerts.length,
    (count) => {
      const state = count ? tag(`▲ ${some(count, "alert")} firing`, "bad") : tag("✓ Nothing firing", "good");
      put(byId("firing"), h("span.if-fresh", state), h("span.if-outdated", tag("▲ Alerts are stale", "warn")));
    },
  );
  watch(() => lab.lost || heard(byId("firing")));
  follow(
    (desk) => desk.state,
    (state) => (document.body.dataset.state = state),
  );
  byId("fold").onclick = () =>
    put(byId("fold"), `${document.body.classList.toggle("folded") ? "Show" : "Hide"} journal`);
  setInterval(tick, 500);
  tick();
}

function tick() {
  const { state, now, heardAt, paged_at: pagedAt, seconds_left: left, exam } = lab.desk;
  const since = (Date.now() - heardAt) / 1000;
  const which = exam?.drill ? `Exam, drill ${exam.drill} of ${exam.drills}` : "Exam";
  let text = "";
  if (state === "submitted") text = exam?.state === "finished" ? "The exam is over" : exam ? `${which}: submitted` : "Submitted";
  if (state === "paged" && !lab.lost) {
    if (left === undefined) text = `${span(now + since - pagedAt)} since the page`;
    else text = left > since ? `${which}: ${span(left - since)} left` : `${which}: ended`;
  }
  put(byId("clock"), text);
}
