"""Interfaces for `wiring.connect` that are made of signals which already exist."""

from typing import Any

from amaranth.lib import wiring


def bundle(signature: wiring.Signature, **signals: Any) -> Any:
    """An interface of `signature` whose members are `signals`.

    A block that can be generated alone keeps plain pins, and offers its neighbours a bundle of them.
    """
    if signals.keys() != signature.members.keys():
        raise ValueError(
            f"a bundle needs the members {', '.join(signature.members)}, not {', '.join(signals)}"
        )
    interface = wiring.PureInterface(signature)
    vars(interface).update(signals)
    return interface
