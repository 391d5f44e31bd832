"""Running a task's hidden commands: on a copy of the work, after the agent has ended, in a sandbox with no network."""

import asyncio
import os
import shlex
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from longstride.errors import StrideError
from longstride.home import Home
from longstride.journal.store import new_id
from longstride.settings import Settings
from longstride.strides.evaluation import driving, suite
from longstride.strides.evaluation.suite import Solution, Task
from longstride.text import one_line, valid
from longstride.workspace.files import remove
from longstride.workspace.place import Place
from longstride.workspace.workspace import Level, Workspace

LONGEST_CHECK = 300
_CANNOT_START = (126, 127)


async def grade(home: Home, sandbox: str | None, task: Task, work: Path, answer: str) -> dict[str, bool]:
    """Whether each hidden command passed. Raises if one could not start, and the reference shows that no work could
    have made it."""
    copy = work.with_name("graded")
    commands = list(dict.fromkeys([*task.hidden_checks, *task.regression_checks, *task.probes.values()]))
    try:
        await asyncio.to_thread(_copy, work, copy)
        runs = await _run(home, sandbox, task, copy, Solution(answer=answer), commands)
        if (missing := [it for it in commands if runs[it][0] in _CANNOT_START]) and task.solution != Solution():
            await asyncio.to_thread(driving.check_out, task, copy)
            for code, output in (await _run(home, sandbox, task, copy, task.solution, missing)).values():
                if code in _CANNOT_START:
                    cause = one_line(output.strip().rpartition("\n")[2], 200)
                    raise StrideError(f"A hidden check of {task.id} cannot start: {cause}. Install what it needs.")
    finally:
        remove(copy)
    return {command: code == 0 for command, (code, _) in runs.items()}


async def _run(
    home: Home, sandbox: str | None, task: Task, folder: Path, solution: Solution, commands: Sequence[str]
) -> dict[str, tuple[int | None, str]]:
    workspace = Workspace(Place.at(folder, folder), home, new_id(), dict(os.environ), lambda output: output)
    answer = workspace.outputs / "answer"
    variables = f"{suite.ANSWER}={shlex.quote(str(answer))} PYTHONDONTWRITEBYTECODE=1"

    async def run(command: str) -> tuple[int | None, str]:
        line = f"{variables} sh -ec {shlex.quote(command)}"
        job = await workspace.start(len(workspace.jobs) + 1, line, Level.CONFINED, takes_input=False)
        await job.wait(LONGEST_CHECK)
        if (code := job.exit_code) is None:
            await job.kill()
        return code, job.news(2000)[0]

    try:
        await workspace.configure(Settings(sandbox=sandbox))
        answer.write_text(valid(solution.answer), "utf-8")
        if solution.script:
            await run(solution.script)
        suite.hide_in(task, folder)
        return {command: await run(command) for command in commands}
    finally:
        await workspace.close()
        remove(workspace.folder)


def _copy(source: Path, target: Path) -> None:
    """Links stay links, so nothing outside is read. What the agent made unreadable is missing, as a pipe is."""

    def regular(path: str, to: str) -> None:
        with suppress(PermissionError):
            if stat.S_ISREG(os.lstat(path).st_mode):
                shutil.copy2(path, to)

    remove(target)
    try:
        shutil.copytree(source, target, symlinks=True, copy_function=regular)
    except shutil.Error as error:
        if not all("Permission denied" in why for *_, why in error.args[0]):
            raise
