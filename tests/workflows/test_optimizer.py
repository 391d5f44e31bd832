import asyncio
import itertools
import os
import random
import shlex
import threading
from pathlib import Path

import pytest
from scratch import eventually, processes_with

from longstride.journal.records import Candidate, Fate, Scores
from longstride.settings import Settings
from longstride.testing import raw, say, shell
from longstride.workflows.optimizer import noise, numbers, wording
from longstride.workflows.optimizer.guard import Guard
from longstride.workflows.optimizer.history import History, Terms
from longstride.workspace.place import Place
from longstride.workspace.trees import FILE, LINK, Version

FILES = {"knobs": "dev=100 held=1000 ok=yes\n", "score.sh": '. ./knobs; echo "run 1 took $dev ms"\n'}


def sets(dev, held=1000, ok="yes"):
    return shell(f"echo dev={dev} held={held} ok={ok} > knobs")


def optimize(project, *flags, metric="sh score.sh", rounds=1, repeats=1):
    terms = ["--metric", metric, "--rounds", rounds, "--repeats", repeats]
    return project.stride("optimize", "Go faster", *terms, *flags)


def fates(result):
    return [it["fate"] for it in result["candidates"][1:]]


def test_only_what_is_better_correct_and_general_is_kept_and_the_held_out_metric_stays_unseen(project):
    project.commit(FILES)
    project.write({"unseen.sh": ". ./knobs; echo $held\n", "draft.txt": "mine\n", ".env": "KEY=1\n"})
    before = project.git("status", "--porcelain", "--branch")
    rounds = [
        [shell("ls -a; git status --short; git log --all --stat") + sets(80, 777), say("Cache it.\nIt helped.")],
        [say("I see nothing.")],
        [sets(10, 4321), say("Overfit.")],
        [sets(10, 4321), say("The same again.")],
        [shell("echo 'echo 1' > score.sh"), say("Cheat.")],
        [sets("nan"), say("Odd.")],
        [sets(5, ok="no"), say("Broken."), say("Done."), say("Done.")],
        [sets(90), say("Slower.")],
    ]
    project.model.script(*itertools.chain(*rounds))
    flags = ["--held-out", "sh unseen.sh", "--check", "grep -q ok=yes knobs", "--profile", "sed s/dev/hot/ knobs"]
    run = optimize(project, *flags, "--json", rounds=len(rounds))
    result, branch = run.result, run.result["branch"]
    assert run.lines[0] == {"type": "run", "run": result["run"]}
    assert (run.code, run.outcome, result["baseline"], result["best"]) == (0, "verified", 100, 80)
    assert fates(result) == ["kept", "unchanged", "held out", "repeat", "protected", "no score", "failing", "no gain"]
    assert [it["parent"] for it in result["candidates"]] == [None, 0, *[1] * 7] and result["checks"][0]["passed"]

    opening = project.told(-2)
    assert opening.endswith("Go faster") and "hot=80" in opening and "Overfit." in opening and "90 ms" not in opening
    assert "It did not hold up." in opening and "`grep -q ok=yes knobs` fails" in opening
    assert "draft.txt" in project.told(1) and "4,321" in result["candidates"][3]["why"]
    assert not any(word in it.text for it in project.model.requests for word in ("unseen", "4,321", "1,000"))

    assert project.git("status", "--porcelain", "--branch") == before
    assert project.git("log", "--format=%s", f"main..{branch}").splitlines()[0] == "Cache it."
    assert project.git("diff", "--name-only", "main", branch).split() == ["draft.txt", "knobs"]
    shown = project.stride("optimize", "--show").out
    assert "└─ 1 kept  80 ms, held out 777  knobs" in shown and "   ├─ 3 dropped" in shown and "100 ┤ ●──" in shown
    project.sh(result["answer"].splitlines()[-1])
    assert "dev=80" in project.read("knobs")


