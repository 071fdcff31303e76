"""How a burst on an xPU's AXI4 slave names its peer and its operation."""

from ..commands import ADDRESS_BITS

PORT_BITS = 10
ID_BITS = 4
FENCE = 7
"""In `awuser`, beside the kinds of command."""
RESULT_BITS = 64
"""`buser` has an atomic's old word in these low bits, and the status above them."""


def bus_address(port: int, address: int) -> int:
    """Where a peer's byte is on the slave."""
    return port << ADDRESS_BITS | address
