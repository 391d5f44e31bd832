"""A run as JSON lines. These are public, and so are kept apart from the journal's own format."""

import dataclasses
from contextlib import suppress
from typing import Any

from longstride.agent.result import Result
from longstride.journal import events as ev
from longstride.surfaces.agent_tree import Follower, Node, Tree, state_of
from longstride.surfaces.cli.output import emit


class Lines(Follower):
    def __init__(self) -> None:
        self._early: list[dict[str, Any]] | None = []

    def opened(self, session: str) -> None:
        super().opened(session)
        early, self._early = self._early or [], None
        for line in [self.first_line(session), *early]:
            self._write(line)

    def notice(self, text: str) -> None:
        self._write({"type": "notice", "text": text})

    def happened(self, node: Node, event: ev.Event) -> None:
        if line := line_in(self.tree, node, event):
            self._write(line)

    def ended(self, result: Result) -> None:
        self._write(self.last_line(result))

    def first_line(self, session: str) -> dict[str, Any]:
        return {"type": "session", "session": session}

    def last_line(self, result: Result) -> dict[str, Any]:
        return {"type": "result", **dataclasses.asdict(result)}

    def _write(self, line: dict[str, Any]) -> None:
        if self._early is not None:
            self._early.append(line)
            return
        with suppress(OSError):  # a reader that has gone is no reason to stop the work
            emit(line)


def line_in(tree: Tree, node: Node, event: ev.Event) -> dict[str, Any] | None:
    """Of an event in the session of `node`, which `tree` has seen."""
    if isinstance(event, ev.Delegated | ev.Reported):
        agent = tree.nodes[event.agent]
        about = {"type": "agent", "agent": agent.name, "session": agent.session, "role": agent.role}
        if isinstance(event, ev.Delegated):
            return about | {"state": "asked", "task": agent.task, "phase": event.brief.phase or None}
        told = {"state": state_of(event), "outcome": event.outcome, "report": event.text, "changed": event.changed}
        return about | told | {"steps": agent.steps, "tokens": agent.tokens}
    if not (line := line_of(event)):
        return None
    if isinstance(event, ev.EffectEnded) and event.call in node.programs:
        line["program"] = node.programs[event.call]
    return line | {"agent": node.name, "session": node.session} if node.parent else line


def line_of(event: ev.Event) -> dict[str, Any] | None:
    match event:
        case ev.Called(call, program):
            return {"type": "call", "id": call.id, "tool": call.name, "arguments": call.arguments, "program": program}
        case ev.Phased(name):
            return {"type": "phase", "name": name}
        case ev.Replied(reply):
            calls = [{"id": call.id, "tool": call.name, "arguments": call.arguments} for call in reply.calls]
            return {"type": "reply", "text": reply.text, "calls": calls}
        case ev.EffectEnded(call, observation):
            return {"type": "effect", "id": call, "status": observation.status, "summary": observation.summary}
        case ev.CheckRan(run):
            return {"type": "check", "command": run.command, "on": run.variant, "passed": run.passed}
        case ev.UserSaid(text, sender=sender):
            return {"type": "message", "from": "parent" if sender else "user", "text": text}
        case ev.RuntimeSaid(text):
            return {"type": "message", "from": "runtime", "text": text}
        case ev.Pruned(tokens=tokens):
            return {"type": "context", "action": "pruned", "tokens": tokens}
        case ev.Compacted(note=note, tokens=tokens) if note:
            return {"type": "context", "action": "summarised", "tokens": tokens}
    return None
