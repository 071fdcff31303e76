"""Loads, stores and atomics as commands, which their initiator packs and their target executes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from upn512.protocol.commands import (
    ADDRESS_BITS,
    MOST_WORDS,
    WORD,
    Command,
    CommandKind,
    Response,
    byte_enables,
    decode_commands,
    decode_responses,
    encode_payload,
    payload_words,
    split_access,
)
from upn512.protocol.transport import Opcode, Segment, Status

from ...interface.work import Atomic, Load, MemoryWork, Store
from ...runtime.loop import Handle
from ...runtime.memory import Memory
from .calls import Calls, refusal

Perform = Callable[[int, int, Command, str], Handle[bytes]]
"""Has a peer execute a command at a priority. Completes with its result words, or fails as the last says."""
_NOWHERE = (1 << ADDRESS_BITS) - (1 << 12)
"""In place of an address that a command cannot hold. No region is there."""


def commands_of(work: MemoryWork, most_words: int) -> Iterator[Command]:
    """The commands that do the work."""
    address, size, _ = work.access.request.pieces[0]
    word, lane = divmod(min(address, _NOWHERE + address % WORD), WORD)
    enabled = work.enables if isinstance(work, Store) and work.enables is not None else [True] * size
    enables = byte_enables(lane, enabled)

    def in_lanes(data: bytes) -> bytes:
        return (bytes(lane) + data).ljust(WORD * len(enables), b"\0")

    if isinstance(work, Atomic):
        yield Command(work.kind, word, 1, enables[0], enables[0], b"".join(map(in_lanes, work.operands)))
    elif isinstance(work, Store):
        yield from split_access(CommandKind.STORE, word, enables, in_lanes(work.data), most_words)
    else:
        yield from split_access(CommandKind.LOAD, word, enables, b"", most_words)


async def access(work: MemoryWork, perform: Perform, most_words: int) -> Any:
    """A load's bytes, an atomic's old value, or None."""
    peer, request, priority, what = work.access
    handles = [perform(peer, priority, command, what) for command in commands_of(work, most_words)]
    address, size, _ = request.pieces[0]
    result = b"".join([await handle for handle in handles])[address % WORD :][:size]
    if isinstance(work, Atomic):
        return int.from_bytes(result, "little")
    return result if isinstance(work, Load) else None


class _Queued(NamedTuple):
    command: Command
    handle: Handle[bytes]


class Packer:
    """A frame takes the commands that have queued for its peer and priority. None waits for more."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._room = payload_words(calls.config)
        self.most_words = min(MOST_WORDS, self._room - 1)
        self._queued: dict[tuple[int, int], list[_Queued]] = {}

    def perform(self, peer: int, priority: int, command: Command, what: str) -> Handle[bytes]:
        """A `Perform`."""
        handle = Handle[bytes](self._calls.loop, what)
        del self._calls.loop.pending[handle]  # Its operation is pending already.
        if not self._queued:
            self._calls.loop.call_soon(self._calls.loop.call_soon, self._flush)
        self._queued.setdefault((peer, priority), []).append(_Queued(command, handle))
        return handle

    def _flush(self) -> None:
        queued, self._queued = self._queued, {}
        for (peer, priority), entries in queued.items():
            frame: list[_Queued] = []
            words = results = 0
            for entry in entries:
                words += 1 + entry.command.data_words
                results += 1 + entry.command.result_words
                if max(words, results) > self._room:
                    self._send(peer, priority, frame)
                    frame, words, results = [], 1 + entry.command.data_words, 1 + entry.command.result_words
                frame.append(entry)
            self._send(peer, priority, frame)

    def _send(self, peer: int, priority: int, frame: list[_Queued]) -> None:
        commands, what = [entry.command for entry in frame], frame[0].handle.what

        def answered(reply: Handle[bytes]) -> None:
            if reply.error is not None:
                for _, handle in frame:
                    handle.fail(_about(reply.error, what, handle.what))
                return
            for (_, handle), (status, data) in zip(
                frame, decode_responses(reply.wait(), commands), strict=True
            ):
                handle.fail(refusal(handle.what, status, peer)) if status else handle.finish(data)

        self._calls.call(peer, Opcode.COMMANDS, encode_payload(commands), priority, what).then(answered)


def _about(error: Exception, said: str, meant: str) -> Exception:
    """The error of a frame, as that of one of its commands."""
    return type(error)(error.args[0].replace(said, meant), *error.args[1:])


class Executor:
    """Executes a frame's commands in one cycle, and after the frame that it `follows`, if it names one."""

    def __init__(self, calls: Calls, memory: Memory) -> None:
        self._calls = calls
        self._memory = memory
        self._held: dict[int, dict[int, tuple[Segment, int]]] = {}
        self._settled: dict[int, int] = {}
        """For each source, the number below which no frame is still to be waited for."""
        calls.transport.services[Opcode.COMMANDS] = self._take

    def _take(self, source: int, segment: Segment, priority: int) -> None:
        if not segment.offset:
            self._execute(source, segment, priority)
        else:
            self._held.setdefault(source, {})[segment.sequence] = segment, priority
        held = self._held.get(source, {})
        self._settled[source] = max(self._settled.get(source, 0), segment.floor)
        while held and held[min(held)][0].offset <= self._settled[source]:
            self._execute(source, *held.pop(min(held)))

    def _execute(self, source: int, segment: Segment, priority: int) -> None:
        self._settled[source] = max(self._settled.get(source, 0), segment.sequence + 1)
        payload = encode_payload(
            execute(command, self._memory) for command in decode_commands(segment.payload)
        )
        self._calls.reply(source, segment.key, Status.OK, priority, payload, Opcode.RESPONSES)


def execute(command: Command, memory: Memory) -> Response:
    """Apply a command to memory."""
    blank = bytes(WORD * command.result_words)
    if not command.well_formed:
        return Response(Status.MALFORMED, blank)
    view = memory.find(WORD * command.word, command.size, write=command.kind != CommandKind.LOAD)
    if isinstance(view, Status):
        return Response(view, blank)
    enabled = np.unpackbits(np.array(command.enables, np.uint8), bitorder="little").view(bool)[: len(view)]
    old, new = view.tobytes().ljust(len(blank), b"\0")[: len(blank)], np.frombuffer(command.data, np.uint8)
    if command.kind == CommandKind.ADD:
        values = (int.from_bytes(each[: len(view)][enabled].tobytes(), "little") for each in (view, new))
        view[enabled] = np.frombuffer((sum(values) % (1 << 64)).to_bytes(WORD, "little"), np.uint8)[
            : enabled.sum()
        ]
    elif command.kind == CommandKind.COMPARE_SWAP:
        if (view == new[: len(view)])[enabled].all():
            view[enabled] = new[WORD:][: len(view)][enabled]
    elif command.kind != CommandKind.LOAD:
        view[enabled] = new[: len(view)][enabled]
    return Response(Status.OK, old)
