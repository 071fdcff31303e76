"""The virtual output queues of an input: one for each output, VC and traffic class."""

from typing import Any

from amaranth.hdl import Array, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..common.assertions import invariant
from ..common.bitsets import gate, one_hot
from ..common.pipeline import flop, latch_on
from ..common.ram import Ram
from ..crossbar.interface import Geometry
from .cells import cell_count, descriptor_layout


class VirtualOutputQueues(wiring.Component):
    """Linked lists of descriptors, with their heads and tails in RAM.

    Members
    -------
    push, queue, frame
        Append the descriptor `frame` to `queue`. Pushes must be at least two cycles apart.
    waiting
        For each CoS, the outputs whose queue holds a frame. A push shows two cycles later.
    turn
        `probe` looks up the head of a queue, and `start` in the next cycle removes it.
    head, emptying
        The head of the queue that was probed, and with `start` whether it is the last frame.
    following
        Where grants carry runs: `start` will come again for the same queue, two cycles later or more.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        super().__init__(
            {
                "push": In(1),
                "queue": In(geometry.queue),
                "frame": In(descriptor_layout(geometry)),
                "waiting": Out(geometry.waiting),
                "turn": In(geometry.turn),
                "head": Out(descriptor_layout(geometry)),
                "emptying": Out(1),
                **({"following": In(1)} if geometry.runs else {}),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, turn = self.geometry, self.turn
        ports, cells, descriptor = shape.config.ports, cell_count(shape), descriptor_layout(shape)
        queues = shape.cos_count << ceil_log2(ports)
        m.submodules.heads = heads = Ram(descriptor, queues)
        m.submodules.push_tails = push_tails = Ram(range(cells), queues)
        m.submodules.pop_tails = pop_tails = Ram(range(cells), queues)
        m.submodules.links = links = Ram(descriptor, cells)
        waiting = [Signal(ports, name=f"waiting{cos}") for cos in range(shape.cos_count)]
        m.d.comb += [self.waiting[cos].eq(outputs) for cos, outputs in enumerate(waiting)]

        # Push, first cycle: find the tail. A queue that loses its last frame right now counts as empty.
        popped = latch_on(m, turn.probe, turn.queue, "popped")
        emptying = self.emptying
        m.d.comb += push_tails.read(Value.cast(self.queue), self.push)
        occupied = Array(waiting)[self.queue.cos].bit_select(self.queue.port, 1)
        behind = latch_on(m, self.push, occupied & ~(emptying & (popped == self.queue)), "behind")
        push_tails.check_only(behind)
        pushing = flop(m, self.push, "pushing")
        pushed = latch_on(m, self.push, self.queue, "pushed")
        frame = latch_on(m, self.push, self.frame, "pushed_frame")

        # Push, second cycle: link the frame in.
        m.d.comb += push_tails.write(Value.cast(pushed), frame.cell, pushing)
        m.d.comb += pop_tails.write(Value.cast(pushed), frame.cell, pushing)
        m.d.comb += links.write(push_tails.read_data, frame, pushing & behind)
        first_in_queue = pushing & ~behind

        # Pop. The queue empties if its head is also its tail. The tail was read with the probe, so it
        # misses a push that is linked in in that cycle or in this one.
        m.d.comb += heads.read(Value.cast(turn.queue), turn.probe)
        probed = Value.cast(turn.queue)
        if shape.runs:
            # The next frame of a run is the one that the last pop has fetched.
            probed = Mux(self.following, popped, probed)
            m.d.comb += pop_tails.read(probed, turn.probe | self.following)
            m.d.comb += self.head.eq(Mux(self.following, links.read_data, heads.read_data))
        else:
            m.d.comb += [*pop_tails.read(probed, turn.probe), self.head.eq(heads.read_data)]
        joined = flop(m, pushing & (Value.cast(pushed) == probed), "joined") | (pushing & (pushed == popped))
        m.d.comb += emptying.eq(turn.start & ~joined & (self.head.cell == pop_tails.read_data))
        fetching = flop(m, turn.start & ~emptying, "fetching")
        m.d.comb += links.read(flop(m, self.head.cell, "removed") if shape.runs else self.head.cell, fetching)

        # Write the next frame as the new head. That waits a cycle if a push needs the RAM.
        advancing = Signal()
        m.d.sync += advancing.eq(fetching | (advancing & first_in_queue))
        m.d.comb += heads.write(
            Mux(first_in_queue, pushed, popped),
            Mux(first_in_queue, frame, links.read_data),
            first_in_queue | advancing,
        )

        for cos, outputs in enumerate(waiting):
            fills, drains = pushing & (pushed.cos == cos), emptying & (popped.cos == cos)
            with m.If(fills | drains):
                kept = outputs & ~gate(drains, one_hot(popped.port, ports))
                m.d.sync += outputs.eq(kept | gate(fills, one_hot(pushed.port, ports)))

        invariant(m, ~(self.push & pushing), "pushes are two cycles apart")
        self._check_lengths(m, pushing, pushed, popped, emptying)
        return m

    def _check_lengths(self, m: Module, pushing: Any, pushed: Any, popped: Any, emptying: Any) -> None:
        """Count each queue's frames, and assert that the lists agree with the counts."""
        shape, start = self.geometry, self.turn.start
        bits = cell_count(shape).bit_length()
        lengths = [Signal(shape.config.ports * bits, name=f"lengths{cos}") for cos in range(shape.cos_count)]
        for cos, row in enumerate(lengths):
            joins, leaves = pushing & (pushed.cos == cos), start & (popped.cos == cos)
            with m.If(joins | leaves):
                one_more, one_less = (
                    gate(happens, (Const(1, 1) << queue.port * bits)[: len(row)])
                    for happens, queue in ((joins, pushed), (leaves, popped))
                )
                m.d.sync += row.eq(row + one_more - one_less)
        with m.If(start):
            length = Array(lengths)[popped.cos].word_select(popped.port, bits)
            left = length - 1 + (pushing & (pushed == popped))
            place = "output {}, CoS {}"
            invariant(
                m, length != 0, f"only a queue with a frame is popped: {place}", popped.port, popped.cos
            )
            invariant(
                m,
                emptying == (left == 0),
                f"a queue empties with its last frame: {place}, {{}} left",
                popped.port,
                popped.cos,
                left,
            )
