"""The rules of goals, under seeded random interleavings of runners, agents, crashes, answers, clocks and the user.

A `Night` uses the rules as the runner does, but any other move may come between the start of a piece of work and its
end. `Books` keeps its own account of what has happened, so that the fold is not the judge of itself.
"""

import copy
import itertools
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import pytest
from msgspec import structs

from longstride.goals import rules, times
from longstride.goals.ledger import OVERTAKING
from longstride.goals.rules import Ending, Verb
from longstride.goals.state import PLAN, Goal, State
from longstride.journal import goal_events as ge
from longstride.journal.events import Packed, Substituted
from longstride.journal.goal_events import Cause, Spend, Todo, Why
from longstride.journal.records import Outcome, Proof, Usage, Verdict
from longstride.journal.store import Kind, Stream
from longstride.settings import Check

SEEDS = range(int(os.environ.get("GOAL_SEEDS", 200)))
STREAM = Stream("g", Kind.GOAL, "/")
DECODE = msgspec.json.Decoder(ge.GoalEvent).decode


@dataclass
class Runner:
    name: str
    frozen: bool = False
    unmet: dict = field(default_factory=dict)
    tasks: dict = field(default_factory=dict)
    """Generators, by lease or by the name of a chore. Each yields where the real one awaits."""
    working_since: float | None = None


class Books:
    def __init__(self):
        self.todos, self.done, self.checks, self.leases, self.stale = {}, set(), {}, {}, set()
        self.head = self.terms = self.verdict = None
        self.offered_under = {}
        self.spent = Counter()
        """Tries by todo, slices by session, and replans, since a person last looked."""
        self.quiet = False
        """A round has begun, and nothing has yet shown that there is work in it."""

    def end(self, *ids):
        self.stale.update(self.leases.pop(id) for id in ids if id in self.leases)

    def reopen(self, *ids):
        self.end(*ids)
        self.done.difference_update(ids)
        self.checks = {id: it for id, it in self.checks.items() if id in self.done}

    def bound(self, event, goal):
        match event:
            case ge.Released(id, Why.SLICE):
                key, most = goal.item(id).attempt.session, rules.MOST_SLICES - 1
            case ge.Released(id, Why.RETRY):
                key, most = (id, self.spent[Cause]), rules.MOST_TRIES - 1
            case ge.Planned(cause=Cause.STUCK | Cause.REJECTED):
                key, most = Cause, rules.MOST_REPLANS
            case ge.Planned(cause=Cause()):
                self.spent = Counter({Cause: self.spent[Cause]})  # it may have replaced a todo
                return
            case ge.Planned() | ge.Redone() | ge.Steered() | ge.Resumed(afresh=True) | ge.Began():
                self.spent.clear()
                return
            case _:
                return
        self.spent[key] += 1
        assert self.spent[key] <= most, "unattended work goes on without bound"

    def enter(self, event, goal):
        self.bound(event, goal)
        match event:
            case ge.GoalCreated(todos=todos, terms=terms):
                self.todos, self.terms = {it.id: it for it in todos}, terms
            case ge.Began(head=head):
                self.head, self.quiet = head, bool(self.terms.every)
            case ge.Claimed(id):
                assert not self.quiet, "a round with nothing to do calls a model"
                assert id == PLAN or (id not in self.done and self.done.issuperset(self.todos[id].after))
                self.end(id)
                self.leases[id] = goal.item(id).lease
            case ge.Released(id):
                self.end(id)
            case ge.Offered(ids):
                self.offered_under[event.files] = self.leases[ids[0]]
            case ge.Landed(head=head):
                self.head = head
                for id in (event.todo, *event.also):
                    assert id not in self.done, "it lands twice"
                    assert self.done.issuperset(self.todos[id].after), "it lands before what it comes after"
                    self.done.add(id)
                    self.checks[id] = self.todos[id].check
                    self.end(id)
            case ge.Retired(id):
                self.checks.pop(id, None)
            case ge.Planned(todos, dropped, terms):
                self.reopen(PLAN, *dropped, *(it.id for it in todos))
                self.todos = {id: it for id, it in self.todos.items() if id not in dropped}
                self.todos |= {it.id: it for it in todos}
                self.terms = terms or self.terms
                self.quiet &= bool(self.terms.every and not todos)
            case ge.Redone(ids):
                self.reopen(*ids)
                self.quiet = False
            case ge.Heard(todo=Todo() as todo):
                self.todos[todo.id], self.quiet = todo, False
            case ge.Steered() | ge.Resumed(afresh=True):
                self.quiet = False
            case ge.Judged(proof, None) if self.quiet and proof.verdict is not Verdict.PROVEN:
                self.reopen(*self.todos)
                self.todos, self.quiet = {id: it for id, it in self.todos.items() if goal.todos[id].live}, False


