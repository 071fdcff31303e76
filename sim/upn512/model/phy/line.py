"""Blocks to line bits and back: scrambling, FEC, markers and lanes (rules Y4 and Y7 to Y11)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import xor

from upn512.protocol.phy import (
    BIP_START,
    BLOCK_BITS,
    CODEWORD_GROUPS,
    ERROR_BLOCK,
    GROUP_BITS,
    GROUP_BLOCKS,
    MARKER_PADS,
    MESSAGE_SYMBOLS,
    SYMBOL_BITS,
    PhyMode,
)

from .blocks import Scrambler
from .reed_solomon import find_errors, join_symbols, parity, split_symbols
from .transcoding import restore, transcode


def piece_bits(mode: PhyMode) -> int:
    """Each lane's share of a piece, which is a codeword or, without FEC, a block."""
    return mode.codeword_symbols * SYMBOL_BITS // mode.lanes if mode.correctable else BLOCK_BITS


def deal(symbols: Sequence[int], lanes: int) -> list[int]:
    """Each lane's bits of a codeword."""
    return [join_symbols(symbols[lane::lanes]) for lane in range(lanes)]


class LineSender:
    """Sends the blocks of an iterator, piece by piece. The first codeword has markers."""

    def __init__(self, mode: PhyMode, marker_period: int, blocks: Iterator[int]) -> None:
        self.mode, self.marker_period, self.blocks = mode, marker_period, blocks
        self.scrambler = Scrambler()
        self.codewords = 0
        self._bips = [BIP_START] * len(mode.markers)

    def piece(self) -> list[int]:
        """Each lane's next `piece_bits`."""
        if not self.mode.correctable:
            return [self.scrambler.scramble(next(self.blocks))]
        return deal(self.codeword(), self.mode.lanes)

    def codeword(self) -> list[int]:
        """The symbols of the next codeword."""
        mode, message, first = self.mode, 0, 0
        sets, since = divmod(self.codewords, self.marker_period)
        if not since:
            message, first = mode.marker_bits(self._bips, MARKER_PADS[sets % 2]), mode.marker_groups
            self._bips = [BIP_START] * len(mode.markers)
        for index in range(first, CODEWORD_GROUPS):
            blocks = [self.scrambler.scramble(block) for block in islice(self.blocks, GROUP_BLOCKS)]
            message |= transcode(blocks) << GROUP_BITS * index
            for place, block in enumerate(blocks, GROUP_BLOCKS * index):
                octets = (block >> 2).to_bytes(8, "little")
                self._bips[place % len(self._bips)] ^= reduce(xor, octets, (block & 3) << 3)
        self.codewords += 1
        symbols = split_symbols(message, MESSAGE_SYMBOLS)
        return symbols + parity(symbols, mode.correctable)


class LineReceiver:
    """Takes pieces that are already aligned, from a codeword with markers on."""

    def __init__(self, mode: PhyMode, marker_period: int) -> None:
        self.mode, self.marker_period = mode, marker_period
        self.scrambler = Scrambler()
        self.codewords = 0
        self.counts: Counter[str] = Counter()
        """By the names of the PHY's counters."""

    def take(self, piece: Sequence[int]) -> list[int]:
        """The blocks of a piece. Those of a codeword that cannot be corrected are errors."""
        mode = self.mode
        if not mode.correctable:
            return [self.scrambler.descramble(piece[0])]
        shares = [split_symbols(bits, mode.codeword_symbols // mode.lanes) for bits in piece]
        symbols = [symbol for row in zip(*shares, strict=True) for symbol in row]
        errors = find_errors(symbols, mode.correctable)
        self.counts.update(["fec_failed"] * (errors is None) + ["fec_corrected"] * bool(errors))
        for place, error in (errors or {}).items():
            symbols[place] ^= error
            self.counts[f"fec_symbols_lane{place % mode.lanes}"] += 1
        message, blocks = join_symbols(symbols), []
        for index in range(0 if self.codewords % self.marker_period else mode.marker_groups, CODEWORD_GROUPS):
            group = (message >> GROUP_BITS * index) % (1 << GROUP_BITS)
            blocks += [self.scrambler.descramble(block) for block in restore(group, self.scrambler.last)]
        self.codewords += 1
        return [ERROR_BLOCK] * len(blocks) if errors is None else blocks
