"""Flipped bits in every control RAM of a port: rules M1 to M6."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from cocotb.triggers import FallingEdge

from upn512.export.verilog import convert
from upn512.model.portsets import ports_in
from upn512.protocol import SwitchConfig
from upn512.protocol.registers import IRQ_CAUSES
from upn512.protocol.shim import TO_GROUP, Kind
from upn512.rtl.common.data_ram import WORD_BITS
from upn512.rtl.port import Port
from upn512.verif.agents.ports import End, Transmit
from upn512.verif.kit.pins import find_handle
from upn512.verif.scoreboards.switch import Expected
from upn512.verif.sequences.collectives import SlotRun, reactor

from .environment import BENCH, SwitchEnv
from .forwarding import mixed_traffic

VICTIM = 1
_SHAPES = ("ecc", "tiled", "mixed_ecc")
_MOST_ROUNDS = 12
_FAILED_CAUSE = 1 << list(IRQ_CAUSES).index("ecc_failed")


@cache
def control_rams(config: SwitchConfig) -> list[str]:
    """The path of each control RAM's wrapper within a port."""
    design = convert(Port(config), "port")

    def below(module: str) -> Iterator[str]:
        if module.startswith("upn_control_ram"):
            yield from (ram.name for ram in design.modules[module].rams)
        for instance, inner in design.modules[module].instances:
            yield from (f"{instance}.{path}" for path in below(inner))

    return list(below(design.top))


async def _keep_flipping(env: SwitchEnv, rams: Sequence[str], bits: int, pause: int, first: int = 0) -> None:
    """Every few cycles, flip the same `bits` bits in every word. A second flip undoes the first."""
    arrays = [list(find_handle(env.dut, f"port{VICTIM}.{path}.words")) for path in rams]
    masks = [
        sum(1 << bit for bit in env.random.sample(range(min(len(words[0]), WORD_BITS)), bits))
        for words in arrays
    ]
    await env.cycles(first)
    while True:
        await FallingEdge(env.context.pins["clk"].handle)
        for words, mask in zip(arrays, masks, strict=True):
            for word in words:
                if (text := str(word.value)).isdigit():
                    word.value = int(text, 2) ^ mask
        await env.cycles(env.random.randint(1, pause))


class _Workload:
    """Traffic that makes the victim read every RAM. It stops when that port's link goes down."""

    def __init__(self, env: SwitchEnv, group: int) -> None:
        self.env, self.group = env, group
        self.others = [port for port in env.ports if port != VICTIM]
        self.frames: list[Transmit] = []

    @property
    def stopped(self) -> bool:
        return self.env.links.ends[VICTIM].partner.fault is not None

    async def round(self) -> None:
        env, frames = self.env, self.env.frames
        binding = await env.bind_slot(env.ports, 0, self.group, env.ports)
        runs = [SlotRun(frames, owner, env.ports, 2, pull=owner == 0, **binding) for owner in env.ports]
        react = reactor(runs, env.links.enqueue)

        def on_delivery(port: int, expected: Expected) -> None:
            if expected.reply:
                react(port, expected.frame)

        # Queues form at the victim's input, in both buffers, and inputs meet at its output.
        unbound = frames.signature(length=0, priority=0, **binding | {"epoch": binding["epoch"] ^ 1})
        strays = [Transmit(p, frames.computation(Kind.PUSH, p, VICTIM, **unbound)) for p in [*env.ports] * 4]
        burst = [frames.multicast(VICTIM, self.group) for _ in range(4)]
        burst += [frames.plain(VICTIM, 0, env.random.choice([60, None])) for _ in range(6)]
        traffic = [Transmit(VICTIM, frame) for frame in burst] + mixed_traffic(env, self.group, 8)
        traffic += [
            Transmit(p, frames.plain(p, to), vc) for vc in (0, 1) for to in (0, 1) for p in self.others
        ]
        self.frames += traffic
        env.scoreboard.on_delivery = on_delivery
        await self._play([*strays, *(item for run in runs for item in run.start()), *traffic])
        env.scoreboard.on_delivery = None

        # A repeat is told who is missing, and later gets the kept result.
        if not self.stopped:
            lone = await env.bind_slot([VICTIM], env.config.slots - 1, self.group, self.others[:2])
            one, other = SlotRun(frames, VICTIM, self.others[:2], 1, pull=False, **lone).start()
            for items in ([one, one], [other], [one]):
                await self._play(items)

    async def _play(self, items: Sequence[Transmit]) -> None:
        if not self.stopped:
            await self.env.links.play(items)
            await self.env.until(lambda: self.env.drained() or self.stopped, "the traffic to end", 20_000)


async def _begin(env: SwitchEnv) -> _Workload:
    await env.bring_up()
    env.scoreboard.timed = False
    return _Workload(env, await env.make_group(env.ports))


async def _check_quiet(env: SwitchEnv, ports: Sequence[int]) -> None:
    for port in ports:
        for name in ("ecc_corrected", "ecc_failed", "halted"):
            await env.bus.check(name, port)


