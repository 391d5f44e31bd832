"""Running an evaluation from the command line, to its report and its exit code."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from longstride.journal.eval_events import TrialScored
from longstride.strides.adaptation import Adaptation
from longstride.strides.evaluation import running, summary
from longstride.strides.evaluation.design import Trial
from longstride.strides.evaluation.ledger import Evaluation
from longstride.surfaces import eval_views
from longstride.surfaces.cli.output import emit, say
from longstride.surfaces.cli.progress import Progress
from longstride.text import one_line


async def run(evaluation: Evaluation, notes: Sequence[str], *, jobs: int, skip_errors: bool, as_json: bool) -> int:
    """Exits 0 once every trial has ended, however many have passed."""
    progress = Progress()

    def tell(fields: dict[str, Any], *lines: eval_views.Line) -> None:
        with suppress(OSError):  # a reader that has gone is no reason to stop the work
            if as_json:
                emit(fields)
            for line in lines * (not as_json):
                progress.print(*line)

    def notice(text: str) -> None:
        tell({"type": "notice", "text": text}, [(text, "yellow")])

    def on_start(trial: Trial) -> None:
        if not as_json:
            progress.busy(f"{trial.number}/{evaluation.size} {trial.task.id}, {trial.arm.name}")

    def on_trial(trial: TrialScored) -> None:
        fields = summary.trial_fields(trial)
        tell({"type": "trial", **fields}, eval_views.trial_line(fields, evaluation.size))

    def on_error(trial: Trial, reason: str) -> None:
        notice(f"Trial {trial.number} is not scored yet. {one_line(reason, 600)}")

    def end(outcome: str, reason: str | None, code: int) -> int:
        progress.rest()
        adaptation = Adaptation(evaluation.journal)
        for it in adaptation.review():
            notice(f"Rolled back the profile {it.profile.name} for {it.subject.work_class}. {it.reason}")
        report = summary.of(evaluation)
        with suppress(OSError):
            if as_json:
                emit({"type": "result", "outcome": outcome, "reason": reason, "exit_code": code, **report})
                return code
            progress.print()
            for line in eval_views.report_lines(report):
                say(*line)
            if any(it.verdict.promote for each in adaptation.subjects() for it in adaptation.challenges(each)):
                say(("There is evidence enough for a promotion. `stride adapt` shows it.", "green"))
        return code

    tell({"type": "evaluation", "evaluation": evaluation.id}, [(f"evaluation {evaluation.id}", "dim")])
    for note in notes:
        notice(note)
    try:
        reason = await running.Runner(evaluation, on_start, on_trial, on_error, skip_errors).run(jobs)
    except asyncio.CancelledError:
        end("cancelled", None, 130)
        raise
    finally:
        progress.rest()
    return end("finished", None, 0) if evaluation.finished else end("error", reason, 5)
