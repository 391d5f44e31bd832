"""A workflow's agent on a worker: an ordinary session, in a checkout of the files that its run had."""

import asyncio
import os
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import structs

from longstride.agent import child, isolation, mail
from longstride.agent.depot import Depot
from longstride.agent.isolation import Judgement, OwnFiles
from longstride.agent.observer import Observer
from longstride.agent.overseer import Halt, Overseer, Stop, out_of, sent_back
from longstride.agent.roster import FINISHED
from longstride.agent.run import Run
from longstride.agent.sitting import Sitting
from longstride.cluster import purse, terms
from longstride.cluster.posts import Machine
from longstride.cluster.queues import Order, Task
from longstride.goals.seat import Meter
from longstride.journal import events as ev
from longstride.journal.records import Cluster, Outcome, Proof, Verdict
from longstride.journal.store import Journal, Kind, Stream
from longstride.policy import config
from longstride.settings import Check, Settings, converted
from longstride.workspace import slots
from longstride.workspace.place import Place

STOPPED = Stop(Outcome.WAITING, "The run that started it has stopped.")
NEEDS_WORK = Stop(Outcome.WAITING, "It has more to do, now that the work of others is merged in.")
_DRAINED = Stop(Outcome.CANCELLED, "Its worker is shutting down.")
_THE_RUN_S = ("checks", "hidden_checks", "no_check", "max_steps", "max_tokens", "max_cost", "max_time", "plan")


class Request(msgspec.Struct, frozen=True):
    cluster: Cluster
    root: str
    cwd: str
    files: ev.Packed
    """The run's, as they are now."""
    task: ev.Delegated
    first: str
    briefing: str
    settings: dict[str, Any]
    insisting: bool
    """On the model that they name."""
    declared: tuple[Check, ...]
    no_check: bool
    """With `declared`, of the whole run."""
    also: list[str]
    """Checks that it must not break."""
    orders: int
    """Any order beyond so many is one to stop."""


class Delivery(msgspec.Struct, frozen=True):
    """The rest is in the agent's stream."""

    number: int
    files: ev.Packed | None = None
    """What it began from, and what it made of that."""
    left_behind: tuple[str, ...] = ()


class _Files(OwnFiles):
    def __init__(self, slot: slots.Slot, request: Request) -> None:
        super().__init__(slot, request.task.brief, Settings(checks=request.declared, no_check=request.no_check))
        self._files = request.files

    async def theirs(self) -> str:
        return self._files.trees[0]

    def head(self) -> str | None:
        return self._files.commit


class Guest(Overseer, Observer):
    judges = True
    depot: Depot

    def __init__(
        self, machine: Machine, journal: Journal, depot: Depot, budget: purse.Purse, order: Order, request: Request
    ) -> None:
        self._machine, self._journal, self._budget, self._request = machine, journal, budget, request
        self.depot, self.above, self._merging = depot, order.owner, order.task is Task.MERGE
        self.briefing, self.assignment, self._brief = request.briefing, request.task.number, request.task.brief
        self._stream, self._moved = Stream(order.subject, Kind.AGENT, request.root), False
        self._meter: Meter | None = None

    async def work(self, project: Place) -> Delivery | None:
        """`None` if it is to go on with another worker. Its next job may go to any, so the checkout is not kept."""
        request, home, lineage = self._request, self._journal.home, (self.above or "", self._stream.id)
        await asyncio.to_thread(self.depot.unpack, [request.files])
        self._machine.log(f"run {self.above}: agent {self._stream.id} is at work")
        try:
            with _Files(slots.take(home, project, isolation.owner_name(*lineage), os.environ), request) as self._files:
                place, settings = self._files.place, self._settings(project)
                async with Sitting(self._journal, self._stream, place, settings, self, overseer=self) as sitting:
                    return await self._sit(sitting)
        finally:
            isolation.release_all(home, project.root, *lineage)

    async def _sit(self, sitting: Sitting) -> Delivery | None:
        request, session, files = self._request, sitting.session, self._files
        self._meter = Meter(session) if purse.is_needed(sitting.settings) else None
        await files.lay_out(session, anew=self.depot.is_elsewhere(session, files.place))
        self._moved = files.fresh and bool(session.effects)
        try:
            if self._merging and session.claim is not None:
                result = await sitting.turn()
            else:
                result = await child.to_an_outcome(sitting, request.task, request.first, self.briefing)
        finally:
            if self._meter:
                self._budget.pay(self._meter.owed(leaving=True))
        if result.reason == _DRAINED.reason:
            return None
        base, tree = session.baseline, await files.unlanded(session)
        if not (base and tree):
            return Delivery(self.assignment)
        pack = await asyncio.to_thread(self.depot.pack, [base, tree], beyond=request.files.trees)
        left = await files.left_behind(result) if self._brief.lands and result.outcome in FINISHED else ()
        return Delivery(self.assignment, structs.replace(pack, trees=(base, tree)), left)

    def _settings(self, project: Place) -> Settings:
        request, own = self._request, config.extensions(self._journal, project.root, os.environ)
        settings, theirs = terms.on_a_worker(own, request.settings, insisting=request.insisting), request.settings
        setup = self._machine.clones.setup_of(request.cluster.remote) or settings.setup
        given = converted(theirs, Settings)
        return structs.replace(settings, setup=setup, **{key: getattr(given, key) for key in _THE_RUN_S})

    # As its overseer

    def begin(self, run: Run) -> None:
        if self._request.files not in run.session.packs:
            run.append(self._request.files)

    async def ready(self, run: Run) -> None:
        await self._files.set_up(run)
        if self._files.fresh:
            run.append(self.depot.placed(run.session, run.workspace.place, anew=self._moved))
            self._files.fresh = False

    def before_step(self, run: Run) -> None:
        if self._machine.draining.is_set():
            raise Halt(_DRAINED)
        if len(mail.orders(self._journal, self._stream.id)) > self._request.orders:
            raise Halt(STOPPED)
        if self._merging:  # nothing else lands meanwhile, so it must not take long
            raise Halt(NEEDS_WORK)
        if self._meter and not self._meter.reserved.holds(run.session):
            if flag := self._budget.reserve(run.root.session.settings):
                raise Halt(out_of(flag))
            self._meter.reserved.add(run.session)

    def objection(self, claim: str) -> str | None:
        return child.objection_to(claim, self._brief)

    async def prove(self, run: Run, approvals: Mapping[str, str]) -> Judgement:
        brief, files = self._brief, self._files
        await run.workspace.end_commands()
        changed = brief.lands and await isolation.project_files(run) != run.session.baseline
        if changed and (objection := await files.catch_up(run)):
            return sent_back(await run.snapshot(), objection)
        if brief.checks or not brief.lands or (changed and brief.isolated):
            return await files.prove(run, approvals, self._request.also if changed else ())
        return Proof(await run.snapshot(), Verdict.UNPROVEN, time.time()), None

    # As its observer

    def event(self, event: ev.Event) -> None:
        if self._meter and isinstance(event, ev.Replied | ev.Compacted | ev.Charged):
            self._budget.pay(self._meter.owed())

    def notice(self, text: str) -> None:
        self._machine.log(f"run {self.above}: {text}")
