"""All the hosts of one fabric, with their loop, their manager and what they know of the links."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.config import VCS

from .fabric import RESPONSES, Fabric
from .loop import Loop
from .manager import Manager
from .timing import Timing
from .xpu import Xpu

BALANCING = ("packet", "flowlet")


def check_options(config: SwitchConfig, timeout: int | None, balance: str) -> None:
    """Refuse what `Network` would, before there is a fabric."""
    Timing.of(config, 0, timeout)
    if balance not in BALANCING:
        raise InputError(f"balance must be {' or '.join(BALANCING)}, not {balance!r}")


@dataclass
class Outage:
    """Links that went down together."""

    plane: int
    planned: bool
    noticed: int
    recovered: int
    """The cycle by which the work that they held had got through elsewhere."""


@dataclass
class HostStatistics:
    """Counts over all xPUs."""

    e2e_retries: int = 0
    """Frames with data that were sent again."""
    probes: int = 0
    duplicates: int = 0
    """Segments that arrived again, and were dropped."""
    strays: int = 0
    """Frames that no host code had a use for."""
    outages: list[Outage] = field(default_factory=list)


class Network:
    """Brings the fabric up, and from then on moves frames between it and the xPUs."""

    def __init__(
        self,
        fabric: Fabric,
        *,
        timeout: int | None = None,
        balance: str = "packet",
        cut_through: bool = False,
        halted: Container[int] = (),
    ) -> None:
        check_options(fabric.config, timeout, balance)
        self.fabric = fabric
        self.config = fabric.config
        self.halted = halted
        """The xPUs that a fault has stopped. Each knows it of itself; the others can only time out."""
        self.flowlets = balance == "flowlet"
        self.timing = Timing.of(self.config, fabric.link_delay, timeout)
        self.loop = Loop(lambda: fabric.now, self._advance, self.timing.patience)
        self.stats = HostStatistics()
        self.up = [[False] * self.config.ports for _ in range(fabric.planes)]
        """Whether each plane's link to each port may be used."""
        self.on_liveness: list[Callable[[], object]] = []
        self.hungry: dict[tuple[int, int], None] = {}
        """The (port, vc) whose queues are to be filled before time passes."""
        self._paused: dict[tuple[int, int], None] = {}
        self.xpus = [Xpu(self, port) for port in range(self.config.ports)]
        self.manager = Manager(self, cut_through=cut_through)
        self.manager.start()

    def planes_for(self, ports: Iterable[int]) -> list[int]:
        """The planes on which all these ports are up."""
        wanted = tuple(ports)
        return [plane for plane, up in enumerate(self.up) if all(up[port] for port in wanted)]

    def set_links(self, plane: int, states: dict[int, bool], *, planned: bool = False) -> None:
        """Tell every host which of a plane's links may be used."""
        changed = {port: up for port, up in states.items() if self.up[plane][port] != up}
        if not changed:
            return
        for port, up in changed.items():
            self.up[plane][port] = up
            self.hungry.update(((port, vc), None) for vc in range(VCS))
            if not up:
                self.fabric.discard(plane, port)
        if not all(changed.values()):
            self.stats.outages.append(Outage(plane, planned, self.loop.now, self.loop.now))
        self.loop.call_soon(self._announce_liveness, plane, [port for port, up in changed.items() if not up])

    def recovered(self) -> None:
        """Note that work which was caught in the latest outage has got through."""
        if self.stats.outages:
            self.stats.outages[-1].recovered = self.loop.now

    def _announce_liveness(self, plane: int, lost: list[int]) -> None:
        for xpu in self.xpus:
            xpu.transport.links_changed(plane, set(lost))
        for listener in list(self.on_liveness):
            listener()

    def _advance(self, until: int) -> None:
        self.hungry |= self._paused
        self._paused.clear()
        while self.hungry:
            hungry, self.hungry = self.hungry, {}
            for port, vc in sorted(hungry, key=lambda queue: queue[1] != RESPONSES):
                if port in self.halted:
                    self._paused[port, vc] = None
                else:
                    self.xpus[port].scheduler.fill(vc)
        # A source may have queued a callback or set a timer while it made a frame.
        until = self.loop.next_due(until)
        for arrival in self.fabric.run(max(until, self.fabric.now)):
            self.xpus[arrival.port].take(arrival)
        for plane, port, vc in self.fabric.drained():
            self.xpus[port].scheduler.drained(plane, vc)
        self.manager.serve_interrupts()
