"""One session that an editor has open: it starts the work, and watches it as the `Observer`."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from acp import schema as acp
from msgspec import structs

from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.agent.roster import Member
from longstride.agent.sitting import Sitting, checked
from longstride.errors import StrideError, UsageError
from longstride.journal import events as ev
from longstride.journal.records import Decision, Image, Outcome
from longstride.journal.store import Conflict, Journal, Stream
from longstride.models.quirks import EFFORTS
from longstride.policy import config
from longstride.policy.gates import Gate, answer_gate, still_open, understand
from longstride.settings import Mode, Server, nearest
from longstride.surfaces import talk
from longstride.surfaces.acp import calls, gates
from longstride.surfaces.acp.editor import Editor
from longstride.surfaces.acp.telling import Telling
from longstride.text import one_line

T = TypeVar("T")
_BETWEEN_GLANCES = 0.5


class Thread(Observer):
    sitting: Sitting
    telling: Telling

    def __init__(self, editor: Editor, cwd: str, servers: Mapping[str, Server]) -> None:
        self.editor, self._cwd, self._servers = editor, cwd, dict(servers)
        self.work: asyncio.Task[Result | None] | None = None
        self.interrupted: asyncio.Task[Result | None] | None = None
        self.interruptions = 0
        self.mode_before_plan: Mode | None = None
        self.lost = False
        """Another process took the session while we had let go of it."""
        self._held = AsyncExitStack()
        self._early: list[str] | None = []
        self._steering: list[str] = []
        self._steerable = self._steady = False

    @property
    def id(self) -> str:
        return self.sitting.session.id

    async def open(self, name: str | None, options: Mapping[str, Any]) -> None:
        await self._take(name, options)
        if name is not None:
            self._keep_only_folders_of(options)
        stream, settings = self.sitting.session.stream, self.sitting.settings
        self.telling = Telling(self.sitting.journal, stream, partial(self.editor.tell, stream.id))
        self.mode_before_plan = None if settings.plan else settings.mode

    def greet(self) -> None:
        """Once the editor knows the session, and its history."""
        notices, self._early = self._early or [], None
        for text in notices:
            self.telling.note(text)

    async def close(self) -> None:
        self.interrupt()
        if self.work:
            await asyncio.wait([self.work])
        await self._held.aclose()

    async def let_go_for(self, action: Callable[[Journal, Stream], T]) -> T:
        """For what blocks and takes the session's lock itself. A cancellation cannot cut it short."""
        settings, self._steady = self.sitting.settings, True
        try:
            await self._held.aclose()
            return await self.in_thread(action)
        finally:
            self._early, self._steady, self.lost = [], False, True
            await self._take(self.id, {})
            self.sitting.settings, self.telling.journal = settings, self.sitting.journal
            self._early, self.lost = None, False

    async def in_thread(self, action: Callable[[Journal, Stream], T]) -> T:
        def with_its_own_journal() -> T:
            with Journal(self.sitting.journal.home) as journal:
                return action(journal, self.sitting.session.stream)

        return await asyncio.to_thread(with_its_own_journal)

    async def _take(self, name: str | None, options: Mapping[str, Any]) -> None:
        how: dict[str, Any] = {"cwd": self._cwd, "observer": self, "attended": True}
        opening = Sitting.new(options, **how) if name is None else Sitting.existing(name, options, **how)
        self.sitting = await self._held.enter_async_context(opening)
        self.sitting.servers = self._servers

    def _keep_only_folders_of(self, options: Mapping[str, Any]) -> None:
        """And of the user's settings. An editor names all its folders each time, and the user may have closed one."""
        sitting, root = self.sitting, self.sitting.place.root
        files = config.load(sitting.journal, root, config.ProjectSettings.read(root), os.environ)[0]
        named = config.with_options(files, options, os.environ).add_dirs
        kept = tuple(it for it in sitting.settings.add_dirs if it in named)
        sitting.settings = structs.replace(sitting.settings, add_dirs=kept)

    # Modes and other choices.

    @property
    def modes(self) -> acp.SessionModeState:
        modes = [
            acp.SessionMode(id=name, name=name.capitalize(), description=f"The agent {meaning}.")
            for name, meaning in talk.MODES.items()
        ]
        return acp.SessionModeState(current_mode_id=talk.mode_of(self.sitting.settings), available_modes=modes)

    @property
    def choices(self) -> list[Any]:
        modes = [
            acp.SessionConfigSelectOption(value=it.id, name=it.name, description=it.description)
            for it in self.modes.available_modes
        ]
        efforts = [acp.SessionConfigSelectOption(value=it, name=f"Effort: {it}") for it in ("default", *EFFORTS)]
        mode, effort = self.modes.current_mode_id, self.sitting.settings.effort or "default"
        return [
            acp.SessionConfigOptionSelect(id="mode", name="Mode", category="mode", current_value=mode, options=modes),
            acp.SessionConfigOptionSelect(
                id="effort", name="Effort", category="thought_level", current_value=effort, options=efforts
            ),
        ]

    def set_mode(self, name: str) -> None:
        settings = self.sitting.settings
        if name not in talk.MODES:
            modes = ", ".join(talk.MODES)
            raise UsageError(f"There is no mode {one_line(name)!r}{nearest(name, talk.MODES)}. The modes are {modes}.")
        if self._steerable and (name == "plan") != settings.plan:
            raise UsageError("Planning begins and ends between turns. Wait, or stop this one first.")
        if name == "plan" and not settings.plan:
            self.mode_before_plan = settings.mode
        self.sitting.configure({"plan": name == "plan", "mode": Mode.READ_ONLY if name == "plan" else name})
        self.editor.tell(self.id, acp.CurrentModeUpdate(current_mode_id=name))
        self.editor.tell(self.id, acp.ConfigOptionUpdate(config_options=self.choices))

    # Starting and stopping work.

    def begin(self, work: Coroutine[Any, Any, Result | None]) -> "asyncio.Task[Result | None]":
        def done(_: object) -> None:
            work.close()  # one that was cancelled before it began
            self.work = None

        self.work = asyncio.create_task(work)
        self.work.add_done_callback(done)
        return self.work

    def interrupt(self) -> None:
        self.interruptions += 1
        if self.work and self.work is not self.interrupted and not self._steady:
            self.interrupted = self.work
            self.work.cancel()

    def steer(self, message: str, images: Sequence[Image]) -> None:
        if not self._steerable:
            raise UsageError("Wait for this to end, or stop it.")
        self.sitting.steer(message, images)
        self._steering.append(self.sitting.unread[-1].text)

    async def send(self, message: str | None, images: Sequence[Image] = ()) -> Result:
        """To an outcome, past any plan that the user approves. `None` goes on from where the work stopped."""
        if message is not None and self._answers(message := checked(message, "message")) and not images:
            message = None
        if images and not (await self.sitting.model()).takes_images:
            self.notice("This model is not known to take images, so it gets none. `images = true` overrides.")
        while True:
            result = await self._turn(message, images)
            message, images = None, ()
            if self.sitting.unread and result.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED):
                continue
            if not (self.sitting.settings.plan and result.answer and result.outcome is Outcome.UNVERIFIED):
                return result
            if not (mode := await gates.review_plan(self, result.answer)):
                return result
            self.set_mode(mode)
            self.telling.user(message := talk.APPROVED, ())

    def _answers(self, message: str) -> bool:
        """A question that was left in the conversation is answered there."""
        session, journal = self.sitting.session, self.sitting.journal
        waiting = session.ended and session.ended.outcome is Outcome.WAITING
        for gate in still_open(journal, session.gates.values()) if waiting else ():
            with suppress(Conflict):
                if not gate.choices:
                    answer_gate(journal, gate, understand(gate, message))
                    return True
        return False

    async def _turn(self, message: str | None, images: Sequence[Image]) -> Result:
        glancing, self._steerable = asyncio.create_task(self._glance()), True
        try:
            result = await self.sitting.turn(message, images)
        finally:
            glancing.cancel()
            self._steerable = False
        if result.outcome is not Outcome.ERROR:
            await self._tell_usage()
        return result

    async def _glance(self) -> None:
        """At the output of the command that is being waited for."""
        shown: list[str] = []
        while True:
            await asyncio.sleep(_BETWEEN_GLANCES)
            if (running := list(self.sitting.session.begun)) and (lines := self.sitting.latest_output()) != shown:
                self.telling.update(running[0], content=calls.verbatim("\n".join(shown := lines)))

    async def _tell_usage(self) -> None:
        session = self.sitting.session
        cost = None if session.usage.cost_usd is None else acp.Cost(amount=session.usage.cost_usd, currency="USD")
        with suppress(StrideError):
            size = await self.sitting.window()
            self.editor.tell(self.id, acp.UsageUpdate(used=session.context_tokens, size=size, cost=cost))

    # Watching.

    def event(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted(task=task):
                self.editor.tell(self.id, acp.SessionInfoUpdate(title=calls.subject(task)))
            case ev.UserSaid(text, mailed=True) if text in self._steering:
                self._steering.remove(text)
            case ev.UserSaid(text, images, mailed=True):  # from another surface
                self.telling.user(text, images)
        if not isinstance(event, ev.RunEnded):  # notices may follow it, and the outcome comes last
            self.telling.event(event, self.sitting.session)

    def ended(self, result: Result) -> None:
        if ended := self.sitting.session.ended:
            self.telling.event(ended, self.sitting.session)

    def of_agent(self, lineage: tuple[Member, ...], event: ev.Event) -> None:
        self.telling.of_agent(lineage[0].id, event)

    def text(self, delta: str) -> None:
        self.telling.text(delta)

    def thought(self, delta: str) -> None:
        self.telling.thought(delta)

    def notice(self, text: str) -> None:
        if self._early is None:
            self.telling.note(text)
        else:
            self._early.append(text)

    def busy(self, text: str) -> None:
        if text.startswith("checking ") and not (self._steerable and self.sitting.session.pending):
            self.telling.checking(text)

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        answer = await gates.answer(self, gate)
        if answer and answer.decision is Decision.MODE:
            self.set_mode(answer.text)
        return answer
