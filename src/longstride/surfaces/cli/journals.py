"""`stride journal`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say
from longstride.text import count

if TYPE_CHECKING:
    from longstride.home import Home

_BLOBS = "Where the {}'s blobs are: a URL, or `local`. Default: {}."


@click.group()
def journal() -> None:
    """Copy the history of all work, or see its size.

    The journal is in SQLite or PostgreSQL. Blobs hold what is too large for it, such as long output.
    """


@journal.command()
@click.argument("source")
@click.argument("target")
@flag("--from-blobs", metavar="URL", help=_BLOBS.format("source", "STRIDE_BLOBS and the local folder"))
@flag("--to-blobs", metavar="URL", help=_BLOBS.format("target", "STRIDE_BLOBS for PostgreSQL, else the local folder"))
@options.as_json
def copy(source: str, target: str, from_blobs: str | None, to_blobs: str | None, as_json: bool) -> None:
    """Add all that SOURCE has to TARGET, blobs too.

    Nothing is overwritten or removed, so it is safe to run again.

    \b
    Each of the two is one of:
      local             the embedded journal of this machine
      shared            the one that STRIDE_JOURNAL names
      postgresql://…    another database
      ./FOLDER          the embedded journal of another STRIDE_HOME
    """
    from longstride.journal import copying, sqlite
    from longstride.journal.store import Journal

    old, new = _home(source, "SOURCE"), _home(target, "TARGET")
    old, new = _with_blobs(old, from_blobs), _with_blobs(new, to_blobs or (None if new.journal_url else "local"))
    if (old.state, old.journal_url, old.blobs_url) == (new.state, new.journal_url, new.blobs_url):
        raise UsageError("SOURCE and TARGET are the same journal. Try `stride journal copy local shared`.")
    if not (old.journal_url or sqlite.path_in(old).exists()):
        raise UsageError(f"There is no journal in {old.state}. Check SOURCE and STRIDE_HOME.")

    def progress(done: int, total: int) -> None:
        if done and done % 200 == 0:
            say((f"{done:,} of {total:,} streams", "dim"), err=True)

    with Journal(old) as theirs, Journal(new) as ours:
        if theirs.lacks_store() and not from_blobs:
            raise UsageError("SOURCE has blobs in an object store. Name that with STRIDE_BLOBS or --from-blobs.")
        result = copying.copy(theirs, ours, progress)
    if as_json:
        emit(vars(result))
    else:
        for stream, why in result.skipped.items():
            say((f"Not whole: {stream}: {why}.", "red"))
        copied = f"{count(result.events, 'event')} of {count(result.streams, 'stream')} to {ours.address}"
        there = f" {count(result.unchanged, 'stream')} had nothing new." if result.unchanged else ""
        say(f"Copied {copied}, and {count(result.blobs, 'blob')} to {ours.blobs.address}.{there}")
        if ours.shared and not new.blobs_url:
            say(("Other machines cannot read those blobs. Set STRIDE_BLOBS, and run this again.", "yellow"))
    sys.exit(bool(result.skipped))


@journal.command()
@options.as_json
def usage(as_json: bool) -> None:
    """Show how many blobs each project has stored, and their size."""
    from rich.filesize import decimal

    with open_journal() as opened:
        rows = opened.blobs.usage()
    if as_json:
        return emit([{"project": it.root, "blobs": it.blobs, "bytes": it.size} for it in rows])
    for it in rows:
        name = "the local folder, for all projects" if it.root is None else it.root or "no project"
        say(f"{decimal(it.size):>10}  ", (f"{count(it.blobs, 'blob'):>14}  ", "dim"), name)
    if not rows:
        say("No blobs are stored.")
    return None


def _home(word: str, which: str) -> "Home":
    from longstride.home import Home

    home = Home.find(os.environ)
    if word == "shared" and not home.journal_url:
        raise UsageError("`shared` is the journal that STRIDE_JOURNAL names, and that is not set.")
    if word == "shared":
        return home
    if word == "local" or "://" in word:
        return replace(home, journal_url="" if word == "local" else word)
    if word.startswith(("/", "./", "../", "~/")):
        return replace(home, state=Path(word).expanduser().resolve(), journal_url="")
    # It is not repeated, since it may be a mistyped URL with a password.
    raise UsageError(f"{which} must be `local`, `shared`, a postgresql:// URL, or a folder's path such as ./backup.")


def _with_blobs(home: "Home", url: str | None) -> "Home":
    return home if url is None else replace(home, blobs_url="" if url == "local" else url)


COMMANDS = (journal,)
