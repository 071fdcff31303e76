"""Proofs that a mutant behaves like the original, for any inputs and any length of time.

Both start from the same arbitrary state, in reset. They must agree on every output, except on the
fields beside a `valid` that is low. RAMs are cut out: both get the same arbitrary read data, and must
agree on every access.
"""

import json
import re
import signal
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from upn512.export.verilog import Design
from upn512.protocol import RunError
from upn512.tools import cached, find_tool, run_tool, tool_env

from .mutants import NETLIST, SELECT, SELECT_BITS, Mutated, run_yosys

_INDUCTION = "&get; &scl; &scorr -C 100; &put"
_SEARCH = "dc2; &get; &scorr -F 2 -C 1000; &put; pdr -T 3"
PROOF_SECONDS = 6
_BYTES_A_SECOND = 10_000_000
"""A proof gets a second more for this much miter, which ABC must first read."""
_MITER, _REACH = "miter.blif", "reach.json"
_RAM_GUARDS = {
    "write_enable": None,
    "write_address": "write_enable",
    "write_data": "write_enable",
    "read_enable": None,
    "read_address": "read_enable",
}

Bits = list[int | str]
"""Nets in Yosys's JSON: numbers, or constants such as "1"."""


def is_equivalent(mutated: Mutated, number: int, *, thorough: bool = True) -> bool:
    """Whether ABC proves it, by one step of induction unless `thorough`. Running out of time gives False."""
    key = [Path(__file__), mutated.folder / NETLIST]
    folder = cached("miter", key, lambda out: _write_miter(mutated, out))
    apart = int(json.loads((folder / _REACH).read_text()).get(str(number), "0"), 16)
    # Many mutants change nothing in any state, which SAT shows at once if the two share all of it.
    if _proves(folder, number, 0, ()):
        return True
    if any(port.name.endswith("_clk") for port in mutated.design.ports):
        return False  # induction would take all clocks for one
    return _proves(folder, number, apart, (_INDUCTION, *[_SEARCH] * thorough))


def _proves(folder: Path, number: int, apart: int, steps: tuple[str, ...]) -> bool:
    values = {SELECT: number, "apart": apart}
    head, body = (folder / _MITER).read_text().split(".outputs differs\n")
    tied = re.compile(rf" (({SELECT}|apart)(?:\[(\d+)\])?)(?=\s)")
    constants = "".join(
        f".names {net}\n" + "1\n" * (values[name] >> int(bit or 0) & 1)
        for net, name, bit in tied.findall(head)
    )
    # If induction leaves no flip-flop, `pdr` declines; what is left is then a question for SAT.
    script = "; ".join((f"read_blif {_MITER}", "strash", *steps, "comb", "cone -O 0", "dsat -C 1000"))
    # A limit on processor time gives the same verdict on a busy machine as on an idle one.
    seconds = PROOF_SECONDS + len(body) // _BYTES_A_SECOND
    limited = ["sh", "-c", f'ulimit -c 0; ulimit -S -t {seconds}; exec "$@"', "sh"]
    with tempfile.TemporaryDirectory(prefix="upn-proof-") as scratch:
        Path(scratch, _MITER).write_text(f"{tied.sub('', head)}.outputs differs\n{constants}{body}")
        try:
            command: list[str | Path] = [*limited, find_tool("yosys-abc"), "-c", script]
            output = run_tool(command, cwd=Path(scratch), env=tool_env("yosys"))
        except RunError as error:
            if f"signal {signal.SIGXCPU.value} " in str(error):
                return False
            raise
    if "non-driven" in output or not re.search(
        r"Property proved|UNDECIDED|SATISFIABLE|can only solve", output
    ):
        raise RunError(f"ABC gave no verdict on mutant {number}: {output[-500:]}")
    return "Property proved" in output or "UNSATISFIABLE" in output


def _write_miter(mutated: Mutated, folder: Path) -> None:
    design = mutated.design
    (folder / NETLIST).write_bytes((mutated.folder / NETLIST).read_bytes())
    # With a cell for each bit, a mutant in one bit of a wide register reaches only that bit.
    bitwise = "simplemap t:$mux t:$and t:$or t:$xor t:$not"
    run_yosys(
        [f"read_rtlil {NETLIST}", "flatten", bitwise, "opt_clean -purge", "write_json flat.json"], folder
    )
    step = _one_cycle(json.loads((folder / "flat.json").read_text())["modules"][design.top], design)
    (folder / "step.json").write_text(json.dumps({"modules": {"step": step}}))
    # In hexadecimal, since Python refuses decimals of over 4,300 digits, and a large block has more state.
    (folder / _REACH).write_text(json.dumps({number: hex(bits) for number, bits in _reach(step).items()}))
    sizes = {name: len(port["bits"]) for name, port in step["ports"].items()}
    (folder / "miter.v").write_text(_miter(sizes))
    script = [
        "read_json step.json",
        "read_verilog miter.v",
        "proc",
        "simplemap",
        "techmap",
        "opt_clean -purge",
    ]
    script += ["hierarchy -top miter", "flatten", "setundef -zero -undriven", "opt_clean -purge"]
    run_yosys([*script, f"write_blif {_MITER}"], folder)


