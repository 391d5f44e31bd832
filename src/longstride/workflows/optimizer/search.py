"""The run: a baseline, and then one agent a round. A round that is in the journal is never done again."""

import os
from functools import partial

from msgspec import structs

from longstride.agent.overseer import Halt, Stop, out_of
from longstride.agent.roster import FINISHED
from longstride.agent.run import Run
from longstride.goals import branch
from longstride.journal import events as ev
from longstride.journal.records import Brief, Candidate, Fate, Outcome, Proof, Scores, Verdict
from longstride.proof.trees import Tree
from longstride.settings import Mode
from longstride.text import clip, count, one_line, some, valid
from longstride.workflows.optimizer import noise, wording
from longstride.workflows.optimizer.guard import Guard
from longstride.workflows.optimizer.history import History, how_to_take
from longstride.workflows.optimizer.lab import Lab, without_pointers
from longstride.workflows.optimizer.numbers import NoScore, rough, shown
from longstride.workspace.setup import SetupFailed
from longstride.workspace.snapshots import Snapshots


async def conduct(run: Run) -> Stop:
    """Beside the team, so that an order to cancel is heard in the middle of a measurement too."""

    async def search() -> Stop:
        history = History.read(run.journal, run.session.id)
        async with Lab.open(run, history.terms.timeout) as lab:
            return await Search(run, lab, history).to_the_end()

    task = run.team.beside(search())
    await run.team.until(task.done)
    return task.result()


class _Dropped(Exception):
    def __init__(self, fate: Fate, why: str) -> None:
        self.fate, self.why = fate, why


