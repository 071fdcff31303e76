import json
import re

import numpy as np
import pytest

from upn512.protocol import InputError
from upn512.workloads import routing
from upn512.workloads.routing import read_routing

IDS = [[3, 7], [1, -1]]
WEIGHTS = [[0.75, 0.25], [1.0, 0.0]]
RECORDS = [
    {"type": "meta", "top_k": 2, "layers": [0]},
    {"layer": 0, "topk_ids": [3, 7], "topk_weights": [0.75, 0.25]},
    {"layer": 0, "topk_ids": [1, -1], "topk_weights": [1, 0]},
]
CLEAN = "".join(json.dumps(record) + "\n" for record in RECORDS)
VARIANTS = {
    "clean": CLEAN.encode(),
    "bom-crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "blank-lines": ("# trace\n\n" + CLEAN.replace("\n", "\n \n")).encode(),
    "upper-case": CLEAN.upper().encode(),
    "one-array": json.dumps(RECORDS, indent=2).encode(),
    "ragged": CLEAN.replace("[1, -1]", "[1]").replace("[1, 0]", "[1]").encode(),
    "quoted": CLEAN.replace("[3, 7]", '["3", 7.0]').encode(),
}


def read(folder, content, layer=None):
    path = folder / "routing.npy"
    if isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_routing(path, layer)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_trace_saved_any_way(tmp_path, name):
    ids, weights = read(tmp_path, VARIANTS[name])
    assert (ids.tolist(), weights.tolist()) == (IDS, WEIGHTS)


@pytest.mark.parametrize(
    "content",
    [
        np.array(IDS),
        np.array(IDS, ">i2", order="F"),
        np.array(IDS, float),
        '{"topk_ids": [3, 7]}\n{"topk_ids": 1}',
    ],
)
def test_routing_without_weights(tmp_path, content):
    ids, weights = read(tmp_path, content)
    assert (ids.tolist(), ids.dtype, weights) == (IDS, np.int32, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no line has topk_ids"),
        (CLEAN[:-5], "line 3 is not JSON"),
        (json.dumps(RECORDS)[:-1], "does not end with"),
        (CLEAN + "[1, 2]", "line 4 is not an object"),
        (CLEAN + '{"topk_id": [1]}', "line 4: unknown key 'topk_id'; did you mean 'topk_ids'?"),
        ('{"topk_ids": [1], "topk_wieghts": [1]}', "did you mean 'topk_weights'?"),
        (CLEAN + '{"topk_weights": [1]}', "line 4: it has topk_weights but no topk_ids"),
        (CLEAN + '{"topk_ids": [1]}', "line 4: some tokens have topk_weights"),
        ('{"topk_ids": [1], "TOPK_IDS": [2]}', "topk_ids is given twice"),
        (CLEAN.replace("[1, 0]", "[1]"), "line 3: it has 2 topk_ids but 1 topk_weights"),
        (CLEAN.replace("0.25", "NaN"), "line 2: the weight nan"),
        (CLEAN.replace("-1", "-2"), "line 3: -2 is not an expert"),
        (CLEAN.replace("[3, 7]", "[3.5, 7]"), "3.5 is not an expert"),
        (CLEAN.replace("[3, 7]", "[true, 7]"), "must be a list of numbers"),
        (np.array([[0, 1 << 32]]), "token 0: 4294967296 is not an expert"),
        (np.array([[0], [0.5]]), "token 1: 0.5 is not an expert"),
        (np.zeros((2, 2, 2, 2), int), "not expert numbers as tokens x choices"),
        (np.zeros((2, 0, 2), int), "from 1 to 65,536 layers"),
        (np.zeros((1, 65), int), "over the limit of 64"),
        (np.array([None]), "pickled"),
    ],
)
def test_refusals_name_the_line_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(tmp_path, content)


LAYERS = np.arange(12).reshape(2, 3, 2) - 1


@pytest.mark.parametrize(
    "content",
    [
        LAYERS,
        np.asfortranarray(LAYERS),
        json.dumps([{"topk_ids": token} for token in LAYERS.tolist()]),
        json.dumps([{"Layer_idx": n, "topk_ids": token[n]} for token in LAYERS.tolist() for n in range(3)]),
    ],
    ids=["npy", "fortran", "nested", "keyed"],
)
def test_one_layer_of_several(tmp_path, content):
    for layer in np.arange(3):
        assert read(tmp_path, content, layer).ids.tolist() == LAYERS[:, layer].tolist()
    with pytest.raises(InputError, match="no layer 3: its layers go from 0 to 2"):
        read(tmp_path, content, 3)


def test_without_a_choice_an_array_gives_layer_0_and_a_keyed_trace_every_line(tmp_path, caplog):
    assert read(tmp_path, LAYERS).ids.tolist() == LAYERS[:, 0].tolist()
    assert "3 layers, and layer 0 is used" in caplog.text
    assert read(tmp_path, CLEAN.replace('"layer": 0', '"layer": 5', 1)).ids.tolist() == IDS


def test_weights_follow_their_layer(tmp_path):
    ids, weights = read(tmp_path, json.dumps({"topk_ids": IDS, "topk_weights": WEIGHTS}), 1)
    assert (ids.tolist(), weights.tolist()) == (IDS[1:], WEIGHTS[1:])


@pytest.mark.parametrize("content", [CLEAN, np.array(IDS)])
def test_the_limit_on_tokens(tmp_path, monkeypatch, content):
    monkeypatch.setattr(routing, "MAX_TOKENS", 1)
    with pytest.raises(InputError, match="limit of 1 tokens"):
        read(tmp_path, content)
