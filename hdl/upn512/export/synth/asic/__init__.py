"""Area and clock in standard cells, at a cost that does not grow with the copies of a block.

`mapping` maps each distinct block once. `fold` joins one copy of each into a small circuit that has
every path of the design, and `timing` runs OpenSTA on that.
"""

from .flow import synthesise_asic
from .liberty import LIBERTY_BYTES

__all__ = ["LIBERTY_BYTES", "synthesise_asic"]
