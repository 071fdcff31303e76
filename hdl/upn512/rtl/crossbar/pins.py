"""The names that the crossbar's interface has on the pins of `--block crossbar` and `--block reduce`.

Users' designs connect to these pins and select their fields by macro, so the names never change.
Everything behind the pins uses the names of `interface`.
"""

from typing import Any

from amaranth.hdl import Value
from amaranth.lib import data, wiring

from ..common.interfaces import bundle

_PIN_NAMES = {
    "flit": "lane",
    **{f"multicast{source}": f"cast{source}" for source in range(3)},
    "start_multicast": "start_cast",
    "cos": "kind",
    "idle": "resting",
}


def pin_name(name: str) -> str:
    """What a member or a field is called on the pins."""
    return _PIN_NAMES.get(name, name)


def pin_shape(shape: Any) -> Any:
    """The same bits, with the field names of the pins."""
    if not isinstance(shape, data.StructLayout):
        return shape
    return data.StructLayout({pin_name(name): pin_shape(field) for name, field in shape.members.items()})


class Pins(wiring.Signature):
    """A source's or a sink's signature under the names of the pins.

    Members
    -------
    waiting
        For each CoS, the outputs whose queue holds a frame. CoS 2c + v is class c on VC v.
    turn
        The scheduler's decisions: which queue to look up, and which frame to start. `queue.kind` is a CoS.
    done
        A pulse that announces the end of the frame being sent.
    lane
        The frame's beats, with its traffic class.
    cast<i>, offer
        What a multicast source offers: the outputs that still lack its frame, the VC and the class.
    room
        The VCs and classes that may send to this output.
    free
        No input holds the output.
    origin
        The input that `lane` comes from.
    more
        With each beat: another frame follows under the same grant.
    path<i>
        The beats that leave on path i of a tiled crossbar's output, with their `more` and their input.
    """

    def __init__(self, signature: wiring.Signature) -> None:
        members = signature.members.items()
        super().__init__({pin_name(name): member.flow(pin_shape(member.shape)) for name, member in members})


def behind_pins(signature: wiring.Signature, pins: Any) -> Any:
    """An interface of `signature`, made of the signals that `Pins` put in `pins`."""
    signals = {}
    for name, member in signature.members.items():
        signal = Value.cast(getattr(pins, pin_name(name)))
        signals[name] = member.shape(signal) if isinstance(member.shape, data.Layout) else signal
    return bundle(signature, **signals)
