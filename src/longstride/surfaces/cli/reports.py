"""Measuring strides."""

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal, period
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say

USUAL_TREND = "30d"


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@flag("--since", metavar="TIME", help="Cover all the work of a period, like 7d or 12h.")
@options.everywhere
@flag("--trend", is_flag=True, help=f"Show how the agent's habits moved. Default: over {USUAL_TREND}.")
@flag("--no-advice", is_flag=True, help="Measure, and leave out what to change.")
@options.folder
@options.as_json
def report(
    name: str | None, since: str | None, everywhere: bool, trend: bool, no_advice: bool, cwd: str | None, as_json: bool
) -> None:
    """Say where time and tokens went, and what to change.

    ID is a session, a goal or a workflow run; by default the latest. It only reads the journal.
    --json holds only counts and ids.
    """
    import shutil
    import time

    from longstride.strides import report as reports
    from longstride.workspace.place import Place

    if name is not None and (since is not None or everywhere):
        raise UsageError(
            "An ID names one piece of work, and --since and --all choose among many. Pass one or the other."
        )
    since = USUAL_TREND if trend and name is None and since is None else since
    start = None if since is None else time.time() - period("--since", since)
    root = None if everywhere or name is not None else Place.find(cwd).root
    advise = not (no_advice or trend)
    with open_journal() as journal:
        if start is not None:
            found = reports.of_period(journal, start, root, advise=advise)
        else:
            stream = reports.latest(journal, root) if name is None else reports.find(journal, name)
            found = reports.of(journal, stream, advise=advise)
    if as_json:
        return emit({"trend": found.trend} if trend else found.fields)
    from longstride.surfaces import report_page, report_trend

    span = f"the last {since}, in every workspace" if everywhere else f"the last {since}"
    width = min(max(shutil.get_terminal_size().columns, 60), 110)
    for line in report_trend.lines(found.trend) if trend else report_page.lines(found, span, width):
        say(*line)
    return None


COMMANDS = (report,)
