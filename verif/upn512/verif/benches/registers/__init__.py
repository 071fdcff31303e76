"""Tests of the register map and its AXI4-Lite slave."""

import itertools
from collections.abc import Iterator

from cocotbext.axi import AxiResp

from upn512.model.portsets import ports_in
from upn512.protocol.registers import (
    FIRST_PORT_PAGE,
    IRQ_CAUSES,
    IRQ_EVENTS,
    PAGE_BYTES,
    Access,
    Register,
    address_bits,
    global_registers,
    port_counters,
    port_registers,
)
from upn512.rtl.control.counters import low_bits

from .environment import BENCH, RegistersEnv

__all__ = ["BENCH"]


def _registers(env: RegistersEnv, port: int, *accesses: Access) -> Iterator[tuple[Register, int | None]]:
    """The global registers and those of one port that have one of these types of access."""
    yield from (
        (register, None) for register in global_registers(env.config).values() if register.access in accesses
    )
    yield from (
        (register, port) for register in port_registers(env.config).values() if register.access in accesses
    )


@BENCH.test()
async def reset_values(env: RegistersEnv) -> None:
    """Every readable register starts at its reset value, also after a reset that follows writes and
    events.
    """
    port = env.random.randrange(env.config.ports)
    env.stubs[port].busy_events = (1 << len(port_counters(env.config))) - 1
    for register, page in _registers(env, port, Access.SETTING):
        await env.bus.write(register.name, ~register.reset % (1 << register.bits), page)
    await env.reset()
    for register, page in _registers(env, port, *(access for access in Access if access.readable)):
        await env.bus.check(register.name, page)
    env.cover("registers.reset_values")


@BENCH.test(variants=("small", "ecc", "many"))
async def settings(env: RegistersEnv) -> None:
    """Each bit of each setting is stored, read back and passed to its own port and no other."""
    ends = (0, env.config.ports - 1)
    everything = list(dict.fromkeys(each for port in ends for each in _registers(env, port, Access.SETTING)))
    values = [env.random.getrandbits(32 * register.words) for register, _ in everything]
    for flip in (0, -1):
        for (register, page), value in zip(everything, values, strict=True):
            await env.bus.write(register.name, value ^ flip, page)
            await env.bus.check(register.name, page)
        for register, page in everything:
            await env.bus.check(register.name, page)
        await env.finish()
    env.cover("registers.settings", *["registers.several_words"] * (env.config.ports > 32))


@BENCH.test()
async def selected_page(env: RegistersEnv) -> None:
    """A write to the selected page reaches exactly the ports in `select`."""
    names = [register.name for register, page in _registers(env, 0, Access.SETTING) if page == 0]
    for chosen in (0, -1, *(env.random.getrandbits(env.config.ports) for _ in range(6))):
        await env.bus.write("select", chosen)
        await env.bus.write("members", env.random.getrandbits(env.config.ports))
        for name in (*env.random.sample(names, 2), "reach_load"):
            await env.bus.write(name, env.random.getrandbits(32))
        await env.bus.check("reach", env.random.randrange(env.config.ports))
        await env.finish()
    env.cover("registers.selected_page")


@BENCH.test()
async def status(env: RegistersEnv) -> None:
    """Each status register shows its own input of its own port."""
    inputs = [
        register
        for register, page in _registers(env, 0, Access.STATUS)
        if page == 0 and register.name != "reach"
    ]
    shown = [{register.name: env.random.getrandbits(register.bits) for register in inputs} for _ in env.stubs]
    for port in (0, 0, env.config.ports - 1, env.config.ports - 1):
        for stub, values in zip(env.stubs, shown, strict=True):
            stub.show(values)
        for register in inputs:
            env.compare(
                f"`{register.name}`",
                shown[port][register.name],
                await env.bus.read(register.name, port),
                port,
            )
            shown[port][register.name] ^= (1 << register.bits) - 1
    env.cover("registers.status")


