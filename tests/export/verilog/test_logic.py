"""Logic, hierarchy and structures, against Amaranth's own simulator."""

import random
import re

import pytest
from amaranth.hdl import Array, Cat, Const, EnableInserter, Module, Mux, ResetSignal, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.export.verilog import check_prefix
from upn512.protocol import InputError
from upn512.rtl.common.ram import Ram
from upn512.rtl.common.structure import Bits, BlockType, Bus, Constant, Lookup, Structure, Table


class RandomLogic(wiring.Component):
    """Random statements over random expressions, in every form that Amaranth has."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        shapes = [rng.choice([int, signed])(rng.choice([1, 2, 3, 5, 8, 13, 70])) for _ in range(30)]
        super().__init__({f"p{n}": (In if n < 8 else Out)(shape) for n, shape in enumerate(shapes)})
        self.pool = [getattr(self, f"p{n}") for n in range(8)]

    def small(self, depth):
        return self.value(depth).as_unsigned()[: self.rng.randint(1, 4)]

    def patterns(self, width):
        digits = self.rng.choice(["01", "01", "01-"])
        return ["".join(self.rng.choices(digits, k=width)) for _ in range(self.rng.randint(1, 2))]

    def value(self, depth=3):
        rng = self.rng
        if not depth:
            return rng.choice([*self.pool, Const(rng.randint(-9, 9)), Const(0), Const(1)])
        a, b = self.value(rng.randrange(depth)), self.value(rng.randrange(depth))
        low = rng.randrange(len(a))
        binary = rng.choice(["add", "sub", "mul", "and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge"])
        forms = [
            *[lambda: getattr(a, f"__{binary}__")(b)] * 8,
            lambda: rng.choice([~a, -a, abs(a), a.any(), a.all(), a.xor(), a.bool(), a.as_signed()]),
            lambda: rng.choice([a[:32] // b[:32], a[:32] % b[:32]]),  # Icarus 13 divides wide values wrongly
            lambda: a << self.small(depth - 1),
            lambda: a >> self.small(depth - 1),
            lambda: a[low : rng.randint(low + 1, len(a))],
            lambda: Cat(a, Const(0, 0), b),
            lambda: a.bit_select(self.small(depth - 1), rng.randint(1, 5)),
            lambda: a.word_select(self.small(depth - 1), rng.randint(1, 5)),
            lambda: Mux(self.value(depth - 1), a, b),
            lambda: Array([a, b, *(self.value(0) for _ in range(rng.randint(0, 5)))])[self.small(0)] + 0,
            lambda: a.matches(*self.patterns(len(a))),
        ]
        result = rng.choice(forms)()
        return result[:90] if len(result) > 90 else result if len(result) else a

    def target(self, signals):
        rng = self.rng
        a, b = rng.sample(signals, 2)
        low, index = rng.randrange(len(a)), rng.choice(self.pool[:8]).as_unsigned()[:3]
        pieces = [a[low:], a[: low + 1], a[low:].bit_select(index, 1), a.word_select(index, 2)]
        return rng.choice([a, a, Cat(a, b), Cat(a, b)[low:], Array([a, b])[index], *pieces])

    def statements(self, m, domain, signals, depth):
        rng = self.rng
        for _ in range(rng.randint(1, 3)):
            form = rng.randrange(3) if depth else 0
            if form == 0:
                m.d[domain] += self.target(signals).eq(self.value())
                continue
            if form == 1:
                for branch in [m.If, *[m.Elif] * rng.randrange(3), *[None] * rng.randrange(2)]:
                    with branch(self.value(2).as_unsigned()) if branch else m.Else():
                        self.statements(m, domain, signals, depth - 1)
                continue
            test = self.small(1)
            with m.Switch(test):
                for last in [*[False] * rng.randint(1, 5), *[True] * rng.randrange(2)]:
                    with m.Default() if last else m.Case(*self.patterns(len(test))):
                        self.statements(m, domain, signals, depth - 1)

    def elaborate(self, platform):
        m = Module()
        for first in range(8, 30, 2):
            signals = [getattr(self, f"p{n}") for n in (first, first + 1)]
            domain = "sync" if first % 3 == 2 else "comb"
            m.d[domain] += Cat(signals).eq(Cat(self.value(4), self.value(4)))
            self.statements(m, domain, signals, 2)
            self.pool += signals
        return m


@pytest.mark.parametrize("seed", range(4))
def test_random_logic_behaves_as_in_amaranth(seed, compare):
    compare(lambda: RandomLogic(seed), seed=seed)


class Counter(wiring.Component):
    step: In(4, init=3)
    total: Out(data.StructLayout({"count": 6, "release": 1, "twice": 1}))
    idle: Out(2, init=2)
    fixed: Out(3)

    def __init__(self):
        super().__init__()
        self.unlisted = Signal(3)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.total.count.eq(self.total.count + self.step + self.unlisted)
        m.d.comb += self.total.release.eq(self.total.count[0] & ~ResetSignal())
        partly = Signal(4, init=0b1010, reset_less=True)
        m.d.sync += partly[0].eq(self.step[0])
        m.d.comb += self.fixed.eq(partly[1:])
        m.d.comb += self.total.twice.eq(~self.total.release)
        return m


class Pair(wiring.Component):
    input: In(4)
    nothing: In(0)
    totals: Out(8).array(3)

    def elaborate(self, platform):
        m = Module()
        counters = [Counter() for _ in range(3)]
        m.submodules.left, m.submodules.right = counters[:2]
        m.submodules += EnableInserter(self.input[3])(counters[2])
        m.d.comb += [counters[0].step.eq(self.input), counters[2].unlisted.eq(counters[1].total.count)]
        m.d.comb += [
            out.eq(c.total.as_value() ^ c.idle ^ c.fixed)
            for out, c in zip(self.totals, counters, strict=True)
        ]
        return m


def test_equal_submodules_share_one_module(compare):
    design = compare(Pair)
    assert design.modules["upn_dut"].instances[:2] == (("left", "upn_counter"), ("right", "upn_counter"))
    assert list(design.modules) == ["upn_counter", "upn_counter_2", "upn_dut"]
    assert [port.name for port in design.ports] == ["input_", "totals_0", "totals_1", "totals_2"]
    assert not re.search(r"\\|always @\*|\.py", "".join(design.sources().values()))


class Delay(wiring.Component):
    i: In(5)
    o: Out(5)

    def elaborate(self, platform):
        m = Module()
        m.submodules.line = line = Ram(5, 3)
        at, age = Signal(range(3)), Signal(4)
        m.d.sync += [at.eq(Mux(at == 2, 0, at + 1)), age.eq(Cat(1, age))]
        m.d.comb += [*line.write(at, self.i), *line.read(Mux(at == 2, 0, at + 1))]
        m.d.comb += self.o.eq(Mux(age.all(), line.read_data, 0))
        return m


class Fan(Structure):
    def __init__(self):
        super().__init__({"i": In(5), "pick": In(2), "o": Out(5), "some": Out(7)})
        delays = self.add_each("delay", BlockType("delay", Delay), 3)
        for delay, source in zip(delays, [self.input("i"), delays[0]["o"], Constant(9, 5)], strict=True):
            delay["i"] = source
        outputs = tuple(delay["o"] for delay in delays)
        self.outputs["o"] = Lookup(Table("table", outputs), self.input("pick"))
        self.outputs["some"] = Bits(Bus("all", outputs), 3, 7)


class Fans(Structure):
    def __init__(self):
        super().__init__({"i": In(5), "pick": In(2), "o": Out(12)})
        first, second = self.add_each("fan", BlockType("fan", Fan), 2)
        first["i"], second["i"] = self.input("i"), first["o"]
        first["pick"] = second["pick"] = self.input("pick")
        self.outputs["o"] = Bus("both", (second["o"], first["some"]))


def test_nested_structures_convert_each_kind_once(compare):
    design = compare(Fans)
    assert list(design.modules) == ["upn_ram", "upn_delay", "upn_fan", "upn_dut"]
    assert design.rams() == [("upn_delay.line", 5, 3, 6)]
    # The copies share the code of the whole structure, with its small blocks inside.
    directives = design.verilator_config().splitlines()
    assert {'no_inline -module "upn_fan"', 'inline -module "upn_delay"'} <= set(directives)


@pytest.mark.parametrize("prefix", ["", "9a", "_a", "a__b", "a-b", "a b", "../a", "a\n", "é", "a" * 41])
def test_a_bad_prefix_is_refused(prefix):
    with pytest.raises(InputError, match="prefix"):
        check_prefix(prefix)
