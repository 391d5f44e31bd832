"""Joins the runners: each prepares the run, then each reads what it left."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from longstride.proof.runners import cargo, events, go, node, python, totals, untrusted
from longstride.proof.runners.calls import Call
from longstride.proof.runners.junit import JUnit
from longstride.proof.runners.results import Report, conclude
from longstride.proof.runners.run import Away, Run
from longstride.workspace import caches

_LANGUAGES = (python, node, go, cargo)
_END_OF_OUTPUT = 16 << 20  # totals come last, and reading all of a huge output would take many seconds


class Recorder:
    """Run the unchanged command with `environ`, then ask for the `report`.

    `root` and `cwd` are as the command sees them, and `files` is where we can read that tree. `folder` is empty and
    serves this run alone. `cache` lasts, and serves one run at a time, since the project's part of it is cleared here.
    With `only`, pytest runs just those test files; no other runner can be narrowed so. The machine of a run that
    is `away` clears its own cache, of these `crates`, and sends back the reports that match these `patterns`.
    """

    def __init__(
        self,
        command: str,
        *,
        root: Path,
        cwd: Path,
        folder: Path,
        cache: Path,
        environ: Mapping[str, str],
        only: Sequence[str] = (),
        junit: Sequence[str] = (),
        files: Path | None = None,
        away: Away | None = None,
    ) -> None:
        # These would be inherited where Longstride itself runs inside a check.
        self.environ = {name: value for name, value in environ.items() if not name.startswith("STRIDE_REPORT_")}
        self.environ["STRIDE_REPORT_FOLDER"] = str(folder)
        self._run = run = Run(command, root, cwd, files or root, folder, cache, self.environ, only, away)
        run.here(folder / "events").mkdir(parents=True, exist_ok=True)
        # Settled now: the command may rewrite its own recipes.
        self._named = [(runner, call) for call in run.trace.calls if (runner := _runner(call, run))]
        for language in _LANGUAGES:
            language.prepare(run)
        self._junit = JUnit(run, junit)
        self.crates, self.patterns = run.crates, self._junit.patterns
        if not away:
            caches.freshen(cache, run.crates)

    def report(self, output: Path, *, started: float) -> Report:
        """`output` holds all that the command printed, and `started` is the time just before it began."""
        run = self._run

        def printed(last: int | None = _END_OF_OUTPUT) -> Iterator[str]:
            return untrusted.lines(output, inside=output.resolve().parent, last=last)

        starts = [*events.read(run), *go.read(run), *cargo.read(run)]
        starts += go.failed_builds(printed(), run, starts)
        # A runner that the command shields from our code (`env -i`, `python -I`) is judged by what it printed.
        heard = {start.runner for start in starts}
        for runner, call in {runner: call for runner, call in self._named if runner not in heard}.items():
            if runner == cargo.NAME:
                starts += cargo.parse(printed(last=None), run)
            elif not python.surely_reached(call, run):
                starts += totals.read(runner, printed(), cwd=call.cwd)
        starts += self._junit.read(started, known={start.runner for start in starts if start.tests})
        if not run.away:
            caches.clear_bytecode(run.cache)
        report = conclude(starts, {runner for runner, call in self._named if call.certain})
        return replace(report, faults=(*dict.fromkeys(run.faults), *report.faults))


def _runner(call: Call, run: Run) -> str | None:
    return next(filter(None, (language.runner(call, run) for language in _LANGUAGES)), None)
