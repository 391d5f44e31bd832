"""How each agent is installed, started with no terminal, and pointed at a model on loopback.

python benchmarks/peers.py FOLDER installs the others there. It needs npm, and they need Node.js 22 and `rg` on PATH.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path


@dataclass(frozen=True)
class Agent:
    """In any text, `<url>` stands for the model's address."""

    name: str
    program: str
    """A pattern, below the folder of peers."""
    start: tuple[str, ...]
    tool: str
    arguments: Callable[[str], dict] = lambda command: {"command": command}
    environ: dict[str, str] = field(default_factory=dict)
    home: dict[str, str] = field(default_factory=dict)
    last_command: str | None = None
    """For an agent that does not stop at a reply with no call."""


STRIDE = Agent(
    "Longstride",
    str(Path(sys.executable).with_name("stride")),
    ("run",),
    "shell",
    environ={"STRIDE_MODEL": "compatible/instant", "STRIDE_BASE_URL": "<url>"},
)
_PI_MODELS = {"baseUrl": "<url>", "api": "openai-completions", "apiKey": "none", "models": [{"id": "instant"}]}
_CODEX = Agent(
    "Codex",
    "codex/node_modules/.bin/codex",
    ("exec", "--sandbox", "workspace-write"),
    "exec_command",
    lambda command: {"cmd": command},
    home={
        ".codex/config.toml": """
            model = "instant"
            model_provider = "local"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            model_providers.local = { name = "local", base_url = "<url>", wire_api = "responses" }
        """
    },
)
_OPENCODE_MODELS = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": "<url>", "apiKey": "none"},
    "models": {"instant": {}},
}
PEERS = [
    Agent(
        "pi",
        "pi/node_modules/.bin/pi",
        ("--print", "--model", "local/instant"),
        "bash",
        environ={"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"},
        home={".pi/agent/models.json": json.dumps({"providers": {"local": _PI_MODELS}})},
    ),
    _CODEX,
    replace(_CODEX, name="Codex's binary", program="codex/node_modules/@openai/codex-linux-*/vendor/*/bin/codex"),
    Agent(
        "mini-swe-agent",
        "mini/bin/mini",
        ("--yolo", "--exit-immediately", "--model", "openai/instant", "--task"),
        "bash",
        environ={
            "OPENAI_API_BASE": "<url>",
            "OPENAI_API_KEY": "none",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "MSWEA_CONFIGURED": "1",
            "MSWEA_COST_TRACKING": "ignore_errors",
        },
        last_command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
    ),
    Agent(
        "opencode",
        "opencode/node_modules/.bin/opencode",
        ("run",),
        "bash",
        lambda command: {"command": command, "description": "A step"},
        {f"OPENCODE_DISABLE_{it}": "1" for it in ("AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH")},
        {
            ".config/opencode/opencode.json": json.dumps(
                {"model": "local/instant", "share": "disabled", "provider": {"local": _OPENCODE_MODELS}}
            )
        },
    ),
]
FROM_NPM = {
    "pi": "@earendil-works/pi-coding-agent@1.10.0",
    "codex": "@openai/codex@0.177.3",
    "opencode": "opencode-ai@1.19.5",
}

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    for name, package in FROM_NPM.items():
        subprocess.run(["npm", "install", "--prefix", folder / name, package], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "mini"], check=True)
    subprocess.run([folder / "mini/bin/pip", "install", "mini-swe-agent==2.4.6", "litellm==1.114.2"], check=True)
