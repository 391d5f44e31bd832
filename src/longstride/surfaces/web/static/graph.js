// A goal's todos in stages, from the top down. A stage that is too wide wraps, so only the page ever scrolls.

import { set, ui } from "./data.js";
import { h } from "./dom.js";
import { button, count, mark, toneOf } from "./parts.js";

const MANY = 40;
const USUAL = 24;
const ROOMY = { least: 150, most: 216, height: 62, gap: 14, between: 40, label: 0 };
const DENSE = { least: 136, most: 170, height: 30, gap: 6, between: 14, label: 24 };

function staged(todos) {
  const nodes = new Map(todos.map((todo, place) => [todo.id, { todo, place, children: [], above: new Set(), stage: 0 }]));
  for (const node of nodes.values()) {
    node.parents = node.todo.after.map((id) => nodes.get(id)).filter(Boolean);
    node.unmet = node.parents.length;
    for (const parent of node.parents) parent.children.push(node);
  }
  const order = [...nodes.values()].filter((node) => !node.unmet);
  const stages = [];
  for (const node of order) {
    // An edge that a longer path implies is left out.
    for (const parent of node.parents) for (const it of parent.above) node.above.add(it);
    node.parents = node.parents.filter((parent) => !node.above.has(parent));
    for (const parent of node.parents) node.above.add(parent);
    (stages[node.stage] ??= []).push(node);
    for (const child of node.children) {
      child.stage = Math.max(child.stage, node.stage + 1);
      if (!--child.unmet) order.push(child);
    }
  }
  for (const stage of stages) stage.sort((one, other) => one.place - other.place);
  return stages;
}

/** Of a wide stage: all that need a look, all that are next to the chosen todo, and then the first that are to do. */
function thinned(stage, chosen) {
  const near = (node) => [node, ...node.parents, ...node.children].some((it) => it.todo.id === chosen);
  const rank = (node) => (near(node) ? 0 : { pending: 1, done: 2, cancelled: 2 }[node.todo.state] ?? 0);
  const kept = new Set(stage.toSorted((one, other) => rank(one) - rank(other)).filter((node, at) => at < USUAL || !rank(node)));
  return stage.filter((node) => kept.has(node));
}

function placed(stages, width, size) {
  const longest = Math.max(...stages.flat().map((node) => node.todo.id.length));
  const least = Math.min(Math.max(size.least, 44 + 6.2 * longest), 260);
  const fit = Math.max(1, Math.floor((width + size.gap) / (least + size.gap)));
  const columns = Math.min(fit, Math.max(...stages.map((stage) => stage.length)));
  const wide = Math.min(Math.max(size.most, least), (width + size.gap) / columns - size.gap);
  const middle = (node) => node.parents.reduce((sum, it) => sum + (it.x ?? 0), 0) / (node.parents.length || 1);
  let y = 0;
  for (const stage of stages) {
    if (size === ROOMY) stage.sort((one, other) => middle(one) - middle(other));
    stage.y = y;
    y += size.label;
    for (let first = 0; first < stage.length; first += columns, y += size.height + size.gap) {
      const row = stage.slice(first, first + columns);
      const left = size === ROOMY ? (width + size.gap - row.length * (wide + size.gap)) / 2 : 0;
      row.forEach((node, at) => Object.assign(node, { x: left + at * (wide + size.gap), y }));
    }
    y += size.between - size.gap;
  }
  return { wide, height: y - size.between };
}

