"""A rank's end: it starts the server, posts operations, and hears of their ends."""

import atexit
import os
import subprocess
import sys
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread

from upn512.protocol import RunError

from .channel import connect, listen
from .messages import Join, Leave, Message, Post, Ready, Result, Wait

Outcome = tuple[bytes, int | None]
"""A rank's output, and the sender if it is a message."""


def start_server(ranks: int, timeout: float) -> Path:
    """Start a fabric in a process of its own, which ends with its last rank. Returns its socket's path."""
    listener, path = listen(ranks)
    with listener:
        arguments = map(str, (listener.fileno(), path, ranks, timeout))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "upn512.service.server", *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
    Thread(target=process.wait, daemon=True).start()
    return path


class Client:
    """Joins the fabric, and returns once all ranks have and it is up. Any thread may use it."""

    def __init__(self, path: Path, rank: int) -> None:
        try:
            self._channel = connect(path)
            self._channel.send(Join(rank))
            answer, _ = self._channel.receive()
        except (OSError, RunError) as error:
            raise RunError(
                f"rank {rank} cannot join the fabric at {path}; all ranks must run on one machine, "
                f"as one user, and start within the timeout ({error.__cause__ or error!r})"
            ) from error
        if answer != Ready():
            self._channel.close()
            raise RunError(f"the fabric could not start: {getattr(answer, 'error', answer)}")
        self._sending = Lock()
        self._book = Lock()
        """Guards `_open` and `_ended`. The reader takes only this one, so a long send never holds it up."""
        self._open: dict[int, Future[Outcome]] = {}
        self._ended: str | None = None
        """Why nothing more can be posted."""
        self._reader = Thread(target=self._read, name="upn-results", daemon=True)
        self._reader.start()
        atexit.register(self.leave)
        os.register_at_fork(after_in_child=self._disown)

    def post(self, post: Post, data: bytes | bytearray = b"") -> Future[Outcome]:
        """Start this rank's part. The future's callbacks run on the reader's thread, and must not wait."""
        future: Future[Outcome] = Future()
        with self._book:
            if self._ended:
                raise RunError(self._ended)
            self._open[post.ticket] = future
        self._send(post, data)
        return future

    def follow(self, ticket: int, *, blocks: bool) -> None:
        """Let simulated time pass until that operation has ended. It does not wait itself."""
        if not self._ended:
            self._send(Wait(ticket, blocks))

    def leave(self) -> None:
        """The last rank to leave returns only after the report has been written."""
        if not self._ended:
            self._ended = "this rank has left the fabric"
            self._send(Leave())
            self._reader.join()

    def _send(self, message: Message, payload: bytes | bytearray = b"") -> None:
        # If the server has gone, the reader finds out too, and fails all that is open.
        with self._sending, suppress(OSError):
            self._channel.send(message, payload)

    def _read(self) -> None:
        with suppress(RunError):
            while True:
                result, output = self._channel.receive()
                assert isinstance(result, Result)
                with self._book:
                    future = self._open.pop(result.ticket)
                if result.error is None:
                    future.set_result((output, result.source))
                else:
                    future.set_exception(RunError(result.error))
        with self._book:
            self._ended = self._ended or "the fabric's process has died"
            unfinished, self._open = self._open, {}
        for future in unfinished.values():
            future.set_exception(RunError(self._ended))
        with self._sending:
            self._channel.close()

    def _disown(self) -> None:
        """A forked child, such as a data loader, would keep the connection open after the rank had died."""
        self._book, self._ended = Lock(), "a forked process cannot use its parent's fabric"
        self._channel.close()
