// The stride timeline, spend over time, and the optimizer's rounds.

import { query, set, ui, use } from "./data.js";
import { h } from "./dom.js";
import { button, count, empty, facts, folder, heading, linkTo, loaded, mark, money, number, section, span, stat, table, worded } from "./parts.js";

const LAYERS = { effect: "what each moment went on", delivery: "slices, and how each ended", authority: "when you were involved" };
const isBand = (char) => /[a-z·]/.test(char) && char !== "o";

export function timeline(id) {
  return loaded(use(query(`/work/${id}/timeline`, { columns: innerWidth < 760 ? 40 : 100 }), 5), (report) => {
    const cell = ([char, style, meaning, length]) => {
      const shape = char === " " ? "blank" : char === "─" ? "wire" : isBand(char) ? `band band-${meaning.split(" ")[0]}` : `point ink-${style}`;
      return h("i", { class: shape, title: meaning || null, style: `flex-grow:${length}` }, shape.startsWith("point") && h("b", char));
    };
    const lane = ({ name, cells }) =>
      h(".lane", { class: !LAYERS[name] && "minor" }, h(".name", h("strong", name.trim()), h("small", LAYERS[name])), h(".track", { role: "img", "aria-label": [...new Set(cells.map((it) => it[2]))].filter(Boolean).join(", ") }, cells.map(cell)));
    const kinds = new Map(report.lanes.flatMap((it) => it.cells).filter((it) => it[2]).map((it) => [it[2], it]));
    if (!report.lanes.length) return h(".card", empty("No agent has worked on it yet"));
    return [
      h(
        ".card.timeline",
        report.lanes.map(lane),
        h(".lane", h(".name", h("small", "working time")), h(".axis", [0, 1, 2, 3, 4].map((at) => h("span", at ? span((report.seconds * at) / 4) : "0")))),
        h(".legend", [...kinds].map(([meaning, it]) => h("span", cell(it), meaning))),
      ),
      h("dl.card.measures", Object.entries(report.facts).map(([name, text]) => [h("dt", name), h("dd", text)])),
      section("What to change", h(".card.findings", report.findings.length ? report.findings.map(([title, text]) => h("", h("strong", title), h("p", worded(text)))) : h("", "No stride was out of step with its work."))),
    ];
  });
}

export function spend() {
  const days = ui.page.days ?? 30;
  const periods = [7, 30, 90].map((it) => button(`${it} days`, () => set({ days: it }), { "aria-pressed": String(it === days) }));
  return [heading("Spend", h(".segments", periods)), loaded(use(query("/spend", { days }), 20), spent)];
}

function spent({ total, days, workspaces, models, habits }) {
  if (!total.steps) return h(".card", empty("No model took a step in that time"));
  const measure = ui.page.measure ?? (total.cost_usd === null ? "tokens" : "cost_usd");
  const shown = measure === "cost_usd" ? money : number;
  const most = Math.max(...days.map((it) => it[measure] ?? 0)) || 1;
  const power = 10 ** Math.floor(Math.log10(most));
  const top = Math.ceil(most / power) * power;
  const dated = (it) => new Date(`${it.day}T12:00`).toLocaleDateString([], { month: "short", day: "numeric" });
  const day = (it) => h(".day", { title: `${dated(it)}: ${shown(it[measure] ?? 0)}` }, h("i", { style: `height:${(100 * (it[measure] ?? 0)) / top}%` }));
  const measures = Object.entries({ cost_usd: "Cost", tokens: "Tokens", steps: "Steps" }).filter(([key]) => total[key] !== null);
  const ranking = (name, rows, label) => table([name, "Steps", "Tokens", "Cost"], rows.map((it) => [label(it), number(it.steps), number(it.tokens), money(it.cost_usd)]));
  const cached = total.cached_tokens && `${number(total.cached_tokens)} from the cache`;
  return [
    h(".stats.card", stat("Cost", money(total.cost_usd), total.cost_usd === null && "no price is known"), stat("Tokens", number(total.tokens), cached), stat("Steps", number(total.steps)), stat("Agent time", span(total.seconds))),
    h(
      ".card.chart",
      h("header", h("h2", "By day"), h(".segments", measures.map(([key, label]) => button(label, () => set({ measure: key }), { "aria-pressed": String(key === measure) })))),
      h(".plot", { "aria-hidden": "true" }, h(".scale", [top, top / 2, 0].map((it) => h("span", shown(it)))), h(".days", days.map(day)), h(".axis", [days[0], days[days.length >> 1], days.at(-1)].map((it) => h("span", dated(it))))),
      h("details", h("summary", "As a table"), ranking("Day", days.filter((it) => it.steps).reverse(), dated)),
    ),
    h(".pair", section("By project", ranking("Project", workspaces, (it) => h("span", { title: it.name }, folder(it.name)))), section("By model", ranking("Model", models, (it) => it.name))),
    habits.rows.length > 0 && section("How the agent's habits moved", table(habits.heads, habits.rows.toReversed().map(({ cells: [when, model, ...rest], notes }) => [when, [model, notes.map((it) => h("small", it))], ...rest]), 2)),
  ];
}

