"""How each goal, session and run stands, and what waits for the user."""

import dataclasses
import os
from contextlib import suppress
from enum import StrEnum
from typing import Any

from longstride.agent.result import result_of
from longstride.agent.session import Session
from longstride.goals import status as goal_status
from longstride.goals.ledger import Ledger
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream
from longstride.journal.web_events import Hosted, Unhosted
from longstride.policy.gates import Gate, open_gates, still_open
from longstride.surfaces import goal_views, optimize_views, summary
from longstride.surfaces.agent_tree import Tree
from longstride.surfaces.web import hosting
from longstride.surfaces.web.replies import Fields, Refusal, shown
from longstride.text import one_line
from longstride.workflows import status as run_status
from longstride.workflows.optimizer import history

MOST_TODOS = 600
PAGE = 30
_LONG_OUTAGE = 6
"""Tries of the provider, which take a quarter of an hour."""
_DIED = "Its process died before it came to an outcome. Nothing is lost, and it can be resumed."
_WORK = (Kind.GOAL, Kind.SESSION, Kind.WORKFLOW, Kind.AGENT)


class State(StrEnum):
    WORKING = "working"
    QUESTION = "question"
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"
    """By a person, or never started. Nothing is wrong, and it goes on when they say so."""


def find(journal: Journal, id: str) -> Stream:
    found = journal.streams(prefix=id) if id.isascii() and id.isalnum() else []
    if not (stream := next((it for it in found if it.id == id and it.kind in _WORK), None)):
        raise Refusal(404, "not_found", f"There is no goal, session or run {one_line(id, 40)!r}.")
    return stream


def of(journal: Journal, stream: Stream, *, whole: bool = False) -> Fields:
    """Who has it is asked first, so that work which ends meanwhile is not taken for dead."""
    kept = journal.is_held(hosting.beside(stream.id).id)
    noted_at, note = [(0.0, Unhosted()), *hosting.notes_on(journal, stream.id)][-1]
    wanted = isinstance(note, Hosted)
    kept = wanted and (kept or journal.is_held(hosting.beside(stream.id).id))
    fields = (_of_goal if stream.kind is Kind.GOAL else _of_session)(journal, stream, kept=kept, whole=whole)
    outcome, reason, alive = fields["outcome"], fields["reason"], kept or fields["running"]
    died, paused = fields.pop("died"), fields["paused"]
    if isinstance(note, Unhosted) and note.fault and not alive and _last_written(journal, stream) <= noted_at:
        outcome, reason = Outcome.ERROR, note.fault
    elif not (alive or paused or fields["gates"]) and (died or (wanted and outcome in (None, Outcome.WAITING))):
        outcome, reason = Outcome.ERROR, _DIED
    if fields["gates"]:
        state = State.QUESTION
    elif outcome in (None, Outcome.WAITING):
        state = State.WORKING if alive and not (paused and outcome) else State.STOPPED
    else:
        state = State.DONE if outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED) else State.FAILED
    known = {"id": stream.id, "state": state, "workspace": stream.root, "here": os.path.isdir(stream.root)}
    return shown(known | fields | {"outcome": outcome, "reason": reason, "hosted": kept}, stream.root)


def listing(journal: Journal, kind: Kind | None, workspace: str | None, offset: int) -> Fields:
    """What the user started, the most recently active first."""
    updated, own = journal.updated(), set(journal.sessions_by_goal().get(None, ()))
    tops = [it for it in updated if it.kind in (Kind.GOAL, Kind.WORKFLOW) or it.id in own]
    tops.sort(key=lambda it: -updated[it])
    wanted = [it for it in tops if kind in (None, it.kind) and workspace in (None, it.root)]
    roots = list(dict.fromkeys(it.root for it in tops))[:200]
    return {
        "work": [brief(journal, it) | {"updated": updated[it]} for it in wanted[offset : offset + PAGE]],
        "total": len(wanted),
        "workspaces": [{"path": root, "here": os.path.isdir(root)} for root in roots],
    }


def inbox(journal: Journal, offset: int) -> Fields:
    gates = open_gates(journal)
    return {"gates": [_in_context(journal, gate) for gate in gates[offset : offset + PAGE]], "total": len(gates)}


def brief(journal: Journal, stream: Stream) -> Fields:
    fields = of(journal, stream)
    return fields | {"gates": [{"id": it["id"], "question": one_line(it["question"], 300)} for it in fields["gates"]]}


def _in_context(journal: Journal, gate: Gate) -> Fields:
    opened, whose = gate.opened, dict[str, Any]()
    with suppress(Refusal):  # a gate can be answered without it
        work = of(journal, find(journal, opened.goal or opened.session))
        whose = {key: work[key] for key in ("id", "kind", "title", "resumable", "running", "hosted")}
    match journal.read(opened.session, ev.SessionStarted) if whose and opened.goal else []:
        case [(_, ev.SessionStarted(todo=todo))]:
            whose["todo"] = todo
    return shown(gate.fields | {"opened": journal.read(gate.id)[0].at, "work": whose or None}, opened.root)


