"""Measures what the installed upn512 offers to programs, and compares that with a release's record.

A surface maps each name to a set of facts, such as an argument's position or a pin's width. A later
version may add names and facts, but must keep the recorded ones. A fact that starts with `!` is a
demand on the user, such as a required argument, so there the rule is reversed: none may be added.

To record a release, run this file with that release's Python:  python surface.py FOLDER
"""

import enum
import inspect
import json
import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np

RELEASE = Path(__file__).parent / "6071ce0"
BLOCKS = ("switch", "link", "parser", "crossbar", "reduce", "alu")

IMPORTS = {
    "engine": "Cluster open_fabric",
    "engine.faults": "Direction ErrorRate Burst LinkDown LinkUp Flap PlaneDown PlaneUp SwitchReset Silence "
    "Resume",
    "engine.media": "MEDIA assumed",
    "engine.tap": "FrameSeen ControlSeen FaultSeen",
    "host.moe": "Routing Routing.dealt Routing.random",
    "model": "SwitchModel",
    "model.alu": "",
    "model.link": "LinkPartner",
    "model.link.cycles": "",
    "model.timed": "",
    "numerics": "reduce convert compress decompress",
    "protocol": "SwitchConfig SwitchConfig.reserve_cells DType Op InputError RunError",
    "protocol.ethernet": "ethernet_frame port_address",
    "protocol.link": "reset_settings fabric_settings pack_settings unpack_status",
    "rtl": "Switch",
    "rtl.link": "Link StreamLink",
    "verif.agents.ports": "Transmit",
    "verif.benches.switch": "BENCH.test SwitchEnv.compare SwitchEnv.within SwitchEnv.cover SwitchEnv.cycles "
    "SwitchEnv.until SwitchEnv.reset SwitchEnv.bring_up SwitchEnv.make_group SwitchEnv.bind_slot "
    "SwitchEnv.send",
}
_COLLECTIVES = "all_reduce reduce reduce_scatter all_gather broadcast all_to_all barrier dispatch combine"
MEMBERS = {
    "cluster": "xpus group manager wait run sleep spawn inject statistics restart_statistics now config "
    "warnings close __enter__",
    "statistics": "cycles wire_bytes llr_replays e2e_retries failover_cycles",
    "handle": "wait done error cycles __await__",
    "xpu": "register deregister load store fence send recv push pull push_batch pull_batch stream signal",
    "region": "port address size array at",
    "message": "source tag data",
    "stream": "push pull close",
    "signal": "source address size",
    "manager": "create_tenant remove_tenant set_class_weights health disable_link enable_link read counters",
    "health": "healthy findings of_kind",
    "finding": "kind plane port direction text",
    "group": f"{_COLLECTIVES} moe ranks map ports free __len__",
    "rank": _COLLECTIVES,
    "dispatched": "tokens origins",
    "fabric": "send run now backlog read write irq configure_link link_status link_counters inject usage "
    "wire_bytes tap warnings close __enter__",
    "arrival": "cycle plane port vc frame",
    "usage": "wire_bytes busy_cycles frames",
    "medium": "raw_ber",
}

COMMANDS = ("run", "plan", "generate", "synth", "regress", "setup", "doctor")
BENCHMARKS = ("collectives", "moe", "link", "traffic", "scale", "speed")
CHOICES = (
    "run",
    "run barrier --algo",
    "run barrier --engine",
    "run barrier --dtype",
    "run barrier --op",
    "generate --block",
    "synth --target",
    "regress --suite",
    "regress --sim",
    "bench collectives --engine",
    "bench collectives --compare",
    "bench link --medium",
    "bench traffic --pattern",
)
_MODEL, _LAYER = "--engine model --ports 2", "--tokens 1 --hidden 128"
REPORTS = {
    "version": "--version",
    "refusal": "run all-reduce --ports 1",
    "run": f"run all-reduce {_MODEL} --size 1K",
    "run-moe": f"run moe {_MODEL} {_LAYER}",
    "plan": "plan",
    "generate": "generate --block parser --ports 2 --out parser",
    "synth": "synth --target ecp5 --block parser --ports 2 --no-route",
    "regress": "regress --test parser.settings --variant small",
    "regress-list": "regress --list",
    "setup": "setup",
    "doctor": "doctor",
    "collectives": f"bench collectives {_MODEL} --sizes 1K --compare estimate",
    "moe": f"bench moe {_MODEL} {_LAYER} --compare model",
    "link": f"bench link {_MODEL} --ber 0 --frames 100",
    "traffic": f"bench traffic {_MODEL} --cycles 5000",
    "scale": "bench scale --config small.toml --ports 2",
    "speed": "bench speed --size 1K",
    "mutation": "regress --suite mutation --test parser --count 1",
    "synth-asic": "synth --target asic --block parser --ports 2",
}
SLOW_REPORTS = ("scale", "speed", "mutation", "synth-asic")
_KEYED_BY_NETLIST = ("blocks", "cells", "figures")


