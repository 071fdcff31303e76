"""Plain identifiers that Verilog, SystemVerilog and Verilator's C++ all accept."""

import linecache
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle
from typing import Any

from .errors import Unsupported

_RESERVED = frozenset(
    """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before
    begin bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class
    clocking cmos config const constraint context continue cover covergroup coverpoint cross deassign
    default defparam design disable dist do edge else end endcase endchecker endclass endclocking
    endconfig endfunction endgenerate endgroup endinterface endmodule endpackage endprimitive endprogram
    endproperty endsequence endspecify endtable endtask enum event eventually expect export extends
    extern final first_match for force foreach forever fork forkjoin function generate genvar global
    highz0 highz1 if iff ifnone ignore_bins illegal_bins implements implies import incdir include initial
    inout input inside instance int integer interconnect interface intersect join join_any join_none
    large let liblist library local localparam logic longint macromodule matches medium modport module
    nand negedge nettype new nexttime nmos nor noshowcancelled not notif0 notif1 null or output package
    packed parameter pmos posedge primitive priority program property protected pull0 pull1 pulldown
    pullup pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence rcmos real
    realtime ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0 rtranif1
    s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal
    showcancelled signed small soft solve specify specparam static string strong strong0 strong1 struct
    super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout time
    timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef union
    unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait wait_order
    wand weak weak0 weak1 while wildcard wire with within wor xnor xor
    bool mailbox process semaphore wone wreal
    """.split()  # noqa: SIM905
)


def identifier(name: str) -> str:
    """`name` as a plain identifier. A reserved word gains an underscore."""
    name = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_") or "net"
    if name[0].isdigit():
        name = f"n{name}"
    return f"{name}_" if name in _RESERVED else name


def check_plain(name: str, kind: str) -> str:
    """A name that the writer may not change, such as that of a foreign module."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) or name in _RESERVED:
        raise Unsupported(f"the {kind} name {name!r}, which is not a plain identifier,")
    return name


def snake_case(name: str) -> str:
    """A class name as a module name."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().strip("_")


def source_names(signals: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each signal with its name. Amaranth misses some in `a, b = Signal(), Signal()`, so read that line."""
    names, by_line = {}, defaultdict(list)
    for signal in signals:
        names[id(signal)] = signal.name, signal
        by_line[signal.src_loc].append(signal)
    for place, group in by_line.items():
        if all(signal.name != "$signal" for signal in group):
            continue
        line = re.match(r"\s*(\w+(?:, \w+)+) = (.*)", linecache.getline(*place))
        targets = line[1].split(", ") if line else []
        if line and line[2].count("Signal(") == len(targets) and len(group) % len(targets) == 0:
            in_order = sorted(group, key=lambda signal: signal.duid)
            names |= {id(signal): (name, signal) for name, signal in zip(cycle(targets), in_order)}
    return list(names.values())


class Namespace:
    """Hands out each identifier once."""

    def __init__(self, *taken: str) -> None:
        self._counts = dict.fromkeys(taken, 1)

    def __contains__(self, name: object) -> bool:
        return name in self._counts

    def claim(self, wanted: str) -> str:
        """`wanted`, or the same with a number if it is taken."""
        name = base = identifier(wanted)
        while name in self._counts:
            self._counts[base] += 1
            name = f"{base.rstrip('_')}_{self._counts[base]}"
        self._counts[name] = 1
        return name
