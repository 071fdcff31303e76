"""The options that describe a mixture-of-experts layer."""

from argparse import ArgumentParser, Namespace

from upn512.cli import options
from upn512.host.moe import Routing
from upn512.workloads.moe import (
    DEFAULT_CHOICES,
    DEFAULT_EXPERTS,
    DEFAULT_HIDDEN,
    DEFAULT_TOKENS,
    is_pattern,
    load_routing,
)


def add_layer_options(parser: ArgumentParser, *, several: bool = False) -> None:
    """Add the shape of the layer, which is DeepEP's by default. With `several`, `--tokens` is a list."""
    group = parser.add_argument_group("mixture of experts")
    add = group.add_argument
    add("--experts", type=options.count, metavar="N", help=f"experts in all (default {DEFAULT_EXPERTS})")
    add("--top-k", type=options.count, metavar="K", help=f"experts for a token (default {DEFAULT_CHOICES})")
    add(
        "--hidden",
        type=options.count,
        default=DEFAULT_HIDDEN,
        metavar="N",
        help="values in a token (%(default)s)",
    )
    add(
        "--tokens",
        type=options.list_of(options.count) if several else options.count,
        metavar="N,..." if several else "N",
        help=f"tokens for each rank (default {DEFAULT_TOKENS}, or all that the routing file has)",
    )
    add("--layer", type=options.count, metavar="N", help="which layer of the routing file, from 0")
    add("--no-overlap", action="store_true", help="finish the dispatch before the combine starts")


def routing_from(args: Namespace, source: str, ranks: int, tokens: int | None) -> Routing:
    """The routing that `source` names, a pattern or else a file, for `tokens` on each rank."""
    shape = {name: getattr(args, name) for name in ("experts", "top_k", "layer", "hidden", "seed")}
    named = source if is_pattern(source) else options.path(source or ".")
    return load_routing(named, ranks, tokens=tokens, **shape)


def describe_layer(args: Namespace, routing: Routing) -> str:
    """The layer in one line."""
    tokens = sum(len(ids) for ids in routing.ids)
    return (
        f"{tokens:,} tokens of {args.hidden:,} values on {routing.ranks} ranks, "
        f"top {routing.choices} of {routing.experts} experts"
    )