def _one_cycle(module: dict[str, Any], design: Design) -> dict[str, Any]:
    """A module without state: from `state` and `inputs` to `next`, and to `seen`, which counts if `cared`."""
    nets = {name: port["bits"] for name, port in module["ports"].items()}
    inputs: Bits = [bit for port in design.ports if not port.output for bit in nets[port.name]]
    observed = list(_outputs(design, nets))
    state: Bits = []
    following: Bits = []
    cells = {}
    for name, cell in module["cells"].items():
        pins = cell["connections"]
        if cell["type"] == "$dff":
            state += pins["Q"]
            following += pins["D"]
        elif cell["type"].startswith(("$adff", "$mem")):
            for pin, bits in pins.items():
                if cell["port_directions"][pin] == "output":
                    inputs += bits
                else:
                    observed += [(bit, "1") for bit in bits]
        elif cell["type"] == design.ram:
            inputs += pins["read_data"]
            observed += [
                (bit, pins[on][0] if on else "1") for pin, on in _RAM_GUARDS.items() for bit in pins[pin]
            ]
        elif cell["type"] != "$scopeinfo":
            cells[name] = cell
    given = {"rst": nets["rst"], SELECT: nets[SELECT], "inputs": inputs, "state": state}
    made = {"next": following, "seen": [bit for bit, _ in observed], "cared": [on for _, on in observed]}
    ports = {name: {"direction": "input", "bits": bits} for name, bits in given.items()}
    ports |= {name: {"direction": "output", "bits": bits} for name, bits in made.items()}
    return {"ports": ports, "cells": cells}


def _reach(step: dict[str, Any]) -> dict[int, int]:
    """For each mutant, the set of state bits that it has a path to."""
    ports = {name: port["bits"] for name, port in step["ports"].items()}
    follows: dict[int | str, Bits] = defaultdict(list)
    switches: dict[int, Bits] = defaultdict(list)
    for name, cell in step["cells"].items():
        pins = cell["connections"]
        follows[name] = pins["Y"]
        for bit in {bit for pin in pins if pin != "Y" for bit in pins[pin] if isinstance(bit, int)}:
            follows[bit].append(name)
        if cell["type"] == "$eq" and pins["A"] == ports[SELECT]:
            switches[int("".join(reversed(pins["B"])), 2)].append(name)
    for following, state in zip(ports["next"], ports["state"], strict=True):
        follows[following].append(state)
    reach = {}
    for number, pending in switches.items():
        found = set(pending)
        while pending:
            fresh = set(follows[pending.pop()]) - found
            found |= fresh
            pending += fresh
        reach[number] = sum(1 << index for index, bit in enumerate(ports["state"]) if bit in found)
    return reach


def _outputs(design: Design, nets: dict[str, Bits]) -> Iterator[tuple[int | str, int | str]]:
    """Each output bit, with the bit that says whether it counts."""
    for port in (port for port in design.ports if port.output):
        bits = nets[port.name]
        valid = {
            name.removesuffix("valid"): low for name, low, _ in port.fields if name.split(".")[-1] == "valid"
        }
        for name, low, width in port.fields or [("", 0, port.width)]:
            guard = next((bit for scope, bit in valid.items() if name.startswith(scope) and bit != low), None)
            yield from ((bit, "1" if guard is None else bits[guard]) for bit in bits[low : low + width])


def _miter(sizes: dict[str, int]) -> str:
    inputs, state, seen = (f"[{sizes[name] - 1}:0]" for name in ("inputs", "state", "seen"))
    return f"""
module miter(input clk, input [7:0] dice, input [{SELECT_BITS - 1}:0] {SELECT}, input {inputs} inputs,
             input {state} start, apart, output differs);
  wire rst = &dice;  // possible in any cycle, but rare in the random runs that guide the induction
  reg running = 0;
  reg {state} good = 0, bad = 0;
  wire {state} good_next, bad_next;
  wire {seen} good_seen, bad_seen, cared;
  step original(.{SELECT}({SELECT_BITS}'d0), .rst(rst | !running), .inputs(inputs),
                .state(running ? good : start), .next(good_next), .seen(good_seen), .cared(cared));
  step changed(.{SELECT}({SELECT}), .rst(rst | !running), .inputs(inputs),
               .state(running ? bad & apart | good & ~apart : start), .next(bad_next), .seen(bad_seen));
  always @(posedge clk) {{running, good, bad}} <= {{1'b1, good_next, bad_next}};
  // The two share the state outside `apart`, which makes proofs small. That they may is proved too.
  assign differs = running & |((good_seen ^ bad_seen) & cared) | |((good_next ^ bad_next) & ~apart);
endmodule
"""
