"""The groups that a port is a member of."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol import SwitchConfig
from upn512.protocol.shim import FIELDS

from ..common.bitsets import gate, one_hot
from ..common.pipeline import latch_on
from ..common.ram import Ram

GROUP_BITS = FIELDS["group"].bits
GroupCommand = data.StructLayout({"group": GROUP_BITS, "bind": 1, "unbind": 1})


class GroupTable(wiring.Component):
    """A direct-mapped table of groups. A look-up takes one cycle.

    Members
    -------
    own
        The set that holds only this port. A group without it is not entered.
    command
        A pulse on `bind` enters `group`, and one on `unbind` empties its entry.
    members
        With `command.bind`: the group's members.
    look_up, group
        Asks for the entry of `group`.
    found, found_members
        Whether the table held the group of the latest look-up, and its members.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "own": In(config.xpus),
                "command": In(GroupCommand),
                "members": In(config.xpus),
                "look_up": In(1),
                "group": In(GROUP_BITS),
                "found": Out(1),
                "found_members": Out(config.xpus),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        count, command = self.config.groups, self.command
        entry = data.StructLayout({"members": self.config.xpus, "group": GROUP_BITS})
        m.submodules.entries = entries = Ram(entry, count)
        written, read = command.group[: exact_log2(count)], self.group[: exact_log2(count)]

        in_use = Signal(count)
        changed = one_hot(written, count)
        with m.If(command.bind | command.unbind):
            joins = command.bind & (self.members & self.own).any()
            m.d.sync += in_use.eq(in_use & ~changed | gate(joins, changed))
        m.d.comb += entries.write(written, 0, command.bind)
        m.d.comb += [entries.write_data.members.eq(self.members), entries.write_data.group.eq(command.group)]

        m.d.comb += entries.read(read, self.look_up)
        being_written = command.bind & (written == read)
        present = latch_on(m, self.look_up, in_use.bit_select(read, 1) & ~being_written, "present")
        entries.check_only(present)
        wanted = latch_on(m, self.look_up, self.group, "wanted")
        m.d.comb += [
            self.found.eq(present & (entries.read_data.group == wanted)),
            self.found_members.eq(entries.read_data.members),
        ]
        return m
