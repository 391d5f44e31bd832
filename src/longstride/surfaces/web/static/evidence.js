// Transcripts, diffs, proofs and a goal's log.

import { query, set, ui, use } from "./data.js";
import { h } from "./dom.js";
import { ago, badge, button, count, empty, facts, loaded, mark, paged, toneOf, worded } from "./parts.js";

const PAGE = 100;
const PROSE = new Set("p ul ol li blockquote em strong s hr br table thead tbody tr th td h4 code pre".split(" "));
const VERDICTS = {
  proven: "The runtime ran these checks itself, on these exact files, and they passed.",
  unproven: "Nothing failed, but nothing shows that the work is right.",
  failing: "The checks do not pass.",
  altered: "The checks pass only thanks to changes that you must approve.",
  "cannot run": "A check could not start.",
};

const prose = (node) => (typeof node === "string" ? node : h(PROSE.has(node[0]) ? node[0] : "span", node.slice(1).map(prose)));

/** It keeps the blocks that it has seen, and fetches any that came while it was not looking. */
export function transcript(session, live) {
  const path = `/work/${session}/transcript`;
  return loaded(use(path), ({ blocks, total }) => {
    const seen = (ui.page[path] ??= { blocks: [], from: blocks[0]?.number ?? 0 });
    seen.follow ||= live || seen.from > 0;
    for (const it of blocks) seen.blocks[it.number] = it;
    for (let start = seen.from; start < total; start++) {
      if (seen.blocks[start]) continue;
      const gap = use(query(path, { start }), Infinity).data;
      if (!gap) break;
      for (const it of gap.blocks) seen.blocks[it.number] ??= it;
    }
    const earlier = () => set({ from: Math.max(seen.from - PAGE, 0) }, seen);
    return h(
      ".transcript",
      { key: path, tabindex: 0, "data-follow": seen.follow, role: "region", "aria-label": "Transcript" },
      seen.from > 0 && button(`Show earlier (${seen.from} more)`, earlier, { key: "earlier", class: "more" }),
      seen.blocks.slice(seen.from, total).map((it) => block(path, it)),
    );
  });
}

function block(path, short) {
  const name = query(path, { block: short.number });
  const { number: key, kind, title, subject, body, prose: tree } = (ui.page[name] && use(name, Infinity).data) || short;
  const whole = !ui.page[name] && button("Show it whole", () => set({ [name]: true }), { class: "small" });
  const cut = /characters cut …\]|more calls, which/.test(body) && whole;
  if (kind === "reply") return h(".block.reply", { key }, h("h3", title), h(".prose", tree.map(prose)), cut);
  if (kind === "user" || kind === "note") {
    return h(".block", { key, class: kind }, h("h3", title), body && h("p", kind === "note" ? worded(body) : body), cut);
  }
  const [tool, ...rest] = kind === "call" ? short.subject.split(" ") : [title || "calls", subject];
  const line = [kind === "call" && mark(title), h("b", tool), h("code", rest.join(" ")), kind === "call" && title !== "ok" && h("em", title)];
  return h(
    "details.block.call",
    { key, class: kind === "call" && toneOf(title) },
    h("summary", line),
    subject !== short.subject && h("pre", subject),
    h("pre", body),
    kind === "call" ? whole : cut,
  );
}

export function patchLines(text) {
  let [old, fresh] = [null, null];
  const line = (content) => {
    const hunk = content.match(/^@@ -(\d+)(?:,\d+)? \+(\d+)/);
    if (hunk) [old, fresh] = [Number(hunk[1]), Number(hunk[2])];
    const kind = hunk || old === null ? "hunk" : { "+": "added", "-": "removed", " ": "same" }[content[0]] ?? "hunk";
    const place = kind === "hunk" ? "" : kind === "removed" ? old : fresh;
    if (kind === "removed" || kind === "same") old++;
    if (kind === "added" || kind === "same") fresh++;
    return h(".line", { class: kind, "data-line": place }, h("span", content || " "));
  };
  const lines = text.replace(/\n$/, "").split("\n");
  return lines.length > 3000 ? h("pre", text) : h(".patch", lines.map(line));
}

export function diff(id, todo) {
  const { first, items, rest } = paged(`/work/${id}/diff`, { todo }, "files");
  const file = ({ path, patch, notes, added, removed, cut }) => {
    const name = h("code", path);
    if (patch === null) return h(".file.card", { key: path }, h(".name", name));
    const open = ui.page[`file ${path}`] ?? patch.length < 20_000;
    return h(
      "details.file.card",
      { key: path, open, ontoggle: (event) => event.target.open !== open && set({ [`file ${path}`]: event.target.open }) },
      h("summary.name", { "data-item": true }, name, notes.map((note) => h("em", note)), h("b.good", `+${added}`), h("b.bad", `−${removed}`)),
      open && patch && patchLines(patch),
      cut && h("p.notice", worded("The rest is too long to show. `stride diff` and `stride goal diff` print it all.")),
    );
  };
  return loaded(first, ({ total, note }) =>
    h(".files", note && h("p.notice", worded(note)), total ? items.map(file) : empty("No changes yet"), rest),
  );
}

export function proof(id, todo, checks = []) {
  const run = (it, key) =>
    h(
      "details.check",
      { key, open: key === 0 || (!it.passed && it.on !== "baseline") },
      h("summary", mark(it.on === "baseline" ? "pending" : it.passed ? "passed" : "failed"), h(".about", h("code", it.command), facts(it.on === "baseline" && "before the work", it.summary, it.flaky && "flaky", it.hidden && "hidden"))),
      it.faults.map((fault) => h("p.notice.bad", fault)),
      h("pre", { tabindex: 0 }, it.output === null ? "Its output is not on this machine." : it.output || "It printed nothing."),
    );
  const none = () => empty("No proof yet", checks.length ? ["It must pass ", checks.map((it, at) => [at > 0 && " and ", h("code", it)])] : "No check has run.");
  return loaded(use(query(`/work/${id}/proof`, { todo })), ({ proof: it }) => {
    if (!it) return none();
    const known = [["tree", it.tree], ["commit", it.commit], ["also held", it.held && count(it.held, "earlier check")], ...it.facts];
    return h(
      ".proof",
      h(".verdict", { class: it.outdated ? "idle" : toneOf(it.verdict) }, badge(it.outdated ? "outdated" : it.verdict), h("p", it.outdated ? "The files have changed since, so this proves nothing about them." : VERDICTS[it.verdict])),
      it.problems.map((problem) => h("pre.problem", { tabindex: 0 }, problem)),
      it.runs.length > 0 && h(".card.checks", it.runs.map(run)),
      it.more_runs > 0 && h("p.notice", `And ${count(it.more_runs, "more run")}.`),
      h("dl", known.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", /^(tree|commit)$/.test(name) ? h("code", { title: value }, value.slice(0, 12)) : value)]), it.began && [h("dt", "checked"), h("dd", ago(it.began))]),
    );
  });
}

export function log(id) {
  const starts = ui.page.log ?? [null];
  const when = (at) => new Date(at * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
  const entry = ({ seq, at, line }) => h("li", { key: seq }, h("time", when(at)), h("p", line.map(([text, style]) => h("span", { class: style && `ink-${style}` }, text))));
  return loaded(use(query(`/work/${id}/log`, { before: starts.at(-1) })), ({ entries, more }) => [
    h("ol.card.log", entries.map(entry)),
    h(".choices", starts.length > 1 && button("Newer", () => set({ log: starts.slice(0, -1) })), more && button("Older", () => set({ log: [...starts, entries.at(-1).seq] }))),
  ]);
}
