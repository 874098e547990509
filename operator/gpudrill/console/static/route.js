// The address after the #: a view and its settings. The workload, the place and the range carry over between views.

export const scope = { workload: "", server: "", place: "", minutes: 60 };

export function link(view, settings = {}) {
  const query = `${new URLSearchParams(settings)}`;
  return `#/${view}${query && `?${query}`}`;
}

export function current() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const settings = Object.fromEntries(new URLSearchParams(query));
  for (const name of ["workload", "server", "place"]) scope[name] = settings[name] ?? scope[name];
  scope.minutes = Number(settings.minutes) || scope.minutes;
  return { view, settings };
}

/** Opens the present view again, with some settings changed. */
export function change(changed) {
  const { view, settings } = current();
  const next = link(view, { ...settings, ...changed });
  if (next === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = next;
}

/** Writes settings into the address without opening anything, so that Back and a reload return to them. */
export function remember(kept, { asStep = false } = {}) {
  const { view, settings } = current();
  const next = link(view, { ...settings, ...kept });
  if (next !== location.hash) history[asStep ? "pushState" : "replaceState"](null, "", next);
}
