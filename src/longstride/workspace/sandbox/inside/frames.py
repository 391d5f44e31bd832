"""The messages between the runtime and the executor: a length, JSON, and open files."""

import _json
import _socket
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Plain:
    """What the `json` module would tell its scanner."""

    strict, parse_float, parse_int, parse_constant = True, float, int, float

    def __getattr__(self, hook: str) -> None:
        """No hook is set, whichever this Python asks for: 3.15 added one."""


def send(channel: _socket.socket, message: dict[str, object], files: tuple[int, ...] = ()) -> None:
    import json

    _send(channel, json.dumps(message), files)


def report(
    channel: _socket.socket, event: str, files: tuple[int, ...] = (), *, job: int = 0, code: int = 0, idle: bool = False
) -> None:
    """The executor's `send`."""
    _send(channel, f'{{"event": "{event}", "job": {job}, "code": {code}, "idle": {str(idle).lower()}}}', files)


def receive(channel: _socket.socket) -> tuple[bytes, list[int]]:
    """The next message's JSON, which is empty once the other end is gone."""
    try:
        size, files = receive_files(channel, 4, 2)
        body = bytearray()
        while missing := int.from_bytes(size, "big") - len(body):
            if not (part := channel.recv(min(missing, 65536))):
                return b"", []
            body += part
    except ConnectionError:
        return b"", []
    for file in files:
        os.set_inheritable(file, False)
    return bytes(body), files


def parse(body: bytes) -> "dict[str, Any]":
    order: dict[str, Any] = _json.make_scanner(_Plain())(body.decode(), 0)[0]  # type: ignore[arg-type]
    return order


def send_files(channel: _socket.socket, data: bytes, files: tuple[int, ...]) -> None:
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(files)}i", *files))
    channel.sendmsg([data], [rights] if files else [])


def receive_files(channel: _socket.socket, size: int, most: int) -> tuple[bytes, list[int]]:
    data, extras, _, _ = channel.recvmsg(size, _socket.CMSG_LEN(4 * most))
    rights = b"".join(it for level, kind, it in extras if (level, kind) == (_socket.SOL_SOCKET, _socket.SCM_RIGHTS))
    return data, list(struct.unpack_from(f"{len(rights) // 4}i", rights))


def _send(channel: _socket.socket, text: str, files: tuple[int, ...]) -> None:
    body = text.encode()
    send_files(channel, len(body).to_bytes(4, "big"), files)
    channel.sendall(body)