@BENCH.test()
async def commands(env: RegistersEnv) -> None:
    """A command reaches each selected port once with its operands, and a bind's write returns only when
    it is done.
    """
    random, table = env.random, port_registers(env.config)
    for name in ("group_bind", "group_unbind", "slot_bind", "slot_unbind") * 3:
        chosen, word = random.getrandbits(env.config.ports) | 1, random.getrandbits(32)
        binding = {"epoch": random.getrandbits(16), "generation": random.getrandbits(32)}
        await env.bus.stage(select=chosen, **{f"bind_{key}": value for key, value in binding.items()})
        await env.bus.write(name, word)
        fields = {
            field.name: word >> field.low & (1 << field.bits) - 1 for field in table["slot_bind"].fields
        }
        command = ("slot", fields | binding | {"bind": int(name == "slot_bind")})
        expected = command if name.startswith("slot") else (name, {"group": fields["group"]})
        for stub in env.stubs:
            wanted = [expected] * (stub.port in ports_in(chosen))
            env.compare(
                "commands, and cycles of a bind left", (wanted, 0), (stub.commands, stub.binding), stub.port
            )
            stub.commands.clear()
        env.cover(f"registers.{name}", *["S14.write_waits"] * name.startswith("slot"))


@BENCH.test()
async def counters(env: RegistersEnv) -> None:
    """Counters that fire in every cycle lose nothing, however often the bus reads them meanwhile."""
    stub, names = env.random.choice(env.stubs), port_counters(env.config)
    stub.busy_events, stub.random_events = env.random.getrandbits(len(names)), (1 << len(names)) - 1
    for name in env.random.choices(names, k=50):
        before = env.model.counter(stub.port, name)
        value = await env.bus.read(name, stub.port)
        env.within(
            f"`{name}` while it counts", before - 4, env.model.counter(stub.port, name), value, stub.port
        )
    stub.busy_events = stub.random_events = 0
    for name in names:
        await env.bus.check(name, stub.port)
    await env.bus.check(names[0], (stub.port + 1) % env.config.ports)
    env.cover("registers.counters")


@BENCH.test()
async def short_bursts(env: RegistersEnv) -> None:
    """Every counter is exact after a burst of random events, wherever the sweep has got to."""
    stub = env.random.choice(env.stubs)
    for cycles in range(3, 200, 19):
        stub.random_events = (1 << len(port_counters(env.config))) - 1
        await env.cycles(cycles)
        stub.random_events = 0
        for name in env.random.sample(port_counters(env.config), len(port_counters(env.config))):
            await env.bus.check(name, stub.port)


@BENCH.test()
async def high_counts(env: RegistersEnv) -> None:
    """Counters hold all 32 bits, carry through each of them and wrap. Their high bits are preloaded."""
    names, low = port_counters(env.config), low_bits(len(port_counters(env.config)))
    for stub in (env.stubs[0], env.stubs[-1]):
        totals = getattr(env.dut, f"port{stub.port}").counters.totals.words
        for name in names:
            await env.bus.check(name, stub.port)
        starts = [(2 << bit) - 1 if bit < 32 else env.random.getrandbits(32) for bit in range(len(names))]
        starts = [start >> low << low for start in env.random.sample(starts, len(starts))]
        # For longer than a visit of the sweep, which would write back what it had read.
        for _ in range(4):
            for index, start in enumerate(starts):
                totals[index].value = start
            await env.cycles(1)
        for name, start in zip(names, starts, strict=True):
            env.model.ports[stub.port].counters[name] = start
            await env.bus.check(name, stub.port)
        stub.busy_events = (1 << len(names)) - 1
        await env.cycles((1 << low) + env.random.randrange(1 << low))
        stub.busy_events = 0
        for name in names:
            await env.bus.check(name, stub.port)
    env.cover("registers.counters_wrap")


