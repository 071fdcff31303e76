"""The line side with RS-FEC. On each lane, a gearbox makes five line words of four FEC words.

blocks -> Transcoder -> Gearbox -> RsEncoder -> Gearbox ------------------------> serdes
blocks <- Restorer <--- Gearbox <- RsDecoder <- Gearbox <- Deskew <- MarkerFinder <- serdes
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from upn512.protocol import SwitchConfig
from upn512.protocol.phy import (
    BLOCK_BITS,
    GROUP_BITS,
    GROUP_BLOCKS,
    LANE_BITS,
    REALIGN_CODEWORDS,
    SYMBOL_BITS,
    UNLOCK_CODEWORDS,
)

from ..common.assertions import invariant
from ..common.pipeline import latch_on
from .error_search import verdict_layout
from .gearbox import Gearbox
from .lanes import Deskew, MarkerFinder
from .rs_decoder import RsDecoder
from .rs_encoder import LANE_SYMBOLS, RsEncoder, word_bits
from .streams import feed, pulled, pushed
from .transcoder import Restorer, Transcoder

_LANE_WORD_BITS = LANE_SYMBOLS * SYMBOL_BITS
_FILL_CYCLES = 32


class FecSender(wiring.Component):
    """Sends zeros while its stages fill, and then codewords, the first of them with markers.

    Members
    -------
    i
        Scrambled blocks, one for each lane.
    serdes
        The lanes' bits.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config, lanes = config, config.line_mode.lanes
        super().__init__({"i": In(pulled(lanes * BLOCK_BITS)), "serdes": Out(lanes * LANE_BITS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mode = self.config.line_mode
        bits = word_bits(mode)
        m.submodules.transcoder = transcoder = Transcoder(self.config)
        if mode.lanes < GROUP_BLOCKS:
            m.submodules.collector = collector = Gearbox(len(self.i.payload), GROUP_BLOCKS * BLOCK_BITS)
            feed(m, self.i, collector.i)
            connect(m, collector.o, transcoder.i)
        else:
            feed(m, self.i, transcoder.i)
        # Where a word is longer than a group, four words in a row need groups that were stored before.
        spare = 3 * max(0, bits - GROUP_BITS)
        m.submodules.cutter = cutter = Gearbox(GROUP_BITS, bits, longest=bits, spare=spare)
        m.submodules.encoder = encoder = RsEncoder(mode)
        connect(m, transcoder.o, cutter.i)
        connect(m, cutter.o, encoder.i)
        m.d.comb += cutter.used.eq(encoder.used)

        filling = Signal(range(_FILL_CYCLES + 1))
        sending = filling == _FILL_CYCLES
        m.d.sync += filling.eq(filling + ~sending)
        symbols = [encoder.o.payload.word_select(n, SYMBOL_BITS) for n in range(bits // SYMBOL_BITS)]
        for lane in range(mode.lanes):
            m.submodules[f"lane{lane}"] = gearbox = Gearbox(_LANE_WORD_BITS, LANE_BITS)
            m.d.comb += [
                gearbox.i.payload.eq(Cat(symbols[lane :: mode.lanes])),
                gearbox.i.valid.eq(encoder.o.valid),
                gearbox.o.ready.eq(sending),
            ]
            with m.If(sending):
                m.d.sync += self.serdes.word_select(lane, LANE_BITS).eq(gearbox.o.payload)
                invariant(m, gearbox.o.valid, "a lane has bits to send in every cycle")
        m.d.comb += encoder.o.ready.eq(m.submodules.lane0.i.ready)
        return m


class FecReceiver(wiring.Component):
    """Finds the codewords on the lanes and corrects them. It keeps its alignment until it is reset.

    Members
    -------
    serdes
        The lanes' bits, each at any offset.
    o
        Scrambled blocks, one for each lane.
    lost
        With `o`: they are from a codeword that could not be corrected.
    lock
        The codewords are cut at the right place.
    verdict
        What became of each codeword.
    give_up
        The alignment is wrong: reset this block.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config, mode = config, config.line_mode
        super().__init__(
            {
                "serdes": In(mode.lanes * LANE_BITS),
                "o": Out(pushed(mode.lanes * BLOCK_BITS)),
                "lost": Out(1),
                "lock": Out(1),
                "verdict": Out(pushed(verdict_layout(mode))),
                "give_up": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mode = self.config.line_mode
        m.submodules.decoder = decoder = RsDecoder(mode)
        m.submodules.restorer = restorer = Restorer(self.config)
        m.submodules.cutter = cutter = Gearbox(word_bits(mode), restorer.window, longest=restorer.longest)
        too_late = self._align(m, decoder.i)
        connect(m, decoder.o, cutter.i)
        connect(m, restorer.o, flipped(self.o))
        connect(m, decoder.verdict, flipped(self.verdict))
        m.d.comb += [
            restorer.i.payload.eq(cutter.o.payload),
            restorer.i.valid.eq(cutter.o.valid),
            cutter.o.ready.eq(1),
            cutter.used.eq(restorer.used),
            restorer.failed.eq(
                latch_on(m, cutter.i.valid & cutter.i.ready, decoder.failed, "failed", reset=True)
            ),
            self.lost.eq(restorer.lost),
        ]

        useless = Signal(range(REALIGN_CODEWORDS + 1))
        with m.If(restorer.ended):
            m.d.sync += [
                useless.eq(Mux(restorer.useful, 0, useless + 1)),
                self.lock.eq(restorer.useful | self.lock & (useless != UNLOCK_CODEWORDS - 1)),
            ]
        m.d.sync += self.give_up.eq(too_late | restorer.misplaced | (useless == REALIGN_CODEWORDS))
        return m

    def _align(self, m: Module, codewords: Any) -> Any:
        """Drive `codewords` from the lanes. Return whether their skew is too large."""
        mode = self.config.line_mode
        finders = [MarkerFinder(mode) for _ in range(mode.lanes)]
        for lane, finder in enumerate(finders):
            m.submodules[f"finder{lane}"] = finder
            m.d.comb += finder.serdes.eq(self.serdes.word_select(lane, LANE_BITS))
        words, valid, too_late = [finders[0].o.payload], finders[0].o.valid, 0
        if mode.lanes > 1:
            m.submodules.deskew = deskew = Deskew(mode)
            for finder, lane_in in zip(finders, deskew.i, strict=True):
                connect(m, finder.o, lane_in)
            words, valid, too_late = list(deskew.o.payload), deskew.o.valid, deskew.too_late
        gearboxes = [Gearbox(LANE_BITS, _LANE_WORD_BITS) for _ in words]
        for lane, (gearbox, word) in enumerate(zip(gearboxes, words, strict=True)):
            m.submodules[f"lane{lane}"] = gearbox
            m.d.comb += [gearbox.i.payload.eq(word), gearbox.i.valid.eq(valid), gearbox.o.ready.eq(1)]
        symbols = (
            each.o.payload.word_select(n, SYMBOL_BITS) for n in range(LANE_SYMBOLS) for each in gearboxes
        )
        m.d.sync += [codewords.payload.eq(Cat(symbols)), codewords.valid.eq(gearboxes[0].o.valid)]
        return too_late
