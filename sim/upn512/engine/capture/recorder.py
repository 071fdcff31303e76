"""Streams the events of a tap to files, in the order of their cycles."""

import heapq
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Protocol

from upn512.engine.base import Engine
from upn512.engine.tap import TapEvent
from upn512.export.waves import switch_view, view_path, write_view
from upn512.protocol import InputError, RunError
from upn512.protocol.link import wire_cycles
from upn512.tools import replacing, write_atomically

from .dissector import dissector
from .pcap import PcapWriter
from .trace import TraceWriter

Output = str | PathLike[str] | None


class _Writer(Protocol):
    def add(self, event: TapEvent) -> None: ...

    def finish(self) -> None: ...


def dissector_path(pcap: Path) -> Path:
    """Where a capture's Wireshark dissector is written."""
    return pcap.with_name(f"{pcap.name}.lua")


def check_outputs(**outputs: Output) -> None:
    """Refuse paths that cannot be written, or that name one file twice. Changes nothing."""
    if odd := [name for name, path in outputs.items() if not isinstance(path, str | PathLike | None)]:
        raise InputError(f"{odd[0]} must be a path, not {outputs[odd[0]]!r}")
    paths = {name: Path(path) for name, path in outputs.items() if path is not None}
    if empty := [name for name, path in paths.items() if not path.name]:
        raise InputError(f"cannot write {empty[0]} to {paths[empty[0]]}: it is a folder")
    if "pcap" in paths and _is_plain(paths["pcap"]):
        paths["the dissector"] = dissector_path(paths["pcap"])
    if "waves" in paths and _is_plain(paths["waves"]):
        paths["their view"] = view_path(paths["waves"])
    taken: dict[str, str] = {}
    for name, path in paths.items():
        target = os.path.realpath(path)
        if taken.setdefault(target, name) != name:
            raise InputError(f"{taken[target]} and {name} cannot both be written to {path}")
        if os.path.isdir(target):
            raise InputError(f"cannot write {name} to {path}: it is a folder")
        if not os.path.isdir(os.path.dirname(target)):
            raise InputError(f"cannot write {name} to {path}: its folder does not exist")
        if not os.access(target if os.path.exists(target) else os.path.dirname(target), os.W_OK):
            raise InputError(f"cannot write {name} to {path}: it is read-only")


def _is_plain(path: Path) -> bool:
    """Whether it is, or will be, a regular file. Nothing is written beside a pipe."""
    return os.path.isfile(path) or not os.path.exists(path)


class Recorder:
    """Taps a fabric. Each file takes its place, whole, on `close` or when the program ends."""

    def __init__(
        self,
        fabric: Engine,
        clock_mhz: float,
        *,
        pcap: Output = None,
        trace: Output = None,
        waves: Output = None,
    ) -> None:
        """The fabric writes `waves` itself; this adds their view."""

        def nanoseconds(cycle: int) -> int:
            return round(cycle * 1000 / clock_mhz)

        # A frame is reported as late as its end, so an earlier start can follow a later one by this much.
        longest = int(wire_cycles(fabric.config, fabric.config.max_frame_bytes))
        self._stream = stream = _Stream(2 * longest + fabric.link_delay)
        with stream.guarded(InputError):
            if pcap is not None:
                stream.open(Path(pcap), lambda file: PcapWriter(file, nanoseconds))
                if _is_plain(Path(pcap)):
                    script = dissector_path(Path(pcap).absolute())
                    stream.companions.append(lambda: write_atomically(script, dissector()))
            if trace is not None:
                stream.open(Path(trace), lambda file: TraceWriter(file, nanoseconds, fabric.topology.trunks))
        if waves is not None:
            stream.names.append(f"the view of {waves}")
            stream.companions.append(partial(_write_view, fabric, clock_mhz, Path(waves).absolute()))
        if stream.writers:
            fabric.tap(stream.add)
        self._close = weakref.finalize(self, stream.close)

    def close(self) -> None:
        """Finish the files."""
        self._close()

    def abandon(self) -> None:
        """Leave the files as they were before."""
        self._stream.abandon()


def _write_view(fabric: Engine, clock_mhz: float, waves: Path) -> None:
    start, period = fabric.first_offered or 0, round(1e6 / clock_mhz)
    write_view(waves, switch_view(fabric.config), root="TOP", period_ps=period, cycle=start, lead=1)


class _Stream:
    """Holds each event back for `window` cycles, and then gives it to the writers."""

    def __init__(self, window: int) -> None:
        self.writers: list[_Writer] = []
        self.companions: list[Callable[[], None]] = []
        """Each writes a file that belongs beside one of the others."""
        self.names: list[str] = []
        self._window = window
        self._held: list[tuple[int, int, TapEvent]] = []
        self._order = itertools.count()
        self._files = ExitStack()

    def open(self, path: Path, writer: Callable[[BinaryIO], _Writer]) -> None:
        self.names.append(str(path))
        scratch = self._files.enter_context(replacing(path))
        self.writers.append(writer(self._files.enter_context(scratch.open("wb"))))

    def add(self, event: TapEvent) -> None:
        heapq.heappush(self._held, (event.cycle, next(self._order), event))
        if self._held[0][0] < event.cycle - self._window:
            with self.guarded(RunError):
                self._release(event.cycle - self._window)

    def close(self) -> None:
        with self.guarded(RunError):
            self._release(float("inf"))
            for writer in self.writers:
                writer.finish()
            self._files.close()
            for write in self.companions:
                write()
        self.writers = []

    def abandon(self) -> None:
        self.writers, self.companions = [], []
        # `replacing` keeps the old file when its block fails.
        with suppress(OSError), self._files:
            raise OSError

    @contextmanager
    def guarded(self, failure: type[Exception]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.abandon()
            cause = (error.strerror or str(error)).lower()
            raise failure(f"cannot write {' and '.join(self.names)}: {cause}") from error

    def _release(self, before: float) -> None:
        while self._held and self._held[0][0] < before:
            event = heapq.heappop(self._held)[2]
            for writer in self.writers:
                writer.add(event)
