"""Installing a project's packages in a slot, whenever what it needs has changed."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

from longstride.errors import StrideError
from longstride.workspace import lockfiles
from longstride.workspace.denials import Denial, denial
from longstride.workspace.jobs import Job
from longstride.workspace.slots import Installed, Slot
from longstride.workspace.workspace import Workspace

LONGEST = 1800
_SHOWN_OUTPUT = 3000
JOB = -1  # the agent's commands count from 1, and hooks have 0


class SetupFailed(StrideError):
    pass


def usual(root: Path) -> str | None:
    """A guess at the command that installs the project's packages."""
    return _installs(root, os.listdir(root), os.environ.get("PATH"))


def is_due(slot: Slot, command: str | None) -> bool:
    last = slot.installed
    needs = lockfiles.digests(slot.place.root, slot.names)
    return needs not in (last.before, last.after) or command not in (None, last.command)


async def set_up(slot: Slot, workspace: Workspace, command: str | None) -> None:
    if workspace.remote:
        await workspace.remote.set_up(command, tidy=not slot.mark)
        return
    if not is_due(slot, command):
        return
    root, last = slot.place.root, slot.installed
    needs = lockfiles.digests(root, slot.names)
    changed = [name for name, digest in needs.items() if digest not in (last.before.get(name), last.after.get(name))]
    line = command or _installs(root, changed, workspace.environ.get("PATH"))
    if not line or (not command and workspace.unguarded):
        return
    before = await asyncio.to_thread(slot.begin_setup)
    job = (await workspace.shell()).start(JOB, line, root, workspace.outputs / "setup")
    await finish(job, f"in {root}")
    await asyncio.to_thread(slot.end_setup, before, Installed(command, needs, lockfiles.digests(root, slot.names)))


def _installs(root: Path, names: Iterable[str], path: str | None) -> str | None:
    return " && ".join(filter(None, (lockfiles.install(root, name, path) for name in sorted(names)))) or None


async def finish(job: Job, where: str) -> None:
    try:
        await job.wait(LONGEST)
        code, output = job.exit_code, job.news(4 * _SHOWN_OUTPUT)[0][-_SHOWN_OUTPUT:].strip()
    finally:
        if job.exit_code is None:
            await job.kill()
        job.close()
    if job.unknown:
        raise StrideError(
            f"The setup command `{job.command}` was cut off {where}. Check the connection, then try again."
        )
    if code != 0:
        how = f"did not finish in {LONGEST} s" if code is None else f"failed with exit code {code}"
        step = "Mend it, or give another `setup` command."
        if denial(output) is Denial.NETWORK or "403" in output:
            step = f"If it needs to download packages, pass --allow-host registries. Otherwise: {step.lower()}"
        raise SetupFailed(f"The setup command `{job.command}` {how} {where}:\n{output}\n{step}")
