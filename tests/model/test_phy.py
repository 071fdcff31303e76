"""The golden model of the PHY, against published answers and against reedsolo."""

import random
from itertools import repeat

import pytest
import reedsolo

from upn512.model.phy import LineReceiver, LineSender
from upn512.model.phy.blocks import ERRORS, IDLES, Column, Scrambler, decode, decode_in_order, encode
from upn512.model.phy.reed_solomon import find_errors, generator, join_symbols, parity
from upn512.model.phy.transcoding import restore, transcode
from upn512.protocol.phy import ERROR_BLOCK, IDLE_BLOCK, LOCAL_FAULT_BLOCK, PHY_MODES

TEN, TWENTY_FIVE, HUNDRED = PHY_MODES.values()
PARITIES = {
    TWENTY_FIVE: "ed0e78f1734bc808a38c0c417bd68f36825",
    HUNDRED: "d6983839edc3e5acc3cb45691ddba6cbc26d756ea6f5b73d249e30f415aa60b15743dc81c21",
}
SEED = "40ea1e77eed301ec"


def sent(text):
    """Hexadecimal digits in sending order, leftmost bit first."""
    return int(f"{int(text, 16):0{4 * len(text)}b}"[::-1], 2)


def column(text, control):
    return Column(bytes.fromhex(text), control)


def test_scrambled_idles_are_those_of_annex_74a():
    scrambler = Scrambler(sent(SEED))
    payloads = [scrambler.scramble(IDLE_BLOCK) >> 2 for _ in range(80)]
    expected = ["ad5a3bf86d9acf5c", "de55cb85df0f7ca0", "e6ccff8e8212b1c6", "014e9dc9f13670bb"]
    assert [*payloads[:3], payloads[-1]] == [sent(text) for text in expected]


@pytest.mark.parametrize("mode", PARITIES, ids=lambda mode: mode.name)
def test_a_codeword_of_idles_is_the_known_one(mode):
    sender = LineSender(mode, mode.marker_period, repeat(IDLE_BLOCK))
    sender.scrambler.last, sender.codewords = sent(SEED), 1
    symbols = sender.codeword()
    first_group = 0b10100 | sent("a5a3bf86d9acf5cde55cb85df0f7ca0e6ccff8e8212b1c6d63bc6c309000638") << 5
    assert join_symbols(symbols) % (1 << 257) == first_group
    assert symbols[:6] == [180, 557, 1019, 432, 691, 377]
    assert join_symbols(symbols[514:]) == sent(PARITIES[mode])


def test_the_generators():
    assert generator(7) == [1, 904, 6, 701, 32, 656, 925, 900, 614, 391, 592, 265, 945, 290, 432]
    assert generator(15)[:4] + generator(15)[-3:] == [1, 575, 552, 187, 128, 834, 523]


@pytest.mark.parametrize("t", [7, 15])
def test_the_decoder_agrees_with_reedsolo_up_to_t_errors_and_beyond(t):
    draw = random.Random(t)
    reference = reedsolo.RSCodec(2 * t, nsize=1023, fcr=0, prim=0x409, generator=2, c_exp=10)
    message = [draw.randrange(1024) for _ in range(514)]
    codeword = message + parity(message, t)
    assert codeword == list(reference.encode(message))
    # Most of another codeword's difference, so that the nearest codeword is not the one that was sent.
    nearer = dict(list(enumerate(generator(t), 100))[: t + 1])
    patterns = [
        {place: draw.randrange(1, 1024) for place in draw.sample(range(len(codeword)), count)}
        for count in range(t + 4)
    ]
    for errors in [*patterns, {0: 1, len(codeword) - 1: 1023}, nearer]:
        word = [symbol ^ errors.get(place, 0) for place, symbol in enumerate(codeword)]
        try:
            mended = reference.decode(word)[1]
            expected = {n: a ^ b for n, (a, b) in enumerate(zip(word, mended, strict=True)) if a != b}
        except reedsolo.ReedSolomonError:
            expected = None
        assert find_errors(word, t) == expected
        assert (expected == errors) == (len(errors) <= t)
    assert len(expected) == t


@pytest.mark.parametrize(
    ("chars", "control", "payload"),
    [
        ("0707070707070707", 0xFF, "1e00000000000000"),
        ("fb555555555555d5", 0x01, "78555555555555d5"),
        ("07070707fb555555", 0x1F, "3300000000555555"),
        ("fd07070707070707", 0xFF, "8700000000000000"),
        ("a1a2a3fd070707fe", 0xF8, "b4a1a2a30000003c"),
        ("a1a2a3a4a5a6a7fd", 0x80, "ffa1a2a3a4a5a6a7"),
        ("9c0000019c000002", 0x11, "5500000100000002"),
        ("5c01020307070707", 0xF1, "4b0102030f000000"),
        ("5c010203a6b1b2b3", 0x01, "4b010203a6b1b2b3"),
    ],
)
def test_blocks_worked_by_hand(chars, control, payload):
    block = 1 | int.from_bytes(bytes.fromhex(payload), "little") << 2
    assert encode(column(chars, control), TEN) == block
    assert decode(block, TEN) == column(chars, control)


def test_what_fits_no_block_is_an_error():
    assert encode(column("07fb555555555555", 0x03), TEN) == ERROR_BLOCK
    assert encode(column("07070707fb555555", 0x1F), HUNDRED) == ERROR_BLOCK
    assert encode(column("9c0000019c000001", 0x11), HUNDRED) == LOCAL_FAULT_BLOCK
    assert decode(ERROR_BLOCK, TEN) == ERRORS
    assert decode(IDLE_BLOCK | 3, TEN) is decode(IDLE_BLOCK | 1 << 10, TEN) is decode(1, TEN) is None


def test_blocks_out_of_order_are_errors():
    start, end = column("fb555555555555d5", 1), column("fd07070707070707", 0xFF)
    data = column("0102030405060708", 0)
    columns = [data, IDLES, start, IDLES, start, end, data, end, IDLES, IDLES]
    expected = [ERRORS, IDLES, start, ERRORS, start, ERRORS, data, end, IDLES]
    assert list(decode_in_order([encode(each, TEN) for each in columns], TEN)) == expected


def test_a_bad_sync_spoils_its_group():
    assert [block & 3 for block in restore(transcode([2, 2, 0, 2]), 0)] == [3] * 4


@pytest.mark.parametrize("mode", PHY_MODES.values(), ids=PHY_MODES)
def test_any_mix_of_blocks_crosses_the_line(mode):
    draw = random.Random(1)
    blocks = [
        draw.choice([2 | draw.getrandbits(64) << 2, 1 | kind << 2 | draw.getrandbits(56) << 10])
        for kind in draw.choices(list(mode.block_types), k=400)
    ]
    sender, receiver, arrived = LineSender(mode, 2, iter(blocks)), LineReceiver(mode, 2), []
    while len(arrived) < 300:
        arrived += receiver.take(sender.piece())
    assert arrived == blocks[: len(arrived)]
    assert not receiver.counts


def test_each_lane_begins_with_its_markers():
    (lane,) = LineSender(TWENTY_FIVE, 2, repeat(IDLE_BLOCK)).piece()
    assert lane.to_bytes(660, "little")[:16].hex() == "c16821333e97deccf0c4e6330f3b19cc"
    lanes = [bits.to_bytes(170, "little") for bits in LineSender(HUNDRED, 2, repeat(IDLE_BLOCK)).piece()]
    assert [lane[:3].hex() for lane in lanes] == ["c16821"] * 4
    assert [lane[8:11].hex() for lane in lanes] == ["f50709", "dd14c2", "9a4a26", "7b4566"]
