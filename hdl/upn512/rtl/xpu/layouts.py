"""What passes between the xPU's blocks."""

from enum import IntEnum
from typing import Any

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import ADDRESS_BITS as REMOTE_BITS
from upn512.protocol.commands import FRAME_WORDS
from upn512.protocol.shim import HEADER_BYTES
from upn512.protocol.transport import OPERATION_BITS
from upn512.protocol.xpu.config import ADDRESS_BITS, MAILBOX_CELLS, XpuConfig, bits_for
from upn512.protocol.xpu.registers import COUNTERS, SLOT_ENTRY
from upn512.protocol.xpu.rings import DESCRIPTOR, Flag

from ..common.events import events_layout
from .parts import stream_of

FRAMES = 8
"""The frames of commands, and those of responses, that can be unanswered."""
LENGTH_BITS = 14
STATUS_BITS = 3
OPCODE_BITS = 5
EVENTS = events_layout(COUNTERS)
FLAGS = data.StructLayout({str(flag.name).lower(): 1 for flag in Flag})


class Route(IntEnum):
    """How a segment is addressed."""

    UNICAST = 0
    GROUP = 1
    LISTED = 2


Burst = data.StructLayout({"address": ADDRESS_BITS, "beats": 12, "narrow": 1})
"""Consecutive beats of memory, from an aligned address. `narrow` beats are 64 bits at any width."""

BufferWrite = wiring.Signature(
    {"enable": Out(1), "word": Out(range(FRAMES * FRAME_WORDS)), "data": Out(64)},
)
"""A write to the buffer that holds frames of commands or of responses."""

Lookup = wiring.Signature(
    {
        "address": Out(REMOTE_BITS),
        "length": Out(32),
        "write": Out(1),
        "status": In(STATUS_BITS),  # three cycles later
        "physical": In(ADDRESS_BITS),
    }
)
"""A check of a range against the regions."""
LOOKUP_CYCLES = 3

Words = wiring.Signature(
    {
        "start": Out(1),
        "offset": Out(LENGTH_BITS),  # of the first byte in the frame
        "count": Out(range(FRAME_WORDS + 1)),  # at least 1
        "valid": In(1),
        "last": In(1),
        "data": In(64),
    }
)
"""Reading 64-bit words from the frame that is being received."""

CommandWords = wiring.Signature(
    {
        "start": Out(1),  # read the words of the COMMANDS that is being received, in the background
        "count": Out(range(FRAME_WORDS + 1)),
        "pause": Out(1),  # up to four more words may come
        "idle": In(1),
        "valid": In(1),
        "last": In(1),
        "data": In(64),
    }
)

TableAccess = stream_of(data.StructLayout({"table": 2, "index": 24, "data": sum(SLOT_ENTRY.values())}))
"""Software's access to a table."""


def read_beat(width: int) -> data.StructLayout:
    """A beat from memory. `last` ends its burst."""
    return data.StructLayout({"data": width, "error": 1, "last": 1})


def reading(width: int) -> wiring.Signature:
    """A client of the DMA reader: its bursts, and their beats."""
    return wiring.Signature({"burst": Out(stream_of(Burst)), "beat": In(stream_of(read_beat(width)))})


