"""Spans by OpenTelemetry's GenAI conventions, as a fold of the journal. They are the same whenever they are made."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from longstride.goals.ledger import Ledger
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Call, Outcome, Reply, Status
from longstride.journal.store import Journal, Kind, Stream
from longstride.settings import Settings
from longstride.strides.exports import subjects
from longstride.text import one_line
from longstride.tools.registry import render

_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "kimi": "moonshot_ai"}
_FAILURES = (Outcome.FAILED, Outcome.ERROR, Outcome.OUT_OF_BUDGET)
_DURING_A_REQUEST = (ev.Snapshotted, ev.HostDecided, ev.Charged, ev.Reported, ev.Changed)


@dataclass
class Span:
    """`key` names it within the trace, so a child can point to a parent that has not ended."""

    key: str
    parent: str | None
    name: str
    start: float
    end: float = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    content: dict[str, Any] = field(default_factory=dict)
    """The attributes that hold anyone's words, code or paths."""
    events: list[tuple[str, float, dict[str, Any]]] = field(default_factory=list)
    error: str | None = None
    client: bool = False

    def ending(self, at: float, error: str | None = None) -> "Span":
        self.end, self.error = max(at, self.start), error
        return self

    def judged(self, at: float, outcome: Outcome) -> "Span":
        self.attributes["longstride.outcome"] = outcome
        return self.ending(at, outcome if outcome in _FAILURES else None)


class Trace:
    """All of one subject. Each `more` reads only what the journal has gained."""

    def __init__(self, journal: Journal, stream: Stream) -> None:
        self._journal, self._stream = journal, stream
        self._goal = _Goal(journal, stream) if stream.kind is Kind.GOAL else None
        self._folds = {} if self._goal else {stream.id: _Fold(stream.id, None)}
        self.over = False
        """It has an outcome, and `more` has given all that came before."""

    def more(self) -> Iterator[Span]:
        if self._goal:
            self.over = self._goal.read()
            for stream in subjects.sessions_of(self._journal, self._stream):
                if stream.id not in self._folds:
                    self._folds[stream.id] = _Fold(stream.id, self._stream.id)
        queue = list(self._folds.values())
        for fold in queue:  # parents come before their agents
            yield from fold.read(self._journal)
            for agent, number, parent in fold.delegated:
                if agent not in self._folds:
                    queue.append(self._folds.setdefault(agent, _Fold(agent, parent)))
                self._folds[agent].parents[number] = parent
            fold.delegated.clear()
        if not self._goal:
            self.over = self._folds[self._stream.id].ended

    def rest(self) -> Iterator[Span]:
        """The goal's own span, and whatever has not ended."""
        for fold in self._folds.values():
            yield from fold.unfinished()
        if self._goal:
            yield self._goal.closed(max([0, *(fold.at for fold in self._folds.values())]))


class _Goal:
    def __init__(self, journal: Journal, stream: Stream) -> None:
        self._journal, self._stream, self._length = journal, stream, 0
        self._outcome: Outcome | None = None
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "goal"}
        self._span = Span(stream.id, None, "invoke_workflow goal", 0, 0, attributes | {"longstride.goal": stream.id})

    def read(self) -> bool:
        """Whether it has come to rest."""
        span = self._span
        for place, at, event in self._journal.read_goal(self._stream.id, after=self._length):
            self._length, span.start, span.end = place, span.start or at, at
            match event:
                case ge.Landed(todo):
                    span.events.append(("longstride.landed", span.end, {"longstride.todo": todo}))
                case ge.Ended(outcome):
                    self._outcome = outcome
                case ge.Claimed() | ge.Resumed():
                    self._outcome = None
        return bool(self._outcome) and not Ledger(self._journal, self._stream).world().alive

    def closed(self, at: float) -> Span:
        if self._outcome:
            return self._span.judged(max(at, self._span.end), self._outcome)
        self._span.attributes["longstride.unfinished"] = True
        return self._span.ending(max(at, self._span.end))


