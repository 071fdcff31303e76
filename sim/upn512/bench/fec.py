"""The codewords that RS-FEC loses at each raw error rate, beside the formula for independent errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from upn512.engine import faults, open_fabric
from upn512.engine.base import Engine
from upn512.engine.media import codeword_loss
from upn512.host.runtime.checks import whole_number
from upn512.protocol import InputError
from upn512.protocol.phy import CODEWORD_BLOCKS, PHY_MODES, PhyMode
from upn512.protocol.registers import port_register_address, port_registers

from .testbed import Testbed

MOST_LOSS = 0.2
"""Beyond this, three codewords in a row fail so often that lock, and with it counting, keeps stopping."""
_DEFAULT_RATES = {7: (3e-4, 4e-4, 5e-4, 6e-4, 7e-4, 8e-4, 9e-4), 15: (1.3e-3, 1.5e-3, 1.7e-3, 1.9e-3, 2.1e-3)}


@dataclass(frozen=True)
class FecPoint:
    """What the PHYs counted at one rate."""

    raw_ber: float
    codewords: int
    fec_corrected: int
    fec_failed: int
    loss: float
    formula: float
    deviation: float
    """Of the failures from the formula's, in standard deviations of the sample."""


def fec_mode(testbed: Testbed) -> PhyMode:
    """The testbed's PHY, unless it has no FEC."""
    if not testbed.config.fec:
        names = " or ".join(name for name, mode in PHY_MODES.items() if mode.correctable)
        raise InputError(f"there is no FEC to measure: set phy (--phy) to {names}")
    return testbed.config.line_mode


def default_rates(mode: PhyMode) -> Sequence[float]:
    """Rates that lose from a few in ten thousand codewords to one in ten."""
    return _DEFAULT_RATES[mode.correctable]


def sweep_codeword_loss(
    testbed: Testbed,
    rates: Sequence[float],
    codewords: int,
    progress: Callable[[int], object] = lambda done: None,
) -> list[FecPoint]:
    """Let about `codewords` pass at each rate, over both directions of all links, and read the counters."""
    config, mode = testbed.config, fec_mode(testbed)
    whole_number("codewords", codewords, 1, 1 << 31)
    for rate in rates:
        if codeword_loss(rate, mode.correctable) > MOST_LOSS:
            raise InputError(
                f"at {rate:g} over {MOST_LOSS:.0%} of the codewords fail, and the PHY keeps losing lock"
            )
    codeword_cycles = 8 * CODEWORD_BLOCKS / config.line_bytes(testbed.clock_mhz)
    cycles = math.ceil(math.ceil(codewords / (2 * config.ports)) * codeword_cycles)
    passed = round(2 * config.ports * cycles / codeword_cycles)
    points = []
    with open_fabric(
        config,
        engine=testbed.engine,
        clock_mhz=testbed.clock_mhz,
        link_delay=testbed.link_delay,
        seed=testbed.seed,
    ) as fabric:
        before = 0, 0
        for rate in rates:
            _run_at(fabric, rate, cycles)
            _run_at(fabric, 0.0, config.round_trip(testbed.link_delay))
            totals = _total(fabric, "fec_corrected"), _total(fabric, "fec_failed")
            corrected, failed = (new - old for new, old in zip(totals, before, strict=True))
            before, formula = totals, codeword_loss(rate, mode.correctable)
            spread = math.sqrt(passed * formula * (1 - formula))
            deviation = (failed - passed * formula) / spread if spread else 0.0
            points.append(FecPoint(rate, passed, corrected, failed, failed / passed, formula, deviation))
            progress(len(points))
    return points


def _run_at(fabric: Engine, rate: float, cycles: int) -> None:
    for port in fabric.topology.ports:
        fabric.inject(faults.ErrorRate(port, rate))
    end = fabric.now + cycles
    while fabric.now < end:
        fabric.run(end)


def _total(fabric: Engine, name: str) -> int:
    register, ports = port_registers(fabric.config)[name], fabric.topology.ports
    return sum(
        fabric.read(0, port_register_address(register, n)) + fabric.phy_status(0, n)[name] for n in ports
    )
