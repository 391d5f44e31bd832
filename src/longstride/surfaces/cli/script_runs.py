"""A script's run, for a person or as JSON lines."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec import structs

from longstride.agent.observer import Observer
from longstride.agent.overseer import Overseer
from longstride.agent.result import Result
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Script, on_workers
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.lines import Lines
from longstride.surfaces.cli.output import Piece, say
from longstride.surfaces.cli.progress import Progress, gate_pieces, show_answer
from longstride.text import count, one_line, valid
from longstride.workflows import runs
from longstride.workflows.status import Status, reworded
from longstride.workspace.place import Place

MOST_PHASES = 12
MOST_FAILED = 10


class ScriptLines(Lines):
    status: Status

    def opened(self, session: str) -> None:
        self.status = _so_far(session)
        super().opened(session)

    def first_line(self, session: str) -> dict[str, Any]:
        return {"type": "run", "run": session}

    def event(self, event: ev.Event) -> None:
        self.status.apply(event)
        super().event(event)

    def last_line(self, result: Result) -> dict[str, Any]:
        return super().last_line(_reworded(result)) | self.status.fields


class ScriptProgress(Progress):
    status: Status

    def opened(self, session: str) -> None:
        self.status = _so_far(session)
        super().opened(session)

    def event(self, event: ev.Event) -> None:
        self.status.apply(event)
        super().event(event)
        if isinstance(event, ev.RunStarted | ev.Proved | ev.Phased):
            self.busy("")

    def title(self) -> str:
        return f"run {self.status.run} · {self.status.script.name}"

    def notice(self, text: str) -> None:
        self.print(text)

    def live_lines(self) -> list[str]:
        latest = list(islice(reversed(self.status.phases.values()), 6))
        return phase_lines([dataclasses.asdict(it) for it in reversed(latest)]) + super().live_lines()

    def ended(self, result: Result) -> None:
        self.rest()
        fields = self.status.fields
        if self.status.returned and fields["value"] is not None:
            if sys.stdout.isatty():
                self.print()
            with suppress(OSError):
                show_value(fields["value"])
        self.print()
        for line in [*phase_lines(fields["phases"], MOST_PHASES), *failed_lines(fields, MOST_FAILED)]:
            self.print(line)
        self.conclude(_reworded(result))
        if result.outcome in ("waiting", "cancelled") and result.reason:
            self.print(self.worded("`stride resume` goes on."))

    def worded(self, advice: str) -> str:
        return reworded(advice, self.status.run)


def view(as_json: bool, kind: str = "workflow") -> Observer:
    if kind == "optimize":
        from longstride.surfaces.cli import optimize_runs

        return optimize_runs.OptimizeLines() if as_json else optimize_runs.OptimizeProgress()
    return ScriptLines() if as_json else ScriptProgress()


def args_of(pairs: Iterable[str]) -> dict[str, str]:
    args = {}
    for pair in pairs:
        key, sign, value = valid(pair).partition("=")
        if not (key.strip() and sign):
            raise UsageError(f"An arg is KEY=VALUE, like base=main, and {one_line(pair, 60)!r} is not.")
        args[key.strip()] = value
    return args


def tally(phase: dict[str, Any]) -> str:
    others = [f"{phase[state]:,} {state}" for state in ("failed", "cancelled") if phase[state]]
    cost = [f"${phase['cost_usd']:.4f}"] if phase["cost_usd"] is not None else []
    done = f"{phase['finished']:,} of {count(phase['agents'], 'agent')} finished"
    return ", ".join([done, *others, count(phase["tokens"], "token"), *cost])


def phase_lines(phases: list[dict[str, Any]], most: int | None = None) -> list[str]:
    shown = [it for it in phases if it["agents"]]
    width = max((len(it["name"] or "") + 2 for it in shown[:most] if it["name"]), default=0)
    lines = [f"{it['name'] or '':<{width}}{tally(it)}" for it in shown[:most]]
    if more := len(shown) - len(lines):
        lines.append(f"… and {count(more, 'more phase')}")
    return lines


def failed_lines(fields: dict[str, Any], most: int | None = None) -> list[Piece]:
    if not (failed := fields["failed"]):
        return []
    lines: list[Piece] = [(f"{count(len(failed), 'item')} failed:", "red")]
    for it in failed[:most]:
        item = it["item"] if isinstance(it["item"], str) else json.dumps(it["item"], ensure_ascii=False)
        lines.append(f"  {one_line(item, 60)}: {one_line(it['error'], 300)}")
    more = f"`stride workflow status {fields['run']}` lists all. " if len(failed[:most]) < len(failed) else ""
    return [*lines, (f"  {more}`stride workflow resume {fields['run']}` tries again.", "dim")]


def state_of(fields: dict[str, Any]) -> str:
    return "running" if fields["running"] else fields["outcome"] or "not ended"


def show_gates(fields: dict[str, Any]) -> None:
    for gate in fields["gates"]:
        say("\n", *gate_pieces(gate, most_lines=40), f"\nAnswer with `stride answer {gate['id']} …`.")


def show_value(value: Any) -> None:
    """A text as it is. Anything else is JSON, except at a terminal."""
    if isinstance(value, str):
        show_answer(value)
    else:
        say("\n".join(outline(value)) if sys.stdout.isatty() else json.dumps(value, ensure_ascii=False, indent=2))


def outline(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, part in value.items():
            lines = list(outline(part))
            if len(lines) == 1 and not (part and isinstance(part, dict | list)):
                yield f"{key}: {lines[0]}"
            else:
                yield from (f"{key}:", *(f"  {line}" for line in lines))
    elif isinstance(value, list) and value:
        for part in value:
            yield from (f"{'  ' if number else '- '}{line}" for number, line in enumerate(outline(part)))
    else:
        yield from (value.splitlines() or [""]) if isinstance(value, str) else [json.dumps(value)]


def _so_far(run: str) -> Status:
    """A new run's first events are there already, and come again, which changes nothing."""
    with open_journal() as journal:
        return Status.read(journal, run)


def _reworded(result: Result) -> Result:
    return dataclasses.replace(result, reason=result.reason and reworded(result.reason, result.session))


def over(sending: Mapping[str, Any], given: Mapping[str, Any], cwd: str | None) -> runs.Over:
    """`sending` are the flags that choose workers. They hold for later resumes too."""

    def overseer(script: Script) -> Overseer:
        if not (sending or script.cluster):
            return runs.Scripted(script)
        from longstride.cluster import terms

        chosen = terms.chosen(script.cluster, sending, Place.find(cwd).root)
        if not (cluster := on_workers(chosen)):
            return runs.Scripted(structs.replace(script, cluster=chosen))
        from longstride.cluster.runs import Dispatcher

        named = {key: given[key] for key in ("model", "base_url", "sandbox") if key in given}
        cluster = structs.replace(cluster, settings=cluster.settings | named)
        return Dispatcher(structs.replace(script, cluster=cluster))

    return overseer
