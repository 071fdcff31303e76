"""Sets of ports as integers: port p is bit p."""

from collections.abc import Iterable, Iterator


def set_of(ports: Iterable[int]) -> int:
    """The set of these ports, which may repeat."""
    return sum(1 << port for port in set(ports))


def ports_in(ports: int) -> Iterator[int]:
    """The ports of a set, in rising order."""
    while ports:
        lowest = ports & -ports
        yield lowest.bit_length() - 1
        ports ^= lowest


def next_in_turn(ports: int, last: int) -> int:
    """The first port of a set that is not empty after `last`, wrapping round."""
    later = ports >> last + 1 << last + 1 or ports
    return (later & -later).bit_length() - 1
