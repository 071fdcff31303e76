"""The health report, drawn from the switches' interrupt causes and counters, and the xPUs' FEC counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from upn512.protocol import SwitchConfig
from upn512.protocol.registers import IRQ_CAUSES, IRQ_EVENTS

from ..interface.messages import FEC_SYMBOL_STEP
from .bus import ports_of
from .links import Link
from .plane import Plane

_COUNTER_MASK = (1 << 32) - 1
_LEAST_ERRORS = 2

_DAMAGE = {
    "up": (("rx_bad_fcs", "rx_bad_preamble"), ("llr_rx_ok", "llr_rx_bad"), "from its xPU"),
    # The xPU sends a NACK for each damaged frame that it waits for. Replays would also count lost ACKs.
    "down": (("llr_rx_nack_ctl_os",), ("tx_frames",), "to its xPU"),
}
"""For each direction: the counters of damaged frames, those of all frames, and its name in words."""
_ON_A_TRUNK = {"up": ("down", "from spine {} to leaf {}"), "down": ("up", "from leaf {1} to spine {0}")}
"""A leaf's port to a spine receives what goes down."""

_PLAIN_FINDINGS = ("stalled", "overflow", "violation", "mismatch", "ecc_failed")


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong. docs/faults.md lists the kinds."""

    kind: str
    plane: int
    port: int | None
    text: str
    direction: str | None = None
    """Of a degrading link: "up" from the xPU, or "down" to it. On a trunk, "up" is to the spine."""

    def __str__(self) -> str:
        port = "" if self.port is None else f", port {self.port}"
        return f"plane {self.plane}{port}: {self.text}"


@dataclass(frozen=True)
class HealthReport:
    """What has gone wrong since the last report, and what is down now."""

    findings: tuple[Finding, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings)) or "healthy"

    @property
    def healthy(self) -> bool:
        """Whether nothing was found."""
        return not self.findings

    def of_kind(self, kind: str) -> list[Finding]:
        """The findings of one kind."""
        return [finding for finding in self.findings if finding.kind == kind]


class Examiner:
    """Reads one switch, and remembers its counters from one report to the next."""

    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._resets = 0
        self._spine_resets: Counter[int] = Counter()
        self._counts: dict[tuple[int, str], int] = {}
        self._fec_seen: dict[int, tuple[int, int]] = {}
        """By port: the cycle of the last report, and the corrected symbols that its xPU had told of."""
        self._named_missing: set[int] = set()
        self.flushed: set[int] = set()
        """Ports whose `link_flush` cause the manager has already cleared."""

    def examine_switch(self) -> Iterator[Finding]:
        """Begin a report."""
        plane = self._plane
        self._named_missing.clear()
        if not plane.working:
            yield Finding("switch_down", plane.number, None, "the switch does not answer")
        elif plane.resets != self._resets:
            self._resets = plane.resets
            self._counts.clear()
            yield Finding(
                "switch_reset", plane.number, None, "the switch was reset, and has been set up again"
            )

    def examine_spines(self) -> Iterator[Finding]:
        """Name the spines that do not answer, and those that were reset."""
        plane = self._plane
        for spine in range(len(plane.spines) * plane.working):
            if spine not in plane.working_spines:
                yield Finding("spine_down", plane.number, None, f"spine {spine} does not answer")
            elif plane.spine_resets[spine] != self._spine_resets[spine]:
                self._spine_resets[spine] = plane.spine_resets[spine]
                yield Finding("spine_reset", plane.number, None, f"spine {spine} has been set up again")

    def examine_port(self, port: int, threshold: float, up: bool, held: str | None) -> Iterator[Finding]:
        """Read and clear a port's causes, and the counters behind them.

        `up` is what its xPU has reported, and `held` says why the manager holds the link down, if it does.
        """
        plane = self._plane
        bits = plane.read("irq_cause", port)
        causes = {name for bit, name in enumerate(IRQ_CAUSES) if bits >> bit & 1}
        if causes:
            plane.set_ports([port], {"irq_cause": bits})
        link = plane.topology.link_name(port)
        if port in plane.out_of_service:
            yield Finding("out_of_service", plane.number, port, f"{link} is out of service")
        elif held is not None:
            yield Finding("held_down", plane.number, port, f"{link} {held}, and is held down")
        elif not up or not plane.read("ready", port):
            yield Finding("link_down", plane.number, port, f"{link} is down")
        if "link_flush" in causes or port in self.flushed:
            self.flushed.discard(port)
            if reasons := self._risen(port, IRQ_EVENTS["link_flush"]):
                yield Finding("flushed", plane.number, port, f"{link} flushed ({reasons})")
        yield from self._degradation(port, threshold)
        for kind in _PLAIN_FINDINGS:
            if kind in causes:
                yield Finding(
                    kind, plane.number, port, f"{IRQ_CAUSES[kind]} ({self._risen(port, IRQ_EVENTS[kind])})"
                )
        if "missing" in causes:
            for rank in sorted(set(ports_of(plane.read("missing", port))) - self._named_missing):
                self._named_missing.add(rank)
                text = f"the rank was missing from a reduction in the engine of port {port}"
                yield Finding("missing_rank", plane.number, rank, text)

    def examine_fec(self, link: Link, config: SwitchConfig, now: int) -> Iterator[Finding]:
        """Name a link on which FEC has corrected more than it is meant to, whether or not it lost a frame."""
        mode, port = config.line_mode, link.port
        reported = link.counts.fec_symbols if link.counts else None
        since, reported_before = self._fec_seen.get(port, (0, 0))
        reported = reported_before if reported is None else reported
        self._fec_seen[port] = now, reported
        lanes = [self._rise(port, f"fec_symbols_lane{lane}") for lane in range(mode.lanes)]
        worst = f", most of them on lane {lanes.index(max(lanes))}" if 2 * max(lanes) > sum(lanes) else ""
        for direction, symbols, where in (
            ("up", sum(lanes), worst * (mode.lanes > 1)),
            ("down", reported - reported_before & _COUNTER_MASK, ""),
        ):
            # At such rates a wrong symbol has one wrong bit, and a cycle carries about a beat of line bits.
            rate = symbols / max(1, (now - since) * config.width)
            if symbols > FEC_SYMBOL_STEP and rate > mode.rated_ber:
                text = (
                    f"the link is degrading: FEC corrected {symbols} symbols {_DAMAGE[direction][2]}{where}, "
                    f"a raw error rate of {rate:.1e} where it is meant for {mode.rated_ber:.1e}"
                )
                yield Finding("degrading", self._plane.number, port, text, direction)

    def _degradation(self, port: int, threshold: float) -> Iterator[Finding]:
        for direction, (damaged, frames, words) in _DAMAGE.items():
            errors, total = (sum(self._rise(port, name) for name in names) for names in (damaged, frames))
            if port in (topology := self._plane.topology).trunks:
                direction, words = _ON_A_TRUNK[direction]
                words = words.format(*reversed(topology.joined_by(port)))
            if errors >= max(_LEAST_ERRORS, threshold * total):
                text = f"the link is degrading: {errors} of {max(total, errors)} frames {words} were damaged"
                yield Finding("degrading", self._plane.number, port, text, direction)

    def _risen(self, port: int, names: tuple[str, ...]) -> str:
        return ", ".join(f"{name} {rise}" for name in names if (rise := self._rise(port, name)))

    def _rise(self, port: int, name: str) -> int:
        before = self._counts.get((port, name), 0)
        self._counts[port, name] = self._plane.read(name, port)
        return self._counts[port, name] - before & _COUNTER_MASK
