"""Amaranth designs as plain Verilog-2005.

Amaranth's own back end gives every instance a module with an escaped name and mismatched widths.
This one prints the elaborated statements directly, with the source's names.
"""

from .assertions import ASSERTIONS_MACRO
from .design import FILE_LIST, Design, Port, RamUse
from .errors import DesignError, Unsupported
from .ram_test import ram_chain, with_ram_test
from .unused import unused_signals
from .writer import check_prefix, convert, settings

__all__ = [
    "ASSERTIONS_MACRO",
    "FILE_LIST",
    "Design",
    "DesignError",
    "Port",
    "RamUse",
    "Unsupported",
    "check_prefix",
    "convert",
    "ram_chain",
    "settings",
    "unused_signals",
    "with_ram_test",
]
