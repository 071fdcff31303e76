"""Which planes lead from this xPU to the others: its own links as it sees them, the rest as it was told."""

from collections.abc import Callable, Iterable, Sequence

from upn512.protocol.link import TxState

from ..interface.messages import (
    FEC_SYMBOL_STEP,
    Grade,
    LinkCounts,
    LinkGrades,
    LinkReport,
    StartLink,
    best_planes,
)
from .node import Node

_BRING_UP_POLL = 64
_LINK_OFF = {"mode_remote": 0, "credit_enable": 0}

OnChange = Callable[[int, set[int], set[int]], object]
"""Called with a plane, the xPUs whose links to it have gone down, and those whose links have come back."""


class Paths:
    """The xPU polls its links and reports them. It stops using one at once, but starts only when told."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._told = [bytes(node.setup.topology.xpus) for _ in node.planes]
        self._grades: list[Sequence[int]] = list(self._told)
        self._reports: list[LinkReport | None] = [None for _ in node.planes]
        """The latest report of each link that has been started."""
        self._starts = [0 for _ in node.planes]
        self._all_good = False
        self.on_change: list[OnChange] = []
        self._poll_all()

    def is_up(self, plane: int, xpu: int | None = None) -> bool:
        """Whether the link of an xPU, or of this one, may carry anything."""
        return self._grades[plane][self._node.number if xpu is None else xpu] > Grade.DOWN

    def to(self, xpus: Iterable[int]) -> Sequence[int]:
        """The best planes that join this xPU to all of `xpus`."""
        if self._all_good:
            return self._node.planes
        return best_planes(self._grades, (self._node.number, *xpus))

    def counts(self, plane: int) -> LinkCounts:
        """The errors of this xPU's end of a link."""
        counted = self._node.links.counters(plane)
        # The link sends one NACK for each damaged frame that it waits for.
        damaged = counted["llr_tx_nack_ctl_os"] + counted["rx_bad_preamble"] + counted["rx_bad_control_word"]
        symbols = sum(count for name, count in counted.items() if name.startswith("fec_symbols"))
        symbols -= symbols % FEC_SYMBOL_STEP
        return LinkCounts(
            counted["llr_tx_replay"], counted["replay_timeout"], damaged, counted["signal_loss"], symbols
        )

    def take_grades(self, message: LinkGrades) -> None:
        """Take the manager's word on a plane."""
        self._told[message.plane] = message.grades
        self._update(message.plane)

    def start(self, message: StartLink) -> None:
        """Start a link afresh: going on from its old state, it would lose its first frames."""
        node, plane = self._node, message.plane
        # Echoes of the old handshakes must have died away before the new ones begin.
        pause = node.timing.link_round_trip if self._starts[plane] else 0
        self._starts[plane], self._reports[plane] = message.start, None
        self._update(plane)
        node.links.configure(plane, _LINK_OFF)

        def turn_on() -> None:
            if self._starts[plane] == message.start:
                node.links.configure(plane, message.settings)
                report = LinkReport(plane, message.start, Grade.DOWN, self.counts(plane))
                self._reports[plane] = report
                node.tell(report)
                self._await_ready(plane, node.loop.now + node.timing.retry)

        node.loop.call_later(pause, turn_on)

    def _await_ready(self, plane: int, deadline: int) -> None:
        def poll() -> None:
            if self._poll(plane) is not Grade.GOOD and self._node.loop.now < deadline:
                self._await_ready(plane, deadline)

        self._node.loop.call_later(max(_BRING_UP_POLL, self._node.timing.link_round_trip // 8), poll)

    def _poll_all(self) -> None:
        for plane in self._node.planes:
            self._poll(plane)
        self._node.loop.call_later(self._node.timing.link_poll, self._poll_all)

    def _poll(self, plane: int) -> Grade:
        before = self._reports[plane]
        if before is None:
            return Grade.DOWN
        report = before._replace(grade=_grade(self._node.links.status(plane)), counts=self.counts(plane))
        if report != before:
            self._reports[plane] = report
            self._node.tell(report)
            self._update(plane)
        return report.grade

    def _update(self, plane: int) -> None:
        number, report = self._node.number, self._reports[plane]
        before, grades = self._grades[plane], self._told[plane]
        if (own := Grade.DOWN if report is None else report.grade) < grades[number]:
            grades = grades[:number] + bytes([own]) + grades[number + 1 :]
        if grades == before:
            return
        self._grades[plane] = grades
        self._all_good = all(min(each) == Grade.GOOD for each in self._grades)
        changed = [xpu for xpu, (old, new) in enumerate(zip(before, grades, strict=True)) if old != new]
        lost = {xpu for xpu in changed if grades[xpu] == Grade.DOWN}
        returned = {xpu for xpu in changed if before[xpu] == Grade.DOWN}
        if number in lost:
            self._node.links.discard(plane)
        for listener in self.on_change:
            listener(plane, lost, returned)


def _grade(status: dict[str, int]) -> Grade:
    if status["ready"]:
        return Grade.GOOD
    holds_frames = status["llr_tx_state"] in (TxState.ADVANCE.value, TxState.REPLAY.value)
    return Grade.NO_SIGNAL if holds_frames and status["credits_synced"] else Grade.DOWN
