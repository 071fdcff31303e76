"""The request channels of the AXI4 slave: bursts become commands, and commands share frames."""

from enum import IntEnum
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import (
    ADDRESS_BITS,
    ALL_BYTES,
    COMMAND_FIELDS,
    FRAME_WORDS,
    HEADER_WORDS,
    MOST_WORDS,
    PAD_BYTES,
    CommandKind,
    payload_words,
)
from upn512.protocol.transport import Opcode
from upn512.protocol.xpu.access import FENCE, ID_BITS, PORT_BITS

from .axi import INCREMENTING, axi4
from .executor import COMMAND
from .layouts import FRAMES, STATUS_BITS, BufferWrite, Layouts
from .parts import Table, assign, stream_of, taken

COUNT_BITS = 16
MOST_COMMANDS = 63
_WORDS_BITS = COMMAND_FIELDS["words"]


class Step(IntEnum):
    """What the responder does next."""

    WRITE = 0
    READ = 1
    FENCE = 2
    END_OF_FRAME = 3


STEP = data.StructLayout({"step": 2, "id": ID_BITS, "results": _WORDS_BITS, "ends": 1})
"""One command of a burst, which `ends` with the last."""
_BURST = data.StructLayout(
    {
        "valid": 1,
        "id": ID_BITS,
        "word": COMMAND_FIELDS["word"],
        "peer": PORT_BITS,
        "fences": 1,
        "joins": 1,  # it has the open frame's peer and priority
        "priority": 3,
        "kind": 3,
        "left": 9,
        "first": 8,
        "last": 8,
    }
)


def slave() -> wiring.Signature:
    """The bus for loads and stores."""
    sidebands = {
        "awqos": 4,
        "arqos": 4,
        "awuser": 3,
        "aruser": 3,
        "buser": 64 + STATUS_BITS,
        "ruser": STATUS_BITS,
    }
    return axi4(address=ADDRESS_BITS + PORT_BITS, width=64, ids=ID_BITS, **sidebands)


def requests(bus: wiring.Signature, *, answers: bool) -> wiring.Signature:
    """The channels of a bus that carry its requests, or those that carry the `answers`."""
    return wiring.Signature(
        {name: member for name, member in bus.members.items() if (name[0] in "br") == answers}
    )