def breaks(recorded, current):
    """What a program written against `recorded` could miss in `current`."""
    found = []
    for name, facts in recorded.items():
        if name not in current:
            found.append(f"{name} is gone")
            continue
        # A default may become None, for a preset to fill in. `test_defaults` checks what it then means.
        lost = (
            f for f in facts - current[name] if f"{f.partition('=')[0]}=None" not in current[name] - facts
        )
        found += [f"{name} lost {fact}" for fact in sorted(lost) if fact[0] != "!"]
        found += [f"{name} now needs {fact[1:]}" for fact in sorted(current[name] - facts) if fact[0] == "!"]
    return found


def load(kind):
    lines = (line.partition(": ") for line in (RELEASE / f"{kind}.txt").read_text().splitlines())
    return {name.rstrip(":"): set(facts.split()) for name, _, facts in lines}


def facts_of(thing):
    """An enum's values, a mapping's keys, or a callable's arguments with their positions and defaults."""
    if isinstance(thing, enum.EnumType):
        return {f"{name}={member.value}" for name, member in thing.__members__.items()}
    if isinstance(thing, dict):
        return set(thing)
    if isinstance(thing, type) and issubclass(thing, Exception):
        return {base.__name__ for base in thing.__mro__}
    if not callable(thing):
        return set()
    facts = set()
    for position, argument in enumerate(inspect.signature(thing).parameters.values()):
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            facts.add("*" if argument.kind is argument.VAR_POSITIONAL else "**")
            continue
        if argument.kind is not argument.KEYWORD_ONLY:
            facts.add(f"{position}:{argument.name}")
        if argument.default is argument.empty:
            facts |= {argument.name, f"!{argument.name}"}
        else:
            facts |= {argument.name, f"{argument.name}={argument.default!r}".replace(" ", "")}
    return facts


def python_surface():
    surface = {}
    for module, names in IMPORTS.items():
        resolve_name(f"upn512.{module}:")
        for name in names.split():
            surface[f"upn512.{module}.{name}"] = facts_of(resolve_name(f"upn512.{module}:{name}"))
    for owner, thing in _documented_objects().items():
        for name in MEMBERS[owner].split():
            if hasattr(thing, name):
                surface[f"{owner}.{name}"] = facts_of(getattr(thing, name))
    return surface


def _documented_objects():
    """One of each kind of object that the manual describes without an import path."""
    from upn512.engine import Cluster, open_fabric
    from upn512.engine.faults import Direction
    from upn512.engine.media import MEDIA
    from upn512.protocol import SwitchConfig
    from upn512.protocol.ethernet import ethernet_frame, port_address

    with open_fabric(SwitchConfig(ports=2), engine="model") as fabric:
        fabric.send(0, 0, 0, ethernet_frame(port_address(1), 0, 0x0800, b"hello"))
        while not (arrivals := fabric.run(fabric.now + 1000)):
            assert fabric.now < 10_000
        found = {"fabric": fabric, "arrival": arrivals[0], "usage": fabric.usage(0, 0, Direction.UP)}
    with Cluster(ports=2, engine="model") as cluster:
        (xpu, peer), group = cluster.xpus, cluster.group()
        region, signal = peer.register(64), peer.signal(1)
        cluster.wait(handle := xpu.push(region, np.ones(4, np.float32), signal=1), signal)
        found |= {
            "cluster": cluster,
            "statistics": cluster.statistics(),
            "handle": handle,
            "xpu": xpu,
            "region": region,
            "message": cluster.wait(xpu.send(1, b"hello"), peer.recv())[1],
            "stream": xpu.stream(region),
            "signal": signal.wait(),
            "manager": cluster.manager,
            "group": group,
            "rank": group.ranks[0],
            "dispatched": group.dispatch([np.ones((1, 4), np.float32)] * 2, [[[0]]] * 2).wait()[0],
            "medium": MEDIA["lpo"],
        }
        cluster.manager.disable_link(1)
        health = cluster.manager.health()
    return found | {"health": health, "finding": health.findings[0]}


def flag_surface(upn):
    """The flags in each command's help, and the choices that a refusal lists."""
    surface = {}
    for command in (*COMMANDS, *(f"bench {name}" for name in BENCHMARKS)):
        usage, _, rest = upn(*command.split(), "--help").stdout.partition("\n\n")
        headings = " ".join(re.findall(r"^  (-.*?)(?:  |$)", rest, re.MULTILINE))
        required = re.findall(r"--[\w-]+", re.sub(r"\[[^]]*\]", "", usage))
        surface[command] = {*re.findall(r"--[\w-]+", headings), *(f"!{flag}" for flag in required)}
    for words in CHOICES:
        listed = re.search(r"one of (?:the \w+ )?([\w, -]+?)(?:;| \()", upn(*words.split(), "?").stderr)
        surface[f"{words} takes"] = set(listed[1].split(", "))
    return surface