export function optimizer({ candidates, maximize, gain, branch, best_round: best }) {
  if (!candidates.length) return h(".card", empty("The baseline is being measured"));
  const score = (value, unit) => `${Number(value.toPrecision(4))}${unit ? ` ${unit}` : ""}`;
  const round = (it) =>
    h(
      it.session ? "a.round" : ".round",
      { href: it.session && linkTo("work", it.session), "data-item": Boolean(it.session), class: it.kept && "kept" },
      mark(it.kept ? "kept" : "cancelled"),
      h(".about", h("strong", it.round ? `Round ${it.round}` : "Baseline", it.round > 0 && h("em", it.round === best ? "best" : it.fate)), it.hypothesis && h("p", it.hypothesis.split("\n")[0]), facts(it.why, it.changed.slice(0, 3).join(", "), it.held_out !== null && `held out ${score(it.held_out)}`)),
      h("b", it.score === null ? "–" : score(it.score, it.unit)),
    );
  // Each round starts from the best so far, so the kept ones are a trunk and the others its twigs.
  const twigs = (parent) => candidates.filter((it) => it.parent === parent.round && !it.kept);
  const trunk = candidates.filter((it) => it.kept).map((it) => h("li", round(it), twigs(it).length > 0 && h("ul", twigs(it).map((twig) => h("li", round(twig))))));
  return [
    h(".card.chart", h("header", h("h2", gain ?? "No round has beaten the baseline yet."), facts(`${maximize ? "higher" : "lower"} is better`, count(candidates.length - 1, "round"), branch && h("code", branch))), scores(candidates, score)),
    h("ul.card.tree", trunk),
  ];
}

function scores(candidates, score) {
  const scored = candidates.filter((it) => it.score !== null);
  if (scored.length < 2) return null;
  const [low, high] = [Math.min, Math.max].map((pick) => pick(...scored.map((it) => it.score)));
  const last = candidates.at(-1).round;
  const x = (round) => `${2 + (96 * round) / last}%`;
  const y = (value) => `${high > low ? 100 - (100 * (value - low)) / (high - low) : 50}%`;
  const kept = scored.filter((it) => it.kept);
  const stair = (it, at) => {
    const [next, end] = [kept[at + 1], x(kept[at + 1]?.round ?? last)];
    return [h("line", { x1: x(it.round), x2: end, y1: y(it.score), y2: y(it.score) }), next && h("line", { x1: end, x2: end, y1: y(it.score), y2: y(next.score) })];
  };
  const dot = (it) => h("circle", { cx: x(it.round), cy: y(it.score), r: 5, class: it.kept && "kept" }, h("title", `Round ${it.round}: ${score(it.score, it.unit)}`));
  return h(".plot", { "aria-hidden": "true" }, h(".scale", [high, (high + low) / 2, low].map((it) => h("span", score(it)))), h("svg.days", kept.map(stair), scored.map(dot)), h(".axis", h("span", "baseline"), h("span", `round ${last}`)));
}
