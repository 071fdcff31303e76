"""PyTorch profiler traces, one for each rank: their collectives, groups and steps."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from upn512.protocol import DType, InputError

from ..values import parse_dtype, squash
from .events import Event, Events, communicates, enclosing
from .job import (
    RECEIVE,
    SEND,
    Group,
    Job,
    Program,
    Scale,
    Transfer,
    checked_xpus,
    transfer_name,
    whole_amount,
    within,
)
from .overlap import Activity, Measured, Timeline
from .ranks import Ranks
from .sources import Source

FORMAT = "PyTorch profiler"

_ITEM_BYTES = {
    name: size
    for size, names in {
        1: "byte char bool signedchar unsignedchar int8 uint8 qint8 quint8",
        2: "half bfloat16 float16 short shortint int16 uint16",
        4: "float float32 int int32 uint32 unsignedint complexhalf",
        8: "double float64 long longint longlong int64 uint64 unsignedlong complexfloat complex<float>",
        16: "complexdouble complex<double>",
    }.items()
    for name in names.split()
}
_ANNOTATION = re.compile(r"(nccl|rccl|xccl|hccl|gloo|mpi|ucc):(\w+)")
_NAME = "Collective name"


class _Call(NamedTuple):
    """A collective as the trace records it."""

    name: str
    event: Event
    kernel: Event | None
    """Where it ran, if not on the host."""


def read_kineto(sources: Iterable[Source], scale: Scale) -> Job:
    """The job, with a program for each file."""
    ranks, job = Ranks(), Job(FORMAT, 0, [])
    for name, data in sources:
        with within(name):
            trace = _Trace(Events(data), name, ranks, scale, job.notes)
            if job.xpus not in (0, trace.xpus):
                raise InputError(f"it is from a job of {trace.xpus} xPUs, and the first file of {job.xpus}")
            job.xpus = trace.xpus
            job.programs.append(trace.program())
    if not any(program.listed for program in job.programs):
        raise InputError(
            f"{ranks.files[job.programs[0].rank]}: it records no collective of torch.distributed; "
            "profile a distributed step with the CPU's activities and record_shapes=True"
        )
    return job


class _Trace:
    def __init__(self, events: Events, file: str, ranks: Ranks, scale: Scale, notes: list[str]) -> None:
        self._events, self._ranks, self._notes = events, ranks, notes
        self._calls = sorted(_calls(events), key=lambda call: call.event.start)
        self._operators = [event for event in events.host if event.name.startswith("c10d::")]
        info = events.info
        self._rank = ranks.claim(file, whole_amount(info["rank"], "rank") if "rank" in info else None)
        stated = [call.event.args.get("Group size", 0) for call in self._calls]
        largest = max((whole_amount(size, "Group size") for size in stated), default=0)
        if "world_size" in info:
            self.xpus = scale.fixed_at(whole_amount(info["world_size"], "world_size"))
        else:
            self.xpus = scale._replace(default=largest or scale.default).assumed(largest, notes)
        listing = info.get("pg_config")
        self._members = {
            str(group.get("pg_name")): _numbers(group.get("ranks"))
            for group in (listing if isinstance(listing, list) else ())
            if isinstance(group, dict)
        }

    def program(self) -> Program:
        events, measured, unsized = self._events, [], 0
        for call in self._calls:
            with within(f"the event {call.event.name[:40]!r}"):
                transfer = self._transfer(call)
            unsized += transfer is None
            if transfer:
                stream = f"stream {call.kernel.thread}" if call.kernel else transfer.group.name
                measured.append(Measured(transfer, events.activity(call.kernel or call.event), stream))
        if unsized and all(call.transfer.name == "barrier" for call in measured):
            raise InputError(f"its {unsized} collectives have no sizes; profile with record_shapes=True")
        replayed = {call.activity[:2] for call in measured}
        work = [event for event in events.device if event[:2] not in replayed]
        if kept := max(unsized, sum(map(communicates, work))):
            self._notes.append(f"{kept} collectives have no size in the trace, and keep their measured time.")
        if not any(call.kernel for call in self._calls):
            self._notes.append("The trace has no kernels of collectives, so overlap is judged on the host.")
            workers = {call.event.thread for call in self._calls} - {each.thread for each in self._operators}
            work = [
                each for each in events.host if each.name.startswith("aten::") and each.thread not in workers
            ]
        steps = [event for event in events.host if event.name.startswith("ProfilerStep#")]
        updates = [event.start for event in events.host if event.name.startswith("Optimizer.step")]
        seen = [*(steps or events.host), *work, *(call.event for call in self._calls)]
        spans = [*map(events.activity, seen), *(call.activity for call in measured)] or [Activity(0, 0)]
        start, end = min(spans).start, max(span.end for span in spans)
        program = Program(self._rank, listed=[call.transfer for call in measured], steps=max(1, len(steps)))
        program.measured_us = (end - start) / program.steps
        blocked = (Activity(*event[:2]) for event in events.runtime if "Synchronize" in event.name)
        timeline = Timeline(map(events.activity, work), blocked, [*updates, *(step.end for step in steps)])
        timeline.fill(program, measured, start, end)
        return program

    def _transfer(self, call: _Call) -> Transfer | None:
        """None if the trace has no size for it."""
        args, name = call.event.args, call.name
        if "In msg nelems" in args and (name == "barrier" or "dtype" in args):
            given, taken = (
                whole_amount(args.get(key, 0), key) for key in ("In msg nelems", "Out msg nelems")
            )
            label = str(args.get("dtype", "byte"))
            nbytes, larger = (count and count * _item_bytes(label) for count in (given, max(given, taken)))
        elif tensors := _tensors(call.event):
            label = tensors[0][1]
            nbytes = larger = sum(count * _item_bytes(kind) for count, kind in tensors)
        elif name == "barrier":
            label, nbytes, larger = "byte", 0, 0
        else:
            return None
        whole_amount(larger, "its bytes")
        group = self._group(call)
        if name in (SEND, RECEIVE):
            peer = args.get("Dst Rank" if name == SEND else "Src Rank", -1)
            known = isinstance(peer, int) and 0 <= peer < group.size
            return self._ranks.message(name, larger, self._rank, group.instances[0][peer] if known else None)
        transfer = Transfer.of_input(name, nbytes, group, _operand_type(label))
        return transfer._replace(size=larger) if larger > nbytes else transfer

    def _group(self, call: _Call) -> Group:
        args = call.event.args
        label = str(args.get("Process Group Name", ""))
        size = whole_amount(args.get("Group size", 0), "Group size") or self._size_by_shapes(call)
        # Long lists of ranks are cut short in the events.
        listings = [self._members.get(label, []), _numbers(args.get("Process Group Ranks"))]
        first, stride = args.get("Global rank start"), args.get("Global rank stride")
        if isinstance(first, int) and isinstance(stride, int) and first >= 0 and stride > 0 and size:
            listings.append(range(first, first + checked_xpus(size) * stride, stride))
        members = next((each for each in listings if each and size in (0, len(each))), None)
        if members is None:
            if size != self.xpus and len(self._members) != 1:
                self._notes.append(
                    "The trace does not give the members of groups, so they are taken as adjacent xPUs, "
                    "and as all xPUs unless it shows a group's size."
                )
            size = checked_xpus(size or self.xpus)
            members = range(self._rank - self._rank % size, self._rank - self._rank % size + size)
        description = str(args.get("Process Group Description", "undefined"))
        name = f"{'group' if description == 'undefined' else description} {label}".strip()
        return self._ranks.group("all" if not label and len(members) == self.xpus else name, members)

    def _size_by_shapes(self, call: _Call) -> int:
        """The ratio of the two buffers of the operator around an annotation, or 0 if that tells nothing."""
        outer = enclosing(self._operators, call.event)
        if outer and call.name in ("all-gather", "reduce-scatter"):
            counts = sorted(count for count, _ in _tensors(outer))
            if len(counts) == 2 and counts[0] and not counts[1] % counts[0]:
                return counts[1] // counts[0]
        return 0


def _calls(events: Events) -> Iterator[_Call]:
    """Each collective once. Newer traces record it as an operator and as a kernel, all as an annotation."""
    kernels, operators = (
        [(name, event) for event in listed if (name := transfer_name(str(event.args.get(_NAME, ""))))]
        for listed in (events.device, events.host)
    )
    if len(kernels) >= len(operators):
        yield from (_Call(name, event, event) for name, event in kernels)
    else:
        yield from (_Call(name, event, events.kernel_of(event)) for name, event in operators)
    for event in events.host:
        if (found := _ANNOTATION.match(event.name)) and (name := transfer_name(found[2])):
            only_record = found[1] == "gloo" and events.info.get("backend") != "gloo"
            if only_record or not (kernels or operators):
                yield _Call(name, event, events.kernel_of(event))


def _tensors(event: Event) -> list[tuple[int, str]]:
    """The elements and type of each tensor that an event took, if shapes were recorded."""
    shapes, kinds = event.args.get("Input Dims", event.args.get("Input dims")), event.args.get("Input type")
    if not (isinstance(shapes, list) and isinstance(kinds, list)):
        return []
    return [
        (math.prod(whole_amount(side, "a tensor's side") for side in shape), str(kind))
        for shape, kind in zip(shapes, kinds, strict=False)
        if isinstance(shape, list) and str(kind) not in ("", "Scalar") and not str(kind).endswith("List")
    ]


def _item_bytes(label: str) -> int:
    name = squash(label).removeprefix("c10::").removeprefix("torch.")
    if name.startswith(("float8", "float4")):
        return 1
    if name not in _ITEM_BYTES:
        raise InputError(f"{label[:40]!r} is not a type of tensor")
    return _ITEM_BYTES[name]


def _operand_type(label: str) -> DType | None:
    with suppress(InputError):
        return parse_dtype(label.removeprefix("c10::"))
    return None


def _numbers(listing: Any) -> Sequence[int]:
    """From a list, or from its text."""
    return [int(word) for word in re.findall(r"\d{1,9}", str(listing))]
