"""A workflow's script, from its first line to an outcome."""

import json
from pathlib import Path
from typing import Any

from msgspec import structs

from longstride.agent import authority, claims, interpreter
from longstride.agent.overseer import Stop
from longstride.agent.roster import FINISHED
from longstride.agent.run import Run
from longstride.journal import events as ev
from longstride.journal.records import Outcome, Proof, Verdict
from longstride.settings import Settings, as_declared
from longstride.text import count, one_line, valid
from longstride.workflows import values
from longstride.workflows.functions import MOST_ITEMS, Functions


async def conduct(run: Run) -> Stop:
    script, functions = run.session.script, Functions(run)
    assert script
    try:
        value = await interpreter.run(
            script.text,
            functions,
            seed=run.session.id,
            most_calls=5 * MOST_ITEMS + 20 * functions.most_agents,
            prelude=(Path(__file__).parent / "prelude.txt").read_text(encoding="utf-8"),
            inputs={"args": script.args},
            vetted_by="_as_json",
        )
    except interpreter.ScriptError as error:
        by_the_provider = any(it.outcome is Outcome.ERROR and it.agent in str(error) for it in functions.reports)
        why = "\n".join([str(error), *_listed(functions.failed)])
        return _failed(run, why, Outcome.ERROR if by_the_provider else Outcome.FAILED)
    await run.team.until(lambda: not functions.outstanding)  # calls that it never awaited
    for member in list(run.session.roster.open.values()):  # and those that an edit has taken out
        run.team.write_off(member, by_user=False)
    try:
        value, failed = json.loads(run.secrets.mask(json.dumps([values.as_json(value), functions.failed])))
    except ValueError as error:
        return _failed(run, f"Its value, the last expression, must be JSON: {one_line(str(error), 200)}")
    run.append(ev.Returned(value, tuple(failed)))
    outcomes = {it.outcome for it in functions.reports}
    if failed and outcomes.isdisjoint(FINISHED) and (outcomes or len(failed) == functions.items):
        outcome = Outcome.ERROR if outcomes == {Outcome.ERROR} else Outcome.FAILED
        return _failed(run, f"No agent finished. {failed[0]['error']}", outcome)
    lines = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
    stop = await _judged(run, functions)
    return Stop(stop.outcome, stop.reason, answer="\n".join(lines + _listed(failed) * bool(run.depth)))


def _listed(failed: list[dict[str, Any]]) -> list[str]:
    lines = [one_line(f"{one_line(str(it['item']), 80)}: {it['error']}", 300) for it in failed[:10]]
    return [f"{count(len(failed), 'item')} failed:", *lines] if failed else []


def _failed(run: Run, why: str, outcome: Outcome = Outcome.FAILED) -> Stop:
    how = "`resume`" if run.depth else f"`stride workflow resume {run.session.id}`"
    return Stop(outcome, valid(f"{why}\nNo finished work is lost: mend that, and {how} goes on."))


async def _judged(run: Run, functions: Functions) -> Stop:
    """What it has changed is proved as any session's work is, though there is no agent to send a failure back to."""
    session, settings, proof = run.session, run.session.settings, None
    declared = bool(settings.checks or settings.hidden_checks)
    if run.insists or (session.spans and (declared or not settings.no_check)):
        if not (proof := await _proved(run, settings)).stands:
            return _does_not_stand(proof)
        if declared:
            return Stop(Outcome.VERIFIED)
    # With none declared, the script's own count: all of them, on the final files, and against the run's own start.
    commands = [*functions.promised, *functions.checked]
    if functions.checked and set(functions.checked.values()) != {await run.snapshot()}:
        return Stop(Outcome.UNVERIFIED, "Not every `check` of the script has passed on the final files.")
    if commands:
        own = structs.replace(settings, checks=as_declared(run.root.session.settings, commands))
        if (proof := await _proved(run, own)).verdict is Verdict.ALTERED:
            return _does_not_stand(proof)
    if proof and proof.problems:
        return Stop(Outcome.UNVERIFIED, f"An agent's check no longer passes. {proof.problems[0]}")
    proven = proof and proof.verdict is Verdict.PROVEN and not functions.failed
    return Stop(Outcome.VERIFIED if proven else Outcome.UNVERIFIED)


async def _proved(run: Run, settings: Settings) -> Proof:
    tree, last, commands = await run.snapshot(), run.session.proof, {it.command for it in settings.checks}
    stands = last and last.verdict is Verdict.PROVEN and last.tree == tree and not last.guard
    if last and stands and commands == {it.command for it in last.runs} and not settings.hidden_checks:
        return last
    while True:
        proof, scene = await run.prove(run.session.work, authority.approvals(run), claim=True, settings=settings)
        if proof.verdict is not Verdict.ALTERED or await claims.ask_about(run, proof, scene) is not None:
            return proof


def _does_not_stand(proof: Proof) -> Stop:
    outcome = Outcome.ERROR if proof.verdict is Verdict.CANNOT_RUN else Outcome.FAILED
    return Stop(outcome, "\n\n".join(["The script has ended, but its work does not stand.", *proof.problems]))
