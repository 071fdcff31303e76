"""Failures, and how a difference is put into words."""

from collections.abc import Mapping

from upn512.protocol import DType
from upn512.protocol.shim import FIELDS, HEADER_BYTES, SHIM_ETHERTYPE, Kind, read_fields


class Failure(AssertionError):
    """A test has failed. `cause` is the same wherever the same check fails, so failures group by it."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause = cause


class Mismatch(Failure):
    """A value is not the expected one."""

    def __init__(self, what: str, expected: object, actual: object, port: int | None = None) -> None:
        element, expected, actual = first_difference(expected, actual)
        place = [f"port {port}"] * (port is not None) + [element] * bool(element)
        super().__init__(
            f"wrong {what}", ", ".join([*place, f"expected {show(expected)}, actual {show(actual)}"])
        )


def show(value: object) -> str:
    """A value, briefly."""
    if isinstance(value, bytes):
        return describe_frame(value)
    if isinstance(value, int) and not isinstance(value, bool) and value >= 1 << 16:
        return f"{value:#x}"
    return str(value)


def describe_frame(frame: bytes) -> str:
    """Enough of a frame to find it in the waves."""
    fields = _shim_of(frame)
    if fields is None or fields["kind"] not in list(Kind):
        return f"{len(frame)} bytes starting {frame[:20].hex()}"
    slot = ", ".join(f"{name} {fields[name]}" for name in ("group", "slot", "generation"))
    return f"{Kind(fields['kind']).name} from port {fields['source']} ({slot}; {len(frame)} bytes)"


def first_difference(expected: object, actual: object) -> tuple[str, object, object]:
    """The name of the first part in which two values differ, and that part of each."""
    if isinstance(expected, bytes) and isinstance(actual, bytes):
        return _frame_difference(expected, actual)
    if hasattr(expected, "_asdict") and hasattr(actual, "_asdict"):
        return first_difference(expected._asdict(), actual._asdict())
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        for name in (*expected, *actual):
            if expected.get(name) != actual.get(name):
                inner, wanted, found = first_difference(expected.get(name), actual.get(name))
                return f"{name} {inner}".strip(), wanted, found
    return "", expected, actual


def _shim_of(frame: bytes) -> dict[str, int] | None:
    if len(frame) >= HEADER_BYTES and FIELDS["ethertype"].read(frame) == SHIM_ETHERTYPE:
        return read_fields(frame)
    return None


def _frame_difference(expected: bytes, actual: bytes) -> tuple[str, object, object]:
    index = next(
        (i for i, pair in enumerate(zip(expected, actual, strict=False)) if pair[0] != pair[1]), None
    )
    if index is None:
        return "length", len(expected), len(actual)
    fields = _shim_of(expected)
    if fields and len(actual) >= HEADER_BYTES:
        if fields != read_fields(actual):
            return first_difference(fields, read_fields(actual))
        start = fields["payload_offset"]
        if start <= index < start + fields["length"] and fields["dtype"] in list(DType):
            size = DType(fields["dtype"]).itemsize
            element = (index - start) // size
            part = slice(start + element * size, start + (element + 1) * size)
            wanted, found = (f"0x{frame[part][::-1].hex()}" for frame in (expected, actual))
            return f"element {element} of {describe_frame(expected)}", wanted, found
    return f"byte {index}", expected[index], actual[index]
