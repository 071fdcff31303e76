"""A parent for agents in a plain cocotb test, where no `uvm_test` runs their phases."""

from typing import Any, Self

from pyuvm import ConfigDB, uvm_common_phases, uvm_factory, uvm_root, uvm_run_phase

from .context import Context
from .part import Part

_STARTED = uvm_common_phases.index(uvm_run_phase) + 1


class Standalone(Part):
    """`async with` builds and starts its children, and runs their check phases when the block ends.

    Making one clears the components, ConfigDB and factory overrides of the test before.
    """

    def __init__(self, context: Context) -> None:
        uvm_root.clear_singletons()
        uvm_factory().clear_overrides()
        ConfigDB().set(None, "top", "context", context)
        super().__init__("top", None)

    async def __aenter__(self) -> Self:
        self._run_phases(uvm_common_phases[:_STARTED])
        return self

    async def __aexit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            self._run_phases(uvm_common_phases[_STARTED:])

    def _run_phases(self, phases: list[Any]) -> None:
        for phase in phases:
            uvm_root().running_phase = phase
            phase.traverse(self)
