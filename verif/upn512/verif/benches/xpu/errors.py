"""Bad descriptors, errors of memory, peers that are given up, and the registers."""

from functools import partial
from typing import Any

import numpy as np

from upn512.engine.faults import Resume, Silence
from upn512.host.collectives.call import Collective
from upn512.host.driver.rings import TRANSFERS, Completion
from upn512.host.runtime.loop import Handle
from upn512.protocol.ethernet import ethernet_frame, port_address
from upn512.protocol.link import LINK_SETTINGS, pack_settings
from upn512.protocol.registers import Access
from upn512.protocol.transport import Opcode, Segment, Status
from upn512.protocol.xpu.config import ADDRESS_BITS, MAILBOX_CELLS, RING_ENTRIES
from upn512.protocol.xpu.rings import DESCRIPTOR, Event, Flag, Work

from .bench import fails, noise, test
from .collectives import run_collective
from .environment import OWN, PLANES, XpuEnv, label

_SLAVE_ERROR = 2
_ENABLES = dict.fromkeys(("port_enable", "mode_local", "mode_remote", "credit_enable"), 1)


def _outcome(env: XpuEnv, ring: int, **fields: int) -> Handle[tuple[int, int]]:
    """Post a descriptor. The handle gives its first completion's event and status."""
    handle = Handle[tuple[int, int]](env.loop, f"the descriptor {fields}")

    def ended(completion: Completion) -> None:
        handle.finish((completion.event, completion.status))

    env.driver.rings.post(ring, cookie=env.driver.rings.ticket(ended).cookie, **fields)
    return handle


@test(variants=("xpu",))
def bad_descriptors(env: XpuEnv) -> None:
    """Each fault in a descriptor ends it with an error, sends nothing, and leaves the ring working."""
    config, ports = env.config, env.config.ports
    send = {"work": Work.SEND, "opcode": Opcode.GONE, "size": config.max_frame_bytes - 46}
    reduce = {"work": Work.REDUCE, "size": config.slot_bytes, "blocks": 1, "count": 1}
    gather = {"work": Work.GATHER, "count": 1, "size": config.max_frame_bytes - 54, "peers": 1}
    land, place = ({"work": int(work)} for work in (Work.LAND, Work.PLACE))
    transfers = [{"work": 0}, {"work": 9}, send | {"size": 0}]
    transfers += [
        send | {"size": send["size"] + 1},
        send | {"flags": Flag.NOTED},
        send | {"flags": Flag.LISTED, "peers": 1},
        send | {"peer": ports},
    ]
    transfers += [send | {"opcode": Opcode.ACK}, send | {"flags": Flag.TO_GROUP}]
    transfers += [land | {"peer": 256}, land | {"expected": 1}, place | {"block": 13}, reduce]
    of_groups = [reduce | {"group": 1}, reduce | {"size": config.slot_bytes + 1}]
    of_groups += [reduce | {"peer": ports}, reduce | {"blocks": ports + 1}, reduce | {"block": 1}]
    of_groups += [reduce | {"offset": 1}, reduce | {"work": Work.PULL}, gather | {"count": 2}]
    of_groups += [
        gather | {"size": gather["size"] + 1},
        gather | {"size": 0},
        {"work": Work.ANSWER, "block": 16},
    ]
    for kind, good, name, lowest in (
        *((transfers, send, name, ADDRESS_BITS) for name in ("source", "target")),
        (transfers, send, "work", 4),
        (transfers, send, "priority", 3),
        (transfers, send, "opcode", 5),
        (transfers, send | {"size": 1}, "size", 10),
        (transfers, send, "peer", ports.bit_length()),
        (transfers, place, "block", 4),
        (of_groups, reduce, "slot", env.driver.rings.config.slot_bits),
        (of_groups, reduce, "blocks", ports.bit_length()),
        (of_groups, gather, "count", 1),
    ):
        kind += [
            good | {name: good.get(name, 0) | 1 << bit} for bit in range(lowest, 8 * DESCRIPTOR[name].size)
        ]
    for length in (env.random.randrange((1 << 32) - 1) for _ in range(3)):
        transfers += [land | {"length": length, "expected": length + 1}]
        of_groups += [reduce | {"length": length, "offset": length + 1}]
    handles = [
        _outcome(env, ring, **fields) for ring, each in enumerate((transfers, of_groups)) for fields in each
    ]
    for handle in handles:
        env.compare(handle.what, (Event.FAULT, Status.BAD_DESCRIPTOR), handle.wait())
    env.compare("the frames that were sent", [], env.sent)
    env.compare("a good descriptor", (Event.SENT, Status.OK), _outcome(env, TRANSFERS, **send).wait())
    env.cover("U19.bad_descriptor")


