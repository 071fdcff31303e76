"""A group of ranks: collectives for all of them at once, or for each by itself."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op

from ..collectives.call import Call, Collective
from ..interface.endpoint import Endpoint
from ..interface.setup import Setup
from ..manager import Binding, Manager
from ..moe.routing import Routing
from ..moe.tokens import Dispatched
from ..runtime.checks import truth
from ..runtime.loop import Handle, Loop
from ..runtime.memory import Region, native
from .arguments import Shape, Type, checked_layout
from .buffers import array_of, new_output, prepare, whole_call
from .caller import Caller, Prepared
from .choice import choose_for_layer
from .collectives import Collectives
from .counts import counts_by_rank, with_counts
from .hierarchy import Hierarchy
from .tokens import combine_call, prepare_combine, prepare_dispatch, prepare_layer


class Rank(Collectives):
    """One rank, which calls in its own time and with its own buffers. All ranks call in the same order."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def dispatch(
        self, tokens: Array, destinations: Sequence[Sequence[int]], *, algo: str = "switch", priority: int = 0
    ) -> Handle[Dispatched]:
        """Send each row of `tokens` to its ranks, at most 16, and receive what others send here."""
        return prepare_dispatch(self._caller, tokens, destinations, algo, priority)()

    def combine(
        self,
        dispatched: Dispatched,
        partials: Array,
        *,
        op: Op | str = "sum",
        out_dtype: Type | None = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Array]:
        """Give a row for each token received, and get for each token sent its ranks' rows, reduced."""
        return prepare_combine(
            self._caller, dispatched, partials, combine_call(algo, priority, op, out_dtype)
        )()

    def _start(
        self, call: Call, algo: str, data: Any, out: Any, counts: Any = None, out_counts: Any = None
    ) -> Handle[Any]:
        caller, barrier = self._caller, call.kind is Collective.BARRIER
        source = np.empty(0, np.int32) if barrier else array_of(data, caller)
        call = whole_call(caller, with_counts(caller, call, source.size, counts, out_counts), algo, source)
        target = new_output(caller, call, source) if out is None else array_of(out, caller)
        return prepare(caller, call, source, target)().map(lambda _: None if barrier else target)


