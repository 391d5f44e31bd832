"""The commands for public benchmarks and for telemetry."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from longstride.errors import MissingExtra, UsageError
from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal, text_of
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say, tell
from longstride.text import count, some

if TYPE_CHECKING:
    from longstride.journal.store import Stream

_FILE = click.Path(dir_okay=False)
subject: options.Decorator = click.argument("id", required=False)
predicting = options.together(
    flag("--name", metavar="TEXT", help="What goes in `model_name_or_path`. Default: longstride/PROVIDER/NAME."),
    options.unmasked,
)


def _mask(stream: "Stream", *, unmasked: bool = False) -> Callable[[str], str]:
    from longstride.surfaces.transcript import secrets_of

    return str if unmasked else secrets_of(stream).mask


def _warn(text: str) -> None:
    say(text, err=True)


@click.group()
def export() -> None:
    """Export work as ATIF, SWE-bench predictions or OpenTelemetry.

    ID is a session, a goal or a workflow run. By default it is this workspace's latest session.
    """


@export.command()
@subject
@flag("-o", "--output", type=_FILE, help="Write this file, with images in images/ beside it.")
@options.folder
def atif(id: str | None, output: str | None, cwd: str | None) -> None:
    """Print the trajectory as ATIF, Harbor's format."""
    import json
    from pathlib import Path

    from longstride.strides.exports import subjects
    from longstride.strides.exports.atif import trajectory

    with open_journal() as journal:
        stream = subjects.find(journal, id, cwd)
        if beside := Path(output).parent if output else None:
            beside.mkdir(parents=True, exist_ok=True)
        document = trajectory(journal, stream, _mask(stream), beside)
    if output:
        Path(output).write_text(json.dumps(document, indent=2) + "\n")
    else:
        emit(document)


@export.command()
@click.argument("pairs", metavar="INSTANCE=ID...", nargs=-1, required=True)
@predicting
def predictions(pairs: tuple[str, ...], name: str | None, unmasked: bool) -> None:
    """Print SWE-bench predictions from work that is done."""
    from longstride.strides.exports import subjects
    from longstride.strides.exports.predictions import predict

    made = {}
    with open_journal() as journal:
        for instance, _, id in (pair.rpartition("=") for pair in pairs):
            if not instance or instance in made:
                raise UsageError("Name each instance once, with its session or goal: `django__django-11099=3fa9`.")
            stream = subjects.find(journal, id, None)
            made[instance] = predict(journal, stream, instance, name, _mask(stream, unmasked=unmasked), _warn)
    for prediction in made.values():
        emit(prediction)


@export.command()
@subject
@flag("-f", "--follow", is_flag=True, help="Go on sending until the work has an outcome.")
@flag("--content", is_flag=True, help="Also send the prompts, replies, arguments and results.")
@options.folder
@options.as_json
def otel(id: str | None, follow: bool, content: bool, cwd: str | None, as_json: bool) -> None:
    """Send OpenTelemetry spans to OTEL_EXPORTER_OTLP_ENDPOINT."""
    from longstride.strides.exports import subjects

    try:
        from longstride.strides.exports import otlp
    except ImportError as error:
        raise MissingExtra("otel", "Sending spans") from error
    except ValueError as error:  # the SDK reads some of its variables as it is imported
        raise UsageError(f"{error}. Mend that variable and try again.") from error
    with open_journal() as journal:
        stream = subjects.find(journal, id, cwd)
        trace, spans = otlp.send(journal, stream, _mask(stream), content=content, follow=follow)
    tell({"trace": trace, "spans": spans}, f"Sent {count(spans, 'span')} as trace {trace}.", as_json=as_json)


@click.command()
@click.argument("instances", type=_FILE)
@flag("-o", "--output", type=_FILE, default="predictions.jsonl", help="Write this file. Default: predictions.jsonl.")
@flag(
    "--repos",
    metavar="DIR|URL",
    default="https://github.com",
    help="Where the repositories are cloned from. Default: GitHub.",
)
@flag("--only", metavar="INSTANCE", multiple=True, help="Solve only this instance.")
@flag("-j", "--jobs", metavar="N", type=click.IntRange(1, 64), default=1, help="Instances at once. Default: 1.")
@options.check
@options.together(predicting, options.model_or_agent, options.profile, options.sandbox, options.ceilings)
@options.as_json
def swebench(
    instances: str,
    output: str,
    repos: str,
    only: tuple[str, ...],
    jobs: int,
    name: str | None,
    unmasked: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Solve SWE-bench instances, and write the predictions.

    INSTANCES is a file of JSON lines. Run it again to go on. A ceiling holds for each instance.
    """
    from pathlib import Path

    from longstride.strides.exports.predictions import Sheet
    from longstride.strides.exports.swebench import Batch, load
    from longstride.surfaces.cli import running

    def solved(line: dict[str, Any]) -> None:
        if as_json:
            return emit(line)
        words = filter(None, (line["outcome"], line["session"], line["reason"]))
        return say((line["instance_id"], "cyan"), "  ", "  ".join(words), err=True)

    async def work() -> int:
        wanted = load(Path(instances), only, _warn)
        with Sheet.held(Path(output)) as sheet:
            batch = Batch(sheet, repos, given, name, lambda it: _mask(it, unmasked=unmasked), solved, _warn)
            left = await batch.run(wanted, jobs)
        if as_json:
            emit({"type": "result", "output": output, "predictions": len(sheet.done), "left": left})
        else:
            rest = f" Run the command again for {some(left, 3)}." if left else ""
            say(f"{output} has {count(len(sheet.done), 'prediction')}.{rest}")
        return 5 if left else 0

    given = options.given(flags)
    running.finish(work())


@click.command("harbor-trial", hidden=True)
@flag("--gates", type=options.choice("allow", "deny"), required=True, help="The answer to every approval.")
@options.of_a_session
def harbor_trial(gates: str, cwd: str | None, as_json: bool, **flags: Any) -> None:
    """What the Harbor adapter runs in a task's container: `stride run - --json`, with no sandbox and no gate open."""
    from longstride.agent.sitting import LONGEST_TASK
    from longstride.strides.absence import Absence
    from longstride.strides.exports import trials
    from longstride.surfaces.cli import running
    from longstride.surfaces.cli.lines import Lines

    class View(Absence, Lines):
        allows = gates == "allow"

    running.hide_arguments(flags["hidden_checks"])
    running.finish(trials.run(text_of("-", LONGEST_TASK), options.given(flags), cwd, View()))


COMMANDS = (export, swebench, harbor_trial)
