import csv

import pytest

from upn512.bench.link import frame_loss, go_back_n, measure_goodput
from upn512.engine import faults, open_fabric
from upn512.protocol import RunError, SwitchConfig

CONFIG = SwitchConfig(ports=4)


@pytest.mark.parametrize(
    ("config", "link_delay", "frame_bytes", "ber", "frames"),
    [
        (CONFIG, 16, 1024, 0, 100),
        (CONFIG, 16, 1024, 2e-5, 1200),
        (CONFIG, 1000, 1024, 0, 200),
        (SwitchConfig(ports=3, width=256), 16, 1024, 1e-5, 3000),
    ],
)
def test_the_rtl_stays_within_five_percent_of_the_formula(config, link_delay, frame_bytes, ber, frames):
    with open_fabric(config, link_delay=link_delay, seed=1) as fabric:
        point = measure_goodput(fabric, frame_bytes, ber, frames)
    assert abs(point.deviation) < 0.05
    assert point.replays == pytest.approx(frames * point.frame_loss / (1 - point.frame_loss), rel=0.25)


def test_the_formula_is_the_textbook_one_while_timeouts_are_rare():
    loss = frame_loss(1024, 1e-6)
    # A loss costs the damaged frame and the one that starts before the NACK is back.
    textbook = go_back_n(CONFIG, 16, 1024, 0) * (1 - loss) / (1 + loss)
    assert go_back_n(CONFIG, 16, 1024, 1e-6) == pytest.approx(textbook, rel=0.002)


def test_a_lost_frame_fails_the_measurement():
    fabric = open_fabric(CONFIG, engine="model")
    fabric.inject(faults.Flap(1, down=5000, period=6000, count=1), 500, from_first_frame=True)
    with pytest.raises(RunError, match="changed or out of order"):
        measure_goodput(fabric, 1024, 0, 400)


def test_the_command_writes_a_table_and_a_plot(upn, tmp_path):
    table, plot = tmp_path / "link.csv", tmp_path / "link.SVG"
    words = ["--engine", "model", "--ports", 2, "--frames", 50, "--ber", "0,1e-6,1e-5", "--medium", "retimed"]
    report = upn("bench", "link", *words, "--clock-mhz", 1000, "--csv", table, "--plot", plot, "--json")
    assert (report.status, report.json["link_delay"]) == (0, 350)
    assert "set it to 32768" in report.stderr
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [float(row["goodput"]) for row in rows] == [point["goodput"] for point in report.json["points"]]
    assert "go-back-N with timeouts" in plot.read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--ber", "1e-2"], "frames are damaged"),
        (["--ber", "1e-6,2"], "error rate"),
        (["--frame-bytes", "63"], "from 64 to 4224"),
        (["--frames", "0"], "from 1 to"),
        (["--plot", "link.gif"], ".png"),
        (["--csv", "no/such/folder/link.csv"], "does not exist"),
        (["--medium", "lpo", "--link-delay", "3"], "not allowed with"),
    ],
)
def test_impossible_measurements_are_refused(upn, words, cause):
    outcome = upn("bench", "link", *words)
    assert (outcome.status, cause in outcome.stderr) == (2, True)
