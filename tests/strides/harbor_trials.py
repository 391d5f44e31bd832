"""Runs in Harbor's Python. Its real base classes drive the adapter, and a folder stands in for the container."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

from harbor.agents.factory import AgentFactory
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig, MCPServerConfig
from harbor.models.trial.paths import TrialPaths
from harbor.utils.trajectory_utils import load_model_usage_from_trajectory
from harbor.utils.trajectory_validator import TrajectoryValidator


class Folder(BaseEnvironment):
    """Harbor's own paths lead into `BOX`. Commands get `BOX/environ.json`, and none of the host's variables."""

    @property
    def box(self):
        return Path(os.environ["BOX"])

    def inside(self, text):
        for top in ("/installed-agent", "/logs/", "/tests"):
            text = str(text).replace(top, f"{self.box}{top}")
        return text

    @staticmethod
    def type():
        return "folder"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        for name in ("agent", "verifier", "artifacts"):
            (self.box / "logs" / name).mkdir(parents=True, exist_ok=True)

    async def stop(self, delete):
        pass

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self.inside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self.inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self.inside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self.inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        assert "apt-get" not in command and "curl" not in command, "the tests' machine has git, ripgrep and uv"
        given = {name: self.inside(value) for name, value in (self._merge_env(env) or {}).items()}
        process = await asyncio.create_subprocess_exec(
            *("bash", "-c", self.inside(command)),
            cwd=self.inside(cwd or self.task_env_config.workdir),
            env=json.loads((self.box / "environ.json").read_text()) | given,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, err = await process.communicate()
        return ExecResult(stdout=out.decode(), stderr=err.decode(), return_code=process.returncode)


async def trial(name, workdir, options, until=None):
    """With `until`, the time is up once that file is there."""
    logs, context, error = Path(os.environ["BOX"], name), AgentContext(), None
    environment = Folder(logs, name, name, TrialPaths(trial_dir=logs), EnvironmentConfig(workdir=workdir))
    shutil.rmtree(environment.box / "logs", ignore_errors=True)
    options["mcp_servers"] = [MCPServerConfig(**it) for it in options.get("mcp_servers", ())]
    path = "longstride.strides.exports.harbor:Longstride"
    agent = AgentFactory.create_agent_from_import_path(path, logs, "anthropic/m", skip_model_parsing=True, **options)
    await environment.start(False)
    await agent.setup(environment)
    running = asyncio.create_task(agent.run(f"Do the {name} task: it's `$HOME`.", environment, context))
    while until and not (os.path.exists(until) or running.done()):
        await asyncio.sleep(0.02)
    if until:
        running.cancel()
    try:
        await running
    except (RuntimeError, asyncio.CancelledError) as raised:
        error = f"{type(raised).__name__}: {raised}"
    await environment.download_dir("/logs/agent", logs)
    agent.populate_context_post_run(context)
    context.model_usage = load_model_usage_from_trajectory(logs / "trajectory.json")
    pid = int(Path(environment.inside("/installed-agent/longstride/pid")).read_text())
    valid = TrajectoryValidator().validate(logs / "trajectory.json")
    return context.model_dump() | {"error": error, "valid": valid, "version": agent.version(), "pid": pid}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(asyncio.run(trial(**json.loads(line)))), flush=True)
