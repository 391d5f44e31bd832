"""Where candidates are measured and proved: a checkout in which no agent works, laid out anew for every run."""

import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from msgspec import structs

from longstride.agent.run import Run
from longstride.journal.records import Proof
from longstride.journal.store import new_id
from longstride.proof.rig import Held, Rig, tried
from longstride.proof.trials import Trials
from longstride.settings import Check, Mode
from longstride.text import valid
from longstride.workflows.optimizer import numbers
from longstride.workflows.optimizer.numbers import NoScore, Reading
from longstride.workspace import setup, slots
from longstride.workspace.denials import denial
from longstride.workspace.git import commit_of
from longstride.workspace.workspace import Workspace

_TAIL = 600
_DENIED = "It runs in a sandbox with no network, which only the user can widen: --allow-host, --allow-local, --add-dir."


class Lab(Rig):
    def __init__(self, run: Run, slot: slots.Slot, timeout: float) -> None:
        super().__init__(run.journal.blobs_of(run.session.stream.root), run.observer.busy)
        self._slot, self._timeout = slot, timeout
        self._settings = structs.replace(run.session.settings, mode=Mode.AUTO)
        self._workspace = Workspace(slot.place, run.journal.home, new_id(), run.workspace.environ, run.workspace.mask)
        self._workspace.gateway = run.proxy()
        self._trials = Trials(self._workspace, self._settings, self._blobs, run.proxy)
        self._head = commit_of(run.workspace.place.root, "HEAD") or None

    @classmethod
    @asynccontextmanager
    async def open(cls, run: Run, timeout: float) -> AsyncIterator[Self]:
        with slots.take(run.journal.home, run.workspace.place, None, run.workspace.environ) as slot:
            lab = cls(run, slot, timeout)
            try:
                await lab._workspace.configure(lab._settings)
                yield lab
            finally:
                await lab._workspace.close()
                shutil.rmtree(lab._workspace.folder, ignore_errors=True)

    async def read(self, command: str, tree: str, *, in_secret: str | None = None) -> Reading:
        output = await self.output(command, tree, in_secret=in_secret)
        try:
            return numbers.last_in(output)
        except NoScore as fault:
            raise NoScore(_with_output(str(fault), output)) from None

    async def output(self, command: str, tree: str, *, in_secret: str | None = None) -> str:
        async with self._holding(tree) as held:
            run = await tried(held, Check(command, timeout=self._timeout), tree, in_secret=in_secret)
        place = self._workspace.place
        output = valid(self._blobs.get(run.output).decode(errors="replace"))
        output = output.replace(f"{place.root}/", "").replace(f"{place.project}/", "")
        if run.exit_code is None:
            raise NoScore(_with_output(f"did not finish in {self._timeout:g} s (--timeout)", output))
        if run.exit_code:
            raise NoScore(_with_output(f"exited with {run.exit_code}", output) + f"\n{_DENIED}" * bool(denial(output)))
        return output

    async def proof_of(self, tree: str, baseline: str) -> Proof:
        proof, _ = await self.prove(tree, baseline, self._settings, {})
        problems = tuple(map(without_pointers, proof.problems))
        return structs.replace(proof, problems=problems, passed_at_start=False)  # which here goes without saying

    @asynccontextmanager
    async def _holding(self, tree: str) -> AsyncIterator[Held]:
        """Anew each time, so that no run finds what the one before it has stored or rewritten."""
        await self._workspace.with_snapshots(lambda _: self._slot.fill(tree, self._head))
        try:
            await setup.set_up(self._slot, self._workspace, self._settings.setup)
        finally:
            await self._workspace.end_commands()
        yield self._slot, self._workspace, self._trials


def without_pointers(problem: str) -> str:
    """To saved output, which only the session that ran the check can read."""
    return re.sub(r"\nAll of its output: \S+", "", problem)


def _with_output(fault: str, output: str) -> str:
    tail = output.strip()[-_TAIL:]
    return f"{fault}. Its output ends:\n{tail}" if tail else f"{fault}."
