"""A goal's status and its events, in words."""

from collections.abc import Mapping
from typing import Any

from longstride.goals import times
from longstride.goals.state import PLAN, Goal
from longstride.goals.status import URGENCY
from longstride.journal import goal_events as ge
from longstride.journal.goal_events import Why
from longstride.journal.records import Verdict
from longstride.text import count, one_line, some

Line = list[tuple[str, str]]
"""Texts and their styles: a colour, "dim", "bold" or none."""

MARKS = {
    "done": ("✓", "green"),
    "running": ("●", "cyan"),
    "waiting": ("…", "yellow"),
    "failed": ("✗", "red"),
    "pending": ("○", "dim"),
    "superseded": ("-", "dim"),
    "cancelled": ("-", "dim"),
}
COLOURS = {"verified": "green", "failed": "red", "error": "red", "out_of_budget": "red", None: "cyan"}


def status_lines(status: Mapping[str, Any], *, most_todos: int | None = 30) -> list[Line]:
    """What needs the user, then progress, spend and the next action."""
    outcome, counts, state = status["outcome"], status["counts"], standing(status)
    lines: list[Line] = [
        [
            (one_line(status["title"]), "bold"),
            (f"  goal {status['goal']} · ", "dim"),
            (state, COLOURS.get(outcome, "yellow")),
        ]
    ]
    if needs := _needs(status):
        lines += [[], [("Needs you", "bold")], *needs]
    others = "".join(f", {counts[name]:,} {name}" for name in ("failed", "waiting", "running") if name in counts)
    lines += [[], [("Todos", "bold"), (f"  {progress(status)}{others}", "")]]
    lines += todo_lines(status["todos"], most_todos, sum(counts.values()))
    lines += [[("  ● ", "cyan"), ("planning", "")]] * status["planning"]
    lines += [[(f"  then: {one_line(status['more'] or '', 200)}", "dim")]] * bool(status["more"])
    for check in status["checks"]:
        mark = MARKS[{True: "done", False: "failed", None: "pending"}[check["passed"]]]
        lines.append([("  ", ""), mark, (" acceptance  ", "cyan"), (one_line(check["command"], 200), "")])
    return [
        *lines,
        [],
        [("Spent", "bold"), (f"  {spent(status)}", "")],
        [("Next ", "bold"), (f"  {next_action(status)}", "")],
    ]


def standing(status: Mapping[str, Any]) -> str:
    return str(status["outcome"] or ("running" if status["running"] else "not running"))


def progress(status: Mapping[str, Any]) -> str:
    counts = status["counts"]
    return f"{counts.get('done', 0):,} of {sum(counts.values()) - counts.get('superseded', 0):,} done"


def todo_lines(todos: list[dict[str, Any]], most: int | None, total: int) -> list[Line]:
    shown = todos
    if most is not None and len(todos) > most:
        shown = sorted(todos, key=lambda todo: URGENCY[todo["state"]])[:most]
    width = min(max((len(todo["id"]) for todo in shown), default=0), 24)
    lines: list[Line] = [
        [("  ", ""), MARKS[todo["state"]], (f" {todo['id']:<{width}}  ", ""), _about(todo)] for todo in shown
    ]
    return lines + [[(f"  and {total - len(shown):,} more; --all shows them", "dim")]] * (len(shown) < total)


def plan_lines(goal: Goal) -> list[Line]:
    """For the user to review, so nothing that will run is cut short."""
    terms = goal.terms
    lines: list[Line] = [[(terms.title, "bold"), (f"  goal {goal.id}", "dim")]]
    todos = [item.todo for item in goal.todos.values() if item.live]
    for todo in todos[:50]:
        lines += [[], [(f"  {todo.id}", "cyan"), (f"  after {some(list(todo.after))}" * bool(todo.after), "dim")]]
        lines.append([(f"    {one_line(todo.task, 400)}", "")])
        lines.append(
            [
                (f"    check: {todo.check.command}", "dim")
                if todo.check
                else ("    no check, so it stays unproven", "yellow")
            ]
        )
    lines += [[], [(f"  and {len(todos) - 50:,} more", "dim")]] * (len(todos) > 50)
    lines += [[], *[[(f"  then: {one_line(goal.more, 300)}", "dim")]] * bool(goal.more)]
    lines += [[("  setup: ", "bold"), (terms.setup, "")]] if terms.setup else []
    lines += [[("  acceptance: ", "bold"), (check.command, "")] for check in terms.checks]
    return lines + [[("  It has no acceptance check, so it can only end as unverified.", "yellow")]] * (
        not terms.checks
    )


