"""Obeys the client's orders until the link is lost, and then ends every process that it started."""

import asyncio
import os
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from longstride.errors import StrideError
from longstride.settings import Backend
from longstride.workspace.bridges import Connection, splice
from longstride.workspace.remote.far import running
from longstride.workspace.remote.far.leases import Lease
from longstride.workspace.remote.far.site import Site
from longstride.workspace.remote.far.stages import Stage
from longstride.workspace.remote.link import BEAT, GREETING, LONGEST_RECORD, Link, Order, Talk, record
from longstride.workspace.sandbox import backends
from longstride.workspace.shell import Shell

_WITH_PROCESSES = ("hold", "run", "kill", "pause", "dial")
_LOGIN_SECONDS = 10


def main(lease: Lease) -> None:
    os.write(1, GREETING)
    asyncio.run(_Server(lease).serve())


class _Server:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._backend, self._environ = lease, Backend.NONE, dict[str, str]()
        self._stages: dict[int, Stage] = {}
        self._shells: dict[int, Shell] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._files = ThreadPoolExecutor(1)
        self._greeted = threading.Event()
        self._site: Site

    async def serve(self) -> None:
        self._link = link = Link(0, 1, self._attend, first=2)
        while not (link.lost.is_set() or self._lease.recalled):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(link.lost.wait(), BEAT)
            self._lease.renew()
        link.close()  # with that every stream ends, and so whatever it held
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.get_running_loop().run_in_executor(self._files, self._leave)

    def _leave(self) -> None:
        for stage in self._stages.values():
            stage.strike()
        if self._greeted.is_set():
            self._site.save()

    def _attend(self, order: Order, end: socket.socket) -> None:
        if order["do"] in _WITH_PROCESSES:
            self._tasks.add(task := asyncio.ensure_future(self._with_processes(order, end)))
            task.add_done_callback(self._tasks.discard)
        else:
            self._files.submit(self._answer, order, end)

    async def _with_processes(self, order: Order, end: socket.socket) -> None:
        client: Connection = await asyncio.open_connection(sock=end, limit=LONGEST_RECORD)
        with closing(client[1]), suppress(ConnectionError):
            try:
                await self._process(order, client)
            except (StrideError, OSError, KeyError) as error:
                if order["do"] != "dial":
                    client[1].write(record(error=str(error)))

    async def _process(self, order: Order, client: Connection) -> None:
        stage = self._stages[order["stage"]]
        if order["do"] == "hold":
            return await running.hold(self._link, self._backend, stage.rules, order, client, self._shells)
        shell = self._shells[order["stage"]]
        match order["do"]:
            case "run":
                stage.began = self._site.clock.mark(order["at"])
                await running.run(shell, order, client)
            case "kill":
                shell.sandbox.kill(order["job"])
            case "pause":
                await running.pause(shell, client)
            case "dial":
                server = await shell.connect(order["port"])
                client[1].write(b".")
                await splice(client, server)
        return None

    def _answer(self, order: Order, end: socket.socket) -> None:
        with closing(Talk(end)) as talk, suppress(ConnectionError):
            try:
                talk.say(**(self._greet(order) if order["do"] == "greet" else self._work(order, talk) or {}))
            except Exception as error:
                talk.say(error=str(error) if isinstance(error, StrideError | OSError) else repr(error))

    def _work(self, order: Order, talk: Talk) -> Order | None:
        site, id = self._site, order.get("stage", 0)
        match order["do"]:
            case "list":
                return site.listing()
            case "push":
                (self._stages[id] if id else site).mirror.receive(talk)
                site.point_at_git()
            case "pull":
                site.mirror.send_changes(talk)
            case "head":
                site.take_head(talk, *order["head"])
            case "due":
                return site.setup_due(order["command"], guess=order["guess"], tidy=order["tidy"])
            case "installed":
                return site.setup_ended(succeeded=order["succeeded"])
            case "survey":
                return site.survey(order["working"], order["checking"], order["suspect"])
            case "interpreters":
                return site.interpreters()
            case "build":
                stage = self._stages[id] = Stage(site, id, copy=order["copy"])
                return {"files": {name: it[:2] for name, it in stage.mirror.index.items()} if order["copy"] else {}}
            case "set":
                return self._stages[id].set(self._backend, self._environ, order)
            case "arm":
                self._stages[id].arm(order["files"], order["packages"])
            case "evidence":
                self._stages[id].send_evidence(talk, order["patterns"])
            case "strike":
                self._stages.pop(id).strike()
        return None

    def _greet(self, order: Order) -> Order:
        self._environ = _login_environ()
        os.environ["PATH"] = self._environ["PATH"]
        self._backend = backends.choose(None, self._lease.folder)
        if self._backend is Backend.NONE:
            causes = "; ".join(f"{it}: {backends.fault(it)}" for it in (Backend.BUBBLEWRAP, Backend.LANDLOCK))
            raise StrideError(f"no sandbox works there ({causes}). Install the `bubblewrap` package there")
        self._site = Site(self._lease.folder, order["name"], order["excludes"])
        self._greeted.set()
        if self._backend is Backend.BUBBLEWRAP:  # Landlock's supervisor removes its own, and needs a short path
            tempfile.tempdir = str(self._lease.folder / "tmp")
        programs: set[str] = set()
        for folder in filter(os.path.isabs, self._environ["PATH"].split(os.pathsep)):
            with suppress(OSError):
                programs.update(os.listdir(folder))
        facts = {"root": str(self._site.mirror.root), "backend": self._backend, "gaps": backends.gaps(self._backend)}
        return facts | {"environ": self._environ, "programs": sorted(programs)}


def _login_environ() -> dict[str, str]:
    """A command over ssh gets no profile, which is where people put their toolchains on the PATH."""
    environ, mark = dict(os.environ), os.urandom(8).hex()
    with tempfile.TemporaryFile() as said, suppress(OSError, subprocess.TimeoutExpired):
        command = [environ.get("SHELL") or "/bin/sh", "-l", "-c", f"echo {mark}; env -0"]
        nothing = subprocess.DEVNULL
        subprocess.run(command, stdin=nothing, stdout=said, stderr=nothing, timeout=_LOGIN_SECONDS)
        said.seek(0)
        entries = os.fsdecode(said.read()).partition(f"{mark}\n")[2].split("\0")
        environ |= dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
    given = os.environ.get("PATH", os.defpath).split(os.pathsep)
    added = [folder for folder in environ.get("PATH", "").split(os.pathsep) if folder and folder not in given]
    environ |= {"PATH": os.pathsep.join([*added, *given]), "HOME": str(Path.home())}
    return {name: it for name, it in environ.items() if not name.startswith("SSH_") and name != "KRB5CCNAME"}
