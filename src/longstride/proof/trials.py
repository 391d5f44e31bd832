"""Running one check once. Each run has a fresh sandbox and caches of its own, none of which the agent can reach."""

import asyncio
import fcntl
import itertools
import re
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from longstride.home import project_id
from longstride.journal.blobs import Blobs, digest
from longstride.journal.records import CheckRun, Variant
from longstride.proof.protection import layouts
from longstride.proof.runners import Recorder, Report, TestResult
from longstride.settings import Backend, Check, Settings
from longstride.text import valid
from longstride.workspace import environment
from longstride.workspace.checkouts import Checkout, lay_out
from longstride.workspace.files import remove
from longstride.workspace.ignored import Author, Survey, survey
from longstride.workspace.sandbox import bubblewrap
from longstride.workspace.sandbox.rules import Access, Rules, apart_from
from longstride.workspace.shell import Gateway, Shell
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.workspace import Workspace, rules_for

KEPT_OUTPUT = 200_000
# Any other module that `python -m` cannot find may be the very one that the task asks for.
_TOOL = "|".join(sorted({*layouts.RUNNER_MODULES, *layouts.TOOLS, "nox", "nose2", "pip", "build"}))
_NO_PROGRAM = re.compile(rf"(?m)(: [\w.+-]+: (command )?not found|: No module named '?({_TOOL})'?|^make.* Error 127)$")
_NO_PATH = re.compile(r"(?m)^bash: (line \d+: )?(/|[./]*(venv|node_modules)/)\S*: (No such file|cannot execute)")


@dataclass(frozen=True)
class Subject:
    """The files that a check is to run on."""

    variant: Variant
    tree: str
    ignored: Survey

    @property
    def without(self) -> Collection[str]:
        return self.ignored.by_checks | (set() if self.variant is Variant.CURRENT else self.ignored.touched)


@dataclass(frozen=True)
class Ran:
    code: int | None
    seconds: float
    output: str
    report: Report
    machine: str | None = None
    tree: str | None = None
    """If it is not the whole of the subject's."""
    cannot_start: bool = False


def log_name(run: CheckRun) -> str:
    return _log_name(run.key)


def _log_name(key: str) -> str:
    return f"check-{key[:6]}"


def tests_of(run: CheckRun, blobs: Blobs) -> list[TestResult]:
    return msgspec.json.decode(blobs.get(run.tests), type=list[TestResult]) if run.tests else []


