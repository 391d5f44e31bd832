"""Execution back ends, by the scheme of an address. Each only says how to start a program on the machine."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from longstride.errors import UsageError

GROUP = "longstride.backends"
Transport = Callable[[str, list[str]], AbstractContextManager[Sequence[str]]]
"""Given the address and a command for that machine, it yields one for this machine that runs it there."""


def find(address: str) -> Transport:
    scheme = address.partition("://")[0]
    if scheme == "ssh":  # no installed package can take its place
        from longstride.workspace.remote import ssh

        return ssh.connect
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    if scheme not in installed.names:
        known = ", ".join(f"{name}://" for name in ("ssh", *sorted(installed.names)))
        raise UsageError(f"No back end for {scheme}:// is installed. Install one beside Longstride, or use {known}.")
    try:
        transport: Transport = installed[scheme].load()
    except Exception as error:
        raise UsageError(f"The back end for {scheme}:// cannot be loaded: {error!r}. Reinstall it.") from error
    return transport
