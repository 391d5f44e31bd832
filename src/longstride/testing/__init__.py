"""A scripted model behind a real HTTP server, for our tests, the demo and our users' tests.

Imports only the standard library, so that it judges the wires in `models` and shares none of their mistakes.
"""

from longstride.testing.requests import Request
from longstride.testing.server import ScriptedModel
from longstride.testing.steps import Step, call, edit, raw, say, shell

__all__ = ["Request", "ScriptedModel", "Step", "call", "edit", "raw", "say", "shell"]
