"""From a claim to a proof: which checks to run on which files, and what their results add up to."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from longstride.journal.blobs import Blobs, digest
from longstride.journal.records import CheckRun, Proof, TestStatus, Variant, Verdict
from longstride.proof import explanations
from longstride.proof.comparison import Comparison, compare
from longstride.proof.discovery import find_checks
from longstride.proof.protection import Files
from longstride.proof.scene import Scene, Work, examine
from longstride.proof.trials import Subject, Trials, tests_of
from longstride.settings import Check, Settings
from longstride.text import some, valid
from longstride.workspace.workspace import Workspace

SLOW_SECONDS = 30
"""A quicker check is retried when it fails. A slower one is tried on its earlier failures first."""
_COVERAGE_FLOOR = re.compile(rb"(?i)coverage.*(not reached|is less than|threshold)")


@dataclass
class _Findings:
    runs: list[CheckRun] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What a person may overrule."""
    lost: set[str] = field(default_factory=set)
    blames_bystanders: bool = False
    fixed: list[str] = field(default_factory=list)
    old_failures: list[str] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    cannot_run: bool = False


class Prover:
    def __init__(
        self,
        workspace: Workspace,
        settings: Settings,
        blobs: Blobs,
        trials: Trials,
        *,
        earlier: Mapping[str, CheckRun],
        record: Callable[[CheckRun], None],
        announce: Callable[[Check, Variant], None],
        guard: bool = False,
    ) -> None:
        """`earlier` is the last run under each key, and `record` keeps it so.

        With `guard`, even declared checks must only be no worse than they were.
        """
        self._guard = guard or not settings.checks
        self._workspace, self._settings, self._blobs, self._trials = workspace, settings, blobs, trials
        self._earlier, self._record, self._announce = earlier, record, announce

    async def prove(self, work: Work, approvals: Mapping[str, str], *, claim: bool = True) -> tuple[Proof, Scene]:
        """`approvals` gives the gate that approved some contents. Short of a `claim`, only the quick checks run."""
        began = time.time()
        async with self._workspace.paused():
            if remote := self._workspace.remote:
                await remote.prepare()
                await remote.ready(None)
            scene = await self._examine(work)
            proof = await self._prove(scene, approvals, claim=claim)
            tree, rewritten = await self._rewritten(scene)
            # A retry may have passed only thanks to what the first try left behind.
            retried = any(run.flaky for run in proof.runs)
            if claim and proof.verdict is not Verdict.FAILING and (tree != scene.tree or retried):
                after = await self._examine(work.with_checks_since(began))
                # A proof dies when the tree changes. Files that a check only adds, such as its reports, are let be.
                if rewritten or after.altered != scene.altered or (retried and after.bystanders != scene.bystanders):
                    scene, proof = after, await self._prove(after, approvals, claim=claim)
                    tree, rewritten = await self._rewritten(scene)
                if rewritten:
                    note = f"these change each time that the checks run: {some(rewritten)}"
                    proof = msgspec.structs.replace(proof, uncovered=(*proof.uncovered, note))
        return msgspec.structs.replace(proof, tree=tree, began=began), scene

    async def _rewritten(self, scene: Scene) -> tuple[str, list[str]]:
        """The tree as the checks left it, and the files that they changed or removed."""
        tree = await self._workspace.snapshot()
        changes = self._workspace.snapshots.changes(scene.tree, tree)
        return tree, [valid(path) for path, (old, _) in changes.items() if old]

    async def _examine(self, work: Work) -> Scene:
        settings, workspace = self._settings, self._workspace
        place, remote = workspace.place, workspace.remote

        def checks_for(changed: Sequence[str], base: Files) -> Sequence[Check]:
            if settings.checks or settings.no_check or (workspace.unguarded and not (work.by_anyone or remote)):
                return settings.checks
            programs = remote.programs() if remote else None
            return list(map(Check, find_checks(place.root, place.cwd, changed, base, workspace.environ, programs)))

        return await workspace.with_snapshots(lambda snapshots: examine(snapshots, work, settings, checks_for, remote))

    async def _prove(self, scene: Scene, approvals: Mapping[str, str], *, claim: bool) -> Proof:
        guard = self._guard
        found = _Findings()
        quick = [check for check in scene.checks if check.quick]
        tiers = [(quick, False), ([check for check in scene.checks if not check.quick], False)]
        tiers.append((list(self._settings.hidden_checks), True))
        if not claim:
            tiers = [(quick or list(scene.checks), False)]
        passing: list[tuple[Check, CheckRun]] = []
        latest = {run.command: run for run in self._earlier.values() if run.variant is Variant.CURRENT}
        failed = {command for command, run in latest.items() if not run.passed}
        for checks, hidden in tiers:
            for check in sorted(checks, key=lambda it: it.command not in failed) if not found.failures else ():
                run = await self._run(check, scene.current, hidden=hidden)
                if await self._stands(check, run, scene, found, guard=guard and not hidden):
                    passing.append((check, run))
                elif found.failures and check.command in failed:
                    break  # it fails again, and the model need not wait for the rest to hear so
        if claim and not found.failures:
            for check, run in passing:
                await self._hold_against_the_start(check, run, scene, found, guard=guard and not run.hidden)
        return self._conclude(scene, found, approvals, claim=claim)

    async def _stands(self, check: Check, run: CheckRun, scene: Scene, found: _Findings, *, guard: bool) -> bool:
        """Whether the check is good enough on the files as they are."""
        found.runs.append(run)
        if run.passed:
            return True
        if not (guard or run.cannot_start):
            found.failures.append(explanations.failure(run, self._blobs))
            return False
        start = await self._run(check, scene.baseline, hidden=run.hidden)
        if run.cannot_start and start.cannot_start:
            found.cannot_run = not guard
            (found.uncovered if guard else found.failures).append(explanations.cannot_start(run, self._blobs))
            return False
        if regression := self._regression(start, run, scene, guard=guard):
            found.failures.append(regression)
            return False
        return True

    async def _hold_against_the_start(
        self, check: Check, run: CheckRun, scene: Scene, found: _Findings, *, guard: bool
    ) -> None:
        start = await self._run(check, scene.baseline, hidden=run.hidden)
        found.runs.append(start)
        judged, lost = run, self._compare(start, run, scene).lost
        if scene.altered or scene.touched:
            original = await self._run(check, scene.original, hidden=run.hidden)
            found.runs.append(original)
            regression = self._regression(start, original, scene, guard=guard)
            if regression and not (scene.only_tests_altered and self._only_lacks_coverage(original)):
                found.doubts.append(f"{explanations.leaning_on(scene.altered, scene.touched)}\n{regression}")
            else:
                judged = original
                lost += self._compare(start, original, scene).lost
        elif scene.bystanders:
            alone = await self._run(check, scene.original, hidden=run.hidden)
            found.runs.append(alone)
            # Where tests are named, only they count: a floor on coverage, say, may rightly need the new ones.
            carried = self._compare(run, alone, scene).broken
            if carried or (not run.tests and run.passed and not alone.passed and scene.current.ignored.leftovers):
                failure = explanations.failure(alone, self._blobs, only=carried or None)
                found.doubts.append(f"{explanations.carried_by(scene.bystanders)}\n{failure}")
                found.blames_bystanders = True
        if lost:
            found.doubts.append(explanations.lost(list(dict.fromkeys(lost)), hidden=run.hidden))
            found.lost.update(lost)
        comparison = self._compare(start, judged, scene)
        whole = [check.command] * (not start.passed and not start.cannot_start and run.passed)
        found.fixed += comparison.fixed or whole * (not guard or not (start.tests or run.tests))
        found.old_failures += comparison.still_failing or [check.command] * (not run.passed)
        if not run.tests:
            found.uncovered.append(f"`{check.command}` reports no single tests, so only its exit code counted")
        elif not start.tests:
            found.uncovered.append(f"`{check.command}` ran no tests at the start, so none can be missed")

    def _regression(self, start: CheckRun, run: CheckRun, scene: Scene, *, guard: bool) -> str | None:
        """A declared check must pass. A guard must only be no worse than it was."""
        if run.passed:
            return None
        if not guard or start.passed or set(run.faults) - set(start.faults):
            return explanations.failure(run, self._blobs)
        broken = self._compare(start, run, scene).broken
        return explanations.failure(run, self._blobs, only=broken) if broken else None

    def _only_lacks_coverage(self, run: CheckRun) -> bool:
        """The original tests cannot be expected to cover new code."""
        clean = run.tests and not run.faults and not run.counts.get(TestStatus.FAILED)
        return bool(clean and _COVERAGE_FLOOR.search(self._blobs.get(run.output)))

    def _compare(self, start: CheckRun, run: CheckRun, scene: Scene) -> Comparison:
        return compare(tests_of(start, self._blobs), tests_of(run, self._blobs), scene.protection.unprotected)

    def _conclude(self, scene: Scene, found: _Findings, approvals: Mapping[str, str], *, claim: bool) -> Proof:
        settings = self._settings
        contents = digest(f"{scene.contents}{sorted(found.lost)}".encode())
        approved_by = approvals.get(contents) if found.doubts else None
        declared = not self._guard or settings.hidden_checks
        current = [run for run in found.runs if run.variant is Variant.CURRENT]
        starts = [run for run in found.runs if run.variant is Variant.BASELINE]
        if found.failures:
            verdict = Verdict.CANNOT_RUN if found.cannot_run else Verdict.FAILING
        elif found.doubts and not approved_by:
            verdict = Verdict.ALTERED
        elif claim and (declared or (found.fixed and all(run.passed for run in current))):
            verdict = Verdict.PROVEN
        else:
            verdict = Verdict.UNPROVEN
        if current and not self._workspace.confines:
            found.uncovered.append("there was no sandbox, so nothing kept the checks from the agent's reach")
        return Proof(
            scene.tree,
            verdict,
            runs=tuple(found.runs),
            problems=tuple(found.failures or found.doubts),
            guard=self._guard,
            fixed=tuple(dict.fromkeys(found.fixed)) if verdict is not Verdict.ALTERED else (),
            old_failures=tuple(dict.fromkeys(found.old_failures)),
            passed_at_start=bool(starts) and all(run.passed for run in starts),
            altered=tuple(scene.bystanders if found.blames_bystanders else scene.altered),
            ignored=tuple(scene.touched),
            contents=contents if found.doubts else None,
            approved_by=approved_by,
            uncovered=(*found.uncovered, *(scene.uncovered if current else ())),
        )

    async def _run(self, check: Check, subject: Subject, *, hidden: bool) -> CheckRun:
        """A result is reused, but for a failure of the files as they stand. That is flaky if it then passes."""
        settings = self._settings
        ignored = subject.ignored.everything if subject.variant is Variant.CURRENT else subject.ignored.environment
        grants = (settings.allow_hosts, settings.allow_local, settings.add_dirs, settings.sandbox, settings.mode)
        cleaned = subject.variant is Variant.ORIGINAL and bool(subject.ignored.leftovers)
        cwd = str(self._workspace.place.cwd)
        key = digest(msgspec.json.encode((check, hidden, cwd, subject.tree, ignored, cleaned, grants)))
        run = self._earlier.get(key)
        if run and run.flaky and run.variant is not subject.variant:
            run = None  # it ran on what its first try had left
        if run and not run.cannot_start and (run.passed or subject.variant is not Variant.CURRENT):
            return msgspec.structs.replace(run, variant=subject.variant)
        if not (run or hidden) and subject.variant is Variant.CURRENT:  # noqa: SIM102
            if early := await self._still_failing(check, subject, digest(f"early {key}".encode())):
                return early
        while True:
            failed_before = run is not None and not run.cannot_start
            self._announce(check if not hidden else Check("a hidden check"), subject.variant)
            run = await self._trials.run(check, subject, key, hidden=hidden, only=())
            run = msgspec.structs.replace(run, flaky=run.passed and failed_before)
            self._record(run)
            worth_a_retry = run.exit_code and not run.cannot_start and run.seconds < SLOW_SECONDS
            if failed_before or not worth_a_retry or subject.variant is Variant.BASELINE:
                return run

    async def _still_failing(self, check: Check, subject: Subject, key: str) -> CheckRun | None:
        """A run of just the files that failed last time, if they fail again.

        It can only save a wait: a pass here proves nothing, and a second claim on the same files gets the whole suite.
        """
        runs = [
            run for run in self._earlier.values() if run.command == check.command and run.variant is Variant.CURRENT
        ]
        slow = any(run.seconds >= SLOW_SECONDS for run in runs)
        if key in self._earlier or not (self._settings.checks and slow and runs[-1].runners == ("pytest",)):
            return None
        files = {test.file for test in tests_of(runs[-1], self._blobs) if test.status is TestStatus.FAILED}
        if not (only := sorted(filter(None, files))):
            return None
        self._announce(Check(f"the earlier failures of {check.name or check.command}"), subject.variant)
        run = await self._trials.run(check, subject, key, hidden=False, only=only)
        if not run.counts.get(TestStatus.FAILED):
            return None
        run = msgspec.structs.replace(run, faults=("Only the test files that failed last time were run.",))
        self._record(run)
        return run