class Night:
    def __init__(self, seed, seen):
        self.rng, self.seen, self.names = random.Random(seed), seen, itertools.count()
        self.now, self.calm = times.midnight_after(1.9e9) - self.rng.choice([200, 40_000]), False
        self.goal, self.books, self.log = Goal(STREAM), Books(), []
        self.runners, self.gates, self.heard = [], set(), {}
        self.steps, self.tokens, self.worked = 0, Counter(), []
        self.luck = self.rng.choice([0.2, 0.7, 0.95])
        terms = ge.Terms("goal", checks=(Check("accept"),) * self.chance(0.8))
        terms = structs.replace(terms, every=self.maybe(0.3 * len(terms.checks), "10m", "hourly"))
        todos = self.graph(self.rng.randint(1, 6) * self.chance(0.75), [])
        self.record([ge.GoalCreated("/", "/", "b", terms, self.budget(), todos), ge.Configured(self.options())])

    def chance(self, odds):
        return self.rng.random() < odds

    def maybe(self, odds, *values):
        return self.rng.choice(values) if self.chance(odds) else None

    def name(self, kind):
        return f"{kind}{next(self.names)}"

    def budget(self):
        steps, tokens, cost = self.maybe(0.2, 2, 5, 12), self.maybe(0.05, 500), self.maybe(0.05, 4)
        return ge.Budget(steps, tokens, cost, self.maybe(0.05, 100), self.maybe(0.2, 200, 400), self.maybe(0.05, 3))

    def options(self):
        settings, pr = {"agent_command": "agent"} if self.chance(0.15) else {}, self.chance(0.3)
        return ge.Options(settings, self.rng.randint(1, 3), pr=pr, pr_feedback=pr and self.chance(0.7))

    def graph(self, size, earlier):
        todos = []
        for id in (self.name("t") for _ in range(size)):
            after = tuple(it for it in [*earlier[-3:], *(todo.id for todo in todos)] if self.chance(0.4))
            at, when = self.maybe(0.1, "5m", "0 * * * *"), self.maybe(0.1, Check(f"may {id}"))
            todos.append(Todo(id, "task", self.maybe(0.85, Check(f"test {id}")), after, at=at, when=when))
        return tuple(todos)

    def gate(self):
        self.gates.add(id := self.name("gate"))
        return id

    def world(self, runner=None):
        alive = {it.name for it in self.runners}
        return rules.World(self.now, alive, set(self.gates), runner and runner.name, runner.unmet if runner else {})

    def record(self, events):
        awaited = self.goal.gates if any(isinstance(it, OVERTAKING) for it in events) else []
        for event in events:
            self.log.append((len(self.log) + 1, self.now, event))
            self.goal.apply(*self.log[-1])
            self.books.enter(event, self.goal)
            self.seen.update([type(event), getattr(event, "why", None), getattr(event, "cause", None)])
        self.gates -= set(awaited).difference(self.goal.gates)
        return events

    def under(self, lease, events):
        assert not (events and lease in self.books.stale), "a stale lease acts"
        return self.record(events)

    # A runner.

    def tick(self, runner):
        self.keep_time(runner)
        goal, world = self.goal, self.world(runner)
        next = rules.decide(goal, world)
        self.examine(next, world)
        at_work = [key.todo for key in runner.tasks if not isinstance(key, str)]
        if next.verb is Verb.WORK and len(at_work) < goal.options.jobs and next.todo not in at_work:
            self.claim(runner, next.todo)
        elif next.verb is Verb.STOP:
            assert not rules.claim(goal, world, "unused")
            self.record([] if runner.tasks else rules.end(goal, next.outcome, next.why))
        elif next.verb not in (Verb.WORK, Verb.BUSY) and (key := next.verb.name + next.todo) not in runner.tasks:
            runner.tasks[key] = getattr(self, next.verb.name.lower())(runner, *filter(None, [next.todo]))
            self.advance(runner, key)
        return next

    def advance(self, runner, key):
        if next(runner.tasks[key], "ended") == "ended":
            del runner.tasks[key]

    def keep_time(self, runner):
        if (since := runner.working_since) is not None and since < self.now:
            self.worked.append((since := max(since, self.now - 40), self.now))
            self.record(rules.tally(self.goal, runner.name, self.now, Spend(), since))
        runner.working_since = self.now if runner.tasks else None

    def claim(self, runner, id):
        item, fresh = self.goal.item(id), self.name("session")
        old, attempt, lives = item.lease, item.attempt, item.lease and item.lease.runner in self.world().alive
        if lives:
            assert self.now >= max(old.since, self.heard[old]) + rules.LEASE, "two runners have one todo"
        [claimed] = self.record(rules.claim(self.goal, self.world(runner), fresh))
        if old and attempt.cause == claimed.cause:
            assert claimed.session == (fresh if lives else attempt.session)
            self.seen["frozen runner" if lives else "dead runner"] += 1
        elif attempt and id != PLAN:
            assert claimed.session == attempt.session
        self.heard[item.lease] = self.now
        runner.tasks[item.lease] = self.shift(runner, item.lease, claimed)

    def shift(self, runner, lease, claimed):
        released = ge.Released(lease.todo, Why.HALTED)
        try:
            while released.why is Why.HALTED and rules.holds(self.goal, lease) | self.chance(0.8):
                if not (yield from self.step(runner, lease)):
                    break
                if self.chance(0.15) and not self.calm:
                    self.use_a_tool(lease)
                    yield
                elif self.chance(self.luck):
                    yield from self.plan(lease, claimed.cause) if claimed.cause else self.land(runner, lease, claimed)
                    if not rules.holds(self.goal, lease):
                        break
                else:
                    released = self.give_up(lease.todo)
        except rules.Stale:
            self.seen["stale step"] += 1
        yield
        if not self.under(lease, rules.release(self.goal, lease, released)):
            self.gates.difference_update(released.gates)

    def step(self, runner, lease):
        goal, now = self.goal, self.now
        if not self.under(lease, rules.reserve(goal, lease, now)):
            return False
        self.steps, self.heard[lease] = self.steps + 1, now
        assert self.steps <= (goal.budget.max_steps or 1e9)
        assert self.tokens[times.day_of(now)] < (goal.budget.daily_tokens or 1e9)
        assert not goal.paused
        yield
        now = self.now
        if self.chance(0.1) and not self.calm:  # no reply came; and the process stalls just after reading the clock
            yield
            self.steps -= 1
            self.record(rules.tally(goal, runner.name, max(now, self.now - 86_400), Spend(steps=-1)))
            self.record(rules.delay(goal, self.now, self.rng.choice([0, 0, 50, 1e30]), "down") * self.chance(0.4))
            return False
        self.tokens[times.day_of(now)] += 100
        self.record(rules.tally(goal, runner.name, now, Spend(tokens=100, usage=Usage(cost_usd=1.0))))
        return True

    def use_a_tool(self, lease):
        if lease.todo == PLAN:
            return
        events = [ge.Rebased(lease.todo, self.goal.head, "merged")]
        if self.books.done and self.chance(0.2):
            events.append(ge.Retired(self.rng.choice(sorted(self.books.todos))))  # it was done when the user was asked
        self.under(lease, rules.fenced(self.goal, lease, *events))
        while (free := list(rules.joinable(self.goal, lease))) and self.chance(0.7):
            self.under(lease, rules.fenced(self.goal, lease, ge.Joined(free[-1].id, lease.todo)))

    def give_up(self, id):
        kind = self.rng.randrange(4 if self.calm else 7)
        if kind < 2:
            checkpoint = ge.Checkpoint(tree=self.maybe(0.8, self.name("tree")), failing=self.maybe(0.4, 1, 2))
            return ge.Released(id, Why.SLICE, checkpoint=checkpoint)
        if kind < 4:
            return ge.Released(id, Why.RETRY if self.chance(0.7) else Why.FAILED, "lesson")
        if kind < 6 or id == PLAN:
            return ge.Released(id, Why.WAITING, gates=tuple(self.gate() for _ in range(kind % 2 + 1)))
        when = self.maybe(0.6, Check(self.name("ready")))
        return ge.Released(id, Why.WAITING, until=self.now + 60 if not when or self.chance(0.3) else None, when=when)

    def land(self, runner, lease, claimed):
        """With others of this runner, as if their offers had come in together."""
        goal, books, packs = self.goal, self.books, []
        if not self.calm and self.chance(0.3):  # as on workers
            packs = [Packed((self.name("files"),))]
            self.under(lease, rules.fenced(goal, lease, ge.Offered((lease.todo,), packs[0], "", {})))
            yield
            if self.chance(0.5):
                self.under(
                    lease, rules.fenced(goal, lease, ge.Declined(lease.todo), ge.Noted(runner.name, "Not here."))
                )
        others = [it for it in runner.tasks if not isinstance(it, str) and it != lease and it.todo != PLAN]
        batch, onto, landings = [lease, *(it for it in others if self.chance(0.3))], goal.head, []
        checks = goal.landed_checks
        for each in batch:
            head = ge.Head(tree := self.name("tree"), f"commit of {tree}", tree) if self.chance(0.85) else onto
            riders = rules.riders_of(goal, each)
            checks += [goal.todos[id].todo.check for id in (each.todo, *riders)]
            landed = ge.Landed(each.todo, claimed.session, head, "", Proof(head.tree, Verdict.PROVEN), also=riders)
            landings.append((each, landed))
        yield
        if events := rules.land(goal, onto, checks, landings, packs):
            assert not books.stale.intersection(batch), "a stale lease lands"
            assert books.head == onto, "it was proved on an old head"
            assert {*books.checks.values()} <= {*checks, None}, "an earlier todo's check was not run"
            assert not (goal.paused and goal.paused.cancelled)
        self.seen[("batch" if len(batch) > 1 else "landing") if events else "late landing"] += 1
        self.seen["rider"] += any(it.also for it in self.record(events)[len(packs) :])

    def plan(self, lease, cause):
        yield
        goal = self.goal
        if self.chance(0.1):
            self.under(lease, rules.fenced(goal, lease, ge.Planned(cause=cause, blocked="no way")))
            return
        live = [it for it in goal.todos.values() if it.live]
        todos = self.graph(self.rng.randint(cause in (Cause.FIRST, Cause.REJECTED), 2), [it.id for it in live])
        open = [it for it in live if it.settled is State.FAILED or (not it.settled and self.chance(0.2))]
        dropped = tuple(it.id for it in open if self.chance(0.3))
        first = self.graph(1, [])
        again = [structs.replace(it.todo, after=(*it.todo.after, first[0].id)) for it in open if it.id not in dropped]
        todos += (*first, *again) if again else ()
        with suppress(ValueError):  # the planner is sent back
            rules.graph_with(goal, todos, dropped)
            more = "more" * bool(todos and self.chance(0.3))
            self.under(lease, rules.fenced(goal, lease, ge.Planned(todos, dropped, None, cause, more)))

    def begin(self, runner):
        goal, last, head = self.goal, self.goal.began, self.goal.head
        if last and self.books.todos and not self.calm and self.chance(0.3):  # too narrow a race to leave to chance
            self.record(rules.redo(goal, min(self.books.todos), ""))
            self.tick(runner)
        yield
        start = last.start if last and self.chance(0.5) else ge.Head(tree := self.name("start"), tree, tree)
        began = ge.Began(last.round + 1 if last else 1, "base", start, self.rng.choice([head or start, start]), "b")
        self.record([began] * ((goal.began, goal.head) == (last, head)) + [ge.Tried()] * (not goal.tried))

    def probe(self, runner, id):
        when, runner.unmet[id] = rules.wait_of(self.goal, self.goal.item(id), self.world(runner)).when, float("inf")
        yield
        if not (self.calm or self.chance(0.6)):
            runner.unmet[id] = self.now + 30
            return
        del runner.unmet[id]
        for _ in range(2):
            wait = rules.wait_of(self.goal, self.goal.item(id), self.world(runner))
            self.record(rules.wake(self.goal, self.world(runner), id, when))
            if wait and wait.when != when:
                assert rules.wait_of(self.goal, self.goal.item(id), self.world(runner)) == wait
                assert not (wait.when and self.goal.item(id).woken)
            yield

    def judge(self, runner):
        goal, version, about = self.goal, self.goal.version, (self.books.head, self.books.terms)
        yield
        bad = [Verdict.FAILING, Verdict.CANNOT_RUN, *[Verdict.ALTERED] * (not self.calm)]
        verdict = Verdict.PROVEN if self.chance(0.5) else self.rng.choice(bad)
        proof = Proof(about[0].tree, verdict if about[1].checks else Verdict.UNPROVEN)
        gate = self.name("gate") if proof.verdict is Verdict.ALTERED else None
        if self.record(rules.judge(goal, version, ge.Judged(proof, gate))):
            self.books.verdict = proof.verdict, *about
            if gate and self.chance(0.9):  # or it dies before it has asked
                self.gates.add(gate)

    def publish(self, runner):
        goal, head = self.goal, self.goal.head
        if not goal.consulted and self.chance(0.4):
            self.record([ge.Consulted(self.gate())])
            return
        yield
        self.record([ge.Published(head.commit, "url" * self.chance(0.8))])

    def listen(self, runner):
        runner.unmet[rules.PULL] = self.now + 120
        yield
        keys = (f"comment {self.rng.randrange(20)}",) * self.chance(0.6)
        self.record([ge.Heard(closed=True)] if self.chance(0.1) else rules.hear(self.goal, keys, "feedback"))

    # What happens to it.

    def edit(self):
        goal, rng = self.goal, self.rng
        live = [it for it in goal.todos.values() if it.live]
        if self.chance(0.3) or not live:
            every = goal.terms.every if self.chance(0.8) else None
            checks = (Check(self.name("accept")),) * len(goal.terms.checks)
            self.record([ge.Planned(terms=structs.replace(goal.terms, checks=checks, every=every))])
            return
        item, todos, dropped = rng.choice(live), self.graph(rng.randrange(2), [it.id for it in live]), ()
        if item.settled is not State.DONE and self.chance(0.3):
            dropped = (item.id,)
        else:
            when = item.todo.when and Check(self.name("may"))
            todos += (structs.replace(item.todo, check=Check(self.name("test")), when=when),)
        with suppress(ValueError):
            rules.graph_with(goal, todos, dropped)
            self.record([ge.Planned(todos, dropped)])

    def meddle(self):
        goal, rng = self.goal, self.rng
        match rng.randrange(14):
            case 0:
                self.record([ge.Paused(self.chance(0.5))])
            case 1 | 2 | 3 | 4:
                self.record(rules.resume(goal, self.world()))
            case 5:
                self.record([ge.Steered("this way")])
            case 6 | 7 if self.books.todos:
                self.record(rules.redo(goal, rng.choice(sorted(self.books.todos)), "again"))
            case 8 | 9 | 10:
                self.edit()
            case 11:
                self.record([ge.Budgeted(self.budget())])
            case 12:
                self.record([ge.Told(goal.length), *[ge.Applied(goal.head and goal.head.tree)] * bool(goal.head)])
            case 13:
                self.record([ge.Briefed("so far"), Substituted("asked", "served")])

    def run(self):
        unrest = self.rng.choice([0.3, 1, 2])
        for _ in range(300):
            self.move(unrest)
        self.audit()
        self.seen["at rest", self.settle().outcome] += 1

    def move(self, unrest):
        rng = self.rng
        if not self.runners or (len(self.runners) < 3 and self.chance(0.03)):
            self.runners.append(Runner(self.name("runner")))
        runner = rng.choice(self.runners)
        if self.chance(0.08 * unrest):
            self.meddle()
        elif self.chance(0.015 * unrest):
            self.runners.remove(runner)
        elif self.chance(0.15 if runner.frozen else 0.03 * unrest):
            runner.frozen = not runner.frozen
        elif self.chance(0.08):
            self.now += rng.choice([1, 5, 20, 20, 130, 130, 700, 4000, 90_000])
        elif self.gates and self.chance(0.05):
            self.gates.remove(rng.choice(sorted(self.gates)))
        elif runner.tasks and not runner.frozen and self.chance(0.65):
            self.advance(runner, rng.choice(list(runner.tasks)))
        elif not runner.frozen and (next := self.tick(runner)).verb is Verb.STOP and self.chance(0.5):
            if next.until and self.now < next.until < self.now + 1e6:
                self.now = next.until
            else:
                self.meddle()

    def settle(self):
        """No more faults, and every gate is answered. Agents may still fail, and the planner may still want more."""
        self.calm, self.runners = True, [*self.runners[:1], runner := Runner("last")]
        self.runners[0].frozen = True  # for good
        self.record([ge.Budgeted(ge.Budget())] * self.chance(0.7))
        self.record(rules.resume(self.goal, self.world()))
        for _ in range(500):
            self.gates.clear()
            self.keep_time(runner)
            before = len(self.log), dict(runner.unmet)
            next = self.tick(runner)
            while runner.tasks:
                self.advance(runner, *itertools.islice(runner.tasks, 1))
            if next.verb is Verb.BUSY:
                assert self.now < self.log[-1][1] + rules.LEASE, "it waits for a claim that nobody renews"
                self.now += rules.LEASE
            elif next.verb is not Verb.STOP:
                assert before != (len(self.log), runner.unmet), f"{next} comes to nothing"
            elif next.outcome is Outcome.WAITING:
                self.now = next.until
            else:
                return next
        raise AssertionError("it never stops")

    # What must always hold.

    def examine(self, next, world):
        goal, books = self.goal, self.books
        self.seen.update([next.verb, next.outcome, next.ending])
        assert goal.tally.total.steps == self.steps and goal.tally.today.steps >= 0
        assert not books.stale.intersection(it.lease for it in goal.items)
        assert {id for id, it in goal.todos.items() if it.settled is State.DONE} == books.done
        for item in (it for it in goal.items if it.lease and it.attempt.offer):
            assert books.offered_under[item.attempt.offer.files] == item.lease, "a lead would land an old claim's files"
        if next.verb is not Verb.STOP:
            return
        assert next.until is None or next.until > self.now
        for lease in filter(None, (it.lease for it in goal.items)):
            assert not rules.reserve(goal, lease, self.now), "a model is called after a stop"
        states = {id: rules.state_of(goal, goal.todos[id], world) for id in books.todos}
        self.seen.update([*states.values(), *(it.settled for it in goal.todos.values())])
        if next.ending:
            rich = copy.copy(goal)
            rich.budget = ge.Budget()
            assert rules.decide(rich, world) == next, "a spent budget is an ending"
        if next.ending is Ending.ACCEPTED:
            verdict = {Outcome.VERIFIED: Verdict.PROVEN, Outcome.UNVERIFIED: Verdict.UNPROVEN}[next.outcome]
            assert books.verdict == (verdict, books.head, books.terms)
            assert books.quiet or (goal.todos and set(states.values()) <= {State.DONE}), "work is left"
            assert not self.gates & set(goal.gates) - {goal.consulted and goal.consulted.gate}, "a gate is left"
        if next.ending is Ending.GATED:
            assert self.gates
        if next.outcome is Outcome.WAITING and not (books.quiet or rules.held(goal, self.now)):
            for id, state in states.items():
                todo, attempt = books.todos[id], goal.item(goal.todos[id].leader or id).attempt
                assert state is not State.PENDING or not books.done.issuperset(todo.after), "a gate stops a stranger"
                if state is State.WAITING:
                    left = attempt and attempt.released
                    assert self.gates & set(left.gates) or left.until or left.when if left else todo.at or todo.when

    def audit(self):
        """Another process reads the stream, and comes to the same. No rule has been asked of its fold."""
        entries = [(seq, at, DECODE(msgspec.json.encode(event))) for seq, at, event in self.log]
        tallies = [seq for seq, _, event in entries if isinstance(event, ge.Tallied)]
        for spared in (set(), set(tallies[:-1])):
            other = Goal(STREAM)
            for entry in (it for it in entries if it[0] not in spared):
                other.apply(*entry)
            assert vars(other) == vars(self.goal)
            for world in map(self.world, [None, *self.runners]):
                assert rules.decide(other, world) == rules.decide(self.goal, world)
        covered = until = 0
        for start, end in sorted(self.worked):
            covered, until = covered + max(end - max(start, until), 0), max(until, end)
        assert bool(covered) <= self.goal.tally.total.seconds <= covered


