"""The generation options of an xPU, and the sizes that follow from them."""

from dataclasses import dataclass

from ..config import FCS_BYTES, SwitchConfig, plain
from ..errors import InputError

ADDRESS_BITS = 40
"""Of the xPU's own memory."""
REGION_BITS = 8
OFFSET_BITS = 32
"""A peer names a byte by its region's number, and below that its offset in the region."""
RING_ENTRIES = 256
"""In each work ring, and in the completion ring."""
MAILBOX_CELLS = 64
MOST_PLANES = 8
MOST_GROUPS = 16
_LEAST_FRAME_BYTES = 512


def bits_for(count: int) -> int:
    """The bits of an index into `count` things."""
    return max(1, (count - 1).bit_length())


@dataclass(frozen=True)
class XpuConfig:
    """An xPU with a link to each of `planes` switches like `switch`."""

    switch: SwitchConfig
    planes: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "planes", plain(self.planes))
        if type(self.planes) is not int or not 1 <= self.planes <= MOST_PLANES:
            raise InputError(f"an xPU in RTL has 1 to {MOST_PLANES} planes, not {self.planes!r}")
        if self.switch.max_frame_bytes < _LEAST_FRAME_BYTES:
            raise InputError(
                f"an xPU in RTL needs max_frame_bytes of {_LEAST_FRAME_BYTES} or more, "
                f"not {self.switch.max_frame_bytes}"
            )

    @property
    def peers(self) -> int:
        """The ports that it can address."""
        return self.switch.xpus

    @property
    def groups(self) -> int:
        """Its contexts for collectives. Group g has context g mod this, and the ring after that number."""
        return max(2, min(self.switch.groups, MOST_GROUPS))

    @property
    def cell_bytes(self) -> int:
        """A cell of the mailbox holds any payload."""
        return 1 << bits_for(self.switch.max_frame_bytes - FCS_BYTES)

    @property
    def slot_bits(self) -> int:
        """The bits of a `slot_index`."""
        return bits_for(self.switch.slots) + bits_for(self.peers) + (self.planes - 1).bit_length()

    def slot_index(self, plane: int, port: int, slot: int) -> int:
        """A slot's entry in the table of slots."""
        return (plane << bits_for(self.peers) | port) << bits_for(self.switch.slots) | slot

    def member_index(self, group: int, index: int) -> int:
        """The entry of a group's rank, and of a port, in the table of members."""
        return group % self.groups << bits_for(self.peers) | index
