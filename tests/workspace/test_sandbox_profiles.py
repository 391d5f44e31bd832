"""What cannot run on this machine is read as its system would read it, or run as if on it: macOS, and arm64."""

import asyncio
import errno
import os
import re
import socket
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from scratch import eventually, processes_with

from longstride.settings import Backend
from longstride.workspace.sandbox import process, rules, seatbelt
from longstride.workspace.sandbox.inside import loopback
from longstride.workspace.sandbox.rules import Access, Rules

RULES = Rules(
    {
        Path("/work/.git/modules/lib/hooks"): Access.READ,
        Path("/work"): Access.WRITE,
        Path("/state/cache"): Access.WRITE,
        Path("/state/outputs"): Access.READ,
        Path("/state"): Access.HIDDEN,
    }
)


def seatbelt_allows(operation, path):
    """The last rule that names the very operation decides; if there is none, the last for its family."""
    _, _, profile, *parameters, _ = seatbelt.arguments(RULES, Path("/scratch"))
    values = dict(word.removeprefix("-D").split("=", 1) for word in parameters)
    found = {"file-read*": True, "file-write*": False}
    for verb, operations, filters in re.findall(r"(?m)^\((allow|deny) ([^(]+)(.*param.*)", profile):
        for kind, name in re.findall(r'\((literal|subpath) \(param "(\w+)"', filters):
            if path == values[name] or (kind == "subpath" and path.startswith(f"{values[name]}/")):
                found |= dict.fromkeys(operations.split(), verb == "allow")
    return found.get(operation, found[f"{operation.rpartition('-')[0]}*"])


@pytest.mark.parametrize("path", [*(f"{path}/file" for path in RULES.paths), "/etc/hosts", "/work/.git/index"])
def test_seatbelt_gives_what_the_rules_do(path):
    access = RULES.access(Path(path))
    allowed = [seatbelt_allows(it, path) for it in ("file-read-data", "file-write-data", "file-write-unlink")]
    assert allowed == [access is not Access.HIDDEN, access is Access.WRITE, access is Access.WRITE]


def test_under_seatbelt_no_folder_can_be_renamed_from_under_its_rule():
    folders = ("/work", "/work/.git", "/work/.git/modules", "/work/.git/modules/lib", "/work/.git/refs", "/scratch")
    assert [it for it in folders if seatbelt_allows("file-write-unlink", it)] == ["/work/.git/refs", "/scratch"]


def test_a_path_cannot_be_read_as_a_seatbelt_rule():
    odd = Path('/work/") (allow default) ("')
    _, _, profile, *parameters, _ = seatbelt.arguments(Rules({odd: Access.READ}), Path("/s"))
    assert "allow default" not in profile and parameters == ["-DP0=/s", f"-DP1={odd}"]
    assert profile.count("(") == profile.count(")")


def test_on_macos_another_spelling_of_a_path_gives_no_more(monkeypatch):
    monkeypatch.setattr(rules, "sys", SimpleNamespace(platform="darwin"))
    given = RULES.giving(Access.HIDDEN, [Path("/Users/ren\u00e9/.ssh")])
    expected = {
        "/USERS/Rene\u0301/.SSH/id": Access.HIDDEN,
        "/System/Volumes/Data/state/journal": Access.HIDDEN,
        "/.vol/1/2": Access.HIDDEN,
        "/work/.git/modules/LIB/hooks/x": Access.READ,
        "/WORK/a": Access.READ,
        "/work/A": Access.WRITE,
        "/state/cache/a": Access.WRITE,
    }
    assert {path: given.access(Path(path)) for path in expected} == expected


def test_without_proc_what_a_command_leaves_running_is_known_and_ends_with_the_sandbox(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="darwin", executable=sys.executable))
    monkeypatch.setattr(process, "_LAUNCH", process._LAUNCH.replace("it.main()", "sys.platform = 'darwin'; it.main()"))
    marker = f"sleep 60.{os.getpid()}"

    async def idle_after(*commands):
        sandbox, found = process.Sandbox(Backend.NONE, Rules()), []
        with open(os.devnull, "r+b") as nothing:
            for job, command in enumerate(commands):
                await sandbox.start(job, command, tmp_path, os.environ, stdin=nothing.fileno(), output=nothing.fileno())
                found.append(sandbox.idle)
        eventually(lambda: processes_with(marker))
        await sandbox.close()
        return found

    assert asyncio.run(idle_after("true", f"{marker} &")) == [True, False]
    eventually(lambda: not processes_with(marker))


def verdict(program, architecture, call, *arguments):
    data = struct.pack("<IIQ6Q", call, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    steps, at, held = list(struct.iter_unpack("HBBI", program)), 0, 0
    while (step := steps[at])[0] != 0x06:
        operation, if_so, if_not, value = step
        if operation == 0x20:
            [held] = struct.unpack_from("<I", data, value)
        else:
            at += if_so if {0x15: held == value, 0x35: held >= value, 0x45: held & value}[operation] else if_not
        at += 1
    return {0x7FFF0000: "allowed", 1: "asked"}.get(step[3]) or errno.errorcode[step[3] & 0xFFFF]


@pytest.mark.parametrize(
    ("machine", "own", "of_32_bits", "numbers"),
    [
        ("x86_64", 0xC000003E, 0x40000003, (0, 41, 44, 46, 307)),
        ("aarch64", 0xC00000B7, 0x40000028, (63, 198, 206, 211, 269)),
    ],
)
def test_the_filter_leaves_no_way_to_a_network_but_the_supervisor(machine, own, of_32_bits, numbers):
    (read, make, sendto, sendmsg, sendmmsg), fast = numbers, socket.MSG_FASTOPEN | socket.MSG_NOSIGNAL
    expected = {
        (own, read, 0, 0, fast, fast): "allowed",
        (own, make, socket.AF_UNIX): "allowed",
        (own, make, socket.AF_NETLINK): "allowed",
        (own, make, socket.AF_INET): "asked",
        (own, make, 2**32 + socket.AF_INET6): "asked",
        (own, make, socket.AF_PACKET): "EAFNOSUPPORT",
        (own, sendto, 3, 0, fast, 0): "allowed",
        (own, sendto, 3, 0, 1, fast): "ENOTSUP",
        (own, sendmsg, 3, 0, 0, fast): "allowed",
        (own, sendmsg, 3, 0, fast): "ENOTSUP",
        (own, sendmmsg, 3, 0, 1, fast): "ENOTSUP",
        (own, 425): "ENOSYS",
        (own, 0x40000000 + make): "ENOSYS",
        (of_32_bits, read): "ENOSYS",
    }
    assert {call: verdict(loopback.program(machine, 1), *call) for call in expected} == expected
