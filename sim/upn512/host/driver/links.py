"""An RTL xPU's links, as its registers last showed them."""

from collections.abc import Mapping

from upn512.protocol.link import pack_settings, reset_settings, unpack_status
from upn512.protocol.xpu.registers import LINK_COUNTERS

from .registers import Registers


class DriverLinks:
    """A `LinkControl`. Reading a register takes time, so it answers from the latest `look`."""

    def __init__(self, registers: Registers) -> None:
        self._registers = registers
        planes = range(registers.config.planes)
        self._settings = [reset_settings(registers.config.switch) for _ in planes]
        self._names = [f"link{plane}_{name}" for plane in planes for name in ("status", *LINK_COUNTERS)]
        self._seen = dict.fromkeys(self._names, 0)
        self.looking = 0
        self._changes = 0
        """Counts the changes of settings. A look from before one no longer holds."""

    def look(self) -> None:
        """Read the links' registers again, and clear their interrupt."""

        changes = self._changes

        def seen(values: dict[str, int]) -> None:
            if changes == self._changes:
                self._seen = values
            self.looking -= 1

        self.looking += 1
        self._registers.write("link_changed", (1 << len(self._settings)) - 1)
        self._registers.read(self._names, seen)

    def discard(self, plane: int) -> None:
        """Nothing is left to do: the hardware drops the frames for a plane that reaches nobody."""

    def configure(self, plane: int, settings: Mapping[str, int]) -> None:
        self._settings[plane].update(settings)
        self._registers.set(f"link{plane}_settings", pack_settings(self._settings[plane]))
        self._seen[f"link{plane}_status"] = 0
        self._changes += 1
        self.look()

    def status(self, plane: int) -> dict[str, int]:
        return unpack_status(self._seen[f"link{plane}_status"])

    def counters(self, plane: int) -> dict[str, int]:
        return {name: self._seen[f"link{plane}_{name}"] for name in LINK_COUNTERS}
