"""The planner's shift. It reads the head and answers with a plan, which is checked before it counts."""

import time
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from longstride.agent import authority
from longstride.agent.overseer import sent_back
from longstride.agent.run import Run
from longstride.goals import files, rules, wording
from longstride.goals.bench import Bench
from longstride.goals.shift import Shift
from longstride.goals.site import Site
from longstride.goals.state import Goal, Lease, State
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.blobs import digest
from longstride.journal.goal_events import Cause
from longstride.journal.records import Permission, Proof, Verdict
from longstride.policy.permissions import Need
from longstride.settings import Mode, Settings
from longstride.text import clip, some


class Planning(Shift):
    def __init__(self, site: Site, bench: Bench, lease: Lease) -> None:
        super().__init__(site, bench, lease)
        self.briefing, self._cause = wording.planner_briefing(site.goal), self.attempt.cause or Cause.FIRST
        self._adopted = False

    @property
    def delivered(self) -> bool:
        return self._adopted

    def settings(self) -> Settings:
        """Not read-only, since few test suites run so. Whatever it writes is thrown away with its checkout."""
        return self.site.settings(agent_command=None) if rules.uses_a_model(self.site.goal) else self.site.settings()

    def task(self) -> str:
        return wording.planner_task(self.site.goal, self._cause, fine=self.site.profile.delivery == "fine")

    async def prove(self, run: Run, approvals: Mapping[str, str]) -> tuple[Proof, None]:
        try:
            await self._adopt(run, self.portable(_toml_in(self.session.claim or "")))
        except ValueError as fault:
            return sent_back(digest(str(fault).encode())[:20], wording.BAD_PLAN.format(fault=fault))
        return Proof(self.attempt.base.tree, Verdict.UNPROVEN, time.time()), None

    async def _adopt(self, run: Run, text: str) -> None:
        """Raises a ValueError that tells the planner what to mend."""
        goal = self.site.ledger.refresh()
        draft = files.parse(text, goal.todos, over=goal)
        if self._cause is Cause.FIRST and goal.terms.checks:  # to fill in the form is no request to change them
            draft = replace(draft, terms=structs.replace(draft.terms, checks=goal.terms.checks))
        # The title only names the goal, and is the planner's to give to one that is still a sentence.
        title = draft.terms.title if self._cause is Cause.FIRST and goal.terms.text else goal.terms.title
        terms = structs.replace(draft.terms, title=goal.terms.title)
        plan = ge.Planned(draft.todos, draft.drop, terms, self._cause, draft.more, draft.blocked)
        self._vet(goal, draft)
        about = digest(text.encode())
        changes = rules.needing_leave(goal, plan, draft.budget, draft.retire)
        if run.mode is Mode.ASK:  # there, and with no sandbox, no command of a model's runs unasked
            commands = [it.command for it in draft.checks if it not in goal.terms.checks]
            commands += [terms.setup] if terms.setup and terms.setup != goal.terms.setup else []
            changes += [f"it will run `{command}`" for command in dict.fromkeys(commands)]
        elif about not in self.session.gates:
            await self._insist_on_failing_checks(draft)
        if changes:
            question = f"May the planner change the goal? {'; '.join(changes)}."
            detail, permissions = clip(self.session.claim or "", 20_000), (Permission(Need.GOAL, about),)
            gate = await authority.answered(run, about, question, detail, permissions=permissions)
            if not gate.allowed:
                reason = f" ({gate.answer.text})" if gate.answer and gate.answer.text else ""
                raise ValueError(wording.DENIED_PLAN.format(reason=reason))
            plan = structs.replace(plan, approved_by=gate.id)
        terms, budget = structs.replace(terms, title=title), goal.budget
        plan = structs.replace(plan, terms=None if terms == goal.terms else terms)

        def adopted(now: Goal) -> rules.Events:
            self._vet(now, draft)
            retired = [ge.Retired(id, plan.approved_by) for id in draft.retire]
            return rules.fenced(
                now, self.lease, *retired, *[ge.Budgeted(draft.budget)] * (draft.budget != budget), plan
            )

        self._adopted = bool(self.site.ledger.record(adopted))

    def _vet(self, goal: Goal, draft: files.Draft) -> None:
        named = {*draft.drop, *(todo.id for todo in draft.todos)}
        done = {id for id, it in goal.todos.items() if it.settled is State.DONE}
        failed = [id for id, it in goal.todos.items() if it.settled is State.FAILED and id not in named]
        known = {*goal.terms.checks, *(check for it in goal.todos.values() for check in (it.todo.check, it.todo.when))}
        granted = [it.command for it in draft.checks if files.reaches_out(it) and it not in known]
        changes_terms = draft.terms.checks != goal.terms.checks and self._cause is not Cause.FIRST
        needs_todos = self._cause in (Cause.FIRST, Cause.REJECTED) or draft.more
        for wrong, fault in (
            ([it for it in (*draft.drop, *draft.retire) if it not in goal.todos], "there is no todo {}"),
            (sorted(named & done), "{} has landed, so it cannot be replaced or dropped; add a new todo"),
            ([it for it in draft.retire if it not in done], "{} has not landed, so it has no check to retire"),
            ([it.id for it in draft.todos if it.id in draft.drop], "{} is both dropped and declared"),
            ([it.id for it in draft.todos if not it.check], "{} has no `check`"),
            (granted, "only the user can let {} out of the sandbox"),
            (failed * (not draft.blocked), "{} failed, and is neither replaced nor dropped"),
            (["todo"] * bool(needs_todos and not (draft.todos or draft.blocked or changes_terms)), "it has no [[{}]]"),
        ):
            if wrong:
                raise ValueError(fault.format(some(wrong)))
        rules.graph_with(goal, draft.todos, draft.drop)

    async def _insist_on_failing_checks(self, draft: files.Draft) -> None:
        """Once, since a todo that only keeps behaviour as it is can have no other."""
        told = wording.PASSES_ALREADY.partition("{names}")[2]
        said = self.site.journal.read(self.stream.id, ev.RuntimeSaid)
        if any(isinstance(event, ev.RuntimeSaid) and told in event.text for _, event in said):
            return
        checks = list(dict.fromkeys(todo.check for todo in draft.todos if todo.check))
        runs = await self.bench.try_each(checks, self.attempt.base.tree) if checks else []
        passing = {check for check, run in zip(checks, runs, strict=True) if run.passed}
        if names := [todo.id for todo in draft.todos if todo.check in passing]:
            raise ValueError(wording.PASSES_ALREADY.format(names=some(names)))


def _toml_in(reply: str) -> str:
    """From the opening of the block to the last fence, since a task may hold fences of its own."""
    lines = reply.splitlines(keepends=True)
    fences = [number for number, line in enumerate(lines) if line.lstrip().startswith("```")]
    first = min(fences, key=lambda number: "toml" not in lines[number].lower(), default=0)
    return "".join(lines[first + 1 : fences[-1] if fences[-1] > first else None]) if fences else reply