class Packer(wiring.Component):
    """A frame leaves as soon as no further command is at hand, and the link could take it.

    Members
    -------
    s_axi
        The channels AW, W and AR.
    enable
        Its table has been cleared after reset.
    port
        This xPU's port. A burst that cannot be served goes there, to an address that no region has.
    buffer, commands
        The commands' words, and their segment.
    may_send, number
        A segment would be taken at once; and the number that it gets.
    steps
        What the responder must do for each command.
    sent, retires
        The frames that have left; a pulse for each that the responder has finished.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "s_axi": Out(requests(slave(), answers=False)),
                "enable": In(1),
                "port": In(layouts.port),
                "buffer": Out(BufferWrite),
                "commands": Out(stream_of(layouts.segment)),
                "may_send": In(1),
                "number": In(32),
                "steps": Out(stream_of(STEP)),
                "sent": Out(COUNT_BITS),
                "retires": In(1),
            }
        )

    def _accept(self, m: Module, channel: str, frame: Any) -> Any:
        """A register for the next burst of AW or AR. `frame` is the open frame's peer and priority."""
        pins = {
            name: getattr(self.s_axi, channel + name) for name in ("addr", "len", "size", "burst", "user")
        }
        address, beats, size, user = pins["addr"], pins["len"], pins["size"], pins["user"]
        burst, port = Signal(_BURST, name=f"{channel}_burst"), address[ADDRESS_BITS:]
        bad = (port >= self.layouts.config.peers) | (
            (beats != 0) & ((pins["burst"] != INCREMENTING) | (size != 3))
        )
        if channel == "aw":
            operands = Mux(user == CommandKind.COMPARE_SWAP, 1, 0)
            atomic = user.matches(CommandKind.ADD, CommandKind.SWAP, CommandKind.COMPARE_SWAP)
            bad |= Mux(atomic, beats != operands, ~user.matches(CommandKind.STORE, FENCE))
            fields = {"kind": Mux(bad & (user != FENCE), CommandKind.STORE, user), "fences": user == FENCE}
        else:
            # A narrow beat ends with its aligned unit. `aruser` leaves out bytes at the end of a whole word.
            top = Mux(size >= 3, ~user, address[:3] | Cat(size >= 1, size >= 2))[:3]
            last = ~(Const(0xFE, 8) << top)
            fields = {"kind": CommandKind.LOAD, "first": Const(ALL_BYTES) << address[:3], "last": last}
        m.d.comb += getattr(self.s_axi, f"{channel}ready").eq(~burst.valid)
        with m.If(~burst.valid):
            m.d.sync += assign(burst, valid=getattr(self.s_axi, f"{channel}valid"), left=beats + 1, **fields)
            m.d.sync += assign(burst, word=address[3:], peer=Mux(bad, self.port, port))
            m.d.sync += burst.word[-1].eq(address[ADDRESS_BITS - 1] | bad)
            m.d.sync += burst.id.eq(getattr(self.s_axi, f"{channel}id"))
            priority = getattr(self.s_axi, f"{channel}qos")[:3]
            alike = Cat(port[: len(self.port)], priority) == frame
            m.d.sync += assign(burst, priority=priority, joins=alike & ~bad & ~fields.get("fences", Const(0)))
        with m.Else():
            m.d.sync += burst.joins.eq(
                (Cat(burst.peer[: len(self.port)], burst.priority) == frame) & ~burst.fences
            )
        return burst

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        axi, buffer, segment, step = self.s_axi, self.buffer, self.commands.payload, self.steps.payload
        # The burst in hand, its present command, and the open frame.
        burst, command, seals = Signal(_BURST), Signal(COMMAND), Signal()
        leader, at = Signal(range(FRAME_WORDS)), Signal(range(FRAME_WORDS + 1), init=HEADER_WORDS)
        results, count = Signal(range(FRAME_WORDS + 1)), Signal(range(MOST_COMMANDS + 1))
        peer, priority, reads_next = Signal(self.layouts.port), Signal(3), Signal()
        write, read = (self._accept(m, channel, Cat(peer, priority)) for channel in ("aw", "ar"))
        earlier = Table(m, "earlier", data.StructLayout({"follows": 32}), peer)
        frame, flying = self.sent[: (FRAMES - 1).bit_length()], Signal(range(FRAMES + 1))
        limit = payload_words(self.layouts.config.switch) - MOST_WORDS - 1
        is_open, full = Signal(), Signal()
        m.d.sync += flying.eq(flying + taken(self.commands) - self.retires)

        m.d.comb += assign(
            segment, opcode=Opcode.COMMANDS, peer=peer, priority=priority, buffered=1, pinned=1
        )
        m.d.comb += assign(segment, key=self.sent, offset=earlier.stored.follows, address=frame)
        m.d.comb += segment.length.eq(Cat(Const(PAD_BYTES, 3), (at - HEADER_WORDS)[: len(at)]))
        stores_number = Signal()
        m.d.sync += [buffer.enable.eq(0), stores_number.eq(0), seals.eq(0)]
        with m.If(stores_number):
            earlier.store()
        with m.If(seals):
            m.d.sync += [buffer.enable.eq(1), buffer.word.eq(Cat(leader, frame)), buffer.data.eq(command)]

        # The last free frame stays open, and gathers what comes until another is free.
        may_close = self.may_send & ~flying.matches(FRAMES - 1, FRAMES)

        def end_command(ends: Any, answered: Any) -> None:
            m.d.comb += [self.steps.valid.eq(1), *assign(step, id=burst.id, results=answered, ends=ends)]
            m.d.sync += [seals.eq(1), burst.valid.eq(~ends), results.eq(results + 1 + answered)]
            m.d.sync += full.eq(
                (at >= HEADER_WORDS + limit) | (results + answered >= limit) | (count == MOST_COMMANDS)
            )
            m.next = "NEXT"
            with m.If(ends & ~read.valid & ~write.valid & may_close):
                m.next = "CLOSE"

        with m.FSM(name="packer"):
            with m.State("NEXT"):
                takes_read = read.valid & (reads_next | ~write.valid)
                chosen = Signal(_BURST)
                m.d.comb += chosen.eq(Mux(burst.valid, burst, Mux(takes_read, read, write)))
                fences, joins = chosen.fences, ~full & (burst.valid | chosen.joins)
                # What is loaded here counts only if the command then begins.
                m.d.sync += [burst.eq(chosen), burst.valid.eq(burst.valid), leader.eq(at)]
                m.d.sync += assign(command, word=chosen.word, kind=chosen.kind, words=0)
                with m.If(~is_open):
                    m.d.sync += [peer.eq(chosen.peer), priority.eq(chosen.priority)]
                with m.If(is_open & Mux(chosen.valid, ~joins, may_close)):
                    m.next = "CLOSE"
                with m.Elif(
                    self.enable & chosen.valid & (is_open | Mux(fences, flying == 0, flying < FRAMES))
                ):
                    m.d.sync += burst.valid.eq(1)
                    with m.If(~burst.valid):
                        m.d.sync += reads_next.eq(~takes_read)
                        with m.If(takes_read):
                            m.d.sync += read.valid.eq(0)
                        with m.Else():
                            m.d.sync += write.valid.eq(0)
                    with m.If(fences):
                        m.next = "FENCE"
                    with m.Else():
                        m.d.sync += [at.eq(at + 1), count.eq(count + 1), is_open.eq(1)]
                        m.next = "WRITE"
                        with m.If(chosen.kind == CommandKind.LOAD):
                            m.next = "READ"
            with m.State("READ"):
                ends = burst.left <= MOST_WORDS
                words = Mux(ends, burst.left, MOST_WORDS)[:_WORDS_BITS]
                m.d.sync += assign(
                    command, words=words, first=burst.first, last=Mux(ends, burst.last, ALL_BYTES)
                )
                m.d.sync += assign(
                    burst, word=burst.word + MOST_WORDS, left=burst.left - MOST_WORDS, first=-1
                )
                m.d.comb += step.step.eq(Step.READ)
                end_command(ends, words)
            with m.State("WRITE"):
                m.d.comb += axi.wready.eq(1)
                atomic, begins, ends = command.kind != CommandKind.STORE, command.words == 0, burst.left == 1
                with m.If(axi.wvalid):
                    m.d.sync += [
                        buffer.enable.eq(1),
                        buffer.word.eq(Cat(at[:-1], frame)),
                        buffer.data.eq(axi.wdata),
                    ]
                    m.d.sync += [at.eq(at + 1), *assign(burst, word=burst.word + 1, left=burst.left - 1)]
                    m.d.sync += assign(command, words=Mux(atomic, 1, command.words + 1), last=axi.wstrb)
                    with m.If(begins):
                        m.d.sync += command.first.eq(axi.wstrb)
                    with m.If(ends | (command.words == MOST_WORDS - 1) | (~begins & ~axi.wstrb.all())):
                        end_command(ends, atomic)
            with m.State("FENCE"):
                m.d.comb += [axi.wready.eq(1), *assign(step, step=Step.FENCE, id=burst.id)]
                with m.If(axi.wvalid & axi.wlast):
                    m.d.comb += self.steps.valid.eq(1)
                    m.d.sync += burst.valid.eq(0)
                    m.next = "NEXT"
            with m.State("CLOSE"):
                m.d.comb += [self.commands.valid.eq(1), step.step.eq(Step.END_OF_FRAME)]
                with m.If(self.commands.ready):
                    m.d.comb += self.steps.valid.eq(1)
                    m.d.sync += [
                        self.sent.eq(self.sent + 1),
                        at.eq(HEADER_WORDS),
                        count.eq(0),
                        is_open.eq(0),
                        results.eq(0),
                    ]
                    m.d.sync += [earlier.entry.follows.eq(self.number + 1), stores_number.eq(1)]
                    m.next = "NEXT"
        return m
