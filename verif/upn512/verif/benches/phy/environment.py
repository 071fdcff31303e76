"""The PHY between a stand-in for the link and a golden partner, with a scoreboard for each direction."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from upn512.model.phy.blocks import IDLES, Column, decode, decode_in_order, encode, kind
from upn512.protocol.link import LOCAL_FAULT, WORD_BYTES
from upn512.protocol.phy import FASTEST_CORE, LANE_BITS, phy_counters
from upn512.rtl.phy import status_layout
from upn512.verif.kit.environment import PERIOD_PS, Environment
from upn512.verif.kit.part import Listener, Scoreboard
from upn512.verif.kit.pins import Pin, StructPin

from .line import LineDriver, LineMonitor

FASTEST, NOMINAL = float(FASTEST_CORE) * 1.0002, 0.9998
"""The core's rate over that of the line's blocks, at both ends of its range and with 200 ppm."""
FAULTS = Column(LOCAL_FAULT * 2, 0x11), Column(LOCAL_FAULT + IDLES.chars[4:], 0xF1)
_HOLD_CYCLES = 7
"""The link's pipeline."""
_START_CYCLES = 48
_DRAIN_CYCLES = 64


class Direction(Scoreboard):
    """Everything but idles and fault sequences between frames must arrive. No gap may shrink below a beat.

    The setting `column` gives the column, or None, of an item.
    """

    def build_phase(self) -> None:
        self._column: Callable[[Any], Column | None] = self.setting("column")
        self.arrivals = Listener("arrivals", self, self.arrive)

    def restart(self) -> None:
        self.checking = True
        self.gaps: list[int] = []
        """The idle columns that came before each item."""
        self.gained = 0
        """The idle columns that were added since the first item, less those deleted."""
        self._expected: deque[tuple[int, Any]] = deque()
        self._gaps, self._inside = [0, 0], [False, False]

    def _gap_before(self, side: int, item: Any) -> int | None:
        column = self._column(item)
        inside, self._inside[side] = self._inside[side], kind(column) in "SD"
        if not inside and column in (IDLES, *FAULTS):
            self._gaps[side] += 1
            return None
        gap, self._gaps[side] = self._gaps[side], 0
        return gap

    def expect(self, item: Any) -> None:
        """An item has entered the PHY."""
        if self.checking and (gap := self._gap_before(0, item)) is not None:
            self._expected.append((gap, item))

    def arrive(self, item: Any) -> None:
        """An item has left the PHY."""
        if self.checking and (gap := self._gap_before(1, item)) is not None:
            sent_gap, expected = self._expected.popleft() if self._expected else (0, None)
            self.compare(self.get_name(), expected, item)
            self.within("gap", min(sent_gap, self.config.beat_bytes // WORD_BYTES), float("inf"), gap)
            self.gaps.append(gap)
            if gap != sent_gap and len(self.gaps) > 1:
                self.gained += gap - sent_gap
                self.cover(f"Y12.{self.get_name()}.idles_{'added' if gap > sent_gap else 'deleted'}")

    def waits(self) -> Iterable[str]:
        if self.checking and self._expected:
            yield f"{len(self._expected)} {self.get_name()} blocks are still in the PHY"


class PhyEnv(Environment):
    """Sends the runs of columns in `sending`, and starts none while it is held."""

    def build_phase(self) -> None:
        self.mode = mode = self.config.line_mode
        self.count = self.config.beat_bytes // WORD_BYTES
        self._pins = {name: Pin(self.dut, name) for name in ("txd", "txc", "tx_hold", "rxd", "rxc")}
        self.status = StructPin(self.dut, "phy_status", status_layout(self.config))
        period = self._line_period(1.024)
        self.monitor = LineMonitor.create("monitor", self, clock="tx_clk", period_ps=period)
        self.driver = LineDriver.create("driver", self, clock="rx_clk", period_ps=period)
        self.sent = Direction.create("sent", self, column=lambda block: decode(block, mode))
        self.received = Direction.create("received", self, column=lambda column: column)
        self._line_blocks = Listener("line_blocks", self, self._on_line)

    def connect_phase(self) -> None:
        self.monitor.blocks.connect(self.sent.arrivals)
        self.driver.blocks.connect(self._line_blocks)

    def _line_period(self, rate: float) -> float:
        return PERIOD_PS * rate * self.mode.gbps * 1000 / self.config.width / self.mode.line_mhz

    def set_rate(self, rate: float) -> None:
        """Make the core this many times as fast as the line's blocks."""
        self.monitor.period_ps = self.driver.period_ps = self._line_period(rate)

    def restart(self) -> None:
        self.sending: deque[list[Column]] = deque()
        self.obeys_hold = True
        self.fault_beats = 0
        self.beat: list[Column] = []
        self._run: deque[Column] = deque()
        self._holds = deque([1] * _HOLD_CYCLES)
        self._on_the_line: deque[int] = deque()
        self._decoded: Iterator[Column] = decode_in_order(iter(self._on_the_line.popleft, None), self.mode)
        self._primed = False
        self._show([IDLES] * self.count)

    async def start(self) -> None:
        await self.restart_link()

    async def restart_link(self, delays: list[int] | None = None, order: list[int] | None = None) -> None:
        """Reset the PHY, start the partner with these delays and this order of lanes, and wait for lock."""
        await self.reset_alone()
        self.driver.switch_on(delays or [self.random.randrange(2 * LANE_BITS) for _ in self.lanes], order)
        await self.relock(1000)

    async def reset_alone(self) -> None:
        """Reset the PHY, and leave the line dark."""
        await self.reset()
        self.received.checking = False
        await self.cycles(_START_CYCLES)

    async def relock(self, limit: int) -> None:
        """Wait for lock and for idles, and then compare what is received again."""
        await self.until(lambda: self.locked and self.beat[0] == IDLES, "lock", limit)
        await self.until(lambda: not self.driver.waiting, "the partner to finish")
        # The receive buffer may add idles among the faults that it still holds.
        self.fault_beats = 0
        await self.cycles(8)
        if self.fault_beats:
            await self.cycles(_DRAIN_CYCLES)
        self.received.restart()
        self.fault_beats = 0

    @property
    def lanes(self) -> range:
        return range(self.mode.lanes)

    @property
    def locked(self) -> bool:
        return bool(self.status.field("phy_lock"))

    def line_cycles(self, blocks: int) -> int:
        """The core's cycles in which the line surely carries this many blocks."""
        return int(1.04 * blocks / self.count) + 1

    def offer(self, columns: Iterable[Column]) -> None:
        """Have the partner send columns."""
        self.driver.waiting += (encode(column, self.mode) for column in columns)

    async def both_ways(self, runs: Collection[list[Column]]) -> None:
        """Send runs of columns in both directions, and wait for them."""
        self.sending += runs
        self.offer(column for run in runs for column in run)
        await self.drain(self.line_cycles(2 * sum(map(len, runs))) + 1000)

    def expect_counts(self, **others: int) -> None:
        """The counters are those of the golden receiver, and `others`. All errors must have arrived."""
        expected = {name: self.driver.receiver.counts[name] for name in phy_counters(self.mode)} | others
        self.compare("counters", expected, self.status.fields(*expected))

    def _on_line(self, block: int) -> None:
        self._on_the_line.append(block)
        if self._primed:
            self.received.expect(next(self._decoded))
        self._primed = True

    def _show(self, columns: list[Column]) -> None:
        self._pins["txd"].drive(int.from_bytes(b"".join(column.chars for column in columns), "little"))
        self._pins["txc"].drive(int.from_bytes(bytes(column.control for column in columns), "little"))

    def drive(self) -> None:
        held, columns = self._holds.popleft() and self.obeys_hold, []
        for _ in range(self.count):
            if not self._run and self.sending and not held:
                self._run += self.sending.popleft()
            columns.append(self._run.popleft() if self._run else IDLES)
            self.sent.expect(encode(columns[-1], self.mode))
        self._show(columns)

    def sample(self) -> None:
        self._holds.append(self._pins["tx_hold"].read())
        chars = self._pins["rxd"].read().to_bytes(self.config.beat_bytes, "little")
        controls = self._pins["rxc"].read().to_bytes(self.count, "little")
        self.beat = [Column(chars[8 * n : 8 * n + 8], control) for n, control in enumerate(controls)]
        self.fault_beats += self.beat[0] in FAULTS
        for column in self.beat:
            self.received.arrive(column)

    def waits(self) -> Iterable[str]:
        if self.sending or self._run:
            yield "the link has more to send"
        if self.driver.waiting or self.driver.errors:
            yield "the partner has more to send"
