"""When to try again, and what to tell the user when not."""

from longstride.models.faults import Cause, ContextOverflow, Fault, ModelError
from longstride.models.keys import Key
from longstride.models.target import Target
from longstride.text import count, inert, one_line

FIRST_DELAY = 1.0
LONGEST_DELAY = 60.0
LONGEST_WAIT = 300.0
"""A server that asks for more is reported, and the user resumes later."""

_ADVICE = {
    Cause.PASSING: "{model} gave no answer after {tries} ({detail}). Try again later.",
    Cause.UNREACHABLE: "Cannot reach {address} ({detail}). Check that the server is up and the address is right.",
    Cause.CERTIFICATE: (
        "The certificate of {address} is not trusted ({detail}). Put its authority in a file named by SSL_CERT_FILE."
    ),
    Cause.KEY: "{address} refused the key ({detail}). Check {key}.",
    Cause.FORBIDDEN: "{address} denied access ({detail}). Check that the key from {key} may use {model}.",
    Cause.QUOTA: "The quota or credit for {model} is spent ({detail}). Add credit, or pass another --model.",
    Cause.OVERFLOW: "The conversation does not fit the context window of {model} ({detail}). {room}",
    Cause.UNKNOWN_MODEL: "{address} has no model {name!r} ({detail}). {find}",
    Cause.WRONG_ADDRESS: "{address} does not serve this model's API ({detail}). Check --base-url and --model.",
    Cause.NO_TOOLS: "{model} does not support tools, which an agent needs ({detail}). Pass a --model that does.",
    Cause.EFFORT: "{model} refused the effort level ({detail}). Pass another --effort, or leave it out.",
    Cause.REFUSAL: "{model} refused to answer ({detail}). Reword the task, or pass another --model.",
    Cause.RUNAWAY: "{model} did not stop writing ({detail}). Try again, or pass another --model.",
}
_OTHERWISE = "{model} rejected the request ({detail}). Check the model's settings, or pass another --model."


def delay(fault: Fault, failures: int, retries: int, *, ever_answered: bool) -> float | None:
    """Seconds until the next attempt, or None to give up. `failures` counts this one."""
    if fault.cause is Cause.UNREACHABLE and not ever_answered:
        retries = min(retries, 1)  # far more likely a wrong address than an outage
    wait = fault.wait or 0
    may_pass = fault.cause in (Cause.PASSING, Cause.UNREACHABLE) and not fault.final
    if not may_pass or failures > retries or wait > LONGEST_WAIT:
        return None
    import random

    # The jitter keeps agents that failed together from coming back together.
    return max(wait, min(FIRST_DELAY * 2.0 ** min(failures - 1, 20), LONGEST_DELAY)) * random.uniform(1, 1.2)


def explained(fault: Fault, target: Target, key: Key, tries: int) -> ModelError:
    ollama = target.provider.name == "ollama"
    advice = _ADVICE.get(fault.cause, _OTHERWISE)
    if fault.cause is Cause.PASSING and fault.wait and fault.wait > LONGEST_WAIT:
        advice = f"{{model}} asks for a wait of {fault.wait / 60:,.0f} minutes ({{detail}}). Try again after that."
    said = one_line(key.masked(fault.said), 300)
    message = advice.format(
        model=target.model,
        name=target.name,
        address=target.address,
        key=key.source,
        tries=count(tries, "attempt"),
        detail=f"{fault.summary}: {said}" if said else fault.summary,
        find=f"Run `ollama pull {target.name}`, or check --model." if ollama else "Check --model.",
        room=more_room(target),
    )
    if fault.cause is not Cause.OVERFLOW:
        error = ModelError(inert(message))
        if fault.cause in (Cause.PASSING, Cause.UNREACHABLE, Cause.QUOTA):
            error.retry_after = fault.wait or 0
        return error
    overflow = ContextOverflow(inert(message))
    overflow.window = fault.window
    return overflow


def more_room(target: Target) -> str:
    if target.provider.name == "ollama":
        return "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as 32768."
    return "Use a model or a server with a larger window, or start a new session."
