"""Contributions that walk an engine through every slot rule."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from upn512.model.portsets import ports_in
from upn512.model.slots import ReductionEngine, Slot
from upn512.protocol import DType
from upn512.protocol.operands import widen_code
from upn512.protocol.shim import FIELDS, TO_GROUP, Kind, signature_fields

from .frames import Frames

GENERATIONS = 1 << FIELDS["generation"].bits
ADVANCING = {"advance": 1}
"""Only what completes generations."""
RETRYING = {
    "advance": 12,
    "repeat": 3,
    "finished": 2,
    "old": 1,
    "ahead": 1,
    "epoch": 1,
    "non_member": 1,
    "unasked": 1,
}
REPEATING = {"advance": 2, "repeat": 2, "finished": 2}
"""Mostly what asks for a reply again."""
MISMATCHING = RETRYING | {"signature": 1, "mode": 1}
"""Also what freezes a slot."""


class SlotTraffic:
    """Chooses each frame from the state of a private copy of an engine's model.

    Every frame passes the parser.
    """

    def __init__(self, frames: Frames, engine: ReductionEngine, **fixed: Any) -> None:
        """`fixed` overrides fields of every signature, and `pull` the choice of mode."""
        self.frames, self.random, self.owner = frames, frames.random, engine.port
        self._pull, self._fixed = fixed.pop("pull", None), fixed
        self._engine = ReductionEngine(engine.config, engine.port, lambda event: None)
        self._engine.slots = deepcopy(engine.slots)

    def sequence(self, count: int, weights: Mapping[str, int]) -> Iterator[tuple[int, bytes]]:
        """`count` pairs of rank and frame, for any of the bound slots."""
        for action in self.random.choices(list(weights), list(weights.values()), k=count):
            yield self.step(self.random.choice(list(self._engine.slots)), action)

    def generation(self, index: int) -> Iterator[tuple[int, bytes]]:
        """The frames that complete a slot's open generation."""
        slot = self._engine.slots[index]
        number = slot.open
        while slot.open == number:
            yield self.step(index, "advance")

    def step(self, index: int, action: str, **overrides: Any) -> tuple[int, bytes]:
        """A rank and its frame. An action that the slot's state rules out becomes an `advance`."""
        slot = self._engine.slots[index]
        rank, kind, fields = self._advance(slot)
        fields |= {"slot": index, "group": slot.group, "epoch": slot.epoch, "generation": slot.open}
        rank, kind = self._deviate(action, slot, rank, kind, fields)
        if kind == Kind.REQUEST:
            rank = self.owner
            wanted = self.frames.subset(list(ports_in(slot.members)), 0)
            fields |= {"ports": self.frames.port_list(wanted), "whole_group": self.random.random() < 0.3}
        frame = self.frames.computation(kind, rank, self.owner, **fields | overrides)
        self._engine.accept(rank, frame)
        return rank, frame

    def _advance(self, slot: Slot) -> tuple[int, Kind, dict[str, Any]]:
        random, started = self.random, slot.started
        if started:
            kind = Kind.ANSWER if started.pull else Kind.PUSH
            return (
                random.choice(list(ports_in(started.missing))),
                kind,
                started.signature | {"priority": random.randrange(8)},
            )
        member, anywhere = (
            random.choice(list(ports_in(slot.members))),
            random.randrange(self.frames.config.ports + 1),
        )
        destination = random.choice(
            [TO_GROUP, TO_GROUP, TO_GROUP, self.owner, member, anywhere, 0x8000 | member]
        )
        pull = random.random() < 0.4 if self._pull is None else self._pull
        return (
            member,
            Kind.REQUEST if pull else Kind.PUSH,
            self.frames.signature(**{"destination": destination} | self._fixed),
        )

    def _deviate(
        self, action: str, slot: Slot, rank: int, kind: Kind, fields: dict[str, Any]
    ) -> tuple[int, Kind]:
        random, started = self.random, slot.started
        members = list(ports_in(slot.members))
        non_members = [port for port in range(self.frames.config.ports) if port not in members]
        any_kind = random.choice([Kind.PUSH, Kind.PUSH, Kind.REQUEST, Kind.ANSWER])
        match action:
            case "repeat" if started:
                seen = list(ports_in(slot.members & ~started.missing))
                if started.pull and (not seen or random.random() < 0.5):
                    return self.owner, Kind.REQUEST
                return random.choice(seen), kind
            case "finished" | "old" | "ahead":
                ahead = random.choice([1, 1 << random.randrange(32)])
                step = {"finished": -1, "old": -2, "ahead": ahead}[action]
                fields["generation"] = (slot.open + step) % GENERATIONS
                return random.choice(members), any_kind
            case "epoch":
                fields[random.choice(["epoch", "group"])] ^= 1 << random.randrange(16)
            case "non_member" if non_members:
                return random.choice(non_members), Kind.PUSH
            case "unasked":
                return rank, Kind.ANSWER
            case "mode" if started:
                return rank, Kind.PUSH if started.pull else Kind.REQUEST
            case "signature" if started:
                self.disagree(fields, random.choice(signature_fields(self.frames.config)))
            case _ if action in signature_fields(self.frames.config):
                self.disagree(fields, action)
        return rank, kind

    def disagree(self, fields: dict[str, Any], name: str) -> None:
        """Change one field of a signature to another that the parser passes, if there is one."""
        config, value, size = self.frames.config, fields[name], DType(fields["dtype"]).itemsize
        every: dict[str, Sequence[int]] = {"op": range(4), "widen": range(4), "dtype": config.dtypes}
        every["length"] = value - size, value + size
        others = every.get(name, [value ^ 1 << bit for bit in range(FIELDS[name].bits)])
        legal = [other for other in others if other != value and self._reducible(fields | {name: other})]
        fields[name] = self.random.choice(legal or [value])

    def _reducible(self, fields: Mapping[str, Any]) -> bool:
        config, dtype, widen = self.frames.config, DType(fields["dtype"]), fields.get("widen", 0)
        return (
            fields["op"] in config.ops(dtype)
            and widen in (0, *map(widen_code, config.wider(dtype)))
            and fields["length"] in range(0, config.slot_bytes // (2 if widen else 1) + 1, dtype.itemsize)
        )
