"""`/agents` and `/workflow`."""

import shlex
from typing import TYPE_CHECKING

from textual.strip import Strip

from longstride.agent.result import Result
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.policy.gates import Gate
from longstride.surfaces import agent_tree, summary
from longstride.surfaces.agent_tree import Follower, Node
from longstride.surfaces.cli import script_runs
from longstride.surfaces.transcript import masked, transcript
from longstride.surfaces.tui import approvals, bars, paint, team
from longstride.surfaces.tui.blocks import Drawn, Note, Verdict
from longstride.surfaces.tui.menu import Option, Question
from longstride.text import one_line
from longstride.workflows import library, runs
from longstride.workflows.status import Status

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk


async def agents(desk: "Desk", arguments: str) -> None:
    tree, words = desk.story.tree, arguments.lower().split()
    if not tree.top.children:
        return desk.note("This session has started no agent.")
    if not words:
        options = [
            Option(
                it.name, f"{'  ' * it.depth}{it.name} {it.role}  {one_line(it.gist, 30)}", f"{it.state} · {it.spent}"
            )
            for it in tree.top.below()
        ]
        if not (name := await desk.app.ask(Question("Which agent?", options, narrows=True))):
            return None
        action: str | None = "show"
        if tree.find(name).open:
            options = [Option("show", "Show its transcript"), Option("cancel", "Cancel it", "for good")]
            action = await desk.app.ask(Question(f"Agent {name}", options, narrows=True))
        words = [action, name] if action else []
    match words:
        case ["cancel", name]:
            agent_tree.cancel(desk.journal, desk.sitting.session.stream, node := tree.find(name))
            desk.story.moved(node)
            desk.note(f"Cancelled {node.name}. What it had done to your own files stays.")
        case ["show", name] | [name] if name != "cancel":
            await _show(desk, tree.find(name))
        case [_, *_]:
            raise UsageError("It is /agents, /agents NAME or /agents cancel NAME.")
    return None


async def _show(desk: "Desk", node: Node) -> None:
    text = await desk.in_thread(
        lambda journal, stream: masked(
            stream,
            transcript(
                journal, stream._replace(id=node.session), journal.read(node.session), markdown=False, full=False
            ),
        )
    )
    desk.add(block := Drawn(lambda width: paint.verbatim(width, f"Agent {node.name}: {text}")))
    desk.app.feed.reveal(block)


async def workflow(desk: "Desk", arguments: str) -> None:
    """It is a run of its own, with this session's model and mode."""
    place, home = desk.sitting.place, desk.journal.home
    try:
        name, *words = shlex.split(arguments) or [""]
    except ValueError as error:
        raise UsageError(f'{error}. Put a value that has spaces or quotes in "double quotes".') from error
    if not name:
        known: dict[str, list[paint.Piece]] = {
            it.name: [it.about.partition("\n")[0]] for it in library.saved(place, home).values()
        }
        desk.add(Drawn(lambda width: bars.table(width, known, paint.ACCENT)))
        return desk.note('/workflow NAME key="value" runs one, and /workflow resume goes on with the latest run.')
    given = desk.inherited("no_check")
    run = words.pop(0) if name == "resume" and words and "=" not in words[0] else None
    args, view = script_runs.args_of(words), _InTheApp(desk)
    if name == "resume":
        await runs.resume(run, args, given, cwd=desk.cwd, observer=view)
    else:
        await runs.start(library.load(name, args, place, home), given, cwd=desk.cwd, observer=view)
    return None


class _InTheApp(Follower):
    def __init__(self, desk: "Desk") -> None:
        self._desk, self._block = desk, Drawn(self._draw)

    def opened(self, session: str) -> None:
        super().opened(session)
        self._status = Status.read(self._desk.journal, session)
        self._desk.add(self._block)

    def happened(self, node: Node, event: ev.Event) -> None:
        if not node.parent:
            self._status.apply(event)
        self._block.changed()

    def notice(self, text: str) -> None:
        self._desk.note(self._worded(text))

    def busy(self, text: str) -> None:
        self._desk.busy(text)

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        self._desk.app.call_user(one_line(gate.opened.question, 200), urgent=True)
        self.tree.waits(gate.opened.agent)
        self._block.changed()
        self._desk.story.asked(gate.id, self.tree.asker(gate.opened.agent))
        return await approvals.answer(self._desk, gate, modes=False)

    def ended(self, result: Result) -> None:
        fields, desk = self._status.fields, self._desk
        if (value := fields["value"]) is not None:
            text = "\n".join(script_runs.outline(value))
            desk.add(Drawn(lambda width: paint.prose(width, text)))
        if failed := script_runs.failed_lines(fields, script_runs.MOST_FAILED):
            desk.add(Note(self._worded("\n".join(it if isinstance(it, str) else it[0] for it in failed)), "yellow"))
        first, *more = summary.lines(result)
        more += [f"`stride undo {result.session}` takes its changes back"] * bool(result.changed)
        desk.add(Verdict(result.outcome, self._worded(first.partition(": ")[2]), None, [], "\n".join(more)))
        desk.app.call_user(first, urgent=False)

    def _draw(self, width: int) -> list[Strip]:
        head = paint.row((f"workflow {self._status.script.name}", "bold"), (f"  run {self._status.run}", "dim"))
        lines = script_runs.phase_lines(self._status.fields["phases"], script_runs.MOST_PHASES)
        return [head, *(paint.fitted(paint.row(it), width) for it in lines), *team.below(width, self.tree.top)]

    def _worded(self, advice: str) -> str:
        run = self.tree.top.session
        advice = advice.replace("`stride resume`", f"`/workflow resume {run}`").replace("--arg ", "")
        return advice.replace(f"`stride workflow resume {run}`", f"`/workflow resume {run}`")
