"""AXI4, as a slave sees it."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

INCREMENTING = 1
SLAVE_ERROR = 2


def axi4(*, address: int, width: int, ids: int, **optional: int) -> wiring.Signature:
    """The five channels. `optional` gives the widths of further signals, such as `awuser`."""
    members: dict[str, wiring.Member] = {}
    for channel in ("aw", "ar"):
        request = {"id": ids, "addr": address, "len": 8, "size": 3, "burst": 2, "valid": 1}
        members |= {channel + name: In(bits) for name, bits in request.items()}
        members[f"{channel}ready"] = Out(1)
    members |= {
        "wdata": In(width),
        "wstrb": In(width // 8),
        "wlast": In(1),
        "wvalid": In(1),
        "wready": Out(1),
    }
    members |= {"bid": Out(ids), "bresp": Out(2), "bvalid": Out(1), "bready": In(1)}
    members |= {"rid": Out(ids), "rdata": Out(width), "rresp": Out(2), "rlast": Out(1)}
    members |= {"rvalid": Out(1), "rready": In(1)}
    members |= {name: Out(bits) if name[0] in "br" else In(bits) for name, bits in optional.items()}
    return wiring.Signature(members)
