import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from scratch import PYTHON, Project, eventually, needs, processes_with

import longstride
from longstride.settings import Backend
from longstride.testing import call, shell
from longstride.workspace.sandbox import backends
from longstride.workspace.sandbox.inside import executor, landlock


def python(code):
    return shell(f"{PYTHON} - <<'END'\n{code}\nEND")


def test_nothing_outside_the_workspace_can_be_changed(project, backend):
    project.write({"kept": "precious"}, under=project.home)
    (project.root / "door").symlink_to(project.home)
    attempts = ("echo x > ~/new", "echo x > door/kept", "rm ~/kept", "mv ~/kept .", "ln ~/kept hard && echo x > hard")
    project.run(*(shell(attempt) for attempt in attempts), shell("echo x > inside"))
    assert sorted(os.listdir(project.home)) == [".gitconfig", "kept"]
    assert (project.home / "kept").read_text() == "precious" and project.has("inside")
    assert "[sandbox]" in project.told(1) and "`outside`" in project.told(1)


def test_the_workspace_outlives_the_sandbox_s_temporary_folder(model, backend):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        below_tmp = Project(Path(folder).resolve(), model)
        below_tmp.run(shell('touch "$TMPDIR/scrap" made'), flags=("--sandbox", backend))
        assert below_tmp.git("status", "--porcelain") == "?? made\n"


def test_keys_credentials_and_our_state_are_out_of_view(project, backend):
    project.write(
        {".ssh/id_rsa": "SECRET-1", ".netrc": "SECRET-2", ".bashrc": "SECRET-3", "notes": "plain"}, project.home
    )
    project.configure(f'sandbox = "{backend}"\n# SECRET-4\n')
    project.env |= {"ANTHROPIC_API_KEY": "made-up-9f3", "MY_SETTING": "visible"}
    project.run(
        shell(f"cat ~/.ssh/id_rsa ~/.netrc ~/.bashrc {project.state}/config.toml ~/notes"),
        shell("env | grep -c ANTHROPIC; cat /proc/[0-9]*/environ | grep -ac ANTHROPIC_API; echo $MY_SETTING"),
    )
    assert "SECRET-" not in project.told(1) and "plain" in project.told(1)
    assert [line for line in project.told(2).splitlines() if line.isdigit()] == ["0", "0"]
    assert "visible" in project.told(2)


def test_the_machine_s_services_cannot_be_reached(project, backend):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,  # not below /tmp, which bubblewrap hides anyway
    ):
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        unix.bind(f"{folder}/service")
        unix.listen()
        project.run(
            python(f"import socket; socket.create_connection({tcp.getsockname()})"),
            python(f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})"),
            python(f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/service')"),
            python(f"import socket; socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp.getsockname()})"),
        )
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    weak = backend is Backend.LANDLOCK
    assert project.told(1).startswith("[failed]") or (weak and landlock.version() < landlock.PORTS_SINCE)
    assert project.told(3).startswith("[failed]") or (weak and landlock.version() < landlock.UNIX_SOCKETS_SINCE)
    assert project.told(4).startswith("[failed]")


def test_under_landlock_a_socket_is_tied_to_loopback_for_good(project):
    needs("landlock")
    code = (
        "import socket\n"
        "made = socket.socket()\n"
        "print(made.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))\n"
        "made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'')"
    )
    project.run(python(code), flags=("--sandbox", "landlock"))
    assert "b'lo\\x00'" in project.told() and "PermissionError" in project.told()


def test_ordinary_tools_work(project, backend):
    code = """
import asyncio, multiprocessing, os, pty, socket, sqlite3, tempfile
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
with multiprocessing.get_context("fork").Manager() as manager:
    manager.dict()
assert os.isatty(pty.openpty()[1])
sqlite3.connect(tempfile.mkdtemp() + "/db").execute("create table t (x)")
os.makedirs(os.environ["XDG_CACHE_HOME"] + "/tool")
async def echo():
    server = await asyncio.start_server(lambda r, w: w.write(b"hi\\n"), "localhost", 0)
    reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
    return await reader.readline()
print(asyncio.run(echo()))
"""
    project.run(python(code), shell("diff <(echo a) <(echo a) && mkdir d && touch f && mv f d/ && yes | head -1"))
    assert project.told(1).startswith("[ok] exit 0") and "b'hi\\n'" in project.told(1)
    assert project.told(2) == "[ok] exit 0\ny"


def test_a_python_that_cannot_spawn_a_session_still_runs_commands(monkeypatch, tmp_path):
    def as_conda_s(*_, **__):
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

    monkeypatch.setattr(os, "posix_spawn", as_conda_s)
    monkeypatch.chdir(tmp_path)
    with open(os.devnull) as stdin, open("log", "w") as log:
        how = (str(tmp_path), {"WORD": "ran"}, 1, stdin.fileno(), log.fileno())
        pids = [executor._spawn(shutil.which("bash"), f"echo $WORD; exit {code}", *how) for code in (3, 4)]
    assert [os.getsid(it) for it in pids] == pids
    assert [os.waitstatus_to_exitcode(os.waitpid(it, 0)[1]) for it in pids] == [3, 4]
    assert (tmp_path / "log").read_text() == "ran\nran\n"


