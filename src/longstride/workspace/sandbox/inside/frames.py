"""The messages between the runtime and the executor: a length, JSON, and open files."""

import json
import os
import socket


def send(channel: socket.socket, message: dict[str, object], files: tuple[int, ...] = ()) -> None:
    body = json.dumps(message).encode()
    socket.send_fds(channel, [len(body).to_bytes(4, "big")], files)
    channel.sendall(body)


def receive(channel: socket.socket) -> tuple[bytes, list[int]]:
    """The next message's JSON, which is empty once the other end is gone."""
    try:
        size, files, _, _ = socket.recv_fds(channel, 4, 2)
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