class Search:
    def __init__(self, run: Run, lab: Lab, history: History) -> None:
        self._run, self._lab, self._history, self._terms = run, lab, history, history.terms
        self._settings, self._git = run.session.settings, run.workspace.with_snapshots
        self._repository = branch.Repository(run.workspace.snapshots, run.workspace.environ)
        self._guard: Guard
        self._tree = self._whole = ""
        """The baseline's, without and with the files that are kept from the model."""
        self._candidate: Candidate
        """What is known so far of the one in hand."""

    async def to_the_end(self) -> Stop:
        run, history = self._run, self._history
        if run.given_mode is Mode.READ_ONLY:
            return Stop(Outcome.FAILED, "In read-only mode no round could change anything. Pass --mode auto.")
        if history.script != run.session.script:
            run.observer.notice(
                "Some args were ignored: once there is a baseline, only `rounds` can change, to a number."
            )
        with run.team.at_work():
            await (self._recall() if history.candidates else self._begin())
        while history.rounds_done < self._terms.rounds:
            report = await self._delegate(len(history.candidates))
            if report.outcome is Outcome.ERROR:
                return Stop(Outcome.ERROR, f"Round {len(history.candidates)} is not over. {report.text}")
            with run.team.at_work():
                await self._judge(report)
        with run.team.at_work():
            return await self._conclude()

    async def _conclude(self) -> Stop:
        run, history, proof = self._run, self._history, self._run.session.proof
        if len(history.kept) == 1:
            return Stop(Outcome.FAILED, f"Nothing beat the baseline in {count(history.rounds_done, 'round')}.")
        declared = {it.command for it in (*self._settings.checks, *self._settings.hidden_checks)}
        if not proof or declared - {it.command for it in proof.runs}:  # a resume has brought new checks
            run.append(ev.Proved(proof := await self._lab.proof_of(history.kept[-1].tree or "", self._tree)))
        if not proof.stands:
            return Stop(Outcome.FAILED, "\n".join(["The best does not pass the checks.", *proof.problems]))
        outcome = Outcome.VERIFIED if proof.verdict is Verdict.PROVEN else Outcome.UNVERIFIED
        return Stop(outcome, answer=how_to_take(history, run.workspace.place))

    async def _begin(self) -> None:
        run, terms, repository = self._run, self._terms, self._repository
        head, self._whole = await self._git(lambda _: (repository.head(), repository.working_tree()))
        committed = await self._git(lambda _: repository.tree_of(head))
        guard = self._guard = await self._git(self._guard_of)
        hidden = await self._git(lambda it: guard.to_hide({*it.files(committed), *it.tracked}))
        tree = self._tree = await self._git(lambda it: it.edited(self._whole, dict.fromkeys(hidden)))
        self._explain(hidden)
        proofs: list[ev.Event] = []
        if self._settings.checks or self._settings.hidden_checks:
            proofs = [ev.Proved(proof := await self._lab.proof_of(tree, tree))]
            if not proof.stands:
                run.append(*proofs)
                raise _no_baseline("The checks must pass before any change. " + "\n".join(proof.problems))
        metric = await self._at_the_start("metric", terms.metric, in_secret=None)
        held_out = None
        if terms.held_out:
            held_out = await self._at_the_start("held-out metric", terms.held_out, in_secret=self._whole)
        try:
            profile = await self._profile(tree)
        except NoScore as fault:
            raise _no_baseline(f"The profiler `{terms.profile}` {fault}") from None
        commit = await self._git(lambda _: repository.start(head, tree, "Uncommitted work, as the optimizer found it"))
        name = branch.name_for(run.workspace.place.root, self._history.script.text, run.session.id)
        baseline = Candidate(0, Fate.BASELINE, tree=tree, metric=metric, held_out=held_out, commit=commit)
        await self._store(structs.replace(baseline, profile=profile, branch=name, whole=self._whole), *proofs)

    async def _recall(self) -> None:
        baseline = self._history.candidates[0]
        assert baseline.tree and baseline.whole
        self._tree, self._whole = baseline.tree, baseline.whole
        self._guard = await self._git(self._guard_of)
        await self._move_branch()

    def _guard_of(self, snapshots: Snapshots) -> Guard:
        task, place = self._history.script.text, self._run.workspace.place
        return Guard(Tree(snapshots, self._whole), place, self._terms, self._settings, task)

    def _explain(self, hidden: list[str]) -> None:
        guard, root = self._guard, self._run.workspace.place.root
        exposed = sorted(it for it in guard.held_names if os.path.isfile(root / it) and it not in hidden)
        for names, text in (
            (guard.meter.listing, "Protected: {}. --unprotect frees what is to be optimised."),
            (guard.meter.changeable, "Named, but free to change: {}. --protect guards what is input."),
            (hidden, "Kept from the model: {}."),
            (exposed, "The model could read {}. Only a file that git neither tracks nor ignores is kept from it."),
        ):
            if names:
                self._run.observer.notice(text.format(some(list(map(valid, names)))))

    async def _at_the_start(self, name: str, command: str, *, in_secret: str | None) -> Scores:
        readings = []
        for turn in range(self._terms.repeats):
            self._run.observer.busy(f"measuring the baseline's {name}, {turn + 1} of {self._terms.repeats}")
            try:
                readings.append(await self._lab.read(command, self._tree, in_secret=in_secret))
            except NoScore as fault:
                raise _no_baseline(f"The {name} `{command}` {fault}") from None
        value, unit, line = readings[0]
        if len(line.split()) > 1 + bool(unit):
            self._run.observer.notice(f"The {name} is read as {shown(value, unit)}, from: {line}")
        return Scores(tuple(it.converted(unit) for it in readings), unit=unit)

    async def _profile(self, tree: str) -> str:
        if not self._terms.profile:
            return ""
        self._run.observer.busy("profiling")
        return wording.trimmed(await self._lab.output(self._terms.profile, tree))

    async def _delegate(self, round: int) -> ev.Reported:
        """An agent that met an error goes on where it was."""
        run, team, key = self._run, self._run.team, f"round {round}"
        if not (asked := run.session.roster.asked_by(key)):
            if stop := team.halt or ((flag := run.session.over_budget()) and out_of(flag)):
                raise Halt(stop)
            protected = [*map(valid, self._guard.meter.listing), *self._settings.protect]
            brief = Brief(
                "implement",
                isolated=True,
                lands=False,
                start=self._history.kept[-1].tree,
                checks=tuple(it.command for it in self._settings.checks),
                phase=key,
                briefing=run.secrets.mask(wording.briefing(self._history, protected)),
            )
            return await team.report_of(team.assign(key, self._history.script.text, brief), 1)
        member, _ = asked
        if (
            not member.open
            and not member.dismissed
            and member.reports[-1].outcome in (Outcome.ERROR, Outcome.CANCELLED)
        ):
            team.assign(key, "", member.brief, member)
        return await team.report_of(member, len(member.tasks))

    async def _judge(self, report: ev.Reported) -> None:
        history, best = self._history, self._history.kept[-1]
        tree, changed = await self._git(partial(_work_of, report, best))
        self._candidate = Candidate(
            len(history.candidates),
            Fate.KEPT,
            parent=best.round,
            agent=report.agent,
            hypothesis=self._hypothesis(report.agent),
            changed=tuple(map(valid, changed[:100])),
            tree=tree,
        )
        try:
            await self._admit(report, tree, changed)
            proof = await self._try(best, tree)
        except _Dropped as dropped:
            self._learn(fate=dropped.fate, why=clip(dropped.why, 2000))
            return await self._store(self._candidate)
        try:
            self._learn(profile=await self._profile(tree))
        except NoScore as fault:
            self._learn(profile=f"It {fault}")
        self._learn(commit=await self._git(partial(self._commit, best)))
        return await self._store(self._candidate, ev.Proved(proof))

    async def _admit(self, report: ev.Reported, tree: str, changed: list[str]) -> None:
        """All that needs no measurement."""
        guard, history = self._guard, self._history
        if report.outcome not in FINISHED:
            raise self._unfinished(report)
        if not changed:
            raise _Dropped(Fate.UNCHANGED, "It changed nothing.")
        if same := [it for it in history.candidates if it.tree == tree and it.fate is not Fate.UNFINISHED]:
            raise _Dropped(Fate.REPEAT, f"Its files are those of round {same[0].round}.")
        if names := await self._git(lambda it: guard.meter.touched(Tree(it, tree), changed)):
            why = f"It changed or shadowed what measures and checks it: {some(list(map(valid, names)))}."
            raise _Dropped(Fate.PROTECTED, why)
        if names := await self._git(lambda _: self._repository.in_submodules(history.kept[-1].commit, changed)):
            raise _Dropped(Fate.PROTECTED, f"It changed files of a submodule: {some(list(map(valid, names)))}.")
        if names := await self._git(
            lambda it: guard.touched_in_secret(Tree(it, tree), changed, it.changes(self._tree, self._whole))
        ):
            why = f"It changed or shadowed the held-out metric's files: {some(list(map(valid, names)))}."
            raise _Dropped(Fate.HELD_OUT, why)

    def _unfinished(self, report: ev.Reported) -> _Dropped:
        if report.by_user:
            return _Dropped(Fate.UNFINISHED, "The user stopped it.")
        match self._run.journal.last(report.agent, ev.Proved, ev.Replied):
            case (_, ev.Proved(proof)) if proof.problems:
                return _Dropped(Fate.FAILING, without_pointers(proof.problems[0]))
        return _Dropped(Fate.UNFINISHED, report.text.partition("\n")[0])

    async def _try(self, best: Candidate, tree: str) -> Proof:
        terms, better = self._terms, self._terms.better
        assert best.metric and best.tree
        try:
            self._learn(metric=(scores := await self._compare(terms.metric, best.metric, better, hidden=False)))
        except NoScore as fault:
            raise _Dropped(Fate.NO_SCORE, f"The metric {fault}") from None
        except SetupFailed as failure:
            raise _Dropped(Fate.NO_SCORE, str(failure)) from None
        if not noise.stands_out(scores, better):
            raise _Dropped(Fate.NO_GAIN, _verdict(scores, better))
        self._learn(why=_verdict(scores, better))
        if not (proof := await self._lab.proof_of(tree, self._tree)).stands:
            raise _Dropped(Fate.FAILING, "\n".join(proof.problems))
        if terms.held_out and best.held_out:
            try:
                self._learn(held_out=(held := await self._compare(terms.held_out, best.held_out, -better, hidden=True)))
            except NoScore as fault:
                raise _Dropped(Fate.HELD_OUT, f"The held-out metric {fault}") from None
            if noise.stands_out(held, -better):
                raise _Dropped(Fate.HELD_OUT, f"On the held-out metric: {_verdict(held, better)}")
        return proof

    async def _compare(self, command: str, known: Scores, sign: int, *, hidden: bool) -> Scores:
        candidate, best = self._candidate, self._history.kept[-1]
        trees = {it.round: await self._git(partial(self._to_measure, it)) for it in (candidate, best)}

        async def sample(of: Candidate) -> float:
            self._run.observer.busy(f"measuring round {candidate.round}" + " on the held-out metric" * hidden)
            tree, whole = trees[of.round]
            return (await self._lab.read(command, tree, in_secret=whole if hidden else None)).converted(known.unit)

        async def of_the_best() -> float:
            """A failure here is not the candidate's, and must not cost its round."""
            try:
                return await sample(best)
            except (NoScore, SetupFailed) as fault:
                reason = f"`{command}` worked on the files of round {best.round} before, but now it {fault}"
                raise Halt(Stop(Outcome.ERROR, f"{reason}\nMend that, and `stride resume` goes on.")) from None

        return await noise.compare(partial(sample, candidate), of_the_best, known, self._terms.repeats, sign)

    def _to_measure(self, candidate: Candidate, snapshots: Snapshots) -> tuple[str, str]:
        """Without its new tests, which a runner would take for part of the metric; and then with the hidden files."""
        assert candidate.tree
        added = self._guard.meter.new_tests(snapshots.changes(self._tree, candidate.tree))
        tree = snapshots.edited(candidate.tree, dict.fromkeys(added))
        hidden = {path: new for path, (_, new) in snapshots.changes(self._tree, self._whole).items()}
        return tree, snapshots.edited(tree, hidden)

    def _hypothesis(self, agent: str) -> str:
        """Its first answer tells the idea. A later one may tell only how it mended a check."""
        answers = []
        for _, event in self._run.journal.read(agent, ev.Replied, ev.Claimed):
            match event:
                case ev.Replied(reply) if not reply.calls:
                    answers.append(reply.text.strip()[:1000])
                case ev.Claimed(text):
                    answers.append(text.strip()[-1000:])
        return valid(self._run.secrets.mask("\n".join(dict.fromkeys(answers[:1] + answers[-1:]))))

    def _commit(self, best: Candidate, snapshots: Snapshots) -> str:
        it = self._candidate
        assert best.tree and it.tree
        subject, _, rest = it.hypothesis.partition("\n")
        body = it.hypothesis if len(subject) > 72 else rest.strip()
        trailers = f"Metric: {it.why}\nOptimize: {self._run.session.id}, round {it.round}"
        message = "\n\n".join(filter(None, [one_line(subject, 72) or f"Round {it.round}", body, trailers]))
        return self._repository.commit(best.commit, snapshots.changes(best.tree, it.tree), message)

    def _learn(self, **facts: object) -> None:
        self._candidate = structs.replace(self._candidate, **facts)

    async def _store(self, candidate: Candidate, *also: ev.Event) -> None:
        self._run.append(*also, tried := ev.Tried(candidate))
        self._history.apply(tried)
        if candidate.commit:
            await self._move_branch()

    async def _move_branch(self) -> None:
        """It follows the journal, so one that a crash has left behind catches up."""
        name, ours = self._history.kept[0].branch, [it.commit or "" for it in self._history.kept]
        assert name
        if fault := await self._git(lambda _: self._repository.move(self._run.session.id, name, ours[-1], ours)):
            self._run.observer.notice(fault)


