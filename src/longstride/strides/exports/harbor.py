"""Longstride as one of Harbor's installed agents: `--agent longstride.strides.exports.harbor:Longstride`."""

import json
import shlex
import shutil
import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from pydantic import Field

from longstride.models.providers import PROVIDERS

FOLDER = "/installed-agent/longstride"
STRIDE = f"{FOLDER}/venv/bin/stride"
_GET_UV = f"curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL={FOLDER}/uv sh"
_OF_A_CHECKOUT = ("pyproject.toml", "README.md", "LICENSE")
# After its result `stride` stays for as long as the agent's own servers should, so the wait is for either.
_RUN = """: >{logs}/stride.jsonl
{command} <{folder}/task >{logs}/stride.jsonl 2>{logs}/stride.err &
echo $! >{folder}/pid
while kill -0 $! 2>/dev/null; do
    tail -n 1 {logs}/stride.jsonl | grep >/dev/null '^{{"type": "result".*}}$' && exit
    sleep 0.2
done
cat {logs}/stride.err >&2; wait $!
"""
_STOP = f"""pid=$(cat {FOLDER}/pid) && kill "$pid" || exit 0
for _ in $(seq 100); do kill -0 "$pid" 2>/dev/null || exit 0; sleep 0.1; done; kill -9 "$pid"
"""


class Options(InstalledAgentOptions):
    source: str | None = Field(None, description="A wheel, a checkout or a git URL. Default: where this copy is from.")
    flags: str = Field("", description="More flags of `stride run`, such as --max-cost 2.")
    find_checks: bool = Field(False, description="Look for the project's own test command, and prove the work by it.")
    gates: Literal["allow", "deny"] = Field("allow", description="The answer to every approval.")


