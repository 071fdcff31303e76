"""The sequencer and driver that every active agent has."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from pyuvm import uvm_analysis_export, uvm_driver, uvm_sequence, uvm_sequence_item, uvm_sequencer

from upn512.verif.kit.environment import Part

Payload = TypeVar("Payload")


class Item(uvm_sequence_item):
    """A sequence item around a plain value."""

    def __init__(self, payload: object) -> None:
        super().__init__("item")
        self.payload = payload


class Replay(uvm_sequence):
    """The sequence of whatever an iterable yields, so that a generator can be a sequence."""

    def __init__(self, payloads: Iterable[object]) -> None:
        super().__init__("replay")
        self._payloads = payloads

    async def body(self) -> None:
        for payload in self._payloads:
            item = Item(payload)
            await self.start_item(item)
            await self.finish_item(item)


class _Driver(uvm_driver):
    async def run_phase(self) -> None:
        while True:
            item = await self.seq_item_port.get_next_item()
            self.get_parent().enqueue(item.payload)
            self.seq_item_port.item_done()


class Agent(Part, Generic[Payload]):
    """Queues the items of its sequencer in no simulated time, and puts them on the pins in `drive`."""

    def build_phase(self) -> None:
        self.sequencer = uvm_sequencer("sequencer", self)
        self.driver = _Driver("driver", self)

    def connect_phase(self) -> None:
        self.driver.seq_item_port.connect(self.sequencer.seq_item_export)

    def enqueue(self, payload: Payload) -> None:
        """Queue one item."""
        raise NotImplementedError

    async def play(self, payloads: Iterable[Payload]) -> None:
        """Run a sequence, and return once all of it is queued."""
        await Replay(payloads).start(self.sequencer)


class Listener(uvm_analysis_export):
    """An analysis export that calls a function."""

    def __init__(self, name: str, parent: Any, write: Any) -> None:
        super().__init__(name, parent)
        self.write = write
