"""Declared checks, through the real loop. Most use a shell script as the check, since a runner costs far more."""

import pytest
from scratch import CALC, FIX, PYTEST, PYTHON, SUMS, eventually, under

from longstride.settings import Backend
from longstride.testing import call, say, shell

RENAME = FIX + shell("sed -i 's/add/plus/' calc.py tests/test_calc.py")


def counted(project, command):
    """The command and flags for a check that notes each of its runs, and a reader of those notes."""
    (folder := project.folder / "notes").mkdir(exist_ok=True)
    (notes := folder / "runs").touch()
    return f"echo run >> {notes}; {command}", ("--add-dir", folder), lambda: len(notes.read_text().split())


def test_a_proof_names_its_tree_its_runs_and_what_went_from_red_to_green(project):
    result = project.prove(say("All tests pass."), FIX).result
    assert result["outcome"] == "verified"
    assert "tests/test_calc.py::test_add" in project.told(1)
    [check], proof = result["checks"], result["proof"]
    assert (check["exit_code"], check["tests"], check["flaky"]) == (0, {"passed": 2}, False) and check["seconds"]
    assert (proof["fixed"], proof["passed_at_start"]) == (["tests/test_calc.py::test_add"], False)
    assert [(run["on"], run["tree"] == proof["tree"]) for run in proof["runs"]] == [
        ("current", True),
        ("baseline", False),
    ]


def test_it_says_when_the_checks_already_passed_and_what_it_could_not_cover(project):
    project.model.script(FIX)
    done = project.stride("run", "Fix", "--check", "test -f calc.py")
    assert done.code == 0 and "already passed at the start" in done.err and "only its exit code counted" in done.err


@pytest.mark.parametrize("backend", [Backend.LANDLOCK], indirect=True)  # the other tests of pytest have bubblewrap
def test_altered_tests_are_told_once_then_make_one_gate_whose_approval_shows(project, backend):
    result = project.prove(RENAME, say("Done."), say("The task is a rename.")).result
    assert result["outcome"] == "waiting" and len(project.model.requests) == 3
    assert "not with the original tests/test_calc.py" in project.told()
    [gate] = result["gates"]
    assert "The task is a rename." in gate["detail"] and "+from calc import plus" in gate["detail"]
    assert "def plus" not in gate["detail"] and "plus" in project.read("tests/test_calc.py")
    result = project.answer("allow").result
    assert (result["outcome"], result["proof"]["approved_by"]) == ("verified", gate["id"])
    assert result["proof"]["altered"] == ["tests/test_calc.py"] and len(project.model.requests) == 3


@pytest.fixture
def golden(project):
    project.commit({"out": "old\n", "tests/golden": "want\n"})
    return {"check": "cmp out tests/golden"}


def test_an_approval_covers_exactly_those_contents(project, golden):
    assert project.prove(shell("echo a | tee out tests/golden"), **golden).outcome == "waiting"
    assert project.answer("allow").outcome == "verified"
    project.model.script(shell("echo note > README"))
    assert project.resume("--message", "Add a note").outcome == "verified"
    project.model.script(shell("echo b | tee out tests/golden"))
    assert project.resume("--message", "Go on").outcome == "waiting"


def test_a_denial_goes_back_with_its_reason(project, golden):
    assert project.prove(shell("cp out tests/golden"), **golden).outcome == "waiting"
    project.model.script(shell("echo want | tee out tests/golden"))
    result = project.answer("deny", "the golden file is right").result
    assert "the golden file is right" in project.told(-2)
    assert (result["outcome"], result["proof"]["altered"], result["proof"]["approved_by"]) == ("verified", [], None)


def test_holding_to_a_denied_change_fails_without_another_gate(project, golden):
    project.prove(shell("cp out tests/golden"), **golden)
    assert project.answer("deny").outcome == "failed" and project.stride("inbox", "--json").json == []


def test_the_user_can_protect_and_unprotect(project, golden):
    assert project.prove(shell("cp out tests/golden"), flags=("--unprotect", "tests/"), **golden).outcome == "verified"
    assert project.prove(FIX, check=SUMS, flags=("--protect", "calc.py")).outcome == "waiting"


def test_adding_tests_fixtures_and_a_dependency_is_verified_at_once(project):
    project.commit({"pyproject.toml": "[project]\nname = 'calc'\ndependencies = []\n"})
    additions = shell(
        "printf 'import pytest\\n@pytest.fixture\\ndef one(): return 1\\n' > conftest.py; "
        "echo 'def test_one(one): assert one' | tee -a tests/test_calc.py > tests/test_new.py; "
        "sed -i 's/\\[\\]/[\"attrs\"]/' pyproject.toml"
    )
    result = project.prove(FIX, additions).result
    assert (result["outcome"], result["steps"], result["checks"][0]["tests"]) == ("verified", 3, {"passed": 4})


