// The page of one goal, session or run.

import { optimizer, timeline } from "./charts.js";
import { act, query, set, ui, use } from "./data.js";
import { h } from "./dom.js";
import { diff, log, proof, transcript } from "./evidence.js";
import { gates } from "./gates.js";
import { graph } from "./graph.js";
import { badge, button, count, dialog, empty, facts, field, folder, form, icon, linkTo, loaded, mark, mayWrite, money, number, progress, section, span, stat, table, tabs, worded, wordOf } from "./parts.js";
import { ceilings, settingsOf } from "./start.js";

const EVIDENCE = { diff: "Changes", proof: "Proof" };

export function work(id, view, todo, part) {
  return loaded(use(`/work/${encodeURIComponent(id)}`), (it) => {
    const views = viewsOf(it);
    const current = Object.hasOwn(views, view) ? view : Object.keys(views)[0];
    const bodies = {
      graph: () => todos(it, view === "todo" ? todo : null, part),
      transcript: () => h(".card", transcript(id, it.running)),
      agents: () => agents(it),
      rounds: () => optimizer(it.optimizer),
      diff: () => diff(id),
      proof: () => proof(id, null, (it.goal?.checks ?? it.result?.checks ?? []).map((check) => check.command)),
      timeline: () => timeline(id),
      log: () => log(id),
    };
    return [
      h(".overview", { class: view === "todo" && "behind" }, top(it), gates(it.gates, it, todo), summary(it), tabs(views, current, (name) => linkTo("work", id, name))),
      h(".view", { key: current }, bodies[current]()),
    ];
  });
}

function viewsOf(it) {
  if (it.goal) return { graph: "Todos", ...EVIDENCE, timeline: "Timeline", log: "Log" };
  if (it.optimizer) return { rounds: "Rounds", agents: "Agents", transcript: "Transcript", timeline: "Timeline" };
  const first = it.workflow ? { agents: "Agents", transcript: "Transcript" } : { transcript: "Transcript" };
  return { ...first, ...(it.agents.length ? { agents: "Agents" } : {}), ...EVIDENCE, timeline: "Timeline" };
}

function top(it) {
  const above = it.part_of && h("a", { href: linkTo("work", it.part_of) }, it.todo ? `for ${it.todo}` : "its parent");
  const where = h("span", { title: it.workspace }, folder(it.workspace), !it.here && " (on another machine)");
  return h(
    "header.top",
    h(".titles", h("h1", it.title), h(".standing", badge(wordOf(it)), facts(where, [`${it.kind} `, h("code", it.id)], above, it.model, it.hosted && "hosted here"))),
    mayWrite() && !it.part_of && h(".actions", actions(it)),
  );
}

/** Gives what opens a dialog, which stays open until what it sends has succeeded. With no fields, its button has the focus. */
function confirmation(title, verb, send, text, fields) {
  const submit = async (values) => (await send(values)) && set({ dialog: null }, ui);
  const footer = () => h("footer", h("button.button.primary", { autofocus: !fields }, verb));
  return () => set({ dialog: () => dialog(title, form(submit, text && h("p", text), fields?.(), footer())) }, ui);
}

function actions(it) {
  const path = `/work/${it.id}`;
  const alive = it.running || it.hosted;
  const over = it.state === "done" && !alive;
  const ask = (title, text, verb, action, told) => confirmation(title, verb, () => act(`${path}/${action}`, {}, told), text);
  const resume = (values) => act(`${path}/resume`, { settings: settingsOf(values) }, "It goes on.");
  const raise = confirmation("Go on with a higher ceiling", "Resume", resume, null, ceilings);
  const resumable = (it.paused && (it.running || it.resumable)) || (!alive && it.resumable && (it.state !== "done" && it.state !== "question"));
  const applied = (answer) => `Applied ${count(answer.applied.length, "file")}.`;
  const unproven = it.outcome === "verified" ? "" : " The goal is not verified.";
  return [
    resumable && button("Resume", it.outcome === "out_of_budget" ? raise : () => resume({}), { class: "primary" }),
    it.unapplied && it.here && button("Apply…", ask("Apply the goal's work?", `What has landed is merged into the files in ${it.workspace}. On a conflict nothing changes.${unproven}`, "Apply", "apply", applied), { class: it.state === "done" && "primary" }),
    (it.goal ? alive : it.running) && !it.paused && button("Pause", () => act(`${path}/pause`, {}, "It stops after the step in hand.")),
    !over && it.outcome !== "cancelled" && (it.goal || it.state !== "failed") && button("Cancel…", ask(`Cancel this ${it.goal ? "goal" : "run"}?`, "The work stops, and its questions are withdrawn. What is done stays, and it can be resumed.", "Cancel the work", "cancel", "Cancelled.")),
  ];
}

function summary(it) {
  const budget = it.goal?.budget ?? {};
  const of = (ceiling, shown) => ceiling && `of ${shown(ceiling)}`;
  const told = it.state !== "question" && it.reason;
  const steers = mayWrite() && !it.part_of && !it.workflow;
  const steer = async ({ text }, sent) => {
    const resume = it.resumable && !it.paused && it.state !== "question" && !(it.goal && it.outcome === "cancelled");
    const told = (answer) => (answer.steered ? "It reads that before its next step." : answer.reason);
    if (await act(`/work/${it.id}/steer`, { text, resume }, told)) sent.reset();
  };
  const hint = it.goal ? "Steer every agent of this goal" : "Send the agent a message";
  return h(
    ".card.summary",
    h(
      ".stats",
      it.counts && h(".stat.grows", h("span", "Todos"), progress(it.counts)),
      stat("Steps", number(it.steps), of(budget.max_steps, number)),
      stat("Tokens", number(it.tokens), of(budget.max_tokens, number)),
      stat("Cost", money(it.cost_usd), of(budget.max_cost, money)),
      it.goal && stat("Time", span(it.goal.seconds), of(budget.max_time, span)),
    ),
    told && h("p.reason", { class: it.state === "failed" && it.outcome !== "cancelled" && "bad" }, worded(told), it.unapplied && it.state === "done" && [" The work is on ", h("code", it.goal.branch), "."]),
    steers && form(steer, h(".compose", h("textarea", { name: "text", rows: 1, required: true, placeholder: hint, "aria-label": hint, id: "steer" }), h("button.button", "Send"))),
  );
}

