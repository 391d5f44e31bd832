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

# The audit architecture, and the numbers of `socket` and `seccomp`.
MACHINES = {"x86_64": (0xC000003E, 41, 317), "aarch64": (0xC00000B7, 198, 277)}
_IO_URING_SETUP, _X32 = 425, 0x40000000
_LOAD, _EQUAL, _AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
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


def _install(for_inet: int, flags: int) -> int:
    architecture, socket_call, seccomp_call = MACHINES[os.uname().machine]
    program = (
        (_LOAD, 0, 0, 4),
        (_EQUAL, 0, 12, architecture),
        (_LOAD, 0, 0, 0),
        (_AT_LEAST, 10, 0, _X32),
        (_EQUAL, 9, 0, _IO_URING_SETUP),  # it can make sockets with no system call
        (_EQUAL, 0, 6, socket_call),
        (_LOAD, 0, 0, 16),
        (_EQUAL, 4, 0, _socket.AF_UNIX),
        (_EQUAL, 3, 0, _socket.AF_NETLINK),
        (_EQUAL, 3, 0, _socket.AF_INET),
        (_EQUAL, 2, 0, _socket.AF_INET6),
        (_RETURN, 0, 0, _ERRNO | errno.EAFNOSUPPORT),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, for_inet),
        (_RETURN, 0, 0, _ERRNO | errno.ENOSYS),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(seccomp_call, _SET_FILTER, flags, header)
    return result
