"""Frames that each fail exactly one ingress check, and legal ones at the edge of a check."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from upn512.protocol import DType, Op
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import GROUP_PREFIX, MIN_LENGTH, PORT_PREFIX
from upn512.protocol.operands import widen_code
from upn512.protocol.shim import FIELDS, HEADER_BYTES, MAX_LISTED, Kind, payload_offset

from .frames import Frames, with_fields

DROPS = {
    "P1": "drop_source",
    "P2": "drop_unknown",
    "P3": "drop_malformed",
    "P4": "drop_group",
    "P5": "drop_tenant",
}


class Probe(NamedTuple):
    """A frame, and the coverage bin that it stands for.

    The bin's rule is the one that drops it, if any does.
    """

    bin: str
    frame: bytes

    @property
    def drop(self) -> str | None:
        rule, _, name = self.bin.partition(".")
        return None if name.startswith("passes") else DROPS.get(rule)


class IngressProbes:
    """For a port with `compute_enable` and `check_source`, in `group` with `members`, and nobody else
    in reach.
    """

    def __init__(self, frames: Frames, port: int, group: int, members: Sequence[int]) -> None:
        self.frames, self.port, self.group, self.members = frames, port, group, members
        self.config, self.random = frames.config, frames.random

    def contribution(self, kind: Kind = Kind.PUSH, **fields: Any) -> bytes:
        """A frame that the parser passes to an engine, unless `fields` spoil it."""
        target = fields.pop("target", self.port if kind == Kind.REQUEST else self.random.choice(self.members))
        if kind == Kind.REQUEST and "ports" not in fields:
            fields["ports"] = self.frames.port_list(self.frames.subset(self.members, 0))
        chosen = {"group": self.group, "slot": self.random.randrange(self.config.slots)}
        return self.frames.computation(kind, self.port, target, **chosen | self.frames.signature(**fields))

    def dispatch(self) -> bytes:
        return self.frames.dispatch(self.port, self.group, self.frames.subset(self.members))

    def plain(self) -> bytes:
        priority = self.random.choice([None, self.random.randrange(8)])
        return self.frames.plain(self.port, self.random.choice(self.members), priority=priority)

    def good(self) -> bytes:
        """A frame of any kind that passes."""
        match self.random.randrange(6):
            case 0 | 1:
                return self.plain()
            case 2:
                return self.frames.multicast(self.port, self.group, priority=self.random.choice([None, 7]))
            case 3:
                return self.dispatch()
        return self.contribution(self.random.choice([Kind.PUSH, Kind.REQUEST, Kind.ANSWER]))

    def scrambled(self) -> bytes:
        """A good frame with a few header fields changed a little or a lot."""
        frame = self.good()
        for name in self.random.sample(list(FIELDS), self.random.randint(1, 3)):
            value, bits = FIELDS[name].read(frame), FIELDS[name].bits
            near = [
                value + 1,
                value - 1,
                value ^ 1 << self.random.randrange(bits),
                0,
                self.random.getrandbits(bits),
            ]
            frame = with_fields(frame, **{name: self.random.choice(near)})
        return frame

    def flipped(self, frame: bytes, name: str, lowest: int = 0) -> bytes:
        bit = self.random.randrange(lowest, FIELDS[name].bits)
        return with_fields(frame, **{name: FIELDS[name].read(frame) ^ 1 << bit})

    def probes(self) -> Iterator[Probe]:
        """One frame for each way to fail P1 to P4 in this configuration, and for each edge that passes."""
        for name, frame in (*self._addresses(), *self._layouts(), *self._operands(), *self._groups()):
            yield Probe(name, frame)

    def _addresses(self) -> Iterator[tuple[str, bytes]]:
        ports, push = self.config.ports, self.contribution
        yield "P1.prefix", self.flipped(self.good(), "source_prefix")
        yield "P1.port", self.flipped(self.good(), "source")
        yield "P1.before_P2", with_fields(self.plain(), source=ports, target=ports)
        stray = PORT_PREFIX ^ self.random.choice(
            [1 << bit for bit in range(32) if 1 << bit != PORT_PREFIX ^ GROUP_PREFIX]
        )
        yield "P2.prefix", with_fields(self.good(), target_prefix=stray)
        yield "P2.broadcast", b"\xff" * 6 + self.plain()[6:]
        yield "P2.one_past_the_top", with_fields(self.plain(), target=ports)
        yield "P2.high_bits", self.flipped(self.plain(), "target", (ports - 1).bit_length())
        yield "P2.before_P3", with_fields(push(), target=ports, kind=0)
        yield "P3.kind_unknown", with_fields(push(), kind=self.random.choice([0, 5, 6, 7, 13, 14, 15]))
        yield "P3.kind_of_the_switch", with_fields(push(), kind=self.random.randint(Kind.RESULT, Kind.ERROR))
        yield "P3.push_to_group", with_fields(push(), target_prefix=GROUP_PREFIX, target=self.group)
        yield "P3.request_elsewhere", push(Kind.REQUEST, target=(self.port + 1) % ports)
        yield "P3.dispatch_to_port", with_fields(self.dispatch(), target_prefix=PORT_PREFIX, target=self.port)
        yield "P3.dispatch_to_other_group", self.flipped(self.dispatch(), "target")
        yield "P3.dispatch_to_nobody", with_fields(self.dispatch(), listed=0)
        yield "P3.before_P4", self.flipped(with_fields(push(), dtype=7), "group")

    def _layouts(self) -> Iterator[tuple[str, bytes]]:
        beat, push = self.config.beat_bytes, self.contribution
        full = (self.port,) * MAX_LISTED
        farthest = bytes(MAX_PAYLOAD_OFFSET - HEADER_BYTES - 2 * MAX_LISTED)
        longest = push(Kind.REQUEST, ports=full, carrier=farthest)[:MAX_PAYLOAD_OFFSET]
        yield "P3.passes_longest_list_and_offset", longest
        yield (
            "P3.list_too_long",
            with_fields(longest, listed=self.random.choice([MAX_LISTED + 1, 32, 64, 128])),
        )
        yield (
            "P3.offset_too_far",
            with_fields(longest + bytes(beat), payload_offset=MAX_PAYLOAD_OFFSET + beat),
        )
        yield "P3.offset_off_beat", with_fields(longest, payload_offset=MAX_PAYLOAD_OFFSET - beat // 2)
        inside = payload_offset(beat, 2 * MAX_LISTED) - beat
        yield "P3.offset_inside_list", with_fields(longest, payload_offset=inside)
        yield "P3.request_ends_early", longest[:-1]
        whole = push(length=self.config.slot_bytes)
        whole = whole[: FIELDS["payload_offset"].read(whole) + self.config.slot_bytes]
        yield "P3.passes_whole_slot", whole
        yield "P3.payload_ends_early", whole[:-1]
        yield "P3.passes_empty_chunk", push(length=0, carrier=b"")[: max(MIN_LENGTH, payload_offset(beat))]
        yield "P3.dispatch_ends_early", with_fields(self.dispatch(), length=self.frames.longest)

    def _operands(self) -> Iterator[tuple[str, bytes]]:
        config, push = self.config, self.contribution
        yield from self._mixed_precision() if config.mixed_precision else self._plain_arithmetic()
        yield "P3.dtype_unknown", with_fields(push(), dtype=self.random.choice([6, 7]))
        if absent := [dtype for dtype in DType if dtype not in config.dtypes]:
            yield "P3.dtype_not_generated", with_fields(push(length=4), dtype=self.random.choice(absent))
        yield "P3.slot_absent", push(slot=self.random.choice([config.slots, 128]))
        yield "P3.chunk_too_long", push(Kind.REQUEST, length=config.slot_bytes + 4)
        if wide := [dtype for dtype in config.dtypes if dtype.itemsize > 1]:
            dtype = self.random.choice(wide)
            yield "P3.part_of_an_element", push(Kind.REQUEST, dtype=dtype, length=dtype.itemsize * 3 // 2)
        yield "P3.passes_dispatch_with_any_operands", with_fields(self.dispatch(), op=3, dtype=7, slot=255)

    def _plain_arithmetic(self) -> Iterator[tuple[str, bytes]]:
        push = self.contribution
        yield "P3.op_unknown", with_fields(push(), op=Op.AVG)
        yield "P3.passes_ignored_widen", with_fields(push(), widen=self.random.randint(1, 3))

    def _mixed_precision(self) -> Iterator[tuple[str, bytes]]:
        push, half = self.contribution, self.config.slot_bytes // 2
        for dtype in self.config.dtypes:
            yield "P3.passes_mean" if dtype.format else "P3.mean_of_integers", push(dtype=dtype, op=Op.AVG)
            for widen in (1, 2, 3):
                if widen in map(widen_code, dtype.wider):
                    yield "P3.passes_widest_result", push(dtype=dtype, widen=widen, length=half)
                    yield "P3.result_too_long", push(dtype=dtype, widen=widen, length=half + dtype.itemsize)
                else:
                    yield "P3.no_such_result", push(dtype=dtype, widen=widen)

    def _groups(self) -> Iterator[tuple[str, bytes]]:
        config, push, frames = self.config, self.contribution, self.frames
        yield "P4.other_group", self.flipped(push(), "group")
        yield "P4.same_entry_other_number", push(group=self.group ^ config.groups)
        yield "P4.multicast_unbound", frames.multicast(self.port, self.group ^ 0x8000)
        beyond = self.random.choice([config.ports, 0x8000 | self.port])
        yield "P4.lists_no_port", push(Kind.REQUEST, ports=(*[self.port] * (MAX_LISTED - 1), beyond))
        yield "P4.passes_list_of_a_push", push(ports=(beyond,))
        for non_member in sorted(set(range(config.ports)) - set(self.members))[:1]:
            yield "P4.request_lists_non_member", push(Kind.REQUEST, ports=(non_member, self.port))
            yield (
                "P4.dispatch_lists_non_member",
                frames.dispatch(self.port, self.group, (self.port, non_member)),
            )

    def beyond_reach(self, outsider: int) -> Iterator[Probe]:
        """For when the member `outsider` has been taken out of the reach."""
        push, frames, port = self.contribution, self.frames, self.port
        yield Probe("P5.unicast", frames.plain(port, outsider))
        yield Probe("P5.multicast", frames.multicast(port, self.group))
        yield Probe("P5.push", push(target=outsider))
        yield Probe("P5.dispatch", frames.dispatch(port, self.group, (port, outsider)))
        yield Probe("P5.request_list", push(Kind.REQUEST, ports=(outsider,)))
        yield Probe("P5.request_whole_group", push(Kind.REQUEST, ports=(), whole_group=True))
        yield Probe("P5.passes_dispatch_inside", frames.dispatch(port, self.group, (port,)))
        yield Probe("P5.passes_request_inside", push(Kind.REQUEST, ports=(port,)))
        yield Probe("P4.before_P5", push(target=outsider, group=self.group ^ 1))
