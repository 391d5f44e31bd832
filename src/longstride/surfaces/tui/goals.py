"""`/goal`. A goal runs in a process of its own, so the app stays free, and may be closed."""

import asyncio
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from longstride.errors import UsageError
from longstride.goals import control, detaching, files, flags, runner, status
from longstride.goals.ledger import Ledger
from longstride.goals.site import Watcher
from longstride.journal import goal_events as ge
from longstride.journal.store import Conflict
from longstride.policy.gates import answer_gate
from longstride.settings import Mode
from longstride.surfaces import goal_views
from longstride.surfaces.goal_views import Line
from longstride.surfaces.transcript import masked
from longstride.surfaces.tui import approvals, paint
from longstride.surfaces.tui.blocks import Drawn, Note
from longstride.surfaces.tui.menu import Option, Question
from longstride.text import count, one_line, some

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk

_AS_A_COMMAND = re.compile(r"`stride (goal (?:run|diff|apply|steer))`")
_POLL = 0.5


class _InTheApp(Watcher):
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk

    def notice(self, text: str) -> None:
        self._desk.note_once(text)

    def busy(self, text: str) -> None:
        self._desk.busy(text)


async def command(desk: "Desk", arguments: str) -> None:
    word, _, rest = arguments.partition(" ")
    action = word.lower() if not rest or word.lower() == "steer" else "new"
    if action not in ("", "status", "run", "pause", "cancel", "steer", "diff", "apply"):
        desk.must_be_idle("That")
        return desk.begin(_new(desk, arguments), "planning")
    ledger = Ledger.find(desk.journal, None, desk.cwd)
    if action == "run":
        return _begin_running(desk, ledger)
    if action in ("pause", "cancel"):
        control.pause(ledger, cancel=action == "cancel")
        return desk.note(f"{'Cancelled' if action == 'cancel' else 'Paused'}. /goal run goes on.")
    if action == "steer" and control.steer(ledger, rest):
        return desk.note("The goal's agents read that before their next step.")
    if action == "diff":
        patch = masked(ledger.goal.stream, control.patch(ledger, binary=False))
        return desk.add(Drawn(lambda width: paint.diff(width, patch)) if patch else Note("Nothing has landed yet."))
    if action == "apply":
        changed = control.apply(ledger)
        return desk.note(f"Applied {count(len(changed), 'file')}{': ' * bool(changed)}{some(changed)}.")
    return await _look(desk, ledger)


def _begin_running(desk: "Desk", ledger: Ledger) -> None:
    """As the app's one piece of work, so that Escape stops it."""
    desk.must_be_idle("That")
    desk.begin(_start(desk, ledger), "trying the goal's checks")


async def _new(desk: "Desk", text: str) -> None:
    """With the session's model, mode, grants and checks."""
    settings, place = desk.sitting.settings, desk.sitting.place
    if settings.mode is Mode.READ_ONLY:
        raise UsageError("A goal's agents must change files, and this session is read-only. /mode changes that.")
    control.vet(place, draft := files.with_terms(files.Draft(ge.Terms(checks=settings.checks)), {}, text))
    options, draft = await flags.first(desk.journal, place, draft, desk.inherited())
    ledger = control.create(desk.journal, place, draft, options)
    async with runner.opened(ledger, _InTheApp(desk)) as its:
        await its.prepare(trial=False)
        await its.run(plan_only=True)
    desk.afterwards(_look(desk, ledger) if ledger.goal.unplanned else _offer(desk, ledger))


async def _offer(desk: "Desk", ledger: Ledger) -> None:
    _show(desk, goal_views.plan_lines(ledger.goal))
    while True:
        options = [
            Option("run", "Start it", "it goes on when you leave"),
            Option("edit", "Edit the plan"),
            Option("", "Not now"),
        ]
        picked = await desk.app.ask(Question("Go on with this plan?", options))
        if picked != "edit":
            break
        seen, text = files.todos_of(ledger.goal), files.written(ledger.goal)
        while text := await approvals.edited(desk, text):
            try:
                control.edit(ledger, files.parse(text, ledger.goal.todos), seen=seen)
                _show(desk, goal_views.plan_lines(ledger.goal))
                break
            except (ValueError, UsageError) as error:
                desk.note(str(error), "red")
    _begin_running(desk, ledger) if picked else desk.note("/goal run starts it.")


async def _start(desk: "Desk", ledger: Ledger) -> None:
    await flags.configure(ledger, {})
    async with runner.opened(ledger, _InTheApp(desk)) as its:
        await its.prepare(trial=True)
    control.resume(ledger)
    if not ledger.world().alive:
        await detaching.detach(ledger)
    desk.note("The goal runs in the background. /goal shows how it stands; /goal steer TEXT, pause or cancel.")
    desk.spawn(_follow(desk, ledger))


async def _look(desk: "Desk", ledger: Ledger) -> None:
    _show(desk, goal_views.status_lines(now := status.of(ledger)))
    if now["running"]:
        desk.spawn(_follow(desk, ledger))
    for gate in ledger.open_gates() if not desk.work else ():
        desk.add(Note(gate.opened.question, "yellow"))
        if detail := gate.opened.detail:
            _show(desk, [[(line, {"+": "green", "-": "red"}.get(line[:1], ""))] for line in detail.splitlines()[:2000]])
        if not (answer := await approvals.answer(desk, gate, may_be_left=True)):
            return
        with suppress(Conflict):
            answer_gate(desk.journal, gate, answer)
        desk.note("Answered." + " /goal run goes on." * (not now["running"]))


async def _follow(desk: "Desk", ledger: Ledger) -> None:
    """Tells of what lands and fails, and calls the user when the goal needs them."""

    def hear(event: ge.GoalEvent) -> None:
        if isinstance(event, ge.Claimed | ge.Rebased) or not (line := goal_views.event_line(event)):
            return
        _show(desk, [[("goal  ", "cyan"), *line]])
        if isinstance(event, ge.Ended) or (isinstance(event, ge.Released) and event.gates):
            desk.app.call_user(one_line("".join(text for text, _ in line), 200), urgent=True)

    if (id := ledger.goal.id) in desk.followed_goals:
        return
    desk.followed_goals.add(id)
    ledger.listener = hear
    try:
        while ledger.world().alive:
            ledger.refresh()
            await asyncio.sleep(_POLL)
        ledger.refresh()
    finally:
        desk.followed_goals.discard(id)


def _show(desk: "Desk", lines: list[Line]) -> None:
    worded = [[(_AS_A_COMMAND.sub(r"/\1", text), style) for text, style in line] for line in lines]
    desk.add(Drawn(lambda width: [row for line in worded for row in paint.prose(width, *line) or [paint.BLANK]]))