def spent(status: Mapping[str, Any]) -> str:
    budget, cost = status["budget"], status["usage"]["cost_usd"]

    def of(ceiling: str, form: Any = "{:,}".format) -> str:
        return f" of {form(budget[ceiling])}" if budget[ceiling] else ""

    parts = [
        f"{status['steps']:,}{of('max_steps')} steps",
        f"{status['tokens']:,}{of('max_tokens')} tokens" * bool(status["tokens"] or budget["max_tokens"]),
        f"${cost or 0:,.2f}{of('max_cost', '${:,.2f}'.format)}" * bool(cost is not None or budget["max_cost"]),
        f"{duration(status['seconds'])}{of('max_time', duration)}",
        f"today {status['today']['tokens']:,}{of('daily_tokens')} tokens" * bool(budget["daily_tokens"]),
        f"today ${status['today']['usage']['cost_usd'] or 0:,.2f}{of('daily_cost', '${:,.2f}'.format)}"
        * bool(budget["daily_cost"]),
    ]
    return " · ".join(filter(None, parts))


def duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    return f"{minutes // 60}h {minutes % 60:02}m" if minutes >= 60 else f"{minutes}m" if minutes else f"{seconds:.0f}s"


def next_action(status: Mapping[str, Any]) -> str:
    reason, outcome = str(status["reason"]), status["outcome"]
    if status["ending"] == "accepted":
        if status["applied"] or status["commit"] == status["start"]:
            return reason + " The result is in your working tree." * bool(status["applied"])
        return (
            f"{reason} `stride goal diff` shows the work on {status['branch']}, and `stride goal apply` brings it here."
        )
    if status["gates"] and outcome == "waiting":
        return f"Answer with `stride answer {status['gates'][0]['id']} …`" + (
            "." if status["running"] else ", then `stride goal run`."
        )
    if outcome == "failed":
        return (
            "Give a hint with `stride goal steer`, or change the plan with `stride goal edit`; then `stride goal run`."
        )
    if status["running"] or "`stride goal run" in reason:
        return reason
    if outcome == "waiting":
        return f"{reason} `stride goal run --watch` waits for that."
    return f"{reason} `stride goal run` goes on." if outcome else "`stride goal run` goes on with it."


def event_line(event: ge.GoalEvent) -> Line | None:
    match event:
        case ge.GoalCreated(terms=terms, todos=todos):
            return [(f"created: {one_line(terms.title)}" + f", with {count(len(todos), 'todo')}" * bool(todos), "dim")]
        case ge.Began(round, base, start):
            uncommitted = " and your uncommitted work" * (base != start.commit)
            return [
                (
                    f"round {round} " * (round > 1) + f"starts from {base[:8] if base else 'no commit'}{uncommitted}",
                    "dim",
                )
            ]
        case ge.Claimed(todo, _, session, cause, worker):
            what = f"planning{f' again ({cause})' * (cause != 'first')}" if todo == PLAN else todo
            return [
                MARKS["running"],
                (f" {what}", ""),
                (f"  session {session}" + f" on {worker}" * bool(worker), "dim"),
            ]
        case ge.Joined(todo, leader):
            return [MARKS["running"], (f" {todo}", ""), (f"  with {leader}", "dim")]
        case ge.Rebased(todo, conflicts=conflicts):
            return [
                (
                    f"  {todo} has the newer work merged in"
                    + f", with conflicts in {some(list(conflicts))}" * bool(conflicts),
                    "dim",
                )
            ]
        case ge.Released():
            return _released(event)
        case ge.Landed(todo, head=head, proof=proof, held=held, changed=changed, also=also):
            facts = [head.commit[:8], count(len(changed), "file"), *[f"{count(held, 'other check')} held"] * bool(held)]
            unproven = "  unproven" * (proof.verdict is not Verdict.PROVEN)
            return [
                MARKS["done"],
                (f" {some([todo, *also])} landed", ""),
                (unproven, "yellow"),
                (f"  {' · '.join(facts)}", "dim"),
            ]
        case ge.Planned(todos, dropped, terms, cause):
            facts = [
                some([it.id for it in todos]),
                f"dropped {some(list(dropped))}" * bool(dropped),
                "new terms" * bool(terms and cause != "first"),
            ]
            return [
                ("planned: " if cause else "edited: ", "cyan"),
                ("; ".join(filter(None, facts)) or event.blocked or "nothing more", ""),
            ]
        case ge.Judged(proof) if proof.verdict is not Verdict.UNPROVEN:
            if proof.verdict is Verdict.PROVEN:
                return [MARKS["done"], (" acceptance passes", "")]
            return [
                MARKS["failed"],
                (" acceptance  ", ""),
                (one_line(proof.problems[0].partition("\n")[0], 200), "dim"),
            ]
        case ge.Retired(todo):
            return [(f"the check of {todo} is retired", "yellow")]
        case ge.Woke(todo):
            return [(f"  the condition of {todo} has passed", "dim")]
        case ge.Delayed(until, reason):
            return [(f"waiting until {times.spoken(int(until))}: {one_line(reason, 300)}", "yellow")]
        case ge.Noted(worker, text):
            return [(f"{worker}: ", "dim"), (one_line(text, 600), "yellow")]
        case ge.Briefed(text):
            return [("report: ", "cyan"), (text, "")]
        case ge.Steered(text):
            return [("steered: ", "cyan"), (one_line(text, 300), "")]
        case ge.Redone(todos):
            return [("to be done again: ", "cyan"), (some(list(todos)), "")]
        case ge.Paused(cancelled):
            return [("cancelled" if cancelled else "paused", "yellow")]
        case ge.Resumed(afresh):
            return [("resumed" + ", with fresh tries" * afresh, "dim")]
        case ge.Ended(outcome, reason):
            return [(f"{outcome}: ", COLOURS.get(outcome, "yellow")), (reason, "")]
        case ge.Published(url=url) if url:
            return [("published: ", "cyan"), (url, "")]
        case ge.Heard(keys, todo) if todo:
            return [(f"{todo.id}: ", "cyan"), (f"{count(len(keys), 'new remark')} on the pull request", "")]
        case ge.Consulted(gate):
            return [MARKS["waiting"], (f" publishing your uncommitted work needs your answer (gate {gate})", "")]
        case ge.Applied():
            return [("applied to the working tree", "dim")]
    return None


