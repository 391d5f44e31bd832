"""The three wires. Each turns a conversation into JSON and a stream's events into a draft, with no I/O."""

from importlib import import_module

from longstride.models.providers import WireName
from longstride.models.wires.wire import Wire


def wire_named(name: WireName) -> type[Wire]:
    """A run speaks one wire, so it loads no other."""
    wire: type[Wire] = getattr(import_module(f"{__name__}.{name}"), name.title())
    return wire