def test_the_rules_hold_however_things_interleave():
    seen = Counter()
    for seed in SEEDS:
        night = Night(seed, seen)
        try:
            night.run()
        except Exception as error:
            story = (f"{seq} {event}" for seq, _, event in night.log if not isinstance(event, ge.Tallied))
            error.add_note("\n".join([f"Seed {seed}, which ended:", *list(story)[-25:]]))
            raise
    wanted = [*ge.GoalEvent.__args__, *Verb, *Ending, *Why, *Cause, *set(State) - {State.RUNNING}]
    wanted += [("at rest", it) for it in set(Outcome) - {Outcome.ERROR, Outcome.CANCELLED, Outcome.WAITING}]
    wanted += ["frozen runner", "dead runner", "stale step", "late landing", "batch", "rider"]
    assert [it for it in wanted if seen[it] < 3] == []


def goal_after(*events):
    goal = Goal(STREAM)
    for seq, event in enumerate(events, 1):
        goal.apply(seq, 0, event)
    return goal


def test_time_side_by_side_counts_once_and_time_apart_adds_up():
    goal = goal_after()
    for runner, since, now in (("a", 0, 20), ("b", 5, 25), ("a", 20, 40), ("b", 25, 30), ("b", 100, 110)):
        goal.apply(1, now, *rules.tally(goal, runner, now, Spend(), since))
    assert goal.tally.total.seconds == 50


