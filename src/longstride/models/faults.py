"""What can go wrong with a request, and what each fault means, whatever a provider's words for it."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from longstride.errors import StrideError


class ModelError(StrideError):
    """The model gave no answer, and trying again now would not help."""

    retry_after: float | None = None
    """Set for an outage, which may pass by itself: the seconds that the provider asked for, or 0."""


class ContextOverflow(ModelError):
    """The conversation does not fit the model's window."""

    window: int | None = None
    """As the provider stated it."""
    tokens: int | None = None
    """The size of the request, where it was not the whole conversation."""


class Cause(Enum):
    PASSING = auto()
    UNREACHABLE = auto()
    CERTIFICATE = auto()
    KEY = auto()
    FORBIDDEN = auto()
    QUOTA = auto()
    OVERFLOW = auto()
    UNKNOWN_MODEL = auto()
    WRONG_ADDRESS = auto()
    NO_TOOLS = auto()
    EFFORT = auto()
    IMAGE = auto()
    STATE = auto()
    REFUSAL = auto()
    RUNAWAY = auto()
    REJECTED = auto()


class Fault(Exception):
    """One attempt failed. `summary` is ours and short; `said` is the server's, and may hold anything."""

    def __init__(self, cause: Cause, summary: str, said: str = "", wait: float | None = None) -> None:
        super().__init__(summary)
        self.cause, self.summary, self.said, self.wait = cause, summary, said, wait
        self.window: int | None = None
        self.final = False
        """The server said not to send this request again."""


# The first match wins. Statuses cannot be trusted alone: llama.cpp answers 500 to requests that can never succeed,
# Gemini 400 to a wrong key, and several providers 429 to an empty account.
_WORDINGS: tuple[tuple[Cause, str], ...] = (
    # Alibaba words its limit of tokens a minute as a spent quota. Only the link in the message tells them apart.
    (Cause.PASSING, r"error-code#token-limit"),
    (Cause.KEY, r"api[ _-]?key (is )?(not valid|invalid|expired)|(invalid|incorrect)[ _](x-)?api[ _-]?key"),
    (Cause.KEY, r"authentication_error|valid api key"),
    (Cause.FORBIDDEN, r"data_residency_mismatch"),
    (Cause.QUOTA, r"insufficient[ _](quota|balance|credits)|credit balance|exceeded_current_quota|billing_hard_limit"),
    (
        Cause.QUOTA,
        r"arrearage|余额不足|已欠费|requests?PerDay|specified api usage limits|billing_error|payment_required",
    ),
    (Cause.QUOTA, r"(spend|usage)_limit_(reached|exceeded)|credit_balance_exhausted"),
    (Cause.STATE, r"invalid .?signature|invalid_encrypted_content|encrypted content .{0,120}could not be"),
    (Cause.STATE, r"thought.signature|blocks .{0,60}cannot be modified|item .{0,100}of type .reasoning."),
    (Cause.OVERFLOW, r"context[ _](length|window|size|limit)[ _](has been )?exceed|exceed_context_size"),
    (Cause.OVERFLOW, r"(exceed\w{0,3}|(greater|longer|larger) than) .{0,40}context[ _](length|window|size|limit)"),
    (Cause.OVERFLOW, r"maximum (context|prompt|model) length|(prompt|input) (is )?too long|request.too.large"),
    (Cause.OVERFLOW, r"token count .{0,30}exceeds|exceeded model token limit|reduce the length of the messages"),
    (Cause.OVERFLOW, r"range of input length|prompt exceeds max length|input tokens exceed|context (the )?overflow"),
    (Cause.OVERFLOW, r"input token length too long|prompt 超长|payload_too_large"),
    (Cause.NO_TOOLS, r"(not|n't) support (tool|function)|support tool use|requires --(jinja|enable-auto-tool-choice)"),
    (Cause.NO_TOOLS, r"(tools?|(tool|function)[ _](use|call\w{0,3}))\W{0,3} (is |are )?(not |un)(supported|enabled)"),
    (Cause.EFFORT, r"effort|not support thinking|thinking level|thinking\.type|budget_tokens"),
    (Cause.UNKNOWN_MODEL, r"model_not_found|DeploymentNotFound|(unknown|invalid|no such|not a valid) model|模型不存在"),
    (Cause.UNKNOWN_MODEL, r"model.{0,120}(not found|not exist)|not found the model|not_found_error.{0,20}model: "),
    (Cause.IMAGE, r"(?<![a-z])(images?|vision|multi-?modal|mmproj)(?![a-z])"),
    (
        Cause.REFUSAL,
        r"content[ _](filter|policy|management policy|exists risk)|data_?inspection_?failed|invalid_prompt",
    ),
    (Cause.REFUSAL, r"bio_policy|policy_violation|requires moderation|unsafe or sensitive|不安全或敏感"),
)
# Where a refusal states the window. Most also state the request's size, which is the larger number.
_WINDOW = (
    r"(?i)(?:n_ctx\W{1,4}|> ?|\[1, ?|(?:context[ _](?:length|window|size)|(?:prompt|model) length|token limit"
    r"|tokens allowed|limit of)(?: is| of| only)*[ :(]+)(\d[\d,]{2,10}\d)\b"
)
_BY_STATUS = {401: Cause.KEY, 402: Cause.QUOTA, 403: Cause.FORBIDDEN, 413: Cause.OVERFLOW, 501: Cause.WRONG_ADDRESS}
_PASSING_STATUSES = (408, 409, 425, 429)
# These mean what they say under any status. The others' words also turn up in news of an outage.
_SURE = (Cause.PASSING, Cause.KEY, Cause.FORBIDDEN, Cause.QUOTA, Cause.STATE, Cause.OVERFLOW, Cause.NO_TOOLS)
_ALSO_SURE = ((Cause.IMAGE, 500), (Cause.IMAGE, 200), (Cause.REFUSAL, 200))
_NUMBER = r"\d+(?:\.\d+)?"
# An error inside a stream has no headers of its own, and Gemini sends none.
_WAIT_IN_BODY = rf'(?i)(?:"retryDelay":\s*"|(?:retry|try again) (?:in|after) )({_NUMBER}) ?s(?:econds?)?\b'
_LONGEST_BODY = 20_000
_YEAR = 365 * 86400.0


