// One namespace's pods and events, and a pod's log. Each load is in the journal, so none happens by itself.

import { citeButton, heading } from "../controls.js";
import { card, field, h, load, nothing, segments, select, table, tag } from "../dom.js";
import { call, lab, look } from "../lab.js";
import { change, scope } from "../route.js";

const CALM = ["Running", "Completed", "Normal"];

export function pods(settings, signal) {
  const { namespaces, workloads } = lab.inventory;
  const namespace = settings.namespace || (scope.workload || workloads[0] || "default").split("/")[0];
  const events = settings.show === "events";
  const list = h("div");
  const log = h("div");
  const titled = (title, entry, more, ...body) => card(title, [more, entry && citeButton(entry, signal)], body);
  const status = (text) => tag(CALM.includes(text) ? text : `▲ ${text}`, CALM.includes(text) ? "plain" : "warn");

  const showPods = (after = "") =>
    load(list, async () => {
      const { columns, rows, next, entry } = await look("pods", { namespace, after });
      const opener = (pod) => h("button.link", { title: "Show its log", onclick: () => showLog(pod) }, pod);
      const cells = rows.map(([pod, ready, state, ...rest]) => [
        opener(pod),
        ready,
        status(state),
        ...rest.map(String),
      ]);
      const more = next && h("button", { onclick: () => showPods(next) }, "Next page");
      const body = rows.length ? table("Pods", columns, cells) : nothing("There are no pods.");
      return titled(
        `Pods in ${namespace}`,
        entry,
        more,
        body,
        h("p.note", "Choose a pod to read its log. Age counts from the start of the lab."),
      );
    });

  const showEvents = () =>
    load(list, async () => {
      const { columns, rows, cut, entry } = await look("events", { namespace });
      const cells = rows.map(([seen, type, ...rest]) => [seen, status(type), ...rest]);
      const body = rows.length ? table("Events", columns, cells) : nothing("There are no events.");
      return h(
        ".events",
        titled(`Events in ${namespace}`, entry, null, body, cut && h("p.note", "There are more than these.")),
      );
    });

  let again = null;
  async function showLog(pod, container, previous = false) {
    again = () => showLog(pod, container, previous);
    await load(log, async () => {
      const containers = await call("containers", { namespace, pod });
      container ??= containers[0] ?? "";
      const { text, entry, error } = await look("log", { namespace, pod, container, previous }).catch((error) => ({
        error,
      }));
      const controls = [
        containers.length > 1 &&
          field(
            "Container",
            select(
              "container",
              containers.map((name) => [name, name]),
              container,
              (name) => showLog(pod, name),
            ),
          ),
        segments(
          "Run",
          [
            [false, "This run"],
            [true, "Previous"],
          ],
          previous,
          (value) => showLog(pod, container, value),
        ),
      ];
      const lines = text
        ? h("pre.log", { tabindex: 0, role: "region", "aria-label": "Log" }, text)
        : nothing(error?.message ?? "The log is empty.");
      return titled(`Log of ${pod}`, entry, controls, lines);
    });
    log.querySelector("pre")?.scrollTo(0, 1e9);
    log.scrollIntoView({ block: "nearest" });
  }

  function refresh(byHand) {
    if (byHand) return events ? showEvents() : showPods().then(() => again?.());
  }
  refresh(true);
  const names = [...new Set([...namespaces, namespace])].map((name) => [name, name]);
  const content = [
    heading(
      "Pods and logs",
      field(
        "Namespace",
        select("namespace", names, namespace, (name) => change({ namespace: name })),
      ),
      segments(
        "Show",
        [
          ["pods", "Pods"],
          ["events", "Events"],
        ],
        events ? "events" : "pods",
        (show) => change({ show }),
      ),
      h("button", { id: "refresh", onclick: () => refresh(true), "aria-keyshortcuts": "r" }, "Refresh"),
    ),
    h(".stack", list, log),
  ];
  return { content, refresh };
}
