"""`stride worker`: taking jobs from Temporal's queues until it is told to stop."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker as Poller

from longstride.cluster import staff
from longstride.cluster.clones import Clones
from longstride.cluster.posts import HandedBack, Machine
from longstride.cluster.projects import Projects
from longstride.cluster.queues import ACTIVITY, Job, Order, Queues, Task
from longstride.errors import StrideError, Unreachable
from longstride.journal.store import Journal, new_id
from longstride.journal.worker_events import Advertised
from longstride.release import VERSION

MOST_CHORES = 200
_BEAT, _LONGEST_IDLE = 1, 300


class Worker:
    def __init__(self, journal: Journal, machine: Machine, jobs: int) -> None:
        self._journal, self._machine, self._jobs = journal, machine, jobs
        self._seats, self._projects = asyncio.Semaphore(jobs), Projects(journal, machine)
        self._running: dict[tuple[str, ...], asyncio.Task[object]] = {}

    @classmethod
    async def connect(
        cls,
        journal: Journal,
        address: str,
        *,
        name: str,
        labels: tuple[str, ...],
        jobs: int,
        clones: Clones,
        log: Callable[[str], None],
    ) -> "Worker":
        logging.getLogger("temporalio").setLevel(logging.ERROR)  # it would warn of each job that we hand back
        journal.blobs.reach()
        queues = await Queues.connect(address, staff.Staff(journal).team)
        return cls(journal, Machine(name, labels, clones, queues, asyncio.Event(), log), jobs)

    def drain(self) -> None:
        self._machine.draining.set()

    async def serve(self, *, drain: float) -> None:
        """Once it drains, it takes no more jobs, and each agent has `drain` seconds to finish its step."""
        machine, known, id = self._machine, staff.Staff(self._journal), new_id()
        pollers: dict[Poller, asyncio.Task[None]] = {}
        served: set[tuple[str, ...]] = set()

        def poll(queue: str, **what: object) -> None:
            poller = Poller(
                machine.queues.client,
                task_queue=queue,
                identity=f"{machine.name} {id}",
                build_id=VERSION,
                graceful_shutdown_timeout=timedelta(seconds=drain),
                max_heartbeat_throttle_interval=timedelta(seconds=2 * _BEAT),
                disable_eager_activity_execution=True,
                **what,  # type: ignore[arg-type]
            )
            pollers[poller] = asyncio.create_task(poller.run())

        with self._journal.presence(staff.STREAM.id, id), self._journal.watch([staff.STREAM.id]) as watch:
            known.advertise(Advertised(id, machine.name, machine.labels, self._jobs, VERSION))
            # No workflow stays with this worker, which may hang. A busy machine must not be taken for a deadlock.
            poll(machine.queues.base, workflows=[Job], max_cached_workflows=0, debug_mode=True)
            try:
                while not machine.draining.is_set():
                    with suppress(Unreachable):
                        known.refresh()
                    for labels in [it for it in known.wanted - served if set(it) <= set(machine.labels)]:
                        served.add(labels)
                        for seats, most in ((True, self._jobs), (False, MOST_CHORES)):
                            queue = machine.queues.name(labels, seats=seats)
                            poll(queue, activities=[self._perform], max_concurrent_activities=most)
                    for task in (it for it in pollers.values() if it.done()):
                        raise StrideError(f"Temporal at {machine.queues.address} refuses us: {task.exception()}")
                    await self._projects.close(unused_for=_LONGEST_IDLE)
                    with suppress(Unreachable):
                        await watch.changed(0.5)
            finally:
                self.drain()
                await self._wind_down(pollers, drain)

    async def _wind_down(self, pollers: dict[Poller, asyncio.Task[None]], drain: float) -> None:
        await asyncio.sleep(0)  # one that has only just been made must start before it can stop
        stopping = [asyncio.create_task(it.shutdown()) for it, task in pollers.items() if not task.done()]
        if stopping:
            await asyncio.wait(stopping, timeout=drain + 15)  # Temporal may be down
        await self._projects.close(unused_for=0)

    @activity.defn(name=ACTIVITY)
    async def _perform(self, words: list[str]) -> str:
        """What it raises has Temporal try again, here or elsewhere, and is stored there: so it holds no text."""
        task, owner, subject, blob = words
        order = Order(Task(task), owner, subject, blob)
        beating = asyncio.create_task(_beat())
        try:
            async with self._alone(order), self._seat() if order.task.takes_a_seat else nullcontext():
                return await self._projects.answer(order, again=activity.info().attempt > 1)
        except Unreachable as error:
            self._machine.log(str(error))
        except HandedBack:
            pass
        except Exception:
            self._machine.log(traceback.format_exc())
        finally:
            beating.cancel()
        raise ApplicationError("Handed back. The worker's log says why.") from None

    @asynccontextmanager
    async def _alone(self, order: Order) -> AsyncIterator[None]:
        """A job can come back to a worker that was thought lost. Its earlier self gives way."""
        key, task = (order.owner, order.subject or order.id), asyncio.current_task()
        assert task
        while earlier := self._running.get(key):
            if not earlier.cancelling():
                earlier.cancel()
            await asyncio.wait([earlier])
        self._running[key] = task
        try:
            if self._machine.draining.is_set():
                raise HandedBack
            yield
        finally:
            del self._running[key]

    @asynccontextmanager
    async def _seat(self) -> AsyncIterator[None]:
        """Each queue of a worker with labels may bring it a full load."""
        try:
            await asyncio.wait_for(self._seats.acquire(), 2)
        except TimeoutError:
            raise HandedBack from None
        try:
            yield
        finally:
            self._seats.release()


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_BEAT)
