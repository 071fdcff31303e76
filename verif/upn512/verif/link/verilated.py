"""Any component's exported Verilog in Verilator, stepped from Python."""

import ctypes
import tempfile
import weakref
from pathlib import Path
from typing import Any

from upn512.export.verilog import convert
from upn512.protocol.config import ceil_div
from upn512.tools import verilate_library

_DRIVER = """#include "V{top}.h"
struct Model {{
    VerilatedContext context;
    V{top}* top;
}};
extern "C" {{
Model* create(int seed, void** ports) {{
    Model* model = new Model;
    model->context.threads(1);
    model->context.randReset(2);
    model->context.randSeed(seed);
    model->top = new V{top}(&model->context);
    {ports}
    return model;
}}
void settle(Model* model) {{ model->top->clk = 0; model->top->eval(); }}
void tick(Model* model) {{ settle(model); model->top->clk = 1; model->top->eval(); }}
void reset(Model* model) {{ model->top->rst = 1; tick(model); model->top->rst = 0; }}
void destroy(Model* model) {{ Verilated::threadContextp(&model->context); delete model->top; delete model; }}
}}
"""


class Build:
    """A compiled component. Reading a RAM word while it is written gives wrong bits."""

    def __init__(self, component: Any) -> None:
        design = convert(component, "block")
        self.ports = list(design.ports)
        addresses = " ".join(f"*ports++ = &model->top->{port.name};" for port in self.ports)
        with tempfile.TemporaryDirectory() as folder:
            driver = Path(folder, "driver.cpp")
            driver.write_text(_DRIVER.format(top=design.top, ports=addresses))
            path = verilate_library(
                top=design.top,
                verilog=design.write(Path(folder)),
                cpp=[driver],
                flags=["-DUPN_RAM_COLLISIONS"],
            )
        self.library = ctypes.CDLL(str(path))
        self.library.create.restype = ctypes.c_void_p


class Verilated:
    """One instance, with junk in its registers and RAM, after one cycle of reset. Index it by port name."""

    def __init__(self, build: Build, seed: int = 0) -> None:
        self._library = build.library
        addresses = (ctypes.c_void_p * len(build.ports))()
        self._model = ctypes.c_void_p(self._library.create(seed % 1_000_000 + 1, addresses))
        weakref.finalize(self, self._library.destroy, self._model)
        self._ports = {
            port.name: memoryview((ctypes.c_char * ceil_div(port.width, 8)).from_address(address)).cast("B")
            for port, address in zip(build.ports, addresses, strict=True)
        }
        for port in build.ports:
            if not port.output:
                self[port.name] = 0
        self.reset()

    def __getitem__(self, name: str) -> int:
        return int.from_bytes(self._ports[name], "little")

    def __setitem__(self, name: str, value: int) -> None:
        port = self._ports[name]
        port[:] = value.to_bytes(len(port), "little")

    def settle(self) -> None:
        """Bring the outputs up to date with the inputs."""
        self._library.settle(self._model)

    def tick(self) -> None:
        """One clock edge."""
        self._library.tick(self._model)

    def reset(self) -> None:
        """One clock edge in reset."""
        self._library.reset(self._model)
