"""One evaluation of a real model that runs anywhere: SmolLM2-135M-Instruct, on one core of a private Ollama.

    python benchmarks/qualification.py [--home DIR] [flags of `stride eval`]

The model is far too small to code. This shows `stride eval` at work on a real server, and how it scores such a model.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from models import real_ollama

NAME = "smollm2-135m"
TASKS = ("investigate-port", "change-page-count")
# Unlike the tests' model, it is shown each tool's schema, and it samples.
TEMPLATE = real_ollama.TOOL_TEMPLATE.replace(" {{ .Function.Name }}{{ end }}", "\n{{ .Function }}{{ end }}", 1)
MODELFILE = f'''FROM plain
TEMPLATE """{TEMPLATE}"""
PARAMETER num_ctx 8192
PARAMETER num_predict 96
PARAMETER num_thread 1
PARAMETER stop <|im_end|>
'''


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", help="Keep the results and transcripts here, as STRIDE_HOME.")
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch, contextmanager(real_ollama.ollama.__wrapped__)() as ollama:
        environ = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": scratch, "OLLAMA_HOST": ollama.origin}
        environ["STRIDE_HOME"] = given.home or f"{scratch}/state"
        Path(scratch, "Modelfile").write_text(MODELFILE)
        subprocess.run(
            ["ollama", "create", "-q", "q8_0", NAME], env=environ, cwd=scratch, check=True, capture_output=True
        )
        tasks = [word for task in TASKS for word in ("--task", task)] * ("--task" not in flags)
        command = ["eval", "--yes", "--model", f"ollama/{NAME}", "--max-steps", "3", *tasks, *flags]
        return subprocess.run([sys.executable, "-m", "longstride", *command], env=environ).returncode


if __name__ == "__main__":
    sys.exit(main())
