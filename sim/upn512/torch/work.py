"""An operation in flight, as torch knows it."""

from collections.abc import Sequence
from concurrent import futures
from datetime import timedelta
from functools import partial
from threading import Thread
from typing import NamedTuple

import torch
import torch.distributed as dist

from upn512.protocol import RunError
from upn512.service.client import Client, Outcome
from upn512.service.messages import Post

from .tensors import pack, unpack


class Request(NamedTuple):
    """A post with the tensors that it reads, and those that it fills."""

    post: Post
    inputs: Sequence[torch.Tensor]
    outputs: Sequence[torch.Tensor]


class UpnWork(dist.Work):
    """Posts its requests, and ends when all have. `value` is what its future then holds."""

    def __init__(self, client: Client, requests: Sequence[Request], value: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._client = client
        self._posts = [request.post for request in requests]
        self._value = list(value)
        self._followed = False
        self._future: torch.futures.Future[list[torch.Tensor]] | None = None
        self._parts: list[futures.Future[int | None]] = []
        for post, inputs, outputs in requests:
            self._parts.append(futures.Future())
            client.post(post, pack(inputs)).add_done_callback(partial(_fill, outputs, self._parts[-1]))

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A `timeout` of zero is none. One that passes leaves the operation in flight."""
        self._follow(blocks=True)
        seconds = timeout.total_seconds() if timeout else None
        if futures.wait(self._parts, seconds).not_done:
            raise RunError(f"{self._posts[0]} has not ended within {seconds:g} s")
        self.result()
        return True

    def get_future(self) -> "torch.futures.Future[list[torch.Tensor]]":
        if self._future is None:
            self._follow(blocks=False)
            ended: torch.futures.Future[None] = torch.futures.Future()
            # DDP reads the future in C++, which sees an error only if a callback raised it.
            self._future = ended.then(lambda _: self.result())
            # Callbacks may wait for further operations, so each future has a thread to run them on.
            Thread(target=self._signal, args=[ended], daemon=True).start()
        return self._future

    def is_completed(self) -> bool:
        self._follow(blocks=False)
        return all(part.done() for part in self._parts)

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def exception(self) -> BaseException | None:
        return next((part.exception() for part in self._parts if part.done() and part.exception()), None)

    def result(self) -> list[torch.Tensor]:
        self._follow(blocks=False)
        for part in self._parts:
            part.result()
        return self._value

    def _source_rank(self) -> int:
        source = self._parts[0].result()
        return -1 if source is None else self._posts[0].members.index(source)

    source_rank = _source_rank

    def _follow(self, *, blocks: bool) -> None:
        """Even if the operation has ended: what the fabric hears must not depend on who was faster."""
        if blocks or not self._followed:
            self._followed = True
            for post in self._posts:
                self._client.follow(post.ticket, blocks=blocks)

    def _signal(self, ended: "torch.futures.Future[None]") -> None:
        futures.wait(self._parts)
        ended.set_result(None)


def _fill(
    outputs: Sequence[torch.Tensor], filled: futures.Future[int | None], arrived: futures.Future[Outcome]
) -> None:
    try:
        data, source = arrived.result()
        unpack(data, outputs)
    except Exception as error:
        filled.set_exception(error)
    else:
        filled.set_result(source)
