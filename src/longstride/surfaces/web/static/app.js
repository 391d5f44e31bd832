// The frame around every screen, the addresses, and the keys.

import { spend } from "./charts.js";
import { follow, redraw, set, ui, use } from "./data.js";
import { devices } from "./devices.js";
import { h, inert, morph } from "./dom.js";
import { inbox, list } from "./lists.js";
import { dialog, empty, icon, linkTo, mayWrite, worded } from "./parts.js";
import { openStart } from "./start.js";
import { work } from "./work.js";

const SCREENS = {
  "": { label: "Inbox", icon: "inbox", key: "i", view: inbox },
  goals: { label: "Goals", icon: "goal", key: "g", view: () => list("goal") },
  sessions: { label: "Sessions", icon: "session", key: "s", view: () => list("session") },
  workflows: { label: "Workflows", icon: "workflow", key: "w", view: () => list("workflow") },
  spend: { label: "Spend", icon: "spend", key: "p", view: spend },
  devices: { label: "Devices", icon: "devices", key: "d", view: devices },
};
const KEYS = [
  ["g, then i g s w p d", "Inbox, goals, sessions, workflows, spend, devices"],
  ["j k", "The next or the previous item"],
  ["a d r", "Allow, deny or reply to the gate that has the focus"],
  ["← ↑ → ↓", "Move among a goal's todos"],
  ["[ ]", "The previous or the next view"],
  ["n", "New work"],
  ["m", "Steer, or send a message"],
  ["Ctrl Enter", "Send what you have typed"],
  ["Esc", "Close, or leave a field"],
];
const root = document.getElementById("app");
const one = (selector) => document.querySelector(selector);
let [route, leader] = [[], false];

function navigate() {
  const before = route;
  try {
    route = location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    route = ["nowhere"];
  }
  route[0] ??= "";
  const elsewhere = route[0] !== before[0] || route[1] !== before[1];
  if (elsewhere) Object.assign(ui, { page: {}, dialog: null });
  redraw();
  queueMicrotask(() => {
    if (elsewhere || (innerWidth < 1000 && route[3] !== before[3])) scrollTo(0, 0);
    else if (route[2] === "todo" && before[2] !== "todo" && one(".tabs")?.getBoundingClientRect().top > 0) one(".tabs").scrollIntoView();
    if (elsewhere && before.length) one("main").focus({ preventScroll: true });
  });
}

function draw() {
  const screen = Object.hasOwn(SCREENS, route[0]) && SCREENS[route[0]];
  const waiting = use("/gates").data?.total;
  const body = route[0] === "work" && route[1] ? work(...route.slice(1)) : screen ? screen.view() : empty("There is no such page");
  const toast = ui.toast && h(".toast", { class: ui.toast.bad && "bad" }, h("p", worded(ui.toast.text)), h("button.quiet", { "aria-label": "Dismiss", onclick: () => set({ toast: null }, ui) }, icon("close")));
  const toasts = h(".toasts", { role: "status" }, toast);
  const shown = ui.dialog?.();
  shown?.append(toasts); // all else is behind it

  const focused = document.activeElement;
  const scrolled = new Set([...root.querySelectorAll("[data-follow]")].filter((it) => it.scrollHeight - it.scrollTop - it.clientHeight > 40));
  const heights = new Map([...root.querySelectorAll("[data-follow]")].map((it) => [it, it.childElementCount]));
  if (!shown) one("dialog")?.close(); // which gives the focus back
  const offline = !ui.live && h("p.notice.ask.offline", { role: "alert" }, "The server cannot be reached. This picks up where it left off once it is back.");
  morph(root, [frame(waiting), h("main", { key: route.slice(0, 2).join("/"), tabindex: -1 }, offline, body), shown ?? toasts]);

  for (const it of root.querySelectorAll("[data-follow]")) {
    if (!scrolled.has(it) && heights.get(it) !== it.childElementCount) it.scrollTop = it.scrollHeight;
  }
  if (shown && !one("dialog").open) one("dialog").showModal();
  if (!focused.isConnected && document.activeElement === document.body) (one('.node[tabindex="0"]') ?? one("main")).focus({ preventScroll: true });
  const width = one("[data-measure]")?.clientWidth;
  if (width && width !== ui.width) set({ width }, ui);
  document.title = inert(`${waiting ? `(${waiting}) ` : ""}${one("h1")?.textContent ?? "Dashboard"} · Longstride`);
}

