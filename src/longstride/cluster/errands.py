"""Having a worker do something, and hearing how it went. Words travel as blobs, so that Temporal sees none."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from longstride.cluster.queues import Order, Queues, Task
from longstride.cluster.staff import Staff
from longstride.errors import Outage, StrideError, UsageError
from longstride.journal.records import Cluster
from longstride.journal.store import Journal

MOST_TRIES = 3
"""Of a job that ends in a fault, since that may be one worker's alone."""
T = TypeVar("T")


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    value: Any = None
    fault: str | None = None
    wrong_usage: bool = False
    retry_after: float | None = None


def written(journal: Journal, root: Path, value: object) -> str:
    return journal.blobs_of(root).put(msgspec.json.encode(value))


def read(journal: Journal, blob: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(journal.blobs.get(blob), type=kind)
    except msgspec.DecodeError as error:
        raise StrideError(f"Another machine speaks another version ({error}). Upgrade Longstride on each.") from error


class Errands:
    """Of one goal or run."""

    def __init__(self, journal: Journal, queues: Queues, cluster: Cluster, notice: Callable[[str], None]) -> None:
        self._journal, self._queues, self._cluster, self._notice = journal, queues, cluster, notice
        self._staff = Staff(journal)

    @classmethod
    async def connect(cls, journal: Journal, cluster: Cluster, notice: Callable[[str], None]) -> "Errands":
        return cls(journal, await Queues.connect(cluster.temporal, Staff(journal).team), cluster, notice)

    def order(self, task: Task, owner: str, subject: str = "", blob: str = "", labels: Collection[str] = ()) -> Order:
        return Order(task, owner, subject, blob, tuple(sorted({*labels, *self._cluster.labels})))

    def is_served(self, order: Order) -> bool:
        return not self._staff.want(order.labels)

    async def send(self, order: Order, *, wait: bool = True) -> Any:
        """Gives the answer's value, or raises its fault."""
        for tries in range(1, MOST_TRIES + 1):
            if (missing := self._staff.want(order.labels)) and not wait:
                self._notice(missing)
            warning = asyncio.create_task(self._warn(order.labels, missing))
            try:
                blob = await self._queues.do(order, self._cluster.lost_after, self._notice, wait=wait)
            finally:
                warning.cancel()
            if not (answer := read(self._journal, blob, Answer) if blob else Answer()).fault:
                return answer.value
            if answer.retry_after or answer.wrong_usage:
                break
            await asyncio.sleep(tries if tries < MOST_TRIES else 0)
        assert answer.fault
        if answer.retry_after is not None:
            raise Outage(answer.fault, answer.retry_after)
        raise (UsageError if answer.wrong_usage else StrideError)(answer.fault)

    async def send_while(self, order: Order, wanted: Callable[[], bool]) -> Any:
        """`None` if it was called off. It may be in a queue that nobody serves, where it would never end by itself."""
        job = asyncio.create_task(self.send(order))
        try:
            while not (await asyncio.wait([job], timeout=1))[0]:
                if not wanted():
                    return await self.call_off(order)
            return job.result()
        finally:
            job.cancel()

    async def until_taken(self, taken: Callable[[], bool]) -> None:
        """For a moment, and only if there is a worker, so that what the user looks at next shows the work running."""
        for _ in range(0 if self._staff.want(self._cluster.labels) else 50):
            if taken():
                break
            await asyncio.sleep(0.1)

    async def call_off(self, order: Order) -> None:
        await self._queues.call_off(order)

    async def _warn(self, labels: Collection[str], missing: str | None) -> None:
        """Not of a worker that is just starting. One that is lost later is missed too."""
        with suppress(StrideError):
            while True:
                await asyncio.sleep(5 if missing else 60)
                before, missing = missing, self._staff.want(labels)
                if before and missing:
                    return self._notice(missing)