class Trials:
    def __init__(
        self, workspace: Workspace, settings: Settings, blobs: Blobs, gateway: Callable[[Sequence[str]], Gateway]
    ) -> None:
        """`gateway` makes a proxy that allows these hosts beside the session's."""
        self._workspace, self._settings, self._blobs, self._gateway = workspace, settings, blobs, gateway

    async def run(self, check: Check, subject: Subject, key: str, *, hidden: bool, only: Sequence[str]) -> CheckRun:
        """`only` narrows pytest to those test files."""
        workspace = self._workspace
        folder = Path(tempfile.mkdtemp(prefix="check-", dir=workspace.folder))
        # A hidden check never runs in the workspace, where it would leave traces for the model to read.
        apart = hidden or subject.variant is not Variant.CURRENT
        copy = folder / workspace.place.root.name / workspace.place.root.name if apart else None
        try:
            if workspace.remote and not check.outside:
                from longstride.proof.away import Errand

                errand = Errand(workspace, self._granted(check), self._gateway(check.allow_hosts), folder)
                async with self._turn(check, hidden=hidden) as cache:
                    ran = await errand.run(check, subject, copy, cache.name, only)
            else:
                backend = Backend.NONE if check.outside else workspace.backend
                checkout = None
                if copy:
                    checkout = await workspace.with_snapshots(partial(self._lay_out, subject, backend, copy))
                async with self._turn(check, hidden=hidden) as cache:
                    ran = await self._execute(check, backend, checkout, folder, cache, only)
            if not hidden:
                (folder / ".log").replace(workspace.outputs / _log_name(key))
            return self._record(check, subject, key, ran, hidden=hidden)
        finally:
            await asyncio.to_thread(remove, folder)

    def _lay_out(self, subject: Subject, backend: Backend, folder: Path, snapshots: Snapshots) -> Checkout:
        ignored, overlays = subject.ignored, backend is Backend.BUBBLEWRAP and bubblewrap.has_overlays()
        if self._workspace.remote:  # those that were surveyed are the other machine's
            ignored = survey(snapshots.place.root, snapshots.ignored(), lambda *_: Author.USER)
        return lay_out(snapshots, subject.tree, folder, ignored, without=subject.without, overlays=overlays)

    async def _execute(
        self, check: Check, backend: Backend, checkout: Checkout | None, folder: Path, cache: Path, only: Sequence[str]
    ) -> Ran:
        workspace, place = self._workspace, self._workspace.place
        command, root, cwd = check.command, place.root, place.cwd
        environ = workspace.relocated(workspace.environ)
        if workspace.move:
            mirrored = backend is Backend.BUBBLEWRAP and (not checkout or checkout.mounted)
            command, environ = workspace.move.both(command, environ, mirrored=mirrored)
        if backend is Backend.NONE:
            environ, gateway = environment.unconfined(environ), None
        else:
            environ = environment.confined(environ, cache, root, also_packages=workspace.package_cache)
            gateway = self._gateway(check.allow_hosts)
        rules = self._rules(check).giving(Access.WRITE, [cache, folder / ".report"])
        if checkout:
            environ, rules = checkout.environ(environ, command), checkout.rules(rules)
            command, root, cwd = checkout.command(command), checkout.root, checkout.cwd
        (folder / ".report").mkdir()
        recorder = Recorder(
            command,
            root=root,
            cwd=cwd,
            files=checkout.folder if checkout else root,
            folder=folder / ".report",
            cache=cache,
            environ=environ,
            only=only,
            junit=check.junit,
        )
        shell = await Shell(recorder.environ, workspace.mask, gateway).open(backend, rules)
        started = time.time()
        job = shell.start(1, command, cwd, folder / ".log")
        try:
            await job.wait(check.timeout)
            code, seconds = job.exit_code, time.time() - started
            output, _ = job.news(KEPT_OUTPUT)
        finally:
            await shell.close()
            job.close()
        report = await asyncio.to_thread(recorder.report, job.log, started=started)
        return Ran(code, seconds, output, report)

    def _record(self, check: Check, subject: Subject, key: str, ran: Ran, *, hidden: bool) -> CheckRun:
        code, output, report, mask = ran.code, ran.output, ran.report, self._workspace.mask
        missing = _NO_PROGRAM.search(output[-2000:]) or _NO_PATH.search(output[-2000:])
        tests = [TestResult(it.id, it.file and valid(it.file), it.status, it.message) for it in report.tests]
        cannot_start = bool(code and missing and not tests and (code == 127 or "Traceback" not in output))
        return CheckRun(
            check.command,
            subject.variant,
            tree=ran.tree or subject.tree,
            key=key,
            exit_code=code,
            seconds=round(ran.seconds, 3),
            output=self._blobs.put(mask(output.encode())),
            tests=self._blobs.put(mask(msgspec.json.encode(tests))) if tests else None,
            counts=dict(Counter(test.status for test in tests)),
            runners=report.runners,
            faults=report.faults if code is not None else (f"It did not finish in {check.timeout:g} s.",),
            cannot_start=cannot_start or ran.cannot_start,
            hidden=hidden,
            machine=ran.machine,
        )

    def _granted(self, check: Check) -> Settings:
        settings = self._settings
        return msgspec.structs.replace(
            settings, allow_local=settings.allow_local + check.allow_local, add_dirs=settings.add_dirs + check.add_dirs
        )

    def _rules(self, check: Check) -> Rules:
        workspace, place = self._workspace, self._workspace.place
        rules = rules_for(place, workspace.home, workspace.environ, self._granted(check)).showing_named(check.command)
        rules = rules.giving(Access.READ, filter(None, [place.git_dir, place.common_dir, workspace.package_cache]))
        return apart_from(place.origin, rules) if place.origin else rules

    @asynccontextmanager
    async def _turn(self, check: Check, *, hidden: bool) -> AsyncIterator[Path]:
        async with self._alone_with(check.resource):
            with self._cache("hidden" if hidden else "checks") as cache:
                yield cache

    @asynccontextmanager
    async def _alone_with(self, resource: str | None) -> AsyncIterator[None]:
        """Among all the processes that check this project."""
        if resource is None:
            yield
            return
        name = f"resource-{project_id(self._workspace.place.project)}-{digest(resource.encode())[:16]}"
        while True:
            with self._workspace.home.lock(name, wait=False) as ours:
                if ours:
                    yield
                    return
            await asyncio.sleep(0.05)

    @contextmanager
    def _cache(self, kind: str) -> Iterator[Path]:
        """A cache serves one run at a time, so sessions that check at once each take a free one.

        Hidden checks have their own, since a visible check could print what it found there.
        """
        for slot in itertools.count():
            cache = self._workspace.home.project(self._workspace.place.project, "cache", f"{kind}-{slot}")
            with open(cache.with_suffix(".lock"), "w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield cache
                return