def report_surface(upn, name):
    """The exit status and JSON keys of one of `REPORTS`. It writes into the current folder."""
    Path("small.toml").write_bytes((RELEASE / "examples/configs/small.toml").read_bytes())
    outcome = upn(*REPORTS[name].split(), "--json")
    return {name: {f"status={outcome.status}", *_keys(json.loads(outcome.stdout))}}


def _keys(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            if key not in _KEYED_BY_NETLIST:
                yield from _keys(item, f"{prefix}{key}.")


def generate(upn, block, size, folder):
    """Generate a block in a released configuration: `wide`, or `usual`, which the examples are for."""
    usual = "examples/configs/small.toml" if block == "switch" else None
    config = "wide.toml" if size == "wide" else usual
    words = ("--config", RELEASE / config) if config else ()
    assert upn("generate", "--block", block, "--out", folder, *words).status == 0
    return folder


def pin_surface(block, size, folder):
    """The top module's ports, and the macros that place their fields. A new input would be left floating."""
    text = re.sub(r"//.*|/\*(?s:.*?)\*/", "", (folder / f"upn_{block}.v").read_text())
    header = re.search(rf"module upn_{block} \((.*?)\);", text, re.DOTALL)[1]
    pins = set()
    for way, high, name in re.findall(r"(input|output)\s+(?:wire|reg)\s+(?:\[(\d+):0\]\s*)?(\w+)", header):
        pins.add(f"{name}:{way[:-3]}{int(high or 0) + 1}")
        if way == "input":
            pins.add(f"!{name}")
    macros = "".join(path.read_text() for path in folder.glob(f"upn_{block}.vh"))
    defined = re.findall(rf"^`define UPN_{block.upper()}_(\w+) (\S+)", macros, re.MULTILINE)
    return {f"{block} {size} pins": pins, f"{block} {size} macros": {"=".join(pair) for pair in defined}}


def _firmware(header):
    """A C file that compiles only while the header keeps each name, value and offset."""
    lines = [
        "#include <stddef.h>",
        '#include "upn_switch.h"',
        "#define SAME(a, b) _Static_assert((a) == (b), #a);",
        "#define FIELD(f, bm, bp, bw) "
        "SAME(UPN_SWITCH_##f##_bm, bm) SAME(UPN_SWITCH_##f##_bp, bp) SAME(UPN_SWITCH_##f##_bw, bw)",
        "#define RESET(f, value) SAME(UPN_SWITCH_##f##_reset, value)",
        "#define AT(member, offset) SAME(offsetof(TYPE, member), offset)",
    ]
    macros = dict(re.findall(r"#define UPN_SWITCH_(\w+) (\w+)", header))
    for field in (name[:-3] for name in macros if name.endswith("_bm")):
        reset = f" RESET({field}, {macros[f'{field}_reset']})" if f"{field}_reset" in macros else ""
        lines.append(
            f"FIELD({field}, {', '.join(macros[f'{field}_{x}'] for x in ('bm', 'bp', 'bw'))}){reset}"
        )
    sizes = {"uint8_t": 1, "uint32_t": 4}
    for body, struct in re.findall(r"typedef struct[^{]*\{(.*?)\} (\w+);", header, re.DOTALL):
        lines.append(f"#define TYPE {struct}")
        sizes[struct] = 0
        for kind, member, count in re.findall(r"(\w+) (\w+)(?:\[(\w+)\])?;", body):
            if not member.startswith("RESERVED"):
                lines.append(f"AT({member}, {sizes[struct]:#x})")
            sizes[struct] += sizes[kind] * int(count or "1", 0)
        lines.append("#undef TYPE")
    return "\n".join([*lines, "SAME(sizeof(((upn_switch_t *)0)->port[0]), 0x1000)", ""])


def _record(folder):
    def upn(*words):
        command = [sys.executable, "-m", "upn512.cli", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True)
        return SimpleNamespace(status=done.returncode, stdout=done.stdout, stderr=done.stderr)

    def save(kind, *surfaces):
        items = (item for surface in surfaces for item in surface.items())
        lines = (" ".join([f"{name}:", *sorted(facts)]) + "\n" for name, facts in items)
        (folder / f"{kind}.txt").write_text("".join(lines))

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        save("python", python_surface())
        save("flags", flag_surface(upn))
        made = [
            (b, size, generate(upn, b, size, Path(b + size))) for b in BLOCKS for size in ("usual", "wide")
        ]
        save("pins", *(pin_surface(*each) for each in made))
        (folder / "firmware.c").write_text(_firmware(Path("switchusual/registers/upn_switch.h").read_text()))
        save("reports", *(report_surface(upn, name) for name in REPORTS))


if __name__ == "__main__":
    _record(Path(sys.argv[1]).resolve())