class Group(Collectives):
    """Its methods call for every rank at once. Their arguments have a row, or an item, for each rank."""

    def __init__(
        self, binding: Binding, xpus: Sequence[Endpoint], manager: Manager, setup: Setup, loop: Loop
    ) -> None:
        self.binding = binding
        self.ports = binding.info.members
        """Each rank's xPU."""
        self._manager = manager
        self._loop = loop
        self._failed: set[int] = set()
        self._hierarchy = Hierarchy(binding, xpus, manager, setup, loop)
        self.leaves = self._hierarchy.leaves
        """The ranks on each leaf."""
        self._callers = [
            Caller(xpus[xpu], setup, binding, self._failed, self._hierarchy) for xpu in self.ports
        ]
        self.sizing = self._callers[0].sizing
        self.ranks = tuple(map(Rank, self._callers))

    def __len__(self) -> int:
        return len(self.ports)

    def __repr__(self) -> str:
        return f"<Group {self.binding.number} of xPUs {list(self.ports)}>"

    def map(self, shape: Shape, dtype: Type) -> list[Region]:
        """A buffer of zeros in every rank's memory, each at an address of its own."""
        sides, element, _ = checked_layout(shape, dtype)
        return [caller.endpoint.memory.register(np.zeros(sides, element)) for caller in self._callers]

    def free(self) -> None:
        """Give back the group's number and slots. Collectives that are still open fail."""
        self._manager.free_group(self.binding)
        self._hierarchy.free()

    def dispatch(
        self,
        tokens: Sequence[Array],
        destinations: Sequence[Sequence[Sequence[int]]],
        *,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[list[Dispatched]]:
        """`Rank.dispatch` on every rank."""
        each = zip(
            self._callers, self._each("tokens", tokens), self._each("destinations", destinations), strict=True
        )
        return self._launch(
            (prepare_dispatch(*arguments, algo, priority) for arguments in each), "a dispatch"
        )

    def combine(
        self,
        dispatched: Sequence[Dispatched],
        partials: Sequence[Array],
        *,
        op: Op | str = "sum",
        out_dtype: Type | None = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[list[Array]]:
        """`Rank.combine` on every rank."""
        each = zip(
            self._callers, self._each("dispatched", dispatched), self._each("partials", partials), strict=True
        )
        call = combine_call(algo, priority, op, out_dtype)
        return self._launch((prepare_combine(*arguments, call) for arguments in each), "a combine")

    def moe(
        self,
        tokens: Sequence[Array],
        routing: Routing,
        experts: Array,
        *,
        op: Op | str = "sum",
        out_dtype: Type | None = None,
        algo: str = "switch",
        overlap: bool = True,
        priority: int = 0,
    ) -> Handle[list[Array]]:
        """A whole layer: dispatch in FP8, multiply by the chosen experts' vectors, and combine in BF16."""
        if not isinstance(routing, Routing):
            raise InputError(f"routing must be a Routing, not {type(routing).__name__}")
        if routing.ranks != len(self):
            raise InputError(f"the routing is for {routing.ranks} ranks, and the group has {len(self)}")
        each = zip(self._callers, self._each("tokens", tokens), strict=True)
        call = combine_call(algo, priority, op, out_dtype)
        if isinstance(experts, np.ndarray) and experts.ndim == 2:
            call, overlap = call.of(DType.BF16, experts.shape[1]), truth("overlap", overlap)
            call = call._replace(algo=choose_for_layer(call, routing, self.sizing, overlap=overlap))
        layers = (prepare_layer(*arguments, routing, experts, call, overlap) for arguments in each)
        return self._launch(layers, "a mixture-of-experts layer")

    def _start(
        self, call: Call, algo: str, data: Any, out: Any, counts: Any = None, out_counts: Any = None
    ) -> Handle[Any]:
        if counts is not None or out_counts is not None:
            return self._start_uneven(
                call, algo, data, out, counts_by_rank(call, len(self), counts, out_counts)
            )
        barrier = call.kind is Collective.BARRIER
        rows = self._arrays("data", np.empty((len(self), 0), np.int32) if barrier else data)
        first = rows[0]
        if odd := [row for row in rows if (row.size, native(row.dtype)) != (first.size, native(first.dtype))]:
            sizes = " and ".join(f"{row.size} {row.dtype.name}" for row in (first, odd[0]))
            raise InputError(f"every rank's data must have the same size and type, not {sizes}")
        call = whole_call(self._callers[0], call, algo, first)
        out = new_output(self._callers[0], call, first, (len(self),)) if out is None else out
        each = zip(self._callers, rows, self._arrays("out", out), strict=True)
        parts = (prepare(caller, call, row, output) for caller, row, output in each)
        return self._launch(parts, f"{call} in group {self.binding.number}").map(
            lambda _: None if barrier else out
        )

    def _start_uneven(
        self, call: Call, algo: str, data: Any, out: Any, counts: list[tuple[Any, Any]]
    ) -> Handle[Any]:
        rows = self._arrays("data", data)
        if len(types := dict.fromkeys(native(row.dtype).name for row in rows)) > 1:
            raise InputError(f"every rank's data must have the same type, not {' and '.join(types)}")
        calls = [
            whole_call(caller, with_counts(caller, call, row.size, *own), algo, row)
            for caller, row, own in zip(self._callers, rows, counts, strict=True)
        ]
        out = list(map(new_output, self._callers, calls, rows)) if out is None else out
        parts = map(prepare, self._callers, calls, rows, self._arrays("out", out))
        return self._launch(parts, f"an uneven {call.kind} in group {self.binding.number}").map(lambda _: out)

    def _arrays(self, name: str, items: Any) -> list[Array]:
        return [
            array_of(item, caller)
            for item, caller in zip(self._each(name, items), self._callers, strict=True)
        ]

    def _each(self, name: str, items: Any) -> list[Any]:
        if not isinstance(items, Sequence | np.ndarray) or (isinstance(items, np.ndarray) and not items.ndim):
            raise InputError(f"{name} must be an array or a list, not {type(items).__name__}")
        if len(items) != len(self):
            raise InputError(f"{name} must have a row for each of the {len(self)} ranks, not {len(items)}")
        return (
            [items[rank, ...] for rank in range(len(self))] if isinstance(items, np.ndarray) else list(items)
        )

    def _launch(self, parts: Iterable[Prepared], what: str) -> Handle[list[Any]]:
        """Start every rank's part, once all have been checked."""
        prepared = list(parts)
        self._line_up()
        return self._loop.gather([launch() for launch in prepared], what)

    def _line_up(self) -> None:
        """Pass over the failed collectives that some ranks never called, so that all make the same one."""
        leader = max(self._callers, key=lambda caller: caller.called)
        for caller in self._callers:
            if not self._failed.issuperset(range(caller.called, leader.called)):
                raise InputError(
                    f"rank {caller.rank} has yet to call a collective that rank {leader.rank} has called"
                )
        for caller in self._callers:
            caller.called = leader.called
        self._failed.clear()
