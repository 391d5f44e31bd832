// The inbox, and the lists of goals, sessions and runs.

import { set, ui, use } from "./data.js";
import { h } from "./dom.js";
import { gates } from "./gates.js";
import { ago, badge, empty, facts, folder, heading, linkTo, loaded, paged, progress, section, worded, wordOf } from "./parts.js";

const RECENT = 3 * 86400;
const KINDS = {
  goal: ["Goals", "Hand over a day's work with New, or `stride goal new`."],
  session: ["Sessions", "Start one with New, or `stride run`."],
  workflow: ["Workflows", "Runs of `stride workflow run` and `stride optimize` show here."],
};

export function inbox() {
  const { first, items, rest } = paged("/gates", {}, "gates");
  const work = use("/work").data?.work ?? [];
  const recent = work.filter((it) => it.updated > Date.now() / 1000 - RECENT);
  const groups = {
    "Needs a look": recent.filter((it) => it.state === "stopped" || (it.state === "failed" && it.outcome !== "cancelled")),
    "Ready to apply": work.filter((it) => it.state === "done" && it.unapplied),
    "At work": work.filter((it) => it.state === "working" || (it.state === "question" && it.running)),
    Finished: recent.filter((it) => it.state === "done" && !it.unapplied).slice(0, 5),
  };
  const calm = () => h(".card", empty("Nothing is waiting for your answer", "Questions and approvals from every project come here."));
  return [
    heading("Inbox"),
    loaded(first, () => [gates(items), items.length ? rest : calm()]),
    Object.entries(groups).map(([title, rows]) => rows.length > 0 && section(title, h(".card.rows", rows.map(row)))),
  ];
}

export function list(kind) {
  const [title, hint] = KINDS[kind];
  const { first, items, rest } = paged("/work", { kind, workspace: ui.page.workspace }, "work");
  const options = (use("/work").data?.workspaces ?? []).map(({ path }) => h("option", { key: path, value: path }, path));
  const onchange = (event) => set({ workspace: event.target.value });
  return [
    heading(title, options.length > 1 && h("select", { onchange, "aria-label": "Project" }, h("option", { value: "" }, "All projects"), options)),
    loaded(first, () => [h(".card.rows", items.length ? items.map(row) : empty(`No ${title.toLowerCase()} yet`, worded(hint))), rest]),
  ];
}

function row(work) {
  const why = work.gates[0]?.question ?? (work.state === "failed" && work.outcome !== "cancelled" && work.reason);
  return h(
    "a.row",
    { key: work.id, href: linkTo("work", work.id), "data-item": true },
    h(".about", h("strong", work.title), facts(folder(work.workspace), work.kind, ago(work.updated)), why && h("p", worded(why))),
    work.counts && progress(work.counts),
    badge(wordOf(work)),
  );
}
