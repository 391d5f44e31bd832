"""Giving the other machine the commit that is checked out, so that `git diff` and the like work there."""

import re
import tempfile
from functools import partial

from longstride.workspace.git import commit_of, git, started
from longstride.workspace.place import Place
from longstride.workspace.remote.link import CHUNK
from longstride.workspace.remote.machine import Machine


def send_head(machine: Machine, place: Place, theirs: list[str]) -> list[str]:
    """A head is a commit and a branch. Gives the one that was sent last. No history, config or hook goes with it."""
    root, any_code = place.root, range(256)
    head = (
        git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", cwd=root, ok=any_code).decode(errors="replace").split()
    )
    if head == theirs or len(head) != 2 or head[0] == "HEAD":
        return theirs
    named = [name for name in theirs[:1] if re.fullmatch(r"[0-9a-f]{40,64}", name)]
    known = [f"^{commit}^{{tree}}" for name in named if (commit := commit_of(root, name))]
    with tempfile.TemporaryFile() as wanted:
        wanted.write(f"{head[0]}\n".encode())
        wanted.write(git("rev-list", "--objects", f"{head[0]}^{{tree}}", *known, cwd=root, ok=any_code))
        wanted.seek(0)
        with (
            started("pack-objects", "--stdout", "-q", "--window=0", cwd=root, stdin=wanted) as packing,
            machine.talk(do="head", head=head) as talk,
        ):
            assert packing.stdout
            talk.send(iter(partial(packing.stdout.read, CHUNK), b""))
            machine.checked(talk.hear())
    return head
