"""The LLR and credit blocks beside their cycle-exact models, under random legal inputs.

Each class below holds one block's model and stimulus. `compare` runs one on any simulator that can
set, settle, read and clock ports by name.
"""

import random
from collections import Counter
from typing import Any, Protocol

from upn512.model.link.cycles import CreditReceiverModel, CreditSenderModel, LlrReceiverModel, LlrSenderModel
from upn512.protocol import RunError, SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.link import LINK_EVENTS, TxState, Word, WordType, fabric_settings, pack_settings
from upn512.rtl.link.credits import CreditReceiver, CreditSender
from upn512.rtl.link.llr_receiver import LlrReceiver
from upn512.rtl.link.llr_sender import LlrSender

_SEQ_BITS, _DEPTH_BITS, _COUNT_BITS, _AMOUNT_BITS, _CREDITS = 6, 3, 6, 3, 20
_SEQS, _COUNTS = 1 << _SEQ_BITS, 1 << _COUNT_BITS
_SENDER_TIMERS = ("replay_timer_max", "pcs_lost_timeout", "data_age_timeout")
_ARRAYS = {
    "charged": _AMOUNT_BITS,
    "freed": _AMOUNT_BITS,
    "held": _COUNT_BITS,
    "balance_available": _COUNT_BITS,
}


class Simulator(Protocol):
    def __getitem__(self, name: str) -> int: ...
    def __setitem__(self, name: str, value: int) -> None: ...
    def settle(self) -> None: ...
    def tick(self) -> None: ...


class Lockstep:
    """A block, its model and its stimulus."""

    model: Any

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.seen: Counter[str] = Counter()
        """Events, states and words that the run has met."""

    @staticmethod
    def block() -> Any:
        raise NotImplementedError

    def stimulus(self) -> dict[str, Any]:
        raise NotImplementedError

    def chance(self, one_in: float) -> bool:
        return self.random.random() * one_in < 1

    def step(self) -> tuple[dict[str, int], dict[str, int]]:
        """The next cycle's inputs and expected outputs, as the values of ports."""
        inputs = self.stimulus()
        outputs = self.model.step(inputs)
        self.seen.update(outputs.get("events", ()))
        self.seen.update(
            item.name
            for item in (outputs.get("state"), outputs["word_tx"] and outputs["word_tx"].type)
            if item is not None
        )
        pins = _pins(inputs)
        pins.setdefault("word_rx_body", self.random.getrandbits(32))
        return pins, _pins(outputs)

    def compare(self, simulator: Simulator, cycles: int) -> int:
        """Run from reset. Return the number of values compared; one that differs raises `RunError`."""
        compared = 0
        for cycle in range(cycles):
            inputs, outputs = self.step()
            for name, value in inputs.items():
                simulator[name] = value
            simulator.settle()
            for name, value in outputs.items():
                if simulator[name] != value:
                    raise RunError(f"cycle {cycle}, {name}: expected {value:#x}, actual {simulator[name]:#x}")
            compared += len(outputs)
            simulator.tick()
        return compared


def _pins(values: dict[str, Any]) -> dict[str, int]:
    pins = {}
    for name, value in values.items():
        if name in ("word_rx", "word_tx"):
            pins[f"{name}_valid"] = int(value is not None)
            if value is not None:
                pins[f"{name}_body"] = int.from_bytes(value.encode()[1:5], "little")
        elif name == "settings":
            pins[name] = pack_settings(value)
        elif name == "events":
            pins[name] = sum(1 << bit for bit, event in enumerate(LINK_EVENTS) if event.name in value)
        elif name in _ARRAYS:
            pins[name] = sum(item << vc * _ARRAYS[name] for vc, item in enumerate(value))
        else:
            pins[name] = int(value)
    return pins


class SenderLockstep(Lockstep):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.model = LlrSenderModel(depth_bits=_DEPTH_BITS, seq_bits=_SEQ_BITS)
        self.settings = fabric_settings(SwitchConfig(), 0)
        self.written = 0
        self.writing = self.sending = self.started = self.lost = False
        self.silence = 3

    @staticmethod
    def block() -> LlrSender:
        return LlrSender(depth_bits=_DEPTH_BITS, seq_bits=_SEQ_BITS)

    def _reconfigure(self) -> None:
        pick = self.random.choice
        self.silence = pick([2, 4, 10, 60])
        self.settings |= {
            "port_enable": pick([0, *[1] * 9]),
            "mode_remote": pick([0, *[1] * 9]),
            "re_init_on_flush": pick([0, 1, 1, 1]),
            "init_llr_frame_action": pick(range(4)),
            "flush_llr_frame_action": pick(range(4)),
            "replay_count_max": pick([0, 1, 3, 255]),
            "replay_timer_max": pick([0, 1, 6, 20]),
            "pcs_lost_timeout": pick([0, 1, 9]),
            "data_age_timeout": pick([0, 0, 25, 70]),
            "outstanding_frames_max": pick([0, 1, 3, 300]),
            "init_seq": pick(range(_SEQS)),
        }
        if self.chance(3):
            self.settings[pick(_SENDER_TIMERS)] = 1 << pick(range(16))

    def stimulus(self) -> dict[str, Any]:
        model, pick = self.model, self.random.choice
        if self.chance(100):
            self._reconfigure()
        elif self.chance(200 if self.settings["port_enable"] and self.settings["mode_remote"] else 10):
            # Alone, so that it meets whatever the other settings have set going.
            self.settings[pick(["port_enable", "mode_remote"])] ^= 1
        self.lost ^= self.chance(10 if self.lost else 300)
        word_rx = None
        if self.chance(self.silence):
            word_type = pick(
                [
                    *[WordType.ACK] * 20,
                    *[WordType.NACK] * 5,
                    WordType.INIT_ECHO,
                    WordType.RESTART,
                    WordType.INIT,
                    WordType.CREDIT,
                ]
            )
            seq = model.acked_seq + pick([-2, -1, 0, 0, 1, 2, 5, pick(range(_SEQS))])
            word_rx = Word(WordType.INIT_ECHO if model.state is TxState.INIT else word_type, seq=seq % _SEQS)
        start = (
            model.allowed
            and model.cursor < self.written
            and not (self.sending or self.started or self.chance(5))
        )
        done = (start or self.sending) and self.chance(2)
        inputs = {
            "settings": self.settings,
            "signal_lost": self.lost,
            "ticks_repeat": self.chance(8),
            "word_rx": word_rx,
            "word_tx_taken": model.word_tx is not None and self.chance(2),
            "departure_start": start,
            "departure_done": done,
            "departure_poisoned": self.chance(4),
            "window_written": self.written % (2 << _DEPTH_BITS),
            "window_writing": self.writing,
            "window_bytes_ok": not self.chance(6),
            "window_refused": self.chance(6),
        }
        self.started, self.sending = start, (start or self.sending) and not done
        if self.writing and self.chance(1.5):
            self.written, self.writing = self.written + 1, False
        elif not model.purging and self.written - model.oldest < (1 << _DEPTH_BITS) - 1:
            self.writing |= self.chance(2)
        return inputs


