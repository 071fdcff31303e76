"""XGMII characters to aligned beats, preambles and control words."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.link import BODY_BITS, CHECK_BITS, PLAIN_BODY, Char, WordType

from ..common.pipeline import flop
from .checks import parse_word
from .layouts import EVENTS_LAYOUT, SEQ_BODY, ReceivedWord, chars_signature
from .rx_aligner import align, begins_with

_BACKLOG_BITS = 6
_CHECKED = data.StructLayout({"body": BODY_BITS, "preamble": 1, "word": 1, "intact": 1})


def aligned_signature(config: SwitchConfig) -> wiring.Signature:
    """Received beats in which every frame's data starts in lane 0."""
    return wiring.Signature(
        {
            "chars": Out(config.width),
            "control": Out(config.beat_bytes),
            "start": Out(1),  # a frame's data begins in the next cycle
            # Three cycles after `start`:
            "preamble_ok": Out(1),  # the preamble was intact
            "preamble_body": Out(SEQ_BODY),  # its body; all zero for a plain one
        }
    )


def _one_a_cycle(m: Module, pulses: Any, name: str) -> Any:
    """One pulse for each set bit of `pulses`. Those that come together leave in consecutive cycles."""
    backlog = Signal(_BACKLOG_BITS, name=f"{name}_backlog")
    total = Signal(_BACKLOG_BITS + 1, name=f"{name}_total")
    m.d.comb += total.eq(backlog + sum(flop(m, pulses, name)) - backlog.any())
    m.d.sync += backlog.eq(Mux(total[-1], -1, total))
    return backlog.any()


class RxDecoder(wiring.Component):
    """Aligns frames and checks words.

    Members
    -------
    enable
        While it is low, frames and words are ignored.
    line
        The received beat.
    aligned
        The same characters, shifted so that each frame's data starts in lane 0.
    llr, credit
        The intact control words of LLR and of credits.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "enable": In(1),
                "line": In(chars_signature(config)),
                "aligned": Out(aligned_signature(config)),
                "llr": Out(ReceivedWord),
                "credit": Out(ReceivedWord),
                "events": Out(EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        aligned = self.aligned
        found = align(m, self.config, self.line, self.enable, aligned)
        sets = self.config.ordered_sets
        first = self._check(m, "preamble", found.preamble, ordered_set=False)
        if found.llr is found.credit:
            llr = credit = self._check(m, "word", found.llr, ordered_set=True) if sets else first
            word_checks = [llr]
        else:
            word_checks = llr, credit = [
                self._check(m, "llr", found.llr, ordered_set=sets),
                self._check(m, "credit", found.credit, ordered_set=sets),
            ]

        preamble_body = SEQ_BODY(first.body)
        tagged = preamble_body.type == WordType.FRAME
        preamble_ok = first.intact & (tagged | (first.body == PLAIN_BODY))
        m.d.sync += [
            aligned.preamble_ok.eq(first.preamble & preamble_ok),
            aligned.preamble_body.eq(Mux(tagged, first.body, 0)),
        ]
        bad_frames = Cat(first.preamble & ~preamble_ok, found.dropped_frames)
        bad_words = Cat(*(checked.word & ~checked.intact for checked in word_checks), found.dropped_words)
        m.d.comb += [
            self.events.rx_bad_preamble.eq(_one_a_cycle(m, bad_frames, "bad_frames")),
            self.events.rx_bad_control_word.eq(_one_a_cycle(m, bad_words, "bad_words")),
        ]
        for word_rx, checked in ((self.llr, llr), (self.credit, credit)):
            m.d.comb += [word_rx.valid.eq(checked.word & checked.intact), word_rx.body.eq(checked.body)]
        return m

    def _check(self, m: Module, name: str, block: Any, *, ordered_set: bool) -> Any:
        """What a block held two cycles ago."""
        body, errors = parse_word(block.chars[8:], ordered_set=ordered_set)
        syndrome = Signal(CHECK_BITS, name=f"{name}_syndrome")
        seen = Signal(_CHECKED, name=f"{name}_seen")
        checked = Signal(_CHECKED, name=f"{name}_checked")
        m.d.sync += [
            syndrome.eq(errors),
            seen.body.eq(body),
            seen.preamble.eq(self.aligned.start),
            seen.word.eq(self.enable & begins_with(block, Char.WORD)),
            seen.intact.eq(~block.control[1:].any()),
            checked.eq(seen),
            checked.intact.eq(seen.intact & ~syndrome.any()),
        ]
        return checked
