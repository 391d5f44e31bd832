"""Knowing a secret by its look, for those that are in no variable or `.env` file."""

import re
import unicodedata

from longstride.policy.secrets import MASK

_KEY = r"(?<![A-Za-z0-9])"
_NAME = r"(?:pass(?:word|wd|phrase)|secret|token|api[ _-]?key|(?:access|secret|private)[ _-]key|密码|密钥|口令|令牌)"
# A value is no variable, placeholder, path, address or call.
_VALUE = r"(?![$<{%~/.*]|\w+://|[A-Z]+(?:_[A-Z0-9]+)+\b|[\w./-]+[(\[]|[\w/-]+\.[a-z]{2,5}\b|\d+-?[a-z]+\b)[!-~]{6,}"
# In a sentence, only a digit or a sign tells it from the next word.
_NO_WORD = r"(?=[!-~]{0,200}(?:\d|[!@#%^&*+][!-~]))"
_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY",
    "an access key": rf"{_KEY}(?:(?:AKIA|ASIA)[A-Z0-9]{{16}}|AIza[\w-]{{30,}})",
    "an access token": rf"{_KEY}(?:(?:gh[pousr]|github_pat|npm|hf|[sr]k_live|[sr]k_test)_|(?:sk|xox[a-z]|glpat|pypi)-)"
    r"(?=[\w-]{0,200}[A-Z0-9])[\w-]{16,}",
    "a signed token": rf"{_KEY}eyJ[\w-]{{8,10000}}+\.[\w-]{{8,}}\.",
    "a password in an address": r"://[^:/@\s]*:(?![$<{*]|(?i:pass(?:word)?)@)[^@/\s]+@",
    "a credential in a header": r"(?i:bearer|authorization:\s*\w+)\s+(?=[\w.+/=-]*[\d=])[\w.+/=-]{16,}",
    "a password or key": rf"(?i:{_NAME})[\"'`]?\s*(?:[:=]|is\s|是|为)[:\s]*[\"'`]?+{_NO_WORD}{_VALUE}",
    "a secret variable's value": rf"(?i:{_NAME})(?:=[\"']?+|[\"']?\s*[:=]\s*[\"']){_VALUE}",
    "a random key": r"(?<![\w+/=-])(?=(?:[A-Za-z+]*\d){4})(?=[a-z\d+]*[A-Z])(?=[A-Z\d+]*[a-z])[A-Za-z\d+]{32,}",
    "a secret key": r"(?<![\w+/.-])(?=[A-Z\d/+]*[a-z])(?=(?:[a-z\d/+]*[A-Z]){12})[A-Za-z\d/+]{40}(?![\w+/-]|\.\w)",
    "a masked secret": MASK,
}


def secret_in(text: str) -> str | None:
    """What kind of secret the text seems to hold."""
    text = unicodedata.normalize("NFKC", text)
    return next((kind for kind, shape in _SHAPES.items() if re.search(shape, text, re.ASCII)), None)
