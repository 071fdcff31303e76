"""Software's end of the work rings, the completion ring and the mailbox."""

from collections import deque
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import numpy as np

from upn512.protocol import RunError
from upn512.protocol.xpu.config import MAILBOX_CELLS, RING_ENTRIES
from upn512.protocol.xpu.rings import (
    COMPLETION,
    COMPLETION_BYTES,
    DESCRIPTOR,
    Event,
    descriptor_bytes,
    pack_descriptor,
    unpack_entry,
)

from ..interface.accelerator import Accelerator
from ..runtime.memory import Bytes
from ..xpu.node import Node
from .memory import AddressSpace
from .registers import Registers

TRANSFERS = 0
"""The ring for all but collectives."""
_COOKIES = range(1, 1 << 8 * DESCRIPTOR["cookie"].size)
_FULL_RING_POLL = 1024


class Completion(NamedTuple):
    """The fields of `COMPLETION`, and the bytes of its mail."""

    event: int
    status: int
    opcode: int
    priority: int
    peer: int
    cookie: int
    key: int
    offset: int
    length: int
    cell: int
    plane: int
    phase: int
    mail: bytes


Listener = Callable[[Completion], object]


class Ticket:
    """A cookie, its listener, and the arrays that its descriptors name, until the last `release`."""

    def __init__(self, rings: "Rings", cookie: int, listener: Listener) -> None:
        self._rings = rings
        self.cookie = cookie
        self.listener = listener
        self._addresses: list[int] = []
        self._holders = 1

    def map(self, array: Bytes) -> int:
        """The array's address."""
        self._addresses.append(self._rings.space.map(array))
        return self._addresses[-1]

    def hold(self) -> None:
        """Call for one more `release`."""
        self._holders += 1

    def release(self) -> None:
        """One user is done with it."""
        self._holders -= 1
        if not self._holders:
            del self._rings.tickets[self.cookie]
            for address in self._addresses:
                self._rings.space.unmap(address)


class _Ring:
    def __init__(self) -> None:
        self.backlog: deque[bytes] = deque()
        self.producer = self.consumer = 0
        self.polling = False


class Rings:
    """All that is posted in one cycle takes one doorbell for each ring."""

    def __init__(
        self, node: Node, accelerator: Accelerator, registers: Registers, space: AddressSpace
    ) -> None:
        self._node = node
        self._accelerator = accelerator
        self._registers = registers
        self.space = space
        self.config = config = registers.config
        self._rings = [_Ring() for _ in range(1 + config.groups)]
        self._work = np.zeros((len(self._rings), RING_ENTRIES, descriptor_bytes(config)), np.uint8)
        self._completions = np.zeros((RING_ENTRIES, COMPLETION_BYTES), np.uint8)
        self._mailbox = np.zeros((MAILBOX_CELLS, config.cell_bytes), np.uint8)
        for name, array in (
            ("work", self._work),
            ("completion", self._completions),
            ("mailbox", self._mailbox),
        ):
            registers.set(f"{name}_base", space.map(array.reshape(-1)))
        self._taken = self._cells = 0
        self._cookies = cycle(_COOKIES)
        self.tickets: dict[int, Ticket] = {}
        self.listeners: dict[int, Listener] = {}
        """By event, for those that answer no descriptor."""

    def of_group(self, number: int) -> int:
        """A group's ring."""
        return 1 + number % self.config.groups

    def ticket(self, listener: Listener) -> Ticket:
        """A fresh cookie."""
        if len(self.tickets) == len(_COOKIES):
            raise RunError(f"xPU {self._node.number} has {len(_COOKIES)} transfers open, which is the most")
        cookie = next(cookie for cookie in self._cookies if cookie not in self.tickets)
        self.tickets[cookie] = Ticket(self, cookie, listener)
        return self.tickets[cookie]

    def post(self, ring: int, **fields: int) -> None:
        """Queue a descriptor."""
        self._rings[ring].backlog.append(pack_descriptor(self.config, **fields))
        self._node.loop.call_last(self._hand_over)

    def stop(self, group: int) -> None:
        """Stop a group's context, and drop the descriptors that it has not taken. STOPPED follows."""
        ring = self._rings[self.of_group(group)]
        ring.backlog.clear()
        self._registers.write("stop", group)

    def _hand_over(self) -> None:
        for number, ring in enumerate(self._rings):
            before = ring.producer
            while ring.backlog and (ring.producer + 1) % RING_ENTRIES != ring.consumer:
                self._work[number, ring.producer] = np.frombuffer(ring.backlog.popleft(), np.uint8)
                ring.producer = (ring.producer + 1) % RING_ENTRIES
            if ring.producer != before:
                self._accelerator.offered()
                self._registers.command("doorbell", ring=number, producer=ring.producer)
                self._node.counters.doorbells += 1
            if not ring.polling and 2 * ((ring.producer - ring.consumer) % RING_ENTRIES) > RING_ENTRIES:
                ring.polling = True
                self._look(number)

    def _look(self, number: int) -> None:
        """Learn how far the hardware has come in a ring that seems half full."""
        ring = self._rings[number]

        def again() -> None:
            ring.polling = False
            self._hand_over()

        def seen(values: dict[str, int]) -> None:
            ring.consumer = values[f"consumer{number}"]
            self._hand_over()
            self._node.loop.call_later(_FULL_RING_POLL, again)

        self._registers.read([f"consumer{number}"], seen)

    def collect(self) -> bool:
        """Hand on the new completions. Returns whether there were any."""
        found = []
        while (entry := self._completions[self._taken % RING_ENTRIES])[-1] != self._taken // RING_ENTRIES:
            fields = unpack_entry(COMPLETION, entry.tobytes())
            mailed = fields["event"] in (Event.MAIL, Event.SLOT_MAIL)
            mail = self._mailbox[fields["cell"], : fields["length"]].tobytes() if mailed else b""
            found.append(Completion(**fields, mail=mail))
            self._taken = (self._taken + 1) % (2 * RING_ENTRIES)
            self._cells = (self._cells + mailed) % (2 * MAILBOX_CELLS)
        self._registers.set("completions_taken", self._taken)
        self._registers.set("cells_taken", self._cells)
        for completion in found:
            if completion.event in self.listeners:
                self.listeners[completion.event](completion)
            elif completion.cookie in self.tickets:
                self.tickets[completion.cookie].listener(completion)
        return bool(found)
