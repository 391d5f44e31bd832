"""The blocks for programs and agents."""

from collections import Counter
from collections.abc import Callable

from textual.strip import Strip

from longstride.journal.records import Call, Status
from longstride.surfaces.agent_tree import MARKS, Node, State, state_of
from longstride.surfaces.transcript import code_of, headline
from longstride.surfaces.tui import paint
from longstride.surfaces.tui.blocks import INSIDE, Block, Effect, handle, preview
from longstride.surfaces.tui.paint import ACCENT, Piece, beside, fitted, row, verbatim
from longstride.text import count, one_line

_SHORT = 6
_MOST_AGENTS = 8
_FIRST = (State.WAITING, State.WORKING, State.FAILED)


class Program(Effect):
    """Closed, it has the start of its code and of what it printed."""

    inner: Call | None = None
    """The call in hand."""
    calls = 0

    def draw(self, width: int, opened: bool) -> list[Strip]:
        seen, code = self.observation, code_of(self.call)
        doing = f"call {self.calls:,}: {headline(self.inner, 200)}" if self.inner else ""
        told = one_line(seen.summary if seen else doing, 400) + ", changed files" * bool(self.patch)
        head = row("  ", self.mark, (" program", "bold"), (f"  {told}".rstrip(), "dim"))
        failure = seen.summary if seen and seen.status is not Status.OK else ""
        printed = "\n".join(filter(None, (failure, seen.body, seen.rest))) if seen else ""
        below = _some_of(width - 4, code, "dim", opened)
        below += beside(("→ ", "dim"), _some_of(width - 6, printed, "", opened)) if printed else []
        below += paint.diff(width - 4, self.patch()) if self.patch and opened else []
        return [Strip.join([fitted(head, width - 2), row(handle(self, opened))]), *beside(INSIDE, below, INSIDE)]


class Delegation(Block):
    """One task of an agent, with the agents below it. It opens to the task and the report."""

    group, opens = "calls", True

    def __init__(self, node: Node, number: int) -> None:
        self.node, self._number = node, number

    def draw(self, width: int, opened: bool) -> list[Strip]:
        node, task = self.node, self.node.tasks[self._number - 1]
        report = node.reports[self._number - 1] if len(node.reports) >= self._number else None
        latest = self._number == len(node.tasks)
        state = state_of(report) if report else node.state
        first, *more = agent_rows(width - 4, node, state=state, task="" if task.script else task.task, alone=not latest)
        rows = [Strip.join([row("  "), first, row(handle(self, opened))]), *beside("  ", more)]
        if opened:
            asked = task.script.text.strip() if task.script else task.task
            below = verbatim(width - 4, f"session {node.session}\n{asked}", "dim")
            return rows + beside(INSIDE, below + (verbatim(width - 4, report.text) if report else []), INSIDE)
        why = report.text if report and state is State.FAILED else ""
        return rows + [fitted(row(INSIDE, (one_line(why, 400), "dim")), width)] * bool(why)


class Altered(Block):
    """What an agent did to the user's files."""

    group, opens = "calls", True
    recent = False

    def __init__(self, what: str, patch: Callable[[], str]) -> None:
        self._what, self._patch = what, patch

    def draw(self, width: int, opened: bool) -> list[Strip]:
        head = row("  ", ("± ", ACCENT), self._what, handle(self, opened))
        if opened:
            return [head, *beside(INSIDE, paint.diff(width - 4, self._patch()), INSIDE)]
        return (
            [head, *beside("    ", preview(paint.diff(width - 4, self._patch(), brief=True, names=True)))]
            if self.recent
            else [head]
        )


def agent_rows(
    width: int, node: Node, *, state: State | None = None, task: str = "", alone: bool = False
) -> list[Strip]:
    state = state or node.state
    facts = row((f"  {state}" + f" · {node.spent}" * bool(node.steps and not alone), "dim"))
    name: list[Piece] = [MARKS[state], (f" {node.name}", "bold"), (f" {node.role}  ", ACCENT)]
    head = fitted(row(*name, one_line(task, 400) or node.gist), max(width - facts.cell_length, 16))
    rows = [fitted(Strip.join([head, facts]), width)]
    if alone:
        return rows
    busy = node.doing and not any(it.open for it in node.children[-_MOST_AGENTS:])
    return rows + beside(
        "  ", [fitted(row((f"└ {node.doing}", "dim")), width - 2)] * bool(busy) + below(width - 2, node)
    )


def below(width: int, node: Node) -> list[Strip]:
    """Of many, those that need a look."""
    shown = node.children
    if len(shown) <= _MOST_AGENTS:
        return [it for child in shown for it in agent_rows(width, child)]
    states = {child: child.state for child in shown}
    shown = [child for wanted in _FIRST for child, state in states.items() if state is wanted][: _MOST_AGENTS // 2]
    tally = ", ".join(f"{number:,} {state}" for state, number in Counter(states.values()).items())
    rows = [it for child in shown for it in agent_rows(width, child)]
    return [*rows, fitted(row((f"{count(len(states), 'agent')}: {tally}", "dim")), width)]


def in_the_background(width: int, top: Node, most: int) -> list[Strip]:
    """Above the editor, since their blocks scroll away while they work."""
    nodes = [it for it in top.children if it.open and it.tasks[-1].brief.background]
    rows = [
        fitted(row("  ", MARKS[it.state], f" {it.name} {it.role}", (f"  {it.doing or it.state}", "dim")), width)
        for it in nodes[:most]
    ]
    return rows + [row((f"  and {len(nodes) - most} more: /agents", "dim"))] * (len(nodes) > most)


def _some_of(width: int, text: str, style: str, opened: bool) -> list[Strip]:
    if opened:
        return verbatim(width, text, style)
    lines = text.split("\n")
    shown = lines if len(lines) <= _SHORT + 1 else lines[:_SHORT]
    more = [row((f"… {len(lines) - len(shown):,} more lines", "dim"))] * (len(lines) > len(shown))
    return [fitted(row((line[: width * 2], style)), width) for line in shown] + more
