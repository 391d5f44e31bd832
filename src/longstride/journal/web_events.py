"""What the dashboard stores. A stored format, under the same rule as `records.py`. No token or code is in it."""

from typing import Any

from msgspec import field

from longstride.journal.events import Fact

# The one stream of devices.


class Invited(Fact, frozen=True):
    """`code` is the hash of a pairing code."""

    code: str
    read_only: bool
    until: float


class Paired(Fact, frozen=True):
    """It uses up `code`. `token` is a hash too."""

    id: str
    name: str
    token: str
    read_only: bool
    code: str | None = None


class Unpaired(Fact, frozen=True):
    id: str


# The stream of one idempotency key.


class Requested(Fact, frozen=True):
    """The intent. `content` is a hash of the route and the body, and `fresh` the id for whatever it makes."""

    device: str
    route: str
    content: str
    fresh: str


class Responded(Fact, frozen=True):
    """The receipt."""

    status: int
    body: Any


# The stream beside a goal or a session that a dashboard keeps going.


class Hosted(Fact, frozen=True):
    """The user wants it to go on. `home` names the machine and the state folder that take it up after a restart."""

    home: str
    plan_only: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    """For a session's next turn, such as a higher ceiling."""


class Unhosted(Fact, frozen=True):
    """With a `fault`, it could not come to an outcome of its own."""

    fault: str = ""