def _last_written(journal: Journal, stream: Stream) -> float:
    if stream.kind is Kind.GOAL:
        return journal.updated()[stream]
    return last.at if (last := journal.last(stream.id, ev.RunStarted, ev.RunEnded)) else 0


def _of_goal(journal: Journal, stream: Stream, *, kept: bool, whole: bool) -> Fields:
    ledger = Ledger(journal, stream)
    goal, status = ledger.goal, goal_status.of(ledger, most_todos=MOST_TODOS * whole)
    outcome, reason = status["outcome"], status["reason"]
    if kept and not goal.cancelled and outcome in (Outcome.ERROR, Outcome.CANCELLED):  # an earlier runner's
        outcome, reason = None, "Starting."
    if outcome is Outcome.WAITING and goal.delayed and not goal.paused and goal.delays >= _LONG_OUTAGE:
        outcome = Outcome.ERROR if status["until"] == goal.delayed.until else outcome
    if not (outcome or kept or status["running"]):
        reason = "Nothing is running it." if goal.began else "It has not been started."
    todos = [{**it, "task": one_line(it["task"], 300), "tried": len(it["tried"])} for it in status["todos"]]
    more = {"text": goal.terms.text, "spent": goal_views.spent(status), "planner": goal.planner.sessions[-1:]}
    return {
        **{key: status[key] for key in ("title", "running", "gates", "counts", "steps", "tokens")},
        "kind": "goal",
        "resumable": hosting.is_on_workers(goal) or os.path.isdir(stream.root),
        "outcome": outcome,
        "reason": reason,
        "paused": bool(goal.paused and not goal.cancelled),
        "died": not outcome and any(it.lease for it in goal.items),
        "cost_usd": status["usage"]["cost_usd"],
        "unapplied": not status["applied"] and status["commit"] != status["start"],
        **({"goal": status | more | {"todos": todos}} if whole else {}),
    }


def _of_session(journal: Journal, stream: Stream, *, kept: bool, whole: bool) -> Fields:
    running = journal.is_held(stream.id)
    entries = journal.read(stream.id, *() if whole else (ev.SessionStarted, ev.Scripted, ev.Gated))
    events = [it.event for it in entries]
    started, script = events[0], next((it.script for it in reversed(events) if isinstance(it, ev.Scripted)), None)
    assert isinstance(started, ev.SessionStarted)
    gates = still_open(journal, dict.fromkeys(it.gate for it in events if isinstance(it, ev.Gated)))
    session = Session(stream, entries) if whole else None
    last = session.ended if session else (it := journal.last(stream.id, ev.RunStarted, ev.RunEnded)) and it.event
    ended = last if isinstance(last, ev.RunEnded) else None
    # A todo's session may be held on another machine alone.
    running |= not ended and (journal.is_held(stream.id) or bool(started.goal and journal.present(started.goal)))
    # Between two turns of its host, the last one's outcome is not the last word.
    outcome = ended.outcome if ended and not (kept and not gates) else None
    reason = (
        ended
        and outcome
        and summary.meaning(outcome, ended.reason, checked=bool(session and session.proof and session.proof.runs))
    )
    if outcome is Outcome.WAITING and ended and not (ended.reason or gates):
        reason = "It has its answer, and can be resumed."
    fields: Fields = {
        "kind": script.kind if script else stream.kind,
        "title": one_line(started.task, 200),
        "outcome": outcome,
        "reason": run_status.reworded(reason, stream.id) if script and reason else reason,
        "running": running,
        "paused": bool(outcome is Outcome.WAITING and ended and ended.reason),
        "died": not (ended or journal.last(stream.id, ev.RunStarted, ev.Forked) == journal.last(stream.id, ev.Forked)),
        "gates": [gate.fields for gate in gates],
        "part_of": started.parent or started.goal,
        "resumable": os.path.isdir(stream.root) and not (started.parent or started.goal),
    }
    if not session:
        return fields
    fields |= {"steps": session.all_steps, "tokens": session.tokens, "cost_usd": session.usage.cost_usd}
    result = dataclasses.asdict(result_of(session, ended, gates)) if ended and outcome else None
    agents = [it.fields for it in Tree.read(journal, stream.id).top.children] if session.roster.members else []
    fields |= {"model": session.settings.model, "todo": started.todo, "result": result, "agents": _short(agents)}
    if script:
        fields["workflow"] = run_status.of(journal, stream)
    if script and script.kind == history.KIND:
        tried = history.History.read(journal, stream.id)
        fields["optimizer"] = optimize_views.fields(tried) | {"maximize": tried.terms.maximize}
        fields["optimizer"]["gain"] = optimize_views.gain(tried) if tried.kept[1:] else None
    return fields


def _short(agents: list[Fields]) -> list[Fields]:
    """Each has a page of its own for the rest."""
    return [
        it | {key: it[key] and one_line(it[key], 300) for key in ("task", "report")} | {"agents": _short(it["agents"])}
        for it in agents
    ]
