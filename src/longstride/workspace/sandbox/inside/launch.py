"""The entry point. Where no process namespace ends the commands with us, a supervisor outside the confinement does."""

import _socket
import os
import select
import sys

from longstride.workspace.sandbox.inside import executor, family, frames


def main() -> None:
    channel = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    if not (body := frames.receive(channel)[0]):
        return
    plan = frames.parse(body)
    if not plan["supervise"]:
        executor.serve(channel, plan["shell"])
    else:
        family.adopt_orphans()
        ours, theirs = _socket.socketpair()
        if os.fork() == 0:
            ours.close()
            if plan["landlock"]:
                from longstride.workspace.sandbox.inside import landlock, loopback

                landlock.confine(**plan["landlock"])
                loopback.confine(theirs)
            executor.serve(channel, plan["shell"])
            os._exit(0)
        theirs.close()
        _supervise(channel, ours)
    if plan["scratch"]:
        _remove(plan["scratch"])
    os._exit(0)  # the runtime waits for our end, and nothing here needs tidying


def _remove(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _supervise(channel: _socket.socket, child: _socket.socket) -> None:
    """Until the runtime or the executor is gone, make the sockets that commands ask for. Then end every process."""
    poll = select.poll()
    poll.register(channel, 0)  # a hang-up only: the messages are the executor's
    poll.register(child, select.POLLIN)
    while True:
        for file, events in poll.poll():
            if file == child.fileno() and (files := frames.receive_files(child, 1, 1)[1]):
                poll.register(files[0], select.POLLIN)
            elif file not in (child.fileno(), channel.fileno()) and events & select.POLLIN:
                from longstride.workspace.sandbox.inside import loopback

                loopback.answer(file)
            else:
                family.end_all()
                return
