"""XGMII characters to aligned beats, preambles and control words."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.link import BODY_BITS, CHECK_BITS, PLAIN_BODY, WORD_BYTES, Char, WordType

from .checks import check_of
from .layouts import EVENTS_LAYOUT, SEQ_BODY, ReceivedWord, chars_signature

WORD_BITS = 8 * WORD_BYTES
_CHECKED = data.StructLayout({"body": BODY_BITS, "preamble": 1, "word": 1, "intact": 1})


def aligned_signature(config: SwitchConfig) -> wiring.Signature:
    """Received beats in which every frame's data starts in lane 0."""
    return wiring.Signature(
        {
            "chars": Out(config.width),
            "control": Out(config.beat_bytes),
            "start": Out(1),  # this beat ends with a preamble, so data follows
            # Three cycles after `start`:
            "preamble_ok": Out(1),  # the preamble was intact
            "preamble_body": Out(SEQ_BODY),  # its body; all zero for a plain one
        }
    )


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
        aligned, size = self.aligned, self.config.beat_bytes
        chars, control = self.line.chars, self.line.control

        # Data starts half a beat late after a start in lane 4, and eight bytes late on a wide port.
        late = WORD_BYTES // 2 if size == WORD_BYTES else WORD_BYTES
        carried = Signal(8 * (size - late))
        carried_control = Signal(size - late)
        m.d.sync += [carried.eq(chars[8 * late :]), carried_control.eq(control[late:])]
        m.d.sync += [aligned.chars.eq(Cat(carried, chars)), aligned.control.eq(Cat(carried_control, control))]
        if size == WORD_BYTES:
            # A control character followed by data begins something: a frame, a word or an ordered set.
            shifted = Signal()
            in_lane0, in_lane4 = (control[lane] & ~control[lane + 1] for lane in (0, late))
            m.d.sync += shifted.eq(in_lane4 | (shifted & ~in_lane0))
            with m.If(~shifted | in_lane0):
                m.d.sync += [aligned.chars.eq(chars), aligned.control.eq(control)]
            first = llr = credit = self._check(m, "only", 0)
        else:
            columns = size // WORD_BYTES
            first = self._check(m, "first", columns - 1)
            llr = self._check(m, "llr", columns - 2)
            credit = first if columns == 2 else self._check(m, "credit", columns - 3)

        m.d.comb += aligned.start.eq(self._leads(-1, Char.START))
        preamble_body = SEQ_BODY(first.body)
        tagged = preamble_body.type == WordType.FRAME
        preamble_ok = first.intact & (tagged | (first.body == PLAIN_BODY))
        m.d.sync += [
            aligned.preamble_ok.eq(first.preamble & preamble_ok),
            aligned.preamble_body.eq(Mux(tagged, first.body, 0)),
        ]
        m.d.comb += [
            self.events.rx_bad_preamble.eq(first.preamble & ~preamble_ok),
            self.events.rx_bad_control_word.eq((llr.word & ~llr.intact) | (credit.word & ~credit.intact)),
        ]
        for word_rx, checked in ((self.llr, llr), (self.credit, credit)):
            m.d.comb += [word_rx.valid.eq(checked.word & checked.intact), word_rx.body.eq(checked.body)]
        return m

    def _leads(self, column: int, char: Char) -> Any:
        """Whether an eight-byte column of the aligned beat begins with `char`."""
        lane = column * WORD_BYTES % self.config.beat_bytes
        return self.enable & self.aligned.control[lane] & (self.aligned.chars.word_select(lane, 8) == char)

    def _check(self, m: Module, name: str, column: int) -> Any:
        """What a column of the aligned beat held two cycles ago."""
        raw = self.aligned.chars.word_select(column, WORD_BITS)
        body, check = raw[8 : 8 + BODY_BITS], raw[-CHECK_BITS:]
        syndrome = Signal(CHECK_BITS, name=f"{name}_syndrome")
        seen = Signal(_CHECKED, name=f"{name}_seen")
        checked = Signal(_CHECKED, name=f"{name}_checked")
        m.d.sync += [
            syndrome.eq(check_of(body) ^ check),
            seen.body.eq(body),
            seen.preamble.eq(self._leads(column, Char.START)),
            seen.word.eq(self._leads(column, Char.WORD)),
            seen.intact.eq(~self.aligned.control.word_select(column, WORD_BYTES)[1:].any()),
            checked.eq(seen),
            checked.intact.eq(seen.intact & ~syndrome.any()),
        ]
        return checked
