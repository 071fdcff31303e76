"""The process that holds a job's fabric. `client.start_server` starts it."""

import json
import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX, Thread

from upn512.engine import Cluster
from upn512.protocol import InputError, RunError

from .channel import Channel
from .matching import in_words
from .messages import Join, Leave, Message, Post, Ready, Result, Wait
from .report import as_text, summary
from .runner import Runner
from .schedule import Scheduler
from .settings import Settings

_Heard = tuple["_Connection", Message | RunError, bytes]


class _Connection:
    """It reads and writes on threads of its own, so that a rank that has stopped holds up no other."""

    def __init__(self, channel: Channel, heard: SimpleQueue[_Heard]) -> None:
        self._channel = channel
        self._heard = heard
        self._writer = ThreadPoolExecutor(1)
        Thread(target=self._read, daemon=True).start()

    def send(self, message: Message, payload: bytes = b"") -> None:
        self._writer.submit(self._channel.send, message, payload)

    def close(self) -> None:
        """After all that has been sent."""
        self._writer.submit(self._channel.close)

    def _read(self) -> None:
        try:
            message = None
            while not isinstance(message, Leave):
                message, payload = self._channel.receive()
                self._heard.put((self, message, payload))
        except RunError as error:
            self._heard.put((self, error, b""))


class Server:
    """Serves one job of `ranks` ranks."""

    def __init__(self, listener: socket.socket, ranks: int) -> None:
        self._ranks = ranks
        self._heard: SimpleQueue[_Heard] = SimpleQueue()
        self._connections: dict[int, _Connection] = {}
        """By rank, those that have joined and not gone."""
        self._rank_of: dict[_Connection, int] = {}
        self._seconds = 0.0
        """Real time, without what simulating has taken: that counts towards no timeout."""
        Thread(target=self._accept, args=[listener], daemon=True).start()

    def admit(self, timeout: float) -> None:
        """Wait until all ranks have joined."""
        while missing := set(range(self._ranks)) - self._connections.keys():
            if (heard := self._next(timeout - self._seconds)) is None:
                raise RunError(f"{in_words(missing)} did not join within {timeout:g} s")
            connection, message, _ = heard
            if connection in self._rank_of:
                raise RunError(f"rank {self._rank_of[connection]} has died")
            if isinstance(message, Join) and message.rank in missing:
                self._connections[message.rank], self._rank_of[connection] = connection, message.rank
            else:
                connection.send(Ready(f"a job of {self._ranks} ranks has no place for {message}"))

    def announce(self, error: str | None = None) -> None:
        """Tell the ranks that the fabric is up, or why it will not be."""
        for connection in self._connections.values():
            connection.send(Ready(error))

    def serve(self, cluster: Cluster, settings: Settings) -> None:
        """Run until all ranks have gone, and report. The last to leave is kept until the process ends."""
        runner = Runner(cluster, settings.algo)
        scheduler = Scheduler(runner, self._ranks, settings.patience, self._reply)
        while (pause := scheduler.turn(self._seconds)) == 0 or self._connections:
            while heard := self._next(pause):
                self._take(scheduler, *heard)
                pause = 0
        report = summary(cluster, settings, runner.account, scheduler.raced)
        print(as_text(report), file=sys.stderr, flush=True)
        if settings.report:
            settings.report.write_text(json.dumps(report, indent=2) + "\n")

    def _take(
        self, scheduler: Scheduler, connection: _Connection, message: Message | RunError, payload: bytes
    ) -> None:
        if (rank := self._rank_of.get(connection)) not in self._connections:
            return
        if isinstance(message, Post | Wait | Leave):
            scheduler.take(rank, message, payload)
        else:
            scheduler.lose(rank, str(message) if isinstance(message, RunError) else f"sent {message}")
        if not isinstance(message, Post | Wait):
            del self._connections[rank]
            if self._connections:
                connection.close()

    def _reply(self, rank: int, result: Result, output: bytes) -> None:
        if rank in self._connections:
            self._connections[rank].send(result, output)

    def _next(self, timeout: float | None) -> _Heard | None:
        start = time.monotonic()
        try:
            return self._heard.get(timeout=None if timeout is None else min(max(timeout, 0), TIMEOUT_MAX))
        except Empty:
            return None
        finally:
            self._seconds += time.monotonic() - start

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(PermissionError):
                _Connection(Channel(listener.accept()[0]), self._heard)


def main(descriptor: str, path: str, ranks: str, timeout: str) -> None:
    """Serve on the listening socket with that descriptor and path."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server = Server(socket.socket(fileno=int(descriptor)), int(ranks))
    try:
        try:
            server.admit(float(timeout))
        finally:
            shutil.rmtree(Path(path).parent)
        settings = Settings.read(os.environ)
        cluster = settings.open(int(ranks))
    except (InputError, RunError) as error:
        server.announce(str(error))
        return
    with cluster:
        for warning in cluster.warnings:
            print(f"upn: {warning}", file=sys.stderr)
        server.announce()
        server.serve(cluster, settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
