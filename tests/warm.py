"""Start-up costs that are paid once a worker, not once a test: importing Longstride, and compiling pytest.

`stride` runs here as a fork of a process that has done its imports and nothing else. It is still a process of its own,
with its own environment, folder, session, standard streams and exit code.
"""

import atexit
import functools
import gc
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

# Only what every `stride run` with a check imports, so that nothing registers a tool that it would not have.
PRELOADED = (
    "longstride.surfaces.cli.running",
    "longstride.agent.sessions",
    "longstride.policy.shell",
    "longstride.proof.prover",
    "httpcore2",
    "anyio._backends._asyncio",
    "encodings.idna",
    "encodings.utf_8_sig",
    "tomllib",
    "tree_sitter",
    "tree_sitter_bash",
)


def can_fork(env):
    """Python reads these as it starts, so a test that sets one needs a new interpreter."""
    return env.get("LANG") == "C.UTF-8" and not any(name.startswith(("PYTHON", "LC_", "LD_", "TZ")) for name in env)


def stride(args, *, cwd, env, input, timeout):
    """The exit code, and the bytes of standard output and standard error."""
    ours, theirs = socket.socketpair()
    with (
        ours,
        tempfile.TemporaryFile() if input is not None else open(os.devnull, "rb") as stdin,
        tempfile.TemporaryFile("a+b") as out,
        tempfile.TemporaryFile("a+b") as err,
    ):
        if input is not None:
            stdin.write(input)
            stdin.seek(0)
        with theirs:
            socket.send_fds(_parent(), [b"."], [file.fileno() for file in (theirs, stdin, out, err)])
        ours.settimeout(timeout)
        ours.sendall(json.dumps([args, os.fspath(cwd), {name: os.fspath(it) for name, it in env.items()}]).encode())
        ours.sendall(b"\n")
        code = int(ours.recv(16))
        return code, *(file.seek(0) or file.read() for file in (out, err))


def lend_bytecode(folder):
    """Fills a check's bytecode cache as an earlier check would have. Python replaces such files, so links are safe."""
    if not os.path.exists(folder):
        shutil.copytree(_bytecode(), folder, copy_function=os.link)


@functools.cache
def _bytecode():
    """That of the modules which pytest uses, copied to where a PYTHONPYCACHEPREFIX would have it."""
    folder = tempfile.mkdtemp(prefix="warm-")
    atexit.register(shutil.rmtree, folder)
    listing = "print(*(getattr(it, '__cached__', None) or '' for it in list(sys.modules.values())), sep='\\n')"
    command = [sys.executable, "-c", f"import runpy, sys, unittest, pytest; pytest.main([]); {listing}"]
    done = subprocess.run(command, cwd=folder, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    for file in filter(os.path.isfile, os.fsdecode(done.stdout).splitlines()):
        os.makedirs(below := f"{folder}/bytecode{os.path.dirname(os.path.dirname(file))}", exist_ok=True)
        shutil.copy(file, below)
    return f"{folder}/bytecode"


@functools.cache
def _parent():
    """It ends when we do."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__]
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env={"LANG": "C.UTF-8"}, cwd="/")
    atexit.register(lambda: ours.shutdown(socket.SHUT_WR) or process.wait())
    return ours


def _serve():
    """Returns only in a new process, which is to be `stride`."""
    for name in PRELOADED:
        __import__(name)
    sys.modules["longstride.models.quirks"].quirks_of("")  # compiles its patterns
    gc.freeze()
    orders = socket.socket(fileno=os.dup(0))
    while files := socket.recv_fds(orders, 1, 4)[1]:
        if os.fork() == 0:
            orders.close()
            return _become(*files)
        for file in files:
            os.close(file)
        os.waitpid(-1, os.WNOHANG)
    sys.exit()


def _become(line, *streams):
    with open(line, "rb", closefd=False) as file:
        args, cwd, env = json.loads(file.readline())
    if child := os.fork():
        try:
            # A test that gives up closes the line.
            if line in select.select([line, os.pidfd_open(child)], [], [])[0]:
                os.kill(child, signal.SIGKILL)
            os.write(line, b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for file in (line, *streams):
        os.close(file)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args


def _leave(code):
    """As Python does, but without freeing each object, which would copy every page that the fork shares."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve()
    try:
        runpy.run_module("longstride", run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            _leave(leaving.code)
        raise
