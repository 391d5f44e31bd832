"""A trajectory in the Agent Trajectory Interchange Format, which Harbor defines."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from longstride.agent.session import Session
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Call, Image, Proof, Reply
from longstride.journal.store import Journal, Kind, Stream
from longstride.models.conversation import Message, ToolResult
from longstride.policy.gates import load_gate
from longstride.strides.exports import subjects
from longstride.tools.registry import render

Json = dict[str, Any]
_METRICS = {
    "prompt_tokens": "input_tokens",
    "cached_tokens": "cached_tokens",
    "completion_tokens": "output_tokens",
    "cost_usd": "cost_usd",
}


def trajectory(journal: Journal, stream: Stream, mask: subjects.Mask, beside: Path | None) -> Json:
    """Images go into `images/` in the folder `beside`. With none, a note stands for each."""
    document: Json = subjects.masked(_document(journal, stream, beside), mask)
    return document


def _document(journal: Journal, stream: Stream, beside: Path | None) -> Json:
    writer = (_Goal if stream.kind is Kind.GOAL else _Session)(journal, stream, beside)
    writer.read()
    children = [_document(journal, child, beside) for child in writer.children.values()]
    totals = {}
    for name in _METRICS:
        amounts = [step.get("metrics", {}).get(name) for step in writer.steps]
        amounts += [child["final_metrics"].get(f"total_{name}") for child in children]
        if known := [it for it in amounts if it is not None]:
            totals[f"total_{name}"] = sum(known)
    if stream.kind is Kind.GOAL and children:
        writer.agent |= children[-1]["agent"]
    return _known(
        schema_version="ATIF-v1.7",
        session_id=stream.id,
        trajectory_id=stream.id,
        agent=_known(**writer.agent),
        steps=writer.steps,
        notes="The totals of tokens and cost include the subagents'." if children else None,
        final_metrics=totals | {"total_steps": len(writer.steps)},
        extra=_known(kind=stream.kind, **writer.extra),
        subagent_trajectories=children or None,
    )


class _Writer:
    def __init__(self, journal: Journal, stream: Stream, beside: Path | None) -> None:
        self.journal, self.stream, self.beside = journal, stream, beside
        self.agent: Json = {"name": "longstride", "version": "unknown"}
        self.extra: Json = {}
        self.steps: list[Json] = []
        self.children: dict[str, Stream] = {}
        self.at, self.copying = 0.0, False

    def read(self) -> None:
        raise NotImplementedError

    def step(self, source: str, message: str | list[Json], **fields: Any) -> Json:
        when = datetime.fromtimestamp(self.at, UTC).isoformat()
        step = _known(step_id=len(self.steps) + 1, timestamp=when, source=source, message=message, **fields)
        self.steps.append(step | {"is_copied_context": True} if self.copying else step)
        return self.steps[-1]

    def dispatch(self, id: str, name: str, arguments: Json) -> Json:
        """A call that no model made. Gives its result, to be filled in."""
        call = {"tool_call_id": id, "function_name": name, "arguments": arguments}
        result = {"source_call_id": id}
        self.step("agent", "", llm_call_count=0, tool_calls=[call], observation={"results": [result]})
        return result

    def refer(self, result: Json, child: Stream) -> None:
        self.children[child.id] = child
        result.setdefault("subagent_trajectory_ref", []).append({"trajectory_id": child.id, "session_id": child.id})


class _Goal(_Writer):
    def read(self) -> None:
        moments: list[tuple[float, Any]] = [it[1:] for it in self.journal.read_goal(self.stream.id, sparing=ge.Tallied)]
        for stream in subjects.sessions_of(self.journal, self.stream):
            [(at, started)] = self.journal.read(stream.id, ev.SessionStarted)
            moments.append((at, (stream, started)))
        for self.at, event in sorted(moments, key=lambda moment: moment[0]):
            match event:
                case ge.GoalCreated(terms=terms):
                    self.step("user", "\n\n".join(filter(None, dict.fromkeys((terms.title, terms.text)))))
                case ge.Steered(text) | ge.Redone(message=text) if text:
                    self.step("user", text)
                case (Stream() as stream, ev.SessionStarted(task=task, todo=todo)):
                    self.refer(self.dispatch(stream.id, "session", _known(todo=todo, task=task)), stream)
                    self.extra = {}
                case ge.Landed(todo, summary=summary, proof=proof):
                    self.step("system", summary, extra={"landed": todo, "proofs": [_proof(proof)]})
                case ge.Judged(proof):
                    self.step("system", "The acceptance checks ran.", extra={"proofs": [_proof(proof)]})
                case ge.Ended(outcome, reason):
                    self.extra = {"outcome": outcome, "reason": reason or None}


class _Session(_Writer):
    def read(self) -> None:
        self._session = Session(self.stream)
        self._calls: dict[str, tuple[Json, Json]] = {}
        """Each call's step, and its result. That joins the step once there is something to say."""
        self._inner: dict[str, Json] = {}
        self._asked: dict[tuple[str, int], Json] = {}
        entries = self.journal.read(self.stream.id)
        copied = ev.copied(it.event for it in entries)
        for number, entry in enumerate(entries):
            self.at, self.copying = entry.at, number < copied
            self._session.apply(entry)
            self._conversation(entry.event)
            self._effects(entry.event)
            self._script(entry.event)
        for step, result in self._calls.values():
            if len(result) > 1:
                step.setdefault("observation", {"results": []})["results"].append(result)
        self.agent["model_name"] = self._session.settings.model
        self.extra["todo"] = self._session.started.todo
        if ended := self._session.ended:
            self.extra |= {"outcome": ended.outcome, "reason": ended.reason, "changed": ended.changed}

    def _conversation(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted() if event.system:  # a script has none
                self.step("system", event.system)
                self.step("user", self._content(self._session.messages[0].text, event.images))
            case ev.RunStarted(version=version) if version:
                self.agent["version"] = version
            case ev.UserSaid(text, images, sender=sender):
                self.step("user", self._content(text, images), extra=_known(sender=sender) or None)
            case ev.RuntimeSaid(text, reason):
                self.step("system", text, extra={"reason": reason})
            case ev.Replied(reply):
                step = self._reply(reply)
                self._calls |= {call.id: (step, {"source_call_id": call.id}) for call in reply.calls}
            case ev.Claimed(text, exit_code):
                self.step("agent", text, extra={"exit_code": exit_code})
            case ev.Pruned(swaps):
                results = [{"content": swap.text, "extra": {"replaces_message": swap.part}} for swap in swaps]
                self._boundary("Bulky messages gave way to pointers.", "pruning", "truncate", results)
            case ev.Compacted(reply, note):
                # Only an agent's step may have metrics, so the summary is one, and the boundary follows it.
                _extra(self._reply(reply))["summary"] = True
                if note:
                    results = [{"content": self._session.started.system, "extra": {"source": "system"}}]
                    results += map(self._kept, self._session.messages)
                    self._boundary("The conversation was summarised.", "compaction", "replace", results)
            case ev.Proved(proof) if self.steps:
                _extra(self.steps[-1]).setdefault("proofs", []).append(_proof(proof))
            case ev.RunEnded(partial=partial) if partial:
                self.step("agent", partial, extra={"interrupted": True})

    def _effects(self, event: ev.Event) -> None:
        match event:
            case ev.Called(call, program, line):  # the model saw none of it, so it is neither a step nor a result
                self._inner[call.id] = inner = _call(call) | {"line": line}
                _extra(self._calls[program][1]).setdefault("calls", []).append(inner)
            case ev.EffectEnded(id, observation) if result := self._result(id):
                result["content"] = self._content(render(observation), observation.images)
                _extra(result)["status"] = observation.status
            case ev.Gated(id, about) if (result := self._result(about)) and (gate := load_gate(self.journal, id)):
                answer = gate.answer and gate.answer.decision
                _extra(result)["gate"] = {"question": gate.opened.question, "decision": answer}
            case ev.Delegated(agent, number, key, task, brief):
                if outer := self._calls.get(key):
                    result = outer[1]
                else:
                    arguments = _known(task=task, role=brief.role, phase=brief.phase or None)
                    result = self._asked[agent, number] = self.dispatch(f"{agent}-{number}", "agent", arguments)
                for child in [] if self.copying else self.journal.streams(prefix=agent):  # none, if it never began
                    self.refer(result, child)
            case ev.Reported(agent, number, outcome, text) if result := self._asked.get((agent, number)):
                result |= {"content": text, "extra": {"outcome": outcome}}

    def _script(self, event: ev.Event) -> None:
        match event:
            case ev.Scripted(script):
                self.step("user", script.text, extra={script.kind: script.name, "args": script.args})
            case ev.Recorded(key, value):
                self.step("system", json.dumps(value, ensure_ascii=False), extra={"recorded": key})
            case ev.Tried(candidate):
                self.step("system", candidate.why, extra={"candidate": msgspec.to_builtins(candidate)})
            case ev.Returned(value, failed):
                self.step("agent", json.dumps(value, ensure_ascii=False), llm_call_count=0, extra={"failed": failed})

    def _result(self, id: str) -> Json | None:
        return self._calls[id][1] if id in self._calls else self._inner.get(id)

    def _reply(self, reply: Reply) -> Json:
        """One with no model stands for a run of another agent, which may have made any number of requests."""
        metrics = _known(**{name: getattr(reply.usage, ours) for name, ours in _METRICS.items()})
        return self.step(
            "agent",
            reply.text,
            model_name=reply.model or None,
            reasoning_effort=self._session.settings.effort,
            reasoning_content="\n\n".join(dict.fromkeys(_reasoning(reply.state))) or None,
            tool_calls=list(map(_call, reply.calls)) or None,
            metrics=None if self.copying else metrics or None,
            llm_call_count=1 if reply.model else None,
            extra=_known(served_by=reply.served or None, cut=reply.cut or None) or None,
        )

    def _boundary(self, message: str, kind: str, boundary: str, results: Sequence[Json]) -> None:
        extra = {"context_management": {"type": kind, "boundary": boundary}}
        self.step("system", message, observation={"results": results}, extra=extra)

    def _kept(self, message: Message) -> Json:
        if isinstance(message, Reply):
            calls = list(map(_call, message.calls))
            return {"content": message.text, "extra": _known(source="agent", tool_calls=calls or None)}
        extra = {"tool_call_id": message.call_id} if isinstance(message, ToolResult) else {"source": "user"}
        return {"content": self._content(message.text, message.images), "extra": extra}

    def _content(self, text: str, images: Sequence[Image]) -> str | list[Json]:
        return [{"type": "text", "text": text}, *map(self._image, images)] if images else text

    def _image(self, image: Image) -> Json:
        if not self.beside:
            return {"type": "text", "text": f"[{image.media_type} left out; export with --output to keep images]"}
        path = f"images/{image.blob[:32]}.{image.media_type.rpartition('/')[2]}"
        (self.beside / "images").mkdir(exist_ok=True)
        (self.beside / path).write_bytes(self.journal.blobs.get(image.blob))
        return {"type": "image", "source": {"media_type": image.media_type, "path": path}}


def _known(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _extra(it: Json) -> Json:
    extra: Json = it.setdefault("extra", {})
    return extra


def _call(call: Call) -> Json:
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": subjects.arguments(call)}


def _proof(proof: Proof) -> Json:
    """A trajectory may be published or trained on, so a hidden check keeps its text to itself."""
    checks = [
        _known(command=None if run.hidden else run.command, on=run.variant, passed=run.passed) for run in proof.runs
    ]
    return {"verdict": proof.verdict, "checks": checks}


def _reasoning(state: Any, *, inside: bool = False) -> Iterator[str]:
    """The readable thinking in a reply's state, whichever wire shaped it."""
    if isinstance(state, list):
        for it in state:
            yield from _reasoning(it, inside=inside)
    elif isinstance(state, dict):
        inside |= str(state.get("type")).startswith("reasoning")
        for name, it in state.items():
            if not isinstance(it, str):
                yield from _reasoning(it, inside=inside)
            elif it and name in ("reasoning", "reasoning_content", "thinking", *["text", "summary"] * inside):
                yield it
