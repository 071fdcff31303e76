"""The parser: where a frame goes, or why it is dropped."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol import DType, Op, SwitchConfig
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import GROUP_PREFIX, PORT_PREFIX, VLAN_ETHERTYPE
from upn512.protocol.events import PARSER_EVENTS
from upn512.protocol.operands import widen_code
from upn512.protocol.shim import FIELDS, HEADER_BYTES, MAX_LISTED, Kind

from ..common.assertions import invariant
from ..common.beats import beat_layout, check_stream
from ..common.bitsets import gate, one_hot
from ..common.events import events_layout
from ..common.header import HeaderReader
from ..common.interfaces import bundle
from ..common.pipeline import delay_beats, flop, latch_on
from .groups import GroupCommand, GroupTable

PARSER_LATENCY = 3
ParserSettings = data.StructLayout({"shim_ethertype": 16, "compute_enable": 1, "check_source": 1})


def route_layout(config: SwitchConfig) -> data.StructLayout:
    """The parser's verdict. The three flags are low unless their beat is valid."""
    return data.StructLayout(
        {
            "ports": config.ports,  # of a multicast
            "port": range(config.ports),  # of anything else
            "tclass": range(config.traffic_classes),
            "multicast": 1,
            "forward": 1,  # on the last beat: keep the frame for the forwarding crossbar
            "contribute": 1,  # on the last beat: keep it for an engine
            "early": 1,  # on the beat that ends the Ethernet header: the frame may cut through
        }
    )


class Parsed(wiring.Signature):
    """The frames of a port with the parser's verdicts, seen from the parser.

    Members
    -------
    beat
        The frames.
    route
        Where the frame on `beat` goes.
    charged
        With a last beat: the link has charged credits for this frame.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {"beat": Out(beat_layout(config)), "route": Out(route_layout(config)), "charged": Out(1)}
        )


class ParserControl(wiring.Signature):
    """What a port's registers tell its parser.

    Members
    -------
    settings
        The registers `shim_ethertype`, `compute_enable` and `check_source`.
    reach
        The ports that this port may send to.
    group_command
        A pulse on `bind` enters `group` in the table, and one on `unbind` empties its entry.
    members
        With `group_command.bind`: the group's members.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "settings": Out(ParserSettings),
                "reach": Out(config.ports),
                "group_command": Out(GroupCommand),
                "members": Out(config.ports),
            }
        )


def traffic_class(config: SwitchConfig, priority: Any) -> Any:
    """The class of a priority."""
    return Mux(priority < config.traffic_classes, priority, config.traffic_classes - 1)


