"""A session's events, as an editor's updates. A live session and a loaded one go through the same fold."""

import base64
import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from acp import schema as acp

from longstride.agent.catalogue import place_of
from longstride.agent.result import result_of
from longstride.agent.session import Reason, Session
from longstride.errors import StrideError
from longstride.journal import events as ev
from longstride.journal.records import Image, Observation, Outcome, Proof, Status, Variant, Verdict
from longstride.journal.store import Entry, Journal, Stream, new_id
from longstride.policy.gates import still_open
from longstride.policy.secrets import Secrets
from longstride.surfaces import summary
from longstride.surfaces.acp import calls
from longstride.surfaces.transcript import aside, headline, secrets_of
from longstride.text import code, count, fenced, inert, one_line, valid
from longstride.tools.checklist import Item
from longstride.workspace.snapshots import Snapshots

Update = Any
"""One of the protocol's, or a function that blocks while it makes one."""

_PROOFS = {
    Verdict.PROVEN: "Proof: every check passed",
    Verdict.UNPROVEN: "Proof: nothing got worse, but no check shows that the task is done",
    Verdict.FAILING: "Proof failed",
    Verdict.ALTERED: "Proof failed: the checks pass only with changed tests",
    Verdict.CANNOT_RUN: "Proof failed: a check cannot start",
}
_STATES: dict[str, acp.PlanEntryStatus] = {"open": "pending", "current": "in_progress", "done": "completed"}


