"""An ingress buffer: the frames that wait for one crossbar."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import VCS
from upn512.protocol.events import BUFFER_EVENTS

from ..common.bitsets import gate
from ..common.data_ram import DataRam, EccSignature, join_ecc
from ..common.events import events_layout
from ..crossbar.interface import Geometry, Source, multicast_offers
from .cells import FreeList, cell_count, usable_cells, word_layout
from .credit_return import BufferCredits
from .multicast import MulticastQueues
from .parser import Parsed
from .reader import Reader
from .runs import Runs
from .voq import VirtualOutputQueues
from .writer import Writer


class Buffer(wiring.Component):
    """Stores the frames that the parser routes to one crossbar, until its scheduler starts them.

    ```
    i -> writer -> data RAM ---------------------------> reader -> crossbar
           +-----> virtual output and multicast queues ----^
    ```

    A frame shows in `crossbar.waiting` two cycles after its last beat, or after `route.early` if it cuts
    through. The first beat must come at least two cycles after reset, and last beats two cycles apart.

    Members
    -------
    i
        Every frame of the port, with its route.
    crossbar
        The crossbar input that the frames leave by.
    credits
        What `CreditReturn` needs to know about frames that come and go.
    in_use
        The cells that hold frames.
    events
        A pulse when a frame is dropped for lack of room, and one when a frame cuts through.
    ecc
        The data RAM's error injection and events.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        super().__init__(
            {
                "i": In(Parsed(geometry.config)),
                "crossbar": Out(Source(geometry, multicast_sources=VCS if geometry.forwarding else 0)),
                "credits": Out(BufferCredits(geometry.config)),
                "in_use": Out(range(cell_count(geometry))),
                "events": Out(events_layout(BUFFER_EVENTS)),
                "ecc": Out(EccSignature),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, config, crossbar, turn = self.geometry, self.geometry.config, self.crossbar, self.crossbar.turn
        depth = cell_count(shape) * config.cell_beats
        m.submodules.words = words = DataRam(word_layout(config), depth, ecc=config.ecc)
        m.submodules.free_list = free_list = FreeList(shape)
        m.submodules.writer = writer = Writer(shape)
        m.submodules.voq = voq = VirtualOutputQueues(shape)
        m.submodules.reader = reader = Reader(shape)
        released = reader.free_list.released

        # Data and cells.
        wiring.connect(m, wiring.flipped(self.i), writer.i)
        wiring.connect(m, writer.free_list, free_list.writer)
        wiring.connect(m, writer.ending, reader.ending)
        wiring.connect(m, reader.free_list, free_list.reader)
        m.d.comb += [
            *words.write(writer.address, writer.word, writer.writing),
            *words.read(reader.address, reader.reading),
            reader.word.eq(words.read_data),
            reader.word_failed.eq(words.ecc.failed),
            writer.released.eq(released),
            crossbar.done.eq(reader.done),
            crossbar.flit.eq(reader.flit),
        ]

        # Descriptors. The reader takes the head of whichever queue the scheduler starts.
        m.d.comb += [voq.push.eq(writer.push), voq.queue.eq(writer.queue), voq.frame.eq(writer.frame)]
        m.d.comb += [voq.turn.eq(turn), crossbar.waiting.eq(voq.waiting)]
        popping = self._add_runs(m, voq, reader, writer) if shape.runs else turn.start
        start, head, final = popping, voq.head, Const(1)
        if shape.forwarding:
            m.submodules.multicast = multicast = MulticastQueues(shape)
            m.d.comb += [
                multicast.push.eq(writer.push_multicast),
                multicast.ports.eq(self.i.route.ports),
                multicast.frame.eq(writer.frame),
                multicast.start.eq(turn.start_multicast[:VCS]),
                multicast.served.eq(turn.served),
                Cat(multicast_offers(crossbar)).eq(multicast.offers),
            ]
            start |= multicast.start.any()
            head, final = Mux(popping, head, multicast.head), popping | multicast.final
        m.d.comb += [reader.start.eq(start), reader.frame.eq(head), reader.final.eq(final)]

        # Credits, status and events.
        m.d.comb += [
            self.credits.kept.eq(writer.free_list.keep),
            self.credits.cells.eq(writer.free_list.taken),
            self.credits.released.eq(gate(released.valid & released.charged, released.count)),
            self.credits.released_vc.eq(released.vc),
            self.events.eq(writer.events),
        ]
        if config.pause_frames:
            m.d.comb += self.credits.released_class.eq(released.tclass)
        m.d.sync += self.in_use.eq(usable_cells(shape) - writer.free_list.free)
        join_ecc(m, self.ecc, words.ecc)
        return m

    def _add_runs(self, m: Module, voq: VirtualOutputQueues, reader: Reader, writer: Writer) -> Any:
        """Let frames follow each other under one grant. Returns the pulse that starts each."""
        m.submodules.runs = runs = Runs(self.geometry)
        m.d.comb += [
            runs.granted.eq(self.crossbar.turn.start),
            runs.frame.eq(voq.head),
            runs.emptying.eq(voq.emptying),
            runs.ending.valid.eq(writer.ending.valid),
            runs.ending.beats.eq(writer.ending.beats),
            runs.reader_ready.eq(reader.ready),
            voq.turn.start.eq(runs.start),
            voq.following.eq(runs.following),
            reader.continues.eq(runs.more),
            self.crossbar.more.eq(reader.more),
        ]
        return runs.start
