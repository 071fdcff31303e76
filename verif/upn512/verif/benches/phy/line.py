"""The transceiver's side of the PHY's bench: a golden partner on each of the two line clocks."""

from collections import deque
from collections.abc import Iterator
from itertools import count

from cocotb.triggers import Timer
from pyuvm import uvm_analysis_port

from upn512.model.phy import LineReceiver, LineSender
from upn512.model.phy.line import deal, piece_bits
from upn512.protocol.phy import BLOCK_BITS, IDLE_BLOCK, LANE_BITS, LOCK_SYNCS
from upn512.verif.kit.part import Part
from upn512.verif.kit.pins import Pin

_WORD_MASK = (1 << LANE_BITS) - 1


class LineSide(Part):
    """Makes the clock named by the setting `clock`, and calls `tick` at each falling edge."""

    def build_phase(self) -> None:
        self.mode = self.config.line_mode
        self.period_ps: float = self.setting("period_ps")
        self.running = True
        self.blocks = uvm_analysis_port("blocks", self)
        """Each block that the golden receiver takes from this direction of the line."""

    async def run_phase(self) -> None:
        self.beside(self._run_clock(Pin(self.dut, self.setting("clock"))))

    async def _run_clock(self, clock: Pin) -> None:
        clock.park()
        owed = self.random.random() * self.period_ps
        for edge in count():
            wait, owed = divmod(owed + self.period_ps / 2, 1)
            await Timer(int(wait), "ps")
            if self.running:
                clock.drive(edge % 2)
                if edge % 2 == 0:
                    self.tick()

    def tick(self) -> None:
        """A cycle of this clock."""
        raise NotImplementedError


class LineMonitor(LineSide):
    """Decodes `tx_serdes`. The golden sender must make exactly the same bits of the same blocks."""

    def restart(self) -> None:
        self._pin = Pin(self.dut, "tx_serdes")
        self._from = self.cycle + 24
        self._lanes, self._bits, self._aligned = [0] * self.mode.lanes, 0, False
        self._taken: deque[int] = deque()
        period = self.config.marker_codewords
        self._receiver = LineReceiver(self.mode, period)
        self._sender = LineSender(self.mode, period, iter(self._taken.popleft, None))
        self._pieces = 0

    def tick(self) -> None:
        if self.context.in_reset or self.cycle < self._from or not ((word := self._pin.read()) or self._bits):
            return
        for lane in range(self.mode.lanes):
            self._lanes[lane] |= (word >> LANE_BITS * lane & _WORD_MASK) << self._bits
        self._bits += LANE_BITS
        self._aligned = self._aligned or self.config.fec or self._find_blocks()
        size = piece_bits(self.mode)
        while self._aligned and self._bits >= size:
            self._take([bits % (1 << size) for bits in self._lanes])
            self._lanes, self._bits = [bits >> size for bits in self._lanes], self._bits - size

    def _find_blocks(self) -> bool:
        """Without FEC: pass over the first block, which may be cut, and find the sync headers."""
        if self._bits < (LOCK_SYNCS + 2) * BLOCK_BITS:
            return False
        changes, headers = self._lanes[0] ^ self._lanes[0] >> 1, range(0, LOCK_SYNCS * BLOCK_BITS, BLOCK_BITS)
        places = range(BLOCK_BITS, 2 * BLOCK_BITS)
        found = [place for place in places if all(changes >> place + header & 1 for header in headers)]
        self.compare("number of places with good sync headers", 1, len(found))
        self._lanes, self._bits = [self._lanes[0] >> found[0]], self._bits - found[0]
        return True

    def _take(self, piece: list[int]) -> None:
        blocks = self._receiver.take(piece)
        self._taken += blocks
        self.compare("line bits", self._sender.piece(), piece)
        # The first word out of reset only starts the scrambler.
        for block in blocks[0 if self._pieces else self.mode.lanes :]:
            self.blocks.write(block)
        self._pieces += 1
        if self.config.fec and self._pieces == self.config.marker_codewords + 1:
            self.cover("Y10.second_markers")


class LineDriver(LineSide):
    """Drives `rx_serdes` with the blocks in `waiting`, or with idles. A golden receiver gets them too."""

    def restart(self) -> None:
        self._pin = Pin(self.dut, "rx_serdes")
        self.waiting: deque[int] = deque()
        self.errors: deque[dict[int, int]] = deque()
        """For each of the next codewords, what to XOR into which symbols."""
        self.sender: LineSender | None = None
        self._pin.drive(0)

    def switch_on(self, delays: list[int], order: list[int] | None = None) -> None:
        """Start afresh, with markers. Pin lane i carries lane `order[i]`, `delays[i]` bits late."""
        period = self.config.marker_codewords
        self.sender, self.receiver = (
            LineSender(self.mode, period, self._next()),
            LineReceiver(self.mode, period),
        )
        self._order = order or list(range(self.mode.lanes))
        self._bits = list(delays)
        self._lanes = [0] * self.mode.lanes

    def slip(self, lane: int, bits: int) -> None:
        """Put that many more bits on a lane."""
        self._lanes[lane] = self._lanes[lane] << bits | self.random.getrandbits(bits)
        self._bits[lane] += bits

    def _next(self) -> Iterator[int]:
        while True:
            yield self.waiting.popleft() if self.waiting else IDLE_BLOCK

    def tick(self) -> None:
        if self.sender is None:
            self._pin.drive(0)
            return
        while min(self._bits) < LANE_BITS:
            piece = self._piece(self.sender)
            for block in self.receiver.take(piece):
                self.blocks.write(block)
            for lane, source in enumerate(self._order):
                self._lanes[lane] |= piece[source] << self._bits[lane]
                self._bits[lane] += piece_bits(self.mode)
        self._pin.drive(sum((bits & _WORD_MASK) << LANE_BITS * n for n, bits in enumerate(self._lanes)))
        self._lanes = [bits >> LANE_BITS for bits in self._lanes]
        self._bits = [bits - LANE_BITS for bits in self._bits]

    def _piece(self, sender: LineSender) -> list[int]:
        if not self.errors:
            return sender.piece()
        errors = self.errors.popleft()
        return deal(
            [each ^ errors.get(place, 0) for place, each in enumerate(sender.codeword())], self.mode.lanes
        )