class Telling:
    def __init__(self, journal: Journal, stream: Stream, emit: Callable[[Update], None]) -> None:
        self.journal, self._stream, self._emit = journal, stream, emit
        self.open: dict[str, acp.ToolCallStart] = {}
        """The tool calls that the editor knows, and that have no result yet."""
        self._ids = (f"{prefix}-{number}" for prefix in [new_id()] for number in itertools.count(1))
        self._message, self._streamed = next(self._ids), ""
        self._given_up: set[str] = set()
        self._before: dict[str, str | None] = {}
        self._spans: dict[str, list[tuple[str, str]]] = {}
        self._programs: dict[str, str] = {}
        self._delegations: dict[str, str] = {}
        self._proving: str | None = None
        self._checklist: list[Item] = []
        self._changed = False

    def replay(self, entries: Sequence[Entry]) -> None:
        session = Session(self._stream)
        for entry in entries:
            session.apply(entry)
            if isinstance(event := entry.event, ev.SessionStarted | ev.UserSaid):
                self.user(event.task if isinstance(event, ev.SessionStarted) else event.text, event.images)
            self.event(event, session)
        if not session.ended:
            self.abandon("The session stopped here.")
            self.note("This session stopped before it had an outcome. /continue goes on.")

    def user(self, text: str, images: Sequence[Image]) -> None:
        blocks: list[Any] = [acp.TextContentBlock(text=text)]
        for image in images:
            with suppress(StrideError, OSError):
                data = base64.b64encode(self.journal.blobs.get(image.blob)).decode()
                blocks.append(acp.ImageContentBlock(data=data, mime_type=image.media_type))
        message = next(self._ids)
        for block in blocks:
            self._emit(acp.UserMessageChunk(content=block, message_id=message))

    def text(self, delta: str) -> None:
        self._streamed += delta
        self._emit(acp.AgentMessageChunk(content=acp.TextContentBlock(text=valid(delta)), message_id=self._message))

    def thought(self, delta: str) -> None:
        self._emit(acp.AgentThoughtChunk(content=acp.TextContentBlock(text=delta), message_id=f"{self._message}t"))

    def say(self, markdown: str) -> None:
        """The runtime's own message. Some editors run messages together, hence the empty lines."""
        content = acp.TextContentBlock(text=f"\n\n{valid(markdown)}\n\n")
        self._emit(acp.AgentMessageChunk(content=content, message_id=next(self._ids)))
        self._next_message()

    def note(self, text: str) -> None:
        self.say("> **Longstride:** " + "\n> ".join(map(_escaped, in_an_editor(inert(text)).splitlines())))

    def show(self, title: str, kind: acp.ToolKind, status: acp.ToolCallStatus, content: calls.Content) -> str:
        """Something of the runtime's own, as a tool call, which no model's words can pass for."""
        id = next(self._ids)
        start = acp.ToolCallStart(tool_call_id=id, title=calls.titled(title), kind=kind, status=status, content=content)
        if status in ("pending", "in_progress"):
            self.open[id] = start
        self._emit(start)
        return id

    def update(self, id: str, **fields: Any) -> None:
        if id in self.open:
            self._emit(acp.ToolCallProgress(tool_call_id=id, **fields))
            if fields.get("status") in ("completed", "failed"):
                del self.open[id]

    def checking(self, what: str) -> None:
        if self._proving in self.open:
            self.update(self._proving, title=calls.titled(f"Proof: {one_line(what, 200)}"))
        else:
            self._proving = self.show(f"Proof: {one_line(what, 200)}", "execute", "in_progress", [])

    def of_agent(self, agent: str, event: ev.Event) -> None:
        if isinstance(event, ev.Replied) and event.reply.calls:
            lines = "\n".join(map(headline, event.reply.calls[:10]))
            self.update(self._delegations.get(agent, ""), status="in_progress", content=calls.verbatim(lines))

    def abandon(self, why: str) -> None:
        self._given_up |= self.open.keys()
        for id in list(self.open):
            self.update(id, status="failed", content=calls.verbatim(why))

    def show_changes(self, title: str, session: Session, spans: Sequence[tuple[str, str]]) -> None:
        self._with_diffs(self.show(title, "edit", "in_progress", []), "completed", [], session, spans)

    def event(self, event: ev.Event, session: Session) -> None:
        """`session` has it already."""
        match event:
            case ev.Replied(reply):
                if reply.text.strip() and not self._streamed.strip():
                    self.text(reply.text)
                self._next_message()
                self._given_up.clear()
                self._show_pending(session)
            case ev.RunStarted():
                self._show_pending(session)
            case ev.Claimed(text):
                self.text(text)
                self._next_message()
            case ev.Called(call, program):
                self._programs[call.id] = program
            case ev.EffectStarted(id, tree):
                self._before[id] = tree
                self.update(id, status="in_progress")
            case ev.EffectEnded(id, observation, tree):
                self._ended(id, observation, tree, session)
            case ev.Delegated(agent, key=key):
                self._delegations[agent] = key
            case ev.Changed(before, after, agent, landed=landed) if before != after:
                who = session.roster.members[agent].name if agent else "A check"
                self.show_changes(
                    f"{who} {'landed its work' if landed else 'changed files'}", session, [(before, after)]
                )
                self._changed = True
            case ev.Proved(proof, True):
                self._proved(proof)
            case ev.RuntimeSaid(text, Reason.COMMAND):
                self.user(fenced(text), ())
            case ev.Undone(before, after):
                self.show_changes("Undo", session, [(before, after)])
            case ev.RunEnded():
                self._run_ended(event, session)
            case _ if (told := aside(event)) and (told.warns or isinstance(event, ev.Compacted)):
                self.note(told.line)

    def _next_message(self) -> None:
        self._message, self._streamed = next(self._ids), ""

    def _show_pending(self, session: Session) -> None:
        """Also those that were given up when their turn was interrupted, and that may now run after all."""
        for id, call in session.pending.items():
            if id not in self.open and calls.as_called(call)[0] != "checklist":
                self.open[id] = calls.started(call, Path(session.started.cwd))
                if id in self._given_up:
                    self.update(id, status="pending", content=[])
                else:
                    self._emit(self.open[id])

    def _ended(self, id: str, observation: Observation, tree: str | None, session: Session) -> None:
        if (before := self._before.pop(id, None)) and tree and before != tree:
            self._spans.setdefault(self._programs.get(id, id), []).append((before, tree))
            self._changed = True
        self._programs.pop(id, None)
        if session.checklist != self._checklist:
            self._checklist = session.checklist
            self._plan(self._checklist)
        status: acp.ToolCallStatus = "completed" if observation.status is Status.OK else "failed"
        text = "\n".join(filter(None, [observation.summary, observation.body]))
        if spans := self._spans.pop(id, None):
            self._with_diffs(id, status, calls.verbatim(text), session, spans)
        else:
            self.update(id, status=status, content=calls.verbatim(text))

    def _with_diffs(
        self,
        id: str,
        status: acp.ToolCallStatus,
        content: calls.Content,
        session: Session,
        spans: Sequence[tuple[str, str]],
    ) -> None:
        place, home, secrets = place_of(session.started), self.journal.home, self._secrets
        snapshots = Snapshots(place, home.project(place.project), home.state / "no-index")

        def made() -> acp.ToolCallProgress:
            secrets.refresh()
            diffs = calls.diffs(snapshots, spans, secrets.mask)
            paths = dict.fromkeys(it.path for it in diffs if isinstance(it, acp.FileEditToolCallContent))
            locations = [acp.ToolCallLocation(path=path) for path in paths] or None
            return acp.ToolCallProgress(tool_call_id=id, status=status, content=diffs + content, locations=locations)

        if self.open.pop(id, None):
            self._emit(made)

    def _plan(self, items: Sequence[Item]) -> None:
        entries = [acp.PlanEntry(content=it.text, priority="medium", status=_STATES[it.state]) for it in items]
        self._emit(acp.AgentPlanUpdate(entries=entries))

    def _proved(self, proof: Proof) -> None:
        if not (proof.runs or proof.problems or self._proving in self.open):
            return
        runs = [it for it in proof.runs if it.variant is not Variant.BASELINE]
        lines = [
            f"{'passed' if it.passed else 'FAILED'}: {one_line(it.command, 200)} ({summary.ran(it)})" for it in runs
        ]
        content = calls.verbatim("\n\n".join(["\n".join(lines), *proof.problems]))
        status: acp.ToolCallStatus = "completed" if proof.stands else "failed"
        if self._proving in self.open:
            self.update(self._proving, title=_PROOFS[proof.verdict], status=status, content=content)
        else:
            self.show(_PROOFS[proof.verdict], "execute", status, content)

    def _run_ended(self, ended: ev.RunEnded, session: Session) -> None:
        """The outcome is the last thing said, so that no claim of the model's can stand for it."""
        if ended.partial.strip() and not self._streamed:
            self.text(ended.partial)
        result = result_of(session, ended, [])
        gates = still_open(self.journal, session.gates.values())
        if ended.outcome is not Outcome.WAITING:
            self.abandon("It was interrupted.")
        if ended.outcome is Outcome.FAILED and self._checklist:
            self._plan([*self._checklist, Item("Not proved: the work has failed", "open")])
        if ended.jobs:
            self.note(f"{count(len(ended.jobs), 'job')} still running, until this session is closed.")
        only_talk = session.settings.plan or not (result.proof or ended.reason or self._changed)
        if ended.outcome is Outcome.CANCELLED:
            self.note("Interrupted. /continue goes on.")
        elif ended.outcome is Outcome.WAITING and not ended.reason:
            for gate in gates:
                how = "/continue asks again" if gate.choices else "Your next message answers it"
                self.say(f"{fenced(inert(gate.opened.question))}\n{how}; or use {code(f'stride answer {gate.id} …')}.")
            self.note("The work waits for your answer, and is not done." if gates else "The work waited for an answer.")
        elif ended.outcome is not Outcome.UNVERIFIED or not only_talk:
            meaning = summary.meaning(ended.outcome, ended.reason, checked=bool(result.checks))
            reason = in_an_editor(meaning) if ended.reason or "--" in meaning else None
            self.say(summary.markdown(replace(result, reason=reason)))
            self._changed = False

    @cached_property
    def _secrets(self) -> Secrets:
        return secrets_of(self._stream)


def in_an_editor(advice: str) -> str:
    """The runtime's advice names the command line's way of doing things."""
    return (
        advice.replace("`stride resume` goes on", "/continue goes on")
        .replace("--check can", "/check CMD can")
        .replace("with --model", "with /model")
    )


def _escaped(line: str) -> str:
    """No link, image or HTML; code stays as it is."""
    return re.sub(r"(?<!`)`[^`\\]+`(?!`)|[\\`\[<*_]", lambda it: it[0] if len(it[0]) > 1 else f"\\{it[0]}", line)
