"""One process's hold on a session, for one turn or many. Every surface comes through here."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

import msgspec

from longstride.agent import authority, context, mail, opening, outsider, versions, wording
from longstride.agent.catalogue import Folder, find, place_of, the_user_s_own
from longstride.agent.loop import drive
from longstride.agent.observer import Observer
from longstride.agent.overseer import Overseer
from longstride.agent.result import Result, result_of
from longstride.agent.run import Run
from longstride.agent.session import Reason, Session
from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Image, Observation, Outcome, Proof, Status, on_workers
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.models.choice import choose
from longstride.models.client import Model
from longstride.policy import config
from longstride.release import VERSION
from longstride.settings import Backend, Mode, Server, Settings
from longstride.text import plain, valid
from longstride.tools import output
from longstride.tools.registry import render
from longstride.workspace import git
from longstride.workspace.jobs import Job
from longstride.workspace.place import Place
from longstride.workspace.sandbox import backends
from longstride.workspace.sandbox.lookup import path_outside
from longstride.workspace.workspace import Level

LONGEST_TASK = 1_000_000
_TAIL = 2000
OF_THE_MODEL = ("effort", "key_command", "context_window", "images", "stall_seconds", "retries")


class Sitting:
    """A session is stored with its first turn, and only once nothing is wrong with its settings."""

    def __init__(
        self,
        journal: Journal,
        stream: Stream,
        place: Place,
        settings: Settings | None,
        observer: Observer,
        *,
        attended: bool = False,
        overseer: Overseer | None = None,
    ) -> None:
        """With no `settings`, the session keeps its own. In an `attended` one, jobs outlive a turn."""
        self.journal, self.place, self._stream, self._observer = journal, place, stream, observer
        self._attended, self._overseer = attended, overseer or Overseer()
        self._wanted, self._insists = settings, False
        self._run: Run | None = None
        self._model: tuple[object, Model] | None = None
        self._early: list[str] = []
        self.servers: dict[str, Server] = {}
        """Beside those of the settings. Set them before the first turn."""
        self._commands = 0
        self._driving = False
        self._held = AsyncExitStack()

    @classmethod
    @asynccontextmanager
    async def new(
        cls,
        options: Mapping[str, Any],
        *,
        cwd: Folder,
        observer: Observer,
        attended: bool = False,
        overseer: Overseer | None = None,
    ) -> AsyncIterator[Self]:
        place = Place.find(cwd)
        with Journal(Home.find(os.environ)) as journal:
            settings, notes = config.load(journal, place.root, config.ProjectSettings.read(place.root), os.environ)
            stream = Stream(new_id(), Kind.WORKFLOW if overseer and overseer.script else Kind.SESSION, str(place.root))
            async with cls(journal, stream, place, settings, observer, attended=attended, overseer=overseer) as sitting:
                sitting.configure(options)
                for note in notes:
                    observer.notice(note)
                yield sitting
            if not sitting.session.length:  # it never began, so nothing of it is kept
                shutil.rmtree(journal.home.state / "sessions" / stream.id, ignore_errors=True)
                (journal.home.folder("locks") / stream.id).unlink(missing_ok=True)

    @classmethod
    @asynccontextmanager
    async def existing(
        cls, name: str | None, options: Mapping[str, Any], *, cwd: Folder, observer: Observer, attended: bool = False
    ) -> AsyncIterator[Self]:
        with Journal(Home.find(os.environ)) as journal:
            stream = find(journal, name, cwd)
            started = the_user_s_own(journal, stream)
            if stream.kind is Kind.WORKFLOW:
                raise UsageError(f"A script drives this session. `stride workflow resume {stream.id}` goes on with it.")
            async with cls(journal, stream, place_of(started), None, observer, attended=attended) as sitting:
                sitting.configure(options)
                root = sitting.place.root
                for note in config.load(journal, root, config.ProjectSettings.read(root), os.environ)[1]:
                    observer.notice(note)
                yield sitting

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            # One that moves between machines must be taken from a worker that hangs. Its next append fences that out.
            stack.enter_context(self.journal.hold(self._stream, everywhere=not (depot := self._overseer.depot)))
            self.entries = self.journal.read(self._stream.id)
            self.session = Session(self._stream, self.entries)
            if depot and self.session.packs:
                await asyncio.to_thread(depot.unpack, self.session.packs)
            self._held = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._held:
            if self._run:
                await self._run.close()
            if self._model:
                await self._model[1].aclose()

    @property
    def settings(self) -> Settings:
        """Those of the next turn."""
        return self._wanted or self.session.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._wanted = settings

    @property
    def backend(self) -> Backend:
        return self._run.workspace.backend if self._run else backends.choose(self.settings.sandbox, self.place.root)

    @property
    def jobs(self) -> list[Job]:
        """Those that still run."""
        return [job for job in self._run.workspace.jobs.values() if not job.silent] if self._run else []

    @property
    def unread(self) -> list[ev.UserSaid]:
        """Steering that the agent has not taken yet. The next turn begins with it."""
        return mail.unread(self.journal, self.session)

    def configure(self, options: Mapping[str, Any]) -> None:
        """For the next turn; a new mode holds from the next step."""
        if options.get("model") and options.get("agent_command"):
            raise UsageError("Another agent uses its own model. Leave out --model, or name it within --agent-command.")
        if self._attended and self.settings.agent_command:
            self._observer.notice("The app talks to a model. Another agent works only through `stride run` and goals.")
        chosen = {"agent_command": None} if options.get("model") or self._attended else {}
        self._wanted = config.with_options(self.settings, {**options, **chosen}, os.environ)
        self._insists |= bool(options.get("checks") or options.get("hidden_checks"))
        if self._run and "mode" in options:
            self._run.wanted_mode = self._wanted.mode

    def steer(self, text: str, images: Sequence[Image] = ()) -> None:
        text = checked(text, "message")
        mail.post(self.journal, self._stream, self._run.secrets.mask(text) if self._run else text, images)

    async def turn(self, message: str | None = None, images: Sequence[Image] = ()) -> Result:
        """To an outcome. With no message, the work goes on from where it stopped."""
        session, overseer = self.session, self._overseer
        if message is not None or not session.length:
            message = checked(message or "", "message" if session.length else "task")
        model = await self._worker()
        if self.settings.adapt and not (session.length or overseer.parent or overseer.above or overseer.goal):
            self._wanted = adapted(self.journal, self.settings, self._observer.notice)
        earlier, run = self._run, await self._fitting_run()
        if self.settings.publish:
            await run.workspace.shell()
        if session.length:
            self._observer.opened(session.id)
            run.append(*self._resuming(run, message, tuple(images), restarted=run is not earlier))
        else:
            run.append(*self._opening(run, message or "", tuple(images)))
        self._wanted = None
        run.begin(model, insists=self._insists)
        try:
            self._driving = True
            ended = await drive(run, model)
        except asyncio.CancelledError:
            self._observer.ended(self._result(run, session.ended or ev.RunEnded(Outcome.CANCELLED)))
            raise
        finally:
            self._driving = False
        self._insists &= ended.outcome is not Outcome.VERIFIED
        self._observer.ended(result := self._result(run, ended))
        return result

    async def command(self, command: str) -> Observation:
        """The user's own, between turns. It runs with their authority, and the model is shown its output."""
        run, self._commands = await self._fitting_run(), self._commands + 1
        job = await run.workspace.start(
            -self.session.length - self._commands, command, Level.OUTSIDE, takes_input=False
        )
        try:
            await job.wait(output.LONGEST_WAIT)
        finally:
            await job.kill()
            body, whole = job.news(output.MOST_BYTES)
            run.workspace.forget(job, keep_log=not whole)
        status = Status.FAILED if job.exit_code else Status.OK
        rest = None if whole else f"`read` or `search` output:{job.id} for the rest."
        observation = Observation(status, f"exit {job.exit_code}", body.rstrip("\n"), rest)
        told = valid(run.secrets.mask(wording.USER_RAN.format(command=command, result=render(observation))))
        if self.session.length:
            run.append(ev.RuntimeSaid(told, Reason.COMMAND))
        else:
            self._early.append(told)
        return observation

    async def check(self) -> Proof:
        """Prove the files as they stand, between turns."""
        run = await self._between_turns("`stride verify` proves the working tree.")
        await run.snapshot()
        return (await run.prove(self.session.work, authority.approvals(run), claim=True))[0]

    async def compact(self, focus: str = "") -> None:
        model = await self._chosen_model()
        await context.compact(await self._between_turns("There is nothing to summarise."), model, focus)

    async def window(self) -> int:
        return await (await self.model()).window()

    async def model(self) -> Model:
        """That of the turn in hand, else of the next."""
        return self._model[1] if self._driving and self._model else await self._chosen_model()

    async def prepare(self) -> None:
        """Raises now what the next turn would, if the sandbox or the model cannot be had. It starts neither."""
        await self._fitting_run()
        await self._worker()

    def reconnect(self) -> None:
        """The next turn reads its key afresh."""
        self._model = self._model and (None, self._model[1])

    def latest_output(self) -> list[str]:
        """The last lines of the command that is being waited for."""
        jobs = self._run.workspace.jobs if self._run else {}
        job = jobs.get(self.session.effects if self.session.begun else min([0, *jobs]))
        with suppress(OSError), open(job.log if job else os.devnull, "rb") as log:
            tail = os.pread(log.fileno(), _TAIL, max(os.fstat(log.fileno()).st_size - _TAIL, 0))
            return [line for line in plain(tail).splitlines() if line.strip()]
        return []

    async def _between_turns(self, advice: str) -> Run:
        if not self.session.length:
            raise UsageError(f"This session has not begun. {advice}")
        run, settings = await self._fitting_run(), config.stored(self.settings)
        if settings != self.session.settings:
            run.append(*self._new_terms(), ev.SettingsChanged(settings))
        run.snapshotted = False
        return run

    async def _worker(self) -> Model | None:
        """`None` when another agent does the work, or other machines, which alone need a key."""
        if (script := self._overseer.script) and on_workers(script.cluster):
            return None
        if not self.settings.agent_command:
            return await self._chosen_model()
        outsider.vet(self.settings)
        return None

    async def _chosen_model(self) -> Model:
        settings, parent = self.settings, self._overseer.parent
        if parent and parent.model and _model_of(settings) == _model_of(parent.session.settings):
            self._model = self._model or (None, parent.model.sibling())
            return self._model[1]
        choice = await choose(settings.model, settings.base_url, os.environ)
        self._wanted = msgspec.structs.replace(settings, model=choice.model, base_url=choice.base_url)
        if choice.note:
            self._observer.notice(choice.note)
        fields = {name: getattr(settings, name) for name in OF_THE_MODEL}
        key = (choice.model, choice.base_url, fields)
        if not self._model or self._model[0] != key:
            environ = dict(os.environ)
            if settings.key_command:  # it runs outside the sandbox
                environ["PATH"] = path_outside([self.place.root, self.place.project], environ)
            earlier, self._model = self._model, (key, Model(choice, environ=environ, **fields))
            if earlier:
                await earlier[1].aclose()
        if settings.max_cost and not self._model[1].priced():
            raise UsageError(f"No price is known for {choice.model}, so --max-cost could not hold. Use --max-tokens.")
        return self._model[1]

    async def _fitting_run(self) -> Run:
        """The last turn's, with its jobs, unless the settings call for another sandbox."""
        settings = self.settings
        if self._run and not self._run.workspace.fits(settings):
            await self._run.close()
            self._run = None
        if not self._run:
            if settings.mode is not Mode.READ_ONLY:
                git.program()  # before a token is spent
            if settings.sandbox:
                backends.choose(settings.sandbox, self.place.root)
            parent, environ = self._overseer.parent, dict(os.environ)
            run = Run(self.journal, self.session, self.place, settings, environ, self._observer, self._overseer)
            run.attended = self._attended
            run.extensions = (
                parent.extensions if parent else config.extensions(self.journal, self.place.project, environ)
            )
            servers = run.extensions.mcp_servers | self.servers
            run.extensions = msgspec.structs.replace(run.extensions, mcp_servers=servers)
            self._run = await run.__aenter__()
        for key in self._model[1].secrets if self._model else ():
            self._run.secrets.consider("API_KEY", key, secret=True)
        return self._run

    def _opening(self, run: Run, task: str, images: tuple[Image, ...]) -> list[ev.Event]:
        place, overseer = self.place, self._overseer
        preface = "" if overseer.script else "\n\n".join([opening.preface(run, self.settings), *self._early])
        system = "" if overseer.script else opening.system_prompt()
        task, system, preface = map(run.secrets.mask, (task, system, preface))
        origin = str(place.origin.root) if place.origin else None
        started = ev.SessionStarted(
            str(place.root), str(place.cwd), task, system, preface, images, overseer.goal, overseer.todo, origin
        )
        if place.origin and place.origin.berth:
            started = msgspec.structs.replace(started, berth=str(place.origin.berth))
        if self.settings.agent_command:
            started = msgspec.structs.replace(started, briefing=valid(run.secrets.mask(overseer.briefing)))
        if run.depth:
            started = msgspec.structs.replace(started, parent=run.lineage[-2])
        return [started, *self._starting(system)]

    def _starting(self, system: str) -> list[ev.Event]:
        settings, overseer = config.stored(self.settings), self._overseer
        hashes = (versions.hashed(system), versions.tools_of(settings)) if system else ()
        started = ev.RunStarted(settings, overseer.assignment, VERSION, *hashes)
        script = overseer.script if overseer.script != self.session.script else None
        return [started, *([ev.Scripted(script)] if script else [])]

    def _resuming(self, run: Run, message: str | None, images: tuple[Image, ...], *, restarted: bool) -> list[ev.Event]:
        session, unread = self.session, self.unread
        ended = session.ended and session.ended.outcome
        spoken = bool(message or unread)
        events = self._starting(session.started.system)
        if session.script:
            return events
        if restarted and session.effects and (session.pending or session.claim is None or spoken):
            events += [ev.RuntimeSaid(wording.RESTARTED, Reason.NOTE)] * _had_leftovers(session)
        if session.claim is None or spoken:
            events += self._new_terms()
        if ended is Outcome.FAILED and not spoken:
            events.append(ev.RuntimeSaid(wording.GO_ON, Reason.NOTE))
        if message or (spoken and ended is Outcome.CANCELLED):
            for about in session.gates:
                authority.withdraw(run, about, "The user sent a new message.")
        if spoken and ended is Outcome.CANCELLED:
            events += [ev.EffectEnded(id, wording.interrupted(session, id)) for id in session.pending]
            for member in list(session.roster.open.values()):
                run.team.write_off(member, by_user=not run.depth)
        sender = run.lineage[-2] if run.depth else None
        return [*events, *unread, *([ev.UserSaid(run.secrets.mask(message), images, sender=sender)] if message else [])]

    def _new_terms(self) -> list[ev.Event]:
        changed = wording.terms(self.settings) != wording.terms(self.session.settings)
        return [ev.RuntimeSaid(wording.new_terms(self.settings), Reason.NOTE)] * changed

    def _result(self, run: Run, ended: ev.RunEnded) -> Result:
        abouts = self.session.gates if ended.outcome is Outcome.WAITING else ()
        gates = [gate for about in abouts if (gate := authority.gate_about(run, about)) and not gate.answer]
        return result_of(self.session, ended, gates)


