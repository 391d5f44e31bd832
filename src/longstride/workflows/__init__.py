"""Scripts that drive a session in place of a model: workflows, and the optimizer.

Imports `goals` and all below it. Importing this registers them, and costs little more.
"""

from typing import TYPE_CHECKING

from longstride.agent.overseer import CONDUCTORS, Stop
from longstride.goals import references  # noqa: F401
from longstride.workflows import tool  # noqa: F401

if TYPE_CHECKING:
    from longstride.agent.run import Run


async def _workflow(run: "Run") -> Stop:
    from longstride.workflows.conductor import conduct

    return await conduct(run)


async def _optimize(run: "Run") -> Stop:
    from longstride.workflows.optimizer.search import conduct

    return await conduct(run)


CONDUCTORS["workflow"] = _workflow
CONDUCTORS["optimize"] = _optimize
