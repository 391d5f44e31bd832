"""A read of what the model already has in its context is not paid for again."""

from longstride.agent.session import Session
from longstride.journal.records import Call, Observation


def spared(session: Session, call: Call, observation: Observation) -> Observation:
    """What the model is told in place of `observation`. Called for each receipt, just before it is stored."""
    return observation
