"""Sizes, counts, types and names, as people write them."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches

from upn512.protocol import DType, InputError, Op

_SIZE = re.compile(r"\+?(\d{1,30}(?:\.\d{0,30})?(?:e\+?\d{1,2})?)\s*(?:([kmgt])i?)?\s*(?:b|bytes?)?")
_DTYPE_ALIASES = {
    DType.BF16: ("bfloat16",),
    DType.FP16: ("float16", "f16", "half"),
    DType.FP32: ("float32", "f32", "float", "single"),
    DType.FP8E4M3: ("e4m3", "e4m3fn", "fp8e4m3fn", "f8e4m3", "float8e4m3", "float8e4m3fn"),
    DType.FP8E5M2: ("e5m2", "f8e5m2", "float8e5m2"),
    DType.INT32: ("i32", "s32", "int"),
}
_DTYPES = {name: dtype for dtype, aliases in _DTYPE_ALIASES.items() for name in (dtype.label, *aliases)}
_OP_ALIASES = {Op.SUM: ("add",), Op.MIN: ("minimum",), Op.MAX: ("maximum",), Op.AVG: ("mean", "average")}
_OPS = {name: op for op, aliases in _OP_ALIASES.items() for name in (op.name.lower(), *aliases)}


def squash(name: str) -> str:
    """A name without its letter case and separators, for comparing spellings."""
    return re.sub(r"[\s_-]", "", name).casefold()


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """The clause that offers the nearest of `choices`, or nothing if none is near."""
    spellings = {squash(choice): choice for choice in choices}
    nearest = get_close_matches(squash(word), spellings, n=1, cutoff=cutoff)
    return f"; did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def parse_choice(text: str, choices: Iterable[str]) -> str:
    """The one of `choices` that `text` spells, as `AllReduce` and `all_reduce` spell `all-reduce`."""
    spellings = {squash(choice): choice for choice in choices}
    if squash(text) not in spellings:
        names = spellings.values()
        raise InputError(f"{text!r} is not one of {', '.join(names)}{suggestion(text, names)}")
    return spellings[squash(text)]


def parse_size(text: str) -> int:
    """Bytes, from `4096`, `0x1000`, `64KiB` or `1.5M`. K, M, G and T are powers of 1,024 in any spelling."""
    plain = _ungrouped(text).lower()
    if re.fullmatch(r"0x[0-9a-f]{1,30}", plain):
        return int(plain, 16)
    match = _SIZE.fullmatch(plain)
    if match is None:
        raise InputError(f"{text!r} is not a size: write bytes as 4096, 64KiB or 1M")
    if not match[2] and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", match[1]):
        raise InputError(f"{text!r} is ambiguous: write the bytes without a point")
    numerator, denominator = Decimal(match[1]).as_integer_ratio()
    size, rest = divmod(numerator << 10 * " kmgt".index(match[2] or " "), denominator)
    if rest:
        raise InputError(f"{text!r} is not a whole number of bytes")
    return size


def parse_count(text: str) -> int:
    """A whole number that is not negative, from `1024`, `1,024`, `0x400` or `1e6`."""
    plain = _ungrouped(text).lower()
    if not re.fullmatch(r"0x[0-9a-f]{1,30}|\+?\d{1,30}(\.0{1,2})?(e\+?\d{1,2})?", plain):
        raise InputError(f"{text!r} is not a whole number of 0 or more")
    return parse_size(plain)


def parse_number(text: str) -> float:
    """A finite number."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{text!r} is not a finite number such as 156.25 or 1e-5")
    return number


def parse_dtype(text: str) -> DType:
    """An operand type, under our name for it or NumPy's, PyTorch's or safetensors'."""
    name = squash(re.sub(r"(?i)^\s*(torch|np|numpy|jnp|ml_dtypes)\.", "", text))
    if name in ("fp8", "f8", "float8"):
        raise InputError(f"{text!r} is ambiguous: write fp8e4m3 or fp8e5m2")
    if name not in _DTYPES:
        raise InputError(f"{text!r} is not one of the types {', '.join(dtype.label for dtype in DType)}")
    return _DTYPES[name]


def parse_op(text: str) -> Op:
    """A reduction operation."""
    if squash(text) not in _OPS:
        raise InputError(f"{text!r} is not one of the operations sum, min, max, avg")
    return _OPS[squash(text)]


def format_size(size: int) -> str:
    """A number of bytes in the largest binary unit that it fills."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / (1 << power):.4g} {unit}" if size < 1 << 70 else "over a ZiB"
    return f"{size} B"


def _ungrouped(text: str) -> str:
    """Drop digit grouping, but leave a comma that may be a decimal mark to be refused."""
    text = re.sub(r"(?<=\d)_(?=\d)", "", text.strip())
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,' \u00a0\u202f]\d{3})+", text)
    return re.sub(r"\D", "", text) if grouped else text
