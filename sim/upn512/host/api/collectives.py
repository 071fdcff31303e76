"""The symmetric collectives as methods."""

from abc import ABC, abstractmethod
from typing import Any

from upn512.protocol import InputError, Op

from ..collectives.call import Call, Collective
from ..runtime.checks import truth, whole_number
from ..runtime.loop import Handle
from .arguments import checked_priority


class Collectives(ABC):
    """Each method starts a collective and returns its handle, whose value is `out` or a new array.

    `out` may be `data`. Both belong to the collective until its handle ends.
    """

    def all_reduce(
        self,
        data: Any,
        out: Any = None,
        *,
        op: Op | str = "sum",
        saturate: bool = False,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """Every rank gets the reduction of all ranks' data."""
        return self._start(_call(Collective.ALL_REDUCE, priority, op, saturate), algo, data, out)

    def reduce(
        self,
        data: Any,
        out: Any = None,
        *,
        root: int = 0,
        op: Op | str = "sum",
        saturate: bool = False,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """The root gets the reduction, and every other rank its own data."""
        return self._start(_call(Collective.REDUCE, priority, op, saturate, root), algo, data, out)

    def reduce_scatter(
        self,
        data: Any,
        out: Any = None,
        *,
        op: Op | str = "sum",
        saturate: bool = False,
        algo: str = "switch",
        priority: int = 0,
    ) -> Handle[Any]:
        """Rank i gets block i of the reduction."""
        return self._start(_call(Collective.REDUCE_SCATTER, priority, op, saturate), algo, data, out)

    def all_gather(
        self, data: Any, out: Any = None, *, algo: str = "switch", priority: int = 0
    ) -> Handle[Any]:
        """Every rank gets all ranks' data, one after the other."""
        return self._start(_call(Collective.ALL_GATHER, priority), algo, data, out)

    def broadcast(
        self, data: Any, out: Any = None, *, root: int = 0, algo: str = "switch", priority: int = 0
    ) -> Handle[Any]:
        """Every rank gets the root's data. The others' data gives only the shape and type."""
        return self._start(_call(Collective.BROADCAST, priority, root=root), algo, data, out)

    def all_to_all(
        self, data: Any, out: Any = None, *, algo: str = "switch", priority: int = 0
    ) -> Handle[Any]:
        """Block j of rank i becomes block i of rank j."""
        return self._start(_call(Collective.ALL_TO_ALL, priority), algo, data, out)

    def barrier(self, *, algo: str = "switch", priority: int = 0) -> Handle[Any]:
        """Ends once every rank has called it."""
        return self._start(_call(Collective.BARRIER, priority), algo, None, None)

    def start(self, call: Call, data: Any, out: Any) -> Handle[Any]:
        """Start any symmetric collective. The call's type and length are taken from `data`."""
        return self._start(call, call.algo, data, out)

    @abstractmethod
    def _start(self, call: Call, algo: str, data: Any, out: Any) -> Handle[Any]: ...


def _call(
    kind: Collective, priority: int, op: Op | str = Op.SUM, saturate: bool = False, root: int = 0
) -> Call:
    if not isinstance(op, Op):
        if not isinstance(op, str) or op.upper() not in Op.__members__:
            raise InputError(f"{op!r} is not one of the operations sum, min, max")
        op = Op[op.upper()]
    root = whole_number("the root", root, 0, (1 << 16) - 1)
    return Call(
        kind, op=op, saturate=truth("saturate", saturate), root=root, priority=checked_priority(priority)
    )
