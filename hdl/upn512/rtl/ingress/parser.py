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
    """Where a frame goes in this switch. The three flags are low unless their beat is valid."""
    return _route_layout(config, config.ports, {})


def address_route_layout(config: SwitchConfig) -> data.StructLayout:
    """The parser's verdict. In two tiers it names xPUs, and a router turns those into ports."""
    # On the beat that ends the Ethernet header: a unicast with an 802.1Q tag, which may be marked.
    return _route_layout(config, config.xpus, {"tagged": 1} if config.leaves else {})


def _route_layout(config: SwitchConfig, ports: int, more: dict[str, int]) -> data.StructLayout:
    return data.StructLayout(
        {
            "ports": ports,  # of a multicast
            "port": range(ports),  # of anything else
            "tclass": range(config.traffic_classes),
            "multicast": 1,
            "forward": 1,  # on the last beat: keep the frame for the forwarding crossbar
            "contribute": 1,  # on the last beat: keep it for an engine
            "early": 1,  # on the beat that ends the Ethernet header: the frame may cut through
            **more,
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
                "reach": Out(config.xpus),
                "group_command": Out(GroupCommand),
                "members": Out(config.xpus),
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
        This port's number, or in two tiers its xPU's. Keep it constant.
    trunk
        In two tiers: the port leads to another switch (rules W2 and W3).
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
                "number": In(range(config.xpus)),
                **({"trunk": In(1)} if config.leaves else {}),
                "settings": In(ParserSettings),
                "reach": In(config.xpus),
                "cut_through": In(config.xpus),
                "group_command": In(GroupCommand),
                "members": In(config.xpus),
                "i": In(beat_layout(config)),
                "o": Out(beat_layout(config)),
                "route": Out(address_route_layout(config)),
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
        itself = one_hot(self.number, config.xpus)
        own = flop(m, gate(~self.trunk, itself) if config.leaves else itself, "own")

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
        to_port = (field("target_prefix") == PORT_PREFIX) & (field("target") < config.xpus)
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
        wrong_source = self.settings.check_source & ~own_source
        if config.leaves:
            # Engines take the source address for the rank.
            some_xpu = (field("source_prefix") == PORT_PREFIX) & (field("source") < config.xpus)
            wrong_source = Mux(self.trunk, has_shim & ~some_xpu, wrong_source | has_shim & ~own_source)
        forged = note("forged", wrong_source)
        tagged, priority = (
            note("tagged", field("ethertype") == VLAN_ETHERTYPE),
            note("priority", field("priority")),
        )
        port = note("port", field("target")[: len(self.number)])
        port_set = note("port_set", one_hot(field("target"), config.xpus))
        request, dispatch = note("request", is_request), note("dispatch", field("kind") == Kind.DISPATCH)
        whole_group = note("whole_group", field("whole_group"))
        well_formed = note("well_formed", self._well_formed(header, to_group))
        needed = note("needed", field("payload_offset") + gate(~is_request, field("length")))
        arrived = note("arrived", (beats * config.beat_bytes - captured.empty).as_unsigned())
        header_ends = flop(m, header.at[FIELDS["priority"].offset // config.beat_bytes], "header_ends")

        m.submodules.groups = groups = GroupTable(config)
        m.d.comb += [
            groups.own.eq(Mux(self.trunk, -1, own) if config.leaves else own),
            groups.command.eq(self.group_command),
            groups.members.eq(self.members),
            groups.look_up.eq(captured.valid & captured.last & ~captured.bad),
            groups.group.eq(Mux(to_group, field("target"), field("group"))),
        ]

        # Decide: make the tests on sets of ports. The first check that fails is counted.
        members, listed = groups.found_members, header.listed_ports
        uses_list = shim & (request | dispatch)
        addressed = Signal(config.xpus)
        with m.If(shim & dispatch):
            m.d.comb += addressed.eq(listed)
        with m.Elif(shim & request):
            m.d.comb += addressed.eq(own | listed | gate(whole_group, members))
        with m.Else():
            m.d.comb += addressed.eq(Mux(multicast, members & ~own, port_set))
        malformed, needs_group = shim & (~well_formed | (arrived < needed)), shim | multicast
        forwarded, contributed = ~shim | dispatch, shim & ~dispatch
        if config.leaves:
            is_reply = self.trunk & has_shim & (field("kind") >= Kind.RESULT)
            reply = note("reply", is_reply)
            excepts = is_reply & (field("kind") == Kind.NOTICE) & (field("destination") < config.xpus)
            excepted = note("excepted", gate(excepts, one_hot(field("destination"), config.xpus)))
            with m.If(reply & multicast):
                m.d.comb += addressed.eq(members & ~excepted)
            malformed = ~reply & (malformed | self.trunk & shim & request)
            needs_group = Mux(self.trunk, multicast, needs_group)
            forwarded, contributed = forwarded | reply, contributed & ~reply
            m.d.sync += self.route.tagged.eq(header_ends & known & ~multicast & tagged)
        lists_non_member = uses_list & (header.unknown_port | (listed & ~members).any())
        alone = multicast & ~shim & ~(members & ~own).any()
        failures = {
            "drop_source": forged,
            "drop_unknown": ~known,
            "drop_malformed": malformed,
            "drop_group": needs_group & (~groups.found | lists_non_member | alone),
            "drop_tenant": (addressed & ~self.reach).any(),
        }
        passed = classified.valid & classified.last & ~classified.bad
        for cause, failed in failures.items():
            m.d.sync += self.events[cause].eq(passed & failed)
            passed &= ~failed
        may_cut = (port_set & self.reach & self.cut_through).any()
        m.d.sync += [
            self.route.forward.eq(passed & forwarded),
            self.route.contribute.eq(passed & contributed),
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
