"""The whole switch between Python link partners, set up through its registers."""

from collections.abc import Iterable, Sequence
from typing import Any

from upn512.model import SwitchModel
from upn512.model.portsets import set_of
from upn512.protocol.config import VCS
from upn512.protocol.events import SWITCH_EVENTS
from upn512.protocol.link import fabric_settings
from upn512.protocol.registers import port_registers
from upn512.rtl.switch import Switch
from upn512.verif.agents.ports import PortsAgent, Transmit
from upn512.verif.agents.registers import RegisterBus
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin
from upn512.verif.scoreboards.switch import FORWARD_CYCLES, REPLY_CYCLES, Expected, SwitchScoreboard
from upn512.verif.sequences.collectives import SlotRun, reactor
from upn512.verif.sequences.frames import Frames
from upn512.verif.sequences.slots import GENERATIONS

_TIMER_DELAY = 16
"""The link delay that the timers suit after reset. The bench's own is shorter."""
_UNPREDICTED = ("drop_overflow", "cut_through_frames", "ecc_corrected", "ecc_failed")
SWITCH_COUNTERS = tuple(name for name in SWITCH_EVENTS if name not in _UNPREDICTED)
_MAC_COUNTERS = ("rx_runt", "rx_giant", "rx_bad_fcs", "rx_poisoned")


class SwitchEnv(Environment):
    """Every test starts just after reset, with plain Ethernet on every port."""

    reset_tree = True

    def build_phase(self) -> None:
        self.ports = range(self.config.ports)
        self.model = SwitchModel(self.config)
        self.frames = Frames(self.config, self.random)
        self.bus = RegisterBus.create("bus", self, model=self.model)
        self.links = PortsAgent.create("links", self, pins=[f"p{port}_" for port in self.ports])
        self.scoreboard = SwitchScoreboard.create("scoreboard", self, model=self.model)
        self._irq = Pin(self.dut, "irq")

    def connect_phase(self) -> None:
        self.links.entered.connect(self.scoreboard.entered)
        self.links.left.connect(self.scoreboard.left)

    def restart(self) -> None:
        self.predicted = _MAC_COUNTERS + SWITCH_COUNTERS
        """The counters that the model knows in this test."""
        self.irq = False

    def sample(self) -> None:
        self.irq = bool(self._irq.read())

    async def bring_up(self, ports: Iterable[int] | None = None, **overrides: int) -> None:
        """Turn on LLR and credits at both ends of these links, by default all."""
        chosen = list(self.ports if ports is None else ports)
        settings = fabric_settings(self.config, _TIMER_DELAY) | overrides
        partners = [self.links.ends[port].partner for port in chosen]
        current = self.model.ports[chosen[0]].settings
        changed = {name: value for name, value in settings.items() if current[name] != value}
        # A first number is read while its mode is off, so those go first.
        await self.bus.write_each(
            chosen, **dict(sorted(changed.items(), key=lambda item: "init_" not in item[0]))
        )
        for partner in partners:
            partner.settings.update(settings)
            partner.reset()
        await self.until(lambda: all(partner.ready for partner in partners), "the partners' links to come up")
        for port in chosen:
            await self.poll("ready", port, 1)

    async def poll(self, name: str, port: int, value: int, reads: int = 60) -> None:
        """Read a register until it holds `value`."""
        for _ in range(reads):
            if (actual := await self.bus.read(name, port)) == value:
                break
        self.compare(f"`{name}`", value, actual, port)

    def add_noise(self, rate: float) -> None:
        """Corrupt or lose this share of the frames and control words on every link, both ways."""
        self.predicted, self.scoreboard.timed = SWITCH_COUNTERS, False
        for end in self.links.ends:
            end.tamper = end.partner.tamper_rx = self.links.lossy(rate)

    async def make_group(self, members: Sequence[int], group: int | None = None) -> int:
        """Enter a group in its members' tables, and let them send computational frames."""
        group = self.random.getrandbits(16) if group is None else group
        await self.bus.stage(members=set_of(members))
        await self.bus.write_each(members, compute_enable=1, group_bind=group)
        return group

    async def bind_slot(
        self, owners: Iterable[int], slot: int, group: int, members: Sequence[int]
    ) -> dict[str, Any]:
        """Bind one slot on each owner to a new epoch, just short of a wrap.

        Returns the fields that name it.
        """
        binding = {
            "slot": slot,
            "group": group,
            "epoch": self.random.getrandbits(16),
            "generation": GENERATIONS - 2,
        }
        await self.bus.stage(
            members=set_of(members), bind_epoch=binding["epoch"], bind_generation=binding["generation"]
        )
        await self.bus.write_each(
            owners, slot_bind=port_registers(self.config)["slot_bind"].pack(group=group, slot=slot)
        )
        return binding

    async def send(self, items: Iterable[Transmit]) -> None:
        """Send frames, and wait for all that they cause."""
        await self.links.play(items)
        await self.settle()

    async def settle(self) -> None:
        """Wait until every expected frame has come, and for as long as an unexpected one could take."""
        scoreboard, timer = self.scoreboard, fabric_settings(self.config, _TIMER_DELAY)["replay_timer_max"]
        while not self.drained():
            await self._progress(
                max(0, scoreboard.quiet_at - self.cycle) + timer * (2 if scoreboard.timed else 20)
            )
        await self.cycles(max(0, scoreboard.quiet_at + FORWARD_CYCLES - self.cycle))

    async def _progress(self, limit: int) -> None:
        moves = self.scoreboard.moves
        await self.until(lambda: self.scoreboard.moves > moves or self.drained(), "any frame to move", limit)

    async def settle_with_losses(self) -> None:
        """Wait until the switch is empty, and count what has not come as lost."""
        await self.until(lambda: not any(self.links.waits()), "the partners to send everything", 100_000)
        moves = -1
        while moves < self.scoreboard.moves:
            moves = self.scoreboard.moves
            await self.cycles(REPLY_CYCLES + 3 * self.config.max_frame_beats)
        self.scoreboard.give_up()

    async def run_slots(self, runs: Sequence[SlotRun]) -> None:
        """Play the hosts of these slots until all their generations are finished."""
        react = reactor(runs, self.links.enqueue)

        def on_delivery(port: int, expected: Expected) -> None:
            if expected.reply:
                react(port, expected.frame)

        self.scoreboard.on_delivery = on_delivery
        await self.send(item for run in runs for item in run.start())
        self.scoreboard.on_delivery = None
        self.compare("slots that finished", len(runs), sum(run.done for run in runs))

    async def audit(self) -> None:
        """Compare also the counters that should be 0, and see that every credit is back."""
        for port, end in enumerate(self.links.ends):
            for name in self.predicted:
                await self.bus.check(name, port)
            if end.partner.settings["credit_enable"]:
                for vc in range(VCS):
                    await self.poll(f"tx_credits_vc{vc}", port, self.config.credits)
                    await self.poll(f"rx_held_vc{vc}", port, 0)
                    self.compare("credits lent", self.config.credits, await self._credits(port, vc), port)

    async def _credits(self, port: int, vc: int) -> int:
        credit_sender = self.links.ends[port].partner.credit_sender
        await self.until(
            lambda: credit_sender.available(vc) >= self.config.credits,
            f"port {port} to return VC {vc}'s credits",
        )
        return credit_sender.available(vc)

    async def finish(self) -> None:
        await self.settle()
        for port in self.ports:
            await self.bus.check("buffer_cells", port)
            for name in self.predicted:
                if self.model.counter(port, name):
                    await self.bus.check(name, port)


BENCH = Bench("switch", Switch, SwitchEnv, ("small",), suite="switch")
