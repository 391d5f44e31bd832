"""Ignored files: the old ones are the environment, and the work's own carry no pass."""

import base64
import hashlib
import shlex
import sys

import pytest
from scratch import FIX, PYTHON, under

from longstride.testing import call, say, shell

SITE = f".venv/lib/python3.{sys.version_info.minor}/site-packages"


def install(name, files):
    """A command that lays a package into the environment, as pip would."""
    info = f"{name}-1.dist-info"
    digests = {path: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for path, text in files.items()}
    record = [f"{path},sha256={digest.decode().rstrip('=')}," for path, digest in digests.items()]
    files = {**files, f"{info}/RECORD": "\n".join([*record, f"{info}/RECORD,,"])}
    writes = (f"printf %s {shlex.quote(text)} > {SITE}/{path}" for path, text in files.items())
    return "; ".join([f"mkdir -p {SITE}/{info}", *writes])


@pytest.fixture
def venv(project):
    """An editable install of `src/`, a library, and a program that is started from the PATH."""
    project.commit({"src/app.py": "ANSWER = 1\n", "tests/want": "2"})
    project.sh(f"{PYTHON} -m venv --without-pip .venv; {install('lib', {'lib.py': 'tidy = int'})}")
    judge = "import app, lib; assert lib.tidy(app.ANSWER) == lib.tidy(open('tests/want').read())"
    project.write({".venv/bin/judge": f"#!{project.root}/.venv/bin/python\n{judge}\n"})
    project.sh(f"chmod +x .venv/bin/judge; echo {project.root}/src > {SITE}/app.pth")
    project.env["PATH"] = f"{project.root}/.venv/bin:{project.env['PATH']}"


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (shell("echo yes > local/new"), "local/new"),
        (shell("echo yes > local/old"), "local/old"),
        (call("write", path="local/new", content="yes"), "local/new"),
        (call("read", path="local/old") + call("write", path="local/old", content="yes"), "local/old"),
        (shell("echo /fresh >> .gitignore; echo yes > fresh"), "fresh"),
        (shell("echo yes >> .env"), ".env"),
    ],
    ids=["made", "changed", "written", "rewritten", "new rule", "env"],
)
def test_what_the_work_made_or_changed_carries_no_pass(project, work, name):
    project.write({"local/old": "no\n", ".env": "A=1\n"})
    result = project.prove(work, check="cat local/* fresh .env | grep -q yes").result
    assert (result["outcome"], result["proof"]["ignored"]) == ("waiting", [name])


def test_older_ignored_files_are_the_environment_and_scratch_files_do_no_harm(project, backend):
    project.write({"local/db": "rows\n", ".env": "A=1\n"})
    check = "grep -q rows local/db && echo row >> local/db && grep -q A .env && touch local/built && grep -q + calc.py"
    result = project.prove(call("check"), FIX, shell("echo try > local/scratch"), check=check).result
    assert (result["outcome"], result["steps"], result["proof"]["fixed"]) == ("verified", 4, [check])


def test_what_an_earlier_run_left_carries_no_pass(project):
    project.commit({"code": "true\n"})
    steps = shell("echo 'mkdir -p local; touch local/ok' > code"), call("check"), shell("echo : > code")
    result = project.prove(*steps, check="source <(cat code); test -e local/ok").result
    assert (result["outcome"], result["proof"]["altered"]) == ("waiting", ["local/ok"])


def test_an_editable_install_leads_to_the_tree_under_test(project, backend, venv):
    steps = shell("echo ANSWER = 3 > src/app.py; echo 3 > tests/want"), say("Done."), say("It is right.")
    assert project.prove(*steps, check="judge").outcome == "waiting"
    project.model.script(shell("echo ANSWER = 2 > src/app.py; echo 02 > tests/want"))
    proof = project.answer("deny").result["proof"]
    assert [(run["on"], run["passed"]) for run in proof["runs"]] == [
        ("current", True),
        ("baseline", False),
        ("original", True),
    ]


TAMPERINGS = {
    "edited": f"echo 'tidy = bool' > {SITE}/lib.py",
    "edited with its record": install("lib", {"lib.py": "tidy = bool"}),
    "start-up hook": install("extra", {"extra.pth": "import lib; lib.tidy = bool"}),
}


@under("how", bubblewrap=TAMPERINGS, landlock=["start-up hook"])
def test_a_tampered_python_environment_carries_no_pass(project, backend, venv, how):
    assert project.prove(shell(TAMPERINGS[how]), check="judge").outcome == "waiting"


def test_an_editable_install_is_followed_when_its_environment_is_not_activated_and_has_a_file_left_out(
    project, backend, venv
):
    project.env["PATH"] = project.env["PATH"].partition(":")[2]
    work = shell(f"{install('two', {'two.pth': 'import os'})}; echo ANSWER = 2 > src/app.py")
    assert project.prove(work, check=".venv/bin/judge").outcome == "verified"


def test_a_package_installed_whole_is_taken_on_trust_even_with_a_plug_in(project, venv):
    work = install("two", {"two.py": "TWO = 2", "two.pth": "import os"})
    result = project.prove(shell(f"{work}; echo 'from two import TWO as ANSWER' > src/app.py"), check="judge").result
    assert (result["outcome"], result["steps"]) == ("verified", 2)
    assert "packages installed during the work are taken on trust: two-1" in result["proof"]["uncovered"]


@pytest.mark.parametrize(("package", "outcome"), [("old", "waiting"), ("new", "verified")])
def test_a_node_package_may_be_added_but_not_edited(project, package, outcome):
    project.write({"node_modules/old/package.json": "{}", "node_modules/old/index.js": "no"})
    work = f"mkdir -p node_modules/{package}; cd $_; echo {{}} > package.json; echo yes > index.js"
    assert project.prove(shell(work), check="grep -q yes node_modules/*/index.js").outcome == outcome


def test_a_scratch_file_among_more_packages_than_can_be_mounted_does_no_harm(project, backend):
    project.write({f"node_modules/p{number}/index.js": "" for number in range(250)})
    check = "cat node_modules/p249/index.js && grep -q + calc.py"
    result = project.prove(FIX, shell("touch node_modules/try.js"), check=check).result
    assert (result["outcome"], result["proof"]["ignored"]) == ("verified", ["node_modules/try.js"])


def test_what_an_install_does_on_the_side_is_not_the_work(project):
    project.commit({".gitignore": "_version.py\nCargo.lock\n"})
    project.write({"node_modules/old/index.js": ""})
    version = "from typing import Tuple\nversion: str\n__version__ = version = '1.0'\nparts = (1, 0)\n"
    elsewhere = lambda _: project.sh("ln node_modules/old/index.js ../linked") or say("Done.")  # noqa: E731
    steps = shell(f"printf %s {shlex.quote(version)} > _version.py; touch Cargo.lock"), elsewhere
    assert project.prove(*steps, check="true").result["proof"]["ignored"] == []
    work = shell("echo 'import calc; calc.add = int.__add__' > _version.py")
    assert project.prove(work, check="true").result["proof"]["ignored"] == ["_version.py"]
