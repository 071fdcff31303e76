"""The management network: messages between the manager and the xPUs, each after a fixed delay."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import partial

from upn512.host.interface.messages import ToManager, ToXpu
from upn512.host.runtime.loop import Loop


class ManagementNetwork:
    """It loses nothing and keeps the order. Messages to and from a `stopped` xPU wait for its return."""

    def __init__(
        self,
        loop: Loop,
        delay: int,
        stopped: Container[int],
        at_manager: Callable[[int, ToManager], object],
        at_xpu: Callable[[int, ToXpu], object],
    ) -> None:
        self._loop = loop
        self._delay = delay
        self._stopped = stopped
        self._at_manager = at_manager
        self._at_xpu = at_xpu
        self._held: defaultdict[int, list[Callable[[], object]]] = defaultdict(list)

    def to_manager(self, xpu: int, message: ToManager) -> None:
        """Send a message from an xPU."""
        self._loop.call_later(
            self._delay, partial(self._arrive, xpu, partial(self._at_manager, xpu, message))
        )

    def to_xpus(self, xpus: Iterable[int], message: ToXpu) -> None:
        """Send a message from the manager to each of some xPUs."""

        def arrive(receivers: tuple[int, ...]) -> None:
            for xpu in receivers:
                self._arrive(xpu, partial(self._at_xpu, xpu, message))

        self._loop.call_later(self._delay, partial(arrive, tuple(xpus)))

    def release(self) -> None:
        """Deliver what has waited for the xPUs that run again."""
        for xpu in [xpu for xpu in self._held if xpu not in self._stopped]:
            for deliver in self._held.pop(xpu):
                deliver()

    def _arrive(self, xpu: int, deliver: Callable[[], object]) -> None:
        if xpu in self._stopped or xpu in self._held:
            self._held[xpu].append(deliver)
        else:
            deliver()
