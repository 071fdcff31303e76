"""A group of ranks: collectives for all of them at once, or for each by itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from upn512.numerics import dtype_of, numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError

from ..loop import Handle
from ..memory import Region
from ..moe import combine, dispatch, layer
from ..moe.dispatch import Dispatched
from ..moe.routing import Routing
from .api import Collectives, array_of, launch, new_output, prepare
from .call import Call, Collective
from .member import Member
from .supervisor import Supervisor

if TYPE_CHECKING:
    from ..manager import Binding
    from ..network import Network


class Rank(Collectives):
    """One rank, which calls in its own time and with its own buffers. All ranks call in the same order."""

    def __init__(self, member: Member) -> None:
        self._member = member

    def start(self, call: Call, data: Any, out: Any) -> Handle[Any]:
        return launch(self._member, *prepare(self._member, call, data, out))

    def dispatch(
        self, tokens: Array, destinations: Sequence[Sequence[int]], *, algo: str = "switch"
    ) -> Handle[Dispatched]:
        """Send each row of `tokens` to its ranks, at most 16, and receive what others send here."""
        return dispatch.prepare(self._member, tokens, destinations, algo)().launch()

    def combine(self, dispatched: Dispatched, partials: Array, *, algo: str = "switch") -> Handle[Array]:
        """Give a row for each token received, and get for each token sent the sum of its ranks' rows."""
        return combine.prepare(self._member, dispatched, partials, algo)()


class Group(Collectives):
    """Its methods call for every rank at once. Their arguments have a row, or an item, for each rank."""

    def __init__(self, network: "Network", binding: "Binding") -> None:
        self._network = network
        self.binding = binding
        self.supervisor = Supervisor(network, binding)
        self._members = self.supervisor.members
        self.ports = binding.members
        self.ranks = tuple(Rank(member) for member in self._members)

    def __len__(self) -> int:
        return len(self.ports)

    def __repr__(self) -> str:
        return f"<Group {self.binding.number} on ports {list(self.ports)}>"

    def map(self, shape: int | tuple[int, ...], dtype: DType | DTypeLike) -> list[Region]:
        """A buffer of zeros in every rank's memory, each at an address of its own."""
        wanted = next(
            (numpy_dtype(each) for each in DType if dtype is each or str(dtype) == each.label), dtype
        )
        try:
            arrays = [np.zeros(shape, numpy_dtype(dtype_of(cast(DTypeLike, wanted)))) for _ in self.ports]
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot map a buffer of shape {shape!r} and type {dtype!r}: {error}") from error
        return [
            self._network.xpus[port].memory.register(array)
            for port, array in zip(self.ports, arrays, strict=True)
        ]

    def free(self) -> None:
        """Give back the group's number and slots. Collectives that are still open fail."""
        if self.binding.freed:
            raise InputError(f"group {self.binding.number} has been freed")
        self._network.manager.free_group(self.binding)
        self.supervisor.close()

    def start(self, call: Call, data: Any, out: Any) -> Handle[Any]:
        rows: Sequence[Any] = [None] * len(self)
        outputs = rows
        if call.kind is not Collective.BARRIER:
            rows = [
                array_of(row, member)
                for row, member in zip(self._each("data", data), self._members, strict=True)
            ]
            if odd := [
                row for row in rows if (row.size, row.dtype.type) != (rows[0].size, rows[0].dtype.type)
            ]:
                sizes = " and ".join(f"{row.size} {row.dtype.name}" for row in (rows[0], odd[0]))
                raise InputError(f"every rank's data must have the same size and type, not {sizes}")
            out = new_output(call.kind, rows[0], len(self), (len(self),)) if out is None else out
            outputs = self._each("out", out)
        prepared = [
            prepare(m, call, row, output) for m, row, output in zip(self._members, rows, outputs, strict=True)
        ]
        self._line_up()
        parts = [
            launch(member, *arguments) for member, arguments in zip(self._members, prepared, strict=True)
        ]
        whole: Handle[Any] = Handle(self._network.loop, f"{prepared[0][0]} in group {self.binding.number}")
        self._network.loop.gather(parts).then(
            lambda all: whole.fail(all.error) if all.error else whole.finish(out)
        )
        return whole

    def dispatch(
        self,
        tokens: Sequence[Array],
        destinations: Sequence[Sequence[Sequence[int]]],
        *,
        algo: str = "switch",
    ) -> Handle[list[Dispatched]]:
        """`Rank.dispatch` on every rank."""
        each = zip(
            self._members, self._each("tokens", tokens), self._each("destinations", destinations), strict=True
        )
        prepared = [dispatch.prepare(*arguments, algo) for arguments in each]
        self._line_up()
        return self._network.loop.gather([make().launch() for make in prepared], "a dispatch")

    def combine(
        self, dispatched: Sequence[Dispatched], partials: Sequence[Array], *, algo: str = "switch"
    ) -> Handle[list[Array]]:
        """`Rank.combine` on every rank."""
        each = zip(
            self._members, self._each("dispatched", dispatched), self._each("partials", partials), strict=True
        )
        prepared = [combine.prepare(*arguments, algo) for arguments in each]
        self._line_up()
        return self._network.loop.gather([begin() for begin in prepared], "a combine")

    def moe(
        self,
        tokens: Sequence[Array],
        routing: Routing,
        experts: Array,
        *,
        algo: str = "switch",
        overlap: bool = True,
    ) -> Handle[list[Array]]:
        """A whole layer: dispatch in FP8, multiply by the chosen experts' vectors, and combine in BF16."""
        if routing.ranks != len(self):
            raise InputError(f"the routing is for {routing.ranks} ranks, and the group has {len(self)}")
        each = zip(self._members, self._each("tokens", tokens), strict=True)
        prepared = [layer.prepare(member, rows, routing, experts, algo, overlap) for member, rows in each]
        self._line_up()
        return self._network.loop.gather([begin() for begin in prepared], "a mixture-of-experts layer")

    def _each(self, name: str, items: Any) -> list[Any]:
        if not isinstance(items, Sequence | np.ndarray) or (isinstance(items, np.ndarray) and not items.ndim):
            raise InputError(f"{name} must be an array or a list, not {type(items).__name__}")
        if len(items) != len(self):
            raise InputError(f"{name} must have a row for each of the {len(self)} ranks, not {len(items)}")
        return (
            [items[rank, ...] for rank in range(len(self))] if isinstance(items, np.ndarray) else list(items)
        )

    def _line_up(self) -> None:
        """Pass over the failed collectives that some ranks never called, so that all make the same one."""
        leader = max(self._members, key=lambda member: member.calls)
        for member in self._members:
            if any(number not in member.missed for number in range(member.calls, leader.calls)):
                raise InputError(
                    f"rank {member.rank} has yet to call a collective that rank {leader.rank} has called"
                )
        for member in self._members:
            member.calls = leader.calls
            member.missed.clear()
