"""An executor on a Dask cluster."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any

from upn512.protocol import InputError, RunError

CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 600
NO_WORKER_SECONDS = 30
"""How long a run goes on without any worker. Dask restarts one in a few seconds."""


@contextmanager
def open_cluster(address: str) -> Iterator[Executor]:
    """The scheduler gives the jobs of a worker that dies to another. If none is left, the jobs fail."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install upn512[cluster]") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}") from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}", file=sys.stderr)
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise RunError(f"no worker joined {address} in {FIRST_WORKER_SECONDS} s") from error
        with _WatchedExecutor(client, address) as executor:
            yield executor


class _WatchedExecutor(Executor):
    """Dask's own executor waits for ever for a worker."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._futures: dict[Future[Any], Any] = {}
        """Each future that was handed out, and Dask's, which must stay referenced for its job to run."""
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, daemon=True)
        self._watchdog.start()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def settle(remote: Any) -> None:
            with suppress(InvalidStateError):
                try:
                    future.set_result(remote.result())
                except BaseException as error:  # a cancellation is no `Exception`
                    lost = RunError(f"the scheduler at {self._address} dropped the job")
                    future.set_exception(error if remote.status == "error" else lost)

        def fetch(remote: Any) -> None:
            # A fetch never ends if the client closes under it, and Python waits for Dask's thread at exit.
            if not self._closed.is_set():
                threading.Thread(target=settle, args=(remote,), daemon=True).start()

        self._futures[future] = self._client.submit(function, *args, pure=False, **kwargs)
        self._futures[future].add_done_callback(fetch)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()

    def _watch(self) -> None:
        last_seen = time.monotonic()
        while not self._closed.wait(1):
            if self._has_workers():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > NO_WORKER_SECONDS:
                reason = f"every worker of {self._address} died, and none joined in {NO_WORKER_SECONDS:g} s"
                for future in list(self._futures):
                    with suppress(InvalidStateError):
                        future.set_exception(RunError(reason))

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads(callback_timeout=CONNECT_SECONDS))
        except Exception:  # Dask's errors for a lost scheduler share no base class
            return False
