"""The entry point. Where no process namespace ends the commands with us, a supervisor outside the confinement does."""

import contextlib
import json
import os
import select
import socket
import sys

from longstride.workspace.sandbox.inside import executor, family, frames


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    if not (body := frames.receive(channel)[0]):
        return
    plan = json.loads(body)
    if not plan["supervise"]:
        executor.serve(channel, plan["shell"])
    else:
        family.adopt_orphans()
        ours, theirs = socket.socketpair()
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
        import shutil

        shutil.rmtree(plan["scratch"], ignore_errors=True)


def _supervise(channel: socket.socket, child: socket.socket) -> None:
    """Until the runtime or the executor is gone, make the sockets that commands ask for. Then end every process."""
    poll = select.poll()
    poll.register(channel, 0)  # a hang-up only: the messages are the executor's
    poll.register(child, select.POLLIN)
    while True:
        for file, events in poll.poll():
            if file == child.fileno() and (files := socket.recv_fds(child, 1, 1)[1]):
                poll.register(files[0], select.POLLIN)
            elif file not in (child.fileno(), channel.fileno()) and events & select.POLLIN:
                from longstride.workspace.sandbox.inside import loopback

                loopback.answer(file)
            else:
                family.end()
                with contextlib.suppress(ChildProcessError):
                    while family.descendants() == [] and os.wait():
                        pass
                return
