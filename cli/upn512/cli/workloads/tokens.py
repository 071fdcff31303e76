"""The options that describe a mixture-of-experts layer."""

from argparse import ArgumentParser, Namespace

from upn512.bench.moe import memory_needed
from upn512.cli import options
from upn512.host.collectives.call import Algo
from upn512.host.moe import Routing
from upn512.host.moe.dispatch import MAX_TOKENS
from upn512.host.moe.routing import PATTERNS
from upn512.protocol import DType, InputError, SwitchConfig
from upn512.workloads.limits import check_memory
from upn512.workloads.routing import MAX_CHOICES, read_routing
from upn512.workloads.values import squash

DEFAULT_EXPERTS = 256
DEFAULT_CHOICES = 8
DEFAULT_TOKENS = 8
DEFAULT_HIDDEN = 7168
MAX_HIDDEN = 1 << 16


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
    add("--no-overlap", action="store_true", help="finish the dispatch before the combine starts")


def check_switch(config: SwitchConfig, algo: Algo) -> None:
    """Refuse a switch that cannot combine."""
    if algo.in_switch and DType.BF16 not in config.dtypes:
        raise InputError("moe sums in bf16, which this switch does not reduce")


def routing_from(args: Namespace, source: str, ranks: int, limit: int | None) -> Routing:
    """The routing that `source` names, a pattern or else a file, for `limit` tokens on each rank."""
    if not 1 <= args.hidden <= MAX_HIDDEN:
        raise InputError(f"--hidden must be from 1 to {MAX_HIDDEN:,}, not {args.hidden}")
    if limit is not None and limit > MAX_TOKENS:
        raise InputError(f"--tokens must be at most {MAX_TOKENS:,}, not {limit}")
    experts = DEFAULT_EXPERTS if args.experts is None else args.experts
    if squash(source) in PATTERNS:
        tokens = DEFAULT_TOKENS if limit is None else limit
        choices = min(experts, DEFAULT_CHOICES) if args.top_k is None else args.top_k
        if choices > MAX_CHOICES:
            raise InputError(f"--top-k must be at most {MAX_CHOICES}, not {choices}")
        _check_memory(args, ranks * tokens, min(choices, ranks), experts)
        skewed = squash(source) == "skewed"
        return Routing.random(ranks, tokens, experts=experts, choices=choices, skewed=skewed, seed=args.seed)
    if args.top_k is not None:
        raise InputError("--top-k cannot be used with a routing file, which lists each token's experts")
    ids, weights = read_routing(options.path(source or "."))
    if args.experts is None:
        experts = max(experts, int(ids.max(initial=0)) + 1)
    used = slice(None if limit is None else limit * ranks)
    _check_memory(args, len(ids[used]), min(ids.shape[1], ranks), experts)
    try:
        return Routing.dealt(ranks, ids[used], None if weights is None else weights[used], experts=experts)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _check_memory(args: Namespace, tokens: int, copies: int, experts: int) -> None:
    check_memory(memory_needed(tokens, copies, experts, args.hidden), f"a layer of {tokens:,} tokens")


def describe_layer(args: Namespace, routing: Routing) -> str:
    """The layer in one line."""
    tokens = sum(len(ids) for ids in routing.ids)
    return (
        f"{tokens:,} tokens of {args.hidden:,} values on {routing.ranks} ranks, "
        f"top {routing.choices} of {routing.experts} experts"
    )