class Longstride(BaseInstalledAgent):
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True, skills=True, mcp_servers=True)
    options_model = Options
    options: Options

    @staticmethod
    def name() -> str:
        return "longstride"

    def get_version_command(self) -> str:
        return f"{STRIDE} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        """Into an environment of its own, with its own Python if need be, so the task's stays as it was."""
        await self.ensure_system_dependencies(environment, ("bash", "git", "ripgrep"))
        await self.exec_as_root(environment, f"mkdir -p {FOLDER}")
        requirement = await self._upload(environment, self.options.source or _own_source())
        await self._hand_over(environment)
        if (await environment.exec("command -v uv")).return_code:
            await self.ensure_system_dependencies(environment, ("curl", "ca_certificates", "tar"))
            await self.exec_as_agent(environment, _GET_UV)
        await self.exec_as_agent(
            environment,
            f'export PATH="$PATH:{FOLDER}/uv" UV_PYTHON_INSTALL_DIR={FOLDER}/python && '
            "uv venv --quiet --python '>=3.11' venv && "
            f"uv pip install --quiet --python venv {shlex.quote(requirement)}",
            cwd=FOLDER,
        )
        self._version = None  # the source decides, so Harbor is to ask

    async def configure(self, environment: BaseEnvironment) -> None:
        await self.exec_as_root(environment, f"mkdir -p {FOLDER}/state")
        await self._hand_over(environment)
        if self.skills_dir:
            await self.exec_as_agent(environment, f"ln -sfn {shlex.quote(self.skills_dir)} {FOLDER}/state/skills")
        lines = []
        for server in self.mcp_servers:
            stdio = server.transport == "stdio"
            fields = {"command": server.command, "args": server.args} if stdio else {"url": server.url}
            lines.append(f"[mcp_servers.{_toml(server.name)}]")
            lines += [
                f"{key} = {_toml(it)}" for key, it in (fields | {"type": server.transport, "allow": ["*"]}).items()
            ]
        await self._write(environment, "state/config.toml", "\n".join(lines))

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        logs = shlex.quote(str(self.environment_logs_dir))
        command, env = shlex.join([STRIDE, "harbor-trial", *self._flags()]), self._environ()
        await self._write(environment, "task", self.render_instruction(instruction))
        try:
            done = await environment.exec(_RUN.format(command=command, logs=logs, folder=FOLDER), env=env)
        except BaseException:  # Harbor's time limit stops only the waiting, and the verifier comes next
            await environment.exec(_STOP)
            raise
        finally:
            read = await environment.exec(f"cd {logs} && head -n 1 stride.jsonl && tail -n 1 stride.jsonl")
            ends = _lines(read.stdout or "")
            if session := ends.get("session", {}).get("session"):
                trajectory = self.environment_logs_dir / "trajectory.json"
                export = await environment.exec(
                    shlex.join([STRIDE, "export", "atif", session, "--output", str(trajectory)]), env=env
                )
                if export.return_code:
                    self.logger.warning("No trajectory: %s", export.stderr or export.stdout)
        # Work that failed or ran out of budget is for the verifier to judge. Only a fault is Harbor's to retry.
        result = ends.get("result", {})
        if result.get("outcome") in (None, "error", "cancelled"):
            code = result.get("exit_code", done.return_code)
            told = ExecResult(stdout=result.get("reason") or done.stdout, stderr=done.stderr, return_code=code)
            raise self._classify_exec_error(command, told)

    def populate_context_post_run(self, context: AgentContext) -> None:
        with suppress(FileNotFoundError):
            trajectory = json.loads((self.logs_dir / "trajectory.json").read_bytes())
            totals = trajectory["final_metrics"]
            context.n_input_tokens = totals.get("total_prompt_tokens")
            context.n_cache_tokens = totals.get("total_cached_tokens")
            context.n_output_tokens = totals.get("total_completion_tokens")
            context.cost_usd = totals.get("total_cost_usd")
            context.metadata = {"session": trajectory["session_id"], "outcome": trajectory["extra"].get("outcome")}

    def _flags(self) -> list[str]:
        options, flags = self.options, shlex.split(self.options.flags)
        if not self.model_name:
            raise ValueError("Longstride needs a model. Pass --model PROVIDER/NAME.")
        if not (options.find_checks or any(flag.partition("=")[0] == "--check" for flag in flags)):
            flags.append("--no-check")
        effort = ["--effort", options.reasoning_effort] if options.reasoning_effort else []
        return ["--model", self.model_name, "--gates", options.gates, *effort, *flags]

    def _environ(self) -> dict[str, str]:
        """Of the host's keys, only that of the model's provider enters the container."""
        provider = PROVIDERS.get((self.model_name or "").partition("/")[0].lower())
        names = ["STRIDE_BASE_URL", *((*provider.key_variables, provider.url_variable) if provider else ())]
        passed = {name: value for name in names if name and (value := self._get_env(name))}
        return passed | {"STRIDE_HOME": f"{FOLDER}/state"}

    async def _upload(self, environment: BaseEnvironment, source: str) -> str:
        """Gives what to install there."""
        if "://" in source:
            return source if source.startswith("git+") or source.endswith(".whl") else f"git+{source}"
        path = Path(source).expanduser()
        if path.is_file():
            await environment.upload_file(path, f"{FOLDER}/{path.name}")
            return f"{FOLDER}/{path.name}"
        if not (path / "src/longstride").is_dir():
            raise ValueError(f"{source} is no wheel, checkout or git URL of Longstride. Pass one as --ak source=…")
        with tempfile.TemporaryDirectory() as folder:  # a checkout may also hold environments and keys
            shutil.copytree(path / "src", Path(folder, "src"), ignore=shutil.ignore_patterns("__pycache__"))
            for name in _OF_A_CHECKOUT:
                shutil.copy(path / name, folder)
            await self.exec_as_root(environment, f"mkdir -p {FOLDER}/source")
            await environment.upload_dir(folder, f"{FOLDER}/source")
        return f"{FOLDER}/source"

    async def _hand_over(self, environment: BaseEnvironment) -> None:
        user = (await self.exec_as_agent(environment, "id -u")).stdout.split()[-1]
        if user != "0":
            await self.exec_as_root(environment, f"chown -R {shlex.quote(user)} {FOLDER}")

    async def _write(self, environment: BaseEnvironment, name: str, text: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "text")).write_text(text, encoding="utf-8")
            file.chmod(0o644)
            await environment.upload_file(file, f"{FOLDER}/{name}")


def _own_source() -> str:
    """Never the bare name, which on a package index would be a stranger's."""
    with suppress(PackageNotFoundError):
        if origin := json.loads(distribution("longstride").read_text("direct_url.json") or "{}"):
            url: str = origin["url"]
            if url.startswith("file:"):
                return unquote(urlsplit(url).path)
            return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
    raise ValueError("It is not known where Longstride came from. Pass --ak source=WHEEL, a checkout or a git URL.")


def _lines(text: str) -> dict[str, dict[str, Any]]:
    """By type. A killed run may leave half a line."""
    found = {}
    for line in text.splitlines():
        with suppress(ValueError, KeyError, TypeError):
            fields = json.loads(line)
            found[fields["type"]] = fields
    return found


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
