// The runbook. Its variables are filled in from boxes, and its queries run with a click.

import { heading } from "../controls.js";
import { field, h, load, put, select, toast, worded } from "../dom.js";
import { call } from "../lab.js";
import { change, link } from "../route.js";

const VARIABLE = /\$\{?([A-Z][A-Z_]+)\b\}?/g;
const QUERY = /^gpudrill query (?:"([^"]*)"|'([^']*)'|(\S+))(?: --range (\d+)([mh]))?\s*$/;
const HOW = "Queries run here. Copy the other commands into the drill shell, which `gpudrill shell` opens in a terminal.";
const scrolled = {};

export function runbook({ page = "" }, signal) {
  const content = h("div");
  const view = document.getElementById("view");
  load(content, async () => {
    const book = await call("runbook", { page });
    const stored = `${location.pathname}${book.page}`; // the path is this lab's alone
    const typed = JSON.parse(sessionStorage[stored] ?? "{}");
    const values = { ...book.values, ...typed };
    const fill = (text) => text.replace(VARIABLE, (whole, name) => values[name] || whole);
    function set(name, value) {
      values[name] = typed[name] = value;
      sessionStorage[stored] = JSON.stringify(typed);
      redraw();
    }
    const blocks = [];
    const article = h(
      "article.runbook.prose",
      book.body.filter((part) => part.tag !== "h1").map((part) => build(part, blocks)),
    );
    const redraw = () => blocks.forEach(([element, text]) => put(element, commands(fill(text))));
    redraw();
    const picker = select(
      "page",
      book.pages.map((name) => [name, name]),
      book.page,
      (name) => change({ page: name }),
    );
    const side = h("aside", variables(blocks, values, set), contents(article));
    return [heading(book.page, field("Runbook", picker)), h("p.aside", worded(HOW)), h(".reading", article, side)];
  }).then(() => {
    if (signal.aborted) return;
    view.scrollTop = scrolled[page] ?? 0;
    view.addEventListener("scroll", () => (scrolled[page] = view.scrollTop), { signal });
  });
  return { content };
}

function build(part, blocks) {
  if (typeof part === "string") return part;
  if (part.shell) return blocks[blocks.push([h("div"), part.children[0]]) - 1][0];
  const attributes = part.tag === "a" ? { href: part.href, target: "_blank", rel: "noreferrer" } : {};
  return h(
    part.tag,
    attributes,
    part.children.map((child) => build(child, blocks)),
  );
}

/** Lines of shell, each with a button that runs it here or copies it for the terminal. */
export function commands(text) {
  const lines = text
    .trimEnd()
    .split(/(?<!\\)\n/)
    .map((line) => {
      const [, double, single, bare, count, unit] = line.match(QUERY) ?? [];
      const expr = double ?? single ?? bare;
      const range = count ? { minutes: count * (unit === "h" ? 60 : 1) } : { instant: 1 };
      const copy = () =>
        navigator.clipboard.writeText(line).then(
          () => toast("Copied. Paste it into the drill shell, which `gpudrill shell` opens."),
          (error) => toast(error.message),
        );
      const runs = expr && !expr.match(VARIABLE);
      const action = runs
        ? h("a.button", { href: link("query", { expr, ...range }) }, "Run")
        : h("button.quiet", { onclick: copy, title: "Copy it for the drill shell" }, "Copy");
      const parts = line.split(/(\$[A-Z][A-Z_]+)/).map((piece, index) => (index % 2 ? h("var", piece) : piece));
      return h(".line", h("code", parts), action);
    });
  return h(".commands", lines);
}

function variables(blocks, values, set) {
  const names = new Set(blocks.flatMap(([, text]) => [...text.matchAll(VARIABLE)].map(([, name]) => name)));
  const box = (name) => {
    const oninput = (event) => set(name, event.target.value.trim());
    return field(name, h("input", { value: values[name] ?? "", spellcheck: "false", oninput }));
  };
  return names.size > 0 && h("section.variables", h("h2", "Variables"), [...names].map(box));
}

function contents(article) {
  const entry = (title) => {
    title.tabIndex = -1;
    function onclick() {
      title.scrollIntoView();
      title.focus({ preventScroll: true });
    }
    return h(`button.${title.localName}`, { onclick }, title.textContent);
  };
  return h(
    "nav.contents",
    { "aria-label": "Contents" },
    h("h2", "Contents"),
    [...article.querySelectorAll("h2, h3")].map(entry),
  );
}
