"""Sets of ports as integers: port p is bit p."""

from collections.abc import Iterable, Iterator, Mapping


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


def skip_ahead(output: int, source: int, size: int) -> int:
    """X9: where the turn among a column's `size` outputs stands after `source` has lost `output`."""
    column, place = divmod(output, size)
    return column * size + (place + source % size) % (1 << (size - 1).bit_length())


class ClassTurns:
    """X2 at one output: the traffic classes take turns, and so do the inputs within each."""

    def __init__(self) -> None:
        self._last_class = -1
        self._last_input: dict[int, int] = {}

    def grant(self, asking: Mapping[int, int]) -> int:
        """The input that wins, given the set of those that ask in each class."""
        traffic_class, winner = self.choose(asking)
        self.served(traffic_class, winner)
        return winner

    def choose(self, asking: Mapping[int, int]) -> tuple[int, int]:
        """The class and the input whose turn it is."""
        chosen = next_in_turn(set_of(asking), self._last_class)
        return chosen, next_in_turn(asking[chosen], self._last_input.get(chosen, -1))

    def served(self, traffic_class: int, winner: int) -> None:
        """Make these the last in line."""
        self._last_class, self._last_input[traffic_class] = traffic_class, winner
