"""What synthesis reports."""

from dataclasses import dataclass, field
from pathlib import Path

from .netlist import Area, CriticalPath


@dataclass(frozen=True)
class Synthesis:
    """What a design costs on one target."""

    area: Area
    blocks: dict[str, Area]
    """By instance path; the top module's own logic is under the empty path."""
    path: CriticalPath
    """The slowest path if the design was timed, and otherwise the deepest."""
    folder: Path
    """Holds `netlist.json`, `yosys.log` and, for `asic`, `netlist.v`."""
    fmax_mhz: float | None = None
    routing_log: Path | None = None
    too_large: str | None = None
    """Why an ECP5 netlist does not fit the part."""
    cell_area: float | None = None
    """In the unit of the liberty files, without the RAMs."""
    block_paths: dict[str, CriticalPath] = field(default_factory=dict)
    """For a timed ASIC netlist, the slowest path that ends in each of `blocks`."""
    timing_log: Path | None = None
    """OpenSTA's report of those paths."""
    untimed: str | None = None
    """Why an ASIC netlist has no clock."""
