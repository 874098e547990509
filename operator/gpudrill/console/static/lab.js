// Calls to the console's server, and what is known of the lab. `desk` follows what is done in the terminal too.

import { toast } from "./dom.js";

const POLL_MS = 2000;
export const MOST_CITED = 4;

export const lab = { setup: null, inventory: null, desk: null, lost: null };
const watchers = new Set();

export async function call(name, given = {}) {
  let reply;
  try {
    reply = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(given) });
  } catch {
    throw new Error("The console is not answering. If a lab is running, `gpudrill console` gives its address.");
  }
  if (!reply.headers.get("Content-Type")?.includes("json")) throw new Error(await reply.text());
  const body = await reply.json();
  if ("error" in body) throw new Error(body.error);
  return body.result;
}

/** Calls `watcher` now and after each poll, until `signal` is aborted. */
export function watch(watcher, signal) {
  if (signal?.aborted) return;
  watchers.add(watcher);
  signal?.addEventListener("abort", () => watchers.delete(watcher));
  watcher();
}

/** As `watch`, but only when what `pick` gives has changed. */
export function follow(pick, watcher, signal) {
  let last;
  watch(() => {
    const value = pick(lab.desk);
    if (last !== (last = JSON.stringify([value]))) watcher(value);
  }, signal);
}

let asked = 0;
let heard = 0;
export async function poll() {
  const turn = ++asked;
  try {
    const desk = await call("desk");
    if (turn < heard) return;
    heard = turn;
    desk.diagnosis ??= { cause: "", at: "", evidence: [], escalate: "" };
    Object.assign(lab, { desk: { ...desk, heardAt: Date.now() }, lost: null });
  } catch (error) {
    lab.lost = error;
  }
  if (lab.desk) for (const watcher of [...watchers]) watcher();
}

export async function keepPolling() {
  if (!document.hidden) await poll();
  setTimeout(keepPolling, POLL_MS);
}

/** A call that may have made a journal entry, which then shows at once. */
export async function look(name, given) {
  const result = await call(name, given);
  if (result.entry && !lab.desk.journal.some((entry) => entry.id === result.entry)) poll();
  return result;
}

let edits = Promise.resolve();
/** Edits go one at a time, each made from the diagnosis as the lab then has it. */
export function diagnose(edit) {
  const done = edits.then(async () => {
    await poll();
    await call("diagnose", edit(lab.desk.diagnosis));
    await poll();
  });
  edits = done.catch(() => {});
  return done;
}

export const editsDone = () => edits;

/** Adds a journal entry to the evidence, or takes it out. Says whether that worked. */
export async function cite(id, wanted = true) {
  try {
    await diagnose(({ evidence }) => ({ evidence: [...evidence.filter((n) => n !== id), ...(wanted ? [id] : [])] }));
    return true;
  } catch (error) {
    toast(error.message);
    return false;
  }
}
