"""A workflow whose agents are on workers. Its script, its files and its proof stay on the user's machine."""

import asyncio
from contextlib import suppress

import msgspec

from longstride.agent import isolation, mail, wording
from longstride.agent.child import Child, account_for
from longstride.agent.depot import RUNS, Depot
from longstride.agent.result import Result, result_of
from longstride.agent.roster import FINISHED, Member
from longstride.agent.run import Run
from longstride.agent.session import Session
from longstride.cluster import errands, purse, terms
from longstride.cluster.errands import Errands
from longstride.cluster.guests import NEEDS_WORK, STOPPED, Delivery, Request
from longstride.cluster.queues import Order, Task
from longstride.errors import UsageError
from longstride.goals.runner import until_news
from longstride.journal import events as ev
from longstride.journal import records
from longstride.journal.goal_events import Spend
from longstride.journal.records import Outcome, Script
from longstride.journal.store import Conflict
from longstride.policy.gates import answer_gate, still_open
from longstride.settings import Mode
from longstride.text import some
from longstride.workflows.runs import Scripted
from longstride.workspace.git import commit_of


class Dispatcher(Scripted):
    def __init__(self, script: Script) -> None:
        super().__init__(script)
        assert script.cluster
        self.cluster = script.cluster
        self._files: dict[str, ev.Packed] = {}

    async def ready(self, run: Run) -> None:
        place = run.workspace.place
        if not place.git_dir:
            raise UsageError(f"{place.root} is not in a git repository, and workers get their code through one.")
        self.errands = await Errands.connect(run.journal, self.cluster, run.team.notice)
        self.store, self.purse = (
            Depot(run.journal, place, self.cluster.remote, RUNS),
            purse.Purse(run.journal, run.session.stream),
        )
        self._commit = commit_of(place.root, "HEAD") or None
        if self._commit:
            await asyncio.to_thread(self.store.publish, self._commit, self._commit)

    def keeper_of(self, run: Run, member: Member) -> Child:
        return Away(run, member, self)

    async def files_of(self, run: Run) -> ev.Packed:
        if (tree := await isolation.project_files(run)) not in self._files:
            self._files = {tree: await asyncio.to_thread(self.store.pack, [tree], commit=self._commit)}
        return self._files.get(tree) or await self.files_of(run)


class Away(Child):
    """It follows the agent in the journal, and lands its work as it would that of an isolated agent here."""

    def __init__(self, parent: Run, member: Member, dispatcher: Dispatcher) -> None:
        super().__init__(parent, member)
        self._over = dispatcher

    async def _turn(self, task: ev.Delegated) -> Result:
        parent = self.parent
        self._session = Session(self._stream, parent.journal.read(self._stream.id))
        account_for(parent, self._member, self._session)
        while True:
            delivery = await self._send(Task.AGENT, task)
            result = self._result(delivery)
            if delivery and delivery.files and not (task.brief.lands and result.outcome in FINISHED):
                self._unlanded = delivery.files.trees[1]
            elif delivery and delivery.files:
                async with self._team.landing:
                    result = await self._land(task, delivery)
            if result.reason != NEEDS_WORK.reason and not await self._is_answered(result):
                return result
            self._unlanded = None

    async def _land(self, task: ev.Delegated, delivery: Delivery | None) -> Result:
        """A proof on other files than the run's does not count, so the agent's worker merges and proves again."""
        parent, session = self.parent, self._session
        while (result := self._result(delivery)).outcome in FINISHED and delivery and delivery.files:
            (base, tree), self._left_behind = delivery.files.trees, delivery.left_behind
            if base == tree:
                break
            if parent.given_mode is Mode.READ_ONLY:
                return result_of(session, ev.RunEnded(Outcome.ERROR, reason=wording.NOW_READ_ONLY), [])
            if not (session.proof and session.proof.runs) or await isolation.project_files(parent) == base:
                conflicts, in_the_way = await isolation.bring_in(parent, self._member.id, base, tree)
                if in_the_way:
                    reason = wording.IN_THE_WAY.format(names=some(in_the_way))
                    return result_of(session, ev.RunEnded(Outcome.ERROR, reason=reason), [])
                if not conflicts:
                    break
            delivery = await self._send(Task.MERGE, task)
        return result

    async def _send(self, kind: Task, task: ev.Delegated) -> Delivery | None:
        """`None` if the job was called off."""
        parent, over = self.parent, self._over
        while True:
            request = errands.written(parent.journal, parent.workspace.place.root, await self._request(task))
            order = over.errands.order(kind, parent.session.id, self._member.id, request)
            job = asyncio.create_task(over.errands.send(order))
            try:
                await self._follow(job, order)
            except asyncio.CancelledError:
                await over.errands.call_off(order)
                raise
            finally:
                job.cancel()
            delivery: Delivery | None = msgspec.convert(job.result(), Delivery | None)
            if delivery and delivery.files:
                await asyncio.to_thread(over.store.unpack, [delivery.files])
            if not delivery or delivery.number == task.number:  # else it was a job of an earlier run
                return delivery

    async def _request(self, task: ev.Delegated) -> Request:
        parent, over, settings = self.parent, self._over, self._settings()
        session, place, role = parent.session, parent.workspace.place, self._team.roles[task.brief.role]
        if purse.is_needed(settings):
            over.purse.catch_up(Spend(session.all_steps, session.tokens, usage=session.usage))
        return Request(
            over.cluster,
            str(place.root),
            str(place.cwd),
            await over.files_of(parent),
            task,
            self._member.tasks[0].task,
            self.briefing,
            terms.travelling(settings) | over.cluster.settings | dict(role.options),
            bool({"model", "base_url"} & {*over.cluster.settings, *role.options}),
            session.settings.checks,
            session.settings.no_check,
            isolation.landed_beside(parent, self._member),
            len(mail.orders(parent.journal, self._stream.id)),
        )

    async def _follow(self, job: asyncio.Task[None], order: Order) -> None:
        parent, session, told = self.parent, self._session, False
        with parent.journal.watch([self._stream.id]) as watch:
            while True:
                done = job.done()
                for entry in parent.journal.read(self._stream.id, after=session.length):
                    session.apply(entry)
                    account_for(parent, self._member, session)
                    parent.observer.of_agent((self._member,), entry.event)
                    if isinstance(entry.event, ev.Replied):
                        self.began()
                if done:
                    return
                if self._team.halt and not told:
                    mail.order(parent.journal, self._stream, ev.Ordered(records.Order.PAUSE))
                    told = True
                elif told and order.task is Task.AGENT and (session.ended or not session.length):
                    await self._over.errands.call_off(order)  # it is only in a queue
                await until_news(watch, [job])

    def _result(self, delivery: Delivery | None) -> Result:
        session = self._session
        if not (delivery and session.ended):
            return result_of(session, ev.RunEnded(STOPPED.outcome, reason=STOPPED.reason), [])
        waits = session.ended.outcome is Outcome.WAITING and not session.ended.reason
        return result_of(session, session.ended, still_open(self.parent.journal, session.gates.values()) * waits)

    async def _is_answered(self, result: Result) -> bool:
        """By the user who sits at this machine."""
        self._pass_on_gates()
        for gate in still_open(self.parent.journal, (it["id"] for it in result.gates)):
            if answer := await self.parent.ask(gate):
                with suppress(Conflict):
                    answer_gate(self.parent.journal, gate, answer)
                return True
        return False
