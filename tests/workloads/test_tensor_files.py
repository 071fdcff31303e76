import contextlib
import io
import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from upn512.numerics import bits_of, numpy_dtype
from upn512.protocol import DType, InputError, RunError
from upn512.workloads import limits
from upn512.workloads.tensors import check_output, read_tensor, write_tensor

SAMPLES = Path(__file__).parents[2] / "examples" / "data"
VALUES = np.array([[1, -2, 3], [4, 6, -8]])
FP32 = VALUES.astype(np.float32)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def npy_header(shape, descr="<f4"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(header, np.lib.format.write_array_header_1_0)


def safetensors_header(**entry):
    text = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]} | entry}).encode()
    return len(text).to_bytes(8, "little") + text


def read(folder, content, *arguments, **options):
    (folder / "input").write_bytes(content)
    return read_tensor(folder / "input", *arguments, **options)


def test_the_samples():
    bf16 = read_tensor(SAMPLES / "gradients-8x16384-bf16.safetensors")
    assert (bf16.name, bf16.dtype, bf16.values.shape) == ("grad", DType.BF16, (8, 16384))
    converted = read_tensor(SAMPLES / "gradients-8x4096-fp32.npy", dtype=DType.BF16)
    assert converted.values.tobytes() == bf16.values[:, :4096].tobytes()


@pytest.mark.parametrize(
    ("dtype", "code"), list(zip(DType, ["BF16", "F16", "F32", "F8_E4M3", "F8_E5M2", "I32"], strict=True))
)
def test_safetensors_keeps_every_bit(tmp_path, dtype, code):
    values = np.frombuffer(bytes(range(256)) + b"\xff" * 256, numpy_dtype(dtype)).reshape(4, -1).T
    write_tensor(tmp_path / "out.SafeTensors", values, 'a "name"')
    ((name, entry),) = safetensors.deserialize((tmp_path / "out.SafeTensors").read_bytes())
    assert (name, entry["dtype"], bytes(entry["data"])) == ('a "name"', code, values.tobytes())
    tensor = read_tensor(tmp_path / "out.SafeTensors")
    assert (tensor.dtype, bits_of(tensor.values).tolist()) == (dtype, bits_of(values).tolist())


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_npy_in_any_order(tmp_path, dtype, order, byte_order):
    clean = VALUES.astype(numpy_dtype(dtype))
    words = bits_of(clean).astype(f"{byte_order}u{dtype.itemsize}", order=order)
    tensor = read(tmp_path, saved(words.view(clean.dtype.newbyteorder(byte_order))), dtype=dtype)
    assert tensor.values.dtype == clean.dtype and tensor.values.flags.c_contiguous
    assert tensor.values.tobytes() == clean.tobytes()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("shape", "flat"), [((2, 3, 4), (2, 12)), ((5,), (5, 1)), ((3, 0), (3, 0))])
def test_axes_after_the_first_are_flattened(tmp_path, version, shape, flat):
    values = np.asfortranarray(np.arange(np.prod(shape), dtype=np.int32).reshape(shape))
    tensor = read(
        tmp_path, saved(values, lambda file, array: np.lib.format.write_array(file, array, version))
    )
    assert (tensor.dtype, tensor.shape) == (DType.INT32, shape)
    assert np.array_equal(tensor.values, values.reshape(flat))


def test_conversion_rounds_once_and_can_saturate(tmp_path):
    content = saved(np.array([[1 + 2.0**-8 + 2.0**-40, 1e300]]))
    assert bits_of(read(tmp_path, content, dtype=DType.BF16).values).tolist() == [[0x3F81, 0x7F80]]
    assert bits_of(read(tmp_path, content, dtype=DType.BF16, saturate=True).values)[0, 1] == 0x7F7F


def test_one_tensor_among_several(tmp_path):
    content = safetensors.numpy.save({"grad": FP32, "weight": -FP32}, metadata={"format": "pt"})
    assert np.array_equal(read(tmp_path, content, "Weight").values, -FP32)
    with pytest.raises(InputError, match="--tensor: 'grad', 'weight'"):
        read(tmp_path, content)
    with pytest.raises(InputError, match="did you mean 'grad'"):
        read(tmp_path, content, "grads")


@pytest.mark.parametrize("dtype", [None, DType.FP8E5M2, DType.FP8E4M3, DType.BF16])
def test_a_file_that_says_e5m2_holds_e5m2(tmp_path, dtype):
    tensor = read(tmp_path, saved(VALUES.astype(numpy_dtype(DType.FP8E5M2))), dtype=dtype)
    assert tensor.dtype == (DType.FP8E5M2 if dtype is None else dtype)
    assert tensor.values.astype(float).tolist() == VALUES.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_leads_to_the_shard(tmp_path, encoding):
    safetensors.numpy.save_file({"a": FP32, "b": 2 * FP32}, tmp_path / "1.safetensors")
    shards = {"a": "1.safetensors", "b": "1.safetensors", "c": "1.safetensors", "d": "2.safetensors"}
    index = json.dumps({"metadata": {}, "weight_map": shards | {"e": "../1.safetensors", "f": 1}}, indent=2)
    tensor = read(tmp_path, index.encode(encoding), "B")
    assert (tensor.name, tensor.values.tolist()) == ("b", (2 * FP32).tolist())
    for name, cause in {
        None: "6 tensors, so choose one with --tensor",
        "c": "1.safetensors: it has no tensor 'c'",
        "d": "input: .*2.safetensors: no such file",
        "e": "not a file under the index's folder",
        "f": "not a file under the index's folder",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path, index.encode(encoding), name)


