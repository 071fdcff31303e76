"""The routing of a mixture-of-experts layer, made up or read from a file. The defaults are DeepEP's."""

from pathlib import Path

from upn512.host.moe import Routing
from upn512.host.moe.routing import PATTERNS
from upn512.host.moe.tokens import MAX_TOKENS
from upn512.protocol import DType, InputError
from upn512.protocol.config import whole

from .limits import check_memory
from .routing import MAX_CHOICES, read_routing
from .values import squash

DEFAULT_EXPERTS = 256
DEFAULT_CHOICES = 8
DEFAULT_TOKENS = 8
DEFAULT_HIDDEN = 7168
MAX_HIDDEN = 1 << 16


def load_routing(
    source: str | Path,
    ranks: int,
    *,
    tokens: int | None = None,
    experts: int | None = None,
    top_k: int | None = None,
    layer: int | None = None,
    hidden: int = DEFAULT_HIDDEN,
    seed: int = 0,
) -> Routing:
    """The routing that `source` names, a pattern or else a file, with at most `tokens` on each rank.

    A layer whose tokens of `hidden` values would not fit in memory is refused.
    """
    ranks, hidden = whole("ranks", ranks), whole("hidden", hidden)
    tokens, experts, top_k = (
        None if value is None else whole(name, value)
        for name, value in (("tokens", tokens), ("experts", experts), ("top_k", top_k))
    )
    if not 1 <= hidden <= MAX_HIDDEN:
        raise InputError(f"--hidden must be from 1 to {MAX_HIDDEN:,}, not {hidden}")
    if tokens is not None and tokens > MAX_TOKENS:
        raise InputError(f"--tokens must be at most {MAX_TOKENS:,}, not {tokens}")
    if is_pattern(source):
        if layer is not None:
            raise InputError(f"--layer chooses among the layers of a file, and {source} routing has none")
        tokens = DEFAULT_TOKENS if tokens is None else tokens
        experts = DEFAULT_EXPERTS if experts is None else experts
        choices = min(experts, DEFAULT_CHOICES) if top_k is None else top_k
        if choices > MAX_CHOICES:
            raise InputError(f"--top-k must be at most {MAX_CHOICES}, not {choices}")
        _check_memory(ranks * tokens, min(choices, ranks), experts, hidden)
        skewed = squash(str(source)) == "skewed"
        return Routing.random(ranks, tokens, experts=experts, choices=choices, skewed=skewed, seed=seed)
    if top_k is not None:
        raise InputError("--top-k cannot be used with a routing file, which lists each token's experts")
    ids, weights = read_routing(Path(source), layer)
    if experts is None:
        experts = max(DEFAULT_EXPERTS, int(ids.max(initial=0)) + 1)
    used = slice(None if tokens is None else tokens * ranks)
    _check_memory(len(ids[used]), min(ids.shape[1], ranks), experts, hidden)
    try:
        return Routing.dealt(ranks, ids[used], None if weights is None else weights[used], experts=experts)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def is_pattern(source: str | Path) -> bool:
    """Whether `source` names a made-up routing. A `Path` is always a file."""
    return isinstance(source, str) and squash(source) in PATTERNS


def _check_memory(tokens: int, copies: int, experts: int, hidden: int) -> None:
    needed = (experts + tokens * (4 + 3 * copies)) * hidden * DType.BF16.itemsize
    check_memory(needed, f"a layer of {tokens:,} tokens")
