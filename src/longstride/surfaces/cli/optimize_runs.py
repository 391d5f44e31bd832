"""An optimizer's run, for a person or as JSON lines."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from longstride.agent.result import Result
from longstride.agent.roster import Member
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.surfaces import optimize_views as views
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.output import emit, say
from longstride.surfaces.cli.script_runs import ScriptLines, ScriptProgress, show_gates, state_of
from longstride.surfaces.transcript import headline
from longstride.text import count
from longstride.workflows.optimizer.history import History, how_to_take
from longstride.workspace.place import Place


class OptimizeLines(ScriptLines):
    def event(self, event: ev.Event) -> None:
        super().event(event)
        if isinstance(event, ev.Tried):
            self._write({"type": "candidate", **views.fields_of(event.candidate)})

    def last_line(self, result: Result) -> dict[str, Any]:
        return super().last_line(result) | views.fields(_history(result.session))


class OptimizeProgress(ScriptProgress):
    def event(self, event: ev.Event) -> None:
        match event:
            case ev.Tried(candidate):
                for line in views.lines_of(candidate):
                    self.print(line)
            case ev.Delegated(agent, brief=brief):
                self.print((f"{brief.phase} · session {agent}", "dim"))
                self.busy("thinking")
            case ev.RunStarted() | ev.HostDecided():
                super().event(event)

    def of_agent(self, lineage: tuple[Member, ...], event: ev.Event) -> None:
        if isinstance(event, ev.Replied):
            self.busy(", ".join(map(headline, event.reply.calls)) or "checking")
        elif isinstance(event, ev.EffectEnded):
            self.busy("thinking")

    def live_lines(self) -> list[str]:
        return []

    def ended(self, result: Result) -> None:
        self.rest()
        history = _history(result.session)
        if history.rounds_done:
            self.print()
            with suppress(OSError):
                _draw(history, _place(result.session))
            self.print()
        self.conclude(result)
        if history.candidates and result.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED):
            self.print((f"`stride optimize --resume {result.session} --rounds N` tries N more.", "dim"))

    def worded(self, advice: str) -> str:
        return advice.replace("`stride resume", f"`stride optimize --resume {self.status.run}")


def show(status: dict[str, Any], *, as_json: bool) -> None:
    """`status` is the run's as any script's."""
    history = _history(run := status["run"])
    if as_json:
        return emit(status | views.fields(history))
    spent = f"  {history.rounds_done} of {count(history.terms.rounds, 'round')}, {count(status['tokens'], 'token')}"
    say((run, "cyan"), f"  {status['name']}  ", (state_of(status), "bold"), (spent, "dim"))
    if status["reason"]:
        say(status["reason"])
    _draw(history, _place(run))
    show_gates(status)
    if not status["running"] and history.rounds_done < history.terms.rounds:
        say(f"`stride optimize --resume {run}` goes on.")
    return None


def _draw(history: History, place: Place) -> None:
    for line in views.tree(history):
        say(line)
    if plot := views.plot(history):
        say("\n".join(["", *plot]))
    if len(history.kept) > 1:
        say("\n", (views.gain(history), "bold"), "\n", how_to_take(history, place))


def _history(run: str) -> History:
    with open_journal() as journal:
        return History.read(journal, run)


def _place(run: str) -> Place:
    """The workspace, from where the user is now."""
    with open_journal() as journal:
        [stream] = journal.streams(prefix=run)
    return Place(Path(stream.root), Path.cwd())
