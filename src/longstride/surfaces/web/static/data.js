// Talking to the server. A view calls `use(path)` as it draws, and is drawn again whenever that answer changes.

const API = "/api/v1";
const SILENCE = 25_000;
const answers = new Map();
let inUse = new Set();
let draw = () => {};
let drawing = false;

/** What is only on this screen, such as what has been unfolded. */
export const ui = { page: {}, live: true, dialog: null, toast: null, busy: false };

const printed = new URLSearchParams(location.search).get("token");
if (printed) localStorage.setItem("owner", printed);
history.replaceState(null, "", `/${location.hash}`);

const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

export function redraw() {
  if (drawing) return;
  drawing = true;
  queueMicrotask(() => {
    drawing = false;
    inUse = new Set();
    draw();
    for (const path of answers.keys()) if (answers.size > 100 && !inUse.has(path)) answers.delete(path);
  });
}

export function set(values, on = ui.page) {
  Object.assign(on, values);
  redraw();
}

export function query(path, values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

async function send(path, options = {}) {
  for (const name of ["owner", "paired"]) {
    const token = localStorage.getItem(name);
    if (!token) continue;
    const headers = { ...options.headers, Authorization: `Bearer ${token}` };
    const response = await fetch(API + path, { ...options, headers });
    if (response.status !== 401) return response;
    if (localStorage.getItem(name) === token) localStorage.removeItem(name);
  }
  location.replace(`/?token=none${location.hash}`); // the page that asks for a code
  return new Promise(() => {});
}

/** `{data, error}`; neither while it loads. One that is costly is read again only `every` so many seconds. */
export function use(path, every = 0) {
  if (!answers.has(path)) answers.set(path, { stale: true, at: -Infinity });
  const answer = Object.assign(answers.get(path), { every });
  inUse.add(path);
  load(path, answer);
  return answer;
}

async function load(path, answer) {
  const tooSoon = answer.data && performance.now() - answer.at < answer.every * 1000;
  if (!answer.stale || answer.loading || tooSoon) return;
  Object.assign(answer, { stale: false, loading: true });
  const began = performance.now();
  try {
    const response = await send(path);
    const text = await response.text();
    if (text !== answer.text) {
      const body = JSON.parse(text);
      set(response.ok ? { text, data: body, error: null } : { text, data: null, error: body.error.message }, answer);
    }
  } catch {
    if (!answer.data) set({ text: null, error: "The server cannot be reached." }, answer);
  }
  answer.at = performance.now();
  await sleep(Math.min(answer.at - began, 3000)); // a slow answer takes no more than half of the server's time
  answer.loading = false;
  if (inUse.has(path)) load(path, answer);
}

export function refresh() {
  for (const answer of answers.values()) answer.stale = true;
  for (const path of inUse) load(path, answers.get(path));
}

/** Each try has the same key, so an answer that is lost on the way does nothing twice. */
export async function post(path, body = {}) {
  const options = { method: "POST", body: JSON.stringify(body), headers: { "Idempotency-Key": crypto.randomUUID() } };
  for (let tries = 1; ; tries++) {
    const answer = await send(path, options).then((response) => response.json()).catch(() => null);
    if (answer?.error) throw new Error(answer.error.message);
    if (answer) return answer;
    if (tries === 4) throw new Error("The server cannot be reached, so it is not known whether that was done.");
    await sleep(400 * tries);
  }
}

export function tell(text, bad = false) {
  const toast = { text, bad };
  set({ toast }, ui);
  if (!bad) sleep(5000).then(() => ui.toast === toast && set({ toast: null }, ui));
}

/** Gives the answer, or nothing if it failed, which the user is told. */
export async function act(path, body, told) {
  if (ui.busy) return null;
  set({ busy: true, toast: null }, ui);
  try {
    const answer = await post(path, body);
    if (told) tell(typeof told === "function" ? told(answer) : told);
    return answer;
  } catch (error) {
    tell(error.message, true);
    return null;
  } finally {
    set({ busy: false }, ui);
    refresh();
  }
}

/** A hidden tab looks now and then instead, since a browser allows only six connections to one server. */
export async function follow(drawPage) {
  draw = drawPage;
  redraw();
  for (let failures = 0; ; failures++) {
    const line = new AbortController();
    const shown = new Promise((wake) => (document.onvisibilitychange = window.ononline = wake));
    shown.then(() => line.abort());
    let silence = setTimeout(() => line.abort(), SILENCE);
    try {
      const response = await send("/changes", { signal: line.signal });
      for (const reader = response.body.getReader(); response.ok && !(await reader.read()).done; ) {
        clearTimeout(silence);
        silence = setTimeout(() => line.abort(), SILENCE);
        failures = 0;
        if (!ui.live) set({ live: true }, ui);
        refresh();
        if (document.hidden) break;
      }
    } catch {
      // It has dropped. Whatever is on the screen is read again once it is back.
    }
    line.abort();
    clearTimeout(silence);
    if (failures) set({ live: false }, ui);
    await Promise.race([shown, sleep(document.hidden ? 15_000 : Math.min(250 * 2 ** failures, 5000))]);
  }
}
