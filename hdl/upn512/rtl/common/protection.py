"""SECDED for the control RAMs of a block, and a halt on an error that it cannot correct (rules M1 to M4).

A *control RAM* is any plain `Ram`: pointers, descriptors, framing, tables and counters. `protect` finds them
in the elaborated block, so a new one needs no wiring. Its user only says, with `Ram.check_only`, which
reads may meet a word that was never written.
"""

from collections.abc import Container
from typing import Any

from amaranth.hdl import Assert, Cat, Const, Fragment, Module, Mux, ResetInserter, Signal
from amaranth.hdl._xfrm import StatementTransformer
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .data_ram import DataRam, decode, encode
from .pipeline import flop
from .ram import Ram
from .structure import flat_ports

RamErrors = data.StructLayout({"corrected": 1, "failing": 1, "failed": 1})
"""`failing` comes with the damaged word, and serves only assertions. The others come a cycle later."""


class ControlRam(Ram):
    """A control RAM with check bits. The latency stays one cycle.

    A read of the word being written is not checked. Corrections in consecutive cycles are reported once,
    because some users read one word again and again.
    """

    def __init__(self, plain: Ram, inject: Any) -> None:
        super().__init__(plain.shape, plain.depth)
        for name in plain.signature.members:
            setattr(self, name, getattr(plain, name))
        self.inject = inject
        self.needed = Signal()
        self.errors = Signal(RamErrors)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        encoded = encode(self.write_data)
        m.submodules.words = words = Ram(len(encoded), self.depth)
        # Two flips go into check bits, so that the counters of a port that this halts stay right.
        flips = Mux(self.inject[1], Const(3 << len(encoded) - 2), self.inject[0])
        m.d.comb += words.write(self.write_address, encoded ^ flips, self.write_enable)
        m.d.comb += words.read(self.read_address, self.read_enable)
        repaired, single, double = decode(m, words.read_data, self.shape)

        collides = self.write_enable & (self.write_address == self.read_address)
        checked = flop(m, self.read_enable & ~collides, "fresh") & self.needed
        correcting = flop(m, checked & single, "correcting")
        m.d.comb += [
            self.read_data.eq(repaired),
            self.errors.corrected.eq(correcting & ~flop(m, correcting, "was_correcting")),
            self.errors.failing.eq(checked & double),
            self.errors.failed.eq(flop(m, self.errors.failing, "failed")),
        ]
        return m


class Halt(wiring.Component):
    """Halts a block until reset, two cycles after a control RAM shows a word that cannot be corrected.

    Members
    -------
    errors
        Those of all control RAMs.
    corrected, failed
        A pulse for a correction, and one as the block halts.
    halted
        The block is held in reset.
    suspect
        A damaged word may be at large, so the block's assertions do not apply.
    """

    def __init__(self) -> None:
        super().__init__(
            {"errors": In(RamErrors), **dict.fromkeys(("corrected", "failed", "halted", "suspect"), Out(1))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.sync += [
            self.corrected.eq(self.errors.corrected),
            self.failed.eq(self.errors.failed & ~self.halted),
            self.halted.eq(self.errors.failed | self.halted),
        ]
        m.d.comb += self.suspect.eq(self.errors.failing | self.errors.failed | self.halted)
        return m


def protect(m: Module, platform: Any, halt: Halt, inject: Any, running: Container[str] = ()) -> Fragment:
    """Elaborate `m` with every control RAM in it protected, but for submodules with clocks of their own.

    `halt` is added to it, and then holds each submodule in reset but those named in `running`. `inject` flips
    that many bits (1 or 2) in every word that is written.
    """
    fragment, hold = Fragment.get(m, platform), _Hold(halt)
    fragment.add_statements("comb", halt.errors.eq(_add_check_bits(fragment, platform, inject)))
    fragment.subfragments = [
        (child if name in running or child.domains else hold(child), name, place)
        for child, name, place in fragment.subfragments
    ]
    fragment.add_subfragment(Fragment.get(halt, platform), "halt")
    return fragment


def _add_check_bits(fragment: Fragment, platform: Any, inject: Any) -> Any:
    """Replace each control RAM below `fragment`. Returns all their errors, or None if there is none."""
    found = []
    for index, (child, name, place) in enumerate(fragment.subfragments):
        ram = next((origin for origin in child.origins or () if isinstance(origin, Ram)), None)
        if child.domains:
            continue
        if ram is None:
            found.append(_add_check_bits(child, platform, inject))
        elif not (isinstance(ram, DataRam) and ram.protected):
            control = ControlRam(ram, inject)
            fragment.subfragments[index] = Fragment.get(control, platform), name, place
            fragment.add_statements("comb", control.needed.eq(ram.checked))
            found.append(control.errors)
    if not (found := [errors for errors in found if errors is not None]):
        return None
    merged = Signal(RamErrors, name="ram_errors")
    fragment.add_statements(
        "comb", merged.eq(Cat(Cat(errors[kind] for errors in found).any() for kind in RamErrors.members))
    )
    return merged


class _Hold(ResetInserter, StatementTransformer):
    """Resets a block while it is halted, and suspends its assertions from the damaged word on."""

    def __init__(self, halt: Halt) -> None:
        super().__init__(halt.halted)
        self._suspect = halt.suspect

    def on_Property(self, statement: Any) -> Any:
        return Assert(self._suspect | statement.test.bool(), statement.message)


class Protected(wiring.Component):
    """A block on its own, with its control RAMs protected. The module inside describes the other ports.

    Members
    -------
    ecc
        Also reports the control RAMs. `failed` stays high from a halt until reset.
    """

    def __init__(self, block: Any) -> None:
        self.block = block
        members = dict(block.signature.members)
        reports = wiring.Signature({"corrected": Out(1), "failed": Out(1)})
        super().__init__(members | {"ecc": members.get("ecc", Out(reports))})

    def elaborate(self, platform: Any) -> Fragment:
        m = Module()
        m.submodules.block = self.block
        halt, own = Halt(), {name: value for name, _, value in flat_ports(self)}
        reports = {"ecc_corrected": halt.corrected, "ecc_failed": halt.halted}
        for name, flow, value in flat_ports(self.block):
            m.d.comb += value.eq(own[name]) if flow == In else own[name].eq(value | reports.pop(name, 0))
        m.d.comb += [own[name].eq(report) for name, report in reports.items()]
        return protect(m, platform, halt, Const(0, 2))
