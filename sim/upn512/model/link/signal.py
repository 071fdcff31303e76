"""Link faults and signal loss, as a receiver detects them."""

from upn512.protocol import SwitchConfig
from upn512.protocol.link import (
    FAULT_SEQUENCES,
    LOCAL_FAULT,
    REMOTE_FAULT,
    SIGNAL_CYCLES,
    Char,
    Fault,
    fault_beats,
    garbling_chars,
)

_FAULTS = {LOCAL_FAULT: Fault.LOCAL, REMOTE_FAULT: Fault.REMOTE}


class SignalMonitor:
    """Rules L6 and L31. Call `step` with each received beat."""

    def __init__(self, config: SwitchConfig) -> None:
        self.fault: Fault | None = None
        self._clearing_beats = fault_beats(config)
        self._garbling = garbling_chars(config)
        self._recent: list[Fault] = []
        self._quiet_beats = self._streak = 0
        self._garbled = False

    @property
    def lost(self) -> bool:
        """Whether the signal is lost."""
        return self._garbled or self.fault is not None

    def step(self, chars: bytes, control: int) -> None:
        bad = bool(control & 1) and chars[0] in self._garbling
        self._streak = self._streak + 1 if bad != self._garbled else 0
        if self._streak == SIGNAL_CYCLES:
            self._garbled, self._streak = bad, 0

        lanes = range(0, len(chars), 4) if control and Char.SEQUENCE in chars else ()
        sets = (chars[lane : lane + 4] for lane in lanes if control >> lane & 0xF == 1)
        faults = [_FAULTS[ordered_set] for ordered_set in sets if ordered_set in _FAULTS]
        self._quiet_beats = 0 if faults else self._quiet_beats + 1
        if len(set(faults)) > 1:
            self._recent = []
        elif faults:
            self._recent = [*self._recent, *faults][-FAULT_SEQUENCES:]
            if self._recent == faults[:1] * FAULT_SEQUENCES:
                self.fault = faults[0]
        elif self._quiet_beats == self._clearing_beats:
            self.fault, self._recent = None, []
