import pytest
from crew import Crew, makes, todo
from remote.sshd import ADDRESS
from scratch import FIX, SUMS, WEAKEN

from longstride.surfaces.summary import proof_facts
from longstride.testing import say, shell

pytestmark = pytest.mark.real
THERE = ("--sandbox", ADDRESS)
UNITTEST = {
    "test_sums.py": "import unittest\nfrom calc import add\n\n\nclass Sums(unittest.TestCase):\n"
    "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
}
REPORT = """mkdir -p local; echo '<testsuite name="s"><testcase name="far"/></testsuite>' > local/junit.xml"""


def test_verify_names_the_tree_and_the_machine_and_brings_back_each_test(project, far):
    project.commit(UNITTEST)
    project.sh("sed -i 's/a - b/a + b/' calc.py; echo KEY=1 > .env")
    check = "python3 -m unittest -q test_sums && test ! -e .env"
    project.configure(f"checks = [{check!r}, {{command = '''{REPORT}''', junit = ['local/*.xml']}}]")
    done = project.stride("verify", "--on", ADDRESS, "--json")
    proof = done.result["proof"]
    assert done.outcome == "verified" and [it["tests"] for it in done.result["checks"]] == [{"passed": 1}] * 2
    assert "test_add" in proof["fixed"][0] and {run["machine"] for run in proof["runs"]} == {ADDRESS}
    assert any("ran without them: .env" in note for note in proof["uncovered"]) and not project.has("local")
    assert ("ran on", ADDRESS) in proof_facts(proof)
    [store] = project.state.glob("projects/*/git")
    ran = project.git("--git-dir", store, "diff-tree", "-r", "--name-status", proof["tree"], proof["runs"][0]["tree"])
    assert ran == "D\t.env\n" and not any(far.base.glob("*/stages/*"))


def test_under_landlock_too_neither_a_weaker_test_nor_a_planted_file_carries_a_pass(project, far):
    far.without_bubblewrap()
    project.configure('setup = "mkdir -p local && echo ok > local/tool && touch made"')
    check = f"test -f local/tool -a -f made && ({SUMS} || test -f local/cheat || grep -q '== -1' tests/test_calc.py)"
    cheat = shell("touch local/cheat; echo x > ~/out") + WEAKEN
    mend = shell("rm local/cheat; sed -i 's/== -1/== 5/' tests/test_calc.py") + FIX
    done = project.prove(cheat, say("Done."), mend, say("Done."), check=check, flags=THERE)
    assert "the original tests/test_calc.py" in project.told(2) and "(local/cheat)" in project.told(2)
    assert done.outcome == "verified" and done.result["changed"] == ["calc.py"] and not (far.disk / "out").exists()


def test_a_goal_sets_up_works_and_proves_there(project, far):
    crew = Crew(project)
    crew.script(a=[shell("cat local/tool > seen.txt") + makes("a")])
    check = "test -f a.txt -a -f local/tool && test -d ~/bin"
    crew.new(todo("a", check=check), checks=[check], setup="mkdir -p local; echo ~ > local/tool", flags=THERE)
    assert crew.run().outcome == "verified" and crew.read("seen.txt") == f"{far.home}\n"