def reported(status: int, body: str, headers: Mapping[str, str]) -> Fault:
    """What a server means by an error. With status 200, the error came inside the answer."""
    summary = "An error inside the reply" if status == 200 else f"HTTP {status}"
    if 300 <= status < 400:
        return Fault(Cause.WRONG_ADDRESS, summary, f"moved to {headers.get('location', 'an unnamed address')}")
    body = body[:_LONGEST_BODY]
    said = _message(body)
    words = f"{said}\n{body}"  # the body has the codes, but may have the message in escapes
    cause, wait, retry = _cause(status, words), _wait(body, headers), headers.get("x-should-retry")
    # OpenRouter answers 402 with a wait while other requests hold the credit.
    if (status == 402 and "retry-after" in headers) or (retry == "true" and cause is Cause.REJECTED):
        cause = Cause.PASSING
    fault = Fault(cause, summary, said, wait and min(wait, _YEAR))
    fault.final = retry == "false"
    if fault.cause is Cause.OVERFLOW:
        stated = re.findall(_WINDOW, words)
        fault.window = min((int(number.replace(",", "")) for number in stated), default=None)
    return fault


def _cause(status: int, words: str) -> Cause:
    if status == 401:
        return Cause.KEY
    passing = status in (200, *_PASSING_STATUSES) or status >= 500
    for cause, wording in _WORDINGS:
        trusted = not passing or cause in _SURE or (cause, status) in _ALSO_SURE
        if trusted and re.search(wording, words, re.IGNORECASE):
            return cause
    if status in (404, 405):
        return Cause.WRONG_ADDRESS
    return _BY_STATUS.get(status, Cause.PASSING if passing else Cause.REJECTED)


def _message(body: str) -> str:
    try:
        value: Any = json.loads(body)
    except (ValueError, RecursionError):
        title = re.search(r"<title>([^<]*)", body, re.IGNORECASE)
        return title[1] if title else re.sub(r"<[^<>]*>", " ", body)
    while True:
        match value:
            case {"metadata": {"raw": str(upstream)}, "message": str(message)}:
                return f"{message}: {upstream}"
            case str():
                return value
            case [inner, *_] | {"error": dict(inner)} | {"message": inner} | {"error": inner} | {"detail": str(inner)}:
                value = inner
            case _:
                return body


def _wait(body: str, headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks us to wait."""
    from email.utils import mktime_tz, parsedate_tz

    asked = headers.get("retry-after", "").strip()
    if re.fullmatch(_NUMBER, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(_NUMBER, asked):
        return float(asked)
    with suppress(ValueError, OverflowError, IndexError):
        if date := parsedate_tz(asked):
            return max(mktime_tz(date) - time.time(), 0)
    told = re.search(_WAIT_IN_BODY, body)
    return float(told[1]) if told else None
