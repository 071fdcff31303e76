"""The link's words and settings."""

from itertools import combinations

import pytest

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.link import (
    LINK_EVENTS,
    MAX_LINK_DELAY,
    Word,
    WordType,
    fabric_settings,
    pack_settings,
    word_check,
    word_data,
)


def test_the_plain_preamble_is_ethernet_s():
    assert Word(WordType.PLAIN).encode() == bytes.fromhex("fb555555555555d5")


@pytest.mark.parametrize(
    "word",
    [
        Word(WordType.PLAIN),
        Word(WordType.FRAME, seq=0xFFFFF, vc=1, llr=1),
        Word(WordType.NACK, seq=0x12345),
        Word(WordType.CC_UPDATE, vc0=0x3FFF, vc1=1),
    ],
)
@pytest.mark.parametrize("sets", [False, True])
def test_words_decode_and_no_flipped_bit_does(word, sets):
    raw = word.encode(ordered_sets=sets)
    assert Word.decode(raw, ordered_sets=sets) == word
    for bit in range(64):
        flipped = (int.from_bytes(raw, "little") ^ 1 << bit).to_bytes(8, "little")
        assert Word.decode(flipped, ordered_sets=sets) is None


def test_an_ordered_set_has_its_o_code_where_block_type_0x4b_does_and_preambles_stay():
    raw = Word(WordType.CC_UPDATE, vc0=0x3FFF, vc1=0x2A43).encode(ordered_sets=True)
    assert raw[:5] == bytes.fromhex("5cfaff0f96") and raw[5] & 0xF == 0xA
    preamble = Word(WordType.FRAME, seq=7, llr=1)
    assert preamble.encode(ordered_sets=True) == preamble.encode()


@pytest.mark.parametrize(
    ("check", "bits"), [(word_check, 24), (lambda body: word_data(body, ordered_set=True) >> 36, 20)]
)
def test_words_differ_in_at_least_eight_bits(check, bits):
    syndromes = [check(1 << bit) ^ check(0) for bit in range(32)] + [1 << bit for bit in range(bits)]
    # Odd weights keep every odd error visible, and no two errors of up to three bits look alike.
    assert all(syndrome.bit_count() % 2 for syndrome in syndromes)
    errors = [a ^ b ^ c for a, b, c in combinations(syndromes, 3)] + syndromes
    assert len(set(errors)) == len(errors)


def test_there_are_22_llr_counters():
    assert sum(event.name.startswith("llr_") for event in LINK_EVENTS) == 22


def test_settings_fit_their_fields_at_every_limit():
    config = SwitchConfig(max_frame_bytes=16380, buffer_bytes=1 << 20, replay_bytes=1 << 20)
    assert pack_settings(fabric_settings(config, MAX_LINK_DELAY)) > 0
    with pytest.raises(InputError, match="link delay"):
        fabric_settings(config, MAX_LINK_DELAY + 1)
    with pytest.raises(InputError, match="replay_count_max must be from 0 to 255"):
        pack_settings(fabric_settings(config, 0) | {"replay_count_max": 256})
    with pytest.raises(InputError, match="replay_timer"):
        pack_settings(fabric_settings(config, 0) | {"replay_timer": 1})
