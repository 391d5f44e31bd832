"""`stride worker`, and the flags that send work to workers."""

import os
import socket
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say
from longstride.text import count, one_line, valid

FLAGS = ("temporal", "remote", "labels", "lost_after", "local")
sending = options.together(
    flag("--temporal", metavar="HOST:PORT", help="Have `stride worker` processes do the work, through this Temporal."),
    flag("--remote", metavar="URL", help="With --temporal: a git remote that every worker can push to."),
    flag("--label", "labels", metavar="NAME", multiple=True, help="Use only workers that have this label."),
    flag("--lost-after", metavar="TIME", help="Replace a worker that is silent for so long. Default: 20s."),
    flag("--local", is_flag=True, help="Go on here, without the workers of an earlier run."),
)


def taken_from(given: dict[str, Any]) -> dict[str, Any]:
    return {key: given.pop(key) for key in FLAGS if key in given}


@click.command()
@flag(
    "--temporal",
    metavar="HOST:PORT",
    required=True,
    help="The Temporal server. TLS and an API key come from the TEMPORAL_ variables.",
)
@flag("-j", "--jobs", metavar="N", type=click.IntRange(1, 256), default=3, help="Agents at once. Default: 3.")
@flag(
    "--label", "labels", metavar="NAME", multiple=True, help="Something that this machine has, which work can ask for."
)
@flag(
    "--clone",
    "folders",
    metavar="REMOTE DIR",
    nargs=2,
    multiple=True,
    help="Use the clone in DIR for the project at REMOTE.",
)
@flag(
    "--setup",
    "setups",
    metavar="REMOTE CMD",
    nargs=2,
    multiple=True,
    help="Make checkouts of the project at REMOTE ready with CMD.",
)
@flag("--name", metavar="NAME", help="The worker's name. Default: the machine's.")
@flag(
    "--drain", metavar="TIME", default="60s", help="How long agents may finish their step after SIGTERM. Default: 60s."
)
def worker(
    temporal: str,
    jobs: int,
    labels: tuple[str, ...],
    folders: tuple[tuple[str, str], ...],
    setups: tuple[tuple[str, str], ...],
    name: str | None,
    drain: str,
) -> None:
    """Lend this machine to a team's goals and workflows.

    It does the todos and workflow agents of everyone who shares its journal, with its own keys and sandbox.
    """
    import asyncio
    import signal

    from longstride import workflows  # noqa: F401  (for its tool)
    from longstride.cluster import needs_its_extra
    from longstride.goals.files import labels_of
    from longstride.home import Home
    from longstride.journal.store import Journal
    from longstride.settings import seconds

    needs_its_extra()
    from longstride.cluster.clones import Clones
    from longstride.cluster.queues import key_files, vetted
    from longstride.cluster.worker import Worker
    from longstride.surfaces.cli.running import stay_small

    try:
        labels, patience = labels_of(labels), seconds(drain)
    except ValueError as error:
        raise UsageError(f"An option: {error}.") from error
    address, called = vetted(temporal), one_line(valid(name or socket.gethostname()), 60)

    def log(text: str) -> None:
        say((f"{datetime.now():%Y-%m-%d %H:%M:%S}  ", "dim"), text, err=True)

    async def serve() -> None:
        with Journal(replace(home := Home.find(os.environ), hidden=(*home.hidden, *key_files()))) as journal:
            clones = Clones(journal.home, {url: Path(it).expanduser().resolve() for url, it in folders}, dict(setups))
            its = await Worker.connect(journal, address, name=called, labels=labels, jobs=jobs, clones=clones, log=log)
            for variable in [it for it in os.environ if it.startswith("TEMPORAL_")]:
                del os.environ[variable]  # from hooks and other agents too, and a project's own tests may use Temporal

            def stop() -> None:
                log("Draining. A second signal ends it at once, which loses no finished step.")
                its.drain()
                for number in (signal.SIGTERM, signal.SIGINT):
                    signal.signal(number, signal.SIG_DFL)

            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop)
            labelled = f", with the labels {', '.join(labels)}" if labels else ""
            log(f"Worker {called} is ready for {count(jobs, 'agent')} at once{labelled}. Its process is {os.getpid()}.")
            stay_small()
            await its.serve(drain=patience)

    asyncio.run(serve())


@click.command("workers")
@options.as_json
def list_(as_json: bool) -> None:
    """List the workers that are running on this journal."""
    from longstride.cluster.staff import Staff

    with open_journal() as journal:
        alive = Staff(journal).alive()
    if as_json:
        return emit([{"name": it.name, "labels": it.labels, "jobs": it.jobs, "version": it.version} for it in alive])
    for it in alive:
        say(
            (it.name, "cyan"),
            f"  {count(it.jobs, 'agent')} at once  ",
            ", ".join(it.labels),
            (f"  {it.version}", "dim"),
        )
    if not alive:
        say("No worker is running. `stride worker --temporal HOST:PORT` starts one.")
    return None


COMMANDS = (worker, list_)
