"""Our whole use of Temporal. A job is one workflow of one activity, so its history never grows past a dozen events,
however long it runs and however often it is retried. What it is given, and gives back, are ids."""

import asyncio
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from pathlib import Path

import platformdirs
from temporalio import workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from longstride.errors import StrideError, UsageError
from longstride.journal.blobs import digest
from longstride.text import one_line

ACTIVITY = "stride"
PATIENCE = 600
"""Seconds for which we wait for a Temporal that has answered before."""
_RECOVERED = 120
"""A wait that lasts so long has been answered meanwhile."""
_LONGEST_NAME = 200
"""In bytes. Temporal takes 1,000, or 255 in its own example for SQL, and lengthens a queue's name for partitions."""
_REFUSALS = (
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
)


class Task(StrEnum):
    LEAD = "lead"
    TODO = "todo"
    PROOF = "proof"
    AGENT = "agent"
    MERGE = "merge"

    @property
    def takes_a_seat(self) -> bool:
        """The others are waited for by those that do, so they must never queue behind them."""
        return self in (Task.TODO, Task.AGENT)


@dataclass(frozen=True)
class Order:
    task: Task
    owner: str
    """The goal, or the workflow's run."""
    subject: str = ""
    """The todo, or the agent."""
    blob: str = ""
    """Holds whatever else the worker must know."""
    labels: tuple[str, ...] = ()
    """Which the worker must have."""

    @property
    def id(self) -> str:
        """While a job is under way, to order it again is to wait for that one. With other labels it is another job,
        since the first may be in a queue that nobody serves."""
        what = (self.subject and f"({self.subject})") or self.blob[:16] or self.task
        return _fitted(" ".join(["stride", self.owner, what, *self.labels]))


@workflow.defn(name="stride", sandboxed=False)
class Job:
    @workflow.run
    async def run(self, order: list[str], queue: str, lost_after: float) -> str:
        answer: str = await workflow.execute_activity(
            ACTIVITY,
            order,
            task_queue=queue,
            start_to_close_timeout=timedelta(days=3650),
            heartbeat_timeout=timedelta(seconds=lost_after),
            retry_policy=RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=10)),
        )
        return answer


def vetted(address: str) -> str:
    if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", address := address.strip()):
        raise UsageError("--temporal takes HOST:PORT, such as 127.0.0.1:7233. A key goes in TEMPORAL_API_KEY.")
    return address


def key_files() -> list[Path]:
    """Where Temporal's client finds its keys, which no agent may read."""
    named = [os.environ.get(it) for it in ("TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH")]
    return [Path(it).resolve() for it in (*named, platformdirs.user_config_path("temporalio", roaming=True)) if it]


class Queues:
    """Those of one team. Their names hold its journal's id, so no job reaches a worker that could not read it."""

    def __init__(self, client: Client, address: str, team: str) -> None:
        self.client, self.address, self.base = client, address, f"stride-{team}"

    @classmethod
    async def connect(cls, address: str, team: str) -> "Queues":
        """TLS, the API key and the namespace come from Temporal's own variables and profiles."""
        try:
            options = ClientConfig.load_client_connect_config() | {"target_host": address}
            async with asyncio.timeout(20):
                client = await Client.connect(**options, runtime=Runtime(telemetry=TelemetryConfig(logging=None)))
                await client.count_workflows("WorkflowType = 'none'")  # the namespace is there, and we may use it
        except (RuntimeError, RPCError, OSError, ValueError) as error:
            raise _unreachable(address, error) from error
        return cls(client, address, team)

    def name(self, labels: Sequence[str], *, seats: bool) -> str:
        return _fitted("/".join([self.base, "agents" if seats else "chores", *sorted(labels)]))

    async def do(
        self,
        order: Order,
        lost_after: float,
        notice: Callable[[str], None],
        *,
        wait: bool = True,
    ) -> str | None:
        """Gives the job's answer, or `None` if it was called off. To cancel this leaves the job running."""
        down_since = failed_at = -math.inf
        handle, queue = None, self.name(order.labels, seats=order.task.takes_a_seat)
        while True:
            try:
                handle = handle or await self.client.start_workflow(
                    Job.run,
                    args=[[order.task, order.owner, order.subject, order.blob], queue, lost_after],
                    id=order.id,
                    task_queue=self.base,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    task_timeout=timedelta(seconds=5),
                )
                return await handle.result() if wait else None
            except WorkflowFailureError:
                return None
            except RPCError as error:
                if handle and error.status is RPCStatusCode.NOT_FOUND:  # Temporal has lost its data, and we have not
                    handle = None
                    continue
                now = time.monotonic()
                down_since, failed_at = now if now > failed_at + _RECOVERED else down_since, now
                if error.status in _REFUSALS or now > down_since + PATIENCE:
                    raise _unreachable(self.address, error) from error
                notice(f"Temporal at {self.address} does not answer. The work goes on when it does.")
                await asyncio.sleep(1)

    async def call_off(self, order: Order) -> None:
        """A worker that has the job hears of it with its next heartbeat."""
        with suppress(RPCError):
            await self.client.get_workflow_handle(order.id).terminate(rpc_timeout=timedelta(seconds=5))


def _fitted(name: str) -> str:
    if len(whole := name.encode()) <= _LONGEST_NAME:
        return name
    return f"{whole[: _LONGEST_NAME - 33].decode(errors='ignore')}~{digest(whole)[:32]}"


def _unreachable(address: str, error: Exception) -> StrideError:
    causes = re.findall(r'message: "([^"]+)"', str(error)) or [str(error) or "it gave no answer"]
    return StrideError(
        f"Cannot use Temporal at {address}: {one_line(causes[-1], 300).rstrip('.')}. See that it runs, and check "
        "TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and the TEMPORAL_TLS variables."
    )