def test_input_from_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, saved(FP32))
    os.close(writer)
    assert np.array_equal(read_tensor(Path(f"/dev/fd/{reader}")).values, FP32)
    os.close(reader)


REFUSALS = {
    "it is empty": b"",
    "neither a .npy nor a .safetensors": b"1,2,3\n4,5,6\n",
    "pickled Python objects": saved(np.array([{}, []], dtype=object)),
    "nor the JSON index of one": b'{"weight_map": {"a"',
    "has no `weight_map`": b'{"hidden_size": 8}',
    "it is a pickle": pickle.dumps(FP32),
    "ZIP archive": saved(FP32, np.savez),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "no float64 type: convert the values with --dtype": saved(VALUES.astype(float)),
    "no int64 type": saved(VALUES),
    "not real numbers": saved(VALUES.astype(complex)),
    "say which with --dtype bf16": saved(VALUES.astype(numpy_dtype(DType.BF16))),
    "--dtype fp8e4m3 or --dtype fp8e5m2": saved(VALUES.astype(numpy_dtype(DType.FP8E4M3))),
    "a single number": saved(np.float32(1)),
    "first axis counts ranks": npy_header((1025, 2)),
    "from 1 to 1024": npy_header((0, 2)),
    "over the limit of 1 GiB": npy_header((8, 1 << 30)),
    "impossibly large": npy_header((2, 0, 1 << 70)),
    "23 of the array's 24 bytes": saved(FP32)[:-1],
    "several were saved into it": saved(FP32) * 2,
    "do not agree": safetensors_header(shape=[2, 4]) + bytes(32),
    "'F4', which is not supported": safetensors_header(dtype="F4"),
    "over the limit of 16 MiB": (1 << 30).to_bytes(8, "little") + b"{",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_file_and_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=f"input: .*{re.escape(cause)}"):
        read(tmp_path, REFUSALS[cause])


def test_raw_bytes_are_not_taken_for_another_type(tmp_path):
    with pytest.raises(InputError, match="--dtype bf16"):
        read(tmp_path, saved(VALUES.astype(numpy_dtype(DType.BF16))), dtype=DType.FP16)


def test_memory_is_checked_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1 << 20)
    with pytest.raises(InputError, match="needs about 64 MiB of memory"):
        read(tmp_path, npy_header((8, 1 << 20)))


@pytest.mark.parametrize("content", [saved(FP32), safetensors.numpy.save({"x": FP32})], ids=["npy", "st"])
def test_every_truncation_is_refused(tmp_path, content):
    for length in range(len(content)):
        with pytest.raises(InputError):
            read(tmp_path, content[:length])


@given(
    st.sampled_from([saved(FP32), safetensors.numpy.save({"x": FP32})]),
    st.integers(0, 79),
    st.integers(0, 255),
)
def test_a_damaged_header_gives_a_tensor_or_a_refusal(tmp_path_factory, content, place, byte):
    with contextlib.suppress(InputError):
        damaged = content[:place] + bytes([byte]) + content[place + 1 :]
        assert read(tmp_path_factory.getbasetemp(), damaged).values.ndim == 2


@pytest.mark.parametrize(
    ("name", "dtype", "cause"),
    [
        ("out.npy", DType.BF16, "use .safetensors"),
        ("out.npy", DType.FP8E5M2, "use .safetensors"),
        ("out.csv", DType.FP32, "must end in .npy or .safetensors"),
        ("absent/out.npy", DType.FP32, "does not exist"),
        ("folder.npy", DType.FP32, "it is a folder"),
        pytest.param("x" * 300 + ".npy", DType.FP32, "too long", id="long"),
    ],
)
def test_an_impossible_output_is_refused(tmp_path, name, dtype, cause):
    (tmp_path / "folder.npy").mkdir()
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, dtype)
    assert os.listdir(tmp_path) == ["folder.npy"]


def test_a_full_disk_leaves_the_old_output(tmp_path, monkeypatch):
    def fail(file, *arguments, **options):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    write_tensor(tmp_path / "out.NPY", FP32)
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(RunError, match="No space left"):
        write_tensor(tmp_path / "out.NPY", -FP32)
    assert np.array_equal(np.load(tmp_path / "out.NPY"), FP32)
    assert os.listdir(tmp_path) == ["out.NPY"]
