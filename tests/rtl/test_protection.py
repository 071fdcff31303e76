"""With `ecc` every RAM has check bits, and a block on its own corrects, reports and halts."""

from dataclasses import replace
from itertools import combinations

import pytest
from amaranth.hdl import Fragment, Module, Signal
from amaranth.hdl._mem import MemoryInstance
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from upn512.export.blocks import BLOCKS, build_block
from upn512.protocol import SwitchConfig
from upn512.rtl.common.data_ram import DataRam
from upn512.rtl.common.protection import ControlRam, Protected
from upn512.rtl.common.ram import Ram
from upn512.rtl.common.structure import Structure

CONFIG = SwitchConfig(ports=2, dtypes=("int32",), slots=1, slot_bytes=64, traffic_classes=1, ecc=True)


def memories(fragment, path="", protected=False):
    """Each memory of an elaborated design, with its path and whether it has check bits."""
    for origin in fragment.origins or ():
        protected |= isinstance(origin, ControlRam) or (isinstance(origin, DataRam) and origin.protected)
    if isinstance(fragment, MemoryInstance):
        yield path, protected, fragment._data
    for child, name, _ in fragment.subfragments:
        yield from memories(child, f"{path}.{name}", protected)


def unprotected(block):
    if isinstance(block, Structure):
        block._MustUse__silence = True
        types = {instance.block_type for instance in block.instances}
        return [f"{kind.name}{path}" for kind in types for path in unprotected(kind.build())]
    return [path for path, protected, _ in memories(Fragment.get(block, None)) if not protected]


@pytest.mark.parametrize("block", [block for block in BLOCKS if block not in ("phy", "xpu")])
def test_with_ecc_every_ram_has_check_bits(block):
    assert unprotected(build_block(block, replace(CONFIG, tile_ports=2))) == []


def test_behind_a_phy_only_the_rams_of_line_bits_have_none():
    """The FCS and the control words' checks cover what these hold."""
    paths = unprotected(build_block("switch", replace(CONFIG, phy="25gbase-r")))
    assert sorted(path.partition(".phy.")[2] for path in paths) == [
        "receiver.fec.decoder.errors.words",
        "receiver.fec.decoder.received.words",
        "rx_buffer.fifo.unbuffered.storage",
        "tx_buffer.fifo.unbuffered.storage",
    ]


def test_without_ecc_none_has():
    found = list(memories(Fragment.get(build_block("reduce", replace(CONFIG, ecc=False)), None)))
    assert len(found) > 10 and not any(protected for _, protected, _ in found)


class Table(wiring.Component):
    """A RAM that knows nothing of ECC, two levels down, beside a counter."""

    def __init__(self, foreign=False):
        self.foreign = foreign
        inputs = {"write": In(1), "read": In(1), "written": In(1, init=1), "value": In(6)}
        super().__init__({**inputs, "word": Out(6), "ticks": Out(16)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.inner = inner = Module()
        inner.submodules.ram = ram = Ram(6, 2)
        inner.d.comb += [
            *ram.write(0, self.value, self.write),
            *ram.read(0, self.read),
            self.word.eq(ram.read_data),
        ]
        ram.check_only(self.written)
        m.d.sync += self.ticks.eq(self.ticks + 1)
        if self.foreign:
            m.submodules.other = other = memory.Memory(shape=4, depth=2, init=[])
            m.d.comb += Signal(4).eq(other.read_port().data)
        return m


def test_a_memory_that_is_no_ram_is_noticed():
    assert unprotected(Protected(Table(foreign=True))) == [".block.other"]


def read_with_flips(flips, **inputs):
    """The word, and for five cycles from the read on: `corrected`, `failed` and whether the block runs."""
    block, seen = Protected(Table()), {}
    fragment = Fragment.get(block, None)
    ((_, _, words),) = memories(fragment)

    async def bench(context):
        context.set(block.value, 0b101101)
        context.set(block.write, 1)
        await context.tick()
        context.set(words[0], context.get(words[0]) ^ sum(1 << bit for bit in flips))
        for name, value in ({"write": 0, "read": 1} | inputs).items():
            context.set(getattr(block, name), value)
        await context.tick()
        seen["word"] = context.get(block.word)
        for _ in range(5):
            for name, signal in (
                ("corrected", block.ecc.corrected),
                ("failed", block.ecc.failed),
                ("runs", block.ticks),
            ):
                seen[name] = seen.get(name, "") + str(int(context.get(signal) > 0))
            await context.tick()

    simulator = Simulator(fragment)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return seen


def test_any_flipped_bit_is_corrected_and_reported_once():
    for bit in range(11):
        assert read_with_flips([bit]) == {
            "word": 0b101101,
            "corrected": "00100",
            "failed": "00000",
            "runs": "11111",
        }


def test_two_flipped_bits_halt_the_block_two_cycles_later():
    for bits in list(combinations(range(11), 2))[::4]:
        seen = read_with_flips(bits)
        assert (seen["corrected"], seen["failed"], seen["runs"]) == ("00000", "00111", "11100")


@pytest.mark.parametrize("inputs", [{"written": 0}, {"write": 1, "read": 1}, {"read": 0}])
@pytest.mark.parametrize("flips", [[2], [2, 7]])
def test_a_word_that_is_not_used_raises_no_alarm(flips, inputs):
    seen = read_with_flips(flips, **inputs)
    assert (seen["corrected"], seen["failed"], seen["runs"]) == ("00000", "00000", "11111")
