"""The encoder and the decoder back to back, at the line's pace."""

import random

import pytest
from amaranth.hdl import Module
from amaranth.sim import Simulator

from upn512.model.phy.reed_solomon import join_symbols, parity
from upn512.protocol.phy import PHY_MODES
from upn512.rtl.phy.rs_decoder import RsDecoder
from upn512.rtl.phy.rs_encoder import RsEncoder, codeword_words, word_bits


@pytest.mark.parametrize(
    ("name", "cycles"), [("25gbase-r", 190), pytest.param("100gbase-r", 76, marks=pytest.mark.phy)]
)
def test_a_codeword_with_t_errors_is_corrected_in_the_stated_time(name, cycles):
    mode, m = PHY_MODES[name], Module()
    m.submodules.encoder = encoder = RsEncoder(mode)
    m.submodules.decoder = decoder = RsDecoder(mode)
    bits, words, draw = word_bits(mode), codeword_words(mode), random.Random(1)
    message = [draw.randrange(1024) for _ in range(514)]
    errors = join_symbols([draw.randrange(1, 1024) for _ in range(mode.correctable)])
    seen = []

    async def bench(sim):
        sent = carried = 0
        sim.set(encoder.o.ready, 1)
        sim.set(decoder.o.ready, 1)
        for cycle in range(cycles + words + 8):
            offered = cycle % 5 != 1 and sent < words
            sim.set(encoder.i.valid, offered)
            sim.set(encoder.i.payload, (join_symbols(message) >> bits * sent) % (1 << bits))
            sim.set(decoder.i.valid, valid := sim.get(encoder.o.valid))
            sim.set(decoder.i.payload, sim.get(encoder.o.payload) ^ (0 if carried else errors))
            sent, carried = sent + offered, carried + valid
            if sim.get(decoder.o.valid):
                seen.append((cycle, sim.get(decoder.o.payload)))
            await sim.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    corrected = sum(word << bits * index for index, (_, word) in enumerate(seen))
    assert corrected == join_symbols(message + parity(message, mode.correctable))
    assert seen[0][0] == cycles
