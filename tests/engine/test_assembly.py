"""A tiled switch that is assembled from its parts is the same as the whole."""

import pytest

from upn512.bench.collectives import run_collective
from upn512.engine import Cluster
from upn512.engine.rtl import engine
from upn512.export.parts import Piece, cached_parts
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.numerics import random_tensor
from upn512.protocol import DType, SwitchConfig

CONFIG = SwitchConfig(ports=5, tile_ports=2, dtypes=(DType.INT32,), traffic_classes=2, slots=4)


def test_every_pin_has_one_driver_of_its_width_and_resets_pass_three_stages():
    netlist = cached_parts(CONFIG)
    drivers = {(part, pin): pieces for part, pin, pieces in netlist.drivers}
    assert len(drivers) == len(netlist.drivers) and netlist.parts.count("upn_port") == 5
    for (part, pin), pieces in drivers.items():
        if part is not None:
            assert sum(piece.width for piece in pieces) == netlist.kinds[netlist.parts[part]].pins[pin]

    def stages(part):
        (source,) = drivers[part, "rst"]
        return 0 if source == Piece(None, "rst", 0, 1) else 1 + stages(source.part)

    depths = {
        (kind.removeprefix("upn_").split("_2")[0], stages(part)) for part, kind in enumerate(netlist.parts)
    }
    # Rows and columns hold the other two stages.
    inner = {(f"{role}_{kind}", 1) for role in ("forward", "contribute") for kind in ("row", "column")}
    tree = {("reset_stage", depth) for depth in range(3)}
    assert depths == {("manager_port", 0), ("port", 3), ("branch", 3)} | inner | tree


@pytest.mark.matrix
def test_every_frame_takes_the_same_cycles(monkeypatch):
    def history(most_ports_whole):
        monkeypatch.setattr(engine, "MOST_PORTS_WHOLE", most_ports_whole)
        seen = []
        with Cluster(CONFIG, ber=1e-5, seed=3, cut_through=True) as cluster:
            cluster.fabric.tap(seen.append)
            for kind in (Collective.ALL_REDUCE, Collective.ALL_GATHER, Collective.ALL_TO_ALL):
                call = Call(kind, Algo.SWITCH, DType.INT32, 2000)
                inputs = random_tensor((CONFIG.ports, call.elements), DType.INT32, 1)
                assert run_collective(cluster, cluster.group(), call, inputs).wrong == 0
        return seen

    whole = history(CONFIG.ports)
    assert len(whole) > 1000 and history(0) == whole
