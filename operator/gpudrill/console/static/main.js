// Starts the console, opens the view that the address names, and keeps it fresh.

import { diagnosis } from "./diagnosis.js";
import { failure, h, put } from "./dom.js";
import { journal } from "./journal.js";
import { call, follow, keepPolling, lab, poll } from "./lab.js";
import { current, link, scope } from "./route.js";
import { startTheme, startTop } from "./top.js";
import { dashboard } from "./views/dashboard.js";
import { debrief } from "./views/debrief.js";
import { fleet } from "./views/fleet.js";
import { incident } from "./views/incident.js";
import { pods } from "./views/pods.js";
import { query } from "./views/query.js";
import { runbook } from "./views/runbook.js";

const REFRESH_MS = 15000;
const root = document.getElementById("view");

// A view is a function of its settings and of a signal that is aborted when it closes. It gives its `content`, and a
// `refresh(byHand)` if it has anything to keep fresh.
let views;
let open = { closing: new AbortController() };

function listViews() {
  const boards = Object.entries(lab.setup.dashboards);
  return [
    { name: "incident", key: "1", title: lab.setup.lab.page ? "Incident" : "Overview", make: incident },
    { name: "runbook", key: "2", title: "Runbook", make: runbook },
    { name: "fleet", key: "3", title: "Fleet map", make: fleet, group: "Dashboards" },
    ...boards.map(([name, { title, key }]) => ({ name, key, title, make: (_, signal) => dashboard(name, signal) })),
    { name: "pods", key: "9", title: "Pods and logs", make: pods, group: "Inspect" },
    { name: "query", key: "0", title: "PromQL", make: query },
    lab.desk.state === "submitted" && { name: "debrief", key: "d", title: "Debrief", make: debrief, group: "Afterwards" },
  ].filter(Boolean);
}

function show() {
  views = listViews();
  const { view, settings } = current();
  const found = views.find(({ name }) => name === view) ?? views[0];
  const moved = found.name !== open.name;
  put(
    document.getElementById("nav"),
    views.map(({ name, key, title, group }) => {
      const attributes = { id: `to-${name}`, href: link(name), "aria-keyshortcuts": key };
      const mark = h("kbd", { "aria-hidden": true }, key);
      return [
        group && h("h2", group),
        h("a", { ...attributes, "aria-current": name === found.name && "page" }, title, mark),
      ];
    }),
  );
  open.closing.abort();
  const closing = new AbortController();
  open = { name: found.name, closing, ...found.make(settings, closing.signal) };
  if (moved) put(root); // nothing carries over from another view
  put(root, open.content);
  document.title = `${found.title} · gpudrill`;
  if (moved) {
    root.scrollTop = 0;
    if (!root.contains(document.activeElement)) root.focus();
  }
}

/** A large fleet's queries are slow, so the wait grows with the time that they took, if they took it twice. */
async function keepFresh(tookBefore = 0) {
  const began = Date.now();
  if (!document.hidden && !lab.lost) {
    lab.inventory = await call("inventory").catch(() => lab.inventory);
    await open.refresh?.(false);
  }
  const took = Date.now() - began;
  setTimeout(keepFresh, Math.max(REFRESH_MS, 5 * Math.min(took, tookBefore)), took);
}

function onKey(event) {
  const typing = event.target.closest("input, select, textarea, dialog");
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const view = views.find(({ key }) => key === event.key);
  if (view) location.hash = link(view.name);
  else if (event.key === "r") open.refresh?.(true);
  else if (event.key === "j") document.querySelector(".journal li:last-child button")?.focus();
  else return;
  event.preventDefault();
}

async function start() {
  [lab.setup, lab.inventory] = await Promise.all([call("setup"), call("inventory"), poll()]);
  if (lab.lost) throw lab.lost;
  const { paged, servers } = lab.inventory;
  Object.assign(scope, paged, servers.includes(paged.workload) && { server: paged.workload });
  startTop();
  put(document.getElementById("desk"), journal(), diagnosis());
  document.getElementById("skip").onclick = () => root.focus();
  addEventListener("hashchange", show);
  addEventListener("keydown", onKey);
  let first = true;
  follow(
    (desk) => desk.state,
    (state) => {
      if (state === "submitted" && (!first || !location.hash)) history.pushState(null, "", link("debrief"));
      first = false;
      show();
    },
  );
  keepPolling();
  setTimeout(keepFresh, REFRESH_MS);
}

startTheme();
start().catch((error) => put(root, failure(error)));
