"""A network of loopback alone, without a network namespace.

Landlock's rules go by port, so they cannot tell a test server from the internet. Instead a seccomp filter hands each
`socket(AF_INET…)` call to the supervisor, which answers with a TCP socket that is bound to the loopback device.
Undoing that needs a capability that commands lack. Only the call's own numbers are judged, so there is no race.
"""

import _socket
import ctypes
import errno
import fcntl
import os
import struct

from longstride.workspace.sandbox.inside import frames
from longstride.workspace.sandbox.inside.landlock import checked

# The audit architecture, and the numbers of `socket`, `sendto`, `sendmsg`, `sendmmsg` and `seccomp`.
MACHINES = {"x86_64": (0xC000003E, 41, 44, 46, 307, 317), "aarch64": (0xC00000B7, 198, 206, 211, 269, 277)}
_IO_URING_SETUP, _X32, _FAST_OPEN = 425, 0x40000000, 0x20000000
_CALL, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # in `struct seccomp_data`
_LOAD, _EQUAL, _AT_LEAST, _HAS_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER = 1, 8
_RECEIVE, _SEND, _ADD_FILE, _ADD_AND_SEND = 0xC0502100, 0xC0182101, 0x40182103, 2


def confine(supervisor: _socket.socket) -> None:
    if (listener := _install(_NOTIFY, _NEW_LISTENER)) >= 0:
        frames.send_files(supervisor, b".", (listener,))
        os.close(listener)
    else:  # a process has one listener at most, and an outer sandbox holds it: no network at all, then
        checked(_install(_ERRNO | errno.EACCES, 0))


def answer(listener: int) -> None:
    notice = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, notice)
    except OSError:  # the caller has died
        return
    (call,) = struct.unpack_from("Q", notice)
    domain, kind, protocol = (number & 0xFFFFFFFF for number in struct.unpack_from("QQQ", notice, 32))
    try:
        # A datagram can name its own device, and could reach the machine's resolver.
        if kind & 0xF != _socket.SOCK_STREAM or protocol not in (0, _socket.IPPROTO_TCP):
            raise OSError(errno.EPROTONOSUPPORT, "only TCP")
        made = _socket.socket(domain)
        try:
            made.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
            made.setblocking(not kind & _socket.SOCK_NONBLOCK)
            order = struct.pack("QIIII", call, _ADD_AND_SEND, made.fileno(), 0, kind & _socket.SOCK_CLOEXEC)
            fcntl.ioctl(listener, _ADD_FILE, bytearray(order))
        finally:
            made.close()
    except OSError as error:
        try:
            fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", call, 0, -(error.errno or errno.EACCES), 0)))
        except OSError:  # it has died since
            return


def program(machine: str, for_inet: int) -> bytes:
    """The filter. A step is an operation, a value, and where to go if it holds and if not; by default to the next."""
    architecture, socket, sendto, sendmsg, sendmmsg, _ = MACHINES[machine]
    steps: list[str | tuple[int, int] | tuple[int, int, str, str]] = [
        (_LOAD, _ARCHITECTURE),
        (_EQUAL, architecture, "", "unknown"),
        (_LOAD, _CALL),
        (_AT_LEAST, _X32, "unknown", ""),
        (_EQUAL, _IO_URING_SETUP, "unknown", ""),  # it can make sockets with no system call
        (_EQUAL, socket, "socket", ""),
        (_EQUAL, sendto, "flags are fourth", ""),
        (_EQUAL, sendmmsg, "flags are fourth", ""),
        (_EQUAL, sendmsg, "", "allow"),
        # To send with MSG_FASTOPEN connects a socket, and Landlock's rules for ports do not see that.
        (_LOAD, _ARGUMENTS + 2 * 8),
        (_HAS_BITS, _FAST_OPEN, "fast open", "allow"),
        "flags are fourth",
        (_LOAD, _ARGUMENTS + 3 * 8),
        (_HAS_BITS, _FAST_OPEN, "fast open", "allow"),
        "socket",
        (_LOAD, _ARGUMENTS),
        (_EQUAL, _socket.AF_UNIX, "allow", ""),
        (_EQUAL, _socket.AF_NETLINK, "allow", ""),
        (_EQUAL, _socket.AF_INET, "inet", ""),
        (_EQUAL, _socket.AF_INET6, "inet", ""),
        (_RETURN, _ERRNO | errno.EAFNOSUPPORT),
        "inet",
        (_RETURN, for_inet),
        "fast open",
        (_RETURN, _ERRNO | errno.EOPNOTSUPP),  # as where it is switched off, so a client falls back on `connect`
        "allow",
        (_RETURN, _ALLOW),
        "unknown",
        (_RETURN, _ERRNO | errno.ENOSYS),
    ]
    code = [step for step in steps if not isinstance(step, str)]
    labels = [step for step in steps if isinstance(step, str)]
    places = {label: steps.index(label) - before for before, label in enumerate(labels)}
    packed = b""
    for at, step in enumerate(code, 1):
        jumps = [places[label] - at if label else 0 for label in step[2:] or ("", "")]
        packed += struct.pack("HBBI", step[0], *jumps, step[1])
    return packed


def _install(for_inet: int, flags: int) -> int:
    machine = os.uname().machine
    code = ctypes.create_string_buffer(steps := program(machine, for_inet))
    header = struct.pack("HP", len(steps) // 8, ctypes.addressof(code))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(MACHINES[machine][-1], _SET_FILTER, flags, header)
    return result
