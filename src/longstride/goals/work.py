"""A todo's shift. The agent's claim to be done is its request to land."""

import time
from collections.abc import Mapping

from msgspec import structs

from longstride.agent import authority
from longstride.agent.isolation import Judgement
from longstride.agent.merging import Merge, unresolved
from longstride.agent.overseer import Halt, Stop, sent_back
from longstride.agent.run import Run
from longstride.agent.sitting import Sitting
from longstride.goals import files, review, rules, wording
from longstride.goals.bench import Bench, SetupDenied
from longstride.goals.landing import Lander, Offer
from longstride.goals.shift import Shift
from longstride.goals.site import Site
from longstride.goals.state import Goal, Lease, State
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Outcome, Permission, TestStatus, Variant, Verdict
from longstride.policy.permissions import Need
from longstride.proof.trials import log_name
from longstride.settings import Settings
from longstride.text import clip, some, valid
from longstride.workspace.setup import SetupFailed, set_up
from longstride.workspace.snapshots import Snapshots


class Work(Shift):
    run: Run

    def __init__(self, site: Site, bench: Bench, lease: Lease, lander: Lander) -> None:
        super().__init__(site, bench, lease)
        self._lander = lander
        self.briefing = wording.briefing(
            site.goal, self.item, tools=not self.settings().agent_command, fine=site.profile.delivery == "fine"
        )

    @property
    def todos(self) -> list[ge.Todo]:
        return [self.item.todo, *(self.site.goal.todos[id].todo for id in self.attempt.riders)]

    @property
    def delivered(self) -> bool:
        return bool(self.item.landed and self.item.landed.session == self.stream.id)

    def settings(self) -> Settings:
        return self.site.settings([todo.check for todo in self.todos if todo.check])

    def task(self) -> str:
        return self.item.todo.task

    def begin(self, run: Run) -> None:
        self.run = run
        super().begin(run)

    async def evidence(self, sitting: Sitting) -> tuple[ge.Checkpoint, str]:
        proof = await sitting.check()
        runs = [run for run in proof.runs if run.variant is Variant.CURRENT and run.tests]
        failing = sum(run.counts.get(TestStatus.FAILED, 0) for run in runs) if runs else None
        passes = wording.CHECK_PASSES * bool(self.session.settings.checks)
        evidence = clip("\n\n".join(proof.problems), 2000) or passes
        return ge.Checkpoint(self.session.all_steps, self.session.seconds, proof.tree, failing), evidence

    async def prove(self, run: Run, approvals: Mapping[str, str]) -> Judgement:
        proof, scene = await self._try_to_land(run, approvals)
        if proof.verdict is Verdict.FAILING and not self.session.failed_claims:
            proof = structs.replace(proof, problems=(*proof.problems, wording.WHOLE_MESSAGE))
        return proof, scene

    async def _try_to_land(self, run: Run, approvals: Mapping[str, str]) -> Judgement:
        async with run.workspace.paused():
            whole = await run.snapshot()
        tree, loose, objection = await run.workspace.with_snapshots(lambda snapshots: self._examine(snapshots, whole))
        if objection := objection or await self._review(run, tree):
            return sent_back(whole, objection)
        summary, base = run.secrets.mask(self.session.claim or ""), self.attempt.base
        try:
            ruling = await self._lander.land(
                Offer(self.lease, self.stream.id, self.todos, base.tree, tree, summary, approvals)
            )
        except rules.Stale as stale:
            raise Halt(Stop(Outcome.CANCELLED, str(stale))) from stale
        except SetupDenied as denied:
            allowed = await self._may_reach(denied)
            return await self._try_to_land(run, approvals) if allowed else sent_back(whole, str(denied))
        except SetupFailed as failure:
            return sent_back(whole, str(failure))
        if not (proof := ruling.proof):
            return sent_back(whole, await self._catch_up(ruling.onto, tree))
        if proof.stands:
            return proof, None
        for it in (it for it in proof.runs if not it.passed):
            (run.workspace.outputs / log_name(it)).write_bytes(run.journal.blobs.get(it.output))
        if proof.verdict is Verdict.ALTERED:
            return structs.replace(proof, tree=whole, began=time.time()), ruling.scene
        # The agent can mend only what it can reproduce.
        notes = [await self._catch_up(ruling.onto, tree)] if ruling.onto.tree != base.tree else []
        notes += [wording.LEFT_OUT.format(names=some(loose))] * bool(loose)
        problems = (*map(self._attributed, proof.problems), *notes)
        return structs.replace(proof, tree=whole, began=time.time(), verdict=Verdict.FAILING, problems=problems), None

    def _examine(self, snapshots: Snapshots, whole: str) -> tuple[str, list[str], str]:
        """The tree that would land, what is left out of it, and why it may not."""
        attempt, changes = self.attempt, snapshots.changes(self.attempt.base.tree, whole)
        added = {path for path, (old, _) in changes.items() if not old}
        loose = added and added & snapshots.ignored_but_taken()
        changed = sorted(changes.keys() - loose)
        objections = []
        own = tuple(line for todo in self.todos for line in todo.scope) if all(it.scope for it in self.todos) else ()
        for whose, scope in (("the goal's", self.site.goal.terms.scope), ("your todo's", own)):
            if scope and (outside := list(files.matcher(scope).match_files(changed, negate=True))):
                objections.append(wording.OUT_OF_SCOPE.format(names=some(outside), whose=whose, scope=", ".join(scope)))
        if inside := self.site.repository.in_submodules(attempt.base.commit, changed):
            objections.append(wording.IN_SUBMODULE.format(names=some(inside)))
        if attempt.conflicts and (markers := unresolved(snapshots, attempt.base.tree, whole)):
            objections.append(markers)
        left_out = sorted(map(valid, loose | snapshots.left_out))
        return snapshots.edited(whole, dict.fromkeys(loose)), left_out, valid("\n".join(objections))

    async def _review(self, run: Run, tree: str) -> str:
        """Only of work whose own check passes, since a review costs more than a check."""
        if not self.site.goal.options.review or tree == self.attempt.base.tree:
            return ""
        if self.session.settings.checks:
            proof, _ = await run.prove(self.session.work, {}, claim=False)
            if proof.problems:
                return "\n\n".join(proof.problems)
        async with run.workspace.paused():
            return await review.objections(self, self.todos, tree)

    async def _catch_up(self, onto: ge.Head, tree: str) -> str:
        """Merges the head into the agent's checkout, and gives what the agent must be told of that."""
        site, run, attempt = self.site, self.run, self.attempt
        await run.workspace.end_commands()
        merge = await site.git(lambda it: Merge.of(it, attempt.base.tree, tree, onto.tree))
        if depot := self.depot:
            run.append(depot.pack([merge.tree], beyond=[onto.tree], commit=onto.commit))
        rebased, told = ge.Rebased(self.lease.todo, onto, merge.tree, merge.marked), merge.told
        site.ledger.record(lambda goal: rules.fenced(goal, self.lease, rebased))
        await run.workspace.with_snapshots(lambda _: self.slot.fill(merge.tree, onto.commit, str(attempt.mark)))
        try:
            if not merge.marked:
                await set_up(self.slot, run.workspace, site.setup)
        except SetupFailed as failure:
            told += f" {failure}"
        run.append(ev.Snapshotted(await run.snapshot(), onto.tree))
        return told

    def _attributed(self, problem: str) -> str:
        for item in self.site.goal.todos.values():
            check = item.todo.check
            theirs = item.settled is State.DONE and check and check not in self.session.settings.checks
            if theirs and check and problem.startswith(f"`{check.command}` fails"):
                return f"{problem}\n{wording.REGRESSION.format(todo=item.id)}"
        return problem

    async def _may_reach(self, denied: SetupDenied) -> bool:
        """A todo's new dependency must be installed in every other checkout, so the leave is for the whole goal."""
        if set(denied.hosts) <= set(self.site.settings().allow_hosts):
            return False
        hosts = ", ".join(denied.hosts)
        question = f"May this goal reach {hosts}? The set-up of a checkout needs it for the work of {self.lease.todo}."
        permissions = (Permission(Need.GOAL, hosts),)
        gate = await authority.answered(self.run, f"reach {hosts}", question, str(denied), permissions=permissions)

        def grant(goal: Goal) -> rules.Events:
            flags = goal.options.settings
            wider = flags | {"allow_hosts": [*flags.get("allow_hosts", ()), *denied.hosts]}
            return [ge.Configured(structs.replace(goal.options, settings=wider))] if gate.allowed else []

        return bool(self.site.ledger.record(grant))
