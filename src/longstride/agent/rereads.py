"""A read of what the model already has in its context is not paid for again."""

from longstride.agent import wording
from longstride.agent.conversation import content_of
from longstride.agent.session import Session
from longstride.journal.records import Call, Observation, Status


def spared(session: Session, call: Call, observation: Observation) -> Observation:
    """What the model is told in place of `observation`. Called for each receipt, just before it is stored."""
    earlier = session.conversation.reads.get(content_of(call, observation))
    if not (earlier and session.settings.compact):
        return observation
    status, words = (Status.OK, wording.READ_TWICE) if len(earlier) == 1 else (Status.NOT_RUN, wording.READ_THRICE)
    return Observation(status, observation.summary, words, observation.rest, seen=observation.seen, same_as=earlier[0])
