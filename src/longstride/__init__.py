"""Longstride: a terminal coding agent that you can leave alone.

The names in `__all__`, and `longstride.testing`, are public. They load on first use, since the sandbox's executor
imports this package too and must stay small.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from longstride.surfaces.api import Outcome, Result, StrideError, UsageError, run, run_async

__all__ = ["Outcome", "Result", "StrideError", "UsageError", "run", "run_async"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'longstride' has no attribute {name!r}")
    from longstride.surfaces import api

    return getattr(api, name)
