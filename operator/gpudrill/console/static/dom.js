// Builds elements. Every string becomes a text node or an attribute, and nothing is ever parsed as HTML.

/** `h("button.quiet", {onclick, "aria-pressed": true}, "Cite")`. The attributes may be left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (tag === "button") element.type = "button";
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value != null && (value !== false || key.startsWith("aria-"))) element.setAttribute(key, value);
  }
  return put(element, ...rest);
}

const SCROLLING = ".scroll, .map";

/** Replaces an element's children. The focus, the cursor and each scrolled box carry over to their likes among the new. */
export function put(element, ...children) {
  const focused = element.isConnected && element.contains(document.activeElement) && document.activeElement;
  const refocus = focused && focused !== element && successor(element, focused);
  const cursor = focused && [focused.selectionStart, focused.selectionEnd, focused.selectionDirection];
  const scrolled = [...(element.isConnected ? element.querySelectorAll(SCROLLING) : [])]
    .filter((box) => box.scrollTop || box.scrollLeft)
    .map((box) => [successor(element, box), box.scrollLeft, box.scrollTop]);
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  for (const [find, left, top] of scrolled) find()?.scrollTo(left, top);
  const next = refocus && refocus();
  next?.focus?.({ preventScroll: true });
  if (next && typeof cursor[0] === "number") next.setSelectionRange(...cursor);
  return element;
}

/** Gives a function that finds what has taken the place of `old`: the element with its id, or else with its name. */
function successor(within, old) {
  const nameOf = (one) => one.id || one.ariaLabel || one.title || (one.matches(SCROLLING) ? "box" : one.textContent);
  const name = nameOf(old);
  const alike = () => [...within.querySelectorAll(old.localName)].filter((one) => nameOf(one) === name);
  const index = alike().indexOf(old);
  return () => alike()[index];
}

export const field = (label, control) => h("label.field", h("span", label), control);

/** `options` are pairs of a value and its text. */
export function select(id, options, chosen, onchange) {
  const items = options.map(([value, text]) => h("option", { value, selected: `${value}` === `${chosen}` }, text));
  return h("select", { id, onchange: (event) => onchange(event.target.value) }, items);
}

/** A text box that suggests names. */
export function suggesting(id, names, value, placeholder, onchange) {
  const attributes = { id, value, placeholder, list: `${id}-names`, autocomplete: "off", spellcheck: "false" };
  return [
    h("input", { ...attributes, onchange: (event) => onchange(event.target.value.trim()) }),
    h(
      "datalist",
      { id: `${id}-names` },
      names.map((name) => h("option", { value: name })),
    ),
  ];
}

export function segments(label, options, chosen, onchange) {
  const button = ([value, text]) => {
    const id = `${label}-${value}`.replaceAll(" ", "-");
    return h("button", { id, "aria-pressed": `${value}` === `${chosen}`, onclick: () => onchange(value) }, text);
  };
  return h(".segments", { role: "group", "aria-label": label }, options.map(button));
}

/** Columns from `numbersFrom` on are set to the right. */
export function table(label, columns, rows, numbersFrom = Infinity) {
  const cell = (tag) => (content, index) => h(index >= numbersFrom ? `${tag}.number` : tag, content ?? "");
  const body = h(
    "tbody",
    rows.map((row) => h("tr", row.map(cell("td")))),
  );
  const content = h("table", h("thead", h("tr", columns.map(cell("th")))), body);
  return h(".scroll", { tabindex: 0, role: "region", "aria-label": label }, content);
}

export const tag = (text, kind = "plain", title = null) => h(`span.tag.${kind}`, { title }, text);
export const nothing = (text) => h("p.nothing", text);
/** The lab writes commands between backticks. */
export const worded = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
export const failure = (error) => h("p.failure", { role: "alert" }, worded(error.message));

export function card(title, actions, ...body) {
  return h("section.card", { "aria-label": title }, h("header", h("h3", title), h(".actions", actions)), body);
}

let toastTimer;
export function toast(text) {
  const element = put(document.getElementById("toast"), h("p", worded(text)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => put(element), 6000);
}

/** Shows in `element` what `make` gives, or why it could not. An answer that has been overtaken is dropped. */
export async function load(element, make) {
  const turn = (element.turn = Symbol());
  element.ariaBusy = "true";
  const content = await make().catch(failure);
  if (element.turn !== turn) return;
  element.ariaBusy = "false";
  put(element, content);
}