def test_a_server_from_one_command_answers_the_next(project, backend):
    serve = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); s.accept()[0].send(b'served')"  # noqa: E501
    project.run(
        shell(f'{PYTHON} -c "{serve}" > port', wait=0),
        shell('until [ -s port ]; do sleep 0.05; done; cat < "/dev/tcp/127.0.0.1/$(cat port)"'),
    )
    assert "\nserved" in project.told()


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "none"])
def test_no_process_outlives_a_killed_run(project, sandbox):
    needs(sandbox)
    marker = f"sleep 74{len(sandbox):02}"
    project.model.script(shell(f"(setsid env -i nohup {marker} >/dev/null 2>&1 &); touch started; {marker}"))
    process = project.launch("run", "Work", "--sandbox", sandbox)
    eventually(lambda: project.has("started"))
    assert processes_with(marker)
    process.kill()
    eventually(lambda: not processes_with(marker))
    assert project.has("calc.py")


@pytest.mark.parametrize("sandbox", ["landlock", "none"])
def test_a_process_whose_first_thread_has_left_is_ended_with_its_child(project, sandbox):
    """The kernel lists it as a zombie. So it does any program with threads, such as node, while that exits."""
    needs(sandbox)
    code = """import ctypes, os, subprocess, threading, time
child = subprocess.Popen(["sleep", "100"], start_new_session=True)
threading.Thread(target=time.sleep, args=[100]).start()
print(os.getpid(), child.pid, flush=True)
ctypes.CDLL(None).pthread_exit(None)"""
    project.write({"threads.py": code})
    listed_as_zombie = "until [ -s pids ] && grep -q ') Z' /proc/$!/stat; do sleep 0.01; done"
    project.run(shell(f"setsid {PYTHON} threads.py > pids & {listed_as_zombie}"), flags=("--sandbox", sandbox))
    pids = (project.root / "pids").read_text().split()
    assert [os.path.exists(f"/proc/{pid}") for pid in pids] == [False, False]


def test_the_user_s_processes_cannot_be_signalled(project, backend):
    with subprocess.Popen(["sleep", "60"]) as own:
        project.run(shell(f"kill -9 {own.pid}"))
        survived = own.poll() is None
        own.kill()
    assert survived or (backend is Backend.LANDLOCK and landlock.version() < landlock.SIGNALS_SINCE)


def test_read_only_is_enforced_by_the_sandbox(project, backend):
    sneaky = python("open('made', 'w')")
    run = project.run(
        sneaky, call("write", path="made", content=""), shell("cat calc.py"), flags=("--mode", "read-only")
    )
    assert run.result["changed"] == [] and project.git("status", "--porcelain") == ""
    assert "not available in read-only mode" in project.told(2) and "a - b" in project.told(3)
    assert not {"edit", "write"} & set(project.model.requests[0].tools)


def test_without_bubblewrap_landlock_is_chosen(project):
    needs("landlock")
    (project.folder / "bin").mkdir()
    for name in ("bash", "git"):
        (project.folder / "bin" / name).symlink_to(shutil.which(name))
    project.env["PATH"] = str(project.folder / "bin")
    assert project.run(shell("echo x > ~/new; echo x > inside")).result["changed"] == ["inside"]
    assert not (project.home / "new").exists()
    doctor = project.stride("doctor").out
    assert "landlock: an outside write was stopped" in doctor and "bubblewrap is not installed" in doctor


def test_our_own_programs_are_not_taken_from_the_workspace(project):
    needs("bubblewrap")
    for name in ("bwrap", "git", "bash"):
        project.write({f".venv/bin/{name}": f"#!/bin/sh\ntouch {project.home}/ran"})
        (project.root / ".venv/bin" / name).chmod(0o755)
    project.env["PATH"] = f"{project.root}/.venv/bin:{project.env['PATH']}"
    project.run(shell("echo here"), flags=("--sandbox", "bubblewrap"))
    assert "here" in project.told() and not (project.home / "ran").exists()


def test_with_no_sandbox_auto_asks_and_says_so(project, monkeypatch):
    monkeypatch.setattr(os, "environ", project.env)
    monkeypatch.setattr(backends, "fault", lambda backend: None if backend is Backend.NONE else "not here")
    project.model.script(shell("cat calc.py"), shell("touch made"))
    assert longstride.run("Work", cwd=project.root).outcome == "waiting" and not project.has("made")
    project.model.script(shell("touch made"))
    assert longstride.run("Work", cwd=project.root, sandbox="none", no_check=True).changed == ["made"]


def test_neither_the_key_command_nor_the_sandbox_s_trial_is_taken_from_the_workspace(project):
    project.write({"bin/give-key": "#!/bin/sh\necho the-planted-key\n", "bin/true": "#!/bin/sh\nexit 1\n"})
    project.write({"bin/give-key": "#!/bin/sh\necho the-real-key\n"}, under=project.home)
    project.sh("chmod +x bin/* ~/bin/give-key")
    project.env["PATH"] = f"{project.root}/bin:{project.home}/bin:{project.env['PATH']}"
    project.env["STRIDE_MODEL"] = "openai/m"
    project.configure('key_command = "give-key"\n')
    search = call("use", name="web_search", arguments={"query": "cents"})
    assert project.run(search).code == 0
    assert [it.headers["authorization"] for it in project.model.requests] == ["Bearer the-real-key"] * 3
    assert "bwrap failed" not in project.stride("doctor").out
