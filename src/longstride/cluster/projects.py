"""Doing a job in its project. What is set up for one job of a goal or run is kept for the next."""

import asyncio
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from longstride.agent.depot import RUNS, Depot
from longstride.agent.ending import explain
from longstride.cluster import errands
from longstride.cluster.errands import Answer
from longstride.cluster.guests import Guest, Request
from longstride.cluster.hands import Hand
from longstride.cluster.leading import Lead
from longstride.cluster.posts import HandedBack, Machine, Post
from longstride.cluster.purse import Purse
from longstride.cluster.queues import Order, Task
from longstride.cluster.staff import Staff
from longstride.errors import StrideError, Unreachable, UsageError
from longstride.goals import rules
from longstride.goals.ledger import Ledger
from longstride.journal.records import Cluster, Outcome, on_workers
from longstride.journal.store import Journal, Kind, Stream
from longstride.text import valid
from longstride.workspace.place import Place

_SHUN = 15
"""Seconds for which a worker leaves a goal or run to the others, after a fault in it."""


@dataclass
class _Project:
    owner: str
    cluster: Cluster
    held: AsyncExitStack
    journal: Journal
    place: Place
    depot: Depot
    part: Hand | Purse
    """In a goal, or in a workflow's run."""
    jobs: int = 0
    used: float = field(default_factory=time.monotonic)


class Projects:
    def __init__(self, journal: Journal, machine: Machine) -> None:
        self._journal, self._machine = journal, machine
        self._open: list[_Project] = []
        self._opening = WeakValueDictionary[str, asyncio.Lock]()
        self._shunned: dict[str, float] = {}

    async def answer(self, order: Order, *, again: bool) -> str:
        """The blob of its `Answer`, if there is anything to say. `again` says that a worker has had it before."""
        if not (stream := next((it for it in self._journal.streams(prefix=order.owner) if it.id == order.owner), None)):
            return ""  # `stride gc` has removed it
        if time.monotonic() < self._shunned.get(order.owner, 0):
            raise HandedBack
        try:
            request = errands.read(self._journal, order.blob, Request) if stream.kind is not Kind.GOAL else None
            async with self._project(stream, request, order.task) as project:
                answer = Answer(await self._do(order, project, request, again=again))
        except (Unreachable, HandedBack):
            raise
        except (StrideError, OSError) as error:
            self._machine.log(said := explain(error))
            usage = isinstance(error, UsageError) and order.task is Task.LEAD  # it comes before any work
            fault = f"On the worker {self._machine.name}: {said}"
            answer = Answer(None, fault, usage, getattr(error, "retry_after", None))
        except Exception as error:  # a fault of ours would otherwise be tried again for ever, and in silence
            self._machine.log(traceback.format_exc())
            answer = Answer(fault=valid(f"The worker {self._machine.name} failed: {error!r}. Its log has more."))
        if answer.fault:
            self._after_a_fault(stream, order, answer)
        return "" if answer == Answer() else errands.written(self._journal, Path(stream.root), answer)

    async def close(self, *, unused_for: float) -> None:
        for project in list(self._open):
            if not project.jobs and time.monotonic() >= project.used + unused_for:
                self._open.remove(project)
                with suppress(StrideError):
                    await project.held.aclose()

    def _after_a_fault(self, stream: Stream, order: Order, answer: Answer) -> None:
        """It may be this worker's alone, which fails fast and so would be first to take every next try."""
        if len(Staff(self._journal).alive()) > 1:
            now = time.monotonic()
            self._shunned = {it: until for it, until in self._shunned.items() if until > now} | {stream.id: now + _SHUN}
        if order.task is Task.LEAD:  # nobody may be there to hear the answer
            ledger = Ledger(self._journal, stream)
            ledger.record(lambda goal: rules.end(goal, Outcome.ERROR, answer.fault or ""))
            if (cluster := ledger.goal.options.cluster) and cluster.watch and answer.retry_after is not None:
                raise HandedBack

    async def _do(self, order: Order, project: _Project, request: Request | None, *, again: bool) -> object:
        if isinstance(part := project.part, Purse):
            assert request
            guest = Guest(self._machine, project.journal, project.depot, part, order, request)
            if not (delivery := await guest.work(project.place)):
                raise HandedBack
            return delivery
        if not on_workers(project.cluster):  # the goal has been taken back
            return None
        if order.task is Task.PROOF:
            return await part.prove(order.blob)
        if order.task is Task.LEAD:
            return await self._lead(Lead(Post(self._machine, part.site.ledger, project.depot)))
        await part.work_on(order.subject, taking_over=again)
        return None

    async def _lead(self, lead: Lead) -> object:
        """A worker that drains gives it up at once, since another goes on from the journal."""
        self._machine.log(f"goal {lead.site.goal.id}: this worker leads it")
        leading, draining = asyncio.create_task(lead.lead()), asyncio.create_task(self._machine.draining.wait())
        try:
            await asyncio.wait([leading, draining], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leading.cancel()
            draining.cancel()
            await asyncio.wait([leading])
            await lead.close()
        if leading.cancelled():
            raise HandedBack
        return leading.result().outcome, leading.result().why

    @asynccontextmanager
    async def _project(self, stream: Stream, request: Request | None, task: Task) -> AsyncIterator[_Project]:
        async with self._opening.setdefault(stream.id, asyncio.Lock()):  # a slow clone holds up no other goal
            project = next((it for it in reversed(self._open) if it.owner == stream.id), None)
            if request:
                cluster, commit, cwd = request.cluster, request.files.commit, request.cwd
            else:
                known = project and isinstance(project.part, Hand) and project.part.site.ledger
                goal = known.refresh() if known else Ledger(self._journal, stream).goal
                assert goal.options.cluster and goal.began
                cluster, commit, cwd = goal.options.cluster, goal.began.start.commit, goal.created.cwd
            kept = project
            if not project or project.cluster != cluster:
                self._open.append(project := await self._set_up(stream, cluster, commit, Path(cwd)))
            project.jobs += 1
        try:
            if project is kept and task is Task.LEAD and commit:  # another goal may have had the clone meanwhile
                await asyncio.to_thread(self._machine.clones.ready, project.depot, project.place.root, commit)
            yield project
        finally:
            project.jobs, project.used = project.jobs - 1, time.monotonic()

    async def _set_up(self, stream: Stream, cluster: Cluster, commit: str | None, cwd: Path) -> _Project:
        clones, root, is_goal = self._machine.clones, Path(stream.root), stream.kind is Kind.GOAL
        home = await asyncio.to_thread(clones.home_for, cluster.remote, root)
        [clone] = home.aliases
        async with AsyncExitStack() as stack:
            journal, place = stack.enter_context(Journal(home)), Place.at(clone, clone / cwd.relative_to(root))
            depot = Depot(journal, place, cluster.remote, stream.id if is_goal else RUNS)
            if commit:
                await asyncio.to_thread(clones.ready, depot, clone, commit)
            part = Hand(Post(self._machine, Ledger(journal, stream), depot)) if is_goal else Purse(journal, stream)
            if isinstance(part, Hand):
                stack.enter_context(home.lock(part.site.runner))  # which keeps `stride gc` from its folder
                stack.push_async_callback(part.close)
            return _Project(stream.id, cluster, stack.pop_all(), journal, place, depot, part)
