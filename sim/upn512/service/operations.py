"""Each operation as a program for the cluster, from its ranks' input bytes to their output bytes."""

from collections.abc import Sequence

import numpy as np

from upn512.host.api import Device, Group
from upn512.numerics.formats import Array

from .matching import Operation
from .messages import Kind
from .reductions import reduction

Outputs = list[bytes]
"""For each part of an operation. One that has no output, such as a send, has no bytes."""


async def message(xpus: Sequence[Device], operation: Operation) -> Outputs:
    """A send and its receive. The xPUs match them in order, so the ranks' tag is not needed."""
    send, receive = operation
    received = xpus[receive.rank].recv(send.rank)
    await xpus[send.rank].send(receive.rank, send.data)
    return [b"", (await received).data.tobytes()]


async def collective(group: Group, operation: Operation, algo: str) -> Outputs:
    """Whatever only copies moves as bytes, so it takes any type."""
    post = operation[0].post
    root = 0 if post.peer is None else post.members.index(post.peer)
    data: list[Array] = [np.frombuffer(part.data, np.uint8) for part in operation]
    if post.kind is Kind.BARRIER:
        await group.barrier(algo=algo)
        return [b""] * len(group)
    if post.kind.reduces:
        results = await reduction(group, post, data, root, algo)
    elif post.kind is Kind.BROADCAST:
        results = await group.broadcast([data[root]] * len(group), root=root, algo=algo)
    elif post.kind is Kind.ALL_GATHER:
        results = await group.all_gather(data, counts=post.sizes, algo=algo)
    else:
        counts = [part.post.sizes for part in operation]
        even = len({size for row in counts for size in row}) == 1
        results = await group.all_to_all(data, counts=None if even else counts, algo=algo)
    outputs = [result.tobytes() for result in results]
    if post.kind is Kind.REDUCE:
        return [output if rank == root else b"" for rank, output in enumerate(outputs)]
    return outputs
