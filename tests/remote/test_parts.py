import asyncio
import os
import socket
from itertools import product

from longstride.workspace.remote import link
from longstride.workspace.remote.far.clock import Clock
from longstride.workspace.remote.far.mirror import Mirror

RULES = "\n".join(
    [
        *("*.log", "!keep.log", "/top", "build/", "doc/*.txt", "**/deep/x", "a/**/b", "all/**", "!all/b", "# x"),
        *(r"\#hash", r"\!bang", r"space\ ", "trail  ", "[x-z]?.c", "[!a]1", "[[:digit:]]n", "a**z", "[", "crlf\r"),
    ]
)
NAMES = "a.log keep.log top build n.txt x b #hash !bang trail y1.c a1 b1 7n abz crlf [ plain".split()  # noqa: SIM905


def test_the_other_machine_ignores_what_git_does(project):
    folders = ("", "a/", "a/m/", "doc/", "doc/in/", "m/deep/", "all/", "m/build/", "sub/", "sub/in/")
    project.write({folder + name: "" for folder, name in product(folders, [*NAMES, "space "])})
    project.write({".gitignore": RULES, "sub/.gitignore": "!*.log\n/plain\nin/b\n"})
    listed = project.git("ls-files", "-z", "-c", "-o", "--exclude-standard").split("\0")[:-1]
    assert sorted(Mirror(project.root, {}, {}).look()) == sorted(listed)


def test_a_files_time_is_told_by_the_clients_clock(tmp_path):
    clock, times = Clock(tmp_path / "clock"), []
    for theirs in (5e9, 1e6):
        clock.mark(theirs)
        (tmp_path / "file").touch()
        times.append((tmp_path / "file").stat().st_ctime)
    assert [round(Clock(tmp_path / "clock").theirs(it), -3) for it in times] == [5e9, 1e6]


def test_a_stream_that_nobody_reads_holds_up_no_other_and_silence_ends_the_link(monkeypatch):
    async def play():
        loop, (one, other), ends = asyncio.get_running_loop(), socket.socketpair(), asyncio.Queue()
        near = link.Link(one.fileno(), one.fileno(), print, first=1)
        far = link.Link(other.fileno(), other.fileno(), lambda _, end: ends.put_nowait(end), first=2)
        with one, other, near.open({}) as stalled, near.open({}) as lively, await ends.get(), await ends.get() as end:
            for it in (stalled, lively, end):
                it.setblocking(False)
            flood, content, heard = loop.create_task(loop.sock_sendall(stalled, bytes(2**23))), os.urandom(2**24), 0
            sending = loop.create_task(loop.sock_sendall(lively, content))
            while heard < len(content):
                chunk = await loop.sock_recv(end, 2**20)
                assert chunk and content.startswith(chunk, heard)
                heard += len(chunk)
            await sending
            assert not flood.done()
            flood.cancel()
            far.close()  # its socket stays open, as when a cable is pulled
            monkeypatch.setattr(link, "SILENCE", 1)
            assert await loop.sock_recv(lively, 1) == b"" and near.lost.is_set()

    asyncio.run(play())
