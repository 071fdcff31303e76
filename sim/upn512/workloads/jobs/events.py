"""The events of a PyTorch profiler trace, sorted by what they are."""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from upn512.protocol import InputError

from ..access import decode
from ..limits import check_memory
from .job import amount
from .overlap import Activity

_ROLES = {
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"), "device"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime"), "runtime"),
    **dict.fromkeys(("cpu_op", "operator", "user_annotation"), "host"),
}
"""By category, under its present and former names."""
_PARSED_BYTES = 8
"""The memory that a byte of JSON takes once it is parsed."""
_COMMUNICATES = re.compile(r"(?i)[nrx]ccl")


class Event(NamedTuple):
    start: float
    end: float
    name: str
    thread: str
    args: dict[str, Any]


class Events:
    """`device` has kernels and copies, `runtime` the calls that launched them, and `host` the operators."""

    def __init__(self, data: bytes) -> None:
        document = _parsed(data)
        info = document.get("distributedInfo")
        self.info: dict[str, Any] = info if isinstance(info, dict) else {}
        roles: dict[str, list[Event]] = defaultdict(list)
        for role, event in _spans(document["traceEvents"]):
            roles[role].append(event)
        self.device, self.runtime, self.host = (
            sorted(roles[role], key=lambda event: event.start) for role in ("device", "runtime", "host")
        )
        self._launches = {_link(event, "correlation"): event for event in self.runtime}
        self._launches.pop(None, None)
        self._by_operator: dict[object, Event] = {}
        self._by_launch: dict[str, list[tuple[float, Event]]] = defaultdict(list)
        for kernel in filter(communicates, self.device):
            self._by_operator[_link(kernel, "External id")] = kernel
            if launch := self._launches.get(_link(kernel, "correlation")):
                self._by_launch[launch.thread].append((launch.start, kernel))
        self._by_operator.pop(None, None)
        for launched in self._by_launch.values():
            launched.sort(key=lambda each: each[0])

    def activity(self, event: Event) -> Activity:
        """When an event ran, and when it was launched."""
        launch = self._launches.get(_link(event, "correlation"))
        return Activity(event.start, event.end, launch.start if launch else -math.inf)

    def kernel_of(self, operator: Event) -> Event | None:
        """The communication kernel that an operator launched."""
        launched = self._by_launch[operator.thread]
        index = bisect_left(launched, operator.start, key=lambda each: each[0])
        if index < len(launched) and launched[index][0] <= operator.end:
            return launched[index][1]
        return self._by_operator.get(_link(operator, "External id"))


def communicates(kernel: Event) -> bool:
    """Whether a kernel is a collective library's."""
    return "Collective name" in kernel.args or bool(_COMMUNICATES.match(kernel.name.removeprefix("void ")))


def enclosing(events: list[Event], inner: Event) -> Event | None:
    """The last of the sorted `events` to start before `inner`, if that lies within it."""
    index = bisect_right(events, inner.start, key=lambda event: event.start)
    if index and (outer := events[index - 1]).thread == inner.thread and inner.end <= outer.end:
        return outer
    return None


def _link(event: Event, key: str) -> object:
    value = event.args.get(key)
    return value if isinstance(value, int | str) else None


def _parsed(data: bytes) -> dict[str, Any]:
    check_memory(_PARSED_BYTES * len(data), "the trace")
    try:
        # The profiler does not escape the control characters in names.
        document = json.loads(decode(data), strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is damaged or cut short, since it is not valid JSON: {error}") from error
    if isinstance(document, list):
        return {"traceEvents": document}
    if "nodes" in document and "traceEvents" not in document:
        raise InputError("it is an execution trace without times; give the profiler's trace, or Chakra's .et")
    if not isinstance(document.get("traceEvents"), list):
        raise InputError("it has no list of traceEvents, so it is not a PyTorch profiler trace")
    return dict(document)


def _spans(entries: Iterable[Any]) -> Iterator[tuple[str, Event]]:
    origin = None
    for number, entry in enumerate(entries):
        if not isinstance(entry, dict) or entry.get("ph", "X") != "X":
            continue
        if role := _ROLES.get(str(entry.get("cat")).lower()):
            time = _time(entry.get("ts"), f"the ts of event {number}")
            # Times count from 1970, where a float has only quarters of a microsecond.
            origin = time if origin is None else origin
            length = amount(max(0.0, _time(entry.get("dur", 0), f"the dur of event {number}")), "a dur")
            args = entry["args"] if isinstance(entry.get("args"), dict) else {}
            thread = f"{entry.get('pid')}/{entry.get('tid')}"
            yield role, Event(time - origin, time - origin + length, str(entry.get("name")), thread, args)


def _time(value: Any, what: str) -> float:
    try:
        if math.isfinite(time := float(value)):
            return time
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} must be a number, not {value!r:.40}")