class _Fold:
    def __init__(self, id: str, parent: str | None) -> None:
        self.id, self.at, self.ended = id, 0.0, False
        self.parents = {0: parent}
        """The span that gave each assignment."""
        self.delegated: list[tuple[str, int, str]] = []
        self._length, self._asked_at = 0, 0.0
        self._settings = Settings()
        self._about: dict[str, Any] = {"gen_ai.conversation.id": id}
        self._system = self._script = ""
        self._run: Span | None = None
        self._calls: dict[str, tuple[Call, str | None]] = {}
        self._begun: dict[str, Span] = {}
        self._news: list[dict[str, Any]] = []
        """What the model has not been sent yet."""

    def read(self, journal: Journal) -> Iterator[Span]:
        entries = journal.read(self.id, after=self._length)
        copied = ev.copied(it.event for it in entries)
        for number, (self.at, event) in enumerate(entries, 1):
            self._length += 1
            self._learn(event)
            if number > copied:
                yield from self._spans(event)
            if not isinstance(event, _DURING_A_REQUEST):
                self._asked_at = self.at

    def unfinished(self) -> Iterator[Span]:
        for span in [*self._begun.values(), *map(self._named, filter(None, [self._run]))]:
            span.attributes["longstride.unfinished"] = True
            yield span.ending(self.at)

    def _learn(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted():
                self._system = event.system
                self._about |= {"longstride.goal": event.goal, "longstride.todo": event.todo}
                self._news.append(_message("user", _text(event.task)))
            case ev.RunStarted(settings) | ev.SettingsChanged(settings):
                self._settings = settings
            case ev.UserSaid(text) | ev.RuntimeSaid(text):
                self._news.append(_message("user", _text(text)))
            case ev.Replied(reply):
                self._calls |= {call.id: (call, None) for call in reply.calls}
            case ev.Called(call, program):
                self._calls[call.id] = call, program
            case ev.Scripted(script):
                self._script = script.name

    def _spans(self, event: ev.Event) -> Iterator[Span]:
        at, run = self.at, self._run
        match event:
            case ev.RunStarted():
                if run and run.key != self._key(self._length - 1):  # a forked agent is stored with a run of no events
                    yield self._named(run).ending(self._asked_at, "crashed")
                self._run, self.ended = self._started(event), False
            case ev.Replied(reply) | ev.Compacted(reply) if reply.model:
                yield self._chat(reply, summary=isinstance(event, ev.Compacted))
            case ev.EffectStarted(id) if id in self._calls:
                self._begun.setdefault(id, self._tool(id))
            case ev.EffectEnded(id, observation) if id in self._calls:
                span, told = self._begun.pop(id, None) or self._tool(id), render(observation)
                span.content["gen_ai.tool.call.result"] = told
                if not self._calls.pop(id)[1]:
                    self._news.append(_message("tool", {"type": "tool_call_response", "id": id, "response": told}))
                yield span.ending(at, None if observation.status is Status.OK else observation.status)
            case ev.CheckRan(check):
                facts = {"on": check.variant, "exit_code": check.exit_code, "hidden": check.hidden}
                span = self._span("check", at - check.seconds, {f"longstride.check.{it}": facts[it] for it in facts})
                span.attributes["longstride.check.passed"] = check.passed
                span.content["longstride.check.command"] = None if check.hidden else check.command
                yield span.ending(at)
            case ev.Delegated(agent, number, key):
                parent = self._key(key) if key in self._calls or not run else run.key
                self.delegated.append((agent, number, parent))
            case ev.Proved(proof) if run:
                run.events.append(("longstride.proof", at, {"longstride.verdict": proof.verdict}))
            case ev.Gated(gate) if run:
                run.events.append(("longstride.gate", at, {"longstride.gate": gate}))
            case ev.Pruned(tokens=tokens) if run:
                run.events.append(("longstride.pruned", at, {"longstride.tokens": tokens}))
            case ev.RunEnded(outcome):
                self._run, self.ended = None, True
                if run:
                    yield self._named(run).judged(at, outcome)

    def _started(self, event: ev.RunStarted) -> Span:
        attributes = self._about | _asked_for(self._settings.model)
        attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "longstride"}
        attributes |= {"gen_ai.agent.id": self.id, "gen_ai.agent.version": event.version or None}
        parent = self.parents.get(event.assignment, self.parents[0])
        span = Span(self._key(self._length), parent, "invoke_agent longstride", self.at, attributes=attributes)
        span.content["gen_ai.system_instructions"] = [_text(self._system)] if self._system else None
        return span

    def _named(self, run: Span) -> Span:
        """A run learns only after its start that a script drives it."""
        if self._script:
            run.name, run.content = f"invoke_workflow {self._script}", {}
            run.attributes = self._about | {"gen_ai.operation.name": "invoke_workflow"}
            run.attributes["gen_ai.workflow.name"] = self._script
        return run

    def _chat(self, reply: Reply, *, summary: bool) -> Span:
        finish = "length" if reply.cut else "tool_call" if reply.calls else "stop"
        attributes = _asked_for(reply.model) | {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.stream": True,
            "gen_ai.response.model": reply.served or None,
            "gen_ai.response.finish_reasons": [finish],
            "gen_ai.usage.input_tokens": reply.usage.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            "longstride.cost_usd": reply.usage.cost_usd,
            "longstride.summary": summary or None,
        }
        span = self._span(f"chat {attributes['gen_ai.request.model']}", self._asked_at, attributes)
        parts = [_text(reply.text)] * bool(reply.text)
        parts += [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": subjects.arguments(call)}
            for call in reply.calls
        ]
        span.content["gen_ai.output.messages"] = [_message("assistant", *parts) | {"finish_reason": finish}]
        span.content["gen_ai.input.messages"], self._news, span.client = self._news, [], True
        return span.ending(self.at)

    def _tool(self, id: str) -> Span:
        call, program = self._calls[id]
        name = one_line(call.name, 64)
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": id}
        span = self._span(f"execute_tool {name}", self.at, attributes | {"gen_ai.tool.type": "function"})
        span.key, span.parent = self._key(id), self._key(program) if program else span.parent
        span.content["gen_ai.tool.call.arguments"] = subjects.arguments(call)
        return span

    def _span(self, name: str, start: float, attributes: dict[str, Any]) -> Span:
        parent = self._run.key if self._run else self.parents[0]
        return Span(self._key(self._length), parent, name, start, attributes=self._about | attributes)

    def _key(self, what: int | str) -> str:
        return f"{self.id} {json.dumps(what)}"


def _asked_for(model: str | None) -> dict[str, Any]:
    provider, _, name = (model or "").partition("/")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None, "gen_ai.request.model": name or None}


def _message(role: str, *parts: dict[str, Any]) -> dict[str, Any]:
    return {"role": role, "parts": list(parts)}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "content": text}
