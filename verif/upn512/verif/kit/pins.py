"""The only code that reads and writes a design's pins one by one."""

from typing import Any

from .checks import Failure

_KNOWN = str.maketrans("XZxzUuWw-", "0" * 9)
_UNKNOWN = str.maketrans("1XZxzUuWw-", "0" + "1" * 9)


class Pin:
    """A port of the top module. Reads give the value before the current clock edge."""

    def __init__(self, dut: Any, name: str) -> None:
        self.name = name
        self._handle = dut[name]
        self._driven: int | None = None

    def drive(self, value: int) -> None:
        """Hold `value` from the next cycle on."""
        if value != self._driven:
            self._handle.value = self._driven = int(value)

    def read(self, mask: int = -1) -> int:
        """The bits under `mask`. An X or Z among them fails the test."""
        text = str(self._handle.value)
        try:
            return int(text, 2) & mask
        except ValueError:
            if int(text.translate(_UNKNOWN), 2) & mask:
                raise Failure(f"X on pin {self.name}", f"expected 0 or 1, actual {text}") from None
            return int(text.translate(_KNOWN), 2) & mask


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


def _places(layout: Any, prefix: str, base: int) -> dict[str, tuple[int, int]]:
    places = {}
    for name, field in layout:
        places[f"{prefix}{name}"] = base + field.offset, (1 << field.width) - 1
        if hasattr(field.shape, "members"):
            places |= _places(field.shape, f"{prefix}{name}.", base + field.offset)
    return places
