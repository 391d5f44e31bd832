"""One agent of a team: an ordinary session, with its parent's run as its overseer and its observer."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from msgspec import structs

from longstride.agent import authority, ending, forking, isolation, wording
from longstride.agent.isolation import Checkout
from longstride.agent.observer import Observer
from longstride.agent.overseer import Halt, Overseer, Stop
from longstride.agent.result import Result, result_of
from longstride.agent.roster import FINISHED, Member
from longstride.agent.run import Run
from longstride.agent.session import Reason, Session
from longstride.agent.sitting import Sitting
from longstride.agent.team import POLL
from longstride.errors import StrideError, UsageError
from longstride.journal import events as ev
from longstride.journal.records import Brief, FileIntent, Outcome, Proof
from longstride.policy import config
from longstride.policy.gates import Gate, still_open
from longstride.settings import Mode, Settings, as_declared
from longstride.text import clip, some

if TYPE_CHECKING:
    from longstride.proof.scene import Scene


class Child(Overseer, Observer):
    parent: Run

    def __init__(self, parent: Run, member: Member) -> None:
        self.parent, self._team, self._member = parent, parent.team, member
        self.goal, self.todo, self.depot = parent.overseer.goal, parent.overseer.todo, parent.overseer.depot
        self._stream = parent.team.stream_of(member)
        self._session = Session(self._stream)
        self._checkout: Checkout | None = None
        self._unlanded: str | None = None
        self._left_behind: tuple[str, ...] = ()

    async def work(self) -> None:
        """Until every task has its report, or the team must stop."""
        team, member = self._team, self._member
        async with team.seats:
            while member.open and not team.halt:
                async with team.permits:
                    if team.halt or member.id in team.cancelled():
                        break
                    with team.at_work():
                        gates = await self._next_task()
                while gates and all(_is_open(self.parent, id) for id in gates):
                    await asyncio.sleep(POLL)
        if member.open and member.id in team.cancelled():
            team.write_off(member, by_user=True)

    async def _next_task(self) -> list[str]:
        """Gives the gates that it has stopped at."""
        task = self._member.task
        self.assignment, self.script, self.judges = task.number, task.script, task.brief.isolated
        self._unlanded, self._left_behind = None, ()
        try:
            result = await self._turn(task)
        except (StrideError, OSError) as error:
            self._report(Outcome.ERROR, ending.explain(error))
            return []
        finally:
            self._pass_on_gates()
        gates = [gate["id"] for gate in result.gates]
        if result.outcome in (*FINISHED, Outcome.FAILED, Outcome.ERROR):
            said = result.answer if result.outcome in FINISHED else wording.gave_up(self._session, result.reason)
            self._report(result.outcome, said or "", tuple(result.changed))
        elif result.outcome is not Outcome.WAITING or result.reason:  # else it is only a gate
            self._team.halt = self._team.halt or Stop(result.outcome, result.reason)
        return gates

    def _pass_on_gates(self) -> None:
        """Also when it is stopped while the user is being asked, so that its parent can take the question back."""
        for id in self._session.gates.values():
            if (about := f"{self._member.id} {id}") not in self.parent.session.gates and _is_open(self.parent, id):
                self.parent.append(ev.Gated(id, about))

    async def _turn(self, task: ev.Delegated) -> Result:
        parent, brief, settings = self.parent, task.brief, self._settings()
        async with AsyncExitStack() as stack:
            self._checkout = stack.enter_context(Checkout(parent, self._member)) if brief.isolated else None
            place = self._checkout.place if self._checkout else parent.workspace.place
            if brief.fork and not parent.journal.last(self._stream.id):
                forking.for_agent(parent.journal, parent.session, self._stream, place, settings)
            sitting = Sitting(parent.journal, self._stream, place, settings, self, overseer=self)
            session = self._session = (await stack.enter_async_context(sitting)).session
            account_for(parent, self._member, session)
            if self._checkout:
                await self._checkout.lay_out(session)
            result = await to_an_outcome(sitting, task, self._member.tasks[0].task, self.briefing)
            if self._checkout and not (brief.lands and result.outcome in FINISHED):
                self._unlanded = await self._checkout.unlanded(session)
            elif self._checkout:
                self._left_behind = await self._checkout.left_behind(result)
            return result

    def _settings(self) -> Settings:
        """Its parent's, less some: no role or script can add to them."""
        parent, brief = self.parent, self._member.brief
        if not (role := self._team.roles.get(brief.role)) and not self.script:
            raise UsageError(f"The role `{brief.role}` is gone. Put its file back, or give the task to another role.")
        self.briefing = wording.briefing(role.prompt if role else "", brief)
        settings = structs.replace(
            parent.session.settings,
            mode=self.allowed_mode(),
            checks=as_declared(parent.root.session.settings, brief.checks),
            hidden_checks=(),
            no_check=not brief.checks,
            plan=False,
            publish=(),
            max_time=None,
        )
        return (
            config.with_options(settings, role.options, parent.workspace.environ) if role and role.options else settings
        )

    def _report(self, outcome: Outcome, text: str, changed: tuple[str, ...] = ()) -> None:
        member, session = self._member, self._session
        report = ev.Reported(member.id, member.task.number, outcome, self.parent.secrets.mask(text), changed)
        if self._unlanded:
            report = structs.replace(report, base=session.baseline, tree=self._unlanded)
        if left := self._left_behind:
            report = structs.replace(report, changed=tuple(it for it in changed if it not in left), left_behind=left)
            self._team.notice(f"Agent {member.name} made {some(list(left))}, which is ignored or too large to land.")
        if len(member.tasks) == member.task.number:
            let_go(self.parent, member)
        self._team.report(report)

    # As its overseer

    def allowed_mode(self) -> Mode:
        return Mode.READ_ONLY if self._member.brief.read_only else self.parent.given_mode

    async def ready(self, run: Run) -> None:
        session, root = run.session, str(run.workspace.place.root)
        if self._checkout:
            await self._checkout.set_up(run)
        if root != session.started.root and not session.pending and session.claim is None:
            run.append(ev.RuntimeSaid(wording.MOVED.format(root=root), Reason.NOTE))

    def before_step(self, run: Run) -> None:
        if self._team.halt:
            raise Halt(self._team.halt)
        self.parent.overseer.before_step(run)

    def objection(self, claim: str) -> str | None:
        return objection_to(claim, self._member.brief)

    async def prove(self, run: Run, approvals: Mapping[str, str]) -> tuple[Proof, "Scene | None"]:
        assert self._checkout
        if self._member.brief.lands:
            return await self._checkout.land(run, approvals)
        return await self._checkout.prove(run, approvals, ())

    # As its observer

    def event(self, event: ev.Event) -> None:
        parent, member = self.parent, self._member
        if not member.brief.isolated:
            match event:
                case ev.EffectStarted(tree=str(tree), file=file):
                    self._carry_up(tree, file)
                    self._team.writers.add(self)
                case ev.EffectEnded(tree=str(tree)) if self in self._team.writers:
                    self._carry_up(tree)
                    self._team.writers.discard(self)
                case ev.RunEnded():
                    self._team.writers.discard(self)
                case ev.Changed(before, after, file=file) if before == after:
                    self._carry_up(after, file)
                case ev.Proved(proof):  # what the checks leave in the workspace is not the parent's doing either
                    parent.append(ev.Proved(proof, claim=False))
        account_for(parent, member, self._session)
        parent.observer.of_agent((member,), event)

    def _carry_up(self, tree: str, file: FileIntent | None = None) -> None:
        """Effects side by side overlap, and undo needs one change after another. So each snapshot ends a link."""
        parent, team, spans = self.parent, self._team, len(self._session.shared_spans)
        before, team.tip = team.tip if team.writers else tree, tree
        if before != tree or file or spans != self._member.spans or not parent.session.is_changing_files:
            parent.append(ev.Changed(before, tree, self._member.id, file, spans=spans))

    def of_agent(self, lineage: tuple[Member, ...], event: ev.Event) -> None:
        self.parent.observer.of_agent((self._member, *lineage), event)

    def began(self) -> None:
        while self._team.reply_began:
            self._team.reply_began.pop()()

    def notice(self, text: str) -> None:
        self._team.notice(clip(text, 2000))

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        return await self.parent.ask(gate)


