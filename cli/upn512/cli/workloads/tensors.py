"""The options that describe a symmetric collective, and the call that they make."""

from argparse import ArgumentParser, Namespace

from upn512.cli import options
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.protocol import DType, InputError, Op, SwitchConfig
from upn512.workloads.limits import check_memory
from upn512.workloads.values import format_size

_COPIES_IN_FLIGHT = 2
"""A run holds its input and output, and about as much again in frames and references."""


def add_operand_options(parser: ArgumentParser) -> None:
    """Add what `call_from` reads."""
    labels = ", ".join(dtype.label for dtype in DType)
    add = parser.add_argument
    add("--op", type=options.op, default=Op.SUM, help="sum (default), min or max")
    add("--dtype", type=options.dtype, help=f"{labels}; by default the file's, or bf16")
    add("--saturate", action="store_true", help="a sum that overflows gives the largest finite value")
    add("--root", type=options.count, default=0, metavar="RANK", help="of broadcast and reduce (default 0)")


def default_dtype(args: Namespace, config: SwitchConfig) -> DType:
    """The type of made-up data."""
    dtype: DType | None = args.dtype
    return config.dtypes[0] if dtype is None else dtype


def count_for_size(kind: Collective, size: int, dtype: DType, ranks: int) -> int:
    """A rank's input elements, if its larger buffer has at most `size` bytes and holds whole blocks."""
    count = size // dtype.itemsize
    if kind is Collective.ALL_GATHER:
        return count // ranks
    return count - count % ranks if kind.splits else count


def call_from(args: Namespace, kind: Collective, algo: Algo, dtype: DType, count: int, ranks: int) -> Call:
    """The call on `count` elements of each rank, if there can be one."""
    Call(kind, root=args.root).check(ranks)
    call = Call(kind, algo, dtype, count, root=args.root * kind.rooted)
    if kind.reduces:
        call = call._replace(op=args.op, saturate=args.saturate)
    call.check(ranks)
    return call


def check_runnable(call: Call, ranks: int, config: SwitchConfig) -> None:
    """Refuse a call that this switch cannot reduce, or this machine cannot hold."""
    if call.kind.reduces and call.algo.in_switch and call.dtype not in config.dtypes:
        labels = ", ".join(dtype.label for dtype in config.dtypes)
        raise InputError(f"this switch reduces only {labels}, not {call.dtype.label}")
    each = call.nbytes + call.kind.output_count(call.elements, ranks) * call.dtype.itemsize
    check_memory(
        _COPIES_IN_FLIGHT * ranks * each, f"{call.kind} of {format_size(call.nbytes)} on {ranks} ranks"
    )
