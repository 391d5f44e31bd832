import itertools
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import warm

from longstride.proof.runners import Recorder, Report


@dataclass
class Checked:
    code: int
    output: str
    report: Report

    @property
    def statuses(self):
        return {test.id: test.status.value for test in self.report.tests}

    @property
    def faults(self):
        return " ".join(self.report.faults)

    @property
    def passed(self):
        return self.code == 0 and not self.faults and "failed" not in self.statuses.values()


class Project:
    """A folder of files whose checks run as the prover runs them, but for the sandbox."""

    def __init__(self, home):
        self.home = home
        self.root = home / "project"
        self.root.mkdir()
        self.runs = itertools.count()
        self.environ = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        self.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        self.overrides = {}

    def needs(self, program):
        return Path(shutil.which(program) or pytest.skip(f"{program} is not installed"))

    def put(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
            if text.startswith("#!"):
                (self.root / name).chmod(0o755)

    def check(self, command, **options):
        folder, output = self.home / f"run {next(self.runs)}", self.home / "output"
        folder.mkdir()
        # Compiling the standard library and pytest once serves every test.
        cache = self.home.parent / "cache"
        warm.lend_bytecode(cache / "bytecode")
        recorder = Recorder(
            command, root=self.root, cwd=self.root, folder=folder, cache=cache, environ=self.environ, **options
        )
        started = time.time()
        with output.open("wb") as file:
            done = subprocess.run(
                ["bash", "-c", command],
                cwd=self.root,
                env=recorder.environ | self.overrides,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                timeout=240,
            )
        checked = Checked(done.returncode, output.read_text(errors="replace"), recorder.report(output, started=started))
        print(checked.output, checked.report)
        return checked


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