@test()
def memory_errors(env: XpuEnv) -> None:
    """An error on any channel of the DMA ends that one operation, and the next works."""
    memory, data = env.buses.memory, noise(env, 1500)
    region = env.own.register(data.copy())
    base = max(memory.arrays)
    memory.broken = range(base, base + 64)
    failing: list[Handle[Any]] = [
        env.peer.load(region, 200),
        env.peer.store(region, b"x"),
        env.peer.fetch_add(region, 1),
    ]
    for handle in [*failing, env.last.push(region, data, signal=1)]:
        fails(env, handle, "the memory of xPU 1 reported an error")
    env.last.push(region, data, confirm="implicit")
    fails(env, env.last.fence(), "reported an error")
    env.compare("a load beside the error", data[64:128].tobytes(), env.peer.load(region.at(64), 64).wait())
    env.cover("U19.target")

    sent = _outcome(env, TRANSFERS, work=Work.SEND, opcode=Opcode.GONE, source=base, length=100, size=100)
    env.compare("a SEND that cannot be read", (Event.FAULT, Status.MEMORY_ERROR), sent.wait())
    env.compare("frames of it", 0, env.labels()["GONE"])
    # An array's address follows the one before it.
    memory.broken = range(base + 4096, 1 << 40)
    fails(env, env.own.pull(env.peer.register(64)), "the memory of xPU 1 reported an error")
    group = env.group([0, OWN])
    fails(env, group.all_reduce(np.ones((2, 300), np.int32)), "the memory of xPU 1 reported an error")
    memory.broken = range(0)
    env.pause(500)
    run_collective(env, group, Collective.ALL_REDUCE, 300)
    env.within("errors", 8, 400, env.register("memory_errors"))
    env.cover("U19.source")


@test(variants=("xpu",), cycles=400_000)
def silent_peer(env: XpuEnv) -> None:
    """All that is for a peer that has stopped fails, once the manager says so. Work for others goes on."""
    gone, other = env.peer.register(40_000), env.last.register(8)
    env.fabric.inject(Silence(0))
    failing = env.own.load(gone, 8), env.own.push(gone, noise(env, 40_000)), env.own.fetch_add(gone.at(8), 1)
    for handle in failing:
        fails(env, handle, "xPU 0")
    env.pause(2 * env.timing.heartbeat)
    lengths = {
        len(segment.payload)
        for _, each in env.sent
        if label(each.data) == "DATA" and (segment := Segment.decode(each.data))
    }
    env.compare("whether a transfer that was given up ends in an empty segment", False, 0 in lengths)
    env.own.store(other, b"\7").wait()
    env.fabric.inject(Resume(0))
    env.pause(4 * env.timing.heartbeat)
    env.driver.registers.set("access_timeout", 700)
    env.inward = lambda _, frame: label(frame) != "RESPONSES"
    unanswered = env.own.load(gone, 8)
    fails(env, unanswered, "given it up")
    env.within("the cycles until an unanswered load fails", 700, 1300, unanswered.cycles)
    env.inward = lambda *_: 1
    env.compare("a later load", b"\7", env.own.load(other, 1).wait())
    env.cover("U17.abandon", "U17.timeout")