def test_a_round_that_outlasts_its_interval_still_comes_to_rest():
    head, terms = ge.Head("t", "c", "t"), ge.Terms(checks=(Check("accept"),), every="10m")
    goal = goal_after(ge.GoalCreated("/", "/", "b", terms), ge.Began(1, "c", head, head, "b"))
    goal.apply(3, 900, ge.Judged(Proof("t", Verdict.PROVEN)))
    next = rules.decide(goal, rules.World(900))
    assert (next.outcome, next.until) == (Outcome.VERIFIED, 1500)
    assert rules.decide(goal, rules.World(1500)).verb is Verb.BEGIN


MINE = Todo("mine", "task", Check("test"), scope=("src",), at="2040-01-01")


@pytest.mark.parametrize(
    ("plan", "asked"),
    [
        ({"todos": (Todo("new", "x", Check("y")), structs.replace(MINE, after=("new",)))}, []),
        ({"todos": (structs.replace(MINE, id="half"),), "dropped": ("mine",)}, []),
        ({"dropped": ("mine",)}, ["your todo mine is dropped"]),
        ({"todos": (structs.replace(MINE, check=Check("true")),)}, ["your todo mine is changed"]),
        ({"todos": (structs.replace(MINE, scope=()),)}, ["your todo mine is changed"]),
        ({"todos": (structs.replace(MINE, at=None),)}, ["your todo mine is changed"]),
        ({"terms": ge.Terms(checks=(Check("true"),))}, ["checks: none → `true`"]),
        ({"terms": ge.Terms(checks=(Check("true"),)), "cause": Cause.FIRST}, []),
        ({"terms": ge.Terms(scope=("a",)), "cause": Cause.FIRST}, ["scope: none → a"]),
    ],
)
def test_a_plan_needs_leave_to_change_what_is_the_users(plan, asked):
    goal = goal_after(ge.GoalCreated("/", "/", "b", ge.Terms(), todos=(MINE,)))
    planned = ge.Planned(**{"cause": Cause.STUCK} | plan)
    assert rules.needing_leave(goal, planned, goal.budget, ()) == asked
    more = rules.needing_leave(goal, planned, ge.Budget(max_steps=9), ["mine"])
    assert set(more) - set(asked) == {"max_steps: none → 9", "the check of mine is retired: `test`"}
