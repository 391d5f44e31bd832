// Handing over new work.

import { act, query, set, ui, use } from "./data.js";
import { h } from "./dom.js";
import { button, dialog, field, form, linkTo } from "./parts.js";

const KINDS = { goal: "Goal", session: "Session", workflow: "Workflow" };
const ABOUT = {
  goal: "A model plans todos, agents do them in checkouts, and proved work collects on a branch.",
  session: "One agent works in the project's own files, until its checks pass.",
  workflow: "A saved script runs many agents.",
};
const lines = (text = "") => text.split("\n").map((line) => line.trim()).filter(Boolean);

export const ceilings = () =>
  h(
    ".columns",
    field("Most cost, in USD", h("input", { name: "max_cost", type: "number", min: 0.01, step: "any" })),
    field("Most steps", h("input", { name: "max_steps", type: "number", min: 1 })),
    field("Most tokens", h("input", { name: "max_tokens", type: "number", min: 1 })),
    field("Most time", h("input", { name: "max_time", placeholder: "like 90m" })),
  );

export function settingsOf(values) {
  const kinds = { model: String, mode: String, max_time: String, max_cost: Number, max_steps: Number, max_tokens: Number };
  return Object.fromEntries(Object.entries(kinds).filter(([key]) => values[key]).map(([key, kind]) => [key, kind(values[key].trim())]));
}

export function openStart() {
  const draft = { kind: "goal" };
  set({ dialog: () => start(draft) }, ui);
}

function start(draft) {
  const known = (use("/work").data?.workspaces ?? []).filter((it) => it.here).map((it) => it.path);
  const { kind } = draft;
  const workspace = (draft.workspace ??= known[0] ?? use("/me", Infinity).data?.folder);
  const saved = kind === "workflow" ? use(query("/workflows", { workspace }), 30).data?.workflows ?? [] : [];

  async function submit(values) {
    const pairs = lines(values.args).map((line) => line.match(/^([^=]*)=?(.*)$/s).slice(1).map((it) => it.trim()));
    const own = kind === "workflow" ? { workflow: values.workflow, args: Object.fromEntries(pairs) } : { task: values.task };
    const body = { kind, workspace: values.workspace.trim(), checks: lines(values.checks), plan_only: "plan_only" in values, settings: settingsOf(values), ...own };
    const made = await act("/work", body, "Started.");
    if (!made) return;
    set({ dialog: null }, ui);
    location.hash = linkTo("work", made.id);
  }

  const modes = [["", "As configured"], ["auto", "auto"], ["ask", "ask"], kind !== "goal" && ["read-only", "read-only"]];
  const chosen = saved.find((it) => it.name === draft.workflow) ?? saved[0];
  return dialog(
    "New work",
    form(
      submit,
      h(".segments", Object.entries(KINDS).map(([name, label]) => button(label, () => set({ kind: name }, draft), { "aria-pressed": String(name === kind) }))),
      h("p", ABOUT[kind]),
      kind === "workflow"
        ? [
            field("Workflow", h("select", { name: "workflow", onchange: (event) => set({ workflow: event.target.value }, draft) }, saved.map((it) => h("option", { key: it.name }, it.name))), chosen?.about),
            field("Arguments", h("textarea.mono", { name: "args", rows: 2, placeholder: "KEY=VALUE, one a line" })),
          ]
        : field("What should be done", h("textarea", { name: "task", rows: 4, required: true, autofocus: true })),
      field("Project", h("input.mono", { name: "workspace", required: true, list: "projects", value: workspace, onchange: (event) => set({ workspace: event.target.value }, draft) })),
      h("datalist", { id: "projects" }, known.map((value) => h("option", { value }))),
      field("Checks", h("textarea.mono", { name: "checks", rows: 1, placeholder: "pytest -q" }), "Commands that must pass, one a line. With none, the project's own are used."),
      kind === "goal" && h("label.tick", h("input", { type: "checkbox", name: "plan_only" }), "Show me the plan before any work starts"),
      h(
        "details.asked",
        h("summary", "Model, mode and ceilings"),
        h(".columns", field("Model", h("input", { name: "model", placeholder: "PROVIDER/NAME" })), field("Mode", h("select", { name: "mode" }, modes.filter(Boolean).map(([value, label]) => h("option", { value }, label))))),
        ceilings(),
      ),
      h("footer", h("button.button.primary", { "aria-disabled": String(ui.busy) }, ui.busy ? "Starting…" : "Start")),
    ),
  );
}
