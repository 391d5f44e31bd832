"""Starts commands when told to and reports their ends. It leaves when its channel closes, whatever closed it."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import select

from longstride.workspace.sandbox.inside import family, frames


def serve(channel: _socket.socket, shell: str) -> None:
    family.adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    leaders: dict[int, int] = {}
    running: dict[int, int] = {}
    try:
        frames.report(channel, "ready")
        while True:
            ready, _, _ = select.select([channel.fileno(), woken], [], [], 1 if family.groups() else None)
            if woken in ready:
                os.read(woken, 4096)
                _reap(channel, running)
            if channel.fileno() in ready:
                body, files = frames.receive(channel)
                if not body:
                    return
                _obey(channel, shell, body, files, leaders, running)
    except ConnectionError:
        return
    finally:
        family.end()
        family.signal_each([-pid for pid in running], signal.SIGKILL)


def _obey(
    channel: _socket.socket, shell: str, body: bytes, files: list[int], leaders: dict[int, int], running: dict[int, int]
) -> None:
    order = frames.parse(body)
    job = order.get("job", 0)
    if order["do"] == "start":
        try:
            leaders[job] = _spawn(shell, order["command"], order["cwd"], order["environ"], job, *files)
            running[leaders[job]] = job
            family.follow(leaders[job])
        except (OSError, ValueError) as error:
            os.write(files[1], f"The command could not start: {error}\n".encode(errors="replace"))
            frames.report(channel, "ended", job=job, code=126)
        for file in files:
            os.close(file)
    elif order["do"] == "kill" and job in leaders:
        family.end(leaders[job], job)
        family.signal_each([-leaders[job]] * (leaders[job] in running), signal.SIGKILL)
    elif order["do"] == "signal":
        family.signal_each([-pid for pid in running] + family.descendants(), order["number"])
        frames.report(channel, "answer")
    elif order["do"] == "socket":
        # A socket belongs to the network of whoever made it, so with this the runtime can listen or connect in here.
        try:
            made = _socket.socket(order["family"])
        except OSError:  # a kernel without IPv6
            made = _socket.socket()
        frames.report(channel, "answer", (made.fileno(),))
        made.close()


def _spawn(shell: str, command: str, cwd: str, environ: dict[str, str], job: int, stdin: int, output: int) -> int:
    os.chdir(cwd)
    words, environ = ["bash", "-c", command], environ | {"PWD": cwd, family.JOB_VARIABLE: str(job)}
    streams = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate((stdin, output, output))]
    usual = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT)
    try:
        return os.posix_spawn(shell, words, environ, file_actions=streams, setsid=True, setsigdef=usual)
    except NotImplementedError:  # a Python built for an old C library, as conda's is, has no `setsid`
        from subprocess import Popen

        process = Popen(words, 0, shell, stdin, output, output, env=environ, start_new_session=True)
        process.returncode = 0  # or it would reap the process, and the exit code would be lost
        return process.pid


def _reap(channel: _socket.socket, running: dict[int, int]) -> None:
    codes, idle = {}, False
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] in running:
                codes[running.pop(ended[0])] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        idle = not family.groups()
    for job, code in codes.items():
        frames.report(channel, "ended", job=job, code=code if code >= 0 else 128 - code, idle=idle)
