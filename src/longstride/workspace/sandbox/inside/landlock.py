"""Confining this process and its children with Landlock. See the kernel's `userspace-api/landlock`."""

import ctypes
import os
import stat
import struct
import sys

_libc = ctypes.CDLL(None, use_errno=True)
_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_PATH_RULE, _PORT_RULE = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_CONNECT_TCP = 2
_SCOPE_SOCKETS_AND_SIGNALS = 3
_NO_NEW_PRIVS = 38
# Root in a container often works in a folder that another user owns. These let it, and Landlock still binds it.
_CHOWN_OVERRIDE_FOWNER = 0b1011

PORTS_SINCE, SIGNALS_SINCE, UNIX_SOCKETS_SINCE = 4, 6, 9


def version() -> int:
    """The kernel's Landlock ABI, or 0."""
    return max(0, _libc.syscall(_CREATE, None, 0, 1)) if sys.platform == "linux" else 0


def confine(
    read: list[str], write: list[str], hidden: list[str], sockets: list[str], ports: list[int], owner_rights: bool
) -> None:
    abi = version()
    handled = (1 << 13) - 1
    for since, right in ((2, _REFER), (3, _TRUNCATE), (5, _IOCTL_DEV), (UNIX_SOCKETS_SINCE, _RESOLVE_UNIX)):
        handled |= right * (abi >= since)
    net, scope = _CONNECT_TCP * (abi >= PORTS_SINCE), _SCOPE_SOCKETS_AND_SIGNALS * (abi >= SIGNALS_SINCE)
    rules = checked(_libc.syscall(_CREATE, struct.pack("QQQ", handled, net, scope), 24, 0))

    _allow(rules, "/", _READ_DIR)
    for path in (part for top in ("/", *read) for part in _around(top, hidden)):
        _allow(rules, path, _EXECUTE | _READ_FILE)
    for path in write:
        _allow(rules, path, handled & ~(_MAKE_DEVICES | _RESOLVE_UNIX))
    for path in sockets if handled & _RESOLVE_UNIX else ():
        _allow(rules, path, _RESOLVE_UNIX)
    # Sockets reach loopback alone (see `loopback`). Of its ports, those of the machine's own services are closed.
    if net:
        _allow_ports(rules, set(range(1024, 65536)) - _listening() | set(ports))

    checked(_libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked(_libc.syscall(_RESTRICT, rules, 0))
    os.close(rules)
    header, rights = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), ctypes.create_string_buffer(24)
    checked(_libc.capget(header, rights))
    kept = struct.unpack_from("I", rights)[0] & _CHOWN_OVERRIDE_FOWNER * owner_rights
    checked(_libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _around(path: str, hidden: list[str]) -> list[str]:
    """Landlock only grants, so to hide a path is to grant all that is beside it and beside its parents."""
    if path in hidden:
        return []
    if not any(other.startswith(path.rstrip("/") + "/") for other in hidden):
        return [path]
    try:
        return [found for name in os.listdir(path) for found in _around(os.path.join(path, name), hidden)]
    except OSError:
        return []


def _allow(rules: int, path: str, rights: int) -> None:
    try:
        file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    if not stat.S_ISDIR(os.fstat(file).st_mode):
        rights &= _FOR_FILES
    # A rule that the kernel refuses grants nothing, which is the safe side.
    _libc.syscall(_ADD_RULE, rules, _PATH_RULE, struct.pack("=Qi", rights, file), 0)
    os.close(file)


def _allow_ports(rules: int, ports: set[int]) -> None:
    """A rule takes one port, so this is most of the sandbox's start. `PyDLL` has the cheapest calls."""
    syscall, pack = ctypes.PyDLL(None).syscall, struct.Struct("QQ").pack
    for port in ports:
        syscall(_ADD_RULE, rules, _PORT_RULE, pack(_CONNECT_TCP, port), 0)


def _listening() -> set[int]:
    ports = set()
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as lines:
            ports |= {int(row[1].rpartition(":")[2], 16) for row in map(str.split, lines) if row[3] == "0A"}
    return ports
