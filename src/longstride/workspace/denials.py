"""Seeing from a command's output that the sandbox may have stopped it."""

import re
from enum import Enum


class Denial(Enum):
    NETWORK = (
        r"(?i)network is unreachable|temporary failure in name resolution|could ?n.t resolve|unable to resolve|"
        r"name or service not known|nodename nor servname|EAI_AGAIN|ENETUNREACH|ENOTFOUND|dns error|"
        r"protocol not supported|lookup \S+ on \S+:53"
    )
    LOOPBACK = r"(?i)connection refused|ECONNREFUSED|(couldn.t|failed to|cannot|could not) connect"
    FILES = (
        r"(?i)read-only file system|permission denied|operation not permitted|\bEROFS\b|\bEACCES\b|"
        r"device or resource busy|could not write config file"
    )


def denial(output: str) -> Denial | None:
    return next((kind for kind in Denial if re.search(kind.value, output)), None)
