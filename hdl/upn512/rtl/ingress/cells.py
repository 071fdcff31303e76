"""The cells of an ingress buffer, and the lists that chain them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..common.assertions import invariant
from ..common.bitsets import gate, one_hot
from ..common.pipeline import flop
from ..common.ram import Ram
from ..crossbar.interface import Geometry

_UNUSABLE = 2
"""Cells that stay free, so that the link at the free list's tail is never read and written together."""


def usable_cells(geometry: Geometry) -> int:
    """The cells that credits promise, and in the frame buffer those of one more largest frame.

    The spare cells hold a frame that cut through and that the link then rejected, which has no credits.
    """
    config = geometry.config
    return VCS * config.credits + (config.max_frame_cells if geometry.forwarding else 0)


def cell_count(geometry: Geometry) -> int:
    """Cells in a buffer."""
    return usable_cells(geometry) + _UNUSABLE


def descriptor_layout(geometry: Geometry) -> data.StructLayout:
    """A queued frame.

    A descriptor's address is the first cell of the frame ahead of it in its queue. So descriptors cannot run
    out before cells do.
    """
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
        {
            "first": cell,
            "last": cell,
            "count": range(geometry.config.max_frame_cells + 1),
            "vc": 1,
            **({"tclass": range(geometry.classes)} if geometry.config.pause_frames else {}),
            "charged": 1,  # the frame holds credits
            "valid": 1,
        }
    )


def word_layout(config: SwitchConfig) -> data.StructLayout:
    """A beat as the buffer stores it."""
    return data.StructLayout({"data": config.width, "empty": range(config.beat_bytes), "bad": 1})


class Allocation(wiring.Signature):
    """The free list, seen from the writer.

    Members
    -------
    front
        The first free cell, which is where the arriving frame starts.
    cell
        The cell to write.
    free
        The number of free cells. The arriving frame's cells count as free until it is kept.
    step
        Move `cell` on: it is full, or holds the end of a frame.
    keep, taken
        Keep the frame that ends now, which takes `taken` cells.
    drop
        Drop the frame that ends now, and move `cell` back to `front`.
    """

    def __init__(self, geometry: Geometry) -> None:
        cell = range(cell_count(geometry))
        super().__init__(
            {
                "front": In(cell),
                "cell": In(cell),
                "free": In(cell, init=usable_cells(geometry)),
                "step": Out(1),
                "keep": Out(1),
                "taken": Out(range(geometry.config.max_frame_cells + 1)),
                "drop": Out(1),
            }
        )


class Traversal(wiring.Signature):
    """The links between cells, seen from the reader.

    Members
    -------
    reading, cell
        A cell is being read, and which.
    successor
        The cell after `cell`, one cycle later.
    released
        The cells of a frame whose last copy has been read.
    """

    def __init__(self, geometry: Geometry) -> None:
        cell = range(cell_count(geometry))
        super().__init__(
            {
                "reading": Out(1),
                "cell": Out(cell),
                "successor": In(cell),
                "released": Out(chain_layout(geometry)),
            }
        )


class FreeList(wiring.Component):
    """The free cells, as a linked list. The same links chain the cells of each stored frame.

    A frame is written along the front of the list, so its cells are already chained. Keeping the frame
    moves the front past them, and dropping it changes nothing. When a frame has left, its whole chain
    joins the tail. After reset a sweep chains the cells, faster than frames can take them.

    Members
    -------
    writer
        Hands out cells.
    reader
        Follows a frame's cells, and takes them back.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        super().__init__({"writer": In(Allocation(geometry)), "reader": In(Traversal(geometry))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        cells, writer, released = cell_count(self.geometry), self.writer, self.reader.released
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

        cell, relinked = Signal(range(cells)), flop(m, writer_links.write_enable, "relinked")
        m.d.comb += cell.eq(
            Mux(writer.drop, writer.front, Mux(writer.step, writer_links.read_data, writer.cell))
        )
        m.d.comb += writer_links.read(cell, writer.step | writer.drop | relinked)
        m.d.sync += writer.cell.eq(cell)
        with m.If(writer.keep):
            m.d.sync += writer.front.eq(writer_links.read_data)
        m.d.sync += writer.free.eq(
            writer.free + gate(released.valid, released.count) - gate(writer.keep, writer.taken)
        )

        m.d.comb += [
            *reader_links.read(self.reader.cell, self.reader.reading),
            self.reader.successor.eq(reader_links.read_data),
        ]
        self._check(m)
        return m

    def _check(self, m: Module) -> None:
        """Note the first cell of each stored frame, and assert that cells are taken and freed once."""
        cells, writer, released = cell_count(self.geometry), self.writer, self.reader.released
        stored = Signal(cells)
        with m.If(writer.keep | released.valid):
            kept = gate(writer.keep, one_hot(writer.front, cells))
            m.d.sync += stored.eq(stored & ~gate(released.valid, one_hot(released.first, cells)) | kept)
        invariant(m, writer.free <= usable_cells(self.geometry), "no more cells are free than exist")
        with m.If(writer.step):
            invariant(
                m, ~stored.bit_select(writer.cell, 1), "cell {} is free when it is written", writer.cell
            )
        with m.If(writer.keep):
            invariant(m, writer.taken <= writer.free, "a frame takes only free cells")
        with m.If(released.valid):
            invariant(m, stored.bit_select(released.first, 1), "cell {} is freed once", released.first)