@BENCH.test()
async def interrupts(env: RegistersEnv) -> None:
    """Each event raises its cause alone; `irq` follows the enabled causes; a 1 clears, unless the event
    goes on.
    """
    position = {name: bit for bit, name in enumerate(port_counters(env.config))}
    for bit, cause in enumerate(IRQ_CAUSES):
        for event in IRQ_EVENTS[cause]:
            stub = env.random.choice(env.stubs)
            stub.busy_events = 1 << position[event]
            await env.bus.write("irq_enable", ~(1 << bit), stub.port)
            await env.bus.write("irq_cause", -1, stub.port)
            stub.busy_events = 0
            env.model.count(stub.port, event, 0)
            await env.finish()
            await env.bus.write("irq_enable", 1 << bit, stub.port)
            await env.bus.write("irq_cause", ~(1 << bit), stub.port)
            env.compare(
                "causes and irq",
                (1 << bit, 1),
                (await env.bus.check("irq_cause", stub.port), env.irq.read()),
                stub.port,
            )
            await env.bus.check("irq_ports")
            await env.bus.write("irq_cause", 1 << bit, stub.port)
            await env.finish()
        env.cover(f"registers.irq.{cause}")
    stub.busy_events = sum(
        1 << bit
        for name, bit in position.items()
        if not any(name in events for events in IRQ_EVENTS.values())
    )
    await env.bus.check("irq_cause", stub.port)


@BENCH.test()
async def any_base(env: RegistersEnv) -> None:
    """Each address bit above the map's is ignored, and the map's own top bit is not."""
    bits, (scratch,) = address_bits(env.config), env.bus.addresses("scratch")
    for bit in range(bits, 32):
        env.compare("write at a base", True, await env.bus.write_word(1 << bit | scratch, bit))
        await env.bus.check_word(env.random.getrandbits(32 - bits) << bits | scratch)
        env.cover("R6.base")
    await env.bus.write_word(1 << bits - 1 | scratch, 0)
    await env.bus.check("scratch")
    env.cover("R6.top_bit")


@BENCH.test()
async def refused_accesses(env: RegistersEnv) -> None:
    """No register, the wrong direction, a misaligned address or a low strobe gives SLVERR and changes
    nothing.
    """
    random, pages = env.random, FIRST_PORT_PAGE + env.config.ports
    offsets = [register.offset for register, _ in _registers(env, 0, *Access)]
    await env.bus.write("select", 1)
    for _ in range(120):
        page = random.choice(
            [0, 1, FIRST_PORT_PAGE, pages - 1, pages, random.randrange(pages) | 1 << random.randrange(20)]
        )
        offset = random.choice(offsets) ^ random.choice([0, 0, 4 << random.randrange(10)])
        address = page * PAGE_BYTES + offset
        if random.random() < 0.5:
            taken = await env.bus.write_word(address, random.getrandbits(32))
            env.cover(f"registers.write.{'okay' if taken else 'slverr'}")
        elif offset not in [
            port_registers(env.config)[name].offset for name in ("slots_bound", "slots_busy")
        ]:
            env.cover(f"registers.read.{'okay' if await env.bus.check_word(address) else 'slverr'}")
    (scratch,) = env.bus.addresses("scratch")
    for address, data in (
        (scratch, b"\xff" * 3),
        (scratch + 1, b"\xff" * 3),
        (scratch + 2, 2),
        (scratch + 1, 1),
    ):
        env.compare(
            "response to part of a word", AxiResp.SLVERR.name, (await env.bus.access(address, data)).resp.name
        )
    await env.bus.check("scratch")
    env.cover("registers.part_of_a_word")


@BENCH.test()
async def slow_master(env: RegistersEnv) -> None:
    """Reads and writes at once, with pauses on every channel, all get their own answers, and neither
    starves.
    """
    await env.bus.check("identity")
    write, read, random = env.bus.master.write_if, env.bus.master.read_if, env.random

    async def reads() -> None:
        for name in ("identity", "ports", "width") * 5:
            await env.bus.check(name)

    for pause in (0.0, 0.6):
        for channel in (write.aw_channel, write.w_channel, write.b_channel, read.ar_channel, read.r_channel):
            channel.set_pause_generator(
                itertools.cycle([random.random() < pause for _ in range(31)] + [False])
            )
        readers = [env.beside(reads()) for _ in range(2)]
        for index in range(15):
            await env.bus.write("scratch", random.getrandbits(32))
            env.compare(
                "the readers' being done", False, index < 5 and all(reader.done() for reader in readers)
            )
        for reader in readers:
            await reader
        await env.bus.check("scratch")
    env.cover("registers.back_pressure")
