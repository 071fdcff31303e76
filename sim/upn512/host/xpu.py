"""One accelerator: its memory, its scheduler, and who gets the frames that reach it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from upn512.protocol import InputError
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.shim import SHIM_ETHERTYPE, SHIM_FIELDS, Kind
from upn512.protocol.transport import Segment

from .fabric import Arrival
from .memory import Memory
from .scheduler import Scheduler
from .transport import Transport

if TYPE_CHECKING:
    from .network import Network

Hook = Callable[[Arrival], object]


class Xpu:
    """The host on one port of every plane."""

    def __init__(self, network: "Network", port: int) -> None:
        self.network = network
        self.port = port
        self.memory = Memory(port)
        self.scheduler = Scheduler(network, port)
        self.transport = Transport(network, port, self.scheduler)
        self.on_computation: dict[int, Hook] = {}
        """By group number, who gets the computational frames that are not the transport's."""
        self.on_other: Hook | None = None
        """Who gets the frames that nobody else wants."""

    @property
    def alive(self) -> bool:
        """Whether the host still runs."""
        return self.port not in self.network.halted

    def take(self, arrival: Arrival) -> None:
        """Hand on a frame from one of the links."""
        frame = arrival.frame
        try:
            segment = Segment.decode(frame)
        except InputError:
            segment = None
        if segment is not None:
            self.transport.take(arrival, segment)
            return
        hook = None
        if ETHERNET_FIELDS["ethertype"].read(frame) == SHIM_ETHERTYPE:
            kind = SHIM_FIELDS["kind"].read(frame)
            # A switch that was reset forwards contributions as plain frames.
            if kind >= Kind.DISPATCH:
                hook = self.on_computation.get(SHIM_FIELDS["group"].read(frame))
            if hook is not None and kind in (Kind.RESULT, Kind.NOTICE):
                self.network.loop.progress()
        hook = hook or self.on_other
        if hook is None:
            self.network.stats.strays += 1
        else:
            hook(arrival)
