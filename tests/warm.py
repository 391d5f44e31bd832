"""Start-up costs that are paid once a worker, not once a test: importing Longstride, and compiling pytest.

`stride` runs here as a fork of a process that has done its imports and nothing else. It is still a process of its own
and our child, with its own environment, folder, session, standard streams and exit code. It keeps the command line
and the hash seed of the process that it is a fork of.
"""

import atexit
import ctypes
import fcntl
import functools
import gc
import json
import os
import runpy
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import termios
import threading
from contextlib import suppress

# Nothing here may register a tool that the command would not have had.
PRELOADED = (
    *(f"longstride.surfaces.cli.{name}" for name in ("running", "work", "history", "goals", "authority")),
    "longstride.agent.sessions",
    "longstride.agent.child",
    "longstride.agent.programs",
    "longstride.agent.rewind",
    "longstride.models.wires.chat",
    "longstride.policy.shell",
    "longstride.proof.prover",
    "httpcore2",
    "anyio._backends._asyncio",
    "encodings.idna",
    "encodings.utf_8_sig",
    "importlib.readers",
    "tomllib",
    "tree_sitter",
    "tree_sitter_bash",
)
BY_COMMAND = {
    "eval": ("longstride.surfaces.eval_runs",),
    "goal": ("longstride.surfaces.cli.goal_runs",),
    "optimize": ("longstride.surfaces.cli.optimize_runs", "longstride.workflows.optimizer.search"),
    "report": ("longstride.strides.report",),
    "workflow": ("longstride.surfaces.cli.script_runs", "longstride.workflows.conductor", "longstride.agent.schemas"),
}
APP = ("longstride.surfaces.tui.launch", "longstride.surfaces.tui.markdown")
MCP = ("longstride.tools.servers.connection",)
_SET_CHILD_SUBREAPER, _PIDFD_OPEN = 36, 434
_forking = threading.Lock()


def can_fork(env):
    """Python or a library reads these as it starts, so a test that sets one needs a new interpreter."""
    names = env.keys() - {"PYTHON_KEYRING_BACKEND"}
    early = ("PYTHON", "LC_", "LD_", "TZ", "TEXTUAL", "ESCDELAY")
    usual = sys.platform == "linux" and env.get("LANG") == "C.UTF-8"
    return usual and not any(name.startswith(early) for name in names)


def modules_of(args, usual=()):
    return BY_COMMAND.get(str(args[0]), usual) if args else usual


def fork(args, *, cwd, env, streams, modules=()):
    """Starts `stride` on three open files, with `modules` imported too, and gives its id."""
    order = {"args": list(map(str, args)), "cwd": os.fspath(cwd), "env": {it: os.fspath(env[it]) for it in env}}
    with _forking:
        return _ask(_server(tuple(modules)), order, streams)


class Fork(subprocess.Popen):
    """Takes the arguments of `stride` alone, and always has a session of its own."""

    def __init__(self, args, *, cwd, env, modules=(), **pipes):
        self._fork = functools.partial(fork, args, cwd=cwd, env=env, modules=modules)
        super().__init__(args, **pipes)

    def _execute_child(self, *given):
        stdin, _, _, stdout, _, stderr = pipes = given[10:16]
        self.pid, self._child_created = self._fork(streams=(stdin, stdout, stderr)), True
        self._close_pipe_fds(*pipes)


def stride(args, *, input, timeout, **place):
    """The exit code, and the bytes of standard output and standard error."""
    with (
        tempfile.TemporaryFile() if input is not None else open(os.devnull, "rb") as stdin,
        tempfile.TemporaryFile("a+b") as out,
        tempfile.TemporaryFile("a+b") as err,
    ):
        if input is not None:
            stdin.write(input)
            stdin.seek(0)
        process = Fork(args, stdin=stdin, stdout=out, stderr=err, **place)
        try:
            # `wait` would poll, and conda's Python has no `os.pidfd_open`.
            with open(ctypes.CDLL(None).syscall(_PIDFD_OPEN, process.pid, 0), "rb", 0) as ended:
                assert select.select([ended], [], [], timeout)[0], "it never ended"
        finally:
            process.kill()
            process.wait()
        return process.returncode, *(file.seek(0) or file.read() for file in (out, err))