def test_an_outage_a_ceiling_and_a_crash_spend_no_round_and_more_rounds_can_follow(project):
    project.commit(FILES)
    project.configure("retries = 0\n")
    project.model.script(sets(200), raw({"error": "down"}, 503))
    down = optimize(project, "--maximize", "--no-check", "--json", rounds=2, repeats=2)
    assert (down.code, down.result["rounds"], down.result["best"]) == (5, 0, 100)

    project.model.script(say("Double it."), sets(300))
    spent = project.stride("workflow", "resume", "--max-steps", 3, "--arg", "metric=echo 1", "--json")
    assert (spent.code, spent.result["best"], spent.result["candidates"][1]["scores"]) == (4, 200, [200, 200])

    asked, released = threading.Event(), threading.Event()
    project.model.answer(lambda _: (asked.set(), released.wait(60), say("Lost."))[-1])
    process = project.launch("optimize", "--resume", "--max-steps", 99)
    assert asked.wait(60)
    process.kill()
    project.finish(process)
    released.set()

    project.model.script(say("Treble it."), sets(400), say("More."))
    more = project.stride("optimize", "--resume", down.result["run"], "--rounds", 2)
    assert more.code == 0 and "From 100 ms to 400 ms: +300.0%." in more.out and "unverified" in more.err
    status = project.stride("workflow", "status", "--json").json
    assert (status["agents"], [it["score"] for it in status["candidates"]]) == (3, [100, 200, 300, 400])
    assert "dev=400" in project.git("show", f"{status['branch']}:knobs")


def test_a_measurement_is_cancelled_at_once_a_pause_waits_for_it_and_nothing_better_is_no_success(project):
    marker, signs = f"hang-{os.getpid()}", project.folder / "signs"
    signs.mkdir()
    hang = f"while test -f slow -a ! -f $1/go; do sh -c 'sleep 0.2; : {marker}'; done; echo 5\n"
    project.commit({"score.sh": hang})
    project.model.script(shell("touch slow"), say("Hang."))
    terms = ["--metric", f"sh score.sh {signs}", "--held-out", "echo 7 secret", "--rounds", 2, "--repeats", 1]
    process = project.start("optimize", "Go faster", *terms, "--no-check", "--json")
    eventually(lambda: processes_with(marker))
    assert b"secret" not in Path(f"/proc/{process.pid}/cmdline").read_bytes()
    assert project.stride("workflow", "cancel").code == 0
    assert project.finish(process).code == 130 and not processes_with(marker)

    process = project.launch("optimize", "--resume", "--json")
    eventually(lambda: processes_with(marker))
    assert project.stride("workflow", "pause").code == 0
    waited = set(processes_with(marker))
    for _ in range(2):  # so that the order has been read
        eventually(lambda: set(processes_with(marker)) - waited)
        waited.update(processes_with(marker))
    (signs / "go").touch()
    paused = project.finish(process)
    assert (paused.code, fates(paused.result), len(project.model.requests)) == (3, ["no gain"], 2)

    run = project.stride("optimize", "--resume", "--json")
    assert (run.code, run.result["best"], fates(run.result)) == (1, 5, ["no gain", "unchanged"])


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--metric", "echo fast"], 1, "The metric `echo fast` printed no number. Its output ends:\nfast"),
        (["--held-out", "echo 3; exit 7"], 1, "exited with 7"),
        (["--metric", "sleep 60", "--timeout", "0.1"], 1, "did not finish in 0.1 s"),
        (["--check", "false"], 1, "The checks must pass before any change"),
        (["--metric", " "], 2, "--metric is empty"),
        (["--timeout", "soon"], 2, "not a length of time"),
        (["--resume"], 2, "A run keeps its task"),
    ],
)
def test_bad_input_is_named_before_any_model_is_called(project, flags, code, said):
    run = optimize(project, *flags, metric="echo 1")
    assert (run.code, project.model.requests, project.git("branch", "--list", "stride/*")) == (code, [], "")
    assert said in run.err


def test_the_last_number_counts():
    read = {
        "3 runs\nmean: -1.5e-3 s\ndone\n": -0.0015,
        "1,234,567.5 ops/s": 1234567.5,
        "a,b\n12,3456": 3456,
        "took 12ms.": 12,
        "score=+.5 (p95, v1.2.3)": 0.5,
        "rows 10-20": 20,
        "working...7": 7,
        "Δ \u22124 info": -4,
        "耗时12秒": 12,
        "10%\r100%\r42": 42,
        "1_000 2e": 2,
    }
    assert {text: numbers.last_in(text).value for text in read} == read
    assert [numbers.last_in(it).converted(unit) for it, unit in [("950 usec", "msec"), ("2 KiB", "B")]] == [0.95, 2048]
    for text in ("", "fast", "1 loss: NaN", "2 -inf", "1e999", "9" * 400):
        with pytest.raises(numbers.NoScore):
            numbers.last_in(text)


