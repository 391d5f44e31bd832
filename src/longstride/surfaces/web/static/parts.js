// Words, numbers and the small pieces that every screen shares.

import { query, set, ui, use } from "./data.js";
import { h } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const ICONS = {
  inbox: "M4 13l2.5-8h11L20 13v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  goal: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
  session: "M4 5h16v14H4zM8 10l2.5 2L8 14M13 14h3",
  workflow: "M3 12h5M8 12c4 0 3-6 7-6h6M8 12h13M8 12c4 0 3 6 7 6h6",
  spend: "M5 20v-7M12 20V4M19 20V9",
  devices: "M8 3h8a1 1 0 0 1 1 1v16a1 1 0 0 1-1 1H8a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1zM11 18h2",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  back: "M14 6l-6 6 6 6",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  keys: "M3 7h18v11H3zM7 11h.01M12 11h.01M17 11h.01M8 14.5h8",
  good: `${RING}M8 12.5l2.7 2.7L16 9.5`,
  bad: `${RING}M9 9l6 6M15 9l-6 6`,
  ask: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.5 2.3c-.7.4-1 .9-1 1.7M12 16.8v.01`,
  busy: "M12 3a9 9 0 1 1-9 9",
  idle: RING,
  held: `${RING}M10 9v6M14 9v6`,
  gone: `${RING}M8 12h8`,
};
const TONES = {
  good: ["done", "verified", "finished", "proven", "ok", "kept", "passed"],
  bad: ["failed", "error", "out_of_budget", "failing", "cannot run"],
  ask: ["question", "waiting", "altered", "unknown"],
  busy: ["working", "running"],
  held: ["stopped", "paused"],
  gone: ["cancelled", "superseded", "not run"],
};
const LABELS = { question: "needs you", out_of_budget: "out of budget" };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (value) => (value == null ? "–" : compact.format(value));
export const count = (value, noun) => `${value.toLocaleString("en")} ${noun}${value === 1 ? "" : "s"}`;
export const money = (usd) => (usd == null ? "–" : `$${usd.toFixed(usd > 0 && usd < 0.1 ? 3 : 2)}`);
export const folder = (path) => path.split("/").filter(Boolean).at(-1) ?? path;
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "idle";
export const linkTo = (...parts) => `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}`;
export const mayWrite = () => use("/me", Infinity).data?.read_only === false;

export function span(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (!minutes) return `${seconds.toFixed(seconds < 10 ? 1 : 0)}s`;
  return minutes < 60 ? `${minutes}m` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function ago(at) {
  const minutes = Math.floor((Date.now() / 1000 - at) / 60);
  const [amount, unit] = minutes < 60 ? [minutes, "min"] : minutes < 2880 ? [minutes / 60, "h"] : [minutes / 1440, "days"];
  const text = minutes < 1 ? "just now" : `${Math.floor(amount)} ${unit} ago`;
  return h("time", { title: new Date(at * 1000).toLocaleString() }, text);
}

export const icon = (name, more = "") =>
  h("svg.icon", { class: more, viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const mark = (word) => icon(word === "unverified" ? "good" : toneOf(word), `mark ${toneOf(word)}`);
export const badge = (word) => h("span.badge", { class: toneOf(word) }, mark(word), LABELS[word] ?? word);

/** The most telling word for how some work stands. */
export function wordOf(work) {
  if (work.state === "stopped" && work.paused) return "paused";
  return ["done", "failed"].includes(work.state) ? work.outcome : work.state;
}

/** The runtime's own sentences put commands between backticks. These stay, where they do not pair off. */
export function worded(text) {
  const parts = (text ?? "").split("`");
  return parts.length === 3 || (parts.length % 2 && !/``/.test(text) && parts.length < 8)
    ? parts.map((part, at) => (at % 2 ? h("code", part) : part))
    : text;
}

export const button = (label, onclick, more = {}) =>
  h("button.button", { type: "button", onclick, key: label, ...more }, label);
export const empty = (title, ...text) => h(".empty", h("strong", title), text.length > 0 && h("p", text));
export const facts = (...parts) => h(".facts", parts.filter(Boolean).map((part) => h("span", part)));
export const section = (title, ...body) => h("section.group", { key: title }, h("h2", title), body);
export const heading = (title, ...more) => h("header.top", h("h1", title), more);
export const stat = (name, value, note) => h(".stat", h("span", name), h("strong", value), note && h("small", note));

export function loaded(answer, view) {
  if (answer.data) return view(answer.data);
  return answer.error ? h("p.notice.bad", worded(answer.error)) : h("p.loading", { role: "status" }, "Loading…");
}

export function tabs(names, current, linkOf) {
  const tab = ([name, label]) => h("a", { key: name, href: linkOf(name), "aria-current": name === current && "page" }, label);
  return h("nav.tabs", { "aria-label": "Views" }, Object.entries(names).map(tab));
}

export function table(heads, rows, words = 1) {
  const cell = (tag) => (value, at) => h(tag, { class: at >= words && "figure" }, value);
  const body = h("tbody", rows.map((row) => h("tr", row.map(cell("td")))));
  return h(".card.wide", { tabindex: 0 }, h("table", h("thead", h("tr", heads.map(cell("th")))), body));
}

export function progress(counts) {
  const total = Object.values(counts).reduce((sum, it) => sum + it, 0) - (counts.superseded ?? 0);
  const told = `${counts.done ?? 0} of ${total} done`;
  const part = (state) => counts[state] && h("i", { class: toneOf(state), style: `width:${(100 * counts[state]) / total}%` });
  const bar = h(".bar", { "aria-hidden": "true" }, ["done", "running", "waiting", "failed"].map(part));
  return h(".progress", total ? [bar, h("span", told)] : h("span", "no todos yet"));
}

/** The pages of a list that have been asked for. `rest` is a button for the next, if there is one. */
export function paged(path, values, field) {
  const name = query(path, values);
  const first = use(name);
  const items = [...(first.data?.[field] ?? [])];
  for (let page = 1; page < (ui.page[name] ?? 1) && items.length < first.data?.total; page++) {
    const more = use(query(path, { ...values, offset: items.length })).data;
    if (!more) break;
    items.push(...more[field]);
  }
  const left = first.data?.total - items.length;
  const next = () => set({ [name]: (ui.page[name] ?? 1) + 1 });
  return { first, items, rest: left > 0 && button(`Show more (${left} left)`, next, { key: "more", class: "more" }) };
}

export function dialog(title, ...body) {
  const close = () => set({ dialog: null }, ui);
  const x = h("button.quiet", { type: "button", "aria-label": "Close", onclick: close }, icon("close"));
  return h("dialog", { key: title, onclose: close, "aria-label": title }, h("header", h("h2", title), x), body);
}

export function form(submit, ...body) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)), event.target);
  };
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.requestSubmit();
  return h("form", { onsubmit, onkeydown }, body);
}

export const field = (label, input, hint) => h("label.field", { key: label }, h("span", label), input, hint && h("small", hint));
