"""The FCS and the check of words as XOR networks, and small helpers for byte lanes."""

from functools import cache
from typing import Any

from amaranth.hdl import Cat, Const

from upn512.protocol.link import BODY_BITS, CHECK_BITS, O_CODE, O_CODE_AT, O_CODE_BITS, word_data

from ..common.linear import linear, xor_masks, xor_network

FCS_BITS = 32
FCS_START = 0xFFFFFFFF
_POLYNOMIAL = 0xEDB88320


def fcs_after(state: int, octets: bytes) -> int:
    """The FCS register after it has taken `octets`."""
    for octet in octets:
        state ^= octet
        for _ in range(8):
            state = state >> 1 ^ (_POLYNOMIAL if state & 1 else 0)
    return state


def _fcs_before(state: int, zero_bytes: int) -> int:
    for _ in range(8 * zero_bytes):
        state = (state ^ _POLYNOMIAL) << 1 | 1 if state >> FCS_BITS - 1 else state << 1
    return state


@cache
def _advance_masks(width: int) -> tuple[int, ...]:
    return xor_masks(lambda beat: fcs_after(0, beat.to_bytes(width // 8, "little")), width, FCS_BITS)


def fcs_advance(mixed: Any) -> Any:
    """The FCS register after a beat. `mixed` is the beat XOR the register before it."""
    return xor_network(mixed, _advance_masks(len(mixed)))


def fcs_unwind(state: Any, zero_bytes: int) -> Any:
    """The FCS register as it was before it took `zero_bytes` zeros."""
    return linear(state, lambda after: _fcs_before(after, zero_bytes), FCS_BITS)


def check_of(body: Any, *, ordered_set: bool = False) -> Any:
    """The check that ends a word with this body."""
    bits = CHECK_BITS - O_CODE_BITS * ordered_set

    def check(value: int) -> int:
        return word_data(value, ordered_set=ordered_set) >> BODY_BITS + CHECK_BITS - bits

    return linear(body, lambda value: check(value) ^ check(0), bits) ^ Const(check(0), bits)


def data_of(body: Any, *, ordered_set: bool = False) -> Any:
    """The seven data bytes of a word with this body."""
    if ordered_set:
        marked = Cat(body[:O_CODE_AT], Const(O_CODE, O_CODE_BITS), body[O_CODE_AT:])
        return Cat(marked, check_of(body, ordered_set=True))
    return Cat(body, check_of(body))


def parse_word(data: Any, *, ordered_set: bool = False) -> tuple[Any, Any]:
    """The body in a word's seven data bytes, and `CHECK_BITS` bits that are all 0 if the word is intact."""
    wrong_code = []
    if ordered_set:
        after = O_CODE_AT + O_CODE_BITS
        wrong_code, data = [data[O_CODE_AT:after] ^ O_CODE], Cat(data[:O_CODE_AT], data[after:])
    body = data[:BODY_BITS]
    return body, Cat(check_of(body, ordered_set=ordered_set) ^ data[BODY_BITS:], *wrong_code)


def bytes_of(lanes: Any) -> Any:
    """A mask with a byte of ones for each set bit of `lanes`."""
    return Cat(lane.replicate(8) for lane in lanes)


def repeated(pattern: bytes, width: int) -> int:
    """`width` bits filled with a pattern of bytes."""
    return int.from_bytes(pattern * (width // 8 // len(pattern)), "little")


def table(index: Any, values: list[int], bits: int) -> Any:
    """The value at `index`, as one constant lookup for each bit."""
    planes = (sum((value >> bit & 1) << place for place, value in enumerate(values)) for bit in range(bits))
    return Cat(Const(plane, len(values)).bit_select(index, 1) for plane in planes)


def lane_of(one_hot: Any) -> Any:
    """The number of the one set bit; 0 if none is."""
    lanes = range(len(one_hot))
    planes = (sum(1 << lane for lane in lanes if lane >> bit & 1) for bit in range(lanes[-1].bit_length()))
    return Cat((one_hot & plane).any() for plane in planes)
