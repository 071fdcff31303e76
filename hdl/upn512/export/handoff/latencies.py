"""The latencies in the data sheets."""

from upn512.protocol import SwitchConfig


def latencies(block: str, config: SwitchConfig) -> list[tuple[str, int]]:
    """What each latency runs between, and its cycles."""
    return []
