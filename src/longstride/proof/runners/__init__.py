"""What each test did in one run of a check, whichever runners the command starts.

A `Recorder` prepares the environment for the unchanged command, and reads the evidence afterwards. Each runner has
one file here; `injected/` holds the code that goes into the runners' own processes. Imports `policy` and all below it.
"""

from longstride.proof.runners.recorder import Recorder
from longstride.proof.runners.results import Report, TestResult
from longstride.proof.runners.run import Away

__all__ = ["Away", "Recorder", "Report", "TestResult"]
