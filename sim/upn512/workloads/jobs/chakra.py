"""Chakra execution traces: for each rank, protobuf messages that are the nodes of a graph."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from upn512.protocol import InputError

from .job import (
    COMPUTE,
    GATHER,
    MAX_XPUS,
    RECEIVE,
    SCATTER,
    SEND,
    Job,
    Program,
    Scale,
    Task,
    Transfer,
    amount,
    check_tasks,
    checked_xpus,
    whole_amount,
    within,
)
from .ranks import Ranks
from .sources import Source

FORMAT = "Chakra"

_METADATA, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 1, 4, 5, 6, 7
_COLLECTIVES = (
    *("all-reduce", "reduce", "all-gather", GATHER, SCATTER, "broadcast", "all-to-all"),
    *("reduce-scatter", "reduce-scatter", "barrier"),
)
"""By `comm_type`."""
_SCHEMA = {
    "Metadata": {},
    "Inputs": {1: "bytes values"},
    "Attribute": {
        **{1: "bytes name", 7: "int32 int32", 9: "int64 int64", 11: "uint32 uint32"},
        **{13: "uint64 uint64", 27: "bool flag", 29: "bytes text"},
    },
    "Node": {
        **{1: "uint64 id", 2: "bytes name", 3: "int32 type", 4: "uint64[] control", 5: "uint64[] data"},
        **{7: "uint64 us", 8: "Inputs inputs", 10: "Attribute[] attributes"},
    },
}
"""The fields that a replay needs. The official package has them all, and brings a hundred others along."""
_USED = {b"comm_type", b"comm_size", b"comm_src", b"comm_dst", b"pg_name", b"is_cpu_op"}


class _Node(NamedTuple):
    id: int
    name: str
    type: int
    after: tuple[int, ...]
    us: float
    attributes: dict[str, Any]


def is_chakra(data: bytes) -> bool:
    """Whether the data starts with metadata and a node, each after its length."""
    if not (length := re.match(rb"[\x80-\xff]{0,4}[\0-\x7f]", data)):
        return False
    end = length.end() + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(length[0]))
    return bool(re.match(rb"[\x80-\xff]{0,4}[\0-\x7f][\x08\x12\x18]", data[end : end + 6]))


def read_chakra(sources: Iterable[Source], scale: Scale) -> Job:
    """The job, with a program for each file."""
    ranks, notes = Ranks(), list[str]()
    traces: dict[int, list[_Node]] = {}
    declared: dict[str, Sequence[int]] = {}
    for name, data in sources:
        with within(name):
            traces[ranks.claim(name)] = list(_nodes(data, declared))
    users: dict[str, set[int]] = defaultdict(set)
    least = max(max(members) for members in (traces, *declared.values())) + 1
    for rank, nodes in traces.items():
        for node in nodes:
            if node.type == _COLLECTIVE and "pg_name" in node.attributes:
                users[str(node.attributes["pg_name"])].add(rank)
    known = bool(declared) or len(traces) == least > 1
    xpus = checked_xpus(least) if known and scale.xpus is None else scale.assumed(least, notes)
    if len(traces) == xpus:
        declared = {name: sorted(members) for name, members in users.items()} | declared
    elif unknown := sorted(users.keys() - declared.keys()):
        notes.append(
            f"Groups whose members the trace does not give are taken as all xPUs: {', '.join(unknown)}. "
            "The files of all ranks would tell."
        )
    programs = []
    for rank, nodes in traces.items():
        with within(ranks.files[rank]):
            programs.append(_program(rank, nodes, ranks, defaultdict(lambda: range(xpus), declared)))
    if not any(program.listed for program in programs):
        raise InputError(f"{ranks.files[programs[0].rank]}: it has no communication node with a comm_size")
    return Job(FORMAT, xpus, programs, notes)


def _program(rank: int, nodes: Sequence[_Node], ranks: Ranks, members: dict[str, Sequence[int]]) -> Program:
    program, numbers = Program(rank), {node.id: number for number, node in enumerate(nodes)}
    if len(numbers) < len(nodes):
        twice = next(node.id for number, node in enumerate(nodes) if numbers[node.id] != number)
        raise InputError(f"two nodes have the id {twice}")
    for node in nodes:
        # Converters leave dependencies on nodes that they have removed, and of nodes on themselves.
        after = tuple({numbers[each] for each in node.after if each in numbers and each != node.id})
        with within(f"node {node.id}"):
            if transfer := _transfer(node, rank, ranks, members):
                program.listed.append(transfer)
                program.communicate(node.name, transfer, after)
            else:
                on_xpu = node.type == _COMPUTE and not node.attributes.get("is_cpu_op")
                us = amount(node.us, "its duration")
                program.add(Task(node.name, COMPUTE if on_xpu else "host", after, us))
    return program


def _transfer(node: _Node, rank: int, ranks: Ranks, members: dict[str, Sequence[int]]) -> Transfer | None:
    attributes = node.attributes
    if node.type in (_SEND, _RECEIVE) and "comm_size" in attributes:
        name, key = (SEND, "comm_dst") if node.type == _SEND else (RECEIVE, "comm_src")
        peer = whole_amount(attributes[key], key) if key in attributes else None
        return ranks.message(name, whole_amount(attributes["comm_size"], "comm_size"), rank, peer)
    if node.type != _COLLECTIVE or "comm_type" not in attributes:
        return None
    if (code := attributes["comm_type"]) not in range(len(_COLLECTIVES)):
        raise InputError(f"comm_type must be from 0 to {len(_COLLECTIVES) - 1}, not {code!r:.40}")
    if "comm_size" not in attributes and _COLLECTIVES[code] != "barrier":
        return None
    label = str(attributes.get("pg_name", ""))
    group = ranks.group(f"group {label}" if label else "all", members[label])
    return Transfer.of_input(
        _COLLECTIVES[code], whole_amount(attributes.get("comm_size", 0), "comm_size"), group
    )


def _nodes(data: bytes, declared: dict[str, Sequence[int]]) -> Iterator[_Node]:
    """The nodes. The process groups that they declare go into `declared`."""
    for count, node in enumerate(_messages(data), 1):
        check_tasks(count)
        if node.type == _METADATA or b"process_group:init" in node.name:
            declared.update(_process_groups(_text(node.inputs.values)))
        used = (each for each in node.attributes if each.name in _USED)
        values = {_text(each.name): value for each in used for _, value in each.ListFields()[1:]}
        attributes = {
            key: _text(value) if isinstance(value, bytes) else value for key, value in values.items()
        }
        yield _Node(node.id, _text(node.name), node.type, (*node.control, *node.data), node.us, attributes)


def _process_groups(values: str) -> Iterator[tuple[str, Sequence[int]]]:
    """PyTorch's list of its groups, which is JSON inside a Python string. One of all ranks lists none."""
    for text in re.findall(r"\{[^{}]*\}", values):
        with suppress(ValueError, KeyError, TypeError):
            group = json.loads(text)
            members = [*map(int, group["ranks"])] or range(min(group["group_size"], MAX_XPUS + 1))
            if members:
                yield str(group["pg_name"]), members


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _messages(data: bytes) -> Iterator[Any]:
    try:
        from google.protobuf.message import DecodeError
        from google.protobuf.proto import parse_length_prefixed
    except ImportError as error:
        raise InputError(
            "Chakra traces need upn512's extra `chakra`, which is: pip install protobuf"
        ) from error
    stream, classes = io.BytesIO(data), _classes()
    while (start := stream.tell()) < len(data):
        try:
            message = parse_length_prefixed(classes["Node" if start else "Metadata"], stream)
        except (DecodeError, ValueError, OverflowError) as error:
            raise InputError(f"the Chakra message at byte {start:,} is damaged or cut short") from error
        if start:
            yield message


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            kind, repeated, label = re.split(r"(\[\])? ", declaration)
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            rule = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            message.field.add(name=label, number=number, label=rule, **typed)
    classes: dict[str, Any] = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return classes
