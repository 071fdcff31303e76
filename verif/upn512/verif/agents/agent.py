"""What every agent has: a monitor and, if it is active, a sequencer and a driver."""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

from pyuvm import uvm_agent, uvm_driver, uvm_monitor, uvm_sequence, uvm_sequence_item, uvm_sequencer

from upn512.protocol import InputError
from upn512.verif.kit.context import Context
from upn512.verif.kit.part import Listener, Part

__all__ = ["Agent", "Driver", "Item", "Listener", "Monitor", "Replay", "Sequence"]
Payload = TypeVar("Payload")


class Item(uvm_sequence_item):
    """A sequence item around a plain value."""

    def __init__(self, payload: object) -> None:
        super().__init__("item")
        self.payload = payload


class Sequence(uvm_sequence):
    """A sequence of plain values: its `body` awaits `send` for each."""

    @property
    def agent(self) -> Any:
        """The agent that it runs on, with the test's `config` and a seeded `random`."""
        return self.sequencer.get_parent()

    async def send(self, payload: object) -> None:
        """Hand one value to the driver."""
        item = Item(payload)
        await self.start_item(item)
        await self.finish_item(item)


class Replay(Sequence):
    """The sequence of whatever an iterable yields, so that a generator can be a sequence."""

    def __init__(self, payloads: Iterable[object]) -> None:
        super().__init__("replay")
        self._payloads = payloads

    async def body(self) -> None:
        for payload in self._payloads:
            await self.send(payload)


class _Member(Part):
    """A child of an agent. It shares the agent's clock and random stream."""

    def __init__(self, name: str, parent: Any) -> None:
        self.agent: Any = parent
        super().__init__(name, parent)
        self.random = parent.random

    def find_context(self) -> Context:
        context: Context = self.agent.context
        return context


class Monitor(_Member, uvm_monitor):
    """Reads the pins in `sample`, and writes to its agent's analysis ports."""


class Driver(_Member, uvm_driver, Generic[Payload]):
    """Puts items on the pins in `drive`.

    It is pipelined: an item is done once it is queued, so a sequence can keep every port at line rate.
    """

    async def run_phase(self) -> None:
        while True:
            self.accept(await self.seq_item_port.get_next_item())
            self.seq_item_port.item_done()

    def accept(self, item: Item) -> None:
        """Take an item from the sequencer."""
        self.agent.enqueue(item.payload)

    def enqueue(self, payload: Payload) -> None:
        """Queue one value for the pins."""
        raise NotImplementedError

    def queued(self) -> Iterable[str]:
        """What it has not finished sending. Its agent reports these as `waits`."""
        return ()


class Agent(Part, uvm_agent, Generic[Payload]):
    """Builds its `monitor_type` and, unless the setting `is_active` is `UVM_PASSIVE`, its `driver_type`.

    An agent that only one bench uses may name neither, and override `enqueue`, `drive` and `sample` itself.
    """

    driver_type: ClassVar[type[Driver[Any]]] = Driver
    monitor_type: ClassVar[type[Monitor] | None] = None

    def build_phase(self) -> None:
        super().build_phase()
        if self.active():
            self.sequencer = uvm_sequencer.create("sequencer", self)
            self.driver = self.driver_type.create("driver", self)
        if self.monitor_type:
            self.monitor = self.monitor_type.create("monitor", self)

    def connect_phase(self) -> None:
        if self.active():
            self.driver.seq_item_port.connect(self.sequencer.seq_item_export)

    def enqueue(self, payload: Payload) -> None:
        """Queue one value at once, without the sequencer."""
        self._require_driver()
        self.driver.enqueue(payload)

    async def play(self, payloads: Iterable[Payload]) -> None:
        """Run these values as a sequence, and return once all are queued."""
        await self.run(Replay(payloads))

    async def run(self, sequence: uvm_sequence) -> None:
        """Run a sequence on this agent's sequencer."""
        self._require_driver()
        await sequence.start(self.sequencer)

    def _require_driver(self) -> None:
        if not self.has_child("driver"):
            raise InputError(f"{self.get_full_name()} cannot drive: it is passive, or has not been built")

    def waits(self) -> Iterable[str]:
        return self.driver.queued() if self.active() else ()