export function graph(todos, chosen, linkOf) {
  const size = todos.length > MANY ? DENSE : ROOMY;
  const all = staged(todos);
  const isOver = (node) => ["done", "cancelled"].includes(node.todo.state) && node.todo.id !== chosen;
  const over = size === DENSE && !ui.page.unfolded ? Math.max(all.findIndex((stage) => !stage.every(isOver)) - 1, 0) : 0;
  const stages = all.slice(over).map((stage, at) => (stage.length > MANY && !ui.page[`stage ${over + at}`] ? thinned(stage, chosen) : stage));
  const nodes = stages.flat();
  const { wide, height } = placed(stages, ui.width ?? 600, size);
  const focus = nodes.find((it) => it.todo.id === (ui.page.pointed ?? chosen));
  const entry = nodes.find((it) => it.todo.id === (ui.page.entry ?? chosen)) ?? nodes[0];
  const touches = (from, to) => from === focus || to === focus;

  function edge(from, to) {
    const [x1, y1, x2, y2] = [from.x + wide / 2, from.y + size.height, to.x + wide / 2, to.y];
    const bend = Math.max(y1, y2 - size.between);
    const d = `M${x1} ${y1}V${bend}C${x1} ${(bend + y2) / 2} ${x2} ${(bend + y2) / 2} ${x2} ${y2}`;
    return h("path", { d, class: touches(from, to) ? "near" : from.todo.state === "done" && "met" });
  }

  function card(node) {
    const { id, state, task, after, waits_for: waits, proven, worker } = node.todo;
    const where = state === "running" && worker ? `on ${worker}: ` : "";
    const point = (more) => () => set({ pointed: id, ...more });
    const leave = () => set({ pointed: null });
    const related = focus && (focus.parents.includes(node) || node.parents.includes(focus));
    return h(
      "a.node",
      {
        key: id,
        class: `${toneOf(state)} ${related ? "related" : ""}`,
        href: linkOf(id),
        style: `left:${node.x}px;top:${node.y}px;width:${wide}px;height:${size.height}px`,
        title: `${id}: ${where}${task}`,
        tabindex: node === entry ? 0 : -1,
        "aria-current": id === chosen && "true",
        "aria-label": `${id}, ${state}${after.length ? `, after ${after.slice(0, 8).join(", ")}` : ""}`,
        onfocus: point({ entry: id }),
        onmouseenter: point(),
        onblur: leave,
        onmouseleave: leave,
      },
      h("strong", mark(state), h("span", id)),
      size === ROOMY && h("small", waits ? `waits for ${waits}` : proven === false ? "landed, unproven" : where + task),
    );
  }

  function label(stage, at) {
    const whole = all[over + at];
    const done = whole.filter((it) => it.todo.state === "done").length;
    const unfold = h("button.quiet", { onclick: () => set({ [`stage ${over + at}`]: true }) }, `Show ${whole.length - stage.length} more`);
    return h("h3", { style: `top:${stage.y}px` }, `Stage ${over + at + 1}`, h("span", `${done} of ${whole.length} done`), stage.length < whole.length && unfold);
  }

  const edges = nodes.flatMap((to) =>
    to.parents.filter((from) => from.x !== undefined && (size === ROOMY || touches(from, to))).map((from) => edge(from, to)),
  );
  return h(
    ".card.graph",
    over > 0 && button(`Show ${count(all.slice(0, over).flat().length, "finished todo")} before these`, () => set({ unfolded: true }), { class: "more" }),
    h(
      ".canvas",
      { class: size === DENSE && "dense", style: `height:${height}px`, "data-measure": true, role: "group", "aria-label": "Todos", onkeydown: move },
      h("svg.edges", { "aria-hidden": "true" }, edges),
      size === DENSE && stages.map(label),
      nodes.map(card),
    ),
  );
}

function move(event) {
  const nodes = [...event.currentTarget.querySelectorAll(".node")];
  const [here, at] = [event.target, nodes.indexOf(event.target)];
  if (at < 0) return;
  const distance = (it) => Math.abs(it.offsetTop - here.offsetTop) * 100 + Math.abs(it.offsetLeft - here.offsetLeft);
  const nearest = (sign) => nodes.filter((it) => (it.offsetTop - here.offsetTop) * sign > 0).sort((a, b) => distance(a) - distance(b))[0];
  const targets = { ArrowLeft: nodes[at - 1], ArrowRight: nodes[at + 1], ArrowUp: nearest(-1), ArrowDown: nearest(1), Home: nodes[0], End: nodes.at(-1) };
  if (!(event.key in targets) || event.altKey) return;
  event.preventDefault();
  targets[event.key]?.focus();
}
