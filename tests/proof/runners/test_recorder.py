import json
import time

import pytest

from longstride.proof.runners import Recorder

FILES = {
    "Makefile": "PY ?= python\nall: lint unit\nunit:\n\t@$(PY) -m pytest\nlint:\n\truff\nweb:\n\t$(MAKE) -C app\n",
    "app/Makefile": "test:\n\tnpm test\n",
    "app/package.json": json.dumps({"scripts": {"test": "npm run unit", "unit": "cross-env A=1 vitest", "b": "tsc"}}),
    "maybe/Makefile": "test:\nifdef CI\n\tpytest\nendif\n",
    "ci.sh": "#!/bin/sh\n# if this fails, stop\nset -e\ncargo +stable test\nif [ -d go ]; then go test; fi\n",
}


def silent_run(project, command):
    """The report of a command that printed nothing and left nothing."""
    (folder := project.home / "run").mkdir()
    (output := project.home / "output").touch()
    seen = project.home / "mounted elsewhere"
    recorder = Recorder(
        command, root=seen, cwd=seen, files=project.root, folder=folder, cache=project.home / "cache", environ={}
    )
    return recorder.report(output, started=time.time())


@pytest.mark.parametrize(
    ("command", "runners"),
    [
        ("uv run --extra dev coverage run -m pytest || true", ["pytest"]),
        ("bash -c 'timeout 5 .venv/bin/python -W error -m unittest'", ["unittest"]),
        ("make", ["pytest"]),
        ("(cd app && yarn test) && make unit", ["pytest", "vitest"]),
        ("make web", ["vitest"]),
        ("pnpm --dir app exec jest", ["jest"]),
        ("./ci.sh", ["cargo test"]),
        ("go vet ./... && go test ./...", ["go test"]),
        *((command, []) for command in ("make lint", "make -n", "make -C maybe", "cd app && npm run b", "echo pytest")),
        *((command, []) for command in ("true || pytest", "[ -d x ] && pytest", "pytest --co", "command -v pytest")),
        *((command, []) for command in ("go test -c", "cargo test --no-run", "cd app; pnpm -r test", "((( '")),
    ],
)
def test_a_runner_that_is_certain_to_start_must_report(project, command, runners):
    project.put(FILES)
    report = silent_run(project, command)
    assert (list(report.runners), len(report.faults)) == (runners, len(runners))


def test_whatever_a_check_leaves_in_our_folders_is_harmless(project):
    (kept := project.home / "kept/file").parent.mkdir()
    kept.write_text('{"event": "start", "name": "jest"}\n')
    checked = project.check(f"""
        cd "$STRIDE_REPORT_FOLDER/events"
        mkfifo a.jsonl; ln -s {kept} b.jsonl; mkdir c.jsonl; head -c 3000000 /dev/zero >d.jsonl
        printf '{{"event": "start", "name": "pytest"}}\\n\\377[\\n{{"event": "finish"}}\\n' >e.jsonl
        ln -s {kept.parent} "$PYTHONPYCACHEPREFIX/link"
    """)
    assert checked.report.runners == ("pytest",) and "damaged" in checked.faults and kept.exists()
