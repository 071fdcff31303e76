"""The replies that an engine owes, when the time at which each leaves is not predicted.

The model gives each frame's replies at once. The engine may send them later, so repeats may share a
reply, a completion may void one, and a MISSING may name fewer ranks by the time it leaves.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from upn512.model.portsets import ports_in
from upn512.protocol.shim import FIELDS, Kind
from upn512.verif.kit.checks import Failure, Mismatch, describe_frame


@dataclass
class _Debt:
    port: int
    slot: int
    kind: int
    frames: list[bytes]
    """Each form that the reply may take."""
    copies: int = 1
    """The most that may still come."""
    due: bool = True
    """Whether one must."""
    deadline: int | None = None
    """Once it is void: the last cycle in which it may still start."""


class Debts:
    """What one engine must, and what it may, still send."""

    def __init__(self, owner: int, linger: int) -> None:
        """A reply keeps its bank for at most `linger` cycles after its start."""
        self.owner, self._linger = owner, linger
        self._sent: dict[int, int] = {}
        self._debts: list[_Debt] = []
        self._voided: dict[int, int] = {}

    def owe(self, ports: int, frame: bytes) -> bool:
        """Note a reply. True if it may share an earlier one that has not left."""
        slot, kind, shared = FIELDS["slot"].read(frame), FIELDS["kind"].read(frame), False
        for port in ports_in(ports):
            debt = next((debt for debt in self._live(slot, kind) if debt.port == port), None)
            if debt is None:
                self._debts.append(_Debt(port, slot, kind, [frame]))
            else:
                shared |= debt.due
                debt.copies, debt.due = debt.copies + 1, True
                debt.frames.append(frame)
        return shared

    def fewer_missing(self, slot: int, bitmap: bytes) -> None:
        """A MISSING that has not left may now carry this payload."""
        for debt in self._live(slot, Kind.MISSING):
            frame = debt.frames[-1]
            offset = FIELDS["payload_offset"].read(frame)
            debt.frames.append(frame[:offset] + bitmap + frame[offset + len(bitmap) :])

    def void(self, slot: int, deadline: int, kind: Kind | None = None) -> bool:
        """Let a slot's replies lapse after cycle `deadline`. True if one was due."""
        debts = self._live(slot, kind)
        was_due = any(debt.due for debt in debts)
        if kind is None and (
            self._live(slot, Kind.RESULT) or self._sent.get(slot, -self._linger) + self._linger >= deadline
        ):
            self._voided[slot] = deadline
        for debt in debts:
            debt.due, debt.deadline = False, deadline
        return was_due

    def lapsing(self, slot: int, now: int) -> bool:
        """Whether a RESULT that a completion overtook may still hold its bank."""
        return slot in self._voided and self._voided[slot] + self._linger >= now

    def settle(self, port: int, frame: bytes, started: int, *, poisoned: bool = False) -> None:
        """Account for a reply that began to leave in cycle `started`.

        Of a poisoned one only the length counts.
        """
        self._debts = [debt for debt in self._debts if debt.deadline is None or debt.deadline >= started]
        slot, kind = FIELDS["slot"].read(frame), FIELDS["kind"].read(frame)
        mine = [debt for debt in self._debts if debt.port == port]
        alike = [debt for debt in mine if (debt.slot, debt.kind) == (slot, kind)]
        matching = [
            debt for debt in alike if frame in debt.frames or (poisoned and len(frame) == len(debt.frames[0]))
        ]
        if not matching:
            if nearest := alike or [debt for debt in mine if debt.due]:
                raise Mismatch("reply", nearest[-1].frames[-1], frame, port)
            raise Failure(
                "an unexpected reply", f"port {port}, expected none, actual {describe_frame(frame)}"
            )
        if kind == Kind.RESULT:
            self._sent[slot] = started
        for debt in matching:
            debt.due = False
        matching[0].copies -= 1
        if not matching[0].copies:
            self._debts.remove(matching[0])

    def waits(self) -> Iterable[str]:
        """The replies that must still come."""
        for debt in self._debts:
            if debt.due:
                yield f"port {debt.port} waits for engine {self.owner}: {describe_frame(debt.frames[-1])}"

    def _live(self, slot: int, kind: int | None) -> list[_Debt]:
        return [
            debt
            for debt in self._debts
            if debt.deadline is None and debt.slot == slot and kind in (None, debt.kind)
        ]
