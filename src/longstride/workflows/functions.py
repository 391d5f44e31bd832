"""What a workflow's script can call. Each call has a key, by which a resumed run finds what it gave before."""

import asyncio
import json
import operator
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from longstride.agent import authority, interpreter, isolation, opening
from longstride.agent.interpreter import Raised
from longstride.agent.overseer import Waiting
from longstride.agent.roster import FINISHED, Member
from longstride.agent.run import Run
from longstride.agent.team import POLL
from longstride.agent.tools import LONGEST_TASK
from longstride.conventions import roles
from longstride.journal import events as ev
from longstride.journal.blobs import digest
from longstride.journal.records import Brief, Observation, Outcome, Variant
from longstride.policy.permissions import Action, Asking
from longstride.settings import Command, Mode, as_declared, nearest
from longstride.text import clip, one_line, some, valid
from longstride.tools.registry import ToolError
from longstride.tools.shell import Shell
from longstride.workflows import values
from longstride.workflows.past import Past

MOST_AGENTS = 1000
MOST_ITEMS = 10_000
MOST_SLEEPS = 2000
LONGEST_FAILED_ITEM = 10_000
WARM_UP = 5
"""Seconds that the rest of a pipeline waits for the first item's reply to begin."""
Text = Annotated[str, Meta(pattern=r"\S", max_length=LONGEST_TASK)]
Checks = Annotated[list[Command], Meta(max_length=100)] | Command | None


class _Agent(Struct, forbid_unknown_fields=True):
    task: Text
    schema: dict[str, Any] | None = None
    role: str | None = None
    checks: Checks = None
    isolated: bool = False
    phase: str | None = None


class _Attempt(Struct, forbid_unknown_fields=True):
    task: Text
    checks: Checks = None
    role: str | None = None
    phase: str | None = None


class _Check(Struct, forbid_unknown_fields=True):
    cmd: Command
    proves: bool = True


_TAKES: dict[str, Any] = {"agent": _Agent, "attempt": _Attempt, "check": _Check} | {
    name: msgspec.defstruct(name, [field], forbid_unknown_fields=True)
    for name, field in dict[str, tuple[str, Any]](
        ask=("question", Text),
        land=("attempt", dict[str, Any]),
        phase=("name", Text),
        remember=("text", Text),
    ).items()
}
_OF_THE_PRELUDE = ("_pipeline_begins", "_cache_is_warm", "_first_item_ended", "_item_failed")


