import asyncio
import json
import os
import socket
import struct
from contextlib import closing
from itertools import product
from random import Random
from types import SimpleNamespace

import pytest
from fuzzing import bent, torn

from longstride.errors import StrideError
from longstride.workspace.remote import gitignore, link, sync
from longstride.workspace.remote.far.clock import Clock
from longstride.workspace.remote.far.mirror import Mirror
from longstride.workspace.remote.machine import Machine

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


def test_random_rules_ignore_what_git_does_and_none_takes_long(project):
    random, names = Random(1), ["ab", "ba", "a]", "-", "[a", "a/a/b", "a/b", "b/ab/a", "b/a"]
    pieces = [*"ab*/?[]-!", *"ab*/", "**", "**/", "[!a]", "[b-a]", "[[:punct:]]", "[[:no:]]", "\\["]
    for number in range(100):
        rules = "\n".join("".join(random.choices(pieces, k=random.randint(1, 4))) for _ in range(3))
        project.write({f"{number}/.gitignore": rules} | {f"{number}/{name}": "" for name in names})
    listed = project.git("ls-files", "-z", "-c", "-o", "--exclude-standard").split("\0")[:-1]
    assert sorted(Mirror(project.root, {}, {}).look()) == sorted(listed)
    endless = gitignore.parse(f"{'*a' * 40}*b\n{'**/a/' * 40}b\n{'[' * 10**6}")
    assert not any(gitignore.ignores(endless, name, folder=False) for name in ("a" * 200, "a/" * 200 + "a"))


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


def frame(kind, id, body=b""):
    return struct.pack("!BII", kind, id, len(body)) + body


async def is_lost_after(sent):
    """The other side sends this, and reads nothing. It has a stream of ours, number 1."""
    loop, (one, other), ends, faults = asyncio.get_running_loop(), socket.socketpair(), [], []
    loop.set_exception_handler(lambda _, fault: faults.append(fault))
    near = link.Link(one.fileno(), one.fileno(), lambda _, end: ends.append(end), first=1)
    with one, other, near.open({}):
        other.setblocking(False)
        sending = loop.create_task(loop.sock_sendall(other, sent))
        while not (sending.done() or near.lost.is_set()):
            await asyncio.sleep(0)
        for _ in range(20):
            await asyncio.sleep(0)
        lost = near.lost.is_set()
        for stop in (sending.cancel, near.close, *(it.close for it in ends)):
            stop()
        for _ in range(8):
            await asyncio.sleep(0)
    assert not faults
    return lost


@pytest.mark.parametrize(
    "sent",
    [
        frame(1, 3, b"{}"),
        frame(1, 2, b"[]"),
        frame(9, 0),
        struct.pack("!BII", 2, 1, 2**31),
        frame(2, 1, bytes(2**20)) * 6,
        b"".join(frame(1, id, b"{}") for id in range(2, 200_000, 2)),
    ],
    ids=["our own number", "no order", "no kind", "too long", "past the window", "answers unread"],
)
def test_a_machine_that_breaks_the_link_s_rules_is_hung_up_on(monkeypatch, sent):
    monkeypatch.setattr(link, "_MOST_STREAMS", 4)
    monkeypatch.setattr(link, "_MOST_UNSENT", 2**16)
    assert asyncio.run(is_lost_after(sent))


def test_damaged_frames_end_the_link_or_do_no_harm():
    sound = (
        frame(1, 2, b'{"a": 1}') + frame(2, 2, b"x") + frame(3, 1, bytes(4)) + frame(5, 1) + frame(4, 2) + frame(6, 0)
    )

    async def play(random):
        assert not await is_lost_after(sound)
        assert {await is_lost_after(torn(sound, random)) for _ in range(150)} == {True, False}

    asyncio.run(play(Random(1)))


def test_damaged_files_from_a_machine_arrive_whole_or_not_at_all(tmp_path):
    def arrived(machine, sent):
        ours, theirs = socket.socketpair()
        with closing(theirs):
            theirs.sendall(sent)
            theirs.shutdown(socket.SHUT_WR)
            machine._link = SimpleNamespace(open=lambda _: ours, close=lambda: None)
            try:
                with machine.talk() as talk:
                    files = list(sync.receive(machine, talk, tmp_path))
            except StrideError as error:
                return str(error).partition(" was")[0]
        assert all(path.stat().st_size == file.size for file, path in files if path)
        return len(files)

    async def play(random):
        machine, header = Machine("box"), {"name": "a", "mode": "100644", "size": 2}
        rest = b"\0\0\0\2ab\0\0\0\0" + link.record()
        streams = [torn(link.record(**header) + rest, random) for _ in range(200)]
        streams += [json.dumps(bent(header, random)).encode() + b"\n" + rest for _ in range(200)]
        assert {arrived(machine, it) for it in streams} >= {1, "The connection to box"}

    asyncio.run(play(Random(1)))
