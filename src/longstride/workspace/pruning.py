"""Removing what nothing needs from a store of snapshots. The store has no refs, so `git gc` would remove it all."""

import os
from collections.abc import Iterable, Set
from pathlib import Path

from longstride.workspace.git import git, only


def prune(store: Path, named: Set[str], indexes: Iterable[Path], *, dry_run: bool) -> list[int]:
    """Keep the `named` trees and what the `indexes` hold; give the size of each other object.

    Nobody else may use the store meanwhile. A kept object is never without a copy, so a kill loses nothing.
    """
    env = only(store)

    def ask(*args: str, names: Iterable[str] = (), index: Path = store / "index") -> list[str]:
        lines = "".join(f"{name}\n" for name in names).encode()
        return git(*args, cwd=store, env=env | {"GIT_INDEX_FILE": str(index)}, input=lines).decode().splitlines()

    listed = ask("cat-file", "--batch-all-objects", "--batch-check=%(objectname) %(objectsize:disk)")
    sizes = {name: int(size) for name, size in map(str.split, listed)}
    reach = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing")
    needed = set(ask(*reach, "--stdin", names=sizes.keys() & named))
    for index in filter(os.path.isfile, (store / "index", *indexes)):
        needed.update(ask(*reach, "--indexed-objects", index=index))
    unneeded = sizes.keys() - needed
    if not dry_run:
        objects = store / "objects"
        loose = {path.parent.name + path.name: path for path in objects.glob("??/*")}
        if unneeded - loose.keys():
            packed = (sizes.keys() & needed) - loose.keys()
            made = ask("pack-objects", "-q", "--window=0", "--non-empty", "objects/pack/pack", names=packed)
            # Git finds a pack by its index, so that goes first.
            for path in sorted(objects.glob("pack/*"), key=lambda path: path.suffix != ".idx"):
                if path.stem.removeprefix("pack-") not in made:
                    path.unlink()
        halves = [path for path in objects.glob("pack/*") if not path.with_suffix(".idx").exists()]
        for path in [*halves, *(loose[name] for name in loose.keys() - needed)]:
            path.unlink()
    return [sizes[name] for name in unneeded]
