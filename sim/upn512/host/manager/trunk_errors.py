"""Finds the trunks that are up but do more harm than good, without reading the healthy ones."""

from collections.abc import Iterable

from upn512.protocol.registers import port_registers

from ..interface.messages import LinkCounts
from .dampening import Dampener
from .domain import Domain
from .plane import Plane

_COUNTER_MASK = (1 << 32) - 1
_COUNTERS = {
    "replays": ("llr_tx_replay",),
    "replay_timeouts": ("replay_timeout",),
    "damaged": ("rx_bad_fcs", "rx_bad_preamble"),
    "signal_losses": ("signal_loss",),
}


class TrunkErrors:
    """One plane's. A trunk's first error interrupts. It is then read at each look, until it has no more."""

    def __init__(self, domain: Domain, plane: Plane, replay_timer: int) -> None:
        self._domain = domain
        self._plane = plane
        self._replay_timer = replay_timer
        causes = port_registers(domain.config)["irq_cause"]
        self.flush = causes.pack(link_flush=1)
        self._errors = causes.pack(link_replay=1, link_bad_frame=1)
        self.causes = self.flush | self._errors
        """Those that a trunk has enabled while it is not being read."""
        self._watched: dict[int, tuple[Dampener, LinkCounts]] = {}
        self._signal_losses: dict[int, int] = {}

    def forget(self) -> None:
        """The leaves have been set up afresh."""
        self._watched.clear()

    def watch(self, trunk: int) -> None:
        """A trunk has interrupted."""
        if trunk not in self._watched:
            self._plane.set_ports([trunk], {"irq_enable": self.flush})
            self._watched[trunk] = Dampener(self._domain.timing, self._replay_timer), self._read(trunk)

    def find_flaps(self, trunks: Iterable[int]) -> None:
        """Watch those that have lost their signal since the last search. That raises no interrupt."""
        for trunk in trunks:
            losses = self._plane.read("signal_loss", trunk)
            if losses != self._signal_losses.get(trunk, 0) and trunk not in self._watched:
                self.watch(trunk)
                self._watched[trunk][0].note(self._domain.loop.now, LinkCounts(), fell=True)
            self._signal_losses[trunk] = losses

    def tripped(self) -> list[int]:
        """The trunks that are now noisy or flapping, by the rules for an xPU's link."""
        bad = []
        for trunk, (dampener, before) in list(self._watched.items()):
            counts = self._read(trunk)
            rise = LinkCounts(*(each & _COUNTER_MASK for each in counts.since(before)))
            self._watched[trunk] = dampener, counts
            if dampener.note(self._domain.loop.now, rise, fell=False) is not None:
                bad.append(trunk)
            elif not any(rise) and dampener.is_calm(self._domain.loop.now):
                self._plane.set_ports([trunk], {"irq_cause": self._errors, "irq_enable": self.causes})
                del self._watched[trunk]
        return bad

    def _read(self, trunk: int) -> LinkCounts:
        read = self._plane.read
        return LinkCounts(
            **{name: sum(read(each, trunk) for each in names) for name, names in _COUNTERS.items()}
        )