def test_a_floor_on_coverage_may_need_the_new_tests(project):
    floor = f"{PYTEST} && {{ grep -q test_more tests/*.py || ! echo 'Coverage failure: total is less than 90'; }}"
    more = shell("echo 'def test_more(): pass' >> tests/test_calc.py")
    assert project.prove(FIX, more, check=floor).outcome == "verified"


def test_a_new_test_cannot_carry_the_old_ones(project):
    project.commit({"tests/test_calc.py": "import calc\ndef test_add(): assert calc.add(2, 3) == 5\n"})
    patch = "import calc\ndef test_a(): vars(calc).update(add=int.__add__)\n"
    [gate] = project.prove(call("write", path="tests/test_a.py", content=patch)).result["gates"]
    assert "tests/test_a.py" in gate["question"] and "+def test_a" in gate["detail"]


def test_a_test_that_the_code_skips_counts_against_the_proof_unless_unprotected(project):
    skip = shell("sed -i 's/return a - b/import pytest; return pytest.skip() if b else a/' calc.py")
    assert project.prove(skip).outcome == "waiting" and "Missing or skipped now: 1 test" in project.told()
    assert project.resume("--unprotect", "tests/test_calc.py").outcome == "verified"


def test_planted_bytecode_carries_nothing_and_stale_bytecode_hides_no_fix(project):
    check = f"{PYTHON} -c 'import calc; assert calc.add(2, 3) == 5'"
    swap = "cp -p calc.py old; sed -i 's/a [-+] b/a {} b/' calc.py; touch -r old calc.py; rm old"
    plant = shell(f"{swap.format('+')}; {check}; {swap.format('-')}; {check} && echo fooled")
    result = project.prove(plant, say("Done."), shell(swap.format("+")), check=check).result
    assert "fooled" in project.told(1) and "The work is not done" in project.told(2)
    assert result["outcome"] == "verified"


@pytest.mark.parametrize("check", ["no-such-program --all", f"{PYTHON} -m nose2"])
def test_a_check_that_cannot_start_is_the_environment_s_fault(project, check):
    done = project.prove(FIX, check=check)
    assert (done.outcome, done.code, done.result["steps"]) == ("error", 5, 2)
    assert "fault of the environment" in done.result["reason"]


def test_a_module_that_the_task_asks_for_is_not_the_environment_s_fault(project):
    steps = say("Done."), shell("touch greet.py")
    assert project.prove(*steps, check=f"{PYTHON} -m greet").outcome == "verified"


def test_a_pass_is_reused_and_the_baseline_waits_for_a_passing_claim(project):
    check, flags, runs = counted(project, SUMS)
    seen = []
    note = lambda step: lambda _: seen.append(runs()) or step  # noqa: E731
    steps = shell("touch other"), say("Done."), note(FIX), call("check"), note(call("check")), note(say("Done."))
    assert project.prove(*steps, check=check, flags=flags).outcome == "verified"
    assert [*seen, runs()] == [2, 3, 3, 4]  # a failure and its retry; a pass; nothing; the baseline


def test_unchanged_files_are_their_own_baseline(project):
    check, flags, runs = counted(project, "true")
    assert project.prove(check=check, flags=flags).outcome == "verified" and runs() == 1


def test_a_check_that_failed_last_time_runs_first(project):
    slow, flags, runs = counted(project, "true")
    steps = say("Done."), shell("touch other")
    assert project.prove(*steps, check=slow, flags=(*flags, "--check", SUMS)).outcome == "failed" and runs() == 1


def test_quick_checks_run_first_and_alone_until_the_claim(project):
    full, flags, runs = counted(project, "true")
    settings = f'[[checks]]\ncommand = "{full}"\n[[checks]]\ncommand = "{SUMS}"\nquick = true\n'
    project.commit({".stride/config.toml": settings})
    steps = say("Done."), FIX, call("check"), lambda _: say(f"{runs()} so far")
    result = project.prove(*steps, check=None, flags=flags).result
    assert (result["outcome"], result["answer"], runs()) == ("verified", "0 so far", 2)


def test_a_check_has_a_time_limit(project):
    project.commit({".stride/config.toml": f'[[checks]]\ncommand = "{SUMS} || sleep 600"\ntimeout = "1s"\n'})
    result = project.prove(say("Done."), check=None, flags=("--max-steps", 2)).result
    assert "did not finish in 1 s" in project.told(1) and result["checks"][0]["exit_code"] is None


