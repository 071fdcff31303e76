"""The agent of the frame stream that joins the blocks of a port."""

from collections import deque
from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple

from pyuvm import uvm_analysis_port

from upn512.model.cycle import Beat, split_beats
from upn512.protocol import InputError, SwitchConfig
from upn512.rtl.common.beats import beat_layout
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.pins import SplitPin, StructPin

from .agent import Agent, Driver, Monitor


class StreamFrame(NamedTuple):
    """A frame for a stream, after `gap` idle cycles."""

    data: bytes
    vc: int = 0
    bad: bool = False
    gap: int = 0
    note: Any = None
    """Any value of the bench's. It is never driven."""


class BeatCodec:
    """Beats to and from the fields of a pin that start with `prefix`."""

    def __init__(self, pin: StructPin, config: SwitchConfig, random: Random, prefix: str = "") -> None:
        self._pin, self._size, self._random, self._prefix = pin, config.beat_bytes, random, prefix
        self._low = {name: pin.places[prefix + name][0] for name, _ in beat_layout(config)}
        self._bits = beat_layout(config).size

    def pack(self, beat: Beat | None) -> int:
        """The pin's bits for a beat, with junk wherever the stream's rules allow any value."""
        low, random = self._low, self._random
        if beat is None:
            return random.getrandbits(self._bits) << low["data"] & ~(1 << low["valid"])
        empty = self._size - len(beat.data)
        data = int.from_bytes(beat.data + random.randbytes(empty), "little")
        flags = (
            1 << low["valid"] | beat.first << low["first"] | beat.last << low["last"] | beat.bad << low["bad"]
        )
        return data << low["data"] | empty << low["empty"] | beat.vc << low["vc"] | flags

    def read(self) -> Beat | None:
        """The beat on the pin. Only bits that mean something must be known."""
        pin, prefix = self._pin, self._prefix
        if not pin.field(prefix + "valid"):
            return None
        first, last, vc = pin.fields(prefix + "first", prefix + "last", prefix + "vc").values()
        empty, bad = pin.fields(prefix + "empty", prefix + "bad").values() if last else (0, 0)
        size = self._size - empty
        data = pin.field(prefix + "data", (1 << 8 * size) - 1).to_bytes(size, "little")
        return Beat(data, bool(first), bool(last), vc, bool(bad))


class Assembler:
    """Joins beats into frames, and holds them to the stream's rules."""

    def __init__(self) -> None:
        self._data: bytes | None = None

    @property
    def busy(self) -> bool:
        return self._data is not None

    def take(self, beat: Beat | None) -> StreamFrame | None:
        """The frame that this cycle ends, if any."""
        if self.busy != (beat is not None and not beat.first):
            raise Failure(
                "a stream broke its framing", f"{beat} {'inside' if self.busy else 'outside'} a frame"
            )
        if beat is None:
            return None
        data = (self._data or b"") + beat.data
        self._data = None if beat.last else data
        return StreamFrame(data, beat.vc, beat.bad) if beat.last else None


class StreamDriver(Driver[StreamFrame]):
    """Drives each frame's beats after its gap, and junk between frames."""

    agent: "StreamAgent"

    def restart(self) -> None:
        self._queue: deque[tuple[Beat | None, StreamFrame | None]] = deque()
        self.drive()

    def enqueue(self, frame: StreamFrame) -> None:
        self._queue += [(None, None)] * frame.gap
        self._queue += (
            (beat, frame) for beat in split_beats(frame.data, self.config.beat_bytes, frame.vc, frame.bad)
        )

    def drive(self) -> None:
        agent = self.agent
        agent.beat, agent.frame = self._queue.popleft() if self._queue else (None, None)
        agent.pin.drive(agent.codec.pack(agent.beat))

    def queued(self) -> Iterable[str]:
        if self._queue or self.agent.beat:
            yield f"stream {self.agent.get_name()} has {len(self._queue)} more cycles to send"


class StreamMonitor(Monitor):
    """Publishes each frame in the cycle of its last beat."""

    agent: "StreamAgent"

    def restart(self) -> None:
        self._assembler = Assembler()
        if not self.agent.active():
            self.agent.beat = None

    def sample(self) -> None:
        agent = self.agent
        if agent.active() and not agent.observed.subscribers:
            return
        agent.beat = agent.codec.read()
        if frame := self._assembler.take(agent.beat):
            agent.observed.write(frame)


class StreamAgent(Agent[StreamFrame]):
    """The agent of a frame stream. `observed` publishes each `StreamFrame`.

    Setting: `pins`, the name of a pin that holds a whole `beat_layout`, or a mapping from each field to its
    own pin, where `vc` and `bad` are optional. By default it is the agent's name.

    `beat` is on the pins in this cycle. In an active agent, `frame` is the frame that it belongs to.
    """

    driver_type, monitor_type = StreamDriver, StreamMonitor

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self.observed = uvm_analysis_port("observed", self)
        self.beat: Beat | None = None
        self.frame: StreamFrame | None = None

    def build_phase(self) -> None:
        super().build_phase()
        pins, layout = self.setting("pins", self.get_name()), beat_layout(self.config)
        if isinstance(pins, str):
            self.context.pins.sized(pins, layout.size)
            self.pin = StructPin(self.dut, pins, layout)
        elif {*pins, "vc", "bad"} == set(layout.members):
            self.pin = SplitPin(self.context.pins, pins, layout)
        else:
            raise InputError(
                f"`pins` of {self.get_full_name()} names {', '.join(pins)}; "
                f"a stream has {', '.join(layout.members)}, and only vc and bad are optional"
            )
        self.codec = BeatCodec(self.pin, self.config, self.random)


BeatDriver = StreamAgent
"""Another name for it, which tests written for release 0.1 use."""
