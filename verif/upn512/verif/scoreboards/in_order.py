"""One direction of a link."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from upn512.verif.kit.checks import Failure, describe_frame
from upn512.verif.kit.part import Scoreboard


class Carried(NamedTuple):
    """What a link must preserve of a frame."""

    data: bytes
    vc: int = 0
    poisoned: bool = False


class InOrder(Scoreboard):
    """Frames come once each and in order. While `lossy` some may be missing, which `lost` counts."""

    def __init__(self, name: str, parent: Any, receiver: str = "") -> None:
        super().__init__(name, parent)
        self._receiver = receiver or self.setting("receiver", name)

    def restart(self) -> None:
        self.lossy = False
        self.lost = self.delivered = 0
        self._due: deque[Carried] = deque()

    def expect(self, frame: Carried) -> None:
        self._due.append(frame)

    def check(self, frame: Carried) -> None:
        if not self._due:
            raise Failure(
                "an unexpected frame",
                f"at {self._receiver}, expected none, actual {describe_frame(frame.data)}",
            )
        while self.lossy and frame in self._due and self._due[0] != frame:
            self._due.popleft()
            self.lost += 1
        self.compare(f"frame at {self._receiver}", self._due.popleft(), frame)
        self.delivered += 1

    def give_up(self) -> None:
        """Count every frame that has not come as lost, and allow no more losses."""
        self.lost += len(self._due)
        self._due.clear()
        self.lossy = False

    def waits(self) -> Iterable[str]:
        if self._due:
            first = describe_frame(self._due[0].data)
            yield f"{self._receiver} waits for {len(self._due)} frames, the first of {first}"
