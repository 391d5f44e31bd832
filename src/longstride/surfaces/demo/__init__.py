"""`stride demo`: a small project with a real bug, through the real loop, sandbox and checks."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from longstride.agent import sessions
from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.home import Home
from longstride.journal.store import Journal
from longstride.models.choice import NoModel, choose
from longstride.policy import config
from longstride.settings import Backend
from longstride.surfaces.demo import replay
from longstride.testing import ScriptedModel
from longstride.workspace.sandbox import backends

TASK = "Guests complain that their shares of a bill do not add up to the total. Find out why, and fix it."
REPLAY = (
    "No model is set up, so this replays a model-written transcript. The sandbox, the edits and the checks are real. "
    "Set a key such as ANTHROPIC_API_KEY, or start Ollama, to see a live model do it."
)


async def play(options: Mapping[str, Any], observer: Observer) -> Result:
    folder = Path(tempfile.mkdtemp(prefix="longstride-demo-")).resolve()
    for source in Path(__file__).parent.glob("*.py.in"):
        (folder / source.stem).write_bytes(source.read_bytes())
    with Journal(Home.find(os.environ)) as journal:
        settings, _ = config.load(journal, folder, config.ProjectSettings.read(folder), os.environ)
    settings = config.with_options(settings, options, os.environ)
    check = f"{'python3' if shutil.which('python3') else shlex.quote(os.path.realpath(sys.executable))} -m unittest"
    options = {**options, "checks": [check], "mode": "auto"}
    observer.notice(f"The demo project is in {folder}.\nTask: {TASK}")
    with ExitStack() as stack:
        try:
            await choose(settings.model, settings.base_url, os.environ)
        except NoModel:
            observer.notice(REPLAY)
            model = stack.enter_context(ScriptedModel())
            model.script(*replay.steps(check))
            options = {**options, "model": "compatible/replay", "base_url": model.base_url}
            if backends.choose(settings.sandbox, folder) is Backend.NONE:
                observer.notice("No sandbox works here, so the replay's few fixed commands run without one.")
                options["sandbox"] = "none"
        return await sessions.start(TASK, options, cwd=folder, observer=observer)
