"""Handing a goal to the workers, and following it. It goes on without us."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from longstride.cluster.errands import Errands
from longstride.cluster.queues import Order, Task
from longstride.errors import StrideError
from longstride.goals import control, rules, runner, sharing
from longstride.goals.ledger import Ledger
from longstride.goals.rules import Next, Verb
from longstride.goals.site import Site, Watcher
from longstride.goals.state import Goal
from longstride.journal import goal_events as ge
from longstride.journal.records import Outcome
from longstride.journal.store import new_id
from longstride.workspace.place import Place


async def run(ledger: Ledger, watcher: Watcher, *, detach: bool) -> Next | None:
    """Where the goal's repository is not, it can still be run and followed, once it has begun."""
    goal, said = ledger.goal, set[str]()
    cluster, root = goal.options.cluster, Path(goal.created.root)
    assert cluster

    def notice(text: str) -> None:
        if text not in said:
            said.add(text)
            watcher.notice(text)

    errands = await Errands.connect(ledger.journal, cluster, notice)
    ledger.listener, here = watcher.happened, Place.at(root, root).git_dir or not goal.began
    if here:
        async with runner.opened(ledger, watcher) as its:
            await _hand_over(its)
    order = errands.order(Task.LEAD, goal.id)
    control.resume(ledger)
    if detach:
        length = ledger.refresh().length
        await errands.send(order, wait=False)
        await errands.until_taken(lambda: bool(ledger.world().alive or ledger.refresh().length > length))
        return None
    try:
        stop = await _to_a_stop(ledger, watcher, errands, order)
    except asyncio.CancelledError:
        with suppress(StrideError):
            control.pause(ledger, cancel=True)
        raise
    if here:
        await _take_back(ledger, watcher, must=stop.outcome is not Outcome.ERROR)
    return stop


async def leave_running(ledger: Ledger) -> None:
    """As `--detach` does."""

    def watched(goal: Goal) -> rules.Events:
        assert goal.options.cluster
        options = structs.replace(goal.options, cluster=structs.replace(goal.options.cluster, watch=True))
        return [ge.Configured(options)] * (options != goal.options)

    ledger.record(watched)
    await run(ledger, Watcher(), detach=True)


async def _hand_over(its: runner.Runner) -> None:
    site, ledger = its.site, its.site.ledger
    assert site.depot
    if not ledger.goal.worked:
        await its.prepare(trial=False)
    await asyncio.to_thread(sharing.hand_over, ledger, site.depot, site.runner)
    if (began := ledger.goal.began) and began.base != began.start.commit and not ledger.goal.worked:
        site.notice(f"Your uncommitted work is on the branch {ledger.goal.branch}, which goes to the remote.")


async def _to_a_stop(ledger: Ledger, watcher: Watcher, errands: Errands, order: Order) -> Next:
    while True:
        job = asyncio.create_task(errands.send(order))
        try:
            with ledger.journal.watch([ledger.goal.id]) as watch:
                while not job.done():
                    watcher.busy(rules.decide(ledger.refresh(), ledger.world()).why)
                    await runner.until_news(watch, [job])
                    await asyncio.wait([job], timeout=0.2)  # a large goal has news all the time
        finally:
            job.cancel()
        outcome, why = job.result() or (Outcome.ERROR, "Its job was ended in Temporal. `stride goal run` goes on.")
        now = rules.decide(ledger.refresh(), ledger.world())
        if outcome == Outcome.ERROR:
            return Next(Verb.STOP, why, outcome=Outcome.ERROR)
        # The journal decides: that lead may have been one that was already stopping when we came.
        if now.verb is Verb.STOP and not (now.outcome is Outcome.WAITING and await _goes_on(ledger, watcher)):
            return now


async def _goes_on(ledger: Ledger, watcher: Watcher) -> bool:
    cluster = ledger.goal.options.cluster
    return bool(cluster and cluster.watch) or await runner.ask(ledger, watcher, ledger.open_gates())


async def _take_back(ledger: Ledger, watcher: Watcher, *, must: bool) -> None:
    site = Site(ledger, new_id(), watcher)
    try:
        await site.move_branch()
    except StrideError:
        if must:
            raise
    finally:
        site.close()
