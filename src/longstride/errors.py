"""The failures that reach a person as one message, with no traceback. Each names its cause and the next step."""


class StrideError(Exception):
    """The provider or the machine failed. A session that ends this way can be resumed."""


class UsageError(StrideError):
    """A flag, setting, model or folder is wrong. Nothing ran."""


class Unreachable(StrideError):
    """A service does not answer. The same work may succeed later."""

    retry_after = 0.0
