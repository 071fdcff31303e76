"""A rank's side of the slot rules H1 to H4: cuts a collective into chunks, and deals them to the slots."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.ethernet import PORT_PREFIX
from upn512.protocol.shim import (
    FIELDS,
    HEADER_BYTES,
    MAX_LISTED,
    SHIM_ETHERTYPE,
    TO_GROUP,
    Kind,
    payload_offset,
)
from upn512.protocol.transport import Opcode, Status
from upn512.protocol.xpu.config import ADDRESS_BITS, bits_for
from upn512.protocol.xpu.registers import MEMBER_ENTRY, SLOT_ENTRY
from upn512.protocol.xpu.registers import Table as TableCode
from upn512.protocol.xpu.rings import Event, Work

from ..common.assertions import invariant
from ..common.bitsets import RoundRobin, one_hot
from ..common.pipeline import flop
from ..common.ram import Ram
from .landings import note_of
from .layouts import EVENTS, LENGTH_BITS, Layouts, Route, TableAccess
from .parts import States, Table, assign, copy, header_of, offer, state_machine, stream_of, ticker

STOP = 0
"""In place of a descriptor's `work`: stop its group's context."""
_WIDEN = FIELDS["widen"]
_CURSOR = ("chunk", "count", "offset", "block")


class Dealer(wiring.Component):
    """Each group's context deals its chunks in plain order, and waits while the next slot is busy.

    The slots of a group form a ring, which software links when the manager binds them. A slot's entry
    holds all that a repeat needs, and where the result lands.

    Members
    -------
    port
        This xPU's port.
    work, active
        REDUCE, GATHER and PULL descriptors; the contexts that cannot take one.
    table, generation
        Software's accesses to the slots and the members; the generation that it has read.
    slots, settled
        The engines' replies, and the end of their writes.
    retry
        The cycles without a result after which a context repeats its frames.
    frames
        PUSHes and REQUESTs.
    jobs
        The multicast of a GATHER, once all ranks have agreed on it.
    records
        Completions.
    agreeing
        The contexts whose agreement has not come back.
    moved, heard
        A pulse for each context that got a result; that got any reply.
    events
        What it counts.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        groups = layouts.config.groups
        super().__init__(
            {
                "port": In(layouts.port),
                "work": In(stream_of(layouts.descriptor)),
                "active": Out(groups),
                "table": In(TableAccess),
                "generation": Out(32),
                "slots": In(layouts.slot_query()),
                "settled": In(stream_of(layouts.settled)),
                "retry": In(28),
                "frames": Out(stream_of(layouts.shim)),
                "jobs": Out(stream_of(layouts.job)),
                "records": Out(stream_of(layouts.record)),
                "agreeing": Out(groups),
                "moved": Out(groups),
                "heard": Out(groups),
                "events": Out(EVENTS),
            }
        )

    def _storage(self, m: Module) -> None:
        layouts, config = self.layouts, self.layouts.config
        self._context, self._index = (
            Signal(layouts.context, name="context"),
            Signal(config.slot_bits, name="slot"),
        )
        cursor = {name: layouts.descriptor.members[name] for name in _CURSOR}
        cursor |= {"slot": config.slot_bits, "unsettled": config.slot_bits + 5, "failed": 1}
        self._cursors = Table(m, "cursors", data.StructLayout(cursor), self._context)
        slot = {"busy": 1, "heard": 1, "context": layouts.context, "generation": 32, "chunk": 32}
        slot |= {"source": ADDRESS_BITS, "target": ADDRESS_BITS, "length": LENGTH_BITS, "count": LENGTH_BITS}
        slot |= {"destination": 16, "peers": config.peers}
        self._slots = Table(m, "slots", data.StructLayout(slot), self._index)

        m.submodules.calls = calls = Ram(layouts.descriptor, config.groups)
        self._calls, self._call = calls, Signal(layouts.descriptor, name="call")
        m.d.comb += [*calls.read(self._context), *calls.write(self._context, self.work.payload, 0)]
        m.d.sync += self._call.eq(calls.read_data)

        access = self.table.payload
        self._written = data.StructLayout(SLOT_ENTRY)(access.data)
        link = data.StructLayout({"epoch": 16, "next": config.slot_bits, "next_own": config.slot_bits})
        m.submodules.links = self._links = links = Ram(link, 1 << config.slot_bits)
        self._link = Signal(link, name="link")
        m.d.comb += [*links.read(self._index), links.write_address.eq(self._index)]
        m.d.comb += copy(links.write_data, self._written)
        m.d.sync += self._link.eq(links.read_data)

        m.submodules.ports = self._ports = ports = Ram(layouts.port, 1 << layouts.context + layouts.port)
        member = data.StructLayout(MEMBER_ENTRY)(access.data[: sum(MEMBER_ENTRY.values())])
        m.d.comb += ports.write(
            access.index, member.port, self.table.valid & (access.table == TableCode.WRITE_MEMBER)
        )
        m.d.comb += ports.read(Cat(self._cursors.entry.block[: layouts.port], self._context))

    def _mark(self, m: Module, contexts: Any, value: Any = 1) -> None:
        m.d.sync += contexts.bit_select(self._context, 1).eq(value)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._storage(m)
        groups, context, index = self.layouts.config.groups, self._context, self._index
        self._running, self._dealing, self._life, self._stirred = (
            Signal(groups, name=name) for name in ("running", "dealing", "life", "stirred")
        )
        m.d.sync += [self.moved.eq(0), self.heard.eq(0), self.events.eq(0)]
        self._may_send = offer(m, self.frames)
        turn = RoundRobin(m, self._dealing, "turn")
        self._quiet, sweep = Signal(groups, name="quiet"), Signal(len(index))
        with m.If(ticker(m, self.retry, "retry_tick") & (self._quiet == 0)):
            m.d.sync += [self._quiet.eq(self.active & ~self._stirred), self._stirred.eq(0)]
        sweeps_next = Signal()

        with state_machine(m, "dealer", self._begin(m), self._deal(m), self._take_reply(m), self._finish(m)):
            with m.State("IDLE"):
                with m.If(self.settled.valid):
                    m.d.sync += context.eq(self.settled.payload.context)
                    m.next = "SETTLE_READ"
                with m.Elif(self.slots.reply.valid):
                    m.d.sync += [
                        index.eq(self.slots.reply.payload.slot),
                        context.eq(self.slots.reply.payload.context),
                    ]
                    m.next = "REPLY_READ"
                with m.Elif(self.table.valid):
                    m.d.sync += index.eq(self.table.payload.index)
                    m.next = "TABLE_READ"
                with m.Elif(self.work.valid):
                    m.d.sync += context.eq(self.work.payload.group)
                    m.next = "WORK_READ"
                with m.Elif(self._may_send & (self._quiet != 0) & (sweeps_next | (self._dealing == 0))):
                    m.d.sync += [index.eq(sweep), sweep.eq(sweep + 1), sweeps_next.eq(0)]
                    m.next = "SWEEP_READ"
                with m.Elif(self._may_send & (self._dealing != 0)):
                    m.d.sync += [context.eq(turn.choice), sweeps_next.eq(1)]
                    m.next = "DEAL_READ"
            for name in ("SETTLE", "REPLY", "TABLE", "WORK", "SWEEP", "DEAL"):
                with m.State(f"{name}_READ"):
                    turn.served(context, name == "DEAL")
                    m.next = f"{name}_LOAD"
                with m.State(f"{name}_LOAD"):
                    self._cursors.load()
                    self._slots.load()
                    m.next = name
        return m

    def _begin(self, m: Module) -> States:
        work, cursor, slot, access = (
            self.work.payload,
            self._cursors.entry,
            self._slots.entry,
            self.table.payload,
        )
        yield
        with m.State("TABLE"):
            m.d.comb += self.table.ready.eq(1)
            m.d.sync += self.generation.eq(slot.generation)
            m.d.sync += assign(slot, busy=0, generation=self._written.generation)
            m.next = "IDLE"
            with m.If(access.table == TableCode.WRITE_SLOT):
                m.d.comb += self._links.write_enable.eq(1)
                m.next = "STORE_SLOT"
        with m.State("WORK"):
            m.d.comb += [self.work.ready.eq(1), self._calls.write_enable.eq(work.work != STOP)]
            m.d.sync += copy(cursor, work, "slot")
            with m.If(work.work == STOP):
                for contexts in (self._running, self._dealing, self.active, self.agreeing, self._quiet):
                    self._mark(m, contexts, 0)
                self._mark(m, self._life, ~self._life.bit_select(self._context, 1))
                m.d.sync += assign(cursor, unsettled=0, failed=0)
                m.next = "STOPPED"
            with m.Else():
                for contexts in (self._running, self.active, self._stirred):
                    self._mark(m, contexts)
                with m.If(~work.flags.onward):
                    m.d.sync += cursor.slot.eq(work.slot)
                m.next = "AWAIT_CALL"
        with m.State("AWAIT_CALL"):
            m.next = "TAKE_CALL"
        with m.State("TAKE_CALL"):
            m.next = "REVIEW"
        with m.State("STOPPED"):
            self._cursors.store()
            m.d.comb += [self.records.valid.eq(1), self.records.payload.event.eq(Event.STOPPED)]
            with m.If(self.records.ready):
                m.next = "IDLE"

    def _deal(self, m: Module) -> States:
        call, cursor, slot, link = self._call, self._cursors.entry, self._slots.entry, self._link
        pulls, gathers = call.work == Work.PULL, call.work == Work.GATHER
        widens = call.opcode[_WIDEN.shift :].any()
        rest, source = Signal(32), Signal(ADDRESS_BITS)
        block_start = flop(m, (cursor.block * call.length)[:ADDRESS_BITS], "block_start")
        destination, repeats = Signal(16), Signal()
        yield
        with m.State("DEAL"):
            m.d.sync += repeats.eq(0)
            m.d.sync += [self._index.eq(cursor.slot), rest.eq(call.length - cursor.offset)]
            m.d.sync += source.eq(call.source + cursor.offset)
            m.next = "FIND_SLOT"
        with m.State("FIND_SLOT"):
            m.d.sync += source.eq(source + block_start)
            m.d.sync += rest.eq(Mux(gathers, 0, Mux(rest < call.size, rest, call.size)))
            m.d.sync += destination.eq(Mux(~gathers & (call.blocks > 1), self._ports.read_data, call.peer))
            m.next = "LOAD_SLOT"
        with m.State("LOAD_SLOT"):
            self._slots.load()
            m.next = "FILL_SLOT"
        with m.State("FILL_SLOT"):
            keeps = ~call.flags.no_landing & ((destination == TO_GROUP) | (destination == self.port))
            m.next = "IDLE"
            with m.If(~slot.busy):
                m.d.sync += assign(
                    slot, busy=1, heard=0, context=self._context, chunk=cursor.chunk, peers=call.peers
                )
                m.d.sync += assign(slot, source=source, length=rest, destination=destination)
                m.d.sync += slot.target.eq(call.target + Mux(widens, cursor.offset << 1, cursor.offset))
                m.d.sync += slot.count.eq(Mux(keeps, Mux(widens, rest << 1, rest), 0))
                m.d.sync += assign(
                    cursor, chunk=cursor.chunk + 1, count=cursor.count - 1, block=cursor.block + 1
                )
                m.d.sync += assign(
                    cursor, slot=Mux(pulls, link.next_own, link.next), unsettled=cursor.unsettled + 1
                )
                with m.If(cursor.block + 1 >= call.blocks):
                    m.d.sync += assign(cursor, block=0, offset=cursor.offset + call.size)
                self._mark(m, self._stirred)
                self._mark(m, self.agreeing, gathers)
                m.next = "PUSH"
        with m.State("SWEEP"):
            m.d.sync += [self._context.eq(slot.context), repeats.eq(1)]
            with m.If(self._index.all()):
                m.d.sync += self._quiet.eq(0)
            m.next = "IDLE"
            with m.If(slot.busy & self._quiet.bit_select(slot.context, 1)):
                m.d.sync += assign(self.events, retries=~slot.heard, probes=slot.heard)
                m.next = "FIND_CALL"
        with m.State("FIND_CALL"):
            m.next = "LOAD_CALL"
        with m.State("LOAD_CALL"):
            m.next = "PUSH"
        with m.State("PUSH"):
            self._send(m)
            m.next = "IDLE"
            with m.If(~repeats):
                self._slots.store()
                m.next = "REVIEW"

    def _send(self, m: Module) -> None:
        """A slot that has said MISSING has the operand, so its repeats leave that out."""
        config, call, slot, frame = self.layouts.config, self._call, self._slots.entry, self.frames.payload
        slot_bits, beat = bits_for(config.switch.slots), config.switch.beat_bytes
        pulls = call.work == Work.PULL
        listed, length = pulls & ~call.flags.to_group, Mux(slot.heard & ~pulls, 0, slot.length)
        header = header_of(
            FIELDS,
            HEADER_BYTES,
            target_prefix=PORT_PREFIX,
            target=self._index[slot_bits:][: self.layouts.port],
            source_prefix=PORT_PREFIX,
            source=self.port,
            ethertype=SHIM_ETHERTYPE,
            priority=call.priority,
            kind=Mux(pulls, Kind.REQUEST, Kind.PUSH),
            whole_group=pulls & call.flags.to_group,
            **{name: call.opcode[FIELDS[name].shift :] for name in ("op", "dtype", "saturate", "widen")},
            payload_offset=Mux(listed, payload_offset(beat, 2 * MAX_LISTED), payload_offset(beat)),
            listed=Mux(listed, MAX_LISTED, 0),
            group=call.group,
            epoch=self._link.epoch,
            generation=slot.generation,
            slot=self._index[:slot_bits],
            length=length,
            total_length=call.total_length,
            chunk=slot.chunk,
            collective=call.key,
            destination=slot.destination,
            tag=call.tag,
        )
        invariant(m, self._may_send, "a chunk is dealt only when its frame can be held")
        m.d.sync += assign(
            frame, header=header, plane=self._index[slot_bits + self.layouts.port :], listed=listed
        )
        m.d.sync += assign(frame, peers=slot.peers, address=slot.source, length=Mux(pulls, 0, length))
        m.d.sync += [frame.cookie.eq(call.cookie), self.frames.valid.eq(1)]

    def _take_reply(self, m: Module) -> States:
        query, slot = self.slots, self._slots.entry
        reply, awaited = query.reply.payload, Signal()
        m.d.comb += [query.awaited.eq(awaited), query.count.eq(slot.count), query.address.eq(slot.target)]
        m.d.comb += query.life.eq(self._life.bit_select(self._context, 1))
        yield
        with m.State("REPLY"):
            current = (self._link.epoch == reply.epoch) & (slot.generation == reply.generation)
            ours = slot.busy & (slot.context == self._context) & self._running.bit_select(self._context, 1)
            m.d.sync += awaited.eq(ours & current)
            m.next = "ANSWERED"
        with m.State("ANSWERED"):
            m.d.comb += query.reply.ready.eq(1)
            m.next = "IDLE"
            with m.If(awaited):
                m.d.sync += [self.heard.eq(one_hot(self._context, len(self.heard))), slot.heard.eq(1)]
                with m.If(~reply.missing):
                    m.d.sync += assign(slot, busy=0, generation=slot.generation + 1)
                    m.d.sync += self.moved.eq(one_hot(self._context, len(self.moved)))
                    self._mark(m, self._stirred)
                    self._mark(m, self.agreeing, 0)
                m.next = "STORE_SLOT"
        with m.State("STORE_SLOT"):
            self._slots.store()
            m.next = "IDLE"

    def _finish(self, m: Module) -> States:
        call, cursor, settled = self._call, self._cursors.entry, self.settled.payload
        record, job = self.records.payload, self.jobs.payload
        status = Mux(cursor.failed, Status.MEMORY_ERROR, Status.OK)
        m.d.comb += assign(record, cookie=call.cookie, status=status, offset=self._context)
        m.d.comb += [*copy(job, call, "opcode", "offset", "peer"), job.address.eq(call.source)]
        m.d.comb += assign(job, opcode=Opcode.DATA, route=Route.GROUP, noted=1, note=note_of(call))
        yield
        with m.State("SETTLE"):
            m.d.comb += self.settled.ready.eq(1)
            m.d.sync += assign(cursor, unsettled=cursor.unsettled - 1, failed=cursor.failed | settled.error)
            m.next = "IDLE"
            with m.If(settled.life == self._life.bit_select(self._context, 1)):
                invariant(m, cursor.unsettled != 0, "only a chunk that was dealt is settled")
                m.next = "REVIEW"
        with m.State("REVIEW"):
            self._cursors.store()
            self._mark(m, self._dealing, cursor.count != 0)
            m.next = "IDLE"
            with m.If((cursor.count == 0) & call.flags.more):
                self._mark(m, self.active, 0)
            with m.Elif((cursor.count == 0) & (cursor.unsettled == 0)):
                m.next = "MULTICAST"
        with m.State("MULTICAST"):
            sends = (call.work == Work.GATHER) & call.peers.any()
            m.d.comb += self.jobs.valid.eq(sends)
            with m.If(~sends | self.jobs.ready):
                m.next = "COMPLETE"
        with m.State("COMPLETE"):
            m.d.comb += [self.records.valid.eq(1), record.event.eq(Event.REDUCED)]
            with m.If(self.records.ready):
                self._mark(m, self.active, 0)
                m.d.sync += cursor.failed.eq(0)
                m.next = "STORE_CURSOR"
        with m.State("STORE_CURSOR"):
            self._cursors.store()
            m.next = "IDLE"
