"""The tables of docs/registers.md. `python -m upn512.export.register_tables FILE` rewrites them in place."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from upn512.protocol import SwitchConfig
from upn512.protocol.registers import IRQ_CAUSES, Access, Register, global_registers, port_registers
from upn512.tools import write_atomically

MARK = "<!-- The rest is written by `make docs`. -->\n"


def _table(title: str, registers: Iterable[Register]) -> Iterator[str]:
    yield from (
        "",
        f"## {title}",
        "",
        "| Offset | Name | Access | Bits | Reset | Meaning |",
        "|---" * 6 + "|",
    )
    for register in registers:
        has_reset = register.access in (Access.SETTING, Access.CONSTANT) or register.reset
        doc = register.doc.rstrip(".")
        if register.access is Access.COMMAND:
            doc += "".join(f". `{f.name}`: bits {f.low + f.bits - 1}:{f.low}" for f in register.fields)
        cells = (f"0x{register.offset:03X}", f"`{register.name}`", register.access.value, register.bits)
        yield "| " + " | ".join(map(str, (*cells, register.reset if has_reset else "", doc))) + " |"


def with_tables(page: str) -> str:
    """The page with everything after `MARK` written afresh, for the defaults with all optional registers."""
    config = SwitchConfig(ecc=True, pause_frames=True)
    tiered = SwitchConfig(leaves=2, spines=4)
    port = port_registers(config).values()
    with_phy = port_registers(SwitchConfig(phy="100gbase-r", width=128))
    lines = [
        *_table("Global page", global_registers(config).values()),
        *_table("Port page", (register for register in port if register.access is not Access.COUNTER)),
        *_table(
            "Port page, with a PHY",
            (with_phy[name] for name in with_phy if name not in port_registers(config)),
        ),
        *_table(
            "Global page, for two tiers",
            (each for name, each in global_registers(tiered).items() if name not in global_registers(config)),
        ),
        *_table(
            "Port page, for two tiers",
            (each for name, each in port_registers(tiered).items() if name not in port_registers(config)),
        ),
        *("", "## Interrupt causes", "", "| Bit | Name | Meaning |", "|---|---|---|"),
        *(f"| {bit} | `{name}` | {doc} |" for bit, (name, doc) in enumerate(IRQ_CAUSES.items())),
        *("", "## Counters", "", "| Offset | Name | Counts |", "|---|---|---|"),
        *(
            f"| 0x{register.offset:03X} | `{register.name}` | {register.doc.rstrip('.')} |"
            for register in port
            if register.access is Access.COUNTER
        ),
    ]
    return page.partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    write_atomically(path, with_tables(path.read_text(encoding="utf-8")))
