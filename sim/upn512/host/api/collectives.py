"""The symmetric collectives as methods."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from upn512.protocol import Op

from ..collectives.call import Call, Collective
from ..runtime.checks import truth, whole_number
from ..runtime.loop import Handle
from .arguments import Type, checked_op, checked_out_dtype, checked_priority


class Collectives(ABC):
    """Each method starts a collective and returns its handle, whose value is `out` or a new array.

    `out` may be `data`. Both belong to the collective until its handle ends. With `counts`, the blocks
    differ in length, and outputs are flat.
    """

    def all_reduce(
        self,
        data: Any,
        out: Any = None,
        *,
        op: Op | str = "sum",
        saturate: bool = False,
        out_dtype: Type | None = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """Every rank gets the reduction of all ranks' data."""
        return self._start(_call(Collective.ALL_REDUCE, priority, op, saturate, out_dtype), algo, data, out)

    def reduce(
        self,
        data: Any,
        out: Any = None,
        *,
        root: int = 0,
        op: Op | str = "sum",
        saturate: bool = False,
        out_dtype: Type | None = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """The root gets the reduction, and every other rank its own data."""
        return self._start(_call(Collective.REDUCE, priority, op, saturate, out_dtype, root), algo, data, out)

    def reduce_scatter(
        self,
        data: Any,
        out: Any = None,
        *,
        counts: Sequence[int] | None = None,
        op: Op | str = "sum",
        saturate: bool = False,
        out_dtype: Type | None = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """Rank i gets block i of the reduction, which has `counts[i]` elements if those are given."""
        return self._start(
            _call(Collective.REDUCE_SCATTER, priority, op, saturate, out_dtype), algo, data, out, counts
        )

    def all_gather(
        self,
        data: Any,
        out: Any = None,
        *,
        counts: Sequence[int] | None = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """Every rank gets all ranks' data, one after the other. With `counts`, rank i gives `counts[i]`."""
        return self._start(_call(Collective.ALL_GATHER, priority), algo, data, out, counts)

    def broadcast(
        self, data: Any, out: Any = None, *, root: int = 0, algo: str = "switch", priority: int = 0
    ) -> Handle[Any]:
        """Every rank gets the root's data. The others' data gives only the shape and type."""
        return self._start(_call(Collective.BROADCAST, priority, root=root), algo, data, out)

    def all_to_all(
        self,
        data: Any,
        out: Any = None,
        *,
        counts: Any = None,
        out_counts: Any = None,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """Block j of rank i becomes block i of rank j.

        A rank may give the elements that it sends to each rank in `counts`, and those that it receives from
        each in `out_counts`. A group takes a row of `counts` for each rank, and needs no `out_counts`.
        """
        return self._start(_call(Collective.ALL_TO_ALL, priority), algo, data, out, counts, out_counts)

    def barrier(self, *, algo: str = "switch", priority: int = 0) -> Handle[Any]:
        """Ends once every rank has called it."""
        return self._start(_call(Collective.BARRIER, priority), algo, None, None)

    def start(self, call: Call, data: Any, out: Any) -> Handle[Any]:
        """Start any symmetric collective. The call's type and length are taken from `data`."""
        return self._start(call, call.algo, data, out, call.counts, call.out_counts)

    @abstractmethod
    def _start(
        self, call: Call, algo: str, data: Any, out: Any, counts: Any = None, out_counts: Any = None
    ) -> Handle[Any]: ...


def _call(
    kind: Collective,
    priority: int,
    op: Op | str = Op.SUM,
    saturate: bool = False,
    out_dtype: Type | None = None,
    root: int = 0,
) -> Call:
    return Call(
        kind,
        op=checked_op(op),
        saturate=truth("saturate", saturate),
        root=whole_number("the root", root, 0, (1 << 16) - 1),
        priority=checked_priority(priority),
        out_dtype=checked_out_dtype(out_dtype),
    )
