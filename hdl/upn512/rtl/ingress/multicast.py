"""The multicast queue of one VC at an input."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..common.ram import Ram
from ..crossbar.interface import Geometry
from .cells import descriptor_layout


class MulticastQueue(wiring.Component):
    """A FIFO of frames and their outputs. The oldest is offered to the outputs that still lack it.

    It has an entry for each credit of its VC, so only a sender without credits can find it `full`.

    Members
    -------
    push, ports, frame
        Append the descriptor `frame`, which is for the outputs `ports`.
    full
        A push would overflow the queue.
    offer
        The outputs that still lack the oldest frame, with its VC and class.
    head
        The oldest frame's descriptor.
    start, served
        The oldest frame starts, to the outputs `served`.
    final
        With `start`: no output lacks the frame after this.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        ports = geometry.config.ports
        super().__init__(
            {
                "push": In(1),
                "ports": In(ports),
                "frame": In(descriptor_layout(geometry)),
                "full": Out(1),
                "offer": Out(geometry.multicast),
                "head": Out(descriptor_layout(geometry)),
                "start": In(1),
                "served": In(ports),
                "final": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, depth = self.geometry, self.geometry.config.credits
        entry = data.StructLayout({"ports": shape.config.ports, "frame": descriptor_layout(shape)})
        m.submodules.entries = entries = Ram(entry, depth)
        newest, oldest, level = Signal(range(depth)), Signal(range(depth)), Signal(range(depth + 1))
        lacking, offering, fetched = Signal(shape.config.ports), Signal(), Signal()

        load = fetched & ~offering
        fetch = (level != 0) & ~fetched
        m.d.comb += entries.write(newest, 0, self.push)
        m.d.comb += [entries.write_data.ports.eq(self.ports), entries.write_data.frame.eq(self.frame)]
        m.d.comb += entries.read(oldest, fetch)
        for pointer, moves in ((newest, self.push), (oldest, fetch)):
            with m.If(moves):
                m.d.sync += pointer.eq(Mux(pointer == depth - 1, 0, pointer + 1))
        m.d.sync += [level.eq(level + self.push - fetch), fetched.eq(fetch | (fetched & ~load))]

        with m.If(load):
            m.d.sync += [
                lacking.eq(entries.read_data.ports),
                self.head.eq(entries.read_data.frame),
                offering.eq(1),
            ]
        with m.Elif(self.start):
            m.d.sync += [lacking.eq(lacking & ~self.served), offering.eq(~self.final)]
        m.d.comb += [
            self.full.eq(level == depth),
            self.final.eq(~(lacking & ~self.served).any()),
            self.offer.ports.eq(lacking),
            self.offer.vc.eq(self.head.vc),
            self.offer.tclass.eq(self.head.tclass),
        ]
        return m
