"""Finds each block's outputs, registers and named values, under the names that the Verilog gives them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from amaranth.hdl import Format
from amaranth.lib.wiring import In

from upn512.export.verilog.fields import fields_of
from upn512.export.verilog.logic import LogicModule
from upn512.export.verilog.names import identifier
from upn512.export.verilog.scope import Scope, elaborate
from upn512.export.verilog.statements import writes
from upn512.export.verilog.writer import deep_recursion
from upn512.protocol import DType, Op, link, shim
from upn512.rtl.common.structure import BlockType, Structure, flat_ports
from upn512.rtl.reduce.layouts import Reply

from .blocks import INPUT, INSIDE, OUTPUT, Block, Names, Trace

_CODES: dict[str, type[IntEnum]] = {
    r".*[ ._]op": Op,
    r".*[ ._]dtype": DType,
    r".*body\.type": link.WordType,
    r".* (header|reply)\w*[._]kind|replier prepared": shim.Kind,
    r"replier row": Reply,
    r".*llr_tx_state": link.TxState,
    r".*llr_rx_state": link.RxState,
    r".*_frame_action": link.FrameAction,
}
"""Codes that the RTL holds in plain vectors, by a pattern for "<module> <signal>.<field>"."""
_WIDEST = 1024
"""Simulators leave very wide vectors out of their waves."""


def outline(component: Any, top: str) -> Block:
    """The blocks of a component whose module is called `top`. Only the top one shows its inputs."""
    with deep_recursion():
        return _block(component, top, {}, with_inputs=True)._replace(title=top, scope=top)


def _block(component: Any, name: str, known: dict[BlockType, Block], *, with_inputs: bool = False) -> Block:
    if not isinstance(component, Structure):
        return _logic(elaborate(component, name), with_inputs)[1]
    component._MustUse__silence = True  # looked at, never elaborated
    children = []
    for instance in component.instances:
        if instance.block_type not in known:
            known[instance.block_type] = _block(instance.block_type.build(), instance.block_type.name, known)
        children.append(
            known[instance.block_type]._replace(title=instance.name, scope=identifier(instance.name))
        )
    ports = flat_ports(component) if with_inputs else ()
    traces = (
        trace._replace(role=INPUT if flow == In else OUTPUT)
        for port, flow, value in ports
        for trace in _traces(name, identifier(port), value)
    )
    return Block("", "", tuple(traces), tuple(children))


def _logic(scope: Scope, with_inputs: bool = False) -> tuple[LogicModule, Block]:
    inner = [_logic(child) for _, child in scope.children]
    module = LogicModule(scope, [child for child, _ in inner])
    shown = {port.name: value for port, value in module.ports if port.output or with_inputs}
    shown |= {module.names[id(piece.signal)]: piece.signal for piece in module.pieces if piece.domain}
    traces = [trace for name, value in shown.items() for trace in _traces(scope.kind, name, value)]
    for key, signal in scope.driven.items():
        if module.names[key] not in shown:
            traces += [
                t for t in _traces(scope.kind, module.names[key], signal) if t.label == t.signal and t.names
            ]
    roles = {port.name: OUTPUT if port.output else INPUT for port, _ in module.ports}
    # Several blocks may share a layout, and each drive only its own fields of it.
    written: dict[str, int] = defaultdict(int)
    for write in writes(scope.statements):
        written[module.names[id(write.signal)]] |= write.mask
    traces = [
        trace._replace(role=roles.get(trace.signal, INSIDE))
        for trace in traces
        if written.get(trace.signal, -1) >> trace.low & (1 << trace.width) - 1
    ]
    # A block's state comes first.
    traces.sort(key=lambda trace: not (trace.names and trace.label.endswith("state")))
    children = (
        block._replace(title=title, scope=instance)
        for (title, _), instance, (_, block) in zip(scope.children, module.instances, inner, strict=False)
    )
    return module, Block("", "", tuple(traces), tuple(children))


def _traces(module: str, name: str, value: Any) -> Iterator[Trace]:
    size = len(value)
    if not 0 < size <= _WIDEST:
        return
    fields = [(f"{name}.{field}", low, width) for field, low, width in fields_of(value)]
    if not fields:
        yield Trace(name, name, size, 0, size, _own_names(module, value) or _code_names(module, name, size))
    if not fields and name.endswith("body") and size == link.BODY_BITS:
        fields = [(f"{name}.type", 0, link.SEQ_FIELDS["type"])]
    for label, low, width in fields:
        yield Trace(label, name, size, low, width, _code_names(module, label, width))


def _own_names(module: str, signal: Any) -> Names | None:
    """Those of an enumeration's members, or of an FSM's states."""
    shape = getattr(signal, "_format", None)
    if isinstance(shape, Format.Enum):
        return Names(identifier(f"{module}_{signal.name}"), tuple(shape._variants.items()))
    if not callable(getattr(signal, "decoder", None)):
        return None
    states = []
    for code in range(1 << len(signal)):
        try:
            states.append((code, signal.decoder(code).rpartition("/")[0]))
        except KeyError:
            break
    return Names(identifier(f"{module}_{signal.name}"), tuple(states))


def _code_names(module: str, label: str, width: int) -> Names | None:
    for pattern, codes in _CODES.items():
        if re.fullmatch(pattern, f"{module} {label}") and width == max(codes).bit_length():
            title = f"{codes.__module__.rpartition('.')[2]}_{codes.__name__}"
            return Names(title, tuple((code.value, code.name) for code in codes))
    return None
