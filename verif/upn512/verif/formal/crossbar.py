"""The crossbar grants without conflict and starves nobody."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal

from upn512.protocol import SwitchConfig
from upn512.protocol.config import PATHS
from upn512.rtl.crossbar import Geometry, PathSink, Sink, Source, build_crossbar
from upn512.rtl.crossbar.arbiter import Arbiter
from upn512.rtl.crossbar.interface import GRANT_TO_DATA, MATCH_CYCLES
from upn512.rtl.crossbar.pins import behind_pins
from upn512.rtl.crossbar.tiled import layouts

from .harness import Harness, flag, later

_START_TO_BEAT = 3
_REQUEST_TO_GRANT = 2
_LONG_BEATS = 8
_TILED_DATA_CYCLES = layouts.LATENCY - layouts.START_CYCLE - _START_TO_BEAT


class CrossbarHarness(Harness):
    """A crossbar whose sources keep to the timing of its interface, with frames of one beat or eight.

    The solver chooses when frames arrive in each queue and how long they are. With `forwarding` it also
    offers multicast frames. Room comes and goes, unless `most_passed` is given: then, while input 0 waits
    for the last output, at most that many frames may leave that input or be granted that output.
    With `alone`, input 0 has frames for no other output.
    """

    def __init__(
        self,
        *,
        ports: int,
        forwarding: bool,
        tile_ports: int = 0,
        most_passed: int | None = None,
        starvation_limit: int = 2,
        alone: bool = False,
    ) -> None:
        config = SwitchConfig(ports=ports, traffic_classes=1, tile_ports=tile_ports)
        self.tiled = bool(tile_ports)
        self.crossbar = build_crossbar(config, forwarding=forwarding, starvation_limit=starvation_limit)
        self.ports, self.most_passed, self.alone = ports, most_passed, alone
        shape = self.crossbar.geometry
        choices = {"arrive": ports * ports * shape.cos_count, "long": ports, "room": ports * shape.vcs}
        choices |= {"offer": ports * ports} if forwarding else {}
        if most_passed is None:
            holds: tuple[str, ...] = ("one_input_on_a_path", "only_what_waits", "beats_arrive_whole")
            reaches: tuple[str, ...] = (
                "all_inputs_busy",
                "multicast_served" if forwarding else "output_changes_hands",
            )
            reaches += ("both_paths_busy",) * self.tiled
        else:
            holds, reaches = ("never_starved", "never_stuck"), ("passed_over", "served_after_waiting")
        super().__init__(choices=choices, holds=holds, reaches=reaches)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crossbar = crossbar = self.crossbar
        ports, shape = range(self.ports), crossbar.geometry
        sources = [behind_pins(Source(shape), getattr(crossbar, f"in{port}")) for port in ports]
        sinks = [
            behind_pins((PathSink if self.tiled else Sink)(shape), getattr(crossbar, f"out{port}"))
            for port in ports
        ]
        for port, sink in enumerate(sinks):
            room = self.room.word_select(port, shape.vcs) if self.most_passed is None else -1
            m.d.comb += [sink.room.vcs.eq(room), sink.room.classes.eq(-1)]
        granted, targets, legal = zip(*(self._source(m, port, sources[port]) for port in ports), strict=True)
        if self.most_passed is not None:
            self._starvation(m, sources[0], granted)
            return m

        paths, cycles = (PATHS, _TILED_DATA_CYCLES) if self.tiled else (1, 1)
        senders = [sum(target[port] for target in targets) for port in ports]
        whole = []
        for port, sink in enumerate(sinks):
            # A beat carries its source's number, and is due at each output that was granted.
            due = Cat(later(m, f"due{source}_{port}_", targets[source][port], cycles) for source in ports)
            arrived = 0
            for path in [getattr(sink, f"path{index}") for index in range(paths)] if self.tiled else [sink]:
                beat = path.flit.beat
                origin = Mux(beat.valid, 1 << path.origin, 0)
                whole.append(
                    ~beat.valid | (beat.data[: len(path.origin)] == path.origin) & ~(arrived & origin).any()
                )
                arrived |= origin
            whole.append(arrived == due)
        if self.tiled:
            m.d.comb += self.both_paths_busy.eq(senders[0] == PATHS)
        m.d.comb += [
            self.one_input_on_a_path.eq(Cat(count <= paths for count in senders).all()),
            self.only_what_waits.eq(Cat(legal).all()),
            self.beats_arrive_whole.eq(Cat(whole).all()),
            self.all_inputs_busy.eq(Cat(target.any() for target in targets).all()),
        ]
        if shape.forwarding:
            m.d.comb += self.multicast_served.eq(targets[0].all())
        else:
            m.d.comb += self.output_changes_hands.eq(targets[0][0] & later(m, "before", targets[1][0]))
        return m

    def _source(self, m: Module, port: int, source: Any) -> tuple[Any, Any, Any]:
        """Return the outputs granted now, those that this beat is for, and whether the grant is legal."""
        shape, turn, count = self.crossbar.geometry, source.turn, self.ports
        waiting = source.waiting.as_value()
        probed = later(m, f"probed{port}_", turn.queue)
        popped = Signal.like(waiting, name=f"popped{port}")
        m.d.comb += popped.eq(turn.start << (probed.cos * count + probed.port))
        arriving = self.arrive.word_select(port, len(waiting))
        m.d.sync += waiting.eq(
            waiting & ~popped | arriving & (1 << count - 1 if self.alone and not port else -1)
        )
        starts = turn.start | turn.start_multicast.any()
        legal = ~turn.start | ((waiting & popped).any() & (turn.served == 1 << probed.port))
        if shape.forwarding:
            multicast = source.multicast0.ports
            remaining = multicast & ~Mux(turn.start_multicast[0], turn.served, 0)
            m.d.sync += multicast.eq(Mux(multicast.any(), remaining, self.offer.word_select(port, count)))
            legal &= ~turn.start_multicast[1:].any() & (
                ~turn.start_multicast[0] | ~(turn.served & ~multicast).any()
            )

        long = self.long[port]
        m.d.sync += source.done.eq((starts & ~long) | later(m, f"long{port}_", starts & long))
        granted = Mux(starts, turn.served, 0)
        coming = later(m, f"coming{port}_", granted, _START_TO_BEAT - 1)
        is_long = later(m, f"is_long{port}_", starts & long, _START_TO_BEAT - 1)
        target = Signal(count, name=f"target{port}")
        left = Signal(range(_LONG_BEATS), name=f"left{port}")
        with m.If(coming.any()):
            m.d.sync += [target.eq(coming), left.eq(Mux(is_long, _LONG_BEATS - 1, 0))]
        with m.Elif(left == 0):
            m.d.sync += target.eq(0)
        with m.Else():
            m.d.sync += left.eq(left - 1)
        beat = source.flit.beat
        m.d.comb += [
            beat.valid.eq(target.any()),
            beat.first.eq(later(m, f"first{port}_", coming.any())),
            beat.last.eq(target.any() & (left == 0)),
            beat.data.eq(port),
        ]
        return granted, target, legal & ~(coming.any() & left.any())

    def _starvation(self, m: Module, source: Any, granted: tuple[Any, ...]) -> None:
        """A waiting frame sees a bounded number of grants pass, and a bounded time between grants."""
        assert self.most_passed is not None
        waits, served = source.waiting[0][-1], granted[0][-1]
        passes = granted[0].any() | Cat(grant[-1] for grant in granted).any()
        passed = Signal(range(self.most_passed + 2))
        quiet = Signal(5)
        m.d.sync += passed.eq(Mux(waits & ~served, passed + passes, 0))
        m.d.sync += quiet.eq(Mux(waits & ~passes, quiet + 1, 0))
        m.d.comb += [
            self.never_starved.eq(passed <= self.most_passed),
            self.never_stuck.eq(~quiet.all()),
            self.passed_over.eq(passed >= 3),
            self.served_after_waiting.eq(served & flag(m, "waited", passed >= 2)),
        ]


class ArbiterHarness(Harness):
    """One output's arbiter. The solver chooses the input under watch, all requests and each frame's length.

    While the watched input asks, and is urgent whenever another is, every other input wins at most once.
    """

    def __init__(self, *, ports: int) -> None:
        self.ports = ports
        self.arbiter = Arbiter(Geometry(SwitchConfig(ports=ports, traffic_classes=1), forwarding=False))
        super().__init__(
            choices={"any_input": range(ports), "requesting": ports, "urgent": ports, "done": 1},
            holds=("served_in_turn", "winner_asked"),
            reaches=("waited_for_all_others",),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.arbiter = arbiter = self.arbiter
        watched = Signal.like(self.any_input)
        with m.If(~flag(m, "running", 1) & (self.any_input < self.ports)):
            m.d.sync += watched.eq(self.any_input)
        # The cycles are those of `interface`. Inputs ask only for an output that they have seen free.
        requesting = Mux(later(m, "seen_free", arbiter.free, 2), self.requesting, 0)
        starting = arbiter.grant | later(m, "starting", arbiter.grant, 1)
        m.d.comb += [
            arbiter.requesting.eq(requesting),
            arbiter.urgent.eq(self.urgent),
            arbiter.done.eq(self.done & ~arbiter.free & ~starting),
            arbiter.offered.beat.valid.eq(1),
            arbiter.offered.beat.first.eq(later(m, "first", arbiter.grant, GRANT_TO_DATA)),
            arbiter.offered.beat.last.eq(later(m, "last", arbiter.done, MATCH_CYCLES + 1)),
        ]
        pressing = requesting & self.urgent
        asks = Mux(pressing.any(), pressing, requesting).bit_select(watched, 1)
        asked = later(m, "asked", asks, _REQUEST_TO_GRANT)
        won = arbiter.grant & (arbiter.winner == watched)
        passed = Signal(range(self.ports + 1))
        with m.If(arbiter.grant):
            m.d.sync += passed.eq(Mux(asked & ~won, passed + 1, 0))
        requested = later(m, "requested", requesting, _REQUEST_TO_GRANT)
        m.d.comb += [
            self.served_in_turn.eq(passed < self.ports),
            self.winner_asked.eq(~arbiter.grant | requested.bit_select(arbiter.winner, 1)),
            self.waited_for_all_others.eq(won & (passed == self.ports - 1)),
        ]
        return m
