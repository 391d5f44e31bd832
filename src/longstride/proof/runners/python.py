"""pytest and unittest. A `sitecustomize` on the PYTHONPATH waits for either to be imported, and then attaches.

Nothing names our plug-in to pytest, so a recipe that drops our PYTHONPATH loses the report's detail but never breaks.
"""

import json
import os
import re
import shlex

from longstride.proof.runners.calls import Call, resolve
from longstride.proof.runners.run import Run
from longstride.workspace import caches

_MODULES = ("sitecustomize.py", "_stride_report.py", "_stride_pytest.py", "_stride_unittest.py")
_LAUNCHER = re.compile(r"(?:python|pypy)[\d.]*|py\.?test|coverage|uvx?|poetry|pipenv|pdm|hatch|tox|nox")
_SHIELD = re.compile(r"\b(?:sudo|python2|env\s+-)|\s-[a-zA-Z]*[EIS]")
_RUNS_NO_TEST = {
    *("-h", "--help", "-V", "--version", "--co", "--collect-only", "--collectonly", "--markers", "--cache-show"),
    *("--fixtures", "--funcargs", "--fixtures-per-test", "--setup-only", "--setup-plan"),
}
_MAIN = re.compile(r"""^(?:if __name__ == ["']__main__["']:\s+)?(?:sys\.exit\()?(unittest|pytest)\.main\(""", re.M)


def runner(call: Call, run: Run) -> str | None:
    if _RUNS_NO_TEST.intersection(call.words):
        return None
    if call.program in ("pytest", "py.test", "pytest-3"):
        return "pytest"
    if call.program == "unittest":
        return "unittest"
    if call.script and call.script.endswith(".py") and (path := resolve(call.cwd, call.script)):
        return found[1] if (found := _MAIN.search(run.text(path))) else None
    return None


def surely_reached(call: Call, run: Run) -> bool:
    """A test script imports the code under test before its runner starts, so that code could print totals and leave."""
    shielded = run.replaces("PYTHONPATH") or any(map(_SHIELD.search, run.trace.texts))
    return (call.script or "").endswith(".py") and not shielded


def prepare(run: Run) -> None:
    for name in _MODULES:
        folder = run.install(name, "python").parent
    run.here(folder / "run.json").write_text(json.dumps({"root": str(run.root), "only": list(run.only)}))
    run.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), run.environ.get("PYTHONPATH")]))
    run.environ["PYTHONPYCACHEPREFIX"] = str(run.cache / caches.BYTECODE)
    # A prefix hides the libraries' own bytecode, so without leave to write there every run would compile them anew.
    run.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if run.replaces("PYTHONPATH"):
        named = {word for text in run.trace.texts for word in re.findall(r"[\w.]+", text) if _LAUNCHER.fullmatch(word)}
        restore = f"export PYTHONPATH={shlex.quote(str(folder))}${{PYTHONPATH:+:$PYTHONPATH}}"
        run.shim(sorted(named), f'[ -n "$STRIDE_REPORT_OWNER" ] || {restore}\nexec "$real" "$@"')
        # An interpreter named by its path passes the shims. Then pytest lists the results; our plug-in undoes this.
        run.environ["PYTEST_ADDOPTS"] = f"-rfEpxX {run.environ.get('PYTEST_ADDOPTS', '')}"
