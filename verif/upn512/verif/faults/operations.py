"""Random operations of every kind, each with the bytes that it must give."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from random import Random
from typing import Any, NamedTuple

import numpy as np

from upn512.engine import Cluster
from upn512.host.api import Device, Group
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.host.moe.reference import reference as moe_reference
from upn512.host.moe.routing import Routing
from upn512.host.runtime.loop import Handle
from upn512.numerics import compress, decompress, random_tensor
from upn512.numerics.formats import Array
from upn512.protocol import DType, Op


class Operation(NamedTuple):
    """Once `handle` has succeeded, `outcome(value)` must give two equal byte strings."""

    name: str
    handle: Handle[Any]
    outcome: Callable[[Any], tuple[bytes, bytes]]
    needs: Handle[Any] | None = None
    """If that failed, this one may rightly wait for ever, or read bytes that it did not write."""


def _tensor(rng: Random, shape: tuple[int, ...], dtype: DType = DType.BF16) -> Array:
    return random_tensor(shape, dtype, rng.getrandbits(32))


def _size(rng: Random, most: int) -> int:
    return rng.choice((rng.randrange(20), rng.randrange(most), rng.randrange(most)))


def _bulk_bytes(cluster: Cluster) -> int:
    """More than one link moves in a timeout."""
    timing = cluster.timing
    return cluster.config.max_frame_bytes * (timing.timeout // timing.frame_turn + 2)


def _pair(rng: Random, cluster: Cluster) -> Sequence[Device]:
    return rng.sample(cluster.xpus, 2)


def _equals(expected: bytes, actual: Callable[[Any], bytes]) -> Callable[[Any], tuple[bytes, bytes]]:
    return lambda value: (actual(value), expected)


def memory(rng: Random, cluster: Cluster) -> Iterator[Operation]:
    """Overlapping stores and loads. A store that took effect twice, or late, shows in a later load."""
    xpu, owner = _pair(rng, cluster)
    most = xpu.largest_access
    region, shadow, stores = owner.register(300), bytearray(300), []
    for _ in range(rng.randint(1, 5)):
        offset, data = rng.randrange(44), rng.randbytes(rng.randint(1, most))
        shadow[offset : offset + len(data)] = data
        stores.append(xpu.store(region.at(offset), data))
        stored = cluster.loop.gather(stores, f"stores from {xpu} to {owner}")
        yield Operation("load", xpu.load(region, most), _equals(bytes(shadow[:most]), bytes), stored)
    yield Operation("store", stored, _equals(bytes(shadow), lambda _: region.array.tobytes()))


def messages(rng: Random, cluster: Cluster) -> Iterator[Operation]:
    """Messages with one tag. One that was delivered twice would take the next one's buffer."""
    sender, receiver = _pair(rng, cluster)
    tag, sends = rng.getrandbits(32), []
    for _ in range(rng.randint(1, 3)):
        data = rng.randbytes(_size(rng, 12_000))
        sends.append(sender.send(receiver.number, data, tag=tag))
        sent = cluster.loop.gather(sends, f"messages from {sender} to {receiver}")
        received = receiver.recv(sender.number, tag=tag)
        yield Operation("recv", received, _equals(data, lambda message: message.data.tobytes()), sent)
    yield Operation("send", sent, _equals(bytes(len(sends)), lambda values: bytes(len(values))))


def tensors(rng: Random, cluster: Cluster, nbytes: int = 0) -> Iterator[Operation]:
    """A push with a fence, and a pull."""
    xpu, owner = _pair(rng, cluster)
    tensor, compressed = _tensor(rng, (nbytes // 2 or 1 + _size(rng, 10_000),)), rng.random() < 0.3
    expected = (decompress(*compress(tensor), DType.BF16) if compressed else tensor).tobytes()
    target = owner.register(np.zeros_like(tensor))
    confirm, priority = rng.choice(("explicit", "implicit")), rng.randrange(4)
    xpu.push(target, tensor, confirm=confirm, compress=compressed, priority=priority)
    pulled = xpu.pull(owner.register(tensor), compress=compressed, priority=priority)
    yield Operation("pull", pulled, _equals(expected, np.ndarray.tobytes))
    yield Operation("push", xpu.fence(), _equals(expected, lambda _: target.array.tobytes()))


def collective(rng: Random, group: Group, nbytes: int = 0) -> Iterator[Operation]:
    """Any symmetric collective by any algorithm and at any priority, half of the time in place."""
    kind, ranks = rng.choice((*SYMMETRIC, Collective.ALL_REDUCE, Collective.ALL_REDUCE)), len(group)
    unsuited = [Algo.PULL] * (not kind.reduces) + [Algo.HIERARCHICAL] * (len(group.leaves) < 2)
    algo = rng.choice([Algo.SWITCH, *(algo for algo in Algo if algo not in unsuited)])
    if kind is Collective.BARRIER:
        yield Operation("barrier", group.barrier(algo=algo), _equals(b"None", lambda value: b"%r" % value))
        return
    dtype = rng.choice(group.sizing.config.dtypes)
    elements = (
        (nbytes or _size(rng, 24_000)) // dtype.itemsize // (ranks if kind is Collective.ALL_GATHER else 1)
    )
    data = _tensor(rng, (ranks, elements - elements % ranks if kind.splits else elements), dtype)
    op = rng.choice((Op.SUM, *group.sizing.config.ops(dtype))) if kind.reduces else Op.SUM
    call = Call(kind, algo, op=op, root=rng.randrange(ranks) if kind.rooted else 0, priority=rng.randrange(4))
    expected = reference(call.of(dtype, data.shape[1]), data, group.leaves).tobytes()
    in_place = kind.output_count(data.shape[1], ranks) == data.shape[1] and rng.random() < 0.5
    handle = group.start(call, data, data if in_place else None)
    yield Operation(f"{kind} by {algo}", handle, _equals(expected, np.ndarray.tobytes))


def experts(rng: Random, group: Group) -> Iterator[Operation]:
    """A small mixture-of-experts layer."""
    hidden, algo = rng.choice((128, 1280)), rng.choice((Algo.SWITCH, Algo.SWITCH, Algo.DIRECT))
    routing = Routing.random(
        len(group), rng.randint(1, 4), experts=2 * len(group), choices=2, seed=rng.getrandbits(32)
    )
    vectors = _tensor(rng, (routing.experts, hidden))
    tokens = [_tensor(rng, (len(ids), hidden)) for ids in routing.ids]
    expected = np.concatenate(moe_reference(tokens, routing, vectors)).tobytes()
    handle = group.moe(tokens, routing, vectors, algo=algo)
    yield Operation(f"moe by {algo}", handle, _equals(expected, lambda rows: np.concatenate(rows).tobytes()))


def draw_operations(rng: Random, cluster: Cluster, groups: Sequence[Group]) -> list[Operation]:
    """Start one of the above, or now and then some that take longer than the timeout, side by side."""
    if rng.random() < 0.05:
        nbytes = _bulk_bytes(cluster)
        started = [collective(rng, group, nbytes) for group in rng.sample(groups, 2)]
        return list(chain(*rng.sample([*started, tensors(rng, cluster, nbytes)], rng.randint(1, 3))))
    if rng.random() < 0.45:
        return list(rng.choice((memory, messages, tensors))(rng, cluster))
    return list((experts if rng.random() < 0.15 else collective)(rng, rng.choice(groups)))
