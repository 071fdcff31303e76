"""Loads, stores and atomics, as bursts on the xPU's AXI4 slave."""

from upn512.protocol.commands import ALL_BYTES, WORD, Command, CommandKind, byte_enables
from upn512.protocol.transport import Status
from upn512.protocol.xpu.access import bus_address

from ..interface.accelerator import Accelerator, Burst
from ..runtime.loop import Handle
from ..xpu.node import Node
from ..xpu.semantics.calls import refusal
from ..xpu.transport import Unreachable
from .outbox import DriverOutbox

_PAGE_WORDS = 4096 // WORD


class LoadStoreUnit:
    """What an accelerator's cores would do. It gives `Semantics` its `Perform`."""

    def __init__(self, node: Node, accelerator: Accelerator, outbox: DriverOutbox) -> None:
        self._node = node
        self._accelerator = accelerator
        self._outbox = outbox

    def perform(self, peer: int, priority: int, command: Command, what: str) -> Handle[bytes]:
        """Have a peer execute a command."""
        if command.word % _PAGE_WORDS + command.words > _PAGE_WORDS:
            return self._node.loop.spawn(self._across_pages(peer, priority, command, what), what)
        handle = Handle[bytes](self._node.loop, what)
        del self._node.loop.pending[handle]  # Its operation is pending already.

        def ended(status: int, words: bytes) -> None:
            self._node.progress()
            if status == Status.GIVEN_UP and peer in self._outbox.causes:
                handle.fail(Unreachable(what, self._outbox.causes[peer]))
            elif status:
                handle.fail(refusal(what, status, peer))
            handle.finish(words[: WORD * command.result_words])

        address, enables = (
            bus_address(self._node.setup.topology.ports[peer], WORD * command.word),
            command.enables,
        )
        if command.kind == CommandKind.LOAD:
            skipped = (command.first & -command.first).bit_length() - 1
            burst = Burst(address + skipped, command.words, WORD - command.last.bit_length(), priority)
        else:
            strobes = bytes(enables * (command.data_words // len(enables)))
            burst = Burst(address, command.data_words, command.kind, priority, command.data, strobes)
        self._accelerator.access(burst, ended)
        return handle

    async def _across_pages(self, peer: int, priority: int, command: Command, what: str) -> bytes:
        """No burst crosses 4 KiB. A store first loads its bytes, so that a refusal is of all of them."""
        low = _PAGE_WORDS - command.word % _PAGE_WORDS
        before = command._replace(words=low, last=ALL_BYTES, data=command.data[: WORD * low])
        behind = Command(
            command.kind,
            command.word + low,
            command.words - low,
            ALL_BYTES,
            command.last,
            command.data[WORD * low :],
        )
        if command.kind == CommandKind.STORE:
            # A store's outer words may enable no byte, which a load's burst cannot say.
            span = byte_enables(0, [True] * command.size)
            load = Command(CommandKind.LOAD, command.word, len(span), span[0], span[-1])
            await self.perform(peer, priority, load, what)
        parts = [self.perform(peer, priority, part, what) for part in (before, behind)]
        return b"".join([await part for part in parts])
