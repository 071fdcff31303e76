"""The options that describe the operands of a symmetric collective."""

from argparse import ArgumentParser, Namespace
from typing import Any

from upn512.cli import options
from upn512.host.collectives.call import Algo
from upn512.protocol import DType, Op, SwitchConfig


def add_operand_options(parser: ArgumentParser) -> None:
    """Add `--op`, `--dtype`, `--out-dtype`, `--saturate`, `--root` and `--priority`."""
    labels = ", ".join(dtype.label for dtype in DType)
    add = parser.add_argument
    add("--op", type=options.op, default=Op.SUM, help="sum (default), min, max or avg")
    add("--dtype", type=options.dtype, help=f"{labels}; by default the file's, or bf16")
    add(
        "--out-dtype",
        type=options.dtype,
        metavar="T",
        help="a wider result: fp32 from 16 bits, bf16 or fp16 from 8",
    )
    add("--saturate", action="store_true", help="a sum that overflows gives the largest finite value")
    add("--root", type=options.count, default=0, metavar="RANK", help="of broadcast and reduce (default 0)")
    add("--priority", type=options.count, default=0, metavar="P", help="0 (default) to 7; higher goes first")


def config_from(args: Namespace, **defaults: Any) -> SwitchConfig:
    """The switch that the options describe. By default it has the arithmetic that they ask for."""
    staged = Algo.HIERARCHICAL in getattr(args, "algos", [getattr(args, "algo", None)])
    if args.op is Op.AVG or args.out_dtype is not None or staged:
        defaults["mixed_precision"] = True
    return options.config_from(args, **defaults)


def default_dtype(args: Namespace, config: SwitchConfig) -> DType:
    """The type of made-up data."""
    dtype: DType | None = args.dtype
    return config.dtypes[0] if dtype is None else dtype
