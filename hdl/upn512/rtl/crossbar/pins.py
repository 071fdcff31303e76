"""The names that the crossbar's interface has on the pins of `--block crossbar` and `--block reduce`.

Users' designs connect to these pins and select their fields by macro, so the names never change.
Everything behind the pins uses the names of `interface`.
"""

from typing import Any

from amaranth.hdl import Value
from amaranth.lib import data, wiring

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


def pin_members(signature: wiring.Signature) -> dict[str, wiring.Member]:
    """The members of a signature as pins."""
    return {
        pin_name(name): member.flow(pin_shape(member.shape)) for name, member in signature.members.items()
    }


def behind_pins(signature: wiring.Signature, pins: Any) -> wiring.PureInterface:
    """An interface of `signature` that consists of the signals which `pin_members` put in `pins`."""
    interface = wiring.PureInterface(signature)
    for name, member in signature.members.items():
        signal = Value.cast(getattr(pins, pin_name(name)))
        setattr(interface, name, member.shape(signal) if isinstance(member.shape, data.Layout) else signal)
    return interface
