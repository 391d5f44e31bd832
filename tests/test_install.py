"""The package works outside the checkout, as a wheel that is built from what git holds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scratch import PYTHON

CHECKOUT = Path(__file__).parent.parent


def python(*module):
    subprocess.run([sys.executable, "-m", *module], check=True)


def files_in(folder):
    return {it.relative_to(folder) for it in folder.rglob("*") if it.is_file() and "__pycache__" not in it.parts}


@pytest.mark.real
def test_a_wheel_built_from_a_git_url_runs_the_demo_and_names_the_extras_that_it_lacks(project):
    source, venv = project.folder / "source", project.folder / "venv"
    shutil.copytree(CHECKOUT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    project.sh("git init -q && git add -A && git commit -qm Source", cwd=source)
    python("venv", "--without-pip", venv)
    python("uv", "pip", "install", "-q", "--python", venv / "bin/python", f"git+{source.as_uri()}")
    apart = {"UV_TOOL_DIR": project.folder / "tools", "UV_TOOL_BIN_DIR": project.folder / "bin"}
    environ = os.environ | apart | {"UV_PYTHON": sys.executable}
    subprocess.run(f"{PYTHON} -m uv tool install .", shell=True, cwd=source, env=environ, check=True)
    shutil.rmtree(source)
    assert project.sh(f"{project.folder}/bin/stride --version") == project.sh(f"{venv}/bin/stride --version")
    [installed] = venv.glob("lib/*/site-packages/longstride")
    assert files_in(installed) == files_in(CHECKOUT / "src/longstride")
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    assert '"outcome": "verified"' in project.sh(
        f"TMPDIR={project.home} {venv}/bin/stride demo --json", cwd=project.home
    )
    ours = project.model.origin.removeprefix("http://")
    for extra, variable, command in [
        ("cluster", "", f"worker --temporal {ours}"),
        ("postgres", f"STRIDE_JOURNAL=postgresql://{ours}/stride", "sessions"),
        ("s3", f"STRIDE_BLOBS=file://{project.home}/blobs", "doctor"),
        ("otel", f"OTEL_EXPORTER_OTLP_ENDPOINT=http://{ours}", "export otel"),
    ]:
        said = project.sh(f"! {variable} {venv}/bin/stride {command} 2>&1")
        assert f"`pip install '.[{extra}]'`" in " ".join(said.split()), said
