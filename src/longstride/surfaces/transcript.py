"""A session as text to read or to share."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from longstride.agent.result import result_of
from longstride.agent.session import Reason, Session
from longstride.journal import events as ev
from longstride.journal.blobs import Missing
from longstride.journal.records import Call, CheckRun
from longstride.journal.store import Entry, Journal, Stream
from longstride.models import keystore
from longstride.policy.gates import load_gate
from longstride.policy.secrets import Secrets
from longstride.surfaces import summary
from longstride.text import clip, code, count, fenced, one_line, some, valid

_SHORT_RESULT = 1200
_INNER_CALLS = 30
_SENT_BACK = {
    Reason.FAILED_CLAIM: "The agent said it was done, but it is not. Sent back.",
    Reason.ALTERED: "The checks pass only thanks to changed tests or ignored files. Sent back.",
    Reason.ADVICE: "The agent is repeating itself, and was told to try another way.",
    Reason.LEAK: "The model wrote a tool call as text. Sent back.",
    Reason.CUT: "The model's reply was cut by its output limit.",
}
_TELLING = ("command", "pattern", "glob", "path", "question", "query", "action", "id")


class Aside(NamedTuple):
    line: str
    detail: str = ""
    warns: bool = False


def headline(call: Call, width: int = 100) -> str:
    """The tool, and the argument that tells most. A call through `use` goes by the tool that it names."""
    name, subject = call.name, call.arguments
    with suppress(ValueError, AttributeError, RecursionError):
        arguments = json.loads(call.arguments)
        if name == "use" and (inner := arguments.get("name")):
            name, arguments = str(inner), arguments.get("arguments") or {}
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        telling: list[Any] = _telling(name, arguments) or [arguments[key] for key in _TELLING if arguments.get(key)]
        subject = " ".join(map(str, telling or [it for it in arguments.values() if isinstance(it, str | int)]))
    return one_line(valid(f"{name} {subject}"), width)


def _telling(name: str, arguments: dict[str, Any]) -> list[str]:
    """For the tools whose arguments are too long to tell anything."""
    if name == "program" and (lines := arguments.get("code", "").strip().splitlines()):
        first = next((it for it in lines if it.strip() and not it.startswith(("import ", "from "))), lines[0])
        return [one_line(first.lstrip("# "), 50), *[f"({count(len(lines), 'line')})"] * (len(lines) > 1)]
    if name == "agent":
        return [f"{arguments['role']}:" if arguments.get("role") else "", str(arguments.get("task", ""))]
    if name == "workflow":
        script = f"a script of {count(len(arguments.get('script', '').strip().splitlines()), 'line')}"
        resumed = arguments.get("resume") and f"resume {arguments['resume']}"
        pairs = (f"{key}={it}" for key, it in (arguments.get("args") or {}).items())
        return [arguments.get("saved") or resumed or script, *pairs]
    return []


def aside(event: ev.Event) -> Aside | None:
    """What the runtime did on its own, in a line."""
    match event:
        case ev.RuntimeSaid(text, reason) if reason in _SENT_BACK:
            return Aside(_SENT_BACK[Reason(reason)], text, warns=True)
        case ev.RuntimeSaid(text, Reason.HOOK):
            return Aside(one_line(text, 200), text, warns=True)
        case ev.RuntimeSaid(text, Reason.RULES):
            return Aside("The agent was told a folder's own rules.", text)
        case ev.Placed(note=text) if text:
            return Aside("The session moved to another machine.", text)
        case ev.HostDecided(host, _, False, reason):
            return Aside(f"Denied {host}: {reason}", warns=True)
        case ev.Pruned(swaps, _, tokens):
            return Aside(f"Made room at {tokens:,} tokens: {count(len(swaps), 'bulky message')} gave way to pointers.")
        case ev.Compacted(reply, note, tokens=tokens) if note:
            return Aside(f"Summarised the conversation at {tokens:,} tokens.", reply.text)
        case ev.Compacted():
            return Aside("The model gave no usable summary, so the conversation stays as it was.", warns=True)
    return None


def masked(stream: Stream, text: str | bytes) -> str:
    return secrets_of(stream).mask(text.decode(errors="replace") if isinstance(text, bytes) else text)


def secrets_of(stream: Stream) -> Secrets:
    """What is shown or exported is masked again, for what has become a known secret since."""
    secrets = Secrets(os.environ, [Path(stream.root)])
    for key in filter(None, keystore.listed(os.environ).values()):
        secrets.consider("API_KEY", key, secret=True)
    return secrets


def transcript(journal: Journal, stream: Stream, entries: Sequence[Entry], *, markdown: bool, full: bool) -> str:
    blocks = [f"# Session {stream.id}" if markdown else f"Session {stream.id} in {stream.root}"]
    for title, subject, body in blocks_of(journal, stream, entries, full=full):
        if not title:
            blocks[-1] += f"\n\n{fenced(body)}" if markdown else "".join(f"\n      {it}" for it in body.splitlines())
        elif markdown:
            head = f"**{title}** {code(subject)}" if subject else f"## {title}"
            blocks.append(f"{head}\n\n{fenced(body)}" if body else head)
        else:
            lines = [f"  {title}: {subject}" if subject else f"── {title}"]
            blocks.append("\n".join(lines + [f"{'    ' * bool(subject)}{line}" for line in body.splitlines()]))
    return "\n\n".join(blocks)


def blocks_of(
    journal: Journal, stream: Stream, entries: Sequence[Entry], *, full: bool
) -> Iterator[tuple[str, str, str]]:
    """A title; a subject, if it is part of a step; and a body. With no title, it is nested in the one before."""
    session, made = Session(stream), list[str]()
    for entry in entries:
        ended = session.call(entry.event.call) if isinstance(entry.event, ev.EffectEnded) else None
        inner = session.inner.get(ended.id) if ended else None
        if made and not inner and isinstance(entry.event, ev.EffectEnded | ev.Gated | ev.RunEnded | ev.RunStarted):
            yield _nested(made, full=full)
        session.apply(entry)
        match event := entry.event:
            case ev.SessionStarted(task=task, parent=parent):
                yield f"Task from session {parent}" if parent else "Task", "", task
            case ev.Called(call, program) if call.id == f"{program}.1":
                yield "program", headline(session.pending[program]).partition(" ")[2], code_of(session.pending[program])
            case ev.EffectEnded(_, observation) if inner:
                shown = f"{inner.call.name} {inner.call.arguments}" if full else headline(inner.call)
                made.append(f"line {inner.line}, {observation.status}: {shown}  {one_line(observation.summary)}")
            case ev.Delegated(id, task=task, brief=brief):
                subject = f"{session.roster.members[id].name} ({brief.role}), session {id}"
                yield "agent", subject, (task if full else clip(task, _SHORT_RESULT)) or "It is to try again."
            case ev.Reported(id, number) if session.roster.members[id].tasks[number - 1].key in session.pending:
                pass  # it is the result of the call that waits for it
            case ev.Reported(id, _, outcome, text, changed):
                said = "\n".join([text, f"changed: {some(list(changed))}" * bool(changed)]).strip()
                yield (
                    "report",
                    f"{session.roster.members[id].name}, {outcome}",
                    said if full else clip(said, _SHORT_RESULT),
                )
            case ev.Scripted(script):
                given = f"# args = {json.dumps(script.args, ensure_ascii=False)}\n" * bool(script.args)
                yield f"Script {script.name}", "", (given + script.text).strip()
            case ev.Phased(name):
                yield f"Phase {name}", "", ""
            case ev.Returned(value, failed):
                lines = [json.dumps(value, ensure_ascii=False, indent=2)]
                lines += [f"failed: {one_line(str(it['item']))}: {it['error']}" for it in failed]
                yield "Value", "", "\n".join(lines)
            case ev.UserSaid(text, sender=sender):
                yield "Its parent" if sender else "User", "", text
            case ev.RuntimeSaid(text) | ev.Placed(note=text) if text:
                yield "Runtime", "", text
            case ev.Replied(reply):
                yield f"Step {session.steps}", "", reply.text
            case ev.Claimed(text):
                yield "The agent's answer", "", text
            case ev.EffectEnded(_, observation) if ended:
                body = f"{observation.summary}\n{observation.body}".strip()
                shown = f"{ended.name} {ended.arguments}" if full else headline(ended, 400)
                yield observation.status, shown, body if full else clip(body, _SHORT_RESULT)
            case ev.Gated(id) if gate := load_gate(journal, id):
                yield (
                    "gate",
                    gate.opened.question,
                    f"{gate.answer.decision} {gate.answer.text}" if gate.answer else "open",
                )
            case ev.CheckRan(run):
                output = _output_of(journal, run) if full else ""
                yield f"check on the {run.variant} files", run.command, f"{summary.ran(run)}\n{output}".strip()
            case ev.Forked(parent, step):
                yield "Fork", "", f"From step {step} of session {parent}. Steps count from 1 again."
            case ev.Pruned() | ev.Compacted() if told := aside(event):
                yield "Context", "", f"{told.line}\n{told.detail * full}".strip()
            case ev.RunEnded():
                if event.partial:
                    yield "Interrupted reply", "", event.partial
                yield (
                    "Outcome",
                    "",
                    "\n".join([*summary.lines(result_of(session, event, [])), event.handoff or ""]).strip(),
                )
    if made:
        yield _nested(made, full=full)


def _output_of(journal: Journal, run: CheckRun) -> str:
    try:
        return journal.blobs.get(run.output).decode().strip()
    except Missing as error:  # a journal can be shared without its blobs
        return str(error)


def _nested(made: list[str], *, full: bool) -> tuple[str, str, str]:
    """Takes a program's calls out of `made`."""
    if not full and (more := len(made) - _INNER_CALLS) > 1:
        made[_INNER_CALLS - 5 : -5] = [f"… {more:,} more calls, which --full shows"]
    body = "\n".join(["It called:", *made])
    made.clear()
    return "", "", body


def code_of(program: Call) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return valid(str(json.loads(program.arguments)["code"]).strip())
    return program.arguments