@test(variants=("xpu",))
def full_rings(env: XpuEnv) -> None:
    """While software reads nothing, completions wait and mail is refused. Nothing is lost."""
    got: list[int] = []
    env.driver.transport.services[Opcode.GONE] = lambda _, segment, __: got.append(segment.key)
    serve, env.buses.on_interrupt = env.buses.on_interrupt, lambda: None
    count = MAILBOX_CELLS + 3
    sends = [env.hosts.xpus[0].transport.send(OWN, key, b"", opcode=Opcode.GONE) for key in range(count)]
    handles = [_outcome(env, TRANSFERS, work=Work.CANCEL) for _ in range(RING_ENTRIES + 20)]
    env.pause(9000)
    env.within("refusals", 3, 1000, env.register("refusals"))
    env.buses.on_interrupt = serve
    env.compare("the completions", {(Event.CANCELLED, Status.OK)}, set(env.wait(*handles)))
    env.wait(*sends)
    env.pause(200)
    env.compare("the mail", list(range(count)), sorted(got))
    consumer = env.register("consumer0")
    for count in (RING_ENTRIES // 2 - 1, 1):
        env.wait(*(_outcome(env, TRANSFERS, work=Work.CANCEL) for _ in range(count)))
        consumer = (consumer + count) % RING_ENTRIES
        env.expect_counts(consumer0=consumer)
    env.cover("U18.full")


@test(variants=("xpu",))
def registers(env: XpuEnv) -> None:
    """Settings and constants read back, any other access gets SLVERR, and drops are counted."""
    buses, registers, outcomes = env.buses, env.driver.registers, []

    def note(wanted: object, status: int, words: bytes) -> None:
        outcomes.append((wanted, (status, int.from_bytes(words, "little"))))

    for each in registers.map.values():
        if each.access is Access.CONSTANT:
            buses.read([each.offset], partial(note, (0, each.reset)))
        if not each.access.writable:
            buses.write(each.offset, 1, partial(note, (_SLAVE_ERROR, 0)))
        if not each.access.readable:
            buses.read([each.offset], partial(note, (_SLAVE_ERROR, 0)))
    for offset in (0x14, 0x3FC, 0x7F0, 0xC00):
        buses.read([offset], partial(note, (_SLAVE_ERROR, 0)))
    for lane in (1, 2, 3):
        buses.write(registers.map["table_data"].offset + lane, 0, partial(note, (_SLAVE_ERROR, 0)))
    bases = ("work_base", "completion_base", "mailbox_base")
    timers = ("overdue", "slot_retry", "access_timeout")
    # An idle link minds only its enables.
    enables = pack_settings(dict.fromkeys((each.name for each in LINK_SETTINGS), 0) | _ENABLES)
    kept = dict.fromkeys((*bases, *timers, "window", "table_data"), 0)
    for name, fixed in (kept | {f"link{plane}_settings": enables for plane in range(PLANES)}).items():
        before, value = env.register(name), env.random.getrandbits(registers.map[name].bits)
        for written in (value | fixed, value ^ (1 << registers.map[name].bits) - 1 | fixed, before):
            registers.write(name, written)
            env.compare(name, written, env.register(name))
    env.expect_counts(**{f"link{plane}_status": env.link_status[plane] for plane in range(PLANES)})
    for wanted, actual in outcomes:
        env.compare("a register access", wanted, actual)
    env.cover("U20.registers")

    junk = ethernet_frame(port_address(OWN), 0, 0x0800, b"")
    cut_short = ethernet_frame(port_address(OWN), 0, 0x88B6, b"\x08\0\0\xff", 0)
    unknown = ethernet_frame(port_address(OWN), 0, 0x88B6, b"\x05", 0)
    for frame in (junk, cut_short, unknown):
        env.fabric.send(0, 0, 0, frame)
    env.pause(300)
    env.expect_counts(strays=3, drop_rx=0, drop_tx=0)
    # A timer may have begun a period of one of those values. It starts again when a segment settles.
    env.own.store(env.peer.register(1), b"x").wait()
    env.pause(200)
    env.halted = True
    env.fabric.send(1, 0, 1, junk)
    stored = env.own.store(env.peer.register(1), b"x")
    env.pause(300)
    env.expect_counts(strays=3, drop_rx=1, drop_tx=1)
    env.halted = False
    stored.wait()
    env.cover("U20.counted")