function frame(waiting) {
  const kind = route[0] === "work" && route[1] && use(`/work/${encodeURIComponent(route[1])}`).data?.kind;
  const current = { goal: "goals", session: "sessions", agent: "sessions", workflow: "workflows", optimize: "workflows" }[kind] ?? route[0];
  const link = ([name, it]) =>
    h("a", { href: linkTo(name), "aria-current": name === current && "page" }, icon(it.icon), h("span", it.label), !name && waiting > 0 && h("b.count", waiting));
  const tool = (name, label, onclick) => h("button.quiet", { class: name, "aria-label": label, title: label, onclick }, icon(name));
  return h(
    ".frame",
    h("button.skip", { onclick: () => one("main").focus() }, "Skip to the content"),
    h("a.brand", { href: "#/" }, h("img", { src: "/static/icon.svg", alt: "" }), "Longstride"),
    mayWrite() && h("button.button.primary.new", { onclick: openStart }, icon("plus"), "New"),
    h("nav", { "aria-label": "Screens" }, Object.entries(SCREENS).map(link)),
    h("footer", h("span.link", { class: ui.live ? "good" : "ask" }, !ui.live ? "Reconnecting" : use("/me", Infinity).data?.read_only ? "Live, read-only" : "Live"), tool("theme", "Light or dark", turnTheme), tool("keys", "Keys", openKeys)),
  );
}

function turnTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem("theme") || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", next === system ? "" : next);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

function openKeys() {
  const row = ([keys, what]) => [h("dt", keys.split(" ").map((it) => (it === "then" ? it : h("kbd", it.replace(",", ""))))), h("dd", what)];
  set({ dialog: () => dialog("Keys", h("dl.keys", KEYS.map(row))) }, ui);
}

function step(items, from, by) {
  return items[from < 0 ? 0 : Math.min(Math.max(from + by, 0), items.length - 1)];
}

function pressed(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || ui.dialog) return;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.closest("[data-item], main").focus();
    return;
  }
  const screen = leader && Object.keys(SCREENS).find((name) => SCREENS[name].key === key);
  const led = leader;
  leader = key === "g" && !led;
  const move = (by) => {
    const items = [...root.querySelectorAll("[data-item], .node")].filter((it) => it.offsetParent);
    step(items, items.indexOf(target.closest("[data-item], .node")), by)?.focus();
  };
  const turn = (by) => {
    const links = [...([...root.querySelectorAll(".tabs")].at(-1)?.children ?? [])];
    step(links, links.findIndex((it) => it.ariaCurrent), by)?.click();
  };
  const answer = () => {
    const control = !event.repeat && target.closest(".gate")?.querySelector(`[data-key="${key}"]`);
    if (control) control[key === "r" ? "focus" : "click"]();
  };
  const actions = {
    j: () => move(1),
    k: () => move(-1),
    "]": () => turn(1),
    "[": () => turn(-1),
    a: answer,
    d: answer,
    r: answer,
    n: () => mayWrite() && openStart(),
    m: () => one("#steer")?.focus(),
    "?": openKeys,
    Escape: () => (ui.toast?.bad ? set({ toast: null }, ui) : one("#back")?.click()),
  };
  if (typeof screen === "string") location.hash = linkTo(screen);
  else if (!led && Object.hasOwn(actions, key)) actions[key]();
  else return;
  event.preventDefault();
}

applyTheme();
addEventListener("hashchange", navigate);
addEventListener("resize", redraw);
addEventListener("keydown", pressed);
setInterval(redraw, 30_000); // for the times that it shows
follow(draw);
navigate();
