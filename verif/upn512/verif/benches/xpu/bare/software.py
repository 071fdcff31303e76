"""The design's registers and rings, as a test uses them."""

from collections import Counter, deque
from collections.abc import Callable, Mapping

from upn512.host.driver.registers import Registers
from upn512.host.runtime.loop import Loop
from upn512.protocol.link import pack_settings, reset_settings, unpack_status
from upn512.protocol.xpu.config import MAILBOX_CELLS, RING_ENTRIES, XpuConfig
from upn512.protocol.xpu.registers import COUNTERS, Table
from upn512.protocol.xpu.rings import (
    COMPLETION,
    COMPLETION_BYTES,
    Event,
    descriptor_bytes,
    pack_descriptor,
    unpack_entry,
)

from ..environment import PLANES, XpuEnv
from .pages import Pages

PATIENCE = 1500
_RING_ALIGNMENT = 256


class Software:
    """Puts the rings anywhere in memory, and holds completions and counters to what a test expects."""

    def __init__(self, env: XpuEnv) -> None:
        self.env, self.config = env, XpuConfig(env.config, PLANES)
        self.port = env.random.randrange(self.config.peers)
        self.memory = Pages(env.buses, env.random)
        self.counts = Counter[str]()
        """What the counters must show at the end."""
        loop = Loop(lambda: env.cycle, lambda _: env.buses.serve(), PATIENCE)
        self.registers = Registers(env.buses, self.config, loop)
        self._producers = [0] * (1 + self.config.groups)
        self._completions: deque[dict[str, int]] = deque()
        self._taken = self._cells = 0
        sizes = {
            "work": len(self._producers) * RING_ENTRIES * descriptor_bytes(self.config),
            "completion": RING_ENTRIES * COMPLETION_BYTES,
            "mailbox": MAILBOX_CELLS * self.config.cell_bytes,
        }
        self._bases = {name: self.memory.allocate(size, _RING_ALIGNMENT) for name, size in sizes.items()}
        for name in ("completion", "mailbox"):
            self.memory.write(self._bases[name], bytes(sizes[name]))
        env.buses.on_interrupt = self._collect

    async def start(self) -> None:
        """Set the registers, and bring the links up."""
        settings = pack_settings(reset_settings(self.env.config) | self.env.link_settings)
        self.write(port=self.port, **{f"{name}_base": base for name, base in self._bases.items()})
        for plane in range(PLANES):
            self.write(**{f"link{plane}_settings": settings, f"link{plane}_reach": 2**self.config.peers - 1})
        await self.read("identity")
        await self.until(lambda: all(unpack_status(each)["ready"] for each in self.env.link_status), "links")

    async def finish(self) -> None:
        """Nothing more completes, and memory and the counters are right."""
        await self.pause(200)
        self.env.compare("further completions", [], list(self._completions))
        self.memory.check()
        counted = {name: await self.read(name) for name in COUNTERS}
        self.env.compare("counters", {name: self.counts[name] for name in COUNTERS}, counted)
        self.env.compare("busy", 0, await self.read("busy"))

    async def until(self, condition: Callable[[], object], what: str, limit: int = PATIENCE) -> None:
        """Serve the buses until a condition holds."""

        def served() -> object:
            self.env.buses.serve()
            return condition()

        await self.env.until(served, what, limit)

    async def pause(self, cycles: int) -> None:
        """Let time pass."""
        end = self.env.cycle + cycles
        await self.until(lambda: self.env.cycle >= end, "time", cycles + 1)

    def write(self, **values: int) -> None:
        """Write registers."""
        for name, value in values.items():
            self.registers.write(name, value)

    async def read(self, name: str) -> int:
        """A register, after the writes so far."""
        values: dict[str, int] = {}
        self.registers.read([name], values.update)
        await self.until(lambda: values, f"the register {name}")
        return values[name]

    async def enter(self, table: Table, index: int, layout: Mapping[str, int], **entry: int) -> None:
        """Write one entry of a table."""
        self.registers.write_table(table, index, layout, **entry)
        await self.read("identity")

    async def post(self, ring: int, **fields: int) -> int:
        """Hand over a descriptor, and wait until it is fetched. Returns its cookie."""
        cookie, at = self.env.random.randrange(1, 1 << 16), self._producers[ring]
        address = self._bases["work"] + (ring * RING_ENTRIES + at) * descriptor_bytes(self.config)
        self.memory.write(address, pack_descriptor(self.config, cookie=cookie, **fields))
        self._producers[ring] = producer = (at + 1) % RING_ENTRIES
        self.registers.command("doorbell", ring=ring, producer=producer)
        self.counts["doorbells"] += 1
        deadline = self.env.cycle + PATIENCE
        while await self.read(f"consumer{ring}") != producer:
            if self.env.cycle > deadline:
                raise self.env.hang(f"ring {ring} to fetch {fields}")
        return cookie

    def _collect(self) -> None:
        address = self._bases["completion"] + self._taken % RING_ENTRIES * COMPLETION_BYTES
        entry = self.memory.read(address, COMPLETION_BYTES)
        if (fields := unpack_entry(COMPLETION, entry))["phase"] != self._taken // RING_ENTRIES:
            self.memory.expect(address, entry)
            self._completions.append(fields)
            self._taken = (self._taken + 1) % (2 * RING_ENTRIES)
            self.write(completions_taken=self._taken)

    async def completes(self, event: Event, **fields: int) -> None:
        """The next completion has these fields, and no error unless they say so."""
        await self.until(lambda: self._completions, f"the completion {event.name}")
        wanted, actual = {"event": event, "status": 0} | fields, self._completions.popleft()
        self.env.compare("a completion", wanted, {name: actual[name] for name in wanted})

    async def stays_open(self) -> None:
        """Nothing completes for a while."""
        await self.pause(60)
        self.env.compare("early completions", [], list(self._completions))

    async def gets_mail(self, event: Event, mail: bytes, **fields: int) -> None:
        """The next completion names the next cell, which holds these bytes."""
        cell = self._cells % MAILBOX_CELLS
        await self.completes(event, cell=cell, length=len(mail), cookie=0, **fields)
        self.memory.expect(self._bases["mailbox"] + cell * self.config.cell_bytes, mail)
        self._cells = (self._cells + 1) % (2 * MAILBOX_CELLS)
        self.write(cells_taken=self._cells)