async def to_an_outcome(sitting: Sitting, task: ev.Delegated, first: str, briefing: str) -> Result:
    """`first` is the text of the agent's first task."""
    session, ended = sitting.session, sitting.session.ended
    if session.assignment != task.number:
        text = task.task or (None if session.assignment else first)
        if text and task.brief.fork and not session.assignment:
            text = wording.forked_task(briefing, sitting.settings, sitting.place, text)
        result = await sitting.turn(text)
    elif ended and ended.outcome in (*FINISHED, Outcome.FAILED):  # we died before its report was stored
        result = result_of(session, ended, [])
    else:
        result = await sitting.turn()
    while result.outcome in FINISHED and sitting.unread:
        result = await sitting.turn()
    return result


def objection_to(claim: str, brief: Brief) -> str | None:
    if brief.schema is None:
        return None
    from longstride.agent import schemas

    return schemas.objection(claim, brief.schema)


def _is_open(run: Run, id: str) -> bool:
    return bool(still_open(run.journal, [id]))


def account_for(parent: Run, member: Member, session: Session) -> None:
    """Brings the parent's record up to the agent's own: what it has spent, and what it has done to their files."""
    events: list[ev.Event] = []
    if session.all_steps != member.steps:
        events.append(ev.Charged(member.id, session.all_steps, session.tokens, session.usage))
    new = enumerate(session.shared_spans[member.spans :], member.spans + 1)
    events += [ev.Changed(*span, member.id, spans=number) for number, span in new]
    if events:
        parent.append(*events)


def let_go(parent: Run, member: Member) -> None:
    """Of the gates and checkouts that it, or its own agents, still hold."""
    for about in [it for it in parent.session.gates if it.startswith(f"{member.id} ")]:
        authority.withdraw(parent, about, "The agent was stopped.")
    isolation.release(parent, member)
