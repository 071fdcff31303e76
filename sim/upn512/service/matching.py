"""Puts the ranks' parts together into operations. The outcome does not depend on which rank posted first."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from upn512.host.collectives.call import name_ranks
from upn512.protocol import InputError

from .messages import Kind, Post


@dataclass(eq=False)
class Part:
    """One rank's share of an operation."""

    rank: int
    post: Post
    data: bytes
    cycle: int
    """The rank's simulated time when it posted."""

    @property
    def partners(self) -> set[int]:
        """The ranks whose parts it may be matched with."""
        return partners(self.rank, self.post)


Operation = tuple[Part, ...]
"""A collective's parts in the order of its members, or a send and its receive."""


def partners(rank: int, post: Post) -> set[int]:
    """The ranks that an operation of `rank` may involve."""
    return set(post.members) - {rank} if post.kind.collective or post.peer is None else {post.peer}


class Matcher:
    """Collectives match by their order in a group; messages by group, ranks and tag, in order."""

    def __init__(self) -> None:
        self._posted: Counter[Hashable] = Counter()
        self._collectives: dict[Hashable, dict[int, Part]] = {}
        self._messages: list[Part] = []
        self._failed: dict[Hashable, str] = {}
        """Collectives that were given up, for the ranks that post them later."""

    def add(self, part: Part) -> None:
        if not part.post.kind.collective:
            self._messages.append(part)
            return
        group = part.post.group, part.post.members
        self._collectives.setdefault((group, self._posted[group, part.rank]), {})[part.rank] = part
        self._posted[group, part.rank] += 1

    def ready(self) -> list[Operation]:
        """The operations that have all their parts, in the order in which they are to start."""
        found = self._pairs()
        for key, parts in self._collectives.items():
            members = next(iter(parts.values())).post.members
            if len(parts) == len(members) and key not in self._failed:
                found.append(tuple(parts[member] for member in members))
        return sorted(found, key=lambda operation: _order(operation[0]))

    def remove(self, parts: Iterable[Part], error: str | None = None) -> None:
        """Forget parts that start, or that fail. Ranks that post a failed collective later get `error`."""
        removed = set(parts)
        self._messages = [part for part in self._messages if part not in removed]
        for key, posted in list(self._collectives.items()):
            if not removed.isdisjoint(posted.values()):
                del self._collectives[key]
                if error is not None:
                    self._failed[key] = error

    def unmatched(self) -> Iterator[tuple[Operation, set[int]]]:
        """The parts that cannot start yet, each lot with the ranks that it lacks."""
        for parts in self._collectives.values():
            if missing := set(next(iter(parts.values())).post.members) - parts.keys():
                yield tuple(parts.values()), missing
        paired = {part for pair in self._pairs() for part in pair}
        yield from (((part,), part.partners) for part in self._messages if part not in paired)

    def hopeless(self, left: set[int], lost: Mapping[int, str]) -> list[tuple[Operation, str]]:
        """The parts that can never start, with the reason. `lost` says what became of those that died."""
        found = [
            (tuple(parts.values()), self._failed[key])
            for key, parts in self._collectives.items()
            if key in self._failed
        ]
        failed = {part for parts, _ in found for part in parts}
        for parts, missing in self.unmatched() if left or lost else ():
            post, dead = parts[0].post, missing & lost.keys()
            if parts[0] in failed:
                continue
            if dead:
                found.append((parts, f"{post} cannot end: rank {min(dead)} {lost[min(dead)]}"))
            elif missing & left and (post.kind.collective or missing <= left):
                found.append((parts, f"{post} cannot end: {in_words(missing & left)} left without it"))
        return found

    def _pairs(self) -> list[Operation]:
        """Each receive in its rank's order takes the earliest send that fits."""
        sends: dict[Hashable, list[Part]] = {}
        messages, pairs = sorted(self._messages, key=_order), []
        for part in messages:
            if (post := part.post).kind is Kind.SEND:
                sends.setdefault((post.group, post.members, post.tag, post.peer), []).append(part)
        for part in messages:
            if (post := part.post).kind is Kind.RECV:
                offers = sends.get((post.group, post.members, post.tag, part.rank), [])
                if send := next((each for each in offers if post.peer in (None, each.rank)), None):
                    offers.remove(send)
                    pairs.append((send, part))
        return list(pairs)


def check_agreement(operation: Operation) -> None:
    """Refuse an operation whose ranks ask for different things."""
    first = operation[0]
    for part in operation[1:]:
        if _terms(part.post) != _terms(first.post):
            raise InputError(
                f"the ranks disagree: rank {first.rank} called {first.post}, and rank {part.rank} {part.post}"
            )
    for i, sender in enumerate(operation if first.post.kind.exchanges else ()):
        for j, receiver in enumerate(operation):
            if (sent := sender.post.sizes[j]) != (expected := receiver.post.expects[i]):
                raise InputError(
                    f"the ranks disagree: in {first.post.kind}, rank {sender.rank} sends {sent} bytes to "
                    f"rank {receiver.rank}, which expects {expected}"
                )


def in_words(ranks: set[int]) -> str:
    """As in "ranks 1, 2"."""
    return name_ranks(ranks, range(max(ranks, default=0) + 1))


def _terms(post: Post) -> object:
    """What all parts of an operation must have in common."""
    if not post.kind.collective:
        return post.sizes
    return replace(post, ticket=0, timeout=0, expects=(), sizes=() if post.kind.exchanges else post.sizes)


def _order(part: Part) -> tuple[int, int, int]:
    return part.cycle, part.rank, part.post.ticket