function todos(it, chosen, part) {
  const { todos: listed, counts, planning, planner, more, text } = it.goal;
  const live = listed.filter((todo) => todo.state !== "superseded");
  const unlisted = Object.values(counts).reduce((sum, some) => sum + some, 0) - listed.length;
  const plan = planner.length > 0 && h("a", { href: linkTo("work", planner[0]) }, planning ? "Follow the planner" : "Read the planner's transcript");
  return h(
    ".split",
    { class: chosen && "chosen" },
    h(
      ".left",
      live.length ? graph(live, chosen, (id) => linkTo("work", it.id, "todo", id, part)) : h(".card", empty(planning ? "The todos are being planned" : "It has no todos yet")),
      unlisted > 0 && h("p.notice", worded(`These are the most urgent. \`stride goal status --all\` lists ${count(unlisted, "more todo")}.`)),
      facts(more && `Then: ${more}`, plan),
      text && text !== it.title && h("details.asked", h("summary", "What was asked for"), h("p", text)),
    ),
    chosen && h("aside.card.panel", { key: "panel", "aria-label": `Todo ${chosen}` }, loaded(use(query(`/work/${it.id}/todo`, { todo: chosen })), (todo) => panel(it, todo, part))),
  );
}

function panel(it, todo, part) {
  const views = { transcript: "Transcript", ...EVIDENCE };
  const current = Object.hasOwn(views, part) ? part : "transcript";
  const session = todo.sessions.includes(ui.page.attempt) ? ui.page.attempt : todo.sessions.at(-1);
  const attempts = todo.sessions.length > 1 && h("select", { key: todo.id, "aria-label": "Try", onchange: (event) => set({ attempt: event.target.value }) }, todo.sessions.map((id, at) => h("option", { value: id, selected: id === session }, `Try ${at + 1}`)));
  const redo = ({ message }) => act(`/work/${it.id}/redo`, { todo: todo.id, message, resume: it.resumable }, "It will be done again.");
  const wishes = () => field("What should be different", h("textarea", { name: "message", rows: 3, autofocus: true }));
  const ask = confirmation(`Do ${todo.id} again?`, "Do it again", redo, "So are all that come after it, on top of what has landed.", wishes);
  const bodies = {
    transcript: () => (session ? transcript(session, todo.state !== "done") : empty("No agent has started on it", todo.task)),
    diff: () => diff(it.id, todo.id),
    proof: () => proof(it.id, todo.id, [todo.check].filter(Boolean)),
  };
  return [
    h("header", h("h2", { tabindex: -1 }, todo.id), badge(todo.state), attempts, mayWrite() && ["done", "failed"].includes(todo.state) && button("Redo…", ask, { class: "small" }), h("a.quiet", { href: linkTo("work", it.id), id: "back", "aria-label": "Back to all todos" }, icon("close"))),
    facts(todo.check ? ["check ", h("code", todo.check)] : "no check", todo.after.length > 0 && `after ${todo.after.slice(0, 8).join(", ")}`),
    todo.tried.length > 0 && h("details.asked", h("summary", "What was tried"), todo.tried.map((it) => h("p", it))),
    tabs(views, current, (name) => linkTo("work", it.id, "todo", todo.id, name)),
    h(".body", { key: `${todo.id} ${current}` }, bodies[current]()),
  ];
}

function agents(it) {
  const open = ["in line", "working", "waiting", "stopped"];
  const agent = (one) =>
    h(
      "li",
      { key: one.session },
      h(
        ".agent",
        h("a.round", { href: linkTo("work", one.session), "data-item": true }, mark(one.state), h(".about", h("strong", one.name, h("em", one.role)), h("p", one.task), facts(one.doing ?? one.state, one.phase, count(one.steps, "step"), `${number(one.tokens)} tokens`))),
        mayWrite() && open.includes(one.state) && button("Cancel", () => act(`/work/${it.id}/dismiss`, { agent: one.session }, `Cancelled ${one.name}.`), { class: "small", "aria-label": `Cancel ${one.name}` }),
      ),
      one.agents.length > 0 && h("ul", one.agents.map(agent)),
    );
  const { phases = [], value = null, failed = [] } = it.workflow ?? {};
  const named = phases.filter((phase) => phase.name);
  const json = (it) => (typeof it === "string" ? it : JSON.stringify(it, null, 2));
  return [
    named.length > 0 && table(["Phase", "Agents", "Finished", "Failed", "Tokens", "Cost"], named.map((it) => [it.name, it.agents, it.finished, it.failed, number(it.tokens), money(it.cost_usd)])),
    value !== null && section("Value", h("pre.card.value", { tabindex: 0 }, json(value))),
    failed.length > 0 && section("Failed items", table(["Item", "Error"], failed.map((it) => [json(it.item), it.error]), 2)),
    it.agents.length ? h("ul.card.tree", it.agents.map(agent)) : h(".card", empty("It has started no agent")),
  ];
}
