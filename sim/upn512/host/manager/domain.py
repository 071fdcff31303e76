"""What the parts of the manager share: the switches, the ledger, the clock and the line to the xPUs."""

from collections.abc import Callable, Iterable

from upn512.protocol import RunError

from ..interface.hardware import Switches
from ..interface.messages import ToXpu
from ..interface.setup import Setup
from ..runtime.loop import Loop
from .ledger import Ledger
from .plane import Plane

Send = Callable[[Iterable[int], ToXpu], object]
"""Sends a message to each of some xPUs."""


class Domain:
    """One scale-up domain, as its manager sees it."""

    def __init__(self, setup: Setup, loop: Loop, switches: Switches, send: Send) -> None:
        self.setup = setup
        self.config = setup.config
        self.topology = setup.topology
        self.timing = setup.timing
        self.xpus = range(setup.topology.xpus)
        self.loop = loop
        self.send = send
        self.ledger = Ledger(setup)
        self.planes = [Plane(switches, setup, number) for number in range(setup.topology.planes)]
        self.on_lost: list[Callable[[Plane], object]] = []

    def each_plane(self, action: Callable[[Plane], object], planes: Iterable[Plane] | None = None) -> None:
        """Do something on every working switch. One that does not answer is lost, and catches up later."""
        self.loop.check_open()
        for plane in self.planes if planes is None else planes:
            try:
                if plane.working:
                    action(plane)
            except RunError:
                self.lose(plane)

    def lose(self, plane: Plane) -> None:
        """Stop believing in a switch's settings."""
        if plane.working:
            plane.working = False
            for listener in self.on_lost:
                listener(plane)
