"""The physical layer: its modes, block formats, markers and status. docs/phy.md is the specification.

Bit 0 of every number is sent first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from .errors import InputError

LANE_BITS = 64
"""Line bits of one lane in a cycle of its clock."""
PAYLOAD_BITS, BLOCK_BITS = 64, 66
DATA_SYNC, CONTROL_SYNC = 0b10, 0b01
SCRAMBLER_TAPS = (39, 58)

BLOCK_TYPES = {
    0x1E: "CCCCCCCC",
    0x78: "SDDDDDDD",
    0x4B: "ODDDCCCC",
    0x33: "CCCCSDDD",
    0x2D: "CCCCODDD",
    0x66: "ODDDSDDD",
    0x55: "ODDDODDD",
    **{
        block_type: "D" * lane + "T" + "C" * (7 - lane)
        for lane, block_type in enumerate((0x87, 0x99, 0xAA, 0xB4, 0xCC, 0xD2, 0xE1, 0xFF))
    },
}
"""What each lane of a control block holds: Control, Data, Start, Terminate or an Ordered set's first."""
CONTROL_TYPE, ORDERED_SET_TYPE = 0x1E, 0x4B
CONTROL_CODES = {
    **{0x07: 0x00, 0x06: 0x06, 0xFE: 0x1E},
    **{0x1C: 0x2D, 0x3C: 0x33, 0x7C: 0x4B, 0xBC: 0x55, 0xDC: 0x66, 0xF7: 0x78},
}
"""The 7-bit code of each control character: idle, low power and error, then the reserved ones."""
O_CODES = {0x9C: 0x0, 0x5C: 0xF}
WORD_O_CODE = 0x6
"""The O-code of a control word, which fills all eight lanes."""

IDLE_BLOCK = CONTROL_SYNC | CONTROL_TYPE << 2
ERROR_BLOCK = IDLE_BLOCK | sum(CONTROL_CODES[0xFE] << 10 + 7 * lane for lane in range(8))
LOCAL_FAULT_BLOCK = CONTROL_SYNC | ORDERED_SET_TYPE << 2 | 1 << 26

LOCK_SYNCS, UNLOCK_SYNCS = 64, 16
"""Good syncs in a row that give block lock, and the bad ones in as many that end it."""

GROUP_BLOCKS, GROUP_BITS = 4, 257
CODEWORD_GROUPS, MESSAGE_SYMBOLS = 20, 514
CODEWORD_BLOCKS = CODEWORD_GROUPS * GROUP_BLOCKS
SYMBOL_BITS, FIELD_POLYNOMIAL = 10, 0x409
UNLOCK_CODEWORDS, REALIGN_CODEWORDS = 3, 8
"""Useless codewords in a row that end lock, and that start a new search for markers."""
WRONG_NIBBLES = 3
"""How many of a marker's twelve fixed nibbles may be wrong."""
MAX_SKEW_WORDS = 100
"""The most skew between lanes, in words of `LANE_BITS`."""

FASTEST_CORE = Fraction(33, 32)
"""The core's highest rate over that of the line's blocks."""
_USUAL_CORE = Fraction(128, 125)
SPARE_IDLE_WORDS = 2048
"""A sender leaves the partner an idle word to delete after this many others."""

_MARKERS_25G = ("C16821", "F0C4E6", "C5659B", "A2793D")
_BIP_25G = 0x33
_MARKERS_100G = (
    *["C16821"] * 4,
    *("F50709", "DD14C2", "9A4A26", "7B4566", "A02476", "68C9FB"),
    *("FD6C99", "B99155", "5CB9B2", "1AF8BD", "83C7CA", "3536CD"),
    *["C4314C"] * 4,
)
MARKER_PADS = (0b10100, 0b01011)
"""The last five bits of four lanes' markers take these values in turn."""
BIP_START = 0x08
"""What a marker adds to the next BIP of its PCS lane."""