@BENCH.test(variants=_SHAPES, ecc=True, least_ports=3)
async def no_false_alarms(env: SwitchEnv) -> None:
    """Words that were never written raise no alarm: of unbound slots, unknown groups and empty queues."""
    frames = env.frames
    await env.send([Transmit(0, b"\3runt"), *(Transmit(0, frames.multicast(0, group)) for group in range(4))])
    work = await _begin(env)
    for slot in range(env.config.slots):
        fields = frames.signature(slot=slot, group=work.group, epoch=0, generation=0, destination=TO_GROUP)
        await env.send(Transmit(0, frames.computation(Kind.PUSH, 0, owner, **fields)) for owner in env.ports)
    for port in env.ports:
        await env.bus.check("slots_busy", port)
    await work.round()
    await _check_quiet(env, env.ports)
    env.cover("M2.quiet")


@BENCH.test(variants=_SHAPES, ecc=True, least_ports=3)
async def control_single_errors(env: SwitchEnv) -> None:
    """With a bit flipped in the words of every control RAM, all frames, sums and counters are right."""
    work = await _begin(env)
    flipping = env.beside(_keep_flipping(env, control_rams(env.config), 1, 40))
    await work.round()
    flipping.cancel()
    await env.bus.write("ecc_inject_control", 1, 0)
    await work.round()
    for port in (0, VICTIM):
        env.within("`ecc_corrected`", 1, float("inf"), await env.bus.read("ecc_corrected", port), port)
        await env.bus.check("ecc_failed", port)
    await _check_quiet(env, env.ports[2:])
    await env.audit()
    env.cover("M1.corrected", "M3.one_bit")


@BENCH.test(suite="nightly", variants=_SHAPES, cycles=2_000_000, ecc=True, least_ports=3)
async def control_double_errors(env: SwitchEnv) -> None:
    """Two flipped bits in any control RAM halt that port. Nothing wrong leaves, and the rest go on."""
    rams = control_rams(env.config)
    env.context.figures["rams"] = len(rams)
    for ram in rams:
        work = await _begin(env)
        flipping = env.beside(_keep_flipping(env, [ram], 2, 8, env.random.randrange(80, 400)))
        try:
            await _halt(env, work, flipping, counts=not ram.startswith("registers."))
        except Exception as error:
            error.add_note(f"with flips in {ram}")
            raise
    env.cover("M4.every_ram")


@BENCH.test(variants=_SHAPES, ecc=True, least_ports=3)
async def provoked_halt(env: SwitchEnv) -> None:
    """`ecc_inject_control` halts a port in the middle of its traffic, and a reset brings it back."""

    async def provoke() -> None:
        moves = env.random.randrange(5, 60)
        await env.until(lambda: env.scoreboard.moves > moves, "traffic")
        await env.bus.write("ecc_inject_control", 2, VICTIM)

    work = await _begin(env)
    await _halt(env, work, env.beside(provoke()))
    await (await _begin(env)).round()
    await _check_quiet(env, env.ports)
    env.cover("M3.two_bits", "M4.reset")


async def _halt(env: SwitchEnv, work: _Workload, damaging: Any, *, counts: bool = True) -> None:
    """Run the workload until the task `damaging` has halted the victim, check all ports, and reset.

    Without `counts` the victim's counters may be wrong.
    """
    scoreboard, links, others = env.scoreboard, env.links, work.others
    scoreboard.lossy = scoreboard.may_poison = scoreboard.may_freeze = links.allow_damage = True
    await env.bus.write("irq_enable", _FAILED_CAUSE, VICTIM)
    for _ in range(_MOST_ROUNDS):
        if not work.stopped:
            await work.round()
    env.compare("remote fault from the halted port", True, work.stopped, VICTIM)
    damaging.cancel()
    links.ends[VICTIM] = End(links, links.wires[VICTIM])  # the old partner still holds frames
    await env.settle_with_losses()
    reports = {name: await env.bus.read(name, VICTIM) for name in ("halted", "ready")} | {"irq": env.irq}
    env.compare("reports", {"halted": 1, "ready": 0, "irq": True}, reports, VICTIM)
    if counts:
        env.compare("`ecc_failed`", 1, await env.bus.read("ecc_failed", VICTIM), VICTIM)
    env.cover("M4.halted", *["M5.poisoned"] * any(scoreboard.poisoned.values()))
    arrived = {port: {expected.frame for expected in scoreboard.delivered[port]} for port in others}
    for item in (item for item in work.frames if item.port != VICTIM):
        for port in set(ports_in(env.model.classify(item.port, item.data).outputs)) - {VICTIM}:
            env.compare("a frame between other ports has arrived", True, item.data in arrived[port], port)

    # The halted port takes and counts whatever is sent to it, and a group without it reduces.
    counters = ("llr_tx_discard", "reduce_drop_epoch")
    before = [await env.bus.read(name, VICTIM) for name in counters]
    binding = await env.bind_slot(others, 0, work.group, others)
    doomed = [Transmit(port, env.frames.plain(port, VICTIM), port % 2) for port in others * 3]
    doomed += SlotRun(env.frames, VICTIM, others, 1, pull=False, **binding).start()
    await links.play(doomed)
    await env.settle_with_losses()
    after = [await env.bus.read(name, VICTIM) for name in counters]
    env.compare("frames counted", [before[0] + 3 * len(others), before[1] + len(others)], after, VICTIM)
    scoreboard.lossy = scoreboard.may_poison = scoreboard.may_freeze = links.allow_damage = False
    await env.run_slots([SlotRun(env.frames, owner, others, 1, pull=False, **binding) for owner in others])
    for port in others:
        for name in ("buffer_cells", "ecc_failed", "halted"):
            await env.bus.check(name, port)
    env.cover("M6.drained")
    await env.reset()