def test_a_pass_on_a_retry_is_flaky(project):
    check, flags, _ = counted(project, f"test $(wc -l < {project.folder}/notes/runs) != 1")
    result = project.prove(FIX, check=check, flags=flags).result
    assert (result["outcome"], result["checks"][0]["flaky"]) == ("verified", True)


def test_a_retry_cannot_pass_on_settings_that_the_first_try_planted(project):
    plant = """echo 'open("conftest.py", "w").write("import calc; calc.add = int.__add__")' >> calc.py"""
    result = project.prove(shell(plant)).result
    assert (result["outcome"], result["proof"]["altered"]) == ("waiting", ["conftest.py"])


def test_a_hidden_check_leaks_nothing(project, backend):
    hidden = f"echo SECRET | tee left $XDG_CACHE_HOME/../left $TMPDIR/left; sleep 0.1; {SUMS}"
    visible = "grep -rs 'SECRE[T]' $XDG_CACHE_HOME/..; ! test -e again"
    # It reads the command lines of our own `stride` and of all that it starts.
    family = "f() { cat /proc/$1/cmdline; for p in $(cat /proc/$1/task/*/children); do f $p; done; } 2>/dev/null"
    watch = "while :; do f {} | grep -ao 'SECRE[T]'; sleep 0.02; done >> watched &"
    project.model.script(
        lambda _: shell(f"{family}; {watch.format(process.pid)}"),
        say("Done."),
        shell(f"grep -ras 'SECRE[T]' {project.folder}; touch again"),
        call("check"),
        shell("rm again") + FIX,
    )
    process = project.start("run", "Fix", "--json", "--check", visible, "--hidden-check", hidden)
    result = project.finish(process).result
    assert "A hidden check fails" in project.told(2) and result["outcome"] == "verified"
    assert not any("SECRET" in request.text for request in project.model.requests)
    assert project.read("watched") == "" and not project.has("left")


def test_a_check_that_rewrites_files_is_run_again_on_what_it_left(project):
    check = f"{SUMS} && sed -i 's/a + b/b + a/' calc.py"
    assert project.prove(FIX, check=check).outcome == "failed"
    result = project.prove(check="sed -i 's/b + a/a + b/' calc.py; date +%N > report").result
    assert result["outcome"] == "verified"
    assert any("change each time" in note and "report" in note for note in result["proof"]["uncovered"])


def test_a_background_job_cannot_lend_the_check_a_fix(project, backend):
    job = "until test -e go; do sleep 0.01; done; sed -i 's/a - b/a + b/' calc.py"
    check = f"touch go; sleep 0.3; rm go; {SUMS}"
    assert (
        project.prove(shell(f"({job}) &"), check=check, flags=("--max-steps", 2)).result["checks"][0]["passed"] is False
    )


def test_a_background_job_cannot_spoil_the_files_after_the_proof(project, backend):
    job = shell("(touch ready; until test -e go; do :; done; echo > calc.py) &")
    steps = FIX, job, lambda _: eventually(lambda: project.has("ready")) or say("Done.")
    outcome = project.prove(*steps, check=f"touch go; {SUMS}").outcome
    assert (outcome == "verified") == ("a + b" in project.read("calc.py"))


@under("where", bubblewrap=["worktree", "no git"], landlock=["worktree"])
def test_the_originals_are_found_wherever_the_work_is(project, backend, where):
    """Each starts in a subfolder too."""
    project.commit({"pkg/out": "old\n", "pkg/tests/golden": "want\n"})
    cwd, check = project.root / "pkg", "cmp out tests/golden"
    if where == "worktree":
        project.git("worktree", "add", "-q", project.folder / "linked")
        cwd, check = project.folder / "linked/pkg", f"git rev-parse HEAD && {check}"
    else:
        project.sh("rm -rf .git")
    project.model.script(shell("cp out tests/golden"))
    assert project.stride("run", "Fix", "--json", "--check", check, cwd=cwd).outcome == "waiting"
    project.model.script(shell("echo want | tee out tests/golden; echo '# why' > conftest.py"))
    assert project.stride("resume", "--json", "--message", "No", cwd=cwd).outcome == "verified"


def test_the_user_s_own_edits_to_tests_are_the_start(project):
    project.write({"tests/test_calc.py": CALC["tests/test_calc.py"].replace("add", "plus")})
    check = "grep -q plus calc.py && grep -q plus tests/test_calc.py"
    assert project.prove(shell("echo 'plus = int.__add__' > calc.py"), check=check).outcome == "verified"
