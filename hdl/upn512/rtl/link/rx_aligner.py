"""Finds the frames and words in received beats, wherever rules L2, L3 and L10 let them begin."""

from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data

from upn512.protocol import SwitchConfig
from upn512.protocol.link import WORD_BYTES, Char, WordType, rx_slack_beats

from ..common.bitsets import lowest
from ..common.pipeline import flop

BLOCK_BITS = 8 * WORD_BYTES
BLOCK = data.StructLayout({"chars": BLOCK_BITS, "control": WORD_BYTES})
"""Eight characters, which may hold a preamble or a control word."""

_CREDIT_BIT = 8 + WordType.CREDIT.bit_length() - 1
"""The bit of a block that is set in credit words and clear in LLR words."""


class Found(NamedTuple):
    """What the aligner has found. At width 64 the three blocks are one signal."""

    preamble: Any
    """The block to check as a preamble, in the cycle of `aligned.start`."""
    llr: Any
    credit: Any
    """The blocks to check as control words."""
    dropped_frames: Any
    dropped_words: Any
    """A bit for each start character, or control word, that is in no block above."""


def begins_with(block: Any, char: Char) -> Any:
    """Whether the first character of a block is this control character."""
    return block.control[0] & (block.chars[:8] == char)


def _lanes_with(m: Module, line: Any, enable: Any, char: Char) -> Any:
    lanes = Signal(len(line.control), name=f"{char.name.lower()}_lanes")
    matches = Cat(line.chars.word_select(lane, 8) == char for lane in range(len(lanes)))
    m.d.comb += lanes.eq(Mux(enable, matches & line.control, 0))
    return lanes


def _misplaced(lanes: Any, step: int) -> Any:
    return (lanes & sum(1 << lane for lane in range(len(lanes)) if lane % step)).any()


def align(m: Module, config: SwitchConfig, line: Any, enable: Any, aligned: Any) -> Found:
    """Drive `chars`, `control` and `start` of `aligned`, so that each frame's data begins in lane 0."""
    starts, words = (_lanes_with(m, line, enable, char) for char in (Char.START, Char.WORD))
    if config.beat_bytes == WORD_BYTES:
        return _align_narrow(m, line, starts, words, aligned)
    preamble, overruns = _align_wide_frames(m, config, line, starts[::WORD_BYTES], aligned)
    llr, credit, surplus = _pick_wide_words(m, line, words[::WORD_BYTES])
    return Found(
        preamble,
        llr,
        credit,
        Cat(overruns, _misplaced(starts, WORD_BYTES)),
        Cat(surplus, _misplaced(words, WORD_BYTES)),
    )


def _align_narrow(m: Module, line: Any, starts: Any, words: Any, aligned: Any) -> Found:
    """Frames and words begin in lane 0 or 4. Each has its own shift, so a word cannot disturb a frame."""
    half = WORD_BYTES // 2
    straight = Signal(BLOCK)
    shifted = Signal(BLOCK)
    m.d.comb += [
        straight.chars.eq(line.chars),
        straight.control.eq(line.control),
        shifted.chars.eq(Cat(flop(m, line.chars[8 * half :], "carried"), line.chars)),
        shifted.control.eq(Cat(flop(m, line.control[half:], "carried_control"), line.control)),
    ]
    frame_shifted = Signal()
    m.d.sync += [
        frame_shifted.eq(starts[half] | (frame_shifted & ~starts[0])),
        Cat(aligned.chars, aligned.control).eq(Mux(frame_shifted, shifted, straight)),
    ]

    # A control character in lane 0 cuts short what began in lane 4 of the beat before.
    late_start, late_word = flop(m, starts[half], "late_start"), flop(m, words[half], "late_word")
    cut = line.control[0]
    block = Signal(BLOCK)
    m.d.sync += [
        block.eq(Mux((late_start | late_word) & ~cut, shifted, straight)),
        aligned.start.eq(starts[0] | (late_start & ~cut)),
    ]
    return Found(
        block,
        block,
        block,
        (late_start & cut) | _misplaced(starts, half),
        (late_word & cut) | _misplaced(words, half),
    )


def _align_wide_frames(
    m: Module, config: SwitchConfig, line: Any, starts: Any, aligned: Any
) -> tuple[Any, Any]:
    """Return the preamble of the frame that starts, and a bit for each frame that has waited too long.

    Beats move through a short history, and the aligner reads one frame at a time from a fixed place in
    it. A start that finds the aligner busy moves on with its beat, so its frame is read from an older
    place. A start that reaches the end of the history is dropped.
    """
    blocks, depth = len(starts), rx_slack_beats(config) + 1
    chars, control = [line.chars], [line.control]  # oldest first
    for age in range(1, depth + 1):
        chars.insert(0, flop(m, chars[0], f"chars{age}"))
        control.insert(0, flop(m, control[0], f"control{age}"))

    place = Signal(range(depth * blocks))  # the block of the history that held the frame's preamble
    window = Signal(BLOCK_BITS + config.width)
    window_control = Signal(WORD_BYTES + config.beat_bytes)
    preamble = Signal(BLOCK)
    m.d.comb += [
        window.eq(Cat(chars).bit_select(Cat(Const(0, 6), place), len(window))),
        window_control.eq(Cat(control).bit_select(Cat(Const(0, 3), place), len(window_control))),
        preamble.chars.eq(window),
        preamble.control.eq(window_control),
    ]
    m.d.sync += [aligned.chars.eq(window[BLOCK_BITS:]), aligned.control.eq(window_control[WORD_BYTES:])]

    # Both sets have a bit for each block of the history, as it will stand in the next cycle.
    waiting = Signal(depth * blocks)
    passed_over = Signal.like(waiting)
    reading = Signal()
    free = Signal()
    m.d.comb += [
        waiting.eq(Cat(flop(m, passed_over[blocks:], "still_waiting"), starts) if depth > 1 else starts),
        free.eq(~reading | window_control[WORD_BYTES:].any()),
        passed_over.eq(Mux(free, waiting & (waiting - 1), waiting)),
    ]
    oldest = lowest(m, waiting, "oldest_start")
    m.d.sync += [aligned.start.eq(free & waiting.any()), reading.eq(~free | waiting.any())]
    with m.If(free & waiting.any()):
        m.d.sync += place.eq(oldest)
    return preamble, passed_over[:blocks]


def _pick_wide_words(m: Module, line: Any, words: Any) -> tuple[Any, Any, Any]:
    """Return a beat's last LLR word, its last credit word, and a bit for each of its other words."""
    chars, control = flop(m, line.chars, "word_chars"), flop(m, line.control, "word_control")
    is_credit = line.chars[_CREDIT_BIT::BLOCK_BITS]
    picked, surplus = [], []
    for name, places in (("llr", words & ~is_credit), ("credit", words & is_credit)):
        offered = flop(m, places, f"{name}_places")
        block = Signal(BLOCK, name=f"{name}_block")
        m.d.sync += block.control.eq(0)
        for index, here in enumerate(offered):
            with m.If(here):
                m.d.sync += block.chars.eq(chars.word_select(index, BLOCK_BITS))
                m.d.sync += block.control.eq(control.word_select(index, WORD_BYTES))
        picked.append(block)
        surplus.append((offered & (offered - 1))[1 : len(offered)])
    return picked[0], picked[1], Cat(surplus)
