"""A session as text to read or to share."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from longstride.agent.result import result_of
from longstride.agent.session import Session
from longstride.journal import events as ev
from longstride.journal.records import Call
from longstride.journal.store import Entry, Journal, Stream
from longstride.policy.gates import load_gate
from longstride.surfaces import summary
from longstride.text import clip, one_line, valid

_SHORT_RESULT = 1200


def headline(call: Call, width: int = 100) -> str:
    """The tool, and the argument that tells most."""
    subject = call.arguments
    with suppress(ValueError, AttributeError, RecursionError):
        arguments = json.loads(call.arguments)
        keys = ("command", "pattern", "glob", "path", "question", "action", "id")
        subject = " ".join(str(arguments.get(key)) for key in keys if arguments.get(key))
    return one_line(valid(f"{call.name} {subject}"), width)


def transcript(journal: Journal, stream: Stream, entries: Sequence[Entry], *, markdown: bool, full: bool) -> str:
    blocks = [f"# Session {stream.id}" if markdown else f"Session {stream.id} in {stream.root}"]
    for title, subject, body in _blocks(journal, stream, entries, full=full):
        if markdown:
            head = f"**{title}** {summary.code(subject)}" if subject else f"## {title}"
            blocks.append(f"{head}\n\n{summary.fenced(body)}" if body else head)
        else:
            lines = [f"  {title}: {subject}" if subject else f"── {title}"]
            blocks.append("\n".join(lines + [f"{'    ' * bool(subject)}{line}" for line in body.splitlines()]))
    return "\n\n".join(blocks)


def _blocks(
    journal: Journal, stream: Stream, entries: Sequence[Entry], *, full: bool
) -> Iterator[tuple[str, str, str]]:
    """A title; a subject, if it is part of a step; and a body."""
    session = Session(stream)
    for entry in entries:
        calls = dict(session.pending)
        session.apply(entry)
        match event := entry.event:
            case ev.SessionStarted():
                yield "Task", "", event.task
            case ev.UserSaid(text):
                yield "User", "", text
            case ev.RuntimeSaid(text):
                yield "Runtime", "", text
            case ev.Replied(reply):
                yield f"Step {session.steps}", "", reply.text
            case ev.EffectEnded(id, observation):
                body = f"{observation.summary}\n{observation.body}".strip()
                shown = f"{calls[id].name} {calls[id].arguments}" if full else headline(calls[id], 400)
                yield observation.status, shown, body if full else clip(body, _SHORT_RESULT)
            case ev.Gated(id) if gate := load_gate(journal, id):
                yield (
                    "gate",
                    gate.opened.question,
                    f"{gate.answer.decision} {gate.answer.text}" if gate.answer else "open",
                )
            case ev.CheckRan(run):
                output = journal.blobs.get(run.output).decode().strip() if full else ""
                yield f"check on the {run.variant} files", run.command, f"{summary.ran(run)}\n{output}".strip()
            case ev.Forked(parent, step):
                yield "Fork", "", f"From step {step} of session {parent}. Steps count from 1 again."
            case ev.RunEnded():
                yield (
                    "Outcome",
                    "",
                    "\n".join([*summary.lines(result_of(session, event, [])), event.handoff or ""]).strip(),
                )
