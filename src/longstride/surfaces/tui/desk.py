"""The app's hold on one session at a time: it starts the work, and watches it as the `Observer`."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from longstride import workflows  # noqa: F401  (for its tool)
from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.agent.roster import Member
from longstride.agent.sitting import Sitting, checked
from longstride.errors import StrideError, UsageError
from longstride.journal import events as ev
from longstride.journal.records import Decision, Image, Outcome
from longstride.journal.store import Journal, Kind, Stream
from longstride.models.choice import NoModel
from longstride.models.keys import NoKey
from longstride.policy.gates import Gate
from longstride.settings import Mode
from longstride.surfaces.transcript import headline
from longstride.surfaces.tui import approvals, bars, connecting
from longstride.surfaces.tui.attachments import Attachments
from longstride.surfaces.tui.blocks import Block, Command, Drawn, Note
from longstride.surfaces.tui.story import Story, in_the_app
from longstride.text import clip, one_line
from longstride.tools.registry import render
from longstride.workspace.place import Place

if TYPE_CHECKING:
    from longstride.surfaces.tui.app import StrideApp

T = TypeVar("T")
Work = Coroutine[Any, Any, object]
_INHERITED = ("model", "base_url", "effort", "mode", "sandbox", "allow_hosts", "allow_local", "add_dirs", "lend")
_RECENT_SESSIONS = 50
_LONGEST_NOTE = 4000
"""An error may quote all that was pasted."""


class Desk(Observer):
    app: "StrideApp"
    sitting: Sitting
    story: Story

    def __init__(self, journal: Journal, options: Mapping[str, Any], cwd: str | None) -> None:
        self.journal, self.options, self.cwd = journal, dict(options), cwd
        """The journal outlives each sitting's own. The options are those of a new session."""
        self.attachments = Attachments(journal.blobs_of(Place.find(cwd).root if journal.home.blobs_url else ""))
        self.work: asyncio.Task[None] | None = None
        self.doing, self.since = "", 0.0
        self.window: int | None = None
        self.queued: list[str] = []
        self.proposals = ""
        self.followed_goals: set[str] = set()
        self._noted: set[str] = set()
        self.mode_before_plan: Mode | None = None
        self.shown = self.steerable = self._steady = self._steered = False
        self._held = AsyncExitStack()
        self._notices: list[str] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._measuring: asyncio.Task[None] | None = None
        self._reviewing: asyncio.Task[None] | None = None

    async def open(self, name: str | None, options: Mapping[str, Any], *, new: bool) -> None:
        """If that fails, the session in hand stays."""
        stack, self._notices = AsyncExitStack(), []
        how: dict[str, Any] = {"cwd": self.cwd, "observer": self, "attended": True}
        self._steady = True
        try:
            opening = Sitting.new(options, **how) if new else Sitting.existing(name, options, **how)
            sitting = await stack.enter_async_context(opening)
            await self._let_go()
        finally:
            notices, self._notices, self._steady = self._notices, None, False
        self._held, self.sitting, self.window = stack, sitting, None
        self.welcome = Drawn(lambda width: bars.welcome(width, sitting.settings, sitting.backend, sitting.place.cwd))
        self.story = Story(self.journal, sitting.session, (entry.event for entry in sitting.entries), self.welcome)
        self.mode_before_plan = self.story.mode_before_plan
        self.queued = [it.text for it in sitting.unread]
        self.story.blocks += [Note(text, "yellow") for text in notices]
        if self.shown:
            self.app.feed.show(self.story.blocks)
            self.measure()

    async def close(self) -> None:
        self.interrupt()
        for task in self._tasks - {self.work}:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._let_go()

    async def let_go_for(self, action: Callable[[Journal, Stream], T]) -> T:
        """For what blocks and takes the session's lock itself. Escape cannot cut it short."""
        stream, settings, mode = self.sitting.session.stream, self.sitting.settings, self.mode_before_plan
        self._steady = True
        try:
            await self._let_go()
            return await self.in_thread(action)
        finally:
            await self.open(stream.id, {}, new=False)
            self.sitting.settings, self.mode_before_plan = settings, mode

    async def in_thread(self, action: Callable[[Journal, Stream], T]) -> T:
        def with_its_own_journal() -> T:
            with Journal(self.journal.home) as journal:
                return action(journal, self.sitting.session.stream)

        return await asyncio.to_thread(with_its_own_journal)

    @property
    def can_go_on(self) -> bool:
        session = self.sitting.session
        if session.ended:
            return bool(self.queued) or session.ended.outcome not in (Outcome.VERIFIED, Outcome.UNVERIFIED)
        return bool(session.length and (self.queued or session.claim is None))

    @property
    def plan(self) -> str | None:
        """The one that waits for approval."""
        session = self.sitting.session
        planned = session.settings.plan and self.sitting.settings.plan and not (self.work or self.can_go_on)
        return session.ended.answer if planned and session.ended else None

    def recent(self, *kinds: type[ev.Event]) -> list[ev.Event]:
        """From this workspace's latest sessions, the newest first."""
        streams = self.journal.streams(Kind.SESSION, self.sitting.place.root)[:_RECENT_SESSIONS]
        entries = [entry for stream in streams for entry in reversed(self.journal.read(stream.id, *kinds))]
        return [entry.event for entry in sorted(entries, key=lambda entry: -entry.at)]

    def inherited(self, *more: str) -> dict[str, Any]:
        """The options of a goal or a workflow that is started from this session."""
        settings = self.sitting.settings
        return {name: msgspec.to_builtins(it) for name in (*_INHERITED, *more) if (it := getattr(settings, name))}

    def set_mode(self, name: str) -> None:
        settings = self.sitting.settings
        if self.work and (name == "plan" or settings.plan):
            raise UsageError("Planning begins and ends between turns. Wait, or press Esc first.")
        self._stop_reviewing()
        if name == "plan" and not settings.plan:
            self.mode_before_plan = settings.mode
        self.configure({"plan": name == "plan", "mode": Mode.READ_ONLY if name == "plan" else name})
        self.options |= {} if name == "plan" else {"mode": name}

    def configure(self, options: Mapping[str, Any]) -> None:
        self.sitting.configure(options)
        if not self.sitting.session.length:
            self.welcome.changed()
        self._changed()

    # Starting and stopping work.

    def spawn(self, work: Work) -> "asyncio.Task[None]":
        """Beside whatever else goes on. What fails is told, and the app goes on."""

        async def told() -> None:
            try:
                await work
            except (StrideError, OSError) as error:
                self.note(in_the_app(str(error)), "red")
            except Exception as error:
                self.app.crash(error)

        def done(task: "asyncio.Task[None]") -> None:
            work.close()  # one that was cancelled before it began
            self._tasks.discard(task)
            self._changed()

        self._tasks.add(task := asyncio.create_task(told()))
        task.add_done_callback(done)
        return task

    def must_be_idle(self, what: str) -> None:
        if self.work:
            raise UsageError(f"{what} has to wait until the work stops. Esc stops it now.")

    def begin(self, work: Work, doing: str, *, steerable: bool = False) -> None:
        """The one thing that the session is doing. A message can be queued only while that is `steerable`."""
        length = self.sitting.session.length

        def done(task: "asyncio.Task[None]") -> None:
            self.work = None
            self.story.drop_stream()
            if task.cancelled() and self.sitting.session.length == length:
                self.note(f"Interrupted: {one_line(doing)}", "yellow")
            if not task.cancelled() and self.shown and self._steered and self.queued:
                self.send(None)

        self._stop_reviewing()
        self._steered, self.steerable = False, steerable
        self.doing, self.since, self.work = doing, time.monotonic(), self.spawn(work)
        self.work.add_done_callback(done)
        self._changed()

    def review(self, plan: str) -> None:
        self._stop_reviewing()
        self._reviewing = self.spawn(approvals.review_plan(self, plan))

    def _stop_reviewing(self) -> None:
        """Other work or another mode overtakes the question."""
        if self._reviewing:
            self._reviewing.cancel()

    def afterwards(self, work: Work) -> None:
        """From within the work in hand: once that has ended."""
        assert self.work
        self.work.add_done_callback(lambda _: self.spawn(work))

    def interrupt(self) -> None:
        if self.work and not self.work.cancelling() and not self._steady:
            self.doing = "stopping"
            self.work.cancel()

    def send(self, message: str | None) -> None:
        """During work it steers. `None` goes on from where the work stopped."""
        message = message and checked(message, "message")
        images = self.attachments.of(message or "", self.sitting.place.cwd)
        if not self.work:
            self.begin(self._turn(message, images), "thinking", steerable=True)
        elif not self.steerable:
            raise UsageError("Wait for this to end, or press Esc.")
        elif message:
            self.sitting.steer(message, images)
            self.queued.append(message)
            self._steered = True

    async def command(self, command: str) -> None:
        observation = await self.sitting.command(command)
        if not self.sitting.session.length:
            self.add(Command(command, render(observation)))

    def count_proposals(self) -> None:
        from longstride.surfaces.tui import remembering

        self.proposals = remembering.waiting(self)

    def measure(self) -> None:
        async def ask_the_model() -> None:
            with suppress(StrideError):
                self.window = await self.sitting.window()

        if self.sitting.session.length and not (self._measuring and not self._measuring.done()):
            self._measuring = self.spawn(ask_the_model())

    async def _turn(self, message: str | None, images: list[Image]) -> None:
        length = self.sitting.session.length
        if self._measuring:
            self._measuring.cancel()
        try:
            if images and not (await self.sitting.model()).takes_images:
                self.note(
                    "This model is not known to take images, so it gets none. `images = true` overrides.", "yellow"
                )
            result = await self.sitting.turn(message, images)
        except (NoModel, NoKey):
            await connecting.welcome(self)
            return
        finally:
            if message and self.sitting.session.length == length:
                self.app.give_back(message)
        self.measure()
        self.count_proposals()
        if self.queued:
            self._steered = result.outcome is not Outcome.ERROR
        elif self.sitting.session.settings.plan and result.answer and result.outcome is Outcome.UNVERIFIED:
            self.review(result.answer)
        else:
            self.app.call_user(f"{result.outcome}: {result.reason or result.answer or ''}", urgent=False)

    async def _let_go(self) -> None:
        if self._measuring:
            self._measuring.cancel()
        await self._held.aclose()

    # Showing.

    def add(self, block: Block) -> None:
        self.story.blocks.append(block)
        self._changed()

    def note(self, text: str, style: str = "dim") -> None:
        self.add(Note(clip(text, _LONGEST_NOTE), style))

    def note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.note(text, "yellow")

    def _changed(self) -> None:
        if self.shown:
            self.app.redraw_soon()

    def event(self, event: ev.Event) -> None:
        self.story.apply(event)
        match event:
            case ev.EffectStarted(call) if call in self.sitting.session.pending:
                self.busy(f"running {headline(self.sitting.session.pending[call]).partition(' ')[0]}")
            case ev.Delegated():
                self.busy("waiting for its agents")
            case ev.UserSaid():
                self.queued = [it.text for it in self.sitting.unread]
            case ev.Replied() if self.sitting.session.steps == 1 or not self.window:
                self.measure()
        self._changed()

    def of_agent(self, lineage: tuple[Member, ...], event: ev.Event) -> None:
        self.story.of_agent(lineage[-1].id, event)
        if isinstance(event, ev.RunEnded):  # else the next frame is soon enough
            self._changed()

    def text(self, delta: str) -> None:
        self.story.stream(delta)
        self.doing = "writing" if self.doing == "thinking" else self.doing

    def notice(self, text: str) -> None:
        if self._notices is not None:
            self._notices.append(text)
        else:
            self.story.drop_stream()
            self.note(
                in_the_app(text).replace("with --model", "with /model"),
                "dim" if text.startswith("Using ") else "yellow",
            )

    def busy(self, text: str) -> None:
        self.doing = text

    def ended(self, result: Result) -> None:
        if result.outcome is Outcome.ERROR and not self.sitting.session.ended:  # the journal could not be written
            self.note(in_the_app(result.reason or ""), "red")

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        self.app.call_user(one_line(gate.opened.question, 200), urgent=True)
        if agent := self.story.tree.waits(gate.opened.agent):
            self.story.moved(agent)
        self.story.asked(gate.id, self.story.tree.asker(gate.opened.agent))
        answer = await approvals.answer(self, gate)
        if answer and answer.decision is Decision.MODE:
            self.sitting.configure({"mode": answer.text})
        return answer
