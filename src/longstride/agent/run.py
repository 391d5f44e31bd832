"""What one process holds while it drives a session or a verification."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from longstride.agent.observer import Observer
from longstride.agent.overseer import Halt, Overseer, Stop
from longstride.agent.session import Session
from longstride.agent.team import Team
from longstride.agent.toolbox import Toolbox
from longstride.journal import events as ev
from longstride.journal.records import Permission, Proof, Variant
from longstride.journal.store import Entry, Journal
from longstride.policy import hosts
from longstride.policy.gates import Gate
from longstride.policy.grants import Grants
from longstride.policy.lending import Loans
from longstride.policy.permissions import Need
from longstride.policy.proxy import Proxy
from longstride.policy.secrets import Secrets
from longstride.settings import Check, Mode, Settings
from longstride.workspace.place import Place
from longstride.workspace.workspace import Workspace

if TYPE_CHECKING:
    from longstride.models.client import Model
    from longstride.proof.scene import Scene, Work

# Made again for nothing, if a power cut takes them. An agent's paid replies and its effects are never among these.
_CHEAP = ev.Called | ev.Delivered | ev.Delegated | ev.Charged | ev.Reported
_CHEAP_FOR_AN_AGENT = _CHEAP | ev.SessionStarted | ev.RunStarted | ev.RunEnded
_ON = {Variant.CURRENT: "", Variant.ORIGINAL: " with the original tests", Variant.BASELINE: " on the starting files"}


class Run:
    def __init__(
        self,
        journal: Journal,
        session: Session,
        place: Place,
        settings: Settings,
        environ: Mapping[str, str],
        observer: Observer,
        overseer: Overseer | None = None,
    ) -> None:
        self.journal, self.session, self.observer = journal, session, observer
        self.overseer = overseer or Overseer()
        parent, above = self.overseer.parent, self.overseer.above
        self.root: Run = parent.root if parent else self
        """The run that the user started. Gates, grants and the budget are its."""
        self.lineage: tuple[str, ...] = (*(parent.lineage if parent else filter(None, [above])), session.id)
        self.host: Run | None = parent if parent and parent.workspace.place == place else None
        """The parent, if this agent works on the parent's own files."""
        self.grants = Grants(journal, place.project)
        lent = [loan.partition("=")[0] for loan in settings.lend]
        folders = [place.root, place.cwd, *[place.project] * bool(place.origin)]
        self.secrets: Secrets = self.host.secrets if self.host else Secrets(environ, folders, lent)
        self._loans = Loans(settings.lend, self.secrets.values)
        self.workspace: Workspace = Workspace(place, journal.home, session.id, environ, self.secrets.mask_bytes)
        self.workspace.gateway, self.workspace.notice = self.proxy(), observer.notice
        self.workspace.learn, self.workspace.untouched = self._learn_secrets, lambda: not session.spans
        if self.host:
            self.workspace.join(self.host.workspace)
        self._settings = settings
        self.passing_hosts: dict[int, Sequence[str]] = {}
        """Hosts allowed once, by the number of the command that they were allowed for."""
        self.denied_hosts: list[str] = []
        self.snapshotted = False
        self.extensions = Settings()
        self.attended = self.insists = False
        """A person is talking to the agent; and they have named checks that must pass, whatever it changes."""
        self.model: Model | None = None
        self.wanted_mode: Mode | None = None
        self.paused: Stop | None = None
        """Nothing that a model has asked for is done any more in this turn, by any agent of it."""
        self.streamed: list[str] = []
        """The reply that is coming in."""
        self.toolbox, self.team = Toolbox(self), Team(self)
        self.still = asyncio.Lock()
        """Held through an effect or a proof, so that no agent's work lands in the middle of one."""
        self._floor = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self.workspace.configure(self._settings)
        if remote := self.workspace.remote:
            await remote.connected()  # before a token is spent
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        try:
            await self.toolbox.close()
        finally:
            await self.workspace.close()

    def begin(self, model: "Model | None", *, insists: bool) -> None:
        """A turn."""
        self.model, self.insists, self.snapshotted, self.wanted_mode = model, insists, False, None
        self.paused = None
        self.streamed.clear()
        self.overseer.begin(self)

    def append(self, *events: ev.Event, synced: bool = True) -> None:
        cheap = _CHEAP_FOR_AN_AGENT if self.depth else _CHEAP
        synced = synced and not all(isinstance(event, cheap) for event in events)
        if depot := self.overseer.depot:
            events = (*depot.packs_for(self, events), *events)
        at = self.journal.append(self.session.stream, events, after=self.session.length, synced=synced)
        if not self.session.length:
            self.observer.opened(self.session.id)
        for event in events:
            self.session.apply(Entry(at, event))
            self.observer.event(event)

    @property
    def mode(self) -> Mode:
        """With no sandbox, nothing would hold `auto` to its word, so it asks, unless the user chose to have none."""
        mode = self.overseer.allowed_mode() or self.session.settings.mode
        return Mode.ASK if mode is Mode.AUTO and self.workspace.unguarded and not self.workspace.remote else mode

    @property
    def given_mode(self) -> Mode:
        """The latest word on it, which the session may not have taken up yet."""
        return self.overseer.allowed_mode() or self.wanted_mode or self.session.settings.mode

    @property
    def depth(self) -> int:
        return len(self.lineage) - 1

    def granted(self) -> list[Permission]:
        return self.grants.held_by(self.lineage[0])

    def before_step(self) -> None:
        if self.root.paused:
            raise Halt(self.root.paused)
        self.root.team.reserve(self)
        self.overseer.before_step(self)

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        """One question at a time, whichever agent it comes from."""
        async with self._floor:
            return await self.observer.ask(gate)

    async def snapshot(self, also: Collection[str] = ()) -> str:
        first = await self._settle_baseline()
        return first if first and not also else await self.workspace.snapshot(also)

    async def glance(self, also: Collection[str] = ()) -> str:
        """A snapshot that is good enough to tell an effect's changes by."""
        await self._settle_baseline()
        return await self.workspace.glance(also)

    async def _settle_baseline(self) -> str | None:
        """With the first snapshot of a run. Into it goes whatever the user changed between runs."""
        session, workspace = self.session, self.workspace
        if self.snapshotted:
            return None
        if self.host:  # or this agent's work would be taken for the user's
            await self.host._settle_baseline()
        elif workspace.remote:  # while nothing of this run's can have a part in it
            await workspace.remote.prepare()
        tree, refs = await asyncio.gather(workspace.snapshot(), workspace.keep_history())
        baseline = session.baseline_with(tree, workspace.snapshots)
        self.append(ev.Snapshotted(tree, baseline, refs if session.first is None else {}))
        self.snapshotted = True
        return tree

    async def prove(
        self,
        work: "Work",
        approvals: Mapping[str, str],
        *,
        claim: bool,
        settings: Settings | None = None,
        guard: bool = False,
    ) -> tuple[Proof, "Scene"]:
        from longstride.proof.prover import Prover
        from longstride.proof.trials import Trials

        def announce(check: Check, variant: Variant) -> None:
            self.observer.busy(f"checking {check.name or check.command}{_ON[variant]}")

        settings, blobs = settings or self.session.settings, self.journal.blobs_of(self.session.stream.root)
        prover = Prover(
            self.workspace,
            settings,
            blobs,
            Trials(self.workspace, settings, blobs, self.proxy),
            earlier=self.session.runs,
            record=lambda run: self.append(ev.CheckRan(run)),
            announce=announce,
            guard=guard,
        )
        async with self.still:
            proof, scene = await prover.prove(work, approvals, claim=claim)
        self.append(ev.Proved(proof, claim))
        self.denied_hosts.clear()
        return proof, scene

    def proxy(self, also: Sequence[str] = ()) -> Proxy:
        workspace = self.workspace

        def lasts(command: int) -> bool:
            if job := workspace.jobs.get(command):
                return job.exit_code is None
            return command == self.session.effects and bool(self.session.begun)  # it is about to start

        def granted() -> list[str]:
            once = [name for command, names in self.passing_hosts.items() if lasts(command) for name in names]
            standing = [it.subject for it in self.granted() if it.kind == Need.HOST]
            return [*self.session.settings.allow_hosts, *map(hosts.tidy, also), *standing, *once]

        return Proxy(granted, self._host_decided, workspace.place.root, workspace.environ, self._loans)

    def _learn_secrets(self, environ: Mapping[str, str]) -> None:
        for name, value in environ.items():
            self.secrets.consider(name, value, secret=False)

    def _host_decided(self, decision: ev.HostDecided) -> None:
        if not decision.allowed:
            if (note := f"{hosts.joined(decision.host, decision.port)} ({decision.reason})") in self.denied_hosts:
                return  # a client's retries must not fill the journal
            self.denied_hosts.append(note)
        self.append(decision)
