"""The counts of an uneven collective, and their checks."""

from typing import Any

from upn512.protocol import InputError

from ..collectives.call import MAX_BYTES, Call, Collective
from ..runtime.checks import items_of, whole_number
from .caller import Caller


def with_counts(caller: Caller, call: Call, elements: int, counts: Any, out_counts: Any) -> Call:
    """`call` with one rank's counts, if they fit the `elements` of its data."""
    if counts is None and out_counts is None:
        return call
    rank, ranks = caller.rank, caller.sizing.ranks
    if call.kind is Collective.ALL_TO_ALL and (counts is None or out_counts is None):
        raise InputError("a rank's uneven all-to-all needs both counts and out_counts")
    given = _checked("counts", counts, ranks)
    wanted = given[rank] if call.kind is Collective.ALL_GATHER else sum(given)
    if elements != wanted:
        raise InputError(f"by its counts rank {rank} gives {wanted} elements, but its data has {elements}")
    if call.kind is not Collective.ALL_TO_ALL:
        # All ranks see that equal blocks make an even collective.
        return call._replace(counts=given if len(set(given)) > 1 else None)
    expected = _checked("out_counts", out_counts, ranks)
    if given[rank] != expected[rank]:
        raise InputError(f"rank {rank} sends itself {given[rank]} elements, but expects {expected[rank]}")
    return call._replace(counts=given, out_counts=expected)


def counts_by_rank(call: Call, ranks: int, counts: Any, out_counts: Any) -> list[tuple[Any, Any]]:
    """Each rank's `counts` and `out_counts`, given a whole group's."""
    if call.kind is not Collective.ALL_TO_ALL:
        return [(_checked("counts", counts, ranks), None)] * ranks
    rows = [_checked("each rank's counts", row, ranks) for row in items_of("counts", counts, ranks)]
    columns = list(zip(*rows, strict=True))
    if out_counts is not None:
        given = [
            _checked("each rank's out_counts", row, ranks)
            for row in items_of("out_counts", out_counts, ranks)
        ]
        if given != columns:
            raise InputError("out_counts[j][i] must equal counts[i][j], which rank i sends to rank j")
    return list(zip(rows, columns, strict=True))


def _checked(name: str, counts: Any, ranks: int) -> tuple[int, ...]:
    given = items_of(name, counts)
    if len(given) != ranks:
        raise InputError(f"{name} must have a number for each of the {ranks} ranks, not {len(given)}")
    return tuple(whole_number("a count", count, 0, MAX_BYTES) for count in given)