def lend_bytecode(folder):
    """Fills a check's bytecode cache as an earlier check would have. Python replaces such files, so links are safe."""
    if not os.path.exists(folder):
        shutil.copytree(_bytecode(), folder, copy_function=os.link)


@functools.cache
def _bytecode():
    """That of the modules which pytest uses, copied to where a PYTHONPYCACHEPREFIX would have it."""
    folder = tempfile.mkdtemp(prefix="warm-")
    atexit.register(shutil.rmtree, folder)
    specs = "(getattr(it, '__spec__', None) for it in list(sys.modules.values()))"
    listing = f"print(*(it.cached or '' for it in {specs} if it), sep='\\n')"
    command = [sys.executable, "-c", f"import runpy, sys, unittest, pytest.__main__; pytest.main([]); {listing}"]
    done = subprocess.run(command, cwd=folder, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    for file in filter(os.path.isfile, os.fsdecode(done.stdout).splitlines()):
        os.makedirs(below := f"{folder}/bytecode{os.path.dirname(os.path.dirname(file))}", exist_ok=True)
        shutil.copy(file, below)
    return f"{folder}/bytecode"


@functools.cache
def _server(modules):
    """The line to a process that has these imported. It ends when we do."""
    ours, theirs = socket.socketpair()
    with theirs:
        if modules:
            pid = _ask(_server(()), {"modules": modules}, [theirs.fileno()])
            atexit.register(lambda: ours.shutdown(socket.SHUT_WR) or os.waitpid(pid, 0))
        else:
            command, place = [sys.executable, "-P", __file__], {"env": {"LANG": "C.UTF-8"}, "cwd": "/"}
            process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, **place)
            atexit.register(lambda: ours.shutdown(socket.SHUT_WR) or process.wait())
    assert ours.recv(1), f"{modules or PRELOADED} cannot be imported"
    return ours


def _ask(server, order, files):
    """The server orphans the new process, and for that moment we adopt orphans."""
    ours, theirs = socket.socketpair()
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        with ours, ours.makefile("rb") as answer:
            with theirs:
                socket.send_fds(server, [b"."], [theirs.fileno(), *files])
            ours.sendall(json.dumps(order).encode() + b"\n")
            return int(answer.read())
    finally:
        prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _serve(modules):
    """Takes orders on standard input. Returns only in a new process, which is to be `stride`."""
    for name in modules:
        __import__(name)
    assert len(os.listdir("/proc/self/task")) == 1, "a thread does not survive a fork"
    gc.freeze()
    with socket.socket(fileno=os.dup(0)) as orders:
        orders.send(b".")
        while files := socket.recv_fds(orders, 1, 4)[1]:
            line, *streams = files
            with open(line, "rb") as file:
                order = json.loads(file.readline())
                if (parent := os.fork()) == 0:
                    if os.fork():
                        os._exit(0)
                    _take(streams)
                    os.write(line, b"%d" % os.getpid())
                    break
                os.waitpid(parent, 0)
            for stream in streams:
                os.close(stream)
        else:
            os._exit(0)
    return _serve(**order) if "modules" in order else _become(**order)


def _take(streams):
    """Before the test hears of this process, and may signal its group."""
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _become(args, cwd, env):
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args


def _rehearse():
    """Imports the modules, compiles the patterns and resolves the types that most runs need."""
    for name in PRELOADED:
        __import__(name)
    from pathlib import Path

    from longstride.policy.shell import read_command
    from longstride.settings import Mode
    from longstride.tools import registry

    read_command("touch a", cwd=Path("/a"), roots=[Path("/a")])
    for name, tool in registry.offered(Mode.AUTO).items():
        registry.spec(name, tool)


def _leave(code):
    """As Python does, but without freeing each object, which would copy every page that the fork shares."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    gc.set_threshold(50_000)
    _rehearse()
    _serve(())
    try:
        runpy.run_module("longstride", run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            _leave(leaving.code)
        raise