class ReceiverLockstep(Lockstep):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.model = LlrReceiverModel(seq_bits=_SEQ_BITS)
        self.inside = False
        self.enable = True

    @staticmethod
    def block() -> LlrReceiver:
        return LlrReceiver(seq_bits=_SEQ_BITS)

    def stimulus(self) -> dict[str, Any]:
        model, pick = self.model, self.random.choice
        self.enable ^= self.chance(200 if self.enable else 5)
        end = self.inside and self.chance(2)
        start = (end or not self.inside) and self.chance(2)
        self.inside = start or (self.inside and not end)
        verdict = pick(["good", "good", "good", "poisoned", "bad"])
        return {
            "enable": self.enable,
            "ticks_spacing": self.chance(12),
            "ticks_repeat": self.chance(8),
            "word_rx": Word(pick(list(WordType)), seq=pick(range(_SEQS))) if self.chance(4) else None,
            "word_tx_taken": model.word_tx is not None and self.chance(3),
            "arrival_start": start,
            "arrival_seq": (model.next_seq + pick([0, 0, 0, 1, 1, -1, 2, pick(range(_SEQS))])) % _SEQS,
            "arrival_end": end,
            "arrival_good": verdict == "good",
            "arrival_poisoned": verdict == "poisoned",
        }


class _CreditLockstep(Lockstep):
    enable = True

    def common(self) -> dict[str, Any]:
        pick = self.random.choice
        self.enable ^= self.chance(150 if self.enable else 4)
        word = Word(
            pick([WordType.ACK, *list(WordType)[-4:]]), vc0=pick(range(_COUNTS)), vc1=pick(range(_COUNTS))
        )
        return {
            "enable": self.enable,
            "word_rx": word if self.chance(6) else None,
            "word_tx_taken": self.chance(3),
        }


class CreditSenderLockstep(_CreditLockstep):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.model = CreditSenderModel(bits=_COUNT_BITS, quiet=3, period=8, busy_period=8)
        self.llr = self.empty = self.charged = False

    @staticmethod
    def block() -> CreditSender:
        return CreditSender(bits=_COUNT_BITS, quiet=3, period=8, busy_period=8)

    def stimulus(self) -> dict[str, Any]:
        self.llr ^= self.chance(30 if self.llr else 90)
        self.empty = not self.charged and self.empty ^ self.chance(15)
        charge = self.random.randrange(3) * self.chance(8 if self.empty else 1)
        self.charged = bool(charge)
        sending = not self.empty and self.chance(8 if self.model.pause else 2)
        return self.common() | {
            "first_count": self.random.randrange(_COUNTS),
            "charge": charge,
            "empty": self.empty,
            "sent": self.random.randrange(3) * sending,
            "sending": sending,
            "llr": self.llr,
            "low_credit": self.chance(4),
            "resync": self.chance(80),
            "word_tx_taken": self.chance(3 if self.model.report_pending else 40),
        }


class CreditReceiverLockstep(_CreditLockstep):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.model = CreditReceiverModel(credits=_CREDITS, bits=_COUNT_BITS)

    @staticmethod
    def block() -> CreditReceiver:
        return CreditReceiver(credits=_CREDITS, amount=_AMOUNT_BITS, bits=_COUNT_BITS)

    def stimulus(self) -> dict[str, Any]:
        charged, freed = (
            [self.random.randrange(1 << _AMOUNT_BITS) * self.chance(6) for _ in range(VCS)] for _ in "cf"
        )
        for vc, held in enumerate(self.model.held):
            charged[vc] = min(charged[vc], _COUNTS - 1 - held)
            freed[vc] = min(freed[vc], held + charged[vc])
        return self.common() | {"ticks_spacing": self.chance(12), "charged": charged, "freed": freed}


LOCKSTEPS: dict[str, type[Lockstep]] = {
    "llr-sender": SenderLockstep,
    "llr-receiver": ReceiverLockstep,
    "credit-sender": CreditSenderLockstep,
    "credit-receiver": CreditReceiverLockstep,
}