class Functions(interpreter.Host):
    reach = "A workflow has no files or shell of its own: ask an `agent`, or run a `check`."

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run, self._team, self._past = run, run.team, Past(run)
        self.most_agents = run.session.settings.max_agents or MOST_AGENTS
        self.outstanding: set[asyncio.Future[Any]] = set()
        self.items = 0
        self.checked: dict[str, str | None] = {}
        """The tree that each command of a `check` last ran on, if it passed."""
        self.promised: dict[str, None] = {}
        """The checks of the agents whose work is in the files."""
        self._keys: dict[asyncio.Future[Any], str] = {}
        self._turns: dict[int, set[asyncio.Future[Any]]] = {}
        """The calls whose results an earlier run was given, and this one has yet to be; by when."""
        self._sleeps = 0
        self.failed: list[dict[str, Any]] = []
        self.reports: list[ev.Reported] = []
        self._counts, self._agents, self._phase = Counter[str](), 0, ""
        self._warm: list[tuple[asyncio.Event, asyncio.Future[Any]]] = []

    def knows(self, name: str) -> bool:
        return name in _TAKES or name in _OF_THE_PRELUDE

    def now(self) -> float:
        """It stands still, or a task with the time in it would be paid for again after each resume."""
        return self._run.session.since

    def sleep(self, seconds: float) -> "asyncio.Future[Any]":
        self._sleeps += 1
        if self._sleeps > MOST_SLEEPS:
            raise interpreter.ScriptError(f"It has slept {MOST_SLEEPS:,} times. Is a loop endless?")
        key = self._key("sleep", seconds)
        return self._beside(key, self._pause(0 if key in self._past.turns else seconds, asyncio.Event()))

    def printed(self, text: str) -> None:
        self._run.observer.notice(clip(valid(self._run.secrets.mask(text)).rstrip("\n"), 4000))

    def wake(self) -> None:
        self._team.stir()

    async def until(self, ready: Callable[[], bool]) -> None:
        await self._team.until(ready)

    async def next_of(self, awaited: "set[asyncio.Future[Any]]") -> "set[asyncio.Future[Any]]":
        """In the order of the earlier runs. Equal calls are told apart only by the order in which they are made."""
        turn = next((it for it in sorted(self._turns) if not awaited.isdisjoint(self._turns[it])), None)
        if turn is not None:
            ready = awaited & self._turns[turn]
            if left := self._turns.pop(turn) - ready:
                self._turns[turn] = left
            await self.until(lambda: ready.isdisjoint(self.outstanding))
        else:
            await self.until(lambda: not awaited <= self.outstanding)
            ready = awaited - self.outstanding
        self._team.insist_on_no_fault()
        if turn is None:
            self._run.append(ev.Delivered(tuple(sorted(self._keys[it] for it in ready))))
        return ready

    async def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], line: int) -> Any:
        self._team.insist_on_no_fault()
        if name in _OF_THE_PRELUDE:
            try:
                return getattr(self, name)(*args)
            except (TypeError, IndexError) as error:
                raise Raised(f"`{name}` is for `pipeline` alone", TypeError) from error
        fields = _TAKES[name].__struct_fields__
        try:
            if len(args) > len(fields) or kwargs.keys() & fields[: len(args)]:
                raise ValueError("an argument is too many")
            given = msgspec.convert(values.as_json(dict(zip(fields, args, strict=False)) | kwargs), _TAKES[name])
        except ValueError as error:
            raise Raised(f"`{name}` takes {', '.join(fields)}: {error}", TypeError) from error
        return getattr(self, f"_do_{name}")(**msgspec.structs.asdict(given))

    def _do_agent(self, task: str, schema: Any, **terms: Any) -> "asyncio.Future[Any]":
        if schema is not None:
            from longstride.agent import schemas

            try:
                schemas.vet(schema)
            except ValueError as error:
                raise Raised(f"The schema is wrong: {error}", TypeError) from error

        def answer(member: Member, report: ev.Reported) -> Any:
            if report.outcome not in FINISHED:
                raise Raised(f"Agent {member.name} ({member.id}) ended as {report.outcome}. {report.text}".strip())
            return report.text if schema is None else schemas.value_of(report.text)

        return self._delegate(task, self._brief(schema=schema, **terms), answer)

    def _do_attempt(self, task: str, **terms: Any) -> "asyncio.Future[Any]":
        async def measured(member: Member, report: ev.Reported) -> dict[str, Any]:
            if report.outcome is Outcome.ERROR:
                raise Raised(f"Agent {member.name} ({member.id}) ended as error. {report.text}")
            base, tree, proved = report.base, report.tree, self._run.journal.last(member.id, ev.Proved)
            patch = b""
            if base and tree:
                patch = await self._run.workspace.with_snapshots(lambda it: it.patch(base, tree, binary=False))
            lines = [it for it in patch.splitlines() if it[:1] in b"+-" and it[:4] not in (b"+++ ", b"--- ")]
            return {
                "session": member.id,
                "outcome": str(report.outcome),
                "answer": report.text,
                "changed": list(report.changed),
                "lines": len(lines),
                "fixed": len(proved.event.proof.fixed) if proved and isinstance(proved.event, ev.Proved) else 0,
            }

        return self._delegate(task, self._brief(isolated=True, lands=False, **terms), measured)

    def _do_land(self, attempt: dict[str, Any]) -> "asyncio.Future[Any]":
        run = self._run
        member = run.session.roster.members.get(str(attempt.get("session")))
        report = member.reports[-1] if member and member.reports else None
        if not (member and report and report.outcome in FINISHED and report.base and report.tree):
            raise Raised("`land` takes what `attempt` gave, and only of one that did not fail", TypeError)

        async def land(base: str, tree: str) -> list[str]:
            if run.given_mode is Mode.READ_ONLY:
                raise Raised("The run is read-only, so nothing can land.")
            async with self._team.landing:
                conflicts, in_the_way = await isolation.bring_in(run, report.agent, base, tree)
            if names := conflicts or in_the_way:
                raise Raised(f"The attempt cannot land: {some(names)} changed meanwhile. Nothing was written.")
            return list(report.changed)

        async def once(key: str, base: str, tree: str) -> Any:
            if not (earlier := self._past.recorded.get(key)):
                run.append(earlier := ev.Recorded(key, await self._at_work(land(base, tree))))
            self.promised |= dict.fromkeys(checks)
            return earlier.value

        key, checks = self._key("land", report.agent), member.brief.checks
        return self._beside(key, once(key, report.base, report.tree))

    def _do_check(self, cmd: str, proves: bool) -> "asyncio.Future[Any]":
        key = self._key("check", cmd, proves)

        async def checked() -> Any:
            await self._may_run(key, [cmd])
            recorded: ev.Recorded = await self._at_work(self._check(key, cmd, proves=proves))
            if proves:
                self.checked[cmd] = recorded.tree if recorded.value["passed"] else None
            return recorded.value

        return self._beside(key, checked())

    async def _check(self, key: str, command: str, *, proves: bool) -> ev.Recorded:
        run = self._run
        async with self._team.landing:
            before = await run.snapshot()
            if earlier := self._past.check(key, before):
                return earlier
            checks = as_declared(run.root.session.settings, [command])
            settings = msgspec.structs.replace(run.session.settings, checks=checks, hidden_checks=())
            proof, _ = await run.prove(run.session.work, {}, claim=proves, settings=settings)
            ran = next(it for it in proof.runs if it.variant is Variant.CURRENT)
            value = {
                "passed": proof.stands,
                "exit_code": ran.exit_code,
                "output": run.journal.blobs.get(ran.output).decode(errors="replace"),
                "problems": "\n\n".join(proof.problems),
            }
            changed = [ev.Changed(before, proof.tree)] * (proof.tree != before)
            run.append(*changed, recorded := ev.Recorded(key, value, proof.tree))
            return recorded

    def _do_ask(self, question: str) -> "asyncio.Future[Any]":
        return self._beside(key := self._key("ask", question), self._admitted(key, Asking(question)))

    def _do_phase(self, name: str) -> None:
        self._phase = one_line(name, 60)
        if self._past.is_new_phase(self._phase):
            self._run.append(ev.Phased(self._phase))

    def _do_remember(self, text: str) -> Any:
        from longstride.memory import Refused

        if not (earlier := self._past.recorded.get(key := self._key("remember", text))):
            try:
                note = opening.memory_of(self._run).propose(text, by="lesson")
            except Refused as error:
                raise Raised(str(error)) from error
            self._run.append(earlier := ev.Recorded(key, note.id))
        return earlier.value

    def _pipeline_begins(self, items: int) -> int:
        if items > (most := max(MOST_ITEMS, self.most_agents)):
            raise Raised(f"A pipeline takes {most:,} items. Give each agent several.")
        self.items, began = self.items + items, asyncio.Event()
        key = self._key("pipeline", items)
        self._warm.append((began, self._beside(key, self._pause(0 if key in self._past.turns else WARM_UP, began))))
        self._team.reply_began.append(began.set)
        return len(self._warm) - 1

    def _cache_is_warm(self, group: int) -> "asyncio.Future[Any]":
        """The first item goes ahead, so that the others find the start of their prompt in the provider's cache."""
        return self._warm[group][1]

    def _first_item_ended(self, group: int) -> None:
        self._warm[group][0].set()

    def _item_failed(self, index: int, item: Any, kind: str, message: str) -> None:
        try:
            item = values.as_json(item, most=LONGEST_FAILED_ITEM)
        except ValueError:
            item = clip(item, LONGEST_FAILED_ITEM) if isinstance(item, str) else f"a {type(item).__name__}"
        error = clip(valid(message if kind == "RuntimeError" else f"{kind}: {message}"), 1000)
        self.failed.append({"index": operator.index(index), "item": item, "error": error, "phase": self._phase or None})

    def _brief(self, role: str | None, checks: list[str] | str | None, phase: str | None, **terms: Any) -> Brief:
        known = self._team.roles
        if not (found := known.get(name := roles.spelt(role or ""))):
            raise Raised(f"There is no role `{one_line(name, 60)}`{nearest(name, known)}. {roles.named(known)}")
        commands = (checks,) if isinstance(checks, str) else tuple(checks or ())
        phase = one_line(phase, 60) if phase else self._phase
        return Brief(found.name, found.read_only, checks=commands, phase=phase, **terms)

    def _delegate(self, task: str, brief: Brief, then: Callable[[Member, ev.Reported], Any]) -> "asyncio.Future[Any]":
        self._agents += 1
        if self._agents > self.most_agents:
            why = f"This run may start {self.most_agents:,} agents. --max-agents allows more."
            raise Raised(why) if self._agents <= self.most_agents + MOST_ITEMS else interpreter.ScriptError(why)
        key = self._key("agent", task, msgspec.to_builtins(msgspec.structs.replace(brief, phase="")))
        roster = self._run.session.roster
        earlier = roster.asked_by(key)
        is_new = not earlier or self._past.is_to_be_retried(*earlier)

        async def delegated() -> Any:
            if is_new:
                await self._may_run(key, brief.checks)
                self._team.assign(key, "" if earlier else task, brief, earlier[0] if earlier else None)
            asked = roster.asked_by(key)
            assert asked
            self.reports.append(report := await self._team.report_of(*asked))
            if report.outcome in FINISHED and brief.lands:
                self.promised |= dict.fromkeys(brief.checks)
            answer = then(asked[0], report)
            return await self._at_work(answer) if asyncio.iscoroutine(answer) else answer

        return self._beside(f"{key} {(earlier[1] if earlier else 0) + is_new}", delegated())

    async def _may_run(self, key: str, commands: tuple[str, ...] | list[str]) -> None:
        """A script's commands pass the policy as a model's do."""
        for number, command in enumerate(commands):
            try:
                action = Shell(command).action(self._run.toolbox.context())
            except ToolError as error:
                raise Raised(str(error)) from error
            await self._admitted(f"{key} {number}", action)

    async def _admitted(self, about: str, action: Action) -> str:
        """It waits for the user as long as anything else is going on. Gives what they said."""
        while True:
            with suppress(Waiting), self._team.at_work():
                admission = await authority.admit(self._run, about, action)
                if isinstance(admission, Observation):
                    raise Raised(f"{admission.summary} {admission.body}".strip())
                return admission.answer
            while (gate := authority.gate_about(self._run, about)) and not gate.answer:
                await asyncio.sleep(POLL)

    async def _pause(self, seconds: float, early: asyncio.Event) -> None:
        """It does not keep a run that is stopping."""
        end = time.monotonic() + seconds
        with self._team.at_work():
            while not (early.is_set() or self._team.halt) and (left := end - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(early.wait(), min(left, POLL))
        if self._team.halt:
            await asyncio.Future()

    async def _at_work(self, work: Awaitable[Any]) -> Any:
        with self._team.at_work():
            return await work

    def _beside(self, key: str, work: Coroutine[Any, Any, Any]) -> "asyncio.Future[Any]":
        """A failure of the machine is not the script's to catch."""

        async def guarded() -> Any:
            try:
                return await work
            except Raised:
                raise
            except Exception as error:
                self._team.fail(error)
                raise asyncio.CancelledError from error

        self.outstanding.add(task := self._team.beside(guarded()))
        self._keys[task] = key
        if key in self._past.turns:
            self._turns.setdefault(self._past.turns[key], set()).add(task)
        task.add_done_callback(self.outstanding.discard)
        task.add_done_callback(lambda it: it.cancelled() or it.exception())  # the script may never ask for it
        task.add_done_callback(lambda _: work.close())  # if it was cancelled before it began
        return task

    def _key(self, *parts: Any) -> str:
        """The same call may be made many times, so it counts which."""
        content = digest(json.dumps(parts, sort_keys=True).encode())[:24]
        self._counts[content] += 1
        return f"{content}-{self._counts[content]}"
