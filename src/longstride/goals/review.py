"""An independent reading of a todo's diff, by a session that cannot change it."""

import re
import time
from collections.abc import Mapping, Sequence

from longstride.agent.overseer import Halt, Stop, sent_back
from longstride.agent.run import Run
from longstride.goals import flags, wording
from longstride.goals.seat import Seat
from longstride.goals.shift import Shift
from longstride.journal.blobs import digest
from longstride.journal.goal_events import Released, Todo, Why
from longstride.journal.records import Outcome, Proof, Verdict
from longstride.text import clip, valid

_VERDICT = re.compile(r"(?is)\W*(?:verdict\W*)?(approve|changes)\w*[*:.\s]*(.*)")


class _Review(Seat):
    def before_step(self, run: Run) -> None:
        if self.session.all_steps >= self.site.goal.budget.slice_steps:
            raise Halt(Stop(Outcome.FAILED, "It came to no verdict within one slice."))
        super().before_step(run)

    async def prove(self, run: Run, approvals: Mapping[str, str]) -> tuple[Proof, None]:
        if _VERDICT.fullmatch(self.session.claim or ""):
            return Proof("", Verdict.UNPROVEN, time.time()), None
        return sent_back("", wording.NO_VERDICT)


async def objections(shift: Shift, todos: Sequence[Todo], tree: str) -> str:
    """Empty if the work may land. The same files get the same session, so a crash pays for no second review."""
    site = shift.site
    where = f" {site.depot.machine}" if site.depot else ""  # its snapshots stay on this machine
    review = _Review(site, shift.lease, digest(f"review {shift.stream.id} {tree}{where}".encode())[:10])
    review.briefing = wording.review_briefing(site.goal)
    settings = flags.for_review(site.settings(), site.goal.options)
    diff = await site.git(lambda snapshots: snapshots.patch(shift.attempt.base.tree, tree, binary=False))
    task = wording.review_task(todos, valid(diff.decode(errors="replace")))
    async with review.seated(shift.slot.place, settings) as sitting:
        result = await sitting.turn(None if review.session.length else task)
    if result.outcome is Outcome.UNVERIFIED and (verdict := _VERDICT.fullmatch(result.answer or "")):
        return "" if verdict[1].lower() == "approve" else wording.REVIEWED.format(findings=clip(verdict[2], 6000))
    if result.gates:
        shift.leaving = Released(shift.lease.todo, Why.WAITING, gates=tuple(gate["id"] for gate in result.gates))
    ended = review.session.ended
    reason = result.reason and f"The review stopped. {result.reason}"
    raise Halt(Stop(result.outcome, reason, ended.retry_after if ended else None))
