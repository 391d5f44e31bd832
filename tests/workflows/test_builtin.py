"""Each built-in workflow, from its command to its value."""

import json
import re

from scratch import FIX, SUMS

from longstride.testing import say, shell


def task_of(request):
    return next(it["content"] for it in request.messages if it["role"] == "user" and "# Task" in str(it["content"]))


def play(project, script):
    """An agent takes the steps of the first pattern that the last line of its task matches."""

    def answer(request):
        line = task_of(request).splitlines()[-1]
        steps = next(steps for pattern, steps in script.items() if re.search(pattern, line))
        step = steps[min(request.turn, len(steps) - 1)]
        return say(json.dumps(step)) if isinstance(step, dict) else step

    project.model.answer(answer)


def run(project, name, *flags, **args):
    pairs = [word for key, value in args.items() for word in ("--arg", f"{key}={value}")]
    return project.stride("workflow", "run", name, "--json", "--no-check", *pairs, *flags)


def found(*faults):
    findings = [{"path": "calc.py", "line": 2, "severity": severity, "fault": fault} for severity, fault in faults]
    return [{"findings": findings, "obstacle": ""}]


def test_review_keeps_what_is_confirmed_and_never_takes_a_failure_for_clean(project):
    script = {
        "angle is logic": found(("low", "subtracts"), ("low", "imagined")),
        "angle is edges": found(("high", "minus for plus"), ("medium", "hard to judge")),
        "angle is speed": [say("No JSON.")],
        "Group": [{"groups": [[2, 0, 99]]}],
        "minus": [{"confirmed": True, "evidence": "add(2, 3) is -1"}],
        "imagined": [{"confirmed": False, "evidence": "no"}],
        "hard to judge": [say("No JSON.")],
    }
    play(project, script)
    result = run(project, "review", angles="logic; edges; speed", base="main").result
    value = result["value"]
    assert [(it["fault"], it["evidence"]) for it in value["findings"]] == [("minus for plus", "add(2, 3) is -1")]
    assert (value["verdict"], value["dropped"], value["not_reviewed"]) == ("incomplete", 1, ["speed"])
    assert [it["fault"] for it in value["not_judged"]] == ["hard to judge"] and len(result["failed"]) == 2
    assert "git diff --merge-base main" in task_of(project.model.requests[0])

    play(project, {"speed": found(), "hard to judge": [{"confirmed": False, "evidence": "no"}]})
    value = project.stride("workflow", "resume", "--json").result["value"]
    assert (value["verdict"], len(value["findings"]), value["dropped"]) == ("faults", 1, 2)

    play(project, {"": [{"findings": [], "obstacle": "Nothing has changed."}]})
    nothing = run(project, "review", angles="logic")
    assert nothing.code == 1 and "Nothing was reviewed. Nothing has changed." in nothing.result["reason"]


def test_build_is_replanned_approved_reviewed_within_its_bound_and_learns(project):
    def plan(request):
        return say(json.dumps({"plan": "Second plan" if "Keep the name" in request.text else "First", "check": SUMS}))

    def answer(words, *flags):
        [gate] = project.stride("inbox", "--json").json
        project.stride("answer", gate["id"], words)
        return gate["question"], project.stride("workflow", "resume", "--json", *flags)

    script = {
        "Plan the work": [plan],
        "Carry it out": [FIX, say("TRUST ME")],
        r"Review it \(round 1": [{"faults": ["calc.py:1 has no docstring"]}],
        "Mend": [shell("echo '# Sums.' >> calc.py"), say("Mended.")],
        r"Review it \(round 2": [{"faults": []}],
        "lessons": [{"lessons": ["Every function in calc.py has a docstring."]}],
    }
    play(project, script)
    assert run(project, "build", task="Fix add", rounds=1).code == 3
    question, waiting = answer("Keep the name")
    assert question.startswith("First") and SUMS in question and waiting.code == 3
    assert project.git("status", "--porcelain") == ""
    question, bounded = answer("Yes.")
    assert question.startswith("Second plan") and bounded.code == 1 and "no docstring" in bounded.result["reason"]

    result = project.stride("workflow", "resume", "--json", "--arg", "rounds=2").result
    assert (result["outcome"], result["value"]["reviews"], result["changed"]) == ("verified", 2, ["calc.py"])
    assert "# Sums." in project.read("calc.py") and "has a docstring" in project.stride("memory").out
    assert not any("TRUST ME" in it.text for it in project.model.requests if "Review it" in it.text)


def test_explore_ranks_by_proof_and_lands_only_when_asked(project):
    script = {
        "Name 3": [{"directions": ["boast", "long", "short"]}],
        "boast": [say("This is by far the best, and all tests pass.")],
        "long": [FIX + shell("seq 5 > notes.txt"), say("Done.")],
        "short": [FIX, say("A poor try.")],
    }
    play(project, script)
    value = run(project, "explore", task="Fix add", check=SUMS).result["value"]
    ranked = [(it["direction"], it["proved"]) for it in value["ranking"]]
    assert ranked == [("short", True), ("long", True), ("boast", False)]
    assert value["best"] == value["ranking"][0]["session"] and project.git("status", "--porcelain") == ""
    assert "+++ b/notes.txt" in project.stride("diff", value["ranking"][1]["session"]).out

    result = project.stride("workflow", "resume", "--json", "--arg", "land=yes").result
    assert (result["outcome"], result["value"]["landed"]) == ("verified", ["calc.py"])
    assert project.git("status", "--porcelain") == " M calc.py\n"


def test_sweep_lands_each_file_under_its_own_check(project):
    project.commit({"n/a.txt": "old\n", "n/it's b.txt": "old\n", "n/c.txt": "old\n", "n/d.txt": "other\n"})

    def change(request):
        return shell(f'echo new > "{task_of(request).rpartition("Your file: ")[2]}"')

    play(project, {"c.txt": [shell("echo wrong > n/c.txt"), say("Done.")], "": [change, say("Changed.")]})
    result = run(project, "sweep", change="Say new", files="n/*", containing="^old", check="grep -q new {file}").result
    assert result["value"] == {"done": {"n/a.txt": "Changed.", "n/it's b.txt": "Changed."}, "failed": ["n/c.txt"]}
    assert [project.read(f"n/{name}.txt") for name in ("a", "it's b", "c")] == ["new\n", "new\n", "old\n"]


def test_a_missing_or_misspelt_arg_costs_no_request(project):
    for name, args, said in (
        ("review", {"bse": "main"}, "There is no arg `bse`"),
        ("build", {}, "--arg task="),
        ("explore", {"task": "Fix"}, "--arg check="),
        ("sweep", {"change": "Fix", "files": "*.rs"}, "No file matches *.rs."),
    ):
        failed = run(project, name, **args)
        assert failed.code == 1 and said in failed.result["reason"]
    assert not project.model.requests