class Parser(wiring.Component):
    """Applies the ingress checks, rules P1 to P5, with a latency of three cycles.

    It takes a beat in every cycle, and frames of any length back to back. A frame that ends `bad` gets
    no verdict and no event.

    Members
    -------
    number
        This port's number. Keep it constant.
    settings
        The registers `shim_ethertype`, `compute_enable` and `check_source`.
    reach
        The ports that this port may send to.
    cut_through
        The ports that take a frame before its end has arrived.
    group_command
        A pulse on `bind` enters `group` in the table, and one on `unbind` empties its entry.
    members
        With `group_command.bind`: the group's members.
    i
        The frames.
    o
        The same frames, three cycles later.
    route
        Where the frame on `o` goes.
    events
        Beside a last beat on `o`: a pulse for the first check that the frame failed.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "number": In(range(config.ports)),
                "settings": In(ParserSettings),
                "reach": In(config.ports),
                "cut_through": In(config.ports),
                "group_command": In(GroupCommand),
                "members": In(config.ports),
                "i": In(beat_layout(config)),
                "o": Out(beat_layout(config)),
                "route": Out(route_layout(config)),
                "events": Out(events_layout(PARSER_EVENTS)),
            }
        )
        self.control = bundle(
            ParserControl(config).flip(),
            settings=self.settings,
            reach=self.reach,
            group_command=self.group_command,
            members=self.members,
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.config
        own = flop(m, one_hot(self.number, config.ports), "own")

        # Capture: collect the header.
        captured = delay_beats(m, self.i, 1, "captured")
        header = HeaderReader(m, config, self.i, captured.data)
        field = header.field
        beats = Signal(range(config.max_frame_beats + 1), reset_less=True)
        with m.If(self.i.valid):
            m.d.sync += beats.eq(Mux(self.i.first, 1, beats + 1))

        # Classify: make the tests that need only header fields, and look up the group.
        classified = delay_beats(m, captured, 1, "classified")
        to_group = field("target_prefix") == GROUP_PREFIX
        to_port = (field("target_prefix") == PORT_PREFIX) & (field("target") < config.ports)
        has_shim = self.settings.compute_enable & (field("ethertype") == self.settings.shim_ethertype)
        own_source = (field("source_prefix") == PORT_PREFIX) & (field("source") == self.number)
        is_request = field("kind") == Kind.REQUEST

        def note(name: str, value: Any) -> Any:
            return latch_on(m, captured.valid, value, name)

        shim, multicast, known = (
            note("shim", has_shim),
            note("multicast", to_group),
            note("known", to_group | to_port),
        )
        forged = note("forged", self.settings.check_source & ~own_source)
        tagged, priority = (
            note("tagged", field("ethertype") == VLAN_ETHERTYPE),
            note("priority", field("priority")),
        )
        port = note("port", field("target")[: len(self.number)])
        port_set = note("port_set", one_hot(field("target"), config.ports))
        request, dispatch = note("request", is_request), note("dispatch", field("kind") == Kind.DISPATCH)
        whole_group = note("whole_group", field("whole_group"))
        well_formed = note("well_formed", self._well_formed(header, to_group))
        needed = note("needed", field("payload_offset") + gate(~is_request, field("length")))
        arrived = note("arrived", (beats * config.beat_bytes - captured.empty).as_unsigned())
        header_ends = flop(m, header.at[FIELDS["priority"].offset // config.beat_bytes], "header_ends")

        m.submodules.groups = groups = GroupTable(config)
        m.d.comb += [
            groups.own.eq(own),
            groups.command.eq(self.group_command),
            groups.members.eq(self.members),
            groups.look_up.eq(captured.valid & captured.last & ~captured.bad),
            groups.group.eq(Mux(to_group, field("target"), field("group"))),
        ]

        # Decide: make the tests on sets of ports. The first check that fails is counted.
        members, listed = groups.found_members, header.listed_ports
        uses_list = shim & (request | dispatch)
        addressed = Signal(config.ports)
        with m.If(shim & dispatch):
            m.d.comb += addressed.eq(listed)
        with m.Elif(shim & request):
            m.d.comb += addressed.eq(own | listed | gate(whole_group, members))
        with m.Else():
            m.d.comb += addressed.eq(Mux(multicast, members & ~own, port_set))
        lists_non_member = uses_list & (header.unknown_port | (listed & ~members).any())
        alone = multicast & ~shim & ~(members & ~own).any()
        failures = {
            "drop_source": forged,
            "drop_unknown": ~known,
            "drop_malformed": shim & (~well_formed | (arrived < needed)),
            "drop_group": (shim | multicast) & (~groups.found | lists_non_member | alone),
            "drop_tenant": (addressed & ~self.reach).any(),
        }
        passed = classified.valid & classified.last & ~classified.bad
        for cause, failed in failures.items():
            m.d.sync += self.events[cause].eq(passed & failed)
            passed &= ~failed
        may_cut = (port_set & self.reach & self.cut_through).any()
        m.d.sync += [
            self.route.forward.eq(passed & (~shim | dispatch)),
            self.route.contribute.eq(passed & shim & ~dispatch),
            self.route.early.eq(
                header_ends & ~classified.last & known & ~multicast & ~shim & ~forged & may_cut
            ),
        ]
        with m.If(classified.valid):
            m.d.sync += [
                self.route.ports.eq(addressed),
                self.route.port.eq(port),
                self.route.multicast.eq(multicast),
                self.route.tclass.eq(gate(shim | tagged, traffic_class(config, priority))),
            ]
        m.d.comb += self.o.eq(delay_beats(m, classified, 1, "decided"))

        check_stream(m, self.i, "i")
        verdicts = Cat(self.route.forward, self.route.contribute, self.events)
        good_end = self.o.valid & self.o.last & ~self.o.bad
        invariant(m, sum(verdicts) == good_end, "a good frame gets one verdict: {:#x}", verdicts)
        return m

    def _well_formed(self, header: HeaderReader, to_group: Any) -> Any:
        """Whether the shim passes rule P3, but for the check of the frame's length."""
        config, field = self.config, header.field
        kind, offset, listed, length = (
            field("kind"),
            field("payload_offset"),
            field("listed"),
            field("length"),
        )
        laid_out = (
            (listed <= MAX_LISTED)
            & (offset <= MAX_PAYLOAD_OFFSET)
            & (offset[: exact_log2(config.beat_bytes)] == 0)
            & (offset >= HEADER_BYTES + Cat(0, listed[: MAX_LISTED.bit_length()]))
        )
        whole_elements = Cat(
            (field("dtype") == dtype) & (length[: exact_log2(dtype.itemsize)] == 0) for dtype in config.dtypes
        ).any()
        reducible = whole_elements & self._has_arithmetic(header) & (field("slot") < config.slots)
        reducible &= length <= config.slot_bytes
        for_engine = kind.matches(Kind.PUSH, Kind.ANSWER) | (kind == Kind.REQUEST) & (
            field("target") == self.number
        )
        for_list = (kind == Kind.DISPATCH) & (field("target") == field("group")) & (listed != 0)
        return laid_out & Mux(to_group, for_list, for_engine & reducible)

    def _has_arithmetic(self, header: HeaderReader) -> Any:
        """Whether the engines have the operation and the result's type, and a slot holds the result."""
        config, field = self.config, header.field
        if not config.mixed_precision:
            return field("op") <= Op.MAX
        widens = Cat(
            (field("dtype") == dtype) & (field("widen") == widen_code(wider))
            for dtype in config.dtypes
            for wider in dtype.wider
        ).any()
        has_result = (field("widen") == 0) | widens & (field("length") <= config.slot_bytes // 2)
        return has_result & ~((field("op") == Op.AVG) & (field("dtype") == DType.INT32))