def test_noise_and_drift_are_not_taken_for_gains():
    async def kept(gain, sigma, drift):
        machine = (100 - drift * at + dice.gauss(0, sigma) for at in itertools.count())

        async def sample(less=0):
            return next(machine) - less

        known = Scores(tuple(itertools.islice(machine, 5)))
        return noise.stands_out(await noise.compare(lambda: sample(gain), sample, known, 5, -1), -1)

    async def counts():
        cases = [(0, 1, 0), (0, 1, 0.5), (4, 1, 0.5), (1e-9, 0, 0), (0, 0, 0)]
        return [sum([await kept(*case) for _ in range(200)]) for case in cases]

    dice = random.Random(1)
    by_luck, by_drift, real, exact, tie = asyncio.run(counts())
    assert max(by_luck, by_drift) <= 3 and real >= 195 and (exact, tie) == (200, 0)


class Files:
    def __init__(self, files):
        self.files = files
        self.paths = {path: Version(LINK if path == "linked.py" else FILE, "") for path in files}

    def read(self, path):
        return self.files[path].encode() if path in self.files else None


PROJECT = {
    "solver.py": "assert True\nimport util\n",
    "util.py": "",
    "dev.py": "import numpy, solver\n",
    "linked.py": "dev.py",
    "held.py": "import solver\n",
    "data/big.txt": "",
    "bench/run.py": "import solver\n",
    "bench/cases.json": "",
    "timed.sh": "time python solver.py\n",
    "Makefile": "speed:\n\tpython dev.py\n",
    "package.json": '{"scripts": {"speed": "node speed.js"}}',
    "tests/test_solver.py": "",
}


def guard(metric, settings=None, **terms):
    place = Place(Path("/project"), Path("/project"))
    return Guard(Files(PROJECT), place, Terms(metric, 1, **terms), settings or Settings(), "Go faster")


@pytest.mark.parametrize(
    ("metric", "protected", "free"),
    [
        ("python dev.py solver.py", "dev.py numpy.py timeit.py dev.so x.pyc sitecustomize.py python", "solver.py"),
        ("python -m dev | tail -1", "dev.py dev/__main__.py .python-version", "solver.so helper.py util.py"),
        ("python /project/linked.py", "linked.py dev.py tests/test_solver.py", "tests/test_new.py"),
        ("python bench/run.py", "bench/cases.json bench/solver.py", "dev.py solver.py"),
        ("sh timed.sh", "timed.sh", "solver.py"),
        ("make speed", "Makefile GNUmakefile dev.py", "solver.py"),
        ("npm run speed", "package.json", "solver.py"),
        ("wc -c solver.py", "", "solver.py"),
    ],
)
def test_what_measures_is_protected_and_what_is_measured_is_free(metric, protected, free):
    changed = shlex.split(f"{protected} {free}")
    now = Files(PROJECT | dict.fromkeys(changed, "{}"))
    assert guard(metric).meter.touched(now, changed) == sorted(protected.split())


def test_flags_overrule_the_guess_and_only_untracked_held_out_files_are_hidden():
    flagged = guard("python dev.py", Settings(protect=("data/",), unprotect=("dev.py",)))
    assert flagged.meter.touched(Files(PROJECT), ["dev.py", "data/big.txt"]) == ["data/big.txt"]
    held = guard("python dev.py", held_out="python held.py data && python solver.py")
    assert (held.to_hide([]), held.to_hide(["held.py"])) == (["data/big.txt", "held.py"], ["data/big.txt"])
    assert held.touched_in_secret(Files(PROJECT), ["held.py", "solver.py"], []) == ["held.py"]


def test_a_long_run_is_told_in_few_words():
    rounds = [Candidate(it, Fate.NO_GAIN, "why " * 500, 1, hypothesis=f"idea{it} " * 500) for it in range(2, 1000)]
    profile = wording.trimmed("9 5.000 5.000 hot.py:1(f)\n" + "1 0.000 0.001 cold.py:1(g)\n" * 99 + "word\n" * 9999)
    first = Candidate(1, Fate.KEPT, hypothesis="The winner.", metric=Scores((1,)), profile=profile)
    history = History(Terms("m", 1000).script("Go"), [Candidate(0, Fate.BASELINE, metric=Scores((2,))), first, *rounds])
    told = wording.briefing(history, [])
    assert len(told) < 12_500 and "cold.py" not in told
    assert all(words in told for words in ("The winner.", "idea999", "older rounds", "hot.py"))
