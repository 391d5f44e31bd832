"""A real Ollama with a tiny model. A test that takes the `ollama` fixture is marked `real`.

The model proves the wires and cannot code. Told "Read calc.py", `small` calls `read` with that path, and then
repeats the result. `short` is the same with an output limit of five tokens. `toolless` has no tool template.
`plain` names no window, so it gets the server's.
`steered` is shown "Read calc.py" in place of a real session's opening, which is more than so small a model can follow.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 4096
# Ollama's OpenAI endpoints reset the temperature to 1, so it is top_k that makes the replies repeatable.
PARAMETERS = f"""
PARAMETER temperature 0
PARAMETER top_k 1
PARAMETER repeat_penalty 1
PARAMETER num_ctx {WINDOW}
PARAMETER num_predict 48
PARAMETER num_thread 1
PARAMETER stop <|im_end|>
"""
# So small a model makes a call only by copying, so the template shows it some first. It names the tools without
# their schemas, which would cost seconds to read and change nothing.
EXAMPLES = "".join(
    f"<|im_start|>user\nRead {path}<|im_end|>\n<|im_start|>assistant\n"
    f'<tool_call>{{"name": "read", "arguments": {{"path":"{path}"}}}}</tool_call><|im_end|>\n'
    f"<|im_start|>user\nResult: {text}<|im_end|>\n<|im_start|>assistant\nIt says: {text}<|im_end|>\n"
    for path, text in {
        "notes.txt": "buy milk",
        "main.py": "import os",
        "setup.cfg": "no options",
        "lexer.py": "x = 1",
    }.items()
)
TOOL_TEMPLATE = (
    "<|im_start|>system\n{{ .System }}\nTools:{{ range .Tools }} {{ .Function.Name }}{{ end }}<|im_end|>\n"
    + EXAMPLES
    + '{{ range .Messages }}{{ if ne .Role "system" }}'
    + '<|im_start|>{{ if eq .Role "assistant" }}assistant{{ else }}user{{ end }}\n'
    + '{{ if eq .Role "tool" }}Result: {{ end }}{{ .Content }}'
    + "{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}"
    + '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}'
    + "{{ end }}</tool_call>{{ end }}<|im_end|>\n{{ end }}{{ end }}<|im_start|>assistant\n"
)
STEERED_TEMPLATE = TOOL_TEMPLATE.replace("{{ .System }}", "Be brief.").replace(
    "{{ .Content }}", '{{ if eq .Role "user" }}Read calc.py{{ else }}{{ .Content }}{{ end }}'
)
PLAIN_TEMPLATE = "<|im_start|>user\n{{ .Prompt }}<|im_end|>\n<|im_start|>assistant\n"
MODELFILES = {
    "plain": "FROM ./weights",
    "small": f'FROM plain\nTEMPLATE """{TOOL_TEMPLATE}"""{PARAMETERS}',
    "steered": f'FROM small\nTEMPLATE """{STEERED_TEMPLATE}"""',
    "short": "FROM small\nPARAMETER num_predict 5",
    "toolless": f'FROM small\nTEMPLATE """{PLAIN_TEMPLATE}"""',
}


@dataclass(frozen=True)
class Ollama:
    origin: str

    @property
    def base_url(self):
        return f"{self.origin}/v1"


@pytest.fixture(scope="session")
def ollama():
    program = shutil.which("ollama") or pytest.skip("ollama is not on PATH")
    from huggingface_hub import snapshot_download

    with tempfile.TemporaryDirectory(prefix="ollama-") as scratch:
        home = Path(scratch)
        # Copied out of the cache, since Ollama follows no link that leaves the folder.
        files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        shutil.copytree(snapshot_download(WEIGHTS, allow_patterns=files), home / "weights")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        environ = {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(home / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "GOGC": "800",  # converting the weights is mostly garbage collection
            "OLLAMA_CONTEXT_LENGTH": str(WINDOW // 2),
        }
        log = home / "log"
        with log.open("w") as output:
            server = subprocess.Popen([program, "serve"], env=environ, stdout=output, stderr=output)
        try:
            _wait_for(port, server, log)
            for name, modelfile in MODELFILES.items():
                (home / "Modelfile").write_text(modelfile)
                made = subprocess.run(
                    [program, "create", name], env=environ, cwd=home, capture_output=True, timeout=300
                )
                assert made.returncode == 0, made.stderr[-500:]
            # Ollama lists the newest first, by whole seconds, and this one must never be the model that is found.
            [manifest] = home.glob("models/manifests/**/steered/latest")
            os.utime(manifest, (time.time() - 3600,) * 2)
            yield Ollama(f"http://127.0.0.1:{port}")
        finally:
            server.terminate()  # it ends its own runners
            server.wait(30)


def _wait_for(port, server, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail(f"Ollama did not start:\n{log.read_text()}")