def adapted(journal: Journal, settings: Settings, notice: Callable[[str], None]) -> Settings:
    """With the promoted profile, if the user asks for that and names none. A session keeps the one it began with."""
    if settings.profile or not settings.adapt:
        return settings
    from longstride.agent.promotions import promoted

    if not settings.work_class:
        notice("--adapt needs a --work-class, so the profile is the default one.")
    elif profile := promoted(journal, settings):
        notice(f"The profile is {profile.name}, which was promoted for this model and {settings.work_class} work.")
        return msgspec.structs.replace(settings, profile=profile)
    return settings


def _model_of(settings: Settings) -> list[object]:
    return [getattr(settings, name) for name in ("model", "base_url", *OF_THE_MODEL)]


def checked(text: str, what: str) -> str:
    text = valid(text).removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not text:
        raise UsageError(f"The {what} is empty. Say what the agent should do.")
    if len(text) > LONGEST_TASK:
        raise UsageError(
            f"The {what} has more than {LONGEST_TASK:,} characters. Put the bulk in a file, and name that."
        )
    return text


def _had_leftovers(session: Session) -> bool:
    """Whether the model may be counting on a job or a temporary file."""
    return any(
        " job " in attempt.observation.summary or "/tmp" in attempt.call.arguments or "TMPDIR" in attempt.call.arguments
        for attempt in session.recent
    )
