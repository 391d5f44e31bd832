"""Running checks in a checkout where no agent works, on whichever tree is asked for."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from itertools import islice

from longstride.journal.blobs import Blobs
from longstride.journal.records import CheckRun, Proof, Variant
from longstride.proof.prover import Prover
from longstride.proof.scene import Scene, Work
from longstride.proof.trials import Subject, Trials
from longstride.settings import Check, Settings
from longstride.workspace.ignored import survey
from longstride.workspace.slots import Slot
from longstride.workspace.workspace import Workspace

_RUNS_KEPT = 2000

Held = tuple[Slot, Workspace, Trials]


class Rig:
    """It remembers results, so that a proof runs a check once on a tree."""

    def __init__(self, blobs: Blobs, busy: Callable[[str], None]) -> None:
        self._blobs, self._busy = blobs, busy
        self._runs: dict[str, CheckRun] = {}

    def _holding(self, tree: str) -> AbstractAsyncContextManager[Held]:
        """The checkout, filled with that tree and set up."""
        raise NotImplementedError

    async def prove(
        self, tree: str, baseline: str, settings: Settings, approvals: Mapping[str, str]
    ) -> tuple[Proof, Scene]:
        def announce(check: Check, variant: Variant) -> None:
            self._busy(f"checking {check.name or check.command}")

        def keep(run: CheckRun) -> None:
            self._runs.pop(run.key, None)
            self._runs[run.key] = run

        async with self._holding(tree) as (slot, workspace, trials):
            for key in list(islice(self._runs, max(len(self._runs) - _RUNS_KEPT - 4 * len(settings.checks), 0))):
                del self._runs[key]
            prover = Prover(
                workspace, settings, self._blobs, trials, earlier=self._runs, record=keep, announce=announce
            )
            try:
                return await prover.prove(Work(baseline, checking=[(slot.ready_at, math.inf)]), approvals)
            finally:
                for log in workspace.outputs.iterdir():
                    log.unlink()


async def tried(held: Held, check: Check, tree: str, *, in_secret: str | None = None) -> CheckRun:
    """Just run it: no result is reused or kept, and it is no proof.

    With `in_secret`, it runs on that tree, in a copy of the checkout and with caches that nothing else sees.
    """
    _, workspace, trials = held
    ignored = await workspace.with_snapshots(
        lambda it: survey(it.place.root, it.ignored() if in_secret else [], Work(tree).author)
    )
    subject = Subject(Variant.CURRENT, in_secret or tree, ignored)
    return await trials.run(check, subject, "", hidden=bool(in_secret), only=())
