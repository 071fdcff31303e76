"""Recordings stream, appear whole, and never cost the user a file."""

import errno
import gc
import json

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.capture.trace import TraceWriter
from upn512.protocol import InputError, RunError


def busy(cluster, elements=20_000):
    cluster.group().all_reduce(np.ones((2, elements), np.int32)).wait()


def test_the_command_writes_both_files_and_the_dissector(upn, tmp_path):
    words = ("run", "all-gather", "--engine", "model", "--ports", 2, "--size", "4K", "--json")
    plain = upn(*words)
    recorded = upn(*words, "--pcap", tmp_path / "a b.pcap", "--trace", tmp_path / "a.json")
    assert recorded.status == 0 and recorded.json["cycles"] == plain.json["cycles"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a b.pcap", "a b.pcap.lua", "a.json"]


def test_frames_reach_the_disk_during_the_run_while_the_old_file_stays(tmp_path):
    (tmp_path / "a.pcap").write_text("old")
    with Cluster(ports=2, engine="model", pcap=tmp_path / "a.pcap") as cluster:
        busy(cluster)
        (scratch,) = tmp_path.glob(".upn-*/a.pcap")
        streamed = scratch.stat().st_size
        assert (tmp_path / "a.pcap").read_text() == "old"
    assert streamed > 0.8 * (tmp_path / "a.pcap").stat().st_size > 200_000


def test_a_cluster_that_is_never_closed_still_finishes_its_files(tmp_path):
    busy(Cluster(ports=2, engine="model", trace=tmp_path / "a.json"), 8)
    gc.collect()
    assert json.loads((tmp_path / "a.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"pcap": "missing/a.pcap"}, "folder does not exist"),
        ({"trace": "."}, "it is a folder"),
        ({"pcap": "old", "trace": "./old"}, "cannot both"),
        ({"pcap": "a", "trace": "a.lua"}, "cannot both"),
        ({"waves": "a.fst", "trace": "a.gtkw"}, "cannot both"),
        ({"pcap": 3}, "must be a path"),
        ({"pcap": "old", "waves": "a.fst"}, "rtl engine"),
        ({"pcap": "old", "faults": [("no fault", 1)]}, "not a fault"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, monkeypatch, outputs, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").write_text("old")
    with pytest.raises(InputError, match=cause):
        Cluster(ports=2, engine="model", **outputs)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "old")]


def test_a_full_disk_fails_the_run_and_keeps_the_old_file(tmp_path, monkeypatch):
    def full(self, event):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(TraceWriter, "add", full)
    (tmp_path / "old").write_text("old")
    with pytest.raises(RunError, match="old: no space left"):
        with Cluster(ports=2, engine="model", trace=tmp_path / "old") as cluster:
            busy(cluster)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "old")]
