"""Which settings go with the work, and which are each worker's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from longstride.agent.depot import machine_of
from longstride.cluster import needs_its_extra
from longstride.errors import UsageError
from longstride.goals.files import labels_of
from longstride.goals.ledger import Ledger
from longstride.journal.goal_events import Options
from longstride.journal.records import Cluster, on_workers
from longstride.policy import config
from longstride.settings import Settings, converted, seconds
from longstride.workspace import remotes

_OF_A_MODEL = ("model", "base_url", "context_window", "images")
_OF_A_MACHINE = ("key_command", "sandbox", "add_dirs", "publish", "language_servers", "browser", "browser_profile")
_OF_THE_USER = set(Settings.__struct_fields__) - {*_OF_A_MODEL, *_OF_A_MACHINE, *config.NEVER_STORED, "setup"}
"""Also where the user has left the default, or a worker's `unprotect` would weaken everybody's proofs."""


def chosen(earlier: Cluster | None, flags: Mapping[str, Any], root: Path) -> Cluster | None:
    """The flags of this run, over those of the last."""
    if flags.get("local"):
        if flags.keys() - {"local"}:
            raise UsageError("--local is for work on this machine. Leave it out, or the flags of workers.")
        return earlier and structs.replace(earlier, temporal="")
    if not (flags or on_workers(earlier)):
        return earlier
    needs_its_extra()
    from longstride.cluster.queues import vetted

    temporal = vetted(flags["temporal"]) if "temporal" in flags else earlier and earlier.temporal
    remote = remotes.address(root, flags["remote"]) if "remote" in flags else earlier and earlier.remote
    if not (temporal and remote):
        raise UsageError("Workers need both --temporal HOST:PORT and --remote URL, a git remote that all can push to.")
    cluster = structs.replace(earlier or Cluster(remote), temporal=temporal, remote=remote)
    try:
        if "labels" in flags:
            cluster = structs.replace(cluster, labels=labels_of(flags["labels"]))
        if "lost_after" in flags:
            cluster = structs.replace(cluster, lost_after=seconds(flags["lost_after"]))
        if not 3 <= cluster.lost_after <= 3600:
            raise ValueError("--lost-after must be from 3s to 1h")
    except ValueError as error:
        raise UsageError(f"An option: {error}.") from error
    return cluster


def for_a_goal(ledger: Ledger, flags: Mapping[str, Any], *, watch: bool, trial: bool) -> Cluster | None:
    """The user's settings are read again only on the machine that first sent the goal: another may have a folder at
    the same path, and none of the user's hidden checks."""
    earlier, root = ledger.goal.options.cluster, Path(ledger.goal.created.root)
    folder = root if root.is_dir() else Path.cwd()
    if not (cluster := on_workers(wanted := chosen(earlier, flags, folder))):
        return wanted
    if not earlier or earlier.remote != cluster.remote:  # once it is stored, even a run with --local pushes there
        remotes.Remote(cluster.remote, folder).refs("HEAD")
    machine = machine_of(ledger.journal.home)
    if root.is_dir() and cluster.machine in ("", machine):
        import tzlocal

        settings, zone = travelling(config.extensions(ledger.journal, root, os.environ)), tzlocal.get_localzone_name()
        cluster = structs.replace(cluster, settings=settings, machine=machine, zone=zone or "")
    if not earlier and (jobs := ledger.goal.options.jobs) != Options().jobs:
        cluster = structs.replace(cluster, jobs=jobs)
    return structs.replace(cluster, watch=watch, trial=trial)


def travelling(settings: Settings) -> dict[str, Any]:
    """Among them are hidden checks and protected files, without which a worker's proof would be a weaker one."""
    values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(config.stored(settings)))
    return {key: it for key, it in values.items() if key not in _OF_A_MACHINE}


def on_a_worker(own: Settings, theirs: Mapping[str, Any], *, insisting: bool = False) -> Settings:
    """A worker that has a model of its own keeps it, unless the user is `insisting` on theirs."""
    given = converted(theirs, Settings)
    keeps_model = own.model and not insisting
    named = (key for key in theirs if not (keeps_model and key in _OF_A_MODEL))
    values = {key: getattr(given, key) for key in (*_OF_THE_USER, *named)}
    for key in values.keys() & {"allow_hosts", "allow_local", "protect", "lend"}:
        values[key] = tuple(dict.fromkeys(getattr(own, key) + values[key]))
    return structs.replace(config.for_provider(own, values.get("model")), **values)