@dataclass(frozen=True)
class PhyMode:
    """A kind of line."""

    name: str
    gbps: int
    lanes: int
    correctable: int
    """Symbols that FEC corrects in a codeword; 0 without FEC."""
    markers: tuple[str, ...]
    """The bytes M0, M1 and M2 of each marker."""
    marker_period: int
    """Codewords from one set of markers to the next."""
    high_ber_syncs: int
    high_ber_us: int
    latency_ns: int
    """Through a sender and a receiver, without the lead that a largest frame needs in the receive buffer."""
    rated_ber: float = 0.0
    """The highest rate of raw errors that its FEC is meant for."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The port widths that it serves. The first is its default."""
        return (64,) if self.lanes == 1 else (128, 256, 512)

    @property
    def codeword_symbols(self) -> int:
        """The length of the Reed-Solomon code."""
        return MESSAGE_SYMBOLS + 2 * self.correctable

    @property
    def marker_groups(self) -> int:
        """The 257-bit groups that a set of markers takes."""
        return len(self.markers) // GROUP_BLOCKS

    @property
    def line_mhz(self) -> float:
        """The nominal frequency of `tx_clk` and `rx_clk`."""
        line_bits = self.codeword_symbols * SYMBOL_BITS if self.correctable else CODEWORD_BLOCKS * BLOCK_BITS
        return self.gbps * 1000 * line_bits / (CODEWORD_BLOCKS * PAYLOAD_BITS * LANE_BITS * self.lanes)

    @property
    def block_types(self) -> dict[int, str]:
        """Its control blocks. On four lanes nothing begins in the middle of a block."""
        return {
            block_type: lanes
            for block_type, lanes in BLOCK_TYPES.items()
            if self.lanes == 1 or lanes[4] not in "SO"
        }

    def core_mhz(self, width: int) -> float:
        """A core clock that suits ports of this width."""
        return float(_USUAL_CORE * self.gbps * 1000 / width)

    def check_core(self, width: int, clock_mhz: float) -> None:
        """Refuse a core clock that rate matching cannot serve."""
        least = self.gbps * 1000 / width
        most = float(least * FASTEST_CORE)
        if not round(least, 2) - 0.01 <= clock_mhz <= round(most, 2) + 0.01:
            raise InputError(
                f"{self.name} at width {width} needs a core clock from {least:g} to {most:g} MHz, "
                f"not {clock_mhz:g}"
            )

    def high_ber_blocks(self, marker_period: int) -> int:
        """The window of the high-BER monitor. A shorter marker period shortens it alike."""
        blocks = self.high_ber_us * self.gbps * 1000 // PAYLOAD_BITS
        return blocks * marker_period // self.marker_period if self.correctable else blocks

    def marker(self, number: int, bip: int = 0) -> int:
        """A marker's payload: M0, M1, M2 and BIP, then those four inverted."""
        half = bytes.fromhex(self.markers[number]) + bytes([_BIP_25G if self.lanes == 1 else bip])
        return int.from_bytes(half + bytes(byte ^ 0xFF for byte in half), "little")

    def marker_bits(self, bips: Sequence[int] = (0,) * 20, pad: int = 0) -> int:
        """The start of a codeword with markers. Lane j shows markers j, j + lanes and so on."""
        bits = (pad if self.lanes > 1 else 0) << len(self.markers) * PAYLOAD_BITS
        for number in range(len(self.markers)):
            payload = self.marker(number, bips[number])
            bits |= sum((payload >> bit & 1) << self.marker_place(number, bit) for bit in range(PAYLOAD_BITS))
        return bits

    def marker_place(self, number: int, bit: int) -> int:
        """Where in its codeword a bit of a marker stands."""
        row, lane = divmod(number, self.lanes)
        symbol, within = divmod(row * PAYLOAD_BITS + bit, SYMBOL_BITS)
        return (symbol * self.lanes + lane) * SYMBOL_BITS + within


PHY_MODES = {
    mode.name: mode
    for mode in (
        PhyMode("10gbase-r", 10, 1, 0, (), 0, 16, 125, 256),
        PhyMode("25gbase-r", 25, 1, 7, _MARKERS_25G, 1024, 97, 2000, 660, 5e-5),
        PhyMode("100gbase-r", 100, 4, 15, _MARKERS_100G, 4096, 97, 500, 340, 2.4e-4),
    )
}


def find_phy(name: str) -> PhyMode:
    """The mode of that name, in any letter case."""
    if (key := str(name).strip().lower()) not in PHY_MODES:
        raise InputError(f"phy must be one of {', '.join(PHY_MODES)}, not {name!r}")
    return PHY_MODES[key]


PHY_FLAGS = {
    "phy_lock": "The receiver has block or marker lock",
    "phy_high_ber": "Too many sync headers are bad",
}


def phy_counters(mode: PhyMode) -> dict[str, str]:
    """The PHY's 32-bit counters, with what each counts."""
    counters = {
        "phy_tx_rate_errors": "Times that the transmit elastic buffer ran over or dry",
        "phy_rx_rate_errors": "Times that the receive elastic buffer ran over or dry",
    }
    if mode.correctable:
        counters["fec_corrected"] = "Codewords with errors that were corrected"
        counters["fec_failed"] = "Codewords that could not be corrected"
        counters |= {f"fec_symbols_lane{n}": f"Symbols corrected on FEC lane {n}" for n in range(mode.lanes)}
    return counters


def phy_status(mode: PhyMode) -> dict[str, int]:
    """The fields of the `phy_status` port from bit 0, with their widths."""
    return dict.fromkeys(phy_counters(mode), 32) | dict.fromkeys(PHY_FLAGS, 1)
