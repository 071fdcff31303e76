"""`torch.distributed`'s calls, as posts to the fabric. Torch fixes these methods' names and arguments."""

from collections.abc import Sequence
from itertools import count
from operator import index
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from upn512.protocol import InputError
from upn512.service.client import Client
from upn512.service.messages import Kind, Post

from .tensors import sizes, type_name
from .work import Request, UpnWork

NAME = "upn"
Tensors = Sequence[Tensor]

_tickets = count()


class UpnGroup(dist.ProcessGroup):
    """`members` and `rank` are ranks of the job. Torch's arguments are ranks of the group."""

    def __init__(
        self,
        client: Client,
        members: tuple[int, ...],
        rank: int,
        name: str,
        timeout: float,
        *,
        first: bool = False,
    ) -> None:
        super().__init__(members.index(rank), len(members))
        self.client = client
        self.destroyed = False
        self._members = members
        self._name = name
        self._timeout = timeout
        self._first = first

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def shutdown(self) -> None:
        self.destroyed = True
        if self._first:
            self.client.leave()

    abort = shutdown

    # Reductions

    def allreduce(self, tensors: Tensors, opts: Any = None) -> UpnWork:
        return self._work(*(self._reduction(Kind.ALL_REDUCE, [each], [each], opts) for each in tensors))

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> UpnWork:
        outputs = tensors if opts.rootRank == self.rank() else []
        return self._work(self._reduction(Kind.REDUCE, tensors, outputs, opts, opts.rootRank), value=tensors)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> UpnWork:
        return self._work(*(self._reduce_scatter(*pair, opts) for pair in zip(outputs, inputs, strict=True)))

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> UpnWork:
        return self.reduce_scatter(outputs, [self._blocks(each.reshape(-1)) for each in inputs], opts)

    def reduce_scatter_single(self, output: Tensor, data: Tensor, opts: Any = None) -> UpnWork:
        return self.reduce_scatter_single_coalesced([output], [data], opts)

    # Copies

    def broadcast(self, tensors: Tensors, opts: Any) -> UpnWork:
        inputs, outputs = (tensors, ()) if opts.rootRank == self.rank() else ((), tensors)
        request = self._request(Kind.BROADCAST, inputs, outputs, opts.rootRank, sizes=sizes(tensors))
        return self._work(request, value=tensors)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> UpnWork:
        pairs = zip(outputs, inputs, strict=True)
        return self._work(*(self._all_gather(blocks, data, sizes(blocks)) for blocks, data in pairs))

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> UpnWork:
        return self.allgather(list(zip(*outputs, strict=True)), inputs)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> UpnWork:
        pairs = zip(outputs, inputs, strict=True)
        return self._work(
            *(self._all_gather([out], data, sizes([data]) * self.size()) for out, data in pairs)
        )

    def all_gather_single(self, output: Tensor, data: Tensor, opts: Any = None) -> UpnWork:
        return self.all_gather_single_coalesced([output], [data])

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> UpnWork:
        return self._work(self._exchange(Kind.ALL_TO_ALL, inputs, outputs))

    def all_to_all_single(
        self, output: Tensor, data: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> UpnWork:
        inputs, outputs = self._blocks(data, input_rows), self._blocks(output, output_rows)
        return self._work(self._exchange(Kind.ALL_TO_ALL, inputs, outputs), value=[output])

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> UpnWork:
        root, (data,) = opts.rootRank, inputs
        blocks = outputs[0] if root == self.rank() else self._only(None, data)
        return self._work(self._exchange(Kind.GATHER, self._only(root, data), blocks, root))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> UpnWork:
        root, (output,) = opts.rootRank, outputs
        blocks = inputs[0] if root == self.rank() else self._only(None, output)
        return self._work(self._exchange(Kind.SCATTER, blocks, self._only(root, output), root), value=outputs)

    def barrier(self, opts: Any = None) -> UpnWork:
        return self._work(self._request(Kind.BARRIER, (), ()))

    # Messages

    def send(self, tensors: Tensors, destination: int, tag: int = 0) -> UpnWork:
        fields = {"sizes": sizes(tensors), "tag": index(tag)}
        return self._work(self._request(Kind.SEND, tensors, (), destination, **fields))

    def recv(self, tensors: Tensors, source: int | None, tag: int = 0) -> UpnWork:
        return self._work(self._request(Kind.RECV, (), tensors, source, sizes=sizes(tensors), tag=index(tag)))

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> UpnWork:
        return self.recv(tensors, None, tag)

    # Requests. Making one checks it, and nothing is posted before all of a call's have been made.

    def _work(self, *requests: Request, value: Tensors | None = None) -> UpnWork:
        outputs = [tensor for request in requests for tensor in request.outputs]
        return UpnWork(self.client, requests, outputs if value is None else value)

    def _request(
        self, kind: Kind, inputs: Tensors, outputs: Tensors, peer: int | None = None, **fields: Any
    ) -> Request:
        if peer is not None and not 0 <= peer < self.size():
            raise InputError(f"a group of {self.size()} ranks has no rank {peer}")
        fields |= {
            "dtype": type_name([*inputs, *outputs]),
            "peer": None if peer is None else self._members[peer],
        }
        post = Post(next(_tickets), kind, self._name, self._members, self._timeout, **fields)
        return Request(post, inputs, outputs)

    def _reduction(
        self, kind: Kind, inputs: Tensors, outputs: Tensors, opts: Any, root: int | None = None
    ) -> Request:
        given = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
        op = getattr(given, "op", given).name.lower()
        if op == "premul_sum":
            op, inputs = "sum", [(each.detach() * given.factor).to(each.dtype) for each in inputs]
        return self._request(kind, inputs, outputs, root, sizes=sizes(inputs), op=op)

    def _reduce_scatter(self, output: Tensor, blocks: Tensors, opts: Any) -> Request:
        self._check_blocks(sizes(blocks), own=output)
        return self._reduction(Kind.REDUCE_SCATTER, blocks, [output], opts)

    def _all_gather(self, outputs: Tensors, data: Tensor, blocks: tuple[int, ...]) -> Request:
        self._check_blocks(blocks, own=data)
        if sum(sizes(outputs)) != sum(blocks):
            raise InputError(f"the output must have {sum(blocks)} bytes, not {sum(sizes(outputs))}")
        return self._request(Kind.ALL_GATHER, [data], outputs, sizes=blocks)

    def _exchange(self, kind: Kind, inputs: Tensors, outputs: Tensors, root: int | None = None) -> Request:
        self._check_blocks(sizes(inputs))
        self._check_blocks(sizes(outputs))
        return self._request(kind, inputs, outputs, root, sizes=sizes(inputs), expects=sizes(outputs))

    def _check_blocks(self, blocks: tuple[int, ...], own: Tensor | None = None) -> None:
        if len(blocks) != self.size():
            raise InputError(f"a group of {self.size()} ranks needs as many blocks, not {len(blocks)}")
        if own is not None and sizes([own]) != (blocks[self.rank()],):
            raise InputError(
                f"this rank's block has {blocks[self.rank()]} bytes, and its tensor {own.nbytes}"
            )

    def _blocks(self, tensor: Tensor, rows: Sequence[int] = ()) -> Tensors:
        """Views with that many rows each, or else with equal shares."""
        if not rows and len(tensor) % self.size():
            raise InputError(f"{len(tensor)} rows cannot be shared equally among {self.size()} ranks")
        if rows and (sum(rows) != len(tensor) or min(rows) < 0):
            raise InputError(f"{len(tensor)} rows cannot be split into {list(rows)}")
        return list(tensor.data.split(list(rows) or [len(tensor) // self.size()] * self.size()))

    def _only(self, rank: int | None, tensor: Tensor) -> Tensors:
        """Blocks that are all empty, except for that rank's."""
        return [tensor if each == rank else torch.empty(0, dtype=tensor.dtype) for each in range(self.size())]
