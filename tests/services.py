"""Real PostgreSQL, Temporal and SeaweedFS, from `scripts/services`. Each starts when a test first asks for it.

A test process has one set, and runs one test at a time, so a test may stop any of them. Mark tests with `ON_SERVICES`,
which sends them all to one process, and import the fixture: `from services import ON_SERVICES, services`.
"""

import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts/services"
ON_SERVICES = [pytest.mark.real, pytest.mark.xdist_group("services")]


class Services:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="services-"))
        self.folder.chmod(0o755)  # under root, PostgreSQL runs as another user
        self._variables, self._stopped, self._relays = {}, set(), []

    def journal(self):
        """The variables for an empty database."""
        import psycopg

        url, name = self._up("postgres")["STRIDE_JOURNAL"], f"t{os.urandom(5).hex()}"
        with psycopg.connect(url, autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return {"STRIDE_JOURNAL": f"{url.rpartition('/')[0]}/{name}"}

    def blobs(self):
        """The variables for an empty part of the bucket."""
        return self._up("s3") | {"STRIDE_BLOBS": f"s3://stride/t{os.urandom(5).hex()}"}

    def temporal(self):
        """HOST:PORT. All tests have the namespace `default`, so each should use a task queue of its own."""
        return self._up("temporal")["TEMPORAL_ADDRESS"]

    def stop(self, name):
        self._stopped.add(name)
        self._script("stop", name)

    def kill(self, name):
        self._stopped.add(name)
        self._script("kill", name)

    def start(self, name):
        self._script("start", name)
        self._stopped.discard(name)

    def relay(self, url):
        """A line to the service at `url` that can be cut, which is far cheaper than a restart."""
        self._relays.append(Relay(url))
        return self._relays[-1]

    def restore(self):
        while self._relays:
            self._relays.pop().close()
        for name in self._stopped:
            del self._variables[name]
        self._stopped.clear()

    def close(self):
        for name in ("postgres", "temporal", "s3"):
            if (self.folder / name).exists():
                self._script("kill", name)
        shutil.rmtree(self.folder)

    def _up(self, name):
        if name not in self._variables:
            words = shlex.split(self._script("up", name))
            self._variables[name] = dict(word.split("=", 1) for word in words if word != "export")
        return self._variables[name]

    def _script(self, verb, name):
        done = subprocess.run([sys.executable, "-I", SCRIPT, verb, self.folder, name], capture_output=True, text=True)
        if "is not on the PATH" in done.stderr:
            pytest.skip(done.stderr)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Relay:
    def __init__(self, url):
        self._port, self._listener = urlsplit(url).port, socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f"127.0.0.1:{self._port}", f"127.0.0.1:{self._listener.getsockname()[1]}")
        self.refused = 0
        """Connections that were tried while it was cut."""
        self.dropped = 0
        self._cut, self._open, self._fatal = False, set(), None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._cut = True
        for end in list(self._open):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._cut = False

    def drop_at(self, marker, *, delivered):
        """The connection dies with the next request that holds these bytes, and its answer never arrives."""
        self._fatal = marker, delivered

    def close(self):
        self.cut()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            self._open.add(client)
            self.refused += self._cut
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._cut:
                [source, *_], _, _ = select.select([client, server], [], [])
                if not (data := source.recv(2**16)):
                    break
                if source is client and (fatal := self._fatal) and fatal[0] in data:
                    self._fatal, self.dropped = None, self.dropped + 1
                    if fatal[1]:
                        server.sendall(data)
                        server.recv(2**16)
                    break
                (server if source is client else client).sendall(data)
        self._open.discard(client)


@cache
def _shared(config):
    made = Services()
    config.add_cleanup(made.close)
    return made


@pytest.fixture
def services(request):
    yield _shared(request.config)
    _shared(request.config).restore()
