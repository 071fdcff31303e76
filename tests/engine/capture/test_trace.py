"""Timelines, against a tap and the switch's own counters."""

import json
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import Silence
from upn512.protocol import RunError


def tracks(path):
    """The events of each (process, thread), by their names."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {
        (event["pid"], event.get("tid")): event["args"]["name"] for event in events if event["ph"] == "M"
    }
    found = defaultdict(list)
    for event in events:
        if event["ph"] != "M":
            found[names[event["pid"], None], names[event["pid"], event["tid"]]].append(event)
    return found


def of_category(path, *categories):
    return [event for track in tracks(path).values() for event in track if event["cat"] in categories]


def test_every_frame_is_a_slice_on_its_links_track(recorded):
    expected = defaultdict(list)
    for seen in recorded.frames:
        way = "to" if seen.direction.name == "UP" else "from"
        track = f"[plane {seen.plane} port {seen.port}]", f"{way} the switch"
        expected[track].append((round(seen.cycle * 6.4) / 1000, seen.sequence, seen.replay))
    found = tracks(recorded.trace)
    assert expected == {
        track: [
            (event["ts"], event["args"]["sequence"], event["name"].startswith("replay"))
            for event in found[track]
        ]
        for track in expected
    }
    names = {event["name"] for event in of_category(recorded.trace, "frame", "control", "fault")}
    assert names >= {"PUSH", "REQUEST", "PULL", "ANSWER", "RESULT", "transport DATA", "NACK", "Burst"}


def test_slices_never_overlap(recorded):
    for track in tracks(recorded.trace).values():
        slices = [(round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in track if e["ph"] == "X"]
        assert all(length > 0 for _, length in slices)
        assert all(start + length <= later for (start, length), (later, _) in pairwise(slices))


def test_slots_show_the_generations_that_the_switch_completed(recorded):
    generations = [event["args"] for event in of_category(recorded.trace, "slot")]
    assert len(generations) == recorded.completed
    assert {(each["outcome"], *sorted(each["ranks"].split())) for each in generations} == {
        ("complete", *"0123")
    }


def test_a_failed_run_keeps_its_trace_which_shows_who_never_sent(tmp_path):
    with Cluster(ports=4, engine="model", trace=tmp_path / "t.json") as cluster:
        group = cluster.group()
        cluster.inject(Silence(2))
        with pytest.raises(RunError):
            group.all_reduce(np.ones((4, 8), np.int32)).wait()
    first = of_category(tmp_path / "t.json", "slot")[0]
    assert first["name"] in ("unfinished generation 0", "abandoned generation 0")
    assert sorted(first["args"]["ranks"].split()) == ["0", "1", "3"]
