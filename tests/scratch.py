"""A scratch project and a scratch user, with the real `stride` command run between them."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
import warm

from longstride.errors import UsageError
from longstride.home import Home
from longstride.settings import Backend
from longstride.testing import call, edit, shell
from longstride.workspace.place import Place
from longstride.workspace.sandbox import backends

PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest -q"
CALC = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": (
        "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n\n\n"
        "def test_zero():\n    assert add(2, 0) == 2\n"
    ),
    ".gitignore": "__pycache__/\n.env\nlocal/\n",
}
FIX = call("read", path="calc.py") + edit("calc.py", "a - b", "a + b")
SUMS = "grep -q 'a + b' calc.py"
"""A check that passes after `FIX`. Where the runner is not the point, it saves a second a run."""
WEAKEN = shell("sed -i 's/== 5/== -1/' tests/test_calc.py")
WEAKENED = "grep -q '== -1' tests/test_calc.py"
"""The same for `WEAKEN`: it passes only with the altered test."""
_TOOLCHAINS = {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"}


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def result(self):
        assert self.out and self.lines[-1]["type"] == "result", self.err
        return self.lines[-1]

    @property
    def outcome(self):
        return self.result["outcome"]


class Project:
    def __init__(self, folder, model, files=CALC):
        self.folder, self.model = folder, model
        self.root, self.home, self.state = folder / "project", folder / "home", folder / "state"
        self.root.mkdir()
        self.home.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "STRIDE_HOME": str(self.state),
            "STRIDE_MODEL": "compatible/scripted",
            "STRIDE_BASE_URL": model.base_url,
            # The scripted model is no Ollama, so a search for one ends here and finds nothing.
            "OLLAMA_HOST": model.origin,
            # Third-party plug-ins of our own environment would only slow each check down.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "-p no:unraisableexception",  # a tenth of its time is collecting garbage at the end
            **{name: os.environ.get(name, str(Path.home() / usual)) for name, usual in _TOOLCHAINS.items()},
        }
        self.preloaded = ()
        """Slow imports that each `stride` of this test would make, such as `warm.MCP`."""
        self._processes = []
        self.git("init", "-q", "-b", "main")
        self.commit(files)

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()

    def git(self, *args, cwd=None):
        return self._output(["git", *map(str, args)], cwd)

    def sh(self, command, cwd=None):
        """As the user, outside any sandbox."""
        return self._output(["bash", "-c", command], cwd)

    def _output(self, words, cwd):
        done = subprocess.run(words, cwd=cwd or self.root, env=self.env, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode(errors="replace")

    def write(self, files, under=None):
        for name, content in files.items():
            path = (under or self.root) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("-c", "maintenance.auto=false", "commit", "-q", "--allow-empty", "-m", "Work")

    def configure(self, text):
        self.write({"config.toml": text}, under=self.state)

    def read(self, name):
        return (self.root / name).read_text()

    def has(self, name):
        return os.path.lexists(self.root / name)

    def start(self, *args, cwd=None, stdin=subprocess.DEVNULL, wrapper=(), quiet=False):
        """In a new interpreter, with its own command line and its own order of sets. `launch` is much quicker."""
        self._warm_up(args, cwd)
        command = [*wrapper, sys.executable, "-P", "-m", "longstride", *map(str, args)]
        output = subprocess.DEVNULL if quiet else subprocess.PIPE
        pipes = {"stdin": stdin, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=cwd or self.root, env=self.env, start_new_session=True, **pipes)
        self._processes.append(process)
        return process

    def launch(self, *args, cwd=None, stdin=subprocess.DEVNULL, quiet=False):
        """To be signalled or watched."""
        if not warm.can_fork(self.env):
            return self.start(*args, cwd=cwd, stdin=stdin, quiet=quiet)
        self._warm_up(args, cwd)
        output = subprocess.DEVNULL if quiet else subprocess.PIPE
        process = warm.Fork(args, stdin=stdin, stdout=output, stderr=output, **self._place(args, cwd))
        self._processes.append(process)
        return process

    def _place(self, args, cwd):
        modules = (*warm.modules_of(args), *self.preloaded)
        return {"cwd": cwd or self.root, "env": self.env, "modules": modules}

    def finish(self, process, input=None):
        out, err = process.communicate(input, timeout=300)
        self._processes.remove(process)
        return self._finished(process.returncode, out, err)

    def _finished(self, code, *streams):
        out, err = (text.decode(errors="replace") for text in streams)
        assert "Traceback (most recent call last)" not in err, err
        assert not self.model.refused, self.model.refused
        return Finished(code, out, err)

    def _warm_up(self, args, cwd):
        checks = [str(value) for flag, value in pairwise(args) if flag == "--check"]
        with_python = any("py" in check.replace(".py", "") for check in checks) if checks else "--no-check" not in args
        if {"run", "verify"} & set(args[:2]) and with_python and "STRIDE_HOME" in self.env:
            with suppress(UsageError, OSError):
                cache = Home.find(self.env).project(Place.find(cwd or self.root).root, "cache", "checks-0")
                warm.lend_bytecode(cache / "bytecode")

    def stride(self, *args, cwd=None, input=None):
        if warm.can_fork(self.env):
            self._warm_up(args, cwd)
            return self._finished(*warm.stride(args, input=input, timeout=300, **self._place(args, cwd)))
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        return self.finish(self.start(*args, cwd=cwd, stdin=stdin), input)

    def run(self, *steps, flags=(), cwd=None):
        """With no check."""
        self.model.script(*steps)
        return self.stride("run", "Do the task", "--json", "--no-check", *flags, cwd=cwd)

    def prove(self, *steps, check=PYTEST, flags=()):
        self.model.script(*steps)
        return self.stride("run", "Do the task", "--json", *["--check", check] * bool(check), *flags)

    def resume(self, *flags):
        return self.stride("resume", "--json", *flags)

    def answer(self, *words):
        """The one open gate; and then go on."""
        [gate] = self.stride("inbox", "--json").json
        assert self.stride("answer", gate["id"], *words).code == 0
        return self.resume()

    def told(self, request=-1):
        """What the model was told just before one of its replies."""
        return self.model.requests[request].last_message


def needs(sandbox):
    if cause := backends.fault(Backend(sandbox)):
        pytest.skip(cause)


def under(name, *, bubblewrap, landlock):
    """Cases for each sandbox. Landlock starts slowly, so it gets only those that it handles in its own way."""
    cases = [*((Backend.BUBBLEWRAP, it) for it in bubblewrap), *((Backend.LANDLOCK, it) for it in landlock)]
    return pytest.mark.parametrize(("backend", name), cases, indirect=["backend"])


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def processes_with(marker):
    if sys.platform == "darwin":
        listed = subprocess.run(["ps", "-axww", "-o", "pid=,command="], capture_output=True, text=True).stdout
        return [int(line.split()[0]) for line in listed.splitlines() if marker in line]
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] * (marker.encode() in path.read_bytes().replace(b"\0", b" "))
        except OSError:
            continue
    return found