def _work_of(report: ev.Reported, best: Candidate, snapshots: Snapshots) -> tuple[str, list[str]]:
    """The best's files with the agent's changes, though not the new files that only its checks made."""
    assert best.tree
    changes = snapshots.changes(report.base, report.tree) if report.base and report.tree else {}
    own = set(report.changed)
    tree = snapshots.edited(best.tree, {path: new for path, (old, new) in changes.items() if old or valid(path) in own})
    return tree, sorted(snapshots.changes(best.tree, tree))


def _verdict(scores: Scores, better: int) -> str:
    lead, spread, parent = noise.lead(scores, better), noise.noise(scores), noise.score(Scores(scores.against))
    figures = f"{shown(noise.score(scores), scores.unit)} against {shown(parent, scores.unit)}"
    if abs(lead) <= spread:
        return f"{figures}: " + (f"within the noise of {rough(spread)}." if spread else "the same.")
    share = f" by {100 * abs(lead / parent):.3g}%" if parent else ""
    return (
        f"{figures}: {'better' if lead > 0 else 'worse'}{share}"
        + f", with noise of {rough(spread)}" * bool(spread)
        + "."
    )


def _no_baseline(why: str) -> Halt:
    return Halt(Stop(Outcome.FAILED, f"{why}\nNo model was called. Mend that, and run it again."))
