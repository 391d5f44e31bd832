"""Zip and tar archives, and compressed files. A member is a stream with a name: no name is ever used as a path."""

import bz2
import gzip
import lzma
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import partial
from typing import IO, NamedTuple, cast

from msgspec.structs import replace

from longstride.text import count, inert, one_line
from longstride.workspace.formats import Format, bounds
from longstride.workspace.formats.bounds import TooSlow, Unreadable, within
from longstride.workspace.formats.messages import Answer, Request, Text, Unit, Units

USUALLY_LISTED = 200
MOST_MEMBERS = 300_000
Inner = tuple[IO[bytes], Request]
_LEAVES = re.compile(r"^[/\\]|^[A-Za-z]:[/\\]|(^|[/\\])\.\.($|[/\\])")


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    oddity: str = ""
    """Why it has no content to read."""


def decompressed(stream: IO[bytes], head: bytes, request: Request) -> Inner:
    openers: dict[bytes, Callable[[IO[bytes]], object]] = {b"\x1f": gzip.open, b"B": bz2.open, b"\xfd": lzma.open}
    if not (opener := openers.get(head[:1])):
        raise Unreadable(f"{request.name} is compressed with Zstandard. In the shell, `zstd -dc` opens it.")
    file = re.sub(r"(?i)\.(t?)(gz|bz2?|xz)$", lambda found: ".tar" * bool(found[1]), request.file)
    return cast(IO[bytes], opener(stream)), replace(request, file=file, path=b"")


def read(stream: IO[bytes], format: Format, request: Request) -> Answer | Inner:
    """A listing, or the member that the request leads into."""
    members, left_out = _members(_of_zip(stream) if format is Format.ZIP else _of_tar(stream), request.seconds)
    part = request.part.removeprefix("./")
    # The longest name that it starts with, since the rest may name a part of that member.
    ends = [len(part), *reversed([found.start() for found in re.finditer("[:/]", part)])]
    if member := next((members[name] for end in ends if (name := part[:end]) in members and name[-1:] != "/"), None):
        name = f"{request.name}:{member.name}"
        if member.oddity or not (inner := member.open()):
            raise Unreadable(f"{name} is {member.oddity}, so it has nothing to read.")
        return inner, replace(request, name=name, file=member.name, part=part[len(member.name) + 1 :], path=b"")
    folder = part.removesuffix("/") + "/" if part.strip("./") else ""
    if not (inside := [it for it in members.values() if it.name.startswith(folder)]) and folder:
        raise Unreadable(f"{request.name}:{one_line(part, 300)} does not exist{_nearest(part, members)}. {left_out}")
    folders = {it.name.rstrip("/").rpartition("/")[0] + "/" for it in inside}
    return _listing([it for it in inside if it.name not in folders], folder, left_out, request)


def _members(found: Iterator[Member], seconds: float) -> tuple[dict[str, Member], str]:
    """Of two with one name the later counts, as it would when unpacked."""
    members: dict[str, Member] = {}
    try:
        with within(seconds):
            for number, member in enumerate(found):
                if number == MOST_MEMBERS:
                    raise Unreadable("there are too many")
                if member.name:
                    members[member.name] = member
    except (Exception, TooSlow) as error:
        if not members:
            raise
        why = bounds.cause(error)
        return members, f"Members after the first {len(members):,} were not reached: {why}. Try the shell."
    return members, ""


def _listing(members: list[Member], folder: str, left_out: str, request: Request) -> Answer:
    wanted = bounds.numbers(request, len(members), "member", usual=USUALLY_LISTED)
    shown, name = members[wanted.start - 1 : wanted.stop - 1], request.name + f":{folder}" * bool(folder)
    if request.for_program:
        if left_out:
            raise Unreadable(f"{name}: {left_out}")
        return Text(name, "\n".join(it.name for it in shown).encode(), windowed=True)
    units = [
        Unit(f"{it.name}\t{it.oddity or it.size}" + ", would unpack outside its folder" * bool(_LEAVES.search(it.name)))
        for it in shown
    ]
    note = f"Names and bytes. {request.name}:NAME is a member, or lists a folder." * (wanted.start == 1)
    if len(shown) < len(members) and wanted.start == 1:
        note += _folders(members, folder)
    until = bounds.until(request, len(members))
    return Units(name, "member", wanted.start, len(members), units, until, note, left_out)


def _folders(members: list[Member], top: str) -> str:
    """Of the first level that has several: a way into a large archive."""
    while True:
        sizes: dict[str, int] = {}
        for first, slash, _ in (it.name[len(top) :].partition("/") for it in members if it.name.startswith(top)):
            sizes[first + slash] = sizes.get(first + slash, 0) + 1
        folders = sorted((it for it in sizes if it.endswith("/")), key=lambda it: -sizes[it])
        if len(sizes) > 1 or not folders:
            largest = ", ".join(f"{top}{it} ({count(sizes[it], 'member')})" for it in folders[:12])
            return f" The largest folders: {largest}." * bool(folders)
        top += folders[0]


def _nearest(part: str, members: dict[str, Member]) -> str:
    ending = [name for name in members if f"/{name.lower()}".endswith(f"/{part.lower()}")]
    close = ending or get_close_matches(part[:300], [name[:300] for name in list(members)[:2000]], n=1)
    return f"; the nearest is `{close[0]}`" if close else ""


def _of_zip(stream: IO[bytes]) -> Iterator[Member]:
    archive = zipfile.ZipFile(stream)
    for info in archive.infolist():
        oddity = "a folder" if info.filename.endswith("/") else "encrypted" if info.flag_bits & 1 else ""
        if not oddity and stat.S_ISLNK(info.external_attr >> 16):
            with archive.open(info) as link:
                oddity = f"a link to {_shown(link.read(4096).decode(errors='replace'))}"
        yield Member(_name(info.filename), info.file_size, partial(archive.open, info), oddity)


def _of_tar(stream: IO[bytes]) -> Iterator[Member]:
    archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")
    for info in archive:
        oddity = "" if info.isfile() else "a folder" if info.isdir() else "a device or a pipe"
        oddity = f"a link to {_shown(info.linkname)}" if info.issym() or info.islnk() else oddity
        yield Member(_name(info.name + "/" * info.isdir()), info.size, partial(archive.extractfile, info), oddity)
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE).strip(b"\0"):  # `tarfile` takes a broken header for the end
        raise Unreadable("the next header is damaged")


def _name(name: str) -> str:
    return _shown(name.removeprefix("./"))


def _shown(text: str) -> str:
    return inert(text[:4096]).replace("\n", "\\n").replace("\t", "\\t")
