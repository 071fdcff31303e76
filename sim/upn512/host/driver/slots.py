"""A group's slots on an RTL xPU. Software only binds them, and picks up after a new binding."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from upn512.protocol.shim import SHIM_FIELDS
from upn512.protocol.xpu.registers import SLOT_ENTRY, Table
from upn512.protocol.xpu.rings import Event, Flag, Work

from ..interface.messages import Bind, GroupInfo
from ..xpu.collectives.jobs import Advance, Pulls, Pushes
from ..xpu.node import Node
from .deals import Deal, Fields, call_fields, runs
from .registers import Registers
from .rings import Completion, Rings

_GENERATIONS = 1 << SHIM_FIELDS["generation"].bits
_Key = tuple[int, int, int]
"""A slot's plane, its owner's rank, and its row among the owner's slots."""


class DriverSlots:
    """A `Dealing`. The hardware has one deal at a time, and takes the slots in every rank's order.

    `failed` is told of a collective that the hardware has ended with an error status.
    """

    def __init__(self, node: Node, registers: Registers, rings: Rings, group: GroupInfo) -> None:
        self._node = node
        self._registers = registers
        self._rings = rings
        self._group = group
        self._rank = group.rank_of[node.number]
        self.binding = self.held = 0
        self.epochs: Mapping[int, int] = {}
        self.failed: Callable[[int, int], object] = lambda number, status: None
        self._deals: list[Deal] = []
        """Those that are open, and before them the last that has finished, which others may lack (H2)."""
        self._waiting: deque[tuple[Deal, Sequence[int]] | list[tuple[int, Advance]]] = deque()
        self._current: tuple[Deal, Sequence[int]] | None = None
        self._index: dict[_Key, int] = {}
        self._generation: dict[_Key, int] = {}
        """Each slot's, before the current deal."""
        self._pulled: dict[_Key, int] = {}
        self._after_stop: list[Callable[[], object]] | None = None
        self.preface: Fields | None = None
        """A descriptor that must precede any chunk. A stop empties the ring, so it goes each time."""
        self.caught = False
        """Whether an outage has caught work that has not moved since."""

    @property
    def busy(self) -> bool:
        return bool(self._current or self._waiting)

    @property
    def dealing(self) -> bool:
        """Whether the hardware waits for its slots."""
        return bool(self._current and self.epochs)

    # Collectives come and go

    def add(self, deal: Deal) -> None:
        """Queue a deal behind the earlier ones. Its ticket's completions must come to `take`."""
        self._deals.append(deal)
        self._waiting.append((deal, range(deal.count)))
        self._go_on()

    def submit(self, job: Pushes, pulls: Pulls | None = None) -> None:
        """Queue an agreement: one chunk without an operand."""
        empty = job.contribution(0)
        assert job.count == 1 and not empty.payload, "chunks with operands come as a Deal"
        fields = call_fields(empty) | {"work": Work.GATHER, "chunk": empty.chunk, "count": 1}
        self.add(
            Deal(
                job.number,
                1,
                self._rings.ticket(self.take),
                lambda *_: [fields],
                lambda _: job.reduced(0, b""),
            )
        )

    def set_priority(self, priority: int) -> None:
        """Each descriptor has its own."""

    def advances(self) -> list[Advance]:
        return [
            Advance(self.binding, plane, row, count)
            for (plane, _, row), count in self._pulled.items()
            if count
        ]

    def end_pulls(self, advances: list[tuple[int, Advance]]) -> None:
        self._pulled = {}
        self._waiting.append(advances)
        self._go_on()

    def drop(self, number: int) -> None:
        for deal in [deal for deal in self._deals if deal.number == number]:
            self._forget(deal)

    def drop_all(self) -> None:
        """Forget every deal."""
        for deal in list(self._deals):
            self._forget(deal)

    def take(self, completion: Completion) -> None:
        """Take a completion of the current deal."""
        if self._current is None or self._current[0].ticket.cookie != completion.cookie:
            return
        deal, chunks = self._current
        if completion.event == Event.REDUCED:
            self._current, deal.fetched = None, True
            order = self._order(deal)
            self._count(deal, chunks, [len(chunks[position :: len(order)]) for position in range(len(order))])
        if completion.status:
            self.failed(deal.number, completion.status)
        else:
            self._finish(deal, reported=True)
            self._go_on()

    def _order(self, deal: Deal) -> list[_Key]:
        return [key for key in self._index if not deal.pulls or key[1] == self._rank]

    def _count(self, deal: Deal, chunks: Sequence[int], results: Sequence[int]) -> None:
        """Note how many of its chunks each slot has finished."""
        order = self._order(deal)
        for position, (key, count) in enumerate(zip(order, results, strict=False)):
            deal.lacking.difference_update(chunks[position :: len(order)][:count])
            self._generation[key] = (self._generation[key] + count) % _GENERATIONS
            if deal.pulls:
                self._pulled[key] = self._pulled.get(key, 0) + count

    def _finish(self, deal: Deal, *, reported: bool) -> None:
        if deal.finished or deal.lacking or deal not in self._deals:
            return
        deal.finished = True
        # Every rank has pushed to this deal, so each had finished those before it.
        for earlier in [deal] if deal.pulls else self._deals[: self._deals.index(deal)]:
            self._forget(earlier)
        self.note_result()
        deal.done(reported)

    def note_result(self) -> None:
        """A slot has answered."""
        if self.caught and self.epochs:
            self.caught = False
            self._node.recovered()

    def _forget(self, deal: Deal) -> None:
        self._deals.remove(deal)
        self._waiting = deque(
            each for each in self._waiting if not isinstance(each, tuple) or each[0] is not deal
        )
        deal.ticket.release()

    def _go_on(self) -> None:
        while self._waiting and self.epochs and self._current is None:
            step = self._waiting.popleft()
            if isinstance(step, tuple):
                self._current = step
                self._post(*step)
                continue
            for owner, (binding, plane, row, generations) in step:
                if binding == self.binding:
                    key = plane, owner, row
                    self._generation[key] = (self._generation[key] + generations) % _GENERATIONS
                    self._write(key)

    def _post(self, deal: Deal, chunks: Sequence[int]) -> None:
        descriptors: list[Fields] = [each for run in runs(chunks) for each in deal.describe(*run)]
        slot, ring = self._index[self._order(deal)[0]], self._rings.of_group(self._group.number)
        if self.preface is not None and not deal.pulls:
            self._rings.post(ring, **self.preface)
        for place, fields in enumerate(descriptors):
            flags = Flag.ONWARD * (place > 0) | Flag.MORE * (place < len(descriptors) - 1)
            flags |= fields.get("flags", 0) | Flag.NO_LANDING * deal.finished
            self._rings.post(ring, **(fields | {"flags": flags, "slot": slot, "cookie": deal.ticket.cookie}))

    # Bindings

    def bind(self, message: Bind) -> None:
        self.binding, self.held = message.binding, len(message.slots[0])
        if not self.held:
            return
        self.epochs, index = message.epochs, self._rings.config.slot_index
        self._index = {
            (plane, rank, row): index(plane, port, message.slots[rank][row])
            for row in range(self.held)
            for rank, port in enumerate(self._group.ports)
            for plane in message.epochs
        }
        self._generation, self._pulled = dict.fromkeys(self._index, message.generation), {}
        keys, own = list(self._index), [key for key in self._index if key[1] == self._rank]
        self._next = dict(zip(keys, [*keys[1:], keys[0]], strict=True))
        self._next_own = dict(zip(own, [*own[1:], own[0]], strict=True))
        for key in keys:
            self._write(key)
        untouched = {each[0] for each in self._waiting if isinstance(each, tuple)}
        self._waiting.clear()
        for deal in self._deals:
            anywhere = () if deal.pulls or deal in untouched else message.lacking.get(deal.number, ())
            if chunks := sorted(deal.lacking.union(chunk for chunk in anywhere if chunk < deal.count)):
                self._waiting.append((deal, chunks))
        self._go_on()

    def _write(self, key: _Key) -> None:
        entry = {"generation": self._generation[key], "epoch": self.epochs[key[0]]}
        entry |= {"next": self._index[self._next[key]], "next_own": self._index[self._next_own.get(key, key)]}
        self._registers.write_table(Table.WRITE_SLOT, self._index[key], SLOT_ENTRY, **entry)

    def lacking(self) -> dict[int, frozenset[int]]:
        return {
            deal.number: frozenset(deal.lacking) for deal in self._deals if deal.lacking and not deal.pulls
        }

    def quiesce(self, *, outage: bool = False) -> None:
        if self.dealing:
            self.caught |= outage
            self._after_stop = []
            self._rings.stop(self._group.number)
        # What is to be dealt again is decided afresh by the next binding.
        self._waiting = deque(
            each for each in self._waiting if isinstance(each, tuple) and not each[0].fetched
        )
        self.epochs = {}

    def when_quiet(self, then: Callable[[], object]) -> None:
        """Call once the hardware has stopped, and what it lacks is known."""
        if self._after_stop is None:
            then()
        else:
            self._after_stop.append(then)

    def stopped(self, completion: Completion) -> None:
        """Take the STOPPED. Each slot's generation tells how many of its chunks it has finished."""
        if self._current is None:
            self._quiet()
            return
        (deal, chunks), results = self._current, []
        deal.fetched |= completion.cookie == deal.ticket.cookie
        order = self._order(deal)[: len(chunks)]

        def read(key: _Key, values: dict[str, int]) -> None:
            results.append((values["slot_generation"] - self._generation[key]) % _GENERATIONS)
            self._registers.write_table(Table.WRITE_SLOT, self._index[key], SLOT_ENTRY)
            if len(results) == len(order):
                self._current = None
                self._count(deal, chunks, results)
                self._finish(deal, reported=False)
                self._quiet()

        for key in order:
            self._registers.command("table_command", table=Table.READ_SLOT, index=self._index[key])
            self._registers.read(["slot_generation"], partial(read, key))

    def _quiet(self) -> None:
        waiting, self._after_stop = self._after_stop or [], None
        for then in waiting:
            then()
