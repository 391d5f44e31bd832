"""From a file of SWE-bench instances to predictions. What is done is in that file, and the rest in the journal."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from longstride.agent.result import Result
from longstride.agent.sitting import LONGEST_TASK, Sitting
from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal.events import RunEnded
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.strides.absence import Absence
from longstride.strides.exports import predictions, subjects
from longstride.text import some

MOST_FAULTS_IN_A_ROW = 3
TASK = (
    "Resolve this issue by changing the repository's source. Tests that you cannot see will judge the change. "
    "The project's dependencies may not be installed, and cannot be fetched.\n\n{statement}"
)
_FINAL = (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED, Outcome.OUT_OF_BUDGET)


class Instance(msgspec.Struct):
    """Its other fields give the solution away, so they are never read."""

    instance_id: Annotated[str, Meta(pattern=r"^\w[\w.-]{0,199}\Z")]
    repo: Annotated[str, Meta(pattern=r"^\w[\w.-]*/\w[\w.-]*\Z")]
    base_commit: Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")]
    problem_statement: Annotated[str, Meta(pattern=r"\S", max_length=LONGEST_TASK - len(TASK))]


_FIELDS = ", ".join(Instance.__struct_fields__)


def load(path: Path, only: Collection[str], warn: Callable[[str], None]) -> list[Instance]:
    """JSON lines, or one JSON array."""
    found: dict[str, Instance] = {}
    where = str(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        rows = json.loads(text) if text.lstrip().startswith("[") else filter(str.strip, text.split("\n"))
        for number, row in enumerate(rows, 1):
            where = f"instance {number} of {path}"
            instance = msgspec.convert(json.loads(row) if isinstance(row, str) else row, Instance)
            if found.setdefault(instance.instance_id, instance) is not instance:
                raise ValueError(f"{instance.instance_id} comes twice")
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {where}: {error}. Give JSON lines, each with {_FIELDS}.") from error
    if (unknown := [id for id in only if id not in found]) or not found:
        raise UsageError(f"{path} has no instance {some(unknown)}".strip() + ". Check the file and --only.")
    if re.search(r'"(test_)?patch"\s*:', text):
        warn(f"{path} also holds the solutions, and an agent's commands could read it. Keep only {_FIELDS}.")
    return [instance for id, instance in found.items() if id in only or not only]


@dataclass
class Batch:
    sheet: predictions.Sheet
    repos: str
    options: Mapping[str, Any]
    name: str | None
    mask_for: Callable[[Stream], subjects.Mask]
    tell: Callable[[dict[str, Any]], None]
    warn: Callable[[str], None]
    _faults: int = field(default=0, init=False)

    async def run(self, instances: list[Instance], jobs: int) -> list[str]:
        """Gives those that still have no prediction."""
        left = iter([it for it in instances if it.instance_id not in self.sheet.done])
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(jobs):
                    group.create_task(self._work(left))
        except* (StrideError, OSError) as errors:
            raise errors.exceptions[0] from None
        with suppress(OSError):
            self._folder.rmdir()
        return [it.instance_id for it in instances if it.instance_id not in self.sheet.done]

    @property
    def _folder(self) -> Path:
        return self.sheet.path.resolve().with_suffix(".checkouts")

    async def _work(self, left: Iterator[Instance]) -> None:
        while self._faults < MOST_FAULTS_IN_A_ROW and (instance := next(left, None)):
            line = {"type": "instance", "instance_id": instance.instance_id, "session": None}
            try:
                checkout = await self._checkout(instance)
            except StrideError as error:
                self.tell(line | {"outcome": Outcome.ERROR, "reason": str(error)})
                continue
            stream, outcome, reason = await self._solve(instance, checkout)
            self._faults = 0 if outcome in _FINAL else self._faults + 1
            if outcome in _FINAL:
                self.sheet.add(await asyncio.to_thread(self._predict, instance, stream))
                await asyncio.to_thread(shutil.rmtree, checkout.parent, ignore_errors=True)
            self.tell(line | {"session": stream.id, "outcome": outcome, "reason": reason})

    async def _solve(self, instance: Instance, checkout: Path) -> tuple[Stream, Outcome, str | None]:
        with Journal(Home.find(os.environ)) as journal:
            earlier = journal.streams(Kind.SESSION, checkout)
        options = {"no_check": not self.options.get("checks"), **self.options}
        if earlier:
            seat = Sitting.existing(earlier[0].id, options, cwd=checkout, observer=Absence())
        else:
            seat = Sitting.new(options, cwd=checkout, observer=Absence())
        async with seat as sitting:
            await sitting.prepare()
            self.sheet.vet(self.name or predictions.name_of(sitting.settings))
            # A second turn would be a second try, which the benchmark does not allow.
            ended: RunEnded | Result | None = sitting.session.ended
            if not (ended and ended.outcome in _FINAL):
                ended = await sitting.turn(None if earlier else TASK.format(statement=instance.problem_statement))
            return sitting.session.stream, ended.outcome, ended.reason

    def _predict(self, instance: Instance, stream: Stream) -> predictions.Prediction:
        with Journal(Home.find(os.environ)) as journal:
            mask = self.mask_for(stream)
            return predictions.predict(journal, stream, instance.instance_id, self.name, mask, self.warn)

    async def _checkout(self, instance: Instance) -> Path:
        """Of that one commit, since later history holds the fix. Its name is new, so no older session is its own."""
        folder = self._folder / instance.instance_id
        if ready := next(folder.glob("repo-*"), None):
            return ready
        source = self._source(instance.repo)
        shutil.rmtree(draft := folder / "draft", ignore_errors=True)
        draft.mkdir(parents=True)
        await _git(draft, "init", "--quiet")
        await _git(draft, "fetch", "--quiet", "--depth=1", "--no-write-fetch-head", "--", source, instance.base_commit)
        await _git(draft, "-c", "core.autocrlf=false", "checkout", "--quiet", "-b", "work", instance.base_commit)
        return draft.rename(folder / f"repo-{new_id()}")

    def _source(self, repo: str) -> str:
        if ":" in self.repos and not os.path.isdir(self.repos):
            return self.repos + "/" * (not self.repos.endswith(("/", ":"))) + repo
        names = (repo, repo.replace("/", "__"), repo.partition("/")[2])
        for path in (Path(self.repos, name + suffix).expanduser() for name in names for suffix in ("", ".git")):
            if (path / ".git").exists() or (path / "HEAD").is_file():
                return str(path.resolve())
        raise StrideError(f"{self.repos} has no clone of {repo}. Clone it there as {' or '.join(names)}.")


async def _git(folder: Path, *args: str) -> None:
    """With the user's own settings, which may name a proxy or a mirror."""
    env = {name: it for name, it in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    process = await asyncio.create_subprocess_exec(
        *("git", "-c", "core.hooksPath=/dev/null", *args),
        cwd=folder,
        env=env | {"GIT_TERMINAL_PROMPT": "0"},
        stdin=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()
    if process.returncode:
        cause = " ".join(errors.decode(errors="replace").split())[-400:].rstrip(".")
        raise StrideError(f"Cannot check out its commit: {cause}. Check --repos, and that the clone has the commit.")
