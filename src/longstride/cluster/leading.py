"""A goal's lead: an ordinary runner, on some worker, that gives the todos to Temporal and lands what comes back.

It holds nothing that the journal does not, so another takes its place at any moment.
"""

import asyncio
import time
from dataclasses import replace

from longstride.cluster.landing import Labelled, leads_of
from longstride.cluster.posts import HandedBack, Post
from longstride.cluster.queues import Order, Task
from longstride.errors import StrideError, Unreachable
from longstride.goals import acceptance, rules, sharing
from longstride.goals.landing import Offer
from longstride.goals.rules import Ending, Next
from longstride.goals.runner import Runner
from longstride.goals.state import Goal, Item
from longstride.journal import goal_events as ge

_GRACE = 5
"""Seconds for a job to end by itself, once the goal has no more use for it."""


class Lead(Runner):
    site: Post
    _lander: Labelled

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._lander = Labelled(post, self._bench)
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._refusals: dict[str, int] = {}

    async def lead(self) -> Next:
        post, goal = self.site, self._ledger.refresh()
        with self._ledger.running(post.runner), post.journal.presence(leads_of(goal.id), post.runner):
            if post.cluster.trial and not (goal.tried or goal.worked):
                await acceptance.trial(post, self._bench)
            stop = await self.run(watch=post.cluster.watch)
            if isinstance(self._fault, Unreachable):
                raise self._fault
            if stop.ending is Ending.ACCEPTED and goal.head and not goal.terms.every:
                await asyncio.to_thread(sharing.tidy, post.depot, goal.head.commit)
            return stop

    async def close(self) -> None:
        await self._lander.close()
        await super().close()

    def _decide(self) -> Next:
        if (goal := self._ledger.refresh()).options.cluster != self.site.cluster:
            raise HandedBack  # the next lead has the new terms
        for item in (it for it in goal.items if it.lease and it.attempt and it.attempt.offer):
            self._chore(f"land {item.id}", self._land(item))
        return super()._decide()

    def _world(self) -> rules.World:
        return replace(super()._world(), queued=self._jobs.keys())

    def _take_up(self, todo: str) -> bool:
        if todo in self._jobs:
            return False
        goal, world, most = self.site.goal, self._world(), self.site.cluster.jobs
        held = [it for it in goal.items if rules.is_held(goal, it, world)]
        if len(held) >= most:  # those that wait for a worker with their labels keep no others waiting
            queued = {it.todo.labels: it.id for it in held if it.todo.labels and not it.lease}
            unserved = {labels for labels, id in queued.items() if not self.site.errands.is_served(self._order(id))}
            held = [it for it in held if it.lease or it.todo.labels not in unserved]
        if len(held) >= most:
            return False
        self._jobs[todo] = self._chores[f"job {todo}"] = asyncio.create_task(self._have_done(todo))
        return True

    def _collect(self, task: asyncio.Task[None]) -> None:
        self._jobs = {todo: it for todo, it in self._jobs.items() if it is not task}
        super()._collect(task)

    def _is_working(self) -> bool:
        return super()._is_working() or any(self.site.goal.item(it).lease for it in self._jobs)

    def _interrupted(self) -> None:
        """The goal is not: it has another lead."""

    def _order(self, todo: str) -> Order:
        goal = self.site.goal
        return self.site.errands.order(Task.TODO, goal.id, todo, labels=goal.item(todo).todo.labels)

    async def _have_done(self, todo: str) -> None:
        goal, order = self.site.goal, self._order(todo)
        item, wanted_at, length = goal.item(todo), time.monotonic(), goal.length

        def wanted() -> bool:
            nonlocal wanted_at
            idle = self._fault or item.settled or goal.cancelled or rules.held(goal, time.time())
            if item.lease or not (idle or order != self._order(todo)):
                wanted_at = time.monotonic()
                return True
            return not self._fault and time.monotonic() <= wanted_at + _GRACE

        await self.site.errands.send_while(order, wanted)
        if self._ledger.refresh().length == length:  # by the worker's clock, it may not be due yet
            self._refusals[todo] = refusals = self._refusals.get(todo, 0) + 1
            await asyncio.sleep(min(refusals, _GRACE))
        else:
            self._refusals.pop(todo, None)

    async def _land(self, item: Item) -> None:
        post, lease, attempt = self.site, item.lease, item.attempt
        if not (lease and attempt and (offered := attempt.offer)):
            return
        todos, base = [post.goal.todos[id].todo for id in offered.todos], attempt.base
        try:
            await post.bring(base)
            await asyncio.to_thread(post.depot.unpack, [offered.files])
            [tree] = offered.files.trees
            await self._lander.land(
                Offer(lease, attempt.session, todos, base.tree, tree, offered.summary, offered.approvals)
            )
        except (StrideError, OSError) as error:
            post.machine.log(f"goal {post.goal.id}: {item.id} cannot land here. {error}")

        def declined(goal: Goal) -> rules.Events:
            return [ge.Declined(item.id)] * (rules.holds(goal, lease) and attempt.offer is offered)

        self._ledger.record(declined)
