"""The only code that reads and writes a design's pins one by one."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from cocotb.handle import ArrayObject, HierarchyArrayObject, Immediate

from upn512.protocol import InputError

from .checks import Failure

_KNOWN = str.maketrans("XZxzUuWw-", "0" * 9)
_UNKNOWN = str.maketrans("1XZxzUuWw-", "0" + "1" * 9)
_SELECT = re.compile(r"(.+)\[(\d+)(?::(\d+))?\]")


def find_handle(dut: Any, name: str) -> Any:
    """The object with this name or path, such as `rxd`, `axi.awvalid` or `lanes[2].data`."""
    handle = dut
    for index, step in re.findall(r"\[(\d+)\]|([^.\[]+)", name):
        try:
            handle = handle[step or int(index)]
        except (KeyError, IndexError, TypeError):
            nearest = get_close_matches(step, dir(handle), n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"the design has no pin {name!r}{hint}") from None
    return handle


class Pin:
    """A port of the top module. Reads give the value before the current clock edge."""

    def __init__(self, dut: Any, name: str) -> None:
        self.name = name
        self.handle = find_handle(dut, name)
        self._driven: int | None = None

    @property
    def width(self) -> int:
        return len(self.handle)

    def drive(self, value: int) -> None:
        """Hold `value` from the next cycle on."""
        if value != self._driven:
            self.handle.value = self._driven = int(value)

    def park(self) -> None:
        """Make a clock low at once. One that Verilator starts high would have an edge before the reset."""
        self.handle.value, self._driven = Immediate(0), None

    def read(self, mask: int = -1) -> int:
        """The bits under `mask`. An X or Z among them fails the test."""
        text = str(self.handle.value)
        try:
            return int(text, 2) & mask
        except ValueError:
            if int(text.translate(_UNKNOWN), 2) & mask:
                raise Failure(f"X on pin {self.name}", f"expected 0 or 1, actual {text}") from None
            return int(text.translate(_KNOWN), 2) & mask


class _Select(Pin):
    """Some bits of a vector, whose other bits may belong to other agents."""

    def __init__(self, whole: Pin, name: str, left: int, right: int) -> None:
        declared = whole.handle.range
        if left not in declared or right not in declared:
            raise InputError(f"{name} is outside {whole.name}[{declared.left}:{declared.right}]")
        self.name, self.handle, self._whole = name, whole.handle, whole
        self._low: int = min(abs(index - declared.right) for index in (left, right))
        self._ones = (2 << abs(left - right)) - 1

    @property
    def width(self) -> int:
        return self._ones.bit_length()

    def drive(self, value: int) -> None:
        others = (self._whole._driven or 0) & ~(self._ones << self._low)
        self._whole.drive(others | value << self._low)

    def read(self, mask: int = -1) -> int:
        return self._whole.read((mask & self._ones) << self._low) >> self._low


class Pins(dict[str, Pin]):
    """A design's pins by name or path. A name may end in a bit or part select, as in `rxd[127:64]`."""

    def __init__(self, dut: Any) -> None:
        self._dut = dut

    def __missing__(self, name: str) -> Pin:
        select = _SELECT.fullmatch(name)
        if select and not isinstance(self[select[1]].handle, ArrayObject | HierarchyArrayObject):
            self[name] = _Select(self[select[1]], name, int(select[2]), int(select[3] or select[2]))
        else:
            self[name] = Pin(self._dut, name)
        return self[name]

    def has(self, name: str) -> bool:
        """Whether the design has this pin."""
        try:
            self[name]
        except InputError:
            return False
        return True

    def sized(self, name: str, width: int) -> Pin:
        """A pin that must have this width."""
        pin = self[name]
        if pin.width != width:
            raise InputError(f"pin {name} has {pin.width} bits, and the context's `config` needs {width}")
        return pin


class StructPin(Pin):
    """A port whose bits are the fields of an Amaranth layout. Nested names are joined by dots."""

    def __init__(self, dut: Any, name: str, layout: Any) -> None:
        super().__init__(dut, name)
        self.places = _places(layout, "", 0)

    def pack(self, **fields: int) -> int:
        """The pin's value with these fields, and zeros elsewhere."""
        return sum((value & self.places[name][1]) << self.places[name][0] for name, value in fields.items())

    def field(self, name: str, mask: int = -1) -> int:
        """The bits of one field under `mask`."""
        low, ones = self.places[name]
        return self.read((ones & mask) << low) >> low

    def fields(self, *names: str) -> dict[str, int]:
        """Several fields, by name."""
        places = [self.places[name] for name in names]
        value = self.read(sum(ones << low for low, ones in places))
        return {name: value >> low & ones for name, (low, ones) in zip(names, places, strict=True)}


class SplitPin(StructPin):
    """A layout with a pin for each field. A field without a pin reads as 0."""

    def __init__(self, pins: Pins, names: Mapping[str, str], layout: Any) -> None:
        self.places = _places(layout, "", 0)
        self._fields = [
            (pins.sized(name, self.places[field][1].bit_length()), *self.places[field])
            for field, name in names.items()
        ]

    def drive(self, value: int) -> None:
        for pin, low, ones in self._fields:
            pin.drive(value >> low & ones)

    def read(self, mask: int = -1) -> int:
        return sum(pin.read(bits) << low for pin, low, ones in self._fields if (bits := mask >> low & ones))


def _places(layout: Any, prefix: str, base: int) -> dict[str, tuple[int, int]]:
    places = {}
    for name, field in layout:
        places[f"{prefix}{name}"] = base + field.offset, (1 << field.width) - 1
        if hasattr(field.shape, "members"):
            places |= _places(field.shape, f"{prefix}{name}.", base + field.offset)
    return places
