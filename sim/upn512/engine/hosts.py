"""Wires the xPUs and their manager to an engine, as the topology says."""

from collections.abc import Mapping
from functools import partial

from upn512.host.driver import Driver
from upn512.host.interface.accelerator import Accelerator
from upn512.host.interface.setup import Setup
from upn512.host.manager import Manager
from upn512.host.runtime.loop import Loop
from upn512.host.xpu import Xpu

from .base import Engine
from .faults import Resume
from .management import ManagementNetwork

_FULL = 1 << 40


class PortLinks:
    """The `Links` of the xPU on one port. While that xPU is stopped, they take nothing."""

    def __init__(self, fabric: Engine, port: int) -> None:
        self._fabric = fabric
        self._port = port

    def send(self, plane: int, vc: int, frame: bytes) -> None:
        self._fabric.send(plane, self._port, vc, frame)

    def backlog(self, plane: int, vc: int) -> int:
        return _FULL if self._port in self._fabric.silent else self._fabric.backlog(plane, self._port, vc)

    def discard(self, plane: int) -> None:
        self._fabric.discard(plane, self._port)

    def configure(self, plane: int, settings: Mapping[str, int]) -> None:
        self._fabric.configure_link(plane, self._port, settings)

    def status(self, plane: int) -> dict[str, int]:
        return self._fabric.link_status(plane, self._port)

    def counters(self, plane: int) -> dict[str, int]:
        return self._fabric.link_counters(plane, self._port) | self._fabric.phy_status(plane, self._port)


class _Stopped:
    """The numbers of the xPUs under a `Silence`."""

    def __init__(self, fabric: Engine, ports: tuple[int, ...]) -> None:
        self._silent = fabric.silent
        self._ports = ports

    def __contains__(self, xpu: object) -> bool:
        return isinstance(xpu, int) and self._ports[xpu] in self._silent


class Hosts:
    """Brings the fabric up, and from then on moves frames and messages to whom they are for."""

    def __init__(self, fabric: Engine, setup: Setup, accelerators: Mapping[int, Accelerator]) -> None:
        self._fabric = fabric
        self.setup = setup
        self.loop = Loop(lambda: fabric.now, self._advance, setup.timing.hang)
        ports = setup.topology.ports
        self._management = network = ManagementNetwork(
            self.loop,
            setup.timing.management,
            _Stopped(fabric, ports),
            lambda xpu, message: self.manager.take(xpu, message),
            lambda xpu, message: self.xpus[xpu].deliver(message),
        )
        self._accelerators = accelerators.values()
        self.xpus: list[Xpu | Driver] = [
            Driver(number, setup, self.loop, accelerators[number], partial(network.to_manager, number))
            if number in accelerators
            else Xpu(number, setup, self.loop, PortLinks(fabric, port), partial(network.to_manager, number))
            for number, port in enumerate(ports)
        ]
        self.manager: Manager = Manager(setup, self.loop, fabric, network.to_xpus)
        self._on_port = {xpu.node.port: xpu for xpu in self.xpus if isinstance(xpu, Xpu)}
        self._faults_seen = 0
        self.manager.start()
        self.await_drivers()

    def await_drivers(self) -> None:
        """Let the drivers' register writes take effect, and update their counters. It takes cycles."""
        drivers = [xpu for xpu in self.xpus if isinstance(xpu, Driver)]
        for driver in drivers:
            driver.look()
        for driver in drivers:
            driver.registers.flush()

    def _advance(self, until: int) -> None:
        fabric = self._fabric
        # A fault may have been injected since the last step, and then no time may pass before it is seen.
        arrivals = [] if self._wake_resumed() else fabric.run(max(until, fabric.now))
        self._wake_resumed()
        for arrival in arrivals:
            if arrival.port in self._on_port:
                self._on_port[arrival.port].take(arrival)
        for _, port, _ in fabric.drained():
            self._on_port[port].drained()
        for accelerator in self._accelerators:
            accelerator.serve()
        self.manager.serve_interrupts()

    def _wake_resumed(self) -> bool:
        applied, self._faults_seen = self._fabric.applied[self._faults_seen :], len(self._fabric.applied)
        resumed = [seen.fault.port for seen in applied if isinstance(seen.fault, Resume)]
        if resumed:
            self._management.release()
        for port in self._on_port.keys() & resumed:
            self._on_port[port].drained()
        return bool(resumed)
