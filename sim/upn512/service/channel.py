"""A connection between two processes of one user. It carries JSON and raw bytes, and never a pickle."""

import json
import os
import socket
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, get_args

from upn512.protocol import RunError

from .messages import Kind, Message, Post

_TYPES: dict[str, type[Message]] = {each.__name__: each for each in get_args(Message)}
_LONGEST_HEADER = 1 << 20
_CREDENTIALS = struct.Struct("iII")
"""A peer's process, user and group."""


class Channel:
    """One thread may send while another receives."""

    def __init__(self, connected: socket.socket) -> None:
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if (user := _CREDENTIALS.unpack(credentials)[1]) != os.geteuid():
            connected.close()
            raise PermissionError(f"the other end of the socket belongs to user {user}")
        connected.setblocking(True)
        self._connection = Connection(connected.detach())

    def send(self, message: Message, payload: bytes | bytearray = b"") -> None:
        """Raises `OSError` if the other end has gone."""
        self._connection.send_bytes(json.dumps([type(message).__name__, vars(message)]).encode())
        self._connection.send_bytes(payload)

    def receive(self) -> tuple[Message, bytes]:
        """The next message with its payload. Raises `RunError` if there will be none."""
        try:
            message = _decode(self._connection.recv_bytes(_LONGEST_HEADER))
            return message, self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            raise RunError("has died") from error
        except (ValueError, TypeError, KeyError) as error:
            raise RunError("sent a malformed message") from error

    def close(self) -> None:
        self._connection.close()


def _decode(header: bytes) -> Message:
    name, given = json.loads(header)
    fields: dict[str, Any] = dict(given)
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    if _TYPES[name] is Post:
        fields["kind"] = Kind(fields["kind"])
    return _TYPES[name](**fields)


def listen(backlog: int) -> tuple[socket.socket, Path]:
    """A listening socket and its path, in a new folder that only this user can enter."""
    path = Path(tempfile.mkdtemp(prefix="upn-"), "fabric")
    listener = socket.socket(socket.AF_UNIX)
    with _short(path) as address:
        listener.bind(address)
    path.chmod(0o600)
    listener.listen(backlog)
    return listener, path


def connect(path: Path) -> Channel:
    """Raises `OSError` unless a process of this user listens there."""
    with socket.socket(socket.AF_UNIX) as connecting, _short(path) as address:
        connecting.connect(address)
        return Channel(connecting)


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """Another name for `path`. A socket's address holds 107 bytes, and `TMPDIR` may be longer."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
