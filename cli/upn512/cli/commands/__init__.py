"""The subcommands of `upn`, by name, with their line of help.

Each is the module of that name here, imported only when it is chosen. It has `add_arguments(parser)`
and `run(args) -> Report`, or is a package with `COMMANDS` of its own.
"""

COMMANDS: dict[str, str] = {
    "run": "run one collective, and check it against the golden model",
    "bench": "measure the switch under load",
    "replay": "time a training step from a workload file or a trace",
    "plan": "size a fabric of 64 to 1,024 xPUs for each link medium",
    "generate": "write Verilog, with its data sheet, registers and bench",
    "synth": "report area and clock on an FPGA or in gates",
    "regress": "run the cocotb and pyuvm regressions",
    "setup": "install the EDA tools",
    "doctor": "report which EDA tools are used",
}
