"""The bench, and what its tests share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upn512.host.runtime.loop import Handle
from upn512.host.runtime.memory import Bytes
from upn512.protocol import RunError, SwitchConfig
from upn512.rtl.xpu import Xpu
from upn512.verif.kit.bench import Bench

from .environment import PLANES, XpuEnv, threaded


def _design(config: SwitchConfig) -> Xpu:
    return Xpu(config, PLANES)


BENCH = Bench("xpu", _design, XpuEnv, ("xpu", "xpu_wide", "xpu_packed"), suite="nightly")


def test(**options: Any) -> Callable[[Callable[[XpuEnv], None]], object]:
    """Add a test whose body may block."""
    return lambda body: BENCH.test(least_ports=3, **options)(threaded(body))


def noise(env: XpuEnv, size: int) -> Bytes:
    """Random bytes."""
    return np.frombuffer(env.random.randbytes(size), np.uint8).copy()


def fails(env: XpuEnv, handle: Handle[Any], cause: str) -> None:
    """The operation must fail, and its error must name the cause."""
    try:
        handle.wait()
    except RunError as error:
        env.compare(f"whether {str(error)!r} says {cause!r}", True, cause in str(error))
    else:
        env.compare(f"how this ended: {handle.what}", cause, "without an error")
