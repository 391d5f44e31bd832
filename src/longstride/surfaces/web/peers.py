"""Telling a connection that comes from an agent's sandbox.

Under Landlock a command can reach a loopback service that started after its run did. But each of its sockets is tied
to the loopback device, which it cannot undo and no browser does, and Linux tells that of any socket: see sock_diag(7).
"""

import functools
import ipaddress
import socket
import struct
import sys

Address = tuple[str, int]
_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ANY = 4, 20, 1, 0xFFFFFFFF
_LOOPBACK_DEVICE = 1


def is_sandboxed(client: Address, server: Address) -> bool:
    if not can_tell():
        return False
    if (device := _device_of(client, server)) is not None:
        return device == _LOOPBACK_DEVICE
    # It is on another machine; or else it has reset the connection so as not to be seen, which takes our end too.
    return _device_of(server, client) is None


@functools.cache
def can_tell() -> bool:
    if sys.platform != "linux":
        return False
    try:
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as ours:
            return _device_of(ours.getsockname(), ours.getpeername()) is not None
    except OSError:
        return False


def _device_of(local: Address, remote: Address) -> int | None:
    """Of this machine's socket with those ends, if there is one. It is 0 for one that is not tied."""
    hosts = [ipaddress.ip_address(host) for host, _ in (local, remote)]
    hosts = [getattr(host, "ipv4_mapped", None) or host for host in hosts]
    family = socket.AF_INET if hosts[0].version == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", local[1], remote[1], hosts[0].packed, hosts[1].packed)
    body = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY) + ends
    body += struct.pack("=III", _LOOPBACK_DEVICE, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(body), _BY_FAMILY, _REQUEST, 0, 0) + body)
        answer = kernel.recv(4096)
    # With no such connection, the kernel may offer the socket that listens at that port.
    found = struct.unpack_from("=H", answer, 4)[0] == _BY_FAMILY and answer[20:24] == ends[:4]
    return struct.unpack_from("=I", answer, 56)[0] if found else None
