"""The failures that reach a person as one message, with no traceback. Each names its cause and the next step."""


class StrideError(Exception):
    """The provider or the machine failed. A session that ends this way can be resumed."""


class UsageError(StrideError):
    """A flag, setting, model or folder is wrong. Nothing ran."""


class MissingExtra(UsageError):
    def __init__(self, extra: str, needed_by: str) -> None:
        # By its path: a package index may hold a stranger's package of our name.
        super().__init__(
            f"{needed_by} needs the `{extra}` extra. Install Longstride as you did before, with that extra. "
            f"In a clone: `pip install '.[{extra}]'`, or `uv tool install --force '.[{extra}]'`."
        )


class Outage(StrideError):
    """A provider or a forge is down, or has had too many requests. With no `retry_after`, it has not said how long."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Unreachable(StrideError):
    """A service does not answer. The same work may succeed later."""

    retry_after = 0.0
