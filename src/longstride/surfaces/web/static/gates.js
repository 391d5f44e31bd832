// A gate, with exactly what it would allow.

import { act, redraw, set, tell, ui } from "./data.js";
import { h } from "./dom.js";
import { patchLines } from "./evidence.js";
import { ago, facts, folder, form, icon, linkTo, mayWrite } from "./parts.js";

const LABELS = { allow: "Allow", session: "For the session", always: "Always", deny: "Deny" };
const KEYS = { allow: "a", deny: "d" };
const SETTLE = 700;

export function gates(list, work, chosen) {
  // When one goes, the next slides under the finger, and a second tap must not answer that.
  const ids = list.map((gate) => gate.id);
  if (ui.page.gates?.some((id, at) => id !== ids[at])) {
    ui.page.moved = performance.now();
    setTimeout(redraw, SETTLE + 20);
  }
  ui.page.gates = ids;
  const settling = performance.now() - ui.page.moved < SETTLE;
  return h(".gates", list.map((gate) => card(gate, work ?? gate.work, chosen, settling || ui.busy)));
}

function card(gate, work, chosen, disabled) {
  const named = "work" in gate;
  const resume = Boolean(work?.resumable && !work.running && !work.hosted);
  const answer = async (text) => {
    const done = await act(`/gates/${gate.id}/answer`, { answer: text, resume }, "Answered.");
    if (done?.not_resumed) tell(`Answered, but it cannot go on here. ${done.not_resumed}`, true);
  };
  const approval = Object.keys(gate.answers).length > 0;
  const wider = gate.answers.session?.replace("for this session: ", "");
  const todo = work?.goal?.todos.find((it) => it.session === gate.session)?.id ?? (gate.goal && work?.todo !== "(plan)" && work?.todo);
  const whose = named && work?.id && h("a", { href: linkTo("work", work.id) }, work.title);
  const part = todo && h("a", { href: linkTo("work", gate.goal, "todo", todo) }, todo);
  const isDiff = /^(@@ |--- |\+\+\+ )/m.test(gate.detail);
  return h(
    "article.gate.card",
    { key: gate.id, class: todo !== chosen && "apart", tabindex: -1, "data-item": true, "aria-label": approval ? "Approval" : "Question" },
    h("header", icon("ask", "mark ask"), facts(h("strong", approval ? "Approval" : "Question"), named && folder(gate.workspace), whose, part, gate.opened && ago(gate.opened))),
    h("p.question", exact(gate.question)),
    gate.detail && h(".detail", { tabindex: 0 }, isDiff ? patchLines(gate.detail) : h("pre", gate.detail)),
    (gate.cut || work?.cut) && /characters cut …\]/.test(gate.question + gate.detail) && h("p.notice.ask", "This is too long to show whole. Read it with ", h("code", "stride inbox"), " before you answer."),
    mayWrite() && (approval ? choices(gate, answer, disabled) : typed("Your answer", "Answer", answer)),
    mayWrite() && (wider || resume) && h("small", wider && ["“For the session” and “Always” let it ", exact(wider), ". "], resume && "Once answered, it goes on in this server."),
  );
}

/** A command stands out, and keeps its backticks, since they may be its own. */
function exact(question) {
  const [first, last] = [question.indexOf("`"), question.lastIndexOf("`")];
  if (first === last) return question;
  const one = question.split("`").length === 3;
  const inside = question.slice(first + one, last + !one);
  return [question.slice(0, first), h("code", inside), question.slice(last + 1)];
}

function choices(gate, answer, disabled) {
  const offered = Object.entries(gate.answers).map(([text, meaning]) => [text.split(" ")[0], meaning]);
  const choice = ([word]) =>
    h(
      "button.button",
      { key: word, class: word === "allow" && "primary", "data-key": KEYS[word], "aria-label": !KEYS[word] && `Allow ${LABELS[word].toLowerCase()}`, "aria-disabled": String(disabled), onclick: () => disabled || answer(word) },
      LABELS[word],
      KEYS[word] && h("kbd", { "aria-hidden": "true" }, KEYS[word]),
    );
  const wider = offered.filter(([word]) => word === "session" || word === "always");
  const explaining = ui.page[`why ${gate.id}`];
  const explain = (event) => {
    const card = event.target.closest("article");
    set({ [`why ${gate.id}`]: !explaining });
    queueMicrotask(() => card.querySelector("textarea")?.focus());
  };
  return [
    h(
      ".choices",
      offered.filter(([word]) => KEYS[word]).map(choice),
      wider.map(choice),
      h("button.quiet", { onclick: explain, "aria-expanded": String(Boolean(explaining)) }, "Say why not…"),
    ),
    explaining && typed("What it should do instead", "Deny and send", (text) => answer(`deny ${text}`)),
  ];
}

function typed(label, verb, answer) {
  const input = h("textarea", { name: "text", rows: 1, required: true, placeholder: label, "aria-label": label, "data-key": "r" });
  return form(({ text }) => answer(text), h(".compose", input, h("button.button.primary", verb)));
}
