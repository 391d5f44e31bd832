"""What the shell offers for an argument. A fault gives no offers, since nothing may be printed at a prompt."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from longstride.errors import StrideError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _offering(names: Callable[[str | None], Iterable[str]]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        try:
            return [name for name in names(context.params.get("cwd")) if name.startswith(start) and name.isprintable()]
        except (StrideError, OSError):
            return []

    return complete


@_offering
def keys(cwd: str | None) -> Iterable[str]:
    from longstride.settings import Settings

    return Settings.__struct_fields__


@_offering
def notes(cwd: str | None) -> Iterable[str]:
    from longstride.home import Home
    from longstride.memory import Memory
    from longstride.workspace.place import Place

    return [note.id for note in Memory(Home.find(os.environ), Place.find(cwd).root).notes()]


@_offering
def workflows(cwd: str | None) -> Iterable[str]:
    from longstride.home import Home
    from longstride.workflows import library
    from longstride.workspace.place import Place

    return [*library.saved(Place.find(cwd), Home.find(os.environ)), *(it for it in os.listdir() if it.endswith(".py"))]


def _streams(cwd: str | None, *kinds: str) -> Iterable[str]:
    from longstride.home import Home
    from longstride.journal.store import Journal, Kind
    from longstride.workspace.place import Place

    with Journal(Home.find(os.environ)) as journal:
        return [stream.id for kind in kinds for stream in journal.streams(Kind(kind), Place.find(cwd).root)]


runs = _offering(lambda cwd: _streams(cwd, "workflow"))
_sessions = _offering(lambda cwd: _streams(cwd, "session", "workflow"))


class SessionId(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return list(map(CompletionItem, _sessions(ctx, param, incomplete)))
