"""From a set of xPUs to the ports that lead to them, in a switch for two tiers."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data

from upn512.protocol import SwitchConfig
from upn512.protocol.shim import FIELDS
from upn512.protocol.tiers import HASH_BITS, Role, flow_hash

from .bitsets import after, first_in_turn, gate, one_hot
from .linear import linear


def place_layout(config: SwitchConfig) -> data.StructLayout:
    """Where a port is in the fabric, and which ways lead on from there."""
    return data.StructLayout(
        {
            "blocked": data.ArrayLayout(config.spines, config.leaves),  # for each leaf, the spines to avoid
            "address": range(config.xpus),  # of an edge port
            "first_turn": range(config.spines),
            "leaf": range(config.leaves),
            "role": 2,
            "spray": 1,
        }
    )


def on_own_leaf(config: SwitchConfig, place: Any, xpus: Any) -> Any:
    """The edge ports of those `xpus` that are on this leaf."""
    return xpus.word_select(place.leaf, config.edge_ports)


def behind(config: SwitchConfig, place: Any, ports: Any) -> Any:
    """The xPUs that a leaf's `ports` lead to. Any uplink stands for all the other leaves."""
    own, upwards = one_hot(place.leaf, config.leaves), ports[config.edge_ports :].any()
    return Cat(Mux(here, ports[: config.edge_ports], upwards.replicate(config.edge_ports)) for here in own)


def leaves_of(config: SwitchConfig, xpus: Any) -> Any:
    """The leaves that hold one of `xpus`."""
    size = config.edge_ports
    return Cat(xpus[low : low + size].any() for low in range(0, config.xpus, size))


def other_leaves(config: SwitchConfig, place: Any, xpus: Any) -> Any:
    """The same without this leaf."""
    return leaves_of(config, xpus) & ~one_hot(place.leaf, config.leaves)


def open_spines(m: Module, place: Any, leaves: Any) -> Any:
    """The spines that are blocked for none of `leaves` (rule W6)."""
    blocked = Signal.like(place.blocked[0], name="blocked_spines")
    each = [gate(wanted, spines) for wanted, spines in zip(leaves, place.blocked, strict=True)]
    while len(each) > 1:
        each = [*(a | b for a, b in zip(each[::2], each[1::2], strict=False)), *each[len(each) // 2 * 2 :]]
    m.d.comb += blocked.eq(each[0])
    return ~blocked


def hashed_spine(config: SwitchConfig, place: Any, target: Any) -> Any:
    """The spine at which the search starts for this port's flow to `target` (rule W7)."""
    key = Cat(target, Const(0, FIELDS["target"].bits - len(target)), place.address)
    return (linear(key, flow_hash, HASH_BITS) * config.spines >> HASH_BITS)[: len(place.first_turn)]


class UplinkChoice:
    """Rule W7: `choice` holds the first of `usable` from `hashed` on, or with `spray` from the turn on.

    There are `turns` turns, of which `index` is in use.
    """

    def __init__(
        self, m: Module, place: Any, usable: Any, hashed: Any, turns: int = 1, index: Any = 0
    ) -> None:
        self._m, self._index, count = m, index, len(usable)
        self._due = [Signal(count, name=f"uplinks_due{turn}") for turn in range(turns)]
        self._unused = place.role == Role.UNUSED
        self._first = one_hot(place.first_turn, count) | after(place.first_turn, count)
        due = Signal(count, name="uplinks_due")
        in_turn = Array(self._due)[index] if turns > 1 else self._due[0]
        m.d.comb += due.eq(Mux(place.spray, in_turn, one_hot(hashed, count) | after(hashed, count)))
        self.choice = Signal(count, name="uplink")
        m.d.comb += self.choice.eq(first_in_turn(usable, due))

    def taken(self, enable: Any) -> None:
        """While `enable` is high, pass the turn to the spine after the choice."""
        m, later = self._m, ~(self.choice | (self.choice - 1)[: len(self.choice)])
        for turn, due in enumerate(self._due):
            with m.If(self._unused):
                m.d.sync += due.eq(self._first)
            with m.Elif(enable & (self._index == turn) if len(self._due) > 1 else enable):
                m.d.sync += due.eq(later)
