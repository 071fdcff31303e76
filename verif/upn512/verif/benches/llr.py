"""The four LLR and credit blocks beside their golden models, compared in every cycle."""

from typing import ClassVar

from upn512.export.verilog.names import identifier
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin
from upn512.verif.link.lockstep import LOCKSTEPS, Lockstep

CYCLES = 10_000


class LockstepEnv(Environment):
    """Drives a block with its lockstep's constrained-random inputs."""

    lockstep_type: ClassVar[type[Lockstep]]
    block: ClassVar[str]

    def build_phase(self) -> None:
        self._pins: dict[str, Pin] = {}

    def _pin(self, name: str) -> Pin:
        if name not in self._pins:
            self._pins[name] = Pin(self.dut, identifier(name))
        return self._pins[name]

    def restart(self) -> None:
        self.lockstep = self.lockstep_type(self.random.getrandbits(32))
        self.drive()

    def drive(self) -> None:
        inputs, self._expected = self.lockstep.step()
        for name, value in inputs.items():
            self._pin(name).drive(value)

    def sample(self) -> None:
        self.compare("output", self._expected, {name: self._pin(name).read() for name in self._expected})


async def lockstep(env: LockstepEnv) -> None:
    """Under random legal inputs, and across a reset, every output equals the model's in every cycle."""
    for cycles in (CYCLES, CYCLES // 10):
        await env.cycles(cycles)
        env.cover(*(f"lockstep.{env.block}.{name}" for name in env.lockstep.seen))
        await env.reset()


def _bench(name: str, lockstep_type: type[Lockstep]) -> Bench:
    environment = type(
        f"{lockstep_type.__name__}Env", (LockstepEnv,), {"lockstep_type": lockstep_type, "block": name}
    )
    bench = Bench(name, lambda config: lockstep_type.block(), environment, ("small",))
    bench.test()(lockstep)
    return bench


LLR_SENDER, LLR_RECEIVER, CREDIT_SENDER, CREDIT_RECEIVER = (
    _bench(name.replace("-", "_"), lockstep_type) for name, lockstep_type in LOCKSTEPS.items()
)
