"""Reading a failed assertion of the RTL from a simulator's log."""

import re
from typing import NamedTuple

_PLACE = r"(?P<file>.+?):(?P<line>\d+): "
_REPORTS = {
    "verilator": re.compile(
        rf"^\[(?P<time>\d+)\] %(?:Fatal|Error): {_PLACE}"
        r"Assertion failed in (?P<scope>[^\s:]+):? ?(?P<text>.*)",
        re.MULTILINE,
    ),
    "icarus": re.compile(
        rf"^(?:FATAL|ERROR): {_PLACE}(?P<text>.*)\n\s+Time: (?P<time>\d+)\s+Scope: (?P<scope>\S+)",
        re.MULTILINE,
    ),
}
_VALUE = re.compile(r"\b(0x[0-9a-f]+|\d+)\b")


class FailedAssertion(NamedTuple):
    """`time` is in steps of the simulator, and `scope` is the path of the instance."""

    time: int
    scope: str
    text: str
    file: str
    line: int

    @property
    def cause(self) -> str:
        """The same for every instance and configuration of a block, and for any values in the text."""
        return f"an assertion failed in {_block(self.file)}: {_VALUE.sub('N', self.text)}".rstrip(": ")

    def message(self, start: int, period: int) -> str:
        """For a test that began at step `start`, with a clock of `period` steps."""
        place = f"({self.file}:{self.line})"
        return f"cycle {self.cycle(start, period)}: an assertion failed in {self.scope}: {self.text} {place}"

    def cycle(self, start: int, period: int) -> int:
        return (self.time - start) // period


def failed_assertions(log: str, simulator: str) -> list[FailedAssertion]:
    """Every report in a log, in order. We know the format of Verilator's and Icarus's only."""
    found = _REPORTS[simulator].finditer(log) if simulator in _REPORTS else ()
    return [
        FailedAssertion(
            int(report["time"]),
            report["scope"].removeprefix("TOP."),
            report["text"].strip(),
            report["file"].rpartition("/")[2],
            int(report["line"]),
        )
        for report in found
    ]


def _block(file: str) -> str:
    # The writer numbers the modules that one class gives.
    return re.sub(r"(_\d+)?\.\w+$", "", file)
