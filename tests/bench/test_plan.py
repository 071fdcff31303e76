import pytest

from upn512.bench.plan import INPUTS, engine_ram_bytes, port_ram_bytes
from upn512.export.blocks import convert_block
from upn512.protocol import DType, SwitchConfig


def designs(upn, *words):
    return {design.pop("medium"): design for design in upn("plan", *words, "--json").json["designs"]}


def test_optics_keep_one_tier_where_copper_needs_two(upn):
    plan = designs(upn)
    counts = {
        name: [design[key] for key in ("switches", "switch_ports", "links")] for name, design in plan.items()
    }
    assert counts == {
        "copper+retimed": [40, 12288, 8192],
        **{name: [8, 4096, 4096] for name in ("retimed", "lpo", "npo")},
    }
    assert [design["relative_cost"] for design in plan.values()] == [1.5, 1, 0.7, 0.65]
    hours = [design["hours_between_failures"] * 4096 / 1e6 for design in plan.values()]
    assert hours == pytest.approx([6 / 7, 1, 3, 3])


def test_copper_is_cheapest_within_its_reach(upn):
    copper = designs(upn, "--xpus", 128, "--planes", 2)["copper"]
    assert (copper["switches"], copper["links"], copper["relative_cost"]) == (2, 256, 0.5)
    assert copper["ram_bytes"] == 256 * port_ram_bytes(SwitchConfig())


def test_buffers_and_timers_grow_with_the_round_trip(upn):
    near, far = (designs(upn, "--set", f"LPO.length_m={metres}")["lpo"] for metres in (30, 2000))
    assert (near["link_delay"], near["replay_bytes"], near["buffer_bytes"]) == (40, 16384, 32768)
    assert (far["link_delay"], far["replay_bytes"]) == (1579, 65536)
    assert far["buffer_bytes"] > 2 * 1579 * 8 + 16384
    assert far["replay_timer"] - near["replay_timer"] == 2 * (1579 - 40)


def test_every_input_says_where_it_comes_from(upn, tmp_path):
    assert {figure.basis for figure in INPUTS.values()} == {"published", "assumed"}
    outcome = upn("plan", "--set", "npo.raw_ber=3e-4", "--csv", tmp_path / "plan.csv")
    lines = {line.split()[0]: line.split()[1:3] for line in outcome.stdout.splitlines() if line.strip()}
    assert (lines["npo.raw_ber"], lines["lpo.cost"]) == (["0.0003", "given"], ["0.7", "published"])
    assert lines.keys() >= INPUTS.keys()
    assert len((tmp_path / "plan.csv").read_text().splitlines()) == 5


def test_the_buffer_ram_is_that_of_the_generated_verilog():
    config = SwitchConfig(ports=2, dtypes=(DType.INT32,))
    deep = [ram for ram in convert_block("switch", config).rams() if "buffer" in ram.name and ram.width >= 64]
    words = sum(ram.depth * ram.copies for ram in deep)
    assert config.ports * port_ram_bytes(config) == pytest.approx(words * config.beat_bytes, rel=0.01)


@pytest.mark.parametrize(
    "settings",
    [{"ports": 2, "dtypes": ["int32"]}, {"ports": 5, "width": 256, "dtypes": ["bf16"], "slots": 3}],
)
def test_the_accumulator_ram_is_that_of_the_generated_verilog(settings):
    config = SwitchConfig(**settings)
    rams = [r for r in convert_block("reduce", config).rams() if r.name.endswith(("accumulators", "results"))]
    assert 8 * engine_ram_bytes(config) == sum(ram.width * ram.depth * ram.copies for ram in rams)


def test_slots_grow_with_the_round_trip_and_their_ram_is_counted(upn):
    near, far = (
        designs(upn, "--preset", "400g", "--set", f"lpo.length_m={metres}")["lpo"] for metres in (100, 400)
    )
    assert (near["link_delay"], near["slots"]) == (480, SwitchConfig.preset("400g").slots)
    assert (near["line_rate_ranks"], far["slots"], far["line_rate_ranks"]) == (2, 29, 2)
    assert far["accumulator_ram_bytes"] * near["slots"] == pytest.approx(near["accumulator_ram_bytes"] * 29)
    assert far["total_ram_bytes"] == far["ram_bytes"] + far["accumulator_ram_bytes"]


def test_a_plan_says_which_groups_the_most_slots_can_serve(upn):
    lpo = designs(upn, "--preset", "400g", "--set", "lpo.length_m=1000")["lpo"]
    assert (lpo["slots"], lpo["line_rate_ranks"]) == (64, 3)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--xpus", "63"], "64 to 16384"),
        (["--xpus", "16385"], "64 to 16384"),
        (["--planes", "0"], "planes"),
        (["--clock-mhz", "0"], "clock"),
        (["--set", "lpo.cots=1"], "lpo.cost"),
        (["--set", "lpo.cost"], "INPUT=VALUE"),
        (["--set", "retimed.cost=0"], "retimed.cost must be"),
        (["--set", "lpo.raw_ber=0.9"], "error rate"),
        (["--set", "npo.length_m=1e6"], "no switch can fill"),
    ],
)
def test_impossible_plans_are_refused(upn, words, cause):
    outcome = upn("plan", *words)
    assert (outcome.status, cause in outcome.stderr) == (2, True)
