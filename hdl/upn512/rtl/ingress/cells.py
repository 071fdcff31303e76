"""The cells of an ingress buffer, and the lists that chain them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import VCS

from ..common.bitsets import gate
from ..common.ram import Ram
from ..crossbar.interface import Geometry

_UNUSABLE = 2
"""Cells that stay free, so that the writer never reads the link at the tail while it is written."""


def usable_cells(geometry: Geometry) -> int:
    """All that credits promise, and where frames cut through one largest frame more, for a rejected copy."""
    config = geometry.config
    return VCS * config.credits + (config.max_frame_cells if geometry.forwarding else 0)


def cell_count(geometry: Geometry) -> int:
    """Cells in a buffer."""
    return usable_cells(geometry) + _UNUSABLE


def descriptor_layout(geometry: Geometry) -> data.StructLayout:
    """A queued frame. It is stored under the first cell of the frame before it, so none can run out."""
    return data.StructLayout(
        {
            "cell": range(cell_count(geometry)),
            "beats": range(geometry.config.max_frame_beats + 1),  # 0 for a frame that cuts through
            "vc": 1,
            "tclass": range(geometry.classes),
        }
    )


def chain_layout(geometry: Geometry) -> data.StructLayout:
    """The cells of a frame that has left."""
    cell = range(cell_count(geometry))
    return data.StructLayout(
        {"first": cell, "last": cell, "count": range(geometry.config.max_frame_cells + 1), "valid": 1}
    )


class CellPool(wiring.Component):
    """The free list.

    A frame is written along the front of the list, so its cells are already chained. Keeping it
    moves the front; dropping it only goes back to the front. A frame that has left joins the tail
    whole. After reset a sweep chains the cells, faster than frames can take them.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        cell = range(cell_count(geometry))
        super().__init__(
            {
                "front": Out(cell),
                "cell": Out(cell),
                "step": In(1),  # `cell` is full, or holds the end of a frame that is kept
                "keep": In(1),
                "taken": In(range(geometry.config.max_frame_cells + 1)),  # with `keep`
                "drop": In(1),
                "free": Out(cell, init=usable_cells(geometry)),
                "follow": In(cell),
                "successor": Out(cell),  # of `follow`, a cycle later
                "released": In(chain_layout(geometry)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        cells, released = cell_count(self.geometry), self.released
        m.submodules.writer_links = writer_links = Ram(range(cells), cells)
        m.submodules.reader_links = reader_links = Ram(range(cells), cells)

        tail, swept = Signal(range(cells), init=cells - 1), Signal(range(cells))
        sweeping = swept != cells - 1
        with m.If(released.valid):
            m.d.sync += tail.eq(released.last)
        with m.Elif(sweeping):
            m.d.sync += swept.eq(swept + 1)
        for links in (writer_links, reader_links):
            address, successor = (
                Mux(released.valid, tail, swept),
                Mux(released.valid, released.first, swept + 1),
            )
            m.d.comb += links.write(address, successor, released.valid | sweeping)

        cell = Signal(range(cells))
        m.d.comb += cell.eq(Mux(self.drop, self.front, Mux(self.step, writer_links.read_data, self.cell)))
        m.d.comb += writer_links.read(cell)
        m.d.sync += self.cell.eq(cell)
        with m.If(self.keep):
            m.d.sync += self.front.eq(writer_links.read_data)
        m.d.sync += self.free.eq(
            self.free + gate(released.valid, released.count) - gate(self.keep, self.taken)
        )

        m.d.comb += [*reader_links.read(self.follow), self.successor.eq(reader_links.read_data)]
        return m