def event_fields(event: ge.GoalEvent) -> dict[str, Any] | None:
    """For scripts. These are public, and so are kept apart from the journal's own format."""
    if not (line := event_line(event)):
        return None
    text = "".join(text for text, _ in line).strip(" " + "".join(mark for mark, _ in MARKS.values()))
    match event:
        case ge.Claimed(todo, session=session) if todo != PLAN:
            return {"type": "todo", "todo": todo, "state": "running", "session": session, "text": text}
        case ge.Landed(todo, session, head, also=also):
            fields = {"session": session, "commit": head.commit, "also": also, "text": text}
            return {"type": "todo", "todo": todo, "state": "done", **fields}
        case ge.Released(todo, why) if todo != PLAN:
            state = why if why in (Why.WAITING, Why.FAILED) else "pending"
            return {"type": "todo", "todo": todo, "state": state, "text": text}
    return {"type": "progress", "text": text}


def _released(event: ge.Released) -> Line | None:
    name, note = "the planner" if event.todo == PLAN else event.todo, one_line(event.note, 160)
    if event.why is Why.WAITING:
        what = f"your answer (gate {some(list(event.gates))})" if event.gates else "its wake-up"
        return [MARKS["waiting"], (f" {name} waits for {what}", "")]
    if event.why is Why.SLICE:
        return [(f"  {name} is at a checkpoint. {note}", "dim")]
    if event.why is Why.HALTED:
        return [(f"  {name} has stopped. {note}", "dim")]
    return [
        MARKS["failed"],
        (f" {name} {'will be tried afresh' if event.why is Why.RETRY else 'failed'}  ", ""),
        (note, "dim"),
    ]


def _about(todo: Mapping[str, Any]) -> tuple[str, str]:
    if todo["state"] == "waiting":
        return f"waits for {todo['waits_for']}", "yellow"
    if "doing" in todo:
        return todo["doing"], "cyan"
    if todo["state"] == "running" and todo["worker"]:
        return f"on {todo['worker']}: {one_line(todo['task'], 60)}", "dim"
    if todo["state"] != "done":
        return f"{todo['state']}: " * (todo["state"] in ("superseded", "cancelled")) + one_line(todo["task"], 70), "dim"
    if not todo["proven"]:
        return f"{todo['commit'][:8]}  unproven: it has no check", "yellow"
    note = (
        "  its check is retired"
        if todo["retired"]
        else "  its check passed before the work too" * todo["passed_at_start"]
    )
    return todo["commit"][:8] + (note or f"  {one_line(todo['check'], 60)}"), "dim"


def _needs(status: Mapping[str, Any]) -> list[Line]:
    lines: list[Line] = []
    for gate in status["gates"][:10]:
        answers = "|".join(it.split()[0] for it in gate["answers"]) or '"…"'
        lines += [
            [(f"  {one_line(gate['question'], 600)}", "yellow")],
            [(f"    stride answer {gate['id']} {answers}", "cyan")],
        ]
    lines += [[("  `stride inbox` shows each in full.", "dim")]] * (
        len(status["gates"]) > 10 or any(it["detail"] for it in status["gates"])
    )
    if status["outcome"] in ("failed", "error", "out_of_budget"):
        lines.append([(f"  {status['reason']}", "red")])
    if status["outcome"] == "failed":
        tried = [(todo["id"], it) for todo in status["todos"] if todo["state"] == "failed" for it in todo["tried"]]
        tried += [("acceptance", it) for it in status["problems"]] + [("planner", it) for it in status["planner_tried"]]
        for name, text in tried[:8]:
            first, *more = (one_line(it, 160) for it in text.splitlines()[:5] or [""])
            lines += [[(f"  {name}: ", "cyan"), (first, "")], *([(f"    {it}", "dim")] for it in more if it)]
    return lines