def writing(width: int) -> wiring.Signature:
    """A client of the DMA writer. `done` pulses once for each burst, in order, with its `error`."""
    beat = data.StructLayout({"data": width, "strobes": width // 8})
    return wiring.Signature(
        {"burst": Out(stream_of(Burst)), "beat": Out(stream_of(beat)), "done": In(1), "error": In(1)}
    )


class Layouts:
    """The layouts that depend on the configuration."""

    def __init__(self, config: XpuConfig) -> None:
        self.config = config
        self.port = port = bits_for(config.peers)
        self.plane = plane = bits_for(config.planes)
        self.context = context = bits_for(config.groups)
        self.reach = data.ArrayLayout(config.peers, config.planes)
        self.ring_beats = 1 << bits_for(config.switch.buffer_bytes // config.switch.beat_bytes)

        self.descriptor = _struct(
            {name: 8 * member.size for name, member in DESCRIPTOR.items()},
            flags=FLAGS,
            source=ADDRESS_BITS,
            target=ADDRESS_BITS,
            size=LENGTH_BITS,
            slot=config.slot_bits,
            block=max(4, port),
            blocks=port + 1,
            priority=3,
            work=4,
            peers=config.peers,
        )
        self.record = _struct(
            {"event": 4, "status": STATUS_BITS, "opcode": OPCODE_BITS, "priority": 3, "peer": port},
            cookie=16,
            key=64,
            offset=32,
            length=32,
            cell=bits_for(MAILBOX_CELLS),
            plane=plane,
        )

        addressed = {
            "opcode": OPCODE_BITS,
            "vc": 1,
            "priority": 3,
            "route": 2,
            "peer": port,  # of a unicast
            "peers": config.peers,  # of the others
            "group": 16,
            "plane": plane,
            "pinned": 1,  # take `plane` if it reaches the receivers
            "key": 64,
            "offset": 32,
            "address": ADDRESS_BITS,  # of the payload; if `buffered`, which frame of the buffer
            "noted": 1,
            "note": 64,
            "cookie": 16,
        }
        self.job = _struct(addressed, length=32, size=LENGTH_BITS, counted=1)
        """Bytes of memory that are to be cut into segments."""
        self.segment = _struct(addressed, length=LENGTH_BITS, buffered=1, last=1)
        self.numbered = _struct(dict(self.segment.members), sequence=32, floor=32, frame_length=LENGTH_BITS)
        self.answer = _struct(
            {"opcode": OPCODE_BITS, "peer": port, "plane": plane, "priority": 3}, key=64, offset=3, note=32
        )
        """A segment without payload, but for the number in the `note` of an ACK or a LOST."""
        self.receipt = _struct({"number": 32, "peer": port, "lost": 1, "marked": 1, "withdrawn": 1})
        """What became of a segment. One that is `withdrawn` could not be read, and is owed by nobody."""
        self.shim = _struct(
            {"header": 8 * HEADER_BYTES, "vc": 1, "plane": plane, "listed": 1, "peers": config.peers},
            address=ADDRESS_BITS,
            length=LENGTH_BITS,
            cookie=16,
        )
        """A frame for an engine."""
        self.built = _struct({"length": LENGTH_BITS, "plane": plane, "bad": 1})

        self.stored = _struct(
            {"vc": 1, "plane": plane, "base": range(self.ring_beats), "length": LENGTH_BITS, "charged": 1}
        )
        """A received frame in its buffer."""
        self.arrival = _struct(
            {"opcode": OPCODE_BITS, "peer": port, "plane": plane, "priority": 3, "key": 64, "offset": 32},
            start=8,
            length=LENGTH_BITS,
        )
        """A received segment, whose payload is at `start` in its frame."""
        self.effect = _struct(
            dict(self.record.members),
            operation=OPERATION_BITS,
            context=context,
            life=1,
            final=1,  # without it, the rest happens only if the write fails
            record=1,
            reply=1,
            remember=1,  # keep the status for the peer's next fence
            defer=1,  # leave that fence to software
            fence=1,
            settle=1,
        )
        """What follows once a frame's payload is in memory."""
        self.outcome = _struct(
            {"refused": 1, "mail": 1, "start": 8, "count": LENGTH_BITS, "address": ADDRESS_BITS},
            effect=self.effect,
        )
        """What is to be done with a segment: `count` bytes from `start` go to `address`."""
        self.move = _struct(
            {"frame": self.stored, "commands": 1, "start": 8, "count": LENGTH_BITS, "address": ADDRESS_BITS}
        )
        """A frame to release, after a payload has been copied or its `commands` have been read."""
        self.sequel = _struct(
            {"effect": self.effect, "written": 1, "acknowledge": 1, "lost": 1, "marked": 1, "sequence": 32}
        )
        self.reply = _struct(
            {"slot": config.slot_bits, "context": context, "epoch": 16, "generation": 32, "missing": 1}
        )
        self.settled = _struct({"context": context, "life": 1, "error": 1})

    def service(self) -> wiring.Signature:
        """A block that deals with one kind of segment, as the receiver sees it."""
        return wiring.Signature(
            {
                "start": Out(1),
                "segment": Out(self.arrival),  # until `done`
                "done": In(1),
                "outcome": In(self.outcome),  # from `done` to the next `start`
            }
        )

    def slot_query(self) -> wiring.Signature:
        """A reply from an engine. The rest is valid while the stream is `ready`."""
        return wiring.Signature(
            {
                "reply": Out(stream_of(self.reply)),
                "awaited": In(1),
                "life": In(1),
                "count": In(LENGTH_BITS),
                "address": In(ADDRESS_BITS),
            }
        )


def _struct(members: dict[str, Any], **more: Any) -> data.StructLayout:
    return data.StructLayout(members | more)
