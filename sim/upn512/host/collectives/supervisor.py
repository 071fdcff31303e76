"""The manager's care of one group: new bindings after a fault, and errors that name their cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from upn512.protocol import RunError

from .member import Member
from .sizes import Sizing

if TYPE_CHECKING:
    from ..manager import Binding
    from ..network import Network

_ROLL_CALL_KEY = -1
_NAMED_RANKS = 8


class Supervisor:
    """It reaches the members over the management network, which carries their progress but never data."""

    def __init__(self, network: "Network", binding: "Binding") -> None:
        self.network = network
        self.binding = binding
        ports, config, fabric = binding.members, network.config, network.fabric
        rows = len(binding.slots[ports[0]])
        self.sizing = Sizing(config, len(ports), fabric.planes, rows, fabric.link_delay)
        self.rank_of = {port: rank for rank, port in enumerate(ports)}
        self.members = [Member(self, rank) for rank in range(len(ports))]
        self.progressed = 0
        self.delivered = 0
        """The cycle at which a result last reached a rank."""
        self.token_bytes = 0
        """Bytes of tokens and partial sums that ranks have given to their links."""
        # A frame may wait on one link behind a chunk for every slot of the group.
        window = len(ports) * rows * self.sizing.chunk_on_wire(config.slot_bytes) // config.beat_bytes
        self._quiet = network.timing.retry + window
        self._timeout = max(network.timing.timeout, 4 * self._quiet)
        self._links = self._link_states()
        self._bindings = 0
        self._binding_now = False
        self._watching = False
        self._escalated = -1
        self._missing: tuple[int, set[int]] = -1, set()
        self._roll_called = -1
        self._present: set[int] = set()
        for member in self.members:
            member.slots.restart(self._usable_planes(), {}, outage=False)
            network.xpus[member.port].transport.expect(binding.key(_ROLL_CALL_KEY), self._note_present)
        binding.on_rebind.append(self._rebound)
        network.on_liveness.append(self._links_changed)

    def close(self) -> None:
        """Fail whatever is open, and stop looking after the group."""
        for number in self._open_numbers():
            for member in self.members:
                member.fail(number, RunError(f"group {self.binding.number} was freed during a collective"))
        for member in self.members:
            member.slots.restart((), {}, outage=False)
        self.binding.on_rebind.remove(self._rebound)
        self.network.on_liveness.remove(self._links_changed)

    def fraction_done(self) -> float:
        """How much of what the open collectives are owed has come."""
        operations = [operation for member in self.members for operation in member.operations.values()]
        finished = len(self._open_numbers()) * len(self.members) - len(operations)
        parts = sum(operation.settled / operation.owed for operation in operations)
        return (finished + parts) / (finished + len(operations)) if operations else 1.0

    # New bindings

    def _link_states(self) -> list[list[bool]]:
        return [[up[port] for port in self.binding.members] for up in self.network.up]

    def _usable_planes(self) -> list[int]:
        """Those that join all members. Failing that the fullest one, whose slots can say who is missing."""
        counts = [sum(up) for up in self._link_states()]
        whole = [plane for plane, count in enumerate(counts) if count == len(self.members)]
        return whole or [counts.index(max(counts))]

    def _links_changed(self) -> None:
        states = self._link_states()
        if states != self._links:
            self._restart(outage=sum(map(sum, states)) < sum(map(sum, self._links)))

    def _rebound(self, _plane: int) -> None:
        if not self._binding_now:
            self.network.loop.call_soon(self._restart_unless_done, self._bindings)

    def _restart_unless_done(self, bindings: int) -> None:
        if bindings == self._bindings:
            self._restart(outage=False)

    def _restart(self, *, outage: bool) -> None:
        """Bind again, and start from the chunks that any member lacks (H2)."""
        if self.binding.freed:
            return
        self._bindings += 1
        self._links = self._link_states()
        self._binding_now = True
        try:
            self.network.manager.rebind(self.binding, generation=self.binding.generation)
        finally:
            self._binding_now = False
        union: defaultdict[int, set[int]] = defaultdict(set)
        for member in self.members:
            for number, chunks in member.slots.lacking().items():
                union[number] |= chunks
        lacking, planes = {number: sorted(chunks) for number, chunks in union.items()}, self._usable_planes()
        for member in self.members:
            member.slots.restart(planes, lacking, outage)
            member.forget_retries()

    # Failures

    def report_mismatch(self, number: int) -> None:
        """A slot has frozen, or a segment came from another call (H5)."""
        self.network.loop.call_soon(self._fail_mismatch, number, self._bindings)

    def _fail_mismatch(self, number: int, bindings: int) -> None:
        # With several collectives in flight, the slot that froze may speak of a later one.
        if errors := self._disagreements():
            self._fail(errors)
        elif bindings == self._bindings and not self.binding.freed:
            cause = RunError(f"a slot of group {self.binding.number} froze on a frame that no rank sent")
            self._fail({number: cause} if number in self._open_numbers() else {})

    def _disagreements(self) -> dict[int, RunError]:
        errors = {}
        for number in self._open_numbers():
            calls = {m.rank: m.operations[number].call for m in self.members if number in m.operations}
            if len(counts := Counter(calls.values())) > 1:
                usual = counts.most_common(1)[0][0]
                odd = next(rank for rank, call in calls.items() if call != usual)
                others = self._name(rank for rank, call in calls.items() if call == usual)
                difference = f"{self._name([odd])} called {calls[odd]}, but {others} called {usual}"
                errors[number] = RunError(f"the ranks disagree: {difference}")
        return errors

    def _fail(self, errors: dict[int, RunError]) -> None:
        for number, error in errors.items():
            for member in self.members:
                member.fail(number, error)
        self._restart(outage=False)

    def _open_numbers(self) -> list[int]:
        return sorted({number for member in self.members for number in member.operations})

    # Watching for silence

    def watch(self) -> None:
        """A rank has made a call."""
        self.progressed = self.network.loop.now
        if not self._watching:
            self._watching = True
            self.network.loop.call_later(self.network.timing.retry // 2, self._look)

    def note_missing(self, ports: Iterable[int]) -> None:
        """Keep a slot's latest MISSING report."""
        self._missing = self.network.loop.now, {self.rank_of[port] for port in ports if port in self.rank_of}

    def _note_present(self, port: int, _offset: int, _payload: bytes) -> None:
        self._present.add(self.rank_of[port])

    def _look(self) -> None:
        network = self.network
        self._watching = not self.binding.freed and any(m.operations or m.slots.busy for m in self.members)
        if not self._watching:
            return
        network.loop.call_later(network.timing.retry // 2, self._look)
        # The deadline here is bounded and knows more than the loop's own.
        network.loop.progress()
        silence = network.loop.now - self.progressed
        if silence >= self._timeout:
            self._give_up(silence)
            return
        if silence >= self._timeout // 2 and self._roll_called < self.progressed:
            self._call_the_roll()
        stuck = [member.retry(self._quiet) for member in self.members if network.xpus[member.port].alive]
        if any(stuck) and self._escalated < self.progressed:
            self._escalated = network.loop.now
            network.manager.check()
            self._restart(outage=False)

    def _call_the_roll(self) -> None:
        """Have every rank speak, so that a silent one can be told from those that wait for it."""
        self._roll_called = self.network.loop.now
        self._present = set()
        for member in self.members:
            transport = self.network.xpus[member.port].transport
            transport.multicast(self.binding, self.binding.key(_ROLL_CALL_KEY), b"")

    def _give_up(self, silence: int) -> None:
        errors = {}
        for number in self._open_numbers():
            call = next(m.operations[number].call for m in self.members if number in m.operations)
            errors[number] = RunError(f"{call} made no progress for {silence} cycles: {self._cause(number)}")
        self._fail(errors | self._disagreements())
        self.progressed = self.network.loop.now

    def _cause(self, number: int) -> str:
        network, ports = self.network, self.binding.members
        reported, missing = self._missing
        silent = set(range(len(ports))) - self._present
        absent = {member.rank for member in self.members if member.calls <= number}
        cut_off = [port for port in ports if not network.planes_for([port])]
        if reported >= self.progressed and missing:
            cause = (
                f"the switch reports {self._name(missing & silent or missing & absent or missing)} missing"
            )
        elif absent:
            cause = f"{self._name(absent)} never called it"
        elif cut_off and len(cut_off) < len(ports):
            cause = f"no rank can reach {self._name(self.rank_of[port] for port in cut_off)}"
        elif silent:
            cause = f"no rank hears from {self._name(silent)}"
        else:
            cause = "frames were lost for longer than the transport retries"
            # The fault is over, so only those who gave up still know what it was.
            if failures := [why for port in ports if (why := network.xpus[port].transport.outbox.gave_up)]:
                cause += f": {max(failures)[1]}"
        if cut_off:
            return f"{cause}; {network.manager.explain(cut_off[0])}"
        return cause if network.planes_for(ports) else f"{cause}; no plane joins all the ranks"

    def _name(self, ranks: Iterable[int]) -> str:
        ordered, ports = sorted(ranks), self.binding.members
        names = [str(rank) if ports[rank] == rank else f"{rank} (port {ports[rank]})" for rank in ordered]
        more = f" and {len(names) - _NAMED_RANKS} more" if len(names) > _NAMED_RANKS else ""
        return f"rank{'s' * (len(names) > 1)} {', '.join(names[:_NAMED_RANKS])}{more}"
