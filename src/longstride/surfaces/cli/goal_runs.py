"""Running a goal from the command line: what is shown, what is asked first, and leaving it to itself."""

import asyncio
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from longstride.agent.result import EXIT_CODES
from longstride.errors import StrideError, UsageError
from longstride.goals import control, detaching, flags, runner, status
from longstride.goals.ledger import Ledger
from longstride.goals.rules import Next
from longstride.goals.site import Watcher
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Outcome
from longstride.policy import config, hosts
from longstride.policy.gates import Gate
from longstride.surfaces import goal_views
from longstride.surfaces.cli import workers
from longstride.surfaces.cli.lines import line_of
from longstride.surfaces.cli.output import emit, say
from longstride.surfaces.cli.progress import Progress
from longstride.text import some


class GoalProgress(Watcher):
    """One line for each turn of a todo's fate. What its agent is doing goes by in the status line."""

    def __init__(self, *, watching: bool = False) -> None:
        self._progress, self._watching = Progress(), watching

    def happened(self, event: ge.GoalEvent) -> None:
        if (not isinstance(event, ge.Ended) or self._watching) and (line := goal_views.event_line(event)):
            self._progress.print(*line)

    def notice(self, text: str) -> None:
        self._progress.notice(text)

    def busy(self, text: str) -> None:
        self._progress.busy(text)

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        return await self._progress.ask(gate)

    def ended(self, result: dict[str, Any]) -> None:
        self._progress.rest()
        self._progress.print()
        with suppress(OSError):
            for line in goal_views.status_lines(result):
                say(*line)

    def rest(self) -> None:
        self._progress.rest()


class GoalLines(GoalProgress):
    """A goal's run as JSON lines. These are public, and so are kept apart from the journal's own format."""

    def __init__(self, goal: str | None) -> None:
        """With no `goal`, nothing is printed."""
        self._first, self._silent = [{"type": "goal", "goal": goal}], goal is None

    def happened(self, event: ge.GoalEvent) -> None:
        if line := goal_views.event_fields(event):
            self._write(line)

    def step(self, todo: str, session: str, event: ev.Event) -> None:
        if line := line_of(event):
            self._write(line | {"todo": todo, "session": session})

    def notice(self, text: str) -> None:
        self._write({"type": "notice", "text": text})

    def busy(self, text: str) -> None:
        self._write()

    async def ask(self, gate: Gate) -> None:
        return None

    def ended(self, result: dict[str, Any]) -> None:
        self._write({"type": "result", **result})

    def rest(self) -> None:
        pass

    def _write(self, *lines: dict[str, Any]) -> None:
        if self._silent:
            return
        lines, self._first = (*self._first, *lines), []
        with suppress(OSError):  # a reader that has gone is no reason to stop the work
            for line in lines:
                emit(line)


async def plan(ledger: Ledger, *, as_json: bool) -> int:
    view = GoalLines(None) if as_json else GoalProgress()
    async with runner.opened(ledger, view) as its:
        await its.prepare(trial=False)
        stop = await its.run(plan_only=True)
    view.rest()
    if not ledger.goal.unplanned and not ledger.goal.blocked:
        return 0
    if not as_json:
        view.ended(status.of(ledger))
    return EXIT_CODES[stop.outcome or Outcome.FAILED]


async def run(ledger: Ledger, given: dict[str, Any], *, as_json: bool, watch: bool, detach: bool, trial: bool) -> int:
    goal = ledger.goal
    view = GoalLines(goal.id) if as_json else GoalProgress(watching=watch)
    stop: Next | None = None
    try:
        if (sending := workers.taken_from(given)) or goal.options.cluster:
            from longstride.cluster import terms

            given |= {"cluster": terms.for_a_goal(ledger, sending, watch=watch or detach, trial=trial)}
        if not (as_json or goal.tried or goal.worked) and sys.stdin.isatty() and sys.stderr.isatty():
            given = _asked_first(ledger, given) | given
        await flags.configure(ledger, given)
        if away := goal.options.on_workers:
            from longstride.cluster import launching

            stop = await launching.run(ledger, view, detach=detach)
        else:
            async with runner.opened(ledger, view) as its:
                await its.prepare(trial=trial)
                control.resume(ledger)
                stop = None if detach else await its.run(watch=watch)
    except asyncio.CancelledError:
        view.ended(_result(ledger, Outcome.CANCELLED, "The runner was interrupted. `stride goal run` goes on."))
        raise
    except UsageError:
        raise
    except (StrideError, OSError) as error:
        stop = runner.stopped_by(error)
    finally:
        view.rest()
    if stop:
        result = _result(ledger, stop.outcome, stop.why)
    else:
        pid = None if away else await detaching.detach(ledger)
        told = "It goes on in the background. `stride goal watch` follows it, and `stride goal pause` stops it."
        result = {"pid": pid} | _result(ledger, None, told)
    view.ended(result)
    return int(result["exit_code"])


def _result(ledger: Ledger, outcome: Outcome | None, reason: str) -> dict[str, Any]:
    strict = outcome is Outcome.UNVERIFIED and (
        ledger.goal.options.settings.get("require_verified")
        or config.extensions(ledger.journal, Path(ledger.goal.created.root), os.environ).require_verified
    )
    code = 1 if strict else EXIT_CODES[outcome] if outcome else 0
    return status.of(ledger) | {"outcome": outcome, "reason": reason, "exit_code": code}


def _asked_first(ledger: Ledger, given: dict[str, Any]) -> dict[str, Any]:
    """The questions that would otherwise come in the night."""
    goal, root, answers = ledger.goal, ledger.place.root, dict[str, Any]()
    configured = config.extensions(ledger.journal, root, os.environ)
    options, budget = flags.laid_over(configured, goal.options, goal.budget, given)
    settings = flags.settings_under(configured, options, budget)
    registries = [] if settings.allow_hosts or settings.agent_command else hosts.registries(root, os.environ)
    if registries and click.confirm(f"May the agents download packages ({some(registries, 3)})?", err=True):
        answers["allow_hosts"] = (hosts.REGISTRIES,)
    whole = budget.max_steps or budget.max_tokens or budget.max_cost or budget.max_time
    return answers if whole or budget.daily_cost or budget.daily_tokens else answers | _asked_ceiling()


def _asked_ceiling() -> dict[str, str]:
    patterns = {"max_cost": r"\$([\d.]+)", "max_steps": r"(\d+)steps?", "max_time": r"((?:[\d.]+[dhm])+)"}
    while True:
        question = "A ceiling for the whole goal, like $20, 8h or 500 steps; or none"
        text = click.prompt(question, default="1000 steps", err=True).lower().replace(" ", "").replace(",", "")
        if text == "none":
            return {}
        for key, pattern in patterns.items():
            if found := re.fullmatch(pattern, text):
                return {key: found[1]}
