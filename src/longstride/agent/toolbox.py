"""What a run's tools work with."""

from typing import TYPE_CHECKING

from longstride.journal.records import Proof
from longstride.tools.registry import Context

if TYPE_CHECKING:
    from longstride.agent.run import Run


class Toolbox:
    def __init__(self, run: "Run") -> None:
        self._run = run

    def context(self, number: int = 0) -> Context:
        run, session = self._run, self._run.session
        return Context(
            run.workspace,
            run.journal.blobs,
            run.secrets,
            session.seen,
            session.since,
            self._run_checks,
            session.id,
            run.overseer.goal,
            run.overseer,
            session.settings.mode,
            run.denied_hosts,
            number,
        )

    async def close(self) -> None:
        pass

    async def _run_checks(self) -> Proof:
        await self._run.snapshot()
        return (await self._run.prove(self._run.session.work, {}, claim=False))[0]
