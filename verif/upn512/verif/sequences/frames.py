"""Legal frames with random contents, drawn towards the sizes where designs break."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from upn512.protocol import DType, Op, SwitchConfig
from upn512.protocol.config import FCS_BYTES, MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import MIN_LENGTH, ethernet_frame, group_address, port_address
from upn512.protocol.operands import widen_code
from upn512.protocol.shim import FIELDS, HEADER_BYTES, MAX_LISTED, Computation, Kind

IPV4 = 0x0800


def with_fields(frame: bytes, **values: int) -> bytes:
    """A frame with some header fields overwritten, whether or not the result makes sense."""
    edited = bytearray(frame)
    for name, value in values.items():
        field = FIELDS[name]
        place, mask = slice(field.offset, field.offset + field.size), (1 << field.bits) - 1
        word = int.from_bytes(edited[place], "big") & ~(mask << field.shift) | (value & mask) << field.shift
        edited[place] = word.to_bytes(field.size, "big")
    return bytes(edited)


class Frames:
    """Makes frames for one configuration from one random stream."""

    def __init__(self, config: SwitchConfig, random: Random) -> None:
        self.config, self.random = config, random
        self.longest = config.max_frame_bytes - FCS_BYTES

    def length(self) -> int:
        """A legal length without FCS: the ends of the range, the edges of a cell, or any."""
        cell = self.random.randint(1, self.config.max_frame_cells) * self.config.cell_bytes
        anywhere = self.random.randint(MIN_LENGTH, self.longest)
        short = MIN_LENGTH + self.random.randrange(2 * self.config.beat_bytes)
        choices = [
            MIN_LENGTH,
            self.longest,
            cell + self.random.randint(-1, 1),
            short,
            short,
            anywhere,
            anywhere,
        ]
        return min(self.random.choice(choices), self.longest)

    def plain(
        self, source: int, target: int, length: int | None = None, priority: int | None = None
    ) -> bytes:
        """An ordinary frame to a port."""
        return self._ethernet(port_address(target), source, length, priority)

    def multicast(
        self, source: int, group: int, length: int | None = None, priority: int | None = None
    ) -> bytes:
        """An ordinary frame to a group."""
        return self._ethernet(group_address(group), source, length, priority)

    def _ethernet(self, address: bytes, source: int, length: int | None, priority: int | None) -> bytes:
        length = self.length() if length is None else length
        return ethernet_frame(address, source, IPV4, self.random.randbytes(length), priority)[:length]

    def subset(self, ports: Sequence[int], least: int = 1) -> tuple[int, ...]:
        """Some of `ports`, in random order and no more than a list holds."""
        return tuple(self.random.sample(ports, self.random.randint(least, min(len(ports), MAX_LISTED))))

    def port_list(self, ports: Sequence[int]) -> tuple[int, ...]:
        """A list that names exactly `ports`, now and then with repeats up to the longest list."""
        repeats = self.random.choice([0, 0, 1, MAX_LISTED]) if ports else 0
        return (*self.random.choices(ports, k=min(repeats, MAX_LISTED - len(ports))), *ports)

    def telling_lists(self, ports: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """Lists of one port but for one entry, at each place and of each port: there no other hides it."""
        for place in range(MAX_LISTED):
            for odd in ports[:4]:
                usual = self.random.choice([port for port in ports if port != odd])
                length = self.random.choice([place + 1, self.random.randint(place + 1, MAX_LISTED)])
                yield tuple(odd if index == place else usual for index in range(length))

    def signature(self, **fixed: Any) -> dict[str, Any]:
        """The fields on which the contributions to one generation agree, and a priority."""
        random = self.random
        dtype = DType(fixed.get("dtype", random.choice(self.config.dtypes)))
        widens = [0, *map(widen_code, self.config.wider(dtype))]
        if fixed.get("length", 0) > self.config.slot_bytes // 2:
            widens = [0]
        widen = fixed.get("widen", random.choice(widens))
        most = self.config.slot_bytes // dtype.itemsize // (2 if widen else 1)
        per_beat = self.config.beat_bytes // dtype.itemsize
        elements = random.choice(
            [0, 1, per_beat - 1, per_beat + 1, most, most, *random.choices(range(most), k=3)]
        )
        free = {
            name: random.getrandbits(FIELDS[name].bits)
            for name in ("total_length", "chunk", "collective", "tag")
        }
        return {
            "op": random.choice([Op.SUM, *self.config.ops(dtype)]),
            "dtype": dtype,
            "saturate": random.random() < 0.3,
            "widen": widen,
            "length": min(elements, most) * dtype.itemsize,
            "priority": random.randrange(8),
            **free,
            **fixed,
        }

    def operand(self, dtype: int, length: int) -> bytes:
        """Elements of similar size, so that sums cancel and round, among some zeros, limits and NaNs."""
        random, operand = self.random, DType(dtype)
        bits, shape = 8 * operand.itemsize, operand.format

        def element() -> int:
            value, draw = random.getrandbits(bits), random.random()
            if shape is None or draw < 0.15:
                return value
            sign = value & shape.sign_bit
            if draw < 0.25:
                return sign | random.choice([0, 0, 1, shape.largest, shape.highest, shape.canonical_nan])
            return sign | (shape.bias - 1 << shape.fraction_bits) + value % (4 << shape.fraction_bits)

        return b"".join(
            element().to_bytes(operand.itemsize, "little") for _ in range(length // operand.itemsize)
        )

    def computation(self, kind: Kind, source: int, target: int, **fields: Any) -> bytes:
        """A frame with a shim. Its payload, carrier and padding are random unless `fields` give them."""
        random = self.random
        room = MAX_PAYLOAD_OFFSET - HEADER_BYTES - 2 * len(fields.get("ports", ()))
        carrier = random.randbytes(random.choice([0, 0, room, random.randint(0, room)]))
        fields = {"carrier": carrier, "next_ethertype": IPV4 if carrier else 0, **fields}
        if kind in (Kind.PUSH, Kind.ANSWER) and "payload" not in fields:
            fields["payload"] = self.operand(fields["dtype"], fields["length"])
        message = Computation(kind, target, source, multicast=kind == Kind.DISPATCH, **fields)
        frame = message.encode(self.config.beat_bytes)
        used = FIELDS["payload_offset"].read(frame) + len(message.payload)
        length = min(len(frame) + random.choice([0, 0, 1, 2 * self.config.beat_bytes]), self.longest)
        return frame[:used] + random.randbytes(length - used)

    def dispatch(self, source: int, group: int, ports: Sequence[int], **fields: Any) -> bytes:
        """A DISPATCH to `ports` with a payload of any length that fits."""
        payload = self.random.randbytes(self.random.randint(0, self.longest - MAX_PAYLOAD_OFFSET))
        listed = self.port_list(ports)
        return self.computation(
            Kind.DISPATCH, source, group, group=group, ports=listed, payload=payload, **fields
        )
