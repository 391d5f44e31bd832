"""One run of a check on another machine. It is prepared and judged here, by the code that does so for any run."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from longstride.errors import StrideError
from longstride.journal.records import Variant
from longstride.proof.runners import Away, Recorder, Report
from longstride.proof.trials import KEPT_OUTPUT, Ran, Subject
from longstride.settings import Check, Settings
from longstride.workspace.remote.commands import Answer, RemoteJob, RemoteShell
from longstride.workspace.remote.machine import Lost, Machine
from longstride.workspace.remote.sync import Files, Sync, is_plain, receive
from longstride.workspace.shell import Gateway
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.workspace import Workspace


class Errand:
    def __init__(self, workspace: Workspace, settings: Settings, gateway: Gateway, folder: Path) -> None:
        """`folder` serves this run alone."""
        assert workspace.remote
        self._workspace, self._remote = workspace, workspace.remote
        self._settings, self._gateway, self._folder = settings, gateway, folder

    async def run(self, check: Check, subject: Subject, copy: Path | None, cache: str, only: Sequence[str]) -> Ran:
        """With `copy`, it runs on a copy there, and we read the same tree in that folder."""
        remote, log = self._remote, self._folder / ".log"
        sync = await remote.ready(subject.tree if not copy else None)
        if fault := remote.setup_fault:
            # If it has worked before, the work broke it. That says nothing of the starting files, and is not reused.
            broken = remote.ever_set_up and subject.variant is Variant.CURRENT
            brief = str(fault).partition("\n")[0].rstrip(":")
            log.write_text(said := f"{fault}\n{brief}", "utf-8")
            report = Report((), (), ("The setup command must work first.",) * broken)
            return Ran(1, 0, said, report, remote.address, cannot_start=not broken)
        try:
            async with remote.building(sync.machine, copy=bool(copy)) as (id, listing):
                lay_out = partial(self._lay_out, sync, subject.tree, copy, id, listing.versions)
                tree = await self._workspace.with_snapshots(lay_out)
                return await self._execute(sync, id, check, subject, tree, copy, cache, only)
        except Lost as lost:
            raise StrideError(
                f"The connection to {remote.address} was lost during a check, so its result is unknown and nothing "
                "is proved. Check the connection, then try again."
            ) from lost

    def _lay_out(self, sync: Sync, tree: str, copy: Path | None, id: int, theirs: Files, snapshots: Snapshots) -> str:
        """Gives the tree that is there."""
        if copy:
            sync.send(snapshots, tree, theirs, stage=id)
            copy.mkdir(parents=True)
            snapshots.write_out(tree, copy)
        return snapshots.edited(tree, dict.fromkeys(sync.withheld(snapshots, tree)))

    async def _execute(
        self,
        sync: Sync,
        id: int,
        check: Check,
        subject: Subject,
        tree: str,
        copy: Path | None,
        cache: str,
        only: Sequence[str],
    ) -> Ran:
        workspace, remote, machine, folder = self._workspace, self._remote, sync.machine, self._folder / ".away"
        ignored = {name: subject.ignored.sizes.get(name, 0) for name in subject.ignored.entries if copy}
        given = {"command": remote.there(machine, check.command), "ignored": ignored}
        stage = await remote.stage(machine, id, self._settings, cache, without=list(subject.without), **given)
        recorder = Recorder(
            stage.command,
            root=Path(stage.root),
            cwd=Path(stage.cwd),
            files=copy or workspace.place.root,
            folder=Path(stage.report),
            cache=Path(stage.cache),
            environ=stage.environ,
            only=only,
            junit=check.junit,
            away=Away(folder, machine.facts.programs),
        )
        ours = filter(Path.is_file, (folder / "report").rglob("*"))
        files = {str(path.relative_to(folder / "report")): os.fsdecode(path.read_bytes()) for path in ours}
        await machine.ask(Answer, do="arm", stage=id, files=files, packages=recorder.crates)
        shell = await RemoteShell(machine, id, self._gateway).open(self._settings.allow_local)
        job, started = RemoteJob(shell, 1, check.command, log=self._folder / ".log", mask=workspace.mask), time.time()
        try:
            await shell.start(job, stage.command, stage.cwd, recorder.environ)
            await job.wait(check.timeout)
            code, seconds = job.exit_code, time.time() - started
            output = remote.here(stage.root, job.news(KEPT_OUTPUT)[0].encode()).decode()
        finally:
            await shell.close()
            job.close()
        if job.unknown:
            raise machine.lost()
        await asyncio.to_thread(_fetch_evidence, machine, id, recorder.patterns, folder)
        if not copy:
            await remote.pull(sync)
        report = await asyncio.to_thread(recorder.report, job.log, started=started)
        return Ran(code, seconds, output, report, remote.address, tree)


def _fetch_evidence(machine: Machine, id: int, patterns: list[str], folder: Path) -> None:
    with machine.talk(do="evidence", stage=id, patterns=patterns) as talk:
        for file, staged in receive(machine, talk, folder):
            if staged and is_plain(file.name) and file.name.startswith(("report/events/", "written/")):
                with suppress(OSError, ValueError):
                    (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                    staged.rename(folder / file.name)
